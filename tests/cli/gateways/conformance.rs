//! What a skill can count on, whichever gateway it runs through.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::wire::{SIGNATURE, Turn, Wire, stream};
use super::{ANTHROPIC, FLOW, GEMINI, KEY, USES_LOOKUP, VALID_ANSWER, error_reply};
use crate::support::{Project, assert_contains, assert_lacks};

/// The way in which a project reaches its model.
#[derive(Clone, Copy, Debug)]
enum Gateway {
    /// The model is a provider's HTTP API.
    Http(Wire),
    /// The model is a program.
    Command,
}

impl Gateway {
    /// Returns every gateway, and prints each as it is reached, so that a failure names it.
    fn all() -> impl Iterator<Item = Self> {
        Wire::all()
            .map(Self::Http)
            .chain([Self::Command])
            .inspect(|gateway| println!("{gateway:?}"))
    }

    /// Creates a project whose model takes these turns.
    fn project(self, turns: &[Turn]) -> Project {
        match self {
            Self::Http(wire) => {
                let project =
                    Project::with_model(wire, "price: {input: 2, output: 10, cache_read: 1}");
                project.script_turns(wire, turns);
                project
            }
            Self::Command => project_with_scripted_command(turns),
        }
    }

    /// Returns the text of the model's request with this index.
    fn request(self, project: &Project, index: usize) -> String {
        match self {
            Self::Http(_) => project.model.requests()[index].to_string(),
            Self::Command => project.read(&format!("requests/{index}")),
        }
    }
}

