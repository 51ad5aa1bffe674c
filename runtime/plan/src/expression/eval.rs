//! Evaluating an expression. Values are borrowed wherever they can be.

use std::borrow::Cow;
use std::cell::Cell;

use serde_json::{Map, Value};
use stipule_contracts::json;

use super::EvalError;
use super::arithmetic::{calculate, compare, integer, slice_positions};
use super::filters::Filter;
use super::tree::{ELEMENT, Expr, Kind, Operator, StepPart};
use stipule_contracts::schema::Kinds;

/// The work that one evaluation may do, counted in bytes of the values that it makes.
const MOST_WORK: usize = 256 << 20;
const WORK_PER_NODE: usize = 16;

type Evaluated<'a> = Result<Cow<'a, Value>, EvalError>;

/// What an expression's names mean. Whatever is absent reads as null.
pub trait Scope {
    fn get(&self, name: &str) -> Option<&Value>;

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        self.get("steps")?
            .get(name)?
            .get(part.name())
            .map(Cow::Borrowed)
    }
}

impl Scope for Value {
    fn get(&self, name: &str) -> Option<&Value> {
        Value::get(self, name)
    }
}

/// A scope with one more name.
pub struct With<'a>(pub &'a dyn Scope, pub &'a str, pub &'a Value);

impl Scope for With<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        if name == self.1 {
            Some(self.2)
        } else {
            self.0.get(name)
        }
    }

    fn step(&self, name: &str, part: StepPart) -> Option<Cow<'_, Value>> {
        self.0.step(name, part)
    }
}

/// Null, `false`, zero and whatever is empty are false.
pub fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(map) => !map.is_empty(),
    }
}

pub(super) struct Evaluator<'t> {
    text: &'t str,
    work: Cell<usize>,
}

