//! A PostgreSQL and a Temporal of a test's own, on loopback. PostgreSQL's programs, `openssl` and
//! `temporal` must be on the PATH.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Running, eventually};

pub(super) const PASSWORD: &str = "made-up-password";
const NOBODY: u32 = 65534;

pub(super) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn succeeds(command: &mut Command) -> bool {
    command.output().unwrap().status.success()
}

/// A folder for a server that refuses to run as root.
pub(super) fn unprivileged_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    if folder.path().metadata().unwrap().uid() == 0 {
        chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    folder
}

/// A command that runs in a folder, as its owner.
pub(super) fn command_in(folder: &Path, line: &str) -> Command {
    let owner = folder.metadata().unwrap();
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command
        .args(words)
        .current_dir(folder)
        .uid(owner.uid())
        .gid(owner.gid());
    command
}

pub(super) fn url_at(port: u16) -> String {
    format!("postgres://tester:{PASSWORD}@localhost:{port}/postgres")
}

/// Runs a statement with `psql`, and returns what that prints.
#[track_caller]
pub(super) fn sql_at(url: &str, statement: &str) -> String {
    let output = Command::new("psql")
        .args([url, "-Atc", statement])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub(super) fn wait_for(url: &str) {
    eventually(|| succeeds(Command::new("psql").args([url, "-c", "SELECT"])));
}

pub(super) struct Postgres {
    pub port: u16,
    folder: TempDir,
    process: Option<Running>,
}

impl Postgres {
    /// It offers TLS, with a certificate for `localhost` that only `certificate` vouches for.
    pub(super) fn start() -> Self {
        let mut this = Self {
            port: free_port(),
            folder: unprivileged_folder(),
            process: None,
        };
        std::fs::write(this.folder.path().join("password"), PASSWORD).unwrap();
        assert!(succeeds(
            &mut this
                .command("initdb -D data -U tester -E UTF8 --no-locale --no-sync -A scram-sha-256 --pwfile password")
        ));
        assert!(succeeds(&mut this.command(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
             -addext basicConstraints=CA:FALSE -keyout data/server.key -out data/server.crt"
        )));
        this.resume();
        this
    }

    /// Starts a copy that streams from this server.
    pub(super) fn standby(&self) -> Self {
        let mut standby = Self {
            port: free_port(),
            folder: unprivileged_folder(),
            process: None,
        };
        let copy = format!(
            "pg_basebackup -d {} -D data --write-recovery-conf --checkpoint fast --no-sync",
            self.url()
        );
        assert!(succeeds(&mut standby.command(&copy)));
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

    pub(super) fn promote(&self) {
        assert_eq!(self.sql("SELECT pg_promote()"), "t");
    }

    /// Changes a setting for every session.
    pub(super) fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        eventually(|| self.sql(&format!("SHOW {name}")) == value);
    }

    /// It holds `data`, and the server's socket.
    pub(super) fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs a script in the server's folder, as its user.
    #[track_caller]
    pub(super) fn shell(&self, script: &str) {
        let output = self.command("sh -ec").arg(script).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    fn command(&self, line: &str) -> Command {
        command_in(self.folder(), line)
    }

    pub(super) fn resume(&mut self) {
        let mut server = self.command(&format!(
            "postgres -D data -h 127.0.0.1 -p {} -c ssl=on -k",
            self.port
        ));
        server
            .arg(self.folder())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.process = Some(Running(server.spawn().unwrap()));
        wait_for(&self.url());
    }

    pub(super) fn restart(&mut self) {
        self.crash();
        self.resume();
    }

    /// Without a checkpoint or a goodbye, as in a crash.
    pub(super) fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.0.wait().unwrap();
        }
    }

    pub(super) fn url(&self) -> String {
        url_at(self.port)
    }

    pub(super) fn certificate(&self) -> PathBuf {
        self.folder.path().join("data/server.crt")
    }

    /// Whether any file of a table, an index or a catalog has this text in it.
    pub(super) fn tables_hold(&self, text: &str) -> bool {
        self.sql("CHECKPOINT");
        succeeds(
            Command::new("grep")
                .args(["-rqaF", text])
                .arg(self.folder.path().join("data/base")),
        )
    }

    /// Runs a file of SQL, such as a dump.
    pub(super) fn load(&self, file: &str) {
        let output = Command::new("psql")
            .args([&self.url(), "-v", "ON_ERROR_STOP=1", "-f", file])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }

    pub(super) fn sql(&self, statement: &str) -> String {
        sql_at(&self.url(), statement)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

pub(super) struct Temporal {
    port: u16,
    process: Option<Running>,
    folder: TempDir,
}

impl Temporal {
    pub(super) fn start() -> Self {
        let mut this = Self {
            port: free_port(),
            process: None,
            folder: tempfile::tempdir().unwrap(),
        };
        this.resume();
        this
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("temporal");
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env("HOME", self.folder.path());
        command
    }

    pub(super) fn resume(&mut self) {
        let mut server = self.command(&format!(
            "server start-dev --headless --ip 127.0.0.1 --port {} --db-filename state",
            self.port
        ));
        self.process = Some(Running(
            server
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        ));
        eventually(|| {
            succeeds(&mut self.command(&format!("workflow list --address {}", self.address())))
        });
    }

    pub(super) fn crash(&mut self) {
        self.process = None;
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(super) fn ask(&self, arguments: &str) -> String {
        String::from_utf8(
            self.command(&format!("{arguments} --address {}", self.address()))
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    }
}
