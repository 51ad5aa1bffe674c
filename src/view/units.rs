//! Formats counts, times, tokens and money.

use std::time::Duration;

use stipule_engine::{Timestamp, Usage};
use stipule_source::Diagnostic;

/// Returns a count with its noun, as in "1 run" and "2 runs".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Counts the errors and warnings, as in "1 error and 2 warnings".
pub(crate) fn diagnostic_counts(diagnostics: &[Diagnostic]) -> String {
    let errors = diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.is_error())
        .count();
    let warnings = diagnostics.len() - errors;

    match (errors, warnings) {
        (0, 0) => "no errors".to_owned(),
        (_, 0) => counted(errors, "error"),
        (0, _) => counted(warnings, "warning"),
        _ => format!(
            "{} and {}",
            counted(errors, "error"),
            counted(warnings, "warning")
        ),
    }
}

/// Formats a duration as `250ms`, `1.5s`, `2m 5s` or `1h 30m`.
pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{}ms", time.as_millis()),
        1..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Formats a time to the second, as in `2026-01-31 09:30:00 UTC`.
pub(super) fn timestamp(at: Timestamp) -> String {
    let text = at.to_string();
    let whole_seconds = text.split('.').next().unwrap_or(&text);
    format!("{} UTC", whole_seconds.replace('T', " "))
}

/// Formats a fraction as a percentage with at most one decimal.
pub(super) fn percent(fraction: f64) -> String {
    format!("{}%", (fraction * 1000.0).round() / 10.0)
}

/// Formats a cost. A very small one gets more decimals, so that it does not read as free.
pub(super) fn dollars(cost: f64) -> String {
    let decimals = if cost < 0.001 { 6 } else { 4 };
    format!("${cost:.decimals$}")
}

/// Describes the model calls, tokens and cost of some work.
pub(crate) fn calls_and_tokens(usage: &Usage) -> String {
    let calls = counted(usage.model_calls as usize, "model call");
    format!("{calls}, {}", tokens(usage))
}

/// Describes the tokens and cost of some work.
pub(super) fn tokens(usage: &Usage) -> String {
    if usage.has_uncounted && usage.input_tokens == 0 {
        return "tokens not counted".to_owned();
    }

    let mut text = format!("{} tokens in", usage.input_tokens);
    if usage.cache_read_tokens > 0 {
        text += &format!(" ({} cached)", usage.cache_read_tokens);
    }

    text += &format!(", {} out", usage.output_tokens);
    if usage.reasoning_tokens > 0 {
        text += &format!(" ({} reasoning)", usage.reasoning_tokens);
    }

    match usage.cost_usd {
        Some(cost) if cost > 0.0 => text += &format!(", {}", dollars(cost)),
        None if usage.unanswered_requests > 0 => {
            let requests = counted(usage.unanswered_requests as usize, "request");
            text += &format!(", {requests} unanswered, cost unknown");
            if let Some(estimate) = usage.estimated_cost_usd {
                text += &format!(", perhaps {}", dollars(estimate));
            }
        }
        _ => {}
    }
    text
}
