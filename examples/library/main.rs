use serde_json::{Value, json};
use stipule::engine::capability::{CallError, Envelope};
use stipule::engine::gateway::{GatewayError, Reply, Request};
use stipule::{Capability, Gateway, Project, RunOptions, async_trait};

/// Stands in for a client of your own model. stipule retries it, and validates what it says.
struct Keywords;

#[async_trait]
impl Gateway for Keywords {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let is_urgent = request
            .messages
            .iter()
            .any(|message| message.content.contains("down"));
        Ok(Reply {
            text: json!({"urgent": is_urgent}).to_string(),
            ..Reply::default()
        })
    }
}

/// Stands in for your own database. It gets only the calls that policy allows.
struct Tickets;

#[async_trait]
impl Capability for Tickets {
    async fn call(&self, args: &Value, _: Envelope<'_>) -> Result<Value, CallError> {
        match args["id"].as_str() {
            Some("T-1") => Ok(json!({"subject": "The shop is down"})),
            _ => Err(CallError::NotApplied("there is no such ticket".to_owned())),
        }
    }
}

#[tokio::main]
#[expect(clippy::print_stdout)]
async fn main() -> stipule::Result<()> {
    let project = Project::find("examples/library".as_ref())?
        .with_gateway("default", Keywords)
        .with_capability("tickets.read", Tickets);
    let triage = project.runner("triage", RunOptions::default()).await?;
    let run = triage.run(json!({"id": "T-1"}), None).await?;
    println!("{} {}", run.status, run.output);
    Ok(())
}
