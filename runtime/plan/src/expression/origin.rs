//! Finding where each part of a formula's value has been copied from.
//!
//! This mirrors `eval` for the operations that only move values around. Whatever else an
//! expression makes, such as a sum or a text with a value in it, has no origin.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use stipule_source::json;

use super::eval::Evaluator;
use super::filters::{Argument, FilterId};
use super::index::Slice;
use super::tree::{ELEMENT, Expr, Kind, Operator, SliceBounds, StepPart};
use super::value::{as_integer, is_true};
use super::{Form, Formula, Scope, With};

/// One step from a value to a part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    /// The property with this name.
    Property(String),
    /// The item at this index.
    Item(usize),
}

/// Where a value has come from. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// The value is no copy of any source.
    #[default]
    Unknown,
    /// The value is a copy of a part of a source.
    Copy {
        /// The number that the caller has given to the source.
        source: usize,
        /// The way from the source's value to that part.
        keys: Vec<Key>,
    },
    /// The value is a list whose items have these origins.
    List(Arc<[Origin]>),
    /// The value is an object whose properties have these origins.
    Object(Arc<HashMap<String, Origin>>),
}

/// The origins of the values that an expression can read.
pub trait Origins {
    /// Returns the origin of a name's value.
    fn of_name(&self, name: &str) -> Origin;

    /// Returns the origin of `steps.NAME.output`.
    fn of_output(&self, step: &str) -> Origin;
}

impl Origin {
    /// Returns the origin of a list's item.
    pub fn item(&self, index: usize) -> Self {
        match self {
            Self::List(items) => items.get(index).cloned().unwrap_or_default(),
            _ => self.part_of_copy(Key::Item(index)),
        }
    }

    /// Returns the origin of an object's property.
    pub fn property(&self, name: &str) -> Self {
        match self {
            Self::Object(properties) => properties.get(name).cloned().unwrap_or_default(),
            _ => self.part_of_copy(Key::Property(name.to_owned())),
        }
    }

    fn part_of_copy(&self, key: Key) -> Self {
        let Self::Copy { source, keys } = self else {
            return Self::Unknown;
        };
        let mut keys = keys.clone();
        keys.push(key);
        Self::Copy {
            source: *source,
            keys,
        }
    }

    fn items(&self, positions: impl Iterator<Item = usize>) -> Self {
        Self::List(positions.map(|index| self.item(index)).collect())
    }
}

impl Formula {
    /// Returns the origin of the value that it has in `scope`.
    pub fn origin(&self, scope: &dyn Scope, origins: &dyn Origins) -> Origin {
        match &self.form {
            Form::Expression(expression) => {
                let tracer = Tracer {
                    evaluator: &Evaluator::new(expression.text()),
                    scope,
                    origins,
                    element: Origin::Unknown,
                };
                tracer.trace(&expression.root)
            }
            Form::List(items) => {
                let items = items.iter().map(|item| item.origin(scope, origins));
                Origin::List(items.collect())
            }
            Form::Map(entries) => {
                let mut properties = HashMap::new();
                for (name, (_, value)) in entries {
                    properties.insert(name.clone(), value.origin(scope, origins));
                }
                Origin::Object(properties.into())
            }
            Form::Invalid => Origin::Unknown,
        }
    }
}

struct Tracer<'a> {
    evaluator: &'a Evaluator<'a>,
    scope: &'a dyn Scope,
    origins: &'a dyn Origins,
    /// The origin of the current item inside a `map`.
    element: Origin,
}

