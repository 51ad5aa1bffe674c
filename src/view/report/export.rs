//! Writes the rows of a report as CSV.

use std::collections::BTreeSet;

use stipule_service::{Cost, Report, ReportRow};
use stipule_source::csv::{join_row, text_cell};

use crate::view::text::escape_controls;

const COLUMNS: [&str; 10] = [
    "decisions",
    "failed",
    "cached",
    "cost_usd",
    "known_cost_usd",
    "latency_p50",
    "latency_p95",
    "shadows",
    "shadow_cost_usd",
    "judge_cost_usd",
];

/// The columns that each metric has, as in `scores.correct`.
const METRIC_COLUMNS: [&str; 3] = ["scores", "scored", "monitor_errors"];

/// Returns a header and a line for each row. What is unknown is an empty cell.
pub(crate) fn csv(report: &Report) -> String {
    let mut metrics = BTreeSet::new();
    for row in &report.rows {
        metrics.extend(row.scores.keys());
        metrics.extend(row.monitor_errors.keys());
    }

    let mut header: Vec<String> = report.by.iter().map(|key| key.name().to_owned()).collect();
    header.extend(COLUMNS.map(str::to_owned));
    for metric in &metrics {
        header.extend(METRIC_COLUMNS.map(|column| format!("{column}.{metric}")));
    }

    let mut lines = vec![join_row(header, b',')];
    for row in &report.rows {
        let mut cells = Vec::new();
        for key in &report.by {
            let text = escape_controls(&row.key(*key).unwrap_or_default());
            cells.push(text_cell(&text).into_owned());
        }
        cells.extend(numbers(row));
        for metric in &metrics {
            cells.extend(metric_cells(row, metric));
        }
        lines.push(join_row(cells, b','));
    }

    // Excel takes a file for UTF-8 only if it starts with this mark. Other programs may stumble on
    // it, so it is written only where it matters.
    let text = lines.join("\n");
    if text.is_ascii() {
        text
    } else {
        format!("\u{feff}{text}")
    }
}

fn numbers(row: &ReportRow) -> [String; COLUMNS.len()] {
    [
        row.decisions.to_string(),
        row.failed.to_string(),
        row.cached.to_string(),
        cost(row.cost_usd),
        row.known_cost_usd.to_string(),
        optional(row.latency_p50),
        optional(row.latency_p95),
        row.shadows.to_string(),
        cost(row.shadow_cost_usd),
        cost(row.judge_cost_usd),
    ]
}

fn metric_cells(row: &ReportRow, metric: &str) -> [String; METRIC_COLUMNS.len()] {
    [
        optional(row.scores.get(metric).copied()),
        row.scored.get(metric).unwrap_or(&0).to_string(),
        row.monitor_errors.get(metric).unwrap_or(&0).to_string(),
    ]
}

fn cost(cost: Cost) -> String {
    optional(cost.into())
}

fn optional(number: Option<f64>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}
