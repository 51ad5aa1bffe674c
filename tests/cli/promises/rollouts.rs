//! A version that has been rolled back stays rolled back.

use std::time::Duration;

use serde_json::{Value, json};

use crate::serving::{Served, TOKEN, start};
use crate::support::{Project, TEXT_SCHEMA, echo, eventually, says};

fn asking(reference: &str) -> String {
    let step =
        format!("{{skill: '{reference}', with: {{text: '${{{{ input.text }}}}'}}, repairs: 0}}");
    format!("input_schema: {TEXT_SCHEMA}\nsteps: {{a: {step}}}")
}

fn edit(project: &Project, version: &str, instructions: &str) {
    project.skill("");
    project.write(
        "skills/echo/skill.yaml",
        project
            .read("skills/echo/skill.yaml")
            .replace("1.0.0", version),
    );
    project.write("skills/echo/instructions.md", instructions);
}

fn publish(project: &Project, version: &str, instructions: &str) {
    edit(project, version, instructions);
    project.cli("skills publish echo").exits(0);
}

/// `flow` takes any version of `echo`, and `needy` only the line of `bad`, which is published and
/// on disk.
fn with_bad(bad: &str) -> Project {
    let project = Project::with(&asking("echo"));
    publish(&project, "1.0.0", "GOOD");
    publish(&project, bad, "BAD");
    project.write("workflows/needy.yaml", asking(&format!("echo@^{bad}")));
    project
}

fn rolled_back(bad: &str) -> Project {
    let project = with_bad(bad);
    project.cli(&format!("rollout promote echo@{bad}")).exits(0);
    project
        .cli("rollout rollback echo --reason nonsense")
        .exits(0)
        .tells("The workflow `needy` no longer runs");
    project
}

fn affected(standing: &Value) -> Vec<&str> {
    standing["affected_workflows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["workflow"].as_str().unwrap())
        .collect()
}

fn problem(server: &Served, workflow: &str) -> Value {
    let workflows = server.get("/api/workflows").is(200);
    workflows
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == workflow)
        .unwrap()["problem"]
        .clone()
}

fn keys(count: usize) -> String {
    (0..count)
        .map(|key| format!("{}\n", json!({"text": format!("key {key}")})))
        .collect()
}

#[test]
fn only_use_runs_a_rolled_back_version() {
    for bad in ["1.1.0", "2.0.0"] {
        let project = rolled_back(bad);
        project.write("workflows/exact.yaml", asking(&format!("echo@={bad}")));
        project.write(
            "workflows/parent.yaml",
            "steps: {a: {workflow: needy, with: {text: x}}}",
        );
        project.write(
            "workflows/routed.yaml",
            "steps: {a: {route: {among: 'ech*'}, with: {text: x}}}",
        );
        assert_eq!(
            affected(&project.json("rollout rollback echo")),
            ["exact", "needy", "parent"]
        );

        for command in [
            "check",
            "plan needy",
            "run needy --set text=x",
            "run exact --set text=x",
            "run parent",
            "run flow --set text=x --working-copy",
            "run routed --working-copy",
        ] {
            project
                .cli(command)
                .exits(2)
                .tells(&format!("{bad}, which has been rolled back"));
        }
        project.cli("run flow --set text=x").exits(0);
        project.cli("run routed").exits(0);
        assert_eq!(
            project.json("skills show echo")["published"][1]["stable"],
            false
        );

        std::fs::remove_dir_all(project.root().join("skills")).unwrap();
        project
            .cli("run needy --set text=x")
            .exits(2)
            .tells("has been rolled back");
        assert_eq!(project.model.count("BAD"), 0);

        project
            .cli(&format!("run needy --set text=x --use echo@{bad}"))
            .exits(0);
        assert_eq!(project.model.count("BAD"), 1);
    }
}

#[test]
fn another_number_does_not_bring_it_back_but_a_fix_does() {
    let project = rolled_back("2.0.0");
    edit(&project, "2.0.1", "BAD");
    project
        .cli("run needy --set text=x")
        .exits(2)
        .tells("has been rolled back");
    project
        .cli("skills publish echo")
        .exits(0)
        .tells("It is not stable");
    project
        .cli("rollout promote echo@2.0.1")
        .exits(1)
        .tells("has the same content as 2.0.0");

    // A fix can be tried under the old number, but only by somebody who asks for the working copy.
    edit(&project, "2.0.0", "FIXED");
    project.cli("run needy --set text=x").exits(2);
    project
        .cli("run needy --set text=x --working-copy")
        .exits(0);

    edit(&project, "2.0.2", "FIXED");
    project
        .cli("rollout status echo")
        .tells("`needy` gets the working copy 2.0.2");
    project.cli("skills publish echo").exits(0);
    project.cli("run needy --set text=x").exits(0);
    assert_eq!(project.json("why")["decisions"][0]["arm"], "stable");
    assert_eq!(project.model.count("BAD"), 0);
}

