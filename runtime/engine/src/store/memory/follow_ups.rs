//! The follow-ups of the in-memory store.

use async_trait::async_trait;
use stipule_rollout::Sample;

use super::{Data, DriverId, MemoryStore};
use crate::Timestamp;
use crate::store::{
    Finishing, FollowUp, FollowUpLease, FollowUpRequest, FollowUpResult, FollowUps, StoreError,
    StoredFollowUp,
};

pub(super) struct FollowUpRow {
    pub(super) stored: StoredFollowUp,
    /// It is absent while the follow-up is postponed.
    owner: Option<DriverId>,
    not_before: Timestamp,
}

#[async_trait]
impl FollowUps for MemoryStore {
    async fn lease_follow_ups(
        &self,
        request: FollowUpRequest,
    ) -> Result<Vec<FollowUpLease>, StoreError> {
        let find = |under_way: Vec<i64>| async move {
            let mut data = self.data();
            Ok(data.take_follow_ups(self.driver, request, &under_way))
        };
        self.follow_up_leases.lease(find).await
    }

    async fn finish_follow_up(
        &self,
        lease: &FollowUpLease,
        result: FollowUpResult,
    ) -> Result<Finishing, StoreError> {
        let mut data = self.data();
        if !data.follow_ups.contains_key(&lease.number) {
            return Ok(Finishing::Gone);
        }

        if let Some((run, entry)) = result.shadow {
            self.admit_locked(&mut data, run, entry)?;
        }
        if !result.feedback.is_empty() {
            self.edit_rollouts(&mut data, |data| data.add_evidence(&[], &result.feedback));
        }
        data.follow_ups.remove(&lease.number);
        Ok(Finishing::Stored)
    }

    async fn postpone_follow_up(
        &self,
        lease: &FollowUpLease,
        until: Timestamp,
    ) -> Result<(), StoreError> {
        if let Some(row) = self.data().follow_ups.get_mut(&lease.number)
            && row.owner == Some(self.driver)
        {
            row.owner = None;
            row.not_before = until;
        }
        Ok(())
    }

    async fn count_own_follow_ups(&self) -> Result<u64, StoreError> {
        let data = self.data();
        let rows = data.follow_ups.values();
        Ok(rows.filter(|row| row.owner == Some(self.driver)).count() as u64)
    }
}

impl MemoryStore {
    /// Stores those of an entry's follow-ups that are worth paying for.
    pub(super) fn add_follow_ups(&self, data: &mut Data, follow_ups: Vec<FollowUp>) {
        for work in follow_ups {
            let is_repeat = work
                .shadow_sample()
                .is_some_and(|sample| data.is_key_sampled(sample) || data.is_key_shadowed(sample));
            if is_repeat || !work.is_wanted(&data.rollouts) {
                continue;
            }

            let number = data.next_number();
            let row = FollowUpRow {
                stored: StoredFollowUp {
                    number,
                    adoptions: 0,
                    work,
                },
                owner: Some(self.driver),
                not_before: Timestamp(0),
            };
            data.follow_ups.insert(number, row);
            self.notifier.follow_ups_stored();
        }
    }
}

impl Data {
    pub(super) fn is_adoptable(&self, row: &FollowUpRow, now: Timestamp) -> bool {
        match row.owner {
            Some(owner) => !self.living_drivers.contains(&owner),
            None => row.not_before <= now,
        }
    }

    fn is_key_shadowed(&self, sample: &Sample) -> bool {
        let rows = self.follow_ups.values();
        rows.filter_map(|row| row.stored.work.shadow_sample())
            .any(|pending| pending.rollout == sample.rollout && pending.key == sample.key)
    }

    fn take_follow_ups(
        &mut self,
        driver: DriverId,
        request: FollowUpRequest,
        under_way: &[i64],
    ) -> Vec<StoredFollowUp> {
        let mut own = Vec::new();
        let mut adoptable = Vec::new();
        for (&number, row) in &self.follow_ups {
            if under_way.contains(&number) {
                continue;
            }
            if row.owner == Some(driver) {
                own.push(number);
            } else if request.adopts && self.is_adoptable(row, request.now) {
                adoptable.push(number);
            }
        }

        let mut taken = Vec::new();
        for number in own.into_iter().chain(adoptable) {
            if taken.len() == request.limit as usize {
                break;
            }
            let Some(row) = self.follow_ups.get_mut(&number) else {
                continue;
            };
            if !row.stored.work.is_wanted(&self.rollouts) {
                self.follow_ups.remove(&number);
                continue;
            }

            if row.owner != Some(driver) {
                row.owner = Some(driver);
                row.stored.adoptions += 1;
            }
            taken.push(row.stored.clone());
        }
        taken
    }
}