/// Creates a project whose model is a script that saves each request and prints the next reply.
fn project_with_scripted_command(turns: &[Turn]) -> Project {
    let project = Project::with_workflow(FLOW);
    let script = indoc! {"
        index=$(ls requests | wc -l | tr -d ' ')
        cat > requests/$index
        cat replies/$index
    "};
    project.configure_models(
        "default: {provider: command, unconfined: true, command: [sh, agent.sh]}",
    );
    project.write("agent.sh", script);
    project.write("requests/.keep", "");

    for (index, &turn) in turns.iter().enumerate() {
        project.write(&format!("replies/{index}"), command_reply(turn));
    }
    project
}

fn command_reply(turn: Turn) -> String {
    match turn {
        Turn::Says(text) | Turn::Ends(text, _) => text.to_owned(),
        Turn::Calls(all_arguments) => {
            let calls: Vec<_> = all_arguments
                .iter()
                .map(|arguments| format!(r#"{{"name": "lookup", "arguments": {arguments}}}"#))
                .collect();
            format!(r#"{{"$calls": [{}]}}"#, calls.join(","))
        }
    }
}

#[test]
fn an_answer_and_its_cost_mean_the_same() {
    let usage = json!({
        "model_calls": 1,
        "input_tokens": 100,
        "output_tokens": 10,
        "cache_read_tokens": 40,
        "cache_write_tokens": 0,
        "reasoning_tokens": 6,
        "cost_usd": (60.0 * 2.0 + 40.0 + 10.0 * 10.0) / 1e6,
    });

    for gateway in Gateway::all() {
        let project = gateway.project(&[Turn::Says(VALID_ANSWER)]);

        let run = project.run_flow();

        assert_eq!(run["steps"]["a"]["output"], json!({"text": "ok"}));
        let request = gateway.request(&project, 0);
        assert_contains(&request, "Echo the text.");
        assert_lacks(&request, "temperature");

        match gateway {
            Gateway::Http(_) => {
                let decision = project.first_decision();
                assert_eq!(run["usage"], usage);
                assert_eq!(run["usage_by_step"]["a"], usage);
                assert_eq!(decision["turns"][0]["usage"], usage);
                assert_eq!(decision["model"]["answered"], "stub-001");
            }
            Gateway::Command => assert_eq!(run["usage"]["cost_usd"], Value::Null),
        }
    }
}

#[test]
fn tools_are_called_and_reasoning_goes_back_untouched() {
    let valid_and_invalid_call = Turn::Calls(&[r#"{"id": "first"}"#, r#"{"id": 2}"#]);

    for gateway in Gateway::all() {
        let project = gateway.project(&[valid_and_invalid_call, Turn::Says(VALID_ANSWER)]);
        project.write_skill(USES_LOOKUP);

        assert_eq!(project.run_flow()["status"], "succeeded");

        let calls = &project.first_decision()["calls"];
        assert_eq!(calls[0]["result"], json!({"id": "first"}));
        assert_eq!(calls[1]["outcome"], "not_sent");
        assert_contains(&gateway.request(&project, 0), "Looks up.");

        let follow_up = gateway.request(&project, 1);
        let expected_signatures = match gateway {
            Gateway::Http(_) => 1,
            Gateway::Command => 0,
        };
        assert_contains(&follow_up, "the arguments do not match");
        assert_eq!(follow_up.matches(SIGNATURE).count(), expected_signatures);
    }
}

#[test]
fn an_answer_is_validated_against_the_original_schema_and_repaired() {
    let schema =
        "{type: object, required: [text], properties: {text: {type: string, maxLength: 2}}}";
    let turns = [
        Turn::Says(""),
        Turn::Says(r#"{"text": "too long"}"#),
        Turn::Says(VALID_ANSWER),
    ];

    for gateway in Gateway::all() {
        let project = gateway.project(&turns);
        project.set_output_schema(schema);

        let run = project.run_flow();

        assert_eq!(run["steps"]["a"]["output"], json!({"text": "ok"}));
        assert_contains(&gateway.request(&project, 2), "longer than 2");
    }
}

#[test]
fn a_schema_that_no_provider_can_express_is_left_to_instructions_and_validation() {
    for gateway in Gateway::all() {
        let project = gateway.project(&[Turn::Says("[1, 2]"), Turn::Says(r#"[1, "a"]"#)]);
        project.set_output_schema("{type: array, prefixItems: [{type: integer}, {type: string}]}");

        let run = project.run_flow();

        assert_eq!(run["steps"]["a"]["output"], json!([1, "a"]));
        // The instructions have the schema. So does `response_format`, which takes it as written.
        let request = gateway.request(&project, 0);
        let copies = if request.contains("response_format") {
            2
        } else {
            1
        };
        assert_eq!(request.matches("prefixItems").count(), copies);
    }
}

/// Asserts the kind of error, if any, of a run whose valid answer has this finish reason.
#[track_caller]
fn assert_error_kind(provider: &'static str, finish_reason: &'static str, kind: Option<&str>) {
    for wire in [Wire::whole(provider), Wire::streamed(provider)] {
        let project = Project::with_model(wire, "retries: 0");
        project.script_turns(wire, &[Turn::Ends(VALID_ANSWER, finish_reason)]);

        let run = project.run_flow();

        assert_eq!(run["error"]["kind"].as_str(), kind, "{wire:?}");
    }
}

#[test]
fn the_finish_reasons_of_chat_completions_are_told_apart() {
    let provider = "openai_compatible";

    assert_error_kind(provider, "length", Some("truncated"));
    assert_error_kind(provider, "content_filter", Some("refused"));
    assert_error_kind(provider, "error", Some("provider"));
    assert_error_kind(provider, "eos", None);
}

#[test]
fn the_finish_reasons_of_openai_are_told_apart() {
    let provider = "openai";

    assert_error_kind(provider, "max_output_tokens", Some("truncated"));
    assert_error_kind(provider, "reasoning_deadline_exceeded", Some("truncated"));
    assert_error_kind(provider, "content_filter", Some("refused"));
    assert_error_kind(provider, "refusal", Some("refused"));
    assert_error_kind(provider, "cancelled", Some("provider"));
}

#[test]
fn the_finish_reasons_of_anthropic_are_told_apart() {
    let provider = "anthropic";

    assert_error_kind(provider, "max_tokens", Some("truncated"));
    assert_error_kind(provider, "model_context_window_exceeded", Some("truncated"));
    assert_error_kind(provider, "pause_turn", Some("limit"));
    assert_error_kind(provider, "refusal", Some("refused"));
    assert_error_kind(
        provider,
        "schema_enforcement_failed",
        Some("invalid_output"),
    );
    assert_error_kind(provider, "stop_sequence", None);
}

#[test]
fn the_finish_reasons_of_gemini_are_told_apart() {
    let provider = "gemini";

    assert_error_kind(provider, "MAX_TOKENS", Some("truncated"));
    assert_error_kind(provider, "SAFETY", Some("refused"));
    assert_error_kind(provider, "RECITATION", Some("refused"));
    assert_error_kind(provider, "MALFORMED_FUNCTION_CALL", Some("invalid_output"));
    assert_error_kind(provider, "OTHER", Some("invalid_output"));
}

#[test]
fn a_paused_turn_is_continued_and_a_malformed_one_is_paid_for_and_requested_again() {
    struct FinishReasons {
        wire: Wire,
        paused: &'static str,
        malformed: &'static str,
    }
    let providers = [
        FinishReasons {
            wire: ANTHROPIC,
            paused: "pause_turn",
            malformed: "schema_enforcement_failed",
        },
        FinishReasons {
            wire: GEMINI,
            paused: "CONTINUATION",
            malformed: "MALFORMED_RESPONSE",
        },
    ];
    let (start, rest) = VALID_ANSWER.split_at(5);

    for FinishReasons {
        wire,
        paused,
        malformed,
    } in providers
    {
        let project = Project::with_model(wire, "");
        let turns = [
            Turn::Ends("SPOILED", malformed),
            Turn::Ends(start, paused),
            Turn::Says(rest),
        ];
        project.script_turns(wire, &turns);

        let run = project.run_flow();

        assert_eq!(run["steps"]["a"]["output"]["text"], "ok");
        assert_eq!(run["usage"]["model_calls"], 3);
        let requests = project.model.requests();
        assert_eq!(requests[1], requests[0]);
        assert_ne!(requests[2], requests[1]);
    }
}

/// Returns whether an event of any provider says that the answer is complete.
fn is_finish_event(event: &Value) -> bool {
    let text = event.to_string();
    let markers = [r#""stop""#, r#"completed","response"#, "end_turn", "STOP"];
    markers.iter().any(|marker| text.contains(marker))
}

#[test]
fn a_stream_that_is_cut_short_is_never_accepted() {
    for wire in Wire::all().filter(|wire| wire.streams) {
        let project = Project::with_model(wire, "retries: 0");
        let events = wire.events(Turn::Says(VALID_ANSWER));

        let finish_index = events.iter().position(is_finish_event).unwrap();
        project.script_replies([stream(&events[..finish_index])]);
        project
            .cli_with_key("run flow")
            .exits(1)
            .prints("its stream ended before the answer did");

        let overloaded = json!({
            "type": "error",
            "error": {"type": "overloaded_error", "message": "Overloaded"},
        });
        project.script_replies([stream(&[events[0].clone(), overloaded])]);
        project
            .cli_with_key("run flow")
            .exits(1)
            .prints("answered with an error: Overloaded; try again later");
    }
}

#[test]
fn a_stream_that_is_cut_short_is_retried() {
    let wire = Wire::streamed("anthropic");
    let project = Project::with_model(wire, "");
    let cut_short = stream(&wire.events(Turn::Says("half"))[..4]);
    project.script_replies([cut_short, wire.reply(Turn::Says(VALID_ANSWER))]);

    let run = project.run_flow();

    assert_eq!(run["steps"]["a"]["output"], json!({"text": "ok"}));
}

#[test]
fn errors_keep_the_providers_words_and_never_the_key() {
    let html = "<html><head><title>Bad gateway</title><style>p {}</style></head>\
                <body><p>nginx</p></body></html>";

    for wire in Wire::all() {
        let project = Project::with_model(wire, "retries: 0");
        let fail_with = |reply| {
            project.script_replies([reply]);
            project.cli_with_key("run flow").exits(1).omits(KEY)
        };

        let quoted_key = error_reply(401, json!({"message": format!("bad key {KEY}")}));
        fail_with(quoted_key).prints("bad key [redacted]; check the API key in `KEY`");

        let invalid_key = json!({"message": "No.", "details": [{"reason": "API_KEY_INVALID"}]});
        fail_with(error_reply(400, invalid_key)).prints("No; check the API key");

        let filtered = error_reply(
            400,
            json!({"code": "content_filter", "message": "Filtered"}),
        );
        fail_with(filtered).prints("error[refused]");

        let unknown_model = error_reply(404, json!({"message": "no such model"}));
        fail_with(unknown_model).prints("no such model; check `model`");

        let error_with_200 = error_reply(200, json!({"code": 502, "message": "upstream gone"}));
        fail_with(error_with_200).prints("upstream gone; try again later");

        let error_page = ResponseTemplate::new(502).set_body_string(html);
        fail_with(error_page).prints("502 Bad Gateway: Bad gateway nginx; try again");

        let web_page = ResponseTemplate::new(200).set_body_string(html);
        fail_with(web_page).prints("the response is not JSON, so check `base_url`");

        let other_json = ResponseTemplate::new(200).set_body_json([1]);
        fail_with(other_json).prints("instead of an answer");

        let redirect = ResponseTemplate::new(307).insert_header("location", "/elsewhere");
        fail_with(redirect).prints("redirects are not followed");
    }
}

#[test]
fn a_key_in_an_answer_is_redacted_even_if_a_stream_splits_it() {
    // The spaces put the middle of the answer, where a stream splits it, inside the key.
    let answer = r#"{"text": "made-up-key-0123"     }"#;

    for wire in Wire::all() {
        let project = Project::with_model(wire, "retries: 0");
        project.script_turns(wire, &[Turn::Says(answer)]);

        let run = project.run_flow();

        assert_eq!(
            run["steps"]["a"]["output"]["text"], "[redacted]",
            "{wire:?}"
        );
    }
}

#[test]
fn a_command_model_must_be_declared_unconfined() {
    let project = Project::with_workflow(FLOW);
    project.configure_models("default: {provider: command, command: [sh, agent.sh]}");

    project
        .cli("check")
        .exits(2)
        .prints("needs `unconfined: true`");
}

#[test]
fn a_command_model_gets_only_its_own_secrets() {
    let project = Project::with_workflow(FLOW);
    project.write(
        "agent.sh",
        r#"echo "mine: $MINE, not mine: $KEY." >&2; exit 4"#,
    );
    project.configure_models(
        "default: {provider: command, command: [sh, agent.sh], unconfined: true, \
         env: {MINE: '${{ secrets.KEY }}'}}",
    );

    let outcome = project.cli_with_key("run flow");

    outcome
        .exits(1)
        .prints("exit status: 4: mine: [redacted], not mine: .");
}

#[test]
fn a_command_model_times_out() {
    let project = Project::with_workflow(FLOW);
    project.configure_models(
        "default: {provider: command, command: [sleep, '60'], unconfined: true, timeout: 50ms}",
    );

    assert_eq!(project.run_flow()["error"]["kind"], "timeout");
}
