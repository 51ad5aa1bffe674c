//! What `stipule doctor` has found.

use serde::Serialize;
use stipule_engine::Usage;
use stipule_workspace::Result;

/// The results of all checks.
#[derive(Debug, Serialize)]
pub struct Checkup {
    /// Whether every check has passed.
    pub ok: bool,
    /// The result of each check.
    pub checks: Vec<Finding>,
    /// The tokens that the live checks have spent, if there were any such checks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

/// The result of one check.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// What was checked: `files`, `store`, `engine`, `model`, `structured_output`, `tools`,
    /// `mcp_server`, `capability`, `webhook`, `notify` or `telemetry`.
    pub kind: &'static str,
    /// Which one of that kind was checked.
    pub name: String,
    /// Whether it has passed.
    pub ok: bool,
    /// What was found.
    pub message: String,
    /// What to do about a failure.
    pub fix: Option<String>,
}

impl Checkup {
    pub(super) fn new(checks: Vec<Finding>, usage: Option<Usage>) -> Self {
        Self {
            ok: checks.iter().all(|finding| finding.ok),
            checks,
            usage,
        }
    }
}

impl Finding {
    pub(super) fn new(kind: &'static str, name: &str, result: Result<String>) -> Self {
        let mut finding = Self {
            kind,
            name: name.to_owned(),
            ok: result.is_ok(),
            message: String::new(),
            fix: None,
        };
        match result {
            Ok(message) => finding.message = message,
            Err(error) => {
                // The message stays whole, because it may quote a server or a program.
                error.message().clone_into(&mut finding.message);
                finding.fix = Some(match error.help() {
                    Some(help) => help.to_owned(),
                    None => default_fix(kind, name),
                });
            }
        }
        finding
    }
}

/// Returns where to look for the cause of an error that has no help of its own.
fn default_fix(kind: &str, name: &str) -> String {
    let section = match kind {
        "model" | "structured_output" | "tools" => "models",
        "mcp_server" => "mcp_servers",
        "capability" => "capabilities",
        "engine" => "engine",
        _ => {
            return "fix the problem that the message names, and run `stipule doctor` again".into();
        }
    };
    format!("check `{name}` under `{section}` in `stipule.yaml`")
}
