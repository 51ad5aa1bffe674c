//! A rollout from its start to its end: taking samples, advancing, and applying commands.

use serde::{Deserialize, Serialize};
use stipule_contracts::{SkillId, Version};

use crate::guard::PhaseGuards;
use crate::spending::Spending;
use crate::status::describe_alarm;
use crate::{
    Measurement, ModelChange, Observed, Phase, RolloutConfig, RolloutRouting, RolloutState, Side,
    Stage,
};

/// The author of the changes that a rollout makes by itself.
const SYSTEM_USER: &str = "stipule";

// These are the words for changes in a rollout's history.
const PAUSED: &str = "paused";
const RESUMED: &str = "resumed";
const PROMOTED: &str = "promoted";
const ENDED_HOLDBACK: &str = "ended the holdback";
const ROLLED_BACK: &str = "rolled back";
const SUPERSEDED: &str = "superseded";

/// The rollout of a version of a skill, of a model for it, or of both, with all that its guards
/// have seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// The rollout's number, which the store assigns and keeps beside the JSON.
    #[serde(skip)]
    pub number: u32,
    /// The skill that is rolled out.
    pub skill: SkillId,
    /// The stored pair of versions. Read it with [`Self::stable`] and [`Self::candidate`].
    pub versions: [Version; 2],
    /// The models of the two sides, if a model is rolled out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub models: Option<ModelChange>,
    /// The settings that the rollout was started with.
    #[serde(rename = "terms")]
    pub config: RolloutConfig,
    /// Whether the rollout is in progress, or how it ended.
    pub state: RolloutState,
    /// The current stage. It is `None` once the rollout has ended.
    pub stage: Option<Stage>,
    /// Every change so far, oldest first.
    pub history: Vec<HistoryEntry>,
    /// A number that is hashed with each key, so that each rollout picks different keys.
    pub(crate) salt: u64,
    /// The number of the candidate's samples in this stage, or in the holdback the old version's.
    #[serde(rename = "in_stage")]
    pub(crate) samples_in_stage: u64,
    /// The guards of each phase that has begun, oldest first.
    pub(crate) phases: Vec<PhaseGuards>,
    /// What the samples have cost, and how long they have taken.
    #[serde(default)]
    pub(crate) spending: Spending,
}

/// What a person can ask a rollout to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutCommand {
    /// Sends all traffic to the stable version, and keeps the stage.
    Pause,
    /// Continues a paused rollout in its stage.
    Resume,
    /// Makes the candidate stable with no holdback, or ends the holdback.
    Promote,
    /// Ends the rollout, and sends all traffic to the version that was stable before it.
    RollBack,
}

/// One entry in a rollout's history.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    /// When the change was made, in milliseconds since 1970.
    pub at: u64,
    /// Who made the change.
    pub by: String,
    /// What happened, as in "paused" or "went to 25%".
    pub change: String,
    /// Why it happened.
    pub reason: String,
}

impl Rollout {
    /// Starts a rollout in its first stage. `versions` has the stable version first. `start` says
    /// who has started it, and on what evidence. To roll out a model, set [`Self::models`] next.
    pub fn new(
        skill: SkillId,
        versions: [Version; 2],
        config: RolloutConfig,
        salt: u64,
        start: HistoryEntry,
    ) -> Self {
        let first_stage = config.stages.first().copied();
        let mut rollout = Self {
            number: 0,
            skill,
            versions,
            models: None,
            config,
            state: RolloutState::Active,
            stage: None,
            history: vec![start],
            salt,
            samples_in_stage: 0,
            phases: Vec::new(),
            spending: Spending::default(),
        };
        rollout.enter(first_stage);
        rollout
    }

    /// Returns the version that was stable when the rollout began, even after a promotion.
    pub fn stable(&self) -> &Version {
        &self.versions[Side::Stable.index()]
    }

    /// Returns the version that is, or was, being rolled out.
    pub fn candidate(&self) -> &Version {
        &self.versions[Side::Candidate.index()]
    }

