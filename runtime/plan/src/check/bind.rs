//! Making a plan from a graph and its bindings, for new runs or for a run that resumes.

use std::sync::Arc;

use stipule_source::{Code, Diagnostic, Report};

use super::checker::plan_root;
use super::context::{Context, Mode};
use super::resolver::Resolver;
use crate::{Bindings, Graph, Plan};

/// The plan with which a stored run resumes.
pub struct Restored {
    /// The plan itself.
    pub plan: Arc<Plan>,
    /// What the run uses and `stipule.yaml` no longer provides. With any of these, the run can
    /// still end, as it does after a rejection, but it must not ask a model or make a call.
    pub unbound: Vec<Diagnostic>,
}

impl Graph {
    /// Binds the graph for new runs, which includes forks, and proves it in full.
    ///
    /// On failure, it returns every error and warning.
    pub fn bind(self: &Arc<Self>, bindings: &Bindings<'_>) -> Result<Arc<Plan>, Vec<Diagnostic>> {
        let report = Report::default();
        // A stored skill that can no longer be prepared matters only if no other version replaces
        // it, so its errors do not fail the proof by themselves.
        add_all(&bindings.pinned.diagnostics, &report);

        let plan = report.if_clean(|| self.plan(bindings, Mode::Prove, &report));
        plan.ok_or_else(|| report.finish())
    }

    /// Binds the graph for a stored run that resumes.
    ///
    /// The run was proved when it started, and neither a stricter checker nor changed settings must
    /// strand it. This fails only with errors that leave no sound plan.
    pub fn bind_for_resume(
        self: &Arc<Self>,
        bindings: &Bindings<'_>,
    ) -> Result<Restored, Vec<Diagnostic>> {
        let report = Report::default();
        add_all(&bindings.pinned.diagnostics, &report);

        let plan = self.plan(bindings, Mode::Resume, &report);
        judge_for_resume(plan, report)
    }

    fn plan(
        self: &Arc<Self>,
        bindings: &Bindings<'_>,
        mode: Mode,
        report: &Report,
    ) -> Option<Arc<Plan>> {
        add_all(&self.diagnostics, report);

        let resolver = Resolver::Bound(self, bindings);
        let context = Context::new(resolver, bindings.settings, report, mode);
        let mut plan = plan_root(&context, &self.root)?;
        plan.graph = Arc::clone(self);
        Some(Arc::new(plan))
    }
}

fn add_all(diagnostics: &[Diagnostic], report: &Report) {
    for diagnostic in diagnostics {
        report.add(diagnostic.clone());
    }
}

fn judge_for_resume(plan: Option<Arc<Plan>>, report: Report) -> Result<Restored, Vec<Diagnostic>> {
    let mut errors = report.finish();
    errors.retain(Diagnostic::is_error);
    let Some(plan) = plan else {
        return Err(errors);
    };

    errors.retain(|error| !is_checked_at_run_time(error.code));
    if !errors.iter().all(|error| is_about_settings(error.code)) {
        return Err(errors);
    }
    Ok(Restored {
        plan,
        unbound: errors,
    })
}

/// Every value is validated as it flows, and policy is asked on every call.
fn is_checked_at_run_time(code: Code) -> bool {
    matches!(
        code,
        Code::Mismatch
            | Code::MissingProperty
            | Code::WrongOperand
            | Code::NullInText
            | Code::NotGranted
    )
}

fn is_about_settings(code: Code) -> bool {
    matches!(
        code,
        Code::UnknownModel
            | Code::UnknownCapability
            | Code::UnknownProperty
            | Code::MissingFeature
            | Code::MissingKey
            | Code::HiddenRisk
    )
}
