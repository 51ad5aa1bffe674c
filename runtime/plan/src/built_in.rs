//! The capabilities that the runtime itself has.
//!
//! They only read the project's skills, and need no rule in policy. Since they are calls, they are
//! durable, traced and recorded like any other.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Type};
use stipule_prompts::specialization::{Role, TestingMode};
use stipule_source::{Span, one_line};

use crate::Prepared;
use crate::policy::{Contract, Grant};

/// The model's tool for loading a skill's body, or one of its files.
pub const SKILL_TOOL: &str = "Skill";
/// The capability that a `language_skills` step calls.
pub const LANGUAGE_SKILLS: &str = "stipule.language_skills";
/// The capability that composes what a step's system prompt gains: its specialization and its
/// language skills.
pub const GUIDANCE: &str = "stipule.guidance";
/// The names of all built-in capabilities.
pub const ALL: [&str; 3] = [SKILL_TOOL, LANGUAGE_SKILLS, GUIDANCE];

/// The id of the skill that takes a `prompt` step's turn.
pub const PROMPT: &str = "stipule.prompt";
/// The properties of the result of [`LANGUAGE_SKILLS`] that make up the step's output.
pub const LANGUAGE_OUTPUT: [&str; 3] = ["prompt", "skills", "unmatched"];

/// The description of the `Skill` tool lists file names up to about this size.
const MAX_FILE_LIST_BYTES: usize = 2000;

/// Says whether the runtime makes this call for itself, and not for a step or a model.
pub fn is_internal_call(capability: &str) -> bool {
    [LANGUAGE_SKILLS, GUIDANCE].contains(&capability)
}

/// Returns the `Skill` tool of a step. `loads_others` says whether the model knows of other skills.
pub(crate) fn skill_tool_grant(own: &Prepared, loads_others: bool, span: &Span) -> Grant {
    let mut properties = json!({});
    let mut description = "Reads one of the files that come with your instructions.";
    if loads_others {
        description = "Loads a skill's instructions and the list of its other files.";
        properties["skill"] = json!({"type": "string", "description": "Its name or its address."});
    }
    properties["file"] = json!({"type": "string", "description": describe_file_argument(own)});
    properties["offset"] = json!({
        "type": ["integer", "null"],
        "minimum": 0,
        "description": "For a long file, the `next_offset` that the last call has returned.",
    });

    let mut contract = Contract::read_only(SKILL_TOOL, span);
    contract.description = Some(description.to_owned());
    contract.input_schema = Schema::new(json!({"type": "object", "properties": properties})).ok();
    contract.uses_skill_files = true;
    contract.is_sandboxed = true;
    Grant::built_in(Arc::new(contract))
}

/// Lists a skill's own files, so that the model also finds those that its instructions do not name.
fn describe_file_argument(own: &Prepared) -> String {
    let files = &own.skill.definition.files;
    if files.is_empty() {
        return "One of its other files, to read in place of its instructions.".to_owned();
    }

    let mut text = "The file's path. Your own files are:".to_owned();
    for (index, path) in files.keys().enumerate() {
        if text.len() + path.len() > MAX_FILE_LIST_BYTES {
            let rest = files.len() - index;
            return format!("{text}\nand {rest} more. Leave `file` out to list them all.");
        }
        text += &format!("\n{}", one_line(path));
    }
    text
}

pub(crate) fn language_skills_grant(span: &Span) -> Grant {
    let input = json!({
        "type": "object",
        "properties": {
            "stack": {"type": ["array", "string"], "items": {"type": "string"}},
            "context": {"type": "string"},
            "settings": {"type": "string"},
        },
    });

    let mut contract = Contract::read_only(LANGUAGE_SKILLS, span);
    contract.input_schema = Schema::new(input).ok();
    Grant::built_in(Arc::new(contract))
}

pub(crate) fn guidance_grant(span: &Span) -> Grant {
    let mut contract = Contract::read_only(GUIDANCE, span);
    contract.uses_skill_files = true;
    Grant::built_in(Arc::new(contract))
}

/// Returns the type of a `language_skills` step's output.
pub(crate) fn language_output_type() -> Type {
    let [prompt, skills, unmatched] = LANGUAGE_OUTPUT;
    let text = Type::scalar(Kinds::STRING);
    let names = Type::list(List::of(text.clone(), (0, None)));
    Type::record([(prompt, text), (skills, names.clone()), (unmatched, names)])
}

/// Returns the schema of a step's `specialization`.
pub(crate) fn specialization_schema() -> Value {
    let roles: Vec<_> = Role::NAMES.iter().map(|(word, _)| json!(word)).collect();
    let mut testing_modes: Vec<_> = TestingMode::NAMES
        .iter()
        .map(|(word, _)| json!(word))
        .collect();
    testing_modes.push(Value::Null);

    json!({
        "type": "object",
        "required": ["role"],
        "properties": {
            "role": {"enum": roles},
            "templates": {"type": ["array", "string", "null"], "items": {"type": "string"}},
            "stack": {"type": ["array", "string", "null"], "items": {"type": "string"}},
            "path": {"type": ["string", "null"]},
            "testing_mode": {"enum": testing_modes},
        },
    })
}
