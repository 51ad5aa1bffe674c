//! Comparing versions of skills, and finding the workflows that a change would break.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::skill::{Bump, Change, DESCRIPTOR_NAMES, Descriptor, changes};
use stipule_contracts::{Skill, SkillId, Version};
use stipule_plan::Prepared;
use stipule_source::{Diagnostic, Files, Report};

use crate::check::impact::impact_of_skills;
use crate::config::Config;
use crate::error::{Error, Result, with_report};
use crate::project_dir::ProjectDir;
use crate::skills::catalog::Catalog;
use crate::skills::git::Checkout;
use crate::skills::reference::any_version;
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// What has changed between the old and the new versions of some skills.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Diff {
    /// The greatest bump that any skill needs.
    pub required_bump: Bump,
    /// The skills that were compared.
    pub skills: Vec<ComparedSkill>,
    /// The changes to all of those skills.
    pub changes: Vec<SkillChange>,
    /// The workflows that have a mistake with the new versions, and did not with the old.
    pub broken_workflows: Vec<String>,
    /// The mistakes in those workflows.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub diagnostics: Vec<Diagnostic>,
}

/// The comparison of two versions of one skill.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Compared")]
pub struct ComparedSkill {
    /// The skill's id.
    pub id: SkillId,
    /// The old version.
    pub old: Version,
    /// The new version. It is null if the skill has been removed.
    pub new: Option<Version>,
    /// The bump that the changes need.
    pub required_bump: Bump,
    /// Whether the new number promises more compatibility than is true.
    pub understated: bool,
    /// The changes, the most severe first.
    #[serde(skip)]
    pub changes: Vec<Change>,
}

/// One change to one skill.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SkillChange {
    /// The skill's id.
    pub skill: SkillId,
    /// What has changed.
    #[serde(flatten)]
    pub change: Change,
}

impl Diff {
    /// Compares two versions of a skill.
    pub fn between(
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        old: Arc<Prepared>,
        new: Arc<Prepared>,
    ) -> Self {
        let mut diff = Self::default();
        diff.add(ComparedSkill::new(&old.skill, &new.skill));

        // A reference that does not admit the new version stays with the old.
        let mut after = Vec::new();
        if old.skill.version < new.skill.version {
            after.push(Arc::clone(&old));
        }
        after.push(new);

        diff.add_broken_workflows(workspace, registry, &[old], &after);
        diff
    }

    /// Compares every skill on disk with what it was at a git commit.
    pub fn since_commit(
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        revision: &str,
    ) -> Result<Self> {
        let checkout = Checkout::new(workspace.dir(), revision)?;

        // A skill that was broken then had no contract to keep, so its mistakes are ignored.
        let old = scan_checkout(&checkout, workspace).load_all(&Report::default());
        let new =
            with_report(|report| report.if_clean(|| Some(workspace.catalog().load_all(report))))?;

        let mut diff = Self::default();
        for skill in &new {
            if let Some(compared) = compare_with_past(&skill.skill, &old, &new) {
                diff.add(compared);
            }
        }
        for skill in &old {
            if versions_of(&new, skill.skill.id()).is_empty() {
                diff.add(ComparedSkill::removed(&skill.skill));
            }
        }

        diff.add_broken_workflows(workspace, registry, &old, &new);
        Ok(diff)
    }

    /// Returns whether any new number promises more compatibility than is true.
    pub fn is_understated(&self) -> bool {
        self.skills.iter().any(|skill| skill.understated)
    }

    fn add(&mut self, compared: ComparedSkill) {
        self.required_bump = self.required_bump.max(compared.required_bump);
        for change in &compared.changes {
            self.changes.push(SkillChange {
                skill: compared.id.clone(),
                change: change.clone(),
            });
        }
        self.skills.push(compared);
    }

