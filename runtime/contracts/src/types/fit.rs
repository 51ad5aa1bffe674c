//! Decides whether every value of a type is valid under a reader's schema.

use std::cell::{LazyCell, RefCell};
use std::collections::HashMap;

use serde_json::Value;

use super::emit::{Approximation, emit};
use super::{Type, Variant};
use crate::Schema;
use crate::schema::{
    Canonical, Compatibility, Formats, Kinds, Place, compare_canonical, samples_of,
};

/// The cache of canonical forms is emptied when it has this many.
const MAX_CACHED_FORMS: usize = 4096;
const TOO_LITTLE_KNOWN: &str = "the value's type is not fully known";

impl Type {
    /// Decides whether every value of this type is valid under the subschema of `reader` at
    /// `place`.
    pub fn fits(&self, reader: &Schema, place: &Place<'_>) -> Compatibility {
        let check = FitCheck {
            writer: self,
            reader,
            place,
        };
        check.run()
    }

    /// Returns whether two types are known to have the same values.
    pub(crate) fn is_equivalent(&self, other: &Self) -> bool {
        let Some(ours) = emit(self, Approximation::Over) else {
            return false;
        };
        let Some(theirs) = emit(other, Approximation::Over) else {
            return false;
        };

        ours.document == theirs.document
            || (is_subset(&ours.document, &theirs.document)
                && is_subset(&theirs.document, &ours.document))
    }

    /// Returns a few values that can occur.
    pub fn examples(&self) -> Vec<Value> {
        let Some(emitted) = emit(self, Approximation::Under) else {
            return Vec::new();
        };
        let mut samples = samples_of(Formats::Check, &emitted.document);
        samples.retain(|sample| can_occur(self, sample));
        samples
    }
}

/// One comparison of a type with a subschema.
struct FitCheck<'a> {
    writer: &'a Type,
    reader: &'a Schema,
    place: &'a Place<'a>,
}

impl FitCheck<'_> {
    /// Tries to prove the fit with every value that might occur, and then to refute it with those
    /// that can.
    fn run(&self) -> Compatibility {
        if self.writer.is_invalid() || self.comes_from_the_reader() {
            return Compatibility::Compatible;
        }

        let Some(over) = emit(self.writer, Approximation::Over) else {
            return Compatibility::unknown("its type is too large to compare");
        };
        let over_verdict = self.compare(&over.document);
        if over_verdict == Compatibility::Compatible {
            return Compatibility::Compatible;
        }
        if let Some(verdict) = self.validate_constants() {
            return verdict;
        }

        let under_verdict = if over.is_exact {
            over_verdict
        } else if let Some(under) = emit(self.writer, Approximation::Under) {
            self.compare(&under.document)
        } else {
            Compatibility::unknown(TOO_LITTLE_KNOWN)
        };
        if let Compatibility::Incompatible {
            counterexample: Some(value),
        } = under_verdict
        {
            return Compatibility::refuted_by(value);
        }

        if !self.writer.kinds().overlaps(accepted_kinds(self.place)) {
            return Compatibility::Incompatible {
                counterexample: None,
            };
        }

        match under_verdict {
            // A type may be wider than its schema, so only a validated value proves a mismatch.
            Compatibility::Incompatible { .. } => {
                Compatibility::unknown("the schemas differ, but no counterexample was found")
            }
            Compatibility::Unknown { .. } if over.is_exact => under_verdict,
            _ => Compatibility::unknown(TOO_LITTLE_KNOWN),
        }
    }

    /// Returns whether the type was taken from the very subschema that reads it.
    fn comes_from_the_reader(&self) -> bool {
        let Some(origin) = &self.writer.0.origin else {
            return false;
        };
        origin.pointers == [self.place.pointer()] && self.reader.is_or_relaxes(&origin.schema)
    }

    /// Compares a schema that was emitted for the type with the reader.
    fn compare(&self, emitted: &Value) -> Compatibility {
        // Equal references could still lead to different definitions.
        if emitted == self.place.schema && emitted.get("$defs").is_none() {
            return Compatibility::Compatible;
        }

        let validator = LazyCell::new(|| Formats::Check.validator(emitted));
        let is_counterexample = |value: &Value| {
            self.reader.refuses_at(self.place, value)
                && Option::as_ref(&validator).is_some_and(|validator| validator.is_valid(value))
                && can_occur(self.writer, value)
        };
        compare_canonical(
            Formats::Check,
            cached_canonical(emitted),
            self.reader.canonical_at(self.place),
            &is_counterexample,
        )
    }

    /// Decides the fit by the type's constants, if they are enough. They can simply be validated,
    /// even under a schema that cannot be compared.
    fn validate_constants(&self) -> Option<Compatibility> {
        for variant in self.writer.variants() {
            if let Variant::Constant(value) = variant
                && self.reader.refuses_at(self.place, value)
            {
                return Some(Compatibility::refuted_by(value.clone()));
            }
        }

        let is_accepted = |value: &Value| self.reader.accepts_at(self.place, value) == Some(true);
        if self.writer.constants()?.into_iter().all(is_accepted) {
            Some(Compatibility::Compatible)
        } else {
            None
        }
    }
}

/// Checks a value that fits a type's emitted schema against the schemas that the type came from,
/// which may say more.
fn can_occur(value_type: &Type, value: &Value) -> bool {
    if let Some(origin) = &value_type.0.origin {
        let mut places = origin.places();
        return !places.any(|place| origin.schema.refuses_at(&place, value));
    }

    let mut variants = value_type.variants().iter();
    variants.any(|variant| can_occur_as(variant, value))
}

fn can_occur_as(variant: &Variant, value: &Value) -> bool {
    match (variant, value) {
        (Variant::List(list), Value::Array(items)) => {
            items.iter().enumerate().all(|(index, item)| {
                let item_type = list.prefix.get(index).unwrap_or(&list.rest);
                can_occur(item_type, item)
            })
        }
        (Variant::Object(object), Value::Object(map)) => map.iter().all(|(name, child)| {
            let child_type = match object.fields.get(name) {
                Some(field) => Some(&field.value_type),
                None => object.rest.as_ref(),
            };
            child_type.is_some_and(|child_type| can_occur(child_type, child))
        }),
        _ => variant.kinds().admits(value),
    }
}

/// Returns whether it can be proved that every value of one emitted schema is valid under another.
fn is_subset(inner: &Value, outer: &Value) -> bool {
    let inner = cached_canonical(inner);
    let outer = cached_canonical(outer);
    compare_canonical(Formats::Check, inner, outer, &|_| false) == Compatibility::Compatible
}

/// Returns the canonical form of an emitted schema. The same few types meet many readers, and the
/// canonical form is most of a comparison's cost.
fn cached_canonical(document: &Value) -> Canonical {
    thread_local! {
        static FORMS: RefCell<HashMap<String, Canonical>> = RefCell::default();
    }

    FORMS.with_borrow_mut(|forms| {
        if forms.len() == MAX_CACHED_FORMS {
            forms.clear();
        }
        forms
            .entry(document.to_string())
            .or_insert_with(|| Formats::Check.canonical(document, ""))
            .clone()
    })
}

/// Returns the kinds of value that a subschema may accept.
fn accepted_kinds(place: &Place<'_>) -> Kinds {
    let Some(alternatives) = Place::all_alternatives(std::slice::from_ref(place)) else {
        return Kinds::ANY;
    };
    alternatives
        .iter()
        .map(|alternative| Kinds::allowed_by_all(alternative))
        .fold(Kinds::NONE, Kinds::or)
}
