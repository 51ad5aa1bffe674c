//! The colours and status marks of the terminal output.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use stipule_engine::Status;

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GREEN: Style = AnsiColor::Green.on_default();
pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(super) const CYAN: Style = AnsiColor::Cyan.on_default().bold();

/// Wraps text in the escape codes of a style.
pub(super) fn styled(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// Dims text that is not part of the result.
pub(crate) fn dimmed(text: &str) -> String {
    styled(DIM, text)
}

/// Returns the colour that a status is shown in.
pub(super) fn status_style(status: Status) -> Style {
    match status {
        Status::Succeeded => GREEN,
        Status::Failed | Status::Cancelled => RED,
        Status::Queued | Status::Running | Status::Waiting | Status::Interrupted => YELLOW,
        Status::Pending | Status::Skipped => DIM,
    }
}

/// Returns the coloured symbol of a status.
pub(super) fn status_mark(status: Status) -> String {
    let symbol = match status {
        Status::Succeeded => '✓',
        Status::Failed | Status::Cancelled => '✗',
        Status::Queued | Status::Running | Status::Waiting | Status::Interrupted => '…',
        Status::Pending | Status::Skipped => '-',
    };
    styled(status_style(status), symbol)
}

/// Returns a tick for a check that passed, and a cross for one that failed.
pub(super) fn pass_mark(has_passed: bool) -> String {
    if has_passed {
        status_mark(Status::Succeeded)
    } else {
        status_mark(Status::Failed)
    }
}
