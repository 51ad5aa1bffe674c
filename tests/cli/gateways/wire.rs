//! One scripted turn, as each provider would put it on the wire: whole, or as a stream.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

/// What each provider's reasoning is signed with. It is base 64, as Gemini's must be.
pub(crate) const SIGNATURE: &str = "c2lnbmVk";

/// Each has used 100 tokens of input, 40 of them cached, and 10 of output, 6 of them reasoning.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Turn {
    Says(&'static str),
    /// Reasons, and then calls `lookup` with each of these arguments.
    Calls(&'static [&'static str]),
    /// Says this, and ends with this word of the provider's.
    Ends(&'static str, &'static str),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wire {
    pub provider: &'static str,
    pub streams: bool,
}

impl Wire {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let providers = ["openai", "openai_compatible", "anthropic", "gemini"].into_iter();
        providers.flat_map(|provider| [false, true].map(|streams| Self { provider, streams }))
    }

    pub(crate) fn reply(self, turn: Turn) -> ResponseTemplate {
        let (whole, events) = self.forms(turn);
        if self.streams {
            stream(&events)
        } else {
            ResponseTemplate::new(200).set_body_json(whole)
        }
    }

    pub(crate) fn forms(self, turn: Turn) -> (Value, Vec<Value>) {
        let (text, calls, ending) = match turn {
            Turn::Says(text) => (text, &[][..], None),
            Turn::Calls(calls) => ("", calls, None),
            Turn::Ends(text, word) => (text, &[][..], Some(word)),
        };
        match self.provider {
            "openai" => responses(text, calls, ending),
            "anthropic" => messages(text, calls, ending),
            "gemini" => gemini(text, calls, ending),
            _ => chat(text, calls, ending),
        }
    }
}

pub(crate) fn stream(events: &[Value]) -> ResponseTemplate {
    let body: String = events
        .iter()
        .map(|event| format!(": keep-alive\r\ndata: {event}\r\n\r\n"))
        .collect();
    ResponseTemplate::new(200).set_body_raw(body, "text/event-stream")
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.len() / 2).into()
}

fn parsed(arguments: &str) -> Value {
    serde_json::from_str(arguments).unwrap()
}

fn chat(text: &str, calls: &[&str], ending: Option<&str>) -> (Value, Vec<Value>) {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10,
        "prompt_tokens_details": {"cached_tokens": 40}, "completion_tokens_details": {"reasoning_tokens": 6}});
    let finish = ending.unwrap_or(if calls.is_empty() {
        "stop"
    } else {
        "tool_calls"
    });
    let call = |index: usize, arguments: &str| json!({"index": index, "id": format!("c{index}"), "type": "function", "function": {"name": "lookup", "arguments": arguments}});
    let mut message = json!({"role": "assistant", "content": text});
    let mut deltas = Vec::from(halves(text).map(|half| json!({"content": half})));
    if !calls.is_empty() {
        message["reasoning_details"] =
            json!([{"type": "reasoning.encrypted", "index": 0, "data": SIGNATURE}]);
        message["tool_calls"] = calls
            .iter()
            .enumerate()
            .map(|(index, arguments)| call(index, arguments))
            .collect();
        deltas.push(json!({"reasoning_details": message["reasoning_details"]}));
        for half in 0..2 {
            deltas.extend(calls.iter().enumerate().map(|(index, arguments)| match half {
                0 => json!({"tool_calls": [call(index, halves(arguments)[0])]}),
                _ => json!({"tool_calls": [{"index": index, "function": {"arguments": halves(arguments)[1]}}]}),
            }));
        }
    }
    let chunks = deltas.into_iter().map(
        |delta| json!({"model": "stub-001", "choices": [{"delta": delta, "finish_reason": null}]}),
    );
    let last = [
        json!({"choices": [{"delta": {}, "finish_reason": finish}]}),
        json!({"choices": [], "usage": usage}),
    ];
    (
        json!({"model": "stub-001", "choices": [{"message": message, "finish_reason": finish}], "usage": usage}),
        chunks.chain(last).collect(),
    )
}

