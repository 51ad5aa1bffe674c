//! The queues of the in-memory store.

use async_trait::async_trait;

use super::runs::RunRow;
use super::{Data, MemoryStore};
use crate::RunId;
use crate::store::{Lease, Queue, QueuePlace, Queues, StoreError};

/// One run in a queue. The runs whose turn has come are ahead of all that wait.
pub(super) struct TurnRow {
    run: RunId,
    limit: u32,
    state: TurnState,
    is_latecomer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TurnState {
    Waiting,
    Offered,
    Taken,
}

#[async_trait]
impl Queues for MemoryStore {
    async fn take_turn(&self, lease: &Lease, queue: &Queue) -> Result<bool, StoreError> {
        let mut data = self.data();
        data.check_lease(lease)?;
        if data.turn(data.run(&lease.run)?).is_none() {
            data.join_queue(&lease.run, queue, true)?;
        }
        Ok(data.try_take_turn(&lease.run, queue))
    }

    async fn queue_place(&self, id: &RunId) -> Result<Option<QueuePlace>, StoreError> {
        let data = self.data();
        let Some(run) = data.runs.get(id) else {
            return Ok(None);
        };
        let Some(own) = data.turn(run) else {
            return Ok(None);
        };

        let mut place = QueuePlace {
            has_turn: own.state != TurnState::Waiting,
            holders: Vec::new(),
            ahead: 0,
        };
        for turn in data.queue_of(run) {
            match turn.state {
                TurnState::Waiting if turn.run == *id || place.has_turn => break,
                TurnState::Waiting => place.ahead += 1,
                _ if turn.run == *id => {}
                _ => place.holders.push(turn.run.clone()),
            }
        }
        Ok(Some(place))
    }
}

impl Data {
    /// Returns the first run of a queue in which a new run would have to wait.
    pub(super) fn holder_if_busy(&self, queue: &Queue) -> Option<RunId> {
        let turns = self.queues.get(&queue.id)?;
        let has_room = turns.len() < queue.limit as usize
            && turns.iter().all(|turn| turn.state != TurnState::Waiting);
        if has_room {
            return None;
        }
        Some(turns.first()?.run.clone())
    }

    pub(super) fn join_queue(
        &mut self,
        run: &RunId,
        queue: &Queue,
        is_latecomer: bool,
    ) -> Result<(), StoreError> {
        self.run_mut(run)?.queue = Some(queue.id.clone());
        let turns = self.queues.entry(queue.id.clone()).or_default();
        turns.push(TurnRow {
            run: run.clone(),
            limit: queue.limit,
            state: TurnState::Waiting,
            is_latecomer,
        });
        offer_turns(turns);
        Ok(())
    }

    /// Takes the run's turn if it has come, and returns whether the run holds it.
    pub(super) fn try_take_turn(&mut self, run: &RunId, queue: &Queue) -> bool {
        for turn in self.queues.get_mut(&queue.id).into_iter().flatten() {
            if turn.run == *run && turn.state != TurnState::Waiting {
                turn.state = TurnState::Taken;
                return true;
            }
        }
        false
    }

    /// Takes a run out of its queue, and returns the runs that are offered their turns for it.
    pub(super) fn leave_queue(&mut self, run: &RunId, queue: &Queue) -> Vec<RunId> {
        let Some(turns) = self.queues.get_mut(&queue.id) else {
            return Vec::new();
        };
        turns.retain(|turn| turn.run != *run);
        let offered = offer_turns(turns);
        if turns.is_empty() {
            self.queues.remove(&queue.id);
        }
        offered
    }

    /// Returns whether a run is in a queue, and has yet to take its turn.
    pub(super) fn awaits_turn(&self, run: &RunRow) -> bool {
        self.turn(run)
            .is_some_and(|turn| turn.state != TurnState::Taken)
    }

    pub(super) fn is_offered_turn(&self, run: &RunRow) -> bool {
        self.turn(run)
            .is_some_and(|turn| turn.state == TurnState::Offered)
    }

    pub(super) fn is_latecomer(&self, run: &RunRow) -> bool {
        self.turn(run).is_some_and(|turn| turn.is_latecomer)
    }

    fn turn(&self, run: &RunRow) -> Option<&TurnRow> {
        self.queue_of(run)
            .iter()
            .find(|turn| turn.run == run.header.id)
    }

    fn queue_of(&self, run: &RunRow) -> &[TurnRow] {
        match run.queue.as_ref().and_then(|queue| self.queues.get(queue)) {
            Some(turns) => turns,
            None => &[],
        }
    }
}

/// Offers the free turns to the first runs that wait, and returns those runs.
fn offer_turns(turns: &mut [TurnRow]) -> Vec<RunId> {
    let mut offered = Vec::new();
    for (holders, turn) in turns.iter_mut().enumerate() {
        if turn.state != TurnState::Waiting {
            continue;
        }
        if holders >= turn.limit as usize {
            break;
        }
        turn.state = TurnState::Offered;
        offered.push(turn.run.clone());
    }
    offered
}
