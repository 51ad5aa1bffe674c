//! How things look to a person.

pub(crate) mod doctor;
pub(crate) mod eval;
pub(crate) mod github;
mod live;
pub(crate) mod log;
pub(crate) mod manager;
mod output;
pub(crate) mod plan;
pub(crate) mod rollout;
pub(crate) mod run;
pub(crate) mod skill;
pub(crate) mod trace;
pub(crate) mod triggers;
pub(crate) mod versions;
pub(crate) mod why;

use std::fmt::Display;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use serde_json::Value;
use stipule::contracts::json;
use stipule::engine::{Status, Timestamp, Usage};

pub(crate) use self::live::Live;
pub(crate) use self::output::Output;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const RED: Style = AnsiColor::Red.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default().bold();
const LABEL_WIDTH: usize = 9;
const BRIEF_CHARS: usize = 300;
const MOST_FIELDS: usize = 12;

fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub(crate) fn aside(text: &str) -> String {
    styled(DIM, text)
}

fn look(status: Status) -> (Style, char) {
    match status {
        Status::Succeeded => (GREEN, '✓'),
        Status::Failed | Status::Cancelled => (RED, '✗'),
        Status::Running | Status::Waiting | Status::Interrupted => (YELLOW, '…'),
        Status::Pending | Status::Skipped => (DIM, '-'),
    }
}

fn mark(status: Status) -> String {
    let (style, mark) = look(status);
    styled(style, mark)
}

/// Text from a model, a server or an input, which must not be able to steer the terminal.
pub(crate) fn inert(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() && !matches!(c, '\n' | '\t') {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// On one line, and not too long.
pub(crate) fn brief_text(text: &str) -> String {
    inert(&json::shorten(text, BRIEF_CHARS)).replace('\n', "\\n")
}

/// An indented label, with the lines of `text` beside it.
fn labelled(label: &str, text: &str) -> String {
    let indent = format!("\n{}", " ".repeat(LABEL_WIDTH + 2));
    format!(
        "\n  {}{}",
        styled(DIM, format!("{label:LABEL_WIDTH$}")),
        text.replace('\n', &indent)
    )
}

/// An object with a line for each property; any other value on one line.
fn fields(value: &Value) -> String {
    let Some(map) = value.as_object().filter(|map| !map.is_empty()) else {
        return brief_text(&json::to_text(value));
    };
    let lines = map.iter().take(MOST_FIELDS).map(|(name, value)| {
        format!(
            "{}: {}",
            brief_text(name),
            brief_text(&json::to_text(value))
        )
    });
    let more = (map.len() > MOST_FIELDS).then(|| format!("and {} more", map.len() - MOST_FIELDS));
    lines.chain(more).collect::<Vec<_>>().join("\n")
}

/// Rows with their columns lined up.
fn table(rows: &[Vec<String>]) -> String {
    let width = |cell: &str| {
        anstream::adapter::strip_str(cell)
            .to_string()
            .chars()
            .count()
    };
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns)
        .map(|column| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(|cell| width(cell))
                .max()
                .unwrap_or(0)
        })
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, widest)| format!("{cell}{}", " ".repeat(widest - width(cell) + 2)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn tally(diagnostics: &[stipule::contracts::Diagnostic]) -> String {
    let errors = diagnostics.iter().filter(|found| found.is_error()).count();
    match (errors, diagnostics.len() - errors) {
        (0, 0) => "no mistakes".to_owned(),
        (errors, 0) => counted(errors, "error"),
        (0, warnings) => counted(warnings, "warning"),
        (errors, warnings) => format!(
            "{} and {}",
            counted(errors, "error"),
            counted(warnings, "warning")
        ),
    }
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    }
}

fn moment(at: Timestamp) -> String {
    let text = at.to_string();
    format!(
        "{} UTC",
        text.split('.').next().unwrap_or(&text).replace('T', " ")
    )
}

fn tokens(usage: &Usage) -> String {
    if usage.has_uncounted && usage.input_tokens == 0 {
        return "tokens not counted".to_owned();
    }
    let part = |count: u64, what: &str| {
        if count > 0 {
            format!(" ({count} {what})")
        } else {
            String::new()
        }
    };
    let (cached, reasoning) = (
        part(usage.cache_read_tokens, "cached"),
        part(usage.reasoning_tokens, "reasoning"),
    );
    let mut cost = usage
        .cost_usd
        .filter(|&cost| cost > 0.0)
        .map(|cost| format!(", {}", dollars(cost)))
        .unwrap_or_default();
    if usage.unanswered_requests > 0 && usage.cost_usd.is_none() {
        let estimate = usage
            .estimated_cost_usd
            .map(|usd| format!(", perhaps {}", dollars(usd)))
            .unwrap_or_default();
        cost = format!(
            ", {} unanswered, cost unknown{estimate}",
            counted(usage.unanswered_requests as usize, "request")
        );
    }
    format!(
        "{} tokens in{cached}, {} out{reasoning}{cost}",
        usage.input_tokens, usage.output_tokens
    )
}

fn percent(part: f64) -> String {
    format!("{}%", (part * 1000.0).round() / 10.0)
}

/// A cheap turn must not read as a free one.
fn dollars(cost: f64) -> String {
    format!("${cost:.0$}", if cost < 0.001 { 6 } else { 4 })
}

fn spending(usage: &Usage) -> String {
    format!(
        "{}, {}",
        counted(usage.model_calls as usize, "model call"),
        tokens(usage)
    )
}

/// Quoted if a shell would otherwise take it apart.
pub(crate) fn shell_word(word: &str) -> String {
    if word
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c))
    {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
