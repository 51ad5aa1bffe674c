//! Published versions, rollouts, feedback and the answer cache.

use stipule_contracts::SkillId;
use stipule_engine::rollout::{
    Measurement, ModelChange, ModelRef, Observed, Phase, Rollout, RolloutCommand, Stage,
};
use stipule_engine::store::{RolloutUpdate, StoreError};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{
    admit, cache, command_rollout, decide, digest, first_release, guarded_means, new_shadow,
    run_id, sampled, score, skill, start, start_rollout,
};

/// A publisher who has not seen the other's version is refused, and the winner's content stays.
pub async fn of_two_that_publish_at_once_one_wins<S: Store>(first: S, second: S) {
    let (a, b) = tokio::join!(
        first.add_release(first_release(1, "a")),
        second.add_release(first_release(2, "b"))
    );
    assert_ne!(a.unwrap(), b.unwrap());

    first.prune(Timestamp::now()).await.unwrap();
    let [only] = &second.releases().await.unwrap()[..] else {
        panic!("not exactly one is published")
    };
    assert!(only.is_stable);
    let definition = first.content(&only.digest).await.unwrap();
    assert_eq!(definition.as_ref(), Some(&only.published_by));
}

/// The guards get each key's first decision, and its latest score while the rollout is live.
pub async fn a_key_is_sampled_once_and_has_one_score<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    assert_eq!(score(&second, &[("early", 0.5)]).await, 0);

    tokio::join!(
        decide(&first, number, "a", "one"),
        decide(&second, number, "early", "two")
    );
    decide(&second, number, "again", "one").await;
    let counted = score(&first, &[("a", 0.1), ("a", 1.0), ("again", 0.0)]).await;
    assert_eq!(counted, 1);

    let status = second.rollout(number).await.unwrap().status();
    assert_eq!(status.tally.decisions, [0, 3]);
    assert_eq!(status.samples.candidate, 2);
    assert_eq!(guarded_means(&second, number).await, [None, Some(0.75)]);
    let feedback = second.feedback(&run_id("a")).await.unwrap();
    let values: Vec<_> = feedback.iter().map(|given| given.value).collect();
    assert_eq!(values, [Some(0.1), Some(1.0)]);
    assert_eq!(score(&second, &[("a", 0.0), ("early", 0.0)]).await, 2);
    assert_eq!(guarded_means(&first, number).await, [None, Some(0.0)]);

    decide(&first, number, "late", "three").await;
    command_rollout(&first, RolloutCommand::RollBack).await;
    assert_eq!(score(&second, &[("late", 0.0)]).await, 0);
}

/// In shadow, the original's score is the stable version's, and the shadow's is the candidate's.
pub async fn a_pair_is_scored_once_both_decisions_are<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Shadow).await;
    let mut entry = sampled(number, "a", "key");
    let pair = &mut entry.samples[0];
    pair.phase = Phase::Shadow;
    pair.shadow_run = Some("s".to_owned());
    pair.observed = Observed::Paired {
        stable: Measurement::default(),
        candidate: Measurement::default(),
    };
    admit(&first, new_shadow("s", "a"), entry).await;

    assert_eq!(score(&second, &[("a", 1.0)]).await, 0);
    assert_eq!(score(&second, &[("s", 0.25)]).await, 1);

    assert_eq!(guarded_means(&first, number).await, [Some(1.0), Some(0.25)]);
}

/// Each rollout keeps its model, and the rollouts of other skills are not listed.
pub async fn all_of_a_skills_rollouts_stay_readable<S: Store>(first: S, second: S) {
    let earlier = start_rollout(&first, Stage::Shadow).await;
    command_rollout(&first, RolloutCommand::RollBack).await;
    let later = start_rollout(&first, Stage::Canary(50.0)).await;
    let named = |name: &str| ModelRef {
        name: name.to_owned(),
        provider: "openai".to_owned(),
        requested: format!("{name}-1"),
    };
    let model = ModelChange {
        stable: named("large"),
        candidate: named("small"),
        setting: named("large"),
        is_superseded: false,
    };
    let change = model.clone();
    let set_model = move |rollouts: &mut Vec<Rollout>| {
        rollouts[1].models = Some(change);
        Ok(())
    };
    let outcome = first.update_rollouts(&skill(), Box::new(set_model)).await;
    assert_eq!(outcome.unwrap(), RolloutUpdate::Applied);

    let rollouts = second.rollouts_of(&skill()).await.unwrap();
    let routings: Vec<_> = rollouts.iter().map(Rollout::routing).collect();
    assert_eq!(routings, second.routings().await.unwrap());
    let found: Vec<_> = routings
        .into_iter()
        .map(|routing| (routing.number, routing.is_live, routing.models))
        .collect();
    assert_eq!(found, [(earlier, false, None), (later, true, Some(model))]);

    let of_other = second.rollouts_of(&SkillId::plain("other")).await.unwrap();
    assert!(of_other.is_empty());
}

/// A run outlives the rollout that assigned it, which a failover or a restore can lose.
pub async fn a_sample_of_a_missing_rollout_does_not_fail_its_commit<S: Store>(first: S, second: S) {
    decide(&first, 99, "a", "key").await;

    assert_eq!(second.entries(&run_id("a"), 0).await.unwrap(), ["first"]);
    let missing = second.rollout(99).await;
    assert!(matches!(missing, Err(StoreError::Damaged(_))));
}

/// What a change edits before it refuses is dropped, and so is the sample of a stale lease.
pub async fn a_refused_change_or_a_fenced_sample_leaves_a_rollout_as_it_was<S: Store>(
    first: S,
    second: S,
) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;

    let refuse = |rollouts: &mut Vec<Rollout>| {
        rollouts[0].config.min_samples = 1;
        Err("no".to_owned())
    };
    let outcome = second.update_rollouts(&skill(), Box::new(refuse)).await;
    assert_eq!(outcome.unwrap(), RolloutUpdate::Refused("no".to_owned()));

    let released = start(&first, "a", Status::Waiting).await;
    let fenced = first.append(&released, sampled(number, "a", "one")).await;
    assert!(matches!(fenced, Err(StoreError::Fenced)));

    let status = first.rollout(number).await.unwrap().status();
    assert_eq!(status.min_samples, 100);
    assert_eq!(status.samples.candidate, 0);
}

/// An answer replaces an earlier one, is returned only while it is fresh, and is then forgotten.
pub async fn cached_answers_expire<S: Store>(first: S, second: S) {
    let cached_since = async |since| {
        let answer = second.cached_answer(&digest("a"), Timestamp(since)).await;
        answer.unwrap()
    };

    cache(&first, "a", "replaced", 4, 9).await;
    cache(&first, "a", "kept", 5, 9).await;
    cache(&first, "b", "other", 6, 9).await;
    assert_eq!(cached_since(5).await.as_deref(), Some("kept"));
    assert_eq!(cached_since(6).await, None);

    cache(&first, "b", "", 10, 11).await;
    assert_eq!(cached_since(0).await, None);
}
