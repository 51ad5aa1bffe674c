//! Addresses within a run.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SEPARATORS: [char; 3] = ['/', '[', '#'];

/// A piece of work: the run itself (empty), a step (`draft`), an item (`draft[3]`), a round
/// (`draft#2`), or a step of a child workflow (`review[3]/draft`).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Path(Arc<str>);

impl Path {
    pub fn root() -> Self {
        Self::default()
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn step(&self, name: &str) -> Self {
        Self(if self.is_root() {
            name.into()
        } else {
            format!("{self}/{name}").into()
        })
    }

    pub fn item(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]").into())
    }

    pub fn round(&self, number: u32) -> Self {
        Self(format!("{self}#{number}").into())
    }

    /// This, and all that it is a part of, up to the run.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// The work that this is a part of.
    pub fn parent(&self) -> Option<Self> {
        (!self.is_root()).then(|| Self(self.0[..self.0.rfind(SEPARATORS).unwrap_or(0)].into()))
    }

    /// Whether this is the work that `other` names, or a part of it.
    pub fn is_within(&self, other: &str) -> bool {
        self.0
            .strip_prefix(other)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS))
    }

    /// The run's own step that this is, or is a part of.
    pub fn top(&self) -> &str {
        self.0.split(SEPARATORS).next().unwrap_or_default()
    }

    /// Returns the names of the steps that lead here, without the numbers of items and rounds.
    pub fn step_names(&self) -> impl Iterator<Item = &str> {
        self.0
            .split('/')
            .map(|part| part.split(SEPARATORS).next().unwrap_or(part))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
