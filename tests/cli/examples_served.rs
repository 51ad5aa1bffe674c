//! The examples that have triggers, from the trigger to the output, through a real server.

use std::fs;

use serde_json::{Value, json};

use crate::examples::{copy_of, read_invoices};
use crate::serving::{ApiServer, run_path};
use crate::support::{Project, eventually, mentions, run_to_end, says};
use crate::webhooks::SECRET;
use crate::webhooks::signing::Hook;

const QUESTION: &str = "Which steps lead to the problem, and in which browser?";

/// Creates the support example, with a model that takes every ticket for a bug.
fn support() -> Project {
    let mut project = copy_of("support");
    project.environment.push(("MODEL_URL", project.model.url()));
    project.model.answer(|request| {
        if mentions(request, "You triage") {
            says(r#"{"summary": "Blank.", "category": "bug", "urgency": "low", "refund": null}"#)
        } else {
            says(r#"{"reply": "We are looking into it."}"#)
        }
    });
    project
}

fn serve_support(project: &Project) -> ApiServer {
    project.write(".env", format!("HELPDESK_SECRET={SECRET}\n"));
    ApiServer::new(project, "")
}

/// Posts a signed webhook, and asserts that it is accepted.
fn deliver(server: &ApiServer, name: &'static str, id: &str, body: Value) {
    let mut hook = Hook::new("standard", id, body.to_string());
    hook.name = name;
    hook.send(server).expect_status(200);
}

/// Waits until the server has this many runs, and returns the path of the newest.
fn newest_of(server: &ApiServer, count: usize) -> String {
    eventually(|| server.list("/api/runs").len() == count);
    run_path(&server.list("/api/runs")[0])
}

/// Returns what the helpdesk has sent to the customer of T-4.
fn sent_messages(project: &Project) -> Value {
    let mut helpdesk = project.program("python3");
    helpdesk.args(["tools/helpdesk.py", "ticket"]);
    let ticket = run_to_end(&mut helpdesk, r#"{"ticket_id": "T-4"}"#).exits(0);
    ticket.json()["sent"].clone()
}

#[test]
#[ignore = "needs Python"]
fn support_asks_once_for_two_messages_and_uses_the_reply() {
    let project = support();
    let server = serve_support(&project);
    let message = json!({"ticket_id": "T-4"});

    deliver(&server, "message", "m1", message.clone());
    let first = newest_of(&server, 1);
    server.wait_for_status(&first, "waiting");
    deliver(&server, "message", "m2", message);
    let second = newest_of(&server, 2);
    assert_eq!(server.get(&second).expect_status(200)["status"], "queued");

    let reply = json!({"ticket_id": "T-4", "text": "In Firefox."});
    deliver(&server, "reply", "m3", reply);
    server.wait_for_status(&second, "succeeded");

    let output = &server.get(&first).expect_status(200)["output"];
    assert_eq!(output["details"], "In Firefox.");
    assert_eq!(project.model.count("In Firefox."), 1);
    assert_eq!(sent_messages(&project), json!([QUESTION]));
}

#[test]
#[ignore = "needs Python"]
fn support_reminds_a_silent_customer_once() {
    let project = support();
    project.edit("workflows/ask_customer.yaml", "timeout: 3d", "timeout: 1s");
    let server = serve_support(&project);

    for id in ["m1", "m2"] {
        deliver(&server, "message", id, json!({"ticket_id": "T-4"}));
    }
    eventually(|| server.list("/api/runs?status=succeeded").len() == 2);

    let reminder = format!("We have not heard from you yet. {QUESTION}");
    assert_eq!(sent_messages(&project), json!([QUESTION, reminder]));
}

#[test]
#[ignore = "needs Python"]
fn support_runs_by_hand_without_the_secret() {
    let project = support();
    project.cli("run support --set ticket_id=T-4").exits(3);

    project
        .cli(r#"events send customer.replied --key T-4 --data {"text":"Firefox"}"#)
        .exits(0);

    assert_eq!(
        project.json("runs resume last")["output"]["details"],
        "Firefox"
    );
}

#[test]
fn invoices_starts_from_its_folder_and_takes_a_correction() {
    let mut project = copy_of("invoices");
    read_invoices(&project);
    project.environment.push(("MODEL_URL", project.model.url()));
    let server = ApiServer::new(&project, "");

    let root = project.root();
    fs::copy(root.join("samples/paper.pdf"), root.join("inbox/paper.pdf")).unwrap();
    let run = newest_of(&server, 1);
    server.wait_for_status(&run, "waiting");

    let question = &server.list("/api/inbox")[0];
    assert_eq!(question["show"]["document"]["name"], "paper.pdf");
    let mut value = question["edit"]["value"].clone();
    value["total"] = json!(468.6);
    let approve = format!("{run}/approve?wait=true");
    let ended = server
        .post(&approve, json!({"value": value}))
        .expect_status(200);

    assert_eq!(ended["principal"], "trigger:scans");
    assert_eq!(ended["output"]["total"], 468.6);
}
