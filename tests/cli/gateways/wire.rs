//! A scripted turn of a model as each provider sends it, either whole or as a stream.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

/// The signature on each provider's reasoning. It is in base 64, as Gemini's must be.
pub(crate) const SIGNATURE: &str = "c2lnbmVk";

/// What a model does in one turn.
///
/// Each turn uses 100 input tokens, 40 of them cached, and 10 output tokens, 6 of them reasoning.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Turn {
    /// The model says this text, and finishes normally.
    Says(&'static str),
    /// The model reasons, and then calls `lookup` with each of these arguments.
    Calls(&'static [&'static str]),
    /// The model says the first text, and the second is the provider's finish reason.
    Ends(&'static str, &'static str),
}

impl Turn {
    fn text(self) -> &'static str {
        match self {
            Self::Says(text) | Self::Ends(text, _) => text,
            Self::Calls(_) => "",
        }
    }

    /// Returns the arguments of each tool call.
    fn calls(self) -> &'static [&'static str] {
        match self {
            Self::Calls(calls) => calls,
            Self::Says(_) | Self::Ends(..) => &[],
        }
    }

    fn has_calls(self) -> bool {
        !self.calls().is_empty()
    }

    /// Returns the finish reason, if the script sets one.
    fn finish_reason(self) -> Option<&'static str> {
        match self {
            Self::Ends(_, reason) => Some(reason),
            Self::Says(_) | Self::Calls(_) => None,
        }
    }
}

/// A wire format.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wire {
    /// The model's `provider` in `stipule.yaml`.
    pub provider: &'static str,
    /// Whether replies are streams of events.
    pub streams: bool,
}

impl Wire {
    /// Returns a provider's format for replies in one piece.
    pub(crate) const fn whole(provider: &'static str) -> Self {
        Self {
            provider,
            streams: false,
        }
    }

    /// Returns a provider's format for streamed replies.
    pub(crate) const fn streamed(provider: &'static str) -> Self {
        Self {
            provider,
            streams: true,
        }
    }

    /// Returns both formats of every provider.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        ["openai", "openai_compatible", "anthropic", "gemini"]
            .into_iter()
            .flat_map(|provider| [Self::whole(provider), Self::streamed(provider)])
    }

    /// Returns the HTTP response that carries a turn in this format.
    pub(crate) fn reply(self, turn: Turn) -> ResponseTemplate {
        if self.streams {
            stream(&self.events(turn))
        } else {
            ResponseTemplate::new(200).set_body_json(self.body(turn))
        }
    }

    /// Returns the body in which the provider sends a turn in one piece.
    pub(crate) fn body(self, turn: Turn) -> Value {
        match self.provider {
            "openai" => responses::body(turn),
            "anthropic" => messages::body(turn),
            "gemini" => gemini::body(turn),
            _ => chat::body(turn),
        }
    }

    /// Returns the events in which the provider streams a turn.
    pub(crate) fn events(self, turn: Turn) -> Vec<Value> {
        match self.provider {
            "openai" => responses::events(turn),
            "anthropic" => messages::events(turn),
            "gemini" => gemini::events(turn),
            _ => chat::events(turn),
        }
    }
}

/// Returns a response of server-sent events, with a keep-alive comment before each event.
pub(crate) fn stream(events: &[Value]) -> ResponseTemplate {
    let body: String = events
        .iter()
        .map(|event| format!(": keep-alive\r\ndata: {event}\r\n\r\n"))
        .collect();
    ResponseTemplate::new(200).set_body_raw(body, "text/event-stream")
}

/// Splits a text in two, so that a stream has pieces to join.
fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.len() / 2).into()
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// The Chat Completions API, which `openai_compatible` speaks.
mod chat {
    use super::{SIGNATURE, Turn, Value, halves, json};

    pub(super) fn body(turn: Turn) -> Value {
        let mut message = json!({"role": "assistant", "content": turn.text()});
        if turn.has_calls() {
            let calls = turn.calls().iter().enumerate();
            message["reasoning_details"] = reasoning();
            message["tool_calls"] = calls
                .map(|(index, arguments)| call(index, arguments))
                .collect();
        }
        json!({
            "model": "stub-001",
            "choices": [{"message": message, "finish_reason": finish_reason(turn)}],
            "usage": usage(),
        })
    }

