//! Makes one HTTP request to a provider. Whether or not the response is streamed, the caller gets
//! all of it as JSON, with the secrets redacted.

use std::collections::HashMap;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use futures_util::StreamExt;
use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, HeaderMap};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sse_stream::SseStream;
use stipule_engine::FailureKind;
use stipule_engine::gateway::{DeltaSink, GatewayError};
use stipule_source::json;
use stipule_support::Redactor;
use stipule_support::http::{self, LazyClient};

use crate::error_response::{ErrorResponse, is_error};
use crate::failure::{Cause, RequestFailure, broke_off, too_large};
use crate::files::RequestBody;
use crate::key::KeySource;
use crate::protocol::{ANTHROPIC_VERSION_HEADER, Protocol, anthropic_version};
use crate::settings::{AZURE_DEPLOYMENTS, Api, RemoteSettings};
use crate::surrogates::{SurrogateJoiner, is_utf8_but_for_surrogates};

const MAX_BODY_BYTES: usize = 32 << 20;
/// A stream wraps each token in a hundred bytes or more.
const MAX_STREAM_BYTES: usize = 128 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// A stream without a `timeout` may take as long as it likes, if it is never silent for longer than
/// this.
const STREAM_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// One model's server, with the key and the HTTP client that reach it.
pub(crate) struct Endpoint {
    pub settings: RemoteSettings,
    protocol: &'static dyn Protocol,
    key: Option<KeySource>,
    redactor: Redactor,
    client: LazyClient,
}

/// A request that is complete but for its key.
struct ApiRequest<'a> {
    url: Url,
    /// A request with a body is a POST, and any other is a GET.
    body: Option<&'a RequestBody>,
    /// A streamed answer's text goes here as it arrives.
    deltas: &'a DeltaSink,
}

