//! The two sides that a rollout compares, and pairs of values with one for each.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One of the two sides of a rollout. A promotion does not change which is which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The version and model that were stable when the rollout began.
    Stable,
    /// The version, the model or both that are being rolled out.
    Candidate,
}

impl Side {
    /// Both sides, in the order of a stored pair.
    pub(crate) const ALL: [Self; 2] = [Self::Stable, Self::Candidate];

    /// Returns the probability that a key gets this side while the candidate has `share` of them.
    pub(crate) fn probability(self, share: f64) -> f64 {
        match self {
            Self::Stable => 1.0 - share,
            Self::Candidate => share,
        }
    }

    /// Returns this side's position in a stored pair.
    pub(crate) fn index(self) -> usize {
        match self {
            Self::Stable => 0,
            Self::Candidate => 1,
        }
    }
}

/// A value for each side. It is stored as the array `[stable, candidate]`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BySide<T> {
    pub stable: T,
    pub candidate: T,
}

impl<T> Index<Side> for BySide<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Stable => &self.stable,
            Side::Candidate => &self.candidate,
        }
    }
}

impl<T> IndexMut<Side> for BySide<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Stable => &mut self.stable,
            Side::Candidate => &mut self.candidate,
        }
    }
}

impl<T: Serialize> Serialize for BySide<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        [&self.stable, &self.candidate].serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for BySide<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let [stable, candidate] = <[T; 2]>::deserialize(deserializer)?;
        Ok(Self { stable, candidate })
    }
}
