//! Why a reply has ended, and whether that makes it a complete answer.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{CLAUDE, GEMINI, OPENAI, ok};
use crate::gateways::wire::{Turn, Wire, stream};
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{Project, assert_contains, completion, says};

/// Runs a prompt that gets this reply and no repair, and returns the result of its step.
pub(super) fn step_result(wire: Wire, reply: ResponseTemplate) -> Value {
    let workflow = indoc! {"
        steps:
          a:
            prompt: Count.
            repairs: 0
    "};
    let project = Project::with_model(wire, "retries: 0");
    project.write_workflow("flow", workflow);
    project.script_replies([reply]);
    project.run_flow()["steps"]["a"].take()
}

/// Asserts that a prompt that gets this reply fails with this message.
#[track_caller]
pub(super) fn assert_fails(wire: Wire, reply: ResponseTemplate, message: &str) {
    let step = step_result(wire, reply);
    assert_contains(&step["error"].to_string(), message);
}

#[test]
fn only_a_known_finish_reason_makes_an_answer_complete() {
    for reason in ["eos", "eos_token", "end_turn", "stop_sequence", "STOP", ""] {
        let step = step_result(
            CHAT_COMPLETIONS,
            CHAT_COMPLETIONS.reply(Turn::Ends("12", reason)),
        );
        assert_eq!(step["output"]["text"], "12", "{reason}");
    }

    for wire in [CHAT_COMPLETIONS, CLAUDE, GEMINI] {
        let ending_in = |reason| wire.reply(Turn::Ends("12", reason));

        assert_fails(
            wire,
            ending_in("model_context_window_exceeded"),
            "truncated",
        );
        assert_fails(wire, ending_in("MAX_TOKENS"), "truncated");
        assert_fails(wire, ending_in("sensitive"), "refused");
        assert_fails(
            wire,
            ending_in("content_filter: PROHIBITED_CONTENT"),
            "refused",
        );
        assert_fails(wire, ending_in("network_error"), "stopped early");
        assert_fails(wire, ending_in("tool_calls"), "no call");
        assert_fails(wire, ending_in("out_of_ideas"), "out_of_ideas");
    }
}

#[test]
fn an_openai_response_is_complete_only_if_all_of_it_says_so() {
    let with_field = |pointer: &str, value: &str| {
        let mut body = OPENAI.body(Turn::Says("12"));
        *body.pointer_mut(pointer).unwrap() = value.into();
        ok(body)
    };

    assert_fails(OPENAI, with_field("/status", "expired"), "expired");
    assert_fails(
        OPENAI,
        with_field("/incomplete_details/reason", "max_output_tokens"),
        "truncated",
    );
    assert_fails(
        OPENAI,
        with_field("/output/1/status", "incomplete"),
        "truncated",
    );
    assert_fails(
        OPENAI,
        with_field("/output/0/type", "custom_tool_call"),
        "custom_tool_call",
    );
}

#[test]
fn a_later_stop_does_not_hide_that_a_stream_was_cut_off() {
    for wire in Wire::all().filter(|wire| wire.streams) {
        let mut events = wire.events(Turn::Ends("12", "max_tokens"));
        let complete = wire.events(Turn::Says(""));
        let closing_events = &complete[complete.len() - 2..];
        events.extend_from_slice(closing_events);

        assert_fails(wire, stream(&events), "truncated");
    }
}

#[test]
fn the_older_function_call_is_a_tool_call() {
    fn function_call(name: &str, arguments: &str) -> Value {
        json!({"function_call": {"name": name, "arguments": arguments}})
    }
    let plain = completion(function_call("lookup", r#"{"id": "a"}"#), "function_call");
    let first_half = function_call("lookup", r#"{"id": "#);
    let second_half = function_call("", r#""a"}"#);
    let streamed = stream(&[
        json!({"choices": [{"delta": first_half}]}),
        json!({"choices": [{"delta": second_half, "finish_reason": "function_call"}]}),
    ]);

    for reply in [plain, streamed] {
        let project = Project::with_model(CHAT_COMPLETIONS, "");
        project.write_skill("required_capabilities: [lookup]");
        project.script_replies([reply, says(VALID_ANSWER)]);

        project.cli_with_key("run flow").exits(0);

        assert_eq!(
            project.first_decision()["calls"][0]["result"],
            json!({"id": "a"})
        );
    }
}
