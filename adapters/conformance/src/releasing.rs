//! Published versions, rollouts, feedback and the response cache.

use std::time::Duration;

use stipule_contracts::{SkillId, Version};
use stipule_engine::rollout::{
    Change, Measure, Observed, Phase, Rollout, RolloutCommand, Sample, Side, Stage, Terms,
};
use stipule_engine::store::{Entry, Feedback, NewRun, Release};
use stipule_engine::{Path, RunId, Status, Store, Timestamp};

use crate::{admit, digest, entry, new_run};

fn skill() -> SkillId {
    SkillId::plain("skill")
}

pub async fn of_two_that_publish_at_once_one_wins<S: Store>(first: S, second: S) {
    let release = |major, text: &str| Release {
        id: skill(),
        version: Version::new(major, 0, 0),
        digest: digest(text),
        owner: None,
        published_at: Timestamp(7),
        published_by: text.to_owned(),
        is_stable: true,
    };
    let (a, b) = tokio::join!(
        first.publish(release(1, "a"), "a".to_owned(), 0),
        second.publish(release(2, "b"), "b".to_owned(), 0)
    );
    assert_ne!(a.unwrap(), b.unwrap());
    first.prune(Timestamp::now()).await.unwrap();
    let [only] = &second.releases().await.unwrap()[..] else {
        panic!("not exactly one is published")
    };
    assert_eq!(
        (only.is_stable, first.content(&only.digest).await.unwrap()),
        (true, Some(only.published_by.clone()))
    );
}

async fn start_rollout(store: &impl Store) -> u32 {
    let terms = Terms {
        stages: vec![Stage::Canary(50.0)],
        metrics: vec!["good".to_owned()],
        ..Terms::default()
    };
    let start = Change {
        at: 1,
        by: "someone".to_owned(),
        change: "started".to_owned(),
        reason: "\0".to_owned(),
    };
    let rollout = Rollout::new(
        skill(),
        [1, 2].map(|major| Version::new(major, 0, 0)),
        terms,
        0,
        start,
    );
    let add = move |all: &mut Vec<_>| {
        all.push(rollout);
        Ok(())
    };
    store
        .change_rollouts(&skill(), Box::new(add))
        .await
        .unwrap()
        .unwrap();
    store.courses().await.unwrap()[0].number
}

fn sampled(rollout: u32, run: &str, key: &str) -> Entry {
    let (run, step, key) = (run.to_owned(), "step".to_owned(), digest(key));
    let observed = Observed::Single {
        side: Side::Candidate,
        share: 0.5,
        value: Measure::default(),
    };
    let sample = Sample {
        rollout,
        phase: Phase::Canary,
        key,
        run,
        step,
        shadow_run: None,
        observed,
        is_first: true,
    };
    Entry {
        samples: vec![sample],
        ..entry("first", Status::Succeeded)
    }
}

pub async fn a_key_is_sampled_once_and_scored_once<S: Store>(first: S, second: S) {
    let number = start_rollout(&first).await;
    let score = |run: &str, value| {
        let (run, step) = (RunId(run.to_owned()), Path::root().step("step"));
        Feedback {
            run,
            step,
            metric: "good".to_owned(),
            value,
            at: Timestamp(1),
            by: "someone".to_owned(),
        }
    };
    assert_eq!(
        second
            .give_feedback(vec![score("early", 0.5)])
            .await
            .unwrap(),
        0
    );
    let decide =
        async |store, run, key| admit::<S>(store, new_run(run), sampled(number, run, key)).await;
    tokio::join!(decide(&first, "a", "one"), decide(&second, "early", "two"));
    decide(&second, "again", "one").await;
    assert_eq!(
        first
            .give_feedback(vec![score("a", 1.0), score("a", 0.1), score("again", 0.0)])
            .await
            .unwrap(),
        1
    );
    let standing = second.rollout(number).await.unwrap().standing();
    assert_eq!(
        (
            standing.tally.decisions,
            standing.samples.candidate,
            standing.guards[3].candidate
        ),
        ([0, 3], 2, Some(0.75))
    );
    let given = second.feedback(&RunId("a".to_owned())).await.unwrap();
    assert_eq!(
        given.iter().map(|it| it.value).collect::<Vec<_>>(),
        [1.0, 0.1]
    );

    decide(&first, "late", "three").await;
    first
        .change_rollouts(
            &skill(),
            Box::new(|all| all[0].obey(RolloutCommand::RollBack, "someone", "", 2)),
        )
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        second
            .give_feedback(vec![score("late", 0.0)])
            .await
            .unwrap(),
        0
    );
}

