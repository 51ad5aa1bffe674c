//! Schemas that are valid, but can hardly be what was meant.

use jsonschema::canonical::Satisfiability;

use super::Schema;
use crate::{Code, Diagnostic, suggest};

/// JSON Schema ignores a keyword that it does not know, so a mistyped one constrains nothing.
const KEYWORDS: &[&str] = &[
    "$anchor",
    "$comment",
    "$defs",
    "$id",
    "$ref",
    "$schema",
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "const",
    "contains",
    "default",
    "definitions",
    "dependencies",
    "dependentRequired",
    "description",
    "else",
    "enum",
    "example",
    "examples",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "id",
    "if",
    "items",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "not",
    "oneOf",
    "pattern",
    "patternProperties",
    "prefixItems",
    "properties",
    "propertyNames",
    "required",
    "then",
    "title",
    "type",
    "uniqueItems",
];

impl Schema {
    pub fn lint(&self) -> Vec<Diagnostic> {
        let (places, mut findings) = (self.root().descendants(), Vec::new());
        for place in &places {
            let keys = place.schema.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
            for (typed, meant) in keys
                .filter(|key| !KEYWORDS.contains(key))
                .filter_map(|key| Some((key, suggest::closest(key, KEYWORDS)?)))
            {
                let Some(span) = place.child(typed).and_then(|value| self.locate(&value)) else { continue };
                let ignored = Diagnostic::error(
                    Code::UnknownKey,
                    format!("`{typed}` is no keyword of JSON Schema, and is ignored"),
                    span,
                );
                findings.push(ignored.into_warning().help(format!("did you mean `{meant}`?")));
            }
        }
        let is_endless = places.iter().any(|place| place.target().is_some())
            && self.canonical_at(&self.root()).is_ok_and(|form| form.satisfiability() == Satisfiability::No);
        findings.extend(self.locate(&self.root()).filter(|_| is_endless).map(|span| {
            Diagnostic::error(Code::InvalidSchema, "no value can fit this schema", span)
                .help("if it requires a property that refers to itself, make that optional, nullable or a list")
        }));
        findings
    }
}
