//! The start or the end of a period, as people type it.

use std::str::FromStr;
use std::time::Duration;

use stipule_engine::Timestamp;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A point in time, or a whole day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// This long ago.
    Ago(Duration),
    /// The day that starts at this time.
    Day(Timestamp),
    /// Exactly this time.
    At(Timestamp),
}

impl Moment {
    /// Returns the first time in a period that starts with this moment.
    pub fn as_start(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(age) => now.before(age),
            Self::Day(time) | Self::At(time) => time,
        }
    }

    /// Returns the first time after a period that ends with this moment. A day is a part of it.
    pub fn as_end(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Day(start) => start.after(DAY),
            _ => self.as_start(now),
        }
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Ok(age) = humantime::parse_duration(&text.to_lowercase()) {
            return Ok(Self::Ago(age));
        }
        if let Ok(time) = text.parse::<jiff::Timestamp>() {
            return Ok(Self::At(to_timestamp(time)));
        }
        if let Ok(midnight) = format!("{text}T00:00:00Z").parse::<jiff::Timestamp>() {
            return Ok(Self::Day(to_timestamp(midnight)));
        }
        Err(
            "expected a duration such as `90m` or `7d`, a date such as `2026-01-31`, or a time \
             with its zone such as `2026-01-31T09:30:00Z`",
        )
    }
}

/// Nothing was stored before 1970, so an earlier time means the same as that.
fn to_timestamp(time: jiff::Timestamp) -> Timestamp {
    Timestamp(time.as_millisecond().try_into().unwrap_or(0))
}
