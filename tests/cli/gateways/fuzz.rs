//! Replies and streams that have been tampered with, at random.

use std::sync::Mutex;

use fastrand::Rng;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::wire::{Turn, Wire, stream};
use super::{KEY, OK};
use crate::support::{Project, finish};

fn spoil(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Array(items) if !items.is_empty() && random.u8(..5) > 0 => {
            spoil(random.choice(items).unwrap(), random)
        }
        Value::Object(map) if !map.is_empty() && random.u8(..5) > 0 => {
            spoil(random.choice(map.values_mut()).unwrap(), random)
        }
        _ => {
            *value = random
                .choice([
                    json!(null),
                    json!(u64::MAX),
                    json!(-1),
                    json!(""),
                    json!("é"),
                    json!([[]]),
                    json!({}),
                    json!(1 << 30),
                ])
                .unwrap()
        }
    }
}

#[test]
fn every_run_ends_with_a_valid_answer_or_an_error() {
    let runs = std::env::var("FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap()) / 20;
    for wire in Wire::all() {
        let (project, random) = (
            Project::on(wire, "retries: 0"),
            Mutex::new(Rng::with_seed(8)),
        );
        project.skill("required_capabilities: [lookup]");
        project.model.answer(move |_| {
            let random = &mut *random.lock().unwrap();
            let (mut whole, mut events) = wire.forms(if random.u8(..4) == 0 {
                Turn::Calls(&["{}", "{}"])
            } else {
                Turn::Says(OK)
            });
            let [first, second] = [(); 2].map(|()| random.usize(..events.len()));
            match random.u8(..6) {
                0 => events.swap(first, second),
                1 => events.insert(first, events[second].clone()),
                2 => _ = events.remove(first),
                _ => spoil(&mut events[first], random),
            }
            spoil(&mut whole, random);
            if wire.streams {
                stream(&events)
            } else {
                ResponseTemplate::new(200).set_body_json(whole)
            }
        });
        let batch = finish(
            project
                .command("run flow --batch - --concurrency 1")
                .env("KEY", KEY),
            &"{}\n".repeat(runs),
        );
        let results: Vec<_> = batch
            .lines()
            .into_iter()
            .map(|mut run| run["steps"]["a"].take())
            .collect();
        assert!(
            results
                .iter()
                .all(|it| it["output"]["text"].is_string() || it["error"]["message"].is_string()),
            "{wire:?}"
        );
        assert!(
            results.len() == runs && results.iter().any(|it| it["status"] == "failed"),
            "{wire:?}: {}",
            batch.err
        );
    }
}
