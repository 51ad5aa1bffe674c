//! Checking a whole project, or the one workflow that a run needs.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use stipule_engine::rollout::RolloutRouting;
use stipule_plan::{Plan, VersionChoice};
use stipule_prompts::message::ReferenceAccess;
use stipule_source::{Diagnostic, Report};

use super::allowed_tools::warn_of_missing_tools;
use super::chat::check_chat;
use super::triggers::{check_other_triggers, check_triggers_of};
use super::unmatched::RuleChecker;
use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::monitors::check_monitors;
use crate::notifier::Notifier;
use crate::project_dir::ProjectDir;
use crate::skills::registry::RegistrySnapshot;
use crate::workflows::WorkflowFiles;
use crate::workspace::Workspace;

/// What `stipule check` has found.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// Whether there is no error.
    pub ok: bool,
    /// The errors and warnings, in order of their places.
    pub diagnostics: Vec<Diagnostic>,
    /// A sentence for each working copy that was passed over for a published version.
    pub notes: Vec<String>,
    /// How many workflows were checked.
    pub workflows: usize,
}

/// A workflow that has passed the check.
#[derive(Clone, Debug)]
pub struct CheckedWorkflow {
    /// The plan to run.
    pub plan: Arc<Plan>,
    /// What is worth saying about it.
    pub remarks: Remarks,
    /// The rollouts as they stood when it was planned.
    pub routings: Vec<RolloutRouting>,
}

/// What is worth saying about a workflow that has no errors.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    /// The checker's warnings.
    pub warnings: Vec<Diagnostic>,
    /// A sentence for each working copy that was passed over for a published version.
    pub notes: Vec<String>,
}

/// Checks the workflows of a workspace, with one choice of versions.
#[derive(Clone, Copy)]
pub struct ProjectChecker<'a> {
    /// The settings, skills and workflows on disk.
    pub workspace: &'a Workspace,
    /// The published skills.
    pub registry: &'a RegistrySnapshot,
    /// The departures from the usual versions.
    pub choice: &'a VersionChoice,
}

/// Whether a check includes monitors. A server ignores them, since a broken one must stop no run.
#[derive(Clone, Copy, PartialEq)]
enum Monitors {
    Checked,
    Ignored,
}

/// Checks the named workflows and what they use. If none is named, it checks everything.
///
/// Unlike a [`ProjectChecker`], this goes on past mistakes in `stipule.yaml`, and reports them too.
pub fn check_project(
    dir: &ProjectDir,
    notifier: &Notifier,
    registry: &RegistrySnapshot,
    choice: &VersionChoice,
    names: &[String],
) -> Result<CheckReport> {
    let report = Report::default();
    let Some(workspace) = Workspace::load_partly(dir, notifier, &report) else {
        let paths = select_workflows(&WorkflowFiles::scan(dir), names)?;
        return Ok(CheckReport::new(report, Vec::new(), paths.len()));
    };

    let checker = ProjectChecker {
        workspace: &workspace,
        registry,
        choice,
    };
    checker.check_workflows(names, Monitors::Checked, report)
}

