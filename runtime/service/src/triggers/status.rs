//! What `triggers list` and `triggers history` report.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_engine::store::{Firing, FiringQuery, FiringState};
use stipule_engine::{RunId, Status, Timestamp};
use stipule_triggers::{Schedule, Zone};
use stipule_workspace::{Error, Result, TriggerConfig, TriggerSource, TriggerTarget};

use super::folder::why_unreadable;
use super::payload::to_seconds;
use super::service::{Triggers, parse_time};

const NEXT_TIMES: usize = 5;
const LISTED_FAILURES: u32 = 5;
/// Triggers that have been removed are found among this many unfinished firings of each state.
const SEARCHED_FIRINGS: u32 = 1000;

/// A trigger, with what it will do and what it has done.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Trigger")]
pub struct TriggerStatus {
    /// Its name.
    pub name: String,
    /// `schedule`, `webhook` or `folder`, or `removed` if only unfinished firings are left of it.
    pub kind: &'static str,
    /// Its cron line and zone, its URL's path, or its folder and pattern.
    pub source: Option<String>,
    /// The workflow that it starts.
    pub workflow: Option<String>,
    /// The event that it sends.
    pub event: Option<String>,
    /// The next times of a schedule, in RFC 3339 with the offset of its zone.
    pub next: Vec<String>,
    /// Its latest firing.
    pub last: Option<FiringView>,
    /// How many of its firings are stored and are yet to be started.
    pub pending: u64,
    /// How many of its firings have failed, and have been neither retried nor dismissed.
    pub failed: u64,
    /// The latest of those.
    pub failures: Vec<FiringView>,
    /// Why it cannot fire on this machine.
    pub problem: Option<String>,
}

/// One firing of a trigger.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Firing")]
pub struct FiringView {
    /// The scheduled time, the delivery's id, or the file's digest.
    pub id: String,
    /// When it was stored.
    pub time: Timestamp,
    /// `pending`, `started`, `sent`, `filtered`, `skipped` or `failed`.
    pub state: &'static str,
    /// The run that it has started.
    pub run: Option<RunId>,
    /// The status of that run.
    pub run_status: Option<Status>,
    /// Why it has failed or was skipped.
    pub reason: Option<String>,
}

impl Triggers {
    /// Describes every trigger. The next times are those after `from`, or else after the present.
    pub async fn list(&self, from: Option<&str>) -> Result<Vec<TriggerStatus>> {
        if let Some(text) = from {
            parse_time(&Zone::UTC, text)?;
        }
        let workspace = self.loader.load().await?;

        let mut statuses = Vec::new();
        for trigger in workspace.triggers() {
            statuses.push(self.describe(trigger, from)?);
        }
        for name in self.names_with_unfinished_firings().await? {
            if !statuses.iter().any(|status| status.name == name) {
                statuses.push(TriggerStatus {
                    name,
                    kind: "removed",
                    ..TriggerStatus::default()
                });
            }
        }

        for status in &mut statuses {
            self.add_firings(status).await?;
        }
        Ok(statuses)
    }

    /// Returns a trigger's latest firings, newest first. `state` keeps only those that are in it.
    pub async fn history(
        &self,
        name: &str,
        state: Option<FiringState>,
        limit: u32,
    ) -> Result<Vec<FiringView>> {
        self.require_known(name).await?;
        self.latest_views(name, state, limit).await
    }

    /// Returns a firing as it is shown, with the status of its run.
    pub async fn view(&self, firing: Firing) -> Result<FiringView> {
        let run_status = self.run_status(&firing).await?;
        Ok(FiringView {
            run_status,
            ..FiringView::from(firing)
        })
    }

    /// Fails unless the project has a trigger of this name, or has firings of one.
    pub(super) async fn require_known(&self, name: &str) -> Result<()> {
        let workspace = self.loader.load().await?;
        match workspace.trigger(name) {
            Ok(_) => Ok(()),
            Err(error) if self.latest(name, None, 1).await?.is_empty() => Err(error),
            Err(_) => Ok(()),
        }
    }

    pub(super) async fn latest(
        &self,
        name: &str,
        state: Option<FiringState>,
        limit: u32,
    ) -> Result<Vec<Firing>> {
        self.query(FiringQuery {
            trigger: Some(name.to_owned()),
            state,
            limit,
            ..FiringQuery::default()
        })
        .await
    }

    pub(super) async fn run_status(&self, firing: &Firing) -> Result<Option<Status>> {
        let Some(run) = &firing.run else {
            return Ok(None);
        };
        let summary = self.backend.store().await?.summary(run).await?;
        Ok(summary.map(|summary| summary.status))
    }

    async fn latest_views(
        &self,
        name: &str,
        state: Option<FiringState>,
        limit: u32,
    ) -> Result<Vec<FiringView>> {
        let mut views = Vec::new();
        for firing in self.latest(name, state, limit).await? {
            views.push(self.view(firing).await?);
        }
        Ok(views)
    }

    fn describe(&self, trigger: &TriggerConfig, from: Option<&str>) -> Result<TriggerStatus> {
        let mut status = TriggerStatus {
            name: trigger.name.clone(),
            kind: trigger.source.kind(),
            source: Some(trigger.describe_source()),
            ..TriggerStatus::default()
        };
        match &trigger.target {
            TriggerTarget::Workflow { name, .. } => status.workflow = Some(name.clone()),
            TriggerTarget::Event { name } => status.event = Some(name.clone()),
        }

        match &trigger.source {
            TriggerSource::Schedule(schedule) => status.next = next_times(schedule, from)?,
            TriggerSource::Webhook(webhook) => {
                status.problem = webhook.verifier().err().as_ref().map(Error::to_string);
            }
            TriggerSource::Folder(folder) => {
                status.problem = why_unreadable(folder, self.loader.dir().root());
            }
        }
        Ok(status)
    }

    async fn add_firings(&self, status: &mut TriggerStatus) -> Result<()> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(());
        };
        let name = &status.name;
        let unfinished = store.unfinished_firings(name).await?;

        status.pending = unfinished.pending;
        status.failed = unfinished.failed;
        status.last = self.latest_views(name, None, 1).await?.pop();
        status.failures = self
            .latest_views(name, Some(FiringState::Failed), LISTED_FAILURES)
            .await?;
        Ok(())
    }

    async fn names_with_unfinished_firings(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for state in [FiringState::Pending, FiringState::Failed] {
            let query = FiringQuery {
                state: Some(state),
                limit: SEARCHED_FIRINGS,
                ..FiringQuery::default()
            };
            for firing in self.query(query).await? {
                names.insert(firing.trigger);
            }
        }
        Ok(names)
    }
}

impl From<Firing> for FiringView {
    fn from(firing: Firing) -> Self {
        Self {
            id: firing.id,
            time: firing.fired_at,
            state: firing.state.name(),
            run: firing.run,
            run_status: None,
            reason: firing.reason,
        }
    }
}

fn next_times(schedule: &Schedule, from: Option<&str>) -> Result<Vec<String>> {
    let mut after = match from {
        Some(text) => parse_time(&schedule.zone, text)?,
        None => to_seconds(Timestamp::now()),
    };

    let mut times = Vec::new();
    while times.len() < NEXT_TIMES
        && let Some(next) = schedule.next_after(after)
    {
        times.push(schedule.zone.format(next));
        after = next;
    }
    Ok(times)
}
