//! A tool's parameters, as providers take them.

use serde_json::{Map, Value, json};
use stipule_contracts::schema::Place;
use stipule_engine::gateway::Tool;

use super::{Dialect, is_required, lower, readings};

/// Providers refuse these at the top of a tool's parameters.
const COMBINERS: &[&str] = &[
    "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "enum",
];

/// A function as OpenAI's two protocols describe one: strict, if its parameters can be.
///
/// To an API, a null often means "clear this". So no model is made to write one for an argument
/// that it leaves out.
pub(crate) fn function(tool: &Tool, dialect: Option<Dialect>) -> Value {
    let parameters = plain_parameters(&tool.parameters);
    let strict = dialect
        .filter(|dialect| dialect.is_strict())
        .and_then(|dialect| lower::schema(&parameters, dialect, true));
    let description = tool.description.as_deref().unwrap_or_default();
    match strict {
        Some(parameters) => {
            json!({"name": tool.name, "description": description, "parameters": parameters, "strict": true})
        }
        None => json!({"name": tool.name, "description": description, "parameters": parameters}),
    }
}

/// One object, with the properties of all its branches. The call is validated against the real
/// schema afterwards.
pub(crate) fn plain_parameters(schema: &Value) -> Value {
    let mut plain = schema.as_object().cloned().unwrap_or_default();
    if COMBINERS.iter().any(|keyword| plain.contains_key(*keyword)) {
        let (readings, mut properties) = (
            readings(&[Place::root(schema)]).unwrap_or_default(),
            Map::new(),
        );
        for (name, place) in readings
            .iter()
            .flatten()
            .flat_map(|place| place.named("properties"))
        {
            let known = properties
                .entry(name)
                .or_insert_with(|| place.schema.clone());
            if known != place.schema {
                *known = json!({"anyOf": [known.take(), place.schema]});
            }
        }
        let required = properties
            .keys()
            .filter(|name| readings.iter().all(|together| is_required(together, name)));
        plain.insert("required".into(), required.cloned().collect());
        plain.insert("properties".into(), properties.into());
        plain.retain(|keyword, _| !COMBINERS.contains(&keyword.as_str()));
    }
    plain.shift_remove("$schema");
    plain.insert("type".into(), "object".into());
    plain.entry("properties").or_insert_with(|| json!({}));
    plain.into()
}
