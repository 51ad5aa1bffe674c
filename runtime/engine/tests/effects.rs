//! Crashes a workflow with loops, tools, approvals and a child workflow at every event. Some of its
//! tools write and then fail, and its model repeats a write when it is asked for a repair.
//!
//! A commit is all or nothing, so a crash at an event inside one loses the whole commit.
#![cfg(test)]

mod support;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use stipule_engine::capability::CallError;
use stipule_engine::event::{Answer, Event};
use stipule_engine::gateway::{Reply, Request, Role, Tokens, ToolCall};
use stipule_engine::record::Run;
use stipule_engine::{Effect, Machine, RunState, Signal, Status, WaitKind};
use stipule_plan::Plan;
use stipule_plan::policy::Port;
use support::{
    NOW, answer_to, plans, round_trip, run_header, take_random, text_reply, turn_finished,
};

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
    rounds:
      call: tag
      with: {n: '${{ (previous.n | default(0)) + 1 }}'}
      repeat: {until: output.n == 2, max: 3}
    retried: {call: flaky, retry: {attempts: 9}, with: {}}
    mailed: {call: mail, retry: {attempts: 3}, on_error: continue, with: {to: step}}
    synced: {call: sync, on_error: continue, with: {of: step}}
    routed: {route: {among: 'p*'}, with: text}
    last: {call: pay, needs: [children, rounds], with: {all: '${{ steps.agents.output }}'}}
";

/// Everything that outlives a crash.
#[derive(Default)]
struct World {
    /// How often each write has been applied. An idempotent one is applied once for each key.
    writes: BTreeMap<String, u32>,
    /// The things that behave differently the first time, and have had their first time.
    seen: HashSet<String>,
    log: Vec<Event>,
}

impl World {
    fn is_first_time(&mut self, what: &str) -> bool {
        self.seen.insert(what.to_owned())
    }

    /// Returns a machine that goes on from the log, or starts the run if the log is empty.
    fn new_machine(&self, plan: &Arc<Plan>) -> Machine {
        match RunState::replay(&self.log) {
            Some(state) => Machine::resume(Arc::clone(plan), state, None, NOW),
            None => Machine::start(Arc::clone(plan), run_header(plan, json!({})), &[], NOW),
        }
    }

    fn perform(&mut self, effect: Effect) -> Signal {
        match effect {
            Effect::Turn(turn) => {
                let mut reply = if turn.tools.is_empty() {
                    text_reply(json!({"skill": "plain"}))
                } else {
                    self.agent_reply(&turn.request)
                };
                // The workflow's budget needs token counts.
                reply.tokens = Some(Tokens::default());
                turn_finished(turn.path, Ok(reply))
            }
            Effect::Call {
                path,
                port,
                idempotency_key,
                ..
            } => {
                let result = self.call(&port, idempotency_key);
                Signal::CallFinished {
                    path,
                    result,
                    files: Vec::new(),
                }
            }
            Effect::Resolve { path, args, .. } => Signal::ArgsResolved {
                path,
                args: Ok(args),
            },
            Effect::ReadText(_) => panic!("the workflow has no files"),
            Effect::Wake { path, at } => Signal::TimerFired { path, at },
        }
    }

    /// Uses each tool in turn, gives an invalid answer, pays again when it is asked for a repair,
    /// and then answers with the first results that it was given.
    fn agent_reply(&mut self, request: &Request) -> Reply {
        let results: Vec<_> = request
            .messages
            .iter()
            .filter(|message| message.role == Role::Tool)
            .map(|message| &message.content)
            .collect();
        let who = request.messages[0].content.lines().last().unwrap();

        match results.len() {
            0 => tool_reply(&["pay", "tag"], who),
            2 => tool_reply(&["refund", "mail", "sync"], who),
            5 if request.is_repair => tool_reply(&["pay"], who),
            _ if self.is_first_time(&format!("answer {who}")) => text_reply("spoiled"),
            _ => text_reply(json!({"results": results[..5]})),
        }
    }

    /// Echoes a call's arguments. `flaky` fails once without writing, `sync` fails once after
    /// writing, and `mail` always does.
    fn call(&mut self, port: &Port, idempotency_key: Option<String>) -> Result<Value, CallError> {
        let name = port.contract().name.as_str();
        if name == "flaky" && self.is_first_time("flaky") {
            return Err(CallError::NotApplied("busy".into()));
        }

        let write = describe_write(name, port.args());
        if let Some(key) = idempotency_key
            && (!port.contract().idempotent || self.is_first_time(&key))
        {
            *self.writes.entry(write.clone()).or_default() += 1;
        }

        if name == "mail" || (name == "sync" && self.is_first_time(&write)) {
            return Err(CallError::Unknown("it raised an error".into()));
        }
        Ok(port.args().clone())
    }

