//! What a skill can count on, whichever gateway it runs through.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::wire::{SIGNATURE, Turn, Wire, stream};
use super::{FLOW, KEY, OK};
use crate::support::Project;

const TWO_CALLS: Turn = Turn::Calls(&[r#"{"id": "first"}"#, r#"{"id": 2}"#]);

/// Every gateway, scripted with the same turns. The flag says whether it is on a server.
fn each_gateway(turns: &[Turn], check: impl Fn(&Project, &dyn Fn() -> Vec<String>, bool)) {
    for wire in Wire::all() {
        println!("{wire:?}");
        let project = Project::on(wire, "price: {input: 2, output: 10, cache_read: 1}");
        project.script(wire, turns);
        check(
            &project,
            &|| {
                project
                    .model
                    .requests()
                    .iter()
                    .map(Value::to_string)
                    .collect()
            },
            true,
        );
    }
    let project = Project::with(FLOW);
    project.models("default: {provider: command, unconfined: true, command: [sh, agent.sh]}");
    project.write(
        "agent.sh",
        "n=$(ls asked | wc -l | tr -d ' '); cat > asked/$n; cat says/$n",
    );
    project.write("asked/.keep", "");
    for (index, turn) in turns.iter().enumerate() {
        let call = |arguments: &&str| format!(r#"{{"name": "lookup", "arguments": {arguments}}}"#);
        let said = match turn {
            Turn::Says(text) | Turn::Ends(text, _) => (*text).to_owned(),
            Turn::Calls(calls) => {
                format!(
                    r#"{{"$calls": [{}]}}"#,
                    calls.iter().map(call).collect::<Vec<_>>().join(",")
                )
            }
        };
        project.write(&format!("says/{index}"), said);
    }
    let asked = |index| std::fs::read_to_string(project.root().join(format!("asked/{index}"))).ok();
    check(&project, &|| (0..).map_while(asked).collect(), false);
}

#[test]
fn an_answer_and_its_cost_mean_the_same() {
    each_gateway(&[Turn::Says(OK)], |project, asked, is_on_a_server| {
        let run = project.run();
        assert_eq!(run["steps"]["a"]["output"], json!({"text": "ok"}));
        assert!(asked()[0].contains("Echo the text.") && !asked()[0].contains("temperature"));
        if !is_on_a_server {
            return assert_eq!(run["usage"]["cost_usd"], Value::Null);
        }
        let usage = json!({"model_calls": 1, "input_tokens": 100, "output_tokens": 10, "cache_read_tokens": 40,
            "cache_write_tokens": 0, "reasoning_tokens": 6, "cost_usd": (60.0 * 2.0 + 40.0 + 10.0 * 10.0) / 1e6});
        let decision = project.decision();
        assert_eq!(
            [
                &run["usage"],
                &run["usage_by_step"]["a"],
                &decision["turns"][0]["usage"]
            ],
            [&usage; 3]
        );
        assert_eq!(decision["model"]["answered"], "stub-001");
    });
}

#[test]
fn tools_are_called_and_reasoning_goes_back_untouched() {
    each_gateway(
        &[TWO_CALLS, Turn::Says(OK)],
        |project, asked, is_on_a_server| {
            project.skill("required_capabilities: [lookup]");
            assert_eq!(project.run()["status"], "succeeded");
            let calls = project.decision()["calls"].take();
            assert_eq!(
                [&calls[0]["result"], &calls[1]["outcome"]],
                [&json!({"id": "first"}), &json!("not_sent")]
            );
            assert!(
                asked()[0].contains("Looks up.") && asked()[1].contains("the arguments do not fit")
            );
            assert_eq!(
                asked()[1].matches(SIGNATURE).count(),
                usize::from(is_on_a_server)
            );
        },
    );
}

#[test]
fn an_answer_is_held_to_the_original_schema_and_repaired() {
    each_gateway(
        &[
            Turn::Says(""),
            Turn::Says(r#"{"text": "too long"}"#),
            Turn::Says(OK),
        ],
        |project, asked, _| {
            project.answering_in("{type: object, required: [text], properties: {text: {type: string, maxLength: 2}}}");
            assert_eq!(project.run()["steps"]["a"]["output"], json!({"text": "ok"}));
            assert!(asked()[2].contains("longer than 2"));
        },
    );
}

#[test]
fn a_schema_that_no_provider_can_express_is_left_to_instructions_and_validation() {
    each_gateway(
        &[Turn::Says(r#"[1, 2]"#), Turn::Says(r#"[1, "a"]"#)],
        |project, asked, _| {
            project.answering_in("{type: array, prefixItems: [{type: integer}, {type: string}]}");
            assert_eq!(project.run()["steps"]["a"]["output"], json!([1, "a"]));
            let as_written = usize::from(asked()[0].contains("response_format"));
            assert_eq!(asked()[0].matches("prefixItems").count(), 1 + as_written);
        },
    );
}

#[test]
fn every_way_of_ending_is_told_apart() {
    let endings = [
        ("openai_compatible", "length", "truncated"),
        ("openai_compatible", "content_filter", "refused"),
        ("openai_compatible", "error", "provider"),
        ("openai_compatible", "eos", ""),
        ("openai", "max_output_tokens", "truncated"),
        ("openai", "reasoning_deadline_exceeded", "truncated"),
        ("openai", "content_filter", "refused"),
        ("openai", "refusal", "refused"),
        ("openai", "cancelled", "provider"),
        ("anthropic", "max_tokens", "truncated"),
        ("anthropic", "model_context_window_exceeded", "truncated"),
        ("anthropic", "pause_turn", "limit"),
        ("anthropic", "refusal", "refused"),
        ("anthropic", "schema_enforcement_failed", "invalid_output"),
        ("anthropic", "stop_sequence", ""),
        ("gemini", "MAX_TOKENS", "truncated"),
        ("gemini", "SAFETY", "refused"),
        ("gemini", "RECITATION", "refused"),
        ("gemini", "MALFORMED_FUNCTION_CALL", "invalid_output"),
        ("gemini", "OTHER", "invalid_output"),
    ];
    for ((provider, word, kind), streams) in endings
        .into_iter()
        .flat_map(|ending| [(ending, false), (ending, true)])
    {
        let wire = Wire { provider, streams };
        let project = Project::on(wire, "retries: 0");
        project.script(wire, &[Turn::Ends(OK, word)]);
        assert_eq!(
            project.run()["error"]["kind"].as_str().unwrap_or_default(),
            kind,
            "{wire:?} {word}"
        );
    }
}

#[test]
fn a_paused_turn_is_carried_on_and_a_spoiled_one_is_paid_for_and_asked_again() {
    let (start, rest) = OK.split_at(5);
    for (provider, paused, spoiled) in [
        ("anthropic", "pause_turn", "schema_enforcement_failed"),
        ("gemini", "CONTINUATION", "MALFORMED_RESPONSE"),
    ] {
        let wire = Wire {
            provider,
            streams: false,
        };
        let project = Project::on(wire, "");
        project.script(
            wire,
            &[
                Turn::Ends("SPOILED", spoiled),
                Turn::Ends(start, paused),
                Turn::Says(rest),
            ],
        );
        let (run, asked) = (project.run(), project.model.requests());
        assert_eq!(
            (
                &run["steps"]["a"]["output"]["text"],
                &run["usage"]["model_calls"]
            ),
            (&json!("ok"), &json!(3))
        );
        assert!(asked[0] == asked[1] && asked[1] != asked[2]);
    }
}

#[test]
fn a_stream_that_is_cut_short_is_tried_again_and_never_accepted() {
    for wire in Wire::all().filter(|wire| wire.streams) {
        let (project, (_, events)) = (Project::on(wire, "retries: 0"), wire.forms(Turn::Says(OK)));
        let ending = ["\"stop\"", "completed\",\"response", "end_turn", "STOP"];
        let last = events
            .iter()
            .position(|event| ending.iter().any(|word| event.to_string().contains(word)))
            .unwrap();
        project.replies([stream(&events[..last])]);
        project
            .keyed("run flow")
            .exits(1)
            .tells("its stream ended before the answer did");
        let overloaded = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
        project.replies([stream(&[events[0].clone(), overloaded])]);
        project
            .keyed("run flow")
            .exits(1)
            .tells("answered with an error: Overloaded; try again later");
    }
    let wire = Wire {
        provider: "anthropic",
        streams: true,
    };
    let project = Project::on(wire, "");
    project.replies([
        stream(&wire.forms(Turn::Says("half")).1[..4]),
        wire.reply(Turn::Says(OK)),
    ]);
    assert_eq!(project.run()["steps"]["a"]["output"], json!({"text": "ok"}));
}

#[test]
fn errors_keep_the_providers_words_and_never_the_key() {
    let error =
        |status, error| ResponseTemplate::new(status).set_body_json(json!({"error": error}));
    let page = "<html><head><title>Bad gateway</title><style>p {}</style></head><body><p>nginx</p></body></html>";
    for wire in Wire::all() {
        let project = Project::on(wire, "retries: 0");
        for (reply, words) in [
            (
                error(401, json!({"message": format!("bad key {KEY}")})),
                "bad key [redacted]; check the key in `KEY`",
            ),
            (
                error(
                    400,
                    json!({"message": "No.", "details": [{"reason": "API_KEY_INVALID"}]}),
                ),
                "No; check the key",
            ),
            (
                error(
                    400,
                    json!({"code": "content_filter", "message": "Filtered"}),
                ),
                "error[refused]",
            ),
            (
                error(404, json!({"message": "no such model"})),
                "no such model; check `model`",
            ),
            (
                error(200, json!({"code": 502, "message": "upstream gone"})),
                "upstream gone; try again later",
            ),
            (
                ResponseTemplate::new(502).set_body_string(page),
                "502 Bad Gateway: Bad gateway nginx; try again",
            ),
            (
                ResponseTemplate::new(200).set_body_string(page),
                "that is not JSON, so check `base_url`",
            ),
            (
                ResponseTemplate::new(200).set_body_json([1]),
                "sent no answer",
            ),
            (
                ResponseTemplate::new(307).insert_header("location", "/elsewhere"),
                "redirects are not followed",
            ),
        ] {
            project.replies([reply]);
            assert!(
                !project
                    .keyed("run flow")
                    .exits(1)
                    .tells(words)
                    .err
                    .contains(KEY)
            );
        }
        // A stream brings the key in two pieces.
        project.script(wire, &[Turn::Says(r#"{"text": "made-up-key-0123"     }"#)]);
        assert_eq!(project.run()["steps"]["a"]["output"]["text"], "[redacted]");
    }
}

#[test]
fn an_agent_must_be_admitted_to_be_unconfined_and_gets_only_its_own_secrets() {
    let project = Project::with(FLOW);
    project.models("default: {provider: command, command: [sh, agent.sh]}");
    project
        .cli("check")
        .exits(2)
        .tells("needs `unconfined: true`");
    project.write(
        "agent.sh",
        "echo \"mine: $MINE, not mine: $KEY.\" >&2; exit 4",
    );
    project.models(
        "default: {provider: command, command: [sh, agent.sh], unconfined: true, env: {MINE: '${{ secrets.KEY }}'}}",
    );
    project
        .keyed("run flow")
        .exits(1)
        .tells("exit status: 4: mine: [redacted], not mine: .");
    project.models(
        "default: {provider: command, command: [sleep, '60'], unconfined: true, timeout: 50ms}",
    );
    assert_eq!(project.run()["error"]["kind"], "timeout");
}
