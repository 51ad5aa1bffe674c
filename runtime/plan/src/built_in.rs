//! The capabilities that the runtime itself has. They only read the project's skills, and need no
//! grant from policy.
//!
//! As calls, they are durable, traced and recorded like any other.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::skill::text_schema;
use stipule_contracts::{Schema, Span};
use stipule_prompts::specialization::{Role, TestingMode};

use crate::policy::{Contract, Grant};

/// The model's tool for loading a skill's body, or one of its files.
pub const SKILL_TOOL: &str = "Skill";
/// What a `language_skills` step calls.
pub const LANGUAGE_SKILLS: &str = "stipule.language_skills";
/// Composes what a model step's system prompt gains: its specialization and its language skills.
pub const GUIDANCE: &str = "stipule.guidance";
/// The id of the skill that takes a `prompt` step's turn.
pub const PROMPT: &str = "stipule.prompt";
pub const ALL: [&str; 3] = [SKILL_TOOL, LANGUAGE_SKILLS, GUIDANCE];
/// The part of that call's result that is the step's output.
pub const LANGUAGE_OUTPUT: [&str; 3] = ["prompt", "skills", "unmatched"];

/// Whether the runtime makes this call for itself, and not for a step or a model.
pub fn is_own_work(capability: &str) -> bool {
    [LANGUAGE_SKILLS, GUIDANCE].contains(&capability)
}

pub(crate) fn grant(name: &str, span: &Span) -> Grant {
    let (description, input) = match name {
        SKILL_TOOL => {
            let skill = json!({"type": "string", "description": "Its name or its address."});
            let file = json!({"type": "string", "description": "One of its other files, to read in place of its instructions."});
            let input = json!({"type": "object", "required": ["skill"], "properties": {"skill": skill, "file": file}});
            (
                Some("Loads a skill's instructions and the list of its other files."),
                Some(input),
            )
        }
        LANGUAGE_SKILLS => {
            let mut input = text_schema("context");
            input["properties"]["settings"] = json!({"type": "string"});
            (None, Some(input))
        }
        _ => (None, None),
    };
    Grant::built_in(Arc::new(Contract {
        description: description.map(str::to_owned),
        input_schema: input.and_then(|schema| Schema::new(schema).ok()),
        ..Contract::bare(name, span)
    }))
}

/// Of a step's `specialization`.
pub(crate) fn specialization_schema() -> Value {
    let (roles, modes) = (
        Role::WORDS.iter().map(|(word, _)| *word),
        TestingMode::WORDS.iter().map(|(word, _)| *word),
    );
    json!({"type": "object", "required": ["role"], "properties": {
        "role": {"enum": roles.collect::<Value>()},
        "templates": {"type": ["array", "string", "null"], "items": {"type": "string"}},
        "path": {"type": ["string", "null"]},
        "testing_mode": {"enum": modes.map(Value::from).chain([Value::Null]).collect::<Value>()},
    }})
}
