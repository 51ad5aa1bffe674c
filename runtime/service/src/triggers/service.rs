//! Storing firings, and finding them again.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::Timestamp;
use stipule_engine::store::{
    AddedFiring, EventQuery, Firing, FiringOutcome, FiringQuery, FiringState, NewFiring,
    StoreError, Topic,
};
use stipule_triggers::Zone;
use stipule_workspace::{Error, Notifier, Result, TriggerConfig, TriggerSource};

use super::payload::{Payload, to_seconds, unusable_file};
use super::status::FiringView;
use crate::backend::Backend;
use crate::blocking::blocking;
use crate::changes::Changes;
use crate::files::reading::{read_any_file, show_path};
use crate::files::stored::put;
use crate::loader::WorkspaceLoader;

/// How long the id of a delivery or of a time is remembered. Senders give up within days.
pub(super) const ID_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
/// The id of a firing by hand starts with this.
pub(super) const MANUAL_PREFIX: &str = "manual-";

/// Stores the firings of triggers, and reports on them. A [`Launcher`](super::Launcher) acts on
/// them.
#[derive(Clone)]
pub struct Triggers {
    pub(crate) backend: Backend,
    pub(crate) loader: WorkspaceLoader,
    pub(crate) notifier: Notifier,
}

/// What has become of a webhook's delivery.
pub struct Delivered {
    /// Its firing.
    pub firing: FiringView,
    /// Whether a delivery with its id had been stored before.
    pub is_repeat: bool,
}

/// What a person gives in place of the clock, the sender or the folder.
#[derive(Default)]
pub struct ManualFiring {
    /// The value of `trigger.time`, in place of the present.
    pub time: Option<String>,
    /// The body of a webhook's request.
    pub body: Option<Value>,
    /// The headers of a webhook's request.
    pub headers: Vec<(String, String)>,
    /// The file for a folder's trigger. It need not be in the folder.
    pub file: Option<PathBuf>,
}

impl Triggers {
    /// Stores a webhook's delivery, unless one with its id is known. `request` is an object with
    /// the `body` and the `headers`.
    pub async fn add_delivery(
        &self,
        trigger: &TriggerConfig,
        id: &str,
        request: Value,
    ) -> Result<AddedFiring> {
        let now = Timestamp::now();
        let payload = Payload::of_request(request, to_seconds(now));
        let forget_at = now.after(ID_LIFETIME);
        self.add(&trigger.name, id, payload, forget_at).await
    }

    /// Stores a firing by hand. It has an id of its own, so it is never taken for a repeat.
    pub async fn add_manual(&self, trigger: &TriggerConfig, given: ManualFiring) -> Result<Firing> {
        given.check_fits(trigger)?;
        let now = Timestamp::now();
        let zone = match &trigger.source {
            TriggerSource::Schedule(schedule) => &schedule.zone,
            TriggerSource::Webhook(_) | TriggerSource::Folder(_) => &Zone::UTC,
        };
        let at = match &given.time {
            Some(text) => parse_time(zone, text)?,
            None => to_seconds(now),
        };

        let payload = if trigger.webhook().is_some() {
            Payload::of_request(given.into_request(), at)
        } else if let Some(path) = given.file {
            let file = self.store_file(path).await?;
            let name = file.name.clone();
            Payload::of_file(file, &name, at)
        } else {
            Payload::of_time(at, zone)
        };

        let id = format!("{MANUAL_PREFIX}{:012x}", fastrand::u64(..1 << 48));
        let added = self.add(&trigger.name, &id, payload, now.after(ID_LIFETIME));
        Ok(added.await?.firing)
    }

    /// Returns the oldest pending firings of all triggers that come after the one numbered `after`.
    pub async fn pending(&self, after: Option<i64>, limit: u32) -> Result<Vec<Firing>> {
        self.query(FiringQuery {
            state: Some(FiringState::Pending),
            is_oldest_first: true,
            after,
            limit,
            ..FiringQuery::default()
        })
        .await
    }

    /// Subscribes to the firings that are pending.
    pub async fn subscribe(&self) -> Changes {
        Changes::subscribe(&self.backend, Topic::Firings).await
    }

    /// Returns a trigger's failed firings, oldest first, or the one whose id starts with `id`.
    pub async fn failed(&self, name: &str, id: Option<&str>) -> Result<Vec<Firing>> {
        let query = FiringQuery {
            trigger: Some(name.to_owned()),
            state: Some(FiringState::Failed),
            is_oldest_first: true,
            limit: u32::MAX,
            ..FiringQuery::default()
        };
        let mut failed = self.query(query).await?;
        let Some(id) = id else {
            return Ok(failed);
        };

        if let Some(exact) = failed.iter().find(|firing| firing.id == id) {
            return Ok(vec![exact.clone()]);
        }
        failed.retain(|firing| firing.id.starts_with(id));
        let help = format!("`stipule triggers history {name} --failed` lists them");
        match failed.len() {
            1 => Ok(failed),
            0 => {
                let message = format!("the trigger `{name}` has no failed firing `{id}`");
                Err(Error::not_found(message).with_help(help))
            }
            count => {
                let message = format!("`{id}` is the start of the ids of {count} failed firings");
                Err(Error::invalid_input(message).with_help(help))
            }
        }
    }

