//! MCP over standard input and output.

use std::sync::Arc;

use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleServer, ServiceExt};
use stipule_project::{Error, Project, Result, Right, Serving, current_user};
use tokio_util::sync::CancellationToken;

use super::{Session, cancellations};
use crate::access::{self, Caller};
use crate::service::Service;
use crate::{Options, upkeep};

/// Serves over standard input and output, until that is closed or until `shutdown`.
pub async fn serve_mcp(
    project: Project,
    working_copy: bool,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let serving = if working_copy {
        Serving::WorkingCopy
    } else {
        Serving::Usual
    };
    let (service, edition) = Service::open(project, Options::default(), serving, None).await?;
    tokio::spawn(upkeep::follow_files(Arc::clone(&service), edition));

    let session = Session {
        service: Arc::clone(&service),
        caller: Arc::new(Caller {
            principal: current_user(),
            may: vec![Right::Run, Right::Read],
        }),
        id: access::unguessable()?,
        span: None,
        closed: CancellationToken::new(),
    };
    let ended = tokio::select! {
        ended = serve(session) => ended,
        () = shutdown => Ok(()),
    };

    service.drain().await;
    ended
}

async fn serve(session: Session) -> Result<()> {
    let (input, output) = rmcp::transport::stdio();
    let transport = Watched {
        inner: AsyncRwTransport::new_server(input, output),
        session: session.clone(),
    };

    let running = session.serve(transport).await;
    let running =
        running.map_err(|error| Error::usage(format!("no MCP session came about: {error}")))?;
    _ = running.waiting().await;
    Ok(())
}

/// A transport that notices the answers that do not arrive. The MCP library keeps that from its
/// handlers.
struct Watched<T> {
    inner: T,
    session: Session,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Watched<T> {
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
                cancellations::record(&session, &request);
            }
            sent
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let Some(message) = self.inner.receive().await else {
            self.session.closed.cancel();
            return None;
        };

        if let Some(request) = cancellations::cancelled_by(&message) {
            cancellations::record(&self.session, request);
        }
        Some(message)
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
