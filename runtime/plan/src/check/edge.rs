//! Proving that what a formula gives is what a schema takes.
//!
//! A schema with `anyOf` can be read in several ways. A *reading* is one of them: the subschemas
//! that all hold if the value takes one choice of branches.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::schema::{Compatibility, Kinds, Place};
use stipule_contracts::types::Type;
use stipule_source::{Code, Diagnostic, Report, Span, suggest};

use crate::expression::{Expression, Form, Formula, TypeEnv, Typed};
use crate::policy::Contract;

/// The keywords that hold for a written map or list once each of its parts has been checked.
const SETTLED_BY_PARTS: &[&str] = &[
    "$comment",
    "$defs",
    "$ref",
    "$schema",
    "additionalProperties",
    "allOf",
    "anyOf",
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

type Reading<'a> = Vec<Place<'a>>;

/// The side of an edge that takes the value.
pub(super) struct Reader<'a> {
    schema: Schema,
    /// What a message calls it, such as "the input of `a@1.0.0`".
    name: String,
    supplied: Supplied<'a>,
}

/// The required properties that come from elsewhere, so that the formula need not give them.
pub(super) enum Supplied<'a> {
    Properties(Vec<&'a str>),
    Everything,
}

impl Supplied<'_> {
    fn is_empty(&self) -> bool {
        matches!(self, Self::Properties(names) if names.is_empty())
    }

    fn contains(&self, name: &str) -> bool {
        match self {
            Self::Properties(names) => names.contains(&name),
            Self::Everything => true,
        }
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(schema: &Schema, name: impl Into<String>) -> Self {
        Self {
            schema: schema.clone(),
            name: name.into(),
            supplied: Supplied::Properties(Vec::new()),
        }
    }

    /// Returns the reader of an input, whose schema's defaults fill in what the formula leaves out.
    pub(super) fn of_input(schema: &Schema, name: String) -> Self {
        Self::new(&schema.for_callers(), name)
    }

    /// Returns the reader of a capability's arguments, if it has a schema for them.
    pub(super) fn of_capability(contract: &Contract, supplied: Supplied<'a>) -> Option<Self> {
        let schema = contract.input_schema.as_ref()?;
        let name = format!("the input of `{}`", contract.name);
        Some(Self {
            supplied,
            ..Self::of_input(schema, name)
        })
    }

    /// Reports each way in which a formula does not fit, or cannot be proved to.
    pub(super) fn check(&self, typed: &Typed<'_>, env: &TypeEnv<'_>, report: &Report) {
        let proof = Proof {
            reader: self,
            env,
            report,
        };
        proof.check(typed, &[self.schema.root()], "");
    }

    /// Says whether it takes at least one of a type's examples.
    pub(super) fn takes_some_of(&self, value_type: &Type) -> bool {
        let examples = value_type.examples();
        examples
            .iter()
            .any(|example| self.schema.validate(example).is_ok())
    }
}

/// The check of one formula against one reader.
///
/// In its methods, `path` is where a part stands in the whole formula, such as `items[0].id`. It is
/// empty at the top.
struct Proof<'a> {
    reader: &'a Reader<'a>,
    env: &'a TypeEnv<'a>,
    report: &'a Report,
}