impl<'t> Evaluator<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self {
            text,
            work: Cell::new(0),
        }
    }

    pub(super) fn work(&self) -> usize {
        self.work.get()
    }

    pub(super) fn charge(&self, work: usize) -> Result<(), EvalError> {
        self.work.set(self.work.get().saturating_add(work));
        if self.work.get() > MOST_WORK {
            return Err(EvalError::Limit(format!(
                "an expression made more than {} MiB of values",
                MOST_WORK >> 20
            )));
        }
        Ok(())
    }

    pub(super) fn own(&self, value: Cow<'_, Value>) -> Result<Value, EvalError> {
        if let Cow::Borrowed(borrowed) = value {
            self.charge(weight(borrowed))?;
        }
        Ok(value.into_owned())
    }

    /// Names the part of the expression that an error is about.
    fn blame(&self, expr: &Expr) -> impl Fn(EvalError) -> EvalError {
        let quoted = |message| {
            format!(
                "in `{}`: {message}",
                json::shorten(self.text.get(expr.range.clone()).unwrap_or(self.text), 100)
            )
        };
        move |error| match error {
            EvalError::Type(message) => EvalError::Type(quoted(message)),
            EvalError::Value(message) => EvalError::Value(quoted(message)),
            limit @ EvalError::Limit(_) => limit,
        }
    }

    /// Evaluates something that must be of one of `kinds`.
    pub(super) fn typed<'a>(
        &self,
        expr: &'a Expr,
        kinds: Kinds,
        scope: &'a dyn Scope,
    ) -> Evaluated<'a> {
        let value = self.eval(expr, scope)?;
        if kinds.admits(&value) {
            return Ok(value);
        }
        Err(self.blame(expr)(EvalError::Type(format!(
            "expected {kinds}, found {}",
            json::brief(&value)
        ))))
    }

    pub(super) fn eval<'a>(&self, expr: &'a Expr, scope: &'a dyn Scope) -> Evaluated<'a> {
        self.charge(WORK_PER_NODE)?;
        let owned = |expr| self.own(self.eval(expr, scope)?);
        let holds = |expr| self.eval(expr, scope).map(|value| is_true(&value));
        let made: Value = match &expr.kind {
            Kind::Literal(value) => return Ok(Cow::Borrowed(value)),
            Kind::Name(name) => return Ok(Cow::Borrowed(scope.get(name).unwrap_or(&Value::Null))),
            Kind::Step(name, part) => {
                return Ok(scope.step(name, *part).unwrap_or(Cow::Owned(Value::Null)));
            }
            Kind::Index(subject, key) => {
                return index(self.eval(subject, scope)?, &*self.eval(key, scope)?)
                    .map_err(self.blame(expr));
            }
            Kind::If {
                test,
                then,
                otherwise,
            } => return self.eval(if holds(test)? { then } else { otherwise }, scope),
            Kind::Default(value, fallback) => {
                return self.first([&**value, fallback], scope, |value| !value.is_null());
            }
            Kind::And(operands) => return self.first(operands, scope, |value| !is_true(value)),
            Kind::Or(operands) => return self.first(operands, scope, is_true),
            Kind::Not(operand) => (!holds(operand)?).into(),
            Kind::Is(subject, kinds) => kinds.admits(&*self.eval(subject, scope)?).into(),
            Kind::List(items) => items.iter().map(owned).collect::<Result<_, _>>()?,
            Kind::Object(entries) => {
                let entry = |(key, value): &'a (Expr, Expr)| {
                    Ok((
                        json::to_text(&*self.eval(key, scope)?).into_owned(),
                        owned(value)?,
                    ))
                };
                entries
                    .iter()
                    .map(entry)
                    .collect::<Result<Map<_, _>, _>>()?
                    .into()
            }
            Kind::Text(parts) => {
                let mut text = String::new();
                parts
                    .iter()
                    .try_for_each(|part| self.write(part, scope, &mut text))?;
                text.into()
            }
            Kind::Arithmetic(first, rest) => {
                let step = |left, (operator, right): &'a (Operator, Expr)| {
                    self.operate(*operator, left, owned(right)?)
                        .map_err(self.blame(expr))
                };
                rest.iter().try_fold(owned(first)?, step)?
            }
            Kind::Compare(first, rest) => {
                let mut left = self.eval(first, scope)?;
                for (how, right) in rest {
                    let right = self.eval(right, scope)?;
                    if !compare(*how, &left, &right).map_err(self.blame(expr))? {
                        return Ok(Cow::Owned(false.into()));
                    }
                    left = right;
                }
                true.into()
            }
            Kind::Slice(subject, bounds) => self.slice(subject, bounds, scope)?,
            Kind::Map { list, each } => self.gather(list, scope, |_, scope| {
                self.own(self.eval(each, scope)?).map(Some)
            })?,
            Kind::Select { list, test } => self.gather(list, scope, |item, scope| {
                is_true(&*self.eval(test, scope)?)
                    .then(|| self.own(Cow::Borrowed(item)))
                    .transpose()
            })?,
            Kind::Filter(filter, subject, arguments) => {
                self.filter(expr, filter, subject, arguments, scope)?
            }
            Kind::Malformed(message) => return Err(EvalError::Value(message.clone())),
        };
        Ok(Cow::Owned(made))
    }

    pub(super) fn write(
        &self,
        expr: &Expr,
        scope: &dyn Scope,
        text: &mut String,
    ) -> Result<(), EvalError> {
        let value = self.eval(expr, scope)?;
        let part = json::to_text(&value);
        self.charge(part.len())?;
        text.push_str(&part);
        Ok(())
    }

    /// The first operand that `decides`, or else the last.
    fn first<'a>(
        &self,
        operands: impl IntoIterator<Item = &'a Expr>,
        scope: &'a dyn Scope,
        decides: fn(&Value) -> bool,
    ) -> Evaluated<'a> {
        let mut value = Cow::Owned(Value::Null);
        for operand in operands {
            value = self.eval(operand, scope)?;
            if decides(&value) {
                break;
            }
        }
        Ok(value)
    }

    fn gather(
        &self,
        list: &Expr,
        scope: &dyn Scope,
        each: impl Fn(&Value, &dyn Scope) -> Result<Option<Value>, EvalError>,
    ) -> Result<Value, EvalError> {
        let list = self.typed(list, Kinds::LIST, scope)?;
        list.as_array()
            .into_iter()
            .flatten()
            .filter_map(|item| each(item, &With(scope, ELEMENT, item)).transpose())
            .collect()
    }

    fn operate(&self, operator: Operator, left: Value, right: Value) -> Result<Value, EvalError> {
        match (operator, left, right) {
            (_, Value::Number(a), Value::Number(b)) => calculate(operator, &a, &b),
            (Operator::Add, Value::String(a), Value::String(b)) => Ok((a + &b).into()),
            (Operator::Add, Value::Array(a), Value::Array(b)) => {
                Ok(a.into_iter().chain(b).collect())
            }
            (Operator::Multiply, Value::String(text), times) if Kinds::INTEGER.admits(&times) => {
                let times =
                    usize::try_from(integer(&times).unwrap_or(0).max(0)).unwrap_or(usize::MAX);
                self.charge(text.len().saturating_mul(times))?;
                Ok(text.repeat(times).into())
            }
            (_, a, b) => Err(EvalError::Type(format!(
                "`{}` does not take {} and {}",
                operator.symbol(),
                json::kind(&a),
                json::kind(&b)
            ))),
        }
    }

    fn slice(
        &self,
        subject: &Expr,
        bounds: &[Expr; 3],
        scope: &dyn Scope,
    ) -> Result<Value, EvalError> {
        let bound = |expr| {
            self.typed(expr, Kinds::INTEGER.or(Kinds::NULL), scope)
                .map(|value| integer(&value))
        };
        let (start, stop, stride) = (
            bound(&bounds[0])?,
            bound(&bounds[1])?,
            bound(&bounds[2])?.unwrap_or(1),
        );
        if stride == 0 {
            return Err(self.blame(subject)(EvalError::Value(
                "a slice's stride cannot be zero".into(),
            )));
        }
        let positions = |length| slice_positions(length, start, stop, stride).into_iter();
        match &*self.typed(subject, Kinds::LIST.or(Kinds::STRING), scope)? {
            Value::Array(items) => positions(items.len())
                .map(|at| self.own(Cow::Borrowed(&items[at])))
                .collect(),
            text => {
                let chars: Vec<_> = json::to_text(text).chars().collect();
                self.charge(chars.len())?;
                Ok(positions(chars.len())
                    .map(|at| chars[at])
                    .collect::<String>()
                    .into())
            }
        }
    }

    fn filter(
        &self,
        whole: &Expr,
        filter: &Filter,
        subject: &Expr,
        arguments: &[(usize, Expr)],
        scope: &dyn Scope,
    ) -> Result<Value, EvalError> {
        let subject = self.typed(subject, filter.subject, scope)?;
        let mut values = Vec::new();
        for (index, argument) in arguments {
            values.push((
                *index,
                self.typed(argument, filter.parameters[*index].kinds, scope)?,
            ));
        }
        let values: Vec<_> = values
            .iter()
            .map(|(index, value)| (*index, &**value))
            .collect();
        if let ("join", Value::Array(items), [(_, Value::String(separator))]) =
            (filter.name, &*subject, &values[..])
        {
            self.charge(items.len().saturating_mul(separator.len()))?;
        }
        let result = filter.run(&subject, &values).map_err(self.blame(whole))?;
        self.charge(weight(&result))?;
        Ok(result)
    }
}

