//! Reading a skill's file of eval cases, and adding a case to it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::skill::Descriptor;
use stipule_contracts::{SkillId, SkillRef};
use stipule_engine::record::Decision;
use stipule_evals::{Suite, append_case, capture_case};
use stipule_plan::Prepared;
use stipule_source::yaml::{self, Node};
use stipule_source::{Files, Source};
use tempfile::NamedTempFile;

use crate::error::{Error, Result, with_report};
use crate::skills::reference::any_version;
use crate::stand_in::SkillSteps;
use crate::workspace::Workspace;

/// Reads the eval cases of a skill from disk. Fails if there are none.
pub fn load_cases(workspace: &Workspace, reference: &SkillRef) -> Result<Suite> {
    let file = CaseFile::open(workspace, reference)?;
    let suite = file.parse()?;
    if suite.cases.is_empty() {
        return Err(Error::failed(format!(
            "`{}` has no eval cases; write some in `{}`, or create one from a recorded decision \
             with `stipule eval add RUN STEP`",
            reference.id,
            Files::show(&file.path)
        )));
    }
    Ok(suite)
}

/// Makes a case of a decision in a run of `workflow`, and appends it to the file of the skill's
/// highest version. Returns the path of that file, and the case.
pub fn add_case(
    workspace: &Workspace,
    id: &SkillId,
    name: &str,
    workflow: &str,
    decision: &Decision,
) -> Result<(String, Value)> {
    // Two processes must not each add a case to the same old text. Where a folder cannot be
    // locked, the case is added all the same.
    let root = workspace.dir().root();
    let _lock = lock_folder(root);

    let mut file = CaseFile::open(workspace, &any_version(id))?;
    let path = Files::show(&file.path);
    let step = SkillSteps::find(workspace, &file.skill.skill).values_of(workflow, decision);
    let case = capture_case(name, decision, &step);
    let name = &case["name"];
    if file.parse()?.cases.iter().any(|known| *name == known.name) {
        return Err(Error::conflict(format!(
            "`{path}` already has the case {name}"
        )));
    }

    // The new text is parsed before it is written, so that a bad case cannot break the file.
    let text = append_case(&file.document, &case)?;
    file.document = yaml::parse(&Source::new(&path, &text))?;
    file.parse()?;

    replace_file(&root.join(&file.path), &text)
        .map_err(|error| Error::failed(format!("cannot write `{path}`: {error}")))?;
    Ok((path, case))
}

struct CaseFile {
    path: PathBuf,
    /// It is empty if there is no file yet.
    document: Node,
    skill: Arc<Prepared>,
}

impl CaseFile {
    /// Opens the file in the folder with this version or, if there is none, with the highest.
    fn open(workspace: &Workspace, reference: &SkillRef) -> Result<Self> {
        let id = &reference.id;
        let catalog = workspace.catalog();
        let folder = catalog
            .highest(reference)
            .or_else(|| catalog.highest(&any_version(id)));
        let Some(folder) = folder else {
            return Err(Error::failed(format!(
                "`{id}` has no eval cases, because its `skill.yaml` is not in this project"
            )));
        };
        let skill = with_report(|report| catalog.load(folder, report))?;

        let descriptor = &folder.descriptor;
        let files = workspace.dir().files().including(&descriptor.folder);
        let path = case_file_path(descriptor, &files);

        // A file that is missing from the skill's own folder counts as empty.
        let is_missing = files.root().join(&path).symlink_metadata().is_err();
        let is_in_folder = Files::show(&path).starts_with(&Files::show(&descriptor.folder));
        let document = if is_missing && is_in_folder {
            yaml::parse(&Source::new(Files::show(&path), ""))?
        } else {
            files.document(&path, None)?
        };
        Ok(Self {
            path,
            document,
            skill,
        })
    }

    fn parse(&self) -> Result<Suite> {
        with_report(|report| Suite::read(&self.document, &self.skill, report))
    }
}

fn case_file_path(descriptor: &Descriptor, files: &Files) -> PathBuf {
    if let Some(named) = descriptor.node().get("evals")
        && let Ok(path) = named.text()
    {
        return descriptor.folder.join(path.replace('\\', "/"));
    }

    let folder = descriptor.folder.join("evals");
    files
        .find(&folder, &["cases.yaml", "cases.yml", "cases.json"])
        .unwrap_or_else(|| folder.join("cases.yaml"))
}

fn lock_folder(path: &Path) -> io::Result<File> {
    let folder = File::open(path)?;
    folder.lock()?;
    Ok(folder)
}

/// Replaces a file in one step. It keeps the old file's line ends and permissions.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    // A link stays a link, and its target is replaced.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;

    let old_file = File::options().create(true).append(true).open(&path)?;
    let permissions = old_file.metadata()?.permissions();
    let line_end = if fs::read(&path)?.contains(&b'\r') {
        "\r\n"
    } else {
        "\n"
    };
    drop(old_file);

    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(text.replace('\n', line_end).as_bytes())?;
    draft.as_file().set_permissions(permissions)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
