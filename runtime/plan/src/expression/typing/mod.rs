//! The types of expressions.
//!
//! An expression that passes here without an error or a warning cannot meet a value of the wrong
//! type in `eval`.
//!
//! `typer` goes through a tree, with the rules in `access`, `operators`, `filters` and `template`.
//! `env` holds what is known at each point, which `narrow` makes more exact under a condition.

mod access;
mod bounds;
mod computed;
mod condition;
mod data_filters;
mod env;
mod filter_checks;
mod filters;
mod learn;
mod merge;
mod narrow;
mod operators;
mod parts;
mod placeholders;
mod template;
mod typer;

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Type};
use stipule_source::{Code, Report, Span};

pub(crate) use self::env::{StepStatus, StepType, StepTypes, TypeEnv};
use self::typer::Typer;
use super::tree::Kind;
use super::{Expression, Form, Formula};

/// A formula with its type, and with the types of its parts.
pub(crate) struct Typed<'a> {
    pub formula: &'a Formula,
    pub value_type: Type,
    /// The items of a written list, or the values of a written map.
    pub parts: Vec<Typed<'a>>,
    /// Whether a warning has said that too little is known about it.
    pub is_unproved: bool,
}

impl Formula {
    /// Works out its type, and reports the mistakes in its expressions.
    pub(crate) fn typed(&self, env: &TypeEnv<'_>, report: &Report) -> Typed<'_> {
        match &self.form {
            Form::Expression(expression) => {
                let checked = expression.for_checking();
                let typer = Typer::new(&checked.source, report);
                let value_type = typer.infer(&checked.root, env);
                Typed {
                    formula: self,
                    value_type,
                    parts: Vec::new(),
                    is_unproved: typer.has_warned_unproved(),
                }
            }
            Form::List(items) => {
                let parts: Vec<_> = items.iter().map(|item| item.typed(env, report)).collect();
                let list = List::exactly(types_of(&parts));
                self.made_of(parts, Type::list(list))
            }
            Form::Map(entries) => {
                let parts: Vec<_> = entries
                    .values()
                    .map(|(_, value)| value.typed(env, report))
                    .collect();
                let fields = entries.keys().map(String::as_str).zip(types_of(&parts));
                self.made_of(parts, Type::record(fields))
            }
            Form::Invalid => self.made_of(Vec::new(), Type::invalid()),
        }
    }

    /// Returns the list that it must be, as `for_each` takes it.
    pub(crate) fn as_list(&self, env: &TypeEnv<'_>, report: &Report) -> List {
        let Some(expression) = self.as_expression() else {
            return parts::as_list(&self.typed(env, report).value_type);
        };

        let checked = expression.for_checking();
        let typer = Typer::new(&checked.source, report);
        parts::as_list(&typer.expect(&checked.root, Kinds::LIST, "`for_each`", env))
    }

    fn made_of<'a>(&'a self, parts: Vec<Typed<'a>>, value_type: Type) -> Typed<'a> {
        Typed {
            formula: self,
            value_type,
            is_unproved: parts.iter().any(|part| part.is_unproved),
            parts,
        }
    }
}

impl Expression {
    /// Works out its type, and reports its mistakes.
    pub(crate) fn type_of(&self, env: &TypeEnv<'_>, report: &Report) -> Type {
        let checked = self.for_checking();
        Typer::new(&checked.source, report).infer(&checked.root, env)
    }

    /// Reports only the names and properties that do not exist. It is for an expression whose
    /// failure is handled when it runs.
    pub(crate) fn check_names(&self, env: &TypeEnv<'_>, report: &Report) {
        let all = Report::default();
        self.type_of(env, &all);

        for diagnostic in all.finish() {
            if matches!(diagnostic.code, Code::UnknownName | Code::UnknownProperty) {
                report.add(diagnostic);
            }
        }
    }

    /// Returns the place of the expression itself, without its quotes and braces.
    pub(crate) fn inner_span(&self) -> Span {
        match self.root.kind {
            Kind::Literal(_) | Kind::Text(_) => self.span().clone(),
            _ => self.source.locate(self.root.range.clone()),
        }
    }

    /// Says how to keep it from being null.
    pub(crate) fn null_advice(&self, env: &TypeEnv<'_>) -> String {
        typer::null_advice(&self.root, env)
    }
}

fn types_of(parts: &[Typed<'_>]) -> Vec<Type> {
    parts.iter().map(|part| part.value_type.clone()).collect()
}
