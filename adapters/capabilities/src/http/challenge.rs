//! Reads why a server rejects a token, which RFC 6750 puts in `WWW-Authenticate`.

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

use super::link::split_outside_quotes;

/// Returns the `error_description`, or else the `error` code.
pub(super) fn reason(headers: &HeaderMap) -> Option<String> {
    parameter(headers, "error_description").or_else(|| parameter(headers, "error"))
}

fn parameter(headers: &HeaderMap, wanted: &str) -> Option<String> {
    for header in headers.get_all(WWW_AUTHENTICATE) {
        let header = String::from_utf8_lossy(header.as_bytes());
        let mut rest = &*header;

        while !rest.is_empty() {
            let (parameter, later) = split_outside_quotes(rest, ',');
            rest = later;

            // The first parameter of a challenge follows the name of its scheme.
            if let Some((before, value)) = parameter.split_once('=')
                && let Some(name) = before.split_whitespace().last()
                && name.eq_ignore_ascii_case(wanted)
            {
                return Some(unquote(value.trim()).to_owned());
            }
        }
    }
    None
}

fn unquote(value: &str) -> &str {
    let inner = value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inner.unwrap_or(value)
}
