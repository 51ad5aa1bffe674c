//! Reports, decisions and their metrics over HTTP.

use indoc::indoc;
use serde_json::Value;

use super::{FLOW, project, send};
use crate::serving::ApiServer;
use crate::support::{array, assert_contains};

const LOOP: &str = indoc! {"
    steps:
      a:
        skill: echo
        for_each: ${{ ['x', 'y', 'z'] }}
        with:
          text: ${{ item }}
"};

/// Follows the `Link` headers to the end of a list.
fn all_pages(server: &ApiServer, path: &str) -> Vec<Value> {
    let mut items = Vec::new();
    let mut next = Some(path.to_owned());
    while let Some(path) = next {
        let response = server.get(&path);
        next = response.headers.get("link").map(|link| {
            let (address, _) = link.to_str().unwrap().split_once('>').unwrap();
            address.trim_start_matches('<').to_owned()
        });
        items.extend_from_slice(array(&response.expect_status(200)));
    }
    items
}

#[test]
fn the_api_gives_the_same_as_the_commands() {
    let project = project(LOOP);
    project.cli("run flow").exits(0);
    project.cli("feedback last a[1] correct=0.25").exits(0);
    project.cli("run flow --model cheap").exits(0);
    project.cli("run flow").exits(0);
    let server = ApiServer::new(&project, "");

    assert_eq!(server.list("/api/report"), project.list("report"));
    let by_day = project.list("report --since 1h --by model,day");
    assert_eq!(server.list("/api/report?since=1h&by=model,day"), by_day);

    for (name, value, count) in [
        ("since", "1h", 9),
        ("skill", "echo@1.0.0", 9),
        ("skill", "echo@2.0.0", 0),
        ("workflow", "flow", 9),
        ("workflow", "other", 0),
        ("model", "default", 6),
        ("arm", "working_copy", 9),
        ("arm", "canary", 0),
        ("score", "correct=0..0.5", 1),
        ("score", "correct=1", 0),
        ("where", "scores.correct==0.25", 1),
    ] {
        let listed = project.list(&format!("decisions --{name} {value}"));
        let paged = all_pages(&server, &format!("/api/decisions?limit=2&{name}={value}"));
        assert_eq!(listed.len(), count, "{name}={value}");
        assert_eq!(paged, listed, "{name}={value}");
    }

    let document = server.get("/openapi.json").expect_status(200);
    assert!(document["paths"]["/api/report"]["get"].is_object());
    assert!(document["paths"]["/api/decisions"]["get"].is_object());
}

#[test]
fn a_bad_parameter_is_named() {
    let project = project(FLOW);
    send(&project, ["one"]);
    let server = ApiServer::new(&project, "");

    for (path, message) in [
        ("report?by=modle", "`by` is invalid"),
        ("report?since=soon", "`since` is invalid"),
        ("decisions?arm=left", "`arm` is invalid"),
        ("decisions?score=correct=2", "`score` is invalid"),
        ("decisions?score=a%22b", "`score` is invalid"),
        ("decisions?before=last", "`before` is invalid"),
        ("decisions?limit=1001", "`limit` must be from 1 to 1000"),
    ] {
        server.get(&format!("/api/{path}")).refuses(400, message);
    }
}

#[test]
fn metrics_have_the_skill_the_version_and_the_model() {
    let project = project(FLOW);
    let server = ApiServer::new(&project, "");

    server.run("flow", "hi");

    let metrics = server.get("/metrics").text;
    let labels = r#"skill="echo",version="1.0.0",model="default",arm="working_copy""#;
    for line in [
        format!("stipule_decisions_total{{{labels},status=\"succeeded\"}} 1"),
        format!("stipule_decision_seconds_count{{{labels}}} 1"),
        format!("stipule_model_calls_total{{{labels}}} 1"),
        format!("stipule_cost_usd_total{{{labels}}} 0.11"),
    ] {
        assert_contains(&metrics, &line);
    }
}
