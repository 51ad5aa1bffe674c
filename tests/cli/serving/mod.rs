//! Tests of `stipule serve` and `stipule mcp`, and a client of the HTTP API for other tests to use.

mod access;
mod api;
mod lifecycle;
mod mcp;
mod third_party;

use std::io::{BufRead, BufReader, Lines};
use std::process::{ChildStdout, Command, Stdio};

use indoc::formatdoc;
use reqwest::Method;
use reqwest::blocking::{Body, Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::support::{
    Project, Running, TEXT_SCHEMA, array, assert_contains, eventually, string, user,
};

/// The token of whoever starts the server. It has every right.
pub(crate) const TOKEN: &str = "the-operators-own-token";

/// Creates a project with two workflows that return their input.
///
/// `flow` does so at once. `gated` first waits for an approval from Alice or the current user.
pub(crate) fn project() -> Project {
    let flow = formatdoc! {"
        input_schema: {TEXT_SCHEMA}
        output_schema: {TEXT_SCHEMA}
        output: ${{{{ steps.a.output }}}}
        steps:
          a:
            skill: echo
            with: ${{{{ input }}}}"};
    let user = user();
    let gated = formatdoc! {"
        {flow}
          ok:
            approval: Go?
            approvers: [alice, '{user}']
            needs: [a]
    "};

    let project = Project::with_workflow(&flow);
    project.write_workflow("gated", &gated);
    project
}

/// Publishes `echo` as 1.0.0, and then as 1.0.1 with these instructions.
pub(crate) fn publish_two_versions(project: &Project, new_instructions: &str) {
    project.cli("skills publish echo").exits(0);

    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.write("skills/echo/instructions.md", new_instructions);
    project.cli("skills publish echo").exits(0);
}

/// A running `stipule serve`, with a client for it. Dropping this kills the server.
pub(crate) struct ApiServer {
    /// The server's process.
    pub process: Running,
    /// The server's URL, without a trailing slash.
    pub url: String,
    /// What the server prints after its URL.
    stdout: Lines<BufReader<ChildStdout>>,
    client: Client,
}

impl ApiServer {
    /// Serves a project on a free port, with [`TOKEN`] and these options.
    pub(crate) fn new(project: &Project, options: &str) -> Self {
        let mut command = project.command(&format!("serve --port 0 {options}"));
        Self::start(command.env("STIPULE_TOKEN", TOKEN))
    }

    /// Starts a `serve` command, and returns once it has printed its URL.
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = Running(command.stderr(Stdio::inherit()).spawn().unwrap());
        let mut stdout = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let printed_url = stdout.next().unwrap().unwrap();
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();

        Self {
            process,
            url: printed_url.replace("0.0.0.0", "127.0.0.1"),
            stdout,
            client,
        }
    }

    /// Prepares a request without a token.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// Prepares a GET with a token.
    pub(crate) fn get_request(&self, token: &str, path: &str) -> RequestBuilder {
        self.request(Method::GET, path).bearer_auth(token)
    }

    /// Prepares a POST of JSON with a token.
    pub(crate) fn post_request(&self, token: &str, path: &str, body: Value) -> RequestBuilder {
        self.request(Method::POST, path)
            .bearer_auth(token)
            .header("content-type", "application/json")
            .body(body.to_string())
    }

    /// Sends a GET with [`TOKEN`].
    pub(crate) fn get(&self, path: &str) -> Response {
        self.get_as(TOKEN, path)
    }

    /// Sends a GET with another token.
    pub(crate) fn get_as(&self, token: &str, path: &str) -> Response {
        send(self.get_request(token, path))
    }

    /// Fetches a listing, and returns the items of its first page.
    #[track_caller]
    pub(crate) fn list(&self, path: &str) -> Vec<Value> {
        array(&self.get(path).expect_status(200)).to_vec()
    }

    /// Posts JSON with [`TOKEN`].
    pub(crate) fn post(&self, path: &str, body: Value) -> Response {
        self.post_as(TOKEN, path, body)
    }

    /// Posts JSON with another token.
    pub(crate) fn post_as(&self, token: &str, path: &str, body: Value) -> Response {
        send(self.post_request(token, path, body))
    }

    /// Posts exactly these bytes with [`TOKEN`], and without a content type.
    pub(crate) fn post_raw(&self, path: &str, body: impl Into<Body>) -> Response {
        send(
            self.request(Method::POST, path)
                .bearer_auth(TOKEN)
                .body(body),
        )
    }

    /// Starts a run, and returns its path once it has ended or waits for a person.
    #[track_caller]
    pub(crate) fn run(&self, workflow: &str, text: &str) -> String {
        let run = self
            .post("/api/runs?wait=true", run_body(workflow, text))
            .expect_status(200);
        run_path(&run)
    }

    /// Starts a run, and returns its path at once.
    #[track_caller]
    pub(crate) fn start_run(&self, workflow: &str, text: &str) -> String {
        let run = self
            .post("/api/runs", run_body(workflow, text))
            .expect_status(202);
        run_path(&run)
    }

    /// Approves the run at this path, and returns the run once it has ended or waits again.
    #[track_caller]
    pub(crate) fn approve(&self, run: &str) -> Value {
        self.post(&format!("{run}/approve?wait=true"), json!({}))
            .expect_status(200)
    }

    /// Waits until the run at this path has a status.
    #[track_caller]
    pub(crate) fn wait_for_status(&self, run: &str, status: &str) {
        eventually(|| self.get(run).expect_status(200)["status"] == status);
    }

    /// Asks the server to shut down, and asserts that it exits cleanly.
    #[track_caller]
    pub(crate) fn shut_down(mut self) {
        self.process.signal("TERM");
        assert_eq!(self.process.exit_code(), 0);
    }
}

/// An HTTP response that has been read to its end.
pub(crate) struct Response {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
}

impl Response {
    /// Asserts the status, and returns the body. A body that is not JSON becomes a string.
    #[track_caller]
    pub(crate) fn expect_status(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or(Value::String(self.text))
    }

    /// Asserts that this is an error with this status, and that its message contains `text`.
    #[track_caller]
    pub(crate) fn refuses(self, status: u16, text: &str) {
        let body = self.expect_status(status);
        assert_contains(&body["error"]["message"].to_string(), text);
    }
}

/// Sends a request, and reads the whole response.
pub(crate) fn send(request: RequestBuilder) -> Response {
    let response = request.send().unwrap();
    Response {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text().unwrap(),
    }
}

/// Sends a request whose response is a stream of events, and yields the data of each as it comes.
///
/// Dropping the iterator closes the connection.
fn stream_events(request: RequestBuilder) -> impl Iterator<Item = Value> {
    let response = request.send().unwrap();
    BufReader::new(response).lines().filter_map(|line| {
        let line = line.unwrap();
        let data = line.strip_prefix("data:")?;
        serde_json::from_str(data).ok()
    })
}

/// Returns the body of a request that starts a workflow on this text.
pub(crate) fn run_body(workflow: &str, text: &str) -> Value {
    json!({"workflow": workflow, "input": {"text": text}})
}

/// Returns the path of a run in the API.
pub(crate) fn run_path(run: &Value) -> String {
    format!("/api/runs/{}", string(&run["id"]))
}
