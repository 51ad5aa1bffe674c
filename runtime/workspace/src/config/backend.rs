//! Reading `store` and `engine`, which say where runs are kept and who drives them.

use std::path::{Path, PathBuf};

use stipule_source::yaml::{self, Fields, Node};
use stipule_source::{Diagnostic, Report};

use super::secrets::{conceal_secrets, read_variable_name};
use super::variables::{Variables, from_environment};
use crate::env_file;
use crate::error::{Error, Result};
use crate::project_dir::ProjectDir;

/// The top-level keys of `stipule.yaml` other than `store` and `engine`.
const OTHER_KEYS: [&str; 15] = [
    "format",
    "vars",
    "skill_paths",
    "models",
    "skills",
    "mcp_servers",
    "capabilities",
    "policy",
    "features",
    "specializations",
    "server",
    "catalog_tokens",
    "chat",
    "triggers",
    "notify",
];

/// Where a project's runs are kept, and who drives them. The default is SQLite and this process.
#[derive(Clone, Debug, Default)]
pub struct BackendConfig {
    /// The environment variable with the URL of PostgreSQL.
    pub postgres_variable: Option<String>,
    /// How to reach Temporal, if its workers drive the runs.
    pub temporal: Option<TemporalConfig>,
}

/// How to reach Temporal.
#[derive(Clone, Debug)]
pub struct TemporalConfig {
    /// The server's `HOST:PORT`.
    pub address: String,
    /// The Temporal namespace.
    pub namespace: String,
    /// The task queue that the project's workers poll.
    pub task_queue: String,
    /// The environment variable with the API key.
    pub key_variable: Option<String>,
    /// The TLS settings. Without them, the connection is not encrypted.
    pub tls: Option<TlsConfig>,
}

/// The TLS settings of the connection to Temporal.
#[derive(Clone, Debug, Default)]
pub struct TlsConfig {
    /// The file with the certificate authority to trust.
    pub authority: Option<PathBuf>,
    /// The files with the client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name to expect in the server's certificate.
    pub server_name: Option<String>,
}

impl BackendConfig {
    /// Reads only `store` and `engine`, so that a mistake elsewhere in the file does not hide the
    /// history or block a rollback.
    pub fn load(dir: &ProjectDir) -> Result<Self> {
        let Some(path) = dir.config_file() else {
            return Ok(Self::default());
        };

        // Falling back to SQLite for a file that cannot be read would start a second history.
        let source = dir.files().open(path, None)?;
        if !source.text().contains("postgres") && !source.text().contains("temporal") {
            return Ok(Self::default());
        }

        let document = yaml::parse(&source).map_err(conceal_secrets)?;
        let variables = Variables::resolve(&document, &Report::default());
        let report = Report::default();
        let config = report.if_clean(|| {
            Fields::read(&document, "`stipule.yaml`", &report, |fields| {
                let config = Self::read(fields, &variables, dir.root());
                config.accept_other_keys(fields);
                Some(config)
            })
        });

        config.ok_or_else(|| {
            let diagnostics = report.finish().into_iter().map(conceal_secrets);
            Error::invalid_project(diagnostics.collect())
        })
    }

    /// Returns the URL of PostgreSQL, if the project uses it. Fails if its variable is not set.
    pub fn postgres_url(&self) -> Result<Option<String>> {
        read_secret("the PostgreSQL URL", self.postgres_variable.as_deref())
    }

    pub(super) fn read(fields: &mut Fields<'_>, variables: &Variables, root: &Path) -> Self {
        let report = fields.report();
        let postgres = read_nested(fields, "store", "postgres", variables);
        let temporal = read_nested(fields, "engine", "temporal", variables);

        let mut config = Self::default();
        if let Some(postgres) = postgres {
            config.postgres_variable = Fields::read(&postgres, "`postgres`", report, |fields| {
                fields.required("url_env", |node| {
                    read_variable_name(node, "url_env", "DATABASE_URL")
                })
            });
        }
        if let Some(temporal) = temporal {
            if fields.get("store").is_none() {
                let error = temporal.invalid("Temporal workers need a shared store");
                report.add(error.help("add `store: {postgres: {url_env: DATABASE_URL}}`"));
            }
            config.temporal = Fields::read(&temporal, "`temporal`", report, |fields| {
                read_temporal(fields, root)
            });
        }
        config
    }