impl Proof<'_> {
    /// Goes into written maps and lists, so that each mistake is reported once, where it stands.
    fn check(&self, typed: &Typed<'_>, places: &[Place<'_>], path: &str) {
        if !matches!(typed.formula.form, Form::Map(_) | Form::List(_)) {
            self.check_whole(typed, places, path);
            return;
        }

        let readings = readings_for(typed.value_type.kinds(), places);
        let checked_parts = self.report.if_clean(|| {
            self.check_parts(typed, &readings, path);
            Some(())
        });
        if checked_parts.is_none() {
            return;
        }

        let is_partial = path.is_empty() && !self.reader.supplied.is_empty();
        let is_settled = match readings.as_slice() {
            [only] => only.iter().all(is_settled_by_parts),
            _ => false,
        };
        if !is_partial && !is_settled {
            self.check_whole(typed, places, path);
        }
    }

    fn check_parts(&self, typed: &Typed<'_>, readings: &[Reading<'_>], path: &str) {
        if readings.is_empty() {
            return;
        }

        if let Form::Map(entries) = &typed.formula.form {
            self.check_map(typed, entries, readings, path);
        } else if let [reading] = readings {
            for (index, item) in typed.parts.iter().enumerate() {
                let places: Vec<_> = reading
                    .iter()
                    .filter_map(|place| place.item(index))
                    .collect();
                self.check(item, &places, &format!("{path}[{index}]"));
            }
        }
    }

    fn check_map(
        &self,
        typed: &Typed<'_>,
        entries: &IndexMap<String, (Span, Formula)>,
        readings: &[Reading<'_>],
        path: &str,
    ) {
        let all_places = readings.iter().flatten();
        let declared: IndexSet<_> = all_places.flat_map(Place::declared).collect();
        let is_closed = readings.iter().all(|reading| is_closed(reading));

        // With several readings, it is not known what each property must be, or which are required.
        let only_reading = match readings {
            [only] => Some(only),
            _ => None,
        };
        let mut missing = IndexSet::new();
        if let Some(reading) = only_reading {
            missing.extend(reading.iter().flat_map(Place::required));
        }

        for ((name, (key_span, _)), value) in entries.iter().zip(&typed.parts) {
            let name = name.as_str();
            missing.shift_remove(name);

            if is_closed && !declared.contains(name) {
                // A misspelled property is one mistake, not an unknown one and a missing one.
                if let Some(meant) = suggest::closest(name, &declared) {
                    missing.shift_remove(meant);
                }
                let reader = &self.reader.name;
                let message = format!("{reader} has no property `{}`", join(path, name));
                let error = Diagnostic::error(Code::UnknownProperty, message, key_span);
                self.report.add(error.suggest(name, &declared));
            } else if let Some(reading) = only_reading {
                let places: Vec<_> = reading
                    .iter()
                    .filter_map(|place| place.property(name))
                    .collect();
                self.check(value, &places, &join(path, name));
            }
        }

        for name in missing {
            let is_supplied = path.is_empty() && self.reader.supplied.contains(name);
            if !is_supplied {
                self.report_missing(name, readings, path, &typed.formula.span);
            }
        }
    }

    fn report_missing(&self, name: &str, readings: &[Reading<'_>], path: &str, span: &Span) {
        let message = format!("{} requires `{}`", self.reader.name, join(path, name));
        let mut error = Diagnostic::error(Code::MissingProperty, message, span);

        let requires_it = |place: &&Place<'_>| place.required().any(|required| required == name);
        if let Some(place) = readings.iter().flatten().find(requires_it)
            && let Some(list) = place.child("required")
        {
            error = self.relate(error, &list, "required here");
        }
        self.report.add(error);
    }

    /// Compares the type of a formula with the schema, without looking at how it is written.
    fn check_whole(&self, typed: &Typed<'_>, places: &[Place<'_>], path: &str) {
        let Some((place, verdict)) = self.worst_verdict(&typed.value_type, places) else {
            return;
        };

        let reader = if path.is_empty() {
            self.reader.name.clone()
        } else {
            format!("`{path}` in {}", self.reader.name)
        };
        let span = match typed.formula.as_expression() {
            Some(expression) => expression.inner_span(),
            None => typed.formula.span.clone(),
        };

        let diagnostic = match verdict {
            Compatibility::Incompatible { counterexample } => {
                let reason = self.mismatch_reason(typed, place, counterexample.as_ref());
                let message = format!("this value does not match {reader}: {reason}");
                let mut error = Diagnostic::error(Code::Mismatch, message, &span);
                if let Some(value) = &counterexample {
                    error.help = self.mismatch_help(typed, place, value);
                }
                error.counterexample(counterexample)
            }
            Compatibility::Unknown { reason } if !typed.is_unproved => {
                let message = format!("cannot prove that this value matches {reader}: {reason}");
                let help = "the value is validated at run time; to check it now, give its source a \
                            more specific schema";
                let warning = Diagnostic::error(Code::Unproved, message, &span).into_warning();
                warning.help(help)
            }
            _ => return,
        };
        let diagnostic = self.relate(diagnostic, place, "the expected type is declared here");
        self.report.add(diagnostic);
    }

    /// Returns the first place that refuses the type, or else the first that is not proved to take
    /// it.
    fn worst_verdict<'p, 's>(
        &self,
        value_type: &Type,
        places: &'p [Place<'s>],
    ) -> Option<(&'p Place<'s>, Compatibility)> {
        let mut first_unknown = None;
        for place in places {
            let verdict = value_type.fits(&self.reader.schema, place);
            match verdict {
                Compatibility::Compatible => {}
                Compatibility::Incompatible { .. } => return Some((place, verdict)),
                Compatibility::Unknown { .. } => {
                    first_unknown.get_or_insert((place, verdict));
                }
            }
        }
        first_unknown
    }

    fn mismatch_reason(
        &self,
        typed: &Typed<'_>,
        place: &Place<'_>,
        counterexample: Option<&Value>,
    ) -> String {
        if let Some(value) = counterexample
            && let Some(violation) = self.reader.schema.violation_at(place, value)
        {
            return violation.to_string();
        }
        format!("it is {}", typed.value_type.kinds())
    }

    fn mismatch_help(
        &self,
        typed: &Typed<'_>,
        place: &Place<'_>,
        counterexample: &Value,
    ) -> Option<String> {
        match counterexample {
            Value::Null if typed.value_type.kinds() != Kinds::NULL => {
                Some(typed.formula.as_expression()?.null_advice(self.env))
            }
            Value::Number(_) | Value::Bool(_) if place.schema["type"] == "string" => {
                Some(text_advice(typed.formula.as_expression()?).to_owned())
            }
            Value::String(text) => {
                let options = place.schema["enum"].as_array()?;
                let meant = suggest::closest(text, options.iter().filter_map(Value::as_str))?;
                Some(format!("did you mean `{meant}`?"))
            }
            _ => None,
        }
    }

    /// Points a diagnostic at a part of the reader's schema, if that is written in a file.
    fn relate(&self, diagnostic: Diagnostic, place: &Place<'_>, role: &str) -> Diagnostic {
        match self.reader.schema.locate(place) {
            Some(span) => diagnostic.related(span, role),
            None => diagnostic,
        }
    }
}

