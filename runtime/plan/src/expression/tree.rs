//! The syntax trees of expressions and templates.

use std::ops::Range;

use serde_json::Value;
use stipule_contracts::schema::Kinds;

use super::filters::{Argument, Filter};

/// The name of the current item inside [`Kind::Map`] and [`Kind::Select`]. No user can spell it.
pub(super) const ELEMENT: &str = "$item";

/// One node of an expression.
#[derive(Clone, Debug)]
pub(super) struct Expr {
    pub kind: Kind,
    /// Its place in the text that it was parsed from.
    pub range: Range<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Literal(Value),
    Name(String),
    /// `steps.NAME.PART`
    Step(String, StepPart),
    /// `a.b`, `a['b']` or `a[0]`
    Index(Box<Expr>, Box<Expr>),
    /// `a[start:stop:stride]`
    Slice(Box<Expr>, Box<SliceBounds>),
    List(Vec<Expr>),
    /// Each entry is a key and its value.
    Object(Vec<(Expr, Expr)>),
    /// Its parts are written as text, and joined.
    Text(Vec<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// The operators apply from left to right. It is flat so that a long sum does not nest.
    Arithmetic(Box<Expr>, Vec<(Operator, Expr)>),
    /// A chain such as `a < b <= c`, which holds if each comparison in it does.
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    /// A test such as `a is string`.
    Is(Box<Expr>, Kinds),
    If {
        test: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// It gives the first value, or the second if the first is null.
    Default(Box<Expr>, Box<Expr>),
    /// It evaluates `each` for every item of the list.
    Map {
        list: Box<Expr>,
        each: Box<Expr>,
    },
    /// It keeps the items of the list for which `test` holds.
    Select {
        list: Box<Expr>,
        test: Box<Expr>,
    },
    /// A filter with its subject and its arguments.
    Filter(&'static Filter, Box<Expr>, Vec<Argument<Expr>>),
    /// A stored text that cannot be read. Evaluating it fails with this message.
    Malformed(String),
}

/// The bounds of a slice. One that is left out is null.
#[derive(Clone, Debug)]
pub(super) struct SliceBounds {
    pub start: Expr,
    pub stop: Expr,
    pub stride: Expr,
}

/// One statement of a template.
#[derive(Clone, Debug)]
pub(super) enum Statement {
    Write(Expr),
    Set(String, Expr),
    If {
        test: Expr,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    For(Box<Loop>),
    /// The names that are set inside it are gone after it.
    Block(Vec<Statement>),
}

/// `{% for NAMES in LIST if FILTER %}BODY{% else %}OTHERWISE{% endfor %}`
#[derive(Clone, Debug)]
pub(super) struct Loop {
    /// With several names, each item is a list that is taken apart.
    pub names: Vec<String>,
    pub list: Expr,
    pub filter: Option<Expr>,
    pub body: Vec<Statement>,
    pub otherwise: Vec<Statement>,
}

/// What an expression can read of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepPart {
    /// How the step ended.
    Status,
    /// What it gave.
    Output,
    /// Why it failed.
    Error,
    /// Which items of its loop failed, and why.
    Errors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    NotIn,
}

impl Expr {
    pub(super) fn new(kind: Kind, range: Range<usize>) -> Self {
        Self { kind, range }
    }

    /// Returns a node that stands nowhere in the text.
    pub(super) fn detached(kind: Kind) -> Self {
        Self::new(kind, 0..0)
    }

    /// Returns a node that only marks a stretch of the text, for a message to quote.
    pub(super) fn stand_in(range: Range<usize>) -> Self {
        Self::new(Kind::List(Vec::new()), range)
    }

    pub(super) fn literal(value: impl Into<Value>, range: Range<usize>) -> Self {
        Self::new(Kind::Literal(value.into()), range)
    }

    pub(super) fn children(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::Literal(_) | Kind::Name(_) | Kind::Step(..) | Kind::Malformed(_) => Vec::new(),
            Kind::Not(operand) | Kind::Is(operand, _) => vec![operand],
            Kind::Index(subject, key) => vec![subject, key],
            Kind::Default(value, fallback) => vec![value, fallback],
            Kind::Map { list, each } => vec![list, each],
            Kind::Select { list, test } => vec![list, test],
            Kind::Slice(subject, bounds) => {
                vec![subject, &bounds.start, &bounds.stop, &bounds.stride]
            }
            Kind::List(parts) | Kind::Text(parts) | Kind::And(parts) | Kind::Or(parts) => {
                parts.iter().collect()
            }
            Kind::Object(entries) => entries
                .iter()
                .flat_map(|(key, value)| [key, value])
                .collect(),
            Kind::Arithmetic(first, rest) => prepend(first, rest.iter().map(|(_, right)| right)),
            Kind::Compare(first, rest) => prepend(first, rest.iter().map(|(_, right)| right)),
            Kind::Filter(_, subject, arguments) => {
                prepend(subject, arguments.iter().map(|argument| &argument.value))
            }
            Kind::If {
                test,
                then,
                otherwise,
            } => vec![test, then, otherwise],
        }
    }

    /// Calls `visitor` on this node, and then on every node below it.
    pub(super) fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        for child in self.children() {
            child.visit(visitor);
        }
    }

    /// Makes it a part of a text, where an `if` without an `else` gives nothing rather than null.
    pub(super) fn into_text_part(mut self) -> Self {
        if let Kind::If { otherwise, .. } = &mut self.kind
            && otherwise.range.is_empty()
        {
            otherwise.kind = Kind::Literal("".into());
        }
        self
    }

    /// Returns the parts of a text. Any other node is its own only part.
    pub(super) fn text_parts(&self) -> &[Self] {
        match &self.kind {
            Kind::Text(parts) => parts,
            _ => std::slice::from_ref(self),
        }
    }

    /// Returns the text of a string literal.
    pub(super) fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::Literal(value) => value.as_str(),
            _ => None,
        }
    }

    /// Returns the value of a literal, or of a list that is made of literals.
    pub(super) fn to_constant(&self) -> Option<Value> {
        match &self.kind {
            Kind::Literal(value) => Some(value.clone()),
            Kind::List(items) => items.iter().map(Self::to_constant).collect(),
            _ => None,
        }
    }

    pub(super) fn is_name(&self, wanted: &str) -> bool {
        matches!(&self.kind, Kind::Name(name) if name == wanted)
    }

    /// Says whether it or any node below it is this name.
    pub(super) fn mentions(&self, name: &str) -> bool {
        self.is_name(name) || self.children().iter().any(|child| child.mentions(name))
    }
}

