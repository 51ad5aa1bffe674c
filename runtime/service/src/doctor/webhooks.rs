//! Checking that webhooks and notices have their secrets. Nothing is sent.

use stipule_workspace::Workspace;

use super::report::Finding;

/// Returns a finding for each webhook trigger, and for each destination of notices.
pub(super) fn check_secrets(workspace: &Workspace) -> Vec<Finding> {
    let mut findings = Vec::new();
    for trigger in workspace.triggers() {
        if let Some(webhook) = trigger.webhook() {
            let result = webhook.verifier().map(|_| "its secret is set".to_owned());
            findings.push(Finding::new("webhook", &trigger.name, result));
        }
    }

    for destination in &workspace.notify().destinations {
        let message = "its settings are complete; no notice was sent";
        let result = destination.endpoint().map(|_| message.to_owned());
        findings.push(Finding::new("notify", &destination.name(), result));
    }
    findings
}
