//! Filters: what each takes, and how it is run.
//!
//! A test, a method or `range` is a filter too, with its receiver or first argument as the subject.
//! To add one, give it a [`FilterId`], a row in `table`, and a type rule in `typing::filters`.

mod conversions;
mod csv;
mod dates;
mod library;
mod maps;
mod methods;
mod numbers;
mod ordering;
mod pattern;
mod regex;
mod table;

use serde_json::Value;
use stipule_contracts::schema::Kinds;

pub(super) use self::dates::format_of_date;
pub(crate) use self::dates::millis_since_epoch;
pub(super) use self::library::to_json;
pub(super) use self::methods::truncation;
pub(super) use self::ordering::has_instant;
pub(super) use self::pattern::{Groups, Patterns};
pub(super) use self::table::{FILTERS, FilterId, METHODS, RANGE, TESTS};
use super::eval::Evaluator;
use super::value::is_true;
use super::{EvalError, Scope};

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
    /// It finds the mistakes in a value that `check` knows, whatever the other operands are.
    pub check: Option<Check>,
}

type Check = fn(&Value) -> Result<(), EvalError>;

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
    /// It is ours, and can fail.
    Fallible(fn(&Invocation<'_>) -> Result<Value, EvalError>),
}

impl Filter {
    /// Looks up a filter by its name in one of the tables.
    pub(super) fn find(table: &'static [Self], name: &str) -> Option<&'static Self> {
        table.iter().find(|filter| filter.name == name)
    }

    /// Returns what a call of it gives for the parameter with this name.
    pub(super) fn given<'a, T>(&self, arguments: &'a [Argument<T>], name: &str) -> Option<&'a T> {
        let mut parameters = self.parameters.iter();
        let index = parameters.position(|parameter| parameter.name == name)?;
        argument(arguments, index)
    }
}

/// One call of a filter, on values that have the kinds it takes.
pub(super) struct Invocation<'a> {
    pub filter: &'a Filter,
    pub subject: &'a Value,
    pub arguments: &'a [Argument<&'a Value>],
    /// It counts the result as work. A filter counts whatever else it does, and counts in advance a
    /// result that can be far larger than its operands.
    pub evaluator: &'a Evaluator<'a>,
    pub scope: &'a dyn Scope,
}

impl<'a> Invocation<'a> {
    pub(super) fn run(&self) -> Result<Value, EvalError> {
        match self.filter.implementation {
            Implementation::Own(run) => {
                let argument = self.arguments.first().map(|argument| argument.value);
                Ok(run(self.subject, argument))
            }
            Implementation::Fallible(run) => run(self),
            Implementation::OrderingFilter if has_instant(self.subject) => {
                ordering::run(self.filter, self.subject, self.arguments)
            }
            _ => library::run(self.filter, self.subject, self.arguments),
        }
    }

    /// Returns the subject of a filter that takes text.
    fn text(&self) -> &'a str {
        self.subject.as_str().unwrap_or_default()
    }

    /// Returns what is given for the parameter with this name.
    fn given(&self, name: &str) -> Option<&'a Value> {
        self.filter.given(self.arguments, name).copied()
    }

    fn given_text(&self, name: &str) -> Option<&'a str> {
        self.given(name)?.as_str()
    }

    /// Says whether a flag is given and is true.
    fn is_set(&self, name: &str) -> bool {
        self.given(name).is_some_and(is_true)
    }

    fn charge(&self, work: usize) -> Result<(), EvalError> {
        self.evaluator.charge(work)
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
