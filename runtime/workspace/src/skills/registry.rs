//! The published versions of skills and their rollouts, as the store had them at one moment.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stipule_contracts::skill::release_line;
use stipule_contracts::{Digest, Skill, SkillId, SkillRef, Version};
use stipule_engine::rollout::{RolloutRouting, RolloutState, rollback_of};
use stipule_engine::store::Release;
use stipule_plan::{Prepared, VersionChoice};
use stipule_source::{Code, Diagnostic, Report, Span};

use super::catalog::LoadedSkill;
use crate::error::{Error, Result};

/// A copy of what the store knows about published skills. It says which version is stable.
///
/// A line is a set of versions that are compatible with each other, such as all of `1.x`.
#[derive(Clone, Default)]
pub struct RegistrySnapshot {
    /// Each skill's published versions, oldest first.
    by_skill: HashMap<SkillId, Vec<PublishedSkill>>,
    /// The routing of every rollout, oldest first.
    routings: Vec<RolloutRouting>,
    /// Each skill's versions that are or were stable, less those that have been rolled back. A
    /// reference gets the first one that it admits.
    preferred: HashMap<SkillId, Vec<Version>>,
}

/// One published version of a skill.
#[derive(Clone)]
pub struct PublishedSkill {
    /// Its entry in the store. `is_stable` is as it is now, and not as it was at publication.
    pub release: Release,
    is_first_of_line: bool,
    /// Its stored definition, or null if no reference was expected to resolve to it.
    definition: Arc<Value>,
    loaded: Arc<OnceLock<LoadedSkill>>,
}

/// A live rollout, as one reference to its skill sees it.
pub(crate) struct LiveRollout<'a> {
    pub number: u32,
    pub stable: &'a PublishedSkill,
    pub candidate: &'a PublishedSkill,
}

impl PublishedSkill {
    /// Pairs a release from the store with its definition, which is null if it was not fetched.
    pub fn new(release: Release, definition: Value) -> Self {
        Self {
            is_first_of_line: release.is_stable,
            release,
            definition: Arc::new(definition),
            loaded: Arc::default(),
        }
    }

    /// Returns the version's description, without preparing it.
    pub(crate) fn description(&self) -> Option<String> {
        self.definition["description"].as_str().map(str::to_owned)
    }

    /// Returns whether the version was published with other files.
    pub(crate) fn has_files(&self) -> bool {
        self.definition.get("files").is_some()
    }

    /// Prepares the skill to be run. A mistake is reported at `mention`, since it has no file.
    pub(crate) fn prepare(&self, mention: &Span, report: &Report) -> Option<Arc<Prepared>> {
        let loaded = self.loaded.get_or_init(|| {
            LoadedSkill::new(|report| {
                let skill = report.keep(self.restore(mention))?;
                Prepared::new(skill, report)
            })
        });
        loaded.get(report)
    }

    fn restore(&self, mention: &Span) -> Result<Skill, Diagnostic> {
        let Release {
            id,
            version,
            digest,
            ..
        } = &self.release;
        Skill::restore(version.clone(), digest.clone(), &self.definition).map_err(|error| {
            let message = format!("the published `{id}@{version}` cannot be read: {error}");
            Diagnostic::error(Code::UnreadableFile, message, mention)
        })
    }
}

impl RegistrySnapshot {
    /// Makes a registry from the store's versions and routings, each oldest first.
    pub fn new(published: Vec<PublishedSkill>, routings: Vec<RolloutRouting>) -> Self {
        let mut registry = Self {
            routings,
            ..Self::default()
        };
        for skill in published {
            let id = skill.release.id.clone();
            registry.by_skill.entry(id).or_default().push(skill);
        }
        registry.rank_versions();
        registry
    }

    /// Returns the registry as it would be with `routing` as the latest rollout of its skill.
    pub fn with_routing(mut self, routing: RolloutRouting) -> Self {
        self.routings.retain(|known| known.number != routing.number);
        self.routings.push(routing);
        self.rank_versions();
        self
    }

    /// Returns the id of every skill that has been published.
    pub fn ids(&self) -> impl Iterator<Item = &SkillId> {
        self.by_skill.keys()
    }

