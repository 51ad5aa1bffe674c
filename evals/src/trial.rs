//! Grades one decision against one case.

use indexmap::IndexSet;
use serde_json::{Value, json};
use stipule_engine::FailureKind;
use stipule_engine::record::Decision;
use stipule_plan::expression::Expression;
use stipule_source::json;

use crate::case::{Case, Findings};
use crate::difference::{Difference, mismatches};

/// The result of one try at one case.
#[derive(Debug, Default)]
pub struct Trial {
    /// The reasons why the try failed. It has passed if there are none.
    pub failures: Vec<String>,
    /// The output of the decision.
    pub output: Value,
    /// Whether the answer was valid. It is `None` if the try failed for some other reason.
    pub(crate) is_valid: Option<bool>,
    /// Whether the try failed because the provider could not be used.
    pub(crate) is_outage: bool,
    /// Whether the try failed before the model had answered once.
    pub(crate) is_unanswered: bool,
    /// How the reported items compare with the case's `findings`.
    pub(crate) findings: FindingCounts,
    /// How many tools the model called.
    pub(crate) tool_calls: usize,
    /// How long the try took. It is `None` if that says nothing about the skill, as in an outage.
    pub(crate) seconds: Option<f64>,
    /// What the try cost, if that is known.
    pub(crate) cost_usd: Option<f64>,
}

/// How the items that a decision reported compare with a case's labels.
#[derive(Debug, Default)]
pub(crate) struct FindingCounts {
    /// The distinct reported items that were expected.
    pub precision: Share,
    /// The `expected` labels that were reported.
    pub recall: Share,
    /// The `absent` labels that were reported.
    pub false_positives: Share,
}

/// A number of items out of a total.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// How many items matched.
    pub matched: usize,
    /// How many items there were.
    pub total: usize,
}

impl Trial {
    /// Grades a decision against everything in a case but its `judge`.
    pub fn grade(case: &Case, decision: &Decision) -> Self {
        let grade = match &decision.error {
            Some(error) => Grade {
                failures: vec![format!("{}: {}", error.kind, error.message)],
                reported: Vec::new(),
            },
            None => grade_answer(case, decision),
        };
        let findings = match &case.findings {
            Some(findings) => FindingCounts::count(findings, &grade.reported),
            None => FindingCounts::default(),
        };
        let seconds = match decision.measure {
            Some(measure) if !measure.is_outage => Some(measure.seconds),
            _ => None,
        };

        Self {
            failures: grade.failures,
            output: decision.output.clone(),
            is_valid: is_valid_answer(decision),
            is_outage: decision.error.as_ref().is_some_and(|error| error.is_outage),
            is_unanswered: decision.error.is_some() && decision.turns.is_empty(),
            findings,
            tool_calls: decision.calls.iter().filter(|call| call.is_tool()).count(),
            seconds,
            cost_usd: decision.usage.cost_usd,
        }
    }

    /// Returns whether the try has passed.
    pub fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }
}

struct Grade {
    failures: Vec<String>,
    /// The items that the case's `found` expression gave.
    reported: Vec<Value>,
}

/// Grades a decision that has an output.
fn grade_answer(case: &Case, decision: &Decision) -> Grade {
    let scope = expression_scope(decision);
    let mut failures = Vec::new();

    if let Some(expected) = &case.expect {
        let mismatches = mismatches("output", expected, &decision.output);
        failures.extend(mismatches.iter().map(describe_mismatch));
    }
    for assertion in &case.asserts {
        if let Err(failure) = check_assertion(assertion, &scope) {
            failures.push(failure);
        }
    }

    let mut reported = Vec::new();
    if let Some(findings) = &case.findings {
        match findings.found.evaluate(&scope) {
            Ok(Value::Array(items)) => reported = items,
            Ok(Value::Null) => {}
            Ok(item) => reported.push(item),
            Err(error) => failures.push(format!("`found` cannot be evaluated: {error}")),
        }
    }

    // A call that failed does not fail the case, but it may explain a wrong answer.
    if !failures.is_empty() {
        for call in &decision.calls {
            if let Some(error) = &call.error {
                failures.push(format!("the model was told: {}", error.message));
            }
        }
    }
    Grade { failures, reported }
}

/// Returns the values that a case's expressions can read.
fn expression_scope(decision: &Decision) -> Value {
    let calls: Vec<_> = decision
        .calls
        .iter()
        .map(|call| json!({"capability": call.capability, "args": call.args}))
        .collect();
    json!({"input": decision.input, "output": decision.output, "calls": calls})
}

fn describe_mismatch(mismatch: &Difference) -> String {
    let field = &mismatch.field;
    // Both sides are null only where a null was expected and the field is missing.
    if mismatch.before == mismatch.after {
        return format!("{field} is absent, not null");
    }

    let expected = json::brief(&mismatch.before);
    let actual = json::brief(&mismatch.after);
    format!("{field} is {actual}, not {expected}")
}

fn check_assertion(assertion: &Expression, scope: &Value) -> Result<(), String> {
    let text = assertion.text().trim();
    match assertion.holds(scope) {
        Ok(true) => Ok(()),
        Ok(false) => Err(format!("`{text}` is false")),
        Err(error) => Err(format!("`{text}` cannot be evaluated: {error}")),
    }
}

/// Returns `None` if the decision failed for a reason other than the model's answer.
fn is_valid_answer(decision: &Decision) -> Option<bool> {
    let Some(error) = &decision.error else {
        return Some(true);
    };
    match error.kind {
        FailureKind::InvalidOutput | FailureKind::Truncated => Some(false),
        _ => None,
    }
}

impl FindingCounts {
    fn count(findings: &Findings, reported: &[Value]) -> Self {
        let distinct: IndexSet<_> = reported.iter().collect();
        let is_expected = |item: &Value| {
            findings
                .expected
                .iter()
                .any(|label| matches_label(label, item))
        };

        Self {
            precision: Share {
                matched: distinct.iter().filter(|item| is_expected(item)).count(),
                total: distinct.len(),
            },
            recall: share_reported(&findings.expected, reported),
            false_positives: share_reported(&findings.absent, reported),
        }
    }
}

/// Counts the labels that some reported item matches.
fn share_reported(labels: &[Value], reported: &[Value]) -> Share {
    let matched = labels
        .iter()
        .filter(|label| reported.iter().any(|item| matches_label(label, item)))
        .count();
    Share {
        matched,
        total: labels.len(),
    }
}

/// Returns whether an item has all the fields of a label.
fn matches_label(label: &Value, item: &Value) -> bool {
    mismatches("", label, item).is_empty()
}
