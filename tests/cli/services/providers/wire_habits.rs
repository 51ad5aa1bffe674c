//! Chunked content, cut characters, compression and rate limits.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{answer_with_usage, error};
use crate::gateways::wire::{SIGNATURE, Turn, Wire, stream};
use crate::gateways::{FLOW, OK, PLAIN};
use crate::support::{Project, completion, says};

const STREAMING: Wire = Wire {
    provider: "openai_compatible",
    streams: true,
};
const PROMPT: &str = "steps: {a: {prompt: Count.}}";

fn deltas(deltas: &[Value]) -> ResponseTemplate {
    let mut events: Vec<_> = deltas
        .iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}))
        .collect();
    events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    stream(&events)
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn thought(words: &str) -> Value {
    json!({"type": "thinking", "thinking": [text(words)]})
}

fn text_of(reply: ResponseTemplate) -> Value {
    let project = Project::on(PLAIN, "retries: 0");
    project.write("workflows/flow.yaml", PROMPT);
    project.replies([reply]);
    project.run()["steps"]["a"]["output"]["text"].take()
}

#[test]
fn content_is_the_same_however_it_is_cut_into_text_and_lists() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..8 {
        let mut pieces = Vec::new();
        for word in ["One ", "two ", "three ", "four"] {
            let content = match random.u8(..4) {
                0 => json!(word),
                1 => json!([text(word)]),
                2 => json!([thought("hm"), text(word)]),
                _ => json!([text(word), {"type": "reference", "reference_ids": [1]}]),
            };
            pieces.push(json!({"content": content}));
            pieces.push(json!({"content": if random.bool() { json!([]) } else { json!("") }}));
        }
        assert_eq!(text_of(deltas(&pieces)), "One two three four");
    }

    let plain = completion(
        json!({"content": [thought("hm"), text("One "), text("two")]}),
        "stop",
    );
    assert_eq!(text_of(plain), "One two");
}

#[test]
fn mistrals_thoughts_go_back_to_it_with_its_calls() {
    let project = Project::on(STREAMING, "");
    project.skill("required_capabilities: [lookup]");
    let call = json!({"index": 0, "id": "c", "function": {"name": "lookup", "arguments": r#"{"id": "a"}"#}});
    let thinking = [
        json!({"content": [thought("I should ")]}),
        json!({"content": [thought("look.")], "tool_calls": [call]}),
    ];
    project.replies([deltas(&thinking), says(OK)]);

    project.keyed("run flow").exits(0);
    assert_eq!(
        project.model.requests()[1]["messages"][2]["content"],
        json!([thought("I should look.")])
    );
}

#[test]
fn half_a_character_is_joined_to_its_other_half_or_else_replaced() {
    let streamed = |pieces: &[&str]| {
        let mut body = String::new();
        for piece in pieces {
            body += &format!(
                "data: {{\"choices\": [{{\"delta\": {{\"content\": \"{piece}\"}}}}]}}\n\n"
            );
        }
        ResponseTemplate::new(200).set_body_raw(body + "data: [DONE]\n\n", "text/event-stream")
    };
    assert_eq!(text_of(streamed(&[r"a\ud83d", r"\ude00b"])), "a😀b");
    assert_eq!(
        text_of(streamed(&[r"a\ud83d", "b", r"c\ud83d"])),
        "a\u{fffd}bc\u{fffd}"
    );

    let plain = r#"{"choices": [{"message": {"content": "a\ud83d"}, "finish_reason": "stop"}]}"#;
    assert_eq!(
        text_of(ResponseTemplate::new(200).set_body_raw(plain, "application/json")),
        "a\u{fffd}"
    );
}

/// Returns a zlib stream of one stored block, which is what HTTP calls `deflate`.
fn deflated(text: &str) -> Vec<u8> {
    let length = u16::try_from(text.len()).unwrap();
    let mut low = 1_u32;
    let mut high = 0_u32;
    for byte in text.bytes() {
        low = (low + u32::from(byte)) % 65_521;
        high = (high + low) % 65_521;
    }
    let checksum = ((high << 16) | low).to_be_bytes();
    [
        &[0x78, 0x01, 0x01][..],
        &length.to_le_bytes(),
        &(!length).to_le_bytes(),
        text.as_bytes(),
        &checksum,
    ]
    .concat()
}

#[test]
fn a_stream_is_asked_for_uncompressed_and_read_either_way() {
    let project = Project::on(STREAMING, "retries: 0");
    let body: String = STREAMING
        .forms(Turn::Says(OK))
        .1
        .iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect();
    let reply = ResponseTemplate::new(200).set_body_raw(deflated(&body), "text/event-stream");
    project.replies([reply.insert_header("content-encoding", "deflate")]);

    project.keyed("run flow").exits(0);
    assert_eq!(
        project.model.received()[0].headers["accept-encoding"],
        "identity"
    );
}

#[test]
fn reasoning_is_counted_once_wherever_the_provider_puts_it() {
    let details = json!({"reasoning_tokens": 490});
    for usage in [
        json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 600}),
        json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 600, "completion_tokens_details": details}),
        json!({"prompt_tokens": 100, "completion_tokens": 500, "total_tokens": 600, "completion_tokens_details": details}),
        json!({"prompt_tokens": 100, "completion_tokens": 500, "total_tokens": 0, "completion_tokens_details": details}),
    ] {
        let project = Project::on(PLAIN, "price: {input: 0, output: 2}");
        project.replies([answer_with_usage(usage)]);

        let counted = project.run()["usage"].take();
        assert_eq!(
            [&counted["output_tokens"], &counted["reasoning_tokens"]],
            [500, 490]
        );
        assert_eq!(counted["cost_usd"], 0.001);
    }
}

