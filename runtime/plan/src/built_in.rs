//! The capabilities that the runtime itself has.
//!
//! They only read the project's skills, and need no rule in policy. Since they are calls, they are
//! durable, traced and recorded like any other.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Kinds;
use stipule_contracts::skill::text_schema;
use stipule_contracts::types::{List, Type};
use stipule_prompts::specialization::{Role, TestingMode};
use stipule_source::Span;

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

/// Says whether the runtime makes this call for itself, and not for a step or a model.
pub fn is_internal_call(capability: &str) -> bool {
    [LANGUAGE_SKILLS, GUIDANCE].contains(&capability)
}

pub(crate) fn skill_tool_grant(span: &Span) -> Grant {
    let description = "Loads a skill's instructions and the list of its other files.";
    let input = json!({
        "type": "object",
        "required": ["skill"],
        "properties": {
            "skill": {
                "type": "string",
                "description": "Its name or its address.",
            },
            "file": {
                "type": "string",
                "description": "One of its other files, to read in place of its instructions.",
            },
        },
    });

    let mut contract = Contract::read_only(SKILL_TOOL, span);
    contract.description = Some(description.to_owned());
    contract.input_schema = Schema::new(input).ok();
    Grant::built_in(Arc::new(contract))
}

pub(crate) fn language_skills_grant(span: &Span) -> Grant {
    let mut input = text_schema("context");
    input["properties"]["settings"] = json!({"type": "string"});

    let mut contract = Contract::read_only(LANGUAGE_SKILLS, span);
    contract.input_schema = Schema::new(input).ok();
    Grant::built_in(Arc::new(contract))
}

pub(crate) fn guidance_grant(span: &Span) -> Grant {
    Grant::built_in(Arc::new(Contract::read_only(GUIDANCE, span)))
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
            "path": {"type": ["string", "null"]},
            "testing_mode": {"enum": testing_modes},
        },
    })
}
