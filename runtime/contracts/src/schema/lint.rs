//! Finds what is valid in a schema, but can hardly be what was meant.

use jsonschema::canonical::Satisfiability;
use stipule_source::{Code, Diagnostic};

use super::{Place, Schema, entries, mistakes};

impl Schema {
    /// Returns a warning for each keyword that looks misspelled, and an error if the schema has
    /// references and no value can fit it.
    pub fn lint(&self) -> Vec<Diagnostic> {
        let places = self.root().descendants();
        let mut diagnostics = Vec::new();

        for place in &places {
            diagnostics.extend(ignored_keywords(self, place));
        }

        let has_references = places.iter().any(|place| place.target().is_some());
        if has_references
            && is_unsatisfiable(self)
            && let Some(span) = self.locate(&self.root())
        {
            let error =
                Diagnostic::error(Code::InvalidSchema, "no value can match this schema", span);
            let help = "if a required property refers back to this schema, make the property \
                        optional, nullable or a list";
            diagnostics.push(error.help(help));
        }
        diagnostics
    }
}

/// Warns of the keys that resemble a keyword. One that would have refused some value never gets
/// here, since it is an error when the schema is loaded.
fn ignored_keywords(schema: &Schema, place: &Place<'_>) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for (key, value) in entries(place.schema) {
        if let Some(keyword) = mistakes::intended_keyword(key, value)
            && let Some(child) = place.child(key)
            && let Some(span) = schema.locate(&child)
        {
            let message = format!("`{key}` is not a JSON Schema keyword, so it is ignored");
            let warning = Diagnostic::error(Code::UnknownKey, message, span).into_warning();
            warnings.push(warning.help(format!("did you mean `{keyword}`?")));
        }
    }
    warnings
}

fn is_unsatisfiable(schema: &Schema) -> bool {
    let canonical = schema.canonical_at(&schema.root());
    canonical.is_ok_and(|form| form.satisfiability() == Satisfiability::No)
}
