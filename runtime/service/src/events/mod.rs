//! Sending external events, waking the runs that wait for them, and listing them.

pub(crate) mod expiry;
pub(crate) mod list;
pub(crate) mod near_miss;
mod validation;

use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_engine::event::ExternalEvent;
use stipule_engine::record::Run;
use stipule_engine::store::{Mismatch, Sending, event_id};
use stipule_engine::{RunId, Status, Timestamp};
use stipule_workspace::{Error, Result};

use self::near_miss::NearMiss;
use crate::caller::Caller;
use crate::runs::control::Runs;
use crate::services::Services;

/// How many of the runs that one event has woken are driven at once.
const CONCURRENT_RUNS: usize = 64;

/// Sends events, and wakes the runs that wait for them.
#[derive(Clone)]
pub struct Events {
    pub(crate) services: Services,
    pub(crate) runs: Runs,
}

/// An event on its way to the runs that wait for it, now or later.
#[derive(Clone, Debug)]
pub struct NewEvent {
    /// The name that a `wait` step gives as its `event`.
    pub name: String,
    /// What the event is about, as text or a number. A number and its text are one key.
    pub key: Value,
    /// An id that makes it safe to send the event again. It is unique within the name and the key.
    pub id: Option<String>,
    /// The output of each step that takes the event.
    pub data: Value,
}

/// An event that is stored.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SentEvent {
    /// The event's name.
    pub event: String,
    /// The event's key, as text.
    pub key: String,
    /// The id that the sender has given.
    pub id: Option<String>,
    /// Whether an event with this name, key and id was sent before, so that this one was ignored.
    #[serde(rename = "repeat")]
    pub is_repeat: bool,
    /// The runs that were waiting for the event, and have now got it.
    pub woken: Vec<RunId>,
    /// If no run was woken, one that waits for the key as the same number in another spelling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub near_miss: Option<NearMiss>,
}

/// What has become of a run that an event has woken.
#[derive(Debug)]
#[non_exhaustive]
pub struct WokenRun {
    /// The run's id.
    pub id: RunId,
    /// The run at its end or its next wait, or why this process cannot carry it on. In that case
    /// the run keeps the event for its next driver.
    pub run: Result<Run>,
}

impl Events {
    /// Stores an event, and gives it to the runs that wait for it. It drives none of them.
    ///
    /// It stores nothing, and fails, if runs wait for the event and none accepts its data.
    pub async fn send(&self, event: NewEvent, caller: &Caller) -> Result<SentEvent> {
        self.send_as_of(event, None, caller).await
    }

    /// Does the same as [`send`](Self::send). The event counts as sent at `sent_at`, if that is
    /// given.
    pub(crate) async fn send_as_of(
        &self,
        event: NewEvent,
        sent_at: Option<Timestamp>,
        caller: &Caller,
    ) -> Result<SentEvent> {
        let subject = validation::validate(&event)?;
        let mut sent = SentEvent {
            event: subject.name.clone(),
            key: subject.key.clone(),
            id: event.id.clone(),
            is_repeat: false,
            woken: Vec::new(),
            near_miss: None,
        };

        // The time decides a race with a deadline, so it is not read before the store is open.
        let store = self.runs.drivers.backend.store().await?;
        let external = ExternalEvent {
            id: event_id(&subject, event.id.as_deref()),
            subject,
            data: event.data,
            sent_at: sent_at.unwrap_or_else(Timestamp::now).0,
            sender: caller.user.clone(),
            senders_id: event.id,
        };

        tracing::info!(event = sent.event, by = caller.user, "sending an event");
        match store.send_event(external).await? {
            Sending::Stored { woken } => sent.woken = woken,
            Sending::Repeated => sent.is_repeat = true,
            Sending::Refused(mismatch) => return Err(refusal(&mismatch)),
        }
        if sent.woken.is_empty() && !sent.is_repeat {
            sent.near_miss = near_miss::find(store.as_ref(), &sent.event, &sent.key).await;
        }
        Ok(sent)
    }

    /// Carries on each of these runs until it ends or waits again, here or on a worker. A run that
    /// another process drives is returned as it stands.
    pub async fn wake(&self, runs: &[RunId]) -> Vec<WokenRun> {
        self.wake_and_report(runs, || {}).await
    }

    /// Does the same as [`wake`](Self::wake), and calls `report` as it is done with each run.
    pub async fn wake_and_report(&self, ids: &[RunId], mut report: impl FnMut()) -> Vec<WokenRun> {
        let mut sharing_plans = None;
        if ids.len() > 1 {
            sharing_plans = self.runs_that_share_plans().await;
        }
        let runs = sharing_plans.as_ref().unwrap_or(&self.runs);

        let mut waking = stream::iter(ids.to_vec())
            .map(|id| async move {
                let run = Box::pin(wake_one(runs, &id)).await;
                WokenRun { id, run }
            })
            .buffered(CONCURRENT_RUNS);

        let mut woken = Vec::new();
        while let Some(run) = waking.next().await {
            woken.push(run);
            report();
        }
        woken
    }

    /// Freezes the settings, so that the runs of one workflow start each of its MCP servers once.
    /// If the settings have a mistake, each run reports that itself.
    async fn runs_that_share_plans(&self) -> Option<Runs> {
        let workspace = self.services.workspace().await.ok()?;
        self.services.frozen_on(&workspace).runs().await.ok()
    }
}

async fn wake_one(runs: &Runs, id: &RunId) -> Result<Run> {
    let run = runs.history().run(id).await?;
    let is_left_to_workers = runs.scheduler.follower().expects_workers;
    if run.status == Status::Running && !is_left_to_workers {
        return Ok(run);
    }

    // A run that was interrupted while it waited is due too, and no waiter would take it.
    if run.status == Status::Interrupted
        && !runs.drivers.stop.is_requested()
        && let Some(accepted) = runs.pick_up(id).await?
    {
        return accepted.with_waiter(runs.waiter()).finish().await;
    }
    runs.waiter().see_through(id).await
}

fn refusal(mismatch: &Mismatch) -> Error {
    let Mismatch {
        run,
        step,
        violations,
    } = mismatch;
    Error::invalid_input(format!(
        "the event's data does not match the `schema` of the step `{step}` in run {run}, which \
         waits for it: {violations}"
    ))
    .with_help("the event was not stored; correct the data, and send it again")
}
