//! Telling when a server has refused the answer's schema, and remembering it.
//!
//! No provider has an error code for this, so it is read from the words of the error.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use stipule_engine::gateway::Request;

use crate::Settings;

/// The names of the fields that carry the answer's schema, and of what they turn on.
const FIELDS: &[&str] = &[
    "response_format",
    "response format",
    "text.format",
    "output_config.format",
    "output_config:",
    "output_format",
    "output format",
    "response_schema",
    "response_json_schema",
    "responsejsonschema",
    "response_mime_type",
    "response mime type",
    "structured output",
    "structured_output",
    "json mode",
];
/// These words may also be about a tool's parameters.
const GENERAL_WORDS: &[&str] = &["schema", "grammar"];
const TOOL_FIELDS: &[&str] = &[
    "tools[",
    "input_schema",
    "for function",
    "function_declarations",
    "functiondeclarations",
    "for tool",
];
/// Such an error may list the schema among the things that took up room.
const OVERFLOWS: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "prompt is too long",
];
const BESIDE_TOOLS: &[&str] = &["combined with tool", "function calling", "with tools"];
const NO_SCHEMA_AT_ALL: &[&str] = &[
    "type is unavailable",
    "model does not support",
    "not supported with this model",
    "not supported by this model",
    "does not support output format",
    "unknown variant `json_schema`",
];

/// Which requests a refusal holds for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// The server takes no schema.
    All,
    /// The server takes no schema in a request that has tools.
    BesideTools,
    /// This schema is too large, or has a keyword that the server lacks.
    This,
}

/// Says whether an error blames the answer's schema. `said` is in lower case, and `param` is the
/// field that it names.
pub(crate) fn blamed(said: &str, param: &str) -> Option<Extent> {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));

    let names_field = says(FIELDS) || FIELDS.iter().any(|field| param.starts_with(field));
    // Anthropic writes a path such as `tools.0.custom`, and also ends sentences with that word.
    let has_tool_path = said
        .split("tools.")
        .skip(1)
        .any(|rest| rest.starts_with(char::is_numeric));
    let names_tool = has_tool_path || says(TOOL_FIELDS) || param.starts_with("tools");
    let is_about_schema = names_field || (says(GENERAL_WORDS) && !names_tool);
    if !is_about_schema || says(OVERFLOWS) {
        return None;
    }

    if says(BESIDE_TOOLS) {
        Some(Extent::BesideTools)
    } else if says(NO_SCHEMA_AT_ALL) {
        Some(Extent::All)
    } else {
        Some(Extent::This)
    }
}

/// What one model has refused, for as long as the process lives.
pub(crate) struct RefusedSchemas(Mutex<Vec<Refused>>);

#[derive(PartialEq)]
struct Refused {
    /// Absent if it is every schema.
    schema: Option<Value>,
    only_beside_tools: bool,
}

impl RefusedSchemas {
    pub(crate) fn known_of(settings: &Settings) -> Self {
        let mut known = Vec::new();
        if settings.base_url.host_str() == Some("api.groq.com") && !settings.schema_with_tools {
            known.push(Refused {
                schema: None,
                only_beside_tools: true,
            });
        }
        Self(Mutex::new(known))
    }

    pub(crate) fn covers(&self, request: &Request) -> bool {
        let Some(schema) = &request.schema else {
            return false;
        };
        let has_tools = !request.tools.is_empty();

        self.lock().iter().any(|refused| {
            let is_same = refused
                .schema
                .as_ref()
                .is_none_or(|known| known == schema.document());
            is_same && (has_tools || !refused.only_beside_tools)
        })
    }

    pub(crate) fn remember(&self, extent: Extent, request: &Request) {
        let has_tools = !request.tools.is_empty();
        let refused = match extent {
            Extent::All => Refused {
                schema: None,
                only_beside_tools: false,
            },
            Extent::BesideTools if has_tools => Refused {
                schema: None,
                only_beside_tools: true,
            },
            Extent::BesideTools | Extent::This => {
                let schema = request
                    .schema
                    .as_ref()
                    .map(|schema| schema.document().clone());
                Refused {
                    schema,
                    only_beside_tools: has_tools,
                }
            }
        };

        let mut known = self.lock();
        if !known.contains(&refused) {
            known.push(refused);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Refused>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
