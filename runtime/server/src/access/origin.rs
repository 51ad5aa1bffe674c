//! Refusing the requests that another site makes a browser send.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, header};

use super::Exposure;
use crate::error::ApiError;
use crate::options::Options;

/// Fails unless the request's `Host` is a name of this server, and its `Origin` is this server.
pub(crate) fn check_origin(
    headers: &HeaderMap,
    options: &Options,
    exposure: Exposure,
) -> Result<(), ApiError> {
    let host = header_text(headers, &header::HOST);
    if let Some(host) = &host
        && !is_own_host(host, options, exposure)
        && !is_allowed_host(host, options)
    {
        let message = format!("this server does not accept requests for the host `{host}`");
        return Err(ApiError::forbidden(message)
            .with_help("to allow that host name, start the server with `--allow-host NAME`"));
    }

    let Some(origin) = header_text(headers, &header::ORIGIN) else {
        return Ok(());
    };
    if let Some((_scheme, authority)) = origin.split_once("://")
        && (Some(authority) == host.as_deref() || is_allowed_host(authority, options))
    {
        return Ok(());
    }
    Err(ApiError::forbidden(format!(
        "pages from `{origin}` may not call this server"
    )))
}

/// Another site can point a name of its own at this address, but it cannot be served from a bare
/// address of ours.
fn is_own_host(authority: &str, options: &Options, exposure: Exposure) -> bool {
    let name = host_name(authority);
    match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback() || exposure == Exposure::Network,
        Err(_) => {
            name.eq_ignore_ascii_case("localhost") || name.eq_ignore_ascii_case(&options.host)
        }
    }
}

fn is_allowed_host(authority: &str, options: &Options) -> bool {
    let name = host_name(authority);
    options
        .allowed_hosts
        .iter()
        .any(|allowed| host_name(allowed).eq_ignore_ascii_case(&name))
}

/// Returns the host of `HOST[:PORT]`, or empty text if that is malformed.
fn host_name(authority: &str) -> String {
    match authority.parse::<Authority>() {
        Ok(authority) => authority.host().to_owned(),
        Err(_) => String::new(),
    }
}

fn header_text(headers: &HeaderMap, name: &HeaderName) -> Option<String> {
    let value = headers.get(name)?;
    Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
}
