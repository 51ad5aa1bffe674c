//! Posting JSON to a provider: the client, retries, and errors that say what to do.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Client, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::gateway::GatewayError;
use stipule_engine::{Observer, Progress};

use crate::client::{client_for, root_cause};
use crate::retry::{Retry, is_out_of_funds};

const MAX_REPLY_BYTES: usize = 32 << 20;
const QUOTED_CHARS: usize = 400;
/// A shorter key is a placeholder for a server that needs none, and hiding it would garble answers.
const SHORTEST_SECRET: usize = 8;

/// How to reach one model.
pub struct Connection {
    /// Its name in the project.
    pub name: String,
    pub base_url: Url,
    pub key: Option<SecretString>,
    /// For each try.
    pub timeout: Duration,
    pub retries: u32,
    pub observer: Observer,
}

pub(crate) struct Endpoint {
    connection: Connection,
    url: Url,
    client: OnceLock<Result<Client, String>>,
}

/// A failed try.
pub(crate) struct Fault {
    kind: fn(String) -> GatewayError,
    what: String,
    retry: Retry,
}

impl Fault {
    pub(crate) fn provider(what: impl Into<String>, retry: Retry) -> Self {
        Self { kind: GatewayError::Provider, what: what.into(), retry }
    }
}

impl Endpoint {
    pub(crate) fn new(connection: Connection, path: &str) -> Self {
        let mut url = connection.base_url.clone();
        let base = url.path().trim_end_matches('/').trim_end_matches(path).to_owned();
        url.set_path(&format!("{base}{path}"));
        Self { connection, url, client: OnceLock::new() }
    }

    /// Posts `body` until `read` accepts a reply, or no retry is left.
    pub(crate) async fn post<T>(
        &self,
        body: Vec<u8>,
        read: impl Fn(Value) -> Result<T, Fault>,
    ) -> Result<T, GatewayError> {
        let Connection { name, observer, retries: most_retries, .. } = &self.connection;
        let mut retries = 0;
        loop {
            let fault = match self.try_once(body.clone()).await.and_then(&read) {
                Ok(reply) => return Ok(reply),
                Err(fault) => fault,
            };
            let reason = self.scrub(fault.what);
            let Some(wait) = fault.retry.wait(retries).filter(|_| retries < *most_retries) else {
                // Neither a password nor a query of the address is shown.
                let place = format!("{}{}", self.url.origin().ascii_serialization(), self.url.path());
                let tries = if retries > 0 { format!(" (tried {} times)", retries + 1) } else { String::new() };
                return Err((fault.kind)(self.scrub(format!("the model `{name}` at {place} {reason}{tries}"))));
            };
            observer(Progress::Retrying { model: name, wait, reason: &reason });
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }

    async fn try_once(&self, body: Vec<u8>) -> Result<Value, Fault> {
        let client = self.client.get_or_init(|| {
            client_for(&self.url).timeout(self.connection.timeout).build().map_err(|error| root_cause(&error))
        });
        let client =
            client.as_ref().map_err(|why| Fault::provider(format!("has no HTTP client: {why}"), Retry::Never))?;
        let mut request = client.post(self.url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        if let Some(key) = &self.connection.key {
            request = request.bearer_auth(key.expose_secret());
        }
        let mut response = request.send().await.map_err(|error| self.transport_fault(error))?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.transport_fault(error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(Fault {
                    kind: GatewayError::Limit,
                    what: format!("sent more than {} MiB", MAX_REPLY_BYTES >> 20),
                    retry: Retry::Never,
                });
            }
        }
        let text = self.scrub(String::from_utf8_lossy(&bytes).into_owned());
        match serde_json::from_str::<Value>(&text) {
            Ok(reply) if response.status().is_success() && reply["error"].is_null() => Ok(reply),
            parsed => Err(refusal(response.status(), response.headers(), &parsed.unwrap_or_default(), &text)),
        }
    }

    fn transport_fault(&self, error: reqwest::Error) -> Fault {
        let error = error.without_url();
        if error.is_connect() {
            Fault::provider(
                format!("cannot be reached: {}; is the server running, and is `base_url` right?", root_cause(&error)),
                Retry::Soon,
            )
        } else if error.is_timeout() {
            let what = format!("did not answer within {:?}; its `timeout` can be raised", self.connection.timeout);
            Fault { kind: GatewayError::Timeout, what, retry: Retry::Soon }
        } else if error.is_builder() {
            Fault::provider("cannot be sent its key, which has characters that no header may hold", Retry::Never)
        } else {
            Fault::provider(format!("broke off: {}", root_cause(&error)), Retry::Soon)
        }
    }

    pub(crate) fn scrub(&self, text: String) -> String {
        match self.connection.key.as_ref().map(ExposeSecret::expose_secret) {
            Some(key) if key.len() >= SHORTEST_SECRET => text.replace(key, "[redacted]"),
            _ => text,
        }
    }
}

/// Explains an error in the provider's own words. Some providers send one under status 200.
pub(crate) fn refusal(status: StatusCode, headers: &HeaderMap, body: &Value, text: &str) -> Fault {
    let error = &body["error"];
    let inner = error["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
    let status = inner.filter(|_| status.is_success()).unwrap_or(status);
    let said = [&error["message"], error, &body["message"], &body["detail"]]
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or(text);
    let said = json::shorten(&said.split_whitespace().take(QUOTED_CHARS).collect::<Vec<_>>().join(" "), QUOTED_CHARS);
    let retry = Retry::of(status, headers, error);
    let advice = match (status.as_u16(), retry) {
        _ if is_out_of_funds(error) => "; the account is out of funds".to_owned(),
        (_, Retry::After(wait)) if retry.wait(0).is_none() => format!("; it asks to wait {} s", wait.as_secs()),
        (401 | 403, _) => "; check the key in the variable that `api_key_env` names".to_owned(),
        (404, _) => "; check `model`, and that `base_url` has its `/v1`".to_owned(),
        (300..=399, _) => "; redirects are not followed, so give the final address as `base_url`".to_owned(),
        (200..=299, _) if body.is_null() => "; that is not JSON, so check `base_url`".to_owned(),
        _ => String::new(),
    };
    Fault::provider(format!("answered {status}: {}{advice}", said.trim_end_matches('.')), retry)
}
