//! Runs random workflows that wait and sleep, on a simulated clock, with a crash after any commit.
//!
//! Their events come early, late, twice, with data that does not fit, and at the very deadline.
#![cfg(test)]

mod support;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::{ProptestConfig, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_engine::event::{Event, ExternalEvent, Fact, Subject};
use stipule_engine::record::Run;
use stipule_engine::store::InboxRequest;
use stipule_engine::{Effect, FailureKind, Machine, Path, RunState, Signal, Status, Timestamp};
use stipule_plan::Plan;
use support::{NOW, plans, round_trip, run_header};

/// All times are a few milliseconds apart, so that events often meet deadlines.
const LAST_EVENT_AT: u64 = 12;

const CHILD: &str = "
input_schema: {type: object, required: [key], properties: {key: {type: string}}}
steps:
  pause: {sleep: 1ms}
  reply:
    wait: {event: replied, key: '${{ input.key }}', schema: {type: integer}}
    timeout: 3ms
    needs: [pause]
output: ${{ steps.reply.output }}
";

/// Whether several waits may compete for one event.
#[derive(Clone, Copy, PartialEq)]
enum Keys {
    Distinct,
    Shared,
}

/// How badly the run's drivers fare.
#[derive(Clone, Copy)]
struct Faults {
    crash_odds: f64,
    /// The longest time for which no process runs, in milliseconds.
    max_downtime: u64,
}

const NO_FAULTS: Faults = Faults {
    crash_odds: 0.0,
    max_downtime: 0,
};

/// A workflow, and the events that are sent while it runs, oldest first.
struct Scenario {
    plan: Arc<Plan>,
    events: Vec<ExternalEvent>,
}

impl Scenario {
    fn random(seed: u64, keys: Keys) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut steps = json!({});
        let mut events = Vec::new();

        for index in 0..random.usize(1..6) {
            let mut step_keys = Vec::new();
            for item in 0..random.usize(1..4) {
                step_keys.push(match keys {
                    Keys::Distinct => format!("{index}-{item}"),
                    Keys::Shared => random.u8(..2).to_string(),
                });
            }
            for key in &step_keys {
                for _ in 0..random.usize(..4) {
                    events.push(random_event(&mut random, events.len(), key));
                }
            }
            steps[format!("s{index}")] = random_step(&mut random, index, &step_keys);
        }
        events.sort_by_key(|event| event.sent_at);

        let project = json!({"workflows": {"child": plans::parse_yaml(CHILD)}});
        let plan = plans::checked_plan(&json!({"steps": steps}), &project);
        Self { plan, events }
    }
}

fn random_event(random: &mut Rng, number: usize, key: &str) -> ExternalEvent {
    let fits_schemas = random.u8(..3) > 0;
    ExternalEvent {
        id: number.to_string(),
        subject: Subject {
            name: "replied".to_owned(),
            key: key.to_owned(),
        },
        data: if fits_schemas {
            json!(number)
        } else {
            json!(number.to_string())
        },
        sender: "ann".to_owned(),
        senders_id: None,
        sent_at: random.u64(..=LAST_EVENT_AT),
    }
}

fn random_step(random: &mut Rng, index: usize, keys: &[String]) -> Value {
    let key = if keys.len() > 1 {
        "${{ item }}"
    } else {
        &keys[0]
    };
    let duration = format!("{}ms", random.u8(..6));

    let mut step = match random.u8(..6) {
        0 => json!({"sleep": duration}),
        1 => json!({"sleep": {"until": format!("1970-01-01T00:00:00.00{}Z", random.u8(..10))}}),
        2 => json!({"workflow": "child", "with": {"key": key}}),
        3 => json!({"wait": {"event": "replied", "key": key}, "timeout": duration}),
        _ => {
            let wait = json!({"event": "replied", "key": key, "schema": {"type": "integer"}});
            json!({"wait": wait, "timeout": duration})
        }
    };
    if step["sleep"].is_null() && random.bool() {
        step["retry"] = json!({"attempts": 2, "delay": format!("{}ms", random.u8(..3))});
    }
    if random.u8(..5) == 0 {
        step["repeat"] = json!({"until": false, "max": 2, "on_max": "last"});
    }
    if keys.len() > 1 {
        step["for_each"] = json!(keys);
        step["concurrency"] = json!(random.choice([1, 8]));
    }
    if index > 0 && random.bool() {
        step["needs"] = json!([format!("s{}", random.usize(..index))]);
    }
    step["when"] = json!(random.u8(..8) > 0);
    step["on_error"] = json!("continue");
    step
}

