//! A scratch project, the binary, and a scripted model on loopback.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

pub(crate) const TEXT_SCHEMA: &str =
    "{type: object, required: [text], properties: {text: {type: string}}}";

type Script = Box<dyn Fn(&Value) -> ResponseTemplate + Send>;

/// Records each request, and answers as its script says.
pub(crate) struct Server {
    script: Arc<Mutex<Script>>,
    requests: Arc<Mutex<Vec<Value>>>,
    server: MockServer,
}

impl Server {
    pub(crate) fn start(script: impl Fn(&Value) -> ResponseTemplate + Send + 'static) -> Self {
        let (script, requests) = (
            Arc::new(Mutex::new(Box::new(script) as Script)),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (scripted, recorded) = (Arc::clone(&script), Arc::clone(&requests));
        let respond = move |request: &Request| {
            let body: Value = request.body_json().unwrap_or_default();
            let reply = scripted.lock().unwrap()(&body);
            recorded.lock().unwrap().push(body);
            reply
        };
        let server = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(async {
                let server = MockServer::start().await;
                Mock::given(matchers::any())
                    .respond_with(respond)
                    .mount(&server)
                    .await;
                server
            });
        Self {
            script,
            requests,
            server,
        }
    }

    /// Answers a GET with its path and query.
    pub(crate) fn echoing_addresses() -> Self {
        let this = Self::start(echo);
        let respond = |request: &Request| {
            let address = format!(
                "{}?{}",
                request.url.path(),
                request.url.query().unwrap_or_default()
            );
            ResponseTemplate::new(200).set_body_json(json!({"text": address}))
        };
        let mock = Mock::given(matchers::method("GET"))
            .respond_with(respond)
            .with_priority(1);
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(mock.mount(&this.server));
        this
    }

    pub(crate) fn url(&self) -> String {
        self.server.uri()
    }

    pub(crate) fn answer(&self, script: impl Fn(&Value) -> ResponseTemplate + Send + 'static) {
        *self.script.lock().unwrap() = Box::new(script);
    }

    pub(crate) fn requests(&self) -> Vec<Value> {
        self.requests.lock().unwrap().clone()
    }

    /// With their addresses and headers.
    pub(crate) fn received(&self) -> Vec<Request> {
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(self.server.received_requests())
            .unwrap()
    }

    pub(crate) fn count(&self, text: &str) -> usize {
        self.requests()
            .iter()
            .filter(|request| request.to_string().contains(text))
            .count()
    }
}

pub(crate) fn completion(message: Value, finish: &str) -> ResponseTemplate {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10});
    ResponseTemplate::new(200).set_body_json(
        json!({"model": "stub-001", "choices": [{"message": message, "finish_reason": finish}], "usage": usage}),
    )
}

pub(crate) fn says(text: &str) -> ResponseTemplate {
    completion(json!({"content": text}), "stop")
}

/// Says what the user said last.
pub(crate) fn echo(request: &Value) -> ResponseTemplate {
    says(
        request["messages"].as_array().unwrap().last().unwrap()["content"]
            .as_str()
            .unwrap(),
    )
}

/// Echoes, except that a request that holds `text` gets `reply`.
pub(crate) fn echo_except(
    text: &'static str,
    reply: ResponseTemplate,
) -> impl Fn(&Value) -> ResponseTemplate {
    move |request| {
        if request.to_string().contains(text) {
            reply.clone()
        } else {
            echo(request)
        }
    }
}

