//! The published versions of skills.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stipule_contracts::skill::line;
use stipule_contracts::{
    Code, Diagnostic, Digest, Report, Skill, SkillId, SkillRef, Span, Version,
};
use stipule_engine::rollout::{RolloutRouting, State, rollback_of};
use stipule_engine::store::{Release, StoreError};
use stipule_plan::Prepared;

use crate::{Project, Result};

#[derive(Default)]
pub(crate) struct Registry {
    /// Oldest first.
    by_skill: HashMap<SkillId, Vec<Published>>,
    /// Oldest first.
    courses: Vec<RolloutRouting>,
    /// Each skill's versions that are or were stable, less those that have been rolled back. A
    /// reference gets the first that it admits.
    preferred: HashMap<SkillId, Vec<Version>>,
}

pub(crate) struct Published {
    pub release: Release,
    is_first_of_line: bool,
    /// Fetched only if a reference might resolve to it.
    stored: Value,
    prepared: OnceLock<(Option<Arc<Prepared>>, Vec<Diagnostic>)>,
}

impl Registry {
    pub(crate) fn releases(&self, id: &SkillId) -> impl DoubleEndedIterator<Item = &Published> {
        self.by_skill.get(id).into_iter().flatten()
    }

    pub(crate) fn stable(&self, reference: &SkillRef) -> Option<&Published> {
        self.exactly(
            &reference.id,
            self.preferred
                .get(&reference.id)?
                .iter()
                .find(|version| reference.admits(version))?,
        )
    }

    /// The live rollout that a reference takes part in, with its old version and its new.
    pub(crate) fn trial(&self, reference: &SkillRef) -> Option<(u32, [&Published; 2])> {
        let course = self
            .courses(&reference.id)
            .next_back()
            .filter(|it| it.is_live)?;
        let id = &course.skill;
        let [old, new] = &course.versions;

        let admits_both = reference.admits(old) && reference.admits(new);
        let would_get_one = course
            .versions
            .contains(&self.stable(reference)?.release.version);
        if !admits_both || !would_get_one || self.is_rolled_back(id, old) {
            return None;
        }
        Some((
            course.number,
            [self.exactly(id, old)?, self.exactly(id, new)?],
        ))
    }

    pub(crate) fn is_rolled_back(&self, id: &SkillId, version: &Version) -> bool {
        rollback_of(self.courses(id), version).is_some()
    }

    /// Returns every version that is rolled back, the latest rollback first.
    pub(crate) fn rolled_back_releases(&self) -> Vec<&Release> {
        let mut releases = Vec::new();
        for course in self.courses.iter().rev() {
            let candidate = &course.versions[1];
            if rollback_of(self.courses(&course.skill), candidate) == Some(course)
                && let Some(published) = self.exactly(&course.skill, candidate)
            {
                releases.push(&published.release);
            }
        }
        releases
    }

    /// Returns the highest rolled-back version that a reference admits.
    pub(crate) fn rolled_back_within(&self, reference: &SkillRef) -> Option<&Version> {
        let versions = self.releases(&reference.id).map(|it| &it.release.version);
        versions
            .filter(|version| {
                reference.admits(version) && self.is_rolled_back(&reference.id, version)
            })
            .max()
    }

    /// Returns the published versions that a rollback of this content would be about, since another
    /// number does not make it another skill. There are none if a version with this content is
    /// trusted as stable.
    pub(crate) fn versions_with(&self, id: &SkillId, digest: &Digest) -> Vec<&Version> {
        let same = self.releases(id).filter(|it| it.release.digest == *digest);
        let versions: Vec<_> = same.map(|it| &it.release.version).collect();
        if self
            .preferred
            .get(id)
            .into_iter()
            .flatten()
            .any(|stable| versions.contains(&stable))
        {
            return Vec::new();
        }
        versions
    }

    /// Returns the rolled-back version that a working copy stands for, by its content or by its
    /// number. `allows_edits` lets an edited copy pass under the old number, for somebody who is
    /// trying a fix.
    pub(crate) fn rolled_back_as(&self, copy: &Skill, allows_edits: bool) -> Option<&Version> {
        let id = copy.id();
        if let Some(Published { release, .. }) = self.exactly(id, &copy.version)
            && self.is_rolled_back(id, &release.version)
            && (release.digest == copy.digest || !allows_edits)
        {
            return Some(&release.version);
        }
        self.versions_with(id, &copy.digest)
            .into_iter()
            .find(|version| self.is_rolled_back(id, version))
    }

    pub(crate) fn all_courses(&self) -> &[RolloutRouting] {
        &self.courses
    }

    pub(crate) fn courses(&self, id: &SkillId) -> impl DoubleEndedIterator<Item = &RolloutRouting> {
        self.courses
            .iter()
            .filter(move |course| course.skill == *id)
    }

