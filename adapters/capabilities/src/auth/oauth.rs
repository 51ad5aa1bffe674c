//! Getting and keeping access tokens, by the client credentials grant of RFC 6749.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex as SyncMutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use reqwest::{StatusCode, Url};
use serde_json::Value;
use stipule_contracts::json;
use stipule_models::root_cause;
use stipule_redaction::TemporarySecret;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::{basic_header, sensitive_header};
use crate::Environment;
use crate::environment::percent_encoded;
use crate::http::{Clients, read_body};
use crate::patience::{Patience, retry_after, unmet_wait};

/// A token is renewed this long before it expires, or a tenth of its life before if that is less.
const RENEWAL_MARGIN: Duration = Duration::from_secs(30);
/// How many of a client's latest tokens are redacted. A server that runs for months must not
/// collect them all.
const REDACTED_TOKENS: usize = 32;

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

pub(super) struct TokenSource {
    credentials: ClientCredentials,
    clients: Clients,
    token: SyncMutex<Option<Token>>,
    /// Its holder fetches a token while the other calls wait.
    fetcher: Mutex<Fetcher>,
}

struct Token {
    header: HeaderValue,
    /// This is on the wall clock, which goes on while a machine sleeps.
    renew_at: Option<SystemTime>,
}

#[derive(Default)]
struct Fetcher {
    /// The method that the server took last.
    method: ClientAuthentication,
    last_failure: Option<(Instant, String)>,
    redacted: VecDeque<TemporarySecret>,
}

/// Where the client's secret goes. The RFC allows only one place in a request.
#[derive(Clone, Copy, Default)]
enum ClientAuthentication {
    #[default]
    Basic,
    Body,
}

struct TokenAnswer {
    status: StatusCode,
    retry_after: Option<Duration>,
    text: String,
    /// It is null if the text is not JSON.
    body: Value,
}

impl TokenSources {
    pub(super) fn of(&self, credentials: ClientCredentials) -> Arc<TokenSource> {
        let mut sources = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let source = sources
            .entry(credentials)
            .or_insert_with_key(|credentials| {
                Arc::new(TokenSource {
                    credentials: credentials.clone(),
                    clients: Clients::default(),
                    token: SyncMutex::default(),
                    fetcher: Mutex::default(),
                })
            });
        Arc::clone(source)
    }
}

impl TokenSource {
    pub(super) async fn header(
        &self,
        environment: &Environment,
        patience: &mut Patience,
    ) -> Result<HeaderValue, String> {
        if let Some(header) = self.valid_header() {
            return Ok(header);
        }

        let outcome = match timeout(patience.time_left(), self.renew(environment, patience)).await {
            Ok(outcome) => outcome,
            Err(_) => Err("it did not answer within the call's `timeout`".to_owned()),
        };
        outcome
            .map_err(|cause| format!("no OAuth token could be had from its `token_url`: {cause}"))
    }

    /// Drops a token that was refused, unless another call has replaced it already.
    pub(super) fn discard(&self, refused: &HeaderValue) {
        self.token().take_if(|token| token.header == *refused);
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
        environment: &Environment,
        patience: &mut Patience,
    ) -> Result<HeaderValue, String> {
        let queued_at = Instant::now();
        let mut fetcher = self.fetcher.lock().await;

        // The calls that waited for a fetch share its outcome. Many tries with a wrong secret can
        // lock a client out.
        if let Some(header) = self.valid_header() {
            return Ok(header);
        }
        if let Some((failed_at, cause)) = &fetcher.last_failure
            && *failed_at > queued_at
        {
            return Err(cause.clone());
        }

        match self.fetch(&mut fetcher, environment, patience).await {
            Ok(token) => Ok(self.token().insert(token).header.clone()),
            Err(cause) => {
                fetcher.last_failure = Some((Instant::now(), cause.clone()));
                Err(cause)
            }
        }
    }

    async fn fetch(
        &self,
        fetcher: &mut Fetcher,
        environment: &Environment,
        patience: &mut Patience,
    ) -> Result<Token, String> {
        environment.redactor().add(&self.credentials.secret);
        let asked_at = SystemTime::now();
        let mut answer = self
            .ask_patiently(fetcher.method, environment, patience)
            .await?;

        if answer.may_want_other_method() {
            let other = fetcher.method.other();
            let second = self.ask_patiently(other, environment, patience).await?;
            if second.is_grant() {
                fetcher.method = other;
            } else if second.may_want_other_method() && second.words() != answer.words() {
                return Err(format!(
                    "with the secret {}, {}; with it {}, {}",
                    fetcher.method.place(),
                    answer.refusal(environment),
                    other.place(),
                    second.explain(environment)
                ));
            }
            answer = second;
        }
        if !answer.is_grant() {
            return Err(answer.explain(environment));
        }

        let Some(access_token) = answer.body["access_token"]
            .as_str()
            .filter(|token| !token.is_empty())
        else {
            // The answer is not quoted, since it may hold a token under another name.
            return Err(format!(
                "it answered {}, but not with JSON that has an `access_token`",
                answer.status
            ));
        };
        fetcher
            .redacted
            .push_back(environment.redactor().add_temporary(access_token));
        if fetcher.redacted.len() > REDACTED_TOKENS {
            fetcher.redacted.pop_front();
        }

        if let Some(kind) = answer.body["token_type"].as_str()
            && !kind.to_ascii_lowercase().contains("bearer")
        {
            return Err(format!(
                "its token has the type `{}`, and only `Bearer` works",
                environment.quote(kind.as_bytes())
            ));
        }
        Ok(Token {
            header: sensitive_header(&format!("Bearer {access_token}"))?,
            renew_at: answer.renewal_time(asked_at),
        })
    }

