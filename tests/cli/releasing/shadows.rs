//! Shadows and replays, which must never act.

use serde_json::json;

use super::{FLOW, TOOLS, USES_TOOLS, calling, is_new};
use crate::support::{Project, echo, says};

fn with_other_calls() -> Project {
    let project = Project::with_two_versions(
        &FLOW.replace("repairs: 0", "scope: {pay: {to: ann}}"),
        USES_TOOLS,
    );
    project.model.answer(|request| {
        let calls = [
            ("look", "{}"),
            ("pay", "{}"),
            ("pay", r#"{"more": 1}"#),
            ("look", r#"{"more": 1}"#),
        ];
        calling(request, &calls[..if is_new(request) { 4 } else { 2 }])
    });
    project
}

#[test]
fn a_shadow_sees_what_the_stable_version_saw_and_writes_nothing() {
    let project = with_other_calls();
    project.cli("rollout start echo@1.0.1 --skip-eval").exits(0);
    let run = project.json("run flow --set text=hi");
    assert_eq!(run["usage"]["model_calls"], 3);
    assert_eq!(
        project.sent(),
        "look {}\npay {\"to\":\"ann\"}\nlook {\"more\":1}\n"
    );
    let shadow = project.json("why last a")["decisions"][1].take();
    assert_eq!(
        shadow["output"]["text"],
        r#"{"seen":1} {"paid":1} {"recorded":true} {"seen":1}"#
    );
    assert_eq!(
        [&shadow["arm"], &shadow["shadow_of"]],
        [&json!("shadow"), &run["id"]]
    );
    assert_eq!(project.json("runs list").as_array().unwrap().len(), 1);
    assert_eq!(project.decisions("run_input.text=='hi'").len(), 2);
    let id = shadow["run"].as_str().unwrap();
    project
        .cli(&format!("runs fork {id} --from a"))
        .exits(2)
        .tells("is a shadow");
}

#[test]
fn a_failing_shadow_touches_no_run_and_is_rolled_back() {
    let project = Project::with_two_versions(&format!("budget: {{model_calls: 1}}\n{FLOW}"), "");
    project.cli("rollout start echo@1.0.1").exits(0);
    project.model.answer(|request| {
        if is_new(request) {
            says("no JSON")
        } else {
            echo(request)
        }
    });
    assert!(
        project
            .traffic(0..40)
            .iter()
            .all(|run| run["steps"]["a"]["status"] == "succeeded")
    );
    project
        .cli("rollout status echo")
        .tells("rolled back: in shadow, the candidate failed 100%");
}

#[test]
fn a_pair_is_scored_once_both_of_its_decisions_are() {
    let project = Project::with_two_versions(FLOW, "");
    project
        .cli("rollout start echo@1.0.1 --metric right")
        .exits(0);
    project.traffic(0..1);
    for (decision, scored) in project.decisions("true").iter().zip([0, 1]) {
        project
            .cli(&format!(
                "feedback {} a right=1",
                decision["run"].as_str().unwrap()
            ))
            .exits(0);
        assert_eq!(
            project.status()["guards"][3]["samples"],
            json!({"stable": scored, "candidate": scored})
        );
    }
}

#[test]
fn a_replay_shows_each_changed_field_and_write_and_reaches_nothing() {
    let project = with_other_calls();
    project
        .cli("replay echo@1.0.1")
        .exits(1)
        .tells("nothing to replay");
    project.traffic(0..3);
    let sent = project.sent();
    assert_eq!(project.json("replay echo@1.0.0")["changed"], 0);
    let replay = project.json("replay echo@1.0.1 --last 2");
    assert_eq!(
        [&replay["replayed"], &replay["changed"], &replay["failed"]],
        [2, 2, 0]
    );
    let fields = &replay["diffs"][0]["fields"];
    assert_eq!(
        [&fields[0]["field"], &fields[1]["field"]],
        ["output.text", "writes"]
    );
    assert!(
        fields[0]["after"]
            .as_str()
            .unwrap()
            .contains("no fixture or recorded result")
    );
    project.model.answer(|_| says("no JSON"));
    project
        .cli("replay echo@1.0.1")
        .exits(1)
        .tells("0 the same, 0 changed, 3 failed");
    assert_eq!((project.sent(), project.decisions("true").len()), (sent, 3));
}

#[test]
fn an_agent_with_tools_of_its_own_is_neither_shadowed_nor_replayed() {
    let project = Project::with_two_versions(FLOW, "");
    project.traffic(0..1);
    project.write(
        "stipule.yaml",
        format!(
            "models: {{default: {{provider: command, command: [cat], unconfined: true}}}}\n{TOOLS}"
        ),
    );
    project
        .cli("rollout start echo@1.0.1 --skip-eval")
        .exits(1)
        .tells("leave `shadow` out");
    project
        .cli("replay echo@1.0.1")
        .exits(2)
        .tells("cannot hold back");
}