    /// The version whose traffic a candidate would take: its line's stable one, or else the one
    /// that a bare id gets.
    pub(crate) fn displaced_by(
        &self,
        id: &SkillId,
        candidate: &Version,
    ) -> Result<Version, String> {
        let preferred = self.preferred.get(id).map_or(&[][..], Vec::as_slice);
        let of_its_line = preferred
            .iter()
            .find(|it| line(it) == line(candidate))
            .filter(|it| *it != candidate);
        match of_its_line.or(preferred.first()) {
            Some(stable) if stable != candidate => Ok(stable.clone()),
            Some(_) => Err(format!("`{id}@{candidate}` is the stable version already")),
            None => Err(format!(
                "`{id}` has no stable version yet, since only pre-releases are published"
            )),
        }
    }

    /// As it would be with this course as its skill's latest.
    pub(crate) fn supposing(mut self, course: RolloutRouting) -> Self {
        self.courses.retain(|known| known.number != course.number);
        self.courses.push(course);
        self.rank()
    }

    /// Lines go in the order in which they were first published, since publishing never moves
    /// traffic. A promotion puts its candidate just before the version that it displaces.
    fn rank(mut self) -> Self {
        for (id, published) in &self.by_skill {
            let firsts = published
                .iter()
                .filter(|it| it.is_first_of_line)
                .map(|it| it.release.version.clone());
            self.preferred.insert(id.clone(), firsts.collect());
        }
        for RolloutRouting {
            skill,
            versions: [old, new],
            ..
        } in self.courses.iter().filter(|it| it.state == State::Promoted)
        {
            let order = self.preferred.entry(skill.clone()).or_default();
            order.retain(|version| version != new);
            order.insert(
                order.iter().position(|version| version == old).unwrap_or(0),
                new.clone(),
            );
        }
        for (id, order) in &mut self.preferred {
            let courses = self.courses.iter().filter(|course| course.skill == *id);
            order.retain(|version| rollback_of(courses.clone(), version).is_none());
        }
        for Published { release, .. } in self.by_skill.values_mut().flatten() {
            let stable = self.preferred[&release.id]
                .iter()
                .find(|it| line(it) == line(&release.version));
            release.is_stable = stable == Some(&release.version);
        }
        self
    }

    fn exactly(&self, id: &SkillId, version: &Version) -> Option<&Published> {
        self.releases(id).find(|it| it.release.version == *version)
    }

    pub(crate) fn highest(&self, reference: &SkillRef) -> Option<&Published> {
        self.releases(&reference.id)
            .filter(|it| reference.admits(&it.release.version))
            .max_by_key(|it| &it.release.version)
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &SkillId> {
        self.by_skill.keys()
    }
}

impl Published {
    pub(crate) fn prepare(&self, mention: &Span, report: &Report) -> Option<Arc<Prepared>> {
        let (prepared, findings) = self.prepared.get_or_init(|| {
            let (
                own,
                Release {
                    id,
                    version,
                    digest,
                    ..
                },
            ) = (Report::default(), &self.release);
            let damaged = |error| {
                Diagnostic::error(
                    Code::UnreadableFile,
                    format!("the published `{id}@{version}` cannot be read: {error}"),
                    mention,
                )
            };
            let skill = own.keep(
                Skill::restore(version.clone(), digest.clone(), &self.stored).map_err(damaged),
            );
            (
                skill.and_then(|skill| Prepared::new(skill, &own)),
                own.finish(),
            )
        });
        findings
            .iter()
            .cloned()
            .for_each(|finding| report.add(finding));
        prepared.clone()
    }
}

impl Project {
    /// With the content of every version that is or was stable or is being rolled out, and of those
    /// that `named` admits.
    pub(crate) async fn registry(&self, named: &[SkillRef]) -> Result<Registry> {
        let mut registry = Registry::default();
        let Some(store) = self.existing_store()? else {
            return Ok(registry);
        };
        // In this order, so that every version that a course names is among the releases.
        registry.courses = store.courses().await?;
        for release in store.releases().await? {
            let is_in_play = |it: &RolloutRouting| {
                it.state != State::RolledBack && it.versions.contains(&release.version)
            };
            let is_needed = release.is_stable
                || registry.courses(&release.id).any(is_in_play)
                || named
                    .iter()
                    .any(|it| it.id == release.id && it.admits(&release.version));
            let stored = if is_needed {
                store.pinned(&release.digest).await?
            } else {
                Value::Null
            };
            let published = Published {
                is_first_of_line: release.is_stable,
                release,
                stored,
                prepared: OnceLock::new(),
            };
            registry
                .by_skill
                .entry(published.release.id.clone())
                .or_default()
                .push(published);
        }
        Ok(registry.rank())
    }

    pub(crate) async fn published_skill(&self, release: &Release) -> Result<Skill> {
        let stored = self.store()?.pinned(&release.digest).await?;
        Ok(
            Skill::restore(release.version.clone(), release.digest.clone(), &stored)
                .map_err(StoreError::from)?,
        )
    }
}
