//! Time zones, and the reading and writing of times in them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{self, Offset, TimeZone};

use crate::error::ScheduleError;
use crate::schedule::UnixSeconds;

/// A zone of the IANA time zone database.
#[derive(Clone, Debug)]
pub struct Zone(pub(crate) TimeZone);

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self(TimeZone::UTC);

    /// Finds a zone by a name such as `Europe/Berlin` or `america/new york`.
    pub fn named(name: &str) -> Option<Self> {
        let zone = TimeZone::get(&name.trim().replace(' ', "_")).ok()?;
        if zone.is_unknown() {
            return None;
        }
        Some(Self(zone))
    }

    /// Returns the name of every zone.
    pub fn all_names() -> Vec<String> {
        let names = tz::db().available();
        names.map(|name| name.as_str().to_owned()).collect()
    }

    /// Returns the zone's name.
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Writes an instant in RFC 3339 as the zone's clocks show it, with their offset.
    pub fn format(&self, at: UnixSeconds) -> String {
        let at = Timestamp::from_second(at).unwrap_or(Timestamp::MAX);
        let offset = self.0.to_offset(at);
        if offset == Offset::UTC {
            return at.to_string();
        }
        at.display_with_offset(offset).to_string()
    }

    /// Reads a time in RFC 3339. A date, or a time without an offset, is on this zone's clocks.
    pub fn parse_time(&self, text: &str) -> Result<UnixSeconds, ScheduleError> {
        let text = text.trim();
        if let Ok(instant) = text.parse::<Timestamp>() {
            return Ok(instant.as_second());
        }
        if let Ok(local) = text.parse::<DateTime>()
            && let Ok(instant) = self.0.to_timestamp(local)
        {
            return Ok(instant.as_second());
        }
        Err(ScheduleError::new(
            format!("`{text}` is not a time"),
            "write a date such as `2027-10-29`, or a time such as `2027-10-29T12:00:00Z`",
        ))
    }
}