    /// Returns the releases of a skill, oldest first.
    pub fn releases(&self, id: &SkillId) -> impl Iterator<Item = &Release> {
        self.published(id).iter().map(|skill| &skill.release)
    }

    /// Returns the routing of every rollout, oldest first.
    pub fn routings(&self) -> &[RolloutRouting] {
        &self.routings
    }

    /// Returns the routing of each rollout of a skill, oldest first.
    pub fn routings_of(&self, id: &SkillId) -> impl DoubleEndedIterator<Item = &RolloutRouting> {
        self.routings
            .iter()
            .filter(move |routing| routing.skill == *id)
    }

    /// Returns the routing of a skill's latest rollout.
    pub fn latest_routing(&self, id: &SkillId) -> Option<&RolloutRouting> {
        self.routings_of(id).next_back()
    }

    /// Returns the highest published version that a reference admits, stable or not.
    pub fn highest(&self, reference: &SkillRef) -> Option<&PublishedSkill> {
        self.published(&reference.id)
            .iter()
            .filter(|skill| reference.admits(&skill.release.version))
            .max_by_key(|skill| &skill.release.version)
    }

    /// Returns one published version.
    pub fn get(&self, id: &SkillId, version: &Version) -> Option<&PublishedSkill> {
        self.published(id)
            .iter()
            .find(|skill| skill.release.version == *version)
    }

    /// Returns the stable version that a skill's bare id gets.
    pub fn usual_version(&self, id: &SkillId) -> Option<&Version> {
        self.preferred_versions(id).first()
    }

    /// Returns the stable version that a reference gets.
    pub(crate) fn stable(&self, reference: &SkillRef) -> Option<&PublishedSkill> {
        let preferred = self.preferred_versions(&reference.id);
        let version = preferred.iter().find(|version| reference.admits(version))?;
        self.get(&reference.id, version)
    }

    /// Returns the live rollout that a reference takes part in, if there is one.
    pub(crate) fn live_rollout(&self, reference: &SkillRef) -> Option<LiveRollout<'_>> {
        let id = &reference.id;
        let routing = self.latest_routing(id)?;
        if !routing.is_live {
            return None;
        }

        let old = routing.stable();
        let new = routing.candidate();
        let usual = &self.stable(reference)?.release.version;
        let admits_both = reference.admits(old) && reference.admits(new);
        let would_get_one = usual == old || usual == new;
        if !admits_both || !would_get_one || self.is_rolled_back(id, old) {
            return None;
        }

