//! Asks the hub's HTTP API which files a model has.

use std::time::Duration;

use reqwest::header::ACCEPT_ENCODING;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stipule_support::http;

use crate::Fallible;
use crate::files::{CHAT_TEMPLATE, CONFIG, TOKENIZER, TOKENIZER_CONFIG, is_weights};

pub(super) const DEFAULT_REPOSITORY: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// The default is pinned here, so that every user gets the same bytes whatever the hub later says.
pub(super) const DEFAULT_COMMIT: &str = "a10cc1512eabd3dde888204e902eca88bddb4951";
/// The name, the size and the SHA-256 of each file of the default model.
const DEFAULT_FILES: &[(&str, u64, &str)] = &[
    (
        CONFIG,
        846,
        "224f72354f10d617a359cc82ad15a3c96e866b9b2ffadb81997eeea9e88e22ee",
    ),
    (
        TOKENIZER_CONFIG,
        3_764,
        "4ec77d44f62efeb38d7e044a1db318f6a939438425312dfa333b8382dbad98df",
    ),
    (
        TOKENIZER,
        2_104_556,
        "9ca9acddb6525a194ec8ac7a87f24fbba7232a9a15ffa1af0c1224fcd888e47c",
    ),
    (
        "model.safetensors",
        723_674_912,
        "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e",
    ),
];
/// A model needs these files besides its weights.
const METADATA_FILES: &[&str] = &[CONFIG, TOKENIZER_CONFIG, TOKENIZER, CHAT_TEMPLATE];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// An HTTP client for one hub.
pub(super) struct HubClient<'a> {
    client: Client,
    endpoint: &'a str,
    token: Option<&'a SecretString>,
}

/// The files of one commit, in the order in which to download them.
pub(super) struct Listing {
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

pub(super) struct RemoteFile {
    pub name: String,
    pub size: u64,
    pub checksum: Checksum,
}

/// The hub gives a SHA-256 for large files, and only git's object id for small ones.
#[derive(Clone)]
pub(super) enum Checksum {
    Sha256(String),
    GitBlob(String),
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct TreeEntry {
    path: String,
    size: u64,
    oid: String,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl<'a> HubClient<'a> {
    /// Builds a client. Unlike those of the other adapters it is not tied to one origin, since the
    /// hub redirects to the hosts that have its files.
    pub(super) async fn new(endpoint: &'a str, token: Option<&'a SecretString>) -> Fallible<Self> {
        // Sizes, ranges and checksums are those of the files' own bytes, so nothing may be decoded
        // on the way.
        let builder = Client::builder()
            .no_gzip()
            .no_brotli()
            .no_deflate()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);

        Ok(Self {
            client: http::build_with_certificates(builder).await?,
            endpoint: endpoint.trim_end_matches('/'),
            token,
        })
    }

    pub(super) async fn list(&self, repository: &str, revision: &str) -> Fallible<Listing> {
        if repository == DEFAULT_REPOSITORY && revision == DEFAULT_COMMIT {
            return Ok(default_listing());
        }

        let path = format!("api/models/{repository}/revision/{revision}");
        let Revision { sha: commit } = self.get_json(&path).await?;

        let path = format!("api/models/{repository}/tree/{commit}");
        let tree = self.get_json(&path).await?;

        Ok(Listing {
            commit,
            files: select_files(tree)?,
        })
    }

    pub(super) fn get(&self, path: &str) -> RequestBuilder {
        let url = format!("{}/{path}", self.endpoint);
        let request = self.client.get(url).header(ACCEPT_ENCODING, "identity");
        match self.token {
            Some(token) => request.bearer_auth(token.expose_secret()),
            None => request,
        }
    }

    async fn get_json<T: DeserializeOwned>(&self, path: &str) -> Fallible<T> {
        let response = http::send(self.get(path))
            .await
            .map_err(describe_connection_error)?;
        if !response.status().is_success() {
            return Err(describe_status(response.status()).into());
        }

        let body = response.bytes().await?;
        match serde_json::from_slice(&body) {
            Ok(parsed) => Ok(parsed),
            Err(error) => Err(format!("the hub sent an unexpected response: {error}").into()),
        }
    }
}

fn default_listing() -> Listing {
    let mut files = Vec::new();
    for &(name, size, sha256) in DEFAULT_FILES {
        files.push(RemoteFile {
            name: name.to_owned(),
            size,
            checksum: Checksum::Sha256(sha256.to_owned()),
        });
    }
    Listing {
        commit: DEFAULT_COMMIT.to_owned(),
        files,
    }
}

/// Picks the files that a model needs, with its configuration first and its weights last.
fn select_files(tree: Vec<TreeEntry>) -> Fallible<Vec<RemoteFile>> {
    let mut files = Vec::new();
    for entry in tree {
        let is_needed = METADATA_FILES.contains(&entry.path.as_str()) || is_weights(&entry.path);
        if !is_needed || !is_safe_segment(&entry.path) {
            continue;
        }

        let checksum = match entry.lfs {
            Some(large_file) => Checksum::Sha256(large_file.oid),
            None => Checksum::GitBlob(entry.oid),
        };
        files.push(RemoteFile {
            name: entry.path,
            size: entry.size,
            checksum,
        });
    }

    if !files.iter().any(|file| is_weights(&file.name)) {
        return Err("the repository has no `model.safetensors`".into());
    }
    if !files.iter().any(|file| file.name == CONFIG) {
        return Err(format!("the repository has no `{CONFIG}`").into());
    }

    files.sort_by_key(|file| (file.name != CONFIG, is_weights(&file.name)));
    Ok(files)
}

/// Returns whether a text is safe as one segment of a path or a URL.
pub(super) fn is_safe_segment(segment: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    !segment.is_empty() && !segment.starts_with('.') && segment.chars().all(is_allowed)
}

/// Describes a status that is not a success.
pub(super) fn describe_status(status: StatusCode) -> String {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => format!(
            "the hub answered {status}; check the name, and set HF_TOKEN if the repository is \
             private or gated"
        ),
        _ => format!("the hub answered {status}"),
    }
}

/// Describes a transport error. It names only the host, since a signed URL is a credential.
pub(super) fn describe_connection_error(error: reqwest::Error) -> String {
    let host = error
        .url()
        .and_then(Url::host_str)
        .unwrap_or("the hub")
        .to_owned();
    let cause = http::describe_error(error);
    format!("the connection to {host} failed: {cause}")
}