    fn add_broken_workflows(
        &mut self,
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        old: &[Arc<Prepared>],
        new: &[Arc<Prepared>],
    ) {
        for impact in impact_of_skills(workspace, registry, old, new) {
            if !impact.new_errors.is_empty() {
                self.broken_workflows.push(impact.workflow);
                self.diagnostics.extend(impact.new_errors);
            }
        }
    }
}

impl ComparedSkill {
    /// Compares the contracts of two versions.
    pub fn new(old: &Skill, new: &Skill) -> Self {
        let changes = changes(old, new);
        let required_bump = match changes.first() {
            Some(most_severe) => most_severe.bump,
            None => Bump::None,
        };
        Self {
            id: old.id().clone(),
            old: old.version.clone(),
            new: Some(new.version.clone()),
            required_bump,
            understated: Bump::between(&old.version, &new.version) < required_bump,
            changes,
        }
    }

    fn removed(old: &Skill) -> Self {
        Self {
            id: old.id().clone(),
            old: old.version.clone(),
            new: None,
            required_bump: Bump::Major,
            understated: false,
            changes: vec![Change::new(Bump::Major, "it was removed")],
        }
    }
}

/// Compares a skill with the version that it follows, unless it is new or has not changed.
fn compare_with_past(
    skill: &Skill,
    old: &[Arc<Prepared>],
    new: &[Arc<Prepared>],
) -> Option<ComparedSkill> {
    let past = versions_of(old, skill.id());
    let present = versions_of(new, skill.id());

    let predecessor = match past.iter().rfind(|before| before.version <= skill.version) {
        Some(before) => before,
        // A lower number beside the old ones is a backport, but in place of them it is a change.
        None => past
            .iter()
            .find(|before| present.iter().all(|now| now.version < before.version))?,
    };

    let is_still_there = present.iter().any(|now| now.version == predecessor.version);
    if predecessor.digest == skill.digest && is_still_there {
        return None;
    }

    let mut compared = ComparedSkill::new(predecessor, skill);
    if skill.version < predecessor.version {
        compared.understated = true;
    }
    Some(compared)
}

fn versions_of<'a>(skills: &'a [Arc<Prepared>], id: &SkillId) -> Vec<&'a Skill> {
    skills
        .iter()
        .map(|prepared| &prepared.skill)
        .filter(|skill| skill.id() == id)
        .collect()
}

/// Finds the skills of a checkout by its own `skill_paths`, or else by those of today.
fn scan_checkout(checkout: &Checkout, workspace: &Workspace) -> Catalog {
    let files = checkout.dir.files();
    match Config::load(&checkout.dir, &Report::default()) {
        Some(config) => Catalog::scan(files, &config.skill_paths),
        None => Catalog::scan(files, &workspace.config().skill_paths),
    }
}

/// Loads the highest version of a skill that the project had at a git commit.
pub fn load_skill_at_commit(
    workspace: &Workspace,
    id: &SkillId,
    revision: &str,
) -> Result<Arc<Prepared>> {
    let checkout = Checkout::new(workspace.dir(), revision)?;
    let catalog = scan_checkout(&checkout, workspace);
    let Some(folder) = catalog.highest(&any_version(id)) else {
        return Err(Error::not_found(format!(
            "there was no skill `{id}` at `{revision}`"
        )));
    };
    with_report(|report| catalog.load(folder, report))
}

/// Loads the skill at an absolute `path`, which is its folder or its descriptor.
pub fn load_skill_at_path(dir: &ProjectDir, path: &Path) -> Result<Arc<Prepared>> {
    let files = dir.files();
    let relative = path.strip_prefix(dir.root()).unwrap_or(path);
    let descriptor_path = if path.is_file() {
        relative.to_owned()
    } else {
        files.find(relative, DESCRIPTOR_NAMES).ok_or_else(|| {
            Error::not_found(format!("`{}` has no `skill.yaml`", Files::show(relative)))
        })?
    };

    let descriptor = Descriptor::read(files, &descriptor_path).map_err(Error::invalid_project)?;
    with_report(|report| Prepared::new(descriptor.load(files, report)?, report))
}
