//! Storing a firing whenever a schedule's time has come.

use std::time::Duration;

use stipule_engine::Timestamp;
use stipule_engine::store::FiringState;
use stipule_triggers::{Schedule, UnixSeconds, Zone};
use stipule_workspace::Result;

use super::payload::{Payload, to_seconds, to_timestamp};
use super::service::{ID_LIFETIME, MANUAL_PREFIX, Triggers};

/// A timer stands still while the machine sleeps, and knows nothing of a clock that is set.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// This many firings are searched for the last run that the schedule itself has started.
const SEARCHED_FIRINGS: u32 = 20;

/// Keeps the time for one schedule.
pub struct ScheduleClock {
    triggers: Triggers,
    name: String,
    schedule: Schedule,
    /// When this process began to serve the schedule.
    started_at: Timestamp,
    /// Only later times are still to fire. It is unknown until the store has been asked.
    done_until: Option<UnixSeconds>,
}

impl ScheduleClock {
    /// Makes the clock of the trigger `name`.
    pub fn new(triggers: Triggers, name: &str, schedule: Schedule) -> Self {
        Self {
            triggers,
            name: name.to_owned(),
            schedule,
            started_at: Timestamp::now(),
            done_until: None,
        }
    }

    /// Stores a firing for the latest time that has come, if there is a new one. Returns how long
    /// to wait before the next call.
    pub async fn tick(&mut self) -> Result<Duration> {
        let mut done_until = match self.done_until {
            Some(time) => time,
            None => self.served_since().await?,
        };

        let now = to_seconds(Timestamp::now());
        if let Some(time) = self.schedule.latest_between(done_until, now) {
            self.fire(time).await?;
            done_until = time;
        }
        self.done_until = Some(done_until);

        match self.schedule.next_after(done_until) {
            Some(next) => Ok(LONGEST_PAUSE.min(to_timestamp(next).since(Timestamp::now()))),
            None => Ok(LONGEST_PAUSE),
        }
    }

    /// A changed line or zone is a new schedule, which must not catch up the times before it.
    async fn served_since(&self) -> Result<UnixSeconds> {
        let description = format!(
            "{} {}",
            self.schedule.line.text(),
            self.schedule.zone.name()
        );
        let store = self.triggers.backend.store().await?;
        let since = store.serve_schedule(&self.name, &description, self.started_at);
        Ok(to_seconds(since.await?))
    }

    async fn fire(&self, time: UnixSeconds) -> Result<()> {
        let payload = match self.reason_to_skip().await? {
            Some(reason) => Payload::Skip(reason),
            None => Payload::of_time(time, &self.schedule.zone),
        };

        // A restart catches this time up for as long as it is the latest, which may be years.
        let next = self.schedule.next_after(time).unwrap_or(time);
        let forget_at = to_timestamp(next).after(ID_LIFETIME);
        let id = Zone::UTC.format(time);
        self.triggers
            .add(&self.name, &id, payload, forget_at)
            .await?;
        Ok(())
    }

    async fn reason_to_skip(&self) -> Result<Option<String>> {
        // Pending firings are read first, so that one which starts meanwhile is not missed.
        let pending = self
            .triggers
            .latest(&self.name, Some(FiringState::Pending), 1);
        if let Some(firing) = pending.await?.pop() {
            return Ok(Some(format!(
                "the firing {} has not started yet",
                firing.id
            )));
        }

        let state = Some(FiringState::Started);
        let started = self.triggers.latest(&self.name, state, SEARCHED_FIRINGS);
        for firing in started.await? {
            if let Some(run) = &firing.run
                && let Some(status) = self.triggers.run_status(&firing).await?
                && !status.has_ended()
            {
                return Ok(Some(format!("its last run, {run}, is unfinished")));
            }

            // A firing by hand is never skipped, so the run before it may still be going.
            if !firing.id.starts_with(MANUAL_PREFIX) {
                break;
            }
        }
        Ok(None)
    }
}

impl Triggers {
    /// Records that a schedule has been removed, so that it catches nothing up if it comes back.
    pub async fn retire_schedule(&self, name: &str) -> Result<()> {
        let store = self.backend.store().await?;
        store.serve_schedule(name, "", Timestamp::now()).await?;
        Ok(())
    }
}
