//! Writing new projects, workflows and skills. Nothing that exists is overwritten.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use stipule_contracts::SkillId;
use stipule_prompts::atskills;
use stipule_source::Files;

use crate::env_file;
use crate::error::{Error, Result};
use crate::project_dir::{CONFIG_FILE, ProjectDir};
use crate::schemas::FileKind;
use crate::skills::paths::has_wildcard;
use crate::workflow_tests;
use crate::workflows::{self, WorkflowFiles};
use crate::workspace::Workspace;

/// Unlike the store, these are meant to be committed, so that every checkout's editor has them.
const EDITOR_SCHEMAS: &str = ".schemas";

const NEW_DESCRIPTOR: &str = "\
version: 0.1.0
description: Say in one line what this skill does.

input_schema:
  type: object
  required: [text]
  properties:
    text: {type: string}

output_schema:
  type: object
  required: [text]
  properties:
    text: {type: string}
";
const NEW_INSTRUCTIONS: &str = "Rewrite the text so that it is short and clear.\n";
const NEW_WORKFLOW: &str = "\
description: Say in one line what this workflow does.

input_schema:
  type: object
  required: [name]
  properties:
    name: {type: string}

steps:
  # A `value` step computes a value. Use `skill` to ask a model, `call` to use a capability, and
  # `approval` to wait for a person.
  greet:
    value: Hello, ${{ input.name }}!

output:
  greeting: ${{ steps.greet.output }}
";
const NEW_TEST_CASES: &str = "\
cases:
  # Give each step that asks a model, calls a capability or waits a fixture under `steps`.
  - name: greets by name
    input: {name: Ada}
    expect:
      output: {greeting: \"Hello, Ada!\"}
";
const NEW_TRIGGERS: &str =
    "# The skills whose names and descriptions are in every prompt. See SKILLS.md.\n";

const GITIGNORE: &str = ".gitignore";

/// A workflow that has been written.
pub struct NewWorkflow {
    /// The name that runs it.
    pub name: String,
    /// The path of its file from the project's root.
    pub path: String,
    /// The path of its test, unless another file has that path.
    pub test_path: Option<String>,
}

/// A file to be written.
pub struct NewFile {
    /// The path from the project's root, with `/` between its parts.
    path: String,
    content: Vec<u8>,
}

impl NewFile {
    /// Makes a file with a path from the project's root.
    pub fn new(path: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self {
            path: path.into(),
            content: content.into(),
        }
    }

    /// Starts the file with the line that tells an editor its schema, if it has one.
    fn linked_to_schema(mut self) -> Self {
        let kind = if self.path == CONFIG_FILE {
            FileKind::Config
        } else if self.path.ends_with("/skill.yaml") {
            FileKind::Skill
        } else if self.path.starts_with("workflows/") {
            FileKind::Workflow
        } else if self.path.ends_with(".test.yaml") {
            FileKind::Test
        } else {
            return self;
        };

        let to_root = "../".repeat(self.path.matches('/').count());
        let schema = editor_schema_path(kind);
        let line = format!("# yaml-language-server: $schema={to_root}{schema}\n");
        self.content = [line.as_bytes(), &self.content].concat();
        self
    }
}

/// Writes a new project with schemas for editors, and returns the paths that it has written.
pub fn create_project(root: &Path, own_files: Vec<NewFile>) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for kind in FileKind::ALL {
        let text = format!("{:#}\n", kind.schema()?);
        files.push(NewFile::new(editor_schema_path(kind), text));
    }

    // The folder may have a `.gitignore` already, so that file is added to and not written.
    let mut ignored = vec![env_file::NAME.to_owned()];
    for file in own_files {
        if file.path == GITIGNORE {
            let patterns = String::from_utf8_lossy(&file.content);
            ignored.extend(patterns.lines().map(str::to_owned));
        } else {
            files.push(file.linked_to_schema());
        }
    }
    let mut paths = write_new(root, files)?;

    let has_changed = add_to_gitignore(root, &ignored)
        .map_err(|error| Error::failed(format!("cannot write `{GITIGNORE}`: {error}")))?;
    if has_changed {
        paths.push(GITIGNORE.to_owned());
    }
    Ok(paths)
}

