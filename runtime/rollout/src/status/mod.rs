//! The status document of a rollout, in figures and in words that need no statistics.

mod blockers;
mod guard;
mod savings;

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use stipule_contracts::{SkillId, Version};

pub(crate) use self::guard::describe_alarm;
pub use self::guard::{GuardStatus, GuardVerdict, Samples};
pub use self::savings::{Saving, Savings};
use crate::names::Names;
use crate::{HistoryEntry, ModelChange, Phase, Rollout, RolloutState, Side, Stage, Tally};

/// The status of a rollout.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Standing")]
pub struct RolloutStatus {
    /// The rollout's number, which is unique among those of all skills.
    pub number: u32,
    /// The skill that is rolled out.
    pub skill: SkillId,
    /// The version that is stable now, which after a promotion is the candidate.
    pub stable: Version,
    /// The version that is, or was, being rolled out.
    pub candidate: Version,
    /// The version that was stable when the rollout began.
    pub previous: Version,
    /// The models that are compared. It is null if only a version is rolled out.
    pub models: Option<ModelChange>,
    /// The model that the skill uses now, if an earlier rollout has promoted it.
    pub promoted_model: Option<String>,
    /// The current stage: `"shadow"`, a percentage or `"holdback"`. It is null after the end.
    pub stage: Value,
    /// The stages that the rollout was started with.
    pub stages: Vec<Value>,
    /// How many samples each stage needs.
    pub min_samples: u64,
    /// The feedback scores that have a guard.
    pub metrics: Vec<String>,
    /// Whether the rollout is in progress, or how it ended.
    pub state: RolloutState,
    /// Why the rollout last changed.
    pub reason: String,
    /// What has to happen for the rollout to advance.
    pub missing: Vec<String>,
    /// What in the project keeps the rollout from working as it was meant to.
    pub warnings: Vec<String>,
    /// The monitors that have failed on some samples. An error is no score.
    pub monitor_errors: Vec<MonitorErrors>,
    /// The samples in shadow until there is a canary, and from then on those of the canary and the
    /// holdback.
    pub samples: Samples,
    /// The guards of every phase that has begun.
    pub guards: Vec<GuardStatus>,
    /// What the candidate saves in cost and in time.
    pub savings: Savings,
    /// All decisions of the latest phase, whether or not they are samples.
    pub tally: Tally,
    /// Every change, oldest first. It includes the earlier rollouts of the same candidate.
    pub history: Vec<Value>,
    /// After a rollback, the workflows that have no stable version to go back to. A list of
    /// rollouts leaves it empty.
    pub affected_workflows: Vec<AffectedWorkflow>,
}

/// How often one monitor has failed on the samples of a rollout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct MonitorErrors {
    /// The monitor's name.
    pub monitor: String,
    /// The number of its errors.
    pub count: u64,
    /// The message of the latest.
    pub last_error: String,
}

/// A workflow that a rollback has left without a stable version of the skill.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AffectedWorkflow {
    /// The workflow's name.
    pub workflow: String,
    /// The effect on the workflow, as the rest of a sentence that starts with its name.
    pub problem: String,
}

impl RolloutStatus {
    /// Names a side in a sentence, by its version, its model or both.
    pub fn label(&self, side: Side) -> String {
        self.names(side).label()
    }

    /// Names a side above a column, as in `1.1.0`, `cheap` or `1.1.0 on cheap`.
    pub fn heading(&self, side: Side) -> String {
        self.names(side).heading()
    }

    /// Names the skill and its candidate, as in `triage@1.1.0` or `triage on cheap`.
    pub fn title(&self) -> String {
        self.names(Side::Candidate).title(&self.skill)
    }

    fn names(&self, side: Side) -> Names<'_> {
        let version = match side {
            Side::Stable => &self.previous,
            Side::Candidate => &self.candidate,
        };
        Names {
            version,
            model: self.models.as_ref().map(|models| models.of(side)),
            changes_version: self.previous != self.candidate,
        }
    }
}

impl Rollout {
    /// Returns the rollout's status. It has nothing that only the caller knows: the affected
    /// workflows, the warnings, the errors of monitors, and what earlier rollouts have done.
    pub fn status(&self) -> RolloutStatus {
        let stable = if self.state == RolloutState::Promoted {
            self.candidate()
        } else {
            self.stable()
        };
        let reason = self.history.last().map(|change| change.reason.clone());
        let tally = self.phases.last().map(|guards| guards.tally);

        RolloutStatus {
            number: self.number,
            skill: self.skill.clone(),
            stable: stable.clone(),
            candidate: self.candidate().clone(),
            previous: self.stable().clone(),
            models: self.models.clone(),
            promoted_model: None,
            stage: self.stage.as_ref().map(stage_to_json).into(),
            stages: self.config.stages.iter().map(stage_to_json).collect(),
            min_samples: self.config.min_samples,
            metrics: self.config.metrics.clone(),
            state: self.state,
            reason: reason.unwrap_or_default(),
            missing: blockers::describe(self),
            warnings: Vec::new(),
            monitor_errors: Vec::new(),
            samples: reported_samples(self),
            guards: guard_statuses(self),
            savings: Savings::of(&self.spending),
            tally: tally.unwrap_or_default(),
            history: self.history.iter().map(change_to_json).collect(),
            affected_workflows: Vec::new(),
        }
    }
}

fn reported_samples(rollout: &Rollout) -> Samples {
    let has_later_phases = rollout.phases.len() > 1;
    let mut total = Samples {
        stable: 0,
        candidate: 0,
    };
    for guards in &rollout.phases {
        if guards.phase == Phase::Shadow && has_later_phases {
            continue;
        }
        total.stable += guards.samples.stable;
        total.candidate += guards.samples.candidate;
    }
    total
}

fn guard_statuses(rollout: &Rollout) -> Vec<GuardStatus> {
    let mut statuses = Vec::new();
    for phase_guards in &rollout.phases {
        for guard in &phase_guards.guards {
            statuses.push(GuardStatus::of(phase_guards.phase, guard));
        }
    }
    statuses
}

fn stage_to_json(stage: &Stage) -> Value {
    match *stage {
        Stage::Canary(percent) if percent.fract() == 0.0 => json!(percent as u32),
        Stage::Canary(percent) => json!(percent),
        Stage::Shadow | Stage::Holdback => stage.to_string().into(),
    }
}

fn change_to_json(change: &HistoryEntry) -> Value {
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(change.at);
    json!({
        "at": humantime::format_rfc3339_seconds(time).to_string(),
        "by": change.by,
        "change": change.change,
        "reason": change.reason,
    })
}
