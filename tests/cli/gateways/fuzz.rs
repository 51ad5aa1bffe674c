//! Replies and streams that have been mutated at random.

use std::sync::Mutex;

use fastrand::Rng;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::wire::{Turn, Wire, stream};
use super::{KEY, USES_LOOKUP, VALID_ANSWER};
use crate::support::{Project, pluck, run_to_end};

/// Replaces a random part of a value, usually a leaf, with something unexpected.
fn mutate(value: &mut Value, random: &mut Rng) {
    let children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    let goes_deeper = !children.is_empty() && random.u8(..5) > 0;
    if goes_deeper {
        mutate(random.choice(children).unwrap(), random);
        return;
    }

    let replacements = [
        json!(null),
        json!(u64::MAX),
        json!(-1),
        json!(""),
        json!("é"),
        json!([[]]),
        json!({}),
        json!(1 << 30),
    ];
    *value = random.choice(replacements).unwrap();
}

/// Swaps, repeats, drops or mutates one event of a stream.
fn mutate_events(events: &mut Vec<Value>, random: &mut Rng) {
    let target = random.usize(..events.len());
    let other = random.usize(..events.len());
    match random.u8(..6) {
        0 => events.swap(target, other),
        1 => events.insert(target, events[other].clone()),
        2 => drop(events.remove(target)),
        _ => mutate(&mut events[target], random),
    }
}

fn mutated_reply(wire: Wire, random: &mut Rng) -> ResponseTemplate {
    let turn = if random.u8(..4) == 0 {
        Turn::Calls(&["{}", "{}"])
    } else {
        Turn::Says(VALID_ANSWER)
    };

    if wire.streams {
        let mut events = wire.events(turn);
        mutate_events(&mut events, random);
        stream(&events)
    } else {
        let mut body = wire.body(turn);
        mutate(&mut body, random);
        ResponseTemplate::new(200).set_body_json(body)
    }
}

/// Returns the number of runs for each wire format. A run is slow, so it counts as 20 rounds.
fn run_count() -> usize {
    let rounds = match std::env::var("FUZZ_ROUNDS") {
        Ok(rounds) => rounds.parse().unwrap(),
        Err(_) => 3000,
    };
    rounds / 20
}

#[test]
fn every_run_ends_with_a_valid_answer_or_an_error() {
    let run_count = run_count();

    for wire in Wire::all() {
        let project = Project::with_model(wire, "retries: 0");
        project.write_skill(USES_LOOKUP);
        let random = Mutex::new(Rng::with_seed(8));
        project
            .model
            .answer(move |_| mutated_reply(wire, &mut random.lock().unwrap()));
        let mut command = project.command("run flow --batch - --concurrency 1");

        let batch = run_to_end(command.env("KEY", KEY), &"{}\n".repeat(run_count));

        let steps = pluck(&batch.json_lines(), "/steps/a");
        assert_eq!(steps.len(), run_count, "{wire:?}: {}", batch.stderr);
        for step in &steps {
            let has_answer = step["output"]["text"].is_string();
            let has_error = step["error"]["message"].is_string();
            assert!(has_answer || has_error, "{wire:?}: {step}");
        }
        let has_failures = steps.iter().any(|step| step["status"] == "failed");
        assert!(has_failures, "{wire:?}: no mutation had an effect");
    }
}