    /// Returns the environment variables whose values are secrets.
    pub(crate) fn secret_variables(&self) -> Vec<&str> {
        let mut variables = Vec::new();
        variables.extend(self.postgres_variable.as_deref());
        if let Some(temporal) = &self.temporal {
            variables.extend(temporal.key_variable.as_deref());
        }
        variables
    }

    /// Without a `store`, an unknown key stays an error, since it may be a mistyped `store`.
    fn accept_other_keys(&self, fields: &mut Fields<'_>) {
        if self.postgres_variable.is_some() {
            fields.give_up::<()>();
            return;
        }
        for key in OTHER_KEYS {
            fields.get(key);
        }
    }
}

impl TemporalConfig {
    /// Returns the API key, if the settings name one. Fails if its variable is not set.
    pub fn api_key(&self) -> Result<Option<String>> {
        read_secret("the Temporal API key", self.key_variable.as_deref())
    }
}

fn read_secret(what: &str, variable: Option<&str>) -> Result<Option<String>> {
    let Some(variable) = variable else {
        return Ok(None);
    };
    let Some(secret) = from_environment(variable) else {
        let message =
            format!("{what} is read from the environment variable `{variable}`, which is not set");
        return Err(Error::not_configured(message).with_help(env_file::how_to_set(variable)));
    };
    Ok(Some(secret))
}

/// Returns the value at `outer.inner`, with its variables filled in.
fn read_nested(
    fields: &mut Fields<'_>,
    outer: &'static str,
    inner: &'static str,
    variables: &Variables,
) -> Option<Node> {
    let report = fields.report();
    let section = report.keep(variables.fill(fields.get(outer)?))?;
    Fields::read(&section, &format!("`{outer}`"), report, |fields| {
        fields.require(inner).cloned()
    })
}

fn read_temporal(fields: &mut Fields<'_>, root: &Path) -> Option<TemporalConfig> {
    let key_variable = fields.optional("api_key_env", |node| {
        read_variable_name(node, "api_key_env", "TEMPORAL_API_KEY")
    });

    // A key is not sent in the clear unless the settings ask for that.
    let tls_by_default = key_variable.is_some();
    let tls = read_tls(fields, root, tls_by_default);

    let namespace = fields.optional("namespace", Node::string);
    let task_queue = fields.optional("task_queue", Node::string);
    Some(TemporalConfig {
        address: fields.required("address", read_address)?,
        namespace: namespace.unwrap_or_else(|| "default".to_owned()),
        task_queue: task_queue.unwrap_or_else(|| "stipule".to_owned()),
        key_variable,
        tls,
    })
}

fn read_address(node: &Node) -> Result<String, Diagnostic> {
    let address = node.text()?.trim();
    if let Some((host, port)) = address.rsplit_once(':')
        && !host.is_empty()
        && !host.contains(['/', '@'])
        && port.parse::<u16>().is_ok()
    {
        return Ok(address.to_owned());
    }

    let error = node.invalid("the address must be `HOST:PORT`, such as `127.0.0.1:7233`");
    Err(error.help("for TLS, add `tls: true`"))
}

/// Reads `tls`, which is a boolean or a map of files.
fn read_tls(fields: &mut Fields<'_>, root: &Path, by_default: bool) -> Option<TlsConfig> {
    let report = fields.report();
    let is_enabled = match fields.get("tls") {
        Some(node) if node.map().is_ok() => {
            return Fields::read(node, "`tls`", report, |fields| {
                Some(read_tls_files(fields, root))
            });
        }
        Some(node) => report.keep(node.boolean()).unwrap_or(by_default),
        None => by_default,
    };
    is_enabled.then(TlsConfig::default)
}

fn read_tls_files(fields: &mut Fields<'_>, root: &Path) -> TlsConfig {
    let read_path = |node: &Node| Ok(root.join(node.string()?));
    let authority = fields.optional("ca", read_path);
    let certificate = fields.optional("cert", read_path);
    let key = fields.optional("key", read_path);

    if certificate.is_some() != key.is_some() {
        let error = fields
            .node()
            .invalid("`cert` and `key` must be set together");
        fields.report().add(error);
    }
    TlsConfig {
        authority,
        identity: certificate.zip(key),
        server_name: fields.optional("server_name", Node::string),
    }
}