pub async fn a_refused_change_or_a_fenced_sample_leaves_a_rollout_as_it_was<S: Store>(
    first: S,
    second: S,
) {
    let number = start_rollout(&first).await;
    let refuse = |all: &mut Vec<Rollout>| {
        all[0].terms.min_samples = 1;
        Err("no".to_owned())
    };
    assert_eq!(
        second
            .change_rollouts(&skill(), Box::new(refuse))
            .await
            .unwrap(),
        Err("no".to_owned())
    );
    let let_go = admit(&first, new_run("a"), entry("first", Status::Waiting)).await;
    first
        .append(&let_go, sampled(number, "a", "one"))
        .await
        .unwrap_err();
    let standing = first.rollout(number).await.unwrap().standing();
    assert_eq!((standing.min_samples, standing.samples.candidate), (100, 0));
}

pub async fn cached_answers_grow_old<S: Store>(first: S, second: S) {
    for (key, answer, now) in [("a", "replaced", 4), ("a", "kept", 5), ("b", "other", 6)] {
        first
            .cache_answer(digest(key), answer.to_owned(), Timestamp(now), Timestamp(9))
            .await
            .unwrap();
    }
    let cached = async |since| {
        second
            .cached_answer(&digest("a"), Timestamp(since))
            .await
            .unwrap()
    };
    assert_eq!(
        [cached(5).await, cached(6).await],
        [Some("kept".to_owned()), None]
    );
    first
        .cache_answer(digest("b"), String::new(), Timestamp(10), Timestamp(11))
        .await
        .unwrap();
    assert_eq!(cached(0).await, None);
}

pub async fn pruning_takes_cached_answers_and_stray_shadows_along<S: Store>(first: S, second: S) {
    let expiry = Timestamp::now().after(Duration::from_secs(3600));
    let cache = async |key: &str, at| {
        first
            .cache_answer(digest(key), key.to_owned(), at, expiry)
            .await
            .unwrap()
    };
    let is_cached = async |key: &str| {
        second
            .cached_answer(&digest(key), Timestamp(0))
            .await
            .unwrap()
            .is_some()
    };

    cache("of the run", Timestamp::now()).await;
    admit(&first, new_run("old"), entry("first", Status::Succeeded)).await;
    let before = Timestamp::now();
    cache("later", before.after(Duration::from_secs(600))).await;
    assert_eq!(second.prune(before).await.unwrap().runs, 1);
    assert!(!is_cached("of the run").await);
    assert!(is_cached("later").await);

    // A shadow starts after its original has ended, and so may outlive it.
    cache("of the shadow", Timestamp::now()).await;
    let shadow = NewRun {
        shadow_of: Some(RunId("old".to_owned())),
        ..new_run("shadow")
    };
    let shadow = admit(&first, shadow, entry("first", Status::Succeeded))
        .await
        .run;
    second.prune(Timestamp(5)).await.unwrap();
    first.entries(&shadow, 0).await.unwrap_err();
    assert!(!is_cached("of the shadow").await);
    assert!(is_cached("later").await);
}

pub async fn a_pruned_sample_still_counts_once_and_takes_no_score<S: Store>(first: S, second: S) {
    let number = start_rollout(&first).await;
    admit(&first, new_run("old"), sampled(number, "old", "key")).await;
    second.prune(Timestamp::now()).await.unwrap();

    admit(&first, new_run("new"), sampled(number, "new", "key")).await;
    assert_eq!(
        first
            .rollout(number)
            .await
            .unwrap()
            .standing()
            .samples
            .candidate,
        1
    );

    let late = Feedback {
        run: RunId("old".to_owned()),
        step: Path::root().step("step"),
        metric: "good".to_owned(),
        value: 1.0,
        at: Timestamp(1),
        by: "someone".to_owned(),
    };
    assert_eq!(first.give_feedback(vec![late]).await.unwrap(), 0);
}
