//! Who gets which version, and what is learned from them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_contracts::Digest;

/// Each has guards of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Shadow,
    Canary,
    Holdback,
}

/// The two versions of a rollout, by what they were when it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Stable,
    Candidate,
}

/// What a rollout says of one key, at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub rollout: u32,
    pub key: Digest,
    pub side: Side,
    /// Absent if nothing is being compared just now.
    pub phase: Option<Phase>,
    /// The candidate's, from 0 to 1.
    pub share: f64,
    pub reason: String,
}

/// How one decision went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub has_failed: bool,
    /// It has failed because the provider could not be used.
    #[serde(skip)]
    pub is_outage: bool,
    pub cost_usd: Option<f64>,
    /// The time that its model took.
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observed<T> {
    Single {
        side: Side,
        share: f64,
        value: T,
    },
    /// In shadow, both versions take the same input.
    Paired {
        stable: T,
        candidate: T,
    },
}

impl<T: Copy> Observed<T> {
    /// Gives nothing unless `read` gives something for every value.
    pub fn try_map<U>(self, mut read: impl FnMut(Side, T) -> Option<U>) -> Option<Observed<U>> {
        Some(match self {
            Self::Single { side, share, value } => Observed::Single {
                side,
                share,
                value: read(side, value)?,
            },
            Self::Paired { stable, candidate } => Observed::Paired {
                stable: read(Side::Stable, stable)?,
                candidate: read(Side::Candidate, candidate)?,
            },
        })
    }

    pub(crate) fn of(self, wanted: Side) -> Option<T> {
        match self {
            Self::Single { side, value, .. } => (side == wanted).then_some(value),
            Self::Paired { stable, candidate } => Some([stable, candidate][wanted as usize]),
        }
    }

    pub(crate) fn has_candidate(self) -> bool {
        self.of(Side::Candidate).is_some()
    }
}

/// A decision under a rollout. Only a key's first in a phase reaches the guards.
#[derive(Clone, Debug)]
pub struct Sample {
    pub rollout: u32,
    pub phase: Phase,
    pub key: Digest,
    pub run: String,
    pub step: String,
    /// The run that holds the candidate's decision, if this is a pair.
    pub shadow_run: Option<String>,
    pub observed: Observed<Measure>,
    /// Within its run.
    pub is_first: bool,
}

impl Sample {
    /// Whether it counts, unless its key has had one already.
    pub fn is_eligible(&self) -> bool {
        self.is_first
            && self
                .observed
                .try_map(|_, it| (!it.is_outage).then_some(()))
                .is_some()
    }
}
