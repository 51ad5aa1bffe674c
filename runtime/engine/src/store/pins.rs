//! What a run is pinned to, in the form that stores index.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::skill::FileContents;
use stipule_contracts::{Digest, SkillId};

/// A run whose models may load any skill is pinned to this id, and a query for any skill finds it.
pub const ANY_SKILL: &str = "*";

/// The contents, skills and blobs that a run is pinned to.
///
/// All runs of one plan have the same pins. A store indexes each distinct set once, under its
/// [digest](Self::digest), and a run only refers to its set.
#[derive(Clone, Debug)]
pub struct Pins {
    digest: Digest,
    contents: Arc<[(Digest, String)]>,
    blobs: Vec<Digest>,
    /// The bytes of those blobs that the store may not have yet.
    files: FileContents,
    index: BTreeSet<(PinKind, String)>,
}

/// The kind of thing that one pin names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PinKind {
    /// The pin is the digest of a workflow, a skill's definition or a briefing.
    Content,
    /// The pin is a skill's id.
    Skill,
    /// The pin is the digest of a blob.
    Blob,
}

impl PinKind {
    /// Returns the name under which the kind is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Content => "content",
            Self::Skill => "skill",
            Self::Blob => "blob",
        }
    }
}

impl Pins {
    /// Makes a set of texts by digest, the skills among them, and blobs that are stored already.
    pub fn new(contents: Arc<[(Digest, String)]>, skills: &[SkillId], blobs: Vec<Digest>) -> Self {
        let mut index = BTreeSet::new();
        for (digest, _) in contents.iter() {
            index.insert((PinKind::Content, digest.to_string()));
        }
        for skill in skills {
            index.insert((PinKind::Skill, skill.as_str().to_owned()));
        }
        for digest in &blobs {
            index.insert((PinKind::Blob, digest.to_string()));
        }

        Self {
            contents,
            blobs,
            ..Self::from_index(index)
        }
    }

    /// Adds the bytes of blobs that may not be stored yet, for [`admit_run`](super::admit_run).
    pub(crate) fn with_files(mut self, files: FileContents) -> Self {
        self.files = files;
        self
    }

    pub(super) fn files(&self) -> &FileContents {
        &self.files
    }

    /// Makes a set whose contents and blobs are all stored already.
    pub(super) fn from_index(index: BTreeSet<(PinKind, String)>) -> Self {
        let names: Value = index
            .iter()
            .flat_map(|(kind, name)| [kind.name(), name.as_str()])
            .collect();
        Self {
            digest: Digest::of(&names),
            contents: Arc::default(),
            blobs: Vec::new(),
            files: FileContents::new(),
            index,
        }
    }

    /// Returns the digest that names this set.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// Returns the texts that the store must have, by digest.
    pub fn contents(&self) -> &[(Digest, String)] {
        &self.contents
    }

    /// Returns the blobs that the store must have.
    pub fn blobs(&self) -> &[Digest] {
        &self.blobs
    }

    /// Returns the rows of the set's index, each once.
    pub fn index(&self) -> impl Iterator<Item = (PinKind, &str)> {
        self.index.iter().map(|(kind, name)| (*kind, name.as_str()))
    }
}

impl Default for Pins {
    fn default() -> Self {
        Self::from_index(BTreeSet::new())
    }
}
