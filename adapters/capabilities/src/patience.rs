//! Waiting as long as a server asks, but no longer than a call may take.

use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use tokio::time::{Instant, sleep};

/// The engine gives a call this long if nothing else is said.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);
/// This keeps a server that always answers `Retry-After: 0` from being flooded.
const MOST_WAITS: u32 = 5;

/// The time that one call has for waiting.
pub(crate) struct Patience {
    started: Instant,
    allowance: Duration,
    waits: u32,
}

impl Patience {
    pub(crate) fn new(time_limit: Option<Duration>) -> Self {
        // A call that the engine cuts off has an unknown outcome, so waiting ends while there is
        // time to say what happened.
        let limit = time_limit.unwrap_or(DEFAULT_TIME_LIMIT);
        Self {
            started: Instant::now(),
            allowance: limit - limit / 10,
            waits: 0,
        }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.allowance.saturating_sub(self.started.elapsed())
    }

    /// Waits, if the call has the time. Says whether it has waited.
    pub(crate) async fn wait(&mut self, pause: Duration) -> bool {
        if self.waits >= MOST_WAITS || pause >= self.time_left() {
            return false;
        }
        self.waits += 1;
        sleep(pause).await;
        true
    }

    /// Notes that a request has got through, so that the next page may be told to wait as often as
    /// this one.
    pub(crate) fn note_progress(&mut self) {
        self.waits = 0;
    }
}

/// Reads `Retry-After`, which is a number of seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).ok();
    }

    // The date is on the server's clock, which may differ from ours.
    let until = httpdate::parse_http_date(text).ok()?;
    let server_time = headers
        .get(DATE)
        .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    Some(
        until
            .duration_since(server_time.unwrap_or_else(SystemTime::now))
            .unwrap_or_default(),
    )
}

/// Returns the end of the message for a failure whose `Retry-After` was not waited out.
pub(crate) fn unmet_wait(pause: Option<Duration>) -> String {
    match pause {
        Some(pause) => {
            format!(
                "; it asks for a wait of {} s, and a call waits at most {MOST_WAITS} times, within its `timeout`",
                pause.as_secs_f64().ceil()
            )
        }
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_or_a_date_on_the_servers_clock() {
        for (text, seconds) in [
            ("120", Some(120)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30)),
            ("Sunday, 06-Nov-94 08:50:07 GMT", Some(30)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("-1", None),
            ("1e400", None),
            ("soon", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
            headers.insert(RETRY_AFTER, text.parse().unwrap());
            assert_eq!(
                retry_after(&headers),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}
