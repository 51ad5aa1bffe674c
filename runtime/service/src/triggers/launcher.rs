//! Making a run or an event of a stored firing, and recording what has become of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_engine::store::{Firing, FiringOutcome, FiringQuery, FiringState, StoreError};
use stipule_engine::{RunId, Timestamp};
use stipule_plan::MappedFiring;
use stipule_plan::expression::EvalError;
use stipule_workspace::{Error, ErrorKind, Result, TriggerConfig, TriggerTarget};

use super::payload::{Payload, unusable_file};
use super::service::{MANUAL_PREFIX, Triggers};
use super::waits::require_accepted;
use crate::caller::Caller;
use crate::events::NewEvent;
use crate::files::stored::{extract_text, fetch};
use crate::runs::accepted::Accepted;
use crate::runs::runner::TriggeredStart;
use crate::snapshot::Snapshot;

/// While servers are updated one by one, another may know a trigger that this one does not.
const GRACE_FOR_UNKNOWN: Duration = Duration::from_secs(600);

/// The workflow that a trigger starts.
#[derive(Clone)]
pub(crate) struct TriggeredWorkflow {
    /// Its position among the workflows of the snapshot.
    pub index: usize,
    /// The capabilities that are safe with the trigger's data only because they need approval.
    pub flows_needing_approval: Vec<String>,
}

/// Launches firings with the triggers and workflows of one checked project.
pub struct Launcher<'a> {
    snapshot: &'a Snapshot,
    triggers: Triggers,
}

/// Whether this process can take on another run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Room {
    /// It can.
    Free,
    /// It cannot, but it can still filter a firing or send an event.
    Full,
}

/// How an attempt to launch a firing has ended.
pub enum Launch {
    /// The firing is no longer pending.
    Done(Box<Launched>),
    /// The firing stays pending, since there is no room for its run.
    NoRoom,
    /// The firing stays pending, since this project has no such trigger.
    UnknownTrigger,
}

/// A firing that has been dealt with.
pub struct Launched {
    /// The firing as it is stored now.
    pub firing: Firing,
    /// Its run, which the caller must drive or follow.
    pub run: Option<Accepted>,
    /// The runs that its event has woken, which the caller must take on.
    pub woken: Vec<RunId>,
}

/// What has been done for a firing.
enum Deed {
    Started(Accepted),
    Sent(Vec<RunId>),
    Filtered,
    Skipped(String),
    Failed(String),
}

