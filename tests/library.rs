//! The library, as a program with a gateway and a capability of its own uses it.
#![cfg(test)]

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use indoc::indoc;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use stipule::engine::capability::{CallError, Description, Envelope};
use stipule::engine::event::Answer;
use stipule::engine::gateway::{GatewayError, Reply, Request};
use stipule::engine::{FailureKind, RunId, Status};
use stipule::server::{Options, Server};
use stipule::{
    Capability, ErrorKind, FileRef, Gateway, Project, RunOptions, Runner, Score, TypedRun, Verdict,
    async_trait,
};
use tempfile::TempDir;

/// A model that finds every ticket urgent.
struct Urgent;

#[async_trait]
impl Gateway for Urgent {
    async fn complete(&self, _: &Request) -> Result<Reply, GatewayError> {
        Ok(reply(r#"{"urgent": true}"#))
    }
}

/// A model that is unavailable at first, then answers wrongly, and then answers well.
#[derive(Default)]
struct Flaky {
    turns: AtomicU32,
}

#[async_trait]
impl Gateway for Flaky {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        match self.turns.fetch_add(1, Ordering::Relaxed) {
            0 => Err(GatewayError::passing("not yet")),
            1 => Ok(reply("{}")),
            _ => Urgent.complete(request).await,
        }
    }
}

/// A helpdesk in which the subject of a ticket is its id.
struct Tickets;

#[async_trait]
impl Capability for Tickets {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        Ok(json!({"subject": args["id"]}))
    }
}

struct Panicking;

#[async_trait]
impl Capability for Panicking {
    async fn call(&self, _: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        panic!("a bug in the adapter")
    }

    async fn describe(&self) -> Result<Description, CallError> {
        panic!("a bug in the description")
    }
}

#[async_trait]
impl Gateway for Panicking {
    async fn complete(&self, _: &Request) -> Result<Reply, GatewayError> {
        panic!("a bug in the gateway")
    }
}

#[derive(Serialize)]
struct Ticket {
    id: &'static str,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Triage {
    urgent: bool,
}

fn reply(text: &str) -> Reply {
    Reply {
        text: text.to_owned(),
        ..Reply::default()
    }
}

/// A scratch copy of `examples/library`.
struct Example {
    folder: TempDir,
}

impl Example {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/library/.");
        let copied = Command::new("cp")
            .args(["-R", source])
            .arg(folder.path())
            .status();
        assert!(copied.unwrap().success());
        Self { folder }
    }

    fn config_path(&self) -> PathBuf {
        self.folder.path().join("stipule.yaml")
    }

    /// Adds a key to the only rule of the policy.
    fn add_to_rule(&self, line: &str) {
        let config = fs::read_to_string(self.config_path()).unwrap();
        fs::write(self.config_path(), format!("{config}    {line}\n")).unwrap();
    }

    fn project_without_adapters(&self) -> Project {
        Project::find(self.folder.path()).unwrap()
    }

    fn project(&self) -> Project {
        self.project_without_adapters()
            .with_gateway("default", Urgent)
            .with_capability("tickets.read", Tickets)
    }
}

async fn triage(project: &Project) -> Runner {
    project
        .runner("triage", RunOptions::default())
        .await
        .unwrap()
}

fn approval() -> Verdict {
    Verdict {
        answer: Answer::Approve,
        step: None,
        wait: None,
        note: None,
        principal: None,
    }
}

#[tokio::test]
async fn a_registered_gateway_is_retried_and_its_answer_is_repaired() {
    let example = Example::new();
    let project = example.project().with_gateway("default", Flaky::default());
    let runner = triage(&project).await;

    let task = tokio::spawn(async move { runner.run(json!({"id": "T-1"}), None).await });
    let run = task.await.unwrap().unwrap();

    let (_, decisions) = project.why(&run.id, Some("urgency")).await.unwrap();
    assert_eq!(run.output, json!({"urgent": true}));
    assert_eq!(decisions[0].input, json!({"subject": "T-1"}));
    assert_eq!(decisions[0].repairs, 1);
}

