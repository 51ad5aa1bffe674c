//! MCP over standard input and output.

use std::sync::Arc;

use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleServer, ServiceExt};
use stipule_service::{Services, current_user};
use stipule_workspace::{Error, Result, Right};
use tokio_util::sync::CancellationToken;

use super::cancellations::cancelled_by;
use super::session::Session;
use crate::access::Exposure;
use crate::access::tokens::{Identity, random_token};
use crate::options::Options;
use crate::state::ServerState;
use crate::{notices, upkeep};

/// Offers the workflows as MCP tools over standard input and output, until that is closed or until
/// `shutdown`. With `working_copy`, it takes the skills on disk even where a version is published.
pub async fn serve_mcp(
    project: impl Into<Services>,
    working_copy: bool,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let options = Options {
        working_copy,
        ..Options::default()
    };
    let (state, fingerprint) = ServerState::open(project.into(), options, Exposure::Stdio).await?;
    tokio::spawn(upkeep::reload_on_change(Arc::clone(&state), fingerprint));
    let sender = tokio::spawn(notices::send_notices(Arc::clone(&state), None));

    let identity = Identity {
        principal: current_user(),
        rights: vec![Right::Run, Right::Read],
    };
    let session = Session {
        state: Arc::clone(&state),
        identity: Arc::new(identity),
        id: random_token()?,
        span: None,
        closed: CancellationToken::new(),
    };
    let result = tokio::select! {
        result = serve(session) => result,
        () = shutdown => Ok(()),
    };

    state.tasks.drain(state.options.drain).await;
    sender.abort();
    result
}

async fn serve(session: Session) -> Result<()> {
    let (input, output) = rmcp::transport::stdio();
    let transport = ObservedTransport {
        inner: AsyncRwTransport::new_server(input, output),
        session: session.clone(),
    };

    let running = session.serve(transport).await;
    let running = running.map_err(|error| {
        Error::invalid_input(format!("the MCP session could not be started: {error}"))
    })?;
    _ = running.waiting().await;
    Ok(())
}

/// A transport that notices the answers that do not arrive. The MCP library keeps that from its
/// handlers.
struct ObservedTransport<T> {
    inner: T,
    session: Session,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for ObservedTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            _ => None,
        };
        let sending = self.inner.send(message);
        let session = self.session.clone();

        async move {
            let sent = sending.await;
            if sent.is_err()
                && let Some(request) = answered
            {
                session.record_cancellation(&request);
            }
            sent
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let Some(message) = self.inner.receive().await else {
            self.session.closed.cancel();
            return None;
        };

        if let Some(request) = cancelled_by(&message) {
            self.session.record_cancellation(request);
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
