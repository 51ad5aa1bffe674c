//! MCP clients that do only what a test tells them to.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::ChildStdout;

use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::serving::Served;
use crate::support::{Project, Running};

pub(super) fn initialize() -> Value {
    let client = json!({"name": "test", "version": "1"});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    json!({"id": 0, "method": "initialize", "params": params})
}

pub(super) fn posting(server: &Served, token: &str, mut message: Value) -> RequestBuilder {
    message["jsonrpc"] = "2.0".into();
    server
        .posting(token, "/mcp", message)
        .header("accept", "application/json, text/event-stream")
}

/// Returns the messages of an answer that is a stream. Dropping them closes the connection.
pub(super) fn events(request: RequestBuilder) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(request.send().unwrap()).lines();
    lines.filter_map(|line| serde_json::from_str(line.unwrap().strip_prefix("data:")?).ok())
}

/// A client of its own `stipule mcp`, which is killed when this is dropped.
pub(super) struct Stdio {
    process: Running,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Stdio {
    pub(super) fn start(project: &Project) -> Self {
        let mut process = Running(
            project
                .command("mcp")
                .stderr(std::process::Stdio::inherit())
                .spawn()
                .unwrap(),
        );
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut client = Self { process, lines };

        client.ask(initialize());
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    pub(super) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub(super) fn receive(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    /// Returns the result of a request, and skips all that comes before it.
    pub(super) fn ask(&mut self, request: Value) -> Value {
        let id = request["id"].clone();
        self.send(request);
        loop {
            let mut message = self.receive();
            if message["id"] == id {
                return message["result"].take();
            }
        }
    }

    /// Closes the server's input, as a client does when it shuts down.
    pub(super) fn hang_up(&mut self) {
        self.process.0.stdin = None;
    }

    pub(super) fn await_exit(mut self) {
        assert!(self.process.0.wait().unwrap().success());
    }
}
