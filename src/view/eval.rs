//! Evals and replays, in words.

use std::time::Duration;

use stipule::contracts::json;
use stipule::engine::Status;
use stipule::evals::{CaseResult, Comparison, EvalReport, Metric};
use stipule::{AddedCase, Replay, Replayed};

use super::{
    BOLD, DIM, GREEN, RED, brief_text, counted, dollars, duration, inert, mark, percent, styled,
    table,
};

const MOST_SHOWN: usize = 20;

pub(crate) fn account(report: &EvalReport) -> String {
    let failed: Vec<_> = report.cases.iter().filter(|case| !case.passed).collect();
    let skill = styled(
        BOLD,
        format!("{}@{}", report.skill.id, report.skill.version),
    );
    let cases = format!(
        "{} of {} passed",
        report.cases.len() - failed.len(),
        counted(report.cases.len(), "case")
    );
    let verdict = match report.passed {
        true => format!("{skill} {} its eval: {cases}.", styled(GREEN, "passes")),
        false => {
            let why = report.shortfalls().collect::<Vec<_>>().join("; ");
            format!(
                "{skill} {} its eval: {cases}, and {why}.",
                styled(RED, "fails")
            )
        }
    };
    let failures = table(
        &failed
            .iter()
            .take(MOST_SHOWN)
            .flat_map(|case| failure(case))
            .collect::<Vec<_>>(),
    );
    let compared = report.against.as_ref().map(comparison).unwrap_or_default();
    paragraphs([
        failures + &rest(failed.len()),
        figures(report),
        compared,
        verdict,
    ])
}

fn failure(case: &CaseResult) -> Vec<Vec<String>> {
    let tries = if case.tries > 1 {
        format!(" ({} of {} tries passed)", case.passes, case.tries)
    } else {
        String::new()
    };
    let mut name = format!("{} {}{tries}", mark(Status::Failed), brief_text(&case.name));
    let output = (!case.output.is_null())
        .then(|| styled(DIM, brief_text(&format!("output: {}", case.output))));
    let lines = case
        .failures
        .iter()
        .take(5)
        .map(|why| brief_text(why))
        .chain(output);
    lines
        .map(|line| vec![std::mem::take(&mut name), line])
        .collect()
}

fn figures(report: &EvalReport) -> String {
    let shown = |metric: Metric, value: f64| match metric {
        Metric::Latency => duration(Duration::try_from_secs_f64(value).unwrap_or(Duration::MAX)),
        Metric::Cost => dollars(value),
        Metric::ToolCalls => format!("{value:.1}"),
        _ => percent(value),
    };
    let row = |metric: Metric| {
        let (value, threshold) = (
            report.metrics[&metric],
            report.thresholds.iter().find(|it| it.metric == metric),
        );
        let was = report
            .against
            .as_ref()
            .and_then(|old| old.metrics[&metric])
            .map(|old| format!("was {}", shown(metric, old)));
        let limit = threshold.map(|it| {
            let side = if metric.is_better_higher() {
                "least"
            } else {
                "most"
            };
            format!(
                "{} at {side} {}",
                mark(if it.met {
                    Status::Succeeded
                } else {
                    Status::Failed
                }),
                shown(metric, it.limit)
            )
        });
        let cells = [
            metric.name().to_owned(),
            value.map_or("-".to_owned(), |value| shown(metric, value)),
        ];
        let cells = cells.into_iter().chain(
            report
                .against
                .as_ref()
                .map(|_| styled(DIM, was.unwrap_or_default())),
        );
        (value.is_some() || threshold.is_some()).then(|| cells.chain(limit).collect())
    };
    table(&Metric::ALL.into_iter().filter_map(row).collect::<Vec<_>>())
}

fn comparison(
    Comparison {
        name,
        left_out,
        difference,
        interval: [low, high],
        cases,
        ..
    }: &Comparison,
) -> String {
    let changed = cases
        .iter()
        .filter(|case| case.before != case.after)
        .map(|case| {
            let word = if case.after > case.before {
                styled(GREEN, "better")
            } else {
                styled(RED, "worse")
            };
            vec![
                word,
                brief_text(&case.name),
                format!("{} → {}", percent(case.before), percent(case.after)),
            ]
        });
    let reading = match (*low > 0.0, *high < 0.0) {
        (true, _) => "it is better",
        (_, true) => "it is worse",
        _ => "these cases cannot tell the two apart",
    };
    let [difference, low, high] =
        [difference, low, high].map(|part| format!("{:+.0}", part * 100.0 + 0.0));
    let mut sum = format!(
        "Against {}, the pass rate moves by {difference} points ({low} to {high}, at 95%): {reading}.",
        inert(name)
    );
    sum.extend((*left_out > 0).then(|| {
        format!(
            " Left out, since the provider was not available: {}.",
            counted(*left_out, "case")
        )
    }));
    paragraphs([table(&changed.collect::<Vec<_>>()), sum])
}

pub(crate) fn added(AddedCase { path, case, .. }: &AddedCase) -> String {
    let advice = match case.get("expect") {
        Some(_) => {
            "It expects what was decided: correct that, or cut it down to the fields that matter."
        }
        None => "The decision had failed, so it expects only a valid answer: add an `expect`.",
    };
    inert(&format!(
        "Added the case {} to `{path}`.\n{advice}\nIt holds the run's real data; read it before you commit it.",
        case["name"]
    ))
}

pub(crate) fn replay(
    Replay {
        skill,
        replayed,
        changed,
        failed,
        diffs,
    }: &Replay,
) -> String {
    let diff = |Replayed {
                    run,
                    step,
                    version,
                    fields,
                    error,
                }: &Replayed| {
        let fields = fields.iter().take(MOST_SHOWN).map(|it| {
            let [before, after] =
                [&it.before, &it.after].map(|value| inert(&json::shorten(&value.to_string(), 160)));
            format!(
                "\n  {}\n    {}\n    {}",
                brief_text(&it.field),
                styled(RED, format!("- {before}")),
                styled(GREEN, format!("+ {after}"))
            )
        });
        let error = error.iter().map(|it| {
            format!(
                "\n  {} {}: {}",
                mark(Status::Failed),
                it.kind,
                brief_text(&it.message)
            )
        });
        let version = version
            .as_ref()
            .map(|version| format!(", decided by {version}"))
            .unwrap_or_default();
        format!(
            "{} of run {run}{version}{}",
            styled(BOLD, step),
            fields.chain(error).collect::<String>()
        )
    };
    let (skill, same) = (
        styled(BOLD, format!("{}@{}", skill.id, skill.version)),
        replayed - changed - failed,
    );
    let sum = format!(
        "Replayed {} on {skill}: {same} the same, {changed} changed, {failed} failed.",
        counted(*replayed, "decision")
    );
    paragraphs([
        paragraphs(diffs.iter().take(MOST_SHOWN).map(diff)) + &rest(diffs.len()),
        sum,
    ])
}

fn rest(count: usize) -> String {
    if count > MOST_SHOWN {
        format!("\nAnd {} more, which `--json` gives.", count - MOST_SHOWN)
    } else {
        String::new()
    }
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
}
