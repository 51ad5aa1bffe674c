//! Publishing a version, under a number that tells the truth.

use serde::Serialize;
use stipule_contracts::skill::{Bump, Change, changes, line};
use stipule_contracts::{Skill, SkillRef};
use stipule_engine::Timestamp;
use stipule_engine::store::Release;

use super::listing::Found;

use crate::{Error, Project, Result};

#[derive(Debug, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Publication {
    Published(Release),
    /// The very same content has that number already.
    Unchanged(Release),
    Refused {
        reason: String,
        required_bump: Bump,
        changes: Vec<Change>,
    },
}

impl Project {
    /// Stores an immutable copy of `ID` or `ID@VERSION` from disk.
    pub async fn publish(&self, typed: &str) -> Result<Publication> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        loop {
            let registry = self.registry(&[]).await?;
            let Found {
                prepared, owner, ..
            } = self.working_copy(&reference, &registry)?;
            let (skill, earlier): (_, Vec<_>) = (
                &prepared.skill,
                registry
                    .releases(&reference.id)
                    .map(|it| &it.release)
                    .collect(),
            );
            if skill.definition.composed.is_some() {
                return Err(Error::usage(format!(
                    "`{}` is a plain skill, which has no version to publish",
                    skill.id()
                ))
                .help("give it a contract, in a `skill.yaml` beside its SKILL.md"));
            }
            if let Some(settled) = self.objection(skill, &earlier).await? {
                return Ok(settled);
            }
            let is_first_of_line = !earlier
                .iter()
                .any(|it| it.is_stable && line(&it.version) == line(&skill.version));
            let is_rolled_back = registry.rolled_back_as(skill, false).is_some();
            let release = Release {
                id: skill.id().clone(),
                version: skill.version.clone(),
                digest: skill.digest.clone(),
                owner,
                published_at: Timestamp::now(),
                published_by: self.user.clone(),
                is_stable: skill.version.pre.is_empty() && is_first_of_line && !is_rolled_back,
            };
            // If another process has published meanwhile, this one is judged again.
            if self
                .store()?
                .publish(
                    release.clone(),
                    skill.definition.to_json().to_string(),
                    earlier.len(),
                )
                .await?
            {
                return Ok(Publication::Published(release));
            }
        }
    }

    /// A version must keep its promise to the one below it, and not make a liar of the one above.
    async fn objection(&self, skill: &Skill, earlier: &[&Release]) -> Result<Option<Publication>> {
        let (version, is_above) = (&skill.version, |it: &&&Release| {
            it.version.cmp_precedence(&skill.version).is_gt()
        });
        if let Some(&same) = earlier
            .iter()
            .find(|it| it.version == *version && it.digest == skill.digest)
        {
            return Ok(Some(Publication::Unchanged(same.clone())));
        }
        // A pre-release promises nothing, so nothing is held to it.
        let binding = || {
            earlier
                .iter()
                .filter(|it| it.version.pre.is_empty() || it.version == *version)
        };
        let below = binding()
            .filter(|it| !is_above(it))
            .max_by_key(|it| &it.version);
        let above = binding()
            .filter(is_above)
            .filter(|it| version.pre.is_empty() && line(&it.version) == line(version))
            .min_by_key(|it| &it.version);
        for neighbour in below.into_iter().chain(above) {
            let (other, is_later) = (self.published_skill(neighbour).await?, is_above(&neighbour));
            let (old, new) = if is_later {
                (skill, &other)
            } else {
                (&other, skill)
            };
            let changes = changes(old, new);
            let required_bump = changes.first().map_or(Bump::None, |change| change.bump);
            let lowest = required_bump.apply(&old.version);
            let reason = match Bump::between(&old.version, &new.version) {
                stated if stated >= required_bump => continue,
                _ if is_later => {
                    format!(
                        "`{other}` is published, and would be a {required_bump} change from `{skill}`"
                    )
                }
                Bump::None => format!(
                    "`{other}` is published with other content; this {required_bump} change needs {lowest} or higher"
                ),
                _ => {
                    format!(
                        "`{skill}` is a {required_bump} change from {}, and needs {lowest} or higher",
                        old.version
                    )
                }
            };
            return Ok(Some(Publication::Refused {
                reason,
                required_bump,
                changes,
            }));
        }
        Ok(None)
    }
}
