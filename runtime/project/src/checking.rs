//! Checking a project, or the part of it that a run needs.

mod paths;
mod unmatched;

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use stipule_contracts::{Diagnostic, Report, SkillRef};
use stipule_engine::rollout::RolloutRouting;
use stipule_plan::{Outline, Plan};
use stipule_prompts::message::Reach;

use self::unmatched::Lookup;
use crate::composing::Composer;
use crate::config::Config;
use crate::skills::{Catalog, Registry, Versions};
use crate::{Error, Project, Result, RunOptions, VersionChoice};

#[derive(Debug, Serialize)]
pub struct Findings {
    pub ok: bool,
    pub diagnostics: Vec<Diagnostic>,
    /// The working copies that were passed over for published versions.
    pub notes: Vec<String>,
    /// How many were checked.
    pub workflows: usize,
}

/// What is worth saying about a workflow that has a plan.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    pub warnings: Vec<Diagnostic>,
    pub notes: Vec<String>,
    /// The rollouts as they stood when it was planned.
    pub(crate) courses: Vec<RolloutRouting>,
}

impl Project {
    /// Checks the named workflows and what they use or, if none is named, everything.
    pub async fn check(&self, names: &[String], choice: &VersionChoice) -> Result<Findings> {
        let (forced, registry) = self.chosen(choice).await?;
        let named: Vec<_> = names
            .iter()
            .map(|name| self.workflow_file(name))
            .collect::<Result<_>>()?;
        let paths = if names.is_empty() {
            self.workflow_files()
        } else {
            named
        };
        let (report, mut notes) = (Report::default(), Vec::new());
        if let Some(config) = self.config(&report) {
            let catalog = Catalog::scan(&self.files, &config.skill_paths);
            if names.is_empty() {
                catalog.load_all(&report);
                catalog.instructions();
            } else {
                catalog.warn_of_unreadable(&report);
            }
            let composer = Composer::new(self, &catalog, &config, Reach::Check);
            let versions = Versions {
                forced: &forced,
                composer: Some(&composer),
                working_copy: choice.working_copy,
                ..Versions::usual(self, &catalog, &registry)
            };
            if let Some(absent) = forced
                .iter()
                .find(|it| catalog.highest(it).is_none() && registry.highest(it).is_none())
            {
                let (message, help) = versions.explain_absence(absent);
                return Err(Error::Usage { message, help });
            }
            let plans: Vec<_> = paths
                .iter()
                .filter_map(|path| self.compile(path, &versions, &config, &report))
                .collect();
            catalog.warn_of_instructions(&report);
            self.check_settings(&config, &catalog, &registry, &plans, &report);
            notes.extend(versions.notes.take());
        }
        let diagnostics = report.finish();
        Ok(Findings {
            ok: !diagnostics.iter().any(Diagnostic::is_error),
            diagnostics,
            notes,
            workflows: paths.len(),
        })
    }

    /// What a run of the workflow would do, without running it.
    pub async fn outline(
        &self,
        workflow: &str,
        options: &RunOptions,
    ) -> Result<(Outline, Remarks)> {
        let (plan, _, remarks) = self.plan(workflow, options, Reach::Check).await?;
        Ok((Outline::of(&plan), remarks))
    }

    pub(crate) async fn plan(
        &self,
        workflow: &str,
        options: &RunOptions,
        reach: Reach,
    ) -> Result<(Arc<Plan>, Config, Remarks)> {
        let (forced, registry) = self.chosen(&options.versions).await?;
        let config = self.config_with(options.model.as_deref())?;
        let (path, report) = (self.workflow_file(workflow)?, Report::default());
        let catalog = Catalog::scan(&self.files, &config.skill_paths);
        catalog.warn_of_unreadable(&report);
        let composer = Composer::new(self, &catalog, &config, reach);
        let versions = Versions {
            forced: &forced,
            composer: Some(&composer),
            working_copy: options.versions.working_copy,
            ..Versions::usual(self, &catalog, &registry)
        };
        let plan = self.compile(&path, &versions, &config, &report);
        catalog.warn_of_instructions(&report);

        // A snapshot has had its settings checked once, for all of its workflows.
        if self.settled.is_none() {
            let checked = report.if_clean(|| {
                self.check_settings(&config, &catalog, &registry, plan.as_slice(), &report);
                Some(())
            });
            if checked.is_none() {
                return Err(Error::Files(report.finish()));
            }
        }

        let Some(plan) = plan else {
            return Err(Error::Files(report.finish()));
        };
        let used = || plan.uses.skills.keys().map(|reference| &reference.id);
        if let Some(idle) = forced.iter().find(|it| !used().any(|id| *id == it.id)) {
            return Err(Error::unknown(
                &format!("step in `{}` that uses the skill", plan.name),
                idle.id.as_str(),
                used(),
            ));
        }
        let notes = Vec::from_iter(versions.notes.take());
        Ok((
            plan,
            config,
            Remarks {
                warnings: report.finish(),
                notes,
                courses: registry.all_courses().to_vec(),
            },
        ))
    }

    /// Reports the policy rules and skill settings that can never match. `at_hand` are the plans
    /// that are made already.
    fn check_settings(
        &self,
        config: &Config,
        catalog: &Catalog<'_>,
        registry: &Registry,
        at_hand: &[Arc<Plan>],
        report: &Report,
    ) {
        let plan_all = || {
            let composer = Composer::new(self, catalog, config, Reach::Check);
            let versions = Versions {
                composer: Some(&composer),
                ..Versions::usual(self, catalog, registry)
            };
            let paths = self.workflow_files();
            paths
                .iter()
                .map(|path| self.compile(path, &versions, config, &Report::default()))
                .collect()
        };

        let lookup = Lookup {
            project: self,
            config,
            catalog,
            registry,
            at_hand,
            plan_all: &plan_all,
            workflow_names: OnceCell::new(),
            all_plans: OnceCell::new(),
        };
        lookup.report_unmatched(report);
    }

    pub(crate) fn compile(
        &self,
        path: &Path,
        versions: &Versions<'_>,
        config: &Config,
        report: &Report,
    ) -> Option<Arc<Plan>> {
        stipule_plan::check(
            || self.read_workflow(path, report),
            versions,
            &config.settings,
            report,
        )
    }

    /// A workflow's plan with other versions, and the errors that it did not have before.
    pub(crate) fn recompile(
        &self,
        path: &Path,
        before: &Versions<'_>,
        after: &Versions<'_>,
        config: &Config,
    ) -> (Option<Arc<Plan>>, Vec<Diagnostic>) {
        let [(_, known), (plan, mut errors)] = [before, after].map(|versions| {
            let report = Report::default();
            let plan = self.compile(path, versions, config, &report);
            (
                plan,
                report
                    .finish()
                    .into_iter()
                    .filter(Diagnostic::is_error)
                    .collect::<Vec<_>>(),
            )
        });
        errors.retain(|error| {
            !known
                .iter()
                .any(|it| it.code == error.code && it.span.to_string() == error.span.to_string())
        });
        (plan, errors)
    }

    async fn chosen(&self, choice: &VersionChoice) -> Result<(Vec<SkillRef>, Registry)> {
        let forced = choice.references()?;
        let registry = self.registry(&forced).await?;
        Ok((forced, registry))
    }
}
