//! What people write in a schema because other tools take it.
//!
//! JSON Schema ignores a key that it does not know, so each of these would otherwise validate less
//! than it seems to. Only schemas in files are looked at. A stored schema keeps the meaning that it
//! was stored with.

mod fields;
mod keywords;
mod nullable;

use serde_json::Value;

use self::keywords::is_annotation;
pub(super) use self::keywords::{TYPES, meant_keyword};
pub(super) use self::nullable::allow_null;
use super::Place;
use super::bundle::Bundle;
use crate::{Code, Diagnostic};

/// Fails with the first mistake, which points at the others.
pub(super) fn check(document: &Value, bundle: &Bundle) -> Result<(), Diagnostic> {
    let places = in_use(document);
    let targets: Vec<_> = places.iter().filter_map(Place::target).collect();

    let mut mistakes = Vec::new();
    for place in &places {
        mistakes.extend(mistake(place, &targets, bundle));
    }

    let mut mistakes = mistakes.into_iter();
    let Some(first) = mistakes.next() else {
        return Ok(());
    };
    Err(mistakes.fold(first, |first, other| {
        first.related(&other.span, other.summary())
    }))
}

/// Returns the subschemas that a value can meet. A file that is referred to may hold many others.
fn in_use(document: &Value) -> Vec<Place<'_>> {
    Place::reachable(&[Place::root(document)], |place| {
        let prefixes =
            ["$defs", "definitions"].map(|keyword| format!("{}/{keyword}/", place.pointer()));
        let mut children = place.children();
        children.retain(|child| {
            !prefixes
                .iter()
                .any(|prefix| child.pointer().starts_with(prefix))
        });
        children
    })
}

fn mistake(place: &Place<'_>, targets: &[Place<'_>], bundle: &Bundle) -> Option<Diagnostic> {
    let span = bundle.locate(place.pointer());
    let span_of = |key: &str| {
        place
            .child(key)
            .map_or(span, |child| bundle.locate(child.pointer()))
    };

    if let Some(name) = place.schema.as_str()
        && let Some(schema) = fields::type_named(name)
    {
        let error = Diagnostic::error(
            Code::InvalidSchema,
            format!("`{name}` is the name of a type, not a schema"),
            span,
        );
        return Some(error.help(format!("write `{schema}`")));
    }
    let schema = place.schema.as_object()?;

    for (key, value) in schema {
        let Some(meant) = meant_keyword(key, value) else {
            continue;
        };
        // Without any constraint beside it, `item` or `types` is more likely a field than a typing
        // error.
        let is_misspelled =
            keywords::constrains(schema) || keywords::could_stand_alone(meant, value);
        let would_check = !is_annotation(meant) && !schema.contains_key(meant);
        if is_misspelled && would_check && !holds_target(place, key, targets) {
            let message =
                format!("`{key}` is no keyword of JSON Schema, so it would check nothing");
            let help =
                format!("did you mean `{meant}`? If it is a note of your own, call it `x-{key}`");
            return Some(Diagnostic::error(Code::UnknownKey, message, span_of(key)).help(help));
        }
    }

    if let Some(field) = fields::stray(schema, place.pointer().is_empty())
        && !schema
            .keys()
            .any(|key| !keywords::is_keyword(key) && holds_target(place, key, targets))
    {
        let message = format!(
            "`{field}` is written as a field, but a schema lists its fields under `properties`"
        );
        let help = format!("write `{}`", fields::as_schema(schema));
        return Some(Diagnostic::error(Code::InvalidSchema, message, span_of(field)).help(help));
    }

    // A bound may be rounded, but a value that is compared or sent may not.
    for keyword in ["const", "default", "enum"] {
        if let Some(child) = place.child(keyword)
            && let Err(error) = bundle.node(child.pointer()).check_faithful()
        {
            return Some(error);
        }
    }

    if let Some(is_required) = schema.get("required").and_then(Value::as_bool) {
        let name = place
            .pointer()
            .rsplit_once("/properties/")
            .map_or("NAME", |(_, name)| name);
        let help = if is_required {
            format!(
                "remove it, and write `required: [{name}]` beside the `properties` that hold this one"
            )
        } else {
            "remove it; a property is optional unless the `required` beside `properties` lists it"
                .to_owned()
        };
        let message = "`required` is a list of names, not a flag on a property";
        return Some(
            Diagnostic::error(Code::InvalidSchema, message, span_of("required")).help(help),
        );
    }
    None
}

/// Returns whether a reference leads to what is under `key`, which makes it a place for
/// definitions.
fn holds_target(place: &Place<'_>, key: &str, targets: &[Place<'_>]) -> bool {
    let Some(child) = place.child(key) else {
        return false;
    };
    let mut rests = targets
        .iter()
        .filter_map(|target| target.pointer().strip_prefix(child.pointer()));
    rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
}
