//! Comparing versions of skills, and finding the workflows that a change would break.

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::skill::{Bump, Change, DESCRIPTOR_NAMES, Descriptor, changes};
use stipule_contracts::{Diagnostic, Files, Report, Skill, SkillId, SkillRef, Version};
use stipule_plan::Prepared;

use super::{Catalog, Registry, Versions, git};
use crate::{Error, Project, Result};

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Diff {
    /// The greatest that any skill needs.
    pub required_bump: Bump,
    pub skills: Vec<Compared>,
    pub changes: Vec<SkillChange>,
    /// Those that have a mistake with the new versions that they did not have with the old.
    pub broken_workflows: Vec<String>,
    /// Those mistakes.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Compared {
    pub id: SkillId,
    pub old: Version,
    /// Absent if the skill is gone.
    pub new: Option<Version>,
    pub required_bump: Bump,
    /// Whether the new number promises more than is true.
    pub understated: bool,
    #[serde(skip)]
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SkillChange {
    pub skill: SkillId,
    #[serde(flatten)]
    pub change: Change,
}

impl Diff {
    pub fn is_understated(&self) -> bool {
        self.skills.iter().any(|skill| skill.understated)
    }

    fn compare(&mut self, old: &Skill, new: Option<&Skill>) {
        let changes = new.map_or_else(
            || vec![Change::new(Bump::Major, "it was removed")],
            |new| changes(old, new),
        );
        let required_bump = changes.first().map_or(Bump::None, |change| change.bump);
        let understated =
            new.is_some_and(|new| Bump::between(&old.version, &new.version) < required_bump);
        self.required_bump = self.required_bump.max(required_bump);
        self.changes
            .extend(changes.iter().map(|change| SkillChange {
                skill: old.id().clone(),
                change: change.clone(),
            }));
        let new = new.map(|new| new.version.clone());
        self.skills.push(Compared {
            id: old.id().clone(),
            old: old.version.clone(),
            new,
            required_bump,
            understated,
            changes,
        });
    }
}

impl Project {
    /// Each side is a skill's folder, taken from `base`, or `ID@VERSION`.
    pub async fn diff(&self, old: &str, new: &str, base: &Path) -> Result<Diff> {
        self.diff_of(self.side(old, base).await?, self.side(new, base).await?)
            .await
    }

    /// Each side is `ID@VERSION`, and never a folder.
    pub async fn diff_versions(&self, old: &str, new: &str) -> Result<Diff> {
        let old = self.find_skill(old).await?.0.prepared;
        let new = self.find_skill(new).await?.0.prepared;
        self.diff_of(old, new).await
    }

    async fn diff_of(&self, old: Arc<Prepared>, new: Arc<Prepared>) -> Result<Diff> {
        let mut diff = Diff::default();
        diff.compare(&old.skill, Some(&new.skill));
        // A reference that does not admit the new version stays with the old.
        let staying = (old.skill.version < new.skill.version).then(|| Arc::clone(&old));
        let after = Vec::from_iter(staying.into_iter().chain([new]));
        self.find_broken(&[old], &after, &self.registry(&[]).await?, &mut diff)?;
        Ok(diff)
    }

    /// Compares every skill on disk with what it was at a git commit.
    pub async fn diff_against(&self, revision: &str) -> Result<Diff> {
        let registry = self.registry(&[]).await?;
        let (_scratch, old_root) = git::export(self.root(), revision)?;
        let (report, paths) = (Report::default(), self.valid_config()?.skill_paths);
        let past = Self::at(&old_root)?;
        let old_paths = past
            .config(&Report::default())
            .map_or_else(|| paths.clone(), |config| config.skill_paths);
        // What was broken then had no contract to keep.
        let old = Catalog::scan(&past.files, &old_paths).load_all(&Report::default());
        let new = report
            .if_clean(|| Some(Catalog::scan(&self.files, &paths).load_all(&report)))
            .ok_or_else(|| Error::Files(report.finish()))?;
        let mut diff = Diff::default();
        for after in new.iter().map(|it| &it.skill) {
            let earlier = || {
                old.iter()
                    .map(|it| &it.skill)
                    .filter(|before| before.id() == after.id())
            };
            let before = earlier()
                .rfind(|before| before.version <= after.version)
                .or_else(|| {
                    // A lower number beside the old ones is a backport, but in place of them it is
                    // a change.
                    earlier().find(|before| {
                        !new.iter().any(|it| {
                            it.skill.id() == before.id() && it.skill.version >= before.version
                        })
                    })
                });
            let is_gone = |before: &Skill| {
                !new.iter()
                    .any(|it| it.skill.id() == before.id() && it.skill.version == before.version)
            };
            if let Some(before) =
                before.filter(|before| before.digest != after.digest || is_gone(before))
            {
                diff.compare(before, Some(after));
                diff.skills
                    .last_mut()
                    .into_iter()
                    .for_each(|compared| compared.understated |= after.version < before.version);
            }
        }
        old.iter()
            .filter(|before| !new.iter().any(|it| it.skill.id() == before.skill.id()))
            .for_each(|gone| diff.compare(&gone.skill, None));
        self.find_broken(&old, &new, &registry, &mut diff)?;
        Ok(diff)
    }

    /// The highest version of a skill that the project had at a git commit.
    pub(crate) fn skill_at_commit(&self, id: &SkillId, revision: &str) -> Result<Arc<Prepared>> {
        let (_scratch, root) = git::export(self.root(), revision)?;
        let (past, report) = (Self::at(&root)?, Report::default());
        let paths = past
            .config(&Report::default())
            .map_or_else(|| self.valid_config(), Ok)?
            .skill_paths;
        let catalog = Catalog::scan(&past.files, &paths);
        let folder = catalog.highest(&SkillRef {
            id: id.clone(),
            range: None,
        });
        let folder = folder
            .ok_or_else(|| Error::usage(format!("there was no skill `{id}` at `{revision}`")))?;
        catalog
            .load(folder, &report)
            .ok_or_else(|| Error::Files(report.finish()))
    }

    async fn side(&self, typed: &str, base: &Path) -> Result<Arc<Prepared>> {
        let Ok(path) = base.join(typed).canonicalize() else {
            if typed.contains(['/', '\\']) {
                return Err(Error::usage(format!("there is no folder `{typed}`")));
            }
            return Ok(self.find_skill(typed).await?.0.prepared);
        };
        let relative = path.strip_prefix(self.root()).unwrap_or(&path);
        let descriptor = if path.is_file() {
            Some(relative.to_owned())
        } else {
            self.files.find(relative, DESCRIPTOR_NAMES)
        };
        let descriptor = descriptor.ok_or_else(|| {
            Error::usage(format!("`{}` has no `skill.yaml`", Files::show(relative)))
        })?;
        let report = Report::default();
        let skill = Descriptor::read(&self.files, &descriptor)
            .map_err(Error::Files)?
            .load(&self.files, &report);
        skill
            .and_then(|skill| Prepared::new(skill, &report))
            .ok_or_else(|| Error::Files(report.finish()))
    }

    fn find_broken(
        &self,
        old: &[Arc<Prepared>],
        new: &[Arc<Prepared>],
        registry: &Registry,
        diff: &mut Diff,
    ) -> Result<()> {
        let config = self.valid_config()?;
        let catalog = Catalog::scan(&self.files, &config.skill_paths);
        let [before, after] = [old, new].map(|substitutes| Versions {
            substitutes,
            ..Versions::usual(self, &catalog, registry)
        });
        for path in self.workflow_files() {
            let (_, fresh) = self.recompile(&path, &before, &after, &config);
            diff.broken_workflows
                .extend((!fresh.is_empty()).then(|| self.workflow_name(&path)));
            diff.diagnostics.extend(fresh);
        }
        Ok(())
    }
}
