//! Holds the HTTP plumbing that bindings, token requests and MCP servers share.

pub(crate) mod compression;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use mime::Mime;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, Url, retry};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_support::http::{self, LazyClient};
use url::Origin;

use crate::outcome::SizeLimit;
use crate::text::Charset;

/// Redirects can lead to any number of hosts.
const MAX_CLIENTS: usize = 16;

/// A client for each origin, since a client's proxy and certificates depend on it. Each is made on
/// first use.
#[derive(Default)]
pub(crate) struct ClientPool(Mutex<HashMap<Origin, Arc<LazyClient>>>);

impl ClientPool {
    /// Returns the client for a URL's origin. Its responses must be read with [`read_body`].
    pub(crate) async fn get(&self, url: &Url) -> Result<Client, CallError> {
        let entry = self.entry(url.origin());
        let client = entry
            .get(url, |builder| {
                without_decompression(without_retries(builder))
            })
            .await
            .map_err(NotApplied)?;
        Ok(client.clone())
    }

    fn entry(&self, origin: Origin) -> Arc<LazyClient> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if clients.len() >= MAX_CLIENTS && !clients.contains_key(&origin) {
            clients.clear();
        }
        Arc::clone(clients.entry(origin).or_default())
    }
}

/// Makes a client send each request only once. Anything more is its caller's decision.
pub(crate) fn without_retries(builder: ClientBuilder) -> ClientBuilder {
    builder.retry(retry::never())
}

/// Makes a client ask for compressed responses, but leave decompressing them to [`read_body`].
fn without_decompression(builder: ClientBuilder) -> ClientBuilder {
    let mut headers = HeaderMap::new();
    headers.insert(
        ACCEPT_ENCODING,
        HeaderValue::from_static(compression::ACCEPTED),
    );
    builder
        .no_gzip()
        .no_deflate()
        .no_brotli()
        .default_headers(headers)
}

/// Parses the value of the setting `key`. The text may hold a secret, so the error does not quote
/// it.
pub(crate) fn parse_http_url(key: &str, text: &str) -> Result<Url, CallError> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(NotApplied(format!(
            "its `{key}` is not an http or https address"
        ))),
    }
}

pub(crate) fn header_map(pairs: Vec<(String, String)>) -> Result<HeaderMap, CallError> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let invalid = || {
            let message = format!(
                "the header `{name}` contains characters that are not allowed in an HTTP header"
            );
            NotApplied(message)
        };
        let parsed_name = HeaderName::try_from(&name).map_err(|_| invalid())?;
        let parsed_value = HeaderValue::try_from(value).map_err(|_| invalid())?;

        if headers.try_append(parsed_name, parsed_value).is_err() {
            return Err(NotApplied("it has too many headers".to_owned()));
        }
    }
    Ok(headers)
}

pub(crate) fn media_type(headers: &HeaderMap) -> Option<Mime> {
    let content_type = headers.get(CONTENT_TYPE)?;
    parse_media_type(&String::from_utf8_lossy(content_type.as_bytes()))
}

/// Names a response's media type for a message.
pub(crate) fn describe_media_type(media_type: Option<&Mime>) -> &str {
    match media_type {
        Some(media_type) => media_type.essence_str(),
        None => "no `Content-Type`",
    }
}

/// Parses a `Content-Type`, keeping only its charset. The parser refuses white space that HTTP
/// allows around parameters.
pub(crate) fn parse_media_type(content_type: &str) -> Option<Mime> {
    let mut parts = content_type.split(';').map(str::trim);
    let essence = parts.next()?;
    match parts.find(|parameter| parameter.to_ascii_lowercase().starts_with("charset=")) {
        Some(charset) => format!("{essence}; {charset}").parse().ok(),
        None => essence.parse().ok(),
    }
}

/// Reads a body that is no larger than a result may be, and decompresses it.
pub(crate) async fn read_body(response: Response) -> Result<Vec<u8>, CallError> {
    read_body_within(response, SizeLimit::Result).await
}

/// Reads a body and decompresses it. The limit holds both for what arrives and for what it grows
/// to.
pub(crate) async fn read_body_within(
    mut response: Response,
    limit: SizeLimit,
) -> Result<Vec<u8>, CallError> {
    if response.content_length().unwrap_or(0) > limit.bytes() as u64 {
        return Err(limit.exceeded());
    }
    let broke_off = |error| {
        let cause = http::describe_error(error);
        Unknown(format!("the response was cut off: {cause}"))
    };

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broke_off)? {
        if body.len() + chunk.len() > limit.bytes() {
            return Err(limit.exceeded());
        }
        body.extend_from_slice(&chunk);
    }
    let codings = compression::codings(response.headers());
    compression::decompress(body, &codings, limit).await
}

/// Reads the body of a failed response as text. A body that cannot be read counts as empty, since
/// the status stands either way.
pub(crate) async fn read_error_text(response: Response) -> String {
    let charset = declared_charset(response.headers()).unwrap_or_else(Charset::utf8);
    let body = read_body(response).await.unwrap_or_default();
    charset.decode_lossy(&body)
}

fn declared_charset(headers: &HeaderMap) -> Option<Charset> {
    let media_type = media_type(headers)?;
    Charset::named(media_type.get_param(mime::CHARSET)?.as_str())
}
