//! Starts or reaches an MCP server, and keeps one session with it.

use std::sync::{Arc, Mutex as SyncMutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use rmcp::RoleClient;
use rmcp::model::{ErrorCode, ProtocolVersion, Tool};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};
use serde_json::Value;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_plan::expression::Formula;
use stipule_source::json;
use stipule_support::http;
use stipule_support::process::{Process, quote_tail, read_tail};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::error::ServerError;
use super::http::{FailedResponse, HttpClient, SharedCredential};
use super::stdio::repair_lines;
use crate::auth::Auth;
use crate::environment::BindingEnvironment;
use crate::outcome::MAX_RESULT_BYTES;
use crate::program::{Program, to_call_error};
use crate::transport::{header_map, parse_http_url, without_retries};
use crate::wait_budget::WaitBudget;

const MAX_TOOL_PAGES: usize = 1000;
/// How long a program that has failed to start is given to finish saying why.
const STDERR_GRACE: Duration = Duration::from_millis(500);

/// How to reach an MCP server.
#[derive(Clone, Debug)]
pub enum McpTransport {
    /// The server is a program that speaks on its standard input and output.
    Stdio(Program),
    /// The server speaks Streamable HTTP.
    Http {
        /// The address of the MCP endpoint.
        url: Formula,
        /// The map of headers to send with every request.
        headers: Option<Formula>,
        /// How to authenticate, if `headers` does not.
        auth: Option<Box<Auth>>,
    },
}

/// An MCP server. It is started on first use, shared by its tools, and started again if it has
/// gone.
pub struct McpServer {
    pub(super) name: String,
    pub(super) environment: Arc<BindingEnvironment>,
    transport: McpTransport,
    credential: SharedCredential,
    /// The holder of this lock connects while the other calls wait.
    session: Mutex<Option<Arc<Session>>>,
    program_log: Arc<SyncMutex<ProgramLog>>,
}

/// A connection to a server, and the tools that the server has listed on it.
pub(super) struct Session {
    pub client: RunningService<RoleClient, ()>,
    pub tools: Vec<Tool>,
    /// A program runs for as long as its session is kept.
    _process: Option<Process>,
}

/// What helps to explain a failure of a server that is a program.
#[derive(Default)]
struct ProgramLog {
    /// The end of what the program has written to standard error.
    stderr: Vec<u8>,
    /// Why we have stopped reading its output, if we have.
    unreadable: Option<String>,
}

enum ConnectError {
    /// The server's settings cannot be used, so it was not contacted.
    Settings(CallError),
    Handshake(ServerError),
    /// The server has rejected the handshake for its protocol version.
    UnsupportedVersion(ServerError),
    ListTools(ServerError),
}

impl From<CallError> for ConnectError {
    fn from(error: CallError) -> Self {
        Self::Settings(error)
    }
}

impl From<ClientInitializeError> for ConnectError {
    fn from(error: ClientInitializeError) -> Self {
        let is_about_version = matches!(
            &error,
            ClientInitializeError::JsonRpcError(error)
                if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
        );

        let error = ServerError::from_handshake(error);
        if is_about_version {
            Self::UnsupportedVersion(error)
        } else {
            Self::Handshake(error)
        }
    }
}

impl McpServer {
    /// Returns whether the server is a program on this machine.
    pub(super) fn is_local(&self) -> bool {
        matches!(self.transport, McpTransport::Stdio(_))
    }

