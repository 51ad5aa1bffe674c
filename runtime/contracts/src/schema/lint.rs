//! Schemas that are valid, but can hardly be what was meant.

use jsonschema::canonical::Satisfiability;

use super::{Schema, habits};
use crate::{Code, Diagnostic};

impl Schema {
    pub fn lint(&self) -> Vec<Diagnostic> {
        let places = self.root().descendants();
        let mut findings = Vec::new();

        // A misspelled keyword that would have refused some value is an error when the schema is
        // read.
        for place in &places {
            for (typed, value) in place.schema.as_object().into_iter().flatten() {
                let Some(meant) = habits::meant_keyword(typed, value) else {
                    continue;
                };
                let Some(span) = place.child(typed).and_then(|value| self.locate(&value)) else {
                    continue;
                };

                let message = format!("`{typed}` is no keyword of JSON Schema, and is ignored");
                let ignored = Diagnostic::error(Code::UnknownKey, message, span);
                findings.push(
                    ignored
                        .into_warning()
                        .help(format!("did you mean `{meant}`?")),
                );
            }
        }

        let is_endless = places.iter().any(|place| place.target().is_some())
            && self
                .canonical_at(&self.root())
                .is_ok_and(|form| form.satisfiability() == Satisfiability::No);
        if is_endless && let Some(span) = self.locate(&self.root()) {
            findings.push(
                Diagnostic::error(Code::InvalidSchema, "no value can fit this schema", span)
                    .help("if it requires a property that refers to itself, make that optional, nullable or a list"),
            );
        }
        findings
    }
}
