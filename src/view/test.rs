//! Renders the results of `stipule test`.

use stipule_service::{AddedTest, TestReport, TestResult};
use stipule_source::suggest;

use super::layout::paragraphs;
use super::style::{BOLD, GREEN, RED, pass_mark, styled};
use super::text::escape_controls;
use super::units::counted;

const MAX_FAILURES_PER_CASE: usize = 10;

/// Renders a line for each file, the failed cases, the uncovered steps, and the verdict.
pub(crate) fn render(report: &TestReport) -> String {
    let files: Vec<_> = report.by_file().map(file_line).collect();
    let mut parts = vec![files.join("\n")];
    for case in report.cases.iter().filter(|case| !case.passed) {
        let name = styled(BOLD, escape_controls(&case.name));
        parts.push(format!(
            "{} {name}{}",
            pass_mark(false),
            failure_lines(&case.failures)
        ));
    }
    parts.push(uncovered_lines(report));
    parts.push(verdict(report));
    paragraphs(parts)
}

fn file_line(cases: &[TestResult]) -> String {
    let passed = cases.iter().filter(|case| case.passed).count();
    let mark = pass_mark(passed == cases.len());
    let file = escape_controls(&cases[0].file);
    format!("{mark} {file}: {passed} of {} passed", cases.len())
}

/// Returns each failure after a line end.
fn failure_lines(failures: &[String]) -> String {
    let mut text = String::new();
    for failure in failures.iter().take(MAX_FAILURES_PER_CASE) {
        text += &format!("\n  {}", escape_controls(failure).replace('\n', "\n    "));
    }
    if failures.len() > MAX_FAILURES_PER_CASE {
        text += &format!("\n  and {} more", failures.len() - MAX_FAILURES_PER_CASE);
    }
    text
}

fn uncovered_lines(report: &TestReport) -> String {
    let mut lines = Vec::new();
    for (workflow, coverage) in &report.workflows {
        let line = match coverage.uncovered.len() {
            0 => continue,
            count if count == coverage.steps => format!("No case runs any step of `{workflow}`."),
            _ => {
                let steps = suggest::listed(&coverage.uncovered);
                format!("No case runs {steps} in `{workflow}`.")
            }
        };
        lines.push(escape_controls(&line));
    }
    lines.join("\n")
}

fn verdict(report: &TestReport) -> String {
    let total = counted(report.cases.len(), "case");
    let failed = report.cases.iter().filter(|case| !case.passed).count();
    let result = match failed {
        0 => format!("{total} {}", styled(GREEN, "passed")),
        _ => format!("{failed} of {total} {}", styled(RED, "failed")),
    };

    let steps: usize = report.workflows.values().map(|each| each.steps).sum();
    let covered = steps - report.uncovered.len();
    format!(
        "{result}. The cases cover {covered} of {}.",
        counted(steps, "step")
    )
}

/// Says where a case has been added, and whether it passes.
pub(crate) fn added(added: &AddedTest) -> String {
    let name = &added.case["name"];
    let text = escape_controls(&format!("Added the case {name} to {}.", added.path));
    if added.failures.is_empty() {
        return text + " It passes.";
    }
    let failures = failure_lines(&added.failures);
    format!("{text} With today's workflow and policy, it fails:{failures}")
}
