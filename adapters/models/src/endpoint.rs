//! One exchange with a provider, streamed or not. Either way it gives the whole reply, without the key.

use std::sync::OnceLock;
use std::time::Duration;

use futures_util::StreamExt;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Method, Response, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sse_stream::SseStream;
use stipule_engine::gateway::GatewayError;
use stipule_engine::{FailureKind, Observer, Progress};
use stipule_redaction::Redactor;

use crate::client::{client_for, root_cause};
use crate::protocol::Protocol;
use crate::refusal::{Refusal, is_error};
use crate::settings::DEPLOYMENTS;
use crate::{Api, Settings};

const MAX_REPLY_BYTES: usize = 32 << 20;
/// A stream wraps each token in a hundred bytes or more.
const MAX_STREAM_BYTES: usize = 128 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// A stream without a `timeout` may take as long as it likes, if it is never silent for longer than this.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const ANTHROPIC_VERSION: &str = "2026-10-21";

pub(crate) struct Endpoint {
    pub settings: Settings,
    protocol: &'static dyn Protocol,
    key: Option<(String, SecretString)>,
    redactor: Redactor,
    observer: Observer,
    client: OnceLock<Result<Client, String>>,
}

impl Endpoint {
    pub(crate) fn new(
        mut settings: Settings,
        protocol: &'static dyn Protocol,
        key: Option<(String, SecretString)>,
        redactor: Redactor,
        observer: Observer,
    ) -> Self {
        // People paste the address of the operation for that of the API.
        let operation = format!("/{}", protocol.operation(&settings).join("/"));
        let base = settings.base_url.path().trim_end_matches('/').trim_end_matches(&operation).to_owned();
        settings.base_url.set_path(&base);

        settings.add_secrets_to(&redactor);
        if let Some((_, key)) = &key {
            redactor.add_key(key.expose_secret());
        }

        Self { settings, protocol, key, redactor, observer, client: OnceLock::new() }
    }

    /// Neither a password nor a query of the address is shown.
    pub(crate) fn place(&self) -> String {
        let url = &self.settings.base_url;
        self.redact(&format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/')))
    }

    /// Makes a sentence of an error, which here is only what follows the address.
    pub(crate) fn locate(&self, error: GatewayError) -> GatewayError {
        GatewayError { message: format!("{} {}", self.place(), self.redact(&error.message)), ..error }
    }

    pub(crate) async fn get(&self, path: &[&str]) -> Result<Value, GatewayError> {
        let mut url = self.url(path);
        // Azure lists the models of a resource, and not of a deployment.
        if let Some((resource, _)) = self.settings.base_url.path().split_once(DEPLOYMENTS) {
            url.set_path(&format!("{resource}/openai/models"));
        }
        self.read_plain(self.send(Method::GET, url, None).await?).await
    }

    pub(crate) async fn post(&self, body: &Value) -> Result<Value, GatewayError> {
        let mut url = self.url(&self.protocol.operation(&self.settings));
        if self.settings.api == Api::Gemini && self.settings.stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        let response = self.send(Method::POST, url, Some(body)).await?;
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if is_stream && response.status().is_success() {
            self.read_stream(response).await
        } else {
            self.read_plain(response).await
        }
    }

    fn url(&self, path: &[impl AsRef<str>]) -> Url {
        let mut url = self.settings.base_url.clone();
        url.path_segments_mut().into_iter().for_each(|mut segments| _ = segments.pop_if_empty().extend(path));
        url
    }

    async fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Response, GatewayError> {
        let Settings { api, stream, timeout, key_header, headers, .. } = &self.settings;
        let client = self.client.get_or_init(|| {
            let client = match (timeout, stream) {
                (None, true) => client_for(&url).read_timeout(LONGEST_SILENCE),
                _ => client_for(&url).timeout(timeout.unwrap_or(DEFAULT_TIMEOUT)),
            };
            client.build().map_err(|error| root_cause(&error))
        });
        let client = client.as_ref().map_err(|why| GatewayError::mistaken(format!("has no HTTP client: {why}")))?;
        let mut request = client.request(method, url);
        if let Some(body) = body {
            let mut bytes = Vec::with_capacity(4 << 10);
            serde_json::to_writer(&mut bytes, body).map_err(|error| GatewayError::mistaken(error.to_string()))?;
            request = request.header(CONTENT_TYPE, "application/json").body(bytes);
        }
        if *api == Api::Messages && !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("anthropic-version")) {
            request = request.header("anthropic-version", ANTHROPIC_VERSION);
        }
        request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request = match &self.key {
            Some((_, key)) if AUTHORIZATION == key_header.as_str() => request.bearer_auth(key.expose_secret()),
            Some((_, key)) => request.header(key_header, key.expose_secret()),
            None => request,
        };
        request.send().await.map_err(|error| self.transport_error(error))
    }

