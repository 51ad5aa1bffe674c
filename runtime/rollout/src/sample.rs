//! What a rollout learns from one decision.

use serde::{Deserialize, Serialize};
use stipule_contracts::Digest;

use crate::{Phase, Side};

/// The measurements of one decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// Whether the decision failed.
    pub has_failed: bool,
    /// Whether it failed because the provider could not be used.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_outage: bool,
    /// What it cost, if the model's price is known.
    pub cost_usd: Option<f64>,
    /// How long its model took.
    pub seconds: f64,
}

/// A value that was observed for one version, or for both on the same input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observed<T> {
    /// In a canary or a holdback, only the assigned version takes the input.
    Single {
        /// The version that took it.
        side: Side,
        /// The candidate's share of all keys when this key was assigned.
        share: f64,
        /// What was observed.
        value: T,
    },
    /// In shadow, both versions take the same input.
    Paired {
        /// What was observed for the stable version.
        stable: T,
        /// What was observed for the candidate.
        candidate: T,
    },
}

impl<T: Copy> Observed<T> {
    /// Converts each value, the stable version's first. Returns `None` if any conversion does.
    pub fn try_map<U>(self, mut convert: impl FnMut(Side, T) -> Option<U>) -> Option<Observed<U>> {
        let converted = match self {
            Self::Single { side, share, value } => Observed::Single {
                side,
                share,
                value: convert(side, value)?,
            },
            Self::Paired { stable, candidate } => Observed::Paired {
                stable: convert(Side::Stable, stable)?,
                candidate: convert(Side::Candidate, candidate)?,
            },
        };
        Some(converted)
    }

    /// Converts each value.
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Observed<U> {
        match self {
            Self::Single { side, share, value } => Observed::Single {
                side,
                share,
                value: convert(value),
            },
            Self::Paired { stable, candidate } => Observed::Paired {
                stable: convert(stable),
                candidate: convert(candidate),
            },
        }
    }

    /// Returns the weight of a side's value in that side's mean. The weights make each period count
    /// alike on both sides, whatever the share was. With every key on one side, there is nothing to
    /// compare, and the weight is 0.
    pub(crate) fn weight(self, side: Side) -> f64 {
        match self {
            Self::Paired { .. } => 1.0,
            Self::Single { share, .. } if share >= 1.0 => 0.0,
            Self::Single { share, .. } => share.min(1.0 - share) / side.probability(share),
        }
    }

    /// Returns the value for one side, if that side was observed.
    pub(crate) fn get(self, wanted: Side) -> Option<T> {
        match self {
            Self::Single { side, value, .. } if side == wanted => Some(value),
            Self::Single { .. } => None,
            Self::Paired { stable, candidate } => match wanted {
                Side::Stable => Some(stable),
                Side::Candidate => Some(candidate),
            },
        }
    }

    /// Returns whether a side was observed.
    pub(crate) fn includes(self, side: Side) -> bool {
        self.get(side).is_some()
    }

    /// Returns the candidate's share of the traffic at the time, which in shadow is 0.
    pub(crate) fn share(self) -> f64 {
        match self {
            Self::Single { share, .. } => share,
            Self::Paired { .. } => 0.0,
        }
    }
}

/// A decision that was made under a rollout. Only a key's first in a phase reaches the guards,
/// because they need independent samples.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// The rollout's number.
    pub rollout: u32,
    /// The phase in which the key was assigned.
    pub phase: Phase,
    /// The digest of what the traffic is split by.
    pub key: Digest,
    /// The id of the run that made the decision.
    pub run: String,
    /// The path of the step that made the decision.
    pub step: String,
    /// The run that holds the candidate's decision, if this is a pair.
    pub shadow_run: Option<String>,
    /// The decision's measurements.
    pub observed: Observed<Measurement>,
    /// Whether this is the skill's first decision in its run.
    pub is_first: bool,
}

impl Sample {
    /// Returns whether the guards take this sample, provided that its key has had none yet.
    pub fn is_eligible(&self) -> bool {
        let has_outage = match self.observed {
            Observed::Single { value, .. } => value.is_outage,
            Observed::Paired { stable, candidate } => stable.is_outage || candidate.is_outage,
        };
        self.is_first && !has_outage
    }
}
