//! Tests of `stipule report`, of lists of decisions, and of the estimate in `stipule plan`.

mod api;
mod counting;
mod estimates;
mod output;
mod scores;

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::{Project, batch_input, echo_except, says, string};

/// What one answer of the scripted model costs at the price of `default`.
pub(crate) const CALL_USD: f64 = 0.11;

/// A workflow of one step, which succeeds even if the skill fails.
pub(crate) const FLOW: &str = indoc! {"
    steps:
      a:
        skill: echo
        with:
          text: ${{ input.text }}
        repairs: 1
        on_error: continue
"};

/// Creates a project in which `default` has a price, and `cheap` is ten times cheaper.
fn project(workflow: &str) -> Project {
    let project = Project::with_workflow(workflow);
    configure(&project, "");
    project
}

/// Rewrites `stipule.yaml` as both models, followed by `settings`.
fn configure(project: &Project, settings: &str) {
    let url = project.model.url();
    project.configure(&format!(
        "  cheap: {{provider: openai_compatible, model: small, base_url: '{url}/v1', \
         price: {{input: 100, output: 100}}}}\n{settings}"
    ));
    set_price(project);
}

/// Gives the model `default` its price.
pub(crate) fn set_price(project: &Project) {
    let priced = "retries: 0, price: {input: 1000, output: 1000}";
    project.edit("stipule.yaml", "retries: 0", priced);
}

/// Runs `flow` for each text, one after another, and returns the ids of the runs.
fn send(project: &Project, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let batch = project.pipe(&batch_input(texts), "run flow --batch - --concurrency 1");
    let runs = batch.json_lines();
    runs.iter()
        .map(|run| string(&run["id"]).to_owned())
        .collect()
}

/// Returns the only row of a report by skill.
#[track_caller]
fn only_row(project: &Project) -> Value {
    let mut rows = project.list("report --by skill");
    assert_eq!(rows.len(), 1, "{rows:?}");
    rows.remove(0)
}

/// Asserts that a cost is that of so many calls to `default`.
#[track_caller]
pub(crate) fn assert_costs(cost: &Value, calls: f64) {
    let is_close = cost
        .as_f64()
        .is_some_and(|cost| (cost - calls * CALL_USD).abs() < 1e-9);
    assert!(is_close, "{cost} is not the cost of {calls} calls");
}

/// Sends traffic through [`FLOW`], scores some of it, and checks what each command makes of that.
/// Every kind of store runs this.
pub(crate) fn check_cost_and_quality(project: &Project) {
    project.model.answer(echo_except("broken", says("no JSON")));
    let runs = send(project, ["broken", "one", "two", "three"]);
    for (run, score) in [(&runs[1], 0), (&runs[1], 1), (&runs[2], 0)] {
        let feedback = format!("feedback {run} a correct={score}");
        project.cli(&feedback).exits(0);
    }

    let row = only_row(project);
    assert_eq!(row["skill"], "echo");
    assert_eq!(row["decisions"], 4);
    assert_eq!(row["failed"], 1);
    assert_eq!(row["scores"], json!({"correct": 0.5}));
    assert_eq!(row["scored"], json!({"correct": 2}));
    assert_costs(&row["cost_usd"], 5.0);

    let wrong = project.list("decisions --model default --score correct=0");
    assert_eq!(wrong.len(), 1);
    assert_eq!(wrong[0]["run"], runs[2]);
    assert_costs(&project.json("plan flow")["estimate"]["cost_usd"], 1.25);

    project.cli("runs prune --older-than 0s").exits(0);
    assert_eq!(project.list("runs list").len(), 0);
    assert_eq!(only_row(project), row);
}

/// Checks that a report has all that the logs of a released store have, however often it is made.
pub(crate) fn check_released_store(project: &Project) {
    let mut live = project.list("decisions");
    live.retain(|decision| {
        let has_ended = !decision["ended_at"].is_null();
        has_ended && !decision["skill"].is_null() && decision["arm"] != "shadow"
    });
    assert!(!live.is_empty());

    let rows = project.list("report --since 2000-01-01 --by arm");
    let sum = |key: &str| -> u64 { rows.iter().map(|row| row[key].as_u64().unwrap()).sum() };
    assert_eq!(sum("decisions"), live.len() as u64);
    let shadows = project.list("decisions --arm shadow");
    assert_eq!(sum("shadows"), shadows.len() as u64);
    assert!(
        rows.iter().any(|row| row["scores"] != json!({})),
        "{rows:?}"
    );

    assert_eq!(project.list("report --since 2000-01-01 --by arm"), rows);
}

#[test]
fn a_report_has_cost_and_quality_and_outlasts_the_runs() {
    check_cost_and_quality(&project(FLOW));
}

fn released_project() -> Project {
    let project = Project::empty();
    project.configure("");
    let store = include_bytes!("../../stores/format-3.db");
    project.write(".stipule/store.db", store);
    project
}

#[test]
fn a_released_store_is_covered_whole() {
    check_released_store(&released_project());
}

#[test]
fn released_runs_count_even_if_they_are_pruned_before_the_first_report() {
    let report = "report --since 2000-01-01";
    let pruned = released_project();

    pruned.cli("runs prune --older-than 0s").exits(0);

    assert_eq!(pruned.list(report), released_project().list(report));
}
