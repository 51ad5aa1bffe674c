//! Starting or reaching an MCP server, and keeping one session with it.

use std::sync::{Arc, Mutex as SyncMutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::StatusCode;
use rmcp::RoleClient;
use rmcp::model::{ProtocolVersion, Tool};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_engine::capability::Envelope;
use stipule_models::root_cause;
use stipule_plan::expression::Formula;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::fault::Fault;
use super::http::{Credential, FailedAnswer, HttpClient, PostFailure};
use super::stdio::repairing;
use crate::http::{client_builder, header_map, web_address};
use crate::patience::Patience;
use crate::process::{Process, drain};
use crate::{Auth, Environment, MAX_RESULT_BYTES, Program};

const MOST_PAGES: usize = 1000;
/// How long a program that has failed to start is given to finish saying why.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub enum McpTransport {
    Stdio(Program),
    Http {
        url: Formula,
        headers: Option<Formula>,
        auth: Option<Box<Auth>>,
    },
}

/// It is started on first use, shared by its tools, and started again if it has gone.
pub struct McpServer {
    pub(super) name: String,
    pub(super) environment: Arc<Environment>,
    transport: McpTransport,
    credential: Credential,
    session: Mutex<Option<Arc<Session>>>,
    diagnosis: Arc<SyncMutex<Diagnosis>>,
}

pub(super) struct Session {
    pub client: RunningService<RoleClient, ()>,
    pub tools: Vec<Tool>,
    _process: Option<Process>,
}

/// What is known of a program's troubles.
#[derive(Default)]
struct Diagnosis {
    /// The end of what it has written to standard error.
    complaints: Vec<u8>,
    /// Why we have stopped reading its output, if we have.
    unreadable: Option<String>,
}

