//! A rollout from its start to its end.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use stipule_contracts::skill::dotted_name;
use stipule_contracts::{Digest, SkillId, Version};

use crate::guard::{BUILT_IN, Guards};
use crate::{Assignment, Measure, Observed, Phase, Side, Stage, standing};

/// Who changes a rollout when nobody does.
const ITSELF: &str = "stipule";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// The store gives it.
    #[serde(skip)]
    pub number: u32,
    pub skill: SkillId,
    /// By [`Side`].
    pub versions: [Version; 2],
    pub terms: Terms,
    pub state: State,
    /// Absent once it has ended.
    pub stage: Option<Stage>,
    pub history: Vec<Change>,
    salt: u64,
    /// The samples of the candidate in this stage, or in the holdback those of the old version.
    pub(crate) in_stage: u64,
    /// Of each phase that has begun.
    pub(crate) phases: Vec<Guards>,
}

/// The little of a rollout that decides which versions a workflow is planned with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutRouting {
    #[serde(skip)]
    pub number: u32,
    pub skill: SkillId,
    pub versions: [Version; 2],
    pub state: State,
    /// Whether both versions may still get traffic.
    pub is_live: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub stages: Vec<Stage>,
    pub min_samples: u64,
    pub metrics: Vec<String>,
    pub auto_promote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Active,
    Paused,
    Promoted,
    RolledBack,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::Paused => "paused",
            Self::Promoted => "promoted",
            Self::RolledBack => "rolled_back",
        })
    }
}

impl FromStr for State {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        serde_json::from_value(text.into())
            .map_err(|_| "a rollout is `active`, `paused`, `promoted` or `rolled_back`".to_owned())
    }
}

/// What a person can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutCommand {
    Pause,
    Resume,
    Promote,
    RollBack,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// Milliseconds since 1970.
    pub at: u64,
    pub by: String,
    pub change: String,
    pub reason: String,
}

impl Default for Terms {
    fn default() -> Self {
        let stages = vec![
            Stage::Shadow,
            Stage::Canary(5.0),
            Stage::Canary(25.0),
            Stage::Canary(50.0),
        ];
        Self {
            stages,
            min_samples: 100,
            metrics: Vec::new(),
            auto_promote: false,
        }
    }
}

impl Terms {
    pub fn check(&self) -> Result<(), String> {
        if self.stages.is_empty()
            || self.stages.contains(&Stage::Holdback)
            || !self.stages.is_sorted_by(|a, b| a.share() < b.share())
        {
            return Err("stages go from `shadow`, if there is one, through rising percentages, as in `shadow,5,25,50`"
                .to_owned());
        } else if self.min_samples == 0 {
            return Err("a stage needs at least 1 sample".to_owned());
        }
        for (index, metric) in self.metrics.iter().enumerate() {
            if BUILT_IN.contains(&dotted_name(metric)?) || self.metrics[..index].contains(metric) {
                return Err(format!("`{metric}` is guarded already"));
            }
        }
        Ok(())
    }
}

impl Rollout {
    /// `start` says who has started it, and on what evidence.
    pub fn new(
        skill: SkillId,
        versions: [Version; 2],
        terms: Terms,
        salt: u64,
        start: Change,
    ) -> Self {
        let (history, phases, first) = (vec![start], Vec::new(), terms.stages.first().copied());
        let mut rollout = Self {
            number: 0,
            skill,
            versions,
            terms,
            state: State::Active,
            stage: None,
            history,
            salt,
            in_stage: 0,
            phases,
        };
        rollout.enter(first);
        rollout
    }

    pub fn course(&self) -> RolloutRouting {
        let Self { number, state, .. } = *self;
        RolloutRouting {
            number,
            skill: self.skill.clone(),
            versions: self.versions.clone(),
            state,
            is_live: self.stage.is_some(),
        }
    }

    /// A key keeps its place on a line from 0 to 1, and the candidate has the start of that line.
    /// So raising the share moves no key back, and the holdback has none that has seen the
    /// candidate before the last stages.
    pub fn assign(&self, key: &Digest) -> Assignment {
        let hashed = Digest::of(&json!([self.salt, key]));
        let place =
            u64::from_str_radix(&hashed.as_str()[..13], 16).unwrap_or(0) as f64 / 2_f64.powi(52);
        let [stable, candidate] = &self.versions;
        let stage = self.stage.filter(|_| self.state != State::Paused);
        let share = stage.map_or(f64::from(self.state == State::Promoted), Stage::share);
        let side = if place < share {
            Side::Candidate
        } else {
            Side::Stable
        };
        let reason = match (stage, self.state, side) {
            (Some(Stage::Shadow), ..) => format!("{candidate} was in shadow, so {stable} answered"),
            (Some(Stage::Holdback), _, Side::Stable) => {
                format!(
                    "{candidate} had been promoted, and this key was among the 5% that were held back"
                )
            }
            (Some(stage @ Stage::Canary(_)), _, Side::Candidate) => {
                format!(
                    "when the run first reached it, its key was among the {stage} that {candidate} was tried on"
                )
            }
            (Some(stage @ Stage::Canary(_)), _, Side::Stable) => {
                format!(
                    "when the run first reached it, its key was outside the {stage} that {candidate} was tried on"
                )
            }
            (_, State::Promoted, _) => format!("{candidate} has been promoted"),
            (_, State::RolledBack, _) => format!("{candidate} has been rolled back"),
            _ => format!("the rollout of {candidate} was paused"),
        };
        Assignment {
            rollout: self.number,
            key: key.clone(),
            side,
            phase: stage.map(Stage::phase),
            share,
            reason,
        }
    }

