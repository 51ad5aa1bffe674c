//! Running workflows, and asking about the runs afterwards.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{
    ECHO_INPUT, Project, RETURN_HI, array, completion, echo_except, mentions, no_reply,
    outputs_text, pluck, run_to_end, says, string,
};

#[test]
fn why_names_what_decided_and_what_fed_it_after_the_files_are_gone() {
    let project = Project::with_workflow(indoc! {"
        steps:
          first:
            skill: echo
            with: {text: hi}
          loud:
            value: ${{ steps.first.output.text | upper }}
          second:
            skill: echo@^1
            with:
              text: ${{ steps.loud.output }}
    "});
    let digest = project.json("skills show echo")["digest"].clone();
    project.cli("run flow").exits(0);
    project.remove("skills");
    project.write("stipule.yaml", "]broken");

    let decision = &project.json("why last second")["decisions"][0];

    let skill = json!({"id": "echo", "version": "1.0.0", "digest": digest});
    let model = json!({
        "name": "default",
        "provider": "openai_compatible",
        "requested": "stub",
        "answered": "stub-001",
    });
    assert_eq!(decision["skill"], skill);
    assert_eq!(decision["model"], model);
    assert_eq!(decision["upstream"], json!(["first"]));
    assert_eq!(decision["output"], json!({"text": "HI"}));
    let request = &project.model.requests()[1];
    assert_eq!(
        &array(&decision["messages"])[..2],
        array(&request["messages"])
    );

    project
        .cli("why")
        .exits(0)
        .prints("echo@1.0.0 (working copy)")
        .prints(&string(&digest)[..12])
        .prints("fed by   first");
    project
        .cli("why last secnd")
        .exits(2)
        .prints("did you mean `second`?");
}

#[test]
fn examples_go_through_the_prompt_and_input_is_never_evaluated() {
    let project = Project::with_workflow(ECHO_INPUT);
    project.write_skill(indoc! {"
        prompt: prompt.j2
        context:
          guide: {file: guide.md}
        examples:
          - input: {text: q}
            output: {text: a}
    "});
    project.write(
        "skills/echo/prompt.j2",
        "{{ context.guide }} {{ input.text }}\n",
    );
    project.write("skills/echo/guide.md", "Rules.\n");
    project.write("skills/echo/examples/good.md", "A good one.");
    project.model.answer(|_| outputs_text("ok"));

    project.cli("run flow --set text={{1+1}}").exits(0);

    let request = &project.model.requests()[0];
    let contents = pluck(array(&request["messages"]), "/content");
    let (system, conversation) = contents.split_first().unwrap();
    assert!(string(system).starts_with("Echo the text.\n\nA good one."));
    assert_eq!(
        conversation,
        ["Rules. q", r#"{"text":"a"}"#, "Rules. {{1+1}}"]
    );
}

#[test]
fn an_invalid_answer_goes_back_with_its_errors_a_limited_number_of_times() {
    let project = Project::with_workflow(RETURN_HI);
    project.model.answer(|request| {
        if mentions(request, "/text: 5 is not") {
            says(r#"{"text": "ok", "x": 1}"#)
        } else {
            says(r#"{"text": 5}"#)
        }
    });

    let repaired = project.json("run flow");
    assert_eq!(repaired["output"], json!({"text": "ok"}));
    assert_eq!(repaired["usage"]["model_calls"], 2);

    project.configure(indoc! {"
        skills:
          '*': {repairs: 5}
          'ec*': {repairs: 0}
    "});
    project
        .cli("run flow")
        .exits(1)
        .prints("error[invalid_output]");
    assert_eq!(project.model.requests().len(), 3);
}

#[test]
fn a_truncated_or_refused_answer_is_neither_accepted_nor_repaired() {
    let project = Project::with_workflow(RETURN_HI);
    let error_kind_after = |finish_reason: &str| {
        let reply = completion(json!({"content": r#"{"text": "whole"}"#}), finish_reason);
        project.model.answer(move |_| reply.clone());
        project.cli("run flow --json").exits(1).json()["error"]["kind"].clone()
    };

    assert_eq!(error_kind_after("length"), "truncated");
    assert_eq!(error_kind_after("content_filter"), "refused");
    assert_eq!(project.model.requests().len(), 2);
}

#[test]
fn a_failed_item_is_null_with_on_error_continue_and_otherwise_stops_the_loop() {
    let project = Project::with_workflow(indoc! {"
        steps:
          each:
            skill: echo
            for_each: [a, bad, c]
            concurrency: 1
            with:
              text: ${{ index }}${{ item }}
            on_error: Continue
    "});
    project
        .model
        .answer(echo_except("bad", ResponseTemplate::new(400)));

    let step = &project.json("run flow")["steps"]["each"];
    assert_eq!(step["status"], "failed");
    assert_eq!(
        step["output"],
        json!([{"text": "0a"}, null, {"text": "2c"}])
    );

    project.edit("workflows/flow.yaml", "on_error: Continue", "");
    let stopped = project.cli("run flow --json").exits(1).json();
    assert_eq!(stopped["error"]["step"], "each[1]");
    assert_eq!(project.model.count("2c"), 1);
}

#[test]
fn steps_and_items_run_concurrently_up_to_their_limit() {
    let project = Project::with_workflow(indoc! {"
        steps:
          each:
            skill: echo
            for_each: [a, b, c]
            concurrency: 2
            with:
              text: ${{ item }}
          other:
            skill: echo
            with: {text: d}
    "});
    project.model.answer(|_| no_reply());

    let _running = project.start_until("run flow", "text");

    let started = pluck(&project.last_decisions(), "/step");
    assert_eq!(started, ["other", "each[0]", "each[1]"]);
}

/// Adds a second model on the scripted server.
fn add_model(project: &Project, name: &str, keys: &str) {
    let url = project.model.url();
    project.configure(&format!(
        "  {name}: {{provider: openai_compatible, base_url: '{url}', {keys}}}"
    ));
}

#[test]
fn the_model_option_takes_a_name_or_a_provider_and_the_cost_follows_the_price() {
    let project = Project::with_workflow(RETURN_HI);
    add_model(
        &project,
        "big",
        "model: large, price: {input: 2, output: 10}",
    );

    let by_name = project.json("run flow --model big");
    let by_provider = project.json("run flow --model openai_compatible/org/other");

    assert_eq!(by_name["usage"]["cost_usd"], 0.0003);
    assert_eq!(by_provider["usage"]["cost_usd"], Value::Null);
    assert_eq!(
        pluck(&project.model.requests(), "/model"),
        ["large", "org/other"]
    );
    project
        .cli("run flow --model bug")
        .exits(2)
        .prints("did you mean `big`?");
}

#[test]
fn a_missing_key_is_named_before_anything_runs() {
    let project = Project::with_workflow(RETURN_HI);
    add_model(&project, "paid", "model: m, api_key_env: MADE_UP_KEY");

    project
        .cli("run flow --model paid")
        .exits(2)
        .prints("`MADE_UP_KEY`");
    assert_eq!(project.json("runs list"), json!([]));

    let key = [("MADE_UP_KEY", "made-up-value")];
    project.cli_with_env("run flow --model paid", &key).exits(0);
}

#[test]
fn runs_are_filtered_and_found_by_the_start_of_their_id() {
    let project = Project::with_workflow(ECHO_INPUT);
    project
        .model
        .answer(echo_except("bad", ResponseTemplate::new(400)));
    let run_with_text = |text: &str| {
        let run = project
            .cli(&format!("run flow --json --set text={text}"))
            .json();
        string(&run["id"]).to_owned()
    };
    let first = run_with_text("one");
    let failed = run_with_text("bad");
    let last = run_with_text("two");

    let listed = |filter: &str| pluck(&project.list(&format!("runs list {filter}")), "/id");
    assert_eq!(listed("--status succeeded --limit 1"), [last]);
    assert_eq!(listed("--where steps.a.output.text=='one'"), [first]);

    let found = project.json(&format!("runs show {}", &failed[..16]));
    assert_eq!(found["status"], "failed");
    project
        .cli("runs list --where inptu")
        .exits(2)
        .prints("did you mean `input`?");
}

#[test]
fn what_a_model_or_a_server_says_cannot_steer_the_terminal() {
    let project = Project::with_workflow(RETURN_HI);
    let escape_in_output = says(r#"{"text": "\u001b]0;owned"}"#);
    let escape_in_error = ResponseTemplate::new(400).set_body_string("\u{1b}]0;owned");

    for reply in [escape_in_output, escape_in_error] {
        project.model.answer(move |_| reply.clone());

        for arguments in ["run flow", "why --messages", "runs show"] {
            let mut in_colour = project.command(arguments);
            in_colour.env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1");

            run_to_end(&mut in_colour, "")
                .prints("owned")
                .omits("\u{1b}]");
        }
    }
}