#[test]
fn encrypted_reasoning_is_kept_from_whichever_event_has_it() {
    let wire = Wire {
        provider: "openai",
        streams: true,
    };
    for lacking in [
        &["response.output_item.done"][..],
        &["response.completed"],
        &["response.output_item.done", "response.completed"],
    ] {
        let mut events = wire.forms(Turn::Calls(&[r#"{"id": "a"}"#])).1;
        for event in &mut events {
            if lacking.iter().any(|kind| event["type"] == *kind) {
                *event = event
                    .to_string()
                    .replace(&format!("\"{SIGNATURE}\""), "null")
                    .parse()
                    .unwrap();
            }
        }
        let project = Project::on(wire, "");
        project.skill("required_capabilities: [lookup]");
        project.replies([stream(&events), wire.reply(Turn::Says(OK))]);
        project.keyed("run flow").exits(0);

        // An item that has lost its content would be refused, so it is not sent back.
        let sent = project.model.requests()[1]["input"].to_string();
        assert_eq!(sent.contains(SIGNATURE), lacking.len() == 1);
        assert_eq!(sent.contains("\"reasoning\""), lacking.len() == 1);
    }
}

#[test]
fn a_rate_limit_that_names_no_wait_is_retried_unless_there_is_a_quicker_way() {
    let limited = error(429, json!({"message": "Too many requests"}));

    let project = Project::on(PLAIN, "");
    project.replies([limited.clone(), says(OK)]);
    project.keyed("run flow").exits(0).tells("again in 1");

    let project = Project::on(PLAIN, "retries: 0");
    project.replies([limited.clone(), says(OK)]);
    assert!(
        !project
            .keyed("run flow")
            .exits(1)
            .err
            .contains("asks to wait")
    );

    let project = Project::with(FLOW);
    let busy = project.entry(PLAIN, "model: busy, fallback: spare");
    project.models(&format!(
        "default: {busy}, spare: {}",
        project.entry(PLAIN, "")
    ));
    project.replies([limited, says(OK)]);
    project
        .keyed("run flow")
        .exits(0)
        .tells("Asking `spare` instead");
    assert_eq!(project.model.count("busy"), 1);
}
