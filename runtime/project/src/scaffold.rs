//! Writing new projects and skills. Nothing that exists is overwritten.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use stipule_contracts::{Files, SkillId};

use crate::skills::Catalog;
use crate::{CONFIG_FILE, Error, FileKind, Project, Result, env_file};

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

fn editor_schema(kind: FileKind) -> String {
    format!("{EDITOR_SCHEMAS}/{}.json", kind.name())
}

/// Puts the line that tells an editor a file's schema before its text.
fn linked(path: &str, text: &str) -> String {
    let kind = match path {
        CONFIG_FILE => FileKind::Config,
        _ if path.ends_with("/skill.yaml") => FileKind::Skill,
        _ if path.starts_with("workflows/") => FileKind::Workflow,
        _ => return text.to_owned(),
    };
    format!(
        "# yaml-language-server: $schema={}{}\n{text}",
        "../".repeat(path.matches('/').count()),
        editor_schema(kind)
    )
}

fn write_new(root: &Path, files: Vec<(String, String)>) -> Result<Vec<String>> {
    if let Some(taken) = files
        .iter()
        .rev()
        .map(|(path, _)| root.join(path))
        .find(|path| path.symlink_metadata().is_ok())
    {
        return Err(Error::usage(format!(
            "`{}` already exists, so nothing was written",
            Files::show(&taken)
        )));
    }
    for (path, text) in &files {
        let path = root.join(path);
        let create = || -> io::Result<()> {
            path.parent().map(fs::create_dir_all).transpose()?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        create()
            .map_err(|error| Error::usage(format!("cannot write `{}`: {error}", path.display())))?;
    }
    Ok(files.into_iter().map(|(path, _)| path).collect())
}

/// Adds `.env` to the folder's `.gitignore`, unless it is there. Says whether it has.
fn ignore_env_file(root: &Path) -> io::Result<bool> {
    let mut file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(root.join(".gitignore"))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;

    let text = String::from_utf8_lossy(&bytes);
    if text
        .lines()
        .any(|line| line.trim().trim_start_matches('/') == env_file::NAME)
    {
        return Ok(false);
    }
    let separator = if text.is_empty() || text.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    writeln!(file, "{separator}{}", env_file::NAME)?;
    Ok(true)
}

impl Project {
    /// Writes `files`, each a path and its text, with schemas for editors. Gives the paths.
    pub fn create(root: &Path, files: &[(&str, &str)]) -> Result<Vec<String>> {
        let schemas = FileKind::ALL
            .into_iter()
            .map(|kind| Ok((editor_schema(kind), format!("{:#}\n", kind.schema()?))));
        let own = files
            .iter()
            .map(|(path, text)| Ok(((*path).to_owned(), linked(path, text))));
        let mut paths = write_new(root, schemas.chain(own).collect::<Result<_>>()?)?;

        let has_changed = ignore_env_file(root)
            .map_err(|error| Error::Failed(format!("cannot write `.gitignore`: {error}")))?;
        if has_changed {
            paths.push(".gitignore".to_owned());
        }
        Ok(paths)
    }

    /// Writes whichever of `.atskills/.autotrigger` and `SKILLS.md` is missing, and gives the
    /// paths.
    pub fn create_atskills(&self) -> Result<Vec<String>> {
        let triggers =
            "# The skills whose names and descriptions are in every prompt. See SKILLS.md.\n";
        let files = [
            (".atskills/.autotrigger", triggers),
            ("SKILLS.md", stipule_prompts::atskills::GUIDE),
        ];
        let missing = files
            .into_iter()
            .filter(|(path, _)| self.root().join(path).symlink_metadata().is_err());
        if self
            .root()
            .join(".atskills")
            .canonicalize()
            .is_ok_and(|real| !real.starts_with(self.root()))
        {
            return Err(Error::Failed(
                "`.atskills` is a link that leaves the project, so nothing was written".to_owned(),
            ));
        }
        write_new(
            self.root(),
            missing
                .map(|(path, text)| (path.to_owned(), text.to_owned()))
                .collect(),
        )
    }

    /// Writes a skill that is valid as it stands, and gives the paths.
    pub fn create_skill(&self, id: &str) -> Result<Vec<String>> {
        let (id, paths): (SkillId, _) = (
            id.parse().map_err(Error::usage)?,
            self.valid_config()?.skill_paths,
        );
        let catalog = Catalog::scan(&self.files, &paths);
        if let Some(known) = catalog.folders().find(|folder| folder.descriptor.id == id) {
            return Err(Error::usage(format!(
                "the skill `{id}` already exists, in `{}`",
                Files::show(&known.descriptor.folder)
            )));
        }
        let home = paths
            .iter()
            .find(|path| !path.contains(['*', '?', '[', '{']));
        let home = PathBuf::from(home.ok_or_else(|| {
            Error::usage("`skill_paths` names no plain folder to put the skill in")
        })?);
        // A skill inside another skill's folder would not be found.
        let nested = home.join(id.as_str().replace('.', "/"));
        let collides = catalog.folders().any(|it| {
            nested.starts_with(&it.descriptor.folder) || it.descriptor.folder.starts_with(&nested)
        });
        let folder = Files::show(&if collides {
            home.join(format!("{id}.skill"))
        } else {
            nested
        });
        let (path, mut descriptor) = (
            format!("{folder}/skill.yaml"),
            format!("id: {id}\n{NEW_DESCRIPTOR}"),
        );
        if self.root().join(editor_schema(FileKind::Skill)).exists() {
            descriptor = linked(&path, &descriptor);
        }
        // A SKILL.md that is there already gains a contract, and stays its instructions.
        let has_instructions = self.files.find(Path::new(&folder), &["SKILL.md"]).is_some();
        let instructions = (!has_instructions).then(|| {
            (
                format!("{folder}/instructions.md"),
                NEW_INSTRUCTIONS.to_owned(),
            )
        });
        write_new(
            self.root(),
            instructions
                .into_iter()
                .chain([(path, descriptor)])
                .collect(),
        )
    }
}
