//! What the engine's tests share: plans from JSON, and the pieces of a simulated driver.
#![allow(dead_code, reason = "each test program uses only a part of this")]

pub(crate) mod plans;

use std::sync::Arc;

use serde_json::Value;
use stipule_engine::event::{self, Answer, Event, HumanResponse, RunHeader};
use stipule_engine::gateway::Reply;
use stipule_engine::{
    Estimate, Failure, Path, RunId, RunTemplate, Signal, Timestamp, TurnResult, Wait, store,
};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;

/// The time at which everything in a simulation happens.
pub(crate) const NOW: Timestamp = Timestamp(0);

pub(crate) fn run_header(plan: &Arc<Plan>, input: Value) -> RunHeader {
    let template = RunTemplate::new(Arc::clone(plan), Principal::default(), None);
    template.header_for(RunId("run".to_owned()), input)
}

/// Returns events as they are read back from a store.
pub(crate) fn round_trip(events: &[Event]) -> Vec<Event> {
    event::decode(&event::encode(events).unwrap()).unwrap()
}

pub(crate) fn text_reply(text: impl ToString) -> Reply {
    Reply {
        text: text.to_string(),
        ..Reply::default()
    }
}

pub(crate) fn turn_finished(path: Path, reply: Result<Reply, Failure>) -> Signal {
    let result = reply.map(|reply| TurnResult {
        reply,
        ..TurnResult::default()
    });
    Signal::TurnFinished {
        path,
        result,
        lost: Estimate::default(),
    }
}

/// Returns the signal for a person's answer to a wait.
pub(crate) fn answer_to(wait: &Wait, answer: Answer) -> Signal {
    let response = HumanResponse {
        by: Principal::default(),
        answer,
        note: None,
        receipt: None,
        scores: Vec::new(),
    };
    Signal::Inbox(store::InboxRequest::Answer {
        path: wait.step.clone(),
        wait: wait.number,
        response,
    })
}

/// Removes a random item, so that effects end in any order.
pub(crate) fn take_random<T>(items: &mut Vec<T>, random: &mut fastrand::Rng) -> T {
    items.swap_remove(random.usize(..items.len()))
}
