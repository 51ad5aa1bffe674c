//! Forks, resumes and crashes families of runs at random, with tools that write and then fail.
#![cfg(test)]

mod support;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use stipule_engine::capability::CallError;
use stipule_engine::event::{Answer, Event};
use stipule_engine::gateway::Reply;
use stipule_engine::record::Run;
use stipule_engine::{
    Effect, Failure, FailureKind, Inheritance, Ledger, Machine, RunId, RunState, RunTemplate,
    Signal, Status, Wait, WaitKind,
};
use stipule_plan::Plan;
use stipule_plan::policy::{Port, Principal};
use support::{NOW, answer_to, plans, round_trip, take_random, text_reply, turn_finished};

/// The `max_calls` of `lookup` in the project's policy.
const MAX_LOOKUPS: usize = 6;
/// The workflow pays for two items, and sets one tag.
const DISTINCT_WRITES: usize = 3;

const PROJECT: &str = "
capabilities:
  pay: {risk: write}
  tag: {risk: write, idempotent: true}
  lookup: {risk: read_only}
policy:
  - {allow: lookup, max_calls: 6}
  - {allow: [pay, tag]}
skills:
  draft: {input_schema: {}, output_schema: {type: object}}
main:
  steps:
    ok: {approval: Pay?}
    draft: {skill: draft, needs: [ok]}
    lookup: {call: lookup, needs: [ok], on_error: continue}
    pay:
      call: pay
      for_each: [a, b]
      with: {what: '${{ item }}', memo: '${{ steps.draft.output }}'}
    tag: {call: tag, needs: [pay], with: {what: tag}}
";

/// A run with all of its forks, and the world that they act on.
struct Family {
    plan: Arc<Plan>,
    random: Rng,
    /// The log of each member.
    logs: Vec<Vec<Event>>,
    /// For each thing that is to be done once, the keys under which it has been applied.
    applied: BTreeMap<String, Vec<String>>,
    /// The members that have called `lookup`. A read that is repeated after a crash counts once.
    lookups: HashSet<usize>,
}

impl Family {
    /// Starts a run, and then drives and forks random members for a while.
    fn simulate(plan: &Arc<Plan>, seed: u64) -> Self {
        let mut family = Self {
            plan: Arc::clone(plan),
            random: Rng::with_seed(seed),
            logs: Vec::new(),
            applied: BTreeMap::new(),
            lookups: HashSet::new(),
        };
        family.add_member();
        family.drive(0);

        for _ in 0..30 {
            let member = family.random_member();
            family.drive(member);
            if family.random.u8(..3) == 0 {
                family.add_member();
            }
        }
        family
    }

    fn random_member(&mut self) -> usize {
        self.random.usize(..self.logs.len())
    }

    fn state(&self, member: usize) -> RunState {
        RunState::replay(&self.logs[member]).unwrap()
    }

    /// Starts the first run, or forks a random one. A fork is stored without any check, as one that
    /// races with a write would be.
    fn add_member(&mut self) {
        let template = RunTemplate::new(Arc::clone(&self.plan), Principal::default(), None);
        let mut run = if self.logs.is_empty() {
            template.instantiate(json!({}), None).unwrap()
        } else {
            let member = self.random_member();
            let parent = self.state(member);
            let approval = Run::from_state(&parent, parent.status()).steps["ok"].status;
            let kept_steps: &[&str] = match approval {
                Status::Succeeded => &["ok"],
                _ => &[],
            };
            let log = &self.logs[member];
            let inheritance = Inheritance::of_steps(&self.plan, &parent, log, kept_steps);
            template.fork(&parent, inheritance).unwrap()
        };
        run.header.id = RunId(format!("run{}", self.logs.len()));

        let mut machine = Machine::admit(run.header, &run.kept, NOW);
        self.logs.push(machine.take_events());
    }

    fn ledger_for(&self, member: usize) -> Ledger {
        let mut ledger = Ledger::default();
        for (relative, log) in self.logs.iter().enumerate() {
            if relative != member {
                ledger.add(&self.state(relative), log);
            }
        }
        ledger
    }

    /// Drives one run until it ends or crashes.
    fn drive(&mut self, member: usize) {
        let mut machine = Machine::new(self.state(member), NOW);
        machine.set_ledger(self.ledger_for(member));
        if !machine.reopen(None) {
            return;
        }
        machine.enter_run(Arc::clone(&self.plan));

        let mut in_flight = Vec::new();
        loop {
            let transition = machine.take_transition();
            self.logs[member].extend(round_trip(&transition.events));
            in_flight.extend(transition.effects);
            if machine.state().status().has_ended() {
                return;
            }

            let signal = if in_flight.is_empty() {
                self.answer(machine.state().waits().next().unwrap())
            } else {
                let effect = take_random(&mut in_flight, &mut self.random);
                self.perform(effect, member)
            };
            let crashes = self.random.u8(..8) == 0;
            if crashes {
                return;
            }
            machine.decide(signal, NOW);
        }
    }

    fn perform(&mut self, effect: Effect, member: usize) -> Signal {
        match effect {
            Effect::Turn(turn) => turn_finished(turn.path, self.draft()),
            Effect::Call {
                path,
                port,
                idempotency_key,
                ..
            } => {
                let result = match idempotency_key {
                    Some(key) => self.write(&port, key),
                    None => {
                        self.lookups.insert(member);
                        Ok(json!({}))
                    }
                };
                Signal::CallFinished {
                    path,
                    result,
                    files: Vec::new(),
                }
            }
            Effect::Wake { path, at } => Signal::TimerFired { path, at },
            other => panic!("{other:?} is not expected"),
        }
    }

    /// Answers in one of two wordings, or fails.
    fn draft(&mut self) -> Result<Reply, Failure> {
        let wording = self.random.u8(..2);
        if self.random.bool() {
            return Err(Failure::new(FailureKind::Provider, "it is down"));
        }
        Ok(text_reply(json!({"wording": wording})))
    }

    /// Applies a write. A quarter of the writes fail before that, and a quarter after it.
    fn write(&mut self, port: &Port, key: String) -> Result<Value, CallError> {
        let roll = self.random.u8(..4);
        if roll == 0 {
            return Err(CallError::NotApplied("it is busy".into()));
        }

        let what = port.args()["what"].to_string();
        let keys = self.applied.entry(what).or_default();
        if !port.contract().idempotent || !keys.contains(&key) {
            keys.push(key);
        }

        if roll == 1 {
            return Err(CallError::Unknown("it raised an error".into()));
        }
        Ok(json!({}))
    }

    /// Answers as a person who looks at the world before resolving a doubt.
    fn answer(&self, wait: &Wait) -> Signal {
        let answer = match wait.kind {
            WaitKind::Approval => Answer::Approve,
            WaitKind::Event | WaitKind::Timer => panic!("no person is asked"),
            WaitKind::InDoubt => {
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

#[test]
fn a_family_applies_each_write_once_and_shares_its_count() {
    let project = plans::parse_yaml(PROJECT);
    let plan = plans::checked_plan(&project["main"], &project);

    let mut finished = 0;
    let mut max_lookups = 0;
    for seed in 0..100 {
        let family = Family::simulate(&plan, seed);

        let applied = &family.applied;
        let is_each_applied_once = applied.values().all(|keys| keys.len() == 1);
        assert!(is_each_applied_once, "seed {seed}: {applied:?}");

        if applied.len() == DISTINCT_WRITES {
            finished += 1;
        }
        max_lookups = max_lookups.max(family.lookups.len());
    }

    assert!(finished > 90, "only {finished} families made every write");
    assert_eq!(max_lookups, MAX_LOOKUPS);
}