#[tokio::test]
async fn a_registered_capability_is_held_to_policy() {
    let example = Example::new();
    example.add_to_rule("when: args.id != 'T-0'");
    let runner = triage(&example.project()).await;

    let run = runner.run(json!({"id": "T-0"}), None).await.unwrap();

    assert_eq!(run.error.unwrap().kind, FailureKind::Denied);
}

#[tokio::test]
async fn input_and_output_can_be_the_programs_own_types() {
    let example = Example::new();
    let runner = triage(&example.project()).await;

    let result = runner
        .run_typed::<Triage>(&Ticket { id: "T-1" }, None)
        .await
        .unwrap();

    assert_eq!(result.run.input, json!({"id": "T-1"}));
    assert_eq!(result.output, Some(Triage { urgent: true }));
}

#[tokio::test]
async fn an_output_that_does_not_fit_the_type_names_the_field_and_the_run() {
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "it is never read successfully")]
    struct Mistaken {
        urgent: String,
    }
    let example = Example::new();
    let runner = triage(&example.project()).await;
    let ticket = Ticket { id: "T-1" };

    let error = runner
        .run_typed::<Mistaken>(&ticket, Some("key"))
        .await
        .unwrap_err();

    let stored = runner
        .run_typed::<Triage>(&ticket, Some("key"))
        .await
        .unwrap();
    assert_eq!(error.kind(), ErrorKind::Failed);
    assert!(error.message().contains("urgent: invalid type"), "{error}");
    assert!(
        error.message().contains(&stored.run.id.to_string()),
        "{error}"
    );
}

#[tokio::test]
async fn a_run_that_waits_has_no_output_until_an_approver_answers() {
    let example = Example::new();
    example.add_to_rule("approval: true");
    example.add_to_rule("approvers: [ana]");
    let project = example.project();
    let runner = triage(&project).await;

    let waiting = runner
        .run_typed::<Triage>(&Ticket { id: "T-1" }, None)
        .await
        .unwrap();
    assert_eq!(waiting.run.status, Status::Waiting);
    assert_eq!(waiting.output, None);

    let id = &waiting.run.id;
    let refused = project
        .clone()
        .acting_for("bob")
        .answer(id, approval())
        .await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Forbidden);

    let approved = project
        .acting_for("ana")
        .answer(id, approval())
        .await
        .unwrap();
    let result = TypedRun::<Triage>::try_from(approved).unwrap();
    assert_eq!(result.output, Some(Triage { urgent: true }));
}

#[tokio::test]
async fn each_error_has_the_kind_of_its_cause() {
    let example = Example::new();
    let project = example.project();
    let runner = triage(&project).await;
    let finished = runner.run(json!({"id": "T-1"}), None).await.unwrap();
    let runner_error = async |project: &Project, workflow| {
        project
            .runner(workflow, RunOptions::default())
            .await
            .err()
            .unwrap()
    };

    let bad_input = runner.run(json!({}), None).await.unwrap_err();
    assert_eq!(bad_input.kind(), ErrorKind::InvalidInput);

    let unknown_run = project.run(&RunId("nothing".to_owned())).await.unwrap_err();
    assert_eq!(unknown_run.kind(), ErrorKind::NotFound);

    let unknown_workflow = runner_error(&project, "triag").await;
    assert_eq!(unknown_workflow.kind(), ErrorKind::NotFound);
    assert_eq!(unknown_workflow.help(), Some("did you mean `triage`?"));

    let nothing_waits = project.answer(&finished.id, approval()).await.unwrap_err();
    assert_eq!(nothing_waits.kind(), ErrorKind::Conflict);

    let unregistered = runner_error(&example.project_without_adapters(), "triage").await;
    assert_eq!(unregistered.kind(), ErrorKind::NotConfigured);
    assert!(
        unregistered.message().contains("has not registered it"),
        "{unregistered}"
    );

    example.add_to_rule("no_such_key: 1");
    let broken = runner_error(&project, "triage").await;
    assert_eq!(broken.kind(), ErrorKind::InvalidProject);
    assert!(
        broken.diagnostics()[0].message.contains("no_such_key"),
        "{broken}"
    );
}

