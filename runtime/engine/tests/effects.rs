//! A workflow with loops, tools, approvals and a child workflow, crashed at every event. Some of
//! its tools write and then fail, and its model repeats a write when it is asked for a repair.
//!
//! A commit is all or nothing, so a crash at an event inside one loses the whole of it.
#![cfg(test)]

mod support;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::{Source, yaml};
use stipule_engine::capability::CallError;
use stipule_engine::event::{self, Answer, Event, Response};
use stipule_engine::gateway::{Reply, Request, Role, ToolCall};
use stipule_engine::record::Run;
use stipule_engine::{
    Answered, Effect, Machine, RunId, RunState, RunTemplate, Signal, Status, Timestamp, WaitKind,
    store,
};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;

const PROJECT: &str = "
capabilities:
  read: {risk: read_only}
  flaky: {risk: write}
  pay: {risk: write}
  refund: {risk: write}
  tag: {risk: write, idempotent: true}
  mail: {risk: write}
  sync: {risk: write, idempotent: true}
policy:
  - {allow: refund, approval: true}
  - {allow: pay, max_calls: 5}
  - {allow: '*'}
skills:
  agent:
    input_schema: {}
    output_schema: {type: object}
    risk: write
    required_capabilities: [read, pay, refund, tag, mail, sync]
    context: {seen: {call: read, with: {of: context}}}
  picky: {input_schema: {type: string}, output_schema: {}}
  plain: {input_schema: {}, output_schema: {type: object}}
workflows:
  inner:
    steps:
      sure: {approval: 'Sure about ${{ input }}?'}
      pay: {call: pay, needs: [sure], with: {child: '${{ input }}'}}
    output: '${{ steps.pay.output }}'
main:
  budget: {tokens: 100000}
  steps:
    agents: {skill: agent, for_each: [a, b], with: '${{ item }}', retry: {attempts: 2}, repairs: 0}
    refused: {approval: Never., on_error: continue}
    unpaid: {call: pay, needs: [refused], with: {never: true}}
    children: {workflow: inner, for_each: [c, d], with: '${{ item }}', needs: [agents]}
    rounds: {call: tag, with: {n: '${{ (previous.n | default(0)) + 1 }}'}, repeat: {until: output.n == 2, max: 3}}
    retried: {call: flaky, retry: {attempts: 9}, with: {}}
    mailed: {call: mail, retry: {attempts: 3}, on_error: continue, with: {to: step}}
    synced: {call: sync, on_error: continue, with: {of: step}}
    routed: {route: {among: 'p*'}, with: text}
    last: {call: pay, needs: [children, rounds], with: {all: '${{ steps.agents.output }}'}}
";

/// Uses each tool in turn, spoils its first answer, and answers with the results that it was given.
fn model(request: &Request, has_tools: bool, world: &mut World) -> Reply {
    let results: Vec<_> = request
        .messages
        .iter()
        .filter(|message| message.role == Role::Tool)
        .map(|message| &message.content)
        .collect();
    let who = request.messages[0].content.lines().last().unwrap();
    let call = |name: &&str| ToolCall {
        id: (*name).into(),
        name: (*name).into(),
        arguments: json!({"who": who}).to_string(),
    };
    let (tools, text): (&[_], _) = match results.len() {
        _ if !has_tools => (&[], json!({"skill": "plain"}).to_string()),
        0 => (&["pay", "tag"], String::new()),
        2 => (&["refund", "mail", "sync"], String::new()),
        5 if request.is_repair => (&["pay"], String::new()),
        _ if world.is_first(&format!("answer {who}")) => (&[], "spoiled".into()),
        _ => (&[], json!({"results": results[..5]}).to_string()),
    };
    Reply {
        text,
        tool_calls: tools.iter().map(call).collect(),
        tokens: Some(Default::default()),
        ..Reply::default()
    }
}

/// What outlives a crash.
#[derive(Default)]
struct World {
    /// How often each write has been applied. An idempotent one is applied once for each key.
    writes: BTreeMap<String, u32>,
    seen: Vec<String>,
    log: Vec<Event>,
}

impl World {
    fn is_first(&mut self, what: &str) -> bool {
        self.seen.push(what.to_owned());
        self.seen.iter().filter(|seen| *seen == what).count() == 1
    }

