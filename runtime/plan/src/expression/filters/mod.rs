//! Filters: what each takes, and how it is run.
//!
//! A test, a method or `range` is a filter too, with its receiver or first argument as the subject.
//! To add one, give it a [`FilterId`], a row in `table`, and a type rule in `typing::filters`.

mod library;
mod methods;
mod ordering;
mod table;

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_source::json;

pub(super) use self::library::to_json;
pub(super) use self::methods::truncation;
pub(super) use self::ordering::has_instant;
pub(super) use self::table::{FILTERS, FilterId, METHODS, RANGE, TESTS};
use super::EvalError;
use super::value::{as_integer, items_of};

/// The signature and the implementation of one filter.
#[derive(Debug)]
pub(super) struct Filter {
    pub id: FilterId,
    /// Its name, as a message shows it.
    pub name: &'static str,
    /// The kinds of value that it takes as its subject.
    pub subject: Kinds,
    pub parameters: &'static [Parameter],
    /// How many of the parameters must be given.
    pub required: usize,
    implementation: Implementation,
}

#[derive(Debug)]
pub(super) struct Parameter {
    pub name: &'static str,
    pub kinds: Kinds,
    /// Whether minijinja wants it by name.
    by_name: bool,
}

/// What a call gives for one parameter: an expression, its type or its value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Argument<T> {
    /// The index of the parameter.
    pub parameter: usize,
    pub value: T,
}

#[derive(Debug)]
enum Implementation {
    /// It is minijinja's filter of the same name.
    Filter,
    /// It is minijinja's filter of the same name, which compares the values in its subject.
    OrderingFilter,
    /// It is minijinja's test of the same name.
    Test,
    /// It is minijinja's function of the same name.
    Function,
    /// It is ours, and takes at most one argument.
    Own(fn(&Value, Option<&Value>) -> Value),
    Truncate,
}

impl Filter {
    /// Looks up a filter by its name in one of the tables.
    pub(super) fn find(table: &'static [Self], name: &str) -> Option<&'static Self> {
        table.iter().find(|filter| filter.name == name)
    }

    /// Runs it on values that have the kinds it takes.
    pub(super) fn run(
        &self,
        subject: &Value,
        arguments: &[Argument<&Value>],
    ) -> Result<Value, EvalError> {
        match self.implementation {
            Implementation::Own(run) => {
                let argument = arguments.first().map(|argument| argument.value);
                Ok(run(subject, argument))
            }
            Implementation::Truncate => methods::truncate(subject, arguments),
            Implementation::OrderingFilter if has_instant(subject) => {
                ordering::run(self, subject, arguments)
            }
            _ if self.id == FilterId::Sum => self.run_sum(subject, arguments),
            _ if self.id == FilterId::Round => self.run_round(subject, arguments),
            _ => library::run(self, subject, arguments),
        }
    }

    fn run_sum(&self, list: &Value, arguments: &[Argument<&Value>]) -> Result<Value, EvalError> {
        if !items_of(list).iter().all(Value::is_number) {
            let message = format!("`sum` takes a list of numbers, not {}", json::brief(list));
            return Err(EvalError::Type(message));
        }
        library::run(self, list, arguments)
    }

    /// A number that is rounded to no decimal places becomes an integer.
    fn run_round(
        &self,
        number: &Value,
        arguments: &[Argument<&Value>],
    ) -> Result<Value, EvalError> {
        const PRECISION: usize = 0;

        let rounded = library::run(self, number, arguments)?;
        let precision = argument(arguments, PRECISION).and_then(|digits| as_integer(digits));
        if precision.unwrap_or(0) <= 0
            && let Some(integer) = rounded.as_number().and_then(json::whole_float)
        {
            return Ok(integer.into());
        }
        Ok(rounded)
    }
}

impl Parameter {
    /// Says whether it names the property of each item that the filter looks at.
    pub(super) fn is_attribute(&self) -> bool {
        self.name == "attribute"
    }
}

impl<T> Argument<T> {
    /// Returns another argument for the same parameter.
    pub(super) fn with<U>(&self, value: U) -> Argument<U> {
        Argument {
            parameter: self.parameter,
            value,
        }
    }
}

/// Returns what is given for the parameter with this index.
pub(super) fn argument<T>(arguments: &[Argument<T>], parameter: usize) -> Option<&T> {
    let found = arguments
        .iter()
        .find(|given| given.parameter == parameter)?;
    Some(&found.value)
}
