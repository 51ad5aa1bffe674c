//! Random workflows, run with answers in random order and a crash after any commit, end as they
//! would have without.
#![cfg(test)]

mod support;

use std::collections::HashSet;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_engine::event::{self, Fact};
use stipule_engine::gateway::{Reply, Request};
use stipule_engine::record::Run;
use stipule_engine::{
    Answered, Effect, Machine, RunId, RunState, RunTemplate, Signal, Status, Timestamp,
};
use stipule_plan::Plan;

const NOW: Timestamp = Timestamp(0);

fn plan(workflow: &Value) -> Arc<Plan> {
    let (plan, findings) = support::check(
        workflow,
        &json!({"skills": {"echo": {"input_schema": {}, "output_schema": {"type": "object"}}}}),
    );
    plan.unwrap_or_else(|| panic!("{findings:?}"))
}

/// Echoes its input: at once, after one repair, or never.
fn model(request: &Request) -> Reply {
    let input: Value = serde_json::from_str(&request.messages[0].content).unwrap();
    let valid =
        input["mood"] == "good" || (input["mood"] == "sloppy" && request.messages.len() > 1);
    Reply {
        text: if valid {
            input.to_string()
        } else {
            "no".into()
        },
        ..Reply::default()
    }
}

fn simulate(plan: &Arc<Plan>, seed: u64, crash_odds: f64) -> Run {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut machine = Machine::start(
        Arc::clone(plan),
        RunTemplate::new(Arc::clone(plan), Default::default(), None)
            .admission(RunId(String::new()), json!({})),
        &[],
        NOW,
    );
    let (mut log, mut under_way, mut ended) = (Vec::new(), Vec::new(), HashSet::new());
    loop {
        let transition = machine.take();
        // Half of the crashes come before the commit, and lose it.
        let (crashes, is_lost) = (random.f64() < crash_odds, random.bool() && !log.is_empty());
        if !(crashes && is_lost) {
            for event in event::decode(&event::encode(&transition.events).unwrap()).unwrap() {
                assert!(
                    !ended.contains(&event.path),
                    "{} went on after it had ended",
                    event.path
                );
                if matches!(
                    event.fact,
                    Fact::Succeeded(_)
                        | Fact::Failed { .. }
                        | Fact::Skipped
                        | Fact::LoopEnded { .. }
                ) {
                    ended.insert(event.path.clone());
                }
                log.push(event);
            }
            under_way.extend(transition.effects);
        }
        let state = RunState::replay(&log).unwrap();
        if state.status().has_ended() {
            assert!(under_way.is_empty(), "the run ended with work under way");
            return Run::of(&state, state.status());
        }
        if crashes {
            under_way.clear();
            machine = Machine::resume(Arc::clone(plan), state, None, NOW);
            continue;
        }
        let Effect::Turn(turn) = under_way.swap_remove(random.usize(..under_way.len())) else {
            panic!("only turns are expected")
        };
        let answer = Ok(Answered {
            reply: model(&turn.request),
            ..Answered::default()
        });
        machine.decide(
            Signal::Answered {
                path: turn.path,
                answer,
                lost: Default::default(),
            },
            NOW,
        );
    }
}

fn workflow(seed: u64, may_fail: bool) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut steps = json!({});
    for index in 0..random.usize(1..7) {
        let tolerant = random.bool();
        let moods = if tolerant || may_fail {
            &["good", "sloppy", "bad"][..]
        } else {
            &["good", "sloppy"]
        };
        let items: Vec<_> = (0..random.usize(..5))
            .map(|_| random.choice(moods))
            .collect();
        let reads: Vec<_> = (0..index)
            .filter(|_| random.bool())
            .map(|earlier| format!("${{{{ steps.s{earlier}.output }}}}"))
            .collect();
        let looping = random.bool();
        let with = json!({"mood": if looping { "${{ item }}" } else { random.choice(moods).unwrap() }, "reads": reads});
        let mut step = if random.u8(..4) == 0 {
            json!({"value": with})
        } else {
            json!({"skill": "echo", "with": with})
        };
        step["on_error"] = json!(if tolerant { "continue" } else { "fail" });
        step["when"] = json!(random.u8(..5) > 0);
        if looping {
            (step["for_each"], step["concurrency"]) = (json!(items), json!(random.u8(1..4)));
        }
        steps[format!("s{index}")] = step;
    }
    json!({"steps": steps})
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn crashes_and_order_change_no_result(shape: u64, order: u64) {
        let plan = plan(&workflow(shape, false));
        let (calm, stormy) = (simulate(&plan, 0, 0.0), simulate(&plan, order, 0.4));
        prop_assert_eq!(stormy.status, Status::Succeeded);
        prop_assert_eq!(json!(calm.steps), json!(stormy.steps));
    }

    #[test]
    fn a_failure_fails_the_run_and_starts_no_dependent(shape: u64, order: u64) {
        let plan = plan(&workflow(shape, true));
        let (calm, stormy) = (simulate(&plan, 0, 0.0), simulate(&plan, order, 0.4));
        prop_assert_eq!(calm.status, stormy.status);
        if let Some(failure) = &stormy.error {
            let failed = &plan.steps[failure.step.as_ref().unwrap().top()];
            prop_assert!(failed.dependents.iter().all(|&step| stormy.steps[step].status == Status::Pending));
        }
    }
}
