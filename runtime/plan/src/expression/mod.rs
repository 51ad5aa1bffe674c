//! The expression language.
//!
//! minijinja parses it and lends its filters, but we evaluate the tree ourselves, on JSON values:
//! null must stay null, `null <= 500` must be an error, and what `check` assumes must be what runs.
//!
//! `scan` finds the expressions in a text, and `lower` turns each into a `tree`. `eval` gives the
//! value of a tree, and `typing` gives its type. Those two mirror each other, so a change to one
//! needs the same change to the other. `origin` says where the parts of a value were copied from.

mod arithmetic;
mod compare;
mod conditions;
mod decimal;
mod error;
mod eval;
mod filters;
mod formula;
mod index;
mod limits;
mod lower;
mod names;
mod origin;
mod placeholders;
mod places;
mod render;
mod scan;
mod scope;
mod stored;
mod syntax;
mod template;
mod tree;
mod typing;
mod value;

use serde_json::Value;
use stipule_source::yaml::Read;
use stipule_source::{Excerpt, Span};

pub use self::conditions::TextTest;
pub use self::error::EvalError;
use self::eval::Evaluator;
pub(crate) use self::filters::millis_since_epoch;
pub use self::formula::{Form, Formula};
pub use self::origin::{Key, Origin, Origins};
pub(crate) use self::places::Place;
use self::scan::Layout;
pub use self::scope::{Scope, With};
pub use self::template::Template;
pub use self::tree::StepPart;
use self::tree::{Expr, Kind};
pub(crate) use self::typing::{StepStatus, StepType, StepTypes, TypeEnv, Typed};

/// One expression, or text with expressions in it.
#[derive(Clone, Debug)]
pub struct Expression {
    source: Excerpt,
    root: Expr,
    /// The part of a stored text that was checked when it was stored, if that was not all of it.
    as_checked: Option<Box<Expression>>,
}

/// The value of one part of a text.
pub struct Piece {
    /// The value.
    pub value: Value,
    /// Whether it comes from a call's arguments, and not from the project's own files.
    pub has_args: bool,
    /// Whether it comes from a secret.
    pub has_secrets: bool,
}

impl Expression {
    /// Parses text in which each `${{ … }}` is an expression. One that stands alone keeps its type.
    pub fn embedded(source: Excerpt) -> Read<Self> {
        Self::parse(source, Layout::Embedded)
    }

    /// Parses one expression with or without its `${{ }}`, as `when` takes it.
    pub fn bare(source: Excerpt) -> Read<Self> {
        Self::parse(source, Layout::Bare)
    }

    fn parse(source: Excerpt, layout: Layout) -> Read<Self> {
        match layout.parse(&source, lower::parse) {
            Ok(root) => Ok(Self::new(source, root)),
            Err(_) if source.span.source().is_stored() => stored::read(source, layout),
            Err(error) => Err(error),
        }
    }

    fn new(source: Excerpt, root: Expr) -> Self {
        Self {
            source,
            root,
            as_checked: None,
        }
    }

    /// Returns the expression for a null, a boolean or a number in YAML. It has no text.
    fn literal(value: Value, span: &Span) -> Self {
        let source = Excerpt {
            text: "".into(),
            span: span.clone(),
        };
        Self::new(source, Expr::detached(Kind::Literal(value)))
    }

    /// Returns what the checker looks at, so that a stored text passes the checks that it passed
    /// when it was stored.
    fn for_checking(&self) -> &Self {
        self.as_checked.as_deref().unwrap_or(self)
    }

    /// Returns the text that it was parsed from.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    /// Returns where that text is written.
    pub fn span(&self) -> &Span {
        &self.source.span
    }

    /// Returns the text around its expressions, as its author wrote it. An expression stands
    /// between each two pieces.
    pub fn literal_parts(&self) -> Vec<&str> {
        scan::around_expressions(&self.source)
    }

    /// Returns its value.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, EvalError> {
        let value = Evaluator::new(self.text()).eval_owned(&self.root, scope)?;
        value::within_depth(value)
    }

    /// Evaluates it as a condition. Null, `false`, zero and whatever is empty do not hold.
    pub fn holds(&self, scope: &dyn Scope) -> Result<bool, EvalError> {
        Evaluator::new(self.text()).holds(&self.root, scope)
    }

    /// Evaluates it part by part, so that each value can be escaped for the place that it goes to.
    pub fn pieces(&self, scope: &dyn Scope) -> Result<Vec<Piece>, EvalError> {
        let evaluator = Evaluator::new(self.text());
        let mut pieces = Vec::new();
        for part in self.root.text_parts() {
            pieces.push(Piece {
                value: evaluator.eval_owned(part, scope)?,
                has_args: part.mentions("args"),
                has_secrets: part.mentions("secrets"),
            });
        }
        Ok(pieces)
    }
}
