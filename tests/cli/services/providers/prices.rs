//! Built-in prices.

use serde_json::json;
use wiremock::ResponseTemplate;

use super::CLAUDE;
use crate::gateways::wire::Turn;
use crate::gateways::{FLOW, OK, PLAIN};
use crate::support::Project;

/// Returns the cost of a run in millionths of a dollar.
fn cost(project: &Project, arguments: &str) -> Option<f64> {
    let run = project
        .keyed(&format!("run flow --json {arguments}"))
        .exits(0)
        .json();
    run["usage"]["cost_usd"]
        .as_f64()
        .map(|usd| (usd * 1e6).round())
}

#[test]
fn the_projects_price_comes_before_the_providers_charge_and_that_before_the_list() {
    let mut charged = CLAUDE.forms(Turn::Says(OK)).0;
    charged["usage"]["cost"] = json!(0.5);
    let charged = ResponseTemplate::new(200).set_body_json(charged);

    let project = Project::on(CLAUDE, "model: claude-sonnet-5-5");
    project.replies([CLAUDE.reply(Turn::Says(OK)), charged.clone()]);
    assert_eq!(
        cost(&project, ""),
        Some(60.0 * 2.0 + 40.0 * 0.1 + 10.0 * 10.0)
    );
    assert_eq!(cost(&project, ""), Some(500_000.0));

    let project = Project::on(
        CLAUDE,
        "model: claude-sonnet-5-5, price: {input: 1, output: 0}",
    );
    project.replies([charged]);
    assert_eq!(cost(&project, ""), Some(100.0));
}

#[test]
fn budgets_in_dollars_take_a_well_known_model_and_no_other() {
    let project = Project::on(CLAUDE, "");
    project.script(CLAUDE, &[Turn::Says(OK)]);
    project.write("lines.jsonl", "{}\n");
    let batch = "run flow --batch lines.jsonl --budget-usd 1";
    let known = "--model anthropic/claude-sonnet-5-5";

    assert_eq!(cost(&project, ""), None);
    project.keyed(batch).exits(2).tells("has no `price`");
    project.keyed(&format!("{batch} {known}")).exits(0);

    project.write("workflows/flow.yaml", format!("{FLOW}\nbudget: {{usd: 1}}"));
    project.cli("check").exits(2).tells("has no `price`");
    assert_eq!(cost(&project, known), Some(224.0));
}

#[test]
fn a_local_server_is_not_priced_by_a_name_that_it_borrows() {
    let project = Project::on(PLAIN, "model: gpt-4o");
    assert_eq!(cost(&project, ""), None);
}

#[test]
fn a_lost_request_is_estimated_at_the_list_price() {
    let project = Project::on(CLAUDE, "model: claude-sonnet-5-5, retries: 0");
    project.replies([ResponseTemplate::new(200).set_body_string(r#"{"content": ["#)]);

    // The thousand tokens of output that are assumed cost a cent.
    let estimate = project.run()["usage"]["estimated_cost_usd"]
        .as_f64()
        .unwrap();
    assert!((0.01..0.012).contains(&estimate), "{estimate}");
}
