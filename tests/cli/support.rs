//! What the end-to-end tests share: a scratch project, the binary, and a scripted model.
//!
//! A test makes a [`Project`], scripts the replies of its model, runs a command, and asserts on the
//! [`Outcome`]. Unless it is told otherwise, the model repeats the last message, so the skill
//! `echo` returns its input.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use tempfile::TempDir;
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

/// The path of the binary under test.
pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_stipule");

/// The input and output schema of the skill `echo`.
pub(crate) const TEXT_SCHEMA: &str =
    "{type: object, required: [text], properties: {text: {type: string}}}";

/// A workflow whose only step, `a`, echoes "hi". Keys that are appended with an indent of four
/// spaces belong to that step.
pub(crate) const ECHO_HI: &str = indoc! {"
    steps:
      a:
        skill: echo
        with: {text: hi}
"};

/// A workflow that echoes "hi" and returns the result.
pub(crate) const RETURN_HI: &str = indoc! {"
    steps:
      a:
        skill: echo
        with: {text: hi}
    output: ${{ steps.a.output }}
"};

/// A workflow whose only step, `a`, echoes the `text` of the input.
pub(crate) const ECHO_INPUT: &str = indoc! {"
    steps:
      a:
        skill: echo
        with:
          text: ${{ input.text }}
"};

/// The smallest valid workflow. It calls no model.
pub(crate) const CONSTANT: &str = indoc! {"
    steps:
      a: {value: 1}
"};

/// A project in a temporary folder, with a scripted model of its own.
pub(crate) struct Project {
    folder: TempDir,
    /// The server that the `default` model points to.
    pub model: Server,
    /// Environment variables that every command gets.
    pub environment: Vec<(&'static str, String)>,
}

/// Setting up a project's files.
impl Project {
    /// Creates a project without any files.
    pub(crate) fn empty() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            model: Server::start(echo),
            environment: Vec::new(),
        }
    }

    /// Creates a project with the skill `echo`, a model that echoes, and this workflow as `flow`.
    pub(crate) fn with(workflow: &str) -> Self {
        let project = Self::empty();
        project.configure("");
        project.skill("");
        project.write("skills/echo/instructions.md", "Echo the text.");
        project.workflow("flow", workflow);
        project
    }

    /// Rewrites `stipule.yaml` as the scripted model followed by `settings`.
    ///
    /// The settings come directly after the entry of the model, so an indented line adds a model.
    pub(crate) fn configure(&self, settings: &str) {
        // Tests replace `retries: 0` with other keys of the model, so the entry is in flow style.
        let url = self.model.url();
        let model = format!(
            "{{provider: openai_compatible, model: stub, base_url: '{url}/v1', retries: 0}}"
        );
        let config = formatdoc! {"
            models:
              default: {model}
            {settings}"};
        self.write("stipule.yaml", config);
    }

    /// Rewrites the `skill.yaml` of `echo` as version 1.0.0, with these additional keys.
    pub(crate) fn skill(&self, extra_keys: &str) {
        let descriptor = formatdoc! {"
            id: echo
            version: 1.0.0
            input_schema: {TEXT_SCHEMA}
            output_schema: {TEXT_SCHEMA}
            {extra_keys}"};
        self.write("skills/echo/skill.yaml", descriptor);
    }

    /// Writes the workflow of this name.
    pub(crate) fn workflow(&self, name: &str, workflow: &str) {
        self.write(&format!("workflows/{name}.yaml"), workflow);
    }

    /// Returns the project's folder. The paths that other methods take are relative to it.
    pub(crate) fn root(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file, and creates the folders above it.
    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes several files from one text, in which a line `==> PATH` starts each file.
    ///
    /// Returns the content of each file by its path.
    pub(crate) fn unpack<'a>(&self, text: &'a str) -> HashMap<&'a str, &'a str> {
        let mut files = HashMap::new();
        for section in text.split("==> ").skip(1) {
            let (path, content) = section.split_once('\n').unwrap();
            self.write(path, content);
            files.insert(path, content);
        }
        files
    }

    /// Replaces every `old` in a file with `new`, and fails if there is none.
    #[track_caller]
    pub(crate) fn edit(&self, path: &str, old: &str, new: &str) {
        let content = self.read(path);
        assert_contains(&content, old);
        self.write(path, content.replace(old, new));
    }

    /// Creates a symbolic link at `path`, and the folders above it.
    #[cfg(unix)]
    pub(crate) fn link(&self, path: &str, target: impl AsRef<Path>) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
    }

    /// Removes a file, or a folder with all that is in it.
    pub(crate) fn remove(&self, path: &str) {
        let path = self.root().join(path);
        if path.is_dir() {
            fs::remove_dir_all(path).unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }

    /// Returns whether a file or folder exists.
    pub(crate) fn exists(&self, path: &str) -> bool {
        self.root().join(path).exists()
    }

    /// Reads a file that must exist.
    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap()
    }

    /// Reads a file, and takes a missing file for an empty one.
    pub(crate) fn read_or_empty(&self, path: &str) -> String {
        fs::read_to_string(self.root().join(path)).unwrap_or_default()
    }
}

/// Running commands in a project. Wherever `arguments` are one string, they are split at spaces.
impl Project {
    /// Runs stipule to its end.
    pub(crate) fn cli(&self, arguments: &str) -> Outcome {
        self.pipe("", arguments)
    }

    /// Runs stipule with `input` on its standard input.
    pub(crate) fn pipe(&self, input: &str, arguments: &str) -> Outcome {
        finish(&mut self.command(arguments), input)
    }

    /// Runs stipule with additional environment variables.
    pub(crate) fn cli_with_env(&self, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = self.command(arguments);
        command.envs(variables.iter().copied());
        finish(&mut command, "")
    }

    /// Runs stipule with one more argument at the end, which may contain spaces.
    pub(crate) fn cli_with_arg(&self, arguments: &str, last_argument: &str) -> Outcome {
        finish(self.command(arguments).arg(last_argument), "")
    }

    /// Runs stipule with `--json`, asserts that it succeeds, and returns what it prints.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        self.cli(&format!("{arguments} --json")).exits(0).json()
    }

    /// Like [`Self::json`], for a command that prints an array.
    #[track_caller]
    pub(crate) fn list(&self, arguments: &str) -> Vec<Value> {
        array(&self.json(arguments)).to_vec()
    }

    /// Returns the decisions of the last run, as `why` reports them.
    #[track_caller]
    pub(crate) fn last_decisions(&self) -> Vec<Value> {
        array(&self.json("why")["decisions"]).to_vec()
    }

    /// Starts stipule in the background.
    pub(crate) fn spawn(&self, arguments: &str) -> Running {
        Running(self.command(arguments).spawn().unwrap())
    }

    /// Starts stipule in the background, and returns once the model has been sent `text`.
    pub(crate) fn start_until(&self, arguments: &str, text: &str) -> Running {
        let count_before = self.model.count(text);
        let running = self.spawn(arguments);
        eventually(|| self.model.count(text) > count_before);
        running
    }

    /// Runs a shell script in the project.
    pub(crate) fn shell(&self, script: &str) -> Outcome {
        finish(self.program("sh").args(["-c", script]), "")
    }

    /// Makes the project a Git repository, and commits all of its files.
    pub(crate) fn commit_all(&self) {
        let script = "git init -q && git add -A && \
                      git -c user.name=t -c user.email=t@example.com commit -qm change";
        self.shell(script).exits(0);
    }

    /// Prepares a command of stipule without starting it.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(arguments.split_whitespace());
        command
    }

    /// Prepares any program to run in the project, with piped streams and a home folder of its own.
    pub(crate) fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command
            .current_dir(self.root())
            .env("NO_COLOR", "1")
            .envs(self.environment.clone())
            .env("STIPULE_CACHE", model_cache())
            .env("HOME", self.root().join("home"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());

        // These settings of the person who runs the tests would change the results.
        for variable in [
            "GITHUB_ACTIONS",
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "XDG_CACHE_HOME",
            "ATSKILLS_CACHE",
        ] {
            command.env_remove(variable);
        }
        command
    }
}

/// Returns the real cache of the embedded model, which is all that tests share with their user.
fn model_cache() -> PathBuf {
    if let Some(cache) = env::var_os("STIPULE_CACHE") {
        return cache.into();
    }
    match env::var_os("XDG_CACHE_HOME") {
        Some(caches) => Path::new(&caches).join("stipule"),
        None => env::home_dir().unwrap().join(".cache/stipule"),
    }
}

/// Runs a command with piped streams to its end, and fails if it panics.
pub(crate) fn finish(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.spawn().unwrap();
    // A command may exit without reading its input.
    _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();

    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_lacks(&stderr, "panicked");
    Outcome {
        code: output.status.code().unwrap(),
        out: stdout,
        err: stderr,
    }
}

/// How a command ended. The assertions return `self`, so that they can be chained.
pub(crate) struct Outcome {
    /// The exit status.
    pub code: i32,
    /// The standard output.
    pub out: String,
    /// The standard error.
    pub err: String,
}

impl Outcome {
    /// Asserts the exit status.
    ///
    /// | Status | Meaning |
    /// |---|---|
    /// | 0 | The command succeeded. |
    /// | 1 | The run or the operation failed. |
    /// | 2 | The command or the project is invalid, and nothing ran. |
    /// | 3 | The run waits for a person. |
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{}", self.out, self.err);
        self
    }

    /// Asserts that one of the two output streams contains `text`.
    #[track_caller]
    pub(crate) fn tells(self, text: &str) -> Self {
        assert!(
            self.err.contains(text) || self.out.contains(text),
            "no `{text}` in:\n{}\n{}",
            self.out,
            self.err
        );
        self
    }

    /// Asserts that neither output stream contains `text`.
    #[track_caller]
    pub(crate) fn omits(self, text: &str) -> Self {
        assert_lacks(&self.out, text);
        assert_lacks(&self.err, text);
        self
    }

    /// Parses the standard output as one JSON document.
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// Parses each line of the standard output as a JSON document.
    pub(crate) fn lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// A process in the background. Dropping this kills the process, as `kill -9` does.
pub(crate) struct Running(pub Child);

impl Running {
    /// Sends the process a signal, such as `INT`.
    pub(crate) fn signal(&self, name: &str) {
        let status = Command::new("kill")
            .arg(format!("-{name}"))
            .arg(self.0.id().to_string())
            .status()
            .unwrap();
        assert!(status.success());
    }

    /// Waits for the process to exit, and returns its exit status.
    pub(crate) fn exit_code(&mut self) -> i32 {
        self.0.wait().unwrap().code().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// Chooses the reply to a request, given the request's JSON body.
type Script = Box<dyn Fn(&Value) -> ResponseTemplate + Send>;

/// An HTTP server on loopback that records each request and replies as its script says.
///
/// It stands in for a model, or for a service behind a capability.
pub(crate) struct Server {
    script: Arc<Mutex<Script>>,
    bodies: Arc<Mutex<Vec<Value>>>,
    server: MockServer,
}

impl Server {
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
    pub(crate) fn echoing_addresses() -> Self {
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
pub(crate) fn never() -> ResponseTemplate {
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
pub(crate) fn in_turn(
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

/// Returns the items of a value that must be an array.
#[track_caller]
pub(crate) fn array(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        other => panic!("not an array: {other}"),
    }
}

/// Returns the text of a value that must be a string.
#[track_caller]
pub(crate) fn string(value: &Value) -> &str {
    match value {
        Value::String(text) => text,
        other => panic!("not a string: {other}"),
    }
}

/// Returns the value that each item has at a JSON pointer, or null where it has none.
pub(crate) fn pluck(items: &[Value], pointer: &str) -> Vec<Value> {
    items
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// Returns the input of a batch that has one line `{"text": …}` for each of these texts.
pub(crate) fn batch_input(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts
        .into_iter()
        .map(|text| format!("{}\n", json!({"text": text.as_ref()})))
        .collect()
}

/// Asserts that `text` contains `part`, and shows the text if it does not.
#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// Asserts that `text` does not contain `part`, and shows the text if it does.
#[track_caller]
pub(crate) fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "unexpected `{part}` in:\n{text}");
}

/// Waits until a condition holds, and fails after a minute.
#[track_caller]
pub(crate) fn eventually(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Runs an action on `count` threads that start at the same moment, and returns their results.
pub(crate) fn race<T: Send>(count: usize, action: impl Fn() -> T + Sync) -> Vec<T> {
    let start = Barrier::new(count);
    thread::scope(|scope| {
        let mut racers = Vec::new();
        for _ in 0..count {
            racers.push(scope.spawn(|| {
                start.wait();
                action()
            }));
        }
        racers
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

/// Returns the system's name for the user who runs the tests.
pub(crate) fn user() -> String {
    stipule::current_user()
}
