//! Proxies that can stand between stipule and PostgreSQL. `pgbouncer` must be on the PATH.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::{fs, io, thread};

use indoc::formatdoc;
use tempfile::TempDir;

use super::servers::{
    PASSWORD, command_in, free_port, unprivileged_folder, url_at, wait_until_ready,
};
use crate::support::Running;

/// A connection pooler, which is killed when this is dropped.
pub(super) struct PgBouncer {
    /// The URL that logs `tester` in through the pooler.
    pub url: String,
    _process: Running,
    _folder: TempDir,
}

impl PgBouncer {
    /// Starts a pooler whose clients share `pool_size` sessions. It never resets a session.
    pub(super) fn start(server_port: u16, pool_mode: &str, pool_size: u32) -> Self {
        let folder = unprivileged_folder();
        let port = free_port();
        let settings = formatdoc! {"
            [databases]
            postgres = host=127.0.0.1 port={server_port}
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {port}
            unix_socket_dir =
            auth_type = scram-sha-256
            auth_file = users.txt
            pool_mode = {pool_mode}
            default_pool_size = {pool_size}
            server_round_robin = 1
        "};
        let users = format!("\"tester\" \"{PASSWORD}\"\n");
        fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(folder.path().join("users.txt"), users).unwrap();

        let mut command = command_in(folder.path(), "pgbouncer pgbouncer.ini");
        let process = Running(command.stderr(Stdio::null()).spawn().unwrap());
        let url = url_at(port);
        wait_until_ready(&url);

        Self {
            url,
            _process: process,
            _folder: folder,
        }
    }
}

/// An address that can be pointed at another server. As with a name in DNS, the connections that
/// are already open stay where they are.
pub(super) struct MovingAddress {
    /// The port that clients connect to.
    pub port: u16,
    server_port: Arc<AtomicU16>,
}

impl MovingAddress {
    /// Starts forwarding connections to the server at this port.
    pub(super) fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = Self {
            port: listener.local_addr().unwrap().port(),
            server_port: Arc::new(AtomicU16::new(server_port)),
        };

        let server_port = Arc::clone(&address.server_port);
        thread::spawn(move || forward_connections(&listener, &server_port));
        address
    }

    /// Sends new connections to the server at another port.
    pub(super) fn move_to(&self, server_port: u16) {
        self.server_port.store(server_port, Ordering::SeqCst);
    }
}

fn forward_connections(listener: &TcpListener, server_port: &AtomicU16) {
    for client in listener.incoming().flatten() {
        let port = server_port.load(Ordering::SeqCst);
        if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
            copy_in_background(&client, &server);
            copy_in_background(&server, &client);
        }
    }
}

fn copy_in_background(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    to.set_nodelay(true).unwrap();

    thread::spawn(move || {
        _ = io::copy(&mut from, &mut to);
        _ = to.shutdown(Shutdown::Both);
    });
}
