//! Writes a tool's parameters in the form that providers accept.

use serde_json::{Map, Value, json};
use stipule_contracts::schema::Place;
use stipule_engine::gateway::Tool;

use super::Dialect;
use super::conjunction::{Conjunction, alternatives, is_required};
use super::lower::{AmbiguousNulls, lower};

/// Providers reject these at the top of a tool's parameters.
const COMBINATORS: &[&str] = &[
    "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "enum",
];

/// Describes a tool as OpenAI's two protocols do. The function is strict if its parameters can be.
///
/// To an API, a null often means "clear this". So no model is made to write one for an argument
/// that it leaves out.
pub(crate) fn openai_function(tool: &Tool, dialect: Option<Dialect>) -> Value {
    let parameters = flatten_parameters(&tool.parameters);
    let mut function = json!({
        "name": tool.name,
        "description": tool.description.as_deref().unwrap_or_default(),
    });

    if let Some(dialect) = dialect
        && dialect.is_strict()
        && let Some(strict_parameters) = lower(&parameters, dialect, AmbiguousNulls::Reject)
    {
        function["parameters"] = strict_parameters;
        function["strict"] = true.into();
    } else {
        function["parameters"] = parameters;
    }
    function
}

/// Returns the parameters as one object, with the properties of all their branches. A call is
/// validated against the real schema afterwards.
pub(crate) fn flatten_parameters(schema: &Value) -> Value {
    let mut flat = schema.as_object().cloned().unwrap_or_default();

    if COMBINATORS
        .iter()
        .any(|keyword| flat.contains_key(*keyword))
    {
        let branches = alternatives(&[Place::root(schema)]).unwrap_or_default();
        let properties = merge_properties(&branches);
        let required = properties
            .keys()
            .filter(|name| branches.iter().all(|branch| is_required(branch, name)));

        flat.insert("required".into(), required.cloned().collect());
        flat.insert("properties".into(), properties.into());
        flat.retain(|keyword, _| !COMBINATORS.contains(&keyword.as_str()));
    }

    flat.shift_remove("$schema");
    flat.insert("type".into(), "object".into());
    flat.entry("properties").or_insert_with(|| json!({}));
    flat.into()
}

/// Returns the properties of all branches. One that they describe differently becomes a union.
fn merge_properties(branches: &[Conjunction<'_>]) -> Map<String, Value> {
    let mut properties = Map::new();
    for place in branches.iter().flatten() {
        for (name, property) in place.named("properties") {
            let merged = properties
                .entry(name)
                .or_insert_with(|| property.schema.clone());
            if merged != property.schema {
                *merged = json!({"anyOf": [merged.take(), property.schema]});
            }
        }
    }
    properties
}
