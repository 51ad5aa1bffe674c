//! The expression that narrows a list of runs or decisions.

use std::fmt::Display;

use stipule_plan::expression::Expression;
use stipule_source::{Excerpt, Source};
use stipule_workspace::{Error, ErrorKind, Result};

/// An expression that each listed run or decision must satisfy.
#[derive(Clone, Debug)]
pub struct Condition {
    /// The option or the parameter that has given it, such as `--where`. Messages name that.
    pub origin: &'static str,
    /// The expression, without `${{ }}`.
    pub text: String,
}

impl Condition {
    /// Parses the expression, which may use only the given `fields`.
    pub(super) fn parse(&self, fields: &[&str]) -> Result<Expression> {
        let source = Source::new(self.origin, &self.text);
        let mistakes = match Expression::bare(Excerpt::of(&source)) {
            Ok(expression) => {
                let unknown_names = expression.unknown_names(fields);
                if unknown_names.is_empty() {
                    return Ok(expression);
                }
                unknown_names
            }
            Err(mistake) => vec![mistake],
        };
        Err(Error::invalid_project(mistakes).with_kind(ErrorKind::InvalidInput))
    }

    /// Returns the error for an expression that cannot be evaluated on `subject`.
    pub(super) fn failed_on(&self, subject: impl Display, cause: impl Display) -> Error {
        Error::invalid_input(format!("`{}` fails on {subject}: {cause}", self.origin))
            .with_help("add `| default(…)` to values that can be missing")
    }
}
