//! `stipule serve` and `stipule mcp`.

mod access;
mod api;
mod mcp;
mod outside;
mod upkeep;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::support::{Project, Running, TEXT_SCHEMA, eventually, user};

pub(crate) const TOKEN: &str = "the-operators-own-token";

/// `flow` echoes its input, and `gated` does so after an approval that is Alice's to give.
pub(crate) fn project() -> Project {
    let echo = "a: {skill: echo, with: '${{ input }}'}";
    let around = format!(
        "input_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}\noutput: ${{{{ steps.a.output }}}}"
    );
    let project = Project::with(&format!("{around}\nsteps:\n  {echo}"));
    let gate = format!(
        "ok: {{approval: 'Go?', approvers: [alice, '{}'], needs: [a]}}",
        user()
    );
    project.write(
        "workflows/gated.yaml",
        format!("{around}\nsteps:\n  {echo}\n  {gate}"),
    );
    project
}

pub(crate) struct Served {
    pub process: Running,
    pub url: String,
    lines: std::io::Lines<BufReader<std::process::ChildStdout>>,
    client: Client,
}

pub(crate) struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or(Value::String(self.text))
    }

    #[track_caller]
    pub(crate) fn refuses(self, status: u16, words: &str) {
        let message = self.is(status)["error"]["message"].to_string();
        assert!(message.contains(words), "no `{words}` in {message}");
    }
}

pub(crate) fn send(request: RequestBuilder) -> Answer {
    let response = request.send().unwrap();
    Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text().unwrap(),
    }
}

impl Served {
    pub(crate) fn new(project: &Project, options: &str) -> Self {
        Self::start(
            project
                .command(&format!("serve --port 0 {options}"))
                .env("STIPULE_TOKEN", TOKEN),
        )
    }

    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process = Running(command.stderr(Stdio::inherit()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let url = lines
            .next()
            .unwrap()
            .unwrap()
            .replace("0.0.0.0", "127.0.0.1");
        Self {
            process,
            url,
            lines,
            client: Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap(),
        }
    }

    pub(crate) fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        send(self.bare(Method::GET, path).bearer_auth(TOKEN))
    }

    pub(crate) fn posting(&self, token: &str, path: &str, body: Value) -> RequestBuilder {
        self.bare(Method::POST, path)
            .bearer_auth(token)
            .header("content-type", "application/json")
            .body(body.to_string())
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Answer {
        send(self.posting(TOKEN, path, body))
    }

    /// Gives the address of a run that has come to rest.
    pub(crate) fn run(&self, workflow: &str, text: &str) -> String {
        address(
            &self
                .post("/api/runs?wait=true", start(workflow, text))
                .is(200),
        )
    }

    pub(crate) fn reaches(&self, run: &str, status: &str) {
        eventually(|| self.get(run).is(200)["status"] == status);
    }
}

pub(crate) fn start(workflow: &str, text: &str) -> Value {
    json!({"workflow": workflow, "input": {"text": text}})
}

pub(crate) fn address(run: &Value) -> String {
    format!("/api/runs/{}", run["id"].as_str().unwrap())
}
