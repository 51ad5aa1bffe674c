//! A version that has been rolled back stays rolled back.

use std::thread;
use std::time::Duration;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use crate::serving::{ApiServer, TOKEN, run_body};
use crate::support::{
    Project, TEXT_SCHEMA, array, batch_input, echo, eventually, mentions, pluck, says,
};

/// Returns a workflow that passes its input to the skill with this reference.
fn workflow_using(reference: &str) -> String {
    let text = "${{ input.text }}";
    formatdoc! {"
        input_schema: {TEXT_SCHEMA}
        steps:
          a:
            skill: {reference}
            with:
              text: {text}
            repairs: 0
    "}
}

fn write_version(project: &Project, version: &str, instructions: &str) {
    project.write_skill("");
    project.edit("skills/echo/skill.yaml", "1.0.0", version);
    project.write("skills/echo/instructions.md", instructions);
}

fn publish(project: &Project, version: &str, instructions: &str) {
    write_version(project, version, instructions);
    project.cli("skills publish echo").exits(0);
}

/// Creates a project in which 1.0.0 is stable, and the version `bad` is published and on disk.
///
/// The workflow `flow` takes any version of `echo`, and `needy` takes only `^bad`.
fn project_with_bad_version(bad: &str) -> Project {
    let project = Project::with_workflow(&workflow_using("echo"));
    publish(&project, "1.0.0", "GOOD");
    publish(&project, bad, "BAD");
    project.write_workflow("needy", &workflow_using(&format!("echo@^{bad}")));
    project
}

/// Like [`project_with_bad_version`], after `bad` has been promoted and rolled back.
fn project_after_rollback(bad: &str) -> Project {
    let project = project_with_bad_version(bad);
    project.cli(&format!("rollout promote echo@{bad}")).exits(0);
    project
        .cli("rollout rollback echo --reason nonsense")
        .exits(0)
        .prints("The workflow `needy` can no longer run");
    project
}

fn affected_workflows(rollout_status: &Value) -> Vec<Value> {
    pluck(array(&rollout_status["affected_workflows"]), "/workflow")
}

/// Returns the reason why a server does not run a workflow, or null if it does.
fn workflow_problem(server: &ApiServer, name: &str) -> Value {
    let workflows = server.get("/api/workflows").expect_status(200);
    let workflow = array(&workflows)
        .iter()
        .find(|workflow| workflow["name"] == name);
    workflow.unwrap()["problem"].clone()
}

/// Returns the reason why a server could not reload its project, or null if it could.
fn project_problem(server: &ApiServer) -> Value {
    server.get("/api/me").expect_status(200)["problem"].clone()
}

/// Returns a batch of inputs whose texts are `prefix` and a number.
fn numbered_inputs(prefix: &str, count: usize) -> String {
    batch_input((0..count).map(|number| format!("{prefix} {number}")))
}

#[test]
fn only_the_use_option_runs_a_rolled_back_version() {
    let parent = indoc! {"
        steps:
          a:
            workflow: needy
            with: {text: x}
    "};
    let routed = indoc! {"
        steps:
          a:
            route: {among: 'ech*'}
            with: {text: x}
    "};

    for bad in ["1.1.0", "2.0.0"] {
        let project = project_after_rollback(bad);
        project.write_workflow("exact", &workflow_using(&format!("echo@={bad}")));
        project.write_workflow("parent", parent);
        project.write_workflow("routed", routed);
        let status = project.json("rollout rollback echo");
        assert_eq!(affected_workflows(&status), ["exact", "needy", "parent"]);

        let refusal = format!("{bad}, which has been rolled back");
        for command in [
            "check",
            "plan needy",
            "run needy --set text=x",
            "run exact --set text=x",
            "run parent",
            "run flow --set text=x --working-copy",
            "run routed --working-copy",
        ] {
            project.cli(command).exits(2).prints(&refusal);
        }
        project.cli("run flow --set text=x").exits(0);
        project.cli("run routed").exits(0);
        let skill = project.json("skills show echo");
        assert_eq!(skill["published"][1]["stable"], false);

        project.remove("skills");
        project
            .cli("run needy --set text=x")
            .exits(2)
            .prints("has been rolled back");
        assert_eq!(project.model.count("BAD"), 0);

        project
            .cli(&format!("run needy --set text=x --use echo@{bad}"))
            .exits(0);
        assert_eq!(project.model.count("BAD"), 1);
    }
}

#[test]
fn a_new_number_does_not_bring_a_rolled_back_version_back_but_a_fix_runs() {
    let project = project_after_rollback("2.0.0");

    write_version(&project, "2.0.1", "BAD");
    project
        .cli("run needy --set text=x")
        .exits(2)
        .prints("has been rolled back");
    project
        .cli("skills publish echo")
        .exits(0)
        .prints("It is not the stable version");
    project
        .cli("rollout promote echo@2.0.1")
        .exits(1)
        .prints("has the same content as 2.0.0");

    // A fix can be tried under the old number, but only by somebody who asks for the working copy.
    write_version(&project, "2.0.0", "FIXED");
    project.cli("run needy --set text=x").exits(2);
    project
        .cli("run needy --set text=x --working-copy")
        .exits(0);

    write_version(&project, "2.0.2", "FIXED");
    project
        .cli("rollout status echo")
        .prints("`needy` uses the working copy 2.0.2");
    project.cli("skills publish echo").exits(0);
    project.cli("run needy --set text=x").exits(0);
    assert_eq!(project.last_decisions()[0]["arm"], "stable");
    assert_eq!(project.model.count("BAD"), 0);
}

#[test]
fn a_server_refuses_only_the_workflows_that_need_the_rolled_back_version() {
    let project = project_with_bad_version("1.1.0");
    let wider_output = indoc! {"
        output_schema:
          type: object
          required: [text]
          properties:
            text: {type: string}
            more: {type: string}
    "};
    write_version(&project, "1.2.0", "BAD too");
    let usual_output = format!("output_schema: {TEXT_SCHEMA}");
    project.edit("skills/echo/skill.yaml", &usual_output, wider_output);
    project.cli("skills publish echo").exits(0);
    project.cli("rollout promote echo@1.2.0").exits(0);

    // This workflow admits the old version, but reads what only the new one gives.
    let reader = workflow_using("echo@^1") + "output: ${{ steps.a.output.more }}";
    project.write_workflow("reader", &reader);
    let old_server = ApiServer::new(&project, "");
    old_server.run("needy", "before");

    let status = old_server
        .post("/api/rollouts/echo/rollback", json!({}))
        .expect_status(200);

    assert_eq!(affected_workflows(&status), ["needy", "reader"]);
    let new_server = ApiServer::new(&project, "");
    for server in [old_server, new_server] {
        server
            .post("/api/runs", run_body("needy", "after"))
            .refuses(409, "echo@1.2.0");
        server
            .post("/api/runs", run_body("reader", "after"))
            .refuses(409, "echo@1.2.0");
        server.run("flow", "after");

        eventually(|| {
            let problem = workflow_problem(&server, "reader").to_string();
            problem.contains("needs the rolled-back `echo@1.2.0`")
        });
        assert_eq!(workflow_problem(&server, "flow"), Value::Null);
        assert_eq!(project_problem(&server), Value::Null);
    }
    assert_eq!(project.model.count("BAD"), 1);
}

/// A server whose project has a rollout of the bad version 2.0.0.
struct ServedRollout {
    server: ApiServer,
    project: Project,
}

impl ServedRollout {
    fn start() -> Self {
        let project = project_with_bad_version("2.0.0");
        let server = ApiServer::new(&project, "");
        project.cli("rollout start echo@2.0.0 --skip-eval").exits(0);
        Self { server, project }
    }

    /// Adds a mistake, so that the server keeps serving the last project that passed `check`.
    fn break_project(&self) {
        let mistaken = indoc! {"
            steps:
              a: {skill: nothing}
        "};
        self.project.write_workflow("typo", mistaken);
        eventually(|| !project_problem(&self.server).is_null());
    }

    fn roll_back(&self) {
        self.project.cli("rollout rollback echo").exits(0);
        eventually(|| !workflow_problem(&self.server, "needy").is_null());
    }

    #[track_caller]
    fn assert_bad_version_does_not_run(&self) {
        self.server
            .post("/api/runs", run_body("needy", "x"))
            .refuses(409, "echo@2.0.0");
        self.server.run("flow", "x");
        assert_eq!(self.project.model.count("BAD"), 0);
    }
}

#[test]
fn a_rollback_reaches_a_server_whose_project_is_broken() {
    let rollout = ServedRollout::start();

    rollout.break_project();
    rollout.roll_back();

    rollout.assert_bad_version_does_not_run();
}

#[test]
fn breaking_the_project_of_a_server_does_not_undo_a_rollback() {
    let rollout = ServedRollout::start();

    rollout.roll_back();
    rollout.break_project();

    rollout.assert_bad_version_does_not_run();
}

#[test]
fn a_server_for_published_skills_does_not_replace_a_rolled_back_version_with_a_draft() {
    let project = project_after_rollback("1.1.0");
    write_version(&project, "1.1.1", "DRAFT");
    let mut command = project.command("serve --port 0 --host 0.0.0.0");
    let server = ApiServer::start(command.env("STIPULE_TOKEN", TOKEN));

    server
        .post("/api/runs", run_body("needy", "x"))
        .refuses(409, "has been rolled back");
    server.run("flow", "x");

    assert_eq!(project.model.count("DRAFT"), 0);
}

/// Makes the bad version fail in `flow` while a slow batch of `needy` is running.
fn assert_automatic_rollback_stops_a_batch(project: &Project) {
    project.model.answer(|request| {
        if mentions(request, "slow") {
            echo(request).set_delay(Duration::from_millis(20))
        } else if mentions(request, "BAD") {
            says("no JSON")
        } else {
            echo(request)
        }
    });
    let slow_inputs = numbered_inputs("slow", 2000);
    let failing_inputs = numbered_inputs("key", 100);

    thread::scope(|scope| {
        let slow_batch =
            scope.spawn(|| project.pipe(&slow_inputs, "run needy --batch - --concurrency 1"));
        eventually(|| project.model.count("slow") > 0);

        project
            .pipe(&failing_inputs, "run flow --batch -")
            .prints("has been rolled back");
        let requests_at_rollback = project.model.count("slow");

        let stopped = slow_batch.join().unwrap();
        stopped
            .exits(1)
            .prints("`needy` can no longer run")
            .prints("worse by more than chance");
        // One run may have been in progress.
        assert!(project.model.count("slow") <= requests_at_rollback + 1);
    });
}

#[test]
fn an_automatic_rollback_stops_a_batch_that_needs_it_and_a_promotion_must_be_forced() {
    // `needy` reaches the first as a working copy, and the second as the stable version of its
    // line.
    for bad in ["1.1.0", "2.0.0"] {
        let project = project_with_bad_version(bad);
        project
            .cli(&format!("rollout start echo@{bad} --stages 50 --skip-eval"))
            .exits(0);

        assert_automatic_rollback_stops_a_batch(&project);

        for command in [
            "rollout promote echo",
            &format!("rollout promote echo@{bad}"),
            &format!("rollout start echo@{bad}"),
        ] {
            project
                .cli(command)
                .exits(1)
                .prints("worse by more than chance")
                .prints("`--force`");
        }

        assert_eq!(project.json("rollout promote echo --force")["stable"], bad);
        project
            .cli("rollout status echo")
            .prints("worse by more than chance")
            .prints("forced after the rollback");
        project.cli("run needy --set text=slow").exits(0);
    }
}

#[test]
fn an_older_rollback_still_holds_after_other_rollouts() {
    let project = project_after_rollback("1.1.0");
    publish(&project, "1.2.0", "BETTER");
    project.cli("rollout promote echo@1.2.0").exits(0);

    project
        .cli("rollout promote echo@1.1.0")
        .exits(1)
        .prints("(nonsense)");

    project.remove("workflows/needy.yaml");
    let forced = project.json("rollout start echo@1.1.0 --skip-eval --force");
    let changes = pluck(array(&forced["history"]), "/change");
    assert_eq!(changes, ["started", "promoted", "rolled back", "started"]);
    assert_eq!(project.json("rollout promote echo")["stable"], "1.1.0");
}

#[test]
fn a_request_fails_unless_the_rollout_is_in_the_expected_state() {
    let project = project_with_bad_version("1.1.0");
    project
        .cli("rollout promote echo@1.1.0 --expect active")
        .exits(1)
        .prints("has had no rollout");

    project.cli("rollout start echo@1.1.0 --skip-eval").exits(0);
    project
        .cli("rollout pause echo --expect running")
        .exits(2)
        .prints("`rolled_back`");
    project.cli("rollout pause echo --expect active").exits(0);
    for action in ["pause", "resume", "promote", "rollback"] {
        let command = format!("rollout {action} echo --expect active");
        project.cli(&command).exits(1).prints("is `paused`");
    }

    let server = ApiServer::new(&project, "");
    let post =
        |action: &str, body| server.post(&format!("/api/rollouts/echo@1.1.0/{action}"), body);
    post("rollback", json!({"expect": "paused"})).expect_status(200);
    post("promote", json!({"expect": "paused", "force": true})).refuses(409, "is `rolled_back`");
    post("promote", json!({})).refuses(409, "has been rolled back");
    // An HTTP client is told of the field, and not of the command line's flag.
    post("promote", json!({})).refuses(409, "set `force` to send traffic");
    server
        .post("/api/rollouts", json!({"skill": "echo@1.1.0"}))
        .refuses(409, "has been rolled back");

    let forced =
        post("promote", json!({"expect": "rolled_back", "force": true})).expect_status(200);
    assert_eq!(forced["stable"], "1.1.0");
}

#[test]
fn a_promotion_that_races_with_a_rollback_never_undoes_it() {
    let project = project_with_bad_version("1.1.0");

    for _ in 0..8 {
        project
            .cli("rollout start echo@1.1.0 --skip-eval --force")
            .exits(0);

        thread::scope(|scope| {
            scope.spawn(|| project.cli("rollout promote echo@1.1.0"));
            project.cli("rollout rollback echo").exits(0);
        });

        assert_eq!(project.json("rollout status echo")["state"], "rolled_back");
    }
}

/// Creates a project in which two steps use the skill, with an approval between them.
///
/// The good version 1.0.0 is stable, and the bad version 1.1.0 is published.
fn project_with_approval_between_steps() -> Project {
    let project = Project::with_workflow(indoc! {"
        steps:
          first:
            skill: echo
            with: {text: hi}
          ok:
            approval: Go?
            needs: [first]
          second:
            skill: echo
            with: {text: hi}
            needs: [ok]
    "});
    project.cli("skills publish echo").exits(0);
    publish(&project, "1.1.0", "BAD");
    project
}

#[test]
fn a_rollback_moves_a_waiting_run_from_the_candidate_to_the_stable_version() {
    let project = project_with_approval_between_steps();
    project
        .cli("rollout start echo@1.1.0 --skip-eval --stages 100")
        .exits(0);
    project.cli("run flow").exits(3);

    project.cli("rollout rollback echo").exits(0);
    project.cli("approve last").exits(0);

    assert_eq!(project.model.count("BAD"), 1);
    project
        .cli("why last second")
        .prints("echo@1.0.0")
        .prints("1.1.0 has been rolled back");
}

#[test]
fn a_run_that_has_only_the_rolled_back_version_says_how_to_continue() {
    let project = project_with_approval_between_steps();
    project.cli("rollout promote echo@1.1.0").exits(0);
    project.cli("run flow").exits(3);
    project.cli("rollout rollback echo").exits(0);

    project
        .cli("approve last")
        .exits(1)
        .prints("--from second --use echo@VERSION");
    project.cli("runs resume last").exits(1);
    project
        .cli("runs fork last --from second")
        .exits(2)
        .prints("rolled back");
    project
        .cli("runs fork last --from second --use echo@1.0.0")
        .exits(0);

    assert_eq!(project.model.count("BAD"), 1);
}

#[test]
fn a_batch_follows_a_rollback_although_the_settings_have_been_broken_since_it_began() {
    let project = project_with_bad_version("1.1.0");
    project.cli("rollout promote echo@1.1.0").exits(0);
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_millis(20)));
    project.write("batch.jsonl", numbered_inputs("line", 5000));

    let _batch = project.start_until("run flow --batch batch.jsonl --concurrency 1", "BAD");
    project.write("stipule.yaml", "models: [");
    project.cli("rollout rollback echo").exits(0);

    eventually(|| project.model.count("GOOD") > 0);
}

#[test]
fn a_server_that_starts_before_there_is_a_store_notices_the_first_published_version() {
    let project = Project::with_workflow(&workflow_using("echo"));
    let server = ApiServer::new(&project, "");

    project.cli("skills publish echo").exits(0);

    eventually(|| {
        server.run("flow", "hi");
        project.last_decisions()[0]["arm"] == "stable"
    });
}
