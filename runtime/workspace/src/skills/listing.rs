//! Listing the skills on disk, and loading one by its reference.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::skill::{Listing, SkillMetadata, text_schema};
use stipule_contracts::{Risk, SkillId, SkillRef, Version};
use stipule_engine::store::Release;
use stipule_plan::{Prepared, policy};
use stipule_prompts::skills::SkillFile;
use stipule_source::{Diagnostic, Files};

use super::catalog::{Catalog, PLAIN_VERSION};
use super::registry::RegistrySnapshot;
use super::resolver::SkillResolver;
use crate::error::{Error, Result, with_report};
use crate::workspace::Workspace;

/// Where to look for skills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkillScope {
    /// Only in the project. A server's callers may not see its user's home folder.
    Project,
    /// In the project and in the user's home folder.
    ProjectAndHome,
}

/// The skills on disk, within one scope.
pub struct SkillsOnDisk<'a> {
    catalog: &'a Catalog,
    registry: &'a RegistrySnapshot,
}

/// Which skills to list. A field that is not set admits every skill.
#[derive(Clone, Debug, Default)]
pub struct SkillFilter {
    /// The risk that the skill declares.
    pub risk: Option<Risk>,
    /// A capability that the skill requires. `*` stands for anything.
    pub capability: Option<String>,
    /// The skill's owner, in any letter case.
    pub owner: Option<String>,
}

/// A list of skills.
pub struct SkillList {
    /// The skills, by id.
    pub skills: Vec<ListedSkill>,
    /// What is wrong with any skill on disk, whether or not it is listed.
    pub warnings: Vec<Diagnostic>,
}

/// One skill on disk.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ListedSkill {
    /// What its descriptor says.
    #[serde(flatten)]
    pub listing: Listing,
    /// Every published version of its id.
    pub published: Vec<Release>,
    /// Those of the published versions that are rolled back.
    pub rolled_back: Vec<Version>,
}

/// A skill that has been read whole, from disk or from the store.
pub struct FoundSkill {
    /// The skill, ready to run.
    pub prepared: Arc<Prepared>,
    /// The owner that its descriptor names.
    pub owner: Option<String>,
    /// Its folder. A published version that no folder holds has none.
    pub path: Option<String>,
}

impl<'a> SkillsOnDisk<'a> {
    /// Walks the folders, unless the workspace has done so already.
    pub fn new(
        workspace: &'a Workspace,
        registry: &'a RegistrySnapshot,
        scope: SkillScope,
    ) -> Self {
        let catalog = match scope {
            SkillScope::Project => workspace.catalog(),
            SkillScope::ProjectAndHome => workspace.catalog_with_home(),
        };
        Self { catalog, registry }
    }

    /// Lists the skills that `filter` admits.
    pub fn list(&self, filter: &SkillFilter) -> SkillList {
        let mut listings = Vec::new();
        let mut problems = self.catalog.unreadable().to_vec();
        for folder in self.catalog.folders() {
            listings.push(folder.descriptor.listing());
            problems.extend_from_slice(folder.descriptor.problems());
        }
        listings.extend(
            self.catalog
                .plain_skills()
                .map(|skill| plain_listing(&skill.file)),
        );
        problems.extend_from_slice(self.catalog.instruction_warnings());

        let mut skills = Vec::new();
        for listing in listings {
            if filter.admits(&listing) {
                let published = self.registry.releases(&listing.id).cloned().collect();
                let rolled_back = self.registry.rolled_back_versions(&listing.id);
                skills.push(ListedSkill {
                    listing,
                    published,
                    rolled_back,
                });
            }
        }
        skills.sort_by(|a, b| a.listing.id.cmp(&b.listing.id));

        SkillList {
            skills,
            warnings: problems.into_iter().map(Diagnostic::into_warning).collect(),
        }
    }

    /// Loads the highest version on disk that a reference admits.
    pub fn load(&self, reference: &SkillRef) -> Result<FoundSkill> {
        if let Some(folder) = self.catalog.highest(reference) {
            return Ok(FoundSkill {
                prepared: with_report(|report| self.catalog.load(folder, report))?,
                owner: folder.descriptor.owner.clone(),
                path: Some(Files::show(&folder.descriptor.folder)),
            });
        }

        if let Some(plain) = self.catalog.plain_skill(reference) {
            return Ok(FoundSkill {
                prepared: with_report(|report| self.catalog.load_plain(plain, report))?,
                owner: None,
                path: Some(Files::show(plain.folder())),
            });
        }

        // A descriptor that cannot be read may be the one that is meant.
        if !self.catalog.unreadable().is_empty() {
            return Err(Error::invalid_project(self.catalog.unreadable().to_vec()));
        }
        Err(SkillResolver::new(self.catalog, self.registry).not_found(reference))
    }
}

impl SkillFilter {
    fn admits(&self, listing: &Listing) -> bool {
        if let Some(risk) = self.risk
            && risk != listing.metadata.risk
        {
            return false;
        }

        if let Some(wanted) = &self.owner {
            let owner = listing.owner.as_ref();
            if !owner.is_some_and(|owner| owner.eq_ignore_ascii_case(wanted)) {
                return false;
            }
        }

        let Some(pattern) = &self.capability else {
            return true;
        };
        let required = &listing.metadata.required_capabilities;
        required.iter().any(|name| policy::matches(pattern, name))
    }
}

fn plain_listing(skill: &SkillFile) -> Listing {
    Listing {
        id: SkillId::plain(&skill.name),
        version: PLAIN_VERSION,
        owner: None,
        path: Files::show(skill.folder()),
        metadata: SkillMetadata {
            description: skill.description.clone(),
            ..SkillMetadata::default()
        },
        input_schema: text_schema("task"),
        output_schema: text_schema("text"),
        context: Value::Null,
    }
}
