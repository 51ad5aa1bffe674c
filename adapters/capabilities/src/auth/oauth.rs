//! Gets and caches access tokens, by the client credentials grant of RFC 6749.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex as SyncMutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::Value;
use stipule_source::json;
use stipule_support::{Redactor, TemporarySecret, http};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::header::{basic_header, bearer_header};
use crate::quote::{quote, quote_after_colon};
use crate::text::{Charset, percent_encode};
use crate::transport::{ClientPool, read_body};
use crate::wait_budget::{WaitBudget, describe_skipped_wait};

/// A token is renewed this long before it expires, or a tenth of its life before if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_secs(30);
/// How many of a client's latest tokens are redacted. A server that runs for months must not
/// collect them all.
const MAX_REDACTED_TOKENS: usize = 32;

/// An OAuth client's settings, evaluated. They also identify its cached token.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ClientCredentials {
    pub token_url: Url,
    pub id: String,
    pub secret: String,
    pub parameters: Vec<(&'static str, String)>,
}

/// One source of tokens for each client, whichever bindings name it.
#[derive(Default)]
pub(crate) struct TokenSources(SyncMutex<HashMap<ClientCredentials, Arc<TokenSource>>>);

/// Keeps one client's current token, and fetches the next.
pub(super) struct TokenSource {
    credentials: ClientCredentials,
    clients: ClientPool,
    token: SyncMutex<Option<Token>>,
    /// The holder of this lock fetches a token while the other calls wait.
    fetch_state: Mutex<FetchState>,
}

struct Token {
    header: HeaderValue,
    /// This is on the wall clock, which goes on while a machine sleeps.
    renew_at: Option<SystemTime>,
}

/// What one fetch leaves for the next.
#[derive(Default)]
struct FetchState {
    /// The method that the server took last.
    method: ClientAuthentication,
    last_failure: Option<FetchFailure>,
    /// The latest tokens, which stay hidden for as long as they are kept here.
    redacted: VecDeque<TemporarySecret>,
}

struct FetchFailure {
    at: Instant,
    cause: String,
}

impl FetchState {
    fn hide_token(&mut self, token: &str, redactor: &Redactor) {
        self.redacted.push_back(redactor.add_temporary(token));
        if self.redacted.len() > MAX_REDACTED_TOKENS {
            self.redacted.pop_front();
        }
    }
}

/// Where the client's secret goes. The RFC allows only one describe in a request.
#[derive(Clone, Copy, Default)]
enum ClientAuthentication {
    #[default]
    Basic,
    Body,
}

struct TokenResponse {
    status: StatusCode,
    retry_after: Option<Duration>,
    text: String,
    /// The body is null if the text is not JSON.
    body: Value,
}

impl TokenSources {
    pub(super) fn get(&self, credentials: ClientCredentials) -> Arc<TokenSource> {
        let mut sources = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let source = sources
            .entry(credentials)
            .or_insert_with_key(|credentials| {
                Arc::new(TokenSource {
                    credentials: credentials.clone(),
                    clients: ClientPool::default(),
                    token: SyncMutex::default(),
                    fetch_state: Mutex::default(),
                })
            });
        Arc::clone(source)
    }
}

impl TokenSource {
    /// Returns the `Authorization` header, with a new token if the last one is due for renewal.
    pub(super) async fn header(
        &self,
        redactor: &Redactor,
        budget: &mut WaitBudget,
    ) -> Result<HeaderValue, String> {
        if let Some(header) = self.valid_header() {
            return Ok(header);
        }

        let time_left = budget.time_left();
        let outcome = match timeout(time_left, self.renew(redactor, budget)).await {
            Ok(outcome) => outcome,
            Err(_) => Err("it did not answer within the call's `timeout`".to_owned()),
        };
        outcome.map_err(|cause| format!("cannot get an OAuth token from `token_url`: {cause}"))
    }

    /// Drops a token that was rejected, unless another call has replaced it already.
    pub(super) fn invalidate(&self, rejected: &HeaderValue) {
        self.token().take_if(|token| token.header == *rejected);
    }

