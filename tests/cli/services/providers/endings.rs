//! Why a reply has ended, and the charset that it comes in.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::gateways::wire::{Turn, Wire, stream};
use crate::gateways::{OK, PLAIN};
use crate::support::{Project, completion, says};

/// Returns the step that has got this reply.
fn step(wire: Wire, reply: ResponseTemplate) -> Value {
    let project = Project::on(wire, "retries: 0");
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {prompt: Count., repairs: 0}}",
    );
    project.replies([reply]);
    project.run()["steps"]["a"].take()
}

#[track_caller]
fn assert_fails(step: &Value, words: &str) {
    assert!(step["error"].to_string().contains(words), "{words}: {step}");
}

#[test]
fn only_a_known_word_makes_an_answer_complete() {
    for word in ["eos", "eos_token", "end_turn", "stop_sequence", "STOP", ""] {
        assert_eq!(
            step(PLAIN, PLAIN.reply(Turn::Ends("12", word)))["output"]["text"],
            "12",
            "{word}"
        );
    }

    for provider in ["openai_compatible", "anthropic", "gemini"] {
        let wire = Wire {
            provider,
            streams: false,
        };
        for (word, failure) in [
            ("model_context_window_exceeded", "truncated"),
            ("MAX_TOKENS", "truncated"),
            ("sensitive", "refused"),
            ("content_filter: PROHIBITED_CONTENT", "refused"),
            ("network_error", "stopped early"),
            ("tool_calls", "no call"),
            ("out_of_ideas", "out_of_ideas"),
        ] {
            assert_fails(&step(wire, wire.reply(Turn::Ends("12", word))), failure);
        }
    }
}

#[test]
fn a_response_is_complete_only_if_all_of_it_says_so() {
    let wire = Wire {
        provider: "openai",
        streams: false,
    };
    for (pointer, word, failure) in [
        ("/status", "expired", "expired"),
        (
            "/incomplete_details/reason",
            "max_output_tokens",
            "truncated",
        ),
        ("/output/1/status", "incomplete", "truncated"),
        ("/output/0/type", "custom_tool_call", "custom_tool_call"),
    ] {
        let (mut whole, _) = wire.forms(Turn::Says("12"));
        *whole.pointer_mut(pointer).unwrap() = word.into();
        assert_fails(
            &step(wire, ResponseTemplate::new(200).set_body_json(whole)),
            failure,
        );
    }
}

#[test]
fn a_later_stop_does_not_hide_that_a_stream_was_cut_off() {
    for wire in Wire::all().filter(|wire| wire.streams) {
        let (_, mut events) = wire.forms(Turn::Ends("12", "max_tokens"));
        let (_, closing) = wire.forms(Turn::Says(""));
        events.extend_from_slice(&closing[closing.len() - 2..]);
        assert_fails(&step(wire, stream(&events)), "truncated");
    }
}

#[test]
fn the_older_function_call_is_a_call() {
    let call = |name: &str, arguments: &str| json!({"function_call": {"name": name, "arguments": arguments}});
    let streamed = stream(&[
        json!({"choices": [{"delta": call("lookup", r#"{"id": "#)}]}),
        json!({"choices": [{"delta": call("", r#""a"}"#), "finish_reason": "function_call"}]}),
    ]);

    for reply in [
        completion(call("lookup", r#"{"id": "a"}"#), "function_call"),
        streamed,
    ] {
        let project = Project::on(PLAIN, "");
        project.skill("required_capabilities: [lookup]");
        project.replies([reply, says(OK)]);
        project.keyed("run flow").exits(0);
        assert_eq!(project.decision()["calls"][0]["result"], json!({"id": "a"}));
    }
}

#[test]
fn a_reply_is_decoded_by_its_charset_or_fails() {
    let reply =
        |body: &[u8], kind| step(PLAIN, ResponseTemplate::new(200).set_body_raw(body, kind));

    let plain = b"{\"choices\": [{\"message\": {\"content\": \"M\xFCller\"}}]}";
    assert_eq!(
        reply(plain, "application/json; charset=ISO-8859-1")["output"]["text"],
        "Müller"
    );
    assert_fails(&reply(plain, "application/json"), "not UTF-8");

    // A stream of events is UTF-8 by definition.
    let streamed =
        b"data: {\"choices\": [{\"delta\": {\"content\": \"M\xFCller\"}}]}\n\ndata: [DONE]\n\n";
    assert_fails(
        &reply(streamed, "text/event-stream; charset=ISO-8859-1"),
        "cannot be read",
    );
}
