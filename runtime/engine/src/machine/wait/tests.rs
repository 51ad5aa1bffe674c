//! Tests of waits through the whole machine, with and without crashes.

#[path = "../../../tests/support/plans.rs"]
mod plans;

use std::sync::Arc;

use serde_json::json;
use stipule_plan::Plan;
use stipule_plan::policy::Principal;

use super::*;
use crate::event::{self, Answer, Event, Subject};
use crate::record::Run;
use crate::{FailureKind, RunId, RunState, RunTemplate, Signal, Timestamp, store};

/// The ways in which a signal can reach a run. All of them must give the same result.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Delivery {
    /// One machine lives through the whole run.
    Live,
    /// The machine crashes after every commit, and a new one gets the signal.
    AfterCrash,
    /// A machine crashes before it has committed the signal, which is then delivered again.
    Twice,
    /// A machine without a plan records the signal, and another resumes the run.
    WithoutPlan,
}

/// A run with its stored log and a simulated clock.
struct TestRun {
    delivery: Delivery,
    plan: Arc<Plan>,
    machine: Machine,
    log: Vec<Event>,
    timers: Vec<(Path, Timestamp)>,
    now: Timestamp,
}

/// Runs a scenario on a workflow with these steps, once for each way of delivery.
fn with_each_delivery(steps: &str, scenario: impl Fn(&mut TestRun)) {
    let workflow = json!({"steps": plans::parse_yaml(steps)});
    let plan = plans::checked_plan(&workflow, &json!({}));

    for delivery in [
        Delivery::Live,
        Delivery::AfterCrash,
        Delivery::Twice,
        Delivery::WithoutPlan,
    ] {
        println!("delivery: {delivery:?}");
        scenario(&mut TestRun::start(Arc::clone(&plan), delivery));
    }
}

fn event(id: &str, key: &str, sent_at: Timestamp) -> ExternalEvent {
    ExternalEvent {
        id: id.to_owned(),
        subject: Subject {
            name: "replied".to_owned(),
            key: key.to_owned(),
        },
        data: json!(id),
        sender: "ann".to_owned(),
        senders_id: None,
        sent_at: sent_at.0,
    }
}

impl TestRun {
    fn start(plan: Arc<Plan>, delivery: Delivery) -> Self {
        let now = Timestamp(0);
        let template = RunTemplate::new(Arc::clone(&plan), Principal::default(), None);
        let header = template.header_for(RunId::default(), json!({}));

        let mut run = Self {
            delivery,
            machine: Machine::start(Arc::clone(&plan), header, &[], now),
            plan,
            log: Vec::new(),
            timers: Vec::new(),
            now,
        };
        run.commit();
        run
    }

    fn state(&self) -> RunState {
        RunState::replay(&self.log).unwrap()
    }

    fn document(&self) -> Run {
        let state = self.state();
        Run::from_state(&state, state.status())
    }

    fn append(&mut self, events: &[Event]) {
        let entry = event::encode(events).unwrap();
        self.log.extend(event::decode(&entry).unwrap());
    }

    fn commit(&mut self) {
        let transition = self.machine.take_transition();
        self.append(&transition.events);
        for effect in transition.effects {
            let Effect::Wake { path, at } = effect else {
                panic!("{effect:?} is not expected");
            };
            self.timers.push((path, at));
        }
    }

    /// Replaces the machine with one that has only the log. Like a server, it does not try a failed
    /// run again.
    fn restart(&mut self) {
        self.timers.clear();
        self.machine = Machine::new(self.state(), self.now);
        if !self.machine.state().status().has_ended() {
            self.resume();
        }
    }

    fn resume(&mut self) {
        self.machine = Machine::resume(Arc::clone(&self.plan), self.state(), None, self.now);
        self.commit();
    }

    fn deliver(&mut self, signal: impl Fn() -> Signal) {
        match self.delivery {
            Delivery::Live => {}
            Delivery::AfterCrash => self.restart(),
            Delivery::Twice => {
                self.machine.decide(signal(), self.now);
                self.restart();
            }
            Delivery::WithoutPlan => {
                let mut machine = Machine::new(self.state(), self.now);
                machine.decide(signal(), self.now);
                self.append(&machine.take_events());
                self.restart();
                return;
            }
        }
        self.machine.decide(signal(), self.now);
        self.commit();
    }

    /// Sends an event whose data is its id.
    fn send_event(&mut self, id: &str, key: &str) {
        self.deliver_event(&event(id, key, self.now));
    }

