//! HTTP services, commands and MCP servers as they really behave.

mod answers;
mod auth;
mod checking;
mod commands;
mod mcp;
mod paging;
mod placeholders;
mod real;
mod requests;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

use crate::support::{Outcome, Project};

const FAILED: i32 = 1;
const IN_DOUBT: i32 = 3;
const SECRET: &str = "made-up secret+1/%41:x";

/// A server on loopback whose script sees the whole request, and how many came before it.
struct Service(MockServer);

impl Service {
    fn start(script: impl Fn(&Request, usize) -> ResponseTemplate + Send + Sync + 'static) -> Self {
        let count = AtomicUsize::new(0);
        let respond =
            move |request: &Request| script(request, count.fetch_add(1, Ordering::Relaxed));
        Self(block_on(async {
            let server = MockServer::builder().start().await;
            Mock::given(matchers::any())
                .respond_with(respond)
                .mount(&server)
                .await;
            server
        }))
    }

    fn always(answer: ResponseTemplate) -> Self {
        Self::start(move |_, _| answer.clone())
    }

    fn url(&self) -> String {
        self.0.uri()
    }

    fn received(&self) -> Vec<Request> {
        block_on(self.0.received_requests()).unwrap()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn raw(body: impl Into<Vec<u8>>, content_type: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_raw(body, content_type)
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request
        .headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

/// Makes a project whose workflow passes its input to the capability `api`. `more` is added to its
/// settings.
fn project_with(capability: &str, more: &str) -> Project {
    let mut project = Project::with(
        "steps: {a: {call: api, with: '${{ input }}'}}\noutput: ${{ steps.a.output }}",
    );
    project.configure(&format!(
        "policy: [{{allow: '*'}}]\ncapabilities:\n  api: {{{capability}}}\n{more}"
    ));
    project.environment.push(("SECRET", SECRET.to_owned()));
    project
}

/// The same for an `http` binding to a service, with further keys.
fn bound_to(service: &Service, risk: &str, keys: &str) -> Project {
    project_with(
        &format!("risk: {risk}, http: {{url: '{}/x', {keys}}}", service.url()),
        "",
    )
}

fn run_with(project: &Project, input: &str) -> Outcome {
    project.pipe(input, "run flow --json --input -")
}

fn run(project: &Project) -> Outcome {
    run_with(project, "{}")
}

#[track_caller]
fn output(project: &Project) -> Value {
    run(project).exits(0).json()["output"].take()
}

#[track_caller]
fn assert_not_stored(project: &Project, text: &str) {
    let mut searched = 0;
    for entry in std::fs::read_dir(project.root().join(".stipule")).unwrap() {
        let Ok(bytes) = std::fs::read(entry.unwrap().path()) else {
            continue;
        };
        assert!(
            !String::from_utf8_lossy(&bytes).contains(text),
            "`{text}` is stored"
        );
        searched += bytes.len();
    }
    assert!(searched > 0);
}