#[test]
fn a_server_refuses_only_the_workflows_that_need_it() {
    let project = with_bad("1.1.0");
    // This one admits the old version, but reads what only the new one gives.
    edit(&project, "1.2.0", "BAD too");
    let wider = "output_schema: {type: object, required: [text], properties: {text: {type: string}, more: {type: string}}}";
    let descriptor = project
        .read("skills/echo/skill.yaml")
        .replace(&format!("output_schema: {TEXT_SCHEMA}"), wider);
    project.write("skills/echo/skill.yaml", descriptor);
    project.cli("skills publish echo").exits(0);
    project.cli("rollout promote echo@1.2.0").exits(0);
    project.write(
        "workflows/reader.yaml",
        asking("echo@^1") + "\noutput: ${{ steps.a.output.more }}",
    );

    let server = Served::new(&project, "");
    server.run("needy", "before");
    let standing = server
        .post("/api/rollouts/echo/rollback", json!({}))
        .is(200);
    assert_eq!(affected(&standing), ["needy", "reader"]);

    for server in [server, Served::new(&project, "")] {
        for workflow in ["needy", "reader"] {
            server
                .post("/api/runs", start(workflow, "after"))
                .refuses(409, "echo@1.2.0");
        }
        server.run("flow", "after");
        eventually(|| {
            problem(&server, "reader")
                .to_string()
                .contains("needs the rolled-back `echo@1.2.0`")
        });
        assert_eq!(problem(&server, "flow"), Value::Null);
        assert_eq!(server.get("/api/me").is(200)["problem"], Value::Null);
    }
    assert_eq!(project.model.count("BAD"), 1);
}

#[test]
fn the_last_good_project_does_not_keep_it_running() {
    for is_broken_first in [true, false] {
        let project = with_bad("2.0.0");
        let server = Served::new(&project, "");
        let break_project = || {
            project.write("workflows/typo.yaml", "steps: {a: {skill: nothing}}");
            eventually(|| !server.get("/api/me").is(200)["problem"].is_null());
        };

        project.cli("rollout start echo@2.0.0 --skip-eval").exits(0);
        if is_broken_first {
            break_project();
        }
        project.cli("rollout rollback echo").exits(0);
        eventually(|| !problem(&server, "needy").is_null());
        if !is_broken_first {
            break_project();
        }
        server
            .post("/api/runs", start("needy", "x"))
            .refuses(409, "echo@2.0.0");
        server.run("flow", "x");
        assert_eq!(project.model.count("BAD"), 0);
    }
}

#[test]
fn a_server_for_published_skills_takes_no_draft_in_its_place() {
    let project = rolled_back("1.1.0");
    edit(&project, "1.1.1", "DRAFT");
    let mut command = project.command("serve --port 0 --host 0.0.0.0");
    let server = Served::start(command.env("STIPULE_TOKEN", TOKEN));
    server
        .post("/api/runs", start("needy", "x"))
        .refuses(409, "has been rolled back");
    server.run("flow", "x");
    assert_eq!(project.model.count("DRAFT"), 0);
}

#[test]
fn an_automatic_rollback_stops_a_batch_that_needs_it_and_a_promotion_must_be_forced() {
    // The first is reached as a working copy, and the second as the stable version of its line.
    for bad in ["1.1.0", "2.0.0"] {
        let project = with_bad(bad);
        project
            .cli(&format!("rollout start echo@{bad} --stages 50 --skip-eval"))
            .exits(0);
        project.model.answer(|request| {
            let text = request.to_string();
            if text.contains("slow") {
                echo(request).set_delay(Duration::from_millis(20))
            } else if text.contains("BAD") {
                says("no JSON")
            } else {
                echo(request)
            }
        });

        std::thread::scope(|scope| {
            let batch = scope.spawn(|| {
                project.pipe(
                    &keys(2000).replace("key", "slow"),
                    "run needy --batch - --concurrency 1",
                )
            });
            eventually(|| project.model.count("slow") > 0);
            project
                .pipe(&keys(100), "run flow --batch -")
                .tells("has been rolled back");
            let asked = project.model.count("slow");
            batch
                .join()
                .unwrap()
                .exits(1)
                .tells("`needy` no longer runs")
                .tells("worse by more than chance");
            // One run may have been under way.
            assert!(project.model.count("slow") <= asked + 1);
        });

        for command in [
            "promote echo".to_owned(),
            format!("promote echo@{bad}"),
            format!("start echo@{bad}"),
        ] {
            project
                .cli(&format!("rollout {command}"))
                .exits(1)
                .tells("worse by more than chance")
                .tells("`--force`");
        }
        assert_eq!(project.json("rollout promote echo --force")["stable"], bad);
        project
            .cli("rollout status echo")
            .tells("worse by more than chance")
            .tells("forced after the rollback");
        project.cli("run needy --set text=slow").exits(0);
    }
}