    fn deliver_event(&mut self, event: &ExternalEvent) {
        self.deliver(|| Signal::Inbox(store::InboxRequest::Event(event.clone())));
    }

    fn answer(&mut self, step: &str, wait: u32, answer: Answer) {
        let request = store::InboxRequest::Answer {
            path: Path::root().step(step),
            wait,
            response: HumanResponse {
                by: Principal::default(),
                answer,
                note: None,
                receipt: None,
                scores: Vec::new(),
            },
        };
        self.deliver(|| Signal::Inbox(request.clone()));
    }

    /// Moves the clock on, and wakes the run as its timers or its store would.
    fn advance_to(&mut self, millis: u64) {
        let now = Timestamp(millis);
        self.now = now;

        if self.delivery == Delivery::Live {
            for (path, at) in self.timers.extract_if(.., |(_, at)| *at <= now) {
                self.machine.decide(Signal::TimerFired { path, at }, now);
            }
            self.commit();
        } else if self.state().wake_at().is_some_and(|at| at <= now) {
            self.restart();
        }
    }
}

#[test]
fn an_event_ends_the_wait_for_its_subject_and_no_other() {
    let steps = "reply: {wait: {event: replied, key: T-1}, timeout: 500ms}";
    with_each_delivery(steps, |run| {
        run.send_event("other", "T-2");
        assert_eq!(run.state().status(), Status::Waiting);
        assert_eq!(run.document().steps["reply"].status, Status::Waiting);

        run.send_event("mine", "T-1");

        assert_eq!(run.state().status(), Status::Succeeded);
        assert_eq!(run.document().steps["reply"].output, "mine");
        assert_eq!(run.state().wake_at(), None);
    });
}

#[test]
fn early_events_are_taken_once_each_in_their_order() {
    let steps = "
gate: {approval: Go?}
replies: {wait: {event: replied, key: T-1}, timeout: 500ms, for_each: [1, 2, 3], needs: [gate]}
";
    with_each_delivery(steps, |run| {
        run.send_event("first", "T-1");
        run.send_event("first", "T-1");
        run.send_event("second", "T-1");
        run.answer("gate", 1, Answer::Approve);
        run.send_event("second", "T-1");
        assert_eq!(run.state().status(), Status::Waiting);

        run.send_event("third", "T-1");

        let outputs = &run.document().steps["replies"].output;
        assert_eq!(*outputs, json!(["first", "second", "third"]));
    });
}

#[test]
fn an_event_goes_to_the_oldest_of_two_waits() {
    let steps = "
a: {wait: {event: replied, key: T-1}, timeout: 500ms}
b: {wait: {event: replied, key: T-1}, timeout: 500ms}
";
    with_each_delivery(steps, |run| {
        run.send_event("only", "T-1");

        let steps = run.document().steps;
        assert_eq!(steps["a"].output, "only");
        assert_eq!(steps["b"].status, Status::Waiting);
    });
}

#[test]
fn an_event_that_no_wait_takes_leaves_a_paused_run_paused() {
    with_each_delivery("gate: {approval: Go?}", |run| {
        let event = event("early", "T-1", run.now);
        let mut machine = Machine::new(run.state(), run.now);

        machine.decide(Signal::Inbox(store::InboxRequest::Event(event)), run.now);

        assert_eq!(machine.take_events().len(), 1);
        assert_eq!(machine.state().status(), Status::Waiting);
    });
}

#[test]
fn an_event_at_the_deadline_loses_and_is_kept_for_a_later_wait() {
    let steps = "
first: {wait: {event: replied, key: T-1}, timeout: 500ms, on_error: continue}
second: {wait: {event: replied, key: T-1}, timeout: 500ms, needs: [first]}
";
    with_each_delivery(steps, |run| {
        // The deadline has come, but nothing has woken the run yet.
        run.now = Timestamp(500);
        run.send_event("late", "T-1");
        run.advance_to(500);

        let steps = run.document().steps;
        let failure = steps["first"].error.as_ref().unwrap();
        assert_eq!(failure.kind, FailureKind::Timeout);
        assert_eq!(steps["second"].output, "late");
    });
}