    /// Makes a server that messages call `name`, without starting or contacting it.
    pub fn new(
        name: &str,
        transport: McpTransport,
        environment: &Arc<BindingEnvironment>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            environment: Arc::clone(environment),
            transport,
            credential: SharedCredential::default(),
            session: Mutex::default(),
            program_log: Arc::default(),
        })
    }

    /// Connects to the server, and lists the names of its tools.
    pub async fn probe(&self) -> Result<String, CallError> {
        let session = self.session(&mut WaitBudget::new(None)).await?;
        let names: Vec<&str> = session.tools.iter().map(|tool| &*tool.name).collect();
        if names.is_empty() {
            return Ok("it is reachable, but has no tools".to_owned());
        }
        Ok(format!("it is reachable; tools: {}", names.join(", ")))
    }

    /// Returns a session that is ready for a request, with a valid token if it needs one.
    pub(super) async fn session(&self, budget: &mut WaitBudget) -> Result<Arc<Session>, CallError> {
        self.authorize(budget).await?;

        let mut current = self.session.lock().await;
        if let Some(session) = &*current {
            if !session.client.is_transport_closed() {
                return Ok(Arc::clone(session));
            }
            tracing::debug!(server = self.name, "MCP session has ended");
        }

        let started = Instant::now();
        let session = Arc::new(self.connect_with_retries(budget).await?);
        tracing::debug!(
            server = self.name,
            tools = session.tools.len(),
            elapsed = ?started.elapsed(),
            "MCP session started"
        );

        *current = Some(Arc::clone(&session));
        Ok(session)
    }

    /// Makes the next call start a new session, unless another call has started one already.
    pub(super) async fn forget_session(&self, expired: &Arc<Session>) {
        tracing::debug!(server = self.name, "MCP session has expired");
        let mut current = self.session.lock().await;
        current.take_if(|session| Arc::ptr_eq(session, expired));
    }

    /// Forgets the token that a response has rejected, if it has rejected one. Returns whether the
    /// next request can have a different token.
    pub(super) fn invalidate_token(&self, response: &FailedResponse) -> bool {
        if response.status == StatusCode::UNAUTHORIZED
            && let Some(auth) = self.auth()
            && let Some(rejected) = &response.credential
        {
            return auth.invalidate(rejected, &self.environment);
        }
        false
    }

    /// Writes the message for a failure. `summary` is a phrase that follows the server's name.
    pub(super) fn explain(&self, summary: &str, error: &ServerError) -> String {
        let log = lock(&self.program_log);
        let redactor = self.environment.redactor();
        let is_closed = matches!(error, ServerError::Closed);
        let is_program = matches!(self.transport, McpTransport::Stdio(_));

        let cause = match &log.unreadable {
            Some(cause) if is_closed => cause.clone(),
            _ => error.explain(self.auth(), redactor),
        };
        let mut message = format!("the MCP server `{}` {summary}: {cause}", self.name);

        let stderr = quote_tail(&log.stderr, redactor);
        if !stderr.is_empty() {
            message += &format!("; its standard error: {stderr}");
        } else if is_program && is_closed && log.unreadable.is_none() {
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

    /// Gives the transport a valid `Authorization` header, if the server has `auth`.
    async fn authorize(&self, budget: &mut WaitBudget) -> Result<(), CallError> {
        let Some(auth) = self.auth() else {
            return Ok(());
        };

        let header = auth
            .header(&self.environment, budget)
            .await
            .map_err(|error| {
                let name = &self.name;
                NotApplied(format!("the MCP server `{name}` was not called: {error}"))
            })?;
        self.credential.set(header);
        Ok(())
    }

    /// Connects, and tries again after a 401 or a `Retry-After`, since connecting changes nothing.
    async fn connect_with_retries(&self, budget: &mut WaitBudget) -> Result<Session, CallError> {
        let mut has_renewed_token = false;
        loop {
            let (summary, error) = match self.connect().await {
                Ok(session) => return Ok(session),
                Err(ConnectError::Settings(error)) => return Err(error),
                Err(ConnectError::Handshake(error) | ConnectError::UnsupportedVersion(error)) => {
                    ("cannot be reached", error)
                }
                Err(ConnectError::ListTools(error)) => ("did not list its tools", error),
            };
            let failure = NotApplied(self.explain(summary, &error));
            let Some(response) = error.failed_response() else {
                return Err(failure);
            };

            if !has_renewed_token && self.invalidate_token(response) {
                has_renewed_token = true;
            } else {
                let Some(delay) = response.retry_after else {
                    return Err(failure);
                };
                if !budget.wait(delay).await {
                    return Err(failure);
                }
            }
            self.authorize(budget).await?;
        }
    }

    async fn connect(&self) -> Result<Session, ConnectError> {
        let mut session = match self.handshake(discover_or_initialize()).await {
            // The library takes a server that is silent for ten seconds for an older one. A current
            // server that is only slow to start then rejects the older handshake, so it gets a
            // second connection, with no such deadline.
            Err(ConnectError::UnsupportedVersion(_)) => {
                tracing::debug!(server = self.name, "MCP server needs the current handshake");
                self.handshake(discover_only()).await?
            }
            other => other?,
        };

        let listing = session
            .client
            .list_all_tools_with_max_pages(MAX_TOOL_PAGES)
            .await
            .map_err(|error| ConnectError::ListTools(ServerError::from_request(error)))?;
        session.tools = listing.items;
        Ok(session)
    }

    /// Returns a session whose tools have not been listed yet.
    async fn handshake(&self, lifecycle: ClientLifecycleMode) -> Result<Session, ConnectError> {
        match &self.transport {
            McpTransport::Stdio(program) => self.connect_stdio(program, lifecycle).await,
            McpTransport::Http { url, headers, .. } => {
                self.connect_http(url, headers.as_ref(), lifecycle).await
            }
        }
    }

    async fn connect_stdio(
        &self,
        program: &Program,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Session, ConnectError> {
        let command = program.render(&self.environment, &Value::Null)?;
        let mut process = command.spawn().map_err(to_call_error)?;

        let pipes = process.take_pipes();
        let no_pipes = || NotApplied("cannot connect to its standard input and output".to_owned());
        let stdin = pipes.stdin.ok_or_else(no_pipes)?;
        let stdout = pipes.stdout.ok_or_else(no_pipes)?;

        *lock(&self.program_log) = ProgramLog::default();
        let log = Arc::clone(&self.program_log);
        let stderr_reader = tokio::spawn(read_tail(pipes.stderr, move |tail| {
            tail.clone_into(&mut lock(&log).stderr);
        }));

        let log = Arc::clone(&self.program_log);
        let stdout = repair_lines(stdout, move |cause| lock(&log).unreadable = Some(cause));
        let transport =
            AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(MAX_RESULT_BYTES);

        // The unit is the library's client that offers the server no features.
        match ().serve_with_lifecycle(transport, lifecycle).await {
            Ok(client) => Ok(Session {
                client,
                tools: Vec::new(),
                _process: Some(process),
            }),
            Err(error) => {
                _ = timeout(STDERR_GRACE, stderr_reader).await;
                Err(error.into())
            }
        }
    }

    async fn connect_http(
        &self,
        url: &Formula,
        headers: Option<&Formula>,
        lifecycle: ClientLifecycleMode,
    ) -> Result<Session, ConnectError> {
        let url = self.environment.evaluate(url, &Value::Null)?;
        let url = parse_http_url("url", &json::to_text(&url))?;
        let headers = header_map(self.environment.evaluate_pairs(headers, &Value::Null)?)?;

        let configure = |builder| without_retries(builder).default_headers(headers);
        let http_client = HttpClient {
            client: http::client_for(&url, configure)
                .await
                .map_err(NotApplied)?,
            credential: self.credential.clone(),
        };

        // Left to itself, the library would send a call again after any 404, and cut other calls
        // short.
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .reinit_on_expired_session(false);
        let transport = StreamableHttpClientTransport::with_client(http_client, config);

        let client = ().serve_with_lifecycle(transport, lifecycle).await?;
        Ok(Session {
            client,
            tools: Vec::new(),
            _process: None,
        })
    }
}

/// Tries the current version of the protocol first, and then the older handshake.
fn discover_or_initialize() -> ClientLifecycleMode {
    ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: None,
    }
}

/// Tries only the current version of the protocol, and waits for as long as the server takes.
fn discover_only() -> ClientLifecycleMode {
    ClientLifecycleMode::Discover {
        preferred_versions: vec![ProtocolVersion::LATEST],
    }
}

fn lock(log: &SyncMutex<ProgramLog>) -> MutexGuard<'_, ProgramLog> {
    log.lock().unwrap_or_else(PoisonError::into_inner)
}
