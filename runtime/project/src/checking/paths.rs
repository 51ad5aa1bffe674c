//! Finding the policy rules that spell a path as policy never sees it. Such a `deny` would forbid
//! nothing.

use std::path::{Path, PathBuf};

use stipule_contracts::{Code, Diagnostic};
use stipule_plan::expression::TextTest;
use stipule_plan::policy::Rule;

use crate::config::{Binding, Config};

pub(super) fn check_spelling(
    rule: &Rule,
    config: &Config,
    project: &Path,
) -> Result<(), Diagnostic> {
    let Some(when) = &rule.when else {
        return Ok(());
    };
    let tests = when.text_tests("args", "path");

    let mut roots = Vec::new();
    for (name, capability) in &config.capabilities {
        if let Some(Binding::Files(files)) = &capability.binding
            && rule.covers(name)
        {
            roots.push(project.join(&files.root));
        }
    }
    if roots.is_empty() {
        return Ok(());
    }

    for test in &tests {
        let plain = plain_spelling(*test, &roots);

        // A rule that also looks for the plain spelling does what it should.
        if plain.is_empty() || tests.iter().any(|other| other.text == plain) {
            continue;
        }
        let message = format!("policy never sees the path `{}`", test.text);
        let help = format!(
            "write `{plain}`: a path starts from the capability's `root`, and a folder ends in `/`"
        );
        return Err(Diagnostic::error(Code::NeverEqual, message, when.span()).help(help));
    }
    Ok(())
}

fn plain_spelling(test: TextTest<'_>, roots: &[PathBuf]) -> String {
    let mut plain = test.text.trim_start_matches("./");

    // A rule against `/etc` means what it says, and such a path is refused anyway.
    if let Some(below) = plain.strip_prefix('/')
        && roots.iter().any(|root| root.join(below).exists())
    {
        plain = below;
    }

    let is_folder = roots.iter().all(|root| root.join(plain).is_dir());
    let is_inside = Path::new(plain).is_relative() && !plain.starts_with("..");
    if is_folder
        && is_inside
        && !test.is_prefix
        && !plain.is_empty()
        && plain != "."
        && !plain.ends_with('/')
    {
        return format!("{plain}/");
    }
    plain.to_owned()
}
