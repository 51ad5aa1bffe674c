//! What can stand between stipule and PostgreSQL. `pgbouncer` must be on the PATH.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use super::servers::{PASSWORD, command_in, free_port, unprivileged_folder, url_at, wait_for};
use crate::support::Running;

pub(super) struct PgBouncer {
    pub url: String,
    _process: Running,
    _folder: TempDir,
}

impl PgBouncer {
    /// All of its clients share `sessions` sessions on the server at `target`, and it resets none
    /// of them.
    pub(super) fn start(target: u16, mode: &str, sessions: u32) -> Self {
        let folder = unprivileged_folder();
        let port = free_port();
        let settings = format!(
            "[databases]
postgres = host=127.0.0.1 port={target}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = {mode}
default_pool_size = {sessions}
server_round_robin = 1
"
        );
        std::fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        std::fs::write(
            folder.path().join("users.txt"),
            format!("\"tester\" \"{PASSWORD}\"\n"),
        )
        .unwrap();

        let process = command_in(folder.path(), "pgbouncer pgbouncer.ini")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let this = Self {
            url: url_at(port),
            _process: Running(process),
            _folder: folder,
        };
        wait_for(&this.url);
        this
    }
}

/// An address that can be pointed at another server. As with a name in DNS, open connections stay
/// where they are.
pub(super) struct MovingAddress {
    pub port: u16,
    target: Arc<AtomicU16>,
}

impl MovingAddress {
    pub(super) fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            port: listener.local_addr().unwrap().port(),
            target: Arc::new(AtomicU16::new(target)),
        };

        let target = Arc::clone(&this.target);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", target.load(Ordering::SeqCst)))
                {
                    forward(&client, &server);
                    forward(&server, &client);
                }
            }
        });
        this
    }

    pub(super) fn move_to(&self, target: u16) {
        self.target.store(target, Ordering::SeqCst);
    }
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        _ = std::io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Both);
    });
}