fn index<'a>(subject: Cow<'a, Value>, key: &Value) -> Evaluated<'a> {
    fn position(key: &Value, length: usize) -> Option<usize> {
        integer(key)
            .and_then(|at| usize::try_from(if at < 0 { at + length as i128 } else { at }).ok())
    }
    fn part<'v>(subject: &'v Value, key: &Value) -> Evaluated<'v> {
        let found = match (subject, key) {
            (Value::Null, _) => None,
            (Value::Object(map), Value::String(name)) => map.get(name).map(Cow::Borrowed),
            (Value::Array(items), _) if Kinds::INTEGER.admits(key) => position(key, items.len())
                .and_then(|at| items.get(at))
                .map(Cow::Borrowed),
            (Value::String(text), _) if Kinds::INTEGER.admits(key) => {
                position(key, text.chars().count())
                    .and_then(|at| text.chars().nth(at))
                    .map(|c| Cow::Owned(c.to_string().into()))
            }
            _ => {
                return Err(EvalError::Type(format!(
                    "{} has no part {}",
                    json::kind(subject),
                    json::brief(key)
                )));
            }
        };
        Ok(found.unwrap_or(Cow::Owned(Value::Null)))
    }
    match subject {
        Cow::Borrowed(subject) => part(subject, key),
        Cow::Owned(subject) => part(&subject, key).map(|part| Cow::Owned(part.into_owned())),
    }
}

/// Roughly the bytes that a value takes.
fn weight(value: &Value) -> usize {
    WORK_PER_NODE
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(map) => map
                .iter()
                .map(|(key, value)| key.len() + weight(value))
                .sum(),
            _ => 0,
        }
}
