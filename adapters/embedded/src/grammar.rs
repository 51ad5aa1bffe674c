//! From an output schema to the tokens that may come next.

use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Place;

/// What the grammar cannot express is left to validation, which every answer goes through anyway.
pub(crate) fn matcher(factory: &ParserFactory, schema: Option<&Schema>) -> Matcher {
    let Some(schema) = schema else {
        return Matcher::new(factory.create_parser(TopLevelGrammar::from_regex("(?s:.+)")));
    };
    let parser = |mut document: Value| {
        document["x-guidance"] =
            json!({"whitespace_flexible": false, "lenient": true, "coerce_one_of": true});
        factory.create_parser(TopLevelGrammar::from_json_schema(document))
    };
    Matcher::new(parser(closed(schema)).or_else(|_| parser(json!({}))))
}

/// Undeclared properties would be dropped, so a small model is kept from spending its tokens on
/// them.
fn closed(schema: &Schema) -> Value {
    let mut document = if schema.document().is_object() {
        schema.document().clone()
    } else {
        json!({})
    };
    let places = schema.root().descendants();
    let has =
        |place: &Place<'_>, keys: &[&str]| keys.iter().any(|key| place.schema.get(key).is_some());
    let spreads_properties = |place: &Place<'_>| {
        has(place, &["allOf", "if", "dependentSchemas"])
            || (has(place, &["properties"]) && has(place, &["anyOf", "oneOf", "$ref"]))
    };
    if places.iter().any(spreads_properties) {
        return document;
    }
    for place in &places {
        let describes_all = place.declared().all(|name| place.property(name).is_some());
        if let Some(object) = document
            .pointer_mut(place.pointer())
            .filter(|_| describes_all && Place::closes(std::slice::from_ref(place)))
        {
            object["additionalProperties"] = false.into();
        }
    }
    document
}
