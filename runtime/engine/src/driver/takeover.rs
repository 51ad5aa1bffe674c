//! Becoming the driver of a stored run.

use std::sync::Arc;

use stipule_plan::Plan;

use super::entries::{
    events_entry, read_external_events, read_messages, transition_entry, unchanged_entry,
};
use super::{ActiveRun, Committed, Driver, Handover, LeaseGuard};
use crate::event::{CallEnding, Event, Fact};
use crate::record::SkillUsed;
use crate::store::{InboxMessage, StoreError};
use crate::{
    Effect, Failure, FailureKind, Machine, Progress, RunId, Status, Timestamp, Transition,
};

/// After so many takeovers that got nowhere, the run itself is the likely cause: it may exhaust its
/// driver's memory, or make a commit that the store refuses.
const MAX_FRUITLESS_TAKEOVERS: u32 = 5;

/// A takeover from this epoch on gets a commit of its own, so that a crash loop is counted. A run's
/// second driver is usually the worker that starts it, or whoever gives its first approval.
const FIRST_SUSPECT_EPOCH: u32 = 3;

/// What a stored run is resumed with.
pub struct Takeover {
    /// The plan that the run is pinned to.
    pub plan: Arc<Plan>,
    /// The model that every step is to ask in place of its own.
    pub forced_model: Option<String>,
    /// What to do if the run has failed.
    pub if_failed: IfFailed,
    /// The versions in the plan that have been rolled back. No step starts one of them.
    pub rolled_back: Vec<SkillUsed>,
}

/// What becomes of a failed run that is taken over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfFailed {
    /// The work that failed is opened again, as when a person resumes the run.
    TryAgain,
    /// The run stays failed, as when a server or a worker picks it up unasked.
    Leave,
}

/// A stored run that has been claimed, with a machine that has started no work.
struct Claimed {
    lease: LeaseGuard,
    machine: Machine,
    past: Vec<Event>,
    messages: Vec<InboxMessage>,
}

impl Driver {
    /// Claims a stored run, and answers its messages. Returns nothing if it, or another run of its
    /// family, has a driver. A run whose turn has not come does no work, and is left queued.
    pub async fn take_over(
        self,
        run: &RunId,
        takeover: Takeover,
    ) -> Result<Option<Box<ActiveRun>>, StoreError> {
        let Some(mut claimed) = self.claim(run, &takeover.plan).await? else {
            return Ok(None);
        };
        claimed.machine.set_rolled_back(takeover.rolled_back);

        let handover = Handover::new(&self, &takeover.plan);
        let makes_calls = !takeover.plan.uses.capabilities.is_empty();
        let is_unattended = takeover.if_failed == IfFailed::Leave;
        let stays_ended = is_unattended && claimed.has_ended();
        tracing::debug!(%run, is_unattended, stays_ended, "taking a run over");

        let goes_on = !stays_ended && claimed.machine.state().can_resume();
        if goes_on && !claimed.take_turn().await? {
            return self
                .leave_queued(claimed, handover, takeover.forced_model)
                .await
                .map(Some);
        }

        let mut first_events = Vec::new();
        if goes_on && claimed.machine.reopen(takeover.forced_model) {
            if is_unattended && claimed.lease.epoch() >= FIRST_SUSPECT_EPOCH {
                first_events = claimed.count_takeover().await?;
            }
            if !claimed.has_ended() {
                if makes_calls {
                    self.refresh_policy(&mut claimed.machine);
                }
                read_external_events(&mut claimed.machine, &claimed.messages);
                claimed.machine.enter_run(takeover.plan);
            }
        }

        let mut committed = self
            .commit(&mut claimed.lease, &mut claimed.machine, &claimed.messages)
            .await?;
        committed.transition.events.splice(0..0, first_events);
        Ok(Some(Box::new(ActiveRun {
            driver: self,
            handover,
            lease: claimed.lease,
            machine: claimed.machine,
            makes_calls,
            has_turn: true,
            past: claimed.past,
            committed,
        })))
    }

    /// Answers the messages of a run whose turn has not come, and releases it.
    async fn leave_queued(
        self,
        mut claimed: Claimed,
        handover: Handover,
        forced_model: Option<String>,
    ) -> Result<Box<ActiveRun>, StoreError> {
        // Looking at a queued run is no takeover, so it is recorded only if it changes something.
        if claimed.has_ended() || forced_model != claimed.machine.state().header.forced_model {
            claimed.machine.reopen(forced_model);
        }
        self.drain_inbox(&mut claimed.lease, &mut claimed.machine, Status::Queued)
            .await?;

        Ok(Box::new(ActiveRun {
            driver: self,
            handover,
            lease: claimed.lease,
            machine: claimed.machine,
            makes_calls: false,
            has_turn: false,
            past: claimed.past,
            committed: Committed::default(),
        }))
    }