    pub(super) fn events(turn: Turn) -> Vec<Value> {
        let mut events = Vec::new();
        for half in halves(turn.text()) {
            events.push(chunk(json!({"content": half})));
        }
        if turn.has_calls() {
            events.push(chunk(json!({"reasoning_details": reasoning()})));
        }

        // The calls are interleaved: all of them start before any of them ends.
        let mut call_endings = Vec::new();
        for (index, arguments) in turn.calls().iter().enumerate() {
            let [start, rest] = halves(arguments);
            let ending = json!({"index": index, "function": {"arguments": rest}});
            events.push(chunk(json!({"tool_calls": [call(index, start)]})));
            call_endings.push(chunk(json!({"tool_calls": [ending]})));
        }
        events.extend(call_endings);

        events.push(json!({"choices": [{"delta": {}, "finish_reason": finish_reason(turn)}]}));
        events.push(json!({"choices": [], "usage": usage()}));
        events
    }

    fn chunk(delta: Value) -> Value {
        json!({"model": "stub-001", "choices": [{"delta": delta, "finish_reason": null}]})
    }

    fn call(index: usize, arguments: &str) -> Value {
        json!({
            "index": index,
            "id": format!("c{index}"),
            "type": "function",
            "function": {"name": "lookup", "arguments": arguments},
        })
    }

    fn reasoning() -> Value {
        json!([{"type": "reasoning.encrypted", "index": 0, "data": SIGNATURE}])
    }

    fn finish_reason(turn: Turn) -> &'static str {
        let usual = if turn.has_calls() {
            "tool_calls"
        } else {
            "stop"
        };
        turn.finish_reason().unwrap_or(usual)
    }

    fn usage() -> Value {
        json!({
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "prompt_tokens_details": {"cached_tokens": 40},
            "completion_tokens_details": {"reasoning_tokens": 6},
        })
    }
}

/// OpenAI's Responses API.
mod responses {
    use super::{SIGNATURE, Turn, Value, halves, json};

    pub(super) fn body(turn: Turn) -> Value {
        let status = status(turn);
        let reason = match status {
            "incomplete" => turn.finish_reason(),
            _ => None,
        };
        json!({
            "model": "stub-001",
            "status": status,
            "error": null,
            "incomplete_details": {"reason": reason},
            "output": output(turn),
            "usage": {
                "input_tokens": 100,
                "output_tokens": 10,
                "input_tokens_details": {"cached_tokens": 40},
                "output_tokens_details": {"reasoning_tokens": 6},
            },
        })
    }

    pub(super) fn events(turn: Turn) -> Vec<Value> {
        let mut events = Vec::new();
        for half in halves(turn.text()) {
            events.push(json!({"type": "response.output_text.delta", "delta": half}));
        }
        for item in output(turn) {
            events.push(json!({"type": "response.output_item.done", "item": item}));
        }

        let last_type = match status(turn) {
            "incomplete" => "response.incomplete",
            _ => "response.completed",
        };
        events.push(json!({"type": last_type, "response": body(turn)}));
        events
    }

    fn status(turn: Turn) -> &'static str {
        match turn.finish_reason() {
            None | Some("refusal") => "completed",
            Some(status @ ("cancelled" | "queued")) => status,
            Some(_) => "incomplete",
        }
    }

    /// Returns the output items. They start with commentary, which is not part of the answer.
    fn output(turn: Turn) -> Vec<Value> {
        let mut items = vec![message(text_part("Let me see."), "commentary")];

        if !turn.has_calls() {
            let answer = match turn.finish_reason() {
                Some("refusal") => json!({"type": "refusal", "refusal": turn.text()}),
                _ => text_part(turn.text()),
            };
            items.push(message(answer, "final_answer"));
            return items;
        }

        items.push(json!({
            "type": "reasoning",
            "id": "r",
            "summary": [],
            "encrypted_content": SIGNATURE,
        }));
        for (index, arguments) in turn.calls().iter().enumerate() {
            items.push(json!({
                "type": "function_call",
                "call_id": format!("c{index}"),
                "name": "lookup",
                "arguments": arguments,
            }));
        }
        items
    }

    fn message(part: Value, phase: &str) -> Value {
        json!({
            "type": "message",
            "id": "m",
            "role": "assistant",
            "status": "completed",
            "phase": phase,
            "content": [part],
        })
    }

    fn text_part(text: &str) -> Value {
        json!({"type": "output_text", "text": text, "annotations": []})
    }
}

/// Anthropic's Messages API.
mod messages {
    use super::{SIGNATURE, Turn, Value, halves, json, parse_json};

    /// A content block, in one piece and as a stream builds it.
    struct Block {
        whole: Value,
        /// The empty block with which the stream starts.
        start: Value,
        deltas: [Value; 2],
    }

    pub(super) fn body(turn: Turn) -> Value {
        let content: Vec<_> = blocks(turn).into_iter().map(|block| block.whole).collect();
        json!({
            "model": "stub-001",
            "content": content,
            "stop_reason": stop_reason(turn),
            "usage": usage(10),
        })
    }

