//! Listing the events that a store has kept.

use std::ops::ControlFlow;

use serde::Serialize;
use serde_json::Value;
use stipule_engine::store::{EventQuery, StoredEvent};
use stipule_engine::{RunId, Timestamp};
use stipule_workspace::Result;

use crate::history::runs::History;

/// An event's data may have a megabyte, so pages are short.
const PAGE_SIZE: usize = 64;

/// Which events to list. A field that is not set admits every event.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    /// The name that an event must have.
    pub name: Option<String>,
    /// The key that an event must have.
    pub key: Option<String>,
    /// The most events to list.
    pub limit: Option<usize>,
}

/// An event as a list shows it.
#[derive(Clone, Debug, Serialize)]
pub struct ListedEvent {
    /// The event's name.
    pub event: String,
    /// The event's key.
    pub key: String,
    /// The id that the sender has given.
    pub id: Option<String>,
    /// The event's data.
    pub data: Value,
    /// The principal that has sent it.
    pub sender: String,
    /// When it was sent.
    pub sent_at: Timestamp,
    /// The runs that have taken it.
    pub taken_by: Vec<RunId>,
}

impl From<StoredEvent> for ListedEvent {
    fn from(stored: StoredEvent) -> Self {
        let event = stored.event;
        Self {
            event: event.subject.name,
            key: event.subject.key,
            id: event.senders_id,
            data: event.data,
            sender: event.sender,
            sent_at: Timestamp(event.sent_at),
            taken_by: stored.taken_by,
        }
    }
}

impl History {
    /// Calls `visit` with each event that `filter` admits, newest first, until it breaks.
    pub async fn list_events(
        &self,
        filter: &EventFilter,
        mut visit: impl FnMut(ListedEvent) -> ControlFlow<()>,
    ) -> Result<()> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(());
        };

        let mut remaining = filter.limit.unwrap_or(usize::MAX);
        let mut before = None;
        while remaining > 0 {
            let query = EventQuery {
                name: filter.name.clone(),
                key: filter.key.clone(),
                before,
                limit: remaining.min(PAGE_SIZE) as u32,
            };
            let page = store.events(query).await?;
            let Some(last) = page.last() else { break };
            before = Some(last.number);
            remaining -= page.len();

            for event in page {
                if visit(event.into()).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
