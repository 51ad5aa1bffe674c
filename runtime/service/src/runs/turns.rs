//! Telling whether the queue that a run waits in is moving.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stipule_engine::{RunId, Status};
use stipule_workspace::Result;
use tokio::time::Instant;

use super::follower::RunFollower;
use super::waiter::{first_deadline, instant_of, is_overdue, short_sleep_end};

/// A server, or a command that waits for a due run, has taken it within this time.
const USUAL_PICK_UP: Duration = Duration::from_secs(3);

/// How long it is remembered that nobody has taken a run.
const MEMORY: Duration = Duration::from_secs(60);

/// Looks at the runs that are ahead of a queued one.
///
/// Clones share what they have seen, so that a batch waits only once for a run that nobody takes.
#[derive(Clone, Default)]
pub(super) struct QueueWatch {
    /// Since when each run has been seen to be due, and without a driver.
    undriven_since: Arc<Mutex<HashMap<RunId, Instant>>>,
}

/// How the queue stands for one run.
pub(super) enum QueueState {
    HasTurn,
    /// A run that has a turn is on its way to its end.
    Moving {
        holder: RunId,
        /// When that may no longer be so, even if the holder has not changed.
        until: Option<Instant>,
        /// How many runs will get their turn before this one.
        ahead: u64,
    },
    /// Each run that has a turn waits for something that may take long, or has no driver.
    Stalled,
}

/// What a run that has a turn is doing.
enum Activity {
    Driven,
    SleepingUntil(Instant),
    Due,
    Waiting,
}

impl QueueWatch {
    pub(super) async fn state(&self, follower: &RunFollower, run: &RunId) -> Result<QueueState> {
        let Some(place) = follower.history.queue_place(run).await? else {
            // The run has ended meanwhile, or its next driver will put it in the queue.
            return Ok(QueueState::HasTurn);
        };
        if place.has_turn {
            return Ok(QueueState::HasTurn);
        }

        for holder in place.holders {
            let activity = activity_of(follower, &holder).await?;
            if !matches!(activity, Activity::Due) {
                self.undriven_since().remove(&holder);
            }

            let until = match activity {
                Activity::Driven => None,
                Activity::SleepingUntil(end) => Some(end),
                Activity::Due if follower.expects_workers => None,
                Activity::Due => Some(self.first_seen_undriven(&holder) + USUAL_PICK_UP),
                Activity::Waiting => continue,
            };
            let is_abandoned = matches!(activity, Activity::Due)
                && until.is_some_and(|until| until <= Instant::now());
            if !is_abandoned {
                return Ok(QueueState::Moving {
                    holder,
                    until,
                    ahead: place.ahead,
                });
            }
        }
        Ok(QueueState::Stalled)
    }

    fn first_seen_undriven(&self, run: &RunId) -> Instant {
        let mut since = self.undriven_since();
        since.retain(|_, seen_at| seen_at.elapsed() < MEMORY);
        *since.entry(run.clone()).or_insert_with(Instant::now)
    }

    fn undriven_since(&self) -> MutexGuard<'_, HashMap<RunId, Instant>> {
        self.undriven_since
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

async fn activity_of(follower: &RunFollower, id: &RunId) -> Result<Activity> {
    let history = &follower.history;

    // The inbox is read first, since a driver claims a run before it empties the inbox.
    let has_messages = history.has_messages(id).await?;
    match history.status(id).await? {
        Status::Running => return Ok(Activity::Driven),
        Status::Waiting if !has_messages => {}
        // If the run has just ended, the next look finds the one that has got its turn.
        _ => return Ok(Activity::Due),
    }

    let run = history.run(id).await?;
    if run.status != Status::Waiting || is_overdue(&run) {
        return Ok(Activity::Due);
    }
    if short_sleep_end(&run).is_some()
        && let Some(deadline) = first_deadline(&run)
    {
        return Ok(Activity::SleepingUntil(instant_of(deadline)));
    }
    Ok(Activity::Waiting)
}
