//! Describes capabilities to a model as tools.

use serde_json::{Value, json};
use stipule_contracts::schema::{inline_root_ref, with_files_by_name};
use stipule_plan::policy::Contract;

use super::guard::{Guarded, PANIC_HINT, guard};
use super::{DEFAULT_CALL_TIMEOUT, Executor};
use crate::capability::{CallError, Description};
use crate::gateway::Tool;
use crate::machine::ToolOffer;
use crate::{Failure, FailureKind};

impl Executor {
    pub(super) async fn describe_tools(&self, offers: &[ToolOffer]) -> Result<Vec<Tool>, Failure> {
        let mut tools = Vec::new();
        for offer in offers {
            match self.describe(&offer.contract).await {
                Ok(description) => tools.push(to_tool(offer, description)),
                Err(error) => {
                    let name = &offer.contract.name;
                    let message = format!("`{name}` cannot be offered as a tool: {error}");
                    return Err(Failure::new(FailureKind::Capability, message));
                }
            }
        }
        Ok(tools)
    }

    /// Returns the project's schema for a capability if there is one, and else asks its adapter.
    async fn describe(&self, contract: &Contract) -> Result<Description, CallError> {
        if let Some(schema) = &contract.input_schema {
            return Ok(Description {
                text: None,
                input_schema: Some(schema.document().clone()),
            });
        }
        // An eval has no adapters.
        let Some(binding) = self.capabilities.get(&contract.name) else {
            return Ok(Description::default());
        };

        match guard(DEFAULT_CALL_TIMEOUT, binding.adapter.describe()).await {
            Guarded::Finished(description) => description,
            Guarded::Panicked => Err(CallError::NotApplied(format!(
                "its adapter panicked: {PANIC_HINT}"
            ))),
            Guarded::TimedOut => Err(CallError::TimedOut(DEFAULT_CALL_TIMEOUT)),
        }
    }
}

fn to_tool(offer: &ToolOffer, description: Description) -> Tool {
    let schema = match description.input_schema {
        Some(schema) if schema.is_object() => with_files_by_name(&schema).unwrap_or(schema),
        _ => json!({"type": "object"}),
    };
    let mut parameters = inline_root_ref(schema);
    remove_properties(&mut parameters, &offer.pinned_args);

    Tool {
        name: offer.contract.tool_name(),
        description: offer.contract.description.clone().or(description.text),
        parameters,
    }
}

/// Removes top-level properties from a schema, and from the schemas that it combines.
fn remove_properties(schema: &mut Value, names: &[String]) {
    let Value::Object(keywords) = schema else {
        return;
    };
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.retain(|property, _| !names.contains(property));
            }
            ("required", Value::Array(required)) => {
                required.retain(|property| !names.iter().any(|name| property == name));
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(parts)) => {
                for part in parts {
                    remove_properties(part, names);
                }
            }
            _ => {}
        }
    }
}
