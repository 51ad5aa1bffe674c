//! Runs loops whose items wait, write and fail, through crashes and chains of repairs.
#![cfg(test)]

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use stipule_engine::capability::CallError;
use stipule_engine::event::{Answer, Event};
use stipule_engine::record::Run;
use stipule_engine::{
    Effect, Failure, FailureKind, Inheritance, Ledger, Machine, Path, RunId, RunState, RunTemplate,
    Signal, Status, Wait, WaitKind,
};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;
use support::{NOW, answer_to, plans, round_trip, take_random, text_reply, turn_finished};

const ORDERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const LINES: [&str; 3] = ["x", "y", "z"];

/// Each order is read, checked and approved, and then its lines are paid. The orders that are done
/// are mailed, so that list grows with each repair.
const PROJECT: &str = "
capabilities:
  pay: {risk: write}
  mail: {risk: write}
policy:
  - {allow: [pay, mail]}
skills:
  read: {input_schema: {}, output_schema: {type: object, properties: {fine: {type: boolean}}}}
workflows:
  order:
    input_schema: {type: object, required: [id], properties: {id: {type: string}}}
    steps:
      read: {skill: read, with: {id: '${{ input.id }}'}}
      valid: {assert: steps.read.output.fine}
      ok: {approval: 'Pay ${{ input.id }}?', needs: [valid]}
      aside: {approval: 'Note ${{ input.id }}?'}
      lines:
        call: pay
        needs: [ok]
        for_each: [x, y, z]
        with: {what: '${{ input.id }}${{ item }}'}
    output: '${{ input.id }}'
main:
  steps:
    orders: {workflow: order, for_each: [a, b, c, d, e, f], with: {id: '${{ item }}'}}
    mail:
      call: mail
      for_each: '${{ steps.orders.output | select | list }}'
      with: {what: '${{ item }}'}
      on_error: continue
    last: {value: '${{ run.id }}', needs: [mail]}
";

/// A run with its chain of forks, and the world that they act on.
struct Family {
    plan: Arc<Plan>,
    random: Rng,
    order_slots: usize,
    line_slots: usize,
    /// The log of each run. Only the last one is driven.
    logs: Vec<Vec<Event>>,
    /// How often each write has been applied.
    applied: BTreeMap<String, usize>,
    /// The orders that had succeeded, with all their lines, when the last fork was made.
    finished_orders: BTreeSet<usize>,
    failure_odds: f64,
}

impl Family {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let order_slots = random.usize(1..4);
        let line_slots = random.usize(1..3);

        let mut project = plans::parse_yaml(PROJECT);
        let lines = &mut project["workflows"]["order"]["steps"]["lines"];
        lines["concurrency"] = json!(line_slots);
        lines["on_error"] = json!(random.choice(["fail", "continue"]));
        let orders = &mut project["main"]["steps"]["orders"];
        orders["concurrency"] = json!(order_slots);
        orders["on_error"] = json!(random.choice(["fail", "continue", "continue"]));

