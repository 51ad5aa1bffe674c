//! Diagnostics as GitHub Actions' workflow commands, which it shows on the lines of a pull request.

use std::path::Path;

use stipule::contracts::{Diagnostic, Files};

pub(crate) fn is_the_runner() -> bool {
    std::env::var("GITHUB_ACTIONS").is_ok_and(|flag| flag == "true")
}

pub(crate) fn annotation(found: &Diagnostic, project: &Path) -> String {
    let data = |text: &str| {
        text.replace('%', "%25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    // GitHub wants the path from the repository's root.
    let repository = project
        .ancestors()
        .find(|folder| folder.join(".git").exists())
        .unwrap_or(project);
    let file = project
        .strip_prefix(repository)
        .unwrap_or(project)
        .join(found.span.source().path());
    let example = found
        .counterexample
        .as_ref()
        .map(|value| format!("this can be {}", super::brief_text(&value.to_string())));
    let message = [Some(found.message.clone()), example, found.help.clone()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("\n");
    let (level, line, column) = (
        if found.is_error() { "error" } else { "warning" },
        found.span.line(),
        found.span.column(),
    );
    format!(
        "::{level} file={},line={line},col={column},title={}::{}",
        property(&Files::show(&file)),
        found.code.name(),
        data(&message)
    )
}
