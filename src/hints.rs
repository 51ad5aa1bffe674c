//! Wording the remedy of an error with the flags and commands of the command line.

use stipule_workspace::{Error, Remedy};

/// Returns the error with its remedy, if it has one, put into words.
pub(crate) fn name_flags(error: &Error) -> Error {
    let error = error.clone();
    match error.remedy().cloned() {
        None => error,
        Some(Remedy::GiveInput(name)) => error.with_help(format!(
            "pass it with `--set {name}=VALUE`, or in the `--input` file"
        )),
        Some(Remedy::RepeatWrites) => {
            error.with_help("add `--repeat-writes` to send these writes again")
        }
        Some(Remedy::ChooseVersion(id)) => {
            error.with_help(format!("choose a version with `--use {id}@VERSION`"))
        }
        Some(Remedy::ChooseModel) => error.with_help("choose another model with `--model`"),
        Some(Remedy::Force) => {
            error.with_clause("add `--force` to send traffic to this version again")
        }
        Some(Remedy::SkipShadowStage) => error.with_clause("remove `shadow` from `--stages`"),
        Some(Remedy::ActAsApprover) => error.with_help(
            "to answer as an approver, add `--as NAME`, or use their token for `stipule serve`",
        ),
        Some(Remedy::PublishOrServeWorkingCopy(id)) => error.with_help(format!(
            "publish with `stipule skills publish {id}`, or add `--working-copy`"
        )),
        Some(Remedy::Resume(run)) => error.with_help(format!(
            "fix the error, and then resume the run with `stipule runs resume {run}`"
        )),
    }
}
