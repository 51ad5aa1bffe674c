//! Exporting a run as `workflow-state.yaml` and `decision-log.md`, the two files that the
//! orchestrators of other agents keep.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::record::Decision;
use stipule_prompts::language::LanguageSkills;
use stipule_source::json;
use stipule_workspace::{Error, Result};

use super::decisions::RunDecisions;

const SEAL: &str = "Written by stipule, which replaces this file unless it is edited:";

/// A run in the form of those two files.
pub struct RunExport {
    /// The content of `workflow-state.yaml`.
    pub state: Value,
    decision_log: String,
}

/// A file that ends in a digest of the rest, by which a later export knows that nobody has edited
/// it.
struct SealedFile {
    path: PathBuf,
    text: String,
    comment_start: &'static str,
    comment_end: &'static str,
}

impl RunExport {
    /// Exports a run with its own decisions.
    pub fn new(RunDecisions { run, decisions }: &RunDecisions) -> Self {
        let mut language = LanguageSkills::default();
        let mut lines = vec![format!(
            "# Decision log\n\nRun {} of {}.",
            run.id,
            code(&run.workflow)
        )];
        if let Some(recorded) = &run.language {
            language = recorded.result().resolved;
            describe_language_skills(&language, &mut lines);
        }
        lines.push("\n## Steps\n".to_owned());
        lines.extend(decisions.iter().map(describe_decision));

        let state = json!({
            "run": run.id,
            "workflow": run.workflow,
            "status": run.status,
            "started_at": run.started_at,
            "ended_at": run.ended_at,
            "language_skills_prompt": language.prompt,
            "language_skills": language.skills,
            "tech_stack": language.stack,
            "input": run.input,
            "steps": run.steps,
            "output": run.output,
        });
        Self {
            state,
            decision_log: lines.join("\n") + "\n",
        }
    }

    /// Returns the text of `workflow-state.yaml`.
    pub fn state_as_yaml(&self) -> Result<String> {
        serde_saphyr::to_string(&self.state)
            .map_err(|error| Error::failed(format!("the state cannot be written as YAML: {error}")))
    }

    /// Writes both files into `folder`, and returns their paths. It writes neither if one of them
    /// has been edited.
    pub fn write(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let files = [
            SealedFile {
                path: folder.join("workflow-state.yaml"),
                text: self.state_as_yaml()?,
                comment_start: "# ",
                comment_end: "",
            },
            SealedFile {
                path: folder.join("decision-log.md"),
                text: format!("{}\n", self.decision_log),
                comment_start: "<!-- ",
                comment_end: " -->",
            },
        ];

        if let Some(file) = files.iter().find(|file| !file.may_replace()) {
            return Err(Error::failed(format!(
                "`{}` was edited or was not written by stipule, so nothing was written; move that \
                 file away",
                file.path.display()
            )));
        }
        write_all(folder, &files).map_err(|error| {
            Error::failed(format!("cannot write to `{}`: {error}", folder.display()))
        })?;
        Ok(files.into_iter().map(|file| file.path).collect())
    }
}

impl SealedFile {
    fn seal(&self, text: &str) -> String {
        let digest = Digest::of(&text.into());
        format!(
            "{text}{}{SEAL} {}{}\n",
            self.comment_start,
            digest.short(),
            self.comment_end
        )
    }

    /// Returns whether the path is free, or holds an export that nobody has edited.
    fn may_replace(&self) -> bool {
        let Ok(metadata) = self.path.symlink_metadata() else {
            return true;
        };
        if !metadata.is_file() {
            return false;
        }
        let Ok(old) = fs::read_to_string(&self.path) else {
            return false;
        };

        match old.rsplit_once(&format!("{}{SEAL}", self.comment_start)) {
            Some((text, _digest)) => self.seal(text) == old,
            None => false,
        }
    }
}

fn write_all(folder: &Path, files: &[SealedFile]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for file in files {
        fs::write(&file.path, file.seal(&file.text))?;
    }
    Ok(())
}

fn describe_language_skills(language: &LanguageSkills, lines: &mut Vec<String>) {
    let skills: Vec<_> = language.skills.iter().map(|skill| code(skill)).collect();
    let resolved = if skills.is_empty() {
        "none".to_owned()
    } else {
        skills.join(", ")
    };
    lines.push(format!("\n## Language skills\n\n- Resolved: {resolved}"));

    for entry in &language.unmatched {
        let entry = code(entry);
        lines.push(format!(
            "- LOW_CONFIDENCE: no profile detects {entry}, so it has no skill."
        ));
    }
    for (entry, skill) in &language.answered {
        let entry = code(entry);
        let choice = match skill {
            Some(skill) => code(skill),
            None => "to skip it".to_owned(),
        };
        lines.push(format!(
            "- No profile detects {entry}, and a person chose {choice}."
        ));
    }
}

fn describe_decision(decision: &Decision) -> String {
    let step = code(decision.step.as_str());
    let mut line = format!("- {} {step} {}", decision.started_at, decision.status);
    if let Some(skill) = &decision.skill {
        line += &format!(", by {}", code(&format!("{}@{}", skill.id, skill.version)));
    }
    if let Some(model) = &decision.model {
        line += &format!(" on {}", code(&model.asked.requested));
    }
    if let Some(specialization) = &decision.specialization {
        let identity = json::to_text(&specialization["composed_identity"]);
        line += &format!(", as {}", code(&identity));
    }
    line
}

/// Returns text from a model or a file as Markdown that stays text.
fn code(text: &str) -> String {
    let text = text.replace(|c: char| c == '`' || c.is_control(), " ");
    format!("`{text}`")
}
