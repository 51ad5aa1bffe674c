//! Checking the files, the store, the adapters and the trace collector. No capability is called.

use std::time::Duration;

use futures_util::future::{join_all, join3};
use stipule_engine::Usage;
use stipule_engine::gateway::GatewayError;
use stipule_sqlite::RESTORE_ADVICE;
use stipule_telemetry::Telemetry;
use stipule_workspace::{Error, ErrorKind, Result, STATE_FOLDER, VersionChoice, Workspace};

use super::live::try_model;
use super::report::{Checkup, Finding};
use super::webhooks;
use crate::blocking::blocking;
use crate::evals::harness::HarnessFactory;
use crate::planner::Planner;

/// An MCP server may have to install itself before it answers.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// The operations of `stipule doctor`.
pub struct Doctor {
    pub(crate) planner: Planner,
    pub(crate) harnesses: HarnessFactory,
}

impl Doctor {
    /// Runs every check that spends no token.
    pub async fn check(&self) -> Checkup {
        let workspace = self.planner.loader.load_partly().await;
        Checkup::new(self.free_checks(workspace.as_ref()).await, None)
    }

    /// Runs those checks, and then spends a few tokens on each model.
    pub async fn check_live(&self) -> Checkup {
        let workspace = self.planner.loader.load_partly().await;
        let mut findings = self.free_checks(workspace.as_ref()).await;
        let Some(workspace) = workspace else {
            return Checkup::new(findings, None);
        };

        let models = workspace.settings().models.keys();
        let trials = models.map(|name| try_model(&self.harnesses, &workspace, name));
        let mut total = Usage::default();
        for trial in join_all(trials).await {
            findings.extend(trial.findings);
            total.add(&trial.usage);
        }
        Checkup::new(findings, Some(total))
    }

    async fn free_checks(&self, workspace: Option<&Workspace>) -> Vec<Finding> {
        let mut findings = vec![
            Finding::new("files", "", self.check_files().await),
            self.check_store().await,
        ];
        if let Ok(Some(dispatcher)) = self.planner.backend.dispatcher().await {
            let reached = dispatcher.check_connection().await.map_err(Error::from);
            findings.push(Finding::new("engine", "temporal", reached));
        }
        if let Some(workspace) = workspace {
            findings.extend(self.check_adapters(workspace).await);
            findings.extend(webhooks::check_secrets(workspace));
        }
        if let Some(result) = blocking(check_telemetry).await.transpose() {
            findings.push(Finding::new("telemetry", "", result));
        }
        findings
    }

    async fn check_files(&self) -> Result<String> {
        let diagnostics = match self.planner.check(&[], &VersionChoice::default()).await {
            Ok(report) => report.diagnostics,
            // An error in `stipule.yaml` also keeps the store from being opened.
            Err(error) if error.kind() == ErrorKind::InvalidProject => error.diagnostics().to_vec(),
            Err(error) => {
                return Err(Error::failed(format!("they cannot be checked: {error}"))
                    .with_help("fix the store first"));
            }
        };

        match diagnostics.iter().find(|found| found.is_error()) {
            Some(first) => Err(
                Error::failed(format!("{}: {}", first.span, first.summary()))
                    .with_help("run `stipule check` to see every error"),
            ),
            None => Ok("they have no errors".to_owned()),
        }
    }

