//! The values and the steps that many cases share.

use std::sync::Arc;

use serde_json::json;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_engine::rollout::{
    HistoryEntry, Measurement, Observed, Phase, Rollout, RolloutCommand, RolloutConfig, Sample,
    Side, Stage,
};
use stipule_engine::store::{
    Admitted, Entry, Feedback, InboxRequest, Lease, NewAnswer, NewRelease, NewRun, Pins, Query,
    Release, RolloutUpdate,
};
use stipule_engine::{Path, RunId, Status, Store, Timestamp};

pub(crate) fn run_id(id: &str) -> RunId {
    RunId(id.to_owned())
}

pub(crate) fn digest(text: &str) -> Digest {
    Digest::of(&json!(text))
}

pub(crate) fn skill() -> SkillId {
    SkillId::plain("skill")
}

pub(crate) fn entry(events: &str, status: Status) -> Entry {
    Entry {
        events: Some(events.to_owned()),
        ..Entry::of(status)
    }
}

/// Returns pins to some texts, each under its own digest, and to some skills.
pub(crate) fn pins(texts: &[&str], skills: &[SkillId]) -> Arc<Pins> {
    let contents = texts.iter().map(|&text| (digest(text), text.to_owned()));
    Arc::new(Pins::new(contents.collect(), skills, Vec::new()))
}

/// Returns a run that is pinned to one content, which is its id.
pub(crate) fn new_run(id: &str) -> NewRun {
    NewRun {
        pins: pins(&[id], &[]),
        ..NewRun::new(run_id(id), "flow".to_owned(), Timestamp(1))
    }
}

pub(crate) fn new_shadow(id: &str, original: &str) -> NewRun {
    NewRun {
        shadow_of: Some(run_id(original)),
        ..new_run(id)
    }
}

/// Returns a request with a character that PostgreSQL's text cannot hold unescaped.
pub(crate) fn cancel() -> InboxRequest {
    InboxRequest::Cancel {
        by: "some\0one".to_owned(),
    }
}

pub(crate) async fn admit(store: &impl Store, run: NewRun, entry: Entry) -> Lease {
    match store.admit(run, entry).await.unwrap() {
        Admitted::New(lease) => lease,
        known => panic!("{known:?}"),
    }
}

/// Admits a [`new_run`] whose one entry is `first`.
pub(crate) async fn start(store: &impl Store, id: &str, status: Status) -> Lease {
    admit(store, new_run(id), entry("first", status)).await
}

/// Returns the ids that a query finds. Without a limit, it finds all.
pub(crate) async fn ids(store: &impl Store, mut query: Query) -> Vec<String> {
    if query.limit == 0 {
        query.limit = u32::MAX;
    }
    let runs = store.runs(query).await.unwrap();
    runs.into_iter().map(|run| run.id.0).collect()
}

pub(crate) async fn has_content(store: &impl Store, text: &str) -> bool {
    store.content(&digest(text)).await.unwrap().is_some()
}

pub(crate) async fn cache(store: &impl Store, key: &str, answer: &str, from: u64, until: u64) {
    let answer = NewAnswer {
        key: digest(key),
        answer: answer.to_owned(),
        stored_at: Timestamp(from),
        expires_at: Timestamp(until),
    };
    store.put_answer(answer).await.unwrap();
}

/// Returns the first version of [`skill`]. `definition` is also the name of its publisher.
pub(crate) fn first_release(major: u64, definition: &str) -> NewRelease {
    NewRelease {
        release: Release {
            id: skill(),
            version: Version::new(major, 0, 0),
            digest: digest(definition),
            owner: None,
            published_at: Timestamp(7),
            published_by: definition.to_owned(),
            is_stable: true,
        },
        definition: definition.to_owned(),
        blobs: Vec::new(),
        earlier_versions: 0,
    }
}

/// Starts a rollout of [`skill`] that guards the metric `good`, and returns its number.
pub(crate) async fn start_rollout(store: &impl Store, stage: Stage) -> u32 {
    let config = RolloutConfig {
        stages: vec![stage],
        metrics: vec!["good".to_owned()],
        ..RolloutConfig::default()
    };
    let start = HistoryEntry {
        at: 1,
        by: "someone".to_owned(),
        change: "started".to_owned(),
        reason: "\0".to_owned(),
    };
    let versions = [Version::new(1, 0, 0), Version::new(2, 0, 0)];
    let rollout = Rollout::new(skill(), versions, config, 0, start);

    let add = move |rollouts: &mut Vec<Rollout>| {
        rollouts.push(rollout);
        Ok(())
    };
    let outcome = store.update_rollouts(&skill(), Box::new(add)).await;
    assert_eq!(outcome.unwrap(), RolloutUpdate::Applied);
    store.routings().await.unwrap()[0].number
}

/// Gives a command to the rollout of [`skill`].
pub(crate) async fn command_rollout(store: &impl Store, command: RolloutCommand) {
    let apply = move |rollouts: &mut Vec<Rollout>| rollouts[0].apply(command, "someone", "", 2);
    let outcome = store.update_rollouts(&skill(), Box::new(apply)).await;
    assert_eq!(outcome.unwrap(), RolloutUpdate::Applied);
}

/// Returns an entry that ends a run with a decision of the candidate in a canary.
pub(crate) fn sampled(rollout: u32, run: &str, key: &str) -> Entry {
    let sample = Sample {
        rollout,
        phase: Phase::Canary,
        key: digest(key),
        run: run.to_owned(),
        step: "step".to_owned(),
        shadow_run: None,
        observed: Observed::Single {
            side: Side::Candidate,
            share: 0.5,
            value: Measurement::default(),
        },
        is_first: true,
    };
    Entry {
        samples: vec![sample],
        ..entry("first", Status::Succeeded)
    }
}

/// Admits a run that has ended with a [`sampled`] decision.
pub(crate) async fn decide(store: &impl Store, rollout: u32, run: &str, key: &str) {
    admit(store, new_run(run), sampled(rollout, run, key)).await;
}

/// Gives scores for the metric `good` to the decisions of some runs. Returns how many have counted.
pub(crate) async fn score(store: &impl Store, scores: &[(&str, f64)]) -> usize {
    let feedback = scores.iter().map(|&(run, value)| Feedback {
        run: run_id(run),
        step: Path::root().step("step"),
        metric: "good".to_owned(),
        value,
        at: Timestamp(1),
        by: "someone".to_owned(),
    });
    store.give_feedback(feedback.collect()).await.unwrap()
}
