//! Webhooks and notices against the senders' and receivers' own Python libraries.

use std::collections::HashMap;
use std::path::Path;

use serde_json::json;

use super::notices::{ALL_KINDS, GATED, notify_settings, receiver, wait_for};
use super::{SECRET, inputs, project_with_secrets, trigger_settings};
use crate::serving::ApiServer;
use crate::support::{CONSTANT, Outcome, Project, pluck, run_to_end};

fn run_script(project: &Project, arguments: &[&str], input: &str) -> Outcome {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/webhook_sdks.py");
    let mut command = project.program("python3");
    run_to_end(command.arg(script).args(arguments), input)
}

#[test]
#[ignore = "needs Python"]
fn requests_that_the_official_libraries_sign_are_accepted() {
    let project = project_with_secrets(CONSTANT);
    project.configure(&trigger_settings());
    let server = ApiServer::new(&project, "");

    run_script(&project, &["send", SECRET, &server.url], "").exits(0);

    let senders = pluck(&inputs(&project), "/body/from");
    assert_eq!(senders, ["standard ✓", "stripe ✓", "slack ✓"]);
}

#[test]
#[ignore = "needs Python"]
fn the_official_library_verifies_a_notice() {
    let receiver = receiver(200);
    let project = project_with_secrets(GATED);
    project.configure(&notify_settings(ALL_KINDS, &[&receiver]));
    project.cli("run flow --set text=a").exits(3);
    let notice = wait_for(&receiver, 1).remove(0);

    let request = &receiver.received()[0];
    let mut headers = HashMap::new();
    for (name, value) in &request.headers {
        headers.insert(name.as_str(), value.to_str().unwrap());
    }
    let body = str::from_utf8(&request.body).unwrap();
    let verify = |body: &str| {
        let input = json!({"headers": headers, "body": body}).to_string();
        run_script(&project, &["verify", SECRET], &input)
    };

    assert_eq!(verify(body).exits(0).json(), notice);
    verify(&body.replace("approval", "rollback"))
        .exits(1)
        .prints("WebhookVerificationError");
}
