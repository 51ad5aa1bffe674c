//! The options of a step that say how often, how long and at what cost it runs.

use std::time::Duration;

use schemars::JsonSchema;
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report};

use crate::expression::{Expression, Form, Formula};

const DEFAULT_CONCURRENCY: u32 = 8;
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub when: Option<Expression>,
    pub for_each: Option<ForEach>,
    pub repeat: Option<Repeat>,
    pub retry: Option<Retry>,
    /// For one attempt; for an approval, for its answer.
    pub timeout: Option<Duration>,
    pub budget: Option<Budget>,
    pub on_error: OnError,
    /// Why the flow check is waived.
    pub accept_flow: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ForEach {
    pub list: Formula,
    pub concurrency: usize,
}

#[derive(Clone, Debug)]
pub struct Repeat {
    pub until: Expression,
    pub max: u32,
    /// Whether the last round's output stands when `until` has not held.
    pub keeps_last: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// The first included.
    pub attempts: u32,
    pub delay: Duration,
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize, JsonSchema)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u32>,
    pub model_calls: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    #[default]
    Fail,
    Continue,
}

impl Options {
    /// `retry` and `timeout` are read with the kinds of step that take them.
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let (report, choices) = (
            fields.report(),
            [("fail", OnError::Fail), ("continue", OnError::Continue)],
        );
        let reason = |node: &Node| {
            node.string()
                .ok()
                .filter(|text| !text.trim().is_empty() && node.boolean().is_err())
                .ok_or_else(|| node.expected("a reason"))
        };
        Self {
            when: fields.optional("when", |node| Expression::bare(node.excerpt()?)),
            for_each: ForEach::read(fields),
            repeat: fields
                .get("repeat")
                .and_then(|node| Repeat::read(node, report)),
            budget: Budget::read(fields),
            on_error: fields
                .optional("on_error", |node| node.word("`on_error`", &choices))
                .unwrap_or_default(),
            accept_flow: fields.optional("accept_flow", reason),
            ..Self::default()
        }
    }
}

impl ForEach {
    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let concurrency = fields.optional("concurrency", Node::positive);
        let Some(list) = fields.get("for_each") else {
            let stray = fields.node().entry("concurrency")?;
            fields.report().add(Diagnostic::error(
                Code::InvalidValue,
                "`concurrency` needs a `for_each`",
                &stray.key,
            ));
            return None;
        };
        let list = if list.list().is_ok() || list.text().is_ok_and(|text| text.contains("${{")) {
            Formula::read(list, fields.report())
        } else {
            fields.report().add(
                list.expected("a list")
                    .help("an expression is written `${{ input.items }}`"),
            );
            Formula {
                form: Form::Invalid,
                span: list.span.clone(),
            }
        };
        Some(Self {
            list,
            concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize,
        })
    }
}

impl Repeat {
    fn read(node: &Node, report: &Report) -> Option<Self> {
        Fields::read(node, "`repeat`", report, |fields| {
            let until = fields.required("until", |node| Expression::bare(node.excerpt()?));
            let keeps_last = fields
                .optional("on_max", |node| {
                    node.word("`on_max`", &[("fail", false), ("last", true)])
                })
                .unwrap_or(false);
            Some(Self {
                max: fields.required("max", Node::positive)?,
                until: until?,
                keeps_last,
            })
        })
    }
}

impl Retry {
    pub(super) fn read(node: &Node, report: &Report) -> Option<Self> {
        Fields::read(node, "`retry`", report, |fields| {
            let delay = fields
                .optional("delay", Node::duration)
                .unwrap_or(DEFAULT_RETRY_DELAY);
            Some(Self {
                attempts: fields.required("attempts", Node::positive)?,
                delay,
            })
        })
    }
}

impl Budget {
    pub(super) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        Fields::read(
            fields.get("budget")?,
            "a budget",
            fields.report(),
            |fields| {
                let (tokens, model_calls) = (
                    fields.optional("tokens", Node::count),
                    fields.optional("model_calls", Node::count),
                );
                Some(Self {
                    usd: fields.optional("usd", Node::amount),
                    tokens,
                    model_calls,
                })
            },
        )
    }
}
