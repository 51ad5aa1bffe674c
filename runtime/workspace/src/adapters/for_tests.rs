//! Making the executor of a workflow's tests, which needs no key and starts no server.

use stipule_engine::Executor;
use stipule_plan::Plan;

use super::Adapters;
use super::capabilities::CapabilityFactory;
use super::context::AdapterContext;
use crate::config::Binding;
use crate::error::Result;
use crate::instructions::built_in;
use crate::workspace::Workspace;

impl Adapters {
    /// Makes an executor for simulations of `plan`. It has the real models only if `with_models`.
    pub fn test_executor(
        &self,
        workspace: &Workspace,
        plan: &Plan,
        with_models: bool,
    ) -> Result<Executor> {
        // Without a store, the skills that a step loads are those on disk.
        let context = AdapterContext::new(workspace, None);

        let mut executor = Executor::default();
        if with_models {
            executor = self.executor_with_models(&context, plan)?;
        } else {
            let built_ins = built_in::bind_all(&context.skill_access(), plan, None);
            executor.capabilities.extend(built_ins);
        }

        // A simulation never calls these. It asks them to spell out paths, so that policy sees
        // `a/../.env` as `.env`, as it does in a run.
        let factory = CapabilityFactory::new(&context, &self.capabilities);
        for (name, config) in &workspace.config().capabilities {
            let has_paths = matches!(
                config.binding,
                Some(Binding::Files(_) | Binding::Scripts(_))
            );
            if has_paths
                && plan.uses.capabilities.contains(name)
                && let Ok(binding) = factory.bind(config)
            {
                executor.capabilities.insert(name.clone(), binding);
            }
        }
        Ok(executor)
    }
}
