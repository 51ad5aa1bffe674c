//! Wording the remedy of an error with the flags and commands of the command line.

use stipule_workspace::{Error, Remedy};

/// Returns the error with its remedy, if it has one, put into words.
pub(crate) fn name_flags(error: &Error) -> Error {
    let error = error.clone();
    match error.remedy().cloned() {
        None => error,
        Some(Remedy::GiveInput(name)) => error.with_help(format!(
            "give it with `--set {name}=VALUE`, or in the file of `--input`"
        )),
        Some(Remedy::RepeatWrites) => {
            error.with_help("add `--repeat-writes` if that is what you want")
        }
        Some(Remedy::ChooseVersion(id)) => {
            error.with_help(format!("choose a version with `--use {id}@VERSION`"))
        }
        Some(Remedy::ChooseModel) => error.with_help("name another with `--model`"),
        Some(Remedy::Force) => error.with_clause("it gets traffic again only with `--force`"),
        Some(Remedy::SkipShadowStage) => error.with_clause("leave `shadow` out of `--stages`"),
        Some(Remedy::PublishOrServeWorkingCopy(id)) => error.with_help(format!(
            "publish with `stipule skills publish {id}`, or add `--working-copy`"
        )),
        Some(Remedy::Resume(run)) => error.with_help(format!(
            "once that is mended, `stipule runs resume {run}` carries it on"
        )),
    }
}
