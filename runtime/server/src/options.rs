//! The settings of a server.

use std::time::Duration;

use stipule_contracts::file::MAX_FILE_BYTES;

/// How a server listens, and how much it takes on.
#[derive(Clone, Debug)]
pub struct Options {
    /// The address to listen on. Off loopback, only published skills are served.
    pub host: String,
    /// The port to listen on. With 0, a free one is picked.
    pub port: u16,
    /// The names by which the server is reached, beside `host`.
    pub allowed_hosts: Vec<String>,
    /// Takes the skills on disk, even where a version is published.
    pub working_copy: bool,
    /// How many runs may be under way. More are refused.
    pub max_runs: usize,
    /// The size of the largest request, without its files.
    pub max_body_bytes: usize,
    /// How many bytes of files one request may have, as an upload or as data URLs.
    pub max_upload_bytes: usize,
    /// How long runs may go on once a shutdown has begun.
    pub drain: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".to_owned(),
            port: 7878,
            allowed_hosts: Vec::new(),
            working_copy: false,
            max_runs: 1024,
            max_body_bytes: 2 << 20,
            max_upload_bytes: MAX_FILE_BYTES as usize,
            drain: Duration::from_secs(5),
        }
    }
}
