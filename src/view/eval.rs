//! Renders the results of `stipule eval` and `stipule replay`.

use std::time::Duration;

use serde_json::Value;
use stipule_engine::Status;
use stipule_engine::record::SkillUsed;
use stipule_evals::{ByModel, CaseChange, CaseResult, Comparison, EvalReport, Metric, Threshold};
use stipule_service::{ReplayReport, ReplayedDecision};
use stipule_source::{json, suggest};

use super::layout::{Row, paragraphs, table};
use super::style::{BOLD, DIM, GREEN, RED, pass_mark, status_mark, styled};
use super::text::{brief_text, escape_controls};
use super::units::{counted, dollars, duration, percent};

/// A list of cases, decisions or fields shows at most this many.
const MAX_LISTED: usize = 20;
const MAX_FAILURES_PER_CASE: usize = 5;
const MAX_VALUE_CHARS: usize = 160;

const NOTHING_TO_COMPARE: &str = "a provider was unavailable, so no case has an answer from both";

/// Renders an eval: the failed cases, the metrics, any comparison, and the verdict.
pub(crate) fn render(report: &EvalReport) -> String {
    let mut parts = vec![failed_cases(report), metric_table(report)];
    if let Some(comparison) = &report.against {
        parts.push(changed_case_table(comparison));
        parts.push(comparison_summary(comparison));
    }
    parts.push(stood_in_for(report));
    parts.push(verdict(report, &skill_name(&report.skill)));
    paragraphs(parts)
}

/// Renders an eval of several models: the failed cases of each, one table, and the verdicts.
pub(crate) fn models(reports: &ByModel<EvalReport>) -> String {
    let Some((first_name, first)) = reports.models.first() else {
        return String::new();
    };

    let mut parts = Vec::new();
    let mut conclusions = Vec::new();
    let mut verdicts = Vec::new();
    for (name, report) in &reports.models {
        parts.push(under_model(name, &failed_cases(report)));

        let subject = format!("{} on {name}", skill_name(&report.skill));
        verdicts.push(verdict(report, &escape_controls(&subject)));
        if name != first_name {
            conclusions.push(model_conclusion(name, first_name, report.gain_over(first)));
        }
        if let Some(comparison) = &report.against {
            let name = escape_controls(name);
            conclusions.push(format!("{name}: {}", comparison_summary(comparison)));
        }
    }

    parts.push(model_table(reports));
    parts.push(conclusions.join("\n"));
    parts.push(stood_in_for(first));
    parts.push(verdicts.join("\n"));
    paragraphs(parts)
}

/// Puts the name of a model above a text, unless that is empty.
fn under_model(model: &str, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    format!(
        "{}\n{text}",
        styled(BOLD, format!("On {}:", escape_controls(model)))
    )
}

/// Returns a table with a row for each model, and a column for each metric that says something.
fn model_table(reports: &ByModel<EvalReport>) -> String {
    let mut metrics = Metric::ALL.to_vec();
    metrics.retain(|metric| {
        let mut values = reports.models.values().map(|report| report.metrics[metric]);
        match metric {
            Metric::Latency | Metric::Cost => true,
            Metric::ToolCalls => values.any(|value| value.is_some_and(|calls| calls > 0.0)),
            _ => values.any(|value| value.is_some()),
        }
    });

    let mut header = vec![styled(DIM, "model")];
    header.extend(metrics.iter().map(|metric| styled(DIM, metric.name())));
    let mut rows = vec![header];
    for (name, report) in &reports.models {
        let mut row = vec![format!(
            "{} {}",
            pass_mark(report.passed),
            escape_controls(name)
        )];
        for metric in &metrics {
            row.push(optional_value(*metric, report.metrics[metric]));
        }
        rows.push(row);
    }
    table(&rows)
}

fn optional_value(metric: Metric, value: Option<f64>) -> String {
    match value {
        Some(value) => metric_value(metric, value),
        None if metric == Metric::Cost => "unknown".to_owned(),
        None => "-".to_owned(),
    }
}

fn model_conclusion(name: &str, first_name: &str, gain: Option<[f64; 2]>) -> String {
    let Some([low, high]) = gain else {
        return escape_controls(&format!(
            "{name} cannot be compared with {first_name}: {NOTHING_TO_COMPARE}."
        ));
    };
    escape_controls(&format!(
        "The pass rate of {name} differs from that of {first_name} by {} to {} points, at 95% \
         confidence: {}.",
        signed_points(low),
        signed_points(high),
        conclusion([low, high])
    ))
}

