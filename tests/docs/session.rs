//! Follows a page as a reader would: in one shell, starting in an empty folder.

use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::Duration;
use std::{env, fs};

use tempfile::TempDir;
use wait_timeout::ChildExt;

use crate::output;
use crate::page::{Action, File, Page, ShownCommand, Transcript};

const BINARY: &str = env!("CARGO_BIN_EXE_stipule");
const TIME_LIMIT: Duration = Duration::from_secs(900);

/// The manual is written as if this user had run its commands in their home folder.
const READER: &str = "sam";

pub(crate) fn run_and_compare(page: &Page) {
    download_the_model();

    let session = Session::new();
    session.run(&session.script(page));

    if env::var_os("UPDATE_DOCS").is_some() {
        return session.update(page);
    }

    let mut problems = String::new();
    for action in &page.actions {
        if let Action::Run(transcript) = action {
            problems += &session.describe_problems(&page.path, transcript);
        }
    }
    assert!(problems.is_empty(), "\n{problems}");
}

/// The first use of the embedded model reports its download, which the pages do not show.
fn download_the_model() {
    static DOWNLOAD: Once = Once::new();
    DOWNLOAD.call_once(|| {
        Session::new().run("stipule init && stipule run intake --set message=Hello");
    });
}

struct Session {
    _scratch: TempDir,
    /// The reader's home folder, in which the page starts.
    home: PathBuf,
    /// Holds the script, and the output and exit status of each command.
    records: PathBuf,
}

impl Session {
    fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let home = root.join("home");
        fs::create_dir(&home).unwrap();

        Self {
            _scratch: scratch,
            home,
            records: root,
        }
    }

    fn script(&self, page: &Page) -> String {
        let mut script = "set -o pipefail\nlast_status=0\n".to_owned();
        for action in &page.actions {
            match action {
                Action::Write(file) => script += &script_to_write(file),
                Action::Run(transcript) => {
                    for command in &transcript.commands {
                        script += &self.script_to_run(command);
                    }
                }
            }
        }
        script
    }

    /// The command gets the `$?` of the page's last command, and not that of our own lines.
    fn script_to_run(&self, command: &ShownCommand) -> String {
        let text = &command.text;
        let output = quote(self.record(command, "output").to_str().unwrap());
        let status = quote(self.record(command, "status").to_str().unwrap());
        format!(
            "(exit $last_status)\n\
             {{ {text}\n}} > {output} 2>&1\n\
             last_status=$?\n\
             echo $last_status > {status}\n"
        )
    }

    fn record(&self, command: &ShownCommand, kind: &str) -> PathBuf {
        self.records.join(format!("{}.{kind}", command.line))
    }

    fn run(&self, script: &str) {
        fs::write(self.records.join("script"), script).unwrap();
        let mut shell = self.shell().spawn().unwrap();
        let status = shell.wait_timeout(TIME_LIMIT).unwrap();

        // The shell leads a process group, so this also ends the servers that the page has started.
        Command::new("bash")
            .args(["-c", &format!("kill -KILL -- -{}", shell.id())])
            .stderr(Stdio::null())
            .status()
            .unwrap();
        shell.wait().unwrap();

        assert!(status.is_some(), "the page took over {TIME_LIMIT:?}");
    }

    fn shell(&self) -> Command {
        let mut folders = vec![Path::new(BINARY).parent().unwrap().to_owned()];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));

        // The environment is cleared so that no API key of whoever runs the tests can be used.
        let mut shell = Command::new("bash");
        shell
            .arg(self.records.join("script"))
            .current_dir(&self.home)
            .env_clear()
            .envs(env::vars().filter(|(name, _)| is_needed_to_download(name)))
            .env("PATH", env::join_paths(folders).unwrap())
            .env("HOME", &self.home)
            .env("LANG", "C.UTF-8")
            .env("STIPULE_CACHE", model_cache())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        shell
    }

    /// Returns what a command has printed, as the manual's reader would have seen it.
    fn output(&self, command: &ShownCommand) -> String {
        // What a background job prints depends on when it is looked at.
        if command.text.ends_with('&') {
            return command.output.clone();
        }

        let recorded = fs::read_to_string(self.record(command, "output")).unwrap_or_default();
        let mut output = String::new();
        for line in recorded.lines() {
            let is_job_notice = line.contains(" Killed  ") || line.contains(" Terminated  ");
            if !is_job_notice {
                writeln!(output, "{}", line.trim_end()).unwrap();
            }
        }

        let user = stipule_service::current_user();
        output
            .replace(self.home.to_str().unwrap(), &format!("/home/{READER}"))
            .replace(&format!("by {user}"), &format!("by {READER}"))
            .replace(&format!("person   {user}"), &format!("person   {READER}"))
            .replace(&format!("\"{user}\""), &format!("\"{READER}\""))
    }

    /// Returns `None` if the shell has ended before the command.
    fn exit_status(&self, command: &ShownCommand) -> Option<i32> {
        let text = fs::read_to_string(self.record(command, "status")).ok()?;
        text.trim().parse().ok()
    }

    fn describe_problems(&self, path: &str, transcript: &Transcript) -> String {
        let mut problems = String::new();
        let mut failures = Vec::new();

        for command in &transcript.commands {
            let real = self.output(command);
            if !output::matches(&command.output, &real) {
                problems += &format!(
                    "{path}:{}: $ {}\n--- the page shows\n{}--- but it printed\n{real}\n",
                    command.line, command.text, command.output
                );
            }

            let status = self.exit_status(command);
            if status != Some(0) {
                failures.push(status);
            }
        }

        let mut expected = Vec::new();
        if transcript.exit_status != 0 {
            expected.push(Some(transcript.exit_status));
        }
        if failures != expected {
            problems += &format!(
                "{path}:{}: the statuses other than 0 are {failures:?}, and not {expected:?}\n\n",
                transcript.line
            );
        }
        problems
    }

    /// Replaces each output on the page that differs from the real one.
    fn update(&self, page: &Page) {
        let mut lines: Vec<String> = page.text.lines().map(str::to_owned).collect();

        // Going backwards keeps the line numbers of the remaining commands right.
        let commands: Vec<_> = page.commands().collect();
        for command in commands.into_iter().rev() {
            let real = self.output(command);
            if !output::matches(&command.output, &real) {
                let real_lines = real.trim_end().lines().map(str::to_owned);
                lines.splice(command.output_lines.clone(), real_lines);
            }
        }
        fs::write(page.file(), lines.join("\n") + "\n").unwrap();
    }
}

fn script_to_write(file: &File) -> String {
    let path = quote(&file.path);
    let content = quote(&file.content);
    let redirection = if file.is_appended { ">>" } else { ">" };
    format!("mkdir -p \"$(dirname {path})\"\nprintf %s {content} {redirection} {path}\n")
}

fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}

/// Says whether a variable tells this machine how to reach the model's files.
fn is_needed_to_download(name: &str) -> bool {
    let name = name.to_uppercase();
    name.starts_with("HF_") || name.starts_with("SSL_CERT_") || name.ends_with("_PROXY")
}

/// Returns the real cache of the embedded model, which is all that a page shares with the user.
fn model_cache() -> PathBuf {
    if let Some(cache) = env::var_os("STIPULE_CACHE") {
        return cache.into();
    }
    match env::var_os("XDG_CACHE_HOME") {
        Some(caches) => Path::new(&caches).join("stipule"),
        None => env::home_dir().unwrap().join(".cache/stipule"),
    }
}
