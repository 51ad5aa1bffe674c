//! Feedback from a review on PostgreSQL, whose run a worker drives through Temporal.

use indoc::indoc;
use serde_json::json;

use super::Cluster;
use crate::corrections::{project, verdict};

const REVIEW: &str = indoc! {"
    steps:
      read: {skill: echo, with: {text: Acme}}
      ok:
        approval: Check
        edit: {value: '${{ steps.read.output.total }}', schema: {type: number}}
"};

#[test]
fn a_reviewers_edit_becomes_feedback_and_then_a_case() {
    let cluster = Cluster::new(project(REVIEW), "");
    let _worker = cluster.start_worker("");
    let client = &cluster.client;
    client.cli("run flow").exits(3);

    client
        .cli("approve last --value 12 --note smudged")
        .exits(0);
    assert_eq!(
        verdict(&cluster.workers, "read"),
        json!([0.0, {"total": 12}])
    );

    let stored = client.json("feedback last read --expect total=13 --expect vendor=007");
    assert_eq!(stored["replaced"], 1);
    let result = client.json("eval add --where corrected");
    let expect = json!({"vendor": "007", "total": 13});
    assert_eq!(result["added"][0]["case"]["expect"], expect);
}
