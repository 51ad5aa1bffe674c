//! Keeping the store's list of a run's listeners equal to the run's open waits for events.

use std::collections::HashSet;

use crate::event::{Event, Fact};
use crate::state::Awaited;
use crate::store::{Listener, Listening, subject_digest};
use crate::{Path, RunState, Timestamp};

/// The steps of one run that the store knows as listeners.
#[derive(Default)]
pub(super) struct Listeners(HashSet<Path>);

impl Listeners {
    /// Returns the listeners of a stored run. One that has ended has none.
    pub(super) fn of(state: &RunState) -> Self {
        let mut steps = HashSet::new();
        if !state.status().has_ended() {
            for (step, wait) in state.open_waits.iter() {
                if let Awaited::Event(_) = wait.awaited {
                    steps.insert(step.clone());
                }
            }
        }
        Self(steps)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes the events of the next commit, which have led to `state`, and returns what they
    /// change.
    pub(super) fn update(&mut self, events: &[Event], state: &RunState) -> Listening {
        let mut listening = Listening::default();
        let mut opened = Vec::new();
        for event in events {
            match &event.fact {
                Fact::EventTaken { id } => listening.taken.push(id.clone()),
                Fact::EventAwaited { .. } => opened.push(&event.path),
                // A failed run has stopped listening, although it may have open waits.
                Fact::Resumed { .. } => {
                    let steps = state.open_waits.iter().map(|(step, _)| step);
                    opened.extend(steps.filter(|step| !self.0.contains(*step)));
                }
                _ => {}
            }
        }

        if state.status().has_ended() {
            listening.stopped.extend(self.0.drain());
            return listening;
        }

        for event in events {
            if self.0.contains(&event.path) && !waits_for_event(state, &event.path) {
                self.0.remove(&event.path);
                listening.stopped.push(event.path.clone());
            }
        }

        let mut seen = HashSet::new();
        for step in opened {
            if seen.insert(step)
                && let Some(listener) = listener(state, step)
            {
                self.0.insert(step.clone());
                listening.started.push(listener);
            }
        }
        listening
    }
}

fn waits_for_event(state: &RunState, step: &Path) -> bool {
    let wait = state.open_waits.get(step);
    wait.is_some_and(|wait| matches!(wait.awaited, Awaited::Event(_)))
}

fn listener(state: &RunState, step: &Path) -> Option<Listener> {
    let wait = state.open_waits.get(step)?;
    let Awaited::Event(awaited) = &wait.awaited else {
        return None;
    };
    Some(Listener {
        step: step.clone(),
        subject: subject_digest(&awaited.subject),
        schema: awaited.schema.as_ref().map(ToString::to_string),
        expires_at: wait.deadline.unwrap_or(Timestamp::NEVER),
    })
}
