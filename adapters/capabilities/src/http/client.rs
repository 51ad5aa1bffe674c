//! The plumbing that HTTP bindings, token requests and MCP servers share.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use mime::Mime;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, Url, redirect, retry};
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_models::{client_for, root_cause};
use url::Origin;

use super::compression;
use crate::{Charset, MAX_RESULT_BYTES, flooded};

/// Redirects can lead to any number of hosts.
const MOST_CLIENTS: usize = 16;

/// A client for each origin, since a client's proxy and certificates depend on it. Each is made on
/// first use.
#[derive(Default)]
pub(crate) struct Clients(Mutex<HashMap<Origin, Client>>);

impl Clients {
    pub(crate) fn for_url(&self, url: &Url) -> Result<Client, CallError> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&url.origin()) {
            return Ok(client.clone());
        }

        // `read_body` decompresses the answers.
        let headers = HeaderMap::from_iter([(
            ACCEPT_ENCODING,
            HeaderValue::from_static(compression::ACCEPTED),
        )]);
        let builder = client_builder(url)
            .no_gzip()
            .no_deflate()
            .no_brotli()
            .default_headers(headers);
        let client = builder
            .build()
            .map_err(|error| NotApplied(root_cause(&error)))?;
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        clients.insert(url.origin(), client.clone());
        Ok(client)
    }
}

/// The client sends each request once and to one address. Anything more is its caller's decision.
pub(crate) fn client_builder(url: &Url) -> ClientBuilder {
    client_for(url)
        .redirect(redirect::Policy::none())
        .retry(retry::never())
}

/// Parses the value of the setting `key`. The text may hold a secret, so the error does not quote
/// it.
pub(crate) fn web_address(key: &str, text: &str) -> Result<Url, CallError> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| NotApplied(format!("its `{key}` is not an http or https address")))
}

pub(crate) fn header_map(pairs: Vec<(String, String)>) -> Result<HeaderMap, CallError> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let (Ok(parsed_name), Ok(parsed_value)) =
            (HeaderName::try_from(&name), HeaderValue::try_from(value))
        else {
            return Err(NotApplied(format!(
                "the header `{name}` has characters that no header may hold"
            )));
        };
        if headers.try_append(parsed_name, parsed_value).is_err() {
            return Err(NotApplied("it has too many headers".to_owned()));
        }
    }
    Ok(headers)
}

pub(crate) fn media_type(headers: &HeaderMap) -> Option<Mime> {
    parse_media_type(&String::from_utf8_lossy(
        headers.get(CONTENT_TYPE)?.as_bytes(),
    ))
}

/// Parses a `Content-Type`, keeping only its charset. The parser refuses white space that HTTP
/// allows around parameters.
pub(super) fn parse_media_type(content_type: &str) -> Option<Mime> {
    let mut parts = content_type.split(';').map(str::trim);
    let essence = parts.next()?;
    match parts.find(|parameter| parameter.to_ascii_lowercase().starts_with("charset=")) {
        Some(charset) => format!("{essence}; {charset}").parse().ok(),
        None => essence.parse().ok(),
    }
}

/// Reads a body and decompresses it. The limit holds both for what arrives and for what it grows
/// to.
pub(crate) async fn read_body(mut response: Response) -> Result<Vec<u8>, CallError> {
    let broken = |error: reqwest::Error| {
        Unknown(format!(
            "its answer broke off: {}",
            root_cause(&error.without_url())
        ))
    };

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_RESULT_BYTES {
            return Err(flooded());
        }
        body.extend_from_slice(&chunk);
    }
    let codings = compression::codings(response.headers());
    compression::decompress(body, &codings).await
}

/// Reads the words of a failure. Its status stands even if they cannot be read.
pub(crate) async fn error_text(response: Response) -> String {
    let named = media_type(response.headers())
        .and_then(|kind| Charset::named(kind.get_param(mime::CHARSET)?.as_str()));
    let body = read_body(response).await.unwrap_or_default();
    named.unwrap_or_else(Charset::utf8).decode_lossy(&body)
}
