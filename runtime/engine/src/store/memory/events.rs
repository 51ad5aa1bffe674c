//! The events of the in-memory store.

use async_trait::async_trait;
use stipule_contracts::Digest;

use super::runs::RunRow;
use super::{Data, MemoryStore};
use crate::event::ExternalEvent;
use crate::store::{
    EVENT_RETENTION, EventLog, EventQuery, FiringState, InboxRequest, KnownEvent, Listening,
    Sending, StoreError, StoredEvent, StoredListener, choose_receivers, replacement_id,
    subject_digest,
};
use crate::{RunId, Timestamp};

pub(super) struct EventRow {
    number: i64,
    id: String,
    subject: Digest,
    sent_at: Timestamp,
    /// It is absent once it has been erased.
    event: Option<ExternalEvent>,
    /// The queues whose runs have taken the event.
    taken_in: Vec<Digest>,
    /// Whether a run that has taken the event has been deleted.
    is_orphaned: bool,
}

#[async_trait]
impl EventLog for MemoryStore {
    async fn send_event(&self, mut event: ExternalEvent) -> Result<Sending, StoreError> {
        let mut data = self.data();
        let subject = subject_digest(&event.subject);
        let sent_at = Timestamp(event.sent_at);
        let listeners = data.listeners(&subject, sent_at);

        let mut known = None;
        while let Some(index) = data.events.iter().position(|row| row.id == event.id) {
            event.id = replacement_id(&event.id);
            known = Some(index);
        }
        if let Some(index) = known
            && !data.known_event(index)?.gives_way_to(&event, &listeners)
        {
            return Ok(Sending::Repeated);
        }

        let sending = choose_receivers(&event, &listeners);
        let Sending::Stored { woken } = &sending else {
            return Ok(sending);
        };

        if let Some(index) = known {
            data.events[index].event = None;
            data.events[index].sent_at = sent_at;
        }
        for run in woken {
            data.post(run, InboxRequest::Event(event.clone()))?;
        }
        let row = EventRow {
            number: data.next_number(),
            id: event.id.clone(),
            subject,
            sent_at,
            event: Some(event),
            taken_in: Vec::new(),
            is_orphaned: false,
        };
        data.events.push(row);
        self.notifier.event_sent(&sending);
        Ok(sending)
    }

    async fn events(&self, query: EventQuery) -> Result<Vec<StoredEvent>, StoreError> {
        let data = self.data();
        let mut page = Vec::new();
        for row in data.events.iter().rev() {
            if let Some(event) = &row.event
                && page.len() < query.limit as usize
                && query.before.is_none_or(|before| row.number < before)
                && query
                    .name
                    .as_ref()
                    .is_none_or(|name| *name == event.subject.name)
                && query
                    .key
                    .as_ref()
                    .is_none_or(|key| *key == event.subject.key)
            {
                page.push(StoredEvent {
                    number: row.number,
                    event: event.clone(),
                    taken_by: data.takers(&row.id),
                });
            }
        }
        Ok(page)
    }

    async fn find_listener(
        &self,
        subjects: Vec<String>,
        now: Timestamp,
    ) -> Result<Option<(RunId, String)>, StoreError> {
        for (id, run) in &self.data().runs {
            for listener in run.listeners.values() {
                let subject = listener.subject.to_string();
                if listener.expires_at > now && subjects.contains(&subject) {
                    return Ok(Some((id.clone(), subject)));
                }
            }
        }
        Ok(None)
    }
}

impl Data {
    fn known_event(&self, index: usize) -> Result<KnownEvent, StoreError> {
        let row = &self.events[index];
        let request = row.event.clone().map(InboxRequest::Event);
        Ok(KnownEvent {
            id: row.id.clone(),
            request: request.as_ref().map(serde_json::to_string).transpose()?,
            is_taken: row.is_orphaned || !self.takers(&row.id).is_empty(),
        })
    }

    /// Returns the waits for a subject that have not timed out by `sent_at`.
    fn listeners(&self, subject: &Digest, sent_at: Timestamp) -> Vec<StoredListener> {
        let mut listeners = Vec::new();
        for (id, run) in &self.runs {
            for listener in run.listeners.values() {
                if listener.subject == *subject && listener.expires_at > sent_at {
                    listeners.push(StoredListener {
                        run: id.clone(),
                        step: listener.step.as_str().to_owned(),
                        schema: listener.schema.clone(),
                    });
                }
            }
        }
        listeners
    }

