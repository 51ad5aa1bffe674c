//! What a process that runs for long writes to standard error.

use std::io::Write;

use stipule::engine::{Progress, Timestamp};

use super::{CYAN, DIM, YELLOW, duration, inert, styled};

pub(crate) fn line(progress: Progress<'_>) {
    let (style, level, text) = match progress {
        Progress::Note(text) => (CYAN, "note", text.to_owned()),
        Progress::WaitingFor(what) => (CYAN, "note", format!("waiting for {what}")),
        Progress::Downloading { model, done: 0, .. } => {
            (CYAN, "note", format!("downloading {model}"))
        }
        Progress::Warning(text) => (YELLOW, "warning", text.to_owned()),
        Progress::FallingBack { model, reason } => (
            YELLOW,
            "warning",
            format!("asking `{model}` instead: {reason}"),
        ),
        Progress::Retrying {
            model,
            wait,
            reason,
        } => (
            YELLOW,
            "warning",
            format!("trying `{model}` again in {}: {reason}", duration(wait)),
        ),
        Progress::Committed { .. }
        | Progress::Saying(_)
        | Progress::Downloading { .. }
        | Progress::Tried { .. } => {
            return;
        }
    };
    let line = format!(
        "{} {}: {}\n",
        styled(DIM, Timestamp::now()),
        styled(style, level),
        inert(&text)
    );
    _ = anstream::stderr().write_all(line.as_bytes());
}
