//! Making the embedded model's gateway, with the variables and files that Hugging Face's own tools
//! use.

use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;
use stipule_embedded::{EmbeddedGateway, Hub, ModelSource, Sampling, default_cache};
use stipule_engine::{Gateway, Observer};
use stipule_models::KeySource;
use stipule_support::Redactor;

use crate::config::{EmbeddedConfig, from_environment};
use crate::error::{Error, Result};
use crate::workspace::Workspace;

const DEFAULT_HUB: &str = "https://huggingface.co";

/// Makes the gateway of the model `name`, which is a folder or a Hugging Face repository.
pub(super) fn embedded_gateway(
    workspace: &Workspace,
    name: &str,
    config: &EmbeddedConfig,
    key: Option<KeySource>,
    redactor: &Redactor,
) -> Result<Arc<dyn Gateway>> {
    let folder = workspace.dir().root().join(expand_home(name));
    let is_repository = !name.starts_with(['.', '/', '~']) && name.matches('/').count() == 1;

    let weights = if folder.is_dir() {
        ModelSource::Folder(folder.canonicalize().unwrap_or(folder))
    } else if is_repository {
        ModelSource::Repository {
            name: name.to_owned(),
            hub: hub(config, key, redactor, workspace.notifier().observer())?,
        }
    } else {
        let message = format!("there is no model folder `{}`", folder.display());
        let help = "set `model` to a folder, or to a Hugging Face repository such as `owner/name`";
        return Err(Error::not_configured(message).with_help(help));
    };

    let sampling = Sampling {
        max_tokens: config.max_tokens,
        temperature: config.temperature,
    };
    Ok(Arc::new(EmbeddedGateway::new(weights, sampling)))
}

fn hub(
    config: &EmbeddedConfig,
    key: Option<KeySource>,
    redactor: &Redactor,
    observer: Observer,
) -> Result<Hub> {
    let endpoint = match &config.hub {
        Some(url) => url.to_string(),
        None => from_environment("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_HUB.to_owned()),
    };

    let cache = from_environment("STIPULE_CACHE").map(PathBuf::from);
    let Some(cache) = cache.or_else(default_cache) else {
        return Err(
            Error::not_configured("there is no cache folder to download the model to")
                .with_help("set the environment variable `STIPULE_CACHE` to a folder"),
        );
    };

    let mut token = None;
    if let Some(KeySource::Variable { value, .. }) = key {
        token = Some(value);
    } else if config.hub.is_none()
        && let Some(own_token) = users_token()
    {
        // A project's file may name any address, so the user's token goes only to the user's hub.
        redactor.add_key(&own_token);
        token = Some(SecretString::from(own_token));
    }

    Ok(Hub {
        endpoint,
        token,
        cache,
        is_offline: is_on("HF_HUB_OFFLINE"),
        shared_cache: path_in("HF_HUB_CACHE").or_else(|| Some(hub_home()?.join("hub"))),
        retries: config.download_retries,
        observer,
    })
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
