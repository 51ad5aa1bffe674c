//! Making the gateways and capability adapters that `stipule.yaml` describes.
//!
//! None of them connects to anything until it is used.

mod capabilities;
mod context;
mod credentials;
#[cfg(feature = "embedded")]
mod embedded;
mod for_tests;
mod models;
mod protected;
mod secrets;

use std::collections::HashMap;
use std::sync::Arc;

use stipule_capabilities::McpServer;
use stipule_engine::files::FileService;
use stipule_engine::{Capability, Executor, Gateway};
use stipule_plan::Plan;
use stipule_plan::policy::Contract;

use self::capabilities::{CapabilityFactory, RegisteredCapabilities};
use self::context::AdapterContext;
use self::models::{ModelCache, RegisteredGateways};
use crate::error::{Error, Result};
use crate::instructions::skill_access::PublishedSkills;
use crate::instructions::{Adviser, built_in};
use crate::workspace::Workspace;

/// Makes adapters. It holds those that a program has registered, and the models that runs share.
#[derive(Clone, Default)]
pub struct Adapters {
    gateways: Arc<RegisteredGateways>,
    capabilities: Arc<RegisteredCapabilities>,
    models: Arc<ModelCache>,
    adviser: Option<Adviser>,
    published: Option<Arc<dyn PublishedSkills>>,
    files: Option<Arc<dyn FileService>>,
}

/// Every adapter of a project by its name, or why it cannot be made.
pub struct AdapterInventory {
    /// The gateway of each model.
    pub models: Vec<(String, Result<Arc<dyn Gateway>>)>,
    /// The connection to each MCP server.
    pub mcp_servers: Vec<(String, Result<Arc<McpServer>>)>,
    /// The adapter of each capability.
    pub capabilities: Vec<(String, Result<Arc<dyn Capability>>)>,
}

impl AdapterInventory {
    /// Returns why each model and capability that cannot be made cannot.
    pub fn errors(self) -> Vec<Error> {
        let mut errors = Vec::new();
        for (_, gateway) in self.models {
            errors.extend(gateway.err());
        }
        for (_, adapter) in self.capabilities {
            errors.extend(adapter.err());
        }
        errors
    }
}

impl Adapters {
    /// Lets `gateway` answer for the model with this name, whatever its `provider`.
    pub fn register_gateway(&mut self, model: &str, gateway: Arc<dyn Gateway>) {
        Arc::make_mut(&mut self.gateways).insert(model.to_owned(), gateway);

        // A model that has been made already would keep its old gateway.
        self.models = Arc::default();
    }

    /// Lets `adapter` make the calls of the capability with this name, whatever its binding.
    pub fn register_capability(&mut self, name: &str, adapter: Arc<dyn Capability>) {
        Arc::make_mut(&mut self.capabilities).insert(name.to_owned(), adapter);
    }

    /// Lets a `language_skills` step ask a person. Otherwise an unknown entry is only recorded.
    pub fn set_adviser(&mut self, adviser: Adviser) {
        self.adviser = Some(adviser);
    }

    /// Lets runs load published skills, and read the files that a store holds.
    pub fn set_published_skills(&mut self, published: Arc<dyn PublishedSkills>) {
        self.published = Some(published);
    }

    /// Lets runs read and store files.
    pub fn set_files(&mut self, files: Arc<dyn FileService>) {
        self.files = Some(files);
    }

    /// Makes an executor with every model and capability that `plan` uses.
    pub fn executor(&self, workspace: &Workspace, plan: &Plan) -> Result<Executor> {
        self.executor_with(workspace, plan, |_| true)
    }

    /// Makes an executor that can reach nothing outside its skills' own files, as an eval needs.
    pub fn sandboxed_executor(&self, workspace: &Workspace, plan: &Plan) -> Result<Executor> {
        self.executor_with(workspace, plan, |contract| contract.is_sandboxed)
    }

    fn executor_with(
        &self,
        workspace: &Workspace,
        plan: &Plan,
        is_wanted: impl Fn(&Contract) -> bool,
    ) -> Result<Executor> {
        let context = AdapterContext::new(workspace, self.published.clone());
        let factory = CapabilityFactory::new(&context, &self.capabilities);

        let mut capabilities = HashMap::new();
        for (name, config) in &workspace.config().capabilities {
            if plan.uses.capabilities.contains(name) && is_wanted(&config.contract) {
                capabilities.insert(name.clone(), factory.bind(config)?);
            }
        }

        let mut executor = self.executor_with_models(&context, plan)?;
        executor.capabilities.extend(capabilities);
        Ok(executor)
    }

    /// Makes every adapter of the project, whether or not a workflow uses it.
    pub fn inventory(&self, workspace: &Workspace) -> AdapterInventory {
        let config = workspace.config();
        let context = AdapterContext::new(workspace, self.published.clone());
        let factory = CapabilityFactory::new(&context, &self.capabilities);

        let mut models = Vec::new();
        for (name, model) in &config.models {
            let model = self.models.get(name, model, &context, &self.gateways);
            models.push((name.clone(), model.map(|model| Arc::clone(&model.gateway))));
        }

        let mut mcp_servers = Vec::new();
        for name in config.servers.keys() {
            mcp_servers.push((name.clone(), factory.mcp_server(name, name)));
        }

        let mut capabilities = Vec::new();
        for (name, capability) in &config.capabilities {
            let binding = factory.bind(capability);
            capabilities.push((name.clone(), binding.map(|binding| binding.adapter)));
        }

        AdapterInventory {
            models,
            mcp_servers,
            capabilities,
        }
    }

    /// Makes an executor with the models and the built-in capabilities that `plan` uses.
    fn executor_with_models(&self, context: &AdapterContext<'_>, plan: &Plan) -> Result<Executor> {
        let workspace = context.workspace;
        let mut executor = Executor {
            files: self.files.clone(),
            ..Executor::default()
        };
        executor.capabilities.extend(built_in::bind_all(
            &context.skill_access(),
            plan,
            self.adviser.as_ref(),
        ));

        for (name, config) in &workspace.config().models {
            if !plan.uses.models.contains(name) {
                continue;
            }
            match self.models.get(name, config, context, &self.gateways) {
                Ok(model) => _ = executor.models.insert(name.clone(), model),
                // A rollout can start at any time, and must not fail the runs of a process that
                // lacks its candidate's key.
                Err(error) if plan.uses.is_only_for_candidate(name) => {
                    let reason = error.message().to_owned();
                    workspace.notifier().warn(&format!(
                        "{reason}, so this process gives that rollout's candidate no traffic"
                    ));
                    executor.unavailable_models.insert(name.clone(), reason);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(executor)
    }
}
