//! The text of an adopted skill's `skill.yaml` and of its first eval.

use std::path::Path;

use serde_json::json;
use stipule_contracts::SkillId;
use stipule_prompts::skills::SkillFile;
use stipule_source::Files;

use super::FIRST_VERSION;
use crate::error::{Error, Result};
use crate::project_dir::ProjectDir;
use crate::scaffold::{NewFile, exists, new_descriptor};

const USUAL_CASES: &str = "evals/cases.yaml";
/// The first eval goes here if the usual file is that of another program.
const OTHER_CASES: &str = "evals/stipule-cases.yaml";

const MODE: &str = "\
# The skill takes {task} and returns {text}. Its description and instructions are in its SKILL.md.
mode: text
";
const FIRST_CASE: &str = "\
cases:
  - name: does what it describes
    input:
      # Replace this with a request that the skill really gets.
      task: Make up a small, realistic request of the kind that you are for, and carry it out.
    # A model grades the answer by this rubric. Say here what a good answer has.
    judge: >-
";
const RUBRIC: &str = "The answer does a concrete piece of the work that is described below. It \
    fails if it is about something else, refuses, only asks a question, or only says what it \
    would do. The work:";
const RUBRIC_INDENT: &str = "      ";
const LINE_WIDTH: usize = 100;

/// The files that adopting a skill adds to its folder.
pub(super) struct NewContract {
    descriptor: String,
    /// The path of the eval cases in the skill's folder.
    pub cases_path: String,
    /// The text of those cases, unless the skill has its own.
    cases: Option<String>,
}

impl NewContract {
    /// Chooses files that fit beside those that the skill has.
    pub(super) fn for_skill(files: &Files, skill: &SkillFile, id: &SkillId) -> Result<Self> {
        let folder = skill.folder();
        let evals = folder.join("evals");
        require_plain_folder(files, &evals)?;

        let mut contract = Self {
            descriptor: format!(
                "id: {}\nversion: {FIRST_VERSION}\n{MODE}",
                yaml_word(id.as_str())
            ),
            cases_path: USUAL_CASES.to_owned(),
            cases: Some(first_case(skill)),
        };

        // A contract would otherwise take its instructions from that file.
        if files.find(folder, &["instructions.md"]).is_some() {
            let name = skill.path.file_name().unwrap_or_default();
            contract.descriptor += &format!("instructions: {}\n", name.display());
        }

        if let Some(path) = files.find(&evals, &["cases.yaml", "cases.yml", "cases.json"]) {
            if has_cases_with_tasks(&files.including(folder), &path) {
                contract.cases_path = Files::show(path.strip_prefix(folder).unwrap_or(&path));
                contract.cases = None;
            } else {
                OTHER_CASES.clone_into(&mut contract.cases_path);
                contract.descriptor += &format!("evals: {OTHER_CASES}\n");
            }
        }

        let cases = folder.join(&contract.cases_path);
        if contract.cases.is_some() && exists(&files.root().join(&cases)) {
            let path = Files::show(&cases);
            return Err(Error::conflict(format!(
                "`{path}` already exists, so nothing was written"
            )));
        }
        Ok(contract)
    }

    /// Returns the files for a skill in `folder`. The descriptor is last, so that the skill has no
    /// contract until it has its eval.
    pub(super) fn into_files(self, dir: &ProjectDir, folder: &str) -> Vec<NewFile> {
        let mut files = Vec::new();
        if let Some(cases) = self.cases {
            files.push(NewFile::new(format!("{folder}/{}", self.cases_path), cases));
        }
        files.push(new_descriptor(dir, folder, self.descriptor));
        files
    }
}

/// Through a link, the eval would be written outside the skill's folder.
fn require_plain_folder(files: &Files, evals: &Path) -> Result<()> {
    match files.root().join(evals).symlink_metadata() {
        Ok(metadata) if !metadata.is_dir() => Err(Error::conflict(format!(
            "`{}` is a file or a link, but the skill's evals need a folder of that name",
            Files::show(evals)
        ))),
        _ => Ok(()),
    }
}

fn has_cases_with_tasks(files: &Files, path: &Path) -> bool {
    let document = files.document(path, None);
    document.is_ok_and(|document| document.to_json()["cases"][0]["input"]["task"].is_string())
}

/// Quotes a name that YAML might take for a number, a boolean or null.
fn yaml_word(name: &str) -> String {
    let is_keyword = ["true", "false", "null"].contains(&name);
    if is_keyword || !name.starts_with(char::is_alphabetic) {
        return json!(name).to_string();
    }
    name.to_owned()
}

fn first_case(skill: &SkillFile) -> String {
    let work = match &skill.description {
        Some(description) => description.clone(),
        None => format!("What a skill named \"{}\" is for.", skill.name),
    };

    // A YAML file cannot have these characters.
    let is_unprintable =
        |character: char| character.is_control() || "\u{feff}\u{fffe}\u{ffff}".contains(character);
    let rubric = format!("{RUBRIC} {work}").replace(is_unprintable, " ");

    let mut text = FIRST_CASE.to_owned();
    for line in wrap(&rubric, LINE_WIDTH - RUBRIC_INDENT.len()) {
        text += &format!("{RUBRIC_INDENT}{line}\n");
    }
    text
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
