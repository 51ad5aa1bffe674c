//! A PostgreSQL and a Temporal of a test's own, on loopback. `initdb`, `postgres`, `psql` and `temporal` must be on the PATH.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::{Running, eventually};

pub(super) const PASSWORD: &str = "made-up-password";
const NOBODY: u32 = 65534;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn succeeds(command: &mut Command) -> bool {
    command.output().unwrap().status.success()
}

pub(super) struct Postgres {
    pub port: u16,
    folder: TempDir,
    process: Option<Running>,
}

impl Postgres {
    /// It offers TLS, with a certificate for `localhost` that only `certificate` vouches for.
    pub(super) fn start() -> Self {
        let mut this = Self { port: free_port(), folder: tempfile::tempdir().unwrap(), process: None };
        std::fs::write(this.folder.path().join("password"), PASSWORD).unwrap();
        // PostgreSQL refuses to run as root.
        if this.folder.path().metadata().unwrap().uid() == 0 {
            chown(this.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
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

    fn command(&self, line: &str) -> Command {
        let (mut words, owner) = (line.split_whitespace(), self.folder.path().metadata().unwrap());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path()).uid(owner.uid()).gid(owner.gid());
        command
    }

    pub(super) fn resume(&mut self) {
        let mut server = self
            .command(&format!("postgres -D data -h 127.0.0.1 -p {} -c ssl=on -c unix_socket_directories=", self.port));
        self.process = Some(Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        eventually(|| succeeds(Command::new("psql").args([&self.url(), "-c", "SELECT"])));
    }

    /// Without a checkpoint or a goodbye, as in a crash.
    pub(super) fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal("QUIT");
            process.0.wait().unwrap();
        }
    }

    pub(super) fn url(&self) -> String {
        format!("postgres://tester:{PASSWORD}@localhost:{}/postgres", self.port)
    }

    pub(super) fn certificate(&self) -> PathBuf {
        self.folder.path().join("data/server.crt")
    }

    /// Whether any file of a table, an index or a catalog has this text in it.
    pub(super) fn tables_hold(&self, text: &str) -> bool {
        self.sql("CHECKPOINT");
        succeeds(Command::new("grep").args(["-rqaF", text]).arg(self.folder.path().join("data/base")))
    }

    /// Runs a file of SQL, such as a dump.
    pub(super) fn load(&self, file: &str) {
        let output = Command::new("psql").args([&self.url(), "-v", "ON_ERROR_STOP=1", "-f", file]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub(super) fn sql(&self, statement: &str) -> String {
        let output = Command::new("psql").args([&self.url(), "-Atc", statement]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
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
        let mut this = Self { port: free_port(), process: None, folder: tempfile::tempdir().unwrap() };
        this.resume();
        this
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("temporal");
        command.args(arguments.split_whitespace()).current_dir(self.folder.path()).env("HOME", self.folder.path());
        command
    }

    pub(super) fn resume(&mut self) {
        let mut server = self
            .command(&format!("server start-dev --headless --ip 127.0.0.1 --port {} --db-filename state", self.port));
        self.process = Some(Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        eventually(|| succeeds(&mut self.command(&format!("workflow list --address {}", self.address()))));
    }

    pub(super) fn crash(&mut self) {
        self.process = None;
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(super) fn ask(&self, arguments: &str) -> String {
        String::from_utf8(self.command(&format!("{arguments} --address {}", self.address())).output().unwrap().stdout)
            .unwrap()
    }
}
