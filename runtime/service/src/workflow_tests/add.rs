//! Making a test case of a real run.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use stipule_contracts::file::{FILE_KEY, file_objects_mut};
use stipule_engine::{RunId, RunState, RunTemplate, Status};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;
use stipule_source::{Diagnostic, Files};
use stipule_workspace::{Error, RecordedRun, Result, TestFile, Timing, Workspace};

use super::{WorkflowTests, folder_of, on_thread, read_suite};
use crate::blocking::blocking;
use crate::files::saving::save_new;

/// The folder beside a test file that takes the files of captured cases.
const FILES_FOLDER: &str = "files";

/// A case that has been added to a test file.
#[derive(Debug, Serialize)]
pub struct AddedTest {
    /// The workflow that it tests.
    pub workflow: String,
    /// The path of the file.
    pub path: String,
    /// The case as it was written.
    pub case: Value,
    /// Why the case fails, as it may if the workflow has changed since the run.
    pub failures: Vec<String>,
}

/// A case that has been tried in its file, which is yet to be saved.
struct Draft {
    file: TestFile,
    case: Value,
    failures: Vec<String>,
}

impl WorkflowTests {
    /// Adds a case that repeats a run to the tests of its workflow.
    pub async fn add(&self, id: &RunId, name: Option<&str>) -> Result<AddedTest> {
        let (state, recorded) = self.record(id).await?;
        let workflow = state.header.workflow.clone();
        let default_name = format!("run {id}");
        let name = name.unwrap_or(&default_name);

        let workspace = self.services.workspace().await?;
        let workflow_name = workflow.clone();
        let open = move |workspace: &Workspace| {
            let lock = TestFile::lock(workspace.dir());
            Ok((lock, TestFile::for_new_case(workspace, &workflow_name)?))
        };
        let (_lock, file) = on_thread(&workspace, open).await?;
        let plan = self.plan(&workspace, &file.workflow, false).await?;

        // The times of the answers are noise, unless the order of parallel steps has mattered.
        let mut written = Vec::new();
        let mut best = None;
        for timing in [Timing::Instant, Timing::Recorded] {
            let mut case = recorded.to_case(name, timing);
            let folder = folder_of(&workspace, &file).join(FILES_FOLDER);
            self.save_files(&state, &mut case, folder, &mut written)
                .await?;

            let draft = self.try_case(&workspace, &file, &plan, case).await;
            let has_passed = draft.as_ref().is_ok_and(|draft| draft.failures.is_empty());
            if has_passed {
                best = Some(draft);
                break;
            }
            best.get_or_insert(draft);
        }

        let draft = best.unwrap_or_else(|| Err(Error::failed("no case could be made")));
        let save = move |workspace: &Workspace| {
            let saved = draft.and_then(|draft| draft.file.save(workspace.dir()).map(|()| draft));
            if saved.is_err() {
                for path in written {
                    _ = std::fs::remove_file(path);
                }
            }
            saved
        };
        let draft = on_thread(&workspace, save).await?;

        Ok(AddedTest {
            workflow,
            path: Files::show(&draft.file.path),
            case: draft.case,
            failures: draft.failures,
        })
    }

    /// Reads a run that has ended, with the runs that it is a fork of.
    async fn record(&self, id: &RunId) -> Result<(RunState, RecordedRun)> {
        let store = self.services.backend().store().await?;
        let (state, events) = store.history(id).await?;
        if let Some(original) = &state.header.shadow_of {
            let error = Error::conflict(format!("run {id} is the shadow of one step"));
            return Err(error.with_help(format!("add its original, which is run {original}")));
        }
        if !matches!(state.status(), Status::Succeeded | Status::Failed) {
            let status = self.services.history().status(id).await?;
            return Err(Error::conflict(format!(
                "run {id} is {status}, and only a run that has succeeded or failed can be a case"
            )));
        }

        let mut ancestors = Vec::new();
        let mut next = state.header.parent.clone();
        while let Some(parent) = next {
            if store.summary(&parent).await?.is_none() {
                return Err(Error::conflict(format!(
                    "run {id} has kept results of run {parent}, which has been deleted"
                )));
            }
            let (state, events) = store.history(&parent).await?;
            next = state.header.parent.clone();
            ancestors.push((state, events));
        }

        let mut parent = None;
        for (state, events) in ancestors.iter().rev() {
            parent = Some(RecordedRun::new(state, events, parent.as_ref()));
        }
        let recorded = RecordedRun::new(&state, &events, parent.as_ref());
        Ok((state, recorded))
    }

    /// Writes the files that a case has into `folder`, and makes the case name them by their paths.
    /// Adds the paths that were not there before to `written`.
    async fn save_files(
        &self,
        state: &RunState,
        case: &mut Value,
        folder: PathBuf,
        written: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let files = self.services.files();
        for object in file_objects_mut(case) {
            let mut held = state.files.iter();
            let Some(file) = held.find(|file| object[FILE_KEY] == file.digest.as_str()) else {
                continue;
            };
            let (file, bytes) = files.read(&state.header.id, file.digest.as_str()).await?;

            // With this after it, a name such as `a.test.yaml` means nothing to the project.
            let mut name = format!("{}-{}", file.digest.short(), file.name);
            if name.to_lowercase().contains(".test.y") {
                name += ".txt";
            }
            let folder = folder.clone();
            let save = move || {
                let is_new = !folder.join(&name).exists();
                Ok((save_new(&folder, &name, &file.digest, &bytes)?, is_new))
            };
            let (path, is_new) = blocking(save).await?;

            let saved_name = path.file_name().unwrap_or_default().to_string_lossy();
            let relative_path = format!("{FILES_FOLDER}/{saved_name}");
            *object = json!({FILE_KEY: relative_path, "name": object["name"]});
            if is_new {
                written.push(path);
            }
        }
        Ok(())
    }

    /// Runs a case as the last one of its file. Fails if the file would have a mistake.
    async fn try_case(
        &self,
        workspace: &Workspace,
        file: &TestFile,
        plan: &Arc<Plan>,
        case: Value,
    ) -> Result<Draft> {
        let file = file.with_case(&case)?;
        let (suite, diagnostics) = read_suite(workspace, file.clone(), plan).await?;
        let added = match suite.cases.last() {
            Some(added) if !diagnostics.iter().any(Diagnostic::is_error) => added,
            _ => return Err(Error::invalid_project(diagnostics)),
        };

        let executor = self.executor(workspace, &suite, false).await?;
        let template = RunTemplate::new(Arc::clone(plan), Principal::default(), None);
        let (result, _) = self
            .run_case(&suite, added, &executor, &template, false)
            .await;
        Ok(Draft {
            file,
            case,
            failures: result.failures,
        })
    }
}
