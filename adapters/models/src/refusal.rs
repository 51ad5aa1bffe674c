//! A provider's error: in its own words, with what to do about it, and whether it may pass.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;
use stipule_contracts::json;
use stipule_engine::FailureKind;
use stipule_engine::gateway::{ErrorClass, GatewayError};

use crate::protocol::{items, text};
use crate::refused_schemas::{self, Extent};

const QUOTED_CHARS: usize = 400;

/// Providers send errors under status 200 too, in the body or in a stream.
pub(crate) fn is_error(body: &Value) -> bool {
    !error_in(body).is_null()
}

fn error_in(body: &Value) -> &Value {
    let places = [
        &body["error"],
        &body[0]["error"],
        &body["response"]["error"],
        &body["choices"][0]["error"],
    ];
    let is_itself = body["type"] == "error" || body["object"] == "error";
    places
        .into_iter()
        .find(|error| !error.is_null())
        .unwrap_or(if is_itself { body } else { &Value::Null })
}

/// An exchange that gave no reply.
pub(crate) struct Failure {
    pub error: GatewayError,
    pub cause: Cause,
}

/// The causes that a gateway can do something about.
pub(crate) enum Cause {
    /// The server does not accept the key.
    Key,
    /// The server does not accept the answer's schema.
    Schema(Extent),
    /// The server has checked what the model wrote, and found it malformed.
    Generation {
        code: String,
        text: String,
    },
    /// The server has nothing at this path.
    NotFound,
    Other,
}

impl From<GatewayError> for Failure {
    fn from(error: GatewayError) -> Self {
        Self {
            error,
            cause: Cause::Other,
        }
    }
}

pub(crate) struct Refusal<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// Null if it is not JSON.
    pub body: &'a Value,
    pub text: &'a str,
    /// Where the key came from, in words that follow "the key".
    pub key_origin: Option<&'a str>,
}