    fn token(&self) -> MutexGuard<'_, Option<Token>> {
        self.token.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn valid_header(&self) -> Option<HeaderValue> {
        let token = self.token();
        let token = token.as_ref()?;
        if token.renew_at.is_some_and(|time| time <= SystemTime::now()) {
            return None;
        }
        Some(token.header.clone())
    }

    async fn renew(
        &self,
        redactor: &Redactor,
        budget: &mut WaitBudget,
    ) -> Result<HeaderValue, String> {
        let queued_at = Instant::now();
        let mut state = self.fetch_state.lock().await;

        // The calls that waited for a fetch share its outcome. Many tries with a wrong secret can
        // lock a client out.
        if let Some(header) = self.valid_header() {
            return Ok(header);
        }
        if let Some(failure) = &state.last_failure
            && failure.at > queued_at
        {
            return Err(failure.cause.clone());
        }

        let host = self.credentials.token_url.host_str();
        match self.fetch(&mut state, redactor, budget).await {
            Ok(token) => {
                tracing::debug!(host, "OAuth token renewed");
                let header = token.header.clone();
                *self.token() = Some(token);
                Ok(header)
            }
            Err(cause) => {
                tracing::debug!(host, "OAuth token could not be renewed");
                state.last_failure = Some(FetchFailure {
                    at: Instant::now(),
                    cause: cause.clone(),
                });
                Err(cause)
            }
        }
    }

    async fn fetch(
        &self,
        state: &mut FetchState,
        redactor: &Redactor,
        budget: &mut WaitBudget,
    ) -> Result<Token, String> {
        redactor.add(&self.credentials.secret);
        let requested_at = SystemTime::now();

        let response = self.request_either_way(state, redactor, budget).await?;
        if !response.is_grant() {
            return Err(response.explain(redactor));
        }

        let access_token = response.body["access_token"].as_str().unwrap_or_default();
        if access_token.is_empty() {
            // The response is not quoted, since it may hold a token under another name.
            return Err(format!(
                "it answered {}, but not with JSON that has an `access_token`",
                response.status
            ));
        }
        state.hide_token(access_token, redactor);

        if let Some(token_type) = response.body["token_type"].as_str()
            && !token_type.to_ascii_lowercase().contains("bearer")
        {
            return Err(format!(
                "the token has the type `{}`, but only `Bearer` is supported",
                quote(token_type, redactor)
            ));
        }
        Ok(Token {
            header: bearer_header(access_token)?,
            renew_at: response.renewal_time(requested_at),
        })
    }

    /// Requests a token with the method that has worked last, and then with the other one if the
    /// server may want that.
    async fn request_either_way(
        &self,
        state: &mut FetchState,
        redactor: &Redactor,
        budget: &mut WaitBudget,
    ) -> Result<TokenResponse, String> {
        let method = state.method;
        let first = self.request_with_retries(method, redactor, budget).await?;
        if !first.may_want_other_method() {
            return Ok(first);
        }

        let other = method.other();
        let second = self.request_with_retries(other, redactor, budget).await?;
        if second.is_grant() {
            state.method = other;
        } else if second.may_want_other_method() && second.error_text() != first.error_text() {
            return Err(format!(
                "with the secret sent {}, {}; with the secret sent {}, {}",
                method.describe(),
                first.describe(redactor),
                other.describe(),
                second.explain(redactor)
            ));
        }
        Ok(second)
    }

    /// Requests a token, and does so again after each `Retry-After` that the call has time for.
    async fn request_with_retries(
        &self,
        method: ClientAuthentication,
        redactor: &Redactor,
        budget: &mut WaitBudget,
    ) -> Result<TokenResponse, String> {
        loop {
            let response = self.request(method, redactor).await?;
            let Some(delay) = response.retry_after else {
                return Ok(response);
            };
            if response.is_grant() || !budget.wait(delay).await {
                return Ok(response);
            }
        }
    }

