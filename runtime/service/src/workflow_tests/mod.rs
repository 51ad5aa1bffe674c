//! Running and checking the tests of whole workflows. `add` makes a case of a real run.

mod add;
mod report;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::Value;
use stipule_contracts::Schema;
use stipule_engine::simulation::SimulatedRun;
use stipule_engine::{Executor, RunTemplate};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;
use stipule_prompts::message::ReferenceAccess;
use stipule_source::{Code, Diagnostic, Files, Report};
use stipule_workspace::{
    Error, ProjectChecker, RegistrySnapshot, Result, TestCase, TestFile, VersionChoice, Workspace,
};

pub use self::add::AddedTest;
use self::report::Coverage;
pub use self::report::{TestReport, TestResult, WorkflowCoverage};
use crate::blocking::blocking;
use crate::evals::case_files::CaseFiles;
use crate::files::intake::Origin;
use crate::registry::load_registry;
use crate::services::Services;

/// How many cases are under way at once. Only those that ask real models ever wait.
const CONCURRENCY: usize = 8;

/// The operations of `stipule test`.
#[derive(Clone)]
pub struct WorkflowTests {
    services: Services,
}

/// Which tests are run, and how.
#[derive(Clone, Debug, Default)]
pub struct TestOptions {
    /// The only workflow to test, or the path of the only test file.
    pub workflow: Option<String>,
    /// Text that a case's name must contain, in upper or lower case.
    pub name: Option<String>,
    /// Whether a step that has no fixture asks its real model.
    pub is_live: bool,
}

/// The cases of one file, with all that it takes to run them.
struct Suite {
    path: String,
    plan: Arc<Plan>,
    cases: Vec<TestCase>,
    files: Arc<CaseFiles>,
}

impl Services {
    /// Returns the service that tests whole workflows.
    pub fn workflow_tests(&self) -> WorkflowTests {
        WorkflowTests {
            services: self.clone(),
        }
    }
}

impl WorkflowTests {
    /// Runs the tests. It runs none if one of their files has a mistake, or if there is no case.
    pub async fn run(&self, options: &TestOptions) -> Result<TestReport> {
        let workspace = self.services.workspace().await?;
        let selected = options.workflow.clone();
        let open = move |workspace: &Workspace| select_files(workspace, selected.as_deref());
        let files = on_thread(&workspace, open).await?;

        let mut coverage = Coverage::default();
        if options.workflow.is_none() && options.name.is_none() {
            coverage = on_thread(&workspace, |workspace| Ok(Coverage::of_all(workspace))).await?;
        }

        let mut suites = self.load(&workspace, files, options.is_live).await?;
        if let Some(name) = &options.name {
            keep_named(&mut suites, name)?;
        }

        // Every executor is made before the first case, so that a missing key costs no tokens.
        let mut executors = Vec::new();
        for suite in &suites {
            executors.push(self.executor(&workspace, suite, options.is_live).await?);
            coverage.add_workflow(&suite.plan);
        }

        let mut results = Vec::new();
        for (suite, executor) in suites.iter().zip(&executors) {
            let template = RunTemplate::new(Arc::clone(&suite.plan), Principal::default(), None);
            let mut outcomes = stream::iter(0..suite.cases.len())
                .map(|index| {
                    let case = &suite.cases[index];
                    self.run_case(suite, case, executor, &template, options.is_live)
                })
                .buffered(CONCURRENCY);
            while let Some((result, run)) = outcomes.next().await {
                coverage.add_run(&suite.plan, &run);
                results.push(result);
            }
        }
        Ok(TestReport::new(results, coverage))
    }

    /// Returns the mistakes in the test files of the named workflows, or of all if none is named.
    ///
    /// The tests of a workflow that cannot be planned are passed over, since `check` reports that
    /// workflow's own mistakes.
    pub async fn check(&self, names: &[String]) -> Result<Vec<Diagnostic>> {
        let Ok(workspace) = self.services.workspace().await else {
            return Ok(Vec::new());
        };
        let names = names.to_vec();
        let open = move |workspace: &Workspace| Ok(open_for_check(workspace, &names));
        let (files, mut diagnostics) = on_thread(&workspace, open).await?;

        let mut plans = HashMap::new();
        for file in files {
            if !plans.contains_key(&file.workflow) {
                let plan = self.plan(&workspace, &file.workflow, false).await;
                plans.insert(file.workflow.clone(), plan.ok());
            }
            if let Some(Some(plan)) = plans.get(&file.workflow) {
                let (_, found) = read_suite(&workspace, file, plan).await?;
                diagnostics.extend(found);
            }
        }
        Ok(diagnostics)
    }

