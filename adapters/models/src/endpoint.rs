//! One exchange with a provider, streamed or not. Either way it gives the whole reply, without the
//! key.

use std::sync::OnceLock;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use futures_util::StreamExt;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, Response, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sse_stream::SseStream;
use stipule_contracts::json;
use stipule_engine::gateway::GatewayError;
use stipule_engine::{FailureKind, Observer, Progress};
use stipule_redaction::Redactor;

use crate::client::{client_for, root_cause};
use crate::protocol::{self, Protocol};
use crate::refusal::{Cause, Failure, Refusal, is_error};
use crate::settings::DEPLOYMENTS;
use crate::surrogates::{Rejoiner, is_utf8_but_for_surrogates};
use crate::{Api, Key, Settings};

const MAX_REPLY_BYTES: usize = 32 << 20;
/// A stream wraps each token in a hundred bytes or more.
const MAX_STREAM_BYTES: usize = 128 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// A stream without a `timeout` may take as long as it likes, if it is never silent for longer than
/// this.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

pub(crate) struct Endpoint {
    pub settings: Settings,
    protocol: &'static dyn Protocol,
    key: Option<Key>,
    redactor: Redactor,
    observer: Observer,
    client: OnceLock<Result<Client, String>>,
}

impl Endpoint {
    pub(crate) fn new(
        mut settings: Settings,
        protocol: &'static dyn Protocol,
        key: Option<Key>,
        redactor: Redactor,
        observer: Observer,
    ) -> Self {
        let path = base_path(&settings, protocol);
        settings.base_url.set_path(&path);

        settings.add_secrets_to(&redactor);
        if let Some(Key::Variable { value, .. }) = &key {
            redactor.add_key(value.expose_secret());
        }

        Self {
            settings,
            protocol,
            key,
            redactor,
            observer,
            client: OnceLock::new(),
        }
    }

    /// Neither a password nor a query of the address is shown.
    pub(crate) fn place(&self) -> String {
        let url = &self.settings.base_url;
        self.redact(&format!(
            "{}{}",
            url.origin().ascii_serialization(),
            url.path().trim_end_matches('/')
        ))
    }

    /// Makes a sentence of an error, which here is only what follows the address.
    pub(crate) fn locate(&self, error: GatewayError) -> GatewayError {
        GatewayError {
            message: format!("{} {}", self.place(), self.redact(&error.message)),
            ..error
        }
    }

    pub(crate) async fn get(&self, path: &[&str]) -> Result<Value, Failure> {
        let mut url = self.url(path);
        // Azure lists the models of a resource, and not of a deployment.
        if let Some((resource, _)) = self.settings.base_url.path().split_once(DEPLOYMENTS) {
            url.set_path(&format!("{resource}/openai/models"));
        }
        self.exchange(&url, None).await
    }

    pub(crate) async fn post(&self, path: &[&str], body: &Value) -> Result<Value, Failure> {
        self.exchange(&self.url(path), Some(body)).await
    }

    /// Asks the model for a turn.
    pub(crate) async fn ask(&self, body: &Value) -> Result<Value, Failure> {
        let mut url = self.url(&self.protocol.operation(&self.settings));
        if self.settings.api == Api::Gemini && self.settings.stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        self.exchange(&url, Some(body)).await
    }

