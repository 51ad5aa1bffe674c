//! Tests against the quirks of real models and services, and the habits of real users.

mod calls;
mod habits;
mod providers;
mod replies;
mod setup;

use std::fs;

use wiremock::{Mock, MockServer, Request, Respond, matchers};

use crate::support::Project;

/// Indents each line, so that a block of YAML can be nested under a key.
fn indent(yaml: &str, spaces: usize) -> String {
    let margin = " ".repeat(spaces);
    let lines: Vec<_> = yaml.lines().map(|line| format!("{margin}{line}")).collect();
    lines.join("\n")
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(future)
}

/// Starts a server on loopback that passes every request to `responder`.
fn start_mock(responder: impl Respond + 'static) -> MockServer {
    block_on(async {
        let server = MockServer::builder().start().await;
        let mock = Mock::given(matchers::any()).respond_with(responder);
        mock.mount(&server).await;
        server
    })
}

/// Returns a request's header, or an empty string if it has none.
fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    match request.headers.get(name) {
        Some(value) => value.to_str().unwrap(),
        None => "",
    }
}

/// Asserts that the project has a store, and that none of its files contains `text`.
#[track_caller]
fn assert_not_stored(project: &Project, text: &str) {
    let mut bytes_searched = 0;
    for entry in fs::read_dir(project.root().join(".stipule")).unwrap() {
        // Folders cannot be read.
        let Ok(bytes) = fs::read(entry.unwrap().path()) else {
            continue;
        };
        let content = String::from_utf8_lossy(&bytes);
        assert!(!content.contains(text), "`{text}` is stored");
        bytes_searched += bytes.len();
    }
    assert!(bytes_searched > 0);
}
