//! Rolling out a model: its stages, what outranks it, and what an edit of `stipule.yaml` does to it.

use std::ops::Range;

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::serving::ApiServer;
use crate::support::{
    ECHO_INPUT, Project, array, assert_contains, batch_input, echo, eventually, no_reply, pluck,
    says, string,
};
use crate::webhooks::notices::{notify_settings, receiver, wait_for};
use crate::webhooks::project_with_secrets;

/// A workflow that is keyed by its text, and succeeds even if the skill fails.
pub(crate) const FLOW: &str = indoc! {"
    rollout_key: ${{ input.text }}
    steps:
      a:
        skill: echo
        with:
          text: ${{ input.text }}
        repairs: 0
        on_error: continue
"};

/// A workflow that runs the skill before and after an approval.
pub(crate) const GATED: &str = indoc! {"
    steps:
      a: {skill: echo, with: {text: before}}
      ok: {approval: Go?, needs: [a]}
      b: {skill: echo, with: {text: after}, needs: [ok]}
"};

/// Returns the entries of the models `cheap` and `other`, which follow that of `default`.
pub(crate) fn more_models(project: &Project) -> String {
    let url = project.model.url();
    let common = format!("provider: openai_compatible, base_url: '{url}/v1', retries: 0");
    format!("  cheap: {{{common}, model: small}}\n  other: {{{common}, model: third}}\n")
}

/// Returns a script that echoes, except that the model `cheap` gives this reply.
pub(crate) fn cheap_gets(reply: ResponseTemplate) -> impl Fn(&Value) -> ResponseTemplate {
    move |request| {
        if request["model"] == "small" {
            reply.clone()
        } else {
            echo(request)
        }
    }
}

/// Returns how many requests a model has got, by its name at the provider.
pub(crate) fn requests_to(project: &Project, model: &str) -> usize {
    let requests = project.model.requests();
    requests
        .iter()
        .filter(|request| request["model"] == model)
        .count()
}

/// Runs `flow` once for each of these keys.
pub(crate) fn send_traffic(project: &Project, keys: Range<u32>) {
    let input = batch_input(keys.map(|key| format!("key {key}")));
    project.pipe(&input, "run flow --batch -").exits(0);
}

/// Returns the name of the model that has made the last decision of the last run.
pub(crate) fn last_model(project: &Project) -> String {
    let decisions = project.last_decisions();
    string(&decisions.last().unwrap()["model"]["name"]).to_owned()
}

/// Creates a project with three models, and the published skill `echo` with one case.
fn project(workflow: &str) -> Project {
    let project = project_with_secrets(workflow);
    configure(&project, "");
    let cases = "cases: [{input: {text: hi}, expect: {text: hi}}]";
    project.write("skills/echo/evals/cases.yaml", cases);
    project.cli("skills publish echo").exits(0);
    project
}

fn configure(project: &Project, settings: &str) {
    project.configure(&(more_models(project) + settings));
}

fn start(project: &Project, options: &str) {
    let command = format!("rollout start echo --model cheap --skip-eval {options}");
    project.cli(&command).exits(0);
}

fn promote(project: &Project) {
    start(project, "");
    project.cli("rollout promote echo").exits(0);
}

fn publish_next_version(project: &Project) {
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.write("skills/echo/instructions.md", "NEW");
    project.cli("skills publish echo").exits(0);
}

/// Runs `flow` with these options, and returns the name of the model that has answered.
fn model_of_run(project: &Project, options: &str) -> String {
    project
        .cli(&format!("run flow --set text=hi {options}"))
        .exits(0);
    last_model(project)
}

fn status(project: &Project) -> Value {
    project.json("rollout status echo")
}

fn no_samples() -> Value {
    json!({"stable": 0, "candidate": 0})
}

/// Returns the distinct arms, versions and models of all decisions, in order.
fn arms(project: &Project) -> Vec<String> {
    let mut arms = Vec::new();
    for decision in project.list("decisions --skill echo --limit 10000") {
        let arm = string(&decision["arm"]);
        let version = string(&decision["skill"]["version"]);
        let model = string(&decision["model"]["name"]);
        arms.push(format!("{arm} {version} {model}"));
    }
    arms.sort();
    arms.dedup();
    arms
}

#[test]
fn a_model_goes_through_eval_shadow_canary_and_holdback() {
    let project = project(FLOW);
    project
        .cli("rollout start echo --model cheap --stages shadow,50 --min-samples 10 --auto-promote")
        .exits(0);
    assert_eq!(pluck(&project.model.requests(), "/model"), ["small"]);

    send_traffic(&project, 0..10);
    assert_eq!(
        arms(&project),
        ["shadow 1.0.0 cheap", "stable 1.0.0 default"]
    );
    assert_eq!(status(&project)["stage"], 50.0);

    let mut next = 10;
    while status(&project)["state"] == "active" || !status(&project)["stage"].is_null() {
        assert!(next < 4000, "{}", status(&project));
        send_traffic(&project, next..next + 400);
        next += 400;
    }

    assert_eq!(status(&project)["state"], "promoted");
    let expected = [
        "canary 1.0.0 cheap",
        "holdback 1.0.0 default",
        "shadow 1.0.0 cheap",
        "stable 1.0.0 cheap",
        "stable 1.0.0 default",
    ];
    assert_eq!(arms(&project), expected);
    assert_eq!(model_of_run(&project, ""), "cheap");
}

#[test]
fn a_model_that_cannot_be_rolled_out_is_refused() {
    let project = project(FLOW);
    let refused = |model: &str| project.cli(&format!("rollout start echo --model {model}"));

    refused("chep").prints("`cheap`");
    refused("openai/gpt").prints("add it under `models`");
    refused("default")
        .exits(1)
        .prints("already uses the model `default`");

    project.model.answer(cheap_gets(says("no JSON")));
    refused("cheap").exits(1).prints("fails its eval");

    project.write_workflow("flow", &format!("{FLOW}    model: other\n"));
    refused("cheap").exits(1).prints("own `model` in `flow/a`");

    assert!(project.list("rollout history echo").is_empty());
}

#[test]
fn an_unpublished_skill_is_refused() {
    let project = Project::with_workflow(FLOW);
    configure(&project, "");

    project
        .cli("rollout start echo --model cheap")
        .exits(1)
        .prints("stipule skills publish echo");
}

#[test]
fn check_holds_a_workflow_to_both_models() {
    let project = Project::with_workflow(FLOW);
    project.write_skill("model_features: [tools]");
    configure(&project, "");
    project.cli("skills publish echo").exits(0);
    let lose_tools = || project.edit("stipule.yaml", "model: small", "model: small, features: []");

    lose_tools();
    project
        .cli("rollout start echo --model cheap --skip-eval")
        .exits(1)
        .prints("which the model `cheap` lacks");

    configure(&project, "");
    start(&project, "");
    lose_tools();
    project
        .cli("check")
        .exits(2)
        .prints("which the model `cheap` lacks");
}

#[test]
fn a_worse_model_is_rolled_back_and_its_version_is_not() {
    let receiver = receiver(200);
    let project = project(FLOW);
    configure(&project, &notify_settings("rollback", &[&receiver]));
    project.model.answer(cheap_gets(says("no JSON")));
    start(&project, "--stages 50");

    send_traffic(&project, 0..150);
    assert_eq!(status(&project)["state"], "rolled_back");
    assert_eq!(wait_for(&receiver, 1)[0]["data"]["model"], "cheap");

    let before = requests_to(&project, "small");
    send_traffic(&project, 150..170);
    assert_eq!(requests_to(&project, "small"), before);
    assert_eq!(project.last_decisions()[0]["arm"], "stable");
    project
        .cli("run flow --set text=hi --working-copy")
        .exits(0);

    for command in ["start echo --model cheap --skip-eval", "promote echo"] {
        project
            .cli(&format!("rollout {command}"))
            .exits(1)
            .prints("--force");
    }
    project.cli("rollout start echo --model other").exits(0);
}

#[test]
fn a_version_and_a_model_go_out_and_come_back_together() {
    let project = project(FLOW);
    publish_next_version(&project);
    project
        .cli("rollout start echo@1.0.1 --model cheap --stages 50")
        .exits(0);

    send_traffic(&project, 0..40);
    assert_eq!(
        arms(&project),
        ["canary 1.0.1 cheap", "stable 1.0.0 default"]
    );

    project.cli("rollout promote echo").exits(0);
    assert_eq!(model_of_run(&project, ""), "cheap");
    assert_eq!(project.last_decisions()[0]["skill"]["version"], "1.0.1");

    project.cli("rollout rollback echo").exits(0);
    assert_eq!(model_of_run(&project, ""), "default");
    assert_eq!(project.last_decisions()[0]["skill"]["version"], "1.0.0");
}

#[test]
fn a_steps_own_model_and_a_forced_one_take_no_part() {
    let project = project(FLOW);
    project.write_workflow("own", &format!("{ECHO_INPUT}    model: default\n"));
    project
        .cli("rollout start echo --model cheap --stages 100")
        .exits(0)
        .prints("does not reach `own/a`");

    project.cli("run own --set text=hi").exits(0);
    project.cli("why").prints("the step names its own model");
    assert_eq!(model_of_run(&project, "--model other"), "other");
    project.cli("why").prints("the run was given `--model`");
    assert_eq!(
        arms(&project),
        ["stable 1.0.0 default", "stable 1.0.0 other"]
    );
    assert_eq!(status(&project)["samples"], no_samples());

    project.cli("rollout promote echo").exits(0);
    project.cli("run own --set text=hi").exits(0);
    assert_eq!(last_model(&project), "default");
    assert_eq!(model_of_run(&project, "--model other"), "other");
}

#[test]
fn a_route_gives_the_candidate_to_the_skill_and_not_to_its_chooser() {
    let project = project("steps:\n  a: {route: {among: 'echo*'}, with: {text: hi}}\n");
    let twin = project
        .read("skills/echo/skill.yaml")
        .replace("id: echo", "id: echo2");
    project.write("skills/echo2/skill.yaml", twin);
    project.write("skills/echo2/instructions.md", "Echo it too.");
    project.model.answer(|request| {
        if request.to_string().contains("best suits") {
            says(r#"{"skill": "echo"}"#)
        } else {
            echo(request)
        }
    });
    start(&project, "--stages 100");

    project.cli("run flow").exits(0);

    assert_eq!(
        pluck(&project.model.requests(), "/model"),
        ["stub", "small"]
    );
    assert_eq!(status(&project)["samples"]["candidate"], 1);
}

#[test]
fn a_prompt_that_names_the_skill_takes_no_part() {
    let project = project(FLOW);
    project.write_workflow("ask", "steps:\n  a: {prompt: 'Use $echo on this.'}\n");
    start(&project, "--stages 100");

    project.cli("run ask").exits(0);

    let decision = &project.last_decisions()[0];
    assert_eq!(decision["model"]["name"], "default");
    assert_eq!(decision["other_skills"][0]["arm"], "stable");
    assert_eq!(status(&project)["samples"], no_samples());
}

#[test]
fn a_rollout_stands_still_while_one_of_its_models_is_edited() {
    let project = project(FLOW);
    start(&project, "--stages 100");
    let edits = [
        (
            "model: small",
            "model: tiny",
            "has redefined the model `cheap`",
        ),
        ("  cheap:", "  renamed:", "no longer has the model `cheap`"),
        (
            "model: stub",
            "model: newer",
            "has changed the skill's model",
        ),
    ];

    for (old, new, cause) in edits {
        project.edit("stipule.yaml", old, new);
        assert_eq!(model_of_run(&project, ""), "default");
        project.cli("check").exits(0).prints(cause);
        project.cli("rollout status echo").prints(cause);
        project.cli("rollout promote echo").exits(1).prints(cause);
        configure(&project, "");
    }
    assert_eq!(status(&project)["samples"], no_samples());

    assert_eq!(model_of_run(&project, ""), "cheap");
    assert_eq!(status(&project)["samples"]["candidate"], 1);
}

#[test]
fn a_process_without_the_candidates_key_runs_the_stable_model() {
    for stages in ["shadow", "100"] {
        let project = project(ECHO_INPUT);
        project.edit(
            "stipule.yaml",
            "model: small",
            "model: small, api_key_env: CHEAP_KEY",
        );
        start(&project, &format!("--stages {stages}"));

        project
            .cli("run flow --set text=hi")
            .exits(0)
            .prints("`CHEAP_KEY`");
        assert_eq!(arms(&project), ["stable 1.0.0 default"]);
        assert_eq!(status(&project)["samples"], no_samples());

        project
            .cli_with_env("run flow --set text=hi", &[("CHEAP_KEY", "key")])
            .exits(0);
        assert_eq!(status(&project)["samples"]["candidate"], 1);
    }
}

#[test]
fn a_fallbacks_answer_is_not_credited_to_the_candidate() {
    for stages in ["shadow", "100"] {
        let project = project(FLOW);
        project.edit(
            "stipule.yaml",
            "model: small",
            "model: small, fallback: [default]",
        );
        project.model.answer(cheap_gets(ResponseTemplate::new(503)));
        start(&project, &format!("--stages {stages}"));

        send_traffic(&project, 0..5);

        assert_eq!(requests_to(&project, "small"), 5);
        assert_eq!(requests_to(&project, "stub"), 5);
        assert_eq!(status(&project)["samples"], no_samples());
    }
}

#[test]
fn the_arms_share_no_cached_answer() {
    let project = project(&format!("{ECHO_INPUT}    cache: 1h\n"));
    project.edit("stipule.yaml", "model: small", "model: stub");
    model_of_run(&project, "");
    start(&project, "--stages 100");

    model_of_run(&project, "");
    assert_eq!(project.last_decisions()[0]["cached"], false);
    model_of_run(&project, "");
    assert_eq!(project.last_decisions()[0]["cached"], true);
}

#[test]
fn a_promoted_model_is_named_and_is_used_everywhere() {
    let project = project(FLOW);
    model_of_run(&project, "");
    promote(&project);

    assert_eq!(model_of_run(&project, "--working-copy"), "cheap");
    assert_eq!(model_of_run(&project, ""), "cheap");
    project.cli("why").prints("rollout 1 promoted this model");
    project.cli("plan flow").prints("cheap");

    publish_next_version(&project);
    project.cli("eval echo").exits(0);
    project.cli("replay echo").exits(0);
    project.cli("rollout start echo@1.0.1 --stages 50").exits(0);
    send_traffic(&project, 0..30);
    assert_eq!(requests_to(&project, "stub"), 1);
    project.cli("rollout status echo").prints("`cheap`");

    project.cli("rollout rollback echo").exits(0);
    assert_eq!(model_of_run(&project, ""), "cheap");
}

#[test]
fn an_edit_of_the_skills_model_ends_a_promotion_for_good() {
    let edits = [
        ("model: stub", "model: newer", "default"),
        (
            "models:",
            "skills: {echo: {model: other}}\nmodels:",
            "other",
        ),
    ];
    for (old, new, model) in edits {
        let project = project(FLOW);
        promote(&project);

        // An edit that nothing has run with was only tried out.
        project.edit("stipule.yaml", old, new);
        project.cli("check").exits(0);
        project.cli("plan flow").exits(0).omits("cheap");
        configure(&project, "");
        assert_eq!(model_of_run(&project, ""), "cheap");

        project.edit("stipule.yaml", old, new);
        assert_eq!(model_of_run(&project, ""), model);
        configure(&project, "");
        assert_eq!(model_of_run(&project, ""), "default");

        project.cli("rollout promote echo").exits(0);
        assert_eq!(model_of_run(&project, ""), "default");
        project.cli("rollout promote echo --model cheap").exits(0);
        assert_eq!(model_of_run(&project, ""), "cheap");
    }
}

#[test]
fn a_file_that_is_older_than_the_rollout_does_not_end_its_promotion() {
    let project = project(FLOW);
    promote(&project);

    project.edit("stipule.yaml", "model: stub", "model: older");
    project.shell("touch -t 202001010000 stipule.yaml").exits(0);
    assert_eq!(model_of_run(&project, ""), "default");

    configure(&project, "");
    assert_eq!(model_of_run(&project, ""), "cheap");
}

#[test]
fn the_configured_model_answers_with_a_warning_if_the_promoted_one_is_removed() {
    let project = project(FLOW);
    promote(&project);
    project.configure("");

    project
        .cli("run flow --set text=hi")
        .exits(0)
        .prints("no longer has that model");
    assert_eq!(last_model(&project), "default");
}

#[test]
fn rolling_back_a_second_model_returns_to_the_first() {
    let project = project(FLOW);
    promote(&project);
    project
        .cli("rollout start echo --model other --stages 50")
        .exits(0);
    send_traffic(&project, 0..40);
    assert_eq!(arms(&project), ["canary 1.0.0 other", "stable 1.0.0 cheap"]);

    project.cli("rollout promote echo").exits(0);
    assert_eq!(model_of_run(&project, ""), "other");
    project
        .cli("rollout rollback echo --model cheap")
        .prints("`other`");
    assert_eq!(status(&project)["state"], "promoted");
    project.cli("rollout rollback echo").exits(0);
    assert_eq!(model_of_run(&project, ""), "cheap");

    let history = project.list("rollout history echo");
    assert_eq!(pluck(&history, "/number"), [2, 1]);
    assert_eq!(pluck(&history, "/state"), ["rolled_back", "promoted"]);
    project
        .cli("rollout history echo")
        .prints("cheap")
        .prints("other");
    assert_eq!(project.json("rollout history echo 1"), history[1]);
    project
        .cli("rollout history echo 3")
        .prints("no rollout with the number 3");
}

#[test]
fn a_resumed_or_forked_run_keeps_its_model_until_that_is_rolled_back() {
    for is_promoted in [false, true] {
        let project = project(GATED);
        start(&project, "--stages 100");
        if is_promoted {
            project.cli("rollout promote echo").exits(0);
        }

        project.cli("run flow").exits(3);
        project.cli("approve last").exits(0);
        assert_eq!(last_model(&project), "cheap");
        project.cli("runs fork last --from b").exits(0);
        assert_eq!(last_model(&project), "cheap");

        project.cli("run flow").exits(3);
        project.cli("rollout rollback echo").exits(0);
        project.cli("approve last").exits(0);
        assert_eq!(last_model(&project), "default");
        project.cli("runs fork last --from b").exits(0);
        assert_eq!(last_model(&project), "default");
    }
}

#[test]
fn a_run_that_is_resumed_on_another_model_gives_no_sample() {
    let project = project(ECHO_INPUT);
    start(&project, "--stages 100");
    project.model.answer(cheap_gets(no_reply()));
    drop(project.start_until("run flow --set text=hi", "small"));

    project.cli("runs resume last --model other").exits(0);

    assert_eq!(last_model(&project), "other");
    assert_eq!(project.last_decisions()[0]["arm"], "stable");
    assert_eq!(status(&project)["samples"], no_samples());
}

#[test]
fn a_server_rolls_a_model_out_and_back() {
    let project = project(ECHO_INPUT);
    project.write_workflow("gated", GATED);
    let server = ApiServer::new(&project, "");
    let answers_with = |model: &str| {
        server.run("flow", "hi");
        last_model(&project) == model
    };

    let unknown = json!({"skill": "echo", "model": "chep"});
    assert_contains(&server.post("/api/rollouts", unknown).text, "`cheap`");
    let body = json!({"skill": "echo", "model": "cheap", "stages": [100]});
    server.post("/api/rollouts", body).expect_status(200);
    eventually(|| answers_with("cheap"));

    server
        .post("/api/rollouts/echo/promote", json!({}))
        .expect_status(200);
    eventually(|| answers_with("cheap") && project.last_decisions()[0]["model_reason"].is_string());
    let waiting = server.start_run("gated", "hi");
    server.wait_for_status(&waiting, "waiting");

    server
        .post("/api/rollouts/echo/rollback", json!({}))
        .expect_status(200);
    let before = requests_to(&project, "small");
    assert!(answers_with("default"));
    assert_eq!(server.approve(&waiting)["status"], "succeeded");
    assert_eq!(requests_to(&project, "small"), before);

    let history = server.get("/api/rollouts/echo/history").expect_status(200);
    assert_eq!(pluck(array(&history), "/state"), ["rolled_back"]);
    server
        .get("/api/rollouts/nothing/history")
        .expect_status(404);
}

#[test]
fn why_shows_corrections_notes_and_the_errors_of_monitors() {
    let project = project(ECHO_INPUT);
    let cases = indoc! {"
        cases: [{input: {text: hi}, expect: {text: hi}}]
        monitors:
          broken: {assert: '1 / (output.text | length - 2) > 0'}
    "};
    project.write("skills/echo/evals/cases.yaml", cases);
    project.cli("run flow --set text=hi").exits(0);

    project.cli("feedback last a correct=1").exits(0);
    project
        .cli_with_arg(
            "feedback last a correct=0 --expect text=hello --note",
            "too short",
        )
        .exits(0);

    project
        .cli("why")
        .prints("since replaced")
        .prints(r#"expected: {"text":"hello"}"#)
        .prints("note: too short")
        .prints("no score for broken, by monitor:broken");
}
