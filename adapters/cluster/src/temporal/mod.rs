//! Temporal as the dispatcher: each run that needs a driver is a workflow there, under the run's
//! id.

mod workflow;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stipule_engine::RunId;
use stipule_engine::dispatch::{DispatchError, Dispatcher, LocalFuture, Reason, RunWorker};
use stipule_support::Redactor;
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::grpc::WorkflowService;
use temporalio_client::tonic::{self, IntoRequest};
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
const MAX_WORKFLOW_TASKS: usize = 100;

/// Where Temporal is, and how to connect to it.
#[derive(Clone, Debug)]
pub struct TemporalSettings {
    /// The server's address, as `HOST:PORT`.
    pub address: String,
    /// The namespace that holds the workflows.
    pub namespace: String,
    /// The task queue that the workers poll.
    pub task_queue: String,
    /// The settings for TLS. Without them, the connection is not encrypted.
    pub tls: Option<Tls>,
}

/// How to encrypt the connection to Temporal.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// The certificate of the server's authority. Without it, the system's are trusted.
    pub authority: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// The name that the server's certificate must have, if that is not the address's.
    pub server_name: Option<String>,
}

/// A dispatcher that places runs through a Temporal server.
pub struct Temporal {
    settings: TemporalSettings,
    api_key: Option<String>,
    redactor: Redactor,
    client: OnceCell<Client>,
}

impl Temporal {
    /// Makes a dispatcher that connects when it is first used.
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
        self.client.get_or_try_init(|| self.connect_in_time()).await
    }

    async fn connect_in_time(&self) -> Result<Client, DispatchError> {
        let Ok(connected) = tokio::time::timeout(CONNECT_TIMEOUT, self.connect()).await else {
            return Err(self.unusable("it does not answer"));
        };
        connected.map_err(|error| self.explain(&*error))
    }

    /// Connects, and checks that the namespace exists.
    async fn connect(&self) -> Result<Client, Box<dyn Error + Send + Sync>> {
        let settings = &self.settings;
        let scheme = match settings.tls {
            Some(_) => "https",
            None => "http",
        };
        let target = Url::parse(&format!("{scheme}://{}", settings.address))?;
        let tls = settings.tls.as_ref().map(Tls::options).transpose()?;

        let connection = ConnectionOptions::new(target)
            .identity(format!("stipule-{}", std::process::id()))
            .maybe_tls_options(tls)
            .maybe_api_key(self.api_key.clone())
            .dns_load_balancing(None)
            .build();
        let options = ClientOptions::new(&settings.namespace).build();
        let client = Client::connect(connection, options).await?;

        let request = DescribeNamespaceRequest {
            namespace: settings.namespace.clone(),
            ..Default::default()
        };
        let mut service = client.connection().clone();
        service.describe_namespace(request.into_request()).await?;
        tracing::debug!(address = settings.address, "connected to Temporal");
        Ok(client)
    }

    /// Returns an error that gives the root cause of `error`.
    fn explain(&self, error: &(dyn Error + 'static)) -> DispatchError {
        let mut root = error;
        while let Some(source) = root.source() {
            root = source;
        }
        let cause = match root.downcast_ref::<tonic::Status>() {
            Some(status) => status.message().to_owned(),
            None => root.to_string(),
        };

        // The client library prints this error into a status message, and drops its type.
        if cause.contains("hyper::Error") {
            return self.unusable(
                "the server at that address is not Temporal, or needs different `tls` settings",
            );
        }
        self.unusable(&cause)
    }

    fn unusable(&self, cause: &str) -> DispatchError {
        let address = &self.settings.address;
        let cause = self.redactor.redact(cause);
        let cause = cause.trim_end_matches('.');
        DispatchError(format!(
            "cannot use Temporal at {address}: {cause}; check `engine.temporal` in `stipule.yaml`, \
             and that the server is running"
        ))
    }

    fn worker_options(
        &self,
        worker: Arc<dyn RunWorker>,
        max_runs: usize,
    ) -> Result<WorkerOptions, DispatchError> {
        let slots = FixedSizeSlotSupplier::new;
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots(max_runs))
            .workflow_task_slot_supplier(slots(MAX_WORKFLOW_TASKS))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1))
            .build();

        let options = WorkerOptions::new(self.settings.task_queue.clone())
            .register_activities(Drivers(worker))
            .register_workflow::<Run>()
            .map_err(|error| self.explain(&error))?
            .tuner(tuner)
            .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(OPEN_POLLS))
            .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(2 * OPEN_POLLS))
            .nonsticky_to_sticky_poll_ratio(0.5)
            .sticky_queue_schedule_to_start_timeout(TASK_TIMEOUT / 2)
            .max_heartbeat_throttle_interval(HEARTBEAT_INTERVAL)
            .build();
        Ok(options)
    }

    async fn run_worker(
        &self,
        worker: Arc<dyn RunWorker>,
        max_runs: usize,
        shutdown: LocalFuture<'_, ()>,
    ) -> Result<(), DispatchError> {
        let options = self.worker_options(worker, max_runs)?;
        let runtime = Runtime::from_current_tokio(Default::default())
            .map_err(|error| self.explain(&error))?;
        let client = self.client().await?.clone();
        let mut poller =
            Worker::new(&runtime, client, options).map_err(|error| self.explain(&error))?;

        // After the shutdown, the poller still runs until its activities have ended.
        let stop_polling = poller.shutdown_handle();
        let stop_at_shutdown = async {
            shutdown.await;
            stop_polling();
            std::future::pending().await
        };
        tokio::select! {
            ended = poller.run() => ended.map_err(|error| self.explain(&error)),
            never = stop_at_shutdown => never,
        }
    }
}

