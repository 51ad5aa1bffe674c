//! What all adapters of one workspace share: its variables, its secrets and their redactor.

use std::sync::Arc;

use stipule_capabilities::BindingEnvironment;
use stipule_source::yaml::Node;
use stipule_support::Redactor;

use super::secrets;
use crate::config::{from_environment, members};
use crate::env_file;
use crate::error::{Error, Result};
use crate::instructions::skill_access::{PublishedSkills, SkillAccess};
use crate::workspace::Workspace;

pub(super) struct AdapterContext<'a> {
    pub workspace: &'a Workspace,
    /// The `vars` and `secrets` that a binding's expressions see.
    pub environment: Arc<BindingEnvironment>,
    /// It knows every secret of the project, also those of bindings that a plan does not use.
    pub redactor: Redactor,
    published: Option<Arc<dyn PublishedSkills>>,
}

impl<'a> AdapterContext<'a> {
    pub(super) fn new(
        workspace: &'a Workspace,
        published: Option<Arc<dyn PublishedSkills>>,
    ) -> Self {
        let config = workspace.config();
        let redactor = secrets::redactor_of_keys(config);
        let variables = &config.settings.vars["vars"];
        Self {
            workspace,
            environment: BindingEnvironment::new(
                secrets::of_bindings(config),
                variables,
                &redactor,
            ),
            redactor,
            published,
        }
    }

    /// Returns the way for an adapter to read the skills of the step that calls it.
    pub(super) fn skill_access(&self) -> SkillAccess {
        SkillAccess {
            workspace: self.workspace.rescan(),
            published: self.published.clone(),
        }
    }

    /// Fails if the settings in `written` need a secret or a variable that is not set.
    pub(super) fn require_variables(&self, owner: &str, written: &Node) -> Result<()> {
        for (name, is_required) in members(written, "secrets") {
            if is_required && from_environment(&name).is_none() {
                return Err(unset_variable(owner, &name));
            }
        }

        let variables = &self.workspace.settings().vars["vars"];
        for (name, is_required) in members(written, "vars") {
            if is_required && variables[&name].is_null() {
                return Err(unset_variable(owner, &name));
            }
        }
        Ok(())
    }
}

fn unset_variable(owner: &str, name: &str) -> Error {
    let message = format!("`{owner}` needs the environment variable `{name}`, which is not set");
    Error::not_configured(message).with_help(env_file::how_to_set(name))
}

/// Returns the error for an adapter whose settings could not be read.
pub(super) fn has_mistakes(name: &str) -> Error {
    Error::not_configured(format!("`{name}` has errors in `stipule.yaml`"))
        .with_help("run `stipule check` to see the errors")
}

/// Returns the error for an adapter that a program should have registered with `method`.
pub(super) fn not_registered(name: &str, method: &str) -> Error {
    let message = format!(
        "`{name}` is `registered` in `stipule.yaml`, but this program has not registered it"
    );
    let help = format!("run the workflow from the program that calls `Project::{method}`");
    Error::not_configured(message).with_help(help)
}
