//! Renders the results of `stipule eval` and `stipule replay`.

use std::time::Duration;

use serde_json::Value;
use stipule_engine::Status;
use stipule_evals::{CaseChange, CaseResult, Comparison, EvalReport, Metric, Threshold};
use stipule_service::{AddedCase, ReplayReport, ReplayedDecision};
use stipule_source::{json, suggest};

use super::layout::{Row, paragraphs, table};
use super::style::{BOLD, DIM, GREEN, RED, pass_mark, status_mark, styled};
use super::text::{brief_text, escape_controls};
use super::units::{counted, dollars, duration, percent};

/// A list of cases, decisions or fields shows at most this many.
const MAX_LISTED: usize = 20;
const MAX_FAILURES_PER_CASE: usize = 5;
const MAX_VALUE_CHARS: usize = 160;

/// Renders an eval: the failed cases, the metrics, any comparison, and the verdict.
pub(crate) fn render(report: &EvalReport) -> String {
    let failed: Vec<_> = report.cases.iter().filter(|case| !case.passed).collect();
    let failure_rows: Vec<_> = failed
        .iter()
        .take(MAX_LISTED)
        .flat_map(|case| failure_rows(case))
        .collect();

    let mut parts = vec![
        table(&failure_rows) + &overflow_line(failed.len()),
        metric_table(report),
    ];
    if let Some(comparison) = &report.against {
        parts.push(changed_case_table(comparison));
        parts.push(comparison_summary(comparison));
    }
    parts.push(stood_in_for(report));
    parts.push(verdict(report, report.cases.len() - failed.len()));
    paragraphs(parts)
}

/// Says which steps' prompts the model was sent.
fn stood_in_for(report: &EvalReport) -> String {
    if report.steps.is_empty() {
        return String::new();
    }

    let steps = suggest::listed(&report.steps);
    escape_controls(&format!("The cases ran as {steps}."))
}

fn verdict(report: &EvalReport, passed_count: usize) -> String {
    let skill = format!("{}@{}", report.skill.id, report.skill.version);
    let skill = styled(BOLD, skill);
    let cases = counted(report.cases.len(), "case");
    let score = format!("{passed_count} of {cases} passed");

    if report.passed {
        let passes = styled(GREEN, "passes");
        format!("{skill} {passes} its eval: {score}.")
    } else {
        let fails = styled(RED, "fails");
        let shortfalls = report.shortfalls().collect::<Vec<_>>().join("; ");
        format!("{skill} {fails} its eval: {score}, and {shortfalls}.")
    }
}

/// Returns a row for each reason why a case failed, and one for its output.
fn failure_rows(case: &CaseResult) -> Vec<Row> {
    let mut rows = Vec::new();
    for failure in case.failures.iter().take(MAX_FAILURES_PER_CASE) {
        rows.push(vec![String::new(), brief_text(failure)]);
    }
    if !case.output.is_null() {
        let output = brief_text(&format!("output: {}", case.output));
        rows.push(vec![String::new(), styled(DIM, output)]);
    }

    if let Some(first_row) = rows.first_mut() {
        first_row[0] = failed_case_label(case);
    }
    rows
}

fn failed_case_label(case: &CaseResult) -> String {
    let mut label = format!("{} {}", status_mark(Status::Failed), brief_text(&case.name));
    if case.tries > 1 {
        label += &format!(" ({} of {} attempts passed)", case.passes, case.tries);
    }
    label
}

fn metric_table(report: &EvalReport) -> String {
    let rows: Vec<_> = Metric::ALL
        .into_iter()
        .filter_map(|metric| metric_row(report, metric))
        .collect();
    table(&rows)
}

/// Returns `None` for a metric that has neither a value nor a threshold.
fn metric_row(report: &EvalReport, metric: Metric) -> Option<Row> {
    let threshold = report
        .thresholds
        .iter()
        .find(|threshold| threshold.metric == metric);
    let value = match report.metrics[&metric] {
        Some(value) => metric_value(metric, value),
        None if threshold.is_some() => "-".to_owned(),
        None => return None,
    };

    let mut row = vec![metric.name().to_owned(), value];
    if let Some(comparison) = &report.against {
        let before = match comparison.metrics[&metric] {
            Some(value) => format!("was {}", metric_value(metric, value)),
            None => String::new(),
        };
        row.push(styled(DIM, before));
    }
    if let Some(threshold) = threshold {
        row.push(threshold_cell(threshold));
    }
    Some(row)
}

