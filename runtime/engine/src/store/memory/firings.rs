//! The firings of the in-memory store.

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::Digest;

use super::{Data, MemoryStore};
use crate::Timestamp;
use crate::store::{
    AddedFiring, Firing, FiringOutcome, FiringQuery, FiringState, Firings, NewFiring,
    PRUNED_FIRING, StoreError, UnfinishedFirings,
};

pub(super) struct FiringRow {
    pub(super) firing: Firing,
    pub(super) payload: Option<Value>,
    pub(super) files: Vec<Digest>,
    pub(super) forget_at: Timestamp,
}

pub(super) struct ScheduleRow {
    schedule: String,
    since: Timestamp,
}

#[async_trait]
impl Firings for MemoryStore {
    async fn add_firing(&self, new: NewFiring) -> Result<AddedFiring, StoreError> {
        let mut data = self.data();
        for row in data.firings.values() {
            if row.firing.trigger == new.trigger && row.firing.id == new.id {
                return Ok(AddedFiring {
                    firing: row.firing.clone(),
                    is_new: false,
                });
            }
        }
        data.check_blobs(&new.files)?;
        data.end_holds(&new.files);

        let firing = new.stored_as(data.next_number());
        let row = FiringRow {
            firing: firing.clone(),
            payload: Some(new.payload),
            files: new.files,
            forget_at: new.forget_at,
        };
        data.firings.insert(firing.number, row);
        self.notifier.firing_pending();
        Ok(AddedFiring {
            firing,
            is_new: true,
        })
    }

    async fn settle_firing(&self, number: i64, outcome: FiringOutcome) -> Result<bool, StoreError> {
        let mut data = self.data();
        let Some(row) = data.firings.get_mut(&number) else {
            return Ok(false);
        };
        if !outcome.replaces(row.firing.state) {
            return Ok(false);
        }

        row.firing.state = outcome.state;
        row.firing.run = outcome.run;
        row.firing.reason = outcome.reason;
        if !outcome.state.keeps_payload() {
            row.drop_payload();
        }
        if outcome.state == FiringState::Pending {
            self.notifier.firing_pending();
        }
        Ok(true)
    }

    async fn firings(&self, query: FiringQuery) -> Result<Vec<Firing>, StoreError> {
        let mut page = Vec::new();
        for row in self.data().firings.values() {
            if matches(&row.firing, &query) {
                page.push(row.firing.clone());
            }
        }

        if !query.is_oldest_first {
            page.reverse();
        }
        page.truncate(query.limit as usize);
        Ok(page)
    }

    async fn firing_payload(&self, number: i64) -> Result<Option<Value>, StoreError> {
        let data = self.data();
        Ok(data
            .firings
            .get(&number)
            .and_then(|row| row.payload.clone()))
    }

    async fn unfinished_firings(&self, trigger: &str) -> Result<UnfinishedFirings, StoreError> {
        let mut counts = UnfinishedFirings::default();
        for row in self.data().firings.values() {
            if row.firing.trigger == trigger {
                counts.pending += u64::from(row.firing.state == FiringState::Pending);
                counts.failed += u64::from(row.firing.state == FiringState::Failed);
            }
        }
        Ok(counts)
    }

    async fn serve_schedule(
        &self,
        trigger: &str,
        schedule: &str,
        now: Timestamp,
    ) -> Result<Timestamp, StoreError> {
        let schedules = &mut self.data().schedules;
        if let Some(row) = schedules.get(trigger)
            && row.schedule == schedule
        {
            return Ok(row.since);
        }

        let row = ScheduleRow {
            schedule: schedule.to_owned(),
            since: now,
        };
        schedules.insert(trigger.to_owned(), row);
        Ok(now)
    }
}

impl FiringRow {
    fn drop_payload(&mut self) {
        self.payload = None;
        self.files.clear();
    }
}

impl Data {
    /// Gives up the failed firings that were fired by a time.
    pub(super) fn erase_failed_firings(&mut self, time: Timestamp) {
        for row in self.firings.values_mut() {
            if row.firing.state == FiringState::Failed && row.firing.fired_at <= time {
                row.firing.state = FiringState::Skipped;
                row.firing.reason = Some(PRUNED_FIRING.to_owned());
                row.drop_payload();
            }
        }
    }
}

fn matches(firing: &Firing, query: &FiringQuery) -> bool {
    let is_on_page = match query.after {
        None => true,
        Some(after) if query.is_oldest_first => firing.number > after,
        Some(after) => firing.number < after,
    };
    is_on_page
        && query
            .trigger
            .as_ref()
            .is_none_or(|name| *name == firing.trigger)
        && query.id.as_ref().is_none_or(|id| *id == firing.id)
        && query.state.is_none_or(|state| state == firing.state)
}
