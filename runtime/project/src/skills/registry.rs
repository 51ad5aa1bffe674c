//! The published versions of skills.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stipule_contracts::{Code, Diagnostic, Report, Skill, SkillId, SkillRef, Span};
use stipule_engine::store::{Release, StoreError};
use stipule_plan::Prepared;

use crate::{Project, Result};

#[derive(Default)]
pub(crate) struct Registry {
    /// Oldest first.
    by_skill: HashMap<SkillId, Vec<Published>>,
}

pub(crate) struct Published {
    pub release: Release,
    /// Fetched only if a reference might resolve to it.
    stored: Value,
    prepared: OnceLock<(Option<Arc<Prepared>>, Vec<Diagnostic>)>,
}

impl Registry {
    pub(crate) fn releases(&self, id: &SkillId) -> impl DoubleEndedIterator<Item = &Published> {
        self.by_skill.get(id).into_iter().flatten()
    }

    /// Of the lines in range, the first that was published: publishing never moves traffic.
    pub(crate) fn stable(&self, reference: &SkillRef) -> Option<&Published> {
        self.releases(&reference.id).find(|it| it.release.is_stable && reference.admits(&it.release.version))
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
    /// With the content of every stable version, and of those that `named` admits.
    pub(crate) async fn registry(&self, named: &[SkillRef]) -> Result<Registry> {
        let mut registry = Registry::default();
        let Some(store) = self.existing_store()? else { return Ok(registry) };
        for release in store.releases().await? {
            let is_needed =
                release.is_stable || named.iter().any(|it| it.id == release.id && it.admits(&release.version));
            let stored = if is_needed { store.pinned(&release.digest).await? } else { Value::Null };
            registry.by_skill.entry(release.id.clone()).or_default().push(Published {
                release,
                stored,
                prepared: OnceLock::new(),
            });
        }
        Ok(registry)
    }

    pub(crate) async fn published_skill(&self, release: &Release) -> Result<Skill> {
        let stored = self.store()?.pinned(&release.digest).await?;
        Ok(Skill::restore(release.version.clone(), release.digest.clone(), &stored).map_err(StoreError::from)?)
    }
}