/// Writes a workflow that runs as it is, and a test of it. `typed` is its name, or its path under
/// `workflows/`.
pub fn create_workflow(dir: &ProjectDir, typed: &str) -> Result<NewWorkflow> {
    let folder = workflows::FOLDER;
    let relative = typed.strip_prefix(&format!("{folder}/")).unwrap_or(typed);
    let (stem, extension) = match relative.rsplit_once('.') {
        Some((stem, extension @ ("yaml" | "yml"))) => (stem, extension),
        _ => (relative, "yaml"),
    };

    if !stem.split('/').all(is_workflow_name) {
        return Err(
            Error::invalid_input(format!("`{typed}` is not a valid workflow name")).with_help(
                "use letters, digits, `_` and `-`, as in `refund` or `billing/refund`. \
                 The name `schemas` is reserved",
            ),
        );
    }

    // A second workflow of one name would make `run NAME` ambiguous.
    let name = stem.rsplit('/').next().unwrap_or(stem);
    let existing = WorkflowFiles::scan(dir);
    for path in existing.paths() {
        let has_file_name = path.file_stem().is_some_and(|stem| stem == name);
        if has_file_name || existing.name_of(path) == name {
            return Err(Error::conflict(format!(
                "the workflow `{name}` already exists, in `{}`",
                Files::show(path)
            )));
        }
    }

    let path = format!("{folder}/{stem}.{extension}");
    let mut file = NewFile::new(&path, NEW_WORKFLOW);
    if has_editor_schema(dir, FileKind::Workflow) {
        file = file.linked_to_schema();
    }

    let mut files = Vec::new();
    let mut test_path = None;
    let wanted_path = format!("{}/{stem}.test.yaml", workflow_tests::FOLDER);
    if !exists(&dir.root().join(&wanted_path)) {
        let text = new_test_header(dir, &wanted_path, name) + NEW_TEST_CASES;
        files.push(NewFile::new(&wanted_path, text));
        test_path = Some(wanted_path);
    }
    files.push(file);
    write_new(dir.root(), files)?;

    Ok(NewWorkflow {
        name: name.to_owned(),
        path,
        test_path,
    })
}

/// Returns how a new test file at `path` starts, up to its `cases`.
pub(crate) fn new_test_header(dir: &ProjectDir, path: &str, workflow: &str) -> String {
    // A name such as `null` or `a: b` would mean something else without its quotes.
    let mut name = workflow.to_owned();
    if !is_workflow_name(workflow) || workflow.eq_ignore_ascii_case("null") {
        name = serde_json::json!(workflow).to_string();
    }

    let mut file = NewFile::new(path, format!("workflow: {name}\n"));
    if has_editor_schema(dir, FileKind::Test) {
        file = file.linked_to_schema();
    }
    String::from_utf8_lossy(&file.content).into_owned()
}

fn is_workflow_name(name: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '-');
    name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed) && name != "schemas"
}

/// Writes whichever of `.atskills/.autotrigger` and `SKILLS.md` is missing, and returns the paths.
pub fn create_atskills(dir: &ProjectDir) -> Result<Vec<String>> {
    let root = dir.root();
    if let Ok(target) = root.join(atskills::FOLDER).canonicalize()
        && !target.starts_with(root)
    {
        return Err(Error::failed(
            "`.atskills` is a link that points outside the project, so nothing was written",
        ));
    }

    let mut files = vec![
        NewFile::new(".atskills/.autotrigger", NEW_TRIGGERS),
        NewFile::new("SKILLS.md", atskills::GUIDE),
    ];
    files.retain(|file| !exists(&root.join(&file.path)));
    write_new(root, files)
}

/// Writes a skill that is valid as it stands, and returns the paths.
pub fn create_skill(workspace: &Workspace, id: &SkillId) -> Result<Vec<String>> {
    let dir = workspace.dir();
    let folder = choose_skill_folder(workspace, id)?;
    refuse_to_hide(workspace, id, Path::new(&folder))?;

    let descriptor = format!("id: {id}\n{NEW_DESCRIPTOR}");
    let files = vec![
        NewFile::new(format!("{folder}/instructions.md"), NEW_INSTRUCTIONS),
        new_descriptor(dir, &folder, descriptor),
    ];
    write_new(dir.root(), files)
}

/// Returns a `skill.yaml` for a folder, which names its schema if the project has one for editors.
pub(crate) fn new_descriptor(dir: &ProjectDir, folder: &str, text: String) -> NewFile {
    let descriptor = NewFile::new(format!("{folder}/skill.yaml"), text);
    let is_in_project = Path::new(folder).is_relative() && !folder.starts_with("..");
    if is_in_project && has_editor_schema(dir, FileKind::Skill) {
        return descriptor.linked_to_schema();
    }
    descriptor
}

