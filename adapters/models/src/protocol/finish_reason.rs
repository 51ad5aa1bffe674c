//! Classifies the words with which servers say why a reply has ended.
//!
//! A gateway often passes on the word of the provider behind it, so every protocol may bring any of
//! them.

use serde_json::Value;
use stipule_engine::gateway::{Finish, GatewayError};
use stipule_source::json;

/// Why a reply has ended. The variants go from the least severe to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FinishReason {
    Missing,
    Complete,
    ToolCalls,
    Unknown,
    CutOff,
    Failed,
    Refused,
}

impl FinishReason {
    pub(super) fn parse(reason: &Value) -> Self {
        // Gemini's compatible endpoint adds a detail after a colon.
        let reason = json::to_text(reason).to_ascii_lowercase();
        let word = reason.split(':').next().unwrap_or_default();

        match word.trim() {
            "" | "null" | "none" | "finish_reason_unspecified" => Self::Missing,
            "stop" | "stop_sequence" | "stop_criteria_met" | "eos" | "eos_token" | "end"
            | "end_turn" | "endoftext" => Self::Complete,
            "complete" | "completed" | "finish" | "finished" | "normal" => Self::Complete,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::ToolCalls,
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

/// Converts a server's finish reason. Only a word that is known to mean so makes a reply complete.
pub(super) fn to_finish(reason: &Value, has_calls: bool) -> Result<Finish, GatewayError> {
    let word = json::to_text(reason);
    match FinishReason::parse(reason) {
        FinishReason::Missing | FinishReason::Complete => Ok(Finish::Complete),
        FinishReason::ToolCalls if has_calls => Ok(Finish::Complete),
        // The server has lost the call, and the text is only what led up to it.
        FinishReason::ToolCalls => Ok(Finish::Withdrawn(format!("{word}, but no call"))),
        FinishReason::Unknown => Ok(Finish::Withdrawn(word.into_owned())),
        FinishReason::CutOff => Ok(Finish::CutOff),
        FinishReason::Failed => Err(GatewayError::passing(format!(
            "stopped early, with `{word}`"
        ))),
        FinishReason::Refused => Ok(Finish::Refused),
    }
}

/// Keeps the more severe of two reasons in a stream. Some gateways close every stream with `stop`,
/// which must not hide an earlier `length`.
pub(super) fn update(current: &mut Value, reason: Value) {
    if FinishReason::parse(&reason) > FinishReason::parse(current) {
        *current = reason;
    }
}
