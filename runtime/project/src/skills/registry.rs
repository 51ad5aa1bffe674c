//! The published versions of skills.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stipule_contracts::skill::line;
use stipule_contracts::{Code, Diagnostic, Report, Skill, SkillId, SkillRef, Span, Version};
use stipule_engine::rollout::{Course, State};
use stipule_engine::store::{Release, StoreError};
use stipule_plan::Prepared;

use crate::{Project, Result};

#[derive(Default)]
pub(crate) struct Registry {
    /// Oldest first.
    by_skill: HashMap<SkillId, Vec<Published>>,
    /// Oldest first.
    courses: Vec<Course>,
    /// Each skill's versions that are or were stable. A reference gets the first that it admits.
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
            self.preferred.get(&reference.id)?.iter().find(|version| reference.admits(version))?,
        )
    }

    /// The live rollout that a reference takes part in, with its old version and its new.
    pub(crate) fn trial(&self, reference: &SkillRef) -> Option<(u32, [&Published; 2])> {
        let Course { number, skill, versions, .. } = self.courses(&reference.id).next_back().filter(|it| it.is_live)?;
        let takes_part = versions.iter().all(|version| reference.admits(version))
            && versions.contains(&self.stable(reference)?.release.version);
        takes_part.then_some((*number, [self.exactly(skill, &versions[0])?, self.exactly(skill, &versions[1])?]))
    }

    pub(crate) fn all_courses(&self) -> &[Course] {
        &self.courses
    }

    pub(crate) fn courses(&self, id: &SkillId) -> impl DoubleEndedIterator<Item = &Course> {
        self.courses.iter().filter(move |course| course.skill == *id)
    }

    /// The version whose traffic a candidate would take: its line's stable one, or else the one that a bare id gets.
    pub(crate) fn displaced_by(&self, id: &SkillId, candidate: &Version) -> Result<Version, String> {
        let preferred = self.preferred.get(id).map_or(&[][..], Vec::as_slice);
        let of_its_line = preferred.iter().find(|it| line(it) == line(candidate)).filter(|it| *it != candidate);
        match of_its_line.or(preferred.first()) {
            Some(stable) if stable != candidate => Ok(stable.clone()),
            Some(_) => Err(format!("`{id}@{candidate}` is the stable version already")),
            None => Err(format!("`{id}` has no stable version yet, since only pre-releases are published")),
        }
    }

    /// As it would be with this course as its skill's latest.
    pub(crate) fn supposing(mut self, course: Course) -> Self {
        self.courses.retain(|known| known.number != course.number);
        self.courses.push(course);
        self.rank()
    }

    /// Lines go in the order in which they were first published, since publishing never moves traffic.
    /// A promotion puts its candidate just before the version that it displaces.
    fn rank(mut self) -> Self {
        for (id, published) in &self.by_skill {
            let firsts = published.iter().filter(|it| it.is_first_of_line).map(|it| it.release.version.clone());
            self.preferred.insert(id.clone(), firsts.collect());
        }
        for Course { skill, versions: [old, new], .. } in self.courses.iter().filter(|it| it.state == State::Promoted) {
            let order = self.preferred.entry(skill.clone()).or_default();
            order.retain(|version| version != new);
            order.insert(order.iter().position(|version| version == old).unwrap_or(0), new.clone());
        }
        for Published { release, .. } in self.by_skill.values_mut().flatten() {
            let stable = self.preferred[&release.id].iter().find(|it| line(it) == line(&release.version));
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
            let (own, Release { id, version, digest, .. }) = (Report::default(), &self.release);
            let damaged = |error| {
                Diagnostic::error(
                    Code::UnreadableFile,
                    format!("the published `{id}@{version}` cannot be read: {error}"),
                    mention,
                )
            };
            let skill = own.keep(Skill::restore(version.clone(), digest.clone(), &self.stored).map_err(damaged));
            (skill.and_then(|skill| Prepared::new(skill, &own)), own.finish())
        });
        findings.iter().cloned().for_each(|finding| report.add(finding));
        prepared.clone()
    }
}

impl Project {
    /// With the content of every version that is or was stable or is being rolled out, and of those that `named` admits.
    pub(crate) async fn registry(&self, named: &[SkillRef]) -> Result<Registry> {
        let mut registry = Registry::default();
        let Some(store) = self.existing_store()? else { return Ok(registry) };
        // In this order, so that every version that a course names is among the releases.
        registry.courses = store.courses().await?;
        for release in store.releases().await? {
            let is_in_play = |it: &Course| it.state != State::RolledBack && it.versions.contains(&release.version);
            let is_needed = release.is_stable
                || registry.courses(&release.id).any(is_in_play)
                || named.iter().any(|it| it.id == release.id && it.admits(&release.version));
            let stored = if is_needed { store.pinned(&release.digest).await? } else { Value::Null };
            let published =
                Published { is_first_of_line: release.is_stable, release, stored, prepared: OnceLock::new() };
            registry.by_skill.entry(published.release.id.clone()).or_default().push(published);
        }
        Ok(registry.rank())
    }

    pub(crate) async fn published_skill(&self, release: &Release) -> Result<Skill> {
        let stored = self.store()?.pinned(&release.digest).await?;
        Ok(Skill::restore(release.version.clone(), release.digest.clone(), &stored).map_err(StoreError::from)?)
    }
}
