//! A run whose start, answer or resumption is durable, and which has yet to come to rest.

use std::time::Duration;

use stipule_engine::record::Run;
use stipule_engine::{Driving, RunId, Status};

use crate::{Project, Result};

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
        let mut pace = Pace::default();
        while !self.stop.is_requested() && self.standing(run).await? == Status::Running {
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