    async fn read_plain(&self, mut response: Response) -> Result<Value, GatewayError> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.transport_error(error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(flooded(MAX_REPLY_BYTES));
            }
        }
        let text = String::from_utf8_lossy(&bytes);
        match serde_json::from_str::<Value>(&text).map(|body| self.redactor.redact_value(body)) {
            Ok(body) if response.status().is_success() && !is_error(&body) => Ok(body),
            Err(error) if error.is_eof() && response.status().is_success() => Err(broke_off("its reply ends half-way")),
            parsed => Err(self.refusal(response.status(), response.headers(), &parsed.unwrap_or_default(), &text)),
        }
    }

    async fn read_stream(&self, response: Response) -> Result<Value, GatewayError> {
        let (mut whole, mut unsaid, mut received) = (Value::Null, String::new(), 0);
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(|error| self.transport_error(error))?;
            received += chunk.len();
            if received > MAX_STREAM_BYTES { Err(flooded(MAX_STREAM_BYTES)) } else { Ok(chunk) }
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks));
        let mut ending = Err(broke_off("its stream ended before the answer did"));
        while let Some(event) = events.next().await {
            let data = match event {
                Ok(event) => event.data.unwrap_or_default(),
                Err(sse_stream::Error::Body(cause)) => {
                    ending = Err(cause.downcast().map_or_else(|cause| broke_off(&cause.to_string()), |error| *error));
                    break;
                }
                Err(error) => return Err(broke_off(&format!("its stream cannot be read: {error}"))),
            };
            let event = match data.trim() {
                "" => continue,
                "[DONE]" => {
                    ending = Ok(());
                    break;
                }
                data => {
                    serde_json::from_str(data).map_err(|_| broke_off("its stream has an event that is not JSON"))?
                }
            };
            if is_error(&event) {
                return Err(self.refusal(StatusCode::OK, &HeaderMap::new(), &self.redactor.redact_value(event), &data));
            }
            unsaid += &self.protocol.fold(&mut whole, event);
            self.say(&self.redactor.redact_settled(&mut unsaid));
        }
        if !self.protocol.is_whole(&whole) {
            ending?;
        }
        self.say(&self.redact(&unsaid));
        Ok(self.redactor.redact_value(whole))
    }

    /// Tells watchers of new text.
    fn say(&self, text: &str) {
        if !text.is_empty() {
            (self.observer)(Progress::Saying(text));
        }
    }

    fn refusal(&self, status: StatusCode, headers: &HeaderMap, body: &Value, text: &str) -> GatewayError {
        let key_variable = self.key.as_ref().map(|(variable, _)| variable.as_str());
        // It is redacted before it is shortened, since half a key would not be found.
        Refusal { status, headers, body, text: &self.redact(text), key_variable }.explain()
    }

    fn transport_error(&self, error: reqwest::Error) -> GatewayError {
        let error = error.without_url();
        if error.is_connect() {
            let cause = root_cause(&error);
            GatewayError::passing(format!(
                "cannot be reached: {cause}; is the server running, and is `base_url` right?"
            ))
        } else if error.is_timeout() {
            let Settings { timeout, stream, .. } = self.settings;
            let limit = timeout.unwrap_or(if stream { LONGEST_SILENCE } else { DEFAULT_TIMEOUT });
            GatewayError::passing(format!("did not answer within {limit:?}; its `timeout` can be raised"))
                .of_kind(FailureKind::Timeout)
        } else if error.is_builder() {
            GatewayError::mistaken(
                "cannot be sent its key or its `headers`, which have characters that no header may hold",
            )
        } else {
            broke_off(&root_cause(&error))
        }
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }
}

fn broke_off(why: &str) -> GatewayError {
    GatewayError::passing(format!(
        "broke off: {why}; if that keeps happening, look for a proxy that cuts long requests"
    ))
    .unanswered()
}

fn flooded(most: usize) -> GatewayError {
    GatewayError::mistaken(format!("sent more than {} MiB", most >> 20)).of_kind(FailureKind::Limit).unanswered()
}
