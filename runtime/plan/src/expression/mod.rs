//! The expression language.
//!
//! minijinja parses it and lends its filters, but we evaluate the tree ourselves, on JSON values:
//! null must stay null, `null <= 500` must be an error, and what `check` assumes must be what runs.

mod arithmetic;
mod conditions;
mod eval;
mod filters;
mod formula;
mod limits;
mod lower;
mod methods;
mod ordering;
mod placeholders;
mod scan;
mod stored;
mod syntax;
mod template;
mod tree;
mod typing;

use std::borrow::Cow;

use serde_json::Value;
use stipule_contracts::yaml::Read;
use stipule_contracts::{Code, Diagnostic, Excerpt, Span, json};

pub use self::conditions::TextTest;
use self::eval::Evaluator;
pub use self::eval::{Scope, With, is_true};
pub use self::formula::{Form, Formula};
use self::scan::Layout;
pub use self::template::Template;
pub use self::tree::StepPart;
use self::tree::{Expr, Kind};
pub(crate) use self::typing::{Names, StepType, Typed};

/// One expression, or text with expressions in it.
#[derive(Clone, Debug)]
pub struct Expression {
    source: Excerpt,
    root: Expr,
    /// The part of a stored text that was checked when it was stored, if that was not all of it.
    as_checked: Option<Box<Expression>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EvalError {
    /// A value of a type that the operation does not take.
    #[error("{0}")]
    Type(String),
    /// A value of the right type that has no result, such as a zero divisor.
    #[error("{0}")]
    Value(String),
    #[error("{0}")]
    Limit(String),
}

impl Expression {
    /// Text in which each `${{ … }}` is an expression. One that stands alone keeps its type.
    pub fn embedded(source: Excerpt) -> Read<Self> {
        Self::read(source, Layout::Embedded)
    }

    /// An expression with or without its `${{ }}`, as `when` takes it.
    pub fn bare(source: Excerpt) -> Read<Self> {
        Self::read(source, Layout::Bare)
    }

    fn read(source: Excerpt, layout: Layout) -> Read<Self> {
        match layout.parse(&source, lower::parse) {
            Ok(root) => Ok(Self {
                source,
                root,
                as_checked: None,
            }),
            Err(_) if source.span.source().is_stored() => stored::read(source, layout),
            Err(error) => Err(error),
        }
    }

    /// Returns what the checker looks at, so that a stored text passes the checks that it passed
    /// when it was stored.
    fn for_checking(&self) -> &Self {
        self.as_checked.as_deref().unwrap_or(self)
    }

    fn literal(value: Value, span: &Span) -> Self {
        let source = Excerpt {
            text: "".into(),
            span: span.clone(),
        };
        Self {
            root: Expr {
                kind: Kind::Literal(value),
                range: 0..0,
            },
            source,
            as_checked: None,
        }
    }

    pub fn text(&self) -> &str {
        &self.source.text
    }

    pub fn span(&self) -> &Span {
        &self.source.span
    }

    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, EvalError> {
        let evaluator = Evaluator::new(&self.source.text);
        evaluator
            .own(evaluator.eval(&self.root, scope)?)
            .and_then(within_depth)
    }

