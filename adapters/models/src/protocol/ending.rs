//! The words with which servers say why a reply has ended.
//!
//! A gateway often passes on the word of the provider behind it, so every protocol may bring any of
//! them.

use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::gateway::{Finish, GatewayError};

/// The order is that of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Unsaid,
    Complete,
    Calls,
    Unknown,
    CutOff,
    Failed,
    Refused,
}

impl Ending {
    pub(super) fn of(reason: &Value) -> Self {
        // Gemini's compatible endpoint adds a detail after a colon.
        let reason = json::to_text(reason).to_ascii_lowercase();
        let word = reason.split(':').next().unwrap_or_default();

        match word.trim() {
            "" | "null" | "none" | "finish_reason_unspecified" => Self::Unsaid,
            "stop" | "stop_sequence" | "stop_criteria_met" | "eos" | "eos_token" | "end"
            | "end_turn" | "endoftext" => Self::Complete,
            "complete" | "completed" | "finish" | "finished" | "normal" => Self::Complete,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::Calls,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" | "token_limit"
            | "incomplete" => Self::CutOff,
            "model_context_window_exceeded" | "context_length_exceeded" => Self::CutOff,
            "error"
            | "network_error"
            | "abort"
            | "cancelled"
            | "timeout"
            | "insufficient_system_resource" => Self::Failed,
            "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "refusal"
            | "sensitive" => Self::Refused,
            "safety" | "recitation" | "blocklist" | "prohibited_content" | "spii" => Self::Refused,
            _ => Self::Unknown,
        }
    }
}

/// Only a word that is known to mean so makes a reply complete.
pub(super) fn finish(reason: &Value, has_calls: bool) -> Result<Finish, GatewayError> {
    let word = json::to_text(reason);
    Ok(match Ending::of(reason) {
        Ending::Unsaid | Ending::Complete => Finish::Complete,
        Ending::Calls if has_calls => Finish::Complete,
        // The server has lost the call, and the text is only what led up to it.
        Ending::Calls => Finish::Spoiled(format!("{word}, but no call")),
        Ending::Unknown => Finish::Spoiled(word.into_owned()),
        Ending::CutOff => Finish::CutOff,
        Ending::Failed => {
            return Err(GatewayError::passing(format!(
                "stopped early, with `{word}`"
            )));
        }
        Ending::Refused => Finish::Refused,
    })
}

/// Notes a reason from a stream. Some gateways close every stream with `stop`, which must not hide
/// an earlier `length`.
pub(super) fn note(so_far: &mut Value, reason: Value) {
    if Ending::of(&reason) > Ending::of(so_far) {
        *so_far = reason;
    }
}