impl Tls {
    fn options(&self) -> Result<TlsOptions, String> {
        let authority = self.authority.as_deref().map(read_file).transpose()?;

        let mut identity = None;
        if let Some((certificate, key)) = &self.identity {
            let client = ClientTlsOptions::builder()
                .client_cert(read_file(certificate)?)
                .client_private_key(read_file(key)?);
            identity = Some(client.build());
        }

        Ok(TlsOptions::builder()
            .maybe_server_root_ca_cert(authority)
            .maybe_client_tls_options(identity)
            .maybe_domain(self.server_name.clone())
            .build())
    }
}

fn read_file(file: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(file).map_err(|error| format!("cannot read `{}`: {error}", file.display()))
}

#[async_trait]
impl Dispatcher for Temporal {
    async fn check_connection(&self) -> Result<String, DispatchError> {
        self.client().await?;
        let settings = &self.settings;
        Ok(format!(
            "Temporal at {}, in the namespace `{}` and the task queue `{}`",
            settings.address, settings.namespace, settings.task_queue
        ))
    }

    async fn dispatch(&self, run: &RunId, reason: Reason) -> Result<(), DispatchError> {
        let client = self.client().await?;
        let task_queue = self.settings.task_queue.clone();
        let options = WorkflowStartOptions::new(task_queue, format!("stipule-{run}"))
            .task_timeout(TASK_TIMEOUT)
            .build();

        tracing::debug!(%run, ?reason, "dispatching a run");
        let input = run.0.clone();
        let started = match reason {
            Reason::New => client.start_workflow(Run::run, input, options).await,
            Reason::Changed => {
                client
                    .signal_with_start_workflow(Run::run, input, Run::wake, (), options)
                    .await
            }
        };
        match started {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(error) => Err(self.explain(&error)),
        }
    }

    fn work<'a>(
        &'a self,
        worker: Arc<dyn RunWorker>,
        max_runs: usize,
        shutdown: LocalFuture<'a, ()>,
    ) -> LocalFuture<'a, Result<(), DispatchError>> {
        Box::pin(self.run_worker(worker, max_runs, shutdown))
    }
}
