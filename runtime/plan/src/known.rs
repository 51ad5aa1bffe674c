//! The values of a workflow's formulas that are known without a run.

use serde_json::{Map, Value};

use crate::expression::{Expression, Form, Formula};

/// What is known of the names that formulas read. By default nothing is, so only literals have a
/// value.
#[derive(Debug, Default)]
pub struct KnownValues {
    scope: Value,
    /// The dotted paths, such as `input.language`, whose whole values are in `scope`.
    paths: Vec<String>,
}

/// A map of formulas, split by whether their values are known.
#[derive(Debug, Default)]
pub struct KnownFields {
    /// The fields whose values are known.
    pub values: Map<String, Value>,
    /// The keys of the other fields.
    pub unknown: Vec<String>,
    /// Whether the whole map is one expression, so that not even its keys are known.
    pub is_opaque: bool,
}

impl KnownValues {
    /// Works backwards from a step's `input` to what its `with` has read.
    ///
    /// If `with` is `{language: "${{ input.lang }}"}`, then `input.lang` is the input's `language`.
    pub fn from_input(with: &Formula, input: &Value) -> Self {
        let mut known = Self::default();
        known.learn(with, input);
        known
    }

    fn learn(&mut self, formula: &Formula, value: &Value) {
        match &formula.form {
            Form::Map(entries) => {
                for (key, (_, field)) in entries {
                    if let Some(value) = value.get(key) {
                        self.learn(field, value);
                    }
                }
            }
            Form::Expression(expression) => {
                let inner = expression.text().strip_prefix("${{");
                if let Some(path) = inner.and_then(|rest| rest.strip_suffix("}}"))
                    && is_dotted_path(path.trim())
                {
                    self.insert(path.trim(), value);
                }
            }
            Form::List(_) | Form::Invalid => {}
        }
    }

    fn insert(&mut self, path: &str, value: &Value) {
        let mut place = &mut self.scope;
        for name in path.split('.') {
            if !place.is_object() {
                *place = Value::Object(Map::new());
            }
            place = &mut place[name];
        }
        *place = value.clone();
        self.paths.push(path.to_owned());
    }

    /// Returns the value of a formula, if all that it reads is known.
    pub fn value(&self, formula: &Formula) -> Option<Value> {
        let expressions = formula.expressions();
        if !expressions.iter().all(|part| self.knows(part)) {
            return None;
        }
        formula.evaluate(&self.scope).ok()
    }

    /// Returns the fields of a formula that gives a map.
    pub fn fields(&self, formula: &Formula) -> KnownFields {
        let mut fields = KnownFields::default();
        let Form::Map(entries) = &formula.form else {
            match self.value(formula) {
                Some(Value::Object(values)) => fields.values = values,
                _ => fields.is_opaque = true,
            }
            return fields;
        };

        for (key, (_, field)) in entries {
            if let Some(value) = self.value(field) {
                fields.values.insert(key.clone(), value);
            } else {
                fields.unknown.push(key.clone());
            }
        }
        fields
    }

    fn knows(&self, expression: &Expression) -> bool {
        let mut placeholders = expression.text().split("${{").skip(1);
        placeholders.all(|rest| match rest.split_once("}}") {
            Some((path, _)) => self.knows_path(path.trim()),
            None => false,
        })
    }

    fn knows_path(&self, path: &str) -> bool {
        let is_within = |known: &String| match path.strip_prefix(known) {
            Some(rest) => rest.is_empty() || rest.starts_with('.'),
            None => false,
        };
        is_dotted_path(path) && self.paths.iter().any(is_within)
    }
}

impl KnownFields {
    /// Says whether the value of every field is known.
    pub fn is_complete(&self) -> bool {
        !self.is_opaque && self.unknown.is_empty()
    }
}

fn is_dotted_path(text: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty()
            && name
                .chars()
                .all(|letter| letter.is_alphanumeric() || letter == '_')
    };
    text.split('.').all(is_name)
}
