//! Becoming the driver of a stored run.

use std::sync::Arc;

use stipule_plan::Plan;

use super::{ActiveRun, Driver, IfFailed, LeaseGuard, entry, read_letters};
use crate::event::{Ending, Event, Fact};
use crate::record::SkillUsed;
use crate::store::{Entry, InboxMessage, StoreError};
use crate::{Effect, Failure, FailureKind, Machine, Progress, RunId, Status, Timestamp};

/// After so many takeovers that got nowhere, the run itself is the likely cause: it may exhaust its
/// driver's memory, or make a commit that the store refuses.
const MOST_FRUITLESS_TAKEOVERS: u32 = 5;

/// A run's second driver is usually the worker that starts it, or whoever gives its first approval.
const FIRST_SUSPECT_EPOCH: u32 = 3;

/// What a stored run goes on with.
pub struct Takeover {
    pub plan: Arc<Plan>,
    pub forced_model: Option<String>,
    pub if_failed: IfFailed,
    /// The versions in the plan that have been rolled back. No step starts one of them.
    pub rolled_back: Vec<SkillUsed>,
}

/// A stored run that has been claimed, with a machine that has started no work.
struct Claimed {
    hold: LeaseGuard,
    machine: Machine,
    past: Vec<Event>,
    letters: Vec<InboxMessage>,
}

impl Driver {
    /// Claims a stored run, and answers its letters. Returns nothing if it, or another run of its
    /// family, has a driver.
    pub async fn take_over(
        self,
        run: &RunId,
        takeover: Takeover,
    ) -> Result<Option<Box<ActiveRun>>, StoreError> {
        let Takeover {
            plan,
            forced_model,
            if_failed,
            rolled_back,
        } = takeover;
        let Some(Claimed {
            mut hold,
            mut machine,
            past,
            mut letters,
        }) = self.claim(run, &plan).await?
        else {
            return Ok(None);
        };
        machine.set_rolled_back(rolled_back);
        let makes_calls = !plan.uses.capabilities.is_empty();
        let is_unattended = if_failed == IfFailed::Leave;
        let stays_ended = is_unattended && machine.state().status().has_ended();

        let mut first_events = Vec::new();
        if !stays_ended && machine.reopen(forced_model) {
            // The takeover gets a commit of its own, so that it is counted even if the next one
            // never lands.
            if is_unattended && hold.epoch() >= FIRST_SUSPECT_EPOCH {
                read_letters(&mut machine, &letters);
                abandon_if_stuck(&mut machine);
                first_events = machine.take_events();
                let wake_at = machine.state().first_expiry();
                letters = hold
                    .append(Entry {
                        wake_at,
                        ..entry(&first_events, Status::Running, &letters)?
                    })
                    .await?;
            }
            if !machine.state().status().has_ended() {
                self.refresh_policy(&mut machine, makes_calls);
                machine.enter_run(plan);
            }
        }

        let (mut committed, inbox) = self.commit(&mut hold, &mut machine, &letters).await?;
        committed.events.splice(0..0, first_events);
        Ok(Some(Box::new(ActiveRun {
            driver: self,
            hold,
            machine,
            makes_calls,
            past,
            committed,
            inbox,
        })))
    }

    /// Takes a run to its end or its next wait, provided that this needs no model and no
    /// capability, as after a rejection or a timeout. Says whether it has. If not, the run is as it
    /// was.
    pub async fn settle(&self, run: &RunId, plan: Arc<Plan>) -> Result<bool, StoreError> {
        let Some(Claimed {
            mut hold,
            mut machine,
            letters,
            ..
        }) = self.claim(run, &plan).await?
        else {
            return Ok(false);
        };
        let untouched = as_it_stands(&machine);
        let forced_model = machine.state().admission.forced_model.clone();
        if !machine.state().status().has_ended() && machine.reopen(forced_model) {
            self.refresh_policy(&mut machine, true);
            machine.enter_run(plan);
        }
        read_letters(&mut machine, &letters);

        let transition = machine.take();
        let needs_adapter = transition
            .effects
            .iter()
            .any(|effect| !matches!(effect, Effect::Wake { .. }));
        // Without its capability a call would be denied, which is not what policy has said.
        let judges_call = transition.events.iter().any(|event| match &event.fact {
            Fact::CallProposed(_) | Fact::CallAllowed { .. } => true,
            Fact::CallEnded(ending) => matches!(**ending, Ending::Denied { .. }),
            _ => false,
        });
        if needs_adapter || judges_call || machine.state().status() == Status::Running {
            hold.release(untouched).await?;
            return Ok(false);
        }
        hold.release(transition.entry(&machine, &letters)?).await?;
        (self.observer)(Progress::Committed {
            run,
            events: &transition.events,
        });
        Ok(true)
    }

    async fn claim(&self, run: &RunId, plan: &Plan) -> Result<Option<Claimed>, StoreError> {
        let Some(lease) = self.store.claim(run).await? else {
            return Ok(None);
        };
        let mut hold = LeaseGuard::new(&self.store, lease);
        let (state, past) = self.store.history(run).await?;
        let mut machine = Machine::new(state, Timestamp::now());

        if !plan.uses.capabilities.is_empty() && machine.state().can_go_on() {
            if let Some(parent) = &machine.state().admission.parent {
                self.link_fork(parent, run).await?;
            }
            let relatives = self.relatives(machine.state()).await?;
            if relatives.running.is_some() {
                hold.release(as_it_stands(&machine)).await?;
                return Ok(None);
            }
            machine.set_ledger(relatives.ledger);
        }

        let letters = self.store.inbox(run).await?;
        Ok(Some(Claimed {
            hold,
            machine,
            past,
            letters,
        }))
    }
}

fn abandon_if_stuck(machine: &mut Machine) {
    if machine.state().fruitless_takeovers > MOST_FRUITLESS_TAKEOVERS
        && !machine.state().status().has_ended()
    {
        let message = format!(
            "the run was taken over {MOST_FRUITLESS_TAKEOVERS} times without making progress; \
             the logs of the processes that drove it say why they stopped"
        );
        machine.abandon(Failure::new(FailureKind::Limit, message));
    }
}

/// Returns an entry that lets a run go with the status that its log gives it.
pub(super) fn as_it_stands(machine: &Machine) -> Entry {
    let status = match machine.state().status() {
        Status::Running => Status::Interrupted,
        at_rest => at_rest,
    };
    Entry {
        wake_at: machine.state().first_expiry(),
        ..Entry::of(status)
    }
}