#[test]
fn one_clock_has_the_earliest_deadline_of_every_kind_of_wait() {
    let steps = "
sleep: {sleep: 1s}
gate: {approval: Go?, timeout: 2s, on_error: continue}
reply: {wait: {event: replied, key: T-1}, timeout: 3000ms, on_error: continue}
";
    with_each_delivery(steps, |run| {
        run.advance_to(999);
        assert_eq!(run.state().wake_at(), Some(Timestamp(1000)));

        run.advance_to(1000);
        assert_eq!(run.document().steps["sleep"].status, Status::Succeeded);
        assert_eq!(run.state().wake_at(), Some(Timestamp(2000)));
        assert!(run.state().is_asking());

        run.advance_to(2000);
        assert_eq!(run.state().wake_at(), Some(Timestamp(3000)));
        assert!(!run.state().is_asking());
        assert_eq!(run.state().waits().count(), 0);

        run.advance_to(3000);
        assert_eq!(run.state().wake_at(), None);
        assert_eq!(run.state().status(), Status::Succeeded);
    });
}

#[test]
fn an_approval_without_a_timeout_asks_a_person_and_sets_no_clock() {
    with_each_delivery("gate: {approval: Go?}", |run| {
        assert!(run.state().is_asking());
        assert_eq!(run.state().wake_at(), None);
    });
}

#[test]
fn an_answer_counts_only_for_the_open_wait_that_it_names() {
    let steps = "
sleep: {sleep: 1s}
gate: {approval: Go?, needs: [sleep]}
";
    with_each_delivery(steps, |run| {
        run.answer("sleep", 1, Answer::Approve);
        run.answer("gate", 1, Answer::Approve);
        run.advance_to(1000);
        run.answer("gate", 2, Answer::Approve);
        run.answer("gate", 1, Answer::Retry);
        assert_eq!(run.document().steps["gate"].status, Status::Waiting);

        // Only requests to people are numbered, so the timer has not taken the number 1.
        run.answer("gate", 1, Answer::Approve);

        assert_eq!(run.state().status(), Status::Succeeded);
    });
}

#[test]
fn a_failure_gives_up_other_waits_and_a_failed_run_keeps_its_events() {
    let steps = "
gate: {approval: Go?}
reply: {wait: {event: replied, key: T-1}, timeout: 500ms}
";
    with_each_delivery(steps, |run| {
        run.answer("gate", 1, Answer::Reject);
        assert_eq!(run.state().status(), Status::Failed);
        assert_eq!(run.state().wake_at(), None);

        run.send_event("while failed", "T-1");
        assert_eq!(run.state().status(), Status::Failed);

        run.resume();
        assert_eq!(run.document().steps["reply"].output, "while failed");
    });
}

#[test]
fn cancelling_closes_every_wait_and_the_mailbox() {
    let steps = "
gate: {approval: Go?}
reply: {wait: {event: replied, key: T-1}, timeout: 500ms}
";
    with_each_delivery(steps, |run| {
        let by = "ann".to_owned();
        run.deliver(|| Signal::Inbox(store::InboxRequest::Cancel { by: by.clone() }));
        let log_length = run.log.len();

        run.send_event("late", "T-1");

        assert_eq!(run.log.len(), log_length);
        assert_eq!(run.state().wake_at(), None);
        assert!(!run.state().is_asking());
    });
}

#[test]
fn data_that_breaks_one_schema_goes_to_the_wait_that_it_fits() {
    let steps = "
yes_or_no: {wait: {event: replied, key: T-1, schema: {enum: [agreed, declined]}}, timeout: 1s}
other: {wait: {event: replied, key: T-1, schema: {const: maybe}}, timeout: 1s}
";
    with_each_delivery(steps, |run| {
        run.send_event("nonsense", "T-1");
        assert_eq!(run.document().waiting.len(), 2);

        run.send_event("maybe", "T-1");
        run.send_event("agreed", "T-1");

        let steps = run.document().steps;
        assert_eq!(steps["yes_or_no"].output, "agreed");
        assert_eq!(steps["other"].output, "maybe");
    });
}

#[test]
fn the_machine_takes_only_a_correction_that_fits() {
    let steps = "
plain: {approval: Go?}
review: {approval: Right?, edit: {value: {total: 21}, schema: {properties: {total: {type: integer}}}}}
";
    with_each_delivery(steps, |run| {
        run.answer("plain", 1, Answer::Correct(json!({"total": 12})));
        run.answer("review", 2, Answer::Correct(json!({"total": "twelve"})));
        run.answer("review", 2, Answer::Correct(json!({"totl": 12})));
        assert_eq!(run.document().waiting.len(), 2);

        run.answer("review", 2, Answer::Correct(json!({"total": 12.0})));

        let output = &run.document().steps["review"].output;
        assert_eq!(output["value"], json!({"total": 12}));
    });
}
