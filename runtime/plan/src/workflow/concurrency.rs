//! A workflow's `concurrency`, which says which of its runs must take turns.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule_source::yaml::{Fields, Kind, Node, Read};
use stipule_source::{Report, Span};

use crate::expression::Formula;
use crate::key_text;

/// A workflow's `concurrency`, as its file gives it.
#[derive(Clone, Debug)]
pub struct Concurrency {
    /// Runs for which this is the same take turns. Without it, all runs of the workflow do.
    pub key: Option<Formula>,
    /// How many runs with one key may be unfinished at once.
    pub limit: u32,
    /// What becomes of a run beyond that limit.
    pub when_busy: WhenBusy,
    pub(crate) span: Span,
}

/// What becomes of a run that cannot have its turn at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenBusy {
    /// It is stored, and waits for its turn.
    #[default]
    Queue,
    /// It is refused.
    Reject,
}

/// The runs of one workflow with which a run takes turns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConcurrencyGroup {
    /// The key that they share. It is empty if all runs of the workflow take turns.
    pub key: String,
    /// How many of them may have their turn at once.
    pub limit: u32,
    /// What becomes of a run beyond that limit.
    pub when_busy: WhenBusy,
}

impl Concurrency {
    pub(super) fn read(node: &Node, report: &Report) -> Option<Self> {
        if !matches!(node.kind, Kind::Map(_)) {
            let help = "write `concurrency: {key: \"${{ input.ticket }}\"}`, or `concurrency: \
                        {limit: 1}` for all runs of the workflow";
            report.add(node.expected("a map").help(help));
            return None;
        }

        Fields::read(node, "`concurrency`", report, |fields| {
            // A `key` that is left empty is a mistake, and must not put all runs in one queue.
            let key = fields.entry("key");
            let limit = fields.optional("limit", Node::positive);
            let when_busy = fields.optional("when_busy", WhenBusy::read);

            Some(Self {
                key: key.map(|key| Formula::read(&key.value, report)),
                limit: limit.unwrap_or(1),
                when_busy: when_busy.unwrap_or_default(),
                span: node.span.clone(),
            })
        })
    }

    /// Returns the group of a run. `input` has its schema's defaults.
    pub(crate) fn group_for(&self, input: Value) -> Result<ConcurrencyGroup, String> {
        let key = match &self.key {
            Some(formula) => {
                let value = formula.evaluate(&json!({"input": input}));
                key_text(&value.map_err(|error| error.to_string())?)?
            }
            None => String::new(),
        };
        Ok(ConcurrencyGroup {
            key,
            limit: self.limit,
            when_busy: self.when_busy,
        })
    }
}

impl WhenBusy {
    fn read(node: &Node) -> Read<Self> {
        let words = [("queue", Self::Queue), ("reject", Self::Reject)];
        node.word("`when_busy`", &words)
    }
}
