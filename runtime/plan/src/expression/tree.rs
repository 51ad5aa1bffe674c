//! A parsed expression.

use std::ops::Range;

use serde_json::Value;

use super::filters::Filter;
use stipule_contracts::schema::Kinds;

/// The name of the current item inside [`Kind::Map`] and [`Kind::Select`]. No user can spell it.
pub(crate) const ELEMENT: &str = "$item";

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub kind: Kind,
    /// Its place in the text that it was parsed from.
    pub range: Range<usize>,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Literal(Value),
    Name(String),
    Step(String, StepPart),
    /// `a.b`, `a['b']` and `a[0]`.
    Index(Box<Expr>, Box<Expr>),
    /// The start, stop and stride; null where one is left out.
    Slice(Box<Expr>, Box<[Expr; 3]>),
    List(Vec<Expr>),
    Object(Vec<(Expr, Expr)>),
    /// Its parts as text, joined.
    Text(Vec<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// Folded from the left. It is flat so that a long sum does not nest.
    Arithmetic(Box<Expr>, Vec<(Operator, Expr)>),
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    Is(Box<Expr>, Kinds),
    If {
        test: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// The first, unless it is null.
    Default(Box<Expr>, Box<Expr>),
    Map {
        list: Box<Expr>,
        each: Box<Expr>,
    },
    Select {
        list: Box<Expr>,
        test: Box<Expr>,
    },
    /// The subject, and each argument with the index of its parameter.
    Filter(&'static Filter, Box<Expr>, Vec<(usize, Expr)>),
    /// A stored text that cannot be read. Evaluating it fails with this message.
    Malformed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepPart {
    Status,
    Output,
    Error,
}

impl StepPart {
    pub const ALL: [Self; 3] = [Self::Status, Self::Output, Self::Error];

    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Output => "output",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Operator {
    pub(crate) fn symbol(self) -> &'static str {
        ["+", "-", "*", "/", "//", "%", "**"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
}

impl Comparison {
    /// The one that holds just when this does not.
    pub(crate) fn opposite(self) -> Self {
        use Comparison::*;
        [
            NotEqual,
            Equal,
            GreaterOrEqual,
            Greater,
            LessOrEqual,
            Less,
            NotIn,
            In,
        ][self as usize]
    }

    /// The one that says the same with its operands swapped.
    pub(crate) fn flipped(self) -> Option<Self> {
        use Comparison::*;
        [Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual]
            .get(self as usize)
            .copied()
    }

    pub(crate) fn symbol(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">=", "in", "not in"][self as usize]
    }
}

impl Expr {
    pub(crate) fn children(&self) -> Vec<&Self> {
        fn chain<'a, T>(first: &'a Expr, rest: &'a [(T, Expr)]) -> Vec<&'a Expr> {
            [first]
                .into_iter()
                .chain(rest.iter().map(|(_, expr)| expr))
                .collect()
        }
        match &self.kind {
            Kind::Literal(_) | Kind::Name(_) | Kind::Step(..) | Kind::Malformed(_) => Vec::new(),
            Kind::Not(only) | Kind::Is(only, _) => vec![only],
            Kind::Index(a, b)
            | Kind::Default(a, b)
            | Kind::Map { list: a, each: b }
            | Kind::Select { list: a, test: b } => vec![a, b],
            Kind::Slice(list, bounds) => [&**list].into_iter().chain(bounds.iter()).collect(),
            Kind::List(all) | Kind::Text(all) | Kind::And(all) | Kind::Or(all) => {
                all.iter().collect()
            }
            Kind::Object(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .collect(),
            Kind::Arithmetic(first, rest) => chain(first, rest),
            Kind::Compare(first, rest) => chain(first, rest),
            Kind::Filter(_, subject, arguments) => chain(subject, arguments),
            Kind::If {
                test,
                then,
                otherwise,
            } => vec![test, then, otherwise],
        }
    }

    pub(crate) fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.children()
            .into_iter()
            .for_each(|child| child.visit(visitor));
    }

    /// As a part of text, where an `if` without an `else` gives nothing rather than null.
    pub(crate) fn in_text(mut self) -> Self {
        if let Kind::If { otherwise, .. } = &mut self.kind
            && otherwise.range.is_empty()
        {
            otherwise.kind = Kind::Literal("".into());
        }
        self
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::Literal(value) => value.as_str(),
            _ => None,
        }
    }
}