    fn url(&self, path: &[impl AsRef<str>]) -> Url {
        let mut url = self.settings.base_url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    /// A key from a program may have expired, so a request that is refused for it is sent once more
    /// with a new one.
    async fn exchange(&self, url: &Url, body: Option<&Value>) -> Result<Value, Failure> {
        let command = match &self.key {
            Some(Key::Command(command)) => command,
            Some(Key::Variable { value, .. }) => {
                return self.exchange_with(Some(value), url, body).await;
            }
            None => return self.exchange_with(None, url, body).await,
        };

        let issued = command.current(&self.redactor).await?;
        let failure = match self.exchange_with(Some(&issued.key), url, body).await {
            Err(failure) if matches!(failure.cause, Cause::Key) => failure,
            other => return other,
        };

        let renewed = command.renew(&issued, &self.redactor).await?;
        if renewed.key.expose_secret() == issued.key.expose_secret() {
            return Err(failure);
        }
        self.exchange_with(Some(&renewed.key), url, body).await
    }

    async fn exchange_with(
        &self,
        key: Option<&SecretString>,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<Value, Failure> {
        let response = self.send(key, url, body).await?;

        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if is_stream && response.status().is_success() {
            self.read_stream(response).await
        } else {
            self.read_plain(response).await
        }
    }

    fn client(&self) -> Result<&Client, GatewayError> {
        let client = self.client.get_or_init(|| {
            let builder = client_for(&self.settings.base_url);
            let builder = match self.settings.timeout {
                None if self.settings.stream => builder.read_timeout(LONGEST_SILENCE),
                timeout => builder.timeout(timeout.unwrap_or(DEFAULT_TIMEOUT)),
            };
            builder.build().map_err(|error| root_cause(&error))
        });
        client
            .as_ref()
            .map_err(|why| GatewayError::mistaken(format!("has no HTTP client: {why}")))
    }

    async fn send(
        &self,
        key: Option<&SecretString>,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<Response, GatewayError> {
        let settings = &self.settings;
        let client = self.client()?;

        let mut request = match body {
            Some(body) => {
                let mut bytes = Vec::with_capacity(4 << 10);
                serde_json::to_writer(&mut bytes, body)
                    .map_err(|error| GatewayError::mistaken(error.to_string()))?;
                client
                    .post(url.clone())
                    .header(CONTENT_TYPE, "application/json")
                    .body(bytes)
            }
            None => client.get(url.clone()),
        };

        // A proxy that compresses a stream holds its events back until it has a block's worth.
        if settings.stream && !settings.has_header(ACCEPT_ENCODING.as_str()) {
            request = request.header(ACCEPT_ENCODING, "identity");
        }
        if settings.api == Api::Messages
            && !settings.is_vertex()
            && !settings.has_header(protocol::VERSION_HEADER)
        {
            request = request.header(
                protocol::VERSION_HEADER,
                protocol::anthropic_version(settings),
            );
        }
        for (name, value) in &settings.headers {
            request = request.header(name, value);
        }
        if let Some(key) = key {
            request = if AUTHORIZATION == settings.key_header.as_str() {
                request.bearer_auth(key.expose_secret())
            } else {
                request.header(&settings.key_header, key.expose_secret())
            };
        }

        request
            .send()
            .await
            .map_err(|error| self.transport_error(error))
    }

    async fn read_plain(&self, mut response: Response) -> Result<Value, Failure> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| self.transport_error(error))?
        {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_REPLY_BYTES {
                return Err(flooded(MAX_REPLY_BYTES).into());
            }
        }

        let (text, charset, is_malformed) = declared_charset(response.headers())
            .unwrap_or(UTF_8)
            .decode(&bytes);
        let is_success = response.status().is_success();
        let body = match json::parse(&text) {
            Ok(body) => self.redactor.redact_value(body),
            Err(_) if is_success && ends_early(&text) => {
                return Err(broke_off("its reply ends half-way").into());
            }
            Err(_) => {
                return Err(self.refusal(
                    response.status(),
                    response.headers(),
                    &Value::Null,
                    &text,
                ));
            }
        };
        if !is_success || is_error(&body) {
            return Err(self.refusal(response.status(), response.headers(), &body, &text));
        }
        if is_malformed && !(charset == UTF_8 && is_utf8_but_for_surrogates(&bytes)) {
            let why = format!(
                "sent a reply that is not {} text; its `Content-Type` must name its charset",
                charset.name()
            );
            return Err(GatewayError::passing(why).unanswered().into());
        }
        Ok(body)
    }

    async fn read_stream(&self, response: Response) -> Result<Value, Failure> {
        let mut received = 0;
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(|error| self.transport_error(error))?;
            received += chunk.len();
            if received > MAX_STREAM_BYTES {
                Err(flooded(MAX_STREAM_BYTES))
            } else {
                Ok(chunk)
            }
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks));

