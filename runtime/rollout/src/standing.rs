//! How a rollout stands, in figures and in words that need no statistics.

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use stipule_contracts::{SkillId, Version};

use crate::guard::{Guard, Guards, MARGIN};
use crate::{Change, Phase, Rollout, Stage, State, Tally};

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Standing")]
pub struct RolloutStatus {
    pub skill: SkillId,
    /// The version that is stable now, which after a promotion is the candidate.
    pub stable: Version,
    pub candidate: Version,
    /// The one that was stable when it began.
    pub previous: Version,
    /// `"shadow"`, a percentage or `"holdback"`; null once it has ended.
    pub stage: Value,
    pub stages: Vec<Value>,
    pub min_samples: u64,
    pub metrics: Vec<String>,
    pub state: State,
    /// Why it last changed.
    pub reason: String,
    /// What has to happen for it to go on.
    pub missing: Vec<String>,
    /// In shadow until there is a canary, and from then on in the canary and the holdback.
    pub samples: Samples,
    pub guards: Vec<GuardStanding>,
    /// Of the latest phase, with the stable version first.
    pub tally: Tally,
    /// Oldest first. It includes the earlier rollouts of the same candidate.
    pub history: Vec<Value>,
    /// After a rollback, the workflows that have no stable version to go back to. A list of
    /// rollouts leaves it empty.
    pub affected_workflows: Vec<AffectedWorkflow>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AffectedWorkflow {
    pub workflow: String,
    /// What has become of it, as the rest of a sentence that starts with its name.
    pub problem: String,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Samples {
    pub stable: u64,
    pub candidate: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct GuardStanding {
    pub name: String,
    pub phase: Phase,
    pub samples: Samples,
    /// A metric's mean score, or else the part of decisions that fail, or cost or take over twice
    /// the stable median.
    pub stable: Option<f64>,
    pub candidate: Option<f64>,
    /// By how much the candidate is worse. Below zero, it is better.
    pub estimate: Option<f64>,
    pub interval: [f64; 2],
    pub verdict: Verdict,
    pub summary: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    NoData,
    Undecided,
    Passed,
    Alarm,
}

impl From<[u64; 2]> for Samples {
    fn from([stable, candidate]: [u64; 2]) -> Self {
        Self { stable, candidate }
    }
}

impl Rollout {
    pub fn standing(&self) -> RolloutStatus {
        let [previous, candidate] = self.versions.clone();
        let counted = self
            .phases
            .iter()
            .filter(|guards| guards.phase != Phase::Shadow || self.phases.len() == 1);
        let samples = counted.fold([0, 0], |sum, guards| {
            [sum[0] + guards.samples[0], sum[1] + guards.samples[1]]
        });
        let change = |Change {
                          at,
                          by,
                          change,
                          reason,
                      }: &Change| {
            let at = humantime::format_rfc3339_seconds(
                SystemTime::UNIX_EPOCH + Duration::from_millis(*at),
            )
            .to_string();
            json!({"at": at, "by": by, "change": change, "reason": reason})
        };
        RolloutStatus {
            skill: self.skill.clone(),
            stable: if self.state == State::Promoted {
                candidate.clone()
            } else {
                previous.clone()
            },
            stage: self.stage.map(stage).into(),
            stages: self.terms.stages.iter().copied().map(stage).collect(),
            min_samples: self.terms.min_samples,
            metrics: self.terms.metrics.clone(),
            state: self.state,
            reason: self
                .history
                .last()
                .map(|change| change.reason.clone())
                .unwrap_or_default(),
            missing: self
                .unseen_failures()
                .into_iter()
                .chain(self.missing())
                .collect(),
            tally: self
                .phases
                .last()
                .map(|guards| guards.tally)
                .unwrap_or_default(),
            samples: samples.into(),
            guards: self
                .phases
                .iter()
                .flat_map(|guards| {
                    guards
                        .all
                        .iter()
                        .map(|guard| GuardStanding::of(guards.phase, guard))
                })
                .collect(),
            history: self.history.iter().map(change).collect(),
            affected_workflows: Vec::new(),
            candidate,
            previous,
        }
    }

    fn unseen_failures(&self) -> Option<String> {
        let tally = self.stage.and(self.phases.last())?.tally;
        let ([stable, candidate], [old, new]) =
            (tally.rates().map(|rate| rate * 100.0), tally.outages);
        let outages = (old + new > 0).then(|| {
            format!(
                "Outages, which are no samples, failed {new} decisions of the candidate and {old} of {}.",
                self.versions[0]
            )
        });
        let held = tally.looks_worse().then(|| {
        format!(
            "Of all its decisions, samples or not, the candidate has failed {candidate:.0}%, against {stable:.0}%. While that is so, it goes no further by itself: see `stipule decisions --skill {}@{} --where error`.",
            self.skill, self.versions[1]
        )
    });
        outages
            .into_iter()
            .chain(held)
            .reduce(|first, second| format!("{first} {second}"))
    }

    fn missing(&self) -> Vec<String> {
        let (Some(stage), Some(guards)) = (self.stage, self.phases.last()) else {
            return Vec::new();
        };
        let (skill, left) = (
            &self.skill,
            self.terms.min_samples.saturating_sub(self.in_stage),
        );
        if self.state == State::Paused {
            return vec![format!(
                "No traffic reaches the candidate until `stipule rollout resume {skill}`."
            )];
        } else if stage == Stage::Holdback {
            return vec![format!(
                "5% of keys stay on {} for {left} more of its samples, in case the guards find something.",
                self.versions[0]
            )];
        }
        let mut missing = Vec::from_iter(
            (left > 0).then(|| format!("This stage needs {left} more samples of the candidate.")),
        );
        if stage.share() >= 1.0 && !guards.have_passed() {
            missing.push(
                "At 100% there is nothing to compare with, so no guard can act. Promote or roll back by hand."
                    .to_owned(),
            );
        } else if self.holds_for_a_person() {
            let decide =
                format!("`stipule rollout promote {skill}` or `stipule rollout rollback {skill}`");
            missing.push(format!("No `--metric` measures whether its answers are good, so it stays at {stage}. Look at them, and then {decide}."));
        } else if stage != Stage::Shadow || self.next_stage().is_none() {
            missing.extend(missing_evidence(guards));
        }
        missing
    }
}

fn stage(stage: Stage) -> Value {
    match stage {
        Stage::Canary(percent) if percent.fract() == 0.0 => json!(percent as u32),
        Stage::Canary(percent) => json!(percent),
        other => other.to_string().into(),
    }
}

fn missing_evidence(guards: &Guards) -> impl Iterator<Item = String> {
    guards.all.iter().filter(|guard| guard.must_pass() && !guard.has_passed()).map(|Guard { name, evidence, .. }| {
        let what = if name == "failure_rate" { "samples" } else { "scores" };
        match (evidence.counts.contains(&0), evidence.samples_until(MARGIN)) {
            (true, _) if what == "scores" && guards.phase == Phase::Shadow => {
format!("`{name}` needs scores for both versions: for a run, and for its shadow, whose id `stipule why` gives.")
}
(true, _) if what == "scores" => {
                format!("`{name}` needs scores for both versions, and cannot pass without. Score the skill's first decision in each run: `stipule feedback RUN STEP {name}=VALUE`.")
            }
            (true, _) => format!("`{name}` needs samples of both versions."),
            (_, Some(more)) => format!("`{name}` needs about {more} more {what} of the candidate, if they go as they have so far."),
            (_, None) => format!("`{name}` looks about 5 points worse, or more, so far. Unless later {what} are better, it will not pass."),
        }
    })
}

impl GuardStanding {
    fn of(phase: Phase, guard: &Guard) -> Self {
        let harms @ [stable, candidate] = guard.evidence.rates();
        let estimate = stable
            .zip(candidate)
            .map(|(stable, candidate)| candidate - stable);
        let [low, high] = guard.evidence.interval();
        let (low, high) = estimate.map_or((low, high), |estimate| {
            (low.min(estimate), high.max(estimate))
        });
        let (verdict, low, summary) = match estimate {
            None => (Verdict::NoData, low, "not comparable yet".to_owned()),
            // The alarm's own bets are quicker than the interval's, and have ruled out all below
            // zero.
            Some(_) if guard.is_alarmed() => (
                Verdict::Alarm,
                low.max(0.0),
                "worse, by more than chance".to_owned(),
            ),
            Some(_) if guard.has_passed() => {
                (Verdict::Passed, low, format!("at most {}", points(high)))
            }
            Some(_) => (
                Verdict::Undecided,
                low,
                format!("anywhere from {} to {}", points(low), points(high)),
            ),
        };
        let [stable, candidate] =
            harms.map(|harm| harm.map(|harm| if guard.is_metric() { 1.0 - harm } else { harm }));
        let (name, samples) = (guard.name.clone(), guard.evidence.counts.into());
        Self {
            name,
            phase,
            samples,
            stable,
            candidate,
            estimate,
            interval: [low, high],
            verdict,
            summary,
        }
    }
}

fn points(worse: f64) -> String {
    format!(
        "{:.1} points {}",
        worse.abs() * 100.0,
        if worse < 0.0 { "better" } else { "worse" }
    )
}

pub(crate) fn alarm(phase: Phase, guard: &Guard) -> String {
    let GuardStanding {
        name,
        stable,
        candidate,
        samples,
        ..
    } = GuardStanding::of(phase, guard);
    let [stable, candidate] = [stable, candidate].map(|rate| rate.unwrap_or(0.0) * 100.0);
    let what = match name.as_str() {
        "failure_rate" => format!("failed {candidate:.0}% of the time"),
        "cost" => format!("cost over twice the stable median {candidate:.0}% of the time"),
        "latency" => format!("took over twice the stable median {candidate:.0}% of the time"),
        metric => format!("scored {candidate:.0}% on `{metric}`"),
    };
    let place = if phase == Phase::Shadow {
        "in shadow, "
    } else {
        ""
    };
    format!(
        "{place}the candidate {what}, against {stable:.0}%, over {} and {} samples; `{name}` is worse by more than chance",
        samples.candidate, samples.stable
    )
}
