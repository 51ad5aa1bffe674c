//! Reading a cron line, and finding the times on a wall clock that it matches.

use croner::Cron;
use croner::parser::CronParser;
use jiff::civil::DateTime;

use crate::error::ScheduleError;

const MAX_LINE_BYTES: usize = 1000;
const FORM: &str = "write `MINUTE HOUR DAY MONTH WEEKDAY`, such as `30 2 * * MON-FRI`";

const NICKNAMES: [(&str, &str); 7] = [
    ("@HOURLY", "0 * * * *"),
    ("@DAILY", "0 0 * * *"),
    ("@MIDNIGHT", "0 0 * * *"),
    ("@WEEKLY", "0 0 * * 0"),
    ("@MONTHLY", "0 0 1 * *"),
    ("@YEARLY", "0 0 1 1 *"),
    ("@ANNUALLY", "0 0 1 1 *"),
];

/// The parser knows these by their first three letters.
const LONG_NAMES: &str = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY JANUARY \
    FEBRUARY MARCH APRIL JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER";

/// What one position of a line means.
struct Field {
    name: &'static str,
    values: &'static str,
    /// The number of values after which the field starts over.
    cycle: u64,
}

const MINUTE: usize = 1;
const HOUR: usize = 2;
const FIELDS: [Field; 6] = [
    Field {
        name: "second",
        values: "0 to 59",
        cycle: 60,
    },
    Field {
        name: "minute",
        values: "0 to 59",
        cycle: 60,
    },
    Field {
        name: "hour",
        values: "0 to 23",
        cycle: 24,
    },
    Field {
        name: "day of the month",
        values: "1 to 31, or `L` for the last",
        cycle: 31,
    },
    Field {
        name: "month",
        values: "1 to 12, or JAN to DEC",
        cycle: 12,
    },
    Field {
        name: "weekday",
        values: "0 to 7, or SUN to SAT",
        cycle: 7,
    },
];

/// A cron line that is valid, and that matches some time.
#[derive(Clone, Debug)]
pub struct CronLine {
    text: String,
    cron: Box<Cron>,
    /// Whether it matches a time in each of a day's hours.
    pub(crate) has_every_hour: bool,
    /// Whether it states a rhythm within the hour, such as `*/15`.
    pub(crate) has_minute_interval: bool,
}

impl CronLine {
    /// Reads five fields, six of which the first is the second, or a nickname such as `@daily`.
    pub fn parse(text: &str) -> Result<Self, ScheduleError> {
        let fields = split(text)?;
        for (position, written) in fields.iter().enumerate() {
            check_field(position, written)?;
        }
        let Some(cron) = parse_fields(&fields.join(" ")) else {
            return Err(ScheduleError::new("this is not a cron line", FORM));
        };

        let words: Vec<_> = text.split_whitespace().collect();
        let line = Self {
            text: words.join(" "),
            cron: Box::new(cron),
            has_every_hour: has_every_hour(&fields[HOUR]),
            has_minute_interval: fields[MINUTE].contains(['*', '/']),
        };
        if line
            .first_from(DateTime::constant(2000, 1, 1, 0, 0, 0, 0))
            .is_none()
        {
            return Err(ScheduleError::new(
                format!("the cron line `{}` never fires", line.text),
                "no month that it names has such a day; write `L` for the last day of a month",
            ));
        }
        Ok(line)
    }

    /// Returns the line as it was written, with single spaces.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the first time on a wall clock that it matches, from `start` itself on.
    pub(crate) fn first_from(&self, start: DateTime) -> Option<DateTime> {
        self.cron.find_next_occurrence(&start, true).ok()
    }
}

/// Returns the six fields of a line, in upper case and with short names.
fn split(text: &str) -> Result<Vec<String>, ScheduleError> {
    if text.len() > MAX_LINE_BYTES {
        let message = format!("a cron line can have at most {MAX_LINE_BYTES} characters");
        return Err(ScheduleError::new(message, FORM));
    }

    let mut line = text.trim().to_ascii_uppercase();
    if line.starts_with("TZ=") || line.starts_with("CRON_TZ=") {
        let help = "put the zone beside the line, as in `timezone: Europe/Berlin`";
        return Err(ScheduleError::new(
            "a cron line cannot have a time zone",
            help,
        ));
    }
    if line.starts_with('@') {
        line = expand_nickname(&line)?.to_owned();
    }
    for name in LONG_NAMES.split_whitespace() {
        line = line.replace(name, &name[..3]);
    }

    let mut fields: Vec<String> = line.split_whitespace().map(str::to_owned).collect();
    match fields.len() {
        5 => fields.insert(0, "0".to_owned()),
        6 => {}
        count => {
            let message =
                format!("a cron line has 5 fields, or 6 with seconds first, but this has {count}");
            return Err(ScheduleError::new(message, FORM));
        }
    }
    Ok(fields)
}

fn expand_nickname(line: &str) -> Result<&'static str, ScheduleError> {
    for (nickname, expansion) in NICKNAMES {
        if line == nickname {
            return Ok(expansion);
        }
    }
    Err(ScheduleError::new(
        format!("`{}` is not a schedule", line.to_lowercase()),
        "write `@hourly`, `@daily`, `@weekly`, `@monthly`, `@yearly`, or a line such as \
         `*/5 * * * *` for every five minutes",
    ))
}

/// Checks one field on its own, since the parser's errors do not say which field they are about.
fn check_field(position: usize, written: &str) -> Result<(), ScheduleError> {
    let Field {
        name,
        values,
        cycle,
    } = FIELDS[position];
    let message = format!("`{written}` is not a valid {name} in a cron line");

    // `*/90` would be accepted, and would fire once an hour.
    for part in written.split(',') {
        if let Some((_, step)) = part.split_once('/')
            && step.parse().is_ok_and(|step: u64| step > cycle)
        {
            let help = format!("a step cannot be over {cycle}, since the count then starts again");
            return Err(ScheduleError::new(message, help));
        }
    }

    let mut alone = ["*"; FIELDS.len()];
    alone[position] = written;
    if parse_fields(&alone.join(" ")).is_none() {
        let help = format!(
            "the {name} is {values}. Write `*`, a value, a list such as `1,3`, a rising range \
             such as `1-5`, or a step such as `*/2`"
        );
        return Err(ScheduleError::new(message, help));
    }
    Ok(())
}

fn parse_fields(line: &str) -> Option<Cron> {
    // Many schedulers take `0/15` for `*/15`, and so people write it.
    let parser = CronParser::builder().sloppy_ranges(true).build();
    parser.parse(line).ok()
}

fn has_every_hour(hours: &str) -> bool {
    let Some(cron) = parse_fields(&format!("0 0 {hours} * * *")) else {
        return false;
    };
    (0..24).all(|hour| {
        let time = DateTime::constant(2000, 1, 1, hour, 0, 0, 0);
        cron.is_time_matching(&time).unwrap_or(false)
    })
}
