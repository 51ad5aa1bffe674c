//! Matching the arguments of a filter, a test, a method or a function with its parameters.

use std::collections::VecDeque;
use std::ops::Range;

use minijinja::machinery::ast::CallArg;
use serde_json::Value;
use stipule_source::Diagnostic;
use stipule_source::yaml::Read;

use super::Lowering;
use crate::expression::filters::{Argument, Filter};
use crate::expression::tree::{ELEMENT, Expr, Kind};

/// A name with its arguments, which are taken out as they are understood.
pub(super) struct Call<'n> {
    pub name: &'n str,
    pub positional: VecDeque<Expr>,
    pub named: Vec<(String, Expr)>,
    pub range: Range<usize>,
}

impl Call<'_> {
    /// Takes the next positional argument, or else the one with this name.
    pub(super) fn take(&mut self, name: &str) -> Option<Expr> {
        let positional = self.positional.pop_front();
        positional.or_else(|| self.take_named(name))
    }

    pub(super) fn take_named(&mut self, name: &str) -> Option<Expr> {
        let index = self.named.iter().position(|(given, _)| given == name)?;
        let (_, value) = self.named.remove(index);
        Some(value)
    }

    /// Returns a node at this call's place.
    pub(super) fn node(&self, kind: Kind) -> Expr {
        Expr::new(kind, self.range.clone())
    }

    pub(super) fn literal(&self, value: impl Into<Value>) -> Expr {
        Expr::literal(value, self.range.clone())
    }

    /// Returns the current item of a `map` or a `select`.
    pub(super) fn element(&self) -> Expr {
        self.node(Kind::Name(ELEMENT.to_owned()))
    }

    /// Returns `not not operand`, which is `true` or `false`.
    pub(super) fn to_boolean(&self, operand: Expr) -> Kind {
        Kind::negation(self.node(Kind::negation(operand)))
    }

    /// Returns another call at this one's place, with arguments of its own.
    pub(super) fn other<'o>(&self, name: &'o str, arguments: Vec<Expr>) -> Call<'o> {
        Call {
            name,
            positional: arguments.into(),
            named: Vec::new(),
            range: self.range.clone(),
        }
    }

    /// Returns another call at this one's place, which takes over its remaining arguments.
    pub(super) fn delegate<'o>(&mut self, name: &'o str) -> Call<'o> {
        Call {
            name,
            positional: std::mem::take(&mut self.positional),
            named: std::mem::take(&mut self.named),
            range: self.range.clone(),
        }
    }
}

impl Lowering<'_> {
    pub(super) fn call<'n>(
        &self,
        name: &'n str,
        arguments: &[CallArg<'_>],
        range: &Range<usize>,
    ) -> Read<Call<'n>> {
        let mut positional = VecDeque::new();
        let mut named = Vec::new();
        for argument in arguments {
            match argument {
                CallArg::Pos(value) => positional.push_back(self.expr(value)?),
                CallArg::Kwarg(name, value) => named.push(((*name).to_owned(), self.expr(value)?)),
                CallArg::PosSplat(_) | CallArg::KwargSplat(_) => {
                    return Err(self.error("arguments cannot be spread with `*`", range));
                }
            }
        }

        Ok(Call {
            name,
            positional,
            named,
            range: range.clone(),
        })
    }

    /// Applies a filter from one of the tables, and takes an argument for each of its parameters.
    pub(super) fn apply(
        &self,
        filter: &'static Filter,
        subject: Expr,
        call: &mut Call<'_>,
    ) -> Read<Kind> {
        let mut arguments = Vec::new();
        for (index, parameter) in filter.parameters.iter().enumerate() {
            let given = if index < filter.required {
                Some(self.require(call, parameter.name)?)
            } else {
                call.take(parameter.name)
            };
            if let Some(value) = given {
                arguments.push(Argument {
                    parameter: index,
                    value,
                });
            }
        }
        Ok(Kind::Filter(filter, Box::new(subject), arguments))
    }

    /// Takes an argument that must be given.
    pub(super) fn require(&self, call: &mut Call<'_>, name: &str) -> Read<Expr> {
        call.take(name).ok_or_else(|| {
            let message = format!("`{}` needs the argument `{name}`", call.name);
            self.error(message, &call.range)
        })
    }

    /// Fails on the first argument that has not been taken.
    pub(super) fn refuse_leftovers(&self, call: &Call<'_>) -> Read<()> {
        if let Some(extra) = call.positional.front() {
            let message = format!("`{}` was given too many arguments", call.name);
            return Err(self.error(message, &extra.range));
        }
        if let Some((name, value)) = call.named.first() {
            let message = format!("`{}` has no argument `{name}`", call.name);
            return Err(self.error(message, &value.range));
        }
        Ok(())
    }

    /// Returns the error for a call of something that is not among `known`. `what` is "filter", for
    /// example.
    pub(super) fn unknown_callee(&self, what: &str, call: &Call<'_>, known: &[&str]) -> Diagnostic {
        let message = format!("there is no {what} `{}`", call.name);
        let error = self.unknown_name(message, &call.range);
        error.suggest(call.name, known)
    }
}
