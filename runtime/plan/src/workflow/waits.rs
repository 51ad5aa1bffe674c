//! What a `wait` step waits for, and how long a `sleep` step sleeps.

use std::time::Duration;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::schema::SchemaLoader;
use stipule_source::yaml::{Fields, Kind, Node, Read};
use stipule_source::{Code, Diagnostic, Report, Source, Span, json};

use crate::expression::{Expression, Formula, millis_since_epoch};
use crate::policy::lint_schema;
use crate::validate_event_name;

/// The same limit holds for every duration in a file.
const MAX_SLEEP: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The event that a `wait` step waits for. Its key is the step's input.
#[derive(Clone, Debug)]
pub struct EventWait {
    /// The name of the event.
    pub event: String,
    /// What the event's data must fit. Without it, any data does.
    pub schema: Option<Schema>,
    /// How long one attempt waits.
    pub timeout: Duration,
}

/// What the input of a `sleep` step means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// It is a duration.
    For,
    /// It is a point in time.
    Until,
}

impl EventWait {
    /// Reads the value of `wait`, and returns the formula of the key too.
    pub(super) fn read(
        node: &Node,
        timeout: Duration,
        schemas: SchemaLoader<'_>,
        report: &Report,
    ) -> Option<(Self, Formula)> {
        Fields::read(node, "`wait`", report, |fields| {
            let event = fields.required("event", read_event_name);
            let key = fields.require("key").map(|key| Formula::read(key, report));
            let schema = fields.optional("schema", |node| schemas.read(node));
            lint_schema(schema.as_ref(), report);

            let wait = Self {
                event: event?,
                schema,
                timeout,
            };
            Some((wait, key?))
        })
    }

    /// Returns the error for a `wait` step, at `step`, that has no `timeout`.
    pub(super) fn missing_timeout(step: &Span) -> Diagnostic {
        let message = "a `wait` step needs a `timeout`, since its event may never come";
        let help = "add, for example, `timeout: 3d` beside `wait`";
        Diagnostic::error(Code::MissingKey, message, step).help(help)
    }

    /// Returns the error for a `wait` whose value is a duration.
    pub(super) fn meant_as_sleep(duration: &Node) -> Diagnostic {
        let text = duration.text().unwrap_or_default();
        let error = duration.invalid("`wait` takes an event, not a duration");
        error.help(format!("to pause for that long, write `sleep: {text}`"))
    }
}

impl Sleep {
    /// Returns the error for a `timeout`, at `key`, on a `sleep` step.
    pub(super) fn needless_timeout(key: &Span) -> Diagnostic {
        let message = "a `sleep` step takes no `timeout`, since it ends at its own time";
        let help = "remove it; to wait for an event for a limited time, use `wait`";
        Diagnostic::error(Code::UnknownKey, message, key).help(help)
    }

    /// Reads the value of `sleep`, and returns the formula of the duration or the time too.
    pub(super) fn read(node: &Node, report: &Report) -> Option<(Self, Formula)> {
        if let Kind::Map(_) = node.kind {
            return Fields::read(node, "`sleep`", report, |fields| {
                let time = fields.required("until", |time| read_time(time, report))?;
                Some((Self::Until, time))
            });
        }

        if !has_expression(node) {
            report.keep(node.duration())?;
        }
        Some((Self::For, Formula::read(node, report)))
    }

    /// Returns when a sleep with this input ends, if it begins at `now`. Both times are in
    /// milliseconds since 1970, and a time in the past becomes `now`.
    pub fn end(self, input: &Value, now: u64) -> Result<u64, String> {
        let duration = match self {
            Self::For => parse_duration(input)?,
            Self::Until => Duration::from_millis(parse_time(input)?.saturating_sub(now)),
        };
        if duration > MAX_SLEEP {
            let time = json::brief(input);
            return Err(format!("{time} is more than 100 years from now"));
        }
        Ok(now.saturating_add(duration.as_millis() as u64))
    }
}

fn read_event_name(node: &Node) -> Read<String> {
    let name = node.string()?;
    if has_expression(node) {
        let error = node.invalid("`event` takes a name, not an expression");
        return Err(error.help("put what differs from run to run in `key`"));
    }
    validate_event_name(&name).map_err(|reason| node.invalid(reason))?;
    Ok(name)
}

/// Reads a time that is written out, or an expression with or without its `${{ }}`.
fn read_time(node: &Node, report: &Report) -> Read<Formula> {
    if has_expression(node) {
        return Ok(Formula::read(node, report));
    }

    // No expression that gives a time starts with a digit.
    let text = node.string()?;
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        parse_time(&text.into()).map_err(|reason| node.invalid(reason))?;
        return Ok(Formula::read(node, report));
    }
    if is_plain_words(&text) {
        let error = node.invalid(format!(
            "`until` takes a time or an expression, not `{text}`"
        ));
        return Err(error.help(
            "write a time such as `2027-03-01T09:00:00+01:00`, or compute one, as in \
             `run.started_at | date_add('1d')`",
        ));
    }
    Expression::bare(node.excerpt()?).map(Formula::from)
}

/// Says whether a text is words such as `tomorrow` or `next Monday 9:00`, and no expression.
fn is_plain_words(text: &str) -> bool {
    let names = ["input", "item", "previous"];
    !text.split(' ').any(|word| names.contains(&word))
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || " :".contains(c))
}

fn has_expression(node: &Node) -> bool {
    node.text().is_ok_and(|text| text.contains("${{"))
}

/// Reads a computed duration by the rules for one that is written in a file.
fn parse_duration(value: &Value) -> Result<Duration, String> {
    let nowhere = Source::stored("sleep".to_owned(), "").whole();
    Node::from_json(value, &nowhere).duration().map_err(|_| {
        let given = json::brief(value);
        format!("{given} is not a duration such as `30s`, `2h` or `3d`")
    })
}

fn parse_time(value: &Value) -> Result<u64, String> {
    value.as_str().and_then(millis_since_epoch).ok_or_else(|| {
        let given = json::brief(value);
        format!(
            "{given} is neither a time with an offset, such as `2027-03-01T09:00:00+01:00`, nor a \
             date"
        )
    })
}
