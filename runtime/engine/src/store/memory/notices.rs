//! The outbox of the in-memory store.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::{Data, MemoryStore};
use crate::Timestamp;
use crate::store::{
    Notice, NoticeLease, NoticeOutcome, NoticeRouter, Outbox, OutboxRow, StoreError,
};

pub(super) struct NoticeRow {
    pub(super) row: OutboxRow,
    /// Whether `next_at` is the end of a lease.
    is_leased: bool,
}

impl NoticeRow {
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.row.next_at.is_some_and(|next_at| next_at <= now)
    }
}

#[async_trait]
impl Outbox for MemoryStore {
    fn notice_router(&self) -> &NoticeRouter {
        &self.router
    }

    async fn due_destinations(&self, now: Timestamp) -> Result<Vec<String>, StoreError> {
        let mut destinations = BTreeSet::new();
        for notice in &self.data().notices {
            if notice.is_due(now) {
                destinations.insert(notice.row.destination.clone());
            }
        }
        Ok(destinations.into_iter().collect())
    }

    async fn lease_notices(&self, request: NoticeLease) -> Result<Vec<OutboxRow>, StoreError> {
        let mut leased = Vec::new();
        for notice in &mut self.data().notices {
            if leased.len() < request.limit as usize
                && notice.row.destination == request.destination
                && notice.is_due(request.now)
            {
                notice.is_leased = true;
                notice.row.attempts += 1;
                notice.row.next_at = Some(request.until);
                leased.push(notice.row.clone());
            }
        }
        Ok(leased)
    }

    async fn settle_notice(
        &self,
        row: &OutboxRow,
        outcome: NoticeOutcome,
    ) -> Result<(), StoreError> {
        let notices = &mut self.data().notices;
        let NoticeOutcome::Failed { error, retry_at } = outcome else {
            notices.retain(|notice| notice.row.id != row.id);
            return Ok(());
        };

        if let Some(notice) = notices.iter_mut().find(|notice| notice.row.id == row.id)
            && notice.row.attempts == row.attempts
        {
            notice.is_leased = false;
            notice.row.next_at = retry_at;
            notice.row.last_error = Some(error);
        }
        Ok(())
    }

    async fn undelivered_notices(&self, limit: u32) -> Result<Vec<OutboxRow>, StoreError> {
        let data = self.data();
        let newest = data.notices.iter().rev().take(limit as usize);
        Ok(newest.map(|notice| notice.row.clone()).collect())
    }

    async fn make_notices_due(&self, now: Timestamp) -> Result<(), StoreError> {
        for notice in &mut self.data().notices {
            if !notice.is_leased {
                notice.row.next_at = Some(now);
            }
        }
        self.notifier.notices_due();
        Ok(())
    }
}

impl MemoryStore {
    pub(super) fn add_notices(&self, data: &mut Data, notices: &[Notice]) {
        for row in self.router.address(notices) {
            data.notices.push(NoticeRow {
                row,
                is_leased: false,
            });
            self.notifier.notices_due();
        }
    }
}
