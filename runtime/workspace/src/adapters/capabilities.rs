//! Making the adapter of a capability from its binding.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use stipule_capabilities::{
    CommandCapability, FilesCapability, HttpCapability, McpCapability, McpServer, ScriptFolders,
    ScriptsCapability,
};
use stipule_engine::capability::Envelope;
use stipule_engine::{self as engine, Capability};

use super::context::{AdapterContext, has_mistakes, not_registered};
use super::protected::file_guard;
use crate::config::{Binding, CapabilityConfig};
use crate::error::Result;
use crate::instructions::skill_access::SkillAccess;

/// The adapters that a program has brought, by the names of their capabilities.
pub(super) type RegisteredCapabilities = HashMap<String, Arc<dyn Capability>>;

/// Makes capability adapters. Those that it makes share one connection to each MCP server.
pub(super) struct CapabilityFactory<'a> {
    context: &'a AdapterContext<'a>,
    registered: &'a RegisteredCapabilities,
    mcp_servers: HashMap<&'a str, Arc<McpServer>>,
}

impl<'a> CapabilityFactory<'a> {
    pub(super) fn new(
        context: &'a AdapterContext<'a>,
        registered: &'a RegisteredCapabilities,
    ) -> Self {
        let mut mcp_servers = HashMap::new();
        for (name, server) in &context.workspace.config().servers {
            if let Some(transport) = &server.transport {
                let server = McpServer::new(name, transport.clone(), &context.environment);
                mcp_servers.insert(name.as_str(), server);
            }
        }
        Self {
            context,
            registered,
            mcp_servers,
        }
    }

    /// Makes a capability's adapter, sealed so that no secret comes back from it.
    pub(super) fn bind(&self, config: &CapabilityConfig) -> Result<engine::Binding> {
        let adapter = match self.registered.get(&config.contract.name) {
            Some(registered) => Arc::clone(registered),
            None => self.adapter(config)?,
        };
        Ok(engine::Binding {
            adapter: self.context.redactor.seal_capability(adapter),
            timeout: config.options.timeout,
        })
    }

    /// Returns the MCP server with this name. An error names `user` as the one that needs it.
    pub(super) fn mcp_server(&self, name: &str, user: &str) -> Result<Arc<McpServer>> {
        if let Some(config) = self.context.workspace.config().servers.get(name) {
            self.context.require_variables(user, &config.entry)?;
        }
        let server = self
            .mcp_servers
            .get(name)
            .ok_or_else(|| has_mistakes(name))?;
        Ok(Arc::clone(server))
    }

    fn adapter(&self, config: &CapabilityConfig) -> Result<Arc<dyn Capability>> {
        let name = &config.contract.name;
        self.context.require_variables(name, &config.entry)?;

        let environment = Arc::clone(&self.context.environment);
        let options = config.options.clone();
        match &config.binding {
            None => Err(has_mistakes(name)),
            Some(Binding::Registered) => Err(not_registered(name, "with_capability")),
            Some(Binding::Http(request)) => Ok(Arc::new(HttpCapability::new(
                (**request).clone(),
                options,
                &environment,
            ))),
            Some(Binding::Command(program)) => Ok(Arc::new(CommandCapability {
                program: program.clone(),
                options,
                environment,
            })),
            Some(Binding::Files(files)) => Ok(Arc::new(FilesCapability {
                binding: files.clone(),
                guard: Arc::new(file_guard(self.context.workspace)),
                environment,
            })),
            Some(Binding::Scripts(scripts)) => Ok(Arc::new(ScriptsCapability::new(
                scripts.clone(),
                options,
                environment,
                Arc::new(self.context.skill_access()),
            ))),
            Some(Binding::Mcp { server, tool }) => Ok(Arc::new(McpCapability {
                server: self.mcp_server(server, name)?,
                tool: tool.clone(),
                options,
            })),
        }
    }
}

#[async_trait]
impl ScriptFolders for SkillAccess {
    async fn files(
        &self,
        skill: Option<&str>,
        script: &str,
        envelope: Envelope<'_>,
    ) -> Result<Vec<(String, Arc<[u8]>)>, String> {
        self.script_folder(skill, script, envelope).await
    }
}