/// Answers with one call of a tool.
pub(crate) fn calls(name: &str, arguments: &str) -> ResponseTemplate {
    let call =
        json!({"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}});
    completion(json!({"tool_calls": [call]}), "tool_calls")
}

/// The name that the system has for whoever runs the tests.
pub(crate) fn user() -> String {
    stipule::current_user()
}

/// Gives each reply once, and then repeats the last.
pub(crate) fn in_turn(
    replies: Vec<ResponseTemplate>,
) -> impl Fn(&Value) -> ResponseTemplate + Send {
    let next = std::cell::Cell::new(0);
    move |_| replies[next.replace(next.get() + 1).min(replies.len() - 1)].clone()
}

pub(crate) fn never() -> ResponseTemplate {
    says("").set_delay(Duration::from_secs(3600))
}

pub(crate) fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it did not happen");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) struct Project {
    folder: TempDir,
    pub model: Server,
    /// For every command.
    pub environment: Vec<(&'static str, String)>,
}

pub(crate) struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub(crate) fn tells(self, words: &str) -> Self {
        assert!(
            self.err.contains(words) || self.out.contains(words),
            "no `{words}` in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    pub(crate) fn lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// A process that is killed outright when this is dropped.
pub(crate) struct Running(pub Child);

impl Running {
    pub(crate) fn signal(&self, name: &str) {
        assert!(
            Command::new("kill")
                .args([&format!("-{name}"), &self.0.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Project {
    pub(crate) fn empty() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            model: Server::start(echo),
            environment: Vec::new(),
        }
    }

    /// Has the skill `echo`, a model that echoes, and this workflow as `flow`.
    pub(crate) fn with(workflow: &str) -> Self {
        let project = Self::empty();
        project.configure("");
        project.skill("");
        project.write("skills/echo/instructions.md", "Echo the text.");
        project.write("workflows/flow.yaml", workflow);
        project
    }

    pub(crate) fn configure(&self, more: &str) {
        let model = format!(
            "{{provider: openai_compatible, model: stub, base_url: '{}/v1', retries: 0}}",
            self.model.url()
        );
        self.write(
            "stipule.yaml",
            format!("models:\n  default: {model}\n{more}"),
        );
    }

    pub(crate) fn skill(&self, more: &str) {
        self.write(
            "skills/echo/skill.yaml",
            format!("id: echo\nversion: 1.0.0\ninput_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}\n{more}"),
        );
    }

    pub(crate) fn root(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.root().join(path)).unwrap()
    }

    /// Writes several files from one text, in which a line `==> PATH` starts each.
    pub(crate) fn unpack<'a>(&self, text: &'a str) -> std::collections::HashMap<&'a str, &'a str> {
        let files = text
            .split("==> ")
            .skip(1)
            .map(|file| file.split_once('\n').unwrap());
        files
            .inspect(|(path, content)| self.write(path, content))
            .collect()
    }

    /// `arguments` are split at spaces.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_stipule"));
        command.args(arguments.split_whitespace());
        command
    }

    pub(crate) fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command
            .current_dir(self.root())
            .env("NO_COLOR", "1")
            .envs(self.environment.clone());
        // The embedded model is the one thing that tests share with their user.
        let models = std::env::var_os("XDG_CACHE_HOME")
            .map_or_else(|| std::env::home_dir().unwrap().join(".cache"), Into::into);
        command
            .env(
                "STIPULE_CACHE",
                std::env::var_os("STIPULE_CACHE").map_or(models.join("stipule"), Into::into),
            )
            .env("HOME", self.root().join("home"));
        for of_the_user in [
            "GITHUB_ACTIONS",
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "XDG_CACHE_HOME",
            "ATSKILLS_CACHE",
        ] {
            command.env_remove(of_the_user);
        }
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(crate) fn cli(&self, arguments: &str) -> Outcome {
        self.pipe("", arguments)
    }

    pub(crate) fn pipe(&self, input: &str, arguments: &str) -> Outcome {
        finish(&mut self.command(arguments), input)
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        self.cli(&format!("{arguments} --json")).exits(0).json()
    }

    /// Starts a command, and returns once the model has been asked about `text`.
    pub(crate) fn start_until(&self, arguments: &str, text: &str) -> Running {
        let (before, running) = (
            self.model.count(text),
            Running(self.command(arguments).spawn().unwrap()),
        );
        eventually(|| self.model.count(text) > before);
        running
    }
}

pub(crate) fn finish(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let (out, err) = (
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    );
    assert!(!err.contains("panicked"), "{err}");
    Outcome {
        code: output.status.code().unwrap(),
        out,
        err,
    }
}
