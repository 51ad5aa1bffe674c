//! A capability behind an HTTP request.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, Response, Url, redirect, retry};
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_models::{client_for, root_cause};
use stipule_plan::expression::{Expression, Formula};

use crate::environment::{percent_encoded, percent_encoded_path};
use crate::outcome::{failure, is_refusal};
use crate::{Environment, HarmlessFailures, MAX_RESULT_BYTES, flooded};

const MOST_REDIRECTS: usize = 5;

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: &'static str,
    pub url: Expression,
    pub query: Option<Formula>,
    pub headers: Option<Formula>,
    pub body: Option<Formula>,
}

pub struct Http {
    request: HttpRequest,
    harmless: HarmlessFailures,
    environment: Arc<Environment>,
    client: OnceLock<Result<Client, String>>,
}

impl Http {
    pub fn new(request: HttpRequest, harmless: HarmlessFailures, environment: &Arc<Environment>) -> Self {
        Self { request, harmless, environment: Arc::clone(environment), client: OnceLock::new() }
    }

    /// An argument stays inside its path segment or query value, and never chooses the host.
    fn url(&self, args: &Value) -> Result<Url, CallError> {
        let mut text = String::new();
        for piece in self.environment.pieces(&self.request.url, args)? {
            let (part, is_past_host) = (
                json::to_text(&piece.value),
                text.split_once("://").is_some_and(|(_, rest)| rest.contains(['/', '?'])),
            );
            match piece.has_args {
                // Left to the URL parser, a secret could be cut at `#`.
                false if piece.has_secrets && is_past_host => text += &percent_encoded_path(&part),
                false => text += &part,
                true if !is_past_host => {
                    return Err(NotApplied("an argument cannot stand before the path of its `url`".to_owned()));
                }
                true if piece.value.is_null() || (part.is_empty() && !text.contains('?')) => {
                    return Err(NotApplied("an argument that its `url` needs is missing or empty".to_owned()));
                }
                true => text += &percent_encoded(&part),
            }
        }
        if text.split(['?', '#']).next().unwrap_or_default().split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(NotApplied("a part of its `url` would be `.` or `..`".to_owned()));
        }
        let mut url = web_address(&text)?;
        for (name, value) in self.environment.pairs(self.request.query.as_ref(), args)? {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        Ok(url)
    }

    async fn read(&self, mut response: Response) -> Result<Value, CallError> {
        let (status, mut bytes) = (response.status(), Vec::new());
        let is_plain_text =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|error| Unknown(format!("its answer broke off: {}", root_cause(&error.without_url()))))?
        {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_RESULT_BYTES {
                return Err(flooded());
            }
        }
        if !status.is_success() {
            let message = format!("the server answered {status}: {}", self.environment.quote(&bytes));
            return Err(failure(is_refusal(status) || self.harmless.has_status(status), message));
        }
        let text = String::from_utf8_lossy(&bytes);
        match json::parse(text.trim_start_matches('\u{feff}')) {
            Ok(result) => Ok(result),
            Err(_) if text.trim().is_empty() => Ok(Value::Null),
            Err(_) if is_plain_text => Ok(text.into()),
            Err(error) => Err(Unknown(format!("its answer is not JSON ({error}): {}", self.environment.quote(&bytes)))),
        }
    }
}

#[async_trait]
impl Capability for Http {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let Envelope { idempotency_key, traceparent } = envelope;
        let (url, HttpRequest { method, headers, body, .. }) = (self.url(args)?, &self.request);
        let client = self.client.get_or_init(|| {
            let builder = if idempotency_key.is_some() { client_for_writes(&url) } else { client_for_reads(&url) };
            builder.build().map_err(|error| root_cause(&error))
        });
        let mut pairs = self.environment.pairs(headers.as_ref(), args)?;
        pairs.extend(idempotency_key.map(|key| ("Idempotency-Key".to_owned(), key.chars().map(header_safe).collect())));
        pairs.extend(traceparent.map(|parent| ("traceparent".to_owned(), parent.to_owned())));
        let mut headers = header_map(pairs)?;
        let body = match body {
            Some(body) => Some(self.environment.evaluate(body, args)?),
            None => matches!(*method, "POST" | "PUT" | "PATCH").then(|| args.clone()),
        };
        let method = Method::from_bytes(method.as_bytes()).map_err(|error| NotApplied(error.to_string()))?;
        let mut request = client.as_ref().map_err(|why| NotApplied(why.clone()))?.request(method, url);
        if let Some(body) = body {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
            request = request.body(body.to_string());
        }
        let response = request.headers(headers).send().await.map_err(|error| {
            match (error.is_connect() || error.is_builder(), error.without_url()) {
                (true, error) => NotApplied(format!("the server cannot be reached: {}", root_cause(&error))),
                (false, error) => Unknown(format!("the connection was lost: {}", root_cause(&error))),
            }
        })?;
        self.read(response).await
    }
}

/// It follows no redirect, and leaves every sending to the runtime, which records it.
pub(crate) fn client_for_writes(url: &Url) -> ClientBuilder {
    client_for(url).retry(retry::never())
}

/// Headers may hold secrets, so even a read is redirected only within its origin.
fn client_for_reads(url: &Url) -> ClientBuilder {
    let origin = url.origin();
    client_for(url).redirect(redirect::Policy::custom(move |next| {
        if next.url().origin() == origin && next.previous().len() <= MOST_REDIRECTS {
            next.follow()
        } else {
            next.stop()
        }
    }))
}

fn header_safe(c: char) -> String {
    if c.is_ascii_graphic() && c != '%' { c.to_string() } else { percent_encoded(&c.to_string()) }
}

/// The text may hold a secret, so the error does not quote it.
pub(crate) fn web_address(text: &str) -> Result<Url, CallError> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| NotApplied("its `url` is not an http or https address".to_owned()))
}

pub(crate) fn header_map(pairs: Vec<(String, String)>) -> Result<HeaderMap, CallError> {
    let header = |(name, value): (String, String)| {
        let parsed = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        parsed.ok_or_else(|| NotApplied(format!("the header `{name}` has characters that no header may hold")))
    };
    pairs.into_iter().map(header).collect()
}
