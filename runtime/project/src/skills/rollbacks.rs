//! The workflows that a rollback has left without the version that they need.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use stipule_contracts::{Diagnostic, Report, SkillId, Version, suggest};
use stipule_engine::rollout::AffectedWorkflow;
use stipule_plan::{Arm, Plan, Prepared};

use super::{Catalog, Registry, Versions};
use crate::config::Config;
use crate::{Error, Project, Result};

/// A workflow that fails `check` because it needs a version that has been rolled back.
pub(crate) struct Stranded {
    pub path: PathBuf,
    /// What `check` says of it.
    pub errors: Vec<Diagnostic>,
    /// Its plan with the rolled-back versions, which describes it and must never be run. There is
    /// none if the workflow has other mistakes too.
    pub former_plan: Option<Arc<Plan>>,
    needs: IndexSet<(SkillId, Version)>,
}

impl Stranded {
    pub(crate) fn refusal(&self, workflow: &str) -> Error {
        Error::Failed(format!("the workflow `{workflow}` {}", self.problem()))
    }

    fn problem(&self) -> String {
        let needs = suggest::listed(
            self.needs
                .iter()
                .map(|(id, version)| format!("{id}@{version}")),
        );
        let mut problem = format!("no longer runs, since it needs the rolled-back {needs}");
        if let Some(error) = self.errors.first() {
            problem += &format!(" at {}", error.span);
        }
        problem
    }
}

/// What it takes to plan the workflows with and without the rolled-back versions.
struct Survey<'a> {
    project: &'a Project,
    config: &'a Config,
    catalog: Catalog<'a>,
    registry: Registry,
    working_copy: bool,
    /// Newest first.
    rolled_back: Vec<Arc<Prepared>>,
}

enum Fate {
    Runs(Arc<Plan>),
    Stranded(Stranded),
    /// It has mistakes that no rollback explains.
    Broken,
}

impl<'a> Survey<'a> {
    async fn new(project: &'a Project, config: &'a Config, working_copy: bool) -> Result<Self> {
        let registry = project.registry(&[]).await?;
        let mut rolled_back = Vec::new();
        for release in registry.rolled_back_releases() {
            let skill = project.published_skill(release).await?;
            rolled_back.extend(Prepared::new(skill, &Report::default()));
        }
        let catalog = Catalog::scan(&project.files, &config.skill_paths);
        Ok(Self {
            project,
            config,
            catalog,
            registry,
            working_copy,
            rolled_back,
        })
    }

    fn versions(&self) -> Versions<'_> {
        Versions {
            working_copy: self.working_copy,
            ..Versions::usual(self.project, &self.catalog, &self.registry)
        }
    }

    fn fate(&self, path: &Path) -> Fate {
        let versions = self.versions();
        let report = Report::default();
        if let Some(plan) = self.project.compile(path, &versions, self.config, &report) {
            return Fate::Runs(plan);
        }

        // It may ask for such a version by its range, or rely on something that only that version
        // has.
        let mut needs = versions.refused.take();
        let former_plan = self.former_plan(path);
        if needs.is_empty()
            && let Some(plan) = &former_plan
        {
            for resolved in plan
                .uses
                .skills
                .values()
                .filter(|resolved| resolved.arm == Arm::Forced)
            {
                let skill = &resolved.prepared.skill;
                needs.insert((skill.id().clone(), skill.version.clone()));
            }
        }
        if needs.is_empty() {
            return Fate::Broken;
        }

        let mut errors = report.finish();
        errors.retain(Diagnostic::is_error);
        Fate::Stranded(Stranded {
            path: path.to_owned(),
            errors,
            former_plan,
            needs,
        })
    }

    /// Tries each rolled-back version by itself, so as to blame no other, and then all of them
    /// together.
    fn former_plan(&self, path: &Path) -> Option<Arc<Plan>> {
        let mut trials = self.rolled_back.chunks(1).chain([&self.rolled_back[..]]);
        trials.find_map(|substitutes| {
            let versions = Versions {
                substitutes,
                ..self.versions()
            };
            self.project
                .compile(path, &versions, self.config, &Report::default())
        })
    }
}

impl Project {
    pub(crate) async fn stranded_workflows(
        &self,
        config: &Config,
        working_copy: bool,
    ) -> Result<Vec<Stranded>> {
        let survey = Survey::new(self, config, working_copy).await?;
        let mut all = Vec::new();
        if survey.rolled_back.is_empty() {
            return Ok(all);
        }

        for path in self.workflow_files() {
            if let Fate::Stranded(stranded) = survey.fate(&path) {
                all.push(stranded);
            }
        }
        Ok(all)
    }

    /// Returns the workflows that have no stable version of a skill to go back to, now that
    /// `version` is rolled back.
    pub(crate) async fn affected_workflows(
        &self,
        id: &SkillId,
        version: &Version,
    ) -> Result<Vec<AffectedWorkflow>> {
        let config = self.valid_config()?;
        let survey = Survey::new(self, &config, false).await?;

        let mut affected = Vec::new();
        for path in self.workflow_files() {
            let problem = match survey.fate(&path) {
                Fate::Runs(plan) => fallback_to_disk(&plan, id, version),
                Fate::Stranded(stranded)
                    if stranded.needs.iter().any(|(needed, _)| needed == id) =>
                {
                    Some(stranded.problem())
                }
                Fate::Stranded(_) | Fate::Broken => None,
            };
            if let Some(problem) = problem {
                affected.push(AffectedWorkflow {
                    workflow: self.workflow_name(&path),
                    problem,
                });
            }
        }
        Ok(affected)
    }
}

fn fallback_to_disk(plan: &Plan, id: &SkillId, rolled_back: &Version) -> Option<String> {
    for (reference, resolved) in &plan.uses.skills {
        if reference.id == *id && reference.admits(rolled_back) && resolved.arm == Arm::WorkingCopy
        {
            let version = &resolved.prepared.skill.version;
            return Some(format!(
                "gets the working copy {version}, since `{reference}` admits no stable version"
            ));
        }
    }
    None
}
