//! Listening for HTTP requests, and shutting down.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use stipule_service::{Fingerprint, Services};
use stipule_workspace::{Error, Result};
use tokio::net::TcpListener;

use crate::access::Exposure;
use crate::notices::send_notices;
use crate::options::Options;
use crate::state::ServerState;
use crate::triggers::fire_triggers;
use crate::{api, upkeep};

/// How long answers may still be written once every run has been let go.
const GRACE_FOR_CONNECTIONS: Duration = Duration::from_secs(1);

/// A server that is listening, and has a project that passes `check`.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    state: Arc<ServerState>,
    fingerprint: Fingerprint,
}

impl Server {
    /// Starts to listen and checks the project. No request is answered before
    /// [`serve`](Self::serve).
    pub async fn bind(project: impl Into<Services>, options: Options) -> Result<Self> {
        let host = options.host.trim_matches(['[', ']']);
        let port = options.port;
        let cannot_listen = |error| {
            Error::not_configured(format!("cannot listen on {host}, port {port}: {error}"))
                .with_help("choose another `--host` or `--port`")
        };
        let listener = TcpListener::bind((host, port))
            .await
            .map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;

        let exposure = if address.ip().to_canonical().is_loopback() {
            Exposure::Loopback
        } else {
            Exposure::Network
        };
        let (state, fingerprint) = ServerState::open(project.into(), options, exposure).await?;
        Ok(Self {
            listener,
            address,
            state,
            fingerprint,
        })
    }

    /// Returns the URL that the server listens on.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns a link to the web UI with the token that was made at the start, if one was.
    pub fn sign_in_link(&self) -> Option<String> {
        let token = self.state.generated_token.as_ref()?;
        Some(format!("{}/?token={token}", self.url_for_links()))
    }

    /// A browser cannot open an address such as `0.0.0.0`.
    fn url_for_links(&self) -> String {
        if self.address.ip().is_unspecified() {
            format!("http://localhost:{}", self.address.port())
        } else {
            self.url()
        }
    }

    /// Serves until `shutdown`. Runs that outlast the drain are left interrupted, and the next
    /// start resumes them.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) {
        let own_url = self.url_for_links();
        let state = self.state;
        let listener = self.listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let closing = state.tasks.closing().clone().cancelled_owned();
        let serve =
            axum::serve(listener, api::router::router(&state)).with_graceful_shutdown(closing);

        let connections = tokio::spawn(serve.into_future());
        tokio::spawn(upkeep::reload_on_change(
            Arc::clone(&state),
            self.fingerprint,
        ));
        tokio::spawn(upkeep::recover_due_runs(Arc::clone(&state)));
        tokio::spawn(upkeep::adopt_follow_ups(Arc::clone(&state)));
        tokio::spawn(fire_triggers(Arc::clone(&state)));
        tokio::spawn(upkeep::expire_records(Arc::clone(&state)));
        let notices = tokio::spawn(send_notices(Arc::clone(&state), Some(own_url)));

        shutdown.await;
        state.tasks.drain(state.options.drain).await;
        _ = tokio::time::timeout(GRACE_FOR_CONNECTIONS, connections).await;
        notices.abort();
    }
}
