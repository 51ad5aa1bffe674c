//! The built-in list of prices, and what takes precedence over it.

use serde_json::json;
use wiremock::ResponseTemplate;

use super::{CLAUDE, ok};
use crate::gateways::wire::Turn;
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{ECHO_HI, Project};

/// What a scripted turn costs at the list price of `claude-sonnet-5-5`, in microdollars. It has 60
/// tokens of fresh input, 40 of cached input, and 10 of output.
const LIST_PRICE: f64 = 60.0 * 2.0 + 40.0 * 0.1 + 10.0 * 10.0;

/// Runs the workflow, and returns its cost in microdollars if that is known.
fn cost(project: &Project, options: &str) -> Option<f64> {
    let run = project
        .cli_with_key(&format!("run flow --json {options}"))
        .exits(0)
        .json();
    let dollars = run["usage"]["cost_usd"].as_f64()?;
    Some((dollars * 1e6).round())
}

fn reply_that_charges(dollars: f64) -> ResponseTemplate {
    let mut body = CLAUDE.body(Turn::Says(VALID_ANSWER));
    body["usage"]["cost"] = json!(dollars);
    ok(body)
}

#[test]
fn the_projects_price_comes_before_the_providers_charge_and_that_before_the_list() {
    let unpriced = Project::with_model(CLAUDE, "model: claude-sonnet-5-5");
    unpriced.script_replies([CLAUDE.reply(Turn::Says(VALID_ANSWER))]);
    assert_eq!(cost(&unpriced, ""), Some(LIST_PRICE));

    unpriced.script_replies([reply_that_charges(0.5)]);
    assert_eq!(cost(&unpriced, ""), Some(500_000.0));

    let priced = Project::with_model(
        CLAUDE,
        "model: claude-sonnet-5-5, price: {input: 1, output: 0}",
    );
    priced.script_replies([reply_that_charges(0.5)]);
    assert_eq!(cost(&priced, ""), Some(100.0));
}

#[test]
fn a_budget_in_dollars_takes_a_well_known_model_and_no_other() {
    let project = Project::with_model(CLAUDE, "");
    project.script_turns(CLAUDE, &[Turn::Says(VALID_ANSWER)]);
    let well_known = "--model anthropic/claude-sonnet-5-5";
    assert_eq!(cost(&project, ""), None);

    project.write("lines.jsonl", "{}\n");
    let batch = "run flow --batch lines.jsonl --budget-usd 1";
    project
        .cli_with_key(batch)
        .exits(2)
        .prints("has no `price`");
    project
        .cli_with_key(&format!("{batch} {well_known}"))
        .exits(0);

    project.write_workflow("flow", &format!("{ECHO_HI}budget: {{usd: 1}}"));
    project.cli("check").exits(2).prints("has no `price`");
    assert_eq!(cost(&project, well_known), Some(LIST_PRICE));
}

#[test]
fn a_local_server_is_not_priced_by_a_name_that_it_borrows() {
    let project = Project::with_model(CHAT_COMPLETIONS, "model: gpt-4o");

    assert_eq!(cost(&project, ""), None);
}

#[test]
fn a_lost_request_is_estimated_at_the_list_price() {
    let project = Project::with_model(CLAUDE, "model: claude-sonnet-5-5, retries: 0");
    let broken_off = ResponseTemplate::new(200).set_body_string(r#"{"content": ["#);
    project.script_replies([broken_off]);

    let run = project.run_flow();

    // The estimate assumes a thousand tokens of output, which cost a cent.
    let estimate = run["usage"]["estimated_cost_usd"].as_f64().unwrap();
    assert!((0.01..0.012).contains(&estimate), "{estimate}");
}