    async fn check_store(&self) -> Finding {
        let config = match self.planner.backend.config().await {
            Err(error) if error.kind() == ErrorKind::InvalidProject => {
                let error =
                    Error::failed("it cannot be checked, because `stipule.yaml` has errors")
                        .with_help("fix `stipule.yaml` first");
                return Finding::new("store", "", Err(error));
            }
            config => config,
        };
        if config.is_ok_and(|config| config.postgres_variable.is_some()) {
            return Finding::new("store", "postgres", self.store_health().await);
        }

        let result = self.store_health().await.map_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                return error.with_help(
                    "check that you have permission to write to the folder, and that the disk has \
                     free space",
                );
            }
            separate_advice(error.message(), RESTORE_ADVICE)
        });
        Finding::new("store", STATE_FOLDER, result)
    }

    async fn store_health(&self) -> Result<String> {
        if let Some(store) = self.planner.backend.existing_store().await? {
            return Ok(store.check_health().await?.to_string());
        }

        let dir = self.planner.loader.dir().clone();
        blocking(move || {
            // The project may be read-only, with a volume in the store's place.
            let state_folder = dir.state_folder();
            let folder = if state_folder.is_dir() {
                &state_folder
            } else {
                dir.root()
            };
            match tempfile::tempfile_in(folder) {
                Ok(_) => Ok("the first run will create it".to_owned()),
                Err(error) => Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("it cannot be created: {error}"),
                )),
            }
        })
        .await
    }

    /// Probes every model, MCP server and capability, all at once.
    async fn check_adapters(&self, workspace: &Workspace) -> Vec<Finding> {
        let adapters = self.harnesses.adapters.clone();
        let workspace = workspace.clone();
        let Ok(inventory) = blocking(move || Ok(adapters.inventory(&workspace))).await else {
            return Vec::new();
        };

        let models = inventory.models.into_iter().map(|(name, gateway)| {
            probe("model", name, async move {
                gateway?.probe().await.map_err(model_error)
            })
        });
        let servers = inventory.mcp_servers.into_iter().map(|(name, server)| {
            probe("mcp_server", name, async move {
                let help = "check its `command` or `url` under `mcp_servers`";
                server?
                    .probe()
                    .await
                    .map_err(|error| probe_error(error).with_help(help))
            })
        });
        let capabilities = inventory.capabilities.into_iter().map(|(name, adapter)| {
            probe("capability", name, async move {
                let adapter = adapter?;
                let advice = adapter.probe_advice().map(str::to_owned);
                let result = adapter.probe().await;
                result.map_err(|error| probe_error(error).with_optional_help(advice))
            })
        });

        let (mut findings, servers, capabilities) =
            join3(join_all(models), join_all(servers), join_all(capabilities)).await;
        findings.extend(servers);
        findings.extend(capabilities);
        findings
    }
}

async fn probe(
    kind: &'static str,
    name: String,
    probe: impl Future<Output = Result<String>>,
) -> Finding {
    let result = match tokio::time::timeout(PROBE_TIMEOUT, probe).await {
        Ok(result) => result,
        Err(_) => Err(
            Error::failed(format!("it did not answer within {PROBE_TIMEOUT:?}"))
                .with_help("check its address or command, and the network"),
        ),
    };
    Finding::new(kind, &name, result)
}

fn probe_error(error: impl ToString) -> Error {
    Error::failed(error.to_string())
}

fn model_error(error: GatewayError) -> Error {
    match &error.advice {
        Some(advice) => separate_advice(&error.message, advice),
        None => probe_error(error),
    }
}

/// Makes `advice` the error's help if the message ends with it, so that it is shown only once.
fn separate_advice(message: &str, advice: &str) -> Error {
    match message.strip_suffix(&format!("; {advice}")) {
        Some(cause) => Error::failed(cause).with_help(advice),
        None => Error::failed(message),
    }
}

/// Sends a span to the collector. Returns nothing if the environment names none.
fn check_telemetry() -> Result<Option<String>> {
    let failed = |cause: String| {
        Error::failed(cause).with_help(
            "check that the collector is running, and check `OTEL_EXPORTER_OTLP_ENDPOINT`, \
             `…_HEADERS` and `…_PROTOCOL`",
        )
    };
    let Some(telemetry) = Telemetry::from_environment().map_err(failed)? else {
        return Ok(None);
    };

    let message = match telemetry.probe().map_err(failed)? {
        0 => "the collector was not tested, because the sampler dropped the test span",
        _ => "the collector accepted a test span",
    };
    Ok(Some(message.to_owned()))
}
