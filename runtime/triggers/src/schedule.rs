//! The instants at which a cron line fires in a zone, through every change of its clocks.
//!
//! croner is asked only about wall clocks, since none of its rules for clock changes will do. By
//! its default, `0 2,14 * * *` misses a run in spring and has one too many in autumn. Its other
//! rules do the same to `0 */2 * * *`, or pause a frequent job for the hour that is repeated.

use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::cron_line::CronLine;
use crate::zone::Zone;

/// An instant, in seconds since the start of 1970 in UTC.
pub type UnixSeconds = i64;

/// A cron line in a time zone.
///
/// Each time of day that the line names fires once. If clocks jump over it, it fires when they
/// have jumped. A line that names every hour follows real time instead, and a line with an interval
/// of minutes also goes on through an hour that is repeated.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The times on the wall clock.
    pub line: CronLine,
    /// The zone of that clock.
    pub zone: Zone,
}

impl Schedule {
    /// Returns the first instant after `after` at which it fires.
    pub fn next_after(&self, after: UnixSeconds) -> Option<UnixSeconds> {
        let zone = &self.zone.0;
        let after = Timestamp::from_second(after).ok()?;

        // Each round looks at one stretch of time in which the offset stays the same.
        let mut cursor = after;
        loop {
            let offset = zone.to_offset(cursor);
            let next_second = Timestamp::from_second(cursor.as_second() + 1).ok()?;
            let local = self.line.first_from(offset.to_datetime(next_second))?;
            let mut candidate = offset.to_timestamp(local).ok()?;

            if let Some(change) = zone.following(cursor).next()
                && change.timestamp() <= candidate
            {
                candidate = change.timestamp();
                let after_change = change.offset().to_datetime(candidate);
                let was_jumped_over = local < after_change;
                if was_jumped_over && !self.line.has_every_hour {
                    return Some(candidate.as_second());
                }
                if self.line.first_from(after_change) == Some(after_change)
                    && !self.has_fired_for(after_change, candidate)
                {
                    return Some(candidate.as_second());
                }
            } else if !self.has_fired_for(local, candidate) {
                return Some(candidate.as_second());
            }
            cursor = candidate;
        }
    }

    /// Returns the last instant at which it fires after `after`, up to `until` itself.
    pub fn latest_between(&self, after: UnixSeconds, until: UnixSeconds) -> Option<UnixSeconds> {
        let first_after = |start| self.next_after(start).filter(|next| *next <= until);

        // Bisection takes a few dozen steps, however many times there are in between.
        let mut latest = first_after(after)?;
        let mut none_after = until;
        while latest < none_after {
            let middle = latest + (none_after - latest) / 2;
            match first_after(middle) {
                Some(later) => latest = later,
                None => none_after = middle,
            }
        }
        Some(latest)
    }

    /// Returns whether clocks have gone back and show `local` for the second time at `at`, and the
    /// first time is the only one that counts.
    fn has_fired_for(&self, local: DateTime, at: Timestamp) -> bool {
        if self.line.has_every_hour || self.line.has_minute_interval {
            return false;
        }
        let first = self.zone.0.to_ambiguous_timestamp(local).earlier();
        first.is_ok_and(|first| first < at)
    }
}

#[cfg(test)]
mod tests;
