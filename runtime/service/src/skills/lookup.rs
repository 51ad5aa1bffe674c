//! Finding skills on disk and among the published ones, and comparing them.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::skill::Definition;
use stipule_contracts::{Digest, SkillRef, Version};
use stipule_engine::store::Release;
use stipule_plan::Prepared;
use stipule_workspace::{
    Diff, ErrorKind, FoundSkill, RegistrySnapshot, Result, SkillFilter, SkillList, SkillsOnDisk,
    Workspace, load_skill_at_path, with_report,
};

use crate::backend::Backend;
use crate::blocking::blocking;
use crate::loader::WorkspaceLoader;
use crate::registry::{load_published_skill, load_registry};

/// The operations of `stipule skills` that only read.
#[derive(Clone)]
pub struct Skills {
    pub(crate) backend: Backend,
    pub(crate) loader: WorkspaceLoader,
}

/// The full definition of one version of a skill.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SkillDetails {
    /// Its contract and its instructions.
    #[serde(flatten)]
    pub definition: Definition,
    /// Its version.
    pub version: Version,
    /// The digest of its content.
    pub digest: Digest,
    /// The owner that its descriptor names.
    pub owner: Option<String>,
    /// Its folder. It is null for a published version that no folder holds.
    pub path: Option<String>,
    /// Every published version of its id.
    pub published: Vec<Release>,
    /// Those of the published versions that are rolled back.
    pub rolled_back: Vec<Version>,
}

/// One side of a comparison.
pub enum SkillSource {
    /// The skill at this absolute path, which is its folder or its descriptor.
    Path(PathBuf),
    /// The skill that [`Skills::show`] finds for this reference.
    Reference(SkillRef),
}

impl Skills {
    /// Returns the published versions, and which of them are stable.
    pub async fn registry(&self) -> Result<RegistrySnapshot> {
        load_registry(&self.backend, &[]).await
    }

    /// Lists the skills on disk.
    pub async fn list(&self, filter: SkillFilter) -> Result<SkillList> {
        let registry = load_registry(&self.backend, &[]).await?;
        let scope = self.loader.skill_scope();
        let list =
            move |workspace| Ok(SkillsOnDisk::new(&workspace, &registry, scope).list(&filter));
        self.loader.run(list).await
    }

    /// Returns one skill. A bare id is the highest version on disk, and a version is the published
    /// one if there is one.
    pub async fn show(&self, reference: &SkillRef) -> Result<SkillDetails> {
        let registry = load_registry(&self.backend, &[]).await?;
        let found = self
            .find(self.loader.load().await, &registry, reference)
            .await?;

        let skill = &found.prepared.skill;
        Ok(SkillDetails {
            definition: skill.definition.clone(),
            version: skill.version.clone(),
            digest: skill.digest.clone(),
            owner: found.owner,
            path: found.path,
            published: registry.releases(skill.id()).cloned().collect(),
            rolled_back: registry.rolled_back_versions(skill.id()),
        })
    }

    /// Compares two versions of a skill, and finds the workflows that the change would break.
    pub async fn diff(&self, old: SkillSource, new: SkillSource) -> Result<Diff> {
        let registry = load_registry(&self.backend, &[]).await?;
        let workspace = self.loader.load().await?;
        let old = self.load_source(&workspace, &registry, old).await?;
        let new = self.load_source(&workspace, &registry, new).await?;
        blocking(move || Ok(Diff::between(&workspace, &registry, old, new))).await
    }

    /// Compares every skill on disk with what it was at a git commit.
    pub async fn diff_since_commit(&self, revision: &str) -> Result<Diff> {
        let registry = load_registry(&self.backend, &[]).await?;
        let revision = revision.to_owned();
        let compare = move |workspace| Diff::since_commit(&workspace, &registry, &revision);
        self.loader.run(compare).await
    }

    /// Finds a skill as [`show`](Self::show) does. A published version is found even if the
    /// `workspace` could not be loaded.
    pub(crate) async fn find(
        &self,
        workspace: Result<Workspace>,
        registry: &RegistrySnapshot,
        reference: &SkillRef,
    ) -> Result<FoundSkill> {
        let on_disk = match workspace {
            Ok(workspace) => self.load_from_disk(workspace, registry, reference).await,
            Err(error) => Err(error),
        };
        let Some(published) = registry.highest(reference) else {
            return on_disk;
        };

        let release = &published.release;
        let is_bare_id = reference.range.is_none();
        let prefers_disk = match &on_disk {
            Ok(found) => is_bare_id || found.prepared.skill.digest == release.digest,
            // Mistakes in the working copy are what somebody who asks for it needs to see.
            Err(error) => is_bare_id && error.kind() == ErrorKind::InvalidProject,
        };
        if prefers_disk {
            return on_disk;
        }

        let skill = load_published_skill(&self.backend, release).await?;
        let prepared = blocking(move || with_report(|report| Prepared::new(skill, report))).await?;
        Ok(FoundSkill {
            prepared,
            owner: release.owner.clone(),
            path: None,
        })
    }

    /// Loads the highest version on disk that a reference admits.
    pub(crate) async fn load_from_disk(
        &self,
        workspace: Workspace,
        registry: &RegistrySnapshot,
        reference: &SkillRef,
    ) -> Result<FoundSkill> {
        let scope = self.loader.skill_scope();
        let registry = registry.clone();
        let reference = reference.clone();
        blocking(move || SkillsOnDisk::new(&workspace, &registry, scope).load(&reference)).await
    }

    async fn load_source(
        &self,
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        source: SkillSource,
    ) -> Result<Arc<Prepared>> {
        match source {
            SkillSource::Path(path) => {
                let dir = workspace.dir().clone();
                blocking(move || load_skill_at_path(&dir, &path)).await
            }
            SkillSource::Reference(reference) => {
                let found = self
                    .find(Ok(workspace.clone()), registry, &reference)
                    .await?;
                Ok(found.prepared)
            }
        }
    }
}
