//! Calls to HTTP services, commands and MCP servers that behave as real ones do.

mod auth;
mod check;
mod commands;
mod mcp;
mod pagination;
mod placeholders;
mod redirects;
mod requests;
mod responses;
mod sdks;

use std::sync::atomic::{AtomicUsize, Ordering};

use indoc::{formatdoc, indoc};
use serde_json::Value;
use wiremock::{MockServer, Request, ResponseTemplate};

use super::{block_on, indent, start_mock};
use crate::support::{Outcome, Project};

/// The exit status of a run that has failed.
const FAILED: i32 = 1;
/// The exit status of a run whose write may or may not have been applied.
const IN_DOUBT: i32 = 3;
/// The value of the variable `SECRET`. URL encoding changes several of its characters.
const SECRET: &str = "made-up secret+1/%41:x";

const CALL_API: &str = indoc! {"
    steps:
      a:
        call: api
        with: ${{ input }}
    output: ${{ steps.a.output }}
"};

/// A scripted HTTP service on loopback.
struct Service(MockServer);

impl Service {
    /// Starts a service. The script gets each request, and the number of requests before it.
    fn start(script: impl Fn(&Request, usize) -> ResponseTemplate + Send + Sync + 'static) -> Self {
        let count = AtomicUsize::new(0);
        Self(start_mock(move |request: &Request| {
            let index = count.fetch_add(1, Ordering::Relaxed);
            script(request, index)
        }))
    }

    /// Starts a service that gives the same response to every request.
    fn always(response: ResponseTemplate) -> Self {
        Self::start(move |_, _| response.clone())
    }

    /// Starts a service that gives one response to the first request, and another to the rest.
    fn first_then(first: ResponseTemplate, rest: ResponseTemplate) -> Self {
        Self::start(move |_, index| match index {
            0 => first.clone(),
            _ => rest.clone(),
        })
    }

    fn url(&self) -> String {
        self.0.uri()
    }

    fn received(&self) -> Vec<Request> {
        block_on(self.0.received_requests()).unwrap()
    }
}

/// Returns a successful response with a JSON body.
fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

/// Returns a successful response with exactly these bytes.
fn raw(body: impl Into<Vec<u8>>, content_type: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_raw(body, content_type)
}

fn redirect(status: u16, location: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).insert_header("location", location)
}

fn busy(status: u16, retry_after: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).insert_header("retry-after", retry_after)
}

/// Creates a project whose workflow passes its input to the capability `api`, which has these keys.
fn project_with(capability: &str) -> Project {
    project_with_settings(capability, "")
}

/// Like [`project_with`], with more settings. An indented line among them adds a capability.
fn project_with_settings(capability: &str, settings: &str) -> Project {
    let mut project = Project::with_workflow(CALL_API);
    project.environment.push(("SECRET", SECRET.to_owned()));

    let capability = indent(capability, 4);
    project.configure(&formatdoc! {"
        policy:
          - allow: '*'
        capabilities:
          api:
        {capability}
        {settings}
    "});
    project
}

/// Like [`project_with`], with an MCP server `s` that has these keys.
fn project_with_mcp_server(capability: &str, server: &str) -> Project {
    project_with_settings(capability, &mcp_server_settings(server))
}

fn mcp_server_settings(server: &str) -> String {
    let server = indent(server, 4);
    formatdoc! {"
        mcp_servers:
          s:
        {server}
    "}
}

/// Returns the keys of a capability that calls `url`, with more keys under `http`.
fn http_capability(risk: &str, url: &str, http_keys: &str) -> String {
    let http_keys = indent(http_keys, 2);
    formatdoc! {"
        risk: {risk}
        http:
          url: '{url}'
        {http_keys}
    "}
}

/// Returns the keys of a capability that calls a tool of the MCP server `s`.
fn mcp_capability(risk: &str, tool: &str) -> String {
    formatdoc! {"
        risk: {risk}
        mcp:
          server: s
          tool: {tool}
    "}
}

/// Creates a project whose capability calls a service, with more keys under `http`.
fn calling(service: &Service, risk: &str, http_keys: &str) -> Project {
    let url = format!("{}/x", service.url());
    project_with(&http_capability(risk, &url, http_keys))
}

fn reading_from(service: &Service, http_keys: &str) -> Project {
    calling(service, "read_only", http_keys)
}

fn writing_to(service: &Service, http_keys: &str) -> Project {
    calling(service, "write", http_keys)
}

fn run_with(project: &Project, input: &str) -> Outcome {
    project.pipe(input, "run flow --json --input -")
}

fn run(project: &Project) -> Outcome {
    run_with(project, "{}")
}

/// Runs the workflow, asserts that it succeeds, and returns its output.
#[track_caller]
fn output(project: &Project) -> Value {
    run(project).exits(0).json()["output"].take()
}

/// Runs the workflow, and asserts that it fails with this message.
#[track_caller]
fn assert_fails(project: &Project, message: &str) {
    run(project).exits(FAILED).prints(message);
}
