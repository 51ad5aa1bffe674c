//! The replies that models really give, and the tool results that they get back.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::indent;
use crate::support::{
    ECHO_HI, Project, ScriptedServer, array, assert_contains, assert_lacks, calls, completion,
    in_sequence, outputs_text, pluck, says, string,
};

/// A project whose skill has one tool, `logs`, which is a write.
struct Agent {
    project: Project,
    tool: ScriptedServer,
}

impl Agent {
    /// Creates an agent whose tool always returns `result`.
    fn new(result: Value) -> Self {
        Self::with_capability_keys(result, "")
    }

    fn with_capability_keys(result: Value, keys: &str) -> Self {
        let tool =
            ScriptedServer::start(move |_| ResponseTemplate::new(200).set_body_json(&result));
        let url = tool.url();
        let keys = indent(keys, 4);

        let project = Project::with_workflow(ECHO_HI);
        project.configure(&formatdoc! {"
            capabilities:
              logs:
                risk: write
                http:
                  url: {url}
            {keys}
            policy:
              - allow: logs
        "});
        project.write_skill(indoc! {"
            risk: write
            required_capabilities: [logs]
        "});
        Self { project, tool }
    }

    /// Makes the model give these replies, and from then on a valid output.
    fn script(&self, replies: impl Into<Vec<ResponseTemplate>>) {
        let mut replies = replies.into();
        replies.push(outputs_text("ok"));
        self.project.model.answer(in_sequence(replies));
    }

    /// Returns the tool results in one of the requests to the model.
    fn results_in_request(&self, index: usize) -> Vec<String> {
        tool_results(&self.project.model.requests()[index])
    }
}

/// Returns the tool results among the messages of a request or of a decision.
fn tool_results(conversation: &Value) -> Vec<String> {
    array(&conversation["messages"])
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| string(&message["content"]).to_owned())
        .collect()
}

#[test]
fn reasoning_is_recorded_and_is_no_part_of_the_answer() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            prompt: Greet.
            cache: 1h
    "});
    project
        .model
        .answer(|_| says("<think>\nA short one.\n</think>\n\nHello."));

    // The second answer comes from the cache.
    for _ in 0..2 {
        let run = project.json("run flow");
        assert_eq!(run["steps"]["a"]["output"], json!({"text": "Hello."}));

        let decision = &project.last_decisions()[0];
        assert_eq!(decision["turns"][0]["reasoning"], "A short one.");
    }

    assert_eq!(project.model.requests().len(), 1);
    project.cli("why --messages").prints("A short one.");
}

#[test]
fn a_model_that_wrote_its_call_as_text_may_make_it_properly() {
    let agent = Agent::new(json!({}));
    let call_as_text = says("<tool_call>\n{\"name\": \"logs\", \"arguments\": {}}\n</tool_call>");
    agent.script([call_as_text, calls("logs", "{}")]);

    agent.project.cli("run flow").exits(0);

    assert_eq!(agent.tool.requests().len(), 1);
    assert_ne!(agent.project.model.requests()[1]["tool_choice"], "none");
}

#[test]
fn the_model_sees_a_part_of_a_huge_result_and_the_record_keeps_it_whole() {
    let log = format!("FIRST {} LAST", "größe ".repeat(250_000));
    let agent = Agent::new(json!({"log": log}));
    agent.script([calls("logs", "{}")]);

    agent.project.cli("run flow").exits(0);

    let seen = agent.results_in_request(1).remove(0);
    assert!(seen.len() <= 80_000);
    assert_contains(&seen, "FIRST");
    assert_contains(&seen, "Truncated");
    assert_contains(&seen, "LAST");

    let decision = &agent.project.last_decisions()[0];
    assert_eq!(decision["calls"][0]["result"]["log"], log);
    assert_eq!(tool_results(decision), [seen]);
}

/// Returns what the model sees of a result of 200 kB, and asserts that it fits the step's limit.
#[track_caller]
fn result_seen_with_limit(limit: usize) -> String {
    let agent = Agent::new(json!({"log": "x".repeat(200_000)}));
    let workflow = format!("{ECHO_HI}    max_tool_result_bytes: {limit}");
    agent.project.write_workflow("flow", &workflow);
    agent.script([calls("logs", "{}")]);

    agent.project.cli("run flow").exits(0);

    let seen = agent.results_in_request(1).remove(0);
    // Even under a tiny limit, there is room for the note that the result is truncated.
    assert!(seen.len() <= limit.max(500));
    seen
}

#[test]
fn a_step_chooses_how_much_of_a_result_its_model_sees() {
    assert_contains(&result_seen_with_limit(1), "Truncated");
    assert_contains(&result_seen_with_limit(2_000), "Truncated");
    assert_lacks(&result_seen_with_limit(500_000), "Truncated");
}

#[test]
fn many_large_results_are_bounded_together() {
    let agent = Agent::new(json!({"log": "x".repeat(70_000)}));
    let mut ten_calls = Vec::new();
    for page in 0..10 {
        ten_calls.push(json!({
            "id": format!("c{page}"),
            "function": {"name": "logs", "arguments": json!({"page": page}).to_string()},
        }));
    }
    let first_reply = completion(json!({"tool_calls": ten_calls}), "tool_calls");
    agent.script([first_reply, calls("logs", "{}")]);

    agent.project.cli("run flow").exits(0);

    let first_ten = agent.results_in_request(1);
    let all_eleven = agent.results_in_request(2);
    assert_eq!(all_eleven[..10], first_ten);
    assert!(all_eleven.concat().len() < 330_000);
}

#[test]
fn an_attempt_keeps_the_tools_that_it_began_with() {
    let agent = Agent::with_capability_keys(json!({}), "description: Before.");
    let project = &agent.project;
    project.edit(
        "stipule.yaml",
        "allow: logs",
        "{allow: logs, approval: true}",
    );
    agent.script([calls("logs", "{}")]);
    project.cli("run flow").exits(3);

    project.edit("stipule.yaml", "Before.", "After.");
    project.cli("approve last").exits(0);
    project.cli("run flow").exits(0);

    let descriptions = pluck(&project.model.requests(), "/tools/0/function/description");
    assert_eq!(descriptions, ["Before.", "Before.", "After."]);
}

#[test]
fn misplaced_arguments_go_back_to_the_model_and_are_not_sent() {
    let schema = indoc! {"
        input_schema:
          type: object
          properties:
            order: {type: string}
            amount: {type: number}
    "};

    for arguments in [
        r#"{"order": "7", "Amount": 5}"#,
        r#"{"arguments": {"order": "7", "amount": 5}}"#,
    ] {
        let agent = Agent::with_capability_keys(json!({}), schema);
        agent.script([calls("logs", arguments)]);

        agent.project.cli("run flow").exits(0);

        assert!(agent.tool.requests().is_empty());
        assert_contains(
            &agent.results_in_request(1)[0],
            "the schema has no property",
        );
    }
}

#[test]
fn a_withdrawn_reply_repeats_no_write_and_prevents_no_other() {
    let agent = Agent::new(json!({}));
    let withdrawn = ResponseTemplate::new(400).set_body_json(json!({
        "error": {"code": "tool_use_failed", "message": "Failed to call a function."},
    }));
    agent.script([
        calls("logs", r#"{"n": 1}"#),
        withdrawn,
        calls("logs", r#"{"n": 1}"#),
        calls("logs", r#"{"n": 2}"#),
    ]);

    agent.project.cli("run flow").exits(0);

    assert_eq!(agent.tool.requests().len(), 2);
}