    pub(super) fn events(turn: Turn) -> Vec<Value> {
        let empty_message = json!({
            "model": "stub-001",
            "content": [],
            "stop_reason": null,
            "usage": usage(1),
        });
        let mut events = vec![
            json!({"type": "message_start", "message": empty_message}),
            json!({"type": "ping"}),
        ];

        for (index, block) in blocks(turn).into_iter().enumerate() {
            events.push(json!({
                "type": "content_block_start",
                "index": index,
                "content_block": block.start,
            }));
            for delta in block.deltas {
                events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
            }
            events.push(json!({"type": "content_block_stop", "index": index}));
        }

        events.push(json!({
            "type": "message_delta",
            "delta": {"stop_reason": stop_reason(turn)},
            "usage": {"input_tokens": null, "output_tokens": 10},
        }));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn blocks(turn: Turn) -> Vec<Block> {
        if !turn.has_calls() {
            return vec![text_block(turn.text())];
        }
        let mut blocks = vec![thinking_block()];
        for (index, arguments) in turn.calls().iter().enumerate() {
            blocks.push(tool_use_block(index, arguments));
        }
        blocks
    }

    fn text_block(text: &str) -> Block {
        Block {
            whole: json!({"type": "text", "text": text}),
            start: json!({"type": "text", "text": ""}),
            deltas: halves(text).map(|half| json!({"type": "text_delta", "text": half})),
        }
    }

    fn thinking_block() -> Block {
        Block {
            whole: json!({"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}),
            start: json!({"type": "thinking", "thinking": "", "signature": ""}),
            deltas: [
                json!({"type": "thinking_delta", "thinking": "Hm."}),
                json!({"type": "signature_delta", "signature": SIGNATURE}),
            ],
        }
    }

    fn tool_use_block(index: usize, arguments: &str) -> Block {
        let id = format!("c{index}");
        let call = |input| json!({"type": "tool_use", "id": id, "name": "lookup", "input": input});
        let delta = |half| json!({"type": "input_json_delta", "partial_json": half});
        Block {
            whole: call(parse_json(arguments)),
            start: call(json!({})),
            deltas: halves(arguments).map(delta),
        }
    }

    fn stop_reason(turn: Turn) -> &'static str {
        let usual = if turn.has_calls() {
            "tool_use"
        } else {
            "end_turn"
        };
        turn.finish_reason().unwrap_or(usual)
    }

    fn usage(output_tokens: u32) -> Value {
        json!({
            "input_tokens": 60,
            "cache_read_input_tokens": 40,
            "output_tokens": output_tokens,
            "output_tokens_details": {"thinking_tokens": 6},
        })
    }
}

/// Google's Gemini API.
mod gemini {
    use super::{SIGNATURE, Turn, Value, halves, json, parse_json};

    pub(super) fn body(turn: Turn) -> Value {
        final_response(turn, &parts(turn))
    }

    pub(super) fn events(turn: Turn) -> Vec<Value> {
        let mut events = Vec::new();
        for part in parts(turn) {
            events.push(json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}));
        }
        events.push(final_response(turn, &[]));
        events
    }

    fn parts(turn: Turn) -> Vec<Value> {
        let mut parts = vec![json!({"text": "Hm.", "thought": true})];

        if !turn.has_calls() {
            for half in halves(turn.text()) {
                parts.push(json!({"text": half}));
            }
        }
        for (index, arguments) in turn.calls().iter().enumerate() {
            let mut part =
                json!({"functionCall": {"name": "lookup", "args": parse_json(arguments)}});
            // Gemini signs only the first call of a turn.
            if index == 0 {
                part["thoughtSignature"] = json!(SIGNATURE);
            }
            parts.push(part);
        }
        parts
    }

    /// Returns the response that has the finish reason and the usage, with these parts.
    fn final_response(turn: Turn, parts: &[Value]) -> Value {
        let finish_reason = turn.finish_reason().unwrap_or("STOP");
        let continuation_token = match finish_reason {
            "CONTINUATION" => Some(SIGNATURE),
            _ => None,
        };
        json!({
            "candidates": [{
                "content": {"role": "model", "parts": parts},
                "finishReason": finish_reason,
                "continuationToken": continuation_token,
            }],
            "usageMetadata": {
                "promptTokenCount": 100,
                "cachedContentTokenCount": 40,
                "candidatesTokenCount": 4,
                "thoughtsTokenCount": 6,
            },
            "modelVersion": "stub-001",
        })
    }
}
