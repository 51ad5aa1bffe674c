//! Runs random workflows with answers in random order and a crash after any commit, and checks that
//! they end as they would have without.
#![cfg(test)]

mod support;

use std::collections::HashSet;
use std::sync::Arc;

use fastrand::Rng;
use proptest::prelude::{ProptestConfig, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use stipule_engine::event::{Event, Fact};
use stipule_engine::gateway::{Reply, Request};
use stipule_engine::record::Run;
use stipule_engine::{Effect, Machine, Path, RunState, Status};
use stipule_plan::Plan;
use support::{NOW, plans, round_trip, run_header, take_random, text_reply, turn_finished};

const CRASH_ODDS: f64 = 0.4;

/// Which steps of a random workflow may get a model that never answers validly.
#[derive(Clone, Copy, PartialEq)]
enum Failures {
    OnlyTolerated,
    Any,
}

fn random_plan(seed: u64, failures: Failures) -> Arc<Plan> {
    let mut random = Rng::with_seed(seed);
    let mut steps = json!({});
    for index in 0..random.usize(1..7) {
        steps[format!("s{index}")] = random_step(&mut random, index, failures);
    }

    let echo = json!({"input_schema": {}, "output_schema": {"type": "object"}});
    plans::checked_plan(&json!({"steps": steps}), &json!({"skills": {"echo": echo}}))
}

/// Returns a step that may loop, be skipped, and read any of the steps before it.
fn random_step(random: &mut Rng, index: usize, failures: Failures) -> Value {
    let is_tolerant = random.bool();
    let mut moods = vec!["good", "sloppy"];
    if is_tolerant || failures == Failures::Any {
        moods.push("bad");
    }

    let item_count = random.usize(..5);
    let items: Vec<_> = (0..item_count).map(|_| random.choice(&moods)).collect();

    let mut reads = Vec::new();
    for earlier in 0..index {
        if random.bool() {
            reads.push(format!("${{{{ steps.s{earlier}.output }}}}"));
        }
    }

    let is_loop = random.bool();
    let mood = if is_loop {
        "${{ item }}"
    } else {
        random.choice(&moods).unwrap()
    };
    let input = json!({"mood": mood, "reads": reads});

    let condition = if is_loop {
        "not item.startswith('bad')".to_owned()
    } else {
        (mood != "bad").to_string()
    };

    let mut step = match random.u8(..5) {
        0 => json!({"value": [input, "${{ run }}"]}),
        1 => json!({"assert": condition, "message": format!("It is {mood}.")}),
        _ => json!({"skill": "echo", "with": input}),
    };
    step["on_error"] = json!(if is_tolerant { "continue" } else { "fail" });
    step["when"] = json!(random.u8(..5) > 0);
    if is_loop {
        step["for_each"] = json!(items);
        step["concurrency"] = json!(random.u8(1..4));
    }
    step
}

/// Echoes the input: at once if its mood is good, after one repair if it is sloppy, and else never.
fn echo_model(request: &Request) -> Reply {
    let input: Value = serde_json::from_str(&request.messages[0].content).unwrap();
    let is_repair = request.messages.len() > 1;

    if input["mood"] == "good" || (input["mood"] == "sloppy" && is_repair) {
        text_reply(input)
    } else {
        text_reply("no")
    }
}

/// A run's log, which checks that nothing is recorded about work that has ended.
#[derive(Default)]
struct Log {
    events: Vec<Event>,
    ended: HashSet<Path>,
}

impl Log {
    fn commit(&mut self, events: &[Event]) {
        for event in round_trip(events) {
            let path = &event.path;
            assert!(!self.ended.contains(path), "{path} went on after its end");

            if matches!(
                event.fact,
                Fact::Succeeded(_) | Fact::Failed { .. } | Fact::Skipped | Fact::LoopEnded { .. }
            ) {
                self.ended.insert(path.clone());
            }
            self.events.push(event);
        }
    }
}

fn simulate(plan: &Arc<Plan>, seed: u64, crash_odds: f64) -> Run {
    let mut random = Rng::with_seed(seed);
    let mut machine = Machine::start(Arc::clone(plan), run_header(plan, json!({})), &[], NOW);
    let mut log = Log::default();
    let mut in_flight = Vec::new();

    loop {
        let transition = machine.take_transition();

        // Half of the crashes come before the commit, and lose it.
        let crashes = random.f64() < crash_odds;
        let is_before_commit = random.bool() && !log.events.is_empty();
        if !(crashes && is_before_commit) {
            log.commit(&transition.events);
            in_flight.extend(transition.effects);
        }

        let state = RunState::replay(&log.events).unwrap();
        if state.status().has_ended() {
            assert!(in_flight.is_empty(), "the run ended with work in flight");
            return Run::from_state(&state, state.status());
        }
        if crashes {
            in_flight.clear();
            machine = Machine::resume(Arc::clone(plan), state, None, NOW);
            continue;
        }

        let Effect::Turn(turn) = take_random(&mut in_flight, &mut random) else {
            panic!("only turns are expected");
        };
        let reply = echo_model(&turn.request);
        machine.decide(turn_finished(turn.path, Ok(reply)), NOW);
    }
}

fn seeded_config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        cases: 300,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn crashes_and_order_change_no_result(plan_seed: u64, run_seed: u64) {
        let plan = random_plan(plan_seed, Failures::OnlyTolerated);

        let expected = simulate(&plan, 0, 0.0);
        let crashed = simulate(&plan, run_seed, CRASH_ODDS);

        prop_assert_eq!(crashed.status, Status::Succeeded);
        prop_assert_eq!(json!(expected.steps), json!(crashed.steps));
        prop_assert_eq!(json!(expected.failed_items), json!(crashed.failed_items));
    }

    #[test]
    fn a_failure_fails_the_run_and_starts_no_dependent(plan_seed: u64, run_seed: u64) {
        let plan = random_plan(plan_seed, Failures::Any);

        let expected = simulate(&plan, 0, 0.0);
        let crashed = simulate(&plan, run_seed, CRASH_ODDS);

        prop_assert_eq!(expected.status, crashed.status);
        if let Some(failure) = &crashed.error {
            let failed_step = &plan.steps[failure.step.as_ref().unwrap().top_step()];
            for &dependent in &failed_step.dependents {
                prop_assert!(crashed.steps[dependent].status == Status::Pending);
            }
        }
    }
}

