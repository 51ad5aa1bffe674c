//! Looking at skills.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::skill::{Definition, Descriptor, Listing, Terms, text_schema};
use stipule_contracts::{
    Diagnostic, Digest, Files, Report, Risk, Skill, SkillId, SkillRef, Version,
};
use stipule_engine::store::Release;
use stipule_plan::Prepared;
use stipule_plan::policy::matches;
use stipule_prompts::skills::SkillFile;

use super::{Catalog, Registry, Versions};
use crate::{Error, Project, Result};

#[derive(Clone, Debug, Default)]
pub struct SkillFilter {
    pub risk: Option<Risk>,
    /// A name, in which `*` stands for anything.
    pub capability: Option<String>,
    pub owner: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ListedSkill {
    #[serde(flatten)]
    pub listing: Listing,
    /// Every published version of its id.
    pub published: Vec<Release>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SkillDetails {
    #[serde(flatten)]
    pub definition: Definition,
    pub version: Version,
    pub digest: Digest,
    pub owner: Option<String>,
    /// Absent for a published version that no folder holds.
    pub path: Option<String>,
    pub published: Vec<Release>,
}

/// A skill that was named on the command line.
pub(crate) struct Found {
    pub prepared: Arc<Prepared>,
    pub owner: Option<String>,
    pub path: Option<String>,
}

impl SkillFilter {
    fn admits(&self, Listing { terms, owner, .. }: &Listing) -> bool {
        self.risk.is_none_or(|risk| risk == terms.risk)
            && self.owner.as_ref().is_none_or(|wanted| {
                owner
                    .as_ref()
                    .is_some_and(|owner| owner.eq_ignore_ascii_case(wanted))
            })
            && self.capability.as_ref().is_none_or(|pattern| {
                terms
                    .required_capabilities
                    .iter()
                    .any(|name| matches(pattern, name))
            })
    }
}

impl Project {
    /// The skills on disk, the home folder's too, and what is wrong with any as warnings.
    pub async fn skills(
        &self,
        filter: &SkillFilter,
    ) -> Result<(Vec<ListedSkill>, Vec<Diagnostic>)> {
        let registry = self.registry(&[]).await?;
        let catalog = self.visible_skills()?;
        let descriptors = || catalog.folders().map(|folder| &folder.descriptor);
        let problems = catalog
            .unreadable
            .iter()
            .chain(descriptors().flat_map(Descriptor::problems))
            .chain(catalog.instruction_problems());
        let all = descriptors()
            .map(Descriptor::listing)
            .chain(catalog.plain_skills().map(plain_listing));
        let listed = |listing: Listing| ListedSkill {
            published: registry
                .releases(&listing.id)
                .map(|it| it.release.clone())
                .collect(),
            listing,
        };
        let mut skills: Vec<_> = all.filter(|it| filter.admits(it)).map(listed).collect();
        skills.sort_by(|a, b| a.listing.id.cmp(&b.listing.id));
        Ok((
            skills,
            problems.cloned().map(Diagnostic::into_warning).collect(),
        ))
    }

    /// `ID` is the highest version on disk. `ID@VERSION` is the published one, if there is one.
    pub async fn skill(&self, typed: &str) -> Result<SkillDetails> {
        let (
            Found {
                prepared,
                owner,
                path,
            },
            registry,
        ) = self.find_skill(typed).await?;
        let Skill {
            definition,
            version,
            digest,
            ..
        } = prepared.skill.clone();
        let published = registry
            .releases(&definition.id)
            .map(|it| it.release.clone())
            .collect();
        Ok(SkillDetails {
            definition,
            version,
            digest,
            owner,
            path,
            published,
        })
    }

    /// A server's callers have no business in its user's home folder.
    fn visible_skills(&self) -> Result<Catalog<'_>> {
        let scan = if self.settled.is_some() {
            Catalog::scan
        } else {
            Catalog::with_home
        };
        Ok(scan(&self.files, &self.valid_config()?.skill_paths))
    }

    pub(crate) async fn find_skill(&self, typed: &str) -> Result<(Found, Registry)> {
        let reference = SkillRef::exact_or_range(typed).map_err(Error::usage)?;
        let registry = self.registry(&[]).await?;
        let on_disk = self.working_copy(&reference, &registry);
        let found = match (registry.highest(&reference), on_disk) {
            (Some(it), Ok(found))
                if reference.range.is_none()
                    || found.prepared.skill.digest == it.release.digest =>
            {
                found
            }
            (Some(it), on_disk)
                if reference.range.is_some() || !matches!(on_disk, Err(Error::Files(_))) =>
            {
                let (skill, report) = (self.published_skill(&it.release).await?, Report::default());
                let prepared =
                    Prepared::new(skill, &report).ok_or_else(|| Error::Files(report.finish()))?;
                Found {
                    prepared,
                    owner: it.release.owner.clone(),
                    path: None,
                }
            }
            (_, on_disk) => on_disk?,
        };
        Ok((found, registry))
    }

    pub(super) fn working_copy(&self, reference: &SkillRef, registry: &Registry) -> Result<Found> {
        let (catalog, report) = (self.visible_skills()?, Report::default());
        if let Some(plain) = catalog
            .highest(reference)
            .is_none()
            .then(|| catalog.plain(reference))
            .flatten()
        {
            let prepared = catalog
                .load_plain(plain, &report)
                .ok_or_else(|| Error::Files(report.finish()))?;
            return Ok(Found {
                prepared,
                owner: None,
                path: Some(Files::show(plain.folder())),
            });
        }
        let folder = catalog.highest(reference).ok_or_else(|| {
            let (message, help) =
                Versions::usual(self, &catalog, registry).explain_absence(reference);
            if catalog.unreadable.is_empty() {
                Error::Usage { message, help }
            } else {
                Error::Files(catalog.unreadable.clone())
            }
        })?;
        let prepared = catalog
            .load(folder, &report)
            .ok_or_else(|| Error::Files(report.finish()))?;
        Ok(Found {
            prepared,
            owner: folder.descriptor.owner.clone(),
            path: Some(Files::show(&folder.descriptor.folder)),
        })
    }
}

fn plain_listing(skill: &SkillFile) -> Listing {
    Listing {
        id: SkillId::plain(&skill.name),
        version: Version::new(0, 0, 0),
        owner: None,
        path: Files::show(skill.folder()),
        terms: Terms {
            description: skill.description.clone(),
            ..Terms::default()
        },
        input_schema: text_schema("task"),
        output_schema: text_schema("text"),
        context: serde_json::Value::Null,
    }
}
