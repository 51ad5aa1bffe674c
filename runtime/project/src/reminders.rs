//! Finding the runs that need a driver, without insisting on one that cannot go on.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use stipule_engine::{RunId, Timestamp};

use crate::{Project, Result};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A run is due if nobody drives it, though it is interrupted, has been answered, or has waited
/// past a `timeout`.
#[derive(Default)]
pub struct Reminders {
    /// When each run was last named, and how long it is left alone from then.
    named: HashMap<RunId, (Instant, Duration)>,
}

impl Reminders {
    /// Names at most so many due runs, oldest first. One that keeps being due is named ever more
    /// rarely.
    pub async fn next(&mut self, project: &Project, most: usize) -> Result<Vec<RunId>> {
        let Some(store) = project.existing_store()? else {
            return Ok(Vec::new());
        };
        let mut due = store.due(Timestamp::now()).await?;
        self.named
            .retain(|_, (at, _)| at.elapsed() < 2 * LONGEST_PAUSE);
        due.retain(|run| {
            self.named
                .get(run)
                .is_none_or(|(at, pause)| at.elapsed() >= *pause)
        });
        due.truncate(most);
        for run in &due {
            let pause = self
                .named
                .get(run)
                .map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(*pause * 2));
            self.named.insert(run.clone(), (Instant::now(), pause));
        }
        Ok(due)
    }
}
