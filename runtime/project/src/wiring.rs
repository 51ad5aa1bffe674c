//! Making the adapters that a plan needs. None of them connects to anything until it is used.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use stipule_capabilities::{Command, Environment, Http, Mcp, McpServer};
use stipule_engine::{self as engine, Driver, Executor, Gateway, Model, Price};
use stipule_models::{ChatCompletions, Connection};
use stipule_plan::Plan;

use crate::config::{Binding, CapabilityConfig, Config, ModelConfig, Provider, from_environment as variable, members};
use crate::{Error, Project, Result};

const DEFAULT_CONCURRENCY: u32 = 64;
const DEFAULT_RETRIES: u32 = 4;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

impl Project {
    pub(crate) fn executor(&self, config: &Config, plan: &Plan) -> Result<Executor> {
        let mut executor = Executor { models: HashMap::new(), capabilities: capabilities(config, plan)? };
        for (name, model) in config.models.iter().filter(|(name, _)| plan.uses.models.contains(*name)) {
            executor.models.insert(name.clone(), Arc::new(self.model(name, model)?));
        }
        Ok(executor)
    }

    pub(crate) fn driver(&self, executor: Arc<Executor>) -> Result<Driver> {
        Ok(Driver {
            store: Arc::clone(self.store()?),
            executor,
            observer: Arc::clone(&self.observer),
            stop: self.stop.clone(),
        })
    }

    fn model(&self, name: &str, model: &ModelConfig) -> Result<Model> {
        let missing = |variable| {
            Error::usage(format!(
                "the model `{name}` needs its key in the environment variable `{variable}`, which is not set"
            ))
        };
        let key = model
            .api_key_env
            .as_ref()
            .map(|key| variable(key).map(SecretString::from).ok_or_else(|| missing(key)))
            .transpose()?;
        let retries = model.retries.unwrap_or(DEFAULT_RETRIES);
        Ok(match (model.provider, model.base_url.clone()) {
            (Provider::OpenaiCompatible, Some(base_url)) => {
                let (timeout, observer) = (model.timeout.unwrap_or(DEFAULT_TIMEOUT), Arc::clone(&self.observer));
                let connection = Connection { name: name.to_owned(), base_url, key, timeout, retries, observer };
                let gateway =
                    ChatCompletions::new(connection, model.requested().to_owned(), model.max_tokens, model.temperature);
                Model::new(Box::new(gateway), model.price, model.concurrency.unwrap_or(DEFAULT_CONCURRENCY) as usize)
            }
            (Provider::OpenaiCompatible, None) => {
                return Err(Error::usage(format!("the model `{name}` has no `base_url`")));
            }
            // One answer already takes every core, and costs nothing.
            (Provider::Embedded, _) => {
                Model::new(self.embedded(model, key, retries)?, model.price.or(Some(Price::default())), 1)
            }
        })
    }

    #[cfg(feature = "embedded")]
    fn embedded(&self, model: &ModelConfig, key: Option<SecretString>, retries: u32) -> Result<Box<dyn Gateway>> {
        use stipule_embedded::{Embedded, Hub, Sampling, Weights, default_cache};

        let name = model.requested();
        let folder = match (name.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.root().join(name),
        };
        let weights = if folder.is_dir() {
            Weights::Folder(folder.canonicalize().unwrap_or(folder))
        } else if name.starts_with(['.', '/', '~']) || name.matches('/').count() != 1 {
            return Err(Error::usage(format!("there is no model folder `{}`", folder.display()))
                .help("`model` is a folder, or a Hugging Face repository such as `owner/name`"));
        } else {
            let endpoint = model.base_url.as_ref().map(ToString::to_string).or_else(|| variable("HF_ENDPOINT"));
            let cache = variable("STIPULE_CACHE").map(Into::into).or_else(default_cache);
            // A project's file may name any address, and the user's token is meant for the user's own hub.
            let own_token = || variable("HF_TOKEN").filter(|_| model.base_url.is_none()).map(SecretString::from);
            let hub = Hub {
                endpoint: endpoint.unwrap_or_else(|| "https://huggingface.co".to_owned()),
                token: key.or_else(own_token),
                cache: cache.ok_or_else(|| {
                    Error::usage("there is no folder to keep the model in").help("set `STIPULE_CACHE`")
                })?,
                retries,
                observer: Arc::clone(&self.observer),
            };
            Weights::Repository { name: name.to_owned(), hub }
        };
        Ok(Box::new(Embedded::new(weights, Sampling { max_tokens: model.max_tokens, temperature: model.temperature })))
    }

    #[cfg(not(feature = "embedded"))]
    fn embedded(&self, _: &ModelConfig, _: Option<SecretString>, _: u32) -> Result<Box<dyn Gateway>> {
        Err(Error::usage("this stipule was built without the embedded model")
            .help("build it with `--features embedded`"))
    }
}

/// What the plan's bindings may read. It refuses a plan whose bindings lack a value.
fn environment(config: &Config, used: &[&CapabilityConfig]) -> Result<Arc<Environment>> {
    let vars = &config.settings.vars["vars"];
    for capability in used {
        let server =
            if let Some(Binding::Mcp { server, .. }) = &capability.binding { config.servers.get(server) } else { None };
        for written in [&capability.written].into_iter().chain(server.map(|server| &server.written)) {
            let secrets = members(written, "secrets").into_iter().filter(|(name, _)| variable(name).is_none());
            let mut unset =
                secrets.chain(members(written, "vars").into_iter().filter(|(name, _)| vars[name].is_null()));
            if let Some((name, _)) = unset.find(|(_, is_needed)| *is_needed) {
                return Err(Error::usage(format!(
                    "`{}` needs the environment variable `{name}`, which is not set",
                    capability.contract.name
                )));
            }
        }
    }
    // Every secret of the project is scrubbed, also those of bindings that this plan does not use.
    let bindings =
        config.capabilities.values().map(|it| &it.written).chain(config.servers.values().map(|it| &it.written));
    let secrets =
        bindings.flat_map(|written| members(written, "secrets")).filter_map(|(name, _)| Some((variable(&name)?, name)));
    let keys: Vec<_> = config.models.values().filter_map(|model| variable(model.api_key_env.as_ref()?)).collect();
    Ok(Environment::new(secrets.map(|(value, name)| (name, value.into())).collect(), &keys, vars))
}

fn capabilities(config: &Config, plan: &Plan) -> Result<HashMap<String, engine::Binding>> {
    let used: Vec<_> = plan.uses.capabilities.iter().filter_map(|name| config.capabilities.get(name)).collect();
    let environment = environment(config, &used)?;
    let servers = config
        .servers
        .iter()
        .filter_map(|(name, it)| Some((name, McpServer::new(name, it.transport.clone()?, &environment))));
    let servers: HashMap<_, _> = servers.collect();
    let bind = |capability: &&CapabilityConfig| {
        let adapter = match capability.binding.as_ref()? {
            Binding::Http(request) => environment.seal(Http::new((**request).clone(), &environment)),
            Binding::Command(program) => {
                environment.seal(Command { program: program.clone(), environment: Arc::clone(&environment) })
            }
            Binding::Files(files) => environment.seal(files.clone()),
            Binding::Mcp { server, tool } => {
                environment.seal(Mcp { server: Arc::clone(servers.get(server)?), tool: tool.clone() })
            }
        };
        Some((capability.contract.name.clone(), engine::Binding { adapter, timeout: capability.timeout }))
    };
    Ok(used.iter().filter_map(bind).collect())
}
