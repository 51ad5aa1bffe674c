//! Running workflows, and asking about them afterwards.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, completion, echo_except, finish, never, says};

const ONE_STEP: &str = "steps: {a: {skill: echo, with: {text: hi}}}\noutput: ${{ steps.a.output }}";

#[test]
fn why_names_what_decided_and_what_fed_it_after_the_files_are_gone() {
    let project = Project::with(
        "steps:
          first: {skill: echo, with: {text: hi}}
          loud: {value: '${{ steps.first.output.text | upper }}'}
          second: {skill: echo@^1, with: {text: '${{ steps.loud.output }}'}}",
    );
    let digest = project.json("skills show echo")["digest"].clone();
    project.cli("run flow").exits(0);
    std::fs::remove_dir_all(project.root().join("skills")).unwrap();
    project.write("stipule.yaml", "]broken");
    let decision = &project.json("why last second")["decisions"][0];
    assert_eq!(
        decision["skill"],
        json!({"id": "echo", "version": "1.0.0", "digest": digest})
    );
    assert_eq!(
        decision["model"],
        json!({"name": "default", "provider": "openai_compatible", "requested": "stub", "answered": "stub-001"})
    );
    assert_eq!(
        (&decision["upstream"], &decision["output"]),
        (&json!(["first"]), &json!({"text": "HI"}))
    );
    assert_eq!(
        decision["messages"].as_array().unwrap()[..2],
        project.model.requests()[1]["messages"].as_array().unwrap()[..]
    );
    project
        .cli("why")
        .exits(0)
        .tells("echo@1.0.0 (working copy)")
        .tells(&digest.as_str().unwrap()[..12])
        .tells("fed by   first");
    project
        .cli("why last secnd")
        .exits(2)
        .tells("did you mean `second`?");
}

