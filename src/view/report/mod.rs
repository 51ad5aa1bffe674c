//! Renders `stipule report`, as tables with small charts or as CSV.

mod charts;
mod export;

use std::time::Duration;

use stipule_service::{Cost, FailedMonitor, GroupBy, Report, ReportRow, ScoreDrop};

use self::charts::Charts;
pub(crate) use self::export::csv;
use super::layout::{Row, paragraphs, table};
use super::style::{DIM, RED, YELLOW, styled};
use super::text::brief_text;
use super::units::{counted, dollars, duration, percent, timestamp};

/// Renders the rows and their totals, the scores, and whatever needs attention.
pub(crate) fn text(report: &Report) -> String {
    let period = format!(
        "from {} to {}",
        timestamp(report.period.since),
        timestamp(report.period.until)
    );
    if report.rows.is_empty() {
        return format!("No decisions {period}.");
    }

    let mut alerts = Vec::new();
    alerts.extend(report.drops.iter().map(describe_drop));
    alerts.extend(report.failed_monitors.iter().map(describe_failure));

    let charts = Charts::new(report);
    paragraphs([
        format!("Decisions {period}"),
        decision_table(report, &charts),
        score_table(report, &charts),
        overhead_table(report),
        totals(report),
        alerts.join("\n"),
    ])
}

fn decision_table(report: &Report, charts: &Charts) -> String {
    let mut rows = Vec::new();
    for row in &report.rows {
        if row.decisions == 0 && row.cost_usd == Cost::default() {
            continue;
        }
        let mut cells = keys(report, row);
        cells.extend([
            row.decisions.to_string(),
            failures(row),
            cost(row.cost_usd),
            latency(row.latency_p50),
            latency(row.latency_p95),
            charts.decisions(row),
            charts.cost(row),
        ]);
        rows.push(cells);
    }

    let titles = [
        "decisions",
        "failed",
        "cost",
        "p50",
        "p95",
        "traffic",
        "spend",
    ];
    titled_table(report, &titles, rows)
}

fn score_table(report: &Report, charts: &Charts) -> String {
    let mut rows = Vec::new();
    for row in &report.rows {
        for (metric, score) in &row.scores {
            let mut mean = format!("{score:.2}");
            if row.drops.iter().any(|drop| drop.metric == *metric) {
                mean = styled(RED, format!("{mean} ↓"));
            }

            let mut cells = keys(report, row);
            cells.extend([
                brief_text(metric),
                mean,
                row.scored[metric].to_string(),
                charts.score(row, metric),
            ]);
            rows.push(cells);
        }
    }
    titled_table(report, &["metric", "score", "scored", "trend"], rows)
}

/// Shows what was spent beside the live decisions.
fn overhead_table(report: &Report) -> String {
    let mut rows = Vec::new();
    for row in &report.rows {
        if row.shadows == 0 && row.judge_cost_usd == Cost::default() {
            continue;
        }
        let mut cells = keys(report, row);
        cells.extend([
            row.shadows.to_string(),
            cost(row.shadow_cost_usd),
            cost(row.judge_cost_usd),
        ]);
        rows.push(cells);
    }
    titled_table(report, &["shadows", "shadow cost", "judge cost"], rows)
}

/// Puts the titles of the keys and of the other columns above some rows, if there are any.
fn titled_table(report: &Report, titles: &[&str], mut rows: Vec<Row>) -> String {
    if rows.is_empty() {
        return String::new();
    }

    let mut header = Vec::new();
    header.extend(report.by.iter().map(|key| styled(DIM, key.name())));
    header.extend(titles.iter().map(|title| styled(DIM, title)));
    rows.insert(0, header);
    table(&rows)
}

fn keys(report: &Report, row: &ReportRow) -> Row {
    let cell = |key: &GroupBy| brief_text(row.key(*key).as_deref().unwrap_or("-"));
    report.by.iter().map(cell).collect()
}

fn failures(row: &ReportRow) -> String {
    if row.failed == 0 {
        return "0".to_owned();
    }
    let share = percent(row.failed as f64 / row.decisions as f64);
    format!("{} ({share})", row.failed)
}

fn cost(cost: Cost) -> String {
    match (cost.known_usd > 0.0, cost.unknown > 0) {
        (false, false) => "$0".to_owned(),
        (true, false) => dollars(cost.known_usd),
        (false, true) => "unknown".to_owned(),
        (true, true) => format!("at least {}", dollars(cost.known_usd)),
    }
}

fn latency(seconds: Option<f64>) -> String {
    match seconds {
        Some(seconds) => duration(Duration::from_millis((seconds * 1e3).round() as u64)),
        None => "-".to_owned(),
    }
}

fn totals(report: &Report) -> String {
    let mut decisions = 0;
    let mut cached = 0;
    let mut live = Cost::default();
    let mut overhead = Cost::default();
    for row in &report.rows {
        decisions += row.decisions;
        cached += row.cached;
        live.add(row.cost_usd);
        overhead.add(row.shadow_cost_usd);
        overhead.add(row.judge_cost_usd);
    }

    let mut text = counted(decisions as usize, "decision");
    if cached > 0 {
        text += &format!(" ({cached} from the cache)");
    }
    text += &format!(". Cost: {}", cost(live));
    if overhead != Cost::default() {
        text += &format!(", plus {} for shadows and judges", cost(overhead));
    }
    text += ".";

    let unknown = live.unknown + overhead.unknown;
    if unknown > 0 {
        let calls = counted(unknown as usize, "model call");
        let hint = format!("{calls} had no `price`, no token counts or no answer.");
        text += &format!("\n{}", styled(DIM, hint));
    }
    text
}

fn describe_drop(drop: &ScoreDrop) -> String {
    let [lower, upper] = drop.interval;
    format!(
        "{}: `{}` of {} fell from {:.2} to {:.2} at {}\n  \
         That is by {:.2} (99% interval {lower:.2} to {upper:.2}), with {} scores before and {} \
         since.",
        styled(RED, "drop"),
        brief_text(&drop.metric),
        brief_text(drop.skill.as_str()),
        drop.before,
        drop.after,
        timestamp(drop.since),
        drop.before - drop.after,
        drop.scored_before,
        drop.scored_after,
    )
}

fn describe_failure(failed: &FailedMonitor) -> String {
    let mut text = format!(
        "{}: the monitor `{}` of {} failed on {}",
        styled(YELLOW, "warning"),
        brief_text(&failed.monitor),
        brief_text(failed.skill.as_str()),
        counted(failed.count as usize, "decision"),
    );
    if let Some(message) = &failed.message {
        text += &format!("\n  In run {}: {}", failed.run, brief_text(message));
    }
    text
}
