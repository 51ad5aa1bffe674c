//! Oddities on the wire: chunked content, split characters, charsets, compression and rate limits.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::finish_reasons::{assert_fails, step_result};
use super::{OPENAI, error, ok, streaming};
use crate::gateways::wire::{SIGNATURE, Turn, stream};
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{ECHO_HI, Project, assert_contains, assert_lacks, completion, says};

/// Returns a Chat Completions stream of these deltas, followed by a regular stop.
fn stream_of_deltas(deltas: &[Value]) -> ResponseTemplate {
    let mut events: Vec<_> = deltas
        .iter()
        .map(|delta| json!({"choices": [{"delta": delta}]}))
        .collect();
    events.push(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    stream(&events)
}

fn raw(body: impl Into<Vec<u8>>, content_type: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_raw(body, content_type)
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn thought(words: &str) -> Value {
    json!({"type": "thinking", "thinking": [text(words)]})
}

/// Returns the answer of a prompt that gets this reply.
fn answer_from(reply: ResponseTemplate) -> Value {
    let workflow = indoc! {"
        steps:
          a:
            prompt: Count.
    "};
    let project = Project::with_model(CHAT_COMPLETIONS, "retries: 0");
    project.write_workflow("flow", workflow);
    project.script_replies([reply]);
    project.run_flow()["steps"]["a"]["output"]["text"].take()
}

#[test]
fn content_is_the_same_however_it_is_cut_into_text_and_lists() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..8 {
        let mut deltas = Vec::new();
        for word in ["One ", "two ", "three ", "four"] {
            let content = match random.u8(..4) {
                0 => json!(word),
                1 => json!([text(word)]),
                2 => json!([thought("hm"), text(word)]),
                _ => json!([text(word), {"type": "reference", "reference_ids": [1]}]),
            };
            let empty = if random.bool() { json!([]) } else { json!("") };
            deltas.push(json!({"content": content}));
            deltas.push(json!({"content": empty}));
        }
        assert_eq!(answer_from(stream_of_deltas(&deltas)), "One two three four");
    }

    let message = json!({"content": [thought("hm"), text("One "), text("two")]});
    assert_eq!(answer_from(completion(message, "stop")), "One two");
}

#[test]
fn mistrals_reasoning_goes_back_to_it_with_its_calls() {
    let project = Project::with_model(streaming(CHAT_COMPLETIONS), "");
    project.write_skill("required_capabilities: [lookup]");
    let call = json!({
        "index": 0,
        "id": "c",
        "function": {"name": "lookup", "arguments": r#"{"id": "a"}"#},
    });
    let reasons_and_calls = stream_of_deltas(&[
        json!({"content": [thought("I should ")]}),
        json!({"content": [thought("look.")], "tool_calls": [call]}),
    ]);
    project.script_replies([reasons_and_calls, says(VALID_ANSWER)]);

    project.cli_with_key("run flow").exits(0);

    let sent_back = &project.model.requests()[1]["messages"][2];
    assert_eq!(sent_back["content"], json!([thought("I should look.")]));
}

/// Returns a stream with these pieces of content, whose JSON escapes are sent as they are.
fn stream_of_escaped(pieces: &[&str]) -> ResponseTemplate {
    let mut body = String::new();
    for piece in pieces {
        let event = format!(r#"{{"choices": [{{"delta": {{"content": "{piece}"}}}}]}}"#);
        body += &format!("data: {event}\n\n");
    }
    body += "data: [DONE]\n\n";
    raw(body, "text/event-stream")
}

#[test]
fn half_a_character_is_joined_to_its_other_half_or_else_replaced() {
    let paired = stream_of_escaped(&[r"a\ud83d", r"\ude00b"]);
    assert_eq!(answer_from(paired), "a😀b");

    let unpaired = stream_of_escaped(&[r"a\ud83d", "b", r"c\ud83d"]);
    assert_eq!(answer_from(unpaired), "a\u{fffd}bc\u{fffd}");

    let plain = r#"{"choices": [{"message": {"content": "a\ud83d"}, "finish_reason": "stop"}]}"#;
    assert_eq!(answer_from(raw(plain, "application/json")), "a\u{fffd}");
}

#[test]
fn a_reply_is_decoded_by_its_charset_or_fails() {
    let latin_1 = b"{\"choices\": [{\"message\": {\"content\": \"M\xFCller\"}}]}";
    let step = step_result(
        CHAT_COMPLETIONS,
        raw(latin_1, "application/json; charset=ISO-8859-1"),
    );
    assert_eq!(step["output"]["text"], "Müller");

    assert_fails(
        CHAT_COMPLETIONS,
        raw(latin_1, "application/json"),
        "not UTF-8",
    );

    // A stream of events is UTF-8 by definition.
    let events =
        b"data: {\"choices\": [{\"delta\": {\"content\": \"M\xFCller\"}}]}\n\ndata: [DONE]\n\n";
    assert_fails(
        CHAT_COMPLETIONS,
        raw(events, "text/event-stream; charset=ISO-8859-1"),
        "cannot be read",
    );
}

/// Returns a zlib stream of one stored block, which is what HTTP calls `deflate`.
fn deflate(text: &str) -> Vec<u8> {
    let length = u16::try_from(text.len()).unwrap();

    let mut bytes = vec![0x78, 0x01, 0x01];
    bytes.extend(length.to_le_bytes());
    bytes.extend((!length).to_le_bytes());
    bytes.extend(text.as_bytes());
    bytes.extend(adler32(text).to_be_bytes());
    bytes
}

fn adler32(text: &str) -> u32 {
    let mut low = 1;
    let mut high = 0;
    for byte in text.bytes() {
        low = (low + u32::from(byte)) % 65_521;
        high = (high + low) % 65_521;
    }
    (high << 16) | low
}

#[test]
fn a_stream_is_asked_for_uncompressed_and_read_either_way() {
    let wire = streaming(CHAT_COMPLETIONS);
    let events = wire.events(Turn::Says(VALID_ANSWER));
    let body: String = events
        .iter()
        .map(|event| format!("data: {event}\n\n"))
        .collect();
    let compressed =
        raw(deflate(&body), "text/event-stream").insert_header("content-encoding", "deflate");
    let project = Project::with_model(wire, "retries: 0");
    project.script_replies([compressed]);

    project.cli_with_key("run flow").exits(0);

    assert_eq!(
        project.model.received()[0].headers["accept-encoding"],
        "identity"
    );
}

#[test]
fn reasoning_is_counted_once_wherever_the_provider_puts_it() {
    let only_in_total = json!({
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "total_tokens": 600,
    });
    let beside_completion = json!({
        "prompt_tokens": 100,
        "completion_tokens": 10,
        "total_tokens": 600,
        "completion_tokens_details": {"reasoning_tokens": 490},
    });
    let within_completion = json!({
        "prompt_tokens": 100,
        "completion_tokens": 500,
        "total_tokens": 600,
        "completion_tokens_details": {"reasoning_tokens": 490},
    });
    let mut without_total = within_completion.clone();
    without_total["total_tokens"] = json!(0);

    for reported in [
        only_in_total,
        beside_completion,
        within_completion,
        without_total,
    ] {
        let project = Project::with_model(CHAT_COMPLETIONS, "price: {input: 0, output: 2}");
        project.script_replies([ok(json!({
            "choices": [{"message": {"content": VALID_ANSWER}, "finish_reason": "stop"}],
            "usage": reported,
        }))]);

        let usage = project.run_flow()["usage"].take();

        assert_eq!(usage["output_tokens"], 500);
        assert_eq!(usage["reasoning_tokens"], 490);
        assert_eq!(usage["cost_usd"], 0.001);
    }
}

/// Streams a tool call whose encrypted reasoning is null in events of these types. Returns the
/// input of the next request.
fn input_after_reasoning_is_missing_from(event_types: &[&str]) -> String {
    let wire = streaming(OPENAI);
    let mut events = wire.events(Turn::Calls(&[r#"{"id": "a"}"#]));
    for event in &mut events {
        if event_types.iter().any(|name| event["type"] == *name) {
            let stripped = event
                .to_string()
                .replace(&format!("\"{SIGNATURE}\""), "null");
            *event = stripped.parse().unwrap();
        }
    }
    let project = Project::with_model(wire, "");
    project.write_skill("required_capabilities: [lookup]");
    project.script_replies([stream(&events), wire.reply(Turn::Says(VALID_ANSWER))]);

    project.cli_with_key("run flow").exits(0);
    project.model.requests()[1]["input"].to_string()
}

#[test]
fn encrypted_reasoning_is_kept_from_whichever_event_has_it() {
    let event_types = ["response.output_item.done", "response.completed"];

    for event_type in event_types {
        let input = input_after_reasoning_is_missing_from(&[event_type]);
        assert_contains(&input, SIGNATURE);
        assert_contains(&input, r#""reasoning""#);
    }

    // An item that has lost its content would be refused, so it is not sent back.
    let input = input_after_reasoning_is_missing_from(&event_types);
    assert_lacks(&input, SIGNATURE);
    assert_lacks(&input, r#""reasoning""#);
}

#[test]
fn a_rate_limit_that_names_no_wait_is_retried_unless_there_is_a_quicker_way() {
    let limited_once = [
        error(429, json!({"message": "Too many requests"})),
        says(VALID_ANSWER),
    ];

    let with_retries = Project::with_model(CHAT_COMPLETIONS, "");
    with_retries.script_replies(limited_once.clone());
    with_retries
        .cli_with_key("run flow")
        .exits(0)
        .prints("Retrying `default` in 1");

    let without_retries = Project::with_model(CHAT_COMPLETIONS, "retries: 0");
    without_retries.script_replies(limited_once.clone());
    without_retries
        .cli_with_key("run flow")
        .exits(1)
        .omits("asks to wait");

    let with_fallback = Project::with_workflow(ECHO_HI);
    let busy = with_fallback.model_entry(CHAT_COMPLETIONS, "model: busy, fallback: spare");
    let spare = with_fallback.model_entry(CHAT_COMPLETIONS, "");
    with_fallback.configure_models(&format!("default: {busy}, spare: {spare}"));
    with_fallback.script_replies(limited_once);
    with_fallback
        .cli_with_key("run flow")
        .exits(0)
        .prints("Falling back to `spare`");
    assert_eq!(with_fallback.model.count("busy"), 1);
}
