//! The address of a piece of work within a run.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const SEPARATORS: [char; 3] = ['/', '[', '#'];

/// The address of a piece of work: the run itself (empty), a step (`draft`), an item (`draft[3]`),
/// a round (`draft#2`), or a step of a child workflow (`review[3]/draft`).
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Path(Arc<str>);

impl Path {
    /// Returns the path of the run itself.
    pub fn root() -> Self {
        Self::default()
    }

    /// Returns whether this is the path of the run itself.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the path of a step in the workflow that runs at this path.
    pub fn step(&self, name: &str) -> Self {
        if self.is_root() {
            Self(name.into())
        } else {
            Self(format!("{self}/{name}").into())
        }
    }

    /// Returns the path of an item of the `for_each` at this path. Items count from 0.
    pub fn item(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]").into())
    }

    /// Returns the path of a round of the `repeat` at this path. Rounds count from 1.
    pub fn round(&self, number: u32) -> Self {
        Self(format!("{self}#{number}").into())
    }

    /// Returns this path, then its parent, and so on up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Returns the path of the work that this is directly a part of. The root has none.
    pub fn parent(&self) -> Option<Self> {
        if self.is_root() {
            return None;
        }
        let end = self.0.rfind(SEPARATORS).unwrap_or(0);
        Some(Self(self.0[..end].into()))
    }

    /// Returns the path of the loop and the index in it, if this is the path of an item.
    pub fn as_item(&self) -> Option<(Self, usize)> {
        let (step, index) = self.0.strip_suffix(']')?.rsplit_once('[')?;
        Some((Self(step.into()), index.parse().ok()?))
    }

    /// Returns whether this is the work that `other` names, or a part of it.
    pub fn is_within(&self, other: &str) -> bool {
        match self.0.strip_prefix(other) {
            Some(rest) => rest.is_empty() || rest.starts_with(SEPARATORS),
            None => false,
        }
    }

    /// Returns the name of the top-level step that this is, or is a part of.
    pub fn top_step(&self) -> &str {
        self.0.split(SEPARATORS).next().unwrap_or_default()
    }

    /// Returns the names of the steps that lead here, without the numbers of items and rounds.
    pub fn step_names(&self) -> impl Iterator<Item = &str> {
        self.0
            .split('/')
            .map(|part| part.split(SEPARATORS).next().unwrap_or(part))
    }

    /// Returns the path as it is stored and shown.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
