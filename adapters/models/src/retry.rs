//! Which failures are worth another try, and when.

use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A provider that asks for more is better told to the user than waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retry {
    Never,
    Soon,
    After(Duration),
}

impl Retry {
    /// `error` is the `error` object of the reply's body.
    pub(crate) fn of(status: StatusCode, headers: &HeaderMap, error: &Value) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
        let passing = match header("x-should-retry") {
            Some(flag @ ("true" | "false")) => flag == "true",
            _ => matches!(status.as_u16(), 408 | 409 | 429) || status.is_server_error(),
        };
        if !passing || is_out_of_funds(error) {
            return Self::Never;
        }
        let span =
            |text: &str, per_second: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok();
        let until =
            |text| Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
        let in_seconds = || header("retry-after").and_then(|text| span(text, 1.0).or_else(|| until(text)));
        header("retry-after-ms").and_then(|text| span(text, 1000.0)).or_else(in_seconds).map_or(Self::Soon, Self::After)
    }

    /// How long to wait before the next try, after `retries` earlier ones.
    pub(crate) fn wait(self, retries: u32) -> Option<Duration> {
        match self {
            Self::Never => None,
            // Jitter keeps runs that were throttled together from coming back together.
            Self::Soon => Some(
                (FIRST_BACKOFF * 2_u32.pow(retries.min(8))).min(LONGEST_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0),
            ),
            Self::After(wait) => (wait <= LONGEST_WAIT).then_some(wait),
        }
    }
}

/// An empty account answers 429 like throttling does, but waiting does not fill it.
pub(crate) fn is_out_of_funds(error: &Value) -> bool {
    ["type", "code"].iter().filter_map(|key| error[key].as_str()).any(|word| {
        matches!(word, "insufficient_quota" | "credit_balance_exhausted" | "billing_not_active")
            || word.ends_with("_spend_limit_exceeded")
    })
}
