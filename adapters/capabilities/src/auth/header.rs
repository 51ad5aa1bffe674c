//! Builds values of the `Authorization` header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::HeaderValue;
use stipule_support::Redactor;

/// Returns the header for Basic authentication, and adds it to `redactor`.
pub(super) fn basic_header(
    user: &str,
    password: &str,
    redactor: &Redactor,
) -> Result<HeaderValue, String> {
    let header = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
    redactor.add(&header);
    sensitive_header(&header)
}

pub(super) fn bearer_header(token: &str) -> Result<HeaderValue, String> {
    sensitive_header(&format!("Bearer {token}"))
}

fn sensitive_header(text: &str) -> Result<HeaderValue, String> {
    let Ok(mut header) = HeaderValue::from_str(text) else {
        return Err(
            "the credential contains characters that are not allowed in an HTTP header".to_owned(),
        );
    };
    header.set_sensitive(true);
    Ok(header)
}
