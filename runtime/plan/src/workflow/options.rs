//! The options of a step that say how often, how long and at what cost it runs.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report};

use crate::expression::{Expression, Form, Formula};

const DEFAULT_CONCURRENCY: u32 = 8;
const DEFAULT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The options of a step, whatever it does.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The step is skipped unless this holds.
    pub when: Option<Expression>,
    /// The step runs once for each item of a list.
    pub for_each: Option<ForEach>,
    /// The step runs in rounds until a condition holds.
    pub repeat: Option<Repeat>,
    /// The step is tried again after a failure.
    pub retry: Option<Retry>,
    /// How long one attempt may take, or how long it waits for an answer or an event.
    pub timeout: Option<Duration>,
    /// What the step may spend on models.
    pub budget: Option<Budget>,
    /// What a failure of the step does to its workflow.
    pub on_error: OnError,
    /// The author's reason for waiving the flow check.
    pub accept_flow: Option<String>,
}

/// A step's `for_each`.
#[derive(Clone, Debug)]
pub struct ForEach {
    /// The formula that gives the items.
    pub list: Formula,
    /// How many items may be under way at once.
    pub concurrency: usize,
}

/// A step's `repeat`.
#[derive(Clone, Debug)]
pub struct Repeat {
    /// The rounds end when this holds.
    pub until: Expression,
    /// The greatest number of rounds.
    pub max: u32,
    /// Whether the last round's output stands when `until` has not held.
    pub keeps_last: bool,
}

/// A step's `retry`.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    /// The greatest number of attempts, the first included.
    pub attempts: u32,
    /// The pause between two attempts.
    pub delay: Duration,
}

/// What a step or a workflow may spend on models.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Budget {
    /// The limit in US dollars.
    pub usd: Option<f64>,
    /// The limit in tokens.
    pub tokens: Option<u32>,
    /// The limit in requests to a model.
    pub model_calls: Option<u32>,
}

/// What a step's failure does to its workflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// The workflow fails.
    #[default]
    Fail,
    /// The workflow goes on, and later steps can read the error.
    Continue,
}

impl Options {
    /// Reads the options that every kind of step takes, which `retry` and `timeout` are not.
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let report = fields.report();
        let when = fields.optional("when", read_condition);
        let for_each = ForEach::read(fields);
        let repeat = fields
            .get("repeat")
            .and_then(|node| Repeat::read(node, report));
        let budget = Budget::read(fields);
        let on_error = fields.optional("on_error", OnError::read);
        let accept_flow = fields.optional("accept_flow", read_reason);

        Self {
            when,
            for_each,
            repeat,
            retry: None,
            timeout: None,
            budget,
            on_error: on_error.unwrap_or_default(),
            accept_flow,
        }
    }
}

impl ForEach {
    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let report = fields.report();
        let concurrency = fields.optional("concurrency", Node::positive);

        let Some(list) = fields.get("for_each") else {
            if let Some(stray) = fields.node().entry("concurrency") {
                let message = "`concurrency` needs a `for_each`";
                report.add(Diagnostic::error(Code::InvalidValue, message, &stray.key));
            }
            return None;
        };

        Some(Self {
            list: Self::read_list(list, report),
            concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize,
        })
    }

    fn read_list(node: &Node, report: &Report) -> Formula {
        let has_expression = node.text().is_ok_and(|text| text.contains("${{"));
        if node.list().is_ok() || has_expression {
            return Formula::read(node, report);
        }

        let help = "an expression is written `${{ input.items }}`";
        report.add(node.expected("a list").help(help));
        Formula {
            form: Form::Invalid,
            span: node.span.clone(),
        }
    }
}

impl Repeat {
    fn read(node: &Node, report: &Report) -> Option<Self> {
        Fields::read(node, "`repeat`", report, |fields| {
            let until = fields.required("until", read_condition);
            let keeps_last = fields.optional("on_max", |node| {
                node.word("`on_max`", &[("fail", false), ("last", true)])
            });
            let max = fields.required("max", Node::positive);

            Some(Self {
                until: until?,
                max: max?,
                keeps_last: keeps_last.unwrap_or(false),
            })
        })
    }
}

impl Retry {
    pub(super) fn read(node: &Node, report: &Report) -> Option<Self> {
        Fields::read(node, "`retry`", report, |fields| {
            let delay = fields.optional("delay", Node::duration);
            let attempts = fields.required("attempts", Node::positive)?;
            Some(Self {
                attempts,
                delay: delay.unwrap_or(DEFAULT_RETRY_DELAY),
            })
        })
    }
}

impl Budget {
    /// Reads the `budget` of a step or a workflow, if it has one.
    pub(super) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let node = fields.get("budget")?;
        Fields::read(node, "a budget", fields.report(), |fields| {
            let tokens = fields.optional("tokens", Node::count);
            let model_calls = fields.optional("model_calls", Node::count);
            let usd = fields.optional("usd", Node::amount);
            Some(Self {
                usd,
                tokens,
                model_calls,
            })
        })
    }

    /// Returns its limits in a form that can be compared and hashed, which a float cannot.
    fn identity(&self) -> (Option<u64>, Option<u32>, Option<u32>) {
        (self.usd.map(f64::to_bits), self.tokens, self.model_calls)
    }
}

impl PartialEq for Budget {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Budget {}

impl Hash for Budget {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl OnError {
    fn read(node: &Node) -> Read<Self> {
        let words = [("fail", Self::Fail), ("continue", Self::Continue)];
        node.word("`on_error`", &words)
    }
}

fn read_condition(node: &Node) -> Read<Expression> {
    Expression::bare(node.excerpt()?)
}

/// Reads why the flow check is waived. A bare `true` is no reason.
pub(super) fn read_reason(node: &Node) -> Read<String> {
    match node.string() {
        Ok(text) if !text.trim().is_empty() && node.boolean().is_err() => Ok(text),
        _ => Err(node.expected("a reason")),
    }
}