    /// Answers a random wait, as a person who looks at the world before resolving a doubt.
    fn answer_a_wait(&self, state: &RunState, random: &mut Rng) -> Signal {
        let waits: Vec<_> = state.waits().collect();
        let wait = random.choice(waits).unwrap();

        let answer = match wait.kind {
            WaitKind::Approval if wait.step.as_str() == "refused" => Answer::Reject,
            WaitKind::Approval => Answer::Approve,
            WaitKind::Event | WaitKind::Timer => panic!("no person is asked"),
            WaitKind::InDoubt => {
                let call = state.open_call(&wait.step).unwrap();
                let write = describe_write(&call.capability, &call.args);
                if self.writes.contains_key(&write) {
                    Answer::Output(call.args.clone())
                } else {
                    Answer::Retry
                }
            }
        };
        answer_to(wait, answer)
    }

    /// Returns the status and the steps of the run, as its log has them.
    fn result(&self) -> Value {
        let state = RunState::replay(&self.log).unwrap();
        let run = Run::from_state(&state, state.status());
        json!({"status": run.status, "steps": run.steps})
    }
}

fn describe_write(capability: &str, args: &Value) -> String {
    format!("{capability} {args}")
}

fn tool_reply(tools: &[&str], who: &str) -> Reply {
    let mut reply = Reply::default();
    for &name in tools {
        reply.tool_calls.push(ToolCall {
            id: name.to_owned(),
            name: name.to_owned(),
            arguments: json!({"who": who}).to_string(),
        });
    }
    reply
}

#[derive(Clone, Copy, Debug)]
struct Crash {
    /// The index of an event in the commit at which the crash happens.
    event: usize,
    timing: Timing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Timing {
    BeforeCommit,
    BeforeEffects,
    /// Everything in flight reaches the world, but no result reaches the machine.
    AfterEffects,
}

/// Drives the run to its end, and returns the world as it is then.
fn simulate(plan: &Arc<Plan>, seed: u64, mut planned_crash: Option<Crash>) -> World {
    let mut random = Rng::with_seed(seed);
    let mut world = World::default();
    let mut in_flight = Vec::new();
    let mut machine = world.new_machine(plan);

    loop {
        let transition = machine.take_transition();
        let log_length = world.log.len() + transition.events.len();
        let crash = planned_crash.take_if(|crash| crash.event < log_length);

        if crash.is_none_or(|crash| crash.timing != Timing::BeforeCommit) {
            world.log.extend(round_trip(&transition.events));
            in_flight.extend(transition.effects);
        }
        if let Some(crash) = crash {
            for effect in in_flight.drain(..) {
                if crash.timing == Timing::AfterEffects {
                    world.perform(effect);
                }
            }
            machine = world.new_machine(plan);
            continue;
        }

        let state = machine.state();
        let status = state.status();
        if status.has_ended() {
            return world;
        }

        let signal = if status == Status::Running && (!state.is_asking() || random.bool()) {
            world.perform(take_random(&mut in_flight, &mut random))
        } else {
            world.answer_a_wait(state, &mut random)
        };
        // A run that waits has no process, so whoever answers starts from the log.
        if status == Status::Waiting {
            machine = world.new_machine(plan);
        }
        machine.decide(signal, NOW);
    }
}

#[test]
fn a_crash_at_any_event_changes_no_result_and_repeats_no_write() {
    let project = plans::parse_yaml(PROJECT);
    let plan = plans::checked_plan(&project["main"], &project);

    let without_crash = simulate(&plan, 0, None);
    let expected = without_crash.result();
    let write_counts: Vec<_> = without_crash.writes.values().copied().collect();
    assert_eq!(expected["status"], "succeeded", "{expected}");
    assert_eq!(expected["steps"]["unpaid"]["status"], "skipped");
    assert_eq!(write_counts, [1; 18]);

    for seed in 0..2 {
        let event_count = simulate(&plan, seed, None).log.len();
        for event in 0..event_count {
            for timing in [
                Timing::BeforeCommit,
                Timing::BeforeEffects,
                Timing::AfterEffects,
            ] {
                let crash = Crash { event, timing };

                let world = simulate(&plan, seed, Some(crash));

                assert_eq!(world.result(), expected, "seed {seed}, {crash:?}");
                assert_eq!(world.writes, without_crash.writes, "seed {seed}, {crash:?}");
            }
        }
    }
}
