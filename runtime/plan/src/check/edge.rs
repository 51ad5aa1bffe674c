//! Proving that what a formula gives is what a schema takes.

use serde_json::Value;
use stipule_contracts::schema::{Kinds, Place, Verdict};
use stipule_contracts::{Code, Diagnostic, Report, Schema, Span, suggest};

use crate::expression::{Form, Names, Typed};

/// Keywords that the parts of a written map or list settle one by one.
const SETTLED_BY_PARTS: &[&str] = &[
    "$comment",
    "$defs",
    "$ref",
    "$schema",
    "additionalProperties",
    "allOf",
    "default",
    "definitions",
    "description",
    "examples",
    "items",
    "prefixItems",
    "properties",
    "required",
    "title",
    "type",
];

/// As one of [`Reader::supplied`], it stands for every property.
pub(super) const EVERYTHING: &str = "*";

/// The reading side of an edge.
pub(crate) struct Reader<'a> {
    pub schema: &'a Schema,
    /// As a message names it: "the input of `a@1.0.0`".
    pub name: String,
    /// Required properties that need not be given here.
    pub supplied: &'a [&'a str],
    pub names: &'a Names<'a>,
    pub report: &'a Report,
}

impl Reader<'_> {
    pub(crate) fn check(&self, typed: &Typed<'_>) {
        self.check_at(typed, &[self.schema.root()], "");
    }

    /// Goes into written maps and lists, so that each mistake is reported once, where it stands.
    fn check_at(&self, typed: &Typed<'_>, places: &[Place<'_>], path: &str) {
        if !matches!(typed.formula.form, Form::Map(_) | Form::List(_)) {
            return self.check_whole(typed, places, path);
        }
        let mut readings = Place::alternatives(places, &|_| None, &|_| None).unwrap_or_default();
        readings.retain(|together| {
            together
                .iter()
                .all(|place| Kinds::allowed_by(place.schema).overlaps(typed.of.kinds()))
        });
        let is_sound = self.report.if_clean(|| {
            match (&typed.formula.form, &readings[..]) {
                (Form::Map(map), [_, ..]) => self.check_map(
                    typed,
                    map.iter()
                        .map(|(name, (span, _))| (name.as_str(), span))
                        .collect(),
                    &readings,
                    path,
                ),
                (_, [together]) => typed.parts.iter().enumerate().for_each(|(index, part)| {
                    self.check_at(
                        part,
                        &together
                            .iter()
                            .filter_map(|place| place.item(index))
                            .collect::<Vec<_>>(),
                        &format!("{path}[{index}]"),
                    );
                }),
                _ => {}
            }
            Some(())
        });
        let is_settled = |place: &Place<'_>| {
            let is_plain = |keyword: &String| {
                SETTLED_BY_PARTS.contains(&keyword.as_str()) || keyword == "anyOf"
            };
            place
                .schema
                .as_object()
                .into_iter()
                .flatten()
                .all(|(keyword, _)| is_plain(keyword))
        };
        let is_partial = path.is_empty() && !self.supplied.is_empty();
        if is_sound.is_some()
            && !is_partial
            && !matches!(&readings[..], [together] if together.iter().all(is_settled))
        {
            self.check_whole(typed, places, path);
        }
    }

    fn check_map(
        &self,
        typed: &Typed<'_>,
        keys: Vec<(&str, &Span)>,
        readings: &[Vec<Place<'_>>],
        path: &str,
    ) {
        let below = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        let declared: indexmap::IndexSet<_> = readings
            .iter()
            .flatten()
            .flat_map(Place::declared)
            .collect();
        let refuses_others = |place: &Place<'_>| {
            place
                .property("")
                .is_some_and(|others| *others.schema == false)
        };
        let is_shut = readings
            .iter()
            .all(|together| Place::closes(together) || together.iter().any(refuses_others));
        let only_reading = readings.first().filter(|_| readings.len() == 1);
        let mut missing: indexmap::IndexSet<_> = only_reading
            .into_iter()
            .flatten()
            .flat_map(Place::required)
            .collect();
        for ((name, span), part) in keys.into_iter().zip(&typed.parts) {
            missing.shift_remove(name);
            if is_shut && !declared.contains(name) {
                suggest::closest(name, &declared).map(|meant| missing.shift_remove(meant));
                let error = Diagnostic::error(
                    Code::UnknownProperty,
                    format!("{} has no property `{}`", self.name, below(name)),
                    span,
                );
                self.report.add(error.suggest(name, &declared));
            } else if let Some(together) = only_reading {
                self.check_at(
                    part,
                    &together
                        .iter()
                        .filter_map(|place| place.property(name))
                        .collect::<Vec<_>>(),
                    &below(name),
                );
            }
        }
        missing.retain(|name| {
            !path.is_empty()
                || !self
                    .supplied
                    .iter()
                    .any(|supplied| [name, &EVERYTHING].contains(&supplied))
        });
        for name in missing {
            let error = Diagnostic::error(
                Code::MissingProperty,
                format!("{} requires `{}`", self.name, below(name)),
                &typed.formula.span,
            );
            let required = readings
                .iter()
                .flatten()
                .find(|place| place.required().any(|required| required == name));
            self.report.add(self.related(
                error,
                required.and_then(|place| place.child("required")).as_ref(),
                "required here",
            ));
        }
    }

    fn check_whole(&self, typed: &Typed<'_>, places: &[Place<'_>], path: &str) {
        let verdicts = places
            .iter()
            .map(|place| (place, typed.of.fits(self.schema, place)))
            .filter(|(_, verdict)| *verdict != Verdict::Compatible);
        let Some((place, verdict)) =
            verdicts.min_by_key(|(_, verdict)| matches!(verdict, Verdict::Unknown { .. }))
        else {
            return;
        };
        let reader = if path.is_empty() {
            self.name.clone()
        } else {
            format!("`{path}` in {}", self.name)
        };
        let expression = if let Form::Expression(expression) = &typed.formula.form {
            Some(expression)
        } else {
            None
        };
        let span = expression.map_or_else(
            || typed.formula.span.clone(),
            |expression| expression.place(),
        );
        let found = match verdict {
            Verdict::Incompatible { counterexample } => {
                let violation = counterexample.as_ref().and_then(|value| self.schema.violation_at(place, value));
                let why =
                    violation.map_or_else(|| format!("it is {}", typed.of.kinds()), |violation| violation.to_string());
                let help = match (&counterexample, expression) {
                    (Some(Value::Null), Some(expression)) if typed.of.kinds() != Kinds::NULL => {
                        Some(expression.null_advice(self.names))
                    }
                    (Some(Value::Number(_) | Value::Bool(_)), Some(expression)) if place.schema["type"] == "string" => {
                        Some(
                            if expression.text().is_empty() {
                                "put it in quotes"
                            } else {
                                "make text of it with `| string`"
                            }
                            .to_owned(),
                        )
                    }
                    (Some(Value::String(typed)), _) => {
                        let options = place.schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
                        suggest::closest(typed, options).map(|meant| format!("did you mean `{meant}`?"))
                    }
                    _ => None,
                };
                let error = Diagnostic::error(Code::Mismatch, format!("this does not fit {reader}: {why}"), &span);
                Diagnostic { help, ..error }.counterexample(counterexample)
            }
            Verdict::Unknown { reason } if !typed.is_doubted => {
                Diagnostic::error(Code::Unproved, format!("cannot prove that this fits {reader}: {reason}"), &span)
                    .into_warning()
                    .help("it is validated when it runs; a more exact schema for its source may let it be proved")
            }
            _ => return,
        };
        self.report
            .add(self.related(found, Some(place), "what is taken"));
    }

    fn related(&self, found: Diagnostic, place: Option<&Place<'_>>, role: &str) -> Diagnostic {
        place
            .and_then(|place| self.schema.locate(place))
            .into_iter()
            .fold(found, |found, span| found.related(span, role))
    }
}