fn skill_name(skill: &SkillUsed) -> String {
    format!("{}@{}", skill.id, skill.version)
}

fn failed_cases(report: &EvalReport) -> String {
    let failed: Vec<_> = report.cases.iter().filter(|case| !case.passed).collect();
    let rows: Vec<_> = failed
        .iter()
        .take(MAX_LISTED)
        .flat_map(|case| failure_rows(case))
        .collect();
    table(&rows) + &overflow_line(failed.len())
}

/// Says which steps' prompts the model was sent.
fn stood_in_for(report: &EvalReport) -> String {
    if report.steps.is_empty() {
        return String::new();
    }

    let steps = suggest::listed(&report.steps);
    escape_controls(&format!("The cases ran as {steps}."))
}

fn verdict(report: &EvalReport, subject: &str) -> String {
    let skill = styled(BOLD, subject);
    let passed_count = report.cases.iter().filter(|case| case.passed).count();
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

/// Says what the confidence interval of a gain shows.
fn conclusion([low, high]: [f64; 2]) -> &'static str {
    if low > 0.0 {
        "it is better"
    } else if high < 0.0 {
        "it is worse"
    } else {
        "these cases show no significant difference"
    }
}

fn comparison_summary(comparison: &Comparison) -> String {
    if comparison.cases.is_empty() {
        let name = escape_controls(&comparison.name);
        let cases = counted(comparison.left_out, "case");
        return format!(
            "There is no comparison with {name}, since no case has an answer from both. Excluded \
             because the provider was unavailable: {cases}."
        );
    }

    let [low, high] = comparison.interval;
    let conclusion = conclusion(comparison.interval);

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

/// Renders a replay: how each decision changed, and then the totals.
pub(crate) fn replay(replay: &ReplayReport) -> String {
    let mut totals = format!(
        "Replayed {} on {}: {} the same, {} changed, {} failed.",
        counted(replay.replayed, "decision"),
        styled(BOLD, skill_name(&replay.skill)),
        same_count(replay),
        replay.changed,
        replay.failed
    );
    if replay.corrected > 0 {
        totals += &format!(
            "\nCompared with {}, of which it gets {} right.",
            counted(replay.corrected, "correction"),
            replay.fixed
        );
    }
    paragraphs([decision_diffs(replay), totals])
}

/// Renders a replay on several models: the changes on each, and then one table.
pub(crate) fn replays(reports: &ByModel<ReplayReport>) -> String {
    let Some((_, first)) = reports.models.first() else {
        return String::new();
    };
    let has_corrections = first.corrected > 0;

    let mut header = vec!["model", "same", "changed", "failed"];
    if has_corrections {
        header.push("corrections right");
    }
    header.extend(["latency", "cost"]);
    let mut rows: Vec<Row> = vec![header.into_iter().map(|name| styled(DIM, name)).collect()];

    let mut parts = Vec::new();
    for (name, report) in &reports.models {
        parts.push(under_model(name, &decision_diffs(report)));

        let mut row = vec![
            escape_controls(name),
            same_count(report).to_string(),
            report.changed.to_string(),
            report.failed.to_string(),
        ];
        if has_corrections {
            row.push(format!("{} of {}", report.fixed, report.corrected));
        }
        row.push(optional_value(Metric::Latency, report.latency));
        row.push(optional_value(Metric::Cost, report.cost));
        rows.push(row);
    }

    parts.push(table(&rows));
    parts.push(format!(
        "Replayed {} on {} with each model.",
        counted(first.replayed, "decision"),
        styled(BOLD, skill_name(&first.skill))
    ));
    paragraphs(parts)
}

fn same_count(replay: &ReplayReport) -> usize {
    replay.replayed - replay.changed - replay.failed
}

fn decision_diffs(replay: &ReplayReport) -> String {
    let diffs = replay.diffs.iter().take(MAX_LISTED).map(decision_diff);
    paragraphs(diffs) + &overflow_line(replay.diffs.len())
}

fn decision_diff(decision: &ReplayedDecision) -> String {
    let mut text = format!("{} of run {}", styled(BOLD, &decision.step), decision.run);
    if let Some(version) = &decision.version {
        text += &format!(", decided by {version}");
    }
    if decision.corrected {
        text += ", as corrected";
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
