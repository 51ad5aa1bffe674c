//! Planning a stored run again. It was proved when it started, and a stricter checker must not
//! strand it.

use std::sync::Arc;

use stipule_contracts::{Code, Diagnostic, Report};

use super::{Library, Mode, Settings, Surroundings};
use crate::{Plan, Workflow};

/// The plan of a stored run.
pub struct Restored {
    pub plan: Arc<Plan>,
    /// What the run uses and `stipule.yaml` no longer provides. With any of these, the run can
    /// still end, as it does after a rejection, but it must not ask a model or make a call.
    pub unbound: Vec<Diagnostic>,
}

/// Reads a stored workflow with `read` and plans it. Fails with the errors that leave no sound
/// plan.
pub fn restore(
    read: impl FnOnce(&Report) -> Option<Workflow>,
    library: &dyn Library,
    settings: &Settings,
    report: Report,
) -> Result<Restored, Vec<Diagnostic>> {
    let surroundings = Surroundings::new(library, settings, &report, Mode::Restore);
    let plan = read(&report).and_then(|workflow| surroundings.plan(&workflow, &[], false));

    let mut errors = report.finish();
    errors.retain(Diagnostic::is_error);
    let Some(plan) = plan else { return Err(errors) };

    errors.retain(|error| !is_checked_at_run_time(error.code));
    if errors.iter().all(|error| is_about_settings(error.code)) {
        Ok(Restored {
            plan: Arc::new(plan),
            unbound: errors,
        })
    } else {
        Err(errors)
    }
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
