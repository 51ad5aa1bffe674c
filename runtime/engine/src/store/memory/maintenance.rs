//! Deleting runs from the in-memory store.

use std::collections::HashSet;

use async_trait::async_trait;
use stipule_contracts::Digest;

use super::runs::RunRow;
use super::{Data, MemoryStore};
use crate::store::{Deletion, Health, Maintenance, NOTICE_RETENTION, PinKind, Pruned, StoreError};
use crate::{RunId, Timestamp};

#[async_trait]
impl Maintenance for MemoryStore {
    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError> {
        let mut data = self.data();
        let originals = data.remove_runs(|run| {
            run.header.shadow_of.is_none() && run.status.has_ended() && ended_at(run) <= before
        });

        let remaining: HashSet<RunId> = data.runs.keys().cloned().collect();
        let shadows = data.remove_runs(|run| match &run.header.shadow_of {
            Some(original) => !remaining.contains(original),
            None => false,
        });

        // A cached answer does not name its run, but was stored before that run ended. A shadow
        // ends after its original.
        let last_end = shadows.iter().map(ended_at).fold(before, Timestamp::max);
        let now = Timestamp::now();
        data.answers
            .retain(|_, answer| answer.expires_at >= now && answer.stored_at > last_end);
        data.erase_events_sent_by(before);
        data.erase_failed_firings(before);
        data.expire(now);
        data.delete_orphans();
        self.notifier.deleted_runs();

        let entries = originals
            .iter()
            .chain(&shadows)
            .flat_map(|run| &run.entries);
        Ok(Pruned {
            runs: originals.len() as u64,
            freed_bytes: entries.map(|entry| entry.len() as u64).sum(),
        })
    }

    async fn delete_run(&self, id: &RunId) -> Result<Deletion, StoreError> {
        let mut data = self.data();
        let Some(run) = data.runs.get(id) else {
            return Ok(Deletion::NotFound);
        };
        if !run.status.has_ended() {
            return Ok(Deletion::Unfinished);
        }

        let started_at = run.header.started_at;
        let removed = data
            .remove_runs(|run| run.header.id == *id || run.header.shadow_of.as_ref() == Some(id));
        let last_end = removed
            .iter()
            .map(ended_at)
            .fold(started_at, Timestamp::max);
        data.answers
            .retain(|_, answer| !(started_at..=last_end).contains(&answer.stored_at));
        data.delete_orphans();
        self.notifier.deleted_runs();
        Ok(Deletion::Deleted)
    }

    async fn expire(&self, now: Timestamp) -> Result<(), StoreError> {
        self.data().expire(now);
        Ok(())
    }

    async fn check_health(&self) -> Result<Health, StoreError> {
        let runs = self.data().runs.len() as u64;
        Ok(Health::Memory { runs })
    }
}

fn ended_at(run: &RunRow) -> Timestamp {
    run.left_at.unwrap_or_else(Timestamp::now)
}

impl Data {
    fn remove_runs(&mut self, is_removed: impl Fn(&RunRow) -> bool) -> Vec<RunRow> {
        let removed = self.runs.extract_if(|_, run| is_removed(run));
        let removed: Vec<RunRow> = removed.map(|(_, run)| run).collect();
        for run in &removed {
            self.orphan_events(run);
            self.anonymize_decisions(&run.header.id);
        }
        removed
    }

    fn expire(&mut self, now: Timestamp) {
        self.expire_events(now);
        self.firings
            .retain(|_, row| row.payload.is_some() || row.forget_at > now);
        let oldest = now.before(NOTICE_RETENTION);
        self.notices
            .retain(|notice| notice.row.created_at >= oldest);
    }

    /// Deletes whatever belongs only to runs that are gone.
    fn delete_orphans(&mut self) {
        self.runs_by_key.retain(|_, id| self.runs.contains_key(id));
        self.feedback.retain(|id, _| self.runs.contains_key(id));
        self.follow_ups
            .retain(|_, row| self.runs.contains_key(&row.stored.work.run));
        self.notices.retain(|stored| {
            let run = stored.row.notice.run();
            run.is_none_or(|id| self.runs.contains_key(id))
        });
        for row in self.firings.values_mut() {
            row.firing.run.take_if(|id| !self.runs.contains_key(id));
        }
        self.erase_orphaned_events();
        self.delete_orphaned_samples();
        self.delete_unused_contents_and_blobs();
    }

    /// A live rollout keeps the hash of each sample's key, or that key would count again.
    fn delete_orphaned_samples(&mut self) {
        let mut live = self.routings();
        live.retain(|routing| routing.is_live);

        self.samples.retain(|_, row| {
            let sample = &mut row.sample;
            if self.runs.contains_key(&RunId(sample.run.clone())) {
                return true;
            }
            sample.run.clear();
            sample.step.clear();
            sample.shadow_run = None;
            live.iter().any(|routing| routing.number == sample.rollout)
        });
    }

    fn delete_unused_contents_and_blobs(&mut self) {
        let mut used = HashSet::new();
        for run in self.runs.values() {
            used.extend(run.header.pins.index());
            let blobs = run.blobs.iter().map(Digest::as_str);
            used.extend(blobs.map(|digest| (PinKind::Blob, digest)));
        }
        for row in self.firings.values() {
            let blobs = row.files.iter().map(Digest::as_str);
            used.extend(blobs.map(|digest| (PinKind::Blob, digest)));
        }
        for (_, pins) in &self.releases {
            used.extend(pins.index());
        }

        let now = Timestamp::now();
        self.contents
            .retain(|digest, _| used.contains(&(PinKind::Content, digest.as_str())));
        self.blobs.retain(|digest, blob| {
            let is_held = blob.held_until.is_some_and(|held_until| held_until >= now);
            is_held || used.contains(&(PinKind::Blob, digest.as_str()))
        });
    }
}
