//! Instruction skills: SKILL.md files, language skills, specialization and @skills.

mod atskills;
mod language;
mod skill_files;
mod specialization;

use std::path::PathBuf;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Outcome, Project, completion, finish, says};

fn markdown(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}.\n---\n{body}\n")
}

/// Calls the `Skill` tool with each of these, and then answers.
fn loads(calls: Value) -> impl Fn(&Value) -> ResponseTemplate {
    let call = |args: &Value| json!({"id": "c", "function": {"name": "Skill", "arguments": args.to_string()}});
    move |request| match request.to_string().contains("tool_call_id") {
        true => says(r#"{"text": "done"}"#),
        false => completion(
            json!({"tool_calls": calls.as_array().unwrap().iter().map(call).collect::<Value>()}),
            "tool_calls",
        ),
    }
}

impl Project {
    fn skill_file(&self, folder: &str, body: &str) {
        self.write(
            &format!("{folder}/SKILL.md"),
            markdown(folder.rsplit('/').next().unwrap(), body),
        );
    }

    /// `last` is one word, whatever it holds.
    fn with_word(&self, arguments: &str, last: &str) -> Outcome {
        finish(self.command(arguments).arg(last), "")
    }

    fn system(&self, request: usize) -> String {
        self.model.requests()[request]["messages"][0]["content"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    fn link(&self, target: impl Into<PathBuf>, path: &str) {
        std::fs::create_dir_all(self.root().join(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target.into(), self.root().join(path)).unwrap();
    }
}
