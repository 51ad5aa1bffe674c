//! Explains why a script has failed, in words that let a model or a user correct the call.

use std::path::Path;

use stipule_source::{json, suggest};
use stipule_support::Redactor;
use stipule_support::process::Output;

use super::arguments::BASE_DIR;
use super::{SkillFiles, interpreter};

/// This is enough for a traceback, or for the findings of a script that validates something.
const MAX_QUOTED_BYTES: usize = 4000;
const MAX_LISTED_SCRIPTS: usize = 20;
const MAX_NAME_CHARS: usize = 200;

pub(super) const CONFINEMENT_NOTE: &str = "\nThe script is confined: it has no network, it can \
    write only in its scratch folder, and it cannot read the project or the home folder.";

/// What common runtimes print when the sandbox has refused something, in lower case.
const SYMPTOMS: &[&str] = &[
    "permission denied",
    "operation not permitted",
    "name resolution",
    "name or service not known",
    "could not resolve",
    "couldn't connect",
    "failed to connect",
    "fetch failed",
];

/// Node.js prints these codes. In lower case, they occur in names like `ModuleNotFoundError`.
const ERROR_CODES: &[&str] = &["EACCES", "EAI_AGAIN", "ENOTFOUND", "EPERM"];

/// Says how a script has ended, and quotes the end of what it printed.
pub(super) fn describe(
    script: &str,
    output: &Output,
    folder: &Path,
    redactor: &Redactor,
) -> String {
    let mut message = match output.status.code() {
        Some(code) => format!("`{script}` exited with status {code}"),
        None => format!("`{script}` was killed ({})", output.status),
    };

    let stderr = quote_end(&output.stderr, folder, redactor);
    if !stderr.is_empty() {
        message += &format!(": {stderr}");
    }
    let stdout = quote_end(&output.stdout, folder, redactor);
    if !stdout.is_empty() {
        message += &format!("\nIt printed: {stdout}");
    }
    message
}

/// Returns whether the script seems to have been refused something by its sandbox.
pub(super) fn points_to_confinement(output: &Output) -> bool {
    [&output.stderr, &output.stdout].into_iter().any(|bytes| {
        let text = String::from_utf8_lossy(bytes);
        let lower_case = text.to_ascii_lowercase();
        ERROR_CODES.iter().any(|code| text.contains(code))
            || SYMPTOMS.iter().any(|symptom| lower_case.contains(symptom))
    })
}

/// Says that a skill lacks a script, and which ones it has.
pub(super) fn describe_missing(script: &str, files: &SkillFiles) -> String {
    let mut scripts = Vec::new();
    for (path, source) in files {
        if interpreter::is_script(path, source) {
            scripts.push(path.as_str());
        }
    }
    scripts.truncate(MAX_LISTED_SCRIPTS);

    let missing = json::shorten(script, MAX_NAME_CHARS);
    if scripts.is_empty() {
        return format!("the skill has no file `{missing}`, and no scripts at all");
    }
    let known = suggest::listed(&scripts);
    format!("the skill has no file `{missing}`; its scripts include {known}")
}

/// The output is redacted before it is cut, since half a secret would not be found. The scratch
/// folder's name is random and is gone by now, so it is left out.
fn quote_end(bytes: &[u8], folder: &Path, redactor: &Redactor) -> String {
    let text = redactor.redact(&String::from_utf8_lossy(bytes));
    let text = text.replace(&*folder.to_string_lossy(), BASE_DIR);
    let text = text.trim();

    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_QUOTED_BYTES));
    if start == 0 {
        text.to_owned()
    } else {
        format!("…{}", &text[start..])
    }
}