    fn perform(&mut self, effect: Effect) -> Signal {
        match effect {
            Effect::Turn(turn) => {
                let reply = model(&turn.request, !turn.tools.is_empty(), self);
                Signal::Answered {
                    path: turn.path,
                    answer: Ok(Answered {
                        reply,
                        ..Answered::default()
                    }),
                    lost: Default::default(),
                }
            }
            Effect::Resolve { path, args, .. } => Signal::Resolved {
                path,
                args: Ok(args),
            },
            Effect::Wake { path, at } => Signal::Woke { path, at },
            Effect::Call { path, port, .. }
                if port.contract().name == "flaky" && self.is_first("flaky") =>
            {
                Signal::Called {
                    path,
                    result: Err(CallError::NotApplied("busy".into())),
                }
            }
            Effect::Call {
                path,
                port,
                idempotency_key,
                ..
            } => {
                if idempotency_key
                    .is_some_and(|key| !port.contract().idempotent || self.is_first(&key))
                {
                    *self
                        .writes
                        .entry(format!("{} {}", port.contract().name, port.args()))
                        .or_default() += 1;
                }
                let name = &port.contract().name;
                let fails_afterwards = name == "mail"
                    || (name == "sync" && self.is_first(&format!("sync {}", port.args())));
                if fails_afterwards {
                    return Signal::Called {
                        path,
                        result: Err(CallError::Unknown("it raised an error".into())),
                    };
                }
                Signal::Called {
                    path,
                    result: Ok(port.args().clone()),
                }
            }
        }
    }

    /// A person who looks at the world before resolving a doubt.
    fn person(&self, state: &RunState, random: &mut fastrand::Rng) -> Signal {
        let wait = random.choice(state.waits().collect::<Vec<_>>()).unwrap();
        let answer = match (wait.kind, state.open_call(&wait.step)) {
            (WaitKind::InDoubt, Some(call))
                if self
                    .writes
                    .contains_key(&format!("{} {}", call.capability, call.args)) =>
            {
                Answer::Output(call.args.clone())
            }
            (WaitKind::InDoubt, _) => Answer::Retry,
            _ if wait.step.as_str() == "refused" => Answer::Reject,
            _ => Answer::Approve,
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

#[derive(Clone, Copy, Debug, PartialEq)]
enum Crash {
    BeforeCommit,
    BeforeEffects,
    /// Everything under way reaches the world, and nothing of it is heard.
    AfterEffects,
}

fn simulate(plan: &Arc<Plan>, seed: u64, mut crash: Option<(usize, Crash)>) -> (Value, World) {
    let (mut random, mut world, mut under_way) =
        (fastrand::Rng::with_seed(seed), World::default(), Vec::new());
    let admission = RunTemplate::new(Arc::clone(plan), Principal::default(), None)
        .admission(RunId("run".into()), json!({}));
    let open = |world: &World| match RunState::replay(&world.log) {
        Some(state) => Machine::resume(Arc::clone(plan), state, None, Timestamp(0)),
        None => Machine::start(Arc::clone(plan), admission.clone(), &[], Timestamp(0)),
    };
    let mut machine = open(&world);
    loop {
        let transition = machine.take();
        let crashes = crash
            .take_if(|(at, _)| *at < world.log.len() + transition.events.len())
            .map(|(_, how)| how);
        if crashes != Some(Crash::BeforeCommit) {
            world
                .log
                .extend(event::decode(&event::encode(&transition.events).unwrap()).unwrap());
            under_way.extend(transition.effects);
        }
        if crashes.is_some() {
            under_way
                .drain(..)
                .filter(|_| crashes == Some(Crash::AfterEffects))
                .for_each(|effect| _ = world.perform(effect));
            machine = open(&world);
            continue;
        }
        let (state, status) = (machine.state(), machine.state().status());
        let signal = match status {
            _ if status.has_ended() => {
                let run = Run::of(&RunState::replay(&world.log).unwrap(), status);
                return (json!([run.status, run.steps]), world);
            }
            Status::Running if state.waits().next().is_none() || random.bool() => {
                world.perform(under_way.swap_remove(random.usize(..under_way.len())))
            }
            _ => world.person(state, &mut random),
        };
        // A run that waits has no process, so whoever answers starts from the log.
        if status == Status::Waiting {
            machine = open(&world);
        }
        machine.decide(signal, Timestamp(0));
    }
}

#[test]
fn a_crash_at_any_event_changes_no_result_and_repeats_no_write() {
    let project = yaml::parse(&Source::new("project", PROJECT))
        .unwrap()
        .to_json();
    let (plan, findings) = support::check(&project["main"], &project);
    let plan = plan.unwrap_or_else(|| panic!("{findings:?}"));
    let (expected, calm) = simulate(&plan, 0, None);
    assert_eq!(
        (&expected[0], &expected[1]["unpaid"]["status"]),
        (&json!("succeeded"), &json!("skipped")),
        "{expected}"
    );
    assert_eq!(Vec::from_iter(calm.writes.values().copied()), [1; 18]);
    for seed in 0..2 {
        for event in 0..simulate(&plan, seed, None).1.log.len() {
            for how in [
                Crash::BeforeCommit,
                Crash::BeforeEffects,
                Crash::AfterEffects,
            ] {
                let (ended, world) = simulate(&plan, seed, Some((event, how)));
                assert_eq!(
                    (&ended, &world.writes),
                    (&expected, &calm.writes),
                    "seed {seed}, event {event}, {how:?}"
                );
            }
        }
    }
}