#[tokio::test]
async fn a_run_that_is_dropped_can_be_resumed_by_the_same_process() {
    let example = Example::new();
    let project = example.project();
    let accepted = triage(&project)
        .await
        .start(json!({"id": "T-1"}), None, "ana")
        .await
        .unwrap();
    let id = accepted.id().clone();

    drop(accepted);
    let interrupted = async {
        while project.run(&id).await.unwrap().status != Status::Interrupted {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), interrupted)
        .await
        .unwrap();
    let run = project.resume(&id, &RunOptions::default()).await.unwrap();

    assert_eq!(run.status, Status::Succeeded);
    assert_eq!(run.principal, "ana");
}

#[tokio::test]
async fn a_runner_follows_edits_to_policy() {
    let example = Example::new();
    let runner = triage(&example.project()).await;
    let granted = fs::read_to_string(example.config_path()).unwrap();

    fs::write(example.config_path(), granted.replace("allow:", "deny:")).unwrap();
    let denied = runner.run(json!({"id": "T-1"}), None).await.unwrap();
    assert_eq!(denied.error.unwrap().kind, FailureKind::Denied);

    fs::write(example.config_path(), granted).unwrap();
    let allowed = runner.run(json!({"id": "T-1"}), None).await.unwrap();
    assert_eq!(allowed.status, Status::Succeeded);
}

#[tokio::test]
async fn a_server_runs_the_programs_own_adapters() {
    let example = Example::new();
    let options = Options {
        port: 0,
        ..Options::default()
    };
    let server = Server::bind(example.project(), options).await.unwrap();
    let link = server.sign_in_link().unwrap();
    let (_, token) = link.split_once("token=").unwrap();
    let request = reqwest::Client::new()
        .post(format!("{}/api/runs?wait=true", server.url()))
        .bearer_auth(token)
        .body(json!({"workflow": "triage", "input": {"id": "T-1"}}).to_string());

    tokio::spawn(server.serve(std::future::pending()));
    let body = request.send().await.unwrap().text().await.unwrap();

    let run: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(run["output"], json!({"urgent": true}));
}

#[tokio::test]
async fn a_capability_that_panics_fails_its_own_step() {
    let example = Example::new();
    let project = example.project().with_capability("tickets.read", Panicking);

    let run = triage(&project)
        .await
        .run(json!({"id": "T-1"}), None)
        .await
        .unwrap();

    let failure = run.error.unwrap();
    assert_eq!(failure.kind, FailureKind::Capability);
    assert!(failure.message.contains("panicked"), "{}", failure.message);
}

