//! Reading the published skills and their rollouts from the store.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::{Digest, Skill, SkillRef};
use stipule_engine::record::SkillUsed;
use stipule_engine::rollout::{Assignment, RolloutRouting, RolloutState};
use stipule_engine::store::{Release, StoreError};
use stipule_plan::{Arm, Plan, Prepared};
use stipule_source::Report;
use stipule_workspace::{PublishedSkill, PublishedSkills, RegistrySnapshot, Result};

use crate::backend::Backend;
use crate::blocking::blocking;

/// Loads the registry. It fetches the definition of each version that a workflow can get, and of
/// each that one of the `requested` references admits.
pub(crate) async fn load_registry(
    backend: &Backend,
    requested: &[SkillRef],
) -> Result<RegistrySnapshot> {
    let Some(store) = backend.existing_store().await? else {
        return Ok(RegistrySnapshot::default());
    };

    // The routings are read first, so that every version that they name is among the releases.
    let routings = store.routings().await?;
    let mut published = Vec::new();
    for release in store.releases().await? {
        let mut definition = Value::Null;
        if is_needed(&release, &routings, requested) {
            definition = store.pinned(&release.digest).await?;
        }
        published.push(PublishedSkill::new(release, definition));
    }
    Ok(RegistrySnapshot::new(published, routings))
}

#[async_trait]
impl PublishedSkills for Backend {
    async fn registry(&self, requested: &[SkillRef]) -> Result<RegistrySnapshot> {
        load_registry(self, requested).await
    }

    async fn assign(&self, rollout: u32, key: &Digest) -> Result<Assignment> {
        Ok(self.store().await?.rollout(rollout).await?.assign(key))
    }

    async fn file(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        Ok(self.store().await?.blob(digest).await?)
    }
}

/// Loads one published version.
pub(crate) async fn load_published_skill(backend: &Backend, release: &Release) -> Result<Skill> {
    let definition = backend.store().await?.pinned(&release.digest).await?;
    let skill = Skill::restore(release.version.clone(), release.digest.clone(), &definition);
    Ok(skill.map_err(StoreError::from)?)
}

/// Loads every version that is rolled back, the latest rollback first.
pub(crate) async fn load_rolled_back_skills(
    backend: &Backend,
    registry: &RegistrySnapshot,
) -> Result<Vec<Arc<Prepared>>> {
    let mut skills = Vec::new();
    for release in registry.rolled_back_releases() {
        skills.push(load_published_skill(backend, release).await?);
    }

    blocking(move || {
        let mut prepared = Vec::new();
        for skill in skills {
            prepared.extend(Prepared::new(skill, &Report::default()));
        }
        Ok(prepared)
    })
    .await
}

/// Returns the versions in a stored run's plan that have been rolled back since it started.
pub(crate) async fn rolled_back_versions_in(
    backend: &Backend,
    plan: &Plan,
) -> Result<Vec<SkillUsed>> {
    let mut versions = Vec::new();
    for resolved in plan.uses.skills.values() {
        // A version that was forced runs even after a rollback.
        if resolved.arm != Arm::Forced {
            versions.push(SkillUsed::from(&resolved.prepared.skill));
        }
    }

    if !versions.is_empty() {
        let registry = load_registry(backend, &[]).await?;
        versions.retain(|skill| registry.is_rolled_back(&skill.id, &skill.version));
    }
    Ok(versions)
}

fn is_needed(release: &Release, routings: &[RolloutRouting], requested: &[SkillRef]) -> bool {
    let gets_traffic = |routing: &RolloutRouting| {
        routing.skill == release.id
            && routing.state != RolloutState::RolledBack
            && routing.versions.contains(&release.version)
    };
    let admits =
        |reference: &SkillRef| reference.id == release.id && reference.admits(&release.version);

    release.is_stable || routings.iter().any(gets_traffic) || requested.iter().any(admits)
}