    /// Reads the cases of some files, and fails with the mistakes of all of them.
    async fn load(
        &self,
        workspace: &Workspace,
        files: Vec<TestFile>,
        is_live: bool,
    ) -> Result<Vec<Suite>> {
        let mut plans = HashMap::new();
        let mut suites = Vec::new();
        let mut diagnostics = Vec::new();
        for file in files {
            if !plans.contains_key(&file.workflow) {
                let plan = self.plan(workspace, &file.workflow, is_live).await?;
                plans.insert(file.workflow.clone(), plan);
            }
            let plan = &plans[&file.workflow];
            let (suite, found) = read_suite(workspace, file, plan).await?;
            suites.push(suite);
            diagnostics.extend(found);
        }

        if diagnostics.iter().any(Diagnostic::is_error) {
            return Err(Error::invalid_project(diagnostics));
        }
        Ok(suites)
    }

    /// Plans a workflow with the skills on disk, so that its tests give the same on every machine.
    ///
    /// The store is opened only if a step names a version that is no longer on disk.
    async fn plan(&self, workspace: &Workspace, path: &Path, is_live: bool) -> Result<Arc<Plan>> {
        let on_disk = plan_with(workspace, path, RegistrySnapshot::default(), is_live).await;
        let lacks_skill = on_disk.as_ref().is_err_and(|error| {
            let mut diagnostics = error.diagnostics().iter();
            diagnostics.any(|diagnostic| diagnostic.code == Code::UnknownSkill)
        });

        if lacks_skill && let Ok(registry) = load_registry(self.services.backend(), &[]).await {
            return plan_with(workspace, path, registry, is_live).await;
        }
        on_disk
    }

    async fn executor(
        &self,
        workspace: &Workspace,
        suite: &Suite,
        is_live: bool,
    ) -> Result<Executor> {
        let adapters = self.services.adapters().clone();
        let plan = Arc::clone(&suite.plan);
        let make = move |workspace: &Workspace| adapters.test_executor(workspace, &plan, is_live);

        let mut executor = on_thread(workspace, make).await?;
        executor.files = Some(suite.files.clone());
        Ok(executor)
    }

    async fn run_case(
        &self,
        suite: &Suite,
        case: &TestCase,
        executor: &Executor,
        template: &RunTemplate,
        is_live: bool,
    ) -> (TestResult, SimulatedRun) {
        let start = Instant::now();
        let observer = self.services.notifier().observer();
        let simulation = case.simulation(template, is_live);
        let run = executor.simulate(simulation, &observer).await;

        let failures = case.grade(&run);
        let result = TestResult {
            name: case.name.clone(),
            passed: failures.is_empty(),
            failures,
            workflow: suite.plan.name.clone(),
            file: suite.path.clone(),
            line: case.span.line(),
            seconds: start.elapsed().as_secs_f64(),
        };
        (result, run)
    }
}

async fn on_thread<T: Send + 'static>(
    workspace: &Workspace,
    work: impl FnOnce(&Workspace) -> Result<T> + Send + 'static,
) -> Result<T> {
    let workspace = workspace.clone();
    blocking(move || work(&workspace)).await
}

