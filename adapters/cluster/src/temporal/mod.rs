//! Temporal as the dispatcher: each run that needs a driver is a workflow there, under the run's
//! id.

mod workflow;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use stipule_engine::RunId;
use stipule_engine::dispatch::{DispatchError, Dispatcher, LocalFuture, Reason, RunWorker};
use stipule_redaction::Redactor;
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::IntoRequest;
use temporalio_client::{
    Client, ClientOptions, ClientTlsOptions, ConnectionOptions, TlsOptions, WorkflowStartOptions,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::DescribeNamespaceRequest;
use temporalio_sdk::runtime::PollerBehavior;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::sync::OnceCell;
use url::Url;

use self::workflow::{Drivers, HEARTBEAT_INTERVAL, Run};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a worker that has gone can hold up the next step of a workflow.
const TASK_TIMEOUT: Duration = Duration::from_secs(4);
/// A paused worker's open polls still take tasks, and each must time out before another worker gets
/// it.
const OPEN_POLLS: usize = 1;

#[derive(Clone, Debug)]
pub struct TemporalSettings {
    /// `HOST:PORT`.
    pub address: String,
    pub namespace: String,
    pub task_queue: String,
    pub tls: Option<Tls>,
}

/// Without an authority, the system's are trusted.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub authority: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub server_name: Option<String>,
}

pub struct Temporal {
    settings: TemporalSettings,
    api_key: Option<String>,
    redactor: Redactor,
    client: OnceCell<Client>,
}

impl Temporal {
    /// It connects when it is first used.
    pub fn new(settings: TemporalSettings, api_key: Option<String>) -> Self {
        let redactor = Redactor::default();
        if let Some(key) = &api_key {
            redactor.add(key);
        }
        Self {
            settings,
            api_key,
            redactor,
            client: OnceCell::new(),
        }
    }

    async fn client(&self) -> Result<&Client, DispatchError> {
        let connect = async || match tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await {
            Ok(connected) => connected.map_err(|error| self.fault(&*error)),
            Err(_) => Err(self.fault(&*Box::<dyn std::error::Error>::from("it does not answer"))),
        };
        self.client.get_or_try_init(connect).await
    }

    async fn connect(&self) -> Result<Client, Box<dyn std::error::Error + Send + Sync>> {
        let TemporalSettings {
            address,
            namespace,
            tls,
            ..
        } = &self.settings;
        let target = Url::parse(&format!(
            "{}://{address}",
            if tls.is_some() { "https" } else { "http" }
        ))?;
        let connection = ConnectionOptions::new(target)
            .identity(format!("stipule-{}", std::process::id()))
            .maybe_tls_options(tls.as_ref().map(Tls::options).transpose()?)
            .maybe_api_key(self.api_key.clone())
            .dns_load_balancing(None)
            .build();
        let client = Client::connect(connection, ClientOptions::new(namespace).build()).await?;
        let described = DescribeNamespaceRequest {
            namespace: namespace.clone(),
            ..Default::default()
        };
        client
            .connection()
            .clone()
            .describe_namespace(described.into_request())
            .await?;
        Ok(client)
    }

    fn fault(&self, error: &(dyn std::error::Error + 'static)) -> DispatchError {
        let cause = std::iter::successors(Some(error), |&error| error.source())
            .last()
            .unwrap_or(error);
        let why = cause
            .downcast_ref::<temporalio_client::tonic::Status>()
            .map_or_else(|| cause.to_string(), |it| it.message().to_owned());
        let why = if why.contains("hyper::Error") {
            "what answers there is not Temporal, or wants other `tls` settings".to_owned()
        } else {
            why
        };
        let why = self.redactor.redact(&why);
        let (address, why) = (&self.settings.address, why.trim_end_matches('.'));
        DispatchError(format!(
            "cannot use Temporal at {address}: {why}; check `engine.temporal` in `stipule.yaml`, and that the server runs"
        ))
    }
}

impl Tls {
    fn options(&self) -> Result<TlsOptions, String> {
        let read = |file: &Path| {
            std::fs::read(file)
                .map_err(|error| format!("cannot read `{}`: {error}", file.display()))
        };
        let identity = |(certificate, key): &(PathBuf, PathBuf)| {
            Ok::<_, String>(
                ClientTlsOptions::builder()
                    .client_cert(read(certificate)?)
                    .client_private_key(read(key)?)
                    .build(),
            )
        };
        Ok(TlsOptions::builder()
            .maybe_server_root_ca_cert(self.authority.as_deref().map(read).transpose()?)
            .maybe_client_tls_options(self.identity.as_ref().map(identity).transpose()?)
            .maybe_domain(self.server_name.clone())
            .build())
    }
}

#[async_trait]
impl Dispatcher for Temporal {
    async fn reach(&self) -> Result<String, DispatchError> {
        let TemporalSettings {
            address,
            namespace,
            task_queue,
            ..
        } = &self.settings;
        self.client()
            .await
            .map(|_| format!("Temporal at {address}, in the namespace `{namespace}` and the task queue `{task_queue}`"))
    }

    async fn dispatch(&self, run: &RunId, reason: Reason) -> Result<(), DispatchError> {
        let options =
            WorkflowStartOptions::new(self.settings.task_queue.clone(), format!("stipule-{run}"));
        let (client, options) = (
            self.client().await?,
            options.task_timeout(TASK_TIMEOUT).build(),
        );
        let started = match reason {
            Reason::New => {
                client
                    .start_workflow(Run::run, run.0.clone(), options)
                    .await
            }
            Reason::Changed => {
                client
                    .signal_with_start_workflow(Run::run, run.0.clone(), Run::wake, (), options)
                    .await
            }
        };
        match started {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(error) => Err(self.fault(&error)),
        }
    }

    fn work<'a>(
        &'a self,
        shift: Arc<dyn RunWorker>,
        most_runs: usize,
        closing: LocalFuture<'a, ()>,
    ) -> LocalFuture<'a, Result<(), DispatchError>> {
        Box::pin(async move {
            let slots = FixedSizeSlotSupplier::new;
            let tuner = TunerHolder::builder()
                .activity_task_slot_supplier(slots(most_runs))
                .workflow_task_slot_supplier(slots(100))
                .local_activity_task_slot_supplier(slots(1))
                .nexus_task_slot_supplier(slots(1));
            let options = WorkerOptions::new(self.settings.task_queue.clone())
                .register_activities(Drivers(shift))
                .register_workflow::<Run>()
                .map_err(|error| self.fault(&error))?
                .tuner(tuner.build())
                .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(OPEN_POLLS))
                .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(2 * OPEN_POLLS))
                .nonsticky_to_sticky_poll_ratio(0.5)
                .sticky_queue_schedule_to_start_timeout(TASK_TIMEOUT / 2)
                .max_heartbeat_throttle_interval(HEARTBEAT_INTERVAL);
            let runtime = Runtime::from_current_tokio(Default::default())
                .map_err(|error| self.fault(&error))?;
            let mut worker = Worker::new(&runtime, self.client().await?.clone(), options.build())
                .map_err(|error| self.fault(&error))?;
            let stop_polling = worker.shutdown_handle();
            let close = async {
                closing.await;
                stop_polling();
                std::future::pending().await
            };
            tokio::select! {
                ended = worker.run() => ended.map_err(|error| self.fault(&error)),
                never = close => never,
            }
        })
    }
}
