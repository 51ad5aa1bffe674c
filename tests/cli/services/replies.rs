//! The replies that models really give.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, Server, calls, completion, in_turn, says};

const AGENT: &str = "steps: {a: {skill: echo, with: {text: go}}}";

/// Gives the skill the tool `logs`, which answers with `result`.
fn with_tool(project: &Project, result: Value, options: &str, rule: &str) -> Server {
    let service = Server::start(move |_| ResponseTemplate::new(200).set_body_json(&result));
    let logs = format!(
        "{{risk: write, http: {{url: '{}'}}, {options}}}",
        service.url()
    );
    project.configure(&format!(
        "capabilities: {{logs: {logs}}}\npolicy: [{{allow: logs, {rule}}}]"
    ));
    project.skill("risk: write\nrequired_capabilities: [logs]");
    service
}

fn tool_results(request: &Value) -> Vec<&str> {
    let messages = request["messages"].as_array().unwrap().iter();
    messages
        .filter(|message| message["role"] == "tool")
        .map(|message| message["content"].as_str().unwrap())
        .collect()
}

#[test]
fn thoughts_are_recorded_and_are_no_part_of_the_answer() {
    let project = Project::with("steps: {a: {prompt: Greet., cache: 1h}}");
    project
        .model
        .answer(|_| says("<think>\nA short one.\n</think>\n\nHello."));

    // The second answer comes from the cache.
    for _ in 0..2 {
        assert_eq!(
            project.json("run flow")["steps"]["a"]["output"],
            json!({"text": "Hello."})
        );
        assert_eq!(
            project.json("why")["decisions"][0]["turns"][0]["reasoning"],
            "A short one."
        );
    }
    assert_eq!(project.model.requests().len(), 1);
    project.cli("why --messages").tells("A short one.");
}

#[test]
fn a_model_that_wrote_its_call_as_text_may_make_it_properly() {
    let project = Project::with(AGENT);
    let service = with_tool(&project, json!({}), "", "");
    let as_text = says("<tool_call>\n{\"name\": \"logs\", \"arguments\": {}}\n</tool_call>");
    project.model.answer(in_turn(vec![
        as_text,
        calls("logs", "{}"),
        says(r#"{"text": "ok"}"#),
    ]));

    project.cli("run flow").exits(0);
    assert_eq!(service.requests().len(), 1);
    assert_ne!(project.model.requests()[1]["tool_choice"], "none");
}

#[test]
fn the_model_sees_a_part_of_a_huge_result_and_the_record_keeps_it_whole() {
    let project = Project::with(AGENT);
    let log = format!("FIRST {} LAST", "größe ".repeat(250_000));
    let _service = with_tool(&project, json!({"log": log}), "", "");
    project.model.answer(in_turn(vec![
        calls("logs", "{}"),
        says(r#"{"text": "ok"}"#),
    ]));
    project.cli("run flow").exits(0);

    let request = &project.model.requests()[1];
    let seen = tool_results(request)[0];
    assert!(
        seen.len() <= 80_000
            && ["FIRST", "Truncated", "LAST"]
                .iter()
                .all(|word| seen.contains(word))
    );
    let decision = &project.json("why")["decisions"][0];
    assert_eq!(decision["calls"][0]["result"]["log"], log);
    assert_eq!(tool_results(decision), [seen]);
}

#[test]
fn a_project_chooses_how_much_of_a_result_its_model_sees() {
    for (limit, is_whole) in [(1, false), (2_000, false), (500_000, true)] {
        let project = Project::with(
            &AGENT.replace("skill:", &format!("max_tool_result_bytes: {limit}, skill:")),
        );
        let _service = with_tool(&project, json!({"log": "x".repeat(200_000)}), "", "");
        project.model.answer(in_turn(vec![
            calls("logs", "{}"),
            says(r#"{"text": "ok"}"#),
        ]));
        project.cli("run flow").exits(0);

        let request = &project.model.requests()[1];
        let seen = tool_results(request)[0];
        assert_eq!(seen.contains("Truncated"), !is_whole);
        assert!(seen.len() <= limit.max(500));
    }
}

#[test]
fn many_large_results_are_bounded_together() {
    let project = Project::with(AGENT);
    let _service = with_tool(&project, json!({"log": "x".repeat(70_000)}), "", "");
    let call = |page| json!({"id": format!("c{page}"), "function": {"name": "logs", "arguments": json!({"page": page}).to_string()}});
    let ten_calls = completion(
        json!({"tool_calls": Vec::from_iter((0..10).map(call))}),
        "tool_calls",
    );
    project.model.answer(in_turn(vec![
        ten_calls,
        calls("logs", "{}"),
        says(r#"{"text": "ok"}"#),
    ]));
    project.cli("run flow").exits(0);

    let requests = project.model.requests();
    let seen = tool_results(&requests[2]);
    assert_eq!(seen[..10], tool_results(&requests[1]));
    assert!(seen.concat().len() < 330_000);
}

#[test]
fn an_attempt_keeps_the_tools_that_it_began_with() {
    let project = Project::with(AGENT);
    let _service = with_tool(
        &project,
        json!({}),
        "description: Before.",
        "approval: true",
    );
    project.model.answer(in_turn(vec![
        calls("logs", "{}"),
        says(r#"{"text": "ok"}"#),
    ]));
    project.cli("run flow").exits(3);

    project.write(
        "stipule.yaml",
        project.read("stipule.yaml").replace("Before.", "After."),
    );
    project.cli("approve last").exits(0);
    project.cli("run flow").exits(0);
    let requests = project.model.requests();
    let described = requests
        .iter()
        .map(|request| &request["tools"][0]["function"]["description"]);
    assert_eq!(Vec::from_iter(described), ["Before.", "Before.", "After."]);
}

#[test]
fn misplaced_arguments_go_back_to_the_model_and_are_not_sent() {
    let schema =
        "input_schema: {type: object, properties: {order: {type: string}, amount: {type: number}}}";
    for arguments in [
        r#"{"order": "7", "Amount": 5}"#,
        r#"{"arguments": {"order": "7", "amount": 5}}"#,
    ] {
        let project = Project::with(AGENT);
        let service = with_tool(&project, json!({}), schema, "");
        project.model.answer(in_turn(vec![
            calls("logs", arguments),
            says(r#"{"text": "ok"}"#),
        ]));
        project.cli("run flow").exits(0);

        assert!(service.requests().is_empty());
        assert!(
            tool_results(&project.model.requests()[1])[0].contains("the schema has no property")
        );
    }
}

#[test]
fn a_withdrawn_reply_repeats_no_write_and_prevents_no_other() {
    let project = Project::with(AGENT);
    let service = with_tool(&project, json!({}), "", "");
    let error =
        json!({"error": {"code": "tool_use_failed", "message": "Failed to call a function."}});
    project.model.answer(in_turn(vec![
        calls("logs", r#"{"n": 1}"#),
        ResponseTemplate::new(400).set_body_json(error),
        calls("logs", r#"{"n": 1}"#),
        calls("logs", r#"{"n": 2}"#),
        says(r#"{"text": "ok"}"#),
    ]));

    project.cli("run flow").exits(0);
    assert_eq!(service.requests().len(), 2);
}
