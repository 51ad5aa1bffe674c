//! The status of one guard, and the words for its alarm.

use schemars::JsonSchema;
use serde::Serialize;

use crate::evidence::Interval;
use crate::guard::{Guard, GuardKind};
use crate::{Phase, Side};

/// The number of samples of each version.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Samples {
    /// The samples of the version that was stable when the rollout began.
    pub stable: u64,
    /// The samples of the candidate.
    pub candidate: u64,
}

/// The status of one guard in one phase.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "GuardStanding")]
pub struct GuardStatus {
    /// The guard's name: `failure_rate`, `cost`, `latency`, or that of a metric.
    pub name: String,
    /// The phase whose samples the guard takes.
    pub phase: Phase,
    /// How many samples the guard has taken.
    pub samples: Samples,
    /// The stable version's mean score on a metric. For the other guards, it is the fraction of
    /// decisions that fail, or that cost or take over twice the stable median.
    pub stable: Option<f64>,
    /// The same figure for the candidate.
    pub candidate: Option<f64>,
    /// By how much the candidate is worse. Below zero, it is better.
    pub estimate: Option<f64>,
    /// The lower and upper confidence bounds of the estimate.
    pub interval: [f64; 2],
    /// What the guard has concluded.
    pub verdict: GuardVerdict,
    /// The verdict in words.
    pub summary: String,
}

/// What a guard has concluded. It has `no_data` until both versions have samples. It has `passed`
/// if the candidate is at most 5 points worse, and raises an `alarm` if it is worse by more than
/// chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Verdict")]
#[expect(
    missing_docs,
    reason = "variant docs would turn OpenAPI's `enum` into `oneOf`"
)]
pub enum GuardVerdict {
    NoData,
    Undecided,
    Passed,
    Alarm,
}

impl GuardStatus {
    pub(super) fn of(phase: Phase, guard: &Guard) -> Self {
        let verdict = verdict(guard);
        let interval = reported_interval(guard, verdict);
        let counts = guard.evidence.counts;

        Self {
            name: guard.name.clone(),
            phase,
            samples: Samples {
                stable: counts.stable,
                candidate: counts.candidate,
            },
            stable: reported_mean(guard, Side::Stable),
            candidate: reported_mean(guard, Side::Candidate),
            estimate: guard.evidence.estimate(),
            interval: [interval.lower, interval.upper],
            verdict,
            summary: summary(verdict, interval),
        }
    }
}

fn verdict(guard: &Guard) -> GuardVerdict {
    if guard.evidence.estimate().is_none() {
        GuardVerdict::NoData
    } else if guard.is_alarmed() {
        GuardVerdict::Alarm
    } else if guard.has_passed() {
        GuardVerdict::Passed
    } else {
        GuardVerdict::Undecided
    }
}

/// Returns the guard's interval, adjusted so that it agrees with the estimate and the verdict.
fn reported_interval(guard: &Guard, verdict: GuardVerdict) -> Interval {
    let mut interval = guard.evidence.interval();
    if let Some(estimate) = guard.evidence.estimate() {
        interval.lower = interval.lower.min(estimate);
        interval.upper = interval.upper.max(estimate);
    }

    // The alarm's test is quicker than the interval, and has ruled out everything below zero.
    if verdict == GuardVerdict::Alarm {
        interval.lower = interval.lower.max(0.0);
    }
    interval
}

/// Returns a side's mean score for a metric, and its rate of harm for any other guard.
fn reported_mean(guard: &Guard, side: Side) -> Option<f64> {
    let harm = guard.evidence.mean_harm(side)?;
    if guard.kind() == GuardKind::Metric {
        Some(1.0 - harm)
    } else {
        Some(harm)
    }
}

fn summary(verdict: GuardVerdict, Interval { lower, upper }: Interval) -> String {
    match verdict {
        GuardVerdict::NoData => "not comparable yet".to_owned(),
        GuardVerdict::Alarm => "worse, by more than chance".to_owned(),
        GuardVerdict::Passed => format!("at most {}", points(upper)),
        GuardVerdict::Undecided => format!("anywhere from {} to {}", points(lower), points(upper)),
    }
}

/// Formats a difference in harm, as in "2.5 points worse".
fn points(difference: f64) -> String {
    let direction = if difference < 0.0 { "better" } else { "worse" };
    format!("{:.1} points {direction}", difference.abs() * 100.0)
}

/// Returns the reason that a rollout's history gives for a rollback by this guard.
pub(crate) fn describe_alarm(phase: Phase, guard: &Guard) -> String {
    let name = &guard.name;
    let counts = guard.evidence.counts;
    let percent = |side| reported_mean(guard, side).unwrap_or(0.0) * 100.0;
    let stable = percent(Side::Stable);
    let candidate = percent(Side::Candidate);

    let finding = match guard.kind() {
        GuardKind::FailureRate => format!("failed {candidate:.0}% of the time"),
        GuardKind::Cost => {
            format!("cost over twice the stable median {candidate:.0}% of the time")
        }
        GuardKind::Latency => {
            format!("took over twice the stable median {candidate:.0}% of the time")
        }
        GuardKind::Metric => format!("scored {candidate:.0}% on `{name}`"),
    };
    let prefix = if phase == Phase::Shadow {
        "in shadow, "
    } else {
        ""
    };
    format!(
        "{prefix}the candidate {finding}, against {stable:.0}%, over {} and {} samples; \
         `{name}` is worse by more than chance",
        counts.candidate, counts.stable
    )
}