    /// Gives up on a trigger's failed firings, or on the one with this id, and drops their data.
    /// Returns them as they are now.
    pub async fn dismiss(&self, name: &str, id: Option<&str>) -> Result<Vec<FiringView>> {
        self.require_known(name).await?;

        let mut dismissed = Vec::new();
        for firing in self.failed(name, id).await? {
            let cause = firing.reason.as_deref().unwrap_or_default();
            let outcome = FiringOutcome {
                reason: Some(format!("dismissed after it had failed: {cause}")),
                ..FiringOutcome::of(FiringState::Skipped)
            };
            let settled = self.settle(firing, outcome).await?;
            dismissed.push(self.view(settled).await?);
        }
        Ok(dismissed)
    }

    /// Returns a trigger's firing with this id, if it has one.
    pub async fn find(&self, name: &str, id: &str) -> Result<Option<Firing>> {
        let query = FiringQuery {
            trigger: Some(name.to_owned()),
            id: Some(id.to_owned()),
            limit: 1,
            ..FiringQuery::default()
        };
        Ok(self.query(query).await?.pop())
    }

    pub(super) async fn add(
        &self,
        name: &str,
        id: &str,
        mut payload: Payload,
        forget_at: Timestamp,
    ) -> Result<AddedFiring> {
        let mut files = Vec::new();
        if let Payload::Fire {
            file, events_after, ..
        } = &mut payload
        {
            files.extend(file.as_ref().map(|file| file.digest.clone()));
            *events_after = Some(self.latest_event_number().await?);
        }

        let firing = NewFiring {
            trigger: name.to_owned(),
            id: id.to_owned(),
            fired_at: Timestamp::now(),
            payload: serde_json::to_value(payload).map_err(StoreError::from)?,
            files,
            forget_at,
        };
        tracing::debug!(trigger = name, id, "storing a firing");
        Ok(self.backend.store().await?.add_firing(firing).await?)
    }

    async fn latest_event_number(&self) -> Result<i64> {
        let query = EventQuery {
            limit: 1,
            ..EventQuery::default()
        };
        let latest = self.backend.store().await?.events(query).await?;
        Ok(latest.first().map_or(0, |event| event.number))
    }

    /// Gives up on the earlier contents of the file at `path` that could not be used. A firing that
    /// has failed for another cause stays, since a scanner may give every document the same name.
    pub(super) async fn supersede(&self, later: &Firing, path: &str) -> Result<()> {
        let unusable = unusable_file(path);
        for firing in self.failed(&later.trigger, None).await? {
            let cause = firing.reason.as_deref().unwrap_or_default();
            if firing.number < later.number && cause.starts_with(&unusable) {
                let outcome = FiringOutcome {
                    reason: Some(format!("superseded by a later content of `{path}`")),
                    ..FiringOutcome::of(FiringState::Skipped)
                };
                self.settle(firing, outcome).await?;
            }
        }
        Ok(())
    }

    /// Records an outcome, and returns the firing as it is stored. Another process may have
    /// recorded an outcome that stands.
    pub(super) async fn settle(&self, firing: Firing, outcome: FiringOutcome) -> Result<Firing> {
        let store = self.backend.store().await?;
        if !store.settle_firing(firing.number, outcome.clone()).await? {
            let stored = self.find(&firing.trigger, &firing.id).await?;
            return Ok(stored.unwrap_or(firing));
        }

        Ok(Firing {
            state: outcome.state,
            run: outcome.run,
            reason: outcome.reason,
            ..firing
        })
    }

    /// Lists firings. It makes no store.
    pub(super) async fn query(&self, query: FiringQuery) -> Result<Vec<Firing>> {
        match self.backend.existing_store().await? {
            Some(store) => Ok(store.firings(query).await?),
            None => Ok(Vec::new()),
        }
    }

    async fn store_file(&self, path: PathBuf) -> Result<FileRef> {
        let read = move || {
            read_any_file(&path).map_err(|cause| {
                Error::invalid_input(format!("cannot use `{}`: {cause}", show_path(&path)))
            })
        };
        let (file, bytes) = blocking(read).await?;
        put(&self.backend, &file, bytes).await?;
        Ok(file)
    }
}

impl ManualFiring {
    /// Fails if something is given that the trigger has no use for, or if its file is missing.
    fn check_fits(&self, trigger: &TriggerConfig) -> Result<()> {
        let name = &trigger.name;
        let has_request = self.body.is_some() || !self.headers.is_empty();
        let is_folder = matches!(trigger.source, TriggerSource::Folder(_));

        if has_request && trigger.webhook().is_none() {
            let message = format!("`{name}` is not a webhook, so it takes no body and no headers");
            return Err(Error::invalid_input(message));
        }
        if self.file.is_some() && !is_folder {
            let message = format!("`{name}` does not watch a folder, so it takes no file");
            return Err(Error::invalid_input(message));
        }
        if self.file.is_none() && is_folder {
            let message = format!("`{name}` watches a folder, so it needs a file");
            return Err(Error::invalid_input(message).with_help("give one with `--file PATH`"));
        }
        Ok(())
    }

    fn into_request(self) -> Value {
        let mut headers = Map::new();
        for (name, value) in self.headers {
            headers.insert(name.to_lowercase(), value.into());
        }
        json!({"body": self.body.unwrap_or_else(|| json!({})), "headers": headers})
    }
}

/// Reads a time that a person has typed.
pub(super) fn parse_time(zone: &Zone, text: &str) -> Result<i64> {
    zone.parse_time(text)
        .map_err(|error| Error::invalid_input(error.message).with_help(error.help))
}
