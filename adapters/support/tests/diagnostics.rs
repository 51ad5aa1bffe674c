//! Checks that diagnostics say what happened, and hold nothing that could be a secret.

#![cfg(test)]

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};

use stipule_support::http;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use wiremock::MockServer;

const SECRET: &str = "made-up-secret";

/// Collects the fields of this crate's events as text.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Log {
    fn text(&self) -> String {
        self.0.lock().unwrap().clone()
    }
}

impl Subscriber for Log {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("stipule_support")
    }

    fn event(&self, event: &Event<'_>) {
        let mut text = self.0.lock().unwrap();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(text, "{field}={value:?} ").unwrap();
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[tokio::test]
async fn a_request_is_logged_without_its_path_query_headers_or_body() {
    let log = Log::default();
    let _guard = tracing::subscriber::set_default(log.clone());
    let server = MockServer::start().await;
    let url = format!("{}/{SECRET}?key={SECRET}", server.uri())
        .parse()
        .unwrap();
    let client = http::client_for(&url, |builder| builder).await.unwrap();

    let request = client.post(url).bearer_auth(SECRET).body(SECRET);
    http::send(request).await.unwrap();

    let text = log.text();
    assert!(
        text.contains("method=POST host=127.0.0.1 status=404 elapsed="),
        "{text}"
    );
    assert!(!text.contains(SECRET), "{text}");
}

#[cfg(unix)]
#[tokio::test]
async fn a_program_is_logged_without_its_arguments_variables_or_output() {
    let log = Log::default();
    let _guard = tracing::subscriber::set_default(log.clone());
    let command = stipule_support::process::CommandLine {
        program: "echo".to_owned(),
        arguments: vec![SECRET.to_owned()],
        folder: ".".into(),
        env: vec![("KEY".to_owned(), SECRET.to_owned())],
    };

    let output = command.run(SECRET).await.unwrap();

    assert_eq!(output.stdout.trim_ascii(), SECRET.as_bytes());
    let text = log.text();
    assert!(text.contains("program started"), "{text}");
    assert!(text.contains("program exited"), "{text}");
    assert!(!text.contains(SECRET), "{text}");
}
