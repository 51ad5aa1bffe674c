//! Finding the workflows that a rollback has left without the version that they need.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use stipule_contracts::{SkillId, Version};
use stipule_engine::rollout::AffectedWorkflow;
use stipule_plan::{Arm, Plan, Prepared};
use stipule_source::{Diagnostic, Report, suggest};

use super::checker::ProjectChecker;
use crate::compiler::Compiler;
use crate::error::Error;

/// A workflow that fails `check` because it needs a version that has been rolled back.
pub struct StrandedWorkflow {
    /// The path of its file.
    pub path: PathBuf,
    /// Its plan with the rolled-back versions, which describes it and must never be run. There is
    /// none if the workflow has other mistakes too.
    pub former_plan: Option<Arc<Plan>>,
    errors: Vec<Diagnostic>,
    needs: IndexSet<(SkillId, Version)>,
}

impl StrandedWorkflow {
    /// Returns the error with which a run of this workflow is refused.
    pub fn refusal(&self, name: &str) -> Error {
        Error::failed(format!("the workflow `{name}` {}", self.describe()))
    }

    /// Returns whether `diagnostic` is one of the errors that the rollback has caused here.
    pub fn explains(&self, diagnostic: &Diagnostic) -> bool {
        let place = diagnostic.span.to_string();
        self.errors
            .iter()
            .any(|error| error.message == diagnostic.message && error.span.to_string() == place)
    }

    fn needs_skill(&self, id: &SkillId) -> bool {
        self.needs.iter().any(|(needed, _)| needed == id)
    }

    fn describe(&self) -> String {
        let needs = self
            .needs
            .iter()
            .map(|(id, version)| format!("{id}@{version}"));
        let needs = suggest::listed(needs);
        let mut problem = format!("can no longer run, because it needs the rolled-back {needs}");
        if let Some(error) = self.errors.first() {
            problem += &format!(" at {}", error.span);
        }
        problem
    }
}

/// Plans the workflows with and without the rolled-back versions, to see which of them need one.
pub struct RollbackCheck<'a> {
    /// The workflows and the versions that they get now.
    pub checker: ProjectChecker<'a>,
    /// The rolled-back versions, the latest rollback first.
    pub rolled_back: &'a [Arc<Prepared>],
}

enum Outcome {
    Runs(Arc<Plan>),
    Stranded(StrandedWorkflow),
    /// The workflow has mistakes that no rollback explains.
    Broken,
}

impl RollbackCheck<'_> {
    /// Returns the workflows that fail the check because of a rollback.
    pub fn stranded_workflows(&self) -> Vec<StrandedWorkflow> {
        let mut stranded = Vec::new();
        if self.rolled_back.is_empty() {
            return stranded;
        }

        for path in self.checker.workspace.workflows().paths() {
            if let Outcome::Stranded(workflow) = self.check(path) {
                stranded.push(workflow);
            }
        }
        stranded
    }

    /// Returns the workflows that have no stable version of a skill to go back to, now that
    /// `version` is rolled back.
    pub fn affected_workflows(&self, id: &SkillId, version: &Version) -> Vec<AffectedWorkflow> {
        let workflows = self.checker.workspace.workflows();
        let mut affected = Vec::new();
        for path in workflows.paths() {
            let problem = match self.check(path) {
                Outcome::Runs(plan) => describe_fallback_to_disk(&plan, id, version),
                Outcome::Stranded(workflow) if workflow.needs_skill(id) => {
                    Some(workflow.describe())
                }
                Outcome::Stranded(_) | Outcome::Broken => None,
            };
            if let Some(problem) = problem {
                affected.push(AffectedWorkflow {
                    workflow: workflows.name_of(path),
                    problem,
                });
            }
        }
        affected
    }

    fn check(&self, path: &Path) -> Outcome {
        let compiler = self.compiler();
        let report = Report::default();
        if let Some(plan) = compiler.compile(path, &report) {
            return Outcome::Runs(plan);
        }

        // It may ask for such a version by its range, or rely on something that only that one has.
        let mut needs = compiler.resolver.take_refused();
        let former_plan = self.former_plan(path);
        if needs.is_empty()
            && let Some(plan) = &former_plan
        {
            needs = substituted_versions(plan);
        }
        if needs.is_empty() {
            return Outcome::Broken;
        }

        let mut errors = report.finish();
        errors.retain(Diagnostic::is_error);
        Outcome::Stranded(StrandedWorkflow {
            path: path.to_owned(),
            former_plan,
            errors,
            needs,
        })
    }

    /// Tries each rolled-back version by itself, so that no other is blamed, and then all together.
    fn former_plan(&self, path: &Path) -> Option<Arc<Plan>> {
        let compile_with = |substitutes| {
            let compiler = self.compiler().with_substitutes(substitutes);
            compiler.compile(path, &Report::default())
        };

        for version in self.rolled_back.chunks(1) {
            if let Some(plan) = compile_with(version) {
                return Some(plan);
            }
        }
        compile_with(self.rolled_back)
    }

    fn compiler(&self) -> Compiler<'_> {
        Compiler::new(self.checker.workspace, self.checker.registry)
            .with_choice(self.checker.choice)
    }
}

fn substituted_versions(plan: &Plan) -> IndexSet<(SkillId, Version)> {
    let mut versions = IndexSet::new();
    for resolved in plan.uses.skills.values() {
        if resolved.arm == Arm::Forced {
            let skill = &resolved.prepared.skill;
            versions.insert((skill.id().clone(), skill.version.clone()));
        }
    }
    versions
}

fn describe_fallback_to_disk(plan: &Plan, id: &SkillId, rolled_back: &Version) -> Option<String> {
    for (reference, resolved) in &plan.uses.skills {
        if reference.id == *id && reference.admits(rolled_back) && resolved.arm == Arm::WorkingCopy
        {
            let version = &resolved.prepared.skill.version;
            return Some(format!(
                "uses the working copy {version}, because `{reference}` matches no stable version"
            ));
        }
    }
    None
}