/// A driver and a store, with the run's log and the clock.
struct Simulation<'a> {
    scenario: &'a Scenario,
    machine: Machine,
    log: Vec<Event>,
    timers: Vec<(Path, Timestamp)>,
    now: Timestamp,
}

impl<'a> Simulation<'a> {
    fn run(scenario: &'a Scenario, seed: u64, faults: Faults) -> Self {
        let plan = &scenario.plan;
        let mut simulation = Self {
            scenario,
            machine: Machine::start(Arc::clone(plan), run_header(plan, json!({})), &[], NOW),
            log: Vec::new(),
            timers: Vec::new(),
            now: NOW,
        };

        let mut random = Rng::with_seed(seed);
        while !simulation.step(&mut random, faults) {
            assert!(simulation.now.0 < 100_000, "the run never ends");
        }
        simulation
    }

    /// Makes one commit or loses it, and returns whether the run has ended.
    fn step(&mut self, random: &mut Rng, faults: Faults) -> bool {
        let transition = self.machine.take_transition();
        let crashes = random.f64() < faults.crash_odds;
        let is_before_commit = random.bool() && !self.log.is_empty();
        if !(crashes && is_before_commit) {
            self.log.extend(round_trip(&transition.events));
            for effect in transition.effects {
                let Effect::Wake { path, at } = effect else {
                    panic!("{effect:?} is not expected");
                };
                self.timers.push((path, at));
            }
        }
        if self.state().status().has_ended() {
            return true;
        }

        if crashes {
            self.now.0 += random.u64(..=faults.max_downtime);
            self.take_over();
        } else if !self.read_inbox() && !self.fire_timers() {
            self.now.0 += 1;
        }
        false
    }

    fn state(&self) -> RunState {
        RunState::replay(&self.log).unwrap()
    }

    fn document(&self) -> Run {
        let state = self.state();
        Run::from_state(&state, state.status())
    }

    fn take_over(&mut self) {
        self.timers.clear();
        self.machine = Machine::new(self.state(), self.now);
        self.machine.reopen(None);
        self.read_inbox();
        self.machine.enter_run(Arc::clone(&self.scenario.plan));
    }

    /// Gives the machine every event that has been sent for an open wait, however often it has had
    /// that event before. Returns whether any was new to it.
    fn read_inbox(&mut self) -> bool {
        let mut received = HashSet::new();
        for event in &self.log {
            if let Fact::EventReceived(event) = &event.fact {
                received.insert(event.id.clone());
            }
        }
        let waiting = self.document().waiting;

        let mut has_news = false;
        for event in &self.scenario.events {
            let key = Some(&event.subject.key);
            let is_awaited = waiting.iter().any(|wait| wait.key.as_ref() == key);
            if is_awaited && event.sent_at <= self.now.0 {
                has_news |= !received.contains(&event.id);
                let request = InboxRequest::Event(event.clone());
                self.machine.decide(Signal::Inbox(request), self.now);
            }
        }
        has_news
    }

    fn fire_timers(&mut self) -> bool {
        let now = self.now;
        let due: Vec<_> = self.timers.extract_if(.., |(_, at)| *at <= now).collect();
        let has_fired = !due.is_empty();
        for (path, at) in due {
            self.machine.decide(Signal::TimerFired { path, at }, now);
        }
        has_fired
    }
}

