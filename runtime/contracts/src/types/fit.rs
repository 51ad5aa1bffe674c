//! Does a type fit a reader's schema?

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;

use serde_json::Value;

use super::emit::{Emitted, Extent, emit};
use super::{Type, Variant};
use crate::Schema;
use crate::schema::{Canonical, Formats, Kinds, Place, Verdict};

impl Type {
    /// Whether every value of this type is valid under the subschema of `reader` at `place`.
    pub fn fits(&self, reader: &Schema, place: &Place<'_>) -> Verdict {
        let is_same = |origin: &super::Origin| {
            origin.pointers == [place.pointer()] && reader.is_or_relaxes(&origin.schema)
        };
        if self.is_invalid() || self.0.origin.as_ref().is_some_and(is_same) {
            return Verdict::Compatible;
        }
        let refuses = |value: &Value| reader.accepts_at(place, value) == Some(false);
        let compare = |writer: &Value| {
            if writer == place.schema && writer.get("$defs").is_none() {
                return Verdict::Compatible;
            }
            let validator = LazyCell::new(|| Formats::Check.validator(writer));
            let refutes = |value: &Value| {
                refuses(value)
                    && validator.as_ref().is_some_and(|it| it.is_valid(value))
                    && self.can_be(value)
            };
            Formats::Check.compare(canonical(writer), reader.canonical_at(place), &refutes)
        };
        let unknown = |reason: &str| Verdict::Unknown {
            reason: reason.to_owned(),
        };
        let Some(Emitted { document, is_exact }) = emit(self, Extent::Possible) else {
            return unknown("its type is too large");
        };
        let verdict = compare(&document);
        if verdict == Verdict::Compatible {
            return verdict;
        }
        // Constants can simply be validated, even under a schema that cannot be compared.
        if let Some(value) = self
            .variants()
            .iter()
            .filter_map(Variant::as_constant)
            .find(|value| refuses(value))
        {
            return Verdict::Incompatible {
                counterexample: Some(value.clone()),
            };
        }
        if self.constants().is_some_and(|all| {
            all.iter()
                .all(|value| reader.accepts_at(place, value) == Some(true))
        }) {
            return Verdict::Compatible;
        }
        let certain = if is_exact {
            Some(verdict)
        } else {
            emit(self, Extent::Certain).map(|certain| compare(&certain.document))
        };
        match certain {
            Some(
                verdict @ Verdict::Incompatible {
                    counterexample: Some(_),
                },
            ) => verdict,
            _ if !self.kinds().overlaps(readable_kinds(place)) => Verdict::Incompatible {
                counterexample: None,
            },
            // A type may be wider than its schema, so only a validated value proves a mismatch.
            Some(Verdict::Incompatible { .. }) => {
                unknown("the schemas differ, but no value was found that shows it")
            }
            Some(verdict @ Verdict::Unknown { .. }) if is_exact => verdict,
            _ => unknown("not enough is known about the value"),
        }
    }

    /// Whether two types are known to have the same values.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let Some((a, b)) = emit(self, Extent::Possible).zip(emit(other, Extent::Possible)) else {
            return false;
        };
        let covers = |writer, reader| {
            Formats::Check.compare(canonical(writer), canonical(reader), &|_| false)
                == Verdict::Compatible
        };
        a.document == b.document
            || (covers(&a.document, &b.document) && covers(&b.document, &a.document))
    }

    /// A few values that can occur.
    pub fn examples(&self) -> Vec<Value> {
        let mut samples = emit(self, Extent::Certain)
            .map(|certain| Formats::Check.samples(&certain.document))
            .unwrap_or_default();
        samples.retain(|sample| self.can_be(sample));
        samples
    }

    /// Holds a value that fits this type's schema to the schemas that the type came from, which may
    /// say more.
    fn can_be(&self, value: &Value) -> bool {
        if let Some(origin) = &self.0.origin {
            let mut places = origin
                .pointers
                .iter()
                .filter_map(|pointer| origin.schema.root().at(pointer));
            return places.all(|place| origin.schema.accepts_at(&place, value) != Some(false));
        }
        self.variants()
            .iter()
            .any(|variant| match (variant, value) {
                (Variant::List(list), Value::Array(items)) => items
                    .iter()
                    .enumerate()
                    .all(|(at, item)| list.first.get(at).unwrap_or(&list.rest).can_be(item)),
                (Variant::Object(object), Value::Object(map)) => map.iter().all(|(name, value)| {
                    object
                        .fields
                        .get(name)
                        .map(|field| &field.of)
                        .or(object.rest.as_ref())
                        .is_some_and(|of| of.can_be(value))
                }),
                _ => variant.kinds().admits(value),
            })
    }
}

/// The same few types meet many readers, and the canonical form is most of a comparison's cost.
fn canonical(document: &Value) -> Canonical {
    const MOST_REMEMBERED: usize = 4096;
    thread_local!(static FORMS: RefCell<HashMap<String, Canonical>> = RefCell::default());
    FORMS.with_borrow_mut(|forms| {
        if forms.len() == MOST_REMEMBERED {
            forms.clear();
        }
        forms
            .entry(document.to_string())
            .or_insert_with(|| Formats::Check.canonical(document, ""))
            .clone()
    })
}

/// The kinds of value that a subschema may accept.
fn readable_kinds(place: &Place<'_>) -> Kinds {
    let of_all = |together: &Vec<Place<'_>>| {
        together
            .iter()
            .map(|place| Kinds::allowed_by(place.schema))
            .fold(Kinds::ANY, Kinds::and)
    };
    let alternatives = Place::alternatives(std::slice::from_ref(place), &|_| None, &|_| None);
    alternatives.map_or(Kinds::ANY, |alternatives| {
        alternatives.iter().map(of_all).fold(Kinds::NONE, Kinds::or)
    })
}
