//! Renders diagnostics as GitHub Actions annotations, which appear on the lines of a pull request.

use std::path::Path;

use stipule_source::{Diagnostic, Files};

use super::text::brief_text;

/// Returns whether this process runs in GitHub Actions.
pub(crate) fn is_github_actions() -> bool {
    std::env::var("GITHUB_ACTIONS").is_ok_and(|flag| flag == "true")
}

/// Returns the workflow command that annotates a diagnostic's line. `project` is the project's
/// folder.
pub(crate) fn annotation(diagnostic: &Diagnostic, project: &Path) -> String {
    let level = if diagnostic.is_error() {
        "error"
    } else {
        "warning"
    };
    let path = path_in_repository(project).join(diagnostic.span.source().path());
    let file = escape_property(&Files::show(&path));
    let line = diagnostic.span.line();
    let column = diagnostic.span.column();
    let title = diagnostic.code.name();
    let message = escape_data(&full_message(diagnostic));

    format!("::{level} file={file},line={line},col={column},title={title}::{message}")
}

/// Returns the project's path from the root of its repository, where GitHub's paths start.
fn path_in_repository(project: &Path) -> &Path {
    let repository = project
        .ancestors()
        .find(|folder| folder.join(".git").exists())
        .unwrap_or(project);
    project.strip_prefix(repository).unwrap_or(project)
}

fn full_message(diagnostic: &Diagnostic) -> String {
    let mut message = diagnostic.message.clone();
    if let Some(value) = &diagnostic.counterexample {
        message += &format!("\nthis can be {}", brief_text(&value.to_string()));
    }
    if let Some(help) = &diagnostic.help {
        message += &format!("\n{help}");
    }
    message
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}
