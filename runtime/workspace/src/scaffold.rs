//! Writing new projects and skills. Nothing that exists is overwritten.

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
const NEW_TRIGGERS: &str =
    "# The skills whose names and descriptions are in every prompt. See SKILLS.md.\n";

/// A file to be written.
pub struct NewFile {
    /// The path from the project's root, with `/` between its parts.
    path: String,
    text: String,
}

impl NewFile {
    /// Makes a file with a path from the project's root.
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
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
        } else {
            return self;
        };

        let to_root = "../".repeat(self.path.matches('/').count());
        let schema = editor_schema_path(kind);
        self.text = format!(
            "# yaml-language-server: $schema={to_root}{schema}\n{}",
            self.text
        );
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
    for file in own_files {
        files.push(file.linked_to_schema());
    }
    let mut paths = write_new(root, files)?;

    let has_changed = ignore_env_file(root)
        .map_err(|error| Error::failed(format!("cannot write `.gitignore`: {error}")))?;
    if has_changed {
        paths.push(".gitignore".to_owned());
    }
    Ok(paths)
}

/// Writes whichever of `.atskills/.autotrigger` and `SKILLS.md` is missing, and returns the paths.
pub fn create_atskills(dir: &ProjectDir) -> Result<Vec<String>> {
    let root = dir.root();
    if let Ok(target) = root.join(atskills::FOLDER).canonicalize()
        && !target.starts_with(root)
    {
        return Err(Error::failed(
            "`.atskills` is a link that leaves the project, so nothing was written",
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
    let mut files = Vec::new();

    // A SKILL.md that is there already gains a contract, and stays its instructions.
    if dir
        .files()
        .find(Path::new(&folder), &["SKILL.md"])
        .is_none()
    {
        files.push(NewFile::new(
            format!("{folder}/instructions.md"),
            NEW_INSTRUCTIONS,
        ));
    }

    let text = format!("id: {id}\n{NEW_DESCRIPTOR}");
    let mut descriptor = NewFile::new(format!("{folder}/skill.yaml"), text);
    if dir
        .root()
        .join(editor_schema_path(FileKind::Skill))
        .exists()
    {
        descriptor = descriptor.linked_to_schema();
    }
    files.push(descriptor);

    write_new(dir.root(), files)
}

fn choose_skill_folder(workspace: &Workspace, id: &SkillId) -> Result<String> {
    let catalog = workspace.catalog();
    if let Some(known) = catalog.folders().find(|folder| folder.descriptor.id == *id) {
        let folder = Files::show(&known.descriptor.folder);
        return Err(Error::conflict(format!(
            "the skill `{id}` already exists, in `{folder}`"
        )));
    }

    let skill_paths = &workspace.config().skill_paths;
    let Some(base) = skill_paths.iter().find(|path| !has_wildcard(path)) else {
        return Err(Error::not_configured(
            "`skill_paths` names no plain folder to put the skill in",
        ));
    };

    // A skill inside the folder of another skill would not be found.
    let nested = Path::new(base).join(id.as_str().replace('.', "/"));
    let collides = catalog.folders().any(|other| {
        let other = &other.descriptor.folder;
        nested.starts_with(other) || other.starts_with(&nested)
    });
    if collides {
        return Ok(Files::show(&Path::new(base).join(format!("{id}.skill"))));
    }
    Ok(Files::show(&nested))
}

fn editor_schema_path(kind: FileKind) -> String {
    format!("{EDITOR_SCHEMAS}/{}.json", kind.name())
}

/// Writes the files and returns their paths. It writes none if any of them exists.
fn write_new(root: &Path, files: Vec<NewFile>) -> Result<Vec<String>> {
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
        create_file(&path, &file.text).map_err(|error| {
            Error::conflict(format!("cannot write `{}`: {error}", path.display()))
        })?;
    }
    Ok(files.into_iter().map(|file| file.path).collect())
}

/// A link counts as a file even if its target is missing.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn create_file(path: &Path, text: &str) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::create_new(path)?.write_all(text.as_bytes())
}

/// Adds `.env` to the folder's `.gitignore`, unless it is there. Returns whether it has added it.
fn ignore_env_file(root: &Path) -> io::Result<bool> {
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(root.join(".gitignore"))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;

    let text = String::from_utf8_lossy(&bytes);
    let is_env_file = |line: &str| line.trim().trim_start_matches('/') == env_file::NAME;
    if text.lines().any(is_env_file) {
        return Ok(false);
    }

    if !text.is_empty() && !text.ends_with('\n') {
        writeln!(file)?;
    }
    writeln!(file, "{}", env_file::NAME)?;
    Ok(true)
}