#[test]
fn examples_go_through_the_prompt_and_input_is_never_evaluated() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: '${{ input.text }}'}}}");
    project.skill(
        "prompt: prompt.j2\ncontext: {guide: {file: guide.md}}\nexamples: [{input: {text: q}, output: {text: a}}]",
    );
    project.write(
        "skills/echo/prompt.j2",
        "{{ context.guide }} {{ input.text }}\n",
    );
    project.write("skills/echo/guide.md", "Rules.\n");
    project.write("skills/echo/examples/good.md", "A good one.");
    project.model.answer(|_| says(r#"{"text": "ok"}"#));
    project.cli("run flow --set text={{1+1}}").exits(0);
    let request = &project.model.requests()[0];
    let said: Vec<_> = request["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["content"].as_str().unwrap())
        .collect();
    assert!(said[0].starts_with("Echo the text.\n\nA good one."));
    assert_eq!(said[1..], ["Rules. q", r#"{"text":"a"}"#, "Rules. {{1+1}}"]);
}

#[test]
fn an_invalid_answer_goes_back_with_its_faults_a_limited_number_of_times() {
    let project = Project::with(ONE_STEP);
    project.model.answer(|request| {
        says(if request.to_string().contains("/text: 5 is not") {
            r#"{"text": "ok", "x": 1}"#
        } else {
            r#"{"text": 5}"#
        })
    });
    let run = project.json("run flow");
    assert_eq!(
        (&run["output"], &run["usage"]["model_calls"]),
        (&json!({"text": "ok"}), &json!(2))
    );
    project.configure("skills: {'*': {repairs: 5}, 'ec*': {repairs: 0}}");
    project
        .cli("run flow")
        .exits(1)
        .tells("error[invalid_output]");
    assert_eq!(project.model.requests().len(), 3);
}

#[test]
fn a_cut_off_or_refused_answer_is_neither_accepted_nor_repaired() {
    let project = Project::with(ONE_STEP);
    for (reason, kind) in [("length", "truncated"), ("content_filter", "refused")] {
        project
            .model
            .answer(move |_| completion(json!({"content": r#"{"text": "whole"}"#}), reason));
        assert_eq!(
            project.cli("run flow --json").exits(1).json()["error"]["kind"],
            kind
        );
    }
    assert_eq!(project.model.requests().len(), 2);
}

#[test]
fn a_tolerated_item_is_null_and_an_untolerated_one_stops_the_loop() {
    let each = "steps: {each: {skill: echo, for_each: [a, bad, c], concurrency: 1, with: {text: '${{ index }}${{ item }}'}";
    let project = Project::with(&format!("{each}, on_error: Continue}}}}"));
    project
        .model
        .answer(echo_except("bad", ResponseTemplate::new(400)));
    let step = &project.json("run flow")["steps"]["each"];
    assert_eq!(
        (&step["status"], &step["output"]),
        (
            &json!("failed"),
            &json!([{"text": "0a"}, null, {"text": "2c"}])
        )
    );
    project.write("workflows/flow.yaml", format!("{each}}}}}"));
    assert_eq!(
        project.cli("run flow --json").exits(1).json()["error"]["step"],
        "each[1]"
    );
    assert_eq!(project.model.count("2c"), 1);
}

#[test]
fn steps_and_items_run_side_by_side_up_to_their_limit() {
    let project = Project::with(
        "steps: {each: {skill: echo, for_each: [a, b, c], concurrency: 2, with: {text: '${{ item }}'}}, other: {skill: echo, with: {text: d}}}",
    );
    project.model.answer(|_| never());
    let _running = project.start_until("run flow", "text");
    let steps: Vec<Value> = project.json("why")["decisions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|decision| decision["step"].clone())
        .collect();
    assert_eq!(steps, ["other", "each[0]", "each[1]"]);
}

#[test]
fn model_overrides_by_name_or_by_provider_and_prices_count() {
    let project = Project::with(ONE_STEP);
    let url = project.model.url();
    project.configure(&format!(
        "  big: {{provider: openai_compatible, model: large, base_url: '{url}', price: {{input: 2, output: 10}}}}"
    ));
    assert_eq!(
        project.json("run flow --model big")["usage"]["cost_usd"],
        0.0003
    );
    assert_eq!(
        project.json("run flow --model openai_compatible/org/other")["usage"]["cost_usd"],
        Value::Null
    );
    assert_eq!(
        project
            .model
            .requests()
            .iter()
            .map(|request| &request["model"])
            .collect::<Vec<_>>(),
        ["large", "org/other"]
    );
    project
        .cli("run flow --model bug")
        .exits(2)
        .tells("did you mean `big`?");
}

#[test]
fn a_missing_key_is_named_before_anything_runs() {
    let project = Project::with(ONE_STEP);
    project.configure(&format!(
        "  paid: {{provider: openai_compatible, model: m, base_url: '{}', api_key_env: MADE_UP_KEY}}",
        project.model.url()
    ));
    project
        .cli("run flow --model paid")
        .exits(2)
        .tells("`MADE_UP_KEY`");
    assert_eq!(project.json("runs list"), json!([]));
    finish(
        project
            .command("run flow --model paid")
            .env("MADE_UP_KEY", "made-up-value"),
        "",
    )
    .exits(0);
}

#[test]
fn runs_are_filtered_and_found_by_the_start_of_their_id() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: '${{ input.text }}'}}}");
    project
        .model
        .answer(echo_except("bad", ResponseTemplate::new(400)));
    let ids = ["one", "bad", "two"].map(|text| {
        project
            .cli(&format!("run flow --json --set text={text}"))
            .json()["id"]
            .clone()
    });
    let listed = |filter: &str| {
        project
            .json(&format!("runs list {filter}"))
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["id"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(listed("--status succeeded --limit 1"), ids[2..]);
    assert_eq!(listed("--where steps.a.output.text=='one'"), ids[..1]);
    assert_eq!(
        project.json(&format!("runs show {}", &ids[1].as_str().unwrap()[..16]))["status"],
        "failed"
    );
    project
        .cli("runs list --where inptu")
        .exits(2)
        .tells("did you mean `input`?");
}

#[test]
fn what_a_model_or_a_server_says_cannot_steer_the_terminal() {
    let project = Project::with(ONE_STEP);
    for reply in [
        says(r#"{"text": "\u001b]0;owned"}"#),
        ResponseTemplate::new(400).set_body_string("\u{1b}]0;owned"),
    ] {
        project.model.answer(move |_| reply.clone());
        for arguments in ["run flow", "why --messages", "runs show"] {
            let shown = finish(
                project
                    .command(arguments)
                    .env_remove("NO_COLOR")
                    .env("CLICOLOR_FORCE", "1"),
                "",
            )
            .tells("owned");
            assert!(!(shown.out + &shown.err).contains("\u{1b}]"));
        }
    }
}
