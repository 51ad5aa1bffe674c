//! A PostgreSQL and a Temporal of a test's own, on loopback.
//!
//! PostgreSQL's programs, `openssl` and `temporal` must be on the PATH.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Running, eventually};

/// The password of `tester`, who is the superuser of every PostgreSQL here.
pub(super) const PASSWORD: &str = "made-up-password";

const ROOT: u32 = 0;
const NOBODY: u32 = 65534;

const CREATE_DATABASE: &str =
    "initdb -D data -U tester -E UTF8 --no-locale --no-sync -A scram-sha-256 --pwfile password";
const CREATE_CERTIFICATE: &str = "\
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -subj /CN=localhost -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE \
    -keyout data/server.key -out data/server.crt";

/// Returns a port on loopback that nothing listens on.
pub(super) fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

fn succeeds(command: &mut Command) -> bool {
    command.output().unwrap().status.success()
}

/// Runs a command, asserts that it succeeds, and returns what it prints.
#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// Starts a server in the background, and discards what it prints.
fn spawn_quietly(command: &mut Command) -> Running {
    command.stdout(Stdio::null()).stderr(Stdio::null());
    Running(command.spawn().unwrap())
}

/// Creates a folder for a server that refuses to run as root.
pub(super) fn unprivileged_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    if folder.path().metadata().unwrap().uid() == ROOT {
        chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    folder
}

/// Prepares a command that runs in a folder, as the folder's owner. `line` is split at spaces.
pub(super) fn command_in(folder: &Path, line: &str) -> Command {
    let owner = folder.metadata().unwrap();
    let mut words = line.split_whitespace();
    let program = words.next().unwrap();

    let mut command = Command::new(program);
    command
        .args(words)
        .current_dir(folder)
        .uid(owner.uid())
        .gid(owner.gid());
    command
}

/// Returns the URL that logs `tester` in at a port of this machine.
pub(super) fn url_at(port: u16) -> String {
    format!("postgres://tester:{PASSWORD}@localhost:{port}/postgres")
}

/// Runs a statement with `psql`, and returns what that prints.
#[track_caller]
pub(super) fn sql_at(url: &str, statement: &str) -> String {
    let printed = run(Command::new("psql").args([url, "-Atc", statement]));
    printed.trim().to_owned()
}

/// Waits until the PostgreSQL at `url` answers queries.
pub(super) fn wait_until_ready(url: &str) {
    eventually(|| succeeds(Command::new("psql").args([url, "-c", "SELECT"])));
}

/// A PostgreSQL server, which is stopped when this is dropped.
pub(super) struct Postgres {
    pub port: u16,
    folder: TempDir,
    process: Option<Running>,
}

impl Postgres {
    /// Starts an empty server. It offers TLS, with a self-signed certificate for `localhost`.
    pub(super) fn start() -> Self {
        let mut server = Self::without_data();
        fs::write(server.folder().join("password"), PASSWORD).unwrap();
        run(&mut server.command(CREATE_DATABASE));
        run(&mut server.command(CREATE_CERTIFICATE));

        server.resume();
        server
    }

    fn without_data() -> Self {
        Self {
            port: free_port(),
            folder: unprivileged_folder(),
            process: None,
        }
    }

    /// Starts a copy that streams from this server.
    pub(super) fn standby(&self) -> Self {
        let mut standby = Self::without_data();
        let mut backup = standby
            .command("pg_basebackup -D data --write-recovery-conf --checkpoint fast --no-sync");
        run(backup.args(["-d", &self.url()]));

        standby.resume();
        standby
    }

    /// Starts a standby without which this server commits nothing.
    pub(super) fn synchronous_standby(&self) -> Self {
        let standby = self.standby();
        self.set("synchronous_standby_names", "*");
        eventually(|| self.sql("SELECT sync_state FROM pg_stat_replication") == "sync");
        standby
    }

    /// Makes this standby a primary.
    pub(super) fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// Stops the server as a crash does: without a checkpoint, and without notice to its clients.
    pub(super) fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.0.wait().unwrap();
        }
    }

    /// Starts the server on the data that it has, and waits until it answers.
    pub(super) fn resume(&mut self) {
        let mut command = self.command("postgres -D data -h 127.0.0.1 -c ssl=on");
        command.arg("-p").arg(self.port.to_string());
        command.arg("-k").arg(self.folder());

        self.process = Some(spawn_quietly(&mut command));
        wait_until_ready(&self.url());
    }

    /// Crashes the server, and starts it again.
    pub(super) fn restart(&mut self) {
        self.crash();
        self.resume();
    }

    /// Returns the URL that logs `tester` in.
    pub(super) fn url(&self) -> String {
        url_at(self.port)
    }

    /// Returns the folder that holds `data` and the server's socket.
    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Returns the path of the server's certificate.
    pub(super) fn certificate(&self) -> PathBuf {
        self.folder().join("data/server.crt")
    }

    /// Runs a statement, and returns what `psql` prints.
    #[track_caller]
    pub(super) fn sql(&self, statement: &str) -> String {
        sql_at(&self.url(), statement)
    }

    /// Runs a file of SQL, such as a dump.
    #[track_caller]
    pub(super) fn load(&self, file: &str) {
        run(Command::new("psql").args([&self.url(), "-v", "ON_ERROR_STOP=1", "-f", file]));
    }

    /// Changes a setting for every session.
    pub(super) fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        eventually(|| self.sql(&format!("SHOW {name}")) == value);
    }

    /// Returns whether any file of a table, an index or a catalog contains this text.
    pub(super) fn tables_contain(&self, text: &str) -> bool {
        self.sql("CHECKPOINT");
        let tables = self.folder().join("data/base");
        succeeds(Command::new("grep").args(["-rqaF", text]).arg(tables))
    }

    /// Runs a shell script in the server's folder, as the server's user.
    #[track_caller]
    pub(super) fn shell(&self, script: &str) {
        run(self.command("sh -ec").arg(script));
    }

    fn command(&self, line: &str) -> Command {
        command_in(self.folder(), line)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Temporal's development server, which is killed when this is dropped.
pub(super) struct Temporal {
    port: u16,
    process: Option<Running>,
    folder: TempDir,
}

impl Temporal {
    /// Starts a server without any workflows.
    pub(super) fn start() -> Self {
        let mut server = Self {
            port: free_port(),
            process: None,
            folder: tempfile::tempdir().unwrap(),
        };
        server.resume();
        server
    }

    /// Kills the server.
    pub(super) fn crash(&mut self) {
        self.process = None;
    }

    /// Starts the server on the state that it has, and waits until it answers.
    pub(super) fn resume(&mut self) {
        let mut command =
            self.command("server start-dev --headless --ip 127.0.0.1 --db-filename state");
        command.arg("--port").arg(self.port.to_string());

        self.process = Some(spawn_quietly(&mut command));
        eventually(|| succeeds(&mut self.client_command("workflow list")));
    }

    /// Returns the server's host and port.
    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Runs Temporal's command line against the server, and returns what it prints even on failure.
    pub(super) fn cli(&self, arguments: &str) -> String {
        let output = self.client_command(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    fn client_command(&self, arguments: &str) -> Command {
        self.command(&format!("{arguments} --address {}", self.address()))
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("temporal");
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env("HOME", self.folder.path());
        command
    }
}