    async fn request(
        &self,
        method: ClientAuthentication,
        redactor: &Redactor,
    ) -> Result<TokenResponse, String> {
        let client = self
            .clients
            .get(&self.credentials.token_url)
            .await
            .map_err(|error| error.to_string())?;
        let request = self.credentials.token_request(&client, method, redactor)?;

        let response = http::send(request)
            .await
            .map_err(|error| format!("it cannot be reached: {}", http::describe_error(error)))?;

        let status = response.status();
        let retry_after = http::retry_after(response.headers());
        let bytes = read_body(response)
            .await
            .map_err(|error| error.to_string())?;
        let text = Charset::utf8().decode_lossy(&bytes);
        Ok(TokenResponse {
            status,
            retry_after,
            body: json::parse(&text).unwrap_or_default(),
            text,
        })
    }
}

impl ClientCredentials {
    fn token_request(
        &self,
        client: &Client,
        method: ClientAuthentication,
        redactor: &Redactor,
    ) -> Result<RequestBuilder, String> {
        let mut request = client
            .post(self.token_url.clone())
            .header(ACCEPT, "application/json");

        let mut form = vec![("grant_type", "client_credentials")];
        for (name, value) in &self.parameters {
            form.push((name, value));
        }

        match method {
            ClientAuthentication::Basic => {
                // Section 2.3.1 has both parts form-encoded before they are joined.
                let id = percent_encode(&self.id);
                let secret = percent_encode(&self.secret);
                request = request.header(AUTHORIZATION, basic_header(&id, &secret, redactor)?);
            }
            ClientAuthentication::Body => {
                form.push(("client_id", &self.id));
                form.push(("client_secret", &self.secret));
            }
        }
        Ok(request.form(&form))
    }
}

impl ClientAuthentication {
    fn other(self) -> Self {
        match self {
            Self::Basic => Self::Body,
            Self::Body => Self::Basic,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Basic => "as Basic authentication",
            Self::Body => "in the body",
        }
    }
}

impl TokenResponse {
    fn error_code(&self) -> Option<&str> {
        self.body["error"].as_str().filter(|code| !code.is_empty())
    }

    /// Some servers send their errors with the status 200.
    fn is_grant(&self) -> bool {
        self.status.is_success() && self.error_code().is_none()
    }

    /// Servers that look for the secret elsewhere say so in many ways, so only the errors about
    /// other things are excluded.
    fn may_want_other_method(&self) -> bool {
        let is_rejection =
            matches!(self.status.as_u16(), 200 | 400 | 401 | 403 | 422) && !self.is_grant();
        let has_other_cause = matches!(
            self.error_code(),
            Some("invalid_scope" | "unsupported_grant_type")
        );
        is_rejection && !has_other_cause
    }

    fn renewal_time(&self, requested_at: SystemTime) -> Option<SystemTime> {
        // Some servers write the number as a string.
        let seconds = json::to_text(&self.body["expires_in"]).parse().ok()?;
        let lifetime = Duration::try_from_secs_f64(seconds).ok()?;
        requested_at.checked_add(lifetime - RENEWAL_MARGIN.min(lifetime / 10))
    }

    fn error_text(&self) -> String {
        match (self.error_code(), self.body["error_description"].as_str()) {
            (Some(code), Some(description)) => format!("{code} ({description})"),
            (Some(code), None) => code.to_owned(),
            (None, _) => self.text.clone(),
        }
    }

    fn describe(&self, redactor: &Redactor) -> String {
        let detail = quote_after_colon(&self.error_text(), redactor);
        format!("it answered {}{detail}", self.status)
    }

    /// Describes a failure, with advice.
    fn explain(&self, redactor: &Redactor) -> String {
        let advice = match (self.error_code(), self.status.as_u16()) {
            (Some("invalid_scope"), _) => "; check `scope`",
            (Some("unauthorized_client" | "unsupported_grant_type"), _) => {
                "; check that the client may use the client credentials grant"
            }
            (Some("invalid_client"), _) | (_, 401) => "; check `client_id` and `client_secret`",
            (_, 300..=399) => {
                "; redirects are not followed with the secret, so set `token_url` to the final \
                 address"
            }
            (_, 404 | 405) => "; check `token_url`",
            _ => "",
        };
        format!(
            "{}{advice}{}",
            self.describe(redactor),
            describe_skipped_wait(self.retry_after)
        )
    }
}