impl Tracer<'_> {
    fn trace(&self, expr: &Expr) -> Origin {
        self.try_trace(expr).unwrap_or_default()
    }

    /// Returns `None` if the value is computed, or depends on something that cannot be evaluated.
    fn try_trace(&self, expr: &Expr) -> Option<Origin> {
        match &expr.kind {
            Kind::Name(name) if name == ELEMENT => Some(self.element.clone()),
            Kind::Name(name) => Some(self.origins.of_name(name)),
            Kind::Step(name, StepPart::Output) => Some(self.origins.of_output(name)),
            Kind::Index(subject, key) => self.index(subject, key),
            Kind::Slice(subject, bounds) => self.slice(subject, bounds),
            Kind::If {
                test,
                then,
                otherwise,
            } => {
                let holds = self.evaluator.holds(test, self.scope).ok()?;
                self.try_trace(if holds { then } else { otherwise })
            }
            Kind::Default(value, fallback) => {
                let is_null = self.evaluator.eval(value, self.scope).ok()?.is_null();
                self.try_trace(if is_null { fallback } else { value })
            }
            Kind::And(operands) => self.short_circuit(operands, |value| !is_true(value)),
            Kind::Or(operands) => self.short_circuit(operands, is_true),
            Kind::List(items) => {
                let items = items.iter().map(|item| self.trace(item));
                Some(Origin::List(items.collect()))
            }
            Kind::Object(entries) => self.object(entries),
            Kind::Arithmetic(first, rest) => {
                let mut lists = vec![&**first];
                for (operator, operand) in rest {
                    if *operator != Operator::Add {
                        return None;
                    }
                    lists.push(operand);
                }
                self.concatenate(&lists)
            }
            Kind::Map { list, each } => self.map(list, each),
            Kind::Select { list, .. } => self.pick_items(expr, list),
            Kind::Filter(filter, subject, arguments) => {
                self.filter(expr, filter.id, subject, arguments)
            }
            Kind::Literal(_)
            | Kind::Step(..)
            | Kind::Text(_)
            | Kind::Not(_)
            | Kind::Compare(..)
            | Kind::Is(..)
            | Kind::Malformed(_) => None,
        }
    }

    fn value(&self, expr: &Expr) -> Option<Value> {
        self.evaluator.eval_owned(expr, self.scope).ok()
    }

    /// Returns `None` unless the value is a list.
    fn length(&self, list: &Expr) -> Option<usize> {
        let value = self.evaluator.eval(list, self.scope).ok()?;
        Some(value.as_array()?.len())
    }

    fn index(&self, subject: &Expr, key: &Expr) -> Option<Origin> {
        let key = self.value(key)?;
        if let Value::String(name) = &key {
            return Some(self.trace(subject).property(name));
        }

        let length = self.length(subject)?;
        let mut index = as_integer(&key)?;
        if index < 0 {
            index += length as i128;
        }
        let index = usize::try_from(index).ok()?;
        (index < length).then(|| self.trace(subject).item(index))
    }

    fn slice(&self, subject: &Expr, bounds: &SliceBounds) -> Option<Origin> {
        let slice = Slice {
            start: as_integer(&self.value(&bounds.start)?),
            stop: as_integer(&self.value(&bounds.stop)?),
            stride: as_integer(&self.value(&bounds.stride)?).unwrap_or(1),
        };
        if slice.stride == 0 {
            return None;
        }
        let positions = slice.positions(self.length(subject)?);
        Some(self.trace(subject).items(positions.into_iter()))
    }

    fn short_circuit(&self, operands: &[Expr], decides: fn(&Value) -> bool) -> Option<Origin> {
        for operand in operands {
            if decides(&self.value(operand)?) {
                return self.try_trace(operand);
            }
        }
        self.try_trace(operands.last()?)
    }

    fn object(&self, entries: &[(Expr, Expr)]) -> Option<Origin> {
        let mut properties = HashMap::new();
        for (key, value) in entries {
            let name = json::to_text(&self.value(key)?).into_owned();
            properties.insert(name, self.trace(value));
        }
        Some(Origin::Object(properties.into()))
    }

    fn concatenate(&self, lists: &[&Expr]) -> Option<Origin> {
        let mut items = Vec::new();
        for list in lists {
            let length = self.length(list)?;
            let origin = self.trace(list);
            items.extend((0..length).map(|index| origin.item(index)));
        }
        Some(Origin::List(items.into()))
    }

    fn map(&self, list: &Expr, each: &Expr) -> Option<Origin> {
        let origin = self.trace(list);
        let list = self.value(list)?;

        let mut items = Vec::new();
        for (index, item) in list.as_array()?.iter().enumerate() {
            let tracer = Tracer {
                evaluator: self.evaluator,
                scope: &With(self.scope, ELEMENT, item),
                origins: self.origins,
                element: origin.item(index),
            };
            items.push(tracer.trace(each));
        }
        Some(Origin::List(items.into()))
    }

    fn filter(
        &self,
        whole: &Expr,
        id: FilterId,
        subject: &Expr,
        arguments: &[Argument<Expr>],
    ) -> Option<Origin> {
        let mut operands = vec![subject];
        operands.extend(arguments.iter().map(|argument| &argument.value));

        match id {
            FilterId::List => {
                self.length(subject)?;
                self.try_trace(subject)
            }
            FilterId::First => {
                let is_empty = self.length(subject)? == 0;
                (!is_empty).then(|| self.trace(subject).item(0))
            }
            FilterId::Last => {
                let last = self.length(subject)?.checked_sub(1)?;
                Some(self.trace(subject).item(last))
            }
            FilterId::Reverse => {
                let positions = (0..self.length(subject)?).rev();
                Some(self.trace(subject).items(positions))
            }
            FilterId::Sort | FilterId::Unique => self.pick_items(whole, subject),
            FilterId::Chain => self.concatenate(&operands),
            FilterId::Merge => self.merge(whole, &operands),
            _ => None,
        }
    }

    /// Traces an operation that keeps some items of a list, and keeps equal ones in their order.
    fn pick_items(&self, whole: &Expr, list: &Expr) -> Option<Origin> {
        let given = self.value(list)?;
        let mut positions: HashMap<&Value, VecDeque<usize>> = HashMap::new();
        for (index, item) in given.as_array()?.iter().enumerate() {
            positions.entry(item).or_default().push_back(index);
        }

        let result = self.value(whole)?;
        let mut picked = Vec::new();
        for item in result.as_array()? {
            picked.push(positions.get_mut(item)?.pop_front()?);
        }
        Some(self.trace(list).items(picked.into_iter()))
    }

    fn merge(&self, whole: &Expr, operands: &[&Expr]) -> Option<Origin> {
        let mut layers = Vec::new();
        for operand in operands {
            layers.push((self.value(operand)?, self.trace(operand)));
        }
        let layers: Vec<_> = layers
            .iter()
            .map(|(value, origin)| (value, origin.clone()))
            .collect();
        Some(merged_origin(&self.value(whole)?, &layers))
    }
}

/// Returns the origin of an object that has been merged from `layers`, of which the last wins.
fn merged_origin(merged: &Value, layers: &[(&Value, Origin)]) -> Origin {
    if let Some((value, origin)) = layers.last()
        && *value == merged
    {
        return origin.clone();
    }
    let Value::Object(merged) = merged else {
        return Origin::Unknown;
    };

    let mut properties = HashMap::new();
    for (name, part) in merged {
        let mut inner_layers = Vec::new();
        for (value, origin) in layers {
            if let Some(inner) = Value::get(value, name) {
                inner_layers.push((inner, origin.property(name)));
            }
        }
        properties.insert(name.clone(), merged_origin(part, &inner_layers));
    }
    Origin::Object(properties.into())
}
