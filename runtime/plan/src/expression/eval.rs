//! Evaluating an expression. Values are borrowed wherever they can be.

use std::borrow::Cow;
use std::cell::Cell;

use serde_json::{Map, Value};
use stipule_contracts::schema::Kinds;
use stipule_source::json;

use super::arithmetic::calculate;
use super::compare::compare;
use super::filters::{Argument, Filter, FilterId, Invocation, Patterns};
use super::index::{Slice, index};
use super::tree::{Comparison, ELEMENT, Expr, Kind, Operator, SliceBounds};
use super::value::{as_integer, is_true, items_of};
use super::{EvalError, Scope, With};

/// The work that one evaluation may do, counted in bytes of the values that it makes.
const MAX_WORK: usize = 256 << 20;
pub(super) const WORK_PER_NODE: usize = 16;
/// How much of an expression an error quotes.
const MAX_QUOTED_CHARS: usize = 100;

type Evaluated<'a> = Result<Cow<'a, Value>, EvalError>;

/// Evaluates the nodes of one text, and counts the work that they take.
pub(super) struct Evaluator<'t> {
    text: &'t str,
    work: Cell<usize>,
    /// The regular expressions that have been compiled, so that a `map` compiles each only once.
    pub patterns: Patterns,
}

impl<'t> Evaluator<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self {
            text,
            work: Cell::new(0),
            patterns: Patterns::default(),
        }
    }

    /// Returns the work that has been done so far.
    pub(super) fn work(&self) -> usize {
        self.work.get()
    }

    /// Counts some work, and fails if that makes too much.
    pub(super) fn charge(&self, work: usize) -> Result<(), EvalError> {
        let total = self.work.get().saturating_add(work);
        self.work.set(total);

        if total > MAX_WORK {
            let mebibytes = MAX_WORK >> 20;
            let message =
                format!("an expression made or searched more than {mebibytes} MiB of values");
            return Err(EvalError::Limit(message));
        }
        Ok(())
    }

    /// Takes ownership of a value. Copying a borrowed one counts as work.
    pub(super) fn own(&self, value: Cow<'_, Value>) -> Result<Value, EvalError> {
        if let Cow::Borrowed(borrowed) = value {
            self.charge(weight(borrowed))?;
        }
        Ok(value.into_owned())
    }

    pub(super) fn eval<'a>(&self, expr: &'a Expr, scope: &'a dyn Scope) -> Evaluated<'a> {
        self.charge(WORK_PER_NODE)?;

        match &expr.kind {
            Kind::Literal(value) => Ok(Cow::Borrowed(value)),
            Kind::Name(name) => Ok(Cow::Borrowed(scope.get(name).unwrap_or(&Value::Null))),
            Kind::Step(name, part) => Ok(scope.step(name, *part).unwrap_or_default()),
            Kind::Index(subject, key) => {
                let subject = self.eval(subject, scope)?;
                let key = self.eval(key, scope)?;
                index(subject, &key).map_err(|error| self.locate(error, expr))
            }
            Kind::If {
                test,
                then,
                otherwise,
            } => {
                let holds = self.holds(test, scope)?;
                self.eval(if holds { then } else { otherwise }, scope)
            }
            Kind::Default(value, fallback) => {
                let value = self.eval(value, scope)?;
                if value.is_null() {
                    self.eval(fallback, scope)
                } else {
                    Ok(value)
                }
            }
            Kind::And(operands) => self.short_circuit(operands, scope, |value| !is_true(value)),
            Kind::Or(operands) => self.short_circuit(operands, scope, is_true),
            Kind::Not(operand) => owned(!self.holds(operand, scope)?),
            Kind::Is(subject, kinds) => {
                let subject = self.eval(subject, scope)?;
                owned(kinds.admits(&subject))
            }
            Kind::List(items) => self.list(items, scope),
            Kind::Object(entries) => self.object(entries, scope),
            Kind::Text(parts) => self.text(parts, scope),
            Kind::Arithmetic(first, rest) => self.arithmetic(expr, first, rest, scope),
            Kind::Compare(first, rest) => self.comparisons(expr, first, rest, scope),
            Kind::Slice(subject, bounds) => self.slice(subject, bounds, scope),
            Kind::Map { list, each } => self.map(list, each, scope),
            Kind::Select { list, test } => self.select(list, test, scope),
            Kind::Filter(filter, subject, arguments) => {
                self.filter(expr, filter, subject, arguments, scope)
            }
            Kind::Malformed(message) => Err(EvalError::Value(message.clone())),
        }
    }

    pub(super) fn eval_owned(&self, expr: &Expr, scope: &dyn Scope) -> Result<Value, EvalError> {
        self.own(self.eval(expr, scope)?)
    }

    /// Evaluates something that must be of one of `kinds`.
    pub(super) fn eval_as<'a>(
        &self,
        expr: &'a Expr,
        kinds: Kinds,
        scope: &'a dyn Scope,
    ) -> Evaluated<'a> {
        let value = self.eval(expr, scope)?;
        if !kinds.admits(&value) {
            let message = format!("expected {kinds}, found {}", json::brief(&value));
            return Err(self.locate(EvalError::Type(message), expr));
        }
        Ok(value)
    }

    pub(super) fn holds(&self, condition: &Expr, scope: &dyn Scope) -> Result<bool, EvalError> {
        let value = self.eval(condition, scope)?;
        Ok(is_true(&value))
    }

    /// Appends the value of a node to a text.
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

    /// Adds to an error the part of the text that it is about.
    fn locate(&self, error: EvalError, expr: &Expr) -> EvalError {
        let text = self.text.get(expr.range.clone()).unwrap_or(self.text);
        let quoted = json::shorten(text, MAX_QUOTED_CHARS);
        match error {
            EvalError::Type(message) => EvalError::Type(format!("in `{quoted}`: {message}")),
            EvalError::Value(message) => EvalError::Value(format!("in `{quoted}`: {message}")),
            EvalError::Limit(_) | EvalError::FileNotRead(_) => error,
        }
    }

    /// Returns the first operand that `decides`, or else the last.
    fn short_circuit<'a>(
        &self,
        operands: &'a [Expr],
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

    fn list(&self, items: &[Expr], scope: &dyn Scope) -> Evaluated<'static> {
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.push(self.eval_owned(item, scope)?);
        }
        owned(Value::Array(values))
    }

    fn object(&self, entries: &[(Expr, Expr)], scope: &dyn Scope) -> Evaluated<'static> {
        let mut map = Map::new();
        for (key, value) in entries {
            let key = self.eval(key, scope)?;
            let value = self.eval_owned(value, scope)?;
            map.insert(json::to_text(&key).into_owned(), value);
        }
        owned(map)
    }

    fn text(&self, parts: &[Expr], scope: &dyn Scope) -> Evaluated<'static> {
        let mut text = String::new();
        for part in parts {
            self.write(part, scope, &mut text)?;
        }
        owned(text)
    }

    fn arithmetic(
        &self,
        whole: &Expr,
        first: &Expr,
        rest: &[(Operator, Expr)],
        scope: &dyn Scope,
    ) -> Evaluated<'static> {
        let mut result = self.eval_owned(first, scope)?;
        for (operator, right) in rest {
            let right = self.eval_owned(right, scope)?;
            result = self
                .apply(*operator, result, right)
                .map_err(|error| self.locate(error, whole))?;
        }
        owned(result)
    }

    fn apply(&self, operator: Operator, left: Value, right: Value) -> Result<Value, EvalError> {
        match (operator, left, right) {
            (_, Value::Number(left), Value::Number(right)) => calculate(operator, &left, &right),
            (Operator::Add, Value::String(left), Value::String(right)) => {
                Ok(Value::String(left + &right))
            }
            (Operator::Add, Value::Array(mut left), Value::Array(right)) => {
                left.extend(right);
                Ok(Value::Array(left))
            }
            (Operator::Multiply, Value::String(text), times) if Kinds::INTEGER.admits(&times) => {
                let times = as_integer(&times).unwrap_or(0).max(0);
                let times = usize::try_from(times).unwrap_or(usize::MAX);
                self.charge(text.len().saturating_mul(times))?;
                Ok(Value::String(text.repeat(times)))
            }
            (_, left, right) => Err(EvalError::Type(format!(
                "`{}` does not take {} and {}",
                operator.symbol(),
                json::kind(&left),
                json::kind(&right)
            ))),
        }
    }

    fn comparisons(
        &self,
        whole: &Expr,
        first: &Expr,
        rest: &[(Comparison, Expr)],
        scope: &dyn Scope,
    ) -> Evaluated<'static> {
        let mut left = self.eval(first, scope)?;
        for (comparison, right) in rest {
            let right = self.eval(right, scope)?;
            let holds = compare(*comparison, &left, &right);
            if !holds.map_err(|error| self.locate(error, whole))? {
                return owned(false);
            }
            left = right;
        }
        owned(true)
    }

    fn slice(&self, subject: &Expr, bounds: &SliceBounds, scope: &dyn Scope) -> Evaluated<'static> {
        let slice = Slice {
            start: self.slice_bound(&bounds.start, scope)?,
            stop: self.slice_bound(&bounds.stop, scope)?,
            stride: self.slice_bound(&bounds.stride, scope)?.unwrap_or(1),
        };
        if slice.stride == 0 {
            let error = EvalError::Value("a slice's stride cannot be zero".into());
            return Err(self.locate(error, subject));
        }

        let subject = self.eval_as(subject, Kinds::LIST.or(Kinds::STRING), scope)?;
        if let Value::Array(items) = &*subject {
            let mut picked = Vec::new();
            for position in slice.positions(items.len()) {
                picked.push(self.own(Cow::Borrowed(&items[position]))?);
            }
            return owned(Value::Array(picked));
        }

        let chars: Vec<char> = json::to_text(&subject).chars().collect();
        self.charge(chars.len())?;
        let positions = slice.positions(chars.len()).into_iter();
        let picked: String = positions.map(|position| chars[position]).collect();
        owned(picked)
    }

    fn slice_bound(&self, bound: &Expr, scope: &dyn Scope) -> Result<Option<i128>, EvalError> {
        let value = self.eval_as(bound, Kinds::INTEGER.or(Kinds::NULL), scope)?;
        Ok(as_integer(&value))
    }

    fn map(&self, list: &Expr, each: &Expr, scope: &dyn Scope) -> Evaluated<'static> {
        let list = self.eval_as(list, Kinds::LIST, scope)?;
        let mut results = Vec::new();
        for item in items_of(&list) {
            results.push(self.eval_owned(each, &With(scope, ELEMENT, item))?);
        }
        owned(Value::Array(results))
    }

    fn select(&self, list: &Expr, test: &Expr, scope: &dyn Scope) -> Evaluated<'static> {
        let list = self.eval_as(list, Kinds::LIST, scope)?;
        let mut kept = Vec::new();
        for item in items_of(&list) {
            if self.holds(test, &With(scope, ELEMENT, item))? {
                kept.push(self.own(Cow::Borrowed(item))?);
            }
        }
        owned(Value::Array(kept))
    }

    fn filter(
        &self,
        whole: &Expr,
        filter: &Filter,
        subject: &Expr,
        arguments: &[Argument<Expr>],
        scope: &dyn Scope,
    ) -> Evaluated<'static> {
        let subject = self.eval_as(subject, filter.subject, scope)?;
        let mut values = Vec::new();
        for argument in arguments {
            let kinds = filter.parameters[argument.parameter].kinds;
            values.push(argument.with(self.eval_as(&argument.value, kinds, scope)?));
        }
        let values: Vec<Argument<&Value>> = values
            .iter()
            .map(|argument| argument.with(&*argument.value))
            .collect();

        // Separators can make the result far larger than the operands, so they are counted first.
        if filter.id == FilterId::Join
            && let [separator] = values.as_slice()
            && let Value::String(separator) = separator.value
        {
            self.charge(items_of(&subject).len().saturating_mul(separator.len()))?;
        }

        let invocation = Invocation {
            filter,
            subject: &subject,
            arguments: &values,
            evaluator: self,
            scope,
        };
        let result = invocation
            .run()
            .map_err(|error| self.locate(error, whole))?;
        self.charge(weight(&result))?;
        owned(result)
    }
}

fn owned(value: impl Into<Value>) -> Evaluated<'static> {
    Ok(Cow::Owned(value.into()))
}

/// Returns roughly the bytes that a value takes.
pub(super) fn weight(value: &Value) -> usize {
    let contents = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(map) => map
            .iter()
            .map(|(key, value)| key.len() + weight(value))
            .sum(),
        _ => 0,
    };
    WORK_PER_NODE + contents
}
