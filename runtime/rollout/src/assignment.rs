//! Assigns each key to the stable version or to the candidate.

use serde::{Deserialize, Serialize};
use serde_json::json;
use stipule_contracts::Digest;

use crate::{Phase, Rollout, RolloutState, Side, Stage};

/// A key's position is taken from this many hex digits. Their 52 bits fit a float exactly.
const POSITION_DIGITS: usize = 13;
const POSITION_COUNT: u64 = 1 << (4 * POSITION_DIGITS);

/// The version that a rollout gives to one key, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The rollout's number.
    pub rollout: u32,
    /// The digest of what the traffic is split by.
    pub key: Digest,
    /// The version that answers.
    pub side: Side,
    /// The phase that the decision counts in. It is `None` if the rollout is paused or has ended.
    pub phase: Option<Phase>,
    /// The candidate's share of all keys, from 0 to 1.
    pub share: f64,
    /// Why the key got this version, for people to read.
    pub reason: String,
}

impl Assignment {
    /// Returns whether the rollout has stopped serving its candidate. A run keeps its side from
    /// stage to stage, and loses the candidate only then.
    pub fn has_stopped(&self) -> bool {
        self.side == Side::Stable && self.phase.is_none()
    }
}

impl Rollout {
    /// Assigns a key to a version.
    ///
    /// A key has a fixed position between 0 and 1, and the candidate gets the positions below its
    /// share. So raising the share moves no key back, and the keys of the holdback are those that
    /// the candidate would reach last.
    pub fn assign(&self, key: &Digest) -> Assignment {
        let stage = if self.state == RolloutState::Paused {
            None
        } else {
            self.stage
        };
        let share = match stage {
            Some(stage) => stage.share(),
            None if self.state == RolloutState::Promoted => 1.0,
            None => 0.0,
        };
        let side = if self.position_of(key) < share {
            Side::Candidate
        } else {
            Side::Stable
        };

        Assignment {
            rollout: self.number,
            key: key.clone(),
            side,
            phase: stage.map(Stage::phase),
            share,
            reason: self.explain_assignment(stage, side),
        }
    }

    /// Hashes a key to a number that is uniform in `[0, 1)`.
    fn position_of(&self, key: &Digest) -> f64 {
        let hash = Digest::of(&json!([self.salt, key]));
        let digits = &hash.as_str()[..POSITION_DIGITS];
        let position = u64::from_str_radix(digits, 16).unwrap_or(0);
        position as f64 / POSITION_COUNT as f64
    }

    fn explain_assignment(&self, stage: Option<Stage>, side: Side) -> String {
        let candidate = self.label(Side::Candidate);
        match stage {
            Some(Stage::Shadow) => {
                let stable = self.label(Side::Stable);
                format!("{candidate} was in shadow, so {stable} answered")
            }
            Some(stage @ Stage::Canary(_)) => {
                let relation = match side {
                    Side::Candidate => "among",
                    Side::Stable => "outside",
                };
                format!(
                    "when the run first reached the skill, its key was {relation} the {stage} \
                     assigned to {candidate}"
                )
            }
            Some(Stage::Holdback) if side == Side::Stable => {
                format!("{candidate} had been promoted, but this key was in the 5% holdback")
            }
            Some(Stage::Holdback) | None => match self.state {
                RolloutState::Promoted => format!("{candidate} has been promoted"),
                RolloutState::RolledBack => format!("{candidate} has been rolled back"),
                RolloutState::Active | RolloutState::Paused => {
                    format!("the rollout of {candidate} was paused")
                }
            },
        }
    }
}
