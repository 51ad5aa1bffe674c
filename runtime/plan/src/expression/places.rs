//! Finding exactly which parts of the input and of the steps' outputs an expression reads.

use serde_json::Value;
use stipule_source::Span;

use super::Expression;
use super::tree::{Expr, Kind, StepPart};

/// A part of the input or of a step's output, such as `steps.read.output.lines[0]`.
pub(crate) struct Place {
    /// The step, or `None` for the workflow's input.
    pub step: Option<String>,
    /// The names and positions that lead to the part.
    pub keys: Vec<Value>,
    pub span: Span,
}

impl Place {
    /// Returns the keys that lead here from `whole`, if this is that place or a part of it.
    pub(crate) fn keys_within(&self, whole: &Self) -> Option<&[Value]> {
        if self.step != whole.step {
            return None;
        }
        self.keys.strip_prefix(whole.keys.as_slice())
    }
}

impl Expression {
    /// Returns the place whose value it gives unchanged, unless a `default` stands in for that.
    pub(crate) fn as_place(&self) -> Option<Place> {
        let mut expr = &self.root;
        while let Kind::Default(value, _) = &expr.kind {
            expr = value;
        }
        self.place_of(expr)
    }

    /// Returns each place that it reads, as narrowly as its text says.
    pub(crate) fn places(&self) -> Vec<Place> {
        let mut places = Vec::new();
        let mut pending = vec![&self.root];
        while let Some(expr) = pending.pop() {
            match self.place_of(expr) {
                Some(place) => places.push(place),
                None => pending.extend(expr.children().into_iter().rev()),
            }
        }
        places
    }

    fn place_of(&self, expr: &Expr) -> Option<Place> {
        let mut keys = Vec::new();
        let mut root = expr;
        while let Kind::Index(subject, key) = &root.kind {
            keys.push(key.to_constant()?);
            root = subject;
        }
        keys.reverse();

        let step = match &root.kind {
            Kind::Step(step, StepPart::Output) => Some(step.clone()),
            Kind::Name(name) if name == "input" => None,
            _ => return None,
        };
        let span = self.source.locate(expr.range.clone());
        Some(Place { step, keys, span })
    }
}
