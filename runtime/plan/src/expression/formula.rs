//! YAML values with expressions in their strings.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use stipule_source::yaml::{Kind, Node, Read};
use stipule_source::{Report, Span};

use super::eval::Evaluator;
use super::value::within_depth;
use super::{EvalError, Expression, Scope, placeholders};

/// A YAML value with expressions in its strings, such as a step's `with` or a workflow's `output`.
#[derive(Clone, Debug)]
pub struct Formula {
    /// What it is made of.
    pub form: Form,
    /// Where it is written.
    pub span: Span,
}

/// What a formula is made of.
#[derive(Clone, Debug)]
pub enum Form {
    /// It is a text or another scalar.
    Expression(Box<Expression>),
    /// It is a list.
    List(Vec<Formula>),
    /// It is a map. Each value comes with the place of its key.
    Map(IndexMap<String, (Span, Formula)>),
    /// Its mistake has been reported, so no plan holds it. It lets the rest be checked.
    Invalid,
}

impl From<Expression> for Formula {
    fn from(expression: Expression) -> Self {
        Self {
            span: expression.span().clone(),
            form: Form::Expression(Box::new(expression)),
        }
    }
}

impl Formula {
    /// Reads a formula. A part with a mistake is reported, and becomes [`Form::Invalid`].
    pub fn read(node: &Node, report: &Report) -> Self {
        Self::at(node, Form::read(node, report), report)
    }

    /// Reads sentences for a model or a person.
    pub(crate) fn prose(node: &Node, report: &Report) -> Self {
        Self::at(node, Expression::prose(node).map(Form::of), report)
    }

    fn at(node: &Node, form: Read<Form>, report: &Report) -> Self {
        Self {
            form: report.keep(form).unwrap_or(Form::Invalid),
            span: node.span.clone(),
        }
    }

    /// Returns the formula that is one expression.
    pub(crate) fn of(expression: Expression) -> Self {
        Self {
            span: expression.span().clone(),
            form: Form::of(expression),
        }
    }

    /// Returns the formula `{}`.
    pub fn empty(span: &Span) -> Self {
        Self {
            form: Form::Map(IndexMap::new()),
            span: span.clone(),
        }
    }

    pub(crate) fn as_expression(&self) -> Option<&Expression> {
        match &self.form {
            Form::Expression(expression) => Some(expression),
            _ => None,
        }
    }

    /// Returns its expressions at every depth, in the order in which they are written.
    pub fn expressions(&self) -> Vec<&Expression> {
        match &self.form {
            Form::Expression(expression) => vec![expression],
            Form::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Form::Map(entries) => entries
                .values()
                .flat_map(|(_, value)| value.expressions())
                .collect(),
            Form::Invalid => Vec::new(),
        }
    }

    /// Returns its value.
    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, EvalError> {
        let mut work = 0;
        within_depth(self.build(scope, &mut work)?)
    }

    /// `work` is what has been done so far, since all of a formula's expressions share one limit.
    fn build(&self, scope: &dyn Scope, work: &mut usize) -> Result<Value, EvalError> {
        match &self.form {
            Form::Expression(expression) => {
                let evaluator = Evaluator::new(expression.text());
                evaluator.charge(*work)?;
                let value = evaluator.eval_owned(&expression.root, scope)?;
                *work = evaluator.work();
                Ok(value)
            }
            Form::List(items) => items.iter().map(|item| item.build(scope, work)).collect(),
            Form::Map(entries) => {
                let mut map = Map::new();
                for (key, (_, value)) in entries {
                    map.insert(key.clone(), value.build(scope, work)?);
                }
                Ok(Value::Object(map))
            }
            Form::Invalid => Err(EvalError::Value("the expression is malformed".into())),
        }
    }
}

impl Form {
    fn of(expression: Expression) -> Self {
        Self::Expression(Box::new(expression))
    }

    fn read(node: &Node, report: &Report) -> Read<Self> {
        match &node.kind {
            Kind::Literal { value, .. } => {
                node.check_lossless()?;
                Ok(Self::of(Expression::literal(value.clone(), &node.span)))
            }
            Kind::Text(_) => {
                // What is left of a text that a `#` has cut still mentions its variables and
                // secrets, so it is read all the same.
                report.keep(node.check_lossless());
                Expression::embedded(node.excerpt()?).map(Self::of)
            }
            Kind::List(items) => {
                let items = items.iter().map(|item| Formula::read(item, report));
                Ok(Self::List(items.collect()))
            }
            Kind::Map(map) => {
                placeholders::check_map(node)?;

                let mut entries = IndexMap::new();
                for (key, entry) in map.iter() {
                    let value = Formula::read(&entry.value, report);
                    entries.insert(key.clone(), (entry.key.clone(), value));
                }
                Ok(Self::Map(entries))
            }
        }
    }
}
