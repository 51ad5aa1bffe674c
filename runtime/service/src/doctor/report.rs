//! What `stipule doctor` has found.

use serde::Serialize;
use stipule_engine::Usage;
use stipule_workspace::{Error, Result};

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
    /// `mcp_server`, `capability` or `telemetry`.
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
            Err(error) => finding.explain(&error),
        }
        finding
    }

    fn explain(&mut self, error: &Error) {
        let message = error.message();
        if let Some(help) = error.help() {
            self.message = message.to_owned();
            self.fix = Some(help.to_owned());
        } else if let Some((cause, advice)) = message.rsplit_once("; ") {
            // An adapter's error is one line, which ends in its advice after a semicolon.
            self.message = cause.to_owned();
            self.fix = Some(advice.to_owned());
        } else {
            self.message = message.to_owned();
            self.fix = Some(format!("check `{}` in `stipule.yaml`", self.name));
        }
    }
}