    pub fn holds(&self, scope: &dyn Scope) -> Result<bool, EvalError> {
        Evaluator::new(&self.source.text)
            .eval(&self.root, scope)
            .map(|value: Cow<'_, Value>| is_true(&value))
    }

    /// Evaluates it part by part, so that each value can be escaped for the place that it goes to.
    pub fn pieces(&self, scope: &dyn Scope) -> Result<Vec<Piece>, EvalError> {
        let evaluator = Evaluator::new(&self.source.text);
        let parts = if let Kind::Text(parts) = &self.root.kind {
            parts.as_slice()
        } else {
            std::slice::from_ref(&self.root)
        };
        let piece = |part| {
            let value = evaluator.own(evaluator.eval(part, scope)?)?;
            Ok(Piece {
                value,
                has_args: mentions(part, "args"),
                has_secrets: mentions(part, "secrets"),
            })
        };
        parts.iter().map(piece).collect()
    }

    /// The text around its expressions, as its author wrote it. An expression stands between each
    /// two.
    pub fn own_text(&self) -> Vec<&str> {
        scan::around_expressions(&self.source)
    }

    pub fn mentions(&self, name: &str) -> bool {
        mentions(&self.root, name)
    }

    /// Each `ROOT.NAME`, and whether it has no `default`. It is an error to use `root` in any other
    /// way.
    pub fn members(&self, root: &str) -> Read<Vec<(String, bool)>> {
        fn gather(
            expr: &Expr,
            root: &str,
            is_needed: bool,
            found: &mut Vec<(String, bool)>,
        ) -> Result<(), std::ops::Range<usize>> {
            match &expr.kind {
                Kind::Name(name) if name == root => Err(expr.range.clone()),
                Kind::Index(subject, key) if matches!(&subject.kind, Kind::Name(name) if name == root) =>
                {
                    found.push((
                        key.as_str().ok_or(expr.range.clone())?.to_owned(),
                        is_needed,
                    ));
                    Ok(())
                }
                Kind::Default(value, fallback) => gather(value, root, false, found)
                    .and_then(|()| gather(fallback, root, is_needed, found)),
                _ => expr
                    .children()
                    .into_iter()
                    .try_for_each(|child| gather(child, root, true, found)),
            }
        }
        let mut found = Vec::new();
        gather(&self.root, root, true, &mut found)
            .map(|()| found)
            .map_err(|range| {
                Diagnostic::error(
                    Code::InvalidExpression,
                    format!("`{root}` must be followed by a name"),
                    &self.source.locate(range),
                )
            })
    }

    /// Each mention of `steps.NAME`.
    pub fn step_reads(&self) -> Vec<(&str, StepPart, Span)> {
        let mut reads = Vec::new();
        self.root.visit(&mut |expr| {
            if let Kind::Step(name, part) = &expr.kind {
                reads.push((name.as_str(), *part, self.source.locate(expr.range.clone())));
            }
        });
        reads
    }

    /// A diagnostic for each name that is not among `known`.
    pub fn unknown_names(&self, known: &[&str]) -> Vec<Diagnostic> {
        unknown_names(&self.root, &self.source, known)
    }
}

/// A part of a text.
pub struct Piece {
    pub value: Value,
    /// Whether it comes from a call's arguments, and not from the project's own files.
    pub has_args: bool,
    pub has_secrets: bool,
}

fn mentions(root: &Expr, wanted: &str) -> bool {
    let mut is_found = false;
    root.visit(&mut |expr| is_found |= matches!(&expr.kind, Kind::Name(name) if name == wanted));
    is_found
}

fn unknown_names(root: &Expr, source: &Excerpt, known: &[&str]) -> Vec<Diagnostic> {
    let mut unknown = Vec::new();
    root.visit(&mut |expr| {
        let name = match &expr.kind {
            Kind::Name(name) if name != tree::ELEMENT => name,
            Kind::Step(..) => "steps",
            _ => return,
        };
        if !known.contains(&name) {
            unknown.push(unknown_name(
                name,
                &source.locate(expr.range.clone()),
                known,
            ));
        }
    });
    unknown
}

fn unknown_name(name: &str, span: &Span, known: &[&str]) -> Diagnostic {
    let error = Diagnostic::error(
        Code::UnknownName,
        format!("`{name}` is not known here"),
        span,
    );
    match name {
        "secrets" => error.help("secrets can be read only in a capability's binding, in `stipule.yaml`"),
        "item" | "index" if known.contains(&"steps") => {
            error.help("`item` and `index` exist in the `with` or `value` of a step with `for_each`; to leave items out, filter the list with `selectattr`")
        }
        "previous" | "output" if known.contains(&"steps") => error.help("under `repeat`, a step sees `previous`, and its `until` also `output`"),
        _ => error.suggest(name, known),
    }
}

fn within_depth(value: Value) -> Result<Value, EvalError> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    if depth(&value) > json::MAX_DEPTH {
        return Err(EvalError::Limit(format!(
            "the value is nested deeper than {} levels",
            json::MAX_DEPTH
        )));
    }
    Ok(value)
}