#[test]
fn a_turn_knows_its_run_its_step_and_its_number_through_repairs_and_crashes() {
    let workflow = plans::parse_yaml("steps: {a: {skill: echo, with: {mood: sloppy}}}");
    let echo = json!({"input_schema": {}, "output_schema": {"type": "object"}});
    let plan = plans::checked_plan(&workflow, &json!({"skills": {"echo": echo}}));
    let mut log = Log::default();
    let mut take_turn = |machine: &mut Machine| {
        let mut transition = machine.take_transition();
        log.commit(&transition.events);
        let Some(Effect::Turn(turn)) = transition.effects.pop() else {
            panic!("a turn is expected");
        };
        (turn, RunState::replay(&log.events).unwrap())
    };

    let mut machine = Machine::start(Arc::clone(&plan), run_header(&plan, json!({})), &[], NOW);
    let (first, _) = take_turn(&mut machine);
    let reply = echo_model(&first.request);
    machine.decide(turn_finished(first.path, Ok(reply)), NOW);
    let (repair, state) = take_turn(&mut machine);
    let (after_crash, _) = take_turn(&mut Machine::resume(plan, state, None, NOW));

    assert_eq!(first.request.context.run.0, "run");
    assert_eq!(first.request.context.step.as_str(), "a");
    assert_eq!(first.request.context.turn, 1);
    assert_eq!(repair.request.context.turn, 2);
    assert_eq!(after_crash.request.context.turn, 3);
}