        let mut family = Self {
            plan: plans::checked_plan(&project["main"], &project),
            random,
            order_slots,
            line_slots,
            logs: Vec::new(),
            applied: BTreeMap::new(),
            finished_orders: BTreeSet::new(),
            failure_odds: 0.12,
        };
        family.admit(None);
        family
    }

    fn log(&self) -> &[Event] {
        self.logs.last().unwrap()
    }

    fn state(&self) -> RunState {
        RunState::replay(self.log()).unwrap()
    }

    fn run(&self) -> Run {
        let state = self.state();
        Run::from_state(&state, state.status())
    }

    fn admit(&mut self, inheritance: Option<Inheritance>) {
        let template = RunTemplate::new(Arc::clone(&self.plan), Principal::default(), None);
        let mut run = match inheritance {
            Some(inheritance) => template.fork(&self.state(), inheritance).unwrap(),
            None => template.instantiate(json!({}), None).unwrap(),
        };
        run.header.id = RunId(format!("run{}", self.logs.len()));

        let mut machine = Machine::admit(run.header, &run.kept, NOW);
        self.logs.push(round_trip(&machine.take_events()));
    }

    fn earlier_writes(&self) -> Ledger {
        let mut ledger = Ledger::default();
        for log in &self.logs[..self.logs.len() - 1] {
            ledger.add(&RunState::replay(log).unwrap(), log);
        }
        ledger
    }

    /// Forks the last run to repair it. Returns false if it has no failed items.
    fn repair(&mut self) -> bool {
        // A fork from a later step keeps the failed items, and can be repaired in its turn.
        if self.run().status == Status::Succeeded && self.random.u8(..3) == 0 {
            let kept = ["orders", "mail"];
            let inheritance = Inheritance::of_steps(&self.plan, &self.state(), self.log(), &kept);
            let before = self.run();
            self.admit(Some(inheritance));
            self.finish();
            assert_eq!(json!(self.run().failed_items), json!(before.failed_items));
        }

        let state = self.state();
        let Some(inheritance) = Inheritance::without_failed_items(&self.plan, &state, self.log())
        else {
            return false;
        };

        // No write may be a reason to refuse the fork.
        let mut ledger = self.earlier_writes();
        ledger.add(&state, self.log());
        for write in &ledger.writes {
            assert!(inheritance.includes_write(write), "{write:?}");
        }

        self.note_finished_orders();
        self.admit(Some(inheritance));
        true
    }

    fn note_finished_orders(&mut self) {
        let run = self.run();
        let Value::Array(outputs) = &run.steps["orders"].output else {
            return;
        };
        for (index, output) in outputs.iter().enumerate() {
            let order = format!("orders[{index}]");
            let mut loops = run.failed_items.iter();
            if !output.is_null() && !loops.any(|items| items.step.is_within(&order)) {
                self.finished_orders.insert(index);
            }
        }
    }

    /// Drives the last run to its end, through any number of crashes.
    fn finish(&mut self) {
        while !self.state().status().has_ended() {
            self.drive();
        }
    }

    fn drive(&mut self) {
        let mut machine = Machine::new(self.state(), NOW);
        machine.set_ledger(self.earlier_writes());
        assert!(machine.reopen(None));
        machine.enter_run(Arc::clone(&self.plan));

        let mut in_flight = Vec::new();
        loop {
            let transition = machine.take_transition();
            let log = self.logs.last_mut().unwrap();
            log.extend(round_trip(&transition.events));
            in_flight.extend(transition.effects);
            if machine.state().status().has_ended() {
                assert!(in_flight.is_empty(), "the run ended with work in flight");
                return;
            }

            let waits: Vec<Wait> = machine.state().waits().cloned().collect();
            self.check_limits(&in_flight, &waits);

            let mut signals = Vec::new();
            if in_flight.is_empty() || (!waits.is_empty() && self.random.u8(..6) == 0) {
                assert!(!waits.is_empty(), "the run is stuck");
                let count = self.random.usize(1..=waits.len());
                for wait in waits.iter().rev().take(count) {
                    signals.push(self.answer(wait));
                }
            } else {
                let effect = take_random(&mut in_flight, &mut self.random);
                signals.push(self.perform(effect));
            }

            let crashes = self.random.u8(..12) == 0;
            if crashes {
                return;
            }
            for signal in signals {
                machine.decide(signal, NOW);
            }
        }
    }

    fn check_limits(&self, in_flight: &[Effect], waits: &[Wait]) {
        let mut effects_by_order: BTreeMap<usize, usize> = BTreeMap::new();
        for effect in in_flight {
            let path = match effect {
                Effect::Turn(turn) => &turn.path,
                Effect::Call { path, .. } => path,
                other => panic!("{other:?} is not expected"),
            };
            if let Some(order) = order_of(path) {
                assert!(!self.finished_orders.contains(&order), "{path} ran again");
                *effects_by_order.entry(order).or_default() += 1;
            }
        }
        assert!(effects_by_order.len() <= self.order_slots, "{in_flight:?}");
        assert!(
            effects_by_order
                .values()
                .all(|&count| count <= self.line_slots)
        );

        if self.order_slots == 1 {
            let mut unfinished: BTreeSet<usize> = effects_by_order.into_keys().collect();
            unfinished.extend(waits.iter().filter_map(|wait| order_of(&wait.step)));
            assert!(unfinished.len() <= 1, "{unfinished:?} overlap");
        }
    }

    fn fails(&mut self) -> bool {
        self.random.f64() < self.failure_odds
    }

    fn perform(&mut self, effect: Effect) -> Signal {
        match effect {
            Effect::Turn(turn) if self.fails() => {
                let failure = Failure::new(FailureKind::Provider, "it is down");
                turn_finished(turn.path, Err(failure))
            }
            Effect::Turn(turn) => {
                let reply = text_reply(json!({"fine": !self.fails()}));
                turn_finished(turn.path, Ok(reply))
            }
            Effect::Call { path, port, .. } => Signal::CallFinished {
                path,
                result: self.write(port.args()),
                files: Vec::new(),
            },
            other => panic!("{other:?} is not expected"),
        }
    }

    fn write(&mut self, args: &Value) -> Result<Value, CallError> {
        if self.fails() {
            return Err(CallError::NotApplied("it is busy".into()));
        }
        *self.applied.entry(args["what"].to_string()).or_default() += 1;
        if self.fails() {
            return Err(CallError::Unknown("it raised an error".into()));
        }
        Ok(json!({}))
    }

    /// Answers as a person who looks at the world before resolving a doubt.
    fn answer(&mut self, wait: &Wait) -> Signal {
        let answer = match wait.kind {
            WaitKind::Approval if self.fails() => Answer::Reject,
            WaitKind::Approval => Answer::Approve,
            WaitKind::Event | WaitKind::Timer => panic!("no person is asked"),
            WaitKind::InDoubt => {
                // A repair keeps every write, so none of its own may look like one of those.
                assert!(!wait.message.contains("was not sent"), "{}", wait.message);

                let what = wait.call.as_ref().unwrap().args["what"].to_string();
                if self.applied.contains_key(&what) {
                    Answer::Output(json!({}))
                } else {
                    Answer::Retry
                }
            }
        };
        answer_to(wait, answer)
    }
}