fn responses(text: &str, calls: &[&str], ending: Option<&str>) -> (Value, Vec<Value>) {
    let said = |part: Value, phase| json!({"type": "message", "id": "m", "role": "assistant", "status": "completed", "phase": phase, "content": [part]});
    let words = |text| json!({"type": "output_text", "text": text, "annotations": []});
    let mut output = vec![said(words("Let me see."), "commentary")];
    output.extend((!calls.is_empty()).then(
        || json!({"type": "reasoning", "id": "r", "summary": [], "encrypted_content": SIGNATURE}),
    ));
    output.extend(calls.iter().enumerate().map(|(index, arguments)| {
        json!({"type": "function_call", "call_id": format!("c{index}"), "name": "lookup", "arguments": arguments})
    }));
    let part = if ending == Some("refusal") {
        json!({"type": "refusal", "refusal": text})
    } else {
        words(text)
    };
    output.extend(calls.is_empty().then(|| said(part, "final_answer")));
    let (status, reason) = match ending {
        None | Some("refusal") => ("completed", None),
        Some(status @ ("cancelled" | "queued")) => (status, None),
        reason => ("incomplete", reason),
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 10,
        "input_tokens_details": {"cached_tokens": 40}, "output_tokens_details": {"reasoning_tokens": 6}});
    let whole = json!({"model": "stub-001", "status": status, "error": null, "incomplete_details": {"reason": reason}, "output": output, "usage": usage});
    let mut events = Vec::from(
        halves(text).map(|half| json!({"type": "response.output_text.delta", "delta": half})),
    );
    events.extend(
        output
            .iter()
            .map(|item| json!({"type": "response.output_item.done", "item": item})),
    );
    events.push(
        json!({"type": if reason.is_some() { "response.incomplete" } else { "response.completed" }, "response": whole}),
    );
    (whole, events)
}

fn messages(text: &str, calls: &[&str], ending: Option<&str>) -> (Value, Vec<Value>) {
    let stop = ending.unwrap_or(if calls.is_empty() {
        "end_turn"
    } else {
        "tool_use"
    });
    let mut blocks = vec![match calls {
        [] => (
            json!({"type": "text", "text": text}),
            json!({"type": "text", "text": ""}),
            halves(text).map(|half| json!({"type": "text_delta", "text": half})),
        ),
        _ => (
            json!({"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE}),
            json!({"type": "thinking", "thinking": "", "signature": ""}),
            [
                json!({"type": "thinking_delta", "thinking": "Hm."}),
                json!({"type": "signature_delta", "signature": SIGNATURE}),
            ],
        ),
    }];
    blocks.extend(calls.iter().enumerate().map(|(index, arguments)| {
        let call = |input| json!({"type": "tool_use", "id": format!("c{index}"), "name": "lookup", "input": input});
        (
            call(parsed(arguments)),
            call(json!({})),
            halves(arguments).map(|half| json!({"type": "input_json_delta", "partial_json": half})),
        )
    }));
    let usage = |output| json!({"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": output, "output_tokens_details": {"thinking_tokens": 6}});
    let start = json!({"model": "stub-001", "content": [], "stop_reason": null, "usage": usage(1)});
    let mut events = vec![
        json!({"type": "message_start", "message": start}),
        json!({"type": "ping"}),
    ];
    for (index, (_, empty, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        events.extend(
            deltas.iter().map(
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta}),
            ),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"input_tokens": null, "output_tokens": 10}}));
    events.push(json!({"type": "message_stop"}));
    let content: Value = blocks.into_iter().map(|(block, ..)| block).collect();
    (
        json!({"model": "stub-001", "content": content, "stop_reason": stop, "usage": usage(10)}),
        events,
    )
}

fn gemini(text: &str, calls: &[&str], ending: Option<&str>) -> (Value, Vec<Value>) {
    let mut parts = vec![json!({"text": "Hm.", "thought": true})];
    parts.extend(
        halves(text)
            .into_iter()
            .filter(|_| calls.is_empty())
            .map(|half| json!({"text": half})),
    );
    parts.extend(
        calls.iter().map(
            |arguments| json!({"functionCall": {"name": "lookup", "args": parsed(arguments)}}),
        ),
    );
    if !calls.is_empty() {
        parts[1]["thoughtSignature"] = SIGNATURE.into();
    }
    let usage = json!({"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 4, "thoughtsTokenCount": 6});
    let token = ending
        .filter(|word| *word == "CONTINUATION")
        .map(|_| SIGNATURE);
    let last = |parts: &[Value]| {
        let candidate = json!({"content": {"role": "model", "parts": parts}, "finishReason": ending.unwrap_or("STOP"), "continuationToken": token});
        json!({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "stub-001"})
    };
    let chunks = parts
        .iter()
        .map(|part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]}));
    (last(&parts), chunks.chain([last(&[])]).collect())
}
