//! The filters: what each takes, and how it runs. Most are minijinja's own.

use std::sync::LazyLock;

use minijinja::Environment;
use minijinja::value::{Kwargs, Serde, ValueKind};
use serde_json::Value;
use stipule_contracts::json::{self, LongInteger};

use super::arithmetic::integer;
use super::{EvalError, methods, ordering};
use stipule_contracts::schema::Kinds;

const MOST_FUEL: u64 = 10_000_000;

#[derive(Debug)]
pub(crate) struct Filter {
    pub name: &'static str,
    pub subject: Kinds,
    pub parameters: &'static [Parameter],
    /// How many of the parameters must be given.
    pub required: usize,
    run: Run,
}

#[derive(Debug)]
pub(crate) struct Parameter {
    pub name: &'static str,
    pub kinds: Kinds,
    /// Whether minijinja wants it by name.
    by_name: bool,
}

#[derive(Debug)]
enum Run {
    Filter,
    /// A filter that compares the values in its subject.
    Ordering,
    Test,
    Function,
    /// Ours, where minijinja's would copy a whole list to read one item, or print `None` and
    /// `True`.
    Own(fn(&Value, Option<&Value>) -> Value),
    Truncate,
}

const STRING: Kinds = Kinds::STRING;
const INTEGER: Kinds = Kinds::INTEGER;
const NUMBER: Kinds = Kinds::NUMBER;
const BOOLEAN: Kinds = Kinds::BOOLEAN;
const LIST: Kinds = Kinds::LIST;
const OBJECT: Kinds = Kinds::OBJECT;
const ANY: Kinds = Kinds::ANY;
const SEQUENCE: Kinds = LIST.or(STRING);
const SIZED: Kinds = SEQUENCE.or(OBJECT);
const SCALAR: Kinds = STRING.or(NUMBER).or(BOOLEAN);

const fn positional(name: &'static str, kinds: Kinds) -> Parameter {
    Parameter {
        name,
        kinds,
        by_name: false,
    }
}

const fn named(name: &'static str, kinds: Kinds) -> Parameter {
    Parameter {
        name,
        kinds,
        by_name: true,
    }
}

const fn filter(name: &'static str, subject: Kinds, parameters: &'static [Parameter]) -> Filter {
    Filter {
        name,
        subject,
        parameters,
        required: 0,
        run: Run::Filter,
    }
}

const REVERSE: Parameter = named("reverse", BOOLEAN);
const CASE_SENSITIVE: Parameter = named("case_sensitive", BOOLEAN);
const ATTRIBUTE: Parameter = named("attribute", STRING);

#[rustfmt::skip]
pub(crate) static FILTERS: &[Filter] = &[
    filter("abs", NUMBER, &[]),
    filter("batch", LIST, &[positional("count", INTEGER), positional("fill_with", ANY)]).needs(1),
    filter("capitalize", STRING, &[]),
    filter("chain", LIST, &[positional("other", LIST), positional("third", LIST), positional("fourth", LIST)]).needs(1),
    filter("count", SIZED, &[]).by(Run::Own(length)),
    filter("dictsort", OBJECT, &[CASE_SENSITIVE, named("by", STRING), REVERSE]).by(Run::Ordering),
    filter("escape", STRING, &[]),
    filter("first", SEQUENCE, &[]).by(Run::Own(first)),
    filter("float", SCALAR, &[positional("default", NUMBER)]),
    filter("format", STRING, &[positional("first", SCALAR), positional("second", SCALAR), positional("third", SCALAR), positional("fourth", SCALAR)]),
    filter("groupby", LIST, &[positional("attribute", STRING), named("default", ANY), CASE_SENSITIVE]).needs(1).by(Run::Ordering),
    filter("indent", STRING, &[named("width", INTEGER), named("first", BOOLEAN), named("blank", BOOLEAN)]),
    filter("int", SCALAR, &[positional("default", INTEGER)]),
    filter("items", OBJECT, &[]),
    filter("join", LIST, &[positional("d", STRING)]).by(Run::Own(join)),
    filter("last", SEQUENCE, &[]).by(Run::Own(last)),
    filter("length", SIZED, &[]).by(Run::Own(length)),
    filter("lines", STRING, &[]),
    filter("list", SIZED, &[]),
    filter("lower", STRING, &[]),
    filter("max", LIST, &[CASE_SENSITIVE, ATTRIBUTE]).by(Run::Ordering),
    filter("min", LIST, &[CASE_SENSITIVE, ATTRIBUTE]).by(Run::Ordering),
    filter("replace", STRING, &[positional("old", STRING), positional("new", STRING), positional("count", INTEGER)]).needs(2),
    filter("reverse", SEQUENCE, &[]),
    filter("round", NUMBER, &[named("precision", INTEGER), named("method", STRING)]),
    filter("slice", LIST, &[positional("count", INTEGER), positional("fill_with", ANY)]).needs(1),
    filter("sort", LIST, &[REVERSE, CASE_SENSITIVE, ATTRIBUTE]).by(Run::Ordering),
    filter("split", STRING, &[positional("sep", STRING), positional("maxsplit", INTEGER)]),
    filter("sum", LIST, &[]),
    filter("title", STRING, &[]),
    filter("tojson", ANY, &[positional("indent", INTEGER.or(BOOLEAN))]).by(Run::Own(tojson)),
    filter("trim", STRING, &[positional("chars", STRING)]),
    filter("truncate", STRING, &[positional("length", INTEGER), positional("killwords", BOOLEAN), positional("end", STRING), positional("leeway", INTEGER)]).by(Run::Truncate),
    filter("unique", LIST, &[CASE_SENSITIVE, ATTRIBUTE]).by(Run::Ordering),
    filter("upper", STRING, &[]),
    filter("urlencode", SCALAR.or(OBJECT), &[]),
    filter("zip", LIST, &[positional("other", LIST), positional("third", LIST)]).needs(1),
];