impl<'a> Launcher<'a> {
    /// Makes the launcher of a snapshot.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            triggers: snapshot.services.triggers(),
        }
    }

    /// Returns the oldest pending firings of the triggers that send events. They need no room.
    pub async fn pending_events(&self, limit: u32) -> Result<Vec<Firing>> {
        let mut firings = Vec::new();
        for trigger in self.snapshot.triggers() {
            if let TriggerTarget::Event { .. } = trigger.target {
                let query = FiringQuery {
                    trigger: Some(trigger.name.clone()),
                    state: Some(FiringState::Pending),
                    is_oldest_first: true,
                    limit,
                    ..FiringQuery::default()
                };
                firings.extend(self.triggers.query(query).await?);
            }
        }
        firings.sort_unstable_by_key(|firing| firing.number);
        firings.truncate(limit as usize);
        Ok(firings)
    }

    /// Launches a firing that is pending or has failed. Any number of processes may do so at once.
    ///
    /// A refusal is recorded in the firing. An error is an outage, and leaves the firing as it was.
    pub async fn launch(&self, firing: Firing, room: Room) -> Result<Launch> {
        let result = match self.snapshot.trigger(&firing.trigger) {
            Ok(trigger) => self.act(trigger, &firing, room).await,
            Err(_) if Timestamp::now().since(firing.fired_at) < GRACE_FOR_UNKNOWN => {
                return Ok(Launch::UnknownTrigger);
            }
            Err(error) => Err(error),
        };

        let deed = match result {
            Ok(Some(deed)) => deed,
            Ok(None) => return Ok(Launch::NoRoom),
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => Deed::Failed(error.to_string()),
        };
        let launched = self.record(firing, deed).await?;
        Ok(Launch::Done(Box::new(launched)))
    }

    /// Returns nothing if the firing needs a run and there is no room.
    async fn act(
        &self,
        trigger: &TriggerConfig,
        firing: &Firing,
        room: Room,
    ) -> Result<Option<Deed>> {
        let payload = self.payload(firing).await;

        // Another process, or this one before a crash, may have started the run. That stands
        // whatever the trigger says today. It is asked last, since a start drops the payload.
        let caller = Caller::named(trigger.principal());
        let runs = self.snapshot.services.runs().await?;
        if let Some(run) = runs.find_by_key(&key_of(firing), &caller).await? {
            return Ok(Some(Deed::Started(run)));
        }

        let (mut data, file, events_after) = match payload? {
            Payload::Fire {
                data,
                file,
                events_after,
            } => (data, file, events_after),
            Payload::Skip(reason) => return Ok(Some(Deed::Skipped(reason))),
            Payload::Refuse(reason) => return Ok(Some(Deed::Failed(reason))),
        };
        data["name"] = trigger.name.as_str().into();
        data["id"] = firing.id.as_str().into();

        if let Some(path) = data["path"].as_str()
            && !firing.id.starts_with(MANUAL_PREFIX)
        {
            self.triggers.supersede(firing, path).await?;
        }
        let result = self
            .fire(trigger, firing, &data, file, events_after, room)
            .await;

        // A digest does not tell a person which file has failed.
        match (result, data["path"].as_str()) {
            (Err(error), Some(path)) if error.kind() == ErrorKind::InvalidInput => Ok(Some(
                Deed::Failed(format!("{}{error}", unusable_file(path))),
            )),
            (Err(error), Some(path)) if !is_outage(&error) => {
                Ok(Some(Deed::Failed(format!("`{path}`: {error}"))))
            }
            (result, _) => result,
        }
    }

    async fn fire(
        &self,
        trigger: &TriggerConfig,
        firing: &Firing,
        data: &Value,
        file: Option<FileRef>,
        events_after: Option<i64>,
        room: Room,
    ) -> Result<Option<Deed>> {
        let Some(MappedFiring { input, key }) = self.evaluate(trigger, data, file.as_ref()).await?
        else {
            return Ok(Some(Deed::Filtered));
        };
        let services = &self.snapshot.services;
        let caller = Caller::named(trigger.principal());

        if let TriggerTarget::Event { name } = &trigger.target {
            let mut sent_at = Some(firing.fired_at);
            if firing.state == FiringState::Failed {
                // The run that refused the data may have ended, and the store would then take it.
                require_accepted(self.snapshot, name, &input)?;
                sent_at = None;
            }

            let event = NewEvent {
                name: name.clone(),
                key: key.into(),
                id: Some(key_of(firing)),
                data: input,
            };
            let events = services.events().await?;
            let sent = events.send_as_of(event, sent_at, &caller).await?;
            return Ok(Some(Deed::Sent(sent.woken)));
        }

        if room == Room::Full {
            return Ok(None);
        }
        let workflow = self.snapshot.workflow_of(trigger)?;
        let runner = self.snapshot.workflows[workflow.index].runner.clone()?;
        if let Some(file) = &file {
            services.files().offer(file, &caller).await?;
        }

        let triggered = TriggeredStart {
            flows_needing_approval: &workflow.flows_needing_approval,
            events_after,
        };
        let run = runner
            .start_triggered(input, &key_of(firing), &caller, triggered)
            .await?;
        Ok(Some(Deed::Started(run)))
    }

    /// Evaluates a trigger's expressions. The file is read only if they ask for its text.
    async fn evaluate(
        &self,
        trigger: &TriggerConfig,
        data: &Value,
        file: Option<&FileRef>,
    ) -> Result<Option<MappedFiring>> {
        let mut result = trigger.mapping.evaluate(data, None);
        if let Err(EvalError::FileNotRead(_)) = result
            && let Some(file) = file
        {
            let bytes = fetch(&self.triggers.backend, file).await?;
            let text = extract_text(file, Arc::new(bytes))
                .await
                .map_err(Error::invalid_input)?;
            result = trigger.mapping.evaluate(data, Some(&text));
        }
        result.map_err(|error| Error::invalid_input(error.to_string()))
    }

    async fn payload(&self, firing: &Firing) -> Result<Payload> {
        let store = self.triggers.backend.store().await?;
        let Some(stored) = store.firing_payload(firing.number).await? else {
            return Err(Error::not_found("the data of this firing has been pruned"));
        };
        Ok(serde_json::from_value(stored).map_err(StoreError::from)?)
    }

    async fn record(&self, firing: Firing, deed: Deed) -> Result<Launched> {
        let mut run = None;
        let mut woken = Vec::new();
        let mut reason = None;
        let state = match deed {
            Deed::Started(accepted) => {
                run = Some(accepted);
                FiringState::Started
            }
            Deed::Sent(runs) => {
                woken = runs;
                FiringState::Sent
            }
            Deed::Filtered => FiringState::Filtered,
            Deed::Skipped(cause) => {
                reason = Some(cause);
                FiringState::Skipped
            }
            Deed::Failed(cause) => {
                reason = Some(cause);
                FiringState::Failed
            }
        };

        let outcome = FiringOutcome {
            state,
            run: run.as_ref().map(|run| run.id().clone()),
            reason,
        };
        let firing = self.triggers.settle(firing, outcome).await?;
        Ok(Launched { firing, run, woken })
    }
}

/// Returns the idempotency key of a firing's run, which is also the id of its event.
fn key_of(firing: &Firing) -> String {
    let digest = Digest::of(&json!([firing.trigger, firing.id]));
    format!("firing-{digest}")
}

fn is_outage(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unavailable | ErrorKind::Interrupted
    )
}