/// Fails if a new skill would take the name or the folder of a SKILL.md.
fn refuse_to_hide(workspace: &Workspace, id: &SkillId, folder: &Path) -> Result<()> {
    for skill in workspace.catalog_with_home().named_skills() {
        let name = &skill.file.name;
        if name.eq_ignore_ascii_case(id.as_str()) || skill.file.folder() == folder {
            let folder = Files::show(skill.file.folder());
            let error =
                Error::conflict(format!("the skill `{name}` already exists, in `{folder}`"));
            if workspace
                .catalog_with_home()
                .contract_beside(&skill.file.path)
                .is_some()
            {
                return Err(error);
            }
            return Err(error.with_help(format!(
                "to give it a contract and an eval, run `stipule skills adopt {name}`; for a new \
                 skill, choose another id"
            )));
        }
    }
    Ok(())
}

/// Returns the folder that new skills go into.
pub(crate) fn folder_for_new_skills(workspace: &Workspace) -> Result<&Path> {
    let skill_paths = &workspace.config().skill_paths;
    match skill_paths.iter().find(|path| !has_wildcard(path)) {
        Some(base) => Ok(Path::new(base)),
        None => Err(Error::not_configured(
            "every folder in `skill_paths` has a wildcard, so there is no place for a new skill",
        )),
    }
}

fn choose_skill_folder(workspace: &Workspace, id: &SkillId) -> Result<String> {
    let catalog = workspace.catalog();
    if let Some(known) = catalog.folders().find(|folder| folder.descriptor.id == *id) {
        let folder = Files::show(&known.descriptor.folder);
        return Err(Error::conflict(format!(
            "the skill `{id}` already exists, in `{folder}`"
        )));
    }

    // A skill inside the folder of another skill would not be found.
    let base = folder_for_new_skills(workspace)?;
    let nested = base.join(id.as_str().replace('.', "/"));
    let overlaps = |other: &Path| nested.starts_with(other) || other.starts_with(&nested);

    let skill_files = catalog.skill_files();
    let mut plain_folders = skill_files.iter().filter_map(|path| path.parent());
    if plain_folders.any(|other| other != nested && overlaps(other))
        || catalog
            .folders()
            .any(|other| overlaps(&other.descriptor.folder))
    {
        return Ok(Files::show(&base.join(format!("{id}.skill"))));
    }
    Ok(Files::show(&nested))
}

fn has_editor_schema(dir: &ProjectDir, kind: FileKind) -> bool {
    dir.root().join(editor_schema_path(kind)).exists()
}

fn editor_schema_path(kind: FileKind) -> String {
    format!("{EDITOR_SCHEMAS}/{}.json", kind.name())
}

/// Writes the files and returns their paths. It writes none if any of them exists.
pub(crate) fn write_new(root: &Path, files: Vec<NewFile>) -> Result<Vec<String>> {
    // The last file is the one that makes the folder a project or a skill, so it is named first.
    for file in files.iter().rev() {
        let path = root.join(&file.path);
        if exists(&path) {
            let path = Files::show(&path);
            return Err(Error::conflict(format!(
                "`{path}` already exists, so nothing was written"
            )));
        }
    }

    for file in &files {
        let path = root.join(&file.path);
        create_file(&path, &file.content).map_err(|error| {
            Error::conflict(format!("cannot write `{}`: {error}", path.display()))
        })?;
    }
    Ok(files.into_iter().map(|file| file.path).collect())
}

/// A link counts as a file even if its target is missing.
pub(crate) fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn create_file(path: &Path, content: &[u8]) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::create_new(path)?.write_all(content)
}

/// Adds the patterns that the folder's `.gitignore` lacks. Returns whether it has added any.
fn add_to_gitignore(root: &Path, patterns: &[String]) -> io::Result<bool> {
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(root.join(GITIGNORE))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);

    let mut addition = String::new();
    for pattern in patterns {
        let wanted = pattern.trim_start_matches('/');
        let is_present = text
            .lines()
            .any(|line| line.trim().trim_start_matches('/') == wanted);
        if !is_present {
            addition += &format!("{pattern}\n");
        }
    }
    if addition.is_empty() {
        return Ok(false);
    }

    if !text.is_empty() && !text.ends_with('\n') {
        writeln!(file)?;
    }
    file.write_all(addition.as_bytes())?;
    Ok(true)
}