    pub(super) fn has_events_after(&self, number: i64) -> bool {
        self.events.last().is_some_and(|row| row.number > number)
    }

    fn takers(&self, event: &str) -> Vec<RunId> {
        let mut takers = Vec::new();
        for (id, run) in &self.runs {
            if run.taken_events.contains(event) && !run.inherited_events.contains(event) {
                takers.push(id.clone());
            }
        }
        takers.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        takers
    }

    pub(super) fn change_listeners(
        &mut self,
        id: &RunId,
        listening: &Listening,
    ) -> Result<(), StoreError> {
        if listening.is_empty() {
            return Ok(());
        }

        let run = self.run_mut(id)?;
        run.taken_events.extend(listening.taken.iter().cloned());
        for step in &listening.stopped {
            run.listeners.remove(step);
        }
        for listener in &listening.started {
            run.listeners
                .insert(listener.step.clone(), listener.clone());
        }

        if let Some(queue) = run.queue.clone() {
            for row in &mut self.events {
                if listening.taken.contains(&row.id) {
                    row.taken_in.push(queue.clone());
                }
            }
        }
        for event in self.early_events(self.run(id)?, &listening.new_subjects()) {
            self.post(id, InboxRequest::Event(event))?;
        }
        Ok(())
    }

    /// Returns the stored events that a run gets when it starts to listen for some subjects.
    fn early_events(&self, run: &RunRow, subjects: &[&str]) -> Vec<ExternalEvent> {
        let mut events = Vec::new();
        for row in &self.events {
            if row.number <= run.events_after || !subjects.contains(&row.subject.as_str()) {
                continue;
            }
            let is_taken_in_queue = row
                .taken_in
                .iter()
                .any(|queue| run.queue.as_ref() == Some(queue));
            let is_spent =
                run.taken_events.contains(&row.id) || (is_taken_in_queue && self.is_latecomer(run));
            if !is_spent {
                events.extend(row.event.clone());
            }
        }
        events
    }

    /// Marks the events that a deleted run has taken.
    pub(super) fn orphan_events(&mut self, run: &RunRow) {
        for row in &mut self.events {
            row.is_orphaned |= run.taken_events.contains(&row.id);
        }
    }

    pub(super) fn erase_orphaned_events(&mut self) {
        let last_unneeded = self.last_unneeded_event();
        for row in &mut self.events {
            if row.is_orphaned && row.number <= last_unneeded {
                row.event = None;
            }
        }
    }

    /// Erases the events that were sent by a time, and before every remaining run was admitted.
    pub(super) fn erase_events_sent_by(&mut self, time: Timestamp) {
        let oldest_run = self.runs.values().map(|run| run.events_after).min();
        let mut needed_from = Timestamp::NEVER;
        for row in self.firings.values() {
            if row.firing.state == FiringState::Pending {
                needed_from = needed_from.min(row.firing.fired_at);
            }
        }

        for row in &mut self.events {
            let is_unneeded = row.number <= oldest_run.unwrap_or(i64::MAX);
            if row.sent_at <= time && row.sent_at < needed_from && is_unneeded {
                row.event = None;
            }
        }
    }

    pub(super) fn expire_events(&mut self, now: Timestamp) {
        let oldest = now.before(EVENT_RETENTION);
        let last_unneeded = self.last_unneeded_event();
        let is_expired = |row: &mut EventRow| row.sent_at < oldest && row.number <= last_unneeded;
        for row in self.events.extract_if(.., is_expired) {
            for run in self.runs.values_mut() {
                run.taken_events.remove(&row.id);
            }
        }
        self.erase_orphaned_events();
    }

    /// Returns the number up to which no unfinished run can get an event.
    fn last_unneeded_event(&self) -> i64 {
        let unfinished = self.runs.values().filter(|run| !run.status.has_ended());
        let oldest = unfinished.map(|run| run.events_after).min();
        oldest.unwrap_or(i64::MAX)
    }
}
