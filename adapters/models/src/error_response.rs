//! Explains a provider's error response: what the provider says, what the user can do about it, and
//! whether a retry may help.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;
use stipule_engine::FailureKind;
use stipule_engine::gateway::{ErrorClass, GatewayError};
use stipule_source::json;
use stipule_support::http;

use crate::failure::{Cause, RequestFailure};
use crate::protocol::fields::{items, text};
use crate::rejected_schemas::{self, RejectionScope};

const MAX_QUOTED_CHARS: usize = 400;

/// Groq parses a model's calls and JSON itself, and reports the model's mistakes with these codes,
/// as if they were the caller's.
const GENERATION_CODES: &[&str] = &[
    "tool_use_failed",
    "json_validate_failed",
    "output_parse_failed",
];
const NO_FUNDS_CODES: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "billing_error",
];
const TOO_LONG_PHRASES: &[&str] = &[
    "context length",
    "context window",
    "context size",
    "too long",
    "too large",
];

/// Returns whether a body or a stream's event reports an error. Providers send those under status
/// 200 too.
pub(crate) fn is_error(body: &Value) -> bool {
    !find_error(body).is_null()
}

/// Returns the part of a body that describes its error, or null if it has none.
fn find_error(body: &Value) -> &Value {
    let candidates = [
        &body["error"],
        &body[0]["error"],
        &body["response"]["error"],
        &body["choices"][0]["error"],
    ];
    if let Some(error) = candidates.into_iter().find(|error| !error.is_null()) {
        return error;
    }

    if body["type"] == "error" || body["object"] == "error" {
        body
    } else {
        &Value::Null
    }
}

/// A response that is not a reply. Its body and its text have been redacted.
pub(crate) struct ErrorResponse<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// The body is null if the text is not JSON.
    pub body: &'a Value,
    pub text: &'a str,
    /// Where the key came from, in words that follow "the key".
    pub key_origin: Option<&'a str>,
}

