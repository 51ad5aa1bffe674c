//! Binding a checked graph again: to newer settings, and to other versions of some of its skills.

use std::sync::Arc;

use stipule_contracts::SkillRef;
use stipule_plan::{Arm, Bindings, Graph, PinnedSkills, Plan, Resolved, VersionChoice};
use stipule_prompts::message::ADDRESS_PREFIX;

use crate::compiler::Compiler;
use crate::error::{Error, Result};
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// A graph with the versions of skills that it was last bound to.
///
/// Each way to bind it again proves the new plan in full, and reads no workflow file.
pub struct PinnedGraph {
    /// The workflow and its child workflows.
    pub graph: Arc<Graph>,
    /// The version that each reference got.
    pub skills: PinnedSkills,
}

impl PinnedGraph {
    /// Returns the graph and the versions of a plan.
    pub fn of(plan: &Plan) -> Self {
        Self {
            graph: Arc::clone(&plan.graph),
            skills: PinnedSkills::of(plan),
        }
    }

    /// Binds the same versions to the workspace's models, capabilities and policy.
    pub fn bind(&self, workspace: &Workspace) -> Result<Arc<Plan>> {
        self.prove(&Bindings::new(workspace.settings(), &self.skills))
    }

    /// Binds each reference that got a stable version to what is stable now, with its rollout.
    /// Every skill gets the model that is promoted now.
    pub fn bind_to_stable(
        &self,
        workspace: &Workspace,
        registry: &RegistrySnapshot,
    ) -> Result<Arc<Plan>> {
        let compiler = Compiler::new(workspace, registry);
        let was_stable = |_: &SkillRef, pinned: Option<&Resolved>| {
            pinned.is_some_and(|pinned| pinned.arm == Arm::Stable)
        };
        let mut skills = self.skills.clone();
        skills.set_promoted_models(|id| registry.promoted_model(id));

        let bindings = Bindings::new(workspace.settings(), &skills);
        self.prove(&bindings.resolve_again(&compiler, was_stable))
    }

    /// Binds the references that `choice` is about to the versions that it asks for.
    pub fn bind_to_choice(
        &self,
        workspace: &Workspace,
        registry: &RegistrySnapshot,
        choice: &VersionChoice,
    ) -> Result<Arc<Plan>> {
        let compiler = Compiler::new(workspace, registry).with_choice(choice);
        let is_chosen = |reference: &SkillRef, _: Option<&Resolved>| {
            // An address was read once, when the run started.
            if reference.id.as_str().starts_with(ADDRESS_PREFIX) {
                return false;
            }
            choice.working_copy || choice.forced.iter().any(|forced| forced.id == reference.id)
        };
        let bindings = Bindings::new(workspace.settings(), &self.skills);
        self.prove(&bindings.resolve_again(&compiler, is_chosen))
    }

    fn prove(&self, bindings: &Bindings<'_>) -> Result<Arc<Plan>> {
        self.graph.bind(bindings).map_err(Error::invalid_project)
    }
}