impl ProjectChecker<'_> {
    /// Checks every skill and workflow, and the policy.
    pub fn check_all(&self) -> Result<CheckReport> {
        self.check_workflows(&[], Monitors::Ignored, Report::default())
    }

    /// Checks one workflow, the skills that it uses and the policy, and returns its plan.
    ///
    /// `access` says whether composing its prompts may use the network.
    pub fn plan(&self, name: &str, access: ReferenceAccess) -> Result<CheckedWorkflow> {
        let path = self.workspace.workflows().find(name)?;
        let report = Report::default();
        let (plan, notes) = self.compile(path, access, &report);

        let rules_are_valid = report.if_clean(|| {
            self.check_rules(plan.as_slice(), &report);
            Some(())
        });
        if rules_are_valid.is_none() {
            return Err(Error::invalid_project(report.finish()));
        }
        self.finish_plan(plan, notes, report)
    }

    /// Plans the workflow at `path` for a run, after [`check_all`](Self::check_all) has passed the
    /// policy once for all workflows.
    pub fn plan_file(&self, path: &Path) -> Result<CheckedWorkflow> {
        let report = Report::default();
        let (plan, notes) = self.compile(path, ReferenceAccess::Read, &report);
        self.finish_plan(plan, notes, report)
    }

    fn check_workflows(
        &self,
        names: &[String],
        monitors: Monitors,
        report: Report,
    ) -> Result<CheckReport> {
        let paths = select_workflows(self.workspace.workflows(), names)?;
        let catalog = self.workspace.catalog();
        if names.is_empty() {
            catalog.load_all(&report);
            for warning in catalog.instruction_warnings() {
                report.add(warning.clone());
            }
        } else {
            catalog.warn_of_unreadable(&report);
        }

        let compiler = self.compiler(ReferenceAccess::Check);
        for forced in &self.choice.forced {
            if catalog.highest(forced).is_none() && self.registry.highest(forced).is_none() {
                return Err(compiler.resolver.not_found(forced));
            }
        }

        let mut plans = Vec::new();
        for path in &paths {
            if let Some(plan) = compiler.compile(path, &report) {
                check_triggers_of(self.workspace, path, &plan, &report);
                plans.push(plan);
            }
        }
        warn_of_missing_tools(self.workspace, &plans, &report);
        if monitors == Monitors::Checked {
            let only_of = (!names.is_empty()).then_some(plans.as_slice());
            check_monitors(self.workspace, only_of, &report);
        }
        if names.is_empty() {
            plans.extend(check_chat(self.workspace, self.registry, &report));
            check_other_triggers(self.workspace, &report);
        }
        catalog.warn_of_instructions_in_use(&report);
        self.check_rules(&plans, &report);

        let notes = compiler.resolver.take_notes();
        Ok(CheckReport::new(report, notes, paths.len()))
    }

    /// Returns the plan of one workflow, and the notes on the working copies that it passes over.
    fn compile(
        &self,
        path: &Path,
        access: ReferenceAccess,
        report: &Report,
    ) -> (Option<Arc<Plan>>, Vec<String>) {
        let catalog = self.workspace.catalog();
        catalog.warn_of_unreadable(report);

        let compiler = self.compiler(access);
        let plan = compiler.compile(path, report);
        catalog.warn_of_instructions_in_use(report);
        (plan, compiler.resolver.take_notes())
    }

    fn finish_plan(
        &self,
        plan: Option<Arc<Plan>>,
        notes: Vec<String>,
        report: Report,
    ) -> Result<CheckedWorkflow> {
        let Some(plan) = plan else {
            return Err(Error::invalid_project(report.finish()));
        };
        self.require_forced_versions_are_used(&plan)?;

        tracing::debug!(workflow = plan.name, digest = %plan.digest, "planned a workflow");
        Ok(CheckedWorkflow {
            plan,
            remarks: Remarks {
                warnings: report.finish(),
                notes,
            },
            routings: self.registry.routings().to_vec(),
        })
    }

    /// A forced version that no step gets is most likely a mistyped id.
    fn require_forced_versions_are_used(&self, plan: &Plan) -> Result<()> {
        let used: Vec<_> = plan
            .uses
            .skills
            .keys()
            .map(|reference| &reference.id)
            .collect();
        for forced in &self.choice.forced {
            let exists = self.registry.highest(forced).is_some()
                || self.workspace.catalog().highest(forced).is_some();
            let may_be_loaded = exists && plan.uses.loads_other_skills();
            if !used.contains(&&forced.id) && !may_be_loaded {
                let what = format!("step in `{}` that uses the skill", plan.name);
                return Err(Error::unknown_name(&what, forced.id.as_str(), used));
            }
        }
        Ok(())
    }

    fn compiler(&self, access: ReferenceAccess) -> Compiler<'_> {
        Compiler::new(self.workspace, self.registry)
            .with_choice(self.choice)
            .with_prompts(access)
    }

    fn check_rules(&self, plans: &[Arc<Plan>], report: &Report) {
        RuleChecker::new(self.workspace, self.registry, plans).report_unmatched(report);
    }
}

impl CheckReport {
    fn new(report: Report, notes: Vec<String>, workflows: usize) -> Self {
        let diagnostics = report.finish();
        Self {
            ok: !diagnostics.iter().any(Diagnostic::is_error),
            diagnostics,
            notes,
            workflows,
        }
    }
}

/// Returns the paths of the named workflows, or of all if none is named.
fn select_workflows(workflows: &WorkflowFiles, names: &[String]) -> Result<Vec<PathBuf>> {
    if names.is_empty() {
        return Ok(workflows.paths().to_vec());
    }

    let mut paths = Vec::new();
    for name in names {
        paths.push(workflows.find(name)?.to_owned());
    }
    Ok(paths)
}
