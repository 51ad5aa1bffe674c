//! A run as the two files that other agents' orchestrators keep: `workflow-state.yaml` and
//! `decision-log.md`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use stipule_contracts::{Digest, json};
use stipule_engine::RunId;
use stipule_engine::record::{Decision, Run};
use stipule_prompts::language::LanguageSkills;

use crate::{Error, Project, Result};

const SEAL: &str = "Written by stipule, which replaces this file unless it is edited:";

pub struct WorkflowState {
    pub document: Value,
    pub decision_log: String,
}

impl Project {
    pub async fn state(&self, id: &RunId) -> Result<WorkflowState> {
        let (run, decisions) = self.own_decisions(id).await?;
        let language = run
            .language
            .as_ref()
            .and_then(|language| serde_json::from_value(language.resolved.clone()).ok());
        let language: LanguageSkills = language.unwrap_or_default();
        let document = json!({
            "run": run.id, "workflow": run.workflow, "status": run.status, "started_at": run.started_at, "ended_at": run.ended_at,
            "language_skills_prompt": language.prompt, "language_skills": language.skills, "tech_stack": language.stack,
            "input": run.input, "steps": run.steps, "output": run.output,
        });
        Ok(WorkflowState {
            document,
            decision_log: log(&run, &language, &decisions),
        })
    }
}

impl WorkflowState {
    pub fn yaml(&self) -> Result<String> {
        serde_saphyr::to_string(&self.document)
            .map_err(|error| Error::Failed(format!("the state cannot be written as YAML: {error}")))
    }

    /// Each file ends in a digest of the rest, by which a later call knows that nobody has edited
    /// it.
    pub fn write(&self, folder: &Path) -> Result<[PathBuf; 2]> {
        let files = [
            ("workflow-state.yaml", self.yaml()?, ("# ", "")),
            (
                "decision-log.md",
                format!("{}\n", self.decision_log),
                ("<!-- ", " -->"),
            ),
        ];
        let sealed = |text: &str, (open, close)| {
            format!(
                "{text}{open}{SEAL} {}{close}\n",
                Digest::of(&text.into()).short()
            )
        };
        for (name, _, marks) in &files {
            let is_ours = |old: String| {
                old.rsplit_once(&format!("{}{SEAL}", marks.0))
                    .is_some_and(|(text, _)| sealed(text, *marks) == old)
            };
            let path = folder.join(name);
            if path.symlink_metadata().is_ok_and(|found| {
                !found.is_file() || !fs::read_to_string(&path).is_ok_and(is_ours)
            }) {
                return Err(Error::Failed(format!(
                    "`{}` has been edited or is not ours, so nothing was written; move it away",
                    path.display()
                )));
            }
        }
        let write = || {
            files.iter().try_for_each(|(name, text, marks)| {
                fs::write(folder.join(name), sealed(text, *marks))
            })
        };
        fs::create_dir_all(folder)
            .and_then(|()| write())
            .map_err(|error| {
                Error::Failed(format!("cannot write to `{}`: {error}", folder.display()))
            })?;
        Ok(files.map(|(name, ..)| folder.join(name)))
    }
}

fn log(run: &Run, language: &LanguageSkills, decisions: &[Decision]) -> String {
    let mut lines = vec![format!(
        "# Decision log\n\nRun {} of {}.",
        run.id,
        code(&run.workflow)
    )];
    if run.language.is_some() {
        let loaded = language
            .skills
            .iter()
            .map(|skill| code(skill))
            .collect::<Vec<_>>()
            .join(", ");
        lines.push(format!(
            "\n## Language skills\n\n- Resolved: {}",
            if loaded.is_empty() { "none" } else { &loaded }
        ));
        lines.extend(language.unmatched.iter().map(|entry| {
            format!(
                "- LOW_CONFIDENCE: no profile detects {}, so it has no skill.",
                code(entry)
            )
        }));
        lines.extend(language.settled.iter().map(|(entry, skill)| {
            format!(
                "- No profile detects {}, and a person chose {}.",
                code(entry),
                skill.as_deref().map_or("to skip it".to_owned(), code)
            )
        }));
    }
    lines.push("\n## Steps\n".to_owned());
    lines.extend(decisions.iter().map(|decision| {
        let skill = decision
            .skill
            .as_ref()
            .map(|skill| format!(", by {}", code(&format!("{}@{}", skill.id, skill.version))));
        let model = decision
            .model
            .as_ref()
            .map(|model| format!(" on {}", code(&model.asked.requested)));
        let identity = decision
            .specialization
            .as_ref()
            .map(|audit| format!(", as {}", code(&json::to_text(&audit["composed_identity"]))));
        let details: String = [skill, model, identity].into_iter().flatten().collect();
        format!(
            "- {} {} {}{details}",
            decision.started_at,
            code(decision.step.as_str()),
            decision.status
        )
    }));
    lines.join("\n") + "\n"
}

/// Text from a model or a file, as Markdown that stays text.
fn code(text: &str) -> String {
    format!(
        "`{}`",
        text.replace(|c: char| c == '`' || c.is_control(), " ")
    )
}