enum ConnectError {
    Settings(CallError),
    Server { what: &'static str, fault: Fault },
}

impl From<CallError> for ConnectError {
    fn from(error: CallError) -> Self {
        Self::Settings(error)
    }
}

impl McpServer {
    pub fn new(name: &str, transport: McpTransport, environment: &Arc<Environment>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            environment: Arc::clone(environment),
            transport,
            credential: Credential::default(),
            session: Mutex::default(),
            diagnosis: Arc::default(),
        })
    }

    pub async fn probe(&self) -> Result<String, CallError> {
        let session = self.session(&mut Patience::new(None)).await?;
        Ok(format!("it answers; tools: {}", session.tools.len()))
    }

    /// Returns a session that is ready for a request, with a valid token if it needs one.
    pub(super) async fn session(&self, patience: &mut Patience) -> Result<Arc<Session>, CallError> {
        self.authorize(patience).await?;

        let mut session = self.session.lock().await;
        if let Some(live) = session
            .as_ref()
            .filter(|session| !session.client.is_transport_closed())
        {
            return Ok(Arc::clone(live));
        }
        Ok(Arc::clone(
            session.insert(Arc::new(self.connect_patiently(patience).await?)),
        ))
    }

    /// Makes the next call start a new session, unless another call has started one already.
    pub(super) async fn forget(&self, expired: &Arc<Session>) {
        self.session
            .lock()
            .await
            .take_if(|session| Arc::ptr_eq(session, expired));
    }

    /// Drops the token that an answer has refused, if it has refused one. Says whether it has.
    pub(super) fn discard_token(&self, answer: &FailedAnswer) -> bool {
        match (self.auth(), &answer.credential) {
            (Some(auth), Some(sent)) if answer.status == StatusCode::UNAUTHORIZED => {
                auth.discard(sent, &self.environment)
            }
            _ => false,
        }
    }

    pub(super) fn explain(&self, what: &str, fault: &Fault) -> String {
        let diagnosis = lock(&self.diagnosis);
        let cause = match (fault, &diagnosis.unreadable) {
            (Fault::Closed, Some(cause)) => cause.clone(),
            _ => fault.explain(self.auth(), &self.environment),
        };

        let mut message = format!("the MCP server `{}` {what}: {cause}", self.name);
        let complaints = self.environment.quote_end(&diagnosis.complaints);
        if !complaints.is_empty() {
            message += &format!("; it said: {complaints}");
        } else if diagnosis.unreadable.is_none()
            && matches!(
                (fault, &self.transport),
                (Fault::Closed, McpTransport::Stdio(_))
            )
        {
            message += "; check that its `command` runs an MCP server on standard input and output";
        }
        message
    }

    fn auth(&self) -> Option<&Auth> {
        match &self.transport {
            McpTransport::Http { auth, .. } => auth.as_deref(),
            McpTransport::Stdio(_) => None,
        }
    }

    async fn authorize(&self, patience: &mut Patience) -> Result<(), CallError> {
        let Some(auth) = self.auth() else {
            return Ok(());
        };
        let header = auth.header(&self.environment, patience).await;
        let unusable = |error| {
            NotApplied(format!(
                "the MCP server `{}` was not called: {error}",
                self.name
            ))
        };
        self.credential.set(header.map_err(unusable)?);
        Ok(())
    }

    /// Connecting changes nothing, so it is tried again after a 401 or a `Retry-After`.
    async fn connect_patiently(&self, patience: &mut Patience) -> Result<Session, CallError> {
        let mut has_renewed = false;
        loop {
            let (what, fault) = match self.connect().await {
                Ok(session) => return Ok(session),
                Err(ConnectError::Settings(error)) => return Err(error),
                Err(ConnectError::Server { what, fault }) => (what, fault),
            };
            let failure = NotApplied(self.explain(what, &fault));
            let Fault::Post(PostFailure::Status(answer)) = fault else {
                return Err(failure);
            };

            if !has_renewed && self.discard_token(&answer) {
                has_renewed = true;
            } else {
                let Some(pause) = answer.retry_after else {
                    return Err(failure);
                };
                if !patience.wait(pause).await {
                    return Err(failure);
                }
            }
            self.authorize(patience).await?;
        }
    }

    async fn connect(&self) -> Result<Session, ConnectError> {
        let mut session = match &self.transport {
            McpTransport::Stdio(program) => self.start(program).await?,
            McpTransport::Http { url, headers, .. } => self.reach(url, headers.as_ref()).await?,
        };

        match session
            .client
            .list_all_tools_with_max_pages(MOST_PAGES)
            .await
        {
            Ok(tools) => session.tools = tools.items,
            Err(error) => {
                return Err(ConnectError::Server {
                    what: "does not list its tools",
                    fault: Fault::of_request(error),
                });
            }
        }
        Ok(session)
    }

    async fn start(&self, program: &Program) -> Result<Session, ConnectError> {
        let mut process = program.start(&self.environment, &Value::Null, Envelope::default())?;
        let (Some(output), Some(input)) = (process.0.stdout.take(), process.0.stdin.take()) else {
            return Err(NotApplied("it has no pipes".to_owned()).into());
        };

        *lock(&self.diagnosis) = Diagnosis::default();
        let diagnosis = Arc::clone(&self.diagnosis);
        let overhearing = tokio::spawn(drain(process.0.stderr.take(), move |last| {
            last.clone_into(&mut lock(&diagnosis).complaints)
        }));

        let diagnosis = Arc::clone(&self.diagnosis);
        let output = repairing(output, move |cause| {
            lock(&diagnosis).unreadable = Some(cause)
        });
        let transport =
            AsyncRwTransport::new_client(output, input).with_max_line_length(MAX_RESULT_BYTES);

        match ().serve_with_lifecycle(transport, lifecycle()).await {
            Ok(client) => Ok(Session {
                client,
                tools: Vec::new(),
                _process: Some(process),
            }),
            Err(error) => {
                _ = timeout(LAST_WORDS, overhearing).await;
                Err(ConnectError::Server {
                    what: "cannot be reached",
                    fault: Fault::of_start(error),
                })
            }
        }
    }

    async fn reach(
        &self,
        url: &Formula,
        headers: Option<&Formula>,
    ) -> Result<Session, ConnectError> {
        let url = web_address(
            "url",
            &json::to_text(&self.environment.evaluate(url, &Value::Null)?),
        )?;
        let headers = header_map(self.environment.pairs(headers, &Value::Null)?)?;
        let client = client_builder(&url)
            .default_headers(headers)
            .build()
            .map_err(|error| NotApplied(root_cause(&error)))?;

        // Left to itself, the library would send a call again after any 404, and cut other calls
        // short.
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .reinit_on_expired_session(false);
        let client = HttpClient {
            client,
            credential: self.credential.clone(),
        };
        let transport = StreamableHttpClientTransport::with_client(client, config);

        match ().serve_with_lifecycle(transport, lifecycle()).await {
            Ok(client) => Ok(Session {
                client,
                tools: Vec::new(),
                _process: None,
            }),
            Err(error) => Err(ConnectError::Server {
                what: "cannot be reached",
                fault: Fault::of_start(error),
            }),
        }
    }
}

/// Servers of either generation are met: the current one is tried first.
fn lifecycle() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: None,
    }
}

fn lock(diagnosis: &SyncMutex<Diagnosis>) -> MutexGuard<'_, Diagnosis> {
    diagnosis.lock().unwrap_or_else(PoisonError::into_inner)
}