impl Refusal<'_> {
    pub(crate) fn explain(&self) -> Failure {
        let mut message = if self.status.is_success() && !self.body.is_null() {
            "answered with an error".to_owned()
        } else {
            format!("answered {}", self.status_line())
        };
        let said = self.words();
        if !said.is_empty() {
            message += &format!(": {}", said.trim_end_matches('.'));
        }
        message += &format!("; {}", self.advice());

        let kind = if self.is_blocked() {
            FailureKind::Refused
        } else {
            FailureKind::Provider
        };
        let mut error = GatewayError {
            outlook: self.outlook(),
            kind,
            ..GatewayError::mistaken(message)
        };

        // A proxy has stopped waiting, while the model behind it works on and is paid for.
        // Cloudflare says so with 524.
        if matches!(self.status.as_u16(), 504 | 524) {
            error = error.unanswered();
        }
        Failure {
            error,
            cause: self.cause(),
        }
    }

    fn cause(&self) -> Cause {
        if self.is_blocked() || self.is_exhausted() {
            return Cause::Other;
        }

        // Groq parses a model's calls and JSON itself, and reports the model's mistake as the
        // caller's.
        let generation = &self.error()["failed_generation"];
        let code = text(&self.error()["code"]);
        if matches!(
            code,
            "tool_use_failed" | "json_validate_failed" | "output_parse_failed"
        ) {
            return Cause::Generation {
                code: code.to_owned(),
                text: text(generation).to_owned(),
            };
        }

        let said = self.words().to_lowercase();
        match self.meant_status() {
            // Bedrock answers 403 to a token that has expired.
            401 | 403 => Cause::Key,
            400 | 422 => match refused_schemas::blamed(&said, text(&self.error()["param"])) {
                Some(extent) => Cause::Schema(extent),
                None => Cause::Other,
            },
            // OpenRouter was asked for a route that takes a schema, and this model has none.
            404 if said.contains("can handle the requested parameters") => {
                Cause::Schema(Extent::This)
            }
            404 | 405 | 501 => Cause::NotFound,
            _ => Cause::Other,
        }
    }

    fn status_line(&self) -> String {
        format!(
            "{} {}",
            self.status.as_u16(),
            self.status.canonical_reason().unwrap_or_default()
        )
        .trim_end()
        .to_owned()
    }

    fn error(&self) -> &Value {
        error_in(self.body)
    }

    fn words(&self) -> String {
        let (error, body) = (self.error(), self.body);
        let said = [&error["message"], error, &body["message"], &body["detail"]]
            .into_iter()
            .find_map(Value::as_str);
        let said = match said {
            // OpenRouter passes on what the provider behind it has said.
            Some(said) => format!("{said} {}", text(&error["metadata"]["raw"])),
            None if body.is_null() => without_markup(self.text),
            None => body.to_string(),
        };
        json::shorten(
            &said
                .split_whitespace()
                .take(QUOTED_CHARS)
                .collect::<Vec<_>>()
                .join(" "),
            QUOTED_CHARS,
        )
    }

    /// The words by which providers name kinds of error.
    fn codes(&self) -> impl Iterator<Item = &str> {
        let error = self.error();
        let reasons = items(&error["details"])
            .iter()
            .map(|detail| &detail["reason"]);
        [
            &error["type"],
            &error["code"],
            &error["details"]["error_code"],
        ]
        .into_iter()
        .chain(reasons)
        .filter_map(Value::as_str)
    }

    /// The status that an error under status 200 would have had by itself.
    fn meant_status(&self) -> u16 {
        let named = |code: &str| match code {
            "authentication_error" | "invalid_api_key" | "API_KEY_INVALID" => Some(401),
            "permission_error" => Some(403),
            "not_found_error" | "model_not_found" => Some(404),
            "rate_limit_error" | "rate_limit_exceeded" => Some(429),
            _ => None,
        };
        let is_our_fault = |code: &str| code.starts_with("invalid_") || code.contains("_exceeded");
        let numbered = self.error()["code"]
            .as_u64()
            .and_then(|code| u16::try_from(code).ok())
            .filter(|code| (400..600).contains(code));
        match self.status.as_u16() {
            200..300 if self.body.is_null() => 200,
            200..300 => numbered.or_else(|| self.codes().find_map(named)).unwrap_or(
                if self.codes().any(is_our_fault) {
                    400
                } else {
                    500
                },
            ),
            400 => self.codes().find_map(named).unwrap_or(400),
            status => status,
        }
    }

    /// An empty account often answers 429 as throttling does, but waiting does not fill it.
    fn is_exhausted(&self) -> bool {
        let is_empty = |code: &str| {
            matches!(
                code,
                "insufficient_quota"
                    | "credit_balance_exhausted"
                    | "billing_not_active"
                    | "billing_error"
            ) || code.contains("spend_limit_")
        };
        let mut quotas = items(&self.error()["details"])
            .iter()
            .flat_map(|detail| items(&detail["violations"]));
        self.codes().any(is_empty)
            || quotas.any(|quota| text(&quota["quotaId"]).contains("PerDay"))
            || text(&self.error()["message"]).contains("credit balance is too low")
            || (self.meant_status() == 402 && self.wait().is_none())
    }

    /// By a filter, before the model saw the prompt.
    fn is_blocked(&self) -> bool {
        self.codes().any(|code| {
            matches!(code, "content_filter" | "invalid_prompt") || code.contains("policy")
        }) || self.error()["metadata"]["reasons"].is_array()
    }

    fn outlook(&self) -> ErrorClass {
        match (self.header("x-should-retry"), self.meant_status()) {
            _ if self.is_blocked() => ErrorClass::Rejected,
            _ if self.is_exhausted() => ErrorClass::Exhausted,
            (Some("false"), 408 | 409 | 429 | 500..) => ErrorClass::Exhausted,
            (Some("false"), 402) => ErrorClass::Mistaken,
            (_, 429) if self.wait().is_none() => ErrorClass::Throttled,
            (Some("true"), _) | (_, 402 | 408 | 409 | 429 | 500..) => {
                ErrorClass::Passing(self.wait())
            }
            (_, 400 | 413 | 422) => ErrorClass::Rejected,
            _ => ErrorClass::Mistaken,
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim)
    }

    fn wait(&self) -> Option<Duration> {
        let span = |text: &str, per_second: f64| {
            Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok()
        };
        let until = |text| {
            Some(
                httpdate::parse_http_date(text)
                    .ok()?
                    .duration_since(SystemTime::now())
                    .unwrap_or_default(),
            )
        };
        let in_seconds = || {
            self.header("retry-after")
                .and_then(|text| span(text, 1.0).or_else(|| until(text)))
        };
        let delay = |detail: &Value| span(text(&detail["retryDelay"]).strip_suffix('s')?, 1.0);
        let in_body = || items(&self.error()["details"]).iter().find_map(delay);
        self.header("retry-after-ms")
            .and_then(|text| span(text, 1000.0))
            .or_else(in_seconds)
            .or_else(in_body)
    }

    fn advice(&self) -> String {
        let said = self.words().to_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| said.contains(word));
        match (self.meant_status(), self.key_origin) {
            _ if self.is_exhausted() => {
                "the account is out of funds or quota, so add to it, or use another model"
            }
            _ if self.is_blocked() => "the provider's filter has blocked this input",
            (401 | 403, Some(origin)) => {
                return format!("check the key {origin}, and that it may use this model");
            }
            (401 | 403, None) => "no key was sent, so name its variable in `api_key_env`",
            (404, _) => "check `model`, and that `base_url` has its `/v1`",
            (402 | 429, _) => {
                "lower `concurrency`, set `requests_per_minute`, or give the model a `fallback`"
            }
            (408 | 409 | 500.., _) => "try again later, or give the model a `fallback`",
            (300..=399, _) => "redirects are not followed, so give the final address as `base_url`",
            _ if self.body.is_null() && !self.text.is_empty() => {
                "that is not JSON, so check `base_url`"
            }
            _ if mentions(&["max_completion_tokens"]) => {
                "check `max_tokens`, and its name in `max_tokens_field`"
            }
            _ if mentions(&["temperature"]) => {
                "this model may take no `temperature`, so leave it out"
            }
            _ if mentions(&[
                "context length",
                "context window",
                "context size",
                "too long",
                "too large",
            ]) =>
            {
                "send less, or use a model with a larger context"
            }
            _ if mentions(&["schema", "response_format"]) => {
                "try another `schema_dialect`, or `features` without `structured_output`"
            }
            _ => "check `model` and its other settings in `stipule.yaml`",
        }
        .to_owned()
    }
}

/// What a person would read on a proxy's error page.
fn without_markup(page: &str) -> String {
    if !page.trim_start().starts_with('<') {
        return page.to_owned();
    }
    let pieces = page.split('<').filter_map(|piece| piece.split_once('>'));
    let is_shown = |tag: &str| {
        !["script", "style"]
            .iter()
            .any(|name| tag.to_ascii_lowercase().starts_with(name))
    };
    let mut shown: Vec<_> = pieces
        .filter(|(tag, text)| is_shown(tag) && !text.trim().is_empty())
        .map(|(_, text)| text.trim())
        .collect();
    shown.dedup();
    shown.join(" ")
}