        Some(LiveRollout {
            number: routing.number,
            stable: self.get(id, old)?,
            candidate: self.get(id, new)?,
        })
    }

    /// Returns the version whose traffic a candidate would take. That is the stable version of its
    /// line, or else the version that a bare id gets.
    pub fn displaced_by(&self, id: &SkillId, candidate: &Version) -> Result<Version> {
        let preferred = self.preferred_versions(id);
        let stable_of_line = preferred
            .iter()
            .find(|version| release_line(version) == release_line(candidate));
        let displaced = match stable_of_line {
            Some(stable) if stable != candidate => Some(stable),
            _ => preferred.first(),
        };

        match displaced {
            Some(stable) if stable != candidate => Ok(stable.clone()),
            Some(_) => Err(Error::failed(format!(
                "`{id}@{candidate}` is already the stable version"
            ))),
            None => Err(Error::failed(format!(
                "`{id}` has no stable version yet, since only pre-releases are published"
            ))),
        }
    }

    /// Returns whether a version has been rolled back, and has not been given traffic since.
    pub fn is_rolled_back(&self, id: &SkillId, version: &Version) -> bool {
        rollback_of(self.routings_of(id), version).is_some()
    }

    /// Returns the versions of a skill that are rolled back.
    pub fn rolled_back_versions(&self, id: &SkillId) -> Vec<Version> {
        let versions = self.releases(id).map(|release| release.version.clone());
        versions
            .filter(|version| self.is_rolled_back(id, version))
            .collect()
    }

    /// Returns every version that is rolled back, the latest rollback first.
    pub fn rolled_back_releases(&self) -> Vec<&Release> {
        let mut releases = Vec::new();
        for routing in self.routings.iter().rev() {
            let candidate = routing.candidate();
            if rollback_of(self.routings_of(&routing.skill), candidate) == Some(routing)
                && let Some(published) = self.get(&routing.skill, candidate)
            {
                releases.push(&published.release);
            }
        }
        releases
    }

    /// Returns the highest rolled-back version that a reference admits.
    pub fn highest_rolled_back(&self, reference: &SkillRef) -> Option<&Version> {
        let id = &reference.id;
        self.releases(id)
            .map(|release| &release.version)
            .filter(|version| reference.admits(version) && self.is_rolled_back(id, version))
            .max()
    }

    /// Returns the published versions that a rollback of this content would apply to, since another
    /// number does not make it another skill. There are none if one of them is trusted as stable.
    pub fn versions_sharing_rollback(&self, id: &SkillId, digest: &Digest) -> Vec<&Version> {
        let mut versions = Vec::new();
        for release in self.releases(id) {
            if release.digest != *digest {
                continue;
            }
            if self.preferred_versions(id).contains(&release.version) {
                return Vec::new();
            }
            versions.push(&release.version);
        }
        versions
    }

    /// Returns the rolled-back version that a working copy stands for, by its content or its
    /// number.
    pub fn rolled_back_original(&self, copy: &Skill, edits: EditedCopies) -> Option<&Version> {
        let id = copy.id();
        if let Some(PublishedSkill { release, .. }) = self.get(id, &copy.version)
            && self.is_rolled_back(id, &release.version)
            && (release.digest == copy.digest || edits == EditedCopies::Refused)
        {
            return Some(&release.version);
        }

        self.versions_sharing_rollback(id, &copy.digest)
            .into_iter()
            .find(|version| self.is_rolled_back(id, version))
    }

    fn published(&self, id: &SkillId) -> &[PublishedSkill] {
        self.by_skill.get(id).map(Vec::as_slice).unwrap_or_default()
    }

    fn preferred_versions(&self, id: &SkillId) -> &[Version] {
        self.preferred
            .get(id)
            .map(Vec::as_slice)
            .unwrap_or_default()
    }

    /// Works out the order in which each skill's versions are preferred, and which are stable.
    fn rank_versions(&mut self) {
        // Publishing never moves traffic, so lines are in the order of their first publication.
        for (id, published) in &self.by_skill {
            let firsts = published
                .iter()
                .filter(|skill| skill.is_first_of_line)
                .map(|skill| skill.release.version.clone());
            self.preferred.insert(id.clone(), firsts.collect());
        }

        // A promotion puts its candidate just before the version that it displaces.
        for routing in &self.routings {
            if routing.state != RolloutState::Promoted || !routing.changes_version() {
                continue;
            }
            let displaced = routing.stable();
            let promoted = routing.candidate();
            let order = self.preferred.entry(routing.skill.clone()).or_default();
            order.retain(|version| version != promoted);
            let position = order.iter().position(|version| version == displaced);
            order.insert(position.unwrap_or(0), promoted.clone());
        }

        for (id, order) in &mut self.preferred {
            let routings = self.routings.iter().filter(|routing| routing.skill == *id);
            order.retain(|version| rollback_of(routings.clone(), version).is_none());
        }

        for PublishedSkill { release, .. } in self.by_skill.values_mut().flatten() {
            let stable = self.preferred[&release.id]
                .iter()
                .find(|version| release_line(version) == release_line(&release.version));
            release.is_stable = stable == Some(&release.version);
        }
    }
}

/// Whether a working copy may keep the number of a rolled-back version once it has been edited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EditedCopies {
    /// It may, as when somebody is trying a fix.
    Allowed,
    /// It counts as the rolled-back version until it gets a new number.
    Refused,
}

impl EditedCopies {
    /// Returns whether an edited copy may keep its number under a choice of versions.
    pub fn under(choice: &VersionChoice) -> Self {
        if choice.working_copy {
            Self::Allowed
        } else {
            Self::Refused
        }
    }
}