fn threshold_cell(threshold: &Threshold) -> String {
    let bound = if threshold.metric.is_higher_better() {
        "at least"
    } else {
        "at most"
    };
    let limit = metric_value(threshold.metric, threshold.limit);
    format!("{} {bound} {limit}", pass_mark(threshold.met))
}

fn metric_value(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Latency => duration(Duration::try_from_secs_f64(value).unwrap_or(Duration::MAX)),
        Metric::Cost => dollars(value),
        Metric::ToolCalls => format!("{value:.1}"),
        _ => percent(value),
    }
}

fn changed_case_table(comparison: &Comparison) -> String {
    let rows: Vec<_> = comparison
        .cases
        .iter()
        .filter(|case| case.before != case.after)
        .map(changed_case_row)
        .collect();
    table(&rows)
}

fn changed_case_row(case: &CaseChange) -> Row {
    let direction = if case.after > case.before {
        styled(GREEN, "better")
    } else {
        styled(RED, "worse")
    };
    let rates = format!("{} → {}", percent(case.before), percent(case.after));
    vec![direction, brief_text(&case.name), rates]
}

fn comparison_summary(comparison: &Comparison) -> String {
    let [low, high] = comparison.interval;
    let conclusion = if low > 0.0 {
        "it is better"
    } else if high < 0.0 {
        "it is worse"
    } else {
        "these cases show no significant difference"
    };

    let mut text = format!(
        "Compared with {}, the pass rate changes by {} points ({} to {}, at 95% confidence): \
         {conclusion}.",
        escape_controls(&comparison.name),
        signed_points(comparison.difference),
        signed_points(low),
        signed_points(high)
    );
    if comparison.left_out > 0 {
        let cases = counted(comparison.left_out, "case");
        text += &format!(" Excluded because the provider was unavailable: {cases}.");
    }
    text
}

/// Formats a change of a rate in percentage points.
fn signed_points(change: f64) -> String {
    let points = (change * 100.0).round() as i64;
    if points == 0 {
        return "0".to_owned();
    }
    format!("{points:+}")
}

/// Says which case was added, and what the user should still do with it.
pub(crate) fn added(added: &AddedCase) -> String {
    let advice = if added.case.get("expect").is_some() {
        "The case expects the recorded output. Correct it, or keep only the fields that matter."
    } else {
        "The decision failed, so the case expects only a valid answer. Add an `expect`."
    };
    escape_controls(&format!(
        "Added the case {} to `{}`.\n{advice}\nThe case contains the run's real data, so review \
         it before you commit it.",
        added.case["name"], added.path
    ))
}

/// Renders a replay: how each decision changed, and then the totals.
pub(crate) fn replay(replay: &ReplayReport) -> String {
    let diffs = replay.diffs.iter().take(MAX_LISTED).map(decision_diff);
    let diffs = paragraphs(diffs) + &overflow_line(replay.diffs.len());

    let skill = format!("{}@{}", replay.skill.id, replay.skill.version);
    let totals = format!(
        "Replayed {} on {}: {} the same, {} changed, {} failed.",
        counted(replay.replayed, "decision"),
        styled(BOLD, skill),
        replay.replayed - replay.changed - replay.failed,
        replay.changed,
        replay.failed
    );
    paragraphs([diffs, totals])
}

fn decision_diff(decision: &ReplayedDecision) -> String {
    let mut text = format!("{} of run {}", styled(BOLD, &decision.step), decision.run);
    if let Some(version) = &decision.version {
        text += &format!(", decided by {version}");
    }

    for difference in decision.fields.iter().take(MAX_LISTED) {
        let field = brief_text(&difference.field);
        let before = styled(RED, format!("- {}", brief_value(&difference.before)));
        let after = styled(GREEN, format!("+ {}", brief_value(&difference.after)));
        text += &format!("\n  {field}\n    {before}\n    {after}");
    }
    if let Some(error) = &decision.error {
        let mark = status_mark(Status::Failed);
        text += &format!("\n  {mark} {}: {}", error.kind, brief_text(&error.message));
    }
    text
}

fn brief_value(value: &Value) -> String {
    escape_controls(&json::shorten(&value.to_string(), MAX_VALUE_CHARS))
}

/// Says how many of `count` items a list leaves out. It is empty if the list shows them all.
fn overflow_line(count: usize) -> String {
    if count <= MAX_LISTED {
        return String::new();
    }
    format!(
        "\nAnd {} more. Use `--json` to see them all.",
        count - MAX_LISTED
    )
}
