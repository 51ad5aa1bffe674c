//! Setting a skill up to be tried by itself.

use std::path::Path;
use std::sync::Arc;

use stipule_contracts::schema::Schemas;
use stipule_contracts::{Report, Skill};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::Script;
use stipule_engine::{Executor, Progress};
use stipule_plan::{Plan, Prepared, Settings, SingleSkillPlan};

use crate::config::Config;
use crate::{Error, Project, Result};

/// How many tries are under way at once. A model's own `concurrency` holds too.
pub(super) const AT_ONCE: usize = 8;

pub(crate) struct EvalHarness<'a> {
    project: &'a Project,
    pub plan: Arc<Plan>,
    pub executor: Executor,
}

impl Project {
    /// It has models, and none of the project's capabilities.
    pub(crate) fn stand(
        &self,
        alone: &SingleSkillPlan<'_>,
        settings: &Settings,
        config: &Config,
    ) -> Result<EvalHarness<'_>> {
        let (report, schemas) = (
            Report::default(),
            Schemas {
                files: &self.files,
                folder: Path::new(""),
            },
        );
        let plan = alone
            .check(settings, schemas, &report)
            .ok_or_else(|| Error::Files(report.finish()))?;
        Ok(EvalHarness {
            project: self,
            executor: self.unbound_executor(config, &plan)?,
            plan,
        })
    }

    pub(super) fn count_try(&self, done: usize, total: usize) {
        (self.observer)(Progress::Tried {
            done: done as u64,
            total: total as u64,
        });
    }
}

impl EvalHarness<'_> {
    pub(crate) async fn decide(&self, script: Script) -> Result<Decision> {
        let decided = self
            .executor
            .try_out(Arc::clone(&self.plan), script, &self.project.observer)
            .await;
        decided.ok_or_else(|| Error::Failed("the skill could not be started".to_owned()))
    }
}

pub(crate) fn prepared(skill: Skill) -> Result<Arc<Prepared>> {
    let report = Report::default();
    Prepared::new(skill, &report).ok_or_else(|| Error::Files(report.finish()))
}
