//! Driving the runs that Temporal places here.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream};
use stipule_contracts::FileTimes;
use stipule_engine::dispatch::RunWorker;
use stipule_engine::{RunId, Status, Stop, Timestamp};

use crate::accepted::Pace;
use crate::{Error, Project, Reminders, Result};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const MOST_REMINDERS: usize = 256;
/// For a run that this worker cannot drive, since it lacks a key, say.
const AFTER_A_MISTAKE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug)]
pub struct WorkerOptions {
    /// How many runs it drives at once.
    pub max_runs: usize,
    /// How long runs may go on once a shutdown has begun. Other workers then take them over.
    pub drain: Duration,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self {
            max_runs: 256,
            drain: Duration::from_secs(5),
        }
    }
}

struct Worker {
    source: Project,
    /// With the last good `stipule.yaml`.
    settled: RwLock<Project>,
}

impl Project {
    /// Drives runs until `shutdown`. It reads `stipule.yaml`, and takes workflows and skills from
    /// the store.
    pub async fn work(
        &self,
        options: WorkerOptions,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let dispatcher = self.dispatcher()?.ok_or_else(|| {
            Error::usage("a worker needs Temporal, and `stipule.yaml` names no `engine`")
                .help("add `engine: {temporal: {address: \"127.0.0.1:7233\"}}`; on one machine, `stipule serve` keeps runs going")
        })?;
        let (settled, readings) = self.settle_as_worker();
        let worker = Arc::new(Worker {
            source: self.clone(),
            settled: RwLock::new(settled?),
        });
        self.reach().await?;
        self.note(&format!("taking runs from {}", dispatcher.reach().await?));
        let shutdown = shutdown.shared();
        let working = async {
            dispatcher
                .work(
                    Arc::clone(&worker) as _,
                    options.max_runs,
                    Box::pin(shutdown.clone()),
                )
                .await?;
            self.finish_shadows().await;
            Ok(())
        };
        let draining = async {
            tokio::select! {
                () = shutdown.clone() => self.note("draining"),
                never = worker.keep_up(readings) => never,
            }
            tokio::time::sleep(options.drain).await;
            self.stop.request();
            tokio::time::sleep(Stop::TAKES).await;
        };
        tokio::select! {
            ended = working => ended,
            () = draining => Ok(()),
        }
    }

    fn settle_as_worker(&self) -> (Result<Self>, Arc<FileTimes>) {
        let readings = Arc::default();
        let config = Self {
            files: self.files.noting(&readings),
            ..self.clone()
        }
        .valid_config();
        config
            .iter()
            .flat_map(|config| self.unusable_adapters(config))
            .for_each(|why| self.warn(&format!("{why}, so runs that use it will wait")));
        (
            config.map(|config| Self {
                drives_itself: true,
                ..self.settled_on(config)
            }),
            readings,
        )
    }

    async fn drive_placed(&self, id: &RunId) -> Result<Option<Duration>> {
        let mut pace = Pace::default();
        while !self.stop.is_requested() {
            // In this order, since a run is claimed before its letters are read.
            let has_letters = !self.store()?.inbox(id).await?.is_empty();
            match self.standing(id).await {
                // Its own project's workers will find it.
                Err(Error::Usage { .. }) => {
                    self.warn(&format!(
                        "run {id} is not in this store; if it is another project's, give each its own `task_queue`"
                    ));
                    return Ok(None);
                }
                Ok(status) if status.has_ended() && !has_letters => return Ok(None),
                Ok(Status::Waiting) if !has_letters => match time_left(&self.run(id).await?) {
                    Some(Duration::ZERO) => {}
                    later => return Ok(later),
                },
                standing => _ = standing?,
            }
            match self.pick_up(id).await? {
                Some(accepted) => {
                    let run = accepted.finish().await?;
                    return Ok(if run.status == Status::Interrupted {
                        Some(Duration::ZERO)
                    } else {
                        time_left(&run)
                    });
                }
                // Its driver lives, or has not been silent for long enough.
                None => pace.pause().await,
            }
        }
        Ok(Some(Duration::ZERO))
    }
}

fn time_left(run: &stipule_engine::record::Run) -> Option<Duration> {
    run.waiting
        .iter()
        .filter_map(|wait| wait.expires_at)
        .min()
        .map(|expiry| expiry.since(Timestamp::now()))
}

impl Worker {
    /// Follows `stipule.yaml`, and hands over the runs whose starters died before they could.
    async fn keep_up(&self, mut readings: Arc<FileTimes>) {
        let (project, mut reminders, mut was_well) = (&self.source, Reminders::default(), true);
        loop {
            if readings.are_stale() {
                let settled;
                (settled, readings) = project.settle_as_worker();
                match settled {
                    Ok(settled) => {
                        *self.settled.write().unwrap_or_else(PoisonError::into_inner) = settled
                    }
                    Err(error) => project.warn(&format!(
                        "`stipule.yaml` has mistakes, so the last good one stays:\n{error}"
                    )),
                }
            }
            let remind = async {
                let due = reminders.next(project, MOST_REMINDERS).await?;
                let mut handed = stream::iter(&due)
                    .map(|run| project.pick_up(run))
                    .buffer_unordered(8);
                while handed.next().await.transpose()?.is_some() {}
                Ok::<_, Error>(())
            };
            let reminded = remind.await;
            if let (Err(error), true) = (
                &reminded,
                std::mem::replace(&mut was_well, reminded.is_ok()),
            ) {
                project.warn(&error.to_string());
            }
            tokio::time::sleep(UPKEEP_INTERVAL).await;
        }
    }
}

#[async_trait]
impl RunWorker for Worker {
    async fn drive(&self, run: RunId) -> Option<Duration> {
        let project = self
            .settled
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        project.drive_placed(&run).await.unwrap_or_else(|error| {
            if let Error::Interrupted { run, cause } = &error {
                project.warn(&format!("run {run} is let go: {cause}"));
                return Some(UPKEEP_INTERVAL);
            }
            project.warn(&format!("run {run} cannot be carried on here: {error}"));
            Some(AFTER_A_MISTAKE)
        })
    }
}
