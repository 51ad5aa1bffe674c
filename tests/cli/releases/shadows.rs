//! Shadows and replays run a version again on real input, and must never write.

use indoc::formatdoc;
use serde_json::{Value, json};

use super::{FLOW, TOOLS, USES_TOOLS, candidate_gets, is_from_candidate, next_tool_call};
use crate::support::{Project, assert_contains, says, string};

/// Creates a project whose candidate makes the calls of the stable version, and two more.
fn project_with_busier_candidate() -> Project {
    let workflow = FLOW.replace("repairs: 0", "scope: {pay: {to: ann}}");
    let project = Project::with_two_versions(&workflow, USES_TOOLS);
    project.model.answer(|request| {
        let mut tool_calls = vec![("look", "{}"), ("pay", "{}")];
        if is_from_candidate(request) {
            tool_calls.push(("pay", r#"{"more": 1}"#));
            tool_calls.push(("look", r#"{"more": 1}"#));
        }
        next_tool_call(request, &tool_calls)
    });
    project
}

#[test]
fn a_shadow_sees_what_the_stable_version_saw_and_writes_nothing() {
    let project = project_with_busier_candidate();
    project.cli("rollout start echo@1.0.1 --skip-eval").exits(0);

    let run = project.json("run flow --set text=hi");

    assert_eq!(run["usage"]["model_calls"], 3);
    // Of the calls of the shadow, only its additional read was really made.
    assert_eq!(
        project.tool_log(),
        "look {}\npay {\"to\":\"ann\"}\nlook {\"more\":1}\n"
    );

    let shadow = &project.json("why last a")["decisions"][1];
    let results = r#"{"seen":1} {"paid":1} {"recorded":true} {"seen":1}"#;
    assert_eq!(shadow["output"]["text"], results);
    assert_eq!(shadow["arm"], "shadow");
    assert_eq!(shadow["shadow_of"], run["id"]);

    assert_eq!(project.list("runs list").len(), 1);
    assert_eq!(project.decisions_where("run_input.text=='hi'").len(), 2);
    let fork_command = format!("runs fork {} --from a", string(&shadow["run"]));
    project.cli(&fork_command).exits(2).prints("is a shadow");
}

#[test]
fn a_failing_shadow_affects_no_run_and_is_rolled_back() {
    let workflow = FLOW.to_owned() + "budget: {model_calls: 1}";
    let project = Project::with_two_versions(&workflow, "");
    project.cli("rollout start echo@1.0.1").exits(0);
    project.model.answer(candidate_gets(says("no JSON")));

    let runs = project.send_traffic(0..40);

    for run in runs {
        assert_eq!(run["steps"]["a"]["status"], "succeeded");
    }
    project
        .cli("rollout status echo")
        .prints("rolled back: in shadow, the candidate failed 100%");
}

#[test]
fn a_decision_and_its_shadow_count_as_samples_once_both_are_scored() {
    let project = Project::with_rollout("--metric right");
    project.send_traffic(0..1);
    let decisions = project.all_decisions();
    let score = |decision: &Value| {
        let run = string(&decision["run"]);
        project.cli(&format!("feedback {run} a right=1")).exits(0);
    };
    let samples = || project.rollout_status()["guards"][3]["samples"].clone();

    score(&decisions[0]);
    assert_eq!(samples(), json!({"stable": 0, "candidate": 0}));

    score(&decisions[1]);
    assert_eq!(samples(), json!({"stable": 1, "candidate": 1}));
}

#[test]
fn a_replay_shows_each_changed_field_and_write_and_calls_no_capability() {
    let project = project_with_busier_candidate();
    project
        .cli("replay echo@1.0.1")
        .exits(1)
        .prints("nothing to replay");
    project.send_traffic(0..3);
    let tool_log_before = project.tool_log();

    assert_eq!(project.json("replay echo@1.0.0")["changed"], 0);

    let replay = project.json("replay echo@1.0.1 --last 2");
    assert_eq!(replay["replayed"], 2);
    assert_eq!(replay["changed"], 2);
    assert_eq!(replay["failed"], 0);
    let fields = &replay["diffs"][0]["fields"];
    assert_eq!(fields[0]["field"], "output.text");
    assert_contains(string(&fields[0]["after"]), "no fixture or recorded result");
    assert_eq!(fields[1]["field"], "writes");

    project.model.answer(|_| says("no JSON"));
    project
        .cli("replay echo@1.0.1")
        .exits(1)
        .prints("0 the same, 0 changed, 3 failed");

    assert_eq!(project.tool_log(), tool_log_before);
    assert_eq!(project.all_decisions().len(), 3);
}

#[test]
fn an_agent_with_tools_of_its_own_is_neither_shadowed_nor_replayed() {
    let project = Project::with_two_versions(FLOW, "");
    project.send_traffic(0..1);
    let settings = formatdoc! {"
        models:
          default:
            provider: command
            command: [cat]
            unconfined: true
        {TOOLS}
    "};
    project.write("stipule.yaml", settings);

    project
        .cli("rollout start echo@1.0.1 --skip-eval")
        .exits(1)
        .prints("remove `shadow` from");
    project
        .cli("replay echo@1.0.1")
        .exits(2)
        .prints("cannot prevent its writes");
}
