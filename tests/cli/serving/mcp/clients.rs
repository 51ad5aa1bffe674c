//! MCP clients that send only what a test tells them to.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};

use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::serving::{ApiServer, send};
use crate::support::{Project, Running};

/// Returns the request that opens a session.
pub(super) fn initialize() -> Value {
    json!({
        "id": 0,
        "method": "initialize",
        "params": {
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"},
        },
    })
}

/// Prepares the HTTP request that carries a message.
pub(super) fn http_request(server: &ApiServer, token: &str, mut message: Value) -> RequestBuilder {
    message["jsonrpc"] = "2.0".into();
    server
        .post_request(token, "/mcp", message)
        .header("accept", "application/json, text/event-stream")
}

/// Sends a request over HTTP, and returns its result.
pub(super) fn ask_over_http(server: &ApiServer, token: &str, request: Value) -> Value {
    let mut response = send(http_request(server, token, request)).expect_status(200);
    response["result"].take()
}

/// A client with a `stipule mcp` of its own. Dropping the client kills that process.
pub(super) struct StdioClient {
    process: Running,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl StdioClient {
    /// Starts the server, and opens a session.
    pub(super) fn start(project: &Project) -> Self {
        let child = project
            .command("mcp")
            .stderr(Stdio::inherit())
            .spawn()
            .unwrap();
        let mut process = Running(child);
        let stdout = BufReader::new(process.0.stdout.take().unwrap()).lines();

        let mut client = Self { process, stdout };
        client.ask(initialize());
        client.send(json!({"method": "notifications/initialized"}));
        client
    }

    /// Sends a message without waiting for a response.
    pub(super) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let stdin = self.process.0.stdin.as_mut().unwrap();
        writeln!(stdin, "{message}").unwrap();
    }

    /// Waits for the server's next message.
    pub(super) fn receive(&mut self) -> Value {
        let line = self.stdout.next().unwrap().unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Waits for the result of a request, and skips the messages before it.
    pub(super) fn receive_result(&mut self, id: u64) -> Value {
        loop {
            let mut message = self.receive();
            if message["id"] == id {
                return message["result"].take();
            }
        }
    }

    /// Waits for progress with a message, which shows that the server has found a call's run.
    pub(super) fn wait_until_call_has_run(&mut self) {
        while self.receive()["params"]["message"].is_null() {}
    }

    /// Sends a request, and returns its result.
    pub(super) fn ask(&mut self, request: Value) -> Value {
        let id = request["id"].as_u64().unwrap();
        self.send(request);
        self.receive_result(id)
    }

    /// Waits until the server has read all that was sent so far.
    pub(super) fn sync(&mut self) {
        self.ask(json!({"id": 99, "method": "tools/list"}));
    }

    /// Closes the server's input, as a client does when it shuts down.
    pub(super) fn close_input(&mut self) {
        self.process.0.stdin = None;
    }

    /// Waits for the server to exit, and asserts that it does so cleanly.
    pub(super) fn wait_for_exit(mut self) {
        assert_eq!(self.process.exit_code(), 0);
    }
}
