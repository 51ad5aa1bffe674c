//! Instruction skills: SKILL.md files, language skills, specialization and @skills.

mod adopt;
mod allowed_tools;
mod atskills;
mod catalog;
mod chat;
mod context;
mod folders;
mod language;
mod mentions;
mod shapes;
mod skill_files;
mod specialization;

use indoc::formatdoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, completion, mentions, outputs_text, system_prompt};

/// Returns the text of a SKILL.md file.
fn skill_markdown(name: &str, body: &str) -> String {
    formatdoc! {"
        ---
        name: {name}
        description: About {name}.
        ---
        {body}
    "}
}

/// Returns a script in which the model calls the `Skill` tool with each of these arguments, all in
/// one turn, and then answers.
fn loads_skills(all_arguments: &[Value]) -> impl Fn(&Value) -> ResponseTemplate + use<> {
    let mut tool_calls = Vec::new();
    for arguments in all_arguments {
        let function = json!({"name": "Skill", "arguments": arguments.to_string()});
        tool_calls.push(json!({"id": "c", "function": function}));
    }

    move |request| {
        let has_results = mentions(request, "tool_call_id");
        if has_results {
            outputs_text("done")
        } else {
            completion(json!({"tool_calls": tool_calls}), "tool_calls")
        }
    }
}

impl Project {
    /// Writes a SKILL.md file for a skill that is named after its folder.
    fn write_skill_file(&self, folder: &str, body: &str) {
        let name = folder.rsplit('/').next().unwrap();
        self.write(&format!("{folder}/SKILL.md"), skill_markdown(name, body));
    }

    /// Returns the system prompt of the model's request with this index.
    fn system_prompt(&self, index: usize) -> String {
        system_prompt(&self.model.requests()[index]).to_owned()
    }
}
