//! A program with a gateway and a capability of its own.
#![cfg(test)]

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use stipule::engine::capability::{CallError, Envelope};
use stipule::engine::gateway::{GatewayError, Reply, Request};
use stipule::engine::{FailureKind, Status};
use stipule::{Capability, Gateway, Project, RunOptions, async_trait};
use tempfile::TempDir;

/// It is unavailable at first, then answers wrongly, and then well.
#[derive(Default)]
struct Flaky(AtomicU32);

#[async_trait]
impl Gateway for Flaky {
    async fn complete(&self, _: &Request) -> Result<Reply, GatewayError> {
        match self.0.fetch_add(1, Ordering::Relaxed) {
            0 => Err(GatewayError::passing("not yet")),
            turn => Ok(Reply {
                text: if turn == 1 {
                    "{}"
                } else {
                    r#"{"urgent": true}"#
                }
                .to_owned(),
                ..Reply::default()
            }),
        }
    }
}

struct Tickets;

#[async_trait]
impl Capability for Tickets {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        Ok(json!({"subject": args["id"]}))
    }
}

fn example() -> (TempDir, Project) {
    let (folder, from) = (
        tempfile::tempdir().unwrap(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples/library/."),
    );
    assert!(
        Command::new("cp")
            .args(["-R", from])
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    let project = Project::find(folder.path()).unwrap();
    (folder, project)
}

#[tokio::test]
async fn its_own_adapters_are_retried_validated_and_held_to_policy() {
    let (folder, bare) = example();
    let absent = bare
        .runner("triage", RunOptions::default())
        .await
        .err()
        .unwrap();
    assert!(
        absent.to_string().contains("has not registered it"),
        "{absent}"
    );
    let config = folder.path().join("stipule.yaml");
    std::fs::write(
        &config,
        std::fs::read_to_string(&config).unwrap() + "    when: args.id != 'T-0'\n",
    )
    .unwrap();
    let project = bare
        .with_gateway("default", Flaky::default())
        .with_capability("tickets.read", Tickets);
    let triage = project
        .runner("triage", RunOptions::default())
        .await
        .unwrap();
    assert_eq!(
        triage
            .run(json!({"id": "T-0"}), None)
            .await
            .unwrap()
            .error
            .unwrap()
            .kind
            .to_string(),
        "denied"
    );
    let run = tokio::spawn(async move { triage.run(json!({"id": "T-1"}), None).await })
        .await
        .unwrap()
        .unwrap();
    let (_, decisions) = project.why(&run.id, Some("urgency")).await.unwrap();
    assert_eq!(
        (run.output, &decisions[0].input, decisions[0].repairs),
        (json!({"urgent": true}), &json!({"subject": "T-1"}), 1)
    );
}

#[tokio::test]
async fn a_run_that_is_dropped_can_be_resumed_by_the_same_process() {
    let (_folder, project) = example();
    let project = project
        .with_gateway("default", Flaky(2.into()))
        .with_capability("tickets.read", Tickets);
    let triage = project
        .runner("triage", RunOptions::default())
        .await
        .unwrap();
    let id = triage
        .start(json!({"id": "T-1"}), None, "ana")
        .await
        .unwrap()
        .id()
        .clone();
    let let_go = async {
        while project.standing(&id).await.unwrap() != Status::Interrupted {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), let_go)
        .await
        .unwrap();
    let run = project.resume(&id, &RunOptions::default()).await.unwrap();
    assert_eq!((run.status, &*run.principal), (Status::Succeeded, "ana"));
}

#[tokio::test]
async fn a_runner_follows_edits_to_policy() {
    let (folder, project) = example();
    let project = project
        .with_gateway("default", Flaky(2.into()))
        .with_capability("tickets.read", Tickets);
    let triage = project
        .runner("triage", RunOptions::default())
        .await
        .unwrap();
    let config = folder.path().join("stipule.yaml");
    let granted = std::fs::read_to_string(&config).unwrap();

    std::fs::write(&config, granted.replace("allow:", "deny:")).unwrap();
    let denied = triage.run(json!({"id": "T-1"}), None).await.unwrap();
    assert_eq!(denied.error.unwrap().kind, FailureKind::Denied);

    std::fs::write(&config, granted).unwrap();
    assert_eq!(
        triage.run(json!({"id": "T-1"}), None).await.unwrap().status,
        Status::Succeeded
    );
}

struct Panicking;

#[async_trait]
impl Capability for Panicking {
    async fn call(&self, _: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        panic!("a bug in the adapter")
    }
}

#[async_trait]
impl Gateway for Panicking {
    async fn complete(&self, _: &Request) -> Result<Reply, GatewayError> {
        panic!("a bug in the gateway")
    }
}

#[tokio::test]
async fn an_adapter_that_panics_fails_its_own_step() {
    let (_folder, project) = example();
    let project = project.with_gateway("default", Panicking);
    for (project, kind) in [
        (
            project.clone().with_capability("tickets.read", Panicking),
            FailureKind::Capability,
        ),
        (
            project.with_capability("tickets.read", Tickets),
            FailureKind::Provider,
        ),
    ] {
        let triage = project
            .runner("triage", RunOptions::default())
            .await
            .unwrap();
        let error = triage
            .run(json!({"id": "T-1"}), None)
            .await
            .unwrap()
            .error
            .unwrap();
        assert_eq!(error.kind, kind);
        assert!(error.message.contains("panicked"), "{}", error.message);
    }
}
