//! `store` and `engine`: where runs are kept, and who drives them.

use std::path::{Path, PathBuf};

use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Diagnostic, Report};

use super::secrets::{concealed, variable_name};
use super::variables::Variables;
use crate::{Error, Project, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct BackendConfig {
    /// The environment variable with the address of PostgreSQL.
    pub postgres: Option<String>,
    pub temporal: Option<TemporalConfig>,
}

#[derive(Clone, Debug)]
#[cfg_attr(
    not(feature = "cluster"),
    expect(
        dead_code,
        reason = "it is read in every build, so that a project checks alike"
    )
)]
pub(crate) struct TemporalConfig {
    pub address: String,
    pub namespace: String,
    pub task_queue: String,
    pub key_variable: Option<String>,
    pub tls: Option<TlsConfig>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(
    not(feature = "cluster"),
    expect(
        dead_code,
        reason = "it is read in every build, so that a project checks alike"
    )
)]
pub(crate) struct TlsConfig {
    pub authority: Option<PathBuf>,
    pub identity: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<String>,
}

impl Project {
    /// It reads only these two keys, so that a mistake elsewhere does not hide the history or stand
    /// in a rollback's way.
    pub(crate) fn backend_config(&self) -> Result<BackendConfig> {
        let Some(path) = &self.config_file else {
            return Ok(BackendConfig::default());
        };
        // Taking SQLite for a file that cannot be read would start a second history.
        let source = self.files.open(path, None)?;
        if !["postgres", "temporal"]
            .iter()
            .any(|word| source.text().contains(word))
        {
            return Ok(BackendConfig::default());
        }
        let (document, report) = (
            stipule_contracts::yaml::parse(&source).map_err(concealed)?,
            Report::default(),
        );
        let variables = Variables::of(&document, &Report::default());
        let read = |fields: &mut Fields<'_>| {
            let config = BackendConfig::read(fields, &variables, self.root());
            // A mistyped key may be one of these two.
            if config.postgres.is_none() {
                super::OTHER_KEYS.iter().for_each(|key| _ = fields.get(key));
            } else {
                fields.allow_all::<()>();
            }
            Some(config)
        };
        report
            .if_clean(|| Fields::read(&document, "`stipule.yaml`", &report, read))
            .ok_or_else(|| Error::Files(report.finish().into_iter().map(concealed).collect()))
    }
}

impl BackendConfig {
    pub(super) fn read(fields: &mut Fields<'_>, variables: &Variables, root: &Path) -> Self {
        let report = fields.report();
        let mut inner = |outer: &'static str, key: &'static str| {
            let node = report.keep(variables.fill(fields.get(outer)?))?;
            Fields::read(&node, &format!("`{outer}`"), report, |fields| {
                fields.require(key).cloned()
            })
        };
        let (store, engine) = (inner("store", "postgres"), inner("engine", "temporal"));
        let url = |fields: &mut Fields<'_>| {
            fields.required("url_env", |node| {
                variable_name(node, "url_env", "DATABASE_URL")
            })
        };
        let postgres = store.and_then(|node| Fields::read(&node, "`postgres`", report, url));
        if let Some(engine) = engine.as_ref().filter(|_| fields.get("store").is_none()) {
            let alone = engine.invalid("Temporal's workers need a store that they can share");
            report.add(alone.help("add `store: {postgres: {url_env: DATABASE_URL}}`"));
        }
        let temporal = engine.and_then(|node| {
            Fields::read(&node, "`temporal`", report, |fields| temporal(fields, root))
        });
        Self { postgres, temporal }
    }

    pub(crate) fn secret_variables(&self) -> impl Iterator<Item = &String> {
        self.postgres
            .iter()
            .chain(self.temporal.iter().flat_map(|it| &it.key_variable))
    }
}

fn temporal(fields: &mut Fields<'_>, root: &Path) -> Option<TemporalConfig> {
    let key_variable = fields.optional("api_key_env", |node| {
        variable_name(node, "api_key_env", "TEMPORAL_API_KEY")
    });
    let tls = match fields.get("tls") {
        Some(node) if node.map().is_ok() => {
            Fields::read(node, "`tls`", fields.report(), |fields| {
                Some(tls(fields, root))
            })
        }
        // A key is not sent in the clear unless that is asked for.
        node => node
            .and_then(|node| fields.report().keep(node.boolean()))
            .unwrap_or(key_variable.is_some())
            .then(TlsConfig::default),
    };
    Some(TemporalConfig {
        namespace: fields
            .optional("namespace", Node::string)
            .unwrap_or_else(|| "default".to_owned()),
        task_queue: fields
            .optional("task_queue", Node::string)
            .unwrap_or_else(|| "stipule".to_owned()),
        address: fields.required("address", address)?,
        key_variable,
        tls,
    })
}

fn address(node: &Node) -> Result<String, Diagnostic> {
    let text = node.text()?.trim();
    match text.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains(['/', '@']) && port.parse::<u16>().is_ok() =>
        {
            Ok(text.to_owned())
        }
        _ => Err(node
            .invalid("an address is `HOST:PORT`, such as `127.0.0.1:7233`")
            .help("for TLS, add `tls: true`")),
    }
}

fn tls(fields: &mut Fields<'_>, root: &Path) -> TlsConfig {
    let [authority, certificate, key] = ["ca", "cert", "key"].map(|key| {
        fields
            .optional(key, Node::string)
            .map(|file| root.join(file))
    });
    if certificate.is_some() != key.is_some() {
        fields
            .report()
            .add(fields.node().invalid("`cert` and `key` go together"));
    }
    TlsConfig {
        authority,
        identity: certificate.zip(key),
        server_name: fields.optional("server_name", Node::string),
    }
}