    async fn ask_patiently(
        &self,
        method: ClientAuthentication,
        environment: &Environment,
        patience: &mut Patience,
    ) -> Result<TokenAnswer, String> {
        loop {
            let answer = self.ask(method, environment).await?;
            match answer.retry_after {
                Some(pause) if !answer.is_grant() && patience.wait(pause).await => {}
                _ => return Ok(answer),
            }
        }
    }

    async fn ask(
        &self,
        method: ClientAuthentication,
        environment: &Environment,
    ) -> Result<TokenAnswer, String> {
        let ClientCredentials {
            token_url,
            id,
            secret,
            parameters,
        } = &self.credentials;
        let client = self
            .clients
            .for_url(token_url)
            .map_err(|error| error.to_string())?;
        let mut request = client
            .post(token_url.clone())
            .header(ACCEPT, "application/json");

        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(
            parameters
                .iter()
                .map(|(name, value)| (*name, value.as_str())),
        );
        match method {
            // Section 2.3.1 has both parts form-encoded before they are joined.
            ClientAuthentication::Basic => {
                let header =
                    basic_header(&percent_encoded(id), &percent_encoded(secret), environment)?;
                request = request.header(AUTHORIZATION, header);
            }
            ClientAuthentication::Body => form.extend([
                ("client_id", id.as_str()),
                ("client_secret", secret.as_str()),
            ]),
        }

        let sent = request.form(&form).send().await;
        let response = sent.map_err(|error| {
            format!("it cannot be reached: {}", root_cause(&error.without_url()))
        })?;

        let status = response.status();
        let retry_after = retry_after(response.headers());
        let bytes = read_body(response)
            .await
            .map_err(|error| error.to_string())?;
        let text = crate::Charset::utf8().decode_lossy(&bytes);
        Ok(TokenAnswer {
            status,
            retry_after,
            body: json::parse(&text).unwrap_or_default(),
            text,
        })
    }
}

impl ClientAuthentication {
    fn other(self) -> Self {
        match self {
            Self::Basic => Self::Body,
            Self::Body => Self::Basic,
        }
    }

    fn place(self) -> &'static str {
        match self {
            Self::Basic => "as Basic authentication",
            Self::Body => "in the body",
        }
    }
}

impl TokenAnswer {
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
        let is_refusal =
            matches!(self.status.as_u16(), 200 | 400 | 401 | 403 | 422) && !self.is_grant();
        is_refusal
            && !matches!(
                self.error_code(),
                Some("invalid_scope" | "unsupported_grant_type")
            )
    }

    fn renewal_time(&self, asked_at: SystemTime) -> Option<SystemTime> {
        // Some servers write the number as a string.
        let seconds = json::to_text(&self.body["expires_in"]).parse().ok()?;
        let lifetime = Duration::try_from_secs_f64(seconds).ok()?;
        asked_at.checked_add(lifetime - RENEWAL_MARGIN.min(lifetime / 10))
    }

    fn words(&self) -> String {
        match (self.error_code(), self.body["error_description"].as_str()) {
            (Some(code), Some(description)) => format!("{code} ({description})"),
            (Some(code), None) => code.to_owned(),
            (None, _) => self.text.clone(),
        }
    }

    fn refusal(&self, environment: &Environment) -> String {
        format!(
            "it answered {}{}",
            self.status,
            environment.quote_after_colon(&self.words())
        )
    }

    fn explain(&self, environment: &Environment) -> String {
        let advice = match (self.error_code(), self.status.as_u16()) {
            (Some("invalid_scope"), _) => "; check `scope`",
            (Some("unauthorized_client" | "unsupported_grant_type"), _) => {
                "; check that the client may use the client credentials grant"
            }
            (Some("invalid_client"), _) | (_, 401) => "; check `client_id` and `client_secret`",
            (_, 300..=399) => {
                "; the secret does not follow a redirect, so give the final address as `token_url`"
            }
            (_, 404 | 405) => "; check `token_url`",
            _ => "",
        };
        format!(
            "{}{advice}{}",
            self.refusal(environment),
            unmet_wait(self.retry_after)
        )
    }
}
