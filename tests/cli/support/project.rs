//! A scratch project: writing its files, and running commands in it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use indoc::formatdoc;
use serde_json::Value;
use tempfile::TempDir;

use super::process::{Outcome, Running, run_to_end};
use super::server::{ScriptedServer, echo};
use super::values::{array, assert_contains};
use super::{TEXT_SCHEMA, eventually};

/// The path of the binary under test.
pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_stipule");

/// A project in a temporary folder, with a scripted model of its own.
pub(crate) struct Project {
    folder: TempDir,
    /// The server that the `default` model points to.
    pub model: ScriptedServer,
    /// Environment variables that every command gets.
    pub environment: Vec<(&'static str, String)>,
}

/// Setting up a project's files.
impl Project {
    /// Creates a project without any files.
    pub(crate) fn empty() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            model: ScriptedServer::start(echo),
            environment: Vec::new(),
        }
    }

    /// Creates a project with the skill `echo`, a model that echoes, and this workflow as `flow`.
    pub(crate) fn with_workflow(workflow: &str) -> Self {
        let project = Self::empty();
        project.configure("");
        project.write_skill("");
        project.write("skills/echo/instructions.md", "Echo the text.");
        project.write_workflow("flow", workflow);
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
    pub(crate) fn write_skill(&self, extra_keys: &str) {
        let descriptor = formatdoc! {"
            id: echo
            version: 1.0.0
            input_schema: {TEXT_SCHEMA}
            output_schema: {TEXT_SCHEMA}
            {extra_keys}"};
        self.write("skills/echo/skill.yaml", descriptor);
    }

    /// Writes the workflow of this name.
    pub(crate) fn write_workflow(&self, name: &str, workflow: &str) {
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
        run_to_end(&mut self.command(arguments), input)
    }

    /// Runs stipule with additional environment variables.
    pub(crate) fn cli_with_env(&self, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = self.command(arguments);
        command.envs(variables.iter().copied());
        run_to_end(&mut command, "")
    }

    /// Runs stipule with one more argument at the end, which may contain spaces.
    pub(crate) fn cli_with_arg(&self, arguments: &str, last_argument: &str) -> Outcome {
        run_to_end(self.command(arguments).arg(last_argument), "")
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
        run_to_end(self.program("sh").args(["-c", script]), "")
    }

    /// Makes the project a Git repository, and commits all of its files.
    pub(crate) fn commit_all(&self) {
        let script = "git init -q && git add -A && \
                      git -c user.name=t -c user.email=t@example.com -c commit.gpgsign=false \
                      commit -qm change";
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
            "RUST_LOG",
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
