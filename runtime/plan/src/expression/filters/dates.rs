//! `date_add`, `date_diff` and `date_format`, on text in the formats `date` and `date-time`.
//!
//! Nothing here reads the machine's clock, time zone or table of zones.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::fmt::temporal::{DateTimeParser, Pieces, PiecesOffset};
use jiff::tz::{Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Span, ZonedDateTime};
use serde_json::Value;
use stipule_contracts::instant;
use stipule_source::{json, suggest};

use super::Invocation;
use crate::expression::EvalError;

const MAX_QUOTED_CHARS: usize = 60;
const SECONDS_PER_DAY: i64 = 86_400;
/// One character of a pattern writes at most this many, as in `%255Y`.
const MAX_OUTPUT_PER_PATTERN_BYTE: usize = 64;

/// The units of `date_diff`.
const UNITS: &[(&str, Unit)] = &[
    ("years", Unit::Months(12)),
    ("months", Unit::Months(1)),
    ("weeks", Unit::Days(7)),
    ("days", Unit::Days(1)),
    ("hours", Unit::Seconds(3600)),
    ("minutes", Unit::Seconds(60)),
    ("seconds", Unit::Seconds(1)),
];

/// Months and days are counted on the calendar, and seconds as they pass.
#[derive(Clone, Copy)]
enum Unit {
    Months(i64),
    Days(i64),
    Seconds(i64),
}

/// What a text names.
#[derive(Clone, Copy)]
enum Moment {
    Date(Date),
    Instant(Instant),
}

/// An instant as a clock at some offset shows it. Unlike a timestamp, this reaches the end of 9999,
/// which is a common way to say "never".
#[derive(Clone, Copy)]
struct Instant {
    local: DateTime,
    offset: Offset,
    /// Whether an offset of zero is written as `Z`.
    is_zulu: bool,
}

/// Returns the `format` of a text that the date filters take.
pub(in crate::expression) fn format_of_date(text: &str) -> Option<&'static str> {
    match Moment::parse(text).ok()? {
        Moment::Date(_) => Some("date"),
        Moment::Instant(_) => Some("date-time"),
    }
}

/// Returns the first millisecond since 1970 that is not before a time, or zero for an earlier time.
/// A date means its first moment in UTC.
pub(crate) fn millis_since_epoch(text: &str) -> Option<u64> {
    let in_utc = |text| Moment::parse(text).ok()?.to_instant(&TimeZone::UTC).ok();
    let elapsed = in_utc(text)?.since(in_utc("1970-01-01")?);
    let nanos = u128::try_from(elapsed.as_nanos()).unwrap_or(0);
    u64::try_from(nanos.div_ceil(1_000_000)).ok()
}

pub(super) fn check_date(text: &Value) -> Result<(), EvalError> {
    Moment::parse(&json::to_text(text)).map(drop)
}

pub(super) fn check_duration(text: &Value) -> Result<(), EvalError> {
    parse_duration(&json::to_text(text)).map(drop)
}

pub(super) fn check_unit(text: &Value) -> Result<(), EvalError> {
    parse_unit(&json::to_text(text)).map(drop)
}

pub(super) fn check_zone(text: &Value) -> Result<(), EvalError> {
    parse_zone(&json::to_text(text)).map(drop)
}

pub(super) fn check_pattern(pattern: &Value) -> Result<(), EvalError> {
    let sample = Date::constant(2000, 1, 1).to_datetime(Time::midnight());
    let sample = TimeZone::UTC
        .to_zoned_datetime(sample)
        .map_err(out_of_range)?;
    write_by_pattern(&BrokenDownTime::from(&sample), &json::to_text(pattern)).map(drop)
}

/// A date stays a date. An instant keeps its offset, or gets that of the zone.
pub(super) fn add(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let written = call.given_text("duration").unwrap_or_default();
    let span = parse_duration(written)?;
    let zone = given_zone(call)?;

    let moved = match (Moment::parse(call.text())?, zone) {
        (Moment::Date(date), _) => {
            let midnight = date.to_datetime(Time::midnight());
            let moved = midnight.checked_add(span).map_err(out_of_range)?;
            if moved.time() != Time::midnight() {
                return Err(EvalError::Value(format!(
                    "a date has no time of day, so {} cannot be added to it; `m` means minutes, \
                     and `mo` means months",
                    quoted(written)
                )));
            }
            Moment::Date(moved.date())
        }
        (Moment::Instant(instant), None) => {
            let local = instant.local.checked_add(span).map_err(out_of_range)?;
            Moment::Instant(Instant { local, ..instant })
        }
        (Moment::Instant(instant), Some(zone)) => {
            let moved = instant.in_zone(&zone)?.checked_add(span);
            Moment::Instant(Instant::of(&moved.map_err(out_of_range)?))
        }
    };
    moved.to_text().map(Value::from)
}

