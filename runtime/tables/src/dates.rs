//! Reads dates and times as people write them, and spells them as RFC 3339.

use jiff::civil::{Date, Time};

use crate::readings::Readings;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// The `format` of a schema that wants a date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DateFormat {
    Date,
    DateTime,
}

/// Reads a date with any time of day, first with the day first and second with the month first.
pub(crate) fn read(text: &str, format: DateFormat) -> Option<Readings<String>> {
    let text = text.to_lowercase();
    let (date, time) = split_time(&text);
    let time = match time {
        Some(time) => read_time(time)?,
        None => "00:00:00Z".to_owned(),
    };

    let spell = |date: Date| match format {
        DateFormat::Date => date.to_string(),
        DateFormat::DateTime => format!("{date}T{time}"),
    };
    let [day_first, month_first] = read_date(date)?;
    Readings::of(day_first.map(spell), month_first.map(spell))
}

/// Returns whether a date has dots between its parts. Those who write them put the day first.
pub(crate) fn has_dots(text: &str) -> bool {
    split_time(text).0.contains('.')
}

fn split_time(text: &str) -> (&str, Option<&str>) {
    let Some((before, _)) = text.split_once(':') else {
        return (text, None);
    };
    let date = before.trim_end_matches(|character: char| character.is_ascii_digit());
    let time = &text[date.len()..];
    (date.strip_suffix('t').unwrap_or(date), Some(time))
}

fn read_date(text: &str) -> Option<[Option<Date>; 2]> {
    let mut numbers = Vec::new();
    let mut named_month = None;
    for word in text.split([' ', '\u{a0}', '-', '/', '.', ',']) {
        if ["", "of", "at"].contains(&word) || find_name(&WEEKDAYS, word).is_some() {
            continue;
        }
        match find_name(&MONTHS, word) {
            Some(_) if named_month.is_some() => return None,
            Some(index) => named_month = Some((index + 1).to_string()),
            None => numbers.push(without_ordinal(word)?),
        }
    }

    let only = match (named_month, numbers.as_slice()) {
        (Some(month), [year, day]) if year.len() == 4 => date(year, &month, day),
        (Some(month), [day, year]) => date(year, &month, day),
        (None, [all]) if all.len() == 8 => date(&all[..4], &all[4..6], &all[6..]),
        (None, [year, month, day]) if year.len() == 4 => date(year, month, day),
        (None, [first, second, year]) => {
            return Some([date(year, second, first), date(year, first, second)]);
        }
        _ => None,
    };
    Some([only, only])
}

/// Finds a name, which may be cut to three letters or more.
fn find_name(names: &[&str], word: &str) -> Option<usize> {
    if word.len() < 3 {
        return None;
    }
    names.iter().position(|name| name.starts_with(word))
}

/// Returns the digits of a word such as `15` or `3rd`.
fn without_ordinal(word: &str) -> Option<&str> {
    let endings = ["st", "nd", "rd", "th"];
    let digits = endings.iter().find_map(|ending| word.strip_suffix(ending));
    let digits = digits.unwrap_or(word);
    is_digits(digits).then_some(digits)
}

fn date(year: &str, month: &str, day: &str) -> Option<Date> {
    // A shorter year would need a guess at its century.
    if year.len() != 4 {
        return None;
    }
    Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
}

/// Reads a time such as `2:30 pm` or `14:30:00.5+01:00`. One without an offset is taken as UTC.
fn read_time(text: &str) -> Option<String> {
    let is_clock = |character: char| character.is_ascii_digit() || ":.,".contains(character);
    let end = text.find(|character| !is_clock(character));
    let (clock, rest) = text.split_at(end.unwrap_or(text.len()));
    let (clock, fraction) = clock.split_once(['.', ',']).unwrap_or((clock, ""));

    let parts: Vec<_> = clock.split(':').collect();
    let (hour, minute, second) = match parts.as_slice() {
        [hour, minute] if fraction.is_empty() => (hour, minute, &"0"),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let mut hour: i8 = hour.parse().ok()?;

    let mut zone = rest.trim();
    for (word, added_hours) in [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)] {
        if let Some(rest) = zone.strip_prefix(word)
            && (1..=12).contains(&hour)
        {
            hour = hour % 12 + added_hours;
            zone = rest.trim();
            break;
        }
    }

    let time = Time::new(hour, minute.parse().ok()?, second.parse().ok()?, 0).ok()?;
    let offset = read_offset(zone)?;
    if fraction.is_empty() {
        return Some(format!("{time}{offset}"));
    }
    is_digits(fraction).then(|| format!("{time}.{fraction}{offset}"))
}

fn read_offset(zone: &str) -> Option<String> {
    let offset = zone
        .strip_prefix("utc")
        .or_else(|| zone.strip_prefix("gmt"));
    let offset = offset.unwrap_or(zone);
    if offset.is_empty() || offset == "z" {
        return Some("Z".to_owned());
    }

    let digits = offset.strip_prefix(['+', '-'])?.replace(':', "");
    if !is_digits(&digits) || digits.len() > 4 {
        return None;
    }
    let (hours, minutes) = match digits.len() {
        1 | 2 => (digits.as_str(), "00"),
        length => digits.split_at(length - 2),
    };
    Some(format!("{}{hours:0>2}:{minutes}", &offset[..1]))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::Evidence;

    fn certain(text: &str, format: DateFormat) -> Option<String> {
        Evidence::default().choose(read(text, format)?).ok()
    }

    #[test]
    fn a_date_is_read_as_people_write_it() {
        let spellings = [
            "2026-01-15",
            "2026/1/15",
            "20260115",
            "15.01.2026",
            "1/15/2026",
            "15-Jan-2026",
            "Thursday, January 15th, 2026",
            "2026-01-15 00:00:00",
        ];
        for text in spellings {
            assert_eq!(
                certain(text, DateFormat::Date).as_deref(),
                Some("2026-01-15"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_time_keeps_its_offset_and_is_otherwise_utc() {
        let examples = [
            (
                "2026-01-15T14:30:00.250+01:00",
                "2026-01-15T14:30:00.250+01:00",
            ),
            ("2026-01-15 14:30 -0530", "2026-01-15T14:30:00-05:30"),
            ("1/15/2026 2:30 PM", "2026-01-15T14:30:00Z"),
            ("1/15/2026 12:05 am", "2026-01-15T00:05:00Z"),
            ("Thu, 15 Jan 2026 14:30:00 GMT", "2026-01-15T14:30:00Z"),
            ("2026-01-15", "2026-01-15T00:00:00Z"),
        ];
        for (text, expected) in examples {
            assert_eq!(
                certain(text, DateFormat::DateTime).as_deref(),
                Some(expected)
            );
        }
    }

    #[test]
    fn nothing_is_guessed() {
        let texts = [
            "03/04/2026",
            "1/15/26",
            "2026-02-30",
            "46037",
            "May 2026",
            "2026-01-15 9:00 EST",
        ];
        for text in texts {
            assert_eq!(certain(text, DateFormat::DateTime), None, "{text}");
        }
    }

    #[test]
    fn whatever_is_read_from_random_text_is_a_date() {
        let pieces = [
            "2026", "1", "15", "-", "/", ":", " ", "é", "jan", "T", "pm", "+", "İ", ".",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let length = random.usize(1..10);
            let text: String = (0..length)
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Some(date) = certain(&text, DateFormat::Date) {
                assert!(date.parse::<Date>().is_ok(), "{text}");
            }
        }
    }
}
