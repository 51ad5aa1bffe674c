//! A run whose start, answer or resumption is durable, and which has yet to come to rest.

use std::time::{Duration, Instant};

use stipule_engine::record::Run;
use stipule_engine::store::{StoreError, Summary};
use stipule_engine::{ActiveRun, Progress, RunId, Status};

use crate::{Error, Project, Result};

/// A worker that is there has taken a run by then.
const USUAL_HANDOVER: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The run is stored, and survives a crash. If this process is its driver, it goes on only while
/// [`finish`](Self::finish) is awaited, and dropping this leaves it interrupted.
#[must_use]
pub struct Accepted {
    placement: Placement,
    /// Why the answer that led here did not count. The run must be driven all the same.
    refusal: Option<Error>,
}

enum Placement {
    Here(Box<ActiveRun>),
    Elsewhere(Box<Project>, RunId),
}

impl Accepted {
    pub(crate) fn here(driving: Box<ActiveRun>) -> Self {
        Self {
            placement: Placement::Here(driving),
            refusal: None,
        }
    }

    pub(crate) fn elsewhere(project: &Project, run: &RunId) -> Self {
        Self {
            placement: Placement::Elsewhere(project.clone().into(), run.clone()),
            refusal: None,
        }
    }

    pub(crate) fn refused(self, refusal: Error) -> Self {
        Self {
            refusal: Some(refusal),
            ..self
        }
    }

    /// Whether it comes from an answer that did not count, so that [`run`](Self::run) fails and
    /// says why.
    pub fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// Drops the refusal, for a caller that has reported it and goes on driving.
    pub fn without_refusal(self) -> Self {
        Self {
            refusal: None,
            ..self
        }
    }

    pub fn id(&self) -> &RunId {
        match &self.placement {
            Placement::Here(driving) => driving.id(),
            Placement::Elsewhere(_, run) => run,
        }
    }

    /// Whether this process is its driver. If not, `finish` only watches it.
    pub fn is_driven_here(&self) -> bool {
        matches!(self.placement, Placement::Here(_))
    }

    /// The run as it stands.
    pub async fn run(&mut self) -> Result<Run> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        match &mut self.placement {
            Placement::Here(driving) => Ok(driving.run()),
            Placement::Elsewhere(project, run) => project.run(run).await,
        }
    }

    /// The run once it ends, waits or is stopped.
    pub async fn finish(self) -> Result<Run> {
        let run = match self.placement {
            Placement::Here(driving) => driving.finish().await?,
            Placement::Elsewhere(project, run) => Box::pin(project.watch(&run)).await?,
        };
        self.refusal.map_or(Ok(run), Err)
    }
}

impl Project {
    /// It outlasts an outage of the store, since the run does: giving up would invite a second one.
    async fn watch(&self, run: &RunId) -> Result<Run> {
        let (mut pace, mut taken_at, mut is_explained) = (Pace::default(), Instant::now(), false);
        loop {
            match self.look(run).await {
                Ok(Sight::AtRest(run)) => return Ok(*run),
                Ok(Sight::Driven) => taken_at = Instant::now(),
                Ok(Sight::Undriven) if taken_at.elapsed() > USUAL_HANDOVER && !is_explained => {
                    is_explained = true;
                    let whom = "a worker: none is up (`stipule worker`), all are full, or their logs say what stops them";
                    (self.observer)(Progress::WaitingFor(whom));
                }
                Ok(Sight::Undriven) => {}
                Err(Error::Store(StoreError::Unavailable(why))) if self.stop.is_requested() => {
                    return Err(Error::Failed(format!(
                        "run {run} is stored and may go on, but cannot be watched: {why}"
                    )));
                }
                Err(Error::Store(StoreError::Unavailable(why))) => self.warn(&format!(
                    "run {run} is stored, and is still waited for: {why}"
                )),
                Err(error) => return Err(error),
            }
            pace.pause().await;
        }
    }

    async fn look(&self, run: &RunId) -> Result<Sight> {
        let Summary {
            status, is_pending, ..
        } = self.summary(run).await?;
        Ok(match status {
            _ if self.stop.is_requested() => Sight::AtRest(self.run(run).await?.into()),
            Status::Running if !is_pending => Sight::Driven,
            Status::Running | Status::Interrupted if self.dispatcher()?.is_some() => {
                Sight::Undriven
            }
            _ => Sight::AtRest(self.run(run).await?.into()),
        })
    }
}

enum Sight {
    Driven,
    /// A worker is to take it.
    Undriven,
    AtRest(Box<Run>),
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
        // The jitter parts two processes that keep stepping back for each other.
        tokio::time::sleep(self.0.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        self.0 = self.0.mul_f64(1.5).min(LONGEST_PAUSE);
    }
}
