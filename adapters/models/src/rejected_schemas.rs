//! Recognizes that a server has rejected the answer's schema, and remembers it.
//!
//! No provider has an error code for this, so it is read from the words of the error.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use stipule_engine::gateway::Request;

use crate::settings::RemoteSettings;

/// The names of the fields that carry the answer's schema, and of what they turn on.
const SCHEMA_FIELDS: &[&str] = &[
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
const CONTEXT_OVERFLOWS: &[&str] = &[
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

/// The requests that a rejection applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RejectionScope {
    /// The server takes no schema.
    AllSchemas,
    /// The server takes no schema in a request that has tools.
    BesideTools,
    /// This schema is too large, or has a keyword that the server lacks.
    ThisSchema,
}

/// Returns the scope of a rejection, or `None` if the error is not about the answer's schema.
///
/// `message` is in lower case, and `param` is the field that the error names.
pub(crate) fn classify(message: &str, param: &str) -> Option<RejectionScope> {
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));

    let names_field =
        mentions(SCHEMA_FIELDS) || SCHEMA_FIELDS.iter().any(|field| param.starts_with(field));
    // Anthropic writes a path such as `tools.0.custom`, and also ends sentences with that word.
    let has_tool_path = message
        .split("tools.")
        .skip(1)
        .any(|rest| rest.starts_with(char::is_numeric));
    let names_tool = has_tool_path || mentions(TOOL_FIELDS) || param.starts_with("tools");
    let is_about_schema = names_field || (mentions(GENERAL_WORDS) && !names_tool);
    if !is_about_schema || mentions(CONTEXT_OVERFLOWS) {
        return None;
    }

    if mentions(BESIDE_TOOLS) {
        Some(RejectionScope::BesideTools)
    } else if mentions(NO_SCHEMA_AT_ALL) {
        Some(RejectionScope::AllSchemas)
    } else {
        Some(RejectionScope::ThisSchema)
    }
}

/// The schemas that one model has rejected, kept for as long as the process lives.
pub(crate) struct RejectedSchemas(Mutex<Vec<Rejection>>);

#[derive(PartialEq)]
struct Rejection {
    /// `None` stands for every schema.
    schema: Option<Value>,
    only_beside_tools: bool,
}

impl RejectedSchemas {
    /// Starts with what the server is known to reject.
    pub(crate) fn known_for(settings: &RemoteSettings) -> Self {
        let mut known = Vec::new();
        if settings.base_url.host_str() == Some("api.groq.com") && !settings.schema_with_tools {
            known.push(Rejection {
                schema: None,
                only_beside_tools: true,
            });
        }
        Self(Mutex::new(known))
    }

    /// Returns whether the server is known to reject this request's schema.
    pub(crate) fn covers(&self, request: &Request) -> bool {
        let Some(schema) = &request.schema else {
            return false;
        };
        let has_tools = !request.tools.is_empty();

        let rejections = self.lock();
        rejections.iter().any(|rejection| {
            let covers_schema = match &rejection.schema {
                Some(rejected) => rejected == schema.document(),
                None => true,
            };
            covers_schema && (has_tools || !rejection.only_beside_tools)
        })
    }

    /// Records that the server has rejected this request's schema.
    pub(crate) fn remember(&self, scope: RejectionScope, request: &Request) {
        let has_tools = !request.tools.is_empty();
        let rejection = match scope {
            RejectionScope::AllSchemas => Rejection {
                schema: None,
                only_beside_tools: false,
            },
            RejectionScope::BesideTools if has_tools => Rejection {
                schema: None,
                only_beside_tools: true,
            },
            RejectionScope::BesideTools | RejectionScope::ThisSchema => Rejection {
                schema: request
                    .schema
                    .as_ref()
                    .map(|schema| schema.document().clone()),
                only_beside_tools: has_tools,
            },
        };

        let mut known = self.lock();
        if !known.contains(&rejection) {
            known.push(rejection);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Rejection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
