//! A YAML value with expressions in its strings: a step's `with`, or a workflow's `output`.

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::yaml::{Kind, Node, Read};
use stipule_contracts::{Report, Span};

use super::eval::Evaluator;
use super::{EvalError, Expression, Scope, placeholders, within_depth};

#[derive(Clone, Debug)]
pub struct Formula {
    pub form: Form,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Form {
    Expression(Box<Expression>),
    List(Vec<Formula>),
    /// Each value with the place of its key.
    Map(IndexMap<String, (Span, Formula)>),
    /// Its mistake has been reported, so no plan holds it. It lets the rest be checked.
    Invalid,
}

impl Formula {
    pub fn read(node: &Node, report: &Report) -> Self {
        let form = report
            .keep(Self::form(node, report))
            .unwrap_or(Form::Invalid);
        Self {
            form,
            span: node.span.clone(),
        }
    }

    fn form(node: &Node, report: &Report) -> Read<Form> {
        match &node.kind {
            Kind::Literal { value, .. } => {
                node.check_faithful()?;
                Ok(Form::Expression(Box::new(Expression::literal(
                    value.clone(),
                    &node.span,
                ))))
            }
            Kind::Text(_) => {
                // What is left of a text that was cut still mentions its variables and secrets.
                report.keep(node.check_faithful());
                Ok(Form::Expression(Box::new(Expression::embedded(
                    node.excerpt()?,
                )?)))
            }
            Kind::List(items) => Ok(Form::List(
                items.iter().map(|item| Self::read(item, report)).collect(),
            )),
            Kind::Map(map) => {
                placeholders::check_map(node)?;

                let mut entries = IndexMap::new();
                for (key, entry) in map.iter() {
                    entries.insert(
                        key.clone(),
                        (entry.key.clone(), Self::read(&entry.value, report)),
                    );
                }
                Ok(Form::Map(entries))
            }
        }
    }

    /// Reads sentences for a model or a person.
    pub(crate) fn prose(node: &Node, report: &Report) -> Self {
        let expression = report.keep(Expression::prose(node));
        Self {
            form: expression.map_or(Form::Invalid, |it| Form::Expression(Box::new(it))),
            span: node.span.clone(),
        }
    }

    /// Returns the formula that is one expression.
    pub(crate) fn of(expression: Expression) -> Self {
        Self {
            span: expression.span().clone(),
            form: Form::Expression(Box::new(expression)),
        }
    }

    /// `{}`
    pub fn empty(span: &Span) -> Self {
        Self {
            form: Form::Map(IndexMap::new()),
            span: span.clone(),
        }
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        match &self.form {
            Form::Expression(expression) => vec![expression],
            Form::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Form::Map(map) => map
                .values()
                .flat_map(|(_, value)| value.expressions())
                .collect(),
            Form::Invalid => Vec::new(),
        }
    }

    pub fn evaluate(&self, scope: &dyn Scope) -> Result<Value, EvalError> {
        within_depth(self.build(scope, &mut 0)?)
    }

    /// All of a formula's expressions share one allowance of work.
    fn build(&self, scope: &dyn Scope, work: &mut usize) -> Result<Value, EvalError> {
        match &self.form {
            Form::Expression(expression) => {
                let evaluator = Evaluator::new(expression.text());
                evaluator.charge(*work)?;
                let value = evaluator.own(evaluator.eval(&expression.root, scope)?)?;
                *work = evaluator.work();
                Ok(value)
            }
            Form::List(items) => items.iter().map(|item| item.build(scope, work)).collect(),
            Form::Map(map) => map
                .iter()
                .map(|(key, (_, value))| Ok((key.clone(), value.build(scope, work)?)))
                .collect(),
            Form::Invalid => Err(EvalError::Value("the expression is malformed".into())),
        }
    }
}