/// Returns the readings that a value of these kinds could satisfy.
fn readings_for<'s>(kinds: Kinds, places: &[Place<'s>]) -> Vec<Reading<'s>> {
    let allows_kinds = |place: &Place<'_>| Kinds::allowed_by(place.schema).overlaps(kinds);

    let mut readings = Place::all_alternatives(places).unwrap_or_default();
    readings.retain(|reading| reading.iter().all(allows_kinds));
    readings
}

fn is_settled_by_parts(place: &Place<'_>) -> bool {
    let Some(keywords) = place.schema.as_object() else {
        return true;
    };
    keywords
        .keys()
        .all(|keyword| SETTLED_BY_PARTS.contains(&keyword.as_str()))
}

/// Says whether a reading takes no properties but those that it declares.
fn is_closed(reading: &[Place<'_>]) -> bool {
    // The empty name stands for any property that is not declared.
    let refuses_others = |place: &Place<'_>| {
        let others = place.property("");
        others.is_some_and(|others| *others.schema == false)
    };
    Place::is_closed(reading) || reading.iter().any(refuses_others)
}

fn join(path: &str, property: &str) -> String {
    if path.is_empty() {
        property.to_owned()
    } else {
        format!("{path}.{property}")
    }
}

/// Says how to make text of a number or a boolean.
fn text_advice(expression: &Expression) -> &'static str {
    let is_yaml_literal = expression.text().is_empty();
    if is_yaml_literal {
        "put it in quotes"
    } else {
        "convert it to a string with `| string`"
    }
}