    /// Returns the part of the rollout that planning a workflow needs.
    pub fn routing(&self) -> RolloutRouting {
        RolloutRouting {
            number: self.number,
            skill: self.skill.clone(),
            versions: self.versions.clone(),
            models: self.models.clone(),
            state: self.state,
            is_live: self.stage.is_some(),
        }
    }

    /// Names a side in a sentence, by its version, its model or both.
    pub fn label(&self, side: Side) -> String {
        self.routing().label(side)
    }

    /// Adds a decision to the tally of its phase, whether or not it is also a sample.
    pub fn count(&mut self, phase: Phase, observed: Observed<Measurement>) {
        if let Some(guards) = self.guards_of(phase) {
            guards.tally.count(observed);
        }
    }

    /// Adds a sample to the guards of its phase, which may advance the rollout or roll it back.
    ///
    /// A sample may come after its phase has ended. It still counts there, and can still raise an
    /// alarm.
    pub fn observe(&mut self, phase: Phase, observed: Observed<Measurement>, now: u64) {
        let lead = self.spending.candidate_lead();
        if let Some(guards) = self.guards_of(phase) {
            guards.head_start.advance(now, lead);
            guards.observe(observed);
        }
        self.spending.add(observed);
        if self.counts_toward_stage(phase, observed) {
            self.samples_in_stage += 1;
        }
        self.review(now);
    }

    /// Applies a person's command, or returns why it is refused. Asking for what is so already
    /// changes nothing.
    pub fn apply(
        &mut self,
        command: RolloutCommand,
        by: &str,
        reason: &str,
        now: u64,
    ) -> Result<(), String> {
        use RolloutCommand::{Pause, Promote, Resume, RollBack};

        let candidate = self.label(Side::Candidate);
        let change = match (command, self.state) {
            (Pause, RolloutState::Active) => {
                self.state = RolloutState::Paused;
                PAUSED
            }
            (Resume, RolloutState::Paused) => {
                self.state = RolloutState::Active;
                RESUMED
            }
            (Promote, RolloutState::Active | RolloutState::Paused) => {
                self.end(RolloutState::Promoted);
                PROMOTED
            }
            (Promote, RolloutState::Promoted) if self.stage.is_some() => {
                self.end(RolloutState::Promoted);
                ENDED_HOLDBACK
            }
            (RollBack, RolloutState::Active | RolloutState::Paused | RolloutState::Promoted) => {
                self.end(RolloutState::RolledBack);
                ROLLED_BACK
            }

            (Pause, RolloutState::Paused)
            | (Resume, RolloutState::Active)
            | (Promote, RolloutState::Promoted)
            | (RollBack, RolloutState::RolledBack) => return Ok(()),

            (Pause | Resume, RolloutState::Promoted) => {
                return Err(format!("{candidate} has already been promoted"));
            }
            (Pause | Resume | Promote, RolloutState::RolledBack) => {
                return Err(format!("{candidate} has been rolled back"));
            }
        };

        self.record(by, change, reason, now);
        self.review(now);
        Ok(())
    }

    /// Records that `stipule.yaml` has replaced the promoted model, and ends any holdback. It does
    /// nothing unless this rollout's model was promoted and still holds.
    pub fn supersede_model(&mut self, reason: &str, now: u64) {
        if self.state == RolloutState::Promoted
            && let Some(models) = &mut self.models
            && !models.is_superseded
        {
            models.is_superseded = true;
            self.stage = None;
            self.record(SYSTEM_USER, SUPERSEDED, reason, now);
        }
    }

    /// Returns the configured stage after the current one, if there is one.
    pub(crate) fn next_stage(&self) -> Option<Stage> {
        let current = self.stage?;
        let stages = &self.config.stages;
        let index = stages.iter().position(|stage| *stage == current)?;
        stages.get(index + 1).copied()
    }

    /// Returns whether only a person can move the rollout on. With no metric, nothing has measured
    /// whether the answers are any good, so it goes no further than its first canary.
    pub(crate) fn waits_for_a_person(&self) -> bool {
        let is_before_a_canary = self.stage == Some(Stage::Shadow) && self.next_stage().is_some();
        self.state == RolloutState::Active
            && self.config.metrics.is_empty()
            && !self.config.auto_promote
            && !is_before_a_canary
    }

