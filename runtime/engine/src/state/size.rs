//! Estimating how much data a run's log holds, without encoding it.

use serde_json::Value;

use crate::event::{Ending, Fact};

/// A run that holds more than this starts no further work. All of a run is in memory while it is
/// driven.
pub(crate) const MAX_RUN_BYTES: usize = 256 << 20;

/// What a number, a boolean, a null or a pair of brackets counts for.
const SCALAR_BYTES: usize = 8;

/// Counts the data in a fact. An admission's input is counted when the state is made.
pub(super) fn of_fact(fact: &Fact) -> usize {
    match fact {
        Fact::Succeeded(value) | Fact::Kept { output: value, .. } => of_value(value),
        Fact::LoopStarted { items } => items.iter().map(of_value).sum(),
        Fact::Started(start) => {
            of_value(&start.input) + start.scope.values().map(of_value).sum::<usize>()
        }
        Fact::Prompted(text) | Fact::RepairAsked(text) => text.len(),
        Fact::ToolsOffered(tools) => tools.iter().map(|tool| of_value(&tool.parameters)).sum(),
        Fact::TurnAnswered {
            reply, reasoning, ..
        } => {
            let arguments: usize = reply
                .tool_calls
                .iter()
                .map(|call| call.arguments.len())
                .sum();
            let native = reply
                .native
                .as_ref()
                .map_or(0, |native| of_value(&native.turn));
            reply.text.len() + reasoning.as_ref().map_or(0, String::len) + arguments + native
        }
        Fact::CallProposed(proposal) => of_value(&proposal.args),
        Fact::CallEnded(ending) => match &**ending {
            Ending::Succeeded(result) | Ending::Reused(result) | Ending::Scripted(result) => {
                of_value(result)
            }
            Ending::Failed { failure, .. } | Ending::Denied { failure, .. } => {
                failure.message.len()
            }
        },
        Fact::WaitOpened(question) => question.message.len(),
        Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
            failure.message.len()
        }
        _ => 0,
    }
}

pub(crate) fn of_value(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => SCALAR_BYTES + items.iter().map(of_value).sum::<usize>(),
        Value::Object(map) => {
            SCALAR_BYTES
                + map
                    .iter()
                    .map(|(key, value)| key.len() + of_value(value))
                    .sum::<usize>()
        }
        _ => SCALAR_BYTES,
    }
}
