//! The commands `decisions` and `feedback`, which find the decisions of a version and score them.

use indoc::indoc;
use serde_json::json;

use super::FLOW;
use crate::support::{Project, user};

#[test]
fn bad_feedback_is_refused_whole() {
    let project = Project::with_rollout("--stages 100 --metric right");
    project.send_traffic(0..1);
    let refuse = |arguments: &str| project.cli(&format!("feedback {arguments}")).exits(2);

    refuse("last b right=1").prints("no decision");
    refuse("last a other=1 right=1.5").prints("from 0 (bad) to 1 (good)");
    refuse("last a right=NaN").prints("from 0 (bad) to 1 (good)");
    refuse("last a right=yes").prints("such as `correct=1`");
    refuse("zzz a right=1").prints("no run `zzz`");

    let batch = indoc! {r#"
        {"run": "last", "step": "a", "metric": "right", "value": 1}
        {}
        x"#};
    project
        .pipe(batch, "feedback --batch -")
        .exits(2)
        .prints("line 2")
        .prints("line 3");

    assert_eq!(project.all_decisions()[0]["feedback"], json!([]));
}

#[test]
fn every_score_is_recorded_and_the_latest_counts() {
    let project = Project::with_rollout("--stages 100 --metric right");
    project.send_traffic(0..1);

    assert_eq!(project.json("feedback last a Right=0.25")["counted"], 1);
    let stored = project.json("feedback last a Right=1");
    assert_eq!(stored["counted"], 1);
    assert_eq!(stored["replaced"], 1);
    assert_eq!(project.all_decisions()[0]["scores"]["right"], 1.0);
    project
        .cli("feedback last a rihgt=1")
        .exits(0)
        .prints("0 of them reached a guard");

    let user = user();
    project
        .cli("why")
        .prints(&format!("right=0.25, by {user}"))
        .prints(&format!("right=1, by {user}"));
}

#[test]
fn decisions_lead_from_a_version_to_the_writes_that_it_fed() {
    // Of the two writes, only `c` depends on the skill.
    let later_steps = "
  b:
    value: ${{ steps.a.output }}
  c:
    call: pay
    with:
      for: ${{ steps.b.output }}
  d:
    call: pay";
    let project = Project::with_two_versions(&format!("{FLOW}{later_steps}"), "");
    project.send_traffic(0..2);
    project
        .cli("run flow --set text=forced --use echo@1.0.1")
        .exits(0);

    let decisions = project.list("decisions --skill echo@1.0.1 --since 1h");

    assert_eq!(decisions.len(), 1);
    let writes = json!([{"step": "c", "capability": "pay", "count": 1}]);
    assert_eq!(decisions[0]["writes"], writes);
    project.cli("why last c").prints("a (echo@1.0.1)");

    assert_eq!(project.json("decisions --since 0s"), json!([]));
    project
        .cli("decisions --limit 4")
        .prints("4 decisions in 2 runs");
    project
        .cli("decisions --where outpt")
        .exits(2)
        .prints("did you mean `output`");
}

#[test]
fn decisions_suggests_a_name_for_a_mistyped_skill() {
    let project = Project::with_two_versions(FLOW, "");

    project
        .cli("decisions --skill ecko")
        .exits(0)
        .prints("did you mean `echo`");
}