/// Returns the whole units from `other` to the subject, which are negative if `other` is later.
pub(super) fn difference(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let end = Moment::parse(call.text())?;
    let start = Moment::parse(call.given_text("other").unwrap_or_default())?;
    let unit = parse_unit(call.given_text("unit").unwrap_or("days"))?;
    let zone = match given_zone(call)? {
        Some(zone) => zone,
        None => TimeZone::fixed(start.offset().or(end.offset()).unwrap_or(Offset::UTC)),
    };

    let count = match unit {
        Unit::Seconds(size) => {
            let elapsed = end.to_instant(&zone)?.since(start.to_instant(&zone)?);
            elapsed.as_secs() / size
        }
        Unit::Days(size) => {
            let (from, to) = on_calendar(start, end, &zone)?;
            to.duration_since(from).as_secs() / SECONDS_PER_DAY / size
        }
        Unit::Months(size) => {
            let (from, to) = on_calendar(start, end, &zone)?;
            whole_months(from, to)? / size
        }
    };
    Ok(count.into())
}

/// A date is written as its first moment, and no zone makes it another day.
pub(super) fn format(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let pattern = call.given_text("pattern").unwrap_or_default();
    call.charge(pattern.len().saturating_mul(MAX_OUTPUT_PER_PATTERN_BYTE))?;
    let moment = Moment::parse(call.text())?;
    let zone = match given_zone(call)? {
        Some(zone) => zone,
        None => TimeZone::fixed(moment.offset().unwrap_or(Offset::UTC)),
    };

    let instant = moment.to_instant(&zone)?;
    let time = match instant.in_zone(&zone) {
        Ok(zoned) => BrokenDownTime::from(&zoned),
        // The last day of 9999 has no timestamp.
        Err(_) => {
            let mut time = BrokenDownTime::from(instant.local_in(&zone)?);
            time.set_offset(Some(instant.offset_in(&zone)));
            time
        }
    };
    write_by_pattern(&time, pattern).map(Value::from)
}

/// Returns two moments as a calendar and a clock in the zone show them. If either is a date, both
/// lose their time of day, so that tomorrow is one day from now at any hour.
fn on_calendar(
    start: Moment,
    end: Moment,
    zone: &TimeZone,
) -> Result<(DateTime, DateTime), EvalError> {
    let has_times = start.offset().is_some() && end.offset().is_some();
    let shown = |moment| match moment {
        Moment::Date(date) => Ok(date.to_datetime(Time::midnight())),
        Moment::Instant(instant) if has_times => instant.local_in(zone),
        Moment::Instant(instant) => instant.local_in(zone).map(|local| local.start_of_day()),
    };
    Ok((shown(start)?, shown(end)?))
}

/// Returns the most months that `date_add` can add to `from` without passing `to`.
fn whole_months(from: DateTime, to: DateTime) -> Result<i64, EvalError> {
    let month_number = |time: DateTime| i64::from(time.year()) * 12 + i64::from(time.month());
    let months = month_number(to) - month_number(from);

    let span = Span::new().try_months(months).map_err(out_of_range)?;
    let reached = from.checked_add(span).map_err(out_of_range)?;
    let has_passed = (months > 0 && reached > to) || (months < 0 && reached < to);
    Ok(if has_passed {
        months - months.signum()
    } else {
        months
    })
}

fn write_by_pattern(time: &BrokenDownTime, pattern: &str) -> Result<String, EvalError> {
    let written = quoted(pattern);
    if !pattern.contains('%') {
        return Err(EvalError::Value(format!(
            "the pattern {written} has no `%` field; write one such as '%d.%m.%Y %H:%M'"
        )));
    }
    let config = Config::new().custom(PosixCustom::new());
    time.to_string_with_config(&config, pattern)
        .map_err(|error| EvalError::Value(format!("the pattern {written} is invalid: {error}")))
}

impl Moment {
    fn parse(text: &str) -> Result<Self, EvalError> {
        let refuse = |reason: &str| EvalError::Value(format!("{} {reason}", quoted(text)));
        let not_a_date =
            || refuse("is not a date such as 2026-03-01, or a time such as 2026-03-01T10:00:00Z");

        // The parser also takes dates without hyphens, and any note in brackets after the offset.
        if text.as_bytes().get(4) != Some(&b'-') || text.ends_with(']') {
            return Err(not_a_date());
        }
        let shortened = instant::to_nanoseconds(text);
        let pieces = Pieces::parse(shortened.as_bytes()).map_err(|_| not_a_date())?;

        let Some(time) = pieces.time() else {
            return Ok(Self::Date(pieces.date()));
        };
        let Some(offset) = pieces.offset() else {
            return Err(refuse(
                "has no offset, so it is not an instant; add `Z` for UTC",
            ));
        };
        Ok(Self::Instant(Instant {
            local: pieces.date().to_datetime(time),
            offset: offset.to_numeric_offset(),
            is_zulu: matches!(offset, PiecesOffset::Zulu),
        }))
    }

