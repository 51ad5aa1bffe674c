//! Publishing a version of a skill, under a number that tells the truth about its changes.

use serde::Serialize;
use stipule_contracts::skill::{Bump, Change, release_line};
use stipule_contracts::{Skill, SkillRef, Version};
use stipule_engine::Timestamp;
use stipule_engine::store::{NewRelease, Publishing, Release, put_files};
use stipule_workspace::{ComparedSkill, EditedCopies, Error, RegistrySnapshot, Result};

use super::lookup::Skills;
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::registry::{load_published_skill, load_registry};

/// The operation of `stipule skills publish`.
pub struct Publisher {
    pub(crate) skills: Skills,
}

/// What has come of asking to publish a version.
#[derive(Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Publication {
    /// The version has been stored.
    Published(Release),
    /// The same content has that number already.
    Unchanged(Release),
    /// The number promises more compatibility than is true.
    Refused {
        /// Why, in a sentence.
        reason: String,
        /// The bump that the changes need.
        required_bump: Bump,
        /// The changes, the most severe first.
        changes: Vec<Change>,
    },
}

impl Publisher {
    /// Stores an immutable copy of the highest version on disk that `reference` admits.
    pub async fn publish(&self, reference: &SkillRef, caller: &Caller) -> Result<Publication> {
        // If another process publishes meanwhile, this version is judged again.
        loop {
            if let Some(publication) = self.try_publish(reference, caller).await? {
                return Ok(publication);
            }
        }
    }

    async fn try_publish(
        &self,
        reference: &SkillRef,
        caller: &Caller,
    ) -> Result<Option<Publication>> {
        let backend = &self.skills.backend;
        let registry = load_registry(backend, &[]).await?;
        let workspace = self.skills.loader.load().await?;
        let found = self
            .skills
            .load_from_disk(workspace, &registry, reference)
            .await?;
        let skill = &found.prepared.skill;
        require_contract(skill)?;

        let earlier: Vec<_> = registry.releases(&reference.id).collect();
        let is_same = |release: &&&Release| {
            release.version == skill.version && release.digest == skill.digest
        };
        if let Some(&same) = earlier.iter().find(is_same) {
            return Ok(Some(Publication::Unchanged(same.clone())));
        }
        if let Some(refusal) = self.check_version_number(skill, &earlier).await? {
            return Ok(Some(refusal));
        }

        let release = Release {
            id: skill.id().clone(),
            version: skill.version.clone(),
            digest: skill.digest.clone(),
            owner: found.owner,
            published_at: Timestamp::now(),
            published_by: caller.user.clone(),
            is_stable: becomes_stable(skill, &registry),
        };
        let new_release = NewRelease {
            release: release.clone(),
            definition: skill.definition.to_json().to_string(),
            blobs: skill.contents.keys().cloned().collect(),
            earlier_versions: earlier.len(),
        };
        let store = backend.store().await?;
        put_files(&**store, &skill.contents).await?;
        match store.add_release(new_release).await? {
            Publishing::Stored => Ok(Some(Publication::Published(release))),
            Publishing::Conflict => Ok(None),
        }
    }

    /// Returns a refusal if the version breaks its promise to the one below it, or makes the one
    /// above it break its own.
    async fn check_version_number(
        &self,
        skill: &Skill,
        earlier: &[&Release],
    ) -> Result<Option<Publication>> {
        let backend = &self.skills.backend;

        if let Some(below) = next_below(&skill.version, earlier) {
            let below = load_published_skill(backend, below).await?;
            let compared = compare(&below, skill).await?;
            if compared.understated {
                let reason = explain_too_low(&below, skill, compared.required_bump);
                return Ok(Some(refusal(reason, compared)));
            }
        }

        if let Some(above) = next_above(&skill.version, earlier) {
            let above = load_published_skill(backend, above).await?;
            let compared = compare(skill, &above).await?;
            if compared.understated {
                let bump = compared.required_bump;
                let reason =
                    format!("`{above}` is published, and would be a {bump} change from `{skill}`");
                return Ok(Some(refusal(reason, compared)));
            }
        }
        Ok(None)
    }
}

fn require_contract(skill: &Skill) -> Result<()> {
    if !skill.is_unversioned() {
        return Ok(());
    }
    let message = format!(
        "`{}` is a plain skill, which has no version to publish",
        skill.id()
    );
    let help = format!(
        "give it a contract with `stipule skills adopt {}`",
        skill.id()
    );
    Err(Error::conflict(message).with_help(help))
}

/// Publishing moves no traffic, so only the first version of a line is stable at once.
fn becomes_stable(skill: &Skill, registry: &RegistrySnapshot) -> bool {
    let line_has_stable = registry.releases(skill.id()).any(|release| {
        release.is_stable && release_line(&release.version) == release_line(&skill.version)
    });
    let is_rolled_back = registry
        .rolled_back_original(skill, EditedCopies::Refused)
        .is_some();
    skill.version.pre.is_empty() && !line_has_stable && !is_rolled_back
}

/// Returns the highest release at or below `version`. A pre-release promises nothing, so it counts
/// only if it has this very number.
fn next_below<'a>(version: &Version, releases: &[&'a Release]) -> Option<&'a Release> {
    releases
        .iter()
        .copied()
        .filter(|release| release.version.pre.is_empty() || release.version == *version)
        .filter(|release| release.version.cmp_precedence(version).is_le())
        .max_by_key(|release| &release.version)
}

/// Returns the lowest release above `version` in its line. Pre-releases do not count on either
/// side.
fn next_above<'a>(version: &Version, releases: &[&'a Release]) -> Option<&'a Release> {
    if !version.pre.is_empty() {
        return None;
    }
    releases
        .iter()
        .copied()
        .filter(|release| {
            release.version.pre.is_empty()
                && release_line(&release.version) == release_line(version)
        })
        .filter(|release| release.version.cmp_precedence(version).is_gt())
        .min_by_key(|release| &release.version)
}

fn explain_too_low(old: &Skill, new: &Skill, required: Bump) -> String {
    let lowest = required.apply(&old.version);
    if Bump::between(&old.version, &new.version) == Bump::None {
        return format!(
            "`{old}` is already published with different content; this {required} change needs \
             {lowest} or higher"
        );
    }
    format!(
        "`{new}` is a {required} change from {}, and needs {lowest} or higher",
        old.version
    )
}

/// Compares two versions on a blocking thread, since large schemas can take a while.
async fn compare(old: &Skill, new: &Skill) -> Result<ComparedSkill> {
    let old = old.clone();
    let new = new.clone();
    blocking(move || Ok(ComparedSkill::new(&old, &new))).await
}

fn refusal(reason: String, compared: ComparedSkill) -> Publication {
    Publication::Refused {
        reason,
        required_bump: compared.required_bump,
        changes: compared.changes,
    }
}
