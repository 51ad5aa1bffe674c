//! Lowering `steps.NAME` and `steps.NAME.PART`.
//!
//! Each becomes a node that names its step, so that the checker can see what a step depends on.

use std::ops::Range;

use minijinja::machinery::ast;
use stipule_source::suggest;
use stipule_source::yaml::Read;

use super::Lowering;
use crate::expression::tree::{Expr, Kind, StepPart};

/// One `steps.NAME`.
struct StepMention<'a> {
    name: &'a str,
    /// Where `steps` begins.
    start: usize,
}

impl Lowering<'_> {
    /// Lowers a node if it reads a step or a part of one.
    pub(super) fn step(&self, parsed: &ast::Expr<'_>, range: &Range<usize>) -> Read<Option<Kind>> {
        if let Some(step) = self.step_mention(parsed) {
            return Ok(Some(whole_step(step.name, &(step.start..range.end))));
        }
        if let Some(step) = subject(parsed).and_then(|subject| self.step_mention(subject))
            && let Some(part) = property(parsed)
        {
            return self.step_part(step.name, part, range).map(Some);
        }
        Ok(None)
    }

    /// Returns where `steps` begins, if a node reads a step or indexes one.
    pub(super) fn start_of_step(&self, parsed: &ast::Expr<'_>) -> Option<usize> {
        let step = match self.step_mention(parsed) {
            Some(step) => step,
            None => self.step_mention(subject(parsed)?)?,
        };
        Some(step.start)
    }

    fn step_mention<'e>(&self, parsed: &'e ast::Expr<'_>) -> Option<StepMention<'e>> {
        match subject(parsed)? {
            ast::Expr::Var(var) if var.id == "steps" => Some(StepMention {
                name: property(parsed)?,
                start: self.range(var.span()).start,
            }),
            _ => None,
        }
    }

    fn step_part(&self, step: &str, name: &str, range: &Range<usize>) -> Read<Kind> {
        if let Some(part) = StepPart::ALL.into_iter().find(|part| part.name() == name) {
            return Ok(Kind::Step(step.to_owned(), part));
        }

        let meant = match suggest::closest(name, StepPart::ALL.map(StepPart::name)) {
            Some(part) => part.to_owned(),
            None => format!("output.{name}"),
        };
        let message = format!("a step has `output`, `status` and `error`, but no `{name}`");
        let help = format!("did you mean `steps.{step}.{meant}`?");
        Err(self.unknown_name(message, range).help(help))
    }
}

/// Returns an object with the parts that every step has.
fn whole_step(name: &str, range: &Range<usize>) -> Kind {
    let mut entries = Vec::new();
    for part in [StepPart::Status, StepPart::Output, StepPart::Error] {
        let key = Expr::literal(part.name(), range.clone());
        let value = Expr::new(Kind::Step(name.to_owned(), part), range.clone());
        entries.push((key, value));
    }
    Kind::Object(entries)
}

/// Returns the `a` of `a.b` or `a[b]`.
fn subject<'e, 's>(parsed: &'e ast::Expr<'s>) -> Option<&'e ast::Expr<'s>> {
    match parsed {
        ast::Expr::GetAttr(get) => Some(&get.expr),
        ast::Expr::GetItem(get) => Some(&get.expr),
        _ => None,
    }
}

/// Returns the `b` of `a.b` or `a['b']`.
fn property<'e>(parsed: &'e ast::Expr<'_>) -> Option<&'e str> {
    match parsed {
        ast::Expr::GetAttr(get) => Some(get.name),
        ast::Expr::GetItem(get) => match &get.subscript_expr {
            ast::Expr::Const(constant) => constant.value.as_str(),
            _ => None,
        },
        _ => None,
    }
}