#[test]
fn an_older_rollback_still_holds_after_other_rollouts() {
    let project = rolled_back("1.1.0");
    publish(&project, "1.2.0", "BETTER");
    project.cli("rollout promote echo@1.2.0").exits(0);
    project
        .cli("rollout promote echo@1.1.0")
        .exits(1)
        .tells("(nonsense)");

    std::fs::remove_file(project.root().join("workflows/needy.yaml")).unwrap();
    let standing = project.json("rollout start echo@1.1.0 --skip-eval --force");
    let changes: Vec<_> = standing["history"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["change"])
        .collect();
    assert_eq!(changes, ["started", "promoted", "rolled back", "started"]);
    assert_eq!(project.json("rollout promote echo")["stable"], "1.1.0");
}

#[test]
fn a_request_fails_unless_the_rollout_is_as_it_expects() {
    let project = with_bad("1.1.0");
    project
        .cli("rollout promote echo@1.1.0 --expect active")
        .exits(1)
        .tells("has had no rollout");
    project.cli("rollout start echo@1.1.0 --skip-eval").exits(0);
    project
        .cli("rollout pause echo --expect running")
        .exits(2)
        .tells("`rolled_back`");
    project.cli("rollout pause echo --expect active").exits(0);
    for order in ["pause", "resume", "promote", "rollback"] {
        project
            .cli(&format!("rollout {order} echo --expect active"))
            .exits(1)
            .tells("is `paused`");
    }

    let server = Served::new(&project, "");
    let order = |order: &str, body| server.post(&format!("/api/rollouts/echo@1.1.0/{order}"), body);
    order("rollback", json!({"expect": "paused"})).is(200);
    order("promote", json!({"expect": "paused", "force": true})).refuses(409, "is `rolled_back`");
    order("promote", json!({})).refuses(409, "has been rolled back");
    server
        .post("/api/rollouts", json!({"skill": "echo@1.1.0"}))
        .refuses(409, "has been rolled back");
    assert_eq!(
        order("promote", json!({"expect": "rolled_back", "force": true})).is(200)["stable"],
        "1.1.0"
    );
}

#[test]
fn a_promotion_that_races_with_a_rollback_never_undoes_it() {
    let project = with_bad("1.1.0");
    for _ in 0..8 {
        project
            .cli("rollout start echo@1.1.0 --skip-eval --force")
            .exits(0);
        std::thread::scope(|scope| {
            scope.spawn(|| project.cli("rollout promote echo@1.1.0"));
            project.cli("rollout rollback echo").exits(0);
        });
        assert_eq!(project.json("rollout status echo")["state"], "rolled_back");
    }
}

/// Two steps use the skill, with an approval between them. Its good version is stable, and its bad
/// one published.
fn around_an_approval() -> Project {
    let project = Project::with(
        "steps:
  first: {skill: echo, with: {text: hi}}
  ok: {approval: Go?, needs: [first]}
  second: {skill: echo, with: {text: hi}, needs: [ok]}",
    );
    project.cli("skills publish echo").exits(0);
    project.write(
        "skills/echo/skill.yaml",
        project
            .read("skills/echo/skill.yaml")
            .replace("1.0.0", "1.1.0"),
    );
    project.write("skills/echo/instructions.md", "BAD");
    project.cli("skills publish echo").exits(0);
    project
}

#[test]
fn a_rollback_takes_the_candidate_from_a_run_that_has_it() {
    let project = around_an_approval();
    project
        .cli("rollout start echo@1.1.0 --skip-eval --stages 100")
        .exits(0);
    project.cli("run flow").exits(3);
    project.cli("rollout rollback echo").exits(0);

    project.cli("approve last").exits(0);
    assert_eq!(project.model.count("BAD"), 1);
    project
        .cli("why last second")
        .tells("echo@1.0.0")
        .tells("1.1.0 has been rolled back");
}

#[test]
fn a_run_that_has_only_the_rolled_back_version_says_how_to_go_on() {
    let project = around_an_approval();
    project.cli("rollout promote echo@1.1.0").exits(0);
    project.cli("run flow").exits(3);
    project.cli("rollout rollback echo").exits(0);

    project
        .cli("approve last")
        .exits(1)
        .tells("--from second --use echo@VERSION");
    project.cli("runs resume last").exits(1);
    project
        .cli("runs fork last --from second")
        .exits(2)
        .tells("rolled back");
    project
        .cli("runs fork last --from second --use echo@1.0.0")
        .exits(0);
    assert_eq!(project.model.count("BAD"), 1);
}
