//! Decides where a read may be redirected, and what it takes along.

use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Method, Request, Response, StatusCode, Url};
use stipule_support::Redactor;
use url::Host;

/// Each login page or proxy that passes an address on in `?next=` encodes it once more.
const MAX_NESTINGS: usize = 8;

pub(super) fn is_redirect(response: &Response) -> bool {
    matches!(response.status().as_u16(), 301 | 302 | 303 | 307 | 308)
        && response.headers().contains_key(LOCATION)
}

/// Returns the request that a redirect asks for, or why it is not made.
///
/// A signed URL is a credential, so no error names more than its origin.
pub(super) fn follow(
    mut request: Request,
    response: &Response,
    redactor: &Redactor,
) -> Result<Request, String> {
    let not_an_address = || "the redirect's `Location` is not a valid URL".to_owned();
    let location = location(response).ok_or_else(not_an_address)?;
    let target = request.url().join(location).map_err(|_| not_an_address())?;
    check_target(request.url(), &target)?;

    if becomes_get(request.method(), response.status()) {
        *request.method_mut() = Method::GET;
        *request.body_mut() = None;
        request.headers_mut().remove(CONTENT_TYPE);
        request.headers_mut().remove(CONTENT_LENGTH);
    }

    if target.origin() != request.url().origin() {
        check_nothing_leaks(&request, location, &target, redactor)?;
        request.headers_mut().clear();
    }

    *request.url_mut() = target;
    Ok(request)
}

fn location(response: &Response) -> Option<&str> {
    let header = response.headers().get(LOCATION)?;
    str::from_utf8(header.as_bytes()).ok()
}

fn becomes_get(method: &Method, status: StatusCode) -> bool {
    match status {
        StatusCode::SEE_OTHER => method != Method::HEAD,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => method == Method::POST,
        _ => false,
    }
}

/// Rejects a redirect to another origin that would take a secret or the request's body there.
fn check_nothing_leaks(
    request: &Request,
    location: &str,
    target: &Url,
    redactor: &Redactor,
) -> Result<(), String> {
    // The parser puts a host in lower case, so a secret there is known only as the server wrote it.
    let written_host = location.split('/').nth(2).unwrap_or_default();
    if holds_secret(written_host, redactor) {
        let message = "the redirect would put a secret in the name of another host; if that is \
                       the service's new address, put it in `url`";
        return Err(message.to_owned());
    }

    if request.body().is_some() || holds_secret(target.as_str(), redactor) {
        return Err(format!(
            "the redirect would send the request's body or a secret to {}; if that is the \
             service's new address, put it in `url`",
            target.origin().ascii_serialization()
        ));
    }
    Ok(())
}

fn check_target(current: &Url, target: &Url) -> Result<(), String> {
    match (current.scheme(), target.scheme()) {
        ("https", "http") => {
            return Err("a redirect from https to http is never followed".to_owned());
        }
        (_, "http" | "https") => {}
        _ => return Err("the redirect's `Location` is not an http or https URL".to_owned()),
    }

    if is_local(target) && !is_local(current) {
        return Err(
            "a redirect from another machine to a loopback or link-local address is never followed"
                .to_owned(),
        );
    }
    Ok(())
}

/// Returns whether a URL names this machine, or a link-local address.
fn is_local(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::V4(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => {
            return name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
        }
        None => return false,
    };
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || address.is_loopback() || address.is_unspecified()
}

/// Returns whether an address has a secret in it, however often it has been encoded.
///
/// A server that has moved keeps the path and the query in its redirect, and a login page is given
/// both in its own query.
fn holds_secret(address: &str, redactor: &Redactor) -> bool {
    let mut text = address.to_owned();
    for _ in 0..MAX_NESTINGS {
        // A query writes a space as `+`.
        let with_spaces = text.replace('+', " ");
        if redactor.redact(&text) != text || redactor.redact(&with_spaces) != with_spaces {
            return true;
        }
        text = percent_decode_str(&text).decode_utf8_lossy().into_owned();
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_leaves_https_or_turns_to_this_machine() {
        for (current, target, is_followed) in [
            (
                "https://api.example/a",
                "https://files.example/b?sig=1",
                true,
            ),
            ("http://api.example/a", "https://api.example/a", true),
            ("http://localhost:1/a", "http://127.0.0.1:2/b", true),
            ("https://api.example/a", "http://api.example/a", false),
            ("https://api.example/a", "http://files.example/b", false),
            ("https://api.example/a", "ftp://files.example/b", false),
            ("http://api.example/a", "http://localhost/b", false),
            ("http://api.example/a", "http://[::ffff:127.0.0.1]/b", false),
            ("http://api.example/a", "http://[fe80::1]/b", false),
        ] {
            let verdict = check_target(&current.parse().unwrap(), &target.parse().unwrap());
            assert_eq!(verdict.is_ok(), is_followed, "{current} to {target}");
        }
    }
}
