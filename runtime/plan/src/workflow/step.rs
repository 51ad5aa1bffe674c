//! Reading one step.

use stipule_contracts::yaml::{Entry, Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report, SkillRef, Span};

use crate::ModelOptions;
use crate::expression::{Expression, Form, Formula};

const DEFAULT_CONCURRENCY: u32 = 8;

#[derive(Debug)]
pub(crate) struct WrittenStep {
    /// The place of its name.
    pub span: Span,
    /// Absent if it could not be read.
    pub task: Option<Task>,
    pub needs: Vec<(String, Span)>,
    pub when: Option<Expression>,
    pub for_each: Option<ForEach>,
    pub on_error: OnError,
}

#[derive(Debug)]
pub(crate) enum Task {
    Skill { reference: Option<(SkillRef, Span)>, with: Formula, options: ModelOptions },
    Value(Formula),
}

#[derive(Clone, Debug)]
pub struct ForEach {
    pub list: Formula,
    pub concurrency: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    #[default]
    Fail,
    Continue,
}

impl WrittenStep {
    pub(super) fn read(name: &str, entry: &Entry, report: &Report) -> Self {
        let is_identifier = !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if name.is_empty() || !is_identifier {
            report.add(Diagnostic::error(Code::InvalidValue, format!("`{name}` cannot name a step"), &entry.key).help(
                "use letters, digits and `_`, starting with a letter, so that expressions can read `steps.NAME`",
            ));
        }
        let mut step = Self {
            span: entry.key.clone(),
            task: None,
            needs: Vec::new(),
            when: None,
            for_each: None,
            on_error: OnError::Fail,
        };
        Fields::read(&entry.value, "a step", report, |fields| {
            step.task = task(fields, &entry.key);
            step.needs = fields
                .optional("needs", |list| list.each(|node| Ok((node.string()?, node.span.clone()))))
                .unwrap_or_default();
            step.when = fields.optional("when", |node| Expression::bare(node.excerpt()?));
            step.for_each = for_each(fields);
            let choices = [("fail", OnError::Fail), ("continue", OnError::Continue)];
            step.on_error = fields.optional("on_error", |node| node.word("`on_error`", &choices)).unwrap_or_default();
            Some(())
        });
        step
    }

    /// The formulas that are evaluated for each item.
    pub(crate) fn body(&self) -> Vec<&Formula> {
        match &self.task {
            Some(Task::Skill { with, .. } | Task::Value(with)) => vec![with],
            None => Vec::new(),
        }
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let formulas = self.for_each.iter().map(|each| &each.list).chain(self.body());
        self.when.iter().chain(formulas.flat_map(Formula::expressions))
    }
}

fn task(fields: &mut Fields<'_>, name: &Span) -> Option<Task> {
    let report = fields.report();
    let kind = fields.one_of(&["skill", "value"]);
    if let Some(("value", node)) = kind {
        return Some(Task::Value(Formula::read(node, report)));
    }
    let with = fields.get("with").map_or_else(|| Formula::empty(name), |node| Formula::read(node, report));
    let options = ModelOptions::read(fields);
    let (_, node) = kind?;
    let reference = report.keep(node.text().and_then(|text| text.parse().map_err(|why| node.invalid(why))));
    Some(Task::Skill { reference: reference.map(|reference| (reference, node.span.clone())), with, options })
}

fn for_each(fields: &mut Fields<'_>) -> Option<ForEach> {
    let concurrency = fields.optional("concurrency", Node::positive);
    let Some(list) = fields.get("for_each") else {
        let stray = fields.node().entry("concurrency")?;
        fields.report().add(Diagnostic::error(Code::InvalidValue, "`concurrency` needs a `for_each`", &stray.key));
        return None;
    };
    let list = if list.list().is_ok() || list.text().is_ok_and(|text| text.contains("${{")) {
        Formula::read(list, fields.report())
    } else {
        fields.report().add(list.expected("a list").help("an expression is written `${{ input.items }}`"));
        Formula { form: Form::Invalid, span: list.span.clone() }
    };
    Some(ForEach { list, concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize })
}
