//! A run whose start, answer or resumption is durable, and which has yet to come to rest.

use std::time::{Duration, Instant};

use stipule_engine::record::Run;
use stipule_engine::{Driving, Progress, RunId, Status};

use crate::{Project, Result};

/// A worker that is there has taken a run by then.
pub(crate) const USUAL_HANDOVER: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The run is stored, and survives a crash. If this process is its driver, it goes on only while
/// [`finish`](Self::finish) is awaited, and dropping this leaves it interrupted.
#[must_use]
pub struct Accepted(Placement);

enum Placement {
    Here(Box<Driving>),
    Elsewhere(Box<Project>, RunId),
}

impl Accepted {
    pub(crate) fn here(driving: Box<Driving>) -> Self {
        Self(Placement::Here(driving))
    }

    pub(crate) fn elsewhere(project: &Project, run: &RunId) -> Self {
        Self(Placement::Elsewhere(project.clone().into(), run.clone()))
    }

    pub fn id(&self) -> &RunId {
        match &self.0 {
            Placement::Here(driving) => driving.id(),
            Placement::Elsewhere(_, run) => run,
        }
    }

    /// Whether this process is its driver. If not, `finish` only watches it.
    pub fn is_driven_here(&self) -> bool {
        matches!(self.0, Placement::Here(_))
    }

    /// The run as it stands.
    pub async fn run(&mut self) -> Result<Run> {
        match &mut self.0 {
            Placement::Here(driving) => Ok(driving.run()),
            Placement::Elsewhere(project, run) => project.run(run).await,
        }
    }

    /// The run once it ends, waits or is stopped.
    pub async fn finish(self) -> Result<Run> {
        match self.0 {
            Placement::Here(driving) => Ok(driving.finish().await?),
            Placement::Elsewhere(project, run) => Box::pin(project.watch(&run)).await,
        }
    }
}

impl Project {
    async fn watch(&self, run: &RunId) -> Result<Run> {
        let (has_workers, began, mut pace) = (self.dispatcher()?.is_some(), Instant::now(), Pace::default());
        let (mut has_letters, mut is_explained) = (has_workers, !has_workers);
        while !self.stop.is_requested() {
            // In this order, since a run is claimed before its letters are read.
            has_letters = has_letters && !self.store()?.inbox(run).await?.is_empty();
            match self.standing(run).await? {
                Status::Running => {}
                Status::Interrupted if has_workers => {}
                _ if has_letters => {}
                _ => break,
            }
            if !is_explained && began.elapsed() > USUAL_HANDOVER {
                is_explained = true;
                if has_letters || self.store()?.entries(run, 1).await?.is_empty() {
                    (self.observer)(Progress::WaitingFor("a worker; `stipule worker` starts one"));
                }
            }
            pace.pause().await;
        }
        self.run(run).await
    }
}

/// For polling the store: often at first, since most work is short.
pub(crate) struct Pace(Duration);

impl Default for Pace {
    fn default() -> Self {
        Self(FIRST_PAUSE)
    }
}

impl Pace {
    pub(crate) async fn pause(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = self.0.mul_f64(1.5).min(LONGEST_PAUSE);
    }
}
