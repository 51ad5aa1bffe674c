//! A Llama-architecture model that runs in this process, on the CPU, and can write only what fits
//! the schema.
//!
//! It needs no key and no server. Nothing is fetched or loaded until the first question.

mod chat;
mod download;
mod grammar;
mod hub;
mod llama;
mod model;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use stipule_engine::gateway::{GatewayError, Reply, Request};
use stipule_engine::{Gateway, Observer, Progress};
use tokio::sync::OnceCell;

pub use self::hub::{Hub, default_cache};
use self::model::Model;

/// Where a model's files are.
pub enum Weights {
    Folder(PathBuf),
    /// `owner/name`, or `owner/name@revision`.
    Repository {
        name: String,
        hub: Hub,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    pub max_tokens: Option<u32>,
    /// Without one, the likeliest token is always taken.
    pub temperature: Option<f64>,
}

pub struct Embedded {
    weights: Weights,
    sampling: Sampling,
    observer: Observer,
    loaded: OnceCell<Loaded>,
}

struct Loaded {
    /// What exactly answers: a repository with its commit, or a folder.
    name: String,
    model: Arc<Mutex<Model>>,
}

impl Embedded {
    pub fn new(weights: Weights, sampling: Sampling, observer: Observer) -> Self {
        Self {
            weights,
            sampling,
            observer,
            loaded: OnceCell::new(),
        }
    }

    async fn load(&self) -> Result<Loaded, GatewayError> {
        let (name, folder) = match &self.weights {
            Weights::Folder(folder) => (folder.display().to_string(), folder.clone()),
            Weights::Repository { name, hub } => hub.fetch(name).await.map_err(|why| {
                GatewayError::mistaken(format!("cannot download the model `{name}`: {why}"))
            })?,
        };
        let failed = format!("cannot load the model in `{}`", folder.display());
        let model = off_thread(move || {
            Model::load(&folder).map_err(|why| GatewayError::mistaken(format!("{failed}: {why}")))
        })
        .await?;
        Ok(Loaded {
            name,
            model: Arc::new(Mutex::new(model)),
        })
    }
}

#[async_trait]
impl Gateway for Embedded {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let loaded = self.loaded.get_or_try_init(|| self.load()).await?;
        let interest = Interest::default();
        let (model, request, sampling, abandoned) = (
            Arc::clone(&loaded.model),
            request.clone(),
            self.sampling,
            Arc::clone(&interest.0),
        );
        let observer = Arc::clone(&self.observer);
        let say = move |text: &str| observer(Progress::Saying(text));
        let answer = move || {
            model
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .answer(&request, sampling, &abandoned, &say)
        };
        Ok(Reply {
            model: Some(loaded.name.clone()),
            ..off_thread(answer).await?
        })
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        match &self.weights {
            Weights::Folder(folder) => match llama::Config::read(folder) {
                Ok(_) => Ok("its folder is there".to_owned()),
                Err(_) if !folder.join("config.json").is_file() => Err(GatewayError::mistaken(
                    format!("`{}` has no `config.json`; check `model`", folder.display()),
                )),
                Err(why) => Err(GatewayError::mistaken(why.to_string())),
            },
            Weights::Repository { name, hub } => {
                if hub
                    .has(name)
                    .map_err(|why| GatewayError::mistaken(why.to_string()))?
                {
                    Ok(format!("`{name}` is downloaded"))
                } else {
                    Ok(format!("the first run will download `{name}`"))
                }
            }
        }
    }
}

/// A thread cannot be dropped like a future, so it is told when nobody waits for it any more.
#[derive(Default)]
struct Interest(Arc<AtomicBool>);

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, GatewayError> + Send + 'static,
) -> Result<T, GatewayError> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(GatewayError::mistaken(error.to_string())))
}

/// The libraries behind a model each have their own errors, and all that we do with one is show it.
type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

fn read_json<T: serde::de::DeserializeOwned>(folder: &Path, name: &str) -> Fallible<T> {
    let read =
        || -> Fallible<T> { Ok(serde_json::from_slice(&std::fs::read(folder.join(name))?)?) };
    Ok(read().map_err(|error| format!("`{name}`: {error}"))?)
}
