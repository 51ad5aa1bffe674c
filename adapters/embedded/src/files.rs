//! Names and reads the files in a model's folder.

use std::path::Path;
use std::{fs, io};

use serde::de::DeserializeOwned;

use crate::Fallible;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";

/// Returns whether a file of this name holds the weights, or a shard of them.
pub(crate) fn is_weights(name: &str) -> bool {
    name.starts_with("model") && name.ends_with(".safetensors")
}

/// Parses a JSON file. An error names the file.
pub(crate) fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Fallible<T> {
    let bytes = fs::read(folder.join(name)).map_err(|error| format!("`{name}`: {error}"))?;
    let parsed = serde_json::from_slice(&bytes).map_err(|error| format!("`{name}`: {error}"))?;
    Ok(parsed)
}

/// Runs file access, or other long work, on a thread where it holds up no async task.
pub(crate) async fn blocking<T, E>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<io::Error> + Send + 'static,
{
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => Err(io::Error::other(error).into()),
    }
}