impl Endpoint {
    /// Makes an endpoint, and adds its secrets to `redactor`.
    pub(crate) fn new(
        mut settings: RemoteSettings,
        protocol: &'static dyn Protocol,
        key: Option<KeySource>,
        redactor: Redactor,
    ) -> Self {
        let path = base_path(&settings, protocol);
        settings.base_url.set_path(&path);

        settings.add_secrets_to(&redactor);
        if let Some(KeySource::Variable { value, .. }) = &key {
            redactor.add_key(value.expose_secret());
        }

        Self {
            settings,
            protocol,
            key,
            redactor,
            client: LazyClient::default(),
        }
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    /// Returns the server's address for a message, without its password and its query.
    pub(crate) fn display_address(&self) -> String {
        let url = &self.settings.base_url;
        let origin = url.origin().ascii_serialization();
        let path = url.path().trim_end_matches('/');
        self.redact(&format!("{origin}{path}"))
    }

    /// Completes an error's sentence by putting the server's address in front, and redacts it.
    pub(crate) fn prefix_address(&self, mut error: GatewayError) -> GatewayError {
        error.message = format!("{} {}", self.display_address(), self.redact(&error.message));
        error.advice = error.advice.map(|advice| self.redact(&advice));
        error
    }

    /// Sends a GET for a path below `base_url`.
    pub(crate) async fn get(&self, path: &[&str]) -> Result<Value, RequestFailure> {
        let mut url = self.url(path);
        // Azure lists the models of a resource, and not of a deployment.
        if let Some((resource, _)) = self.settings.base_url.path().split_once(AZURE_DEPLOYMENTS) {
            url.set_path(&format!("{resource}/openai/models"));
        }

        let request = ApiRequest {
            url,
            body: None,
            deltas: &DeltaSink::default(),
        };
        self.exchange(&request).await
    }

    /// Sends a POST to a path below `base_url`.
    pub(crate) async fn post(&self, path: &[&str], body: &Value) -> Result<Value, RequestFailure> {
        let request = ApiRequest {
            url: self.url(path),
            body: Some(&RequestBody::new(body, &HashMap::new())?),
            deltas: &DeltaSink::default(),
        };
        self.exchange(&request).await
    }

    /// Asks the model for a turn. If the answer is streamed, its text also goes to `deltas`.
    pub(crate) async fn generate(
        &self,
        body: &RequestBody,
        deltas: &DeltaSink,
    ) -> Result<Value, RequestFailure> {
        let mut url = self.url(&self.protocol.operation_path(&self.settings));
        if self.settings.api == Api::Gemini && self.settings.stream {
            url.query_pairs_mut().append_pair("alt", "sse");
        }

        let request = ApiRequest {
            url,
            body: Some(body),
            deltas,
        };
        self.exchange(&request).await
    }

    fn url(&self, path: &[impl AsRef<str>]) -> Url {
        let mut url = self.settings.base_url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }

    /// Sends a request and reads its response.
    ///
    /// A key from a program may have expired, so a request that is rejected for it is sent once
    /// more with a new one.
    async fn exchange(&self, request: &ApiRequest<'_>) -> Result<Value, RequestFailure> {
        let command = match &self.key {
            Some(KeySource::Command(command)) => command,
            Some(KeySource::Variable { value, .. }) => {
                return self.exchange_once(request, Some(value)).await;
            }
            None => return self.exchange_once(request, None).await,
        };

        let issued = command.current(&self.redactor).await?;
        let failure = match self.exchange_once(request, Some(&issued.key)).await {
            Err(failure) if matches!(failure.cause, Cause::Key) => failure,
            other => return other,
        };

        let renewed = command.renew(&issued, &self.redactor).await?;
        if renewed.key.expose_secret() == issued.key.expose_secret() {
            return Err(failure);
        }
        self.exchange_once(request, Some(&renewed.key)).await
    }

    async fn exchange_once(
        &self,
        request: &ApiRequest<'_>,
        key: Option<&SecretString>,
    ) -> Result<Value, RequestFailure> {
        let client = self.client().await?;
        let builder = self.add_headers(request.builder(client), key);
        let response = http::send(builder)
            .await
            .map_err(|error| self.transport_error(error))?;

        if response.status().is_success() && is_event_stream(response.headers()) {
            self.read_stream(response, request.deltas).await
        } else {
            self.read_body(response).await
        }
    }

    async fn client(&self) -> Result<&Client, GatewayError> {
        self.client
            .get(&self.settings.base_url, |builder| self.set_timeout(builder))
            .await
            .map_err(|cause| GatewayError::mistaken(format!("has no HTTP client: {cause}")))
    }

    fn set_timeout(&self, builder: ClientBuilder) -> ClientBuilder {
        if self.settings.stream && self.settings.timeout.is_none() {
            builder.read_timeout(self.timeout())
        } else {
            builder.timeout(self.timeout())
        }
    }

    fn timeout(&self) -> Duration {
        match self.settings.timeout {
            Some(timeout) => timeout,
            None if self.settings.stream => STREAM_IDLE_TIMEOUT,
            None => DEFAULT_TIMEOUT,
        }
    }

    fn add_headers(
        &self,
        mut builder: RequestBuilder,
        key: Option<&SecretString>,
    ) -> RequestBuilder {
        let settings = &self.settings;

        // A proxy that compresses a stream holds its events back until it has a block's worth.
        if settings.stream && !settings.has_header(ACCEPT_ENCODING.as_str()) {
            builder = builder.header(ACCEPT_ENCODING, "identity");
        }
        if settings.api == Api::Messages
            && !settings.is_vertex()
            && !settings.has_header(ANTHROPIC_VERSION_HEADER)
        {
            builder = builder.header(ANTHROPIC_VERSION_HEADER, anthropic_version(settings));
        }
        for (name, value) in &settings.headers {
            builder = builder.header(name, value);
        }

        let Some(key) = key else {
            return builder;
        };
        if AUTHORIZATION == settings.key_header.as_str() {
            builder.bearer_auth(key.expose_secret())
        } else {
            builder.header(&settings.key_header, key.expose_secret())
        }
    }

    /// Reads a response that is not a stream.
    async fn read_body(&self, mut response: Response) -> Result<Value, RequestFailure> {
        let bytes = self.read_bytes(&mut response).await?;
        let status = response.status();
        let headers = response.headers();

        let declared = declared_charset(headers).unwrap_or(UTF_8);
        let (text, charset, is_malformed) = declared.decode(&bytes);

        let Ok(body) = json::parse(&text) else {
            if status.is_success() && is_truncated_json(&text) {
                return Err(broke_off("its reply is incomplete").into());
            }
            return Err(self.explain_error(status, headers, &Value::Null, &text));
        };
        let body = self.redactor.redact_value(body);
        if !status.is_success() || is_error(&body) {
            return Err(self.explain_error(status, headers, &body, &text));
        }

        if is_malformed && !(charset == UTF_8 && is_utf8_but_for_surrogates(&bytes)) {
            let message = format!(
                "sent a reply that is not {} text; its `Content-Type` must name its charset",
                charset.name()
            );
            return Err(GatewayError::passing(message).unanswered().into());
        }
        Ok(body)
    }

    async fn read_bytes(&self, response: &mut Response) -> Result<Vec<u8>, GatewayError> {
        let mut bytes = Vec::new();
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) => bytes.extend_from_slice(&chunk),
                Ok(None) => return Ok(bytes),
                Err(error) => return Err(self.transport_error(error)),
            }
            if bytes.len() > MAX_BODY_BYTES {
                return Err(too_large(MAX_BODY_BYTES));
            }
        }
    }

    /// Folds a stream of events into the body that a plain request would have got.
    async fn read_stream(
        &self,
        response: Response,
        deltas: &DeltaSink,
    ) -> Result<Value, RequestFailure> {
        let mut received = 0;
        let chunks = response.bytes_stream().map(|chunk| {
            let chunk = chunk.map_err(|error| self.transport_error(error))?;
            received += chunk.len();
            if received > MAX_STREAM_BYTES {
                return Err(too_large(MAX_STREAM_BYTES));
            }
            Ok(chunk)
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks));

        let mut body = Value::Null;
        let mut joiner = SurrogateJoiner::default();
        // Text waits here for as long as it could be the start of a secret.
        let mut pending_text = String::new();

        let interruption = loop {
            let data = match events.next().await {
                Some(Ok(event)) => event.data.unwrap_or_default(),
                Some(Err(sse_stream::Error::Body(cause))) => match cause.downcast::<GatewayError>()
                {
                    Ok(error) => break Some(*error),
                    Err(cause) => break Some(broke_off(&cause.to_string())),
                },
                Some(Err(error)) => {
                    return Err(broke_off(&format!("its stream cannot be read: {error}")).into());
                }
                None => break Some(broke_off("its stream ended before the answer did")),
            };
            match data.trim() {
                "" => continue,
                "[DONE]" => break None,
                _ => {}
            }

            for data in joiner.push(data) {
                pending_text += &self.fold_event(&mut body, &data)?;
            }
            deltas.send(&self.redactor.redact_settled(&mut pending_text));
        };
        if let Some(data) = joiner.finish() {
            pending_text += &self.fold_event(&mut body, &data)?;
        }

        // It does not matter how the stream ends once the whole answer is there.
        if let Some(error) = interruption
            && !self.protocol.is_finished(&body)
        {
            return Err(error.into());
        }
        deltas.send(&self.redact(&pending_text));
        Ok(self.redactor.redact_value(body))
    }

    /// Adds an event to the body so far, and returns the answer's new text.
    fn fold_event(&self, body: &mut Value, data: &str) -> Result<String, RequestFailure> {
        let Ok(event) = json::parse(data) else {
            return Err(broke_off("its stream has an event that is not JSON").into());
        };
        if is_error(&event) {
            let event = self.redactor.redact_value(event);
            return Err(self.explain_error(StatusCode::OK, &HeaderMap::new(), &event, data));
        }
        Ok(self.protocol.fold_event(body, event))
    }

    fn explain_error(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: &Value,
        text: &str,
    ) -> RequestFailure {
        let key_origin = self.key_origin();
        // The text is redacted before it is shortened, since half a key would not be found.
        let text = self.redact(text);

        let response = ErrorResponse {
            status,
            headers,
            body,
            text: &text,
            key_origin: key_origin.as_deref(),
        };
        response.explain()
    }

    /// Says where the key comes from, in words that follow "the key".
    fn key_origin(&self) -> Option<String> {
        match &self.key {
            Some(KeySource::Variable { name, .. }) => Some(format!("in `{name}`")),
            Some(KeySource::Command(_)) => Some("that `api_key_command` prints".to_owned()),
            None if self.settings.has_header(&self.settings.key_header) => {
                Some("in `headers`".to_owned())
            }
            None => None,
        }
    }

    fn transport_error(&self, error: reqwest::Error) -> GatewayError {
        if error.is_connect() {
            let cause = http::describe_error(error);
            GatewayError::passing(format!("cannot be reached: {cause}"))
                .with_advice("is the server running, and is `base_url` right?")
        } else if error.is_timeout() {
            let limit = self.timeout();
            GatewayError::passing(format!("did not answer within {limit:?}"))
                .with_advice("raise the model's `timeout` if it needs longer")
                .with_kind(FailureKind::Timeout)
        } else if error.is_builder() {
            GatewayError::mistaken(
                "was not called, because the API key or `headers` contain characters that are not \
                 allowed in an HTTP header",
            )
        } else {
            broke_off(&http::describe_error(error))
        }
    }
}

