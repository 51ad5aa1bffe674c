//! Refuses what people write in a schema because other tools accept it.
//!
//! JSON Schema ignores a key that it does not know, so each of these mistakes would otherwise
//! validate less than it seems to.

mod keywords;
mod shorthand;

use serde_json::{Map, Value};
use stipule_source::{Code, Diagnostic, Span};

pub(super) use self::keywords::{TYPES, intended_keyword};
use super::Place;
use super::bundle::SourceMap;
use super::pointer::strip_ancestor;

/// Fails with the first mistake in a document. Its diagnostic points at the others.
pub(super) fn check(document: &Value, source_map: &SourceMap) -> Result<(), Diagnostic> {
    let places = Place::all_in_use(document);
    let checker = Checker {
        source_map,
        targets: places.iter().filter_map(Place::target).collect(),
    };

    let mut mistakes = places.iter().filter_map(|place| checker.check(place).err());
    let Some(mut first) = mistakes.next() else {
        return Ok(());
    };
    for other in mistakes {
        first = first.related(&other.span, other.summary());
    }
    Err(first)
}

struct Checker<'a> {
    source_map: &'a SourceMap,
    /// The subschemas that references point at.
    targets: Vec<Place<'a>>,
}

impl Checker<'_> {
    /// Fails with the first mistake in one subschema.
    fn check(&self, place: &Place<'_>) -> Result<(), Diagnostic> {
        self.check_bare_type_name(place)?;
        let Some(schema) = place.schema.as_object() else {
            return Ok(());
        };

        self.check_spelling(place, schema)?;
        self.check_stray_fields(place, schema)?;
        self.check_values_are_exact(place)?;
        self.check_required_flag(place)
    }

    /// Refuses `string` in the place of `{type: string}`.
    fn check_bare_type_name(&self, place: &Place<'_>) -> Result<(), Diagnostic> {
        if let Some(name) = place.schema.as_str()
            && let Some(schema) = shorthand::type_named(name)
        {
            let message = format!("`{name}` is the name of a type, not a schema");
            let span = self.source_map.span(place.pointer());
            let error = Diagnostic::error(Code::InvalidSchema, message, span);
            return Err(error.help(format!("write `{schema}`")));
        }
        Ok(())
    }

    /// Refuses a misspelled keyword that would have refused some value.
    fn check_spelling(
        &self,
        place: &Place<'_>,
        schema: &Map<String, Value>,
    ) -> Result<(), Diagnostic> {
        for (key, value) in schema {
            let Some(keyword) = intended_keyword(key, value) else {
                continue;
            };

            // Without any constraint beside it, `item` or `types` is more likely a field than a
            // typing error.
            let is_misspelled =
                keywords::constrains(schema) || keywords::could_stand_alone(keyword, value);
            let would_check = !keywords::is_annotation(keyword) && !schema.contains_key(keyword);
            if !is_misspelled || !would_check || self.holds_definitions(place, key) {
                continue;
            }

            let message =
                format!("`{key}` is not a JSON Schema keyword, so it would check nothing");
            let help = format!(
                "did you mean `{keyword}`? If it is a custom annotation, rename it to `x-{key}`"
            );
            let span = self.span_of(place, key);
            return Err(Diagnostic::error(Code::UnknownKey, message, span).help(help));
        }
        Ok(())
    }

    /// Refuses fields that are written beside the keywords, and not under `properties`.
    fn check_stray_fields(
        &self,
        place: &Place<'_>,
        schema: &Map<String, Value>,
    ) -> Result<(), Diagnostic> {
        let level = if place.is_root() {
            shorthand::Level::Root
        } else {
            shorthand::Level::Nested
        };
        let Some(field) = shorthand::stray_field(schema, level) else {
            return Ok(());
        };

        let mut unknown_keys = schema.keys().filter(|key| !keywords::is_keyword(key));
        if unknown_keys.any(|key| self.holds_definitions(place, key)) {
            return Ok(());
        }

        let message = format!(
            "`{field}` is written as a field, but a schema lists its fields under `properties`"
        );
        let help = format!("write `{}`", shorthand::suggest_schema(schema));
        let span = self.span_of(place, field);
        Err(Diagnostic::error(Code::InvalidSchema, message, span).help(help))
    }

    /// Refuses a value that YAML has read inexactly. A bound may be rounded, but a value that is
    /// compared or sent may not.
    fn check_values_are_exact(&self, place: &Place<'_>) -> Result<(), Diagnostic> {
        for keyword in ["const", "default", "enum"] {
            if let Some(child) = place.child(keyword) {
                self.source_map.node(child.pointer()).check_lossless()?;
            }
        }
        Ok(())
    }

    /// Refuses `required: true` and `required: false` on a property.
    fn check_required_flag(&self, place: &Place<'_>) -> Result<(), Diagnostic> {
        let Some(is_required) = place.schema["required"].as_bool() else {
            return Ok(());
        };

        let name = match place.pointer().rsplit_once("/properties/") {
            Some((_, name)) => name,
            None => "NAME",
        };
        let help = if is_required {
            format!(
                "remove it, and write `required: [{name}]` next to the `properties` that contains \
                 this property"
            )
        } else {
            "remove it; a property is optional unless it is in the `required` list next to \
             `properties`"
                .to_owned()
        };
        let message = "`required` is a list of names, not a flag on a property";
        let span = self.span_of(place, "required");
        Err(Diagnostic::error(Code::InvalidSchema, message, span).help(help))
    }

    /// Returns whether a reference leads to what is under `key`, which makes that a place for
    /// definitions.
    fn holds_definitions(&self, place: &Place<'_>, key: &str) -> bool {
        let Some(child) = place.child(key) else {
            return false;
        };
        self.targets
            .iter()
            .any(|target| strip_ancestor(target.pointer(), child.pointer()).is_some())
    }

    /// Returns where the value under `key` was written.
    fn span_of(&self, place: &Place<'_>, key: &str) -> &Span {
        match place.child(key) {
            Some(child) => self.source_map.span(child.pointer()),
            None => self.source_map.span(place.pointer()),
        }
    }
}
