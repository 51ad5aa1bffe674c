//! Families of runs that are forked, resumed and crashed at random, with tools that write and then
//! fail.
#![cfg(test)]

mod support;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use stipule_contracts::{Source, yaml};
use stipule_engine::capability::CallError;
use stipule_engine::event::{self, Answer, Event, Response};
use stipule_engine::gateway::Reply;
use stipule_engine::record::Run;
use stipule_engine::{
    Answered, Effect, Estimate, Failure, FailureKind, Ledger, Machine, RunId, RunState,
    RunTemplate, Signal, Status, Timestamp, Wait, WaitKind, store,
};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;

const NOW: Timestamp = Timestamp(0);
const MOST_LOOKUPS: usize = 6;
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
    pay: {call: pay, for_each: [a, b], with: {what: '${{ item }}', memo: '${{ steps.draft.output }}'}}
    tag: {call: tag, needs: [pay], with: {what: tag}}
";

struct Family {
    plan: Arc<Plan>,
    random: fastrand::Rng,
    logs: Vec<Vec<Event>>,
    /// For each thing that is to be done once, the keys under which it has been applied.
    applied: BTreeMap<String, Vec<String>>,
    lookups: Vec<usize>,
}

impl Family {
    /// Starts a run, or forks one. A fork is stored without any check, as one that races with a
    /// write would be.
    fn add(&mut self) {
        let launch = RunTemplate::new(Arc::clone(&self.plan), Principal::default(), None);
        let mut opening = launch.open(json!({}), None);
        if !self.logs.is_empty() {
            let parent =
                RunState::replay(&self.logs[self.random.usize(..self.logs.len())]).unwrap();
            let is_approved =
                Run::of(&parent, parent.status()).steps["ok"].status == Status::Succeeded;
            opening = launch.fork(&parent, if is_approved { &["ok"] } else { &[] });
        }
        opening.admission.id = RunId(format!("run{}", self.logs.len()));
        self.logs
            .push(Machine::admit(opening.admission, &opening.kept, NOW).take_events());
    }

    /// Drives one run until it ends or crashes.
    fn drive(&mut self, member: usize) {
        let mut ledger = Ledger::default();
        for (_, log) in self
            .logs
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != member)
        {
            ledger.add(&RunState::replay(log).unwrap(), log);
        }
        let mut machine = Machine::new(RunState::replay(&self.logs[member]).unwrap(), NOW);
        machine.set_ledger(ledger);
        if !machine.reopen(None) {
            return;
        }
        machine.enter_run(Arc::clone(&self.plan));

        let mut under_way = Vec::new();
        loop {
            let transition = machine.take();
            self.logs[member]
                .extend(event::decode(&event::encode(&transition.events).unwrap()).unwrap());
            under_way.extend(transition.effects);
            if machine.state().status().has_ended() {
                return;
            }

            let signal = if under_way.is_empty() {
                self.answer(machine.state().waits().next().unwrap())
            } else {
                let effect = under_way.swap_remove(self.random.usize(..under_way.len()));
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
            Effect::Turn(turn) => {
                let reply = Reply {
                    text: json!({"wording": self.random.u8(..2)}).to_string(),
                    ..Reply::default()
                };
                let mut answer = Ok(Answered {
                    reply,
                    ..Answered::default()
                });
                if self.random.bool() {
                    answer = Err(Failure::new(FailureKind::Provider, "it is down"));
                }
                Signal::Answered {
                    path: turn.path,
                    answer,
                    lost: Estimate::default(),
                }
            }
            Effect::Call {
                path,
                idempotency_key: None,
                ..
            } => {
                self.lookups.push(member);
                Signal::Called {
                    path,
                    result: Ok(json!({})),
                }
            }
            Effect::Call {
                path,
                port,
                idempotency_key: Some(key),
                ..
            } => {
                let fate = self.random.u8(..4);
                if fate == 0 {
                    return Signal::Called {
                        path,
                        result: Err(CallError::NotApplied("it is busy".into())),
                    };
                }
                let keys = self
                    .applied
                    .entry(port.args()["what"].to_string())
                    .or_default();
                if !port.contract().idempotent || !keys.contains(&key) {
                    keys.push(key);
                }
                let result = if fate == 1 {
                    Err(CallError::Unknown("it raised an error".into()))
                } else {
                    Ok(json!({}))
                };
                Signal::Called { path, result }
            }
            Effect::Wake { path, at } => Signal::Woke { path, at },
            other => panic!("{other:?} is not expected"),
        }
    }

    /// A person who looks at the world before resolving a doubt.
    fn answer(&self, wait: &Wait) -> Signal {
        let answer = match (wait.kind, &wait.call) {
            (WaitKind::InDoubt, Some(call))
                if self.applied.contains_key(&call.args["what"].to_string()) =>
            {
                Answer::Output(json!({}))
            }
            (WaitKind::InDoubt, _) => Answer::Retry,
            (WaitKind::Approval, _) => Answer::Approve,
        };
        let response = Response {
            by: Principal::default(),
            answer,
            note: None,
            receipt: None,
        };
        Signal::Asked(store::Request::Answer {
            path: wait.step.clone(),
            wait: wait.number,
            response,
        })
    }
}

#[test]
fn a_family_applies_each_write_once_and_shares_its_count() {
    let project = yaml::parse(&Source::new("project", PROJECT))
        .unwrap()
        .to_json();
    let (plan, findings) = support::check(&project["main"], &project);
    let plan = plan.unwrap_or_else(|| panic!("{findings:?}"));

    let mut finished = 0;
    let mut most_lookups = 0;
    for seed in 0..100 {
        let mut family = Family {
            plan: Arc::clone(&plan),
            random: fastrand::Rng::with_seed(seed),
            logs: Vec::new(),
            applied: BTreeMap::new(),
            lookups: Vec::new(),
        };
        family.add();
        family.drive(0);
        for _ in 0..30 {
            let member = family.random.usize(..family.logs.len());
            family.drive(member);
            if family.random.u8(..3) == 0 {
                family.add();
            }
        }

        assert!(
            family.applied.values().all(|keys| keys.len() == 1),
            "seed {seed}: {:?}",
            family.applied
        );
        finished += usize::from(family.applied.len() == 3);

        // A read that is made again after a crash counts once.
        family.lookups.sort_unstable();
        family.lookups.dedup();
        most_lookups = most_lookups.max(family.lookups.len());
    }
    assert!(
        finished > 90,
        "only {finished} families made all their writes"
    );
    assert_eq!(most_lookups, MOST_LOOKUPS);
}