impl ApiRequest<'_> {
    fn builder(&self, client: &Client) -> RequestBuilder {
        let url = self.url.clone();
        match self.body {
            Some(body) => body.add_to(client.post(url)),
            None => client.get(url),
        }
    }
}

/// Returns the path that operations are added to.
fn base_path(settings: &RemoteSettings, protocol: &dyn Protocol) -> String {
    let path = settings.base_url.path().trim_end_matches('/');

    if settings.is_vertex() {
        let (location, _) = path.split_once("/publishers/").unwrap_or((path, ""));
        let publisher = if settings.api == Api::Messages {
            "anthropic"
        } else {
            "google"
        };
        return format!("{location}/publishers/{publisher}");
    }

    // People paste the address of the operation for that of the API.
    let operation = format!("/{}", protocol.operation_path(settings).join("/"));
    path.trim_end_matches(&operation).to_owned()
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

fn declared_charset(headers: &HeaderMap) -> Option<&'static Encoding> {
    let content_type = headers.get(CONTENT_TYPE)?.to_str().ok()?;
    let media_type: mime::Mime = content_type.parse().ok()?;
    let label = media_type.get_param(mime::CHARSET)?;
    Encoding::for_label_no_replacement(label.as_str().as_bytes())
}

fn is_truncated_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof())
}
