//! Writes the log of a long-running process, such as a server, to standard error.

use std::io::Write;

use anstyle::Style;
use stipule_engine::{Progress, Timestamp};

use super::style::{CYAN, DIM, YELLOW, styled};
use super::text::escape_controls;
use super::units::duration;

/// Logs one line for a progress report, unless the report is routine.
pub(crate) fn line(progress: Progress<'_>) {
    match progress {
        Progress::Note(text) => note(text),
        Progress::WaitingFor(what) => note(&format!("waiting for {what}")),
        Progress::Downloading { model, done: 0, .. } => note(&format!("downloading {model}")),
        Progress::Warning(text) => warning(text),
        Progress::FallingBack { model, reason } => {
            warning(&format!("falling back to `{model}`: {reason}"));
        }
        Progress::Retrying {
            model,
            wait,
            reason,
        } => {
            let wait = duration(wait);
            warning(&format!("retrying `{model}` in {wait}: {reason}"));
        }
        Progress::Committed { .. }
        | Progress::Indexed(_)
        | Progress::TextDelta(_)
        | Progress::Downloading { .. }
        | Progress::Trials { .. } => {}
    }
}

fn note(text: &str) {
    write_line(CYAN, "note", text);
}

fn warning(text: &str) {
    write_line(YELLOW, "warning", text);
}

fn write_line(style: Style, level: &str, text: &str) {
    let time = styled(DIM, Timestamp::now());
    let line = format!(
        "{time} {}: {}\n",
        styled(style, level),
        escape_controls(text)
    );
    _ = anstream::stderr().write_all(line.as_bytes());
}