    fn offset(self) -> Option<Offset> {
        match self {
            Self::Date(_) => None,
            Self::Instant(instant) => Some(instant.offset),
        }
    }

    /// A date stands for its first moment in the zone.
    fn to_instant(self, zone: &TimeZone) -> Result<Instant, EvalError> {
        let local = match self {
            Self::Instant(instant) => return Ok(instant),
            Self::Date(date) => date.to_datetime(Time::midnight()),
        };
        if let Ok(offset) = zone.to_fixed_offset() {
            return Ok(Instant {
                local,
                offset,
                is_zulu: true,
            });
        }
        let zoned = zone.to_zoned_datetime(local).map_err(out_of_range)?;
        Ok(Instant::of(&zoned))
    }

    fn to_text(self) -> Result<String, EvalError> {
        let text = match self {
            Self::Date(date) => date.to_string(),
            Self::Instant(instant) => instant.to_text()?,
        };
        if text.starts_with('-') {
            return Err(out_of_range(()));
        }
        Ok(text)
    }
}

impl Instant {
    fn of(zoned: &ZonedDateTime) -> Self {
        Self {
            local: zoned.datetime(),
            offset: zoned.offset(),
            is_zulu: true,
        }
    }

    fn in_zone(self, zone: &TimeZone) -> Result<ZonedDateTime, EvalError> {
        let timestamp = self.offset.to_timestamp(self.local).map_err(out_of_range)?;
        Ok(ZonedDateTime::new(timestamp, zone.clone()))
    }

    fn offset_in(self, zone: &TimeZone) -> Offset {
        let timestamp = self.offset.to_timestamp(self.local);
        zone.to_offset(timestamp.unwrap_or(jiff::Timestamp::MAX))
    }

    /// Returns what a clock in the zone shows at this instant.
    fn local_in(self, zone: &TimeZone) -> Result<DateTime, EvalError> {
        let shift = self.offset_in(zone).duration_since(self.offset);
        self.local.checked_add(shift).map_err(out_of_range)
    }

    fn since(self, earlier: Self) -> SignedDuration {
        self.local.duration_since(earlier.local) - self.offset.duration_since(earlier.offset)
    }

    fn to_text(self) -> Result<String, EvalError> {
        let seconds = self.offset.seconds();
        // Some zones once had offsets with seconds, which `date-time` cannot write.
        if (seconds == 0 && self.is_zulu) || seconds % 60 != 0 {
            return Ok(format!("{}Z", self.local_in(&TimeZone::UTC)?));
        }

        let sign = if seconds < 0 { '-' } else { '+' };
        let hours = seconds.abs() / 3600;
        let minutes = seconds.abs() / 60 % 60;
        Ok(format!("{}{sign}{hours:02}:{minutes:02}", self.local))
    }
}

fn parse_duration(text: &str) -> Result<Span, EvalError> {
    text.trim().parse().map_err(|_| {
        EvalError::Value(format!(
            "{} is not a duration such as '60d', '-2w', '1y 6mo' or '1h 30m'",
            quoted(text)
        ))
    })
}

fn parse_unit(text: &str) -> Result<Unit, EvalError> {
    for (name, unit) in UNITS {
        if *name == text || name.strip_suffix('s') == Some(text) {
            return Ok(*unit);
        }
    }
    let names = suggest::listed(UNITS.iter().map(|(name, _)| name));
    let message = format!("{} is not a unit; the units are {names}", quoted(text));
    Err(EvalError::Value(message))
}

fn given_zone(call: &Invocation<'_>) -> Result<Option<TimeZone>, EvalError> {
    call.given_text("zone").map(parse_zone).transpose()
}

fn parse_zone(text: &str) -> Result<TimeZone, EvalError> {
    // The parser also takes POSIX rules, in which `UTC+2` is two hours behind UTC.
    let zones = TimeZoneDatabase::bundled();
    let zone = if text.starts_with(['+', '-']) {
        DateTimeParser::new().parse_time_zone_with(&zones, text)
    } else {
        zones.get(text)
    };

    match zone {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => Err(EvalError::Value(format!(
            "{} is not a time zone such as 'Europe/Berlin', 'UTC' or '+02:00'",
            quoted(text)
        ))),
    }
}

fn out_of_range<E>(_cause: E) -> EvalError {
    EvalError::Value("the date is out of range: years go from 0 to 9999".to_owned())
}

fn quoted(text: &str) -> String {
    format!("`{}`", json::shorten(text, MAX_QUOTED_CHARS))
}