/// The methods that are no filter under another name. Each is named as a message shows it.
#[rustfmt::skip]
pub(crate) static METHODS: &[Filter] = &[
    filter(".count()", SEQUENCE, &[positional("value", ANY)]).needs(1).by(Run::Own(methods::count)),
    filter(".find()", STRING, &[positional("sub", STRING)]).needs(1).by(Run::Own(methods::find)),
    filter(".isalnum()", STRING, &[]).by(Run::Own(methods::isalnum)),
    filter(".isalpha()", STRING, &[]).by(Run::Own(methods::isalpha)),
    filter(".isdigit()", STRING, &[]).by(Run::Own(methods::isdigit)),
    filter(".isspace()", STRING, &[]).by(Run::Own(methods::isspace)),
    filter(".keys()", OBJECT, &[]).by(Run::Own(methods::keys)),
    filter(".lstrip()", STRING, &[positional("chars", STRING)]).by(Run::Own(methods::lstrip)),
    filter(".removeprefix()", STRING, &[positional("prefix", STRING)]).needs(1).by(Run::Own(methods::removeprefix)),
    filter(".removesuffix()", STRING, &[positional("suffix", STRING)]).needs(1).by(Run::Own(methods::removesuffix)),
    filter(".rstrip()", STRING, &[positional("chars", STRING)]).by(Run::Own(methods::rstrip)),
    filter(".values()", OBJECT, &[]).by(Run::Own(methods::values)),
];

pub(crate) static TESTS: &[Filter] = &[
    filter("endingwith", STRING, &[positional("suffix", STRING)])
        .needs(1)
        .by(Run::Test),
    filter("lower", STRING, &[]).by(Run::Test),
    filter("startingwith", STRING, &[positional("prefix", STRING)])
        .needs(1)
        .by(Run::Test),
    filter("upper", STRING, &[]).by(Run::Test),
];

pub(crate) static RANGE: Filter = filter(
    "range",
    INTEGER,
    &[positional("stop", INTEGER), positional("step", INTEGER)],
)
.by(Run::Function);

static LIBRARY: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut library = Environment::new();
    library.set_fuel(Some(MOST_FUEL));
    library
});

impl Filter {
    const fn needs(self, required: usize) -> Self {
        Self { required, ..self }
    }

    const fn by(self, run: Run) -> Self {
        Self { run, ..self }
    }