    /// Takes a run to its end or its next wait, provided that this needs no model and no
    /// capability, as after a rejection or a timeout. Returns whether it has. If not, the run is as
    /// it was. A queued run is at its next wait already.
    pub async fn advance_without_adapters(
        &self,
        run: &RunId,
        plan: Arc<Plan>,
    ) -> Result<bool, StoreError> {
        let Some(mut claimed) = self.claim(run, &plan).await? else {
            return Ok(false);
        };
        if !claimed.has_ended() && !claimed.take_turn().await? {
            self.drain_inbox(&mut claimed.lease, &mut claimed.machine, Status::Queued)
                .await?;
            return Ok(true);
        }

        let machine = &mut claimed.machine;
        let unchanged = unchanged_entry(machine.state());

        let forced_model = machine.state().header.forced_model.clone();
        if !machine.state().status().has_ended() && machine.reopen(forced_model) {
            self.refresh_policy(machine);
            read_external_events(machine, &claimed.messages);
            machine.enter_run(plan);
        }
        read_messages(machine, &claimed.messages);
        let transition = machine.take_transition();

        if needs_adapters(&transition) || machine.state().status() == Status::Running {
            claimed.lease.release(unchanged).await?;
            return Ok(false);
        }

        let context = &mut claimed.lease.context;
        let entry = transition_entry(&transition, machine.state(), &claimed.messages, context)?;
        claimed.lease.release(entry).await?;
        (self.observer)(Progress::Committed {
            run,
            events: &transition.events,
        });
        claimed.lease.context.report_decisions(&self.observer);
        Ok(true)
    }

    /// Claims a run and loads it. Returns nothing if it, or another run of its family, has a
    /// driver.
    async fn claim(&self, run: &RunId, plan: &Plan) -> Result<Option<Claimed>, StoreError> {
        let Some(mut lease) = LeaseGuard::claim(&self.store, run).await? else {
            return Ok(None);
        };
        let (state, past) = lease.load().await?;
        let mut machine = Machine::new(state, Timestamp::now());

        if !plan.uses.capabilities.is_empty() && machine.state().can_resume() {
            if let Some(parent) = &machine.state().header.parent {
                self.link_fork(parent, run).await?;
            }
            let relatives = self.relatives(machine.state()).await?;
            if let Some(relative) = &relatives.running {
                tracing::debug!(%run, %relative, "stepping back for a related run");
                lease.release(unchanged_entry(machine.state())).await?;
                return Ok(None);
            }
            machine.set_ledger(relatives.ledger);
        }

        let messages = self.store.inbox(run).await?;
        Ok(Some(Claimed {
            lease,
            machine,
            past,
            messages,
        }))
    }
}

impl Claimed {
    fn has_ended(&self) -> bool {
        self.machine.state().status().has_ended()
    }

    async fn take_turn(&self) -> Result<bool, StoreError> {
        self.lease.take_turn(self.machine.state()).await
    }

    /// Gives the takeover a commit of its own, so that it is counted even if the next commit never
    /// lands. Returns that commit's events.
    async fn count_takeover(&mut self) -> Result<Vec<Event>, StoreError> {
        read_messages(&mut self.machine, &self.messages);
        self.abandon_if_stuck();

        let events = self.machine.take_events();
        let state = self.machine.state();
        let context = &mut self.lease.context;
        let entry = events_entry(&events, state, Status::Running, &self.messages, context)?;
        self.messages = self.lease.append(entry).await?;
        Ok(events)
    }

    fn abandon_if_stuck(&mut self) {
        let takeovers = self.machine.state().takeovers_without_progress;
        if takeovers <= MAX_FRUITLESS_TAKEOVERS || self.has_ended() {
            return;
        }

        tracing::warn!(run = %self.lease.run(), takeovers, "abandoning a stuck run");
        let message = format!(
            "the run was taken over {MAX_FRUITLESS_TAKEOVERS} times without making progress; check \
             the logs of the processes that ran it to see why they stopped"
        );
        let failure = Failure::new(FailureKind::Limit, message);
        self.machine.abandon(failure);
    }
}

/// Returns whether a transition depends on a model or a capability.
fn needs_adapters(transition: &Transition) -> bool {
    let has_effect = transition
        .effects
        .iter()
        .any(|effect| !matches!(effect, Effect::Wake { .. }));

    // Without its capability a call would be denied, which is not what policy has said.
    let judges_call = transition.events.iter().any(|event| match &event.fact {
        Fact::CallProposed(_) | Fact::CallAllowed { .. } => true,
        Fact::CallEnded(ending) => matches!(**ending, CallEnding::Denied { .. }),
        _ => false,
    });
    has_effect || judges_call
}
