//! Compares texts that name an instant by a date, a time and an offset, as in
//! `2026-03-01T10:00:00+02:00`.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::SignedDuration;
use jiff::fmt::temporal::Pieces;

const DATE_LENGTH: usize = "2026-03-01".len();
const MAX_FRACTION_DIGITS: usize = 9;

/// Orders two instants by time. Returns nothing unless both texts are instants.
pub fn compare(left: &str, right: &str) -> Option<Ordering> {
    Some(sort_key(left)?.cmp(&sort_key(right)?))
}

/// Returns whether two texts are the same, or name the same instant.
pub fn same(left: &str, right: &str) -> bool {
    left == right || compare(left, right) == Some(Ordering::Equal)
}

/// Writes an instant in UTC at a fixed width, so that the order of such texts is the order of time.
pub fn sort_key(text: &str) -> Option<String> {
    // The parser also takes dates without hyphens, and any note in brackets after the offset.
    let has_date = text.as_bytes().get(4) == Some(&b'-') && text.len() > DATE_LENGTH;
    if !has_date || text.ends_with(']') {
        return None;
    }

    let text = to_nanoseconds(text);
    let pieces = Pieces::parse(text.as_bytes()).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());

    let utc;
    let hour;
    if let Ok(in_range) = local.checked_sub(offset) {
        utc = in_range;
        hour = utc.hour();
    } else {
        // The end of 9999 is a common way to say "never". West of Greenwich it is past the
        // calendar's last day, so it is written as hour 24 or later of the day before.
        let one_day = SignedDuration::from_hours(24);
        utc = local.checked_sub(offset + one_day).ok()?;
        hour = utc.hour() + 24;
    }

    Some(format!(
        "{}T{hour:02}:{:02}:{:02}.{:09}Z",
        utc.date(),
        utc.minute(),
        utc.second(),
        utc.subsec_nanosecond()
    ))
}

/// Cuts a fraction to the digits that the parser takes. A valid `date-time` may have any number.
pub fn to_nanoseconds(text: &str) -> Cow<'_, str> {
    let Some((whole, rest)) = text.split_once('.') else {
        return text.into();
    };
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    if digits <= MAX_FRACTION_DIGITS {
        return text.into();
    }

    let fraction = &rest[..MAX_FRACTION_DIGITS];
    let offset = &rest[digits..];
    format!("{whole}.{fraction}{offset}").into()
}