/// What the log has said of a wait that is open.
enum OpenWait<'a> {
    Event {
        subject: &'a Subject,
        deadline: u64,
        has_schema: bool,
    },
    Taken(&'a ExternalEvent),
    Timer(u64),
}

impl OpenWait<'_> {
    fn could_take(&self, event: &ExternalEvent) -> bool {
        let Self::Event {
            subject,
            deadline,
            has_schema,
        } = self
        else {
            return false;
        };
        let fits = event.data.is_number() || !has_schema;
        event.subject == **subject && event.sent_at < *deadline && fits
    }
}

/// Checks that each wait in a log has exactly one outcome, and that this is the right one.
fn audit(log: &[Event], sent: &[ExternalEvent]) {
    let mut untaken: Vec<_> = sent.iter().collect();
    let mut open = HashMap::new();

    for Event { at, path, fact } in log {
        match fact {
            Fact::EventAwaited {
                subject,
                expires_at,
                schema,
            } => {
                let wait = OpenWait::Event {
                    subject,
                    deadline: *expires_at,
                    has_schema: schema.is_some(),
                };
                assert!(open.insert(path, wait).is_none(), "{path} waits twice");
            }
            Fact::TimerSet { at } => {
                let earlier = open.insert(path, OpenWait::Timer(*at));
                assert!(earlier.is_none(), "{path} sleeps twice");
            }
            Fact::EventTaken { id } => {
                let oldest = untaken.iter().position(|e| open[path].could_take(e));
                let event = untaken.remove(oldest.expect("no event was there to take"));
                assert_eq!(event.id, *id, "{path} took the wrong event");
                open.insert(path, OpenWait::Taken(event));
            }
            Fact::Succeeded(output) => match open.remove(path) {
                Some(OpenWait::Event { .. }) => panic!("{path} succeeded without an event"),
                Some(OpenWait::Taken(event)) => assert_eq!(*output, event.data),
                Some(OpenWait::Timer(end)) => assert!(at.0 >= end, "{path} woke early"),
                None => {}
            },
            Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
                assert_eq!(failure.kind, FailureKind::Timeout);
                let Some(wait) = open.remove(path) else {
                    continue;
                };
                let is_due = matches!(wait, OpenWait::Event { deadline, .. } if deadline <= at.0);
                assert!(is_due, "{path} failed before its deadline");
                let missed = untaken.iter().find(|event| wait.could_take(event));
                assert_eq!(missed, None, "{path} timed out despite an event");
            }
            _ => {}
        }
    }
    assert!(open.is_empty(), "the run ended with a wait open");
}

fn seeded_config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        cases: 200,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn crashes_change_no_result_and_move_no_deadline(scenario_seed: u64, run_seed: u64) {
        let scenario = Scenario::random(scenario_seed, Keys::Distinct);
        let faults = Faults { crash_odds: 0.4, max_downtime: 0 };

        let expected = Simulation::run(&scenario, 0, NO_FAULTS).document();
        let crashed = Simulation::run(&scenario, run_seed, faults).document();

        prop_assert_eq!(crashed.status, Status::Succeeded);
        prop_assert_eq!(json!(expected.steps), json!(crashed.steps));
        prop_assert_eq!(expected.ended_at, crashed.ended_at);
    }

    #[test]
    fn every_wait_has_one_right_outcome_through_downtime(scenario_seed: u64, run_seed: u64) {
        let scenario = Scenario::random(scenario_seed, Keys::Shared);

        for crash_odds in [0.0, 0.3, 1.0] {
            let faults = Faults { crash_odds, max_downtime: 4 };
            let simulation = Simulation::run(&scenario, run_seed, faults);

            prop_assert_eq!(simulation.state().status(), Status::Succeeded);
            audit(&simulation.log, &scenario.events);
        }
    }
}