#[tokio::test]
async fn a_capability_that_panics_when_it_is_offered_as_a_tool_takes_the_blame() {
    let example = Example::new();
    let workflow = "steps:\n  ask: {prompt: Hello, capabilities: [tickets.read]}\n";
    fs::write(example.folder.path().join("workflows/ask.yaml"), workflow).unwrap();
    let config = indoc! {"
        models:
          default: {provider: registered}
        capabilities:
          tickets.read: {risk: read_only, registered: true}
        policy:
          - allow: tickets.read
    "};
    fs::write(example.config_path(), config).unwrap();
    let project = example.project().with_capability("tickets.read", Panicking);

    let runner = project.runner("ask", RunOptions::default()).await.unwrap();
    let run = runner.run(json!({}), None).await.unwrap();

    let failure = run.error.unwrap();
    assert_eq!(failure.kind, FailureKind::Capability, "{}", failure.message);
    assert!(failure.message.contains("panicked"), "{}", failure.message);
}

#[tokio::test]
async fn users_do_not_share_idempotency_keys() {
    let example = Example::new();
    let as_alice = triage(&example.project().acting_for("alice")).await;
    let as_bob = triage(&example.project().acting_for("bob")).await;
    let input = json!({"id": "T-1"});

    let first = as_alice.run(input.clone(), Some("key")).await.unwrap();
    let again = as_alice.run(input.clone(), Some("key")).await.unwrap();
    let other = as_bob.run(input.clone(), Some("key")).await.unwrap();
    let started = as_bob.start(input, Some("key"), "alice").await.unwrap();

    assert_eq!(again.id, first.id);
    assert_ne!(other.id, first.id);
    assert_eq!(started.finish().await.unwrap().id, first.id);
}

#[tokio::test]
async fn a_gateway_that_panics_fails_its_own_step() {
    let example = Example::new();
    let project = example.project().with_gateway("default", Panicking);

    let run = triage(&project)
        .await
        .run(json!({"id": "T-1"}), None)
        .await
        .unwrap();

    let failure = run.error.unwrap();
    assert_eq!(failure.kind, FailureKind::Provider);
    assert!(failure.message.contains("panicked"), "{}", failure.message);
}

#[tokio::test]
async fn a_program_uploads_a_file_and_no_path_is_read() {
    let example = Example::new();
    let workflow = "{steps: {a: {value: 1}}, output: '${{ input }}'}";
    fs::write(example.folder.path().join("workflows/pass.yaml"), workflow).unwrap();
    let project = example.project();
    let runner = project.runner("pass", RunOptions::default()).await.unwrap();

    let file = project.upload("a.txt", b"total 41".to_vec()).await.unwrap();
    let result = runner.run_typed::<FileRef>(&file, None).await.unwrap();

    assert_eq!(result.output.as_ref(), Some(&file));
    let bytes = project.read_file(&result.run.id, &file).await.unwrap();
    assert_eq!(bytes, b"total 41");

    let path = json!({"$file": example.config_path()});
    let error = runner.run(path, None).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    let for_another_user = runner.start(file.to_json(), None, "somebody else").await;
    assert!(for_another_user.is_err());
}

#[tokio::test]
async fn a_program_sends_an_event_and_gets_the_run_that_it_has_woken() {
    let example = Example::new();
    let workflow = indoc! {"
        steps:
          paid:
            wait: {event: paid, key: 7, schema: {type: number}}
            timeout: 1h
          pause: {sleep: 100ms, needs: [paid]}
        output: ${{ steps.paid.output }}
    "};
    fs::write(example.folder.path().join("workflows/order.yaml"), workflow).unwrap();
    let project = example.project();
    let orders = project.runner("order", RunOptions::default()).await;
    let run = orders.unwrap().run(json!({}), None).await.unwrap();
    assert_eq!(run.status, Status::Waiting);

    let paid = |data| stipule::NewEvent {
        name: "paid".to_owned(),
        key: json!(7),
        id: None,
        data,
    };
    let refusal = project.send_event(paid(json!("much"))).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);

    let (sent, woken) = project.send_event(paid(json!(12))).await.unwrap();
    assert_eq!(sent.woken, [run.id]);
    assert_eq!(woken[0].run.as_ref().unwrap().output, 12);
}

#[tokio::test]
async fn a_program_corrects_the_value_of_an_approval() {
    let example = Example::new();
    let workflow = indoc! {"
        steps:
          review: {approval: Check it, edit: {value: 21, schema: {type: number}}}
        output: ${{ steps.review.output.value }}
    "};
    fs::write(example.folder.path().join("workflows/sum.yaml"), workflow).unwrap();
    let project = example.project();
    let sums = project.runner("sum", RunOptions::default()).await;
    let run = sums.unwrap().run(json!({}), None).await.unwrap();
    assert_eq!(run.waiting[0].edit.as_ref().unwrap().value, 21);

    let correct = |value| Verdict {
        answer: Answer::Correct(value),
        ..approval()
    };
    let refused = project.answer(&run.id, correct(json!("twelve"))).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);

    let approved = project.answer(&run.id, correct(json!(12))).await;
    assert_eq!(approved.unwrap().output, 12);
}

#[tokio::test]
async fn a_program_corrects_a_decision() {
    let example = Example::new();
    let project = example.project().acting_for("alice");
    let runner = triage(&project).await;
    let run = runner.run(json!({"id": "T-1"}), None).await.unwrap();
    let score = |expect| Score {
        expect: Some(expect),
        ..Score::new(run.id.to_string(), "urgency", "correct", 0.0)
    };

    let refused = project
        .give_feedback(&[score(json!({"urgent": "no"}))])
        .await;
    let stored = project
        .give_feedback(&[score(json!({"urgent": false}))])
        .await;

    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(stored.unwrap().corrections, 1);
    let (_, decisions) = project.why(&run.id, Some("urgency")).await.unwrap();
    assert_eq!(decisions[0].feedback[0].by, "alice");
    assert_eq!(
        decisions[0].feedback[0].expect,
        Some(json!({"urgent": false}))
    );
}