/// Returns the index of the order that some work is a part of.
fn order_of(path: &Path) -> Option<usize> {
    let mut items = path.ancestors().filter_map(|work| work.as_item());
    let (_, index) = items.find(|(step, _)| step.as_str() == "orders")?;
    Some(index)
}

#[test]
fn repairs_finish_every_item_once_and_within_the_limits() {
    let mut most_forks = 0;
    for seed in 0..60 {
        let mut family = Family::new(seed);
        family.finish();
        while family.repair() {
            if family.logs.len() > 4 {
                family.failure_odds = 0.0;
            }
            family.finish();
            assert!(family.logs.len() < 10, "seed {seed} is never repaired");
        }

        let run = family.run();
        assert_eq!(run.status, Status::Succeeded, "seed {seed}");
        assert_eq!(run.steps["orders"].output, json!(ORDERS), "seed {seed}");
        assert_eq!(run.steps["last"].output, json!(run.id), "seed {seed}");

        let applied = &family.applied;
        assert_eq!(
            applied.len(),
            ORDERS.len() * (LINES.len() + 1),
            "seed {seed}"
        );
        assert!(
            applied.values().all(|&count| count == 1),
            "seed {seed}: {applied:?}"
        );
        most_forks = most_forks.max(family.logs.len() - 1);
    }
    assert!(most_forks >= 3);
}

#[test]
fn every_item_asks_before_any_is_answered_unless_the_loop_has_one_slot() {
    for seed in 0..20 {
        let family = Family::new(seed);
        let mut machine = Machine::resume(Arc::clone(&family.plan), family.state(), None, NOW);

        let mut in_flight = machine.take_transition().effects;
        while let Some(Effect::Turn(turn)) = in_flight.pop() {
            let reply = text_reply(json!({"fine": true}));
            machine.decide(turn_finished(turn.path, Ok(reply)), NOW);
            in_flight.extend(machine.take_transition().effects);
        }

        let asking_orders = if family.order_slots == 1 {
            1
        } else {
            ORDERS.len()
        };
        assert_eq!(machine.state().status(), Status::Waiting);
        assert_eq!(machine.state().waits().count(), 2 * asking_orders);
    }
}
