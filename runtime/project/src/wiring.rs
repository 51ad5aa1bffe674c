//! Making the adapters that a plan needs. None of them connects to anything until it is used.

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use stipule_engine::{Driver, Executor, Gateway, Model, Price};
use stipule_models::{ChatCompletions, Connection};
use stipule_plan::Plan;

use crate::config::{Config, ModelConfig, Provider};
use crate::{Error, Project, Result};

const DEFAULT_CONCURRENCY: u32 = 64;
const DEFAULT_RETRIES: u32 = 4;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

impl Project {
    pub(crate) fn executor(&self, config: &Config, plan: &Plan) -> Result<Executor> {
        let mut executor = Executor::default();
        for (name, model) in config.models.iter().filter(|(name, _)| plan.models().any(|used| used.name == **name)) {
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

/// An empty variable is as good as none, and a pasted key often brings a newline along.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
