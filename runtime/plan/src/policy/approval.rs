//! The people whom policy names: who runs a workflow, and who may approve.

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_source::yaml::{Fields, Node};
use stipule_source::{Code, Diagnostic};

use super::pattern::matches;

/// A demand that a person approves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// Patterns for the names of those who may answer. Without them, anyone may.
    pub approvers: Option<Vec<String>>,
}

/// The person on whose behalf a run acts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Principal {
    /// The user who started the run.
    pub user: String,
    /// Whom the user says that they act as. Nothing verifies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

impl Approval {
    /// Reads the `approvers` of a step or a rule, if it has any.
    pub(crate) fn read_approvers(fields: &mut Fields<'_>) -> Option<Vec<String>> {
        let report = fields.report();
        let node = &fields.entry("approvers")?.value;

        let names = report.keep(node.each(Node::string))?;
        if names.is_empty() {
            report.add(node.invalid("`approvers` is empty, so nobody could approve"));
            return None;
        }

        // An expression would be taken as a name, and then nobody could answer. The list is kept,
        // since without one anybody could.
        if names.iter().any(|name| name.contains("${{")) {
            let message = "`approvers` takes names and patterns, not expressions";
            let help = "list the principals who may answer, such as `[dana, \"manager-*\"]`";
            report.add(Diagnostic::error(Code::Mismatch, message, &node.span).help(help));
        }
        Some(names)
    }

    /// Returns an approval that admits whoever is named in one of `approvals`, or anyone if none of
    /// them names anybody.
    pub fn union(approvals: impl IntoIterator<Item = Self>) -> Self {
        let mut names = IndexSet::new();
        for approval in approvals {
            names.extend(approval.approvers.unwrap_or_default());
        }

        if names.is_empty() {
            return Self::default();
        }
        Self {
            approvers: Some(names.into_iter().collect()),
        }
    }

    /// Says whether the person with this name may answer.
    pub fn admits(&self, principal: &str) -> bool {
        match &self.approvers {
            Some(patterns) => patterns.iter().any(|pattern| matches(pattern, principal)),
            None => true,
        }
    }
}

impl Principal {
    /// Returns the name that the run acts under: the claim, or else the user.
    pub fn name(&self) -> &str {
        self.claim.as_ref().unwrap_or(&self.user)
    }
}
