//! Finding out whether all that a project depends on is there. No capability is called.

mod live;

use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join_all};
use serde::Serialize;
use stipule_contracts::Report;
use stipule_engine::Usage;
use stipule_engine::store::StoreError;
use stipule_telemetry::Telemetry;

use crate::config::Config;
use crate::wiring::{self, Adapters};
use crate::{Error, Project, Result, STATE_FOLDER, VersionChoice};

/// An MCP server may have to install itself first.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize)]
pub struct Checkup {
    pub ok: bool,
    pub checks: Vec<Finding>,
    /// What the models were asked for, if they were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// `files`, `store`, `engine`, `model`, `structured_output`, `tools`, `mcp_server`,
    /// `capability` or `telemetry`.
    pub kind: &'static str,
    pub name: String,
    pub ok: bool,
    pub message: String,
    pub fix: Option<String>,
}

impl Finding {
    fn of(kind: &'static str, name: &str, found: Result<String>) -> Self {
        let (ok, message, fix) = match found {
            Ok(message) => (true, message, None),
            Err(Error::Usage {
                message,
                help: Some(fix),
            }) => (false, message, Some(fix)),
            // Errors say what happened, and after a semicolon what to do.
            Err(error) => match error.to_string().rsplit_once("; ") {
                Some((message, fix)) => (false, message.to_owned(), Some(fix.to_owned())),
                None => (
                    false,
                    error.to_string(),
                    Some(format!("check `{name}` in `stipule.yaml`")),
                ),
            },
        };
        Self {
            kind,
            name: name.to_owned(),
            ok,
            message,
            fix,
        }
    }
}

impl Project {
    /// Spends no token.
    pub async fn checkup(&self) -> Checkup {
        let mut checks = vec![Finding::of("files", "", self.examine_files().await)];
        let is_shared = self
            .backend_config()
            .is_ok_and(|backend| backend.postgres.is_some());
        checks.push(match is_shared {
            true => Finding::of(
                "store",
                "postgres",
                async { Ok(self.store()?.examine().await?) }.await,
            ),
            false => Finding::of("store", STATE_FOLDER, self.examine_store().await),
        });
        if let Ok(Some(dispatcher)) = self.dispatcher() {
            checks.push(Finding::of(
                "engine",
                "temporal",
                dispatcher.reach().await.map_err(Error::from),
            ));
        }
        if let Some(config) = self.config(&Report::default()) {
            checks.extend(self.examine_adapters(&config).await);
        }
        checks.extend(
            examine_telemetry()
                .transpose()
                .map(|found| Finding::of("telemetry", "", found)),
        );
        Checkup {
            ok: checks.iter().all(|finding| finding.ok),
            checks,
            usage: None,
        }
    }

    async fn examine_files(&self) -> Result<String> {
        let findings = self.check(&[], &VersionChoice::default()).await;
        let findings = findings.map_err(|error| {
            Error::usage(format!("they cannot be checked: {error}")).help("mend the store first")
        })?;
        match findings.diagnostics.iter().find(|found| found.is_error()) {
            Some(first) => Err(Error::usage(format!("{}: {}", first.span, first.summary()))
                .help("`stipule check` shows every mistake")),
            None => Ok("they have no mistakes".to_owned()),
        }
    }

    async fn examine_store(&self) -> Result<String> {
        // The project may be read-only, with a volume in the store's place.
        let state = self.root().join(STATE_FOLDER);
        let folder = if state.is_dir() { &state } else { self.root() };

        let examined = async {
            match self.existing_store()? {
                Some(store) => Ok(store.examine().await?),
                None => tempfile::tempfile_in(folder)
                    .map(|_| "the first run will make it".to_owned())
                    .map_err(|error| {
                        StoreError::Unavailable(format!("it cannot be made: {error}")).into()
                    }),
            }
        };
        examined.await.map_err(|error| match error {
            Error::Store(StoreError::Unavailable(why)) => Error::usage(why)
                .help("check that the folder is yours to write to, and that the disk has room"),
            other => other,
        })
    }

    async fn examine_adapters(&self, config: &Config) -> Vec<Finding> {
        let adapters = &Adapters::new(config);
        let mut probes: Vec<(_, &String, LocalBoxFuture<'_, Result<String>>)> = Vec::new();
        for (name, model) in &config.models {
            let probe = async move {
                self.model(name, model, adapters)?
                    .gateway
                    .probe()
                    .await
                    .map_err(reported)
            };
            probes.push(("model", name, Box::pin(probe)));
        }
        for (name, server) in &config.servers {
            let probe = async move {
                wiring::require_variables(name, &server.written, config)?;
                let probed = adapters.server(name)?.probe().await;
                probed.map_err(|error| {
                    reported(error).help("check its `command` or `url` under `mcp_servers`")
                })
            };
            probes.push(("mcp_server", name, Box::pin(probe)));
        }
        for (name, capability) in &config.capabilities {
            let probe = async move {
                self.capability(capability, adapters)?
                    .adapter
                    .probe()
                    .await
                    .map_err(reported)
            };
            probes.push(("capability", name, Box::pin(probe)));
        }
        let late = |_| {
            Err(
                Error::usage(format!("it did not answer within {PATIENCE:?}"))
                    .help("check its address or command, and the network"),
            )
        };
        let findings = probes.into_iter().map(async |(kind, name, probe)| {
            Finding::of(
                kind,
                name,
                tokio::time::timeout(PATIENCE, probe)
                    .await
                    .unwrap_or_else(late),
            )
        });
        join_all(findings).await
    }
}

fn reported(error: impl ToString) -> Error {
    Error::usage(error.to_string())
}

fn examine_telemetry() -> Result<Option<String>> {
    let probed = Telemetry::from_environment()
        .and_then(|telemetry| telemetry.map(|it| it.probe()).transpose());
    let probed = probed.map_err(|why| {
        Error::usage(why)
            .help("check that the collector runs, and `OTEL_EXPORTER_OTLP_ENDPOINT`, `…_HEADERS` and `…_PROTOCOL`")
    })?;
    Ok(probed.map(|sent| {
        if sent > 0 {
            "the collector has taken a span"
        } else {
            "the sampler let no span through to try it with"
        }
        .to_owned()
    }))
}