        let mut whole = Value::Null;
        let mut unsaid = String::new();
        let mut rejoiner = Rejoiner::default();
        let mut ending = Err(broke_off("its stream ended before the answer did"));
        while let Some(event) = events.next().await {
            let data = match event {
                Ok(event) => event.data.unwrap_or_default(),
                Err(sse_stream::Error::Body(cause)) => {
                    ending = Err(cause
                        .downcast()
                        .map_or_else(|cause| broke_off(&cause.to_string()), |error| *error));
                    break;
                }
                Err(error) => {
                    return Err(broke_off(&format!("its stream cannot be read: {error}")).into());
                }
            };
            match data.trim() {
                "" => continue,
                "[DONE]" => {
                    ending = Ok(());
                    break;
                }
                _ => {}
            }

            for data in rejoiner.push(data) {
                unsaid += &self.fold(&mut whole, &data)?;
            }
            self.say(&self.redactor.redact_settled(&mut unsaid));
        }
        if let Some(data) = rejoiner.finish() {
            unsaid += &self.fold(&mut whole, &data)?;
        }

        if !self.protocol.is_whole(&whole) {
            ending?;
        }
        self.say(&self.redact(&unsaid));
        Ok(self.redactor.redact_value(whole))
    }

    /// Adds an event to the reply so far, and returns the answer's new text.
    fn fold(&self, whole: &mut Value, data: &str) -> Result<String, Failure> {
        let event =
            json::parse(data).map_err(|_| broke_off("its stream has an event that is not JSON"))?;
        if is_error(&event) {
            return Err(self.refusal(
                StatusCode::OK,
                &HeaderMap::new(),
                &self.redactor.redact_value(event),
                data,
            ));
        }
        Ok(self.protocol.fold(whole, event))
    }

    /// Tells watchers of new text.
    fn say(&self, text: &str) {
        if !text.is_empty() {
            (self.observer)(Progress::Saying(text));
        }
    }

    fn refusal(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &Value,
        text: &str,
    ) -> Failure {
        let key_origin = match &self.key {
            Some(Key::Variable { name, .. }) => Some(format!("in `{name}`")),
            Some(Key::Command(_)) => Some("that `api_key_command` prints".to_owned()),
            None if self.settings.has_header(&self.settings.key_header) => {
                Some("in `headers`".to_owned())
            }
            None => None,
        };
        // It is redacted before it is shortened, since half a key would not be found.
        Refusal {
            status,
            headers,
            body,
            text: &self.redact(text),
            key_origin: key_origin.as_deref(),
        }
        .explain()
    }

    fn transport_error(&self, error: reqwest::Error) -> GatewayError {
        let error = error.without_url();
        if error.is_connect() {
            let cause = root_cause(&error);
            GatewayError::passing(format!(
                "cannot be reached: {cause}; is the server running, and is `base_url` right?"
            ))
        } else if error.is_timeout() {
            let Settings {
                timeout, stream, ..
            } = self.settings;
            let limit = timeout.unwrap_or(if stream {
                LONGEST_SILENCE
            } else {
                DEFAULT_TIMEOUT
            });
            GatewayError::passing(format!(
                "did not answer within {limit:?}; its `timeout` can be raised"
            ))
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

/// Returns the path that operations are added to.
fn base_path(settings: &Settings, protocol: &dyn Protocol) -> String {
    let path = settings.base_url.path().trim_end_matches('/');

    if settings.is_vertex() {
        let location = path
            .split_once("/publishers/")
            .map_or(path, |(location, _)| location);
        let publisher = if settings.api == Api::Messages {
            "anthropic"
        } else {
            "google"
        };
        return format!("{location}/publishers/{publisher}");
    }

    // People paste the address of the operation for that of the API.
    let operation = format!("/{}", protocol.operation(settings).join("/"));
    path.trim_end_matches(&operation).to_owned()
}

fn declared_charset(headers: &HeaderMap) -> Option<&'static Encoding> {
    let media_type: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    Encoding::for_label_no_replacement(media_type.get_param(mime::CHARSET)?.as_str().as_bytes())
}

fn ends_early(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof())
}

fn broke_off(why: &str) -> GatewayError {
    GatewayError::passing(format!(
        "broke off: {why}; if that keeps happening, look for a proxy that cuts long requests"
    ))
    .unanswered()
}

fn flooded(most: usize) -> GatewayError {
    GatewayError::mistaken(format!("sent more than {} MiB", most >> 20))
        .of_kind(FailureKind::Limit)
        .unanswered()
}
