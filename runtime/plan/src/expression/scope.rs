//! The values of the names that an expression reads.

use std::borrow::Cow;

use serde_json::Value;
use stipule_contracts::file::FileRef;

use super::{EvalError, StepPart};

/// What an expression's names mean. Whatever is absent reads as null.
pub trait Scope {
    /// Returns the value of a name.
    fn get(&self, name: &str) -> Option<&Value>;

    /// Returns the value of `steps.NAME.PART`.
    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        let step = self.get("steps")?.get(name)?;
        step.get(part.name()).map(Cow::Borrowed)
    }

    /// Returns the text of a text file or a PDF.
    fn file_text(&self, _file: &FileRef) -> Result<&str, EvalError> {
        let message = "the text of a file can be read only in a workflow's steps and in prompts";
        Err(EvalError::Value(message.to_owned()))
    }
}

impl Scope for Value {
    fn get(&self, name: &str) -> Option<&Value> {
        Value::get(self, name)
    }
}

/// A scope with one more name, written `With(outer, name, value)`.
pub struct With<'a>(pub &'a dyn Scope, pub &'a str, pub &'a Value);

impl Scope for With<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        let Self(outer, own_name, value) = *self;
        if name == own_name {
            Some(value)
        } else {
            outer.get(name)
        }
    }

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        let Self(outer, ..) = *self;
        outer.step(name, part)
    }

    fn file_text(&self, file: &FileRef) -> Result<&str, EvalError> {
        self.0.file_text(file)
    }
}