    pub(crate) fn guards_of(&mut self, phase: Phase) -> Option<&mut PhaseGuards> {
        self.phases.iter_mut().find(|guards| guards.phase == phase)
    }

    /// Returns whether a sample is one of the `min_samples` that the current stage needs.
    fn counts_toward_stage(&self, phase: Phase, observed: Observed<Measurement>) -> bool {
        let Some(stage) = self.stage else {
            return false;
        };
        let is_from_this_stage = stage.phase() == phase && stage.share() == observed.share();

        // In the holdback, it is the old version whose samples are scarce.
        let counted_side = if phase == Phase::Holdback {
            Side::Stable
        } else {
            Side::Candidate
        };
        is_from_this_stage && observed.includes(counted_side)
    }

    /// Rolls back on an alarm, or else advances if the current stage is complete.
    pub(crate) fn review(&mut self, now: u64) {
        if self.stage.is_none() {
            return;
        }

        let lead = self.spending.candidate_lead();
        for guards in &mut self.phases {
            guards.head_start.advance(now, lead);
            guards.allow_for_head_start();
        }

        if let Some(reason) = self.first_alarm() {
            self.end(RolloutState::RolledBack);
            self.record(SYSTEM_USER, ROLLED_BACK, &reason, now);
        } else if self.is_stage_complete() {
            self.advance(now);
        }
    }

    /// Describes the first guard of any phase that has raised an alarm.
    fn first_alarm(&self) -> Option<String> {
        for phase_guards in &self.phases {
            for guard in &phase_guards.guards {
                if guard.is_alarmed() {
                    return Some(describe_alarm(phase_guards.phase, guard));
                }
            }
        }
        None
    }

    fn is_stage_complete(&self) -> bool {
        let latest = self.phases.last();
        self.state != RolloutState::Paused
            && self.samples_in_stage >= self.config.min_samples
            && !self.waits_for_a_person()
            && !latest.is_some_and(|guards| guards.tally.looks_worse())
    }

    /// Leaves a complete stage. Giving the candidate all traffic, or promoting it, also needs the
    /// guards to have passed.
    fn advance(&mut self, now: u64) {
        let no_alarm = format!("{} samples raised no alarm", self.samples_in_stage);

        if self.stage == Some(Stage::Holdback) {
            self.enter(None);
            self.record(SYSTEM_USER, ENDED_HOLDBACK, &no_alarm, now);
        } else if let Some(next) = self.next_stage() {
            if next.share() < 1.0 || self.guards_have_passed() {
                self.enter(Some(next));
                self.record(SYSTEM_USER, &format!("went to {next}"), &no_alarm, now);
            }
        } else if self.guards_have_passed() {
            self.state = RolloutState::Promoted;
            self.enter(Some(Stage::Holdback));
            let reason = "the guards show that it is at most 5 points worse";
            self.record(SYSTEM_USER, PROMOTED, reason, now);
        }
    }

    fn guards_have_passed(&self) -> bool {
        self.phases.last().is_some_and(PhaseGuards::have_passed)
    }

    /// Moves to a stage, and sets up the guards of its phase if that is new.
    fn enter(&mut self, stage: Option<Stage>) {
        self.stage = stage;
        self.samples_in_stage = 0;

        if let Some(phase) = stage.map(Stage::phase)
            && self.guards_of(phase).is_none()
        {
            let guards = PhaseGuards::new(phase, &self.config.metrics);
            self.phases.push(guards);
        }
    }

    fn end(&mut self, state: RolloutState) {
        self.state = state;
        self.stage = None;
    }

    fn record(&mut self, by: &str, change: &str, reason: &str, at: u64) {
        self.history.push(HistoryEntry {
            at,
            by: by.to_owned(),
            change: change.to_owned(),
            reason: reason.to_owned(),
        });
    }
}
