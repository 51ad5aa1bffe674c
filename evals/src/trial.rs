//! One try at one case.

use serde_json::{Value, json};
use stipule_contracts::json;
use stipule_engine::FailureKind;
use stipule_engine::record::Decision;

use crate::Case;
use crate::case::Findings;
use crate::difference::{Fields, compare};

#[derive(Debug, Default)]
pub struct Trial {
    /// It has passed if there are none.
    pub failures: Vec<String>,
    pub output: Value,
    /// Absent if it failed for a reason other than its answer.
    pub(crate) is_valid: Option<bool>,
    pub(crate) is_outage: bool,
    pub(crate) found: Tally,
    pub(crate) tool_calls: usize,
    pub(crate) seconds: Option<f64>,
    pub(crate) cost_usd: Option<f64>,
}

/// Of a case's `findings`.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub all: usize,
    /// Of those, how many were expected.
    pub right: usize,
    /// How many of `expected` were found, out of how many; and the same of `absent`.
    pub expected: [usize; 2],
    pub absent: [usize; 2],
}

impl Trial {
    /// Holds a decision to all of a case but its `judge`.
    pub fn of(case: &Case, decision: &Decision) -> Self {
        let calls: Value = decision
            .calls
            .iter()
            .map(|it| json!({"capability": it.capability, "args": it.args}))
            .collect();
        let scope = json!({"input": decision.input, "output": decision.output, "calls": calls});
        let (mut failures, mut found) = (Vec::new(), Vec::new());
        if let Some(error) = &decision.error {
            failures.push(format!("{}: {}", error.kind, error.message));
        } else {
            let unmet = case
                .expect
                .iter()
                .flat_map(|it| compare("output", it, &decision.output, Fields::OfTheFirst));
            failures.extend(unmet.map(|it| match it.before == it.after {
                true => format!("{} is absent, not null", it.field),
                false => format!(
                    "{} is {}, not {}",
                    it.field,
                    json::brief(&it.after),
                    json::brief(&it.before)
                ),
            }));
            failures.extend(
                case.asserts
                    .iter()
                    .filter_map(|assert| match assert.holds(&scope) {
                        Ok(holds) => {
                            (!holds).then(|| format!("`{}` does not hold", assert.text().trim()))
                        }
                        Err(error) => Some(format!(
                            "`{}` cannot be evaluated: {error}",
                            assert.text().trim()
                        )),
                    }),
            );
            match case
                .findings
                .as_ref()
                .map(|findings| findings.found.evaluate(&scope))
            {
                Some(Ok(Value::Array(items))) => found = items,
                Some(Ok(Value::Null)) | None => {}
                Some(Ok(one)) => found.push(one),
                Some(Err(error)) => failures.push(format!("`found` cannot be evaluated: {error}")),
            }
        }
        let unanswered = decision
            .calls
            .iter()
            .filter_map(|call| call.error.as_ref())
            .filter(|_| decision.error.is_none());
        if !failures.is_empty() {
            failures
                .extend(unanswered.map(|error| format!("the model was told: {}", error.message)));
        }
        Self {
            failures,
            output: decision.output.clone(),
            is_valid: decision.error.as_ref().map_or(Some(true), |error| {
                matches!(
                    error.kind,
                    FailureKind::InvalidOutput | FailureKind::Truncated
                )
                .then_some(false)
            }),
            found: case
                .findings
                .as_ref()
                .map(|findings| Tally::of(findings, &found))
                .unwrap_or_default(),
            tool_calls: decision.calls.iter().filter(|call| call.is_tool()).count(),
            seconds: decision
                .measure
                .filter(|it| !it.is_outage)
                .map(|measure| measure.seconds),
            is_outage: decision.error.as_ref().is_some_and(|error| error.is_outage),
            cost_usd: decision.usage.cost_usd,
        }
    }

    pub fn has_passed(&self) -> bool {
        self.failures.is_empty()
    }
}

impl Tally {
    fn of(
        Findings {
            expected, absent, ..
        }: &Findings,
        found: &[Value],
    ) -> Self {
        let is =
            |label: &Value, item: &Value| compare("", label, item, Fields::OfTheFirst).is_empty();
        let among_found = |labels: &[Value]| {
            [
                labels
                    .iter()
                    .filter(|label| found.iter().any(|item| is(label, item)))
                    .count(),
                labels.len(),
            ]
        };
        let distinct: indexmap::IndexSet<_> = found.iter().collect();
        Self {
            all: distinct.len(),
            right: distinct
                .iter()
                .filter(|item| expected.iter().any(|label| is(label, item)))
                .count(),
            expected: among_found(expected),
            absent: among_found(absent),
        }
    }
}
