//! Turns an output schema into a grammar, which says what tokens may come next.

use llguidance::api::TopLevelGrammar;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Place;

const ANY_TEXT: &str = "(?s:.+)";

/// Returns a matcher for the answers that fit a schema, or for any text if there is no schema.
///
/// What the grammar cannot express is left to validation, which every answer goes through anyway.
pub(crate) fn matcher(factory: &ParserFactory, schema: Option<&Schema>) -> Matcher {
    let Some(schema) = schema else {
        return Matcher::new(factory.create_parser(TopLevelGrammar::from_regex(ANY_TEXT)));
    };

    let mut parser = factory.create_parser(json_grammar(close_objects(schema)));
    if parser.is_err() {
        let any_json = json!({});
        parser = factory.create_parser(json_grammar(any_json));
    }
    Matcher::new(parser)
}

fn json_grammar(mut schema: Value) -> TopLevelGrammar {
    schema["x-guidance"] = json!({
        "whitespace_flexible": false,
        "lenient": true,
        "coerce_one_of": true,
    });
    TopLevelGrammar::from_json_schema(schema)
}

/// Returns the schema with undeclared properties forbidden. They would be dropped, so a small model
/// is kept from spending its tokens on them.
fn close_objects(schema: &Schema) -> Value {
    let mut document = if schema.document().is_object() {
        schema.document().clone()
    } else {
        json!({})
    };

    let places = schema.root().descendants();
    if places.iter().any(spreads_properties) {
        return document;
    }

    for place in &places {
        let describes_all = place.declared().all(|name| place.property(name).is_some());
        if describes_all
            && Place::is_closed(std::slice::from_ref(place))
            && let Some(object) = document.pointer_mut(place.pointer())
        {
            object["additionalProperties"] = false.into();
        }
    }
    document
}

/// Returns whether an object's properties may be declared in several subschemas. Closing one of
/// those would forbid the properties of the others.
fn spreads_properties(place: &Place<'_>) -> bool {
    let has = |keyword: &str| place.schema.get(keyword).is_some();
    let combines = has("allOf") || has("if") || has("dependentSchemas");
    let branches = has("anyOf") || has("oneOf") || has("$ref");
    combines || (has("properties") && branches)
}
