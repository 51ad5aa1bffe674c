//! Making the adapters that a plan needs. None of them connects to anything until it is used.

mod models;
mod protected;
mod registered;
mod secrets;

use std::collections::HashMap;
use std::sync::Arc;

use stipule_capabilities::{Command, Environment, GuardedFiles, Http, Mcp, McpServer};
use stipule_contracts::yaml::Node;
use stipule_engine::{self as engine, Capability, Driver, Executor};
use stipule_plan::{Plan, built_in};
use stipule_redaction::Redactor;

pub(crate) use self::models::SharedModels;
pub(crate) use self::registered::Registered;
use crate::composing::BuiltIn;
use crate::config::{Binding, CapabilityConfig, Config, from_environment as variable, members};
use crate::{Error, Project, Result};

impl Project {
    pub(crate) fn executor(&self, config: &Config, plan: &Plan) -> Result<Executor> {
        let (adapters, mut capabilities) = (Adapters::new(config), HashMap::new());
        for (name, capability) in config
            .capabilities
            .iter()
            .filter(|(name, _)| plan.uses.capabilities.contains(*name))
        {
            capabilities.insert(name.clone(), self.capability(capability, &adapters)?);
        }
        let mut executor = self.executor_with(&adapters, plan)?;
        executor.capabilities.extend(capabilities);
        Ok(executor)
    }

    /// What keeps any model or capability from being used here, without trying one.
    pub(crate) fn unusable_adapters(&self, config: &Config) -> Vec<Error> {
        let adapters = Adapters::new(config);
        let models = config
            .models
            .iter()
            .filter_map(|(name, model)| self.model(name, model, &adapters).err());
        models
            .chain(
                config
                    .capabilities
                    .values()
                    .filter_map(|it| self.capability(it, &adapters).err()),
            )
            .collect()
    }

    /// A machine that leaves its runs to workers needs neither keys nor tools.
    pub(crate) fn driving_executor(&self, config: &Config, plan: &Plan) -> Result<Executor> {
        if self.dispatcher()?.is_some() {
            Ok(Executor::default())
        } else {
            self.executor(config, plan)
        }
    }

    pub(crate) fn capability(
        &self,
        config: &CapabilityConfig,
        adapters: &Adapters<'_>,
    ) -> Result<engine::Binding> {
        let adapter = match self.registered.capabilities.get(&config.contract.name) {
            Some(registered) => Arc::clone(registered),
            None => adapters.capability(config, self)?,
        };
        let adapter = adapters.redactor.seal_capability(adapter);
        Ok(engine::Binding {
            adapter,
            timeout: config.options.timeout,
        })
    }

    /// It cannot reach any of the project's capabilities.
    pub(crate) fn unbound_executor(&self, config: &Config, plan: &Plan) -> Result<Executor> {
        self.executor_with(&Adapters::new(config), plan)
    }

    fn executor_with(&self, adapters: &Adapters<'_>, plan: &Plan) -> Result<Executor> {
        let (config, mut executor) = (adapters.config, Executor::default());
        for name in built_in::ALL
            .into_iter()
            .filter(|name| plan.uses.capabilities.contains(*name))
        {
            executor
                .capabilities
                .insert(name.to_owned(), BuiltIn::bind(name, self, config, plan));
        }
        for (name, model) in config
            .models
            .iter()
            .filter(|(name, _)| plan.uses.models.contains(*name))
        {
            executor
                .models
                .insert(name.clone(), self.model(name, model, adapters)?);
        }
        Ok(executor)
    }

    pub(crate) fn driver(&self, executor: Arc<Executor>) -> Result<Driver> {
        Ok(Driver {
            store: Arc::clone(self.store()?),
            executor,
            policy: Arc::new(self.clone()),
            observer: Arc::clone(&self.observer),
            tracer: self.tracer.clone(),
            stop: self.stop.clone(),
            shadows: self.shadows.clone(),
        })
    }
}

/// What a configuration's adapters share.
pub(crate) struct Adapters<'a> {
    config: &'a Config,
    environment: Arc<Environment>,
    redactor: Redactor,
    servers: HashMap<&'a str, Arc<McpServer>>,
}

impl<'a> Adapters<'a> {
    /// Every secret of the project is redacted, also those of bindings that a plan does not use.
    pub(crate) fn new(config: &'a Config) -> Self {
        let redactor = secrets::redactor_of_keys(config);
        let environment = Environment::new(
            secrets::of_bindings(config),
            &config.settings.vars["vars"],
            &redactor,
        );

        let mut servers = HashMap::new();
        for (name, server) in &config.servers {
            if let Some(transport) = &server.transport {
                servers.insert(
                    name.as_str(),
                    McpServer::new(name, transport.clone(), &environment),
                );
            }
        }
        Self {
            config,
            environment,
            redactor,
            servers,
        }
    }

    pub(crate) fn server(&self, name: &str) -> Result<&Arc<McpServer>> {
        self.servers.get(name).ok_or_else(|| unreadable(name))
    }

    fn capability(
        &self,
        capability: &CapabilityConfig,
        project: &Project,
    ) -> Result<Arc<dyn Capability>> {
        let name = &capability.contract.name;
        require_variables(name, &capability.written, self.config)?;

        let environment = Arc::clone(&self.environment);
        let options = capability.options.clone();
        Ok(
            match capability
                .binding
                .as_ref()
                .ok_or_else(|| unreadable(name))?
            {
                Binding::Registered => return Err(registered::absent(name, "with_capability")),
                Binding::Http(request) => {
                    Arc::new(Http::new((**request).clone(), options, &environment))
                }
                Binding::Command(program) => Arc::new(Command {
                    program: program.clone(),
                    options,
                    environment,
                }),
                Binding::Files(files) => Arc::new(GuardedFiles {
                    files: files.clone(),
                    guard: Arc::new(project.file_guard(self.config)),
                }),
                Binding::Mcp { server, tool } => {
                    if let Some(server) = self.config.servers.get(server) {
                        require_variables(name, &server.written, self.config)?;
                    }
                    Arc::new(Mcp {
                        server: Arc::clone(self.server(server)?),
                        tool: tool.clone(),
                        options,
                    })
                }
            },
        )
    }
}

/// Refuses a binding that lacks a value.
pub(crate) fn require_variables(owner: &str, written: &Node, config: &Config) -> Result<()> {
    let secrets = members(written, "secrets")
        .into_iter()
        .filter(|(name, _)| variable(name).is_none());
    let vars = members(written, "vars")
        .into_iter()
        .filter(|(name, _)| config.settings.vars["vars"][name].is_null());
    let Some((name, _)) = secrets.chain(vars).find(|(_, is_needed)| *is_needed) else {
        return Ok(());
    };
    Err(Error::usage(format!(
        "`{owner}` needs the environment variable `{name}`, which is not set"
    ))
    .help(format!("export {name}=…")))
}

fn unreadable(name: &str) -> Error {
    Error::usage(format!("`{name}` has mistakes in `stipule.yaml`"))
        .help("`stipule check` shows them")
}
