//! A project over HTTP and MCP, and its web UI.
//!
//! Each operation is one of [`Project`]. This crate adds who may ask for it, and keeps runs going.
//! It prints nothing.

mod access;
mod api;
mod mcp;
mod metrics;
mod refusal;
mod service;
mod trace;
mod ui;
mod upkeep;
mod view;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use stipule_project::{Error, Fingerprint, Project, Result, Serving};
use tokio::net::TcpListener;

pub use self::mcp::serve_mcp;
use self::service::Service;

/// For answers that are still being written once every run has been let go.
const GRACE_FOR_CONNECTIONS: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub host: String,
    /// With 0, a free one is picked.
    pub port: u16,
    /// Names by which the server is reached, beside `host`.
    pub allowed_hosts: Vec<String>,
    pub working_copy: bool,
    /// How many runs may be under way.
    pub max_runs: usize,
    pub max_body_bytes: usize,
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
            drain: Duration::from_secs(5),
        }
    }
}

/// It is listening, and has a project that passes `check`.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    service: Arc<Service>,
    edition: Fingerprint,
}

impl Server {
    pub async fn bind(project: Project, options: Options) -> Result<Self> {
        let (host, port) = (options.host.trim_matches(['[', ']']), options.port);
        let refused = |error| {
            Error::usage(format!("cannot listen on {host}, port {port}: {error}"))
                .help("choose another `--host` or `--port`")
        };
        let listener = TcpListener::bind((host, port)).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        let is_loopback = address.ip().to_canonical().is_loopback();
        let serving = match (options.working_copy, is_loopback) {
            (true, _) => Serving::WorkingCopy,
            (false, true) => Serving::Usual,
            (false, false) => Serving::PublishedOnly,
        };
        let exposure = if is_loopback {
            access::Exposure::Loopback
        } else {
            access::Exposure::Network
        };
        let (service, edition) = Service::open(project, options, serving, Some(exposure)).await?;
        Ok(Self {
            listener,
            address,
            service,
            edition,
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// With the token that was made at the start, if one was.
    pub fn sign_in_link(&self) -> Option<String> {
        let is_everywhere = self.address.ip().is_unspecified();
        let url = if is_everywhere {
            format!("http://localhost:{}", self.address.port())
        } else {
            self.url()
        };
        self.service
            .made_token
            .as_ref()
            .map(|token| format!("{url}/?token={token}"))
    }

    /// Serves until `shutdown`. Runs that outlast the drain are left interrupted, for the next
    /// start to carry on.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let Self {
            listener,
            service,
            edition,
            ..
        } = self;
        let (listener, closing) = (
            listener.tap_io(|stream| _ = stream.set_nodelay(true)),
            service.closing.clone(),
        );
        let serving = axum::serve(listener, api::router(&service))
            .with_graceful_shutdown(closing.cancelled_owned());
        let serving = tokio::spawn(serving.into_future());
        tokio::spawn(upkeep::follow_files(Arc::clone(&service), edition));
        tokio::spawn(upkeep::pick_up_runs(Arc::clone(&service)));
        shutdown.await;
        service.drain().await;
        _ = tokio::time::timeout(GRACE_FOR_CONNECTIONS, serving).await;
    }
}