fn prepend<'a>(first: &'a Expr, rest: impl Iterator<Item = &'a Expr>) -> Vec<&'a Expr> {
    std::iter::once(first).chain(rest).collect()
}

impl Kind {
    pub(super) fn index(subject: Expr, key: Expr) -> Self {
        Self::Index(Box::new(subject), Box::new(key))
    }

    pub(super) fn negation(operand: Expr) -> Self {
        Self::Not(Box::new(operand))
    }

    pub(super) fn or_default(value: Expr, fallback: Expr) -> Self {
        Self::Default(Box::new(value), Box::new(fallback))
    }

    pub(super) fn arithmetic(left: Expr, operator: Operator, right: Expr) -> Self {
        Self::Arithmetic(Box::new(left), vec![(operator, right)])
    }

    pub(super) fn comparison(left: Expr, comparison: Comparison, right: Expr) -> Self {
        Self::Compare(Box::new(left), vec![(comparison, right)])
    }
}

impl Loop {
    /// The kinds of value that `for` can go through. Null is taken as empty.
    pub(super) const ITERABLE: Kinds = Kinds::LIST.or(Kinds::OBJECT).or(Kinds::NULL);
}

impl StepPart {
    /// Every part of a step.
    pub const ALL: [Self; 4] = [Self::Status, Self::Output, Self::Error, Self::Errors];

    /// Returns the name by which an expression reads it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Output => "output",
            Self::Error => "error",
            Self::Errors => "errors",
        }
    }
}

impl Operator {
    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::FloorDivide => "//",
            Self::Remainder => "%",
            Self::Power => "**",
        }
    }
}

impl Comparison {
    /// Returns the comparison that holds just when this one does not.
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
            Self::In => Self::NotIn,
            Self::NotIn => Self::In,
        }
    }

    /// Returns the comparison that says the same with its operands swapped, if there is one.
    pub(super) fn flipped(self) -> Option<Self> {
        match self {
            Self::Equal | Self::NotEqual => Some(self),
            Self::Less => Some(Self::Greater),
            Self::LessOrEqual => Some(Self::GreaterOrEqual),
            Self::Greater => Some(Self::Less),
            Self::GreaterOrEqual => Some(Self::LessOrEqual),
            Self::In | Self::NotIn => None,
        }
    }

    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
            Self::In => "in",
            Self::NotIn => "not in",
        }
    }
}
