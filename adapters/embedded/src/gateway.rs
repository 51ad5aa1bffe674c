//! Offers the embedded model as a gateway, which loads it on first use and runs it on a blocking
//! thread.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use async_trait::async_trait;
use stipule_engine::Gateway;
use stipule_engine::gateway::{GatewayError, Reply, Request};
use tokio::sync::OnceCell;

use crate::Fallible;
use crate::files::{CONFIG, blocking};
use crate::hub::{Hub, LocalModel};
use crate::llama::LlamaConfig;
use crate::model::Model;
use crate::sampling::Sampling;

/// Where a model's files come from.
pub enum ModelSource {
    /// The files are in a folder on this machine.
    Folder(PathBuf),
    /// The files are in a Hugging Face repository, and are downloaded once.
    Repository {
        /// The repository, as `owner/name` or `owner/name@revision`.
        name: String,
        /// The hub that has the repository.
        hub: Hub,
    },
}

/// The gateway to a model that runs in this process. It takes one turn at a time.
pub struct EmbeddedGateway {
    source: ModelSource,
    sampling: Sampling,
    loaded: OnceCell<LoadedModel>,
}

struct LoadedModel {
    /// What exactly answers: a repository with its commit, or a folder.
    name: String,
    model: Arc<Mutex<Model>>,
}

impl EmbeddedGateway {
    /// Makes a gateway, without fetching or loading anything.
    pub fn new(source: ModelSource, sampling: Sampling) -> Self {
        Self {
            source,
            sampling,
            loaded: OnceCell::new(),
        }
    }

    async fn load(&self) -> Result<LoadedModel, GatewayError> {
        let LocalModel { name, folder } = self.fetch().await?;
        let context = format!("cannot load the model in `{}`", folder.display());
        let started = Instant::now();

        let model = blocking(move || Model::load(&folder))
            .await
            .map_err(|error| GatewayError::mistaken(format!("{context}: {error}")))?;

        tracing::debug!(elapsed = ?started.elapsed(), "embedded model loaded");
        Ok(LoadedModel {
            name,
            model: Arc::new(Mutex::new(model)),
        })
    }

    async fn fetch(&self) -> Result<LocalModel, GatewayError> {
        match &self.source {
            ModelSource::Folder(folder) => Ok(LocalModel {
                name: folder.display().to_string(),
                folder: folder.clone(),
            }),
            ModelSource::Repository { name, hub } => hub.fetch(name).await.map_err(|error| {
                GatewayError::mistaken(format!("cannot download the model `{name}`: {error}"))
            }),
        }
    }
}

#[async_trait]
impl Gateway for EmbeddedGateway {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        let loaded = self.loaded.get_or_try_init(|| self.load()).await?;

        let cancelled = Arc::new(AtomicBool::new(false));
        let _cancel_on_drop = CancelOnDrop(Arc::clone(&cancelled));
        let model = Arc::clone(&loaded.model);
        let request = request.clone();
        let sampling = self.sampling;

        let turn = tokio::task::spawn_blocking(move || {
            let mut model = model.lock().unwrap_or_else(PoisonError::into_inner);
            model.complete(&request, sampling, &cancelled)
        });
        let mut reply = turn.await.map_err(to_gateway_error)??;

        reply.model = Some(loaded.name.clone());
        Ok(reply)
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        let finding = match &self.source {
            ModelSource::Folder(folder) => {
                let folder = folder.clone();
                blocking(move || probe_folder(folder)).await
            }
            ModelSource::Repository { name, hub } => probe_repository(name, hub).await,
        };
        finding.map_err(to_gateway_error)
    }
}

fn probe_folder(folder: PathBuf) -> Fallible<String> {
    match LlamaConfig::read(&folder) {
        Ok(_) => Ok("its folder exists".to_owned()),
        Err(_) if !folder.join(CONFIG).is_file() => {
            let folder = folder.display();
            Err(format!("`{folder}` has no `config.json`; check `model`").into())
        }
        Err(error) => Err(error),
    }
}

async fn probe_repository(name: &str, hub: &Hub) -> Fallible<String> {
    if hub.is_downloaded(name).await? {
        Ok(format!("`{name}` is downloaded"))
    } else {
        Ok(format!("the first run will download `{name}`"))
    }
}

fn to_gateway_error(error: impl Display) -> GatewayError {
    GatewayError::mistaken(error.to_string())
}

/// Sets its flag when it is dropped. A thread cannot be dropped like a future, so this is how it
/// learns that nobody waits for it any more.
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
