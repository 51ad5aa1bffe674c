//! Finding the policy rules that spell a path as policy never sees it.
//!
//! A `deny` with such a path would forbid nothing.

use std::path::{Path, PathBuf};

use stipule_plan::expression::TextTest;
use stipule_plan::policy::Rule;
use stipule_source::{Code, Diagnostic};

use crate::config::{Binding, Config};

/// Checks each path that a rule compares `args.path` with.
pub(super) fn check_spelling(
    rule: &Rule,
    config: &Config,
    project: &Path,
) -> Result<(), Diagnostic> {
    let Some(condition) = &rule.when else {
        return Ok(());
    };
    let roots = file_roots(rule, config, project);
    if roots.is_empty() {
        return Ok(());
    }

    let tests = condition.text_tests("args", "path");
    for test in &tests {
        let normalized = normalize(*test, &roots);

        // A rule that also looks for the normalized path does what it should.
        if normalized.is_empty() || tests.iter().any(|other| other.text == normalized) {
            continue;
        }
        let message = format!(
            "the path `{}` never matches, because policy compares normalized paths",
            test.text
        );
        let help = format!(
            "write `{normalized}`: a path is relative to the capability's `root`, and a folder \
             ends in `/`"
        );
        return Err(Diagnostic::error(Code::NeverEqual, message, condition.span()).help(help));
    }
    Ok(())
}

/// Returns the `root` of each `files` capability that a rule covers.
fn file_roots(rule: &Rule, config: &Config, project: &Path) -> Vec<PathBuf> {
    let mut roots = Vec::new();
    for (name, capability) in &config.capabilities {
        if let Some(Binding::Files(files)) = &capability.binding
            && rule.covers(name)
        {
            roots.push(project.join(&files.root));
        }
    }
    roots
}

/// Returns the path as policy would see it.
fn normalize(test: TextTest<'_>, roots: &[PathBuf]) -> String {
    let mut path = test.text.trim_start_matches("./");

    // A rule against `/etc` means what it says, and such a path is refused anyway.
    if let Some(relative) = path.strip_prefix('/')
        && roots.iter().any(|root| root.join(relative).exists())
    {
        path = relative;
    }

    let is_folder = roots.iter().all(|root| root.join(path).is_dir());
    let is_inside = Path::new(path).is_relative() && !path.starts_with("..");
    let is_root = path.is_empty() || path == ".";
    if is_folder && is_inside && !is_root && !test.is_prefix && !path.ends_with('/') {
        return format!("{path}/");
    }
    path.to_owned()
}