impl ErrorResponse<'_> {
    pub(crate) fn explain(&self) -> RequestFailure {
        let mut error = GatewayError::mistaken(self.message()).with_advice(self.advice());
        error.class = self.error_class();
        if self.is_blocked() {
            error.kind = FailureKind::Refused;
        }

        // A proxy has stopped waiting, while the model behind it works on and is paid for.
        // Cloudflare says so with 524.
        if matches!(self.status.as_u16(), 504 | 524) {
            error = error.unanswered();
        }
        RequestFailure {
            error,
            cause: self.cause(),
        }
    }

    fn message(&self) -> String {
        let mut message = if self.status.is_success() && !self.body.is_null() {
            "answered with an error".to_owned()
        } else {
            format!("answered {}", self.status_line())
        };

        let provider_message = self.provider_message();
        if !provider_message.is_empty() {
            message += &format!(": {}", provider_message.trim_end_matches('.'));
        }
        message
    }

    fn cause(&self) -> Cause {
        if self.is_blocked() || self.is_out_of_quota() {
            return Cause::Other;
        }

        let error = self.error();
        let code = text(&error["code"]);
        if GENERATION_CODES.contains(&code) {
            return Cause::Generation {
                code: code.to_owned(),
                text: text(&error["failed_generation"]).to_owned(),
            };
        }

        let message = self.provider_message().to_lowercase();
        match self.effective_status() {
            // Bedrock answers 403 to a token that has expired.
            401 | 403 => Cause::Key,
            400 | 422 => match rejected_schemas::classify(&message, text(&error["param"])) {
                Some(scope) => Cause::Schema(scope),
                None => Cause::Other,
            },
            // OpenRouter was asked for a route that takes a schema, and this model has none.
            404 if message.contains("can handle the requested parameters") => {
                Cause::Schema(RejectionScope::ThisSchema)
            }
            404 | 405 | 501 => Cause::NotFound,
            _ => Cause::Other,
        }
    }

    fn status_line(&self) -> String {
        let number = self.status.as_u16();
        match self.status.canonical_reason() {
            Some(reason) => format!("{number} {reason}"),
            None => number.to_string(),
        }
    }

    fn error(&self) -> &Value {
        find_error(self.body)
    }

    /// Returns the error in the provider's own words, shortened and on one line.
    fn provider_message(&self) -> String {
        let error = self.error();
        let candidates = [
            &error["message"],
            error,
            &self.body["message"],
            &self.body["detail"],
        ];

        let message = match candidates.into_iter().find_map(Value::as_str) {
            // OpenRouter passes on what the provider behind it has said.
            Some(message) => format!("{message} {}", text(&error["metadata"]["raw"])),
            None if self.body.is_null() => strip_markup(self.text),
            None => self.body.to_string(),
        };

        let words: Vec<_> = message.split_whitespace().take(MAX_QUOTED_CHARS).collect();
        json::shorten(&words.join(" "), MAX_QUOTED_CHARS)
    }

    /// Returns the error's codes, from each field in which some provider has one.
    fn codes(&self) -> impl Iterator<Item = &str> {
        let error = self.error();
        let mut fields = vec![
            &error["type"],
            &error["code"],
            &error["details"]["error_code"],
        ];
        for detail in self.details() {
            fields.push(&detail["reason"]);
        }
        fields.into_iter().filter_map(Value::as_str)
    }

    /// Returns the entries of Google's `details`.
    fn details(&self) -> &[Value] {
        items(&self.error()["details"])
    }

    /// Returns the status that describes the error best. That is not the response's own if the
    /// error came under status 200, or under a 400 with a more specific code.
    fn effective_status(&self) -> u16 {
        match self.status.as_u16() {
            200..300 if self.body.is_null() => 200,
            200..300 => self.status_in_body(),
            400 => self.codes().find_map(status_for_code).unwrap_or(400),
            status => status,
        }
    }

    fn status_in_body(&self) -> u16 {
        if let Some(number) = self.error()["code"].as_u64()
            && let Ok(status @ 400..600) = u16::try_from(number)
        {
            return status;
        }
        if let Some(status) = self.codes().find_map(status_for_code) {
            return status;
        }

        let is_client_error = self
            .codes()
            .any(|code| code.starts_with("invalid_") || code.contains("_exceeded"));
        if is_client_error { 400 } else { 500 }
    }

    /// An empty account often answers 429 as throttling does, but waiting does not fill it.
    fn is_out_of_quota(&self) -> bool {
        let has_no_funds = self
            .codes()
            .any(|code| NO_FUNDS_CODES.contains(&code) || code.contains("spend_limit_"));
        let is_over_daily_quota = self
            .details()
            .iter()
            .flat_map(|detail| items(&detail["violations"]))
            .any(|violation| text(&violation["quotaId"]).contains("PerDay"));

        has_no_funds
            || is_over_daily_quota
            || text(&self.error()["message"]).contains("credit balance is too low")
            || (self.effective_status() == 402 && self.retry_after().is_none())
    }

    /// Returns whether a filter blocked the prompt before the model saw it.
    fn is_blocked(&self) -> bool {
        let has_filter_code = self.codes().any(|code| {
            matches!(code, "content_filter" | "invalid_prompt") || code.contains("policy")
        });
        has_filter_code || self.error()["metadata"]["reasons"].is_array()
    }

    fn error_class(&self) -> ErrorClass {
        if self.is_blocked() {
            return ErrorClass::Rejected;
        }
        if self.is_out_of_quota() {
            return ErrorClass::Exhausted;
        }

        let status = self.effective_status();
        let is_transient = matches!(status, 402 | 408 | 409 | 429 | 500..);
        let should_retry = self.header("x-should-retry");
        let retry_after = self.retry_after();

        if is_transient && should_retry == Some("false") {
            return if status == 402 {
                ErrorClass::Misconfigured
            } else {
                ErrorClass::Exhausted
            };
        }
        if status == 429 && retry_after.is_none() {
            return ErrorClass::Throttled;
        }
        if is_transient || should_retry == Some("true") {
            return ErrorClass::Transient(retry_after);
        }
        match status {
            400 | 413 | 422 => ErrorClass::Rejected,
            _ => ErrorClass::Misconfigured,
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        let value = self.headers.get(name)?.to_str().ok()?;
        Some(value.trim())
    }

    /// Returns how long the provider asks us to wait, in a header or in the body.
    fn retry_after(&self) -> Option<Duration> {
        self.retry_after_ms()
            .or_else(|| http::retry_after(self.headers))
            .or_else(|| self.details().iter().find_map(retry_delay))
    }

    fn retry_after_ms(&self) -> Option<Duration> {
        let milliseconds: f64 = self.header("retry-after-ms")?.parse().ok()?;
        Duration::try_from_secs_f64(milliseconds / 1000.0).ok()
    }

    fn advice(&self) -> String {
        let advice = if self.is_out_of_quota() {
            "the account is out of funds or quota, so add credit, raise the quota or use another \
             model"
        } else if self.is_blocked() {
            "the provider's content filter blocked this input"
        } else {
            match self.effective_status() {
                401 | 403 => return self.advice_on_key(),
                404 => "check `model`, and whether `base_url` is missing `/v1`",
                402 | 429 => {
                    "lower `concurrency`, set `requests_per_minute`, or give the model a `fallback`"
                }
                408 | 409 | 500.. => "try again later, or give the model a `fallback`",
                300..=399 => "redirects are not followed, so set `base_url` to the final address",
                _ => self.advice_on_body(),
            }
        };
        advice.to_owned()
    }

    fn advice_on_key(&self) -> String {
        match self.key_origin {
            Some(origin) => {
                format!("check the API key {origin}, and that it has access to this model")
            }
            None => {
                "no API key was sent, so set `api_key_env` to the name of its environment variable"
                    .to_owned()
            }
        }
    }

    /// Providers have no codes for these mistakes, so the advice goes by the words of the message.
    fn advice_on_body(&self) -> &'static str {
        let message = self.provider_message().to_lowercase();

        if self.body.is_null() && !self.text.is_empty() {
            "the response is not JSON, so check `base_url`"
        } else if message.contains("max_completion_tokens") {
            "check `max_tokens`, and the parameter name in `max_tokens_field`"
        } else if message.contains("temperature") {
            "this model may not accept `temperature`, so remove that setting"
        } else if TOO_LONG_PHRASES
            .iter()
            .any(|phrase| message.contains(phrase))
        {
            "send less input, or use a model with a larger context window"
        } else if message.contains("schema") || message.contains("response_format") {
            "try another `schema_dialect`, or remove `structured_output` from `features`"
        } else {
            "check `model` and its other settings in `stipule.yaml`"
        }
    }
}

fn status_for_code(code: &str) -> Option<u16> {
    match code {
        "authentication_error" | "invalid_api_key" | "API_KEY_INVALID" => Some(401),
        "permission_error" => Some(403),
        "not_found_error" | "model_not_found" => Some(404),
        "rate_limit_error" | "rate_limit_exceeded" => Some(429),
        _ => None,
    }
}

/// Parses Google's `retryDelay`, such as `1.5s`.
fn retry_delay(detail: &Value) -> Option<Duration> {
    let seconds = text(&detail["retryDelay"]).strip_suffix('s')?;
    Duration::try_from_secs_f64(seconds.parse().ok()?).ok()
}

/// Returns what a person would read on a proxy's error page.
fn strip_markup(page: &str) -> String {
    if !page.trim_start().starts_with('<') {
        return page.to_owned();
    }

    let mut visible = Vec::new();
    for piece in page.split('<') {
        let Some((tag, text)) = piece.split_once('>') else {
            continue;
        };
        let tag = tag.to_ascii_lowercase();
        let is_code = tag.starts_with("script") || tag.starts_with("style");
        if !is_code && !text.trim().is_empty() {
            visible.push(text.trim());
        }
    }
    visible.dedup();
    visible.join(" ")
}