/// Opens the test files of one workflow, one test file, or all. Fails if there is none.
fn select_files(workspace: &Workspace, selected: Option<&str>) -> Result<Vec<TestFile>> {
    let mut paths = TestFile::scan(workspace.dir());
    let mut workflow = None;
    if let Some(name) = selected {
        let is_named = |path: &PathBuf| path.ends_with(name.trim_start_matches("./"));
        if paths.iter().any(is_named) {
            paths.retain(is_named);
        } else {
            workflow = Some(workspace.workflows().find(name)?);
        }
    }

    // A file that cannot be opened may be meant for any workflow, so no filter hides it.
    let mut files = Vec::new();
    let mut diagnostics = Vec::new();
    for path in paths {
        match TestFile::open(workspace, &path) {
            Ok(file) if workflow.is_none_or(|workflow| file.workflow == workflow) => {
                files.push(file);
            }
            Ok(_) => {}
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }

    if !diagnostics.is_empty() {
        return Err(Error::invalid_project(diagnostics));
    }
    if files.is_empty() {
        let message = match selected {
            Some(name) => format!("the workflow `{name}` has no tests"),
            None => "the project has no tests".to_owned(),
        };
        let help = "write a file `tests/NAME.test.yaml`, or make a case of a real run with \
                    `stipule test add RUN`";
        return Err(Error::not_found(message).with_help(help));
    }
    Ok(files)
}

/// Opens the test files that `check` reads, and returns why the others cannot be opened.
fn open_for_check(workspace: &Workspace, names: &[String]) -> (Vec<TestFile>, Vec<Diagnostic>) {
    let is_wanted = |file: &TestFile| {
        let mut paths = names
            .iter()
            .flat_map(|name| workspace.workflows().find(name));
        names.is_empty() || paths.any(|path| path == file.workflow)
    };

    let mut files = Vec::new();
    let mut diagnostics = Vec::new();
    for path in TestFile::scan(workspace.dir()) {
        match TestFile::open(workspace, &path) {
            Ok(file) if is_wanted(&file) => files.push(file),
            Err(error) if names.is_empty() && !TestFile::is_foreign(workspace.dir(), &path) => {
                diagnostics.push(error);
            }
            _ => {}
        }
    }
    (files, diagnostics)
}

async fn plan_with(
    workspace: &Workspace,
    path: &Path,
    registry: RegistrySnapshot,
    is_live: bool,
) -> Result<Arc<Plan>> {
    let name = Files::show(path);
    let access = if is_live {
        ReferenceAccess::Read
    } else {
        ReferenceAccess::Check
    };

    let plan = move |workspace: &Workspace| {
        let choice = VersionChoice {
            working_copy: true,
            ..VersionChoice::default()
        };
        let checker = ProjectChecker {
            workspace,
            registry: &registry,
            choice: &choice,
        };
        Ok(checker.plan(&name, access)?.plan)
    };
    on_thread(workspace, plan).await
}

/// Reads the cases of a file and the files that they name, and returns them with their mistakes.
async fn read_suite(
    workspace: &Workspace,
    file: TestFile,
    plan: &Arc<Plan>,
) -> Result<(Suite, Vec<Diagnostic>)> {
    let plan = Arc::clone(plan);
    let read = move |workspace: &Workspace| {
        let origin = Origin::Project {
            folder: folder_of(workspace, &file),
            roots: vec![workspace.dir().root().to_owned()],
        };
        let files = RefCell::new(CaseFiles::default());
        let intake = |value: &mut Value, schema: Option<&Schema>| {
            files.borrow_mut().take_in_value(value, schema, &origin)
        };

        let report = Report::default();
        let cases = file.cases(&plan, &intake, &report);
        let suite = Suite {
            path: Files::show(&file.path),
            plan,
            cases,
            files: Arc::new(files.into_inner()),
        };
        Ok((suite, report.finish()))
    };
    on_thread(workspace, read).await
}

/// Returns the folder from which the paths in a test file start.
fn folder_of(workspace: &Workspace, file: &TestFile) -> PathBuf {
    let folder = file.path.parent().unwrap_or(Path::new(""));
    workspace.dir().root().join(folder)
}

/// Keeps the cases whose names contain `part`. Fails if there is none.
fn keep_named(suites: &mut Vec<Suite>, part: &str) -> Result<()> {
    let wanted = part.to_lowercase();
    for suite in suites.iter_mut() {
        suite
            .cases
            .retain(|case| case.name.to_lowercase().contains(&wanted));
    }
    suites.retain(|suite| !suite.cases.is_empty());

    if suites.is_empty() {
        return Err(Error::not_found(format!(
            "no case has `{part}` in its name"
        )));
    }
    Ok(())
}
