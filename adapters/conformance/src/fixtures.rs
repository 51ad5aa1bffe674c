//! The values and the steps that many cases share.

use std::sync::Arc;

use serde_json::json;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_engine::event::{ExternalEvent, Subject};
use stipule_engine::rollout::{
    HistoryEntry, Measurement, Observed, Phase, Rollout, RolloutCommand, RolloutConfig, Sample,
    Side, Stage,
};
use stipule_engine::store::{
    Admitted, Entry, Feedback, IfBusy, InboxRequest, Lease, Listener, Listening, NewAnswer,
    NewFiring, NewRelease, NewRun, Notice, NoticeKind, NoticeRoute, NoticeTopic, Pins, Query,
    Queue, Release, RolloutUpdate, Sending, event_id, subject_digest,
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
    store.routings().await.unwrap().pop().unwrap().number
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

/// Returns someone's score for the metric `good` of a run's decision.
pub(crate) fn good(run: &str, value: f64) -> Feedback {
    let step = Path::root().step("step");
    Feedback::score(run_id(run), step, "good", value, "someone", Timestamp(1))
}

/// Returns the means of the metric `good` in a rollout's guard, the stable version's first.
pub(crate) async fn guarded_means(store: &impl Store, rollout: u32) -> [Option<f64>; 2] {
    // The guard on a metric follows the three built-in guards.
    let guard = &store.rollout(rollout).await.unwrap().status().guards[3];
    [guard.stable, guard.candidate]
}

/// Gives scores for the metric `good` to the decisions of some runs. Returns how many have counted.
pub(crate) async fn score(store: &impl Store, scores: &[(&str, f64)]) -> usize {
    let feedback = scores.iter().map(|&(run, value)| good(run, value));
    store.give_feedback(feedback.collect()).await.unwrap()
}

fn subject(key: &str) -> Subject {
    Subject {
        name: "replied".to_owned(),
        key: key.to_owned(),
    }
}

/// Returns an event whose data is the id that its sender has given it.
pub(crate) fn event(key: &str, id: &str) -> ExternalEvent {
    ExternalEvent {
        id: event_id(&subject(key), Some(id)),
        subject: subject(key),
        data: json!(id),
        sender: "someone".to_owned(),
        senders_id: Some(id.to_owned()),
        sent_at: Timestamp::now().0,
    }
}

/// Sends a new [`event`], and returns the ids of the runs that it has woken.
pub(crate) async fn send(store: &impl Store, key: &str, id: &str) -> Vec<String> {
    match store.send_event(event(key, id)).await.unwrap() {
        Sending::Stored { woken } => woken.into_iter().map(|run| run.0).collect(),
        other => panic!("{other:?}"),
    }
}

pub(crate) fn listener(key: &str) -> Listener {
    Listener {
        step: Path::root().step("reply"),
        subject: subject_digest(&subject(key)),
        schema: None,
        expires_at: Timestamp::NEVER,
    }
}

/// Returns an entry with which a run starts to wait for an event.
pub(crate) fn listens(listener: Listener, status: Status) -> Entry {
    let listening = Listening {
        started: vec![listener],
        ..Listening::default()
    };
    Entry {
        listening,
        ..entry("listens", status)
    }
}

/// Returns an entry with which a run takes an [`event`], and answers all its messages.
pub(crate) fn takes(key: &str, id: &str, status: Status) -> Entry {
    let listening = Listening {
        stopped: vec![listener(key).step],
        taken: vec![event(key, id).id],
        ..Listening::default()
    };
    Entry {
        listening,
        read_up_to: Some(i64::MAX),
        ..entry("takes", status)
    }
}

/// Lets a driven run start to listen, and returns the data of the events that it has to read.
pub(crate) async fn listen(store: &impl Store, lease: &Lease, key: &str) -> Vec<String> {
    let entry = listens(listener(key), Status::Running);
    let mut data = Vec::new();
    for message in store.append(lease, entry).await.unwrap() {
        let InboxRequest::Event(event) = message.request else {
            panic!("{message:?}");
        };
        data.push(event.data.as_str().unwrap().to_owned());
    }
    data
}

pub(crate) async fn claim(store: &impl Store, id: &str) -> Lease {
    store.claim(&run_id(id)).await.unwrap().unwrap()
}

pub(crate) async fn due(store: &impl Store) -> Vec<String> {
    let runs = store.due(Timestamp::now()).await.unwrap();
    runs.into_iter().map(|run| run.0).collect()
}

pub(crate) fn queue(limit: u32) -> Queue {
    Queue::new("flow", "key", limit)
}

/// Returns an entry of a run in this queue.
pub(crate) fn in_queue(queue: &Queue, status: Status) -> Entry {
    Entry {
        queue: Some(queue.clone()),
        ..entry("works", status)
    }
}

/// Admits a run that waits if its queue is busy. Returns its lease if it has its turn.
pub(crate) async fn arrive(store: &impl Store, id: &str, queue: &Queue) -> Option<Lease> {
    let run = NewRun {
        if_busy: IfBusy::Wait("admitted".to_owned()),
        ..new_run(id)
    };
    match store
        .admit(run, in_queue(queue, Status::Running))
        .await
        .unwrap()
    {
        Admitted::New(lease) => Some(lease),
        Admitted::Queued(_) => None,
        known => panic!("{known:?}"),
    }
}

/// Returns a firing whose payload has its id, and which is never forgotten.
pub(crate) fn firing(trigger: &str, id: &str) -> NewFiring {
    NewFiring {
        trigger: trigger.to_owned(),
        id: id.to_owned(),
        fired_at: Timestamp(5),
        payload: json!({"body": id}),
        files: Vec::new(),
        forget_at: Timestamp::NEVER,
    }
}

/// Sends notices of one kind to some destinations.
pub(crate) fn route(store: &impl Store, kind: NoticeKind, destinations: &[&str]) {
    let route = |destination: &&str| NoticeRoute {
        destination: (*destination).to_owned(),
        kinds: vec![kind],
    };
    store
        .notice_router()
        .set_routes(destinations.iter().map(route).collect());
}

/// Returns an entry that fails a run, with the notice of that.
pub(crate) fn fails(id: &str) -> Entry {
    let notice = Notice {
        kind: NoticeKind::RunFailed,
        topic: NoticeTopic::Run {
            run: run_id(id),
            workflow: "flow".to_owned(),
            step: None,
        },
    };
    Entry {
        notices: vec![notice],
        ..entry("fails", Status::Failed)
    }
}
