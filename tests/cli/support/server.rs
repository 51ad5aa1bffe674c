//! A scripted HTTP server, and the replies and scripts that make it a model.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

use super::values::{array, string};

/// Chooses the reply to a request, given the request's JSON body.
type Script = Box<dyn Fn(&Value) -> ResponseTemplate + Send>;

/// An HTTP server on loopback that records each request and replies as its script says.
///
/// It stands in for a model, or for a service behind a capability.
pub(crate) struct ScriptedServer {
    script: Arc<Mutex<Script>>,
    bodies: Arc<Mutex<Vec<Value>>>,
    server: MockServer,
}

impl ScriptedServer {
    /// Starts a server. The script gets the body of each request, or null if that is not JSON.
    pub(crate) fn start(script: impl Fn(&Value) -> ResponseTemplate + Send + 'static) -> Self {
        let script: Script = Box::new(script);
        let started = Self {
            script: Arc::new(Mutex::new(script)),
            bodies: Arc::default(),
            server: block_on(MockServer::start()),
        };

        let script = Arc::clone(&started.script);
        let bodies = Arc::clone(&started.bodies);
        let respond = move |request: &Request| {
            let body: Value = request.body_json().unwrap_or_default();
            let reply = script.lock().unwrap()(&body);
            bodies.lock().unwrap().push(body);
            reply
        };
        let mock = Mock::given(matchers::any()).respond_with(respond);
        block_on(mock.mount(&started.server));
        started
    }

    /// Starts a server that replies to a GET with `{"text": "PATH?QUERY"}`.
    pub(crate) fn echoing_urls() -> Self {
        let started = Self::start(echo);

        let respond = |request: &Request| {
            let path = request.url.path();
            let query = request.url.query().unwrap_or_default();
            ResponseTemplate::new(200).set_body_json(json!({"text": format!("{path}?{query}")}))
        };
        let mock = Mock::given(matchers::method("GET"))
            .respond_with(respond)
            .with_priority(1);
        block_on(mock.mount(&started.server));
        started
    }

    /// Returns the server's URL, without a trailing slash.
    pub(crate) fn url(&self) -> String {
        self.server.uri()
    }

    /// Replaces the script for the requests that follow.
    pub(crate) fn answer(&self, script: impl Fn(&Value) -> ResponseTemplate + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    /// Returns the body of each request so far, oldest first.
    pub(crate) fn requests(&self) -> Vec<Value> {
        self.bodies.lock().unwrap().clone()
    }

    /// Returns each request so far, with its URL and headers.
    pub(crate) fn received(&self) -> Vec<Request> {
        block_on(self.server.received_requests()).unwrap()
    }

    /// Returns the number of requests whose body, printed as JSON, contains `text`.
    pub(crate) fn count(&self, text: &str) -> usize {
        self.requests()
            .iter()
            .filter(|request| mentions(request, text))
            .count()
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(future)
}

/// Returns a Chat Completions reply that has used 100 input tokens and 10 output tokens.
pub(crate) fn completion(message: Value, finish_reason: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({
        "model": "stub-001",
        "choices": [{"message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }))
}

/// Returns a reply in which the model says `text`.
pub(crate) fn says(text: &str) -> ResponseTemplate {
    completion(json!({"content": text}), "stop")
}

/// Returns a reply in which the model gives a valid output of the skill `echo`, with this text.
pub(crate) fn outputs_text(text: &str) -> ResponseTemplate {
    says(&json!({"text": text}).to_string())
}

/// Returns a reply in which the model calls one tool.
pub(crate) fn calls(name: &str, arguments: &str) -> ResponseTemplate {
    let call = json!({
        "id": "c",
        "type": "function",
        "function": {"name": name, "arguments": arguments},
    });
    completion(json!({"tool_calls": [call]}), "tool_calls")
}

/// Returns a reply that does not arrive while the test runs.
pub(crate) fn no_reply() -> ResponseTemplate {
    says("").set_delay(Duration::from_secs(3600))
}

/// A script in which the model repeats the last message of the request.
pub(crate) fn echo(request: &Value) -> ResponseTemplate {
    says(string(&last_message(request)["content"]))
}

/// Returns a script that echoes, except that a request that contains `text` gets `reply`.
pub(crate) fn echo_except(
    text: &'static str,
    reply: ResponseTemplate,
) -> impl Fn(&Value) -> ResponseTemplate {
    move |request| {
        if mentions(request, text) {
            reply.clone()
        } else {
            echo(request)
        }
    }
}

/// Returns a script that gives each reply once, and then repeats the last.
pub(crate) fn in_sequence(
    replies: Vec<ResponseTemplate>,
) -> impl Fn(&Value) -> ResponseTemplate + Send {
    let next = Cell::new(0);
    move |_| {
        let index = next.get();
        if index + 1 < replies.len() {
            next.set(index + 1);
        }
        replies[index].clone()
    }
}

/// Returns whether a request, printed as JSON, contains `text`.
pub(crate) fn mentions(request: &Value, text: &str) -> bool {
    request.to_string().contains(text)
}

/// Returns the last message of a Chat Completions request.
pub(crate) fn last_message(request: &Value) -> &Value {
    array(&request["messages"]).last().unwrap()
}

/// Returns the system prompt of a Chat Completions request.
pub(crate) fn system_prompt(request: &Value) -> &str {
    string(&request["messages"][0]["content"])
}