    /// Any decision, whether or not it is also a sample.
    pub fn count(&mut self, phase: Phase, observed: Observed<Measure>) {
        self.phases
            .iter_mut()
            .filter(|guards| guards.phase == phase)
            .for_each(|guards| guards.tally.count(observed));
    }

    /// A sample may come after its phase has ended. It still counts there, and can still raise an
    /// alarm.
    pub fn observe(&mut self, phase: Phase, observed: Observed<Measure>, now: u64) {
        self.phases
            .iter_mut()
            .filter(|guards| guards.phase == phase)
            .for_each(|guards| guards.observe(observed));
        let counted = if phase == Phase::Holdback {
            Side::Stable
        } else {
            Side::Candidate
        };
        let share = if let Observed::Single { share, .. } = observed {
            share
        } else {
            0.0
        };
        let is_of_this_stage = self
            .stage
            .is_some_and(|stage| stage.phase() == phase && stage.share() == share);
        self.in_stage += u64::from(is_of_this_stage && observed.of(counted).is_some());
        self.review(now);
    }

    pub fn score(&mut self, phase: Phase, metric: &str, scores: Observed<f64>, now: u64) {
        self.phases
            .iter_mut()
            .filter(|guards| guards.phase == phase)
            .for_each(|guards| guards.score(metric, scores));
        self.review(now);
    }

    /// Asking for what is so already changes nothing.
    pub fn obey(
        &mut self,
        order: RolloutCommand,
        by: &str,
        reason: &str,
        now: u64,
    ) -> Result<(), String> {
        let (state, stage, change) = match (order, self.state, self.stage) {
            (RolloutCommand::Pause, State::Active, stage) => (State::Paused, stage, "paused"),
            (RolloutCommand::Resume, State::Paused, stage) => (State::Active, stage, "resumed"),
            (RolloutCommand::Promote, State::Active | State::Paused, _) => {
                (State::Promoted, None, "promoted")
            }
            (RolloutCommand::Promote, State::Promoted, Some(_)) => {
                (State::Promoted, None, "ended the holdback")
            }
            (RolloutCommand::RollBack, State::Active | State::Paused | State::Promoted, _) => {
                (State::RolledBack, None, "rolled back")
            }
            (RolloutCommand::Pause, State::Paused, _)
            | (RolloutCommand::Resume, State::Active, _)
            | (RolloutCommand::Promote, State::Promoted, None)
            | (RolloutCommand::RollBack, State::RolledBack, _) => return Ok(()),
            (RolloutCommand::Pause | RolloutCommand::Resume, State::Promoted, _) => {
                return Err(format!("{} has been promoted already", self.versions[1]));
            }
            (
                RolloutCommand::Pause | RolloutCommand::Resume | RolloutCommand::Promote,
                State::RolledBack,
                _,
            ) => {
                return Err(format!("{} has been rolled back", self.versions[1]));
            }
        };
        (self.state, self.stage) = (state, stage);
        self.note(by, change.to_owned(), reason.to_owned(), now);
        self.review(now);
        Ok(())
    }

    /// Goes back on an alarm, or on once a stage has its samples.
    fn review(&mut self, now: u64) {
        let Some(stage) = self.stage else { return };
        let alarm = self.phases.iter().find_map(|guards| {
            Some((
                guards.phase,
                guards.all.iter().find(|guard| guard.is_alarmed())?,
            ))
        });
        if let Some((phase, guard)) = alarm {
            let reason = standing::alarm(phase, guard);
            (self.state, self.stage) = (State::RolledBack, None);
            return self.note(ITSELF, "rolled back".to_owned(), reason, now);
        }
        let reason = format!("{} samples raised no alarm", self.in_stage);
        let (next, change, reason) = match self.next_stage() {
            _ if self.state == State::Paused
                || self.in_stage < self.terms.min_samples
                || self.holds_for_a_person() =>
            {
                return;
            }
            _ if self
                .phases
                .last()
                .is_some_and(|guards| guards.tally.looks_worse()) =>
            {
                return;
            }
            _ if stage == Stage::Holdback => (None, "ended the holdback".to_owned(), reason),
            Some(next) if next.share() < 1.0 || self.has_passed() => {
                (Some(next), format!("went to {next}"), reason)
            }
            None if self.has_passed() => {
                self.state = State::Promoted;
                (
                    Some(Stage::Holdback),
                    "promoted".to_owned(),
                    "it is shown to be no more than 5 points worse".to_owned(),
                )
            }
            _ => return,
        };
        self.enter(next);
        self.note(ITSELF, change, reason, now);
    }

    pub(crate) fn next_stage(&self) -> Option<Stage> {
        self.terms
            .stages
            .iter()
            .skip_while(|&&stage| Some(stage) != self.stage)
            .nth(1)
            .copied()
    }

    /// With no metric, nothing has measured whether the answers are any good.
    pub(crate) fn holds_for_a_person(&self) -> bool {
        let is_before_a_canary = self.stage == Some(Stage::Shadow) && self.next_stage().is_some();
        self.state == State::Active
            && self.terms.metrics.is_empty()
            && !self.terms.auto_promote
            && !is_before_a_canary
    }

    fn has_passed(&self) -> bool {
        self.phases.last().is_some_and(Guards::have_passed)
    }

    fn enter(&mut self, stage: Option<Stage>) {
        (self.stage, self.in_stage) = (stage, 0);
        let fresh = stage
            .map(Stage::phase)
            .filter(|&phase| self.phases.iter().all(|guards| guards.phase != phase));
        self.phases
            .extend(fresh.map(|phase| Guards::new(phase, &self.terms.metrics)));
    }

    fn note(&mut self, by: &str, change: String, reason: String, at: u64) {
        self.history.push(Change {
            at,
            by: by.to_owned(),
            change,
            reason,
        });
    }
}
