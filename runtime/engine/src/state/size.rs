//! Estimates of how much data a run's log holds, made without encoding it.

use serde_json::Value;

use crate::event::{CallEnding, Fact, HumanRequest};
use crate::gateway::Reply;

/// A run that holds more than this starts no further work, because all of a run is in memory while
/// it is driven.
pub(crate) const MAX_RUN_BYTES: usize = 256 << 20;

/// What a number, a boolean, a null or a pair of brackets counts for.
const SCALAR_BYTES: usize = 8;
const QUOTE_BYTES: usize = 2;

/// Returns the size of the data in a fact. The header's input is counted when the state is made.
pub(super) fn of_fact(fact: &Fact) -> usize {
    match fact {
        Fact::Succeeded(output) | Fact::Kept { output, .. } => of_value(output),
        Fact::LoopStarted { items } => of_values(items),
        Fact::Started(start) => of_value(&start.input) + of_values(start.scope.values()),
        Fact::Prompted(text) | Fact::RepairAsked(text) => text.len(),
        Fact::ToolsOffered(tools) => of_values(tools.iter().map(|tool| &tool.parameters)),
        Fact::TurnAnswered {
            reply, reasoning, ..
        } => of_reply(reply) + reasoning.as_deref().unwrap_or_default().len(),
        Fact::CallProposed(proposal) => of_value(&proposal.args),
        Fact::CallEnded(ending) => of_ending(ending),
        Fact::WaitOpened(request) => of_request(request),
        Fact::EventAwaited { schema, .. } => of_values(schema.as_deref()),
        Fact::EventReceived(event) => of_value(&event.data),
        Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
            failure.message.len()
        }
        _ => 0,
    }
}

fn of_request(request: &HumanRequest) -> usize {
    let mut bytes = request.message.len() + of_values(&request.show);
    if let Some(edit) = &request.edit {
        bytes += of_value(&edit.value) + of_value(&edit.schema);
    }
    bytes
}

fn of_reply(reply: &Reply) -> usize {
    let mut bytes = reply.text.len();
    for call in &reply.tool_calls {
        bytes += call.arguments.len();
    }
    if let Some(native) = &reply.native {
        bytes += of_value(&native.turn);
    }
    bytes
}

fn of_ending(ending: &CallEnding) -> usize {
    match ending {
        CallEnding::Succeeded(result)
        | CallEnding::Reused(result)
        | CallEnding::Scripted(result) => of_value(result),
        CallEnding::Failed { failure, .. } | CallEnding::Denied { failure, .. } => {
            failure.message.len()
        }
    }
}

/// Returns roughly the length of a value as JSON.
pub(crate) fn of_value(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + QUOTE_BYTES,
        Value::Array(items) => SCALAR_BYTES + of_values(items),
        Value::Object(properties) => {
            let mut bytes = SCALAR_BYTES;
            for (name, value) in properties {
                bytes += name.len() + of_value(value);
            }
            bytes
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => SCALAR_BYTES,
    }
}

fn of_values<'v>(values: impl IntoIterator<Item = &'v Value>) -> usize {
    values.into_iter().map(of_value).sum()
}
