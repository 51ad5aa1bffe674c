//! Making the embedded model's gateway, with the variables and files that Hugging Face's own tools
//! use.

use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use stipule_embedded::{Embedded, Hub, Sampling, Weights, default_cache};
use stipule_engine::Gateway;
use stipule_models::Key;
use stipule_redaction::Redactor;

use crate::config::{EmbeddedConfig, from_environment};
use crate::{Error, Project, Result};

impl Project {
    pub(super) fn embedded(
        &self,
        name: &str,
        model: &EmbeddedConfig,
        key: Option<Key>,
        redactor: &Redactor,
    ) -> Result<Arc<dyn Gateway>> {
        let folder = self.root().join(expand_home(name));
        let weights = if folder.is_dir() {
            Weights::Folder(folder.canonicalize().unwrap_or(folder))
        } else if name.starts_with(['.', '/', '~']) || name.matches('/').count() != 1 {
            return Err(
                Error::usage(format!("there is no model folder `{}`", folder.display()))
                    .help("`model` is a folder, or a Hugging Face repository such as `owner/name`"),
            );
        } else {
            Weights::Repository {
                name: name.to_owned(),
                hub: self.hub(model, key, redactor)?,
            }
        };

        let sampling = Sampling {
            max_tokens: model.max_tokens,
            temperature: model.temperature,
        };
        Ok(Arc::new(Embedded::new(
            weights,
            sampling,
            Arc::clone(&self.observer),
        )))
    }

    fn hub(&self, model: &EmbeddedConfig, key: Option<Key>, redactor: &Redactor) -> Result<Hub> {
        let endpoint = model
            .hub
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| from_environment("HF_ENDPOINT"));
        let Some(cache) = from_environment("STIPULE_CACHE")
            .map(PathBuf::from)
            .or_else(default_cache)
        else {
            return Err(
                Error::usage("there is no folder to keep the model in").help("set `STIPULE_CACHE`")
            );
        };

        let token = match key {
            Some(Key::Variable { value, .. }) => Some(value),
            // A project's file may name any address, and the user's token is meant for the user's
            // own hub.
            _ if model.hub.is_some() => None,
            _ => users_token()
                .inspect(|token| redactor.add_key(token))
                .map(SecretString::from),
        };

        Ok(Hub {
            endpoint: endpoint.unwrap_or_else(|| "https://huggingface.co".to_owned()),
            token,
            cache,
            is_offline: is_on("HF_HUB_OFFLINE"),
            shared_cache: path_in("HF_HUB_CACHE").or_else(|| Some(hub_home()?.join("hub"))),
            retries: model.download_retries,
            observer: Arc::clone(&self.observer),
        })
    }
}

/// Returns the token in the environment, or else the one that `hf auth login` has saved.
fn users_token() -> Option<String> {
    if let Some(token) =
        from_environment("HF_TOKEN").or_else(|| from_environment("HUGGING_FACE_HUB_TOKEN"))
    {
        return Some(token);
    }
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }

    let path = path_in("HF_TOKEN_PATH").or_else(|| Some(hub_home()?.join("token")))?;
    let saved = std::fs::read_to_string(path).ok()?;
    let token = saved.trim();
    if token.is_empty() {
        None
    } else {
        Some(token.to_owned())
    }
}

/// Hugging Face uses `~/.cache` on every system.
fn hub_home() -> Option<PathBuf> {
    if let Some(home) = path_in("HF_HOME") {
        return Some(home);
    }

    let caches =
        path_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(caches.join("huggingface"))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    from_environment(variable).map(|path| expand_home(&path))
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

fn is_on(variable: &str) -> bool {
    from_environment(variable)
        .is_some_and(|value| matches!(value.to_uppercase().as_str(), "1" | "ON" | "YES" | "TRUE"))
}