    pub(crate) fn among(table: &'static [Self], name: &str) -> Option<&'static Self> {
        table.iter().find(|filter| filter.name == name)
    }

    /// Runs it on values that have the kinds it takes.
    pub(crate) fn run(
        &self,
        subject: &Value,
        arguments: &[(usize, &Value)],
    ) -> Result<Value, EvalError> {
        if let Run::Own(run) = self.run {
            return Ok(run(subject, arguments.first().map(|(_, value)| *value)));
        }
        if matches!(self.run, Run::Truncate) {
            return methods::truncate(subject, arguments);
        }
        if self.name == "sum"
            && subject
                .as_array()
                .is_some_and(|items| !items.iter().all(Value::is_number))
        {
            return Err(EvalError::Type(format!(
                "`sum` takes a list of numbers, not {}",
                json::brief(subject)
            )));
        }
        if matches!(self.run, Run::Ordering) && ordering::has_instant(subject) {
            return ordering::run(self, subject, arguments);
        }

        let result = self.run_in_library(subject, arguments)?;
        let precision = arguments
            .iter()
            .find(|(index, _)| *index == 0)
            .and_then(|(_, digits)| integer(digits));
        if self.name == "round" && precision.unwrap_or(0) <= 0 {
            return Ok(result
                .as_number()
                .and_then(json::whole_float)
                .map_or(result, Value::from));
        }
        Ok(result)
    }

    pub(super) fn run_in_library(
        &self,
        subject: &Value,
        arguments: &[(usize, &Value)],
    ) -> Result<Value, EvalError> {
        let convert = |value: &Value, kinds| match integer(value) {
            Some(whole) if kinds == INTEGER || (self.name == "format" && whole.abs() < 1 << 53) => {
                minijinja::Value::from(whole)
            }
            _ => minijinja::Value::from(Serde(value)),
        };
        let (mut values, mut by_name) = (vec![convert(subject, self.subject)], Vec::new());
        for &(index, value) in arguments {
            let Parameter { name, kinds, .. } = self.parameters[index];
            if self.parameters[index].by_name {
                by_name.push((name, convert(value, kinds)));
            } else {
                values.resize(index + 1, ().into());
                values.push(convert(value, kinds));
            }
        }
        if !by_name.is_empty() {
            values.push(Kwargs::from_iter(by_name).into());
        }
        let mut state = LIBRARY.empty_state();
        let result = match self.run {
            Run::Test => state.perform_test(self.name, &values).map(Into::into),
            Run::Function => state
                .lookup(self.name)
                .unwrap_or_default()
                .call(&mut state, &values),
            _ => state.apply_filter(self.name, &values),
        };
        let failed = |why| EvalError::Value(format!("`{}` failed: {why}", self.name));
        to_json(&result.map_err(|error| {
            failed(
                error
                    .detail()
                    .map_or_else(|| error.kind().to_string(), str::to_owned),
            )
        })?)
        .map_err(failed)
    }
}

pub(super) fn to_json(value: &minijinja::Value) -> Result<Value, String> {
    // JSON has no infinity, and serde would write null in its place.
    if value.kind() == ValueKind::Number
        && f64::try_from(value.clone()).is_ok_and(|float| !float.is_finite())
    {
        return Err(format!("{value} is not a number that JSON can hold"));
    }
    if value.is_integer()
        && let Some(LongInteger::Oversized(digits)) = LongInteger::read(&value.to_string())
    {
        return Err(json::oversized_integer(digits));
    }
    serde_json::to_value(value).map_err(|error| error.to_string())
}

fn length(subject: &Value, _: Option<&Value>) -> Value {
    match subject {
        Value::Array(items) => items.len().into(),
        Value::Object(map) => map.len().into(),
        other => json::to_text(other).chars().count().into(),
    }
}

fn first(subject: &Value, _: Option<&Value>) -> Value {
    match subject {
        Value::Array(items) => items.first().cloned().into(),
        other => json::to_text(other).chars().next().map(String::from).into(),
    }
}

fn last(subject: &Value, _: Option<&Value>) -> Value {
    match subject {
        Value::Array(items) => items.last().cloned().into(),
        other => json::to_text(other)
            .chars()
            .next_back()
            .map(String::from)
            .into(),
    }
}

fn join(subject: &Value, separator: Option<&Value>) -> Value {
    let items: Vec<_> = subject
        .as_array()
        .into_iter()
        .flatten()
        .map(json::to_text)
        .collect();
    items
        .join(separator.and_then(Value::as_str).unwrap_or_default())
        .into()
}

fn tojson(subject: &Value, indent: Option<&Value>) -> Value {
    if indent.is_some_and(super::is_true) {
        format!("{subject:#}").into()
    } else {
        subject.to_string().into()
    }
}
