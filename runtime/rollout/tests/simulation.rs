//! Seeded rollouts of the real code, with made-up traffic.
//!
//! `ROLLOUTS=1000 cargo test --release -p stipule-rollout --test simulation -- --nocapture` prints
//! the figures in the manual.
#![cfg(test)]

use fastrand::Rng;
use stipule_contracts::{Digest, SkillId};
use stipule_rollout::{
    Change, Measure, Observed, Phase, Rollout, RolloutCommand, Side, Stage, State, Terms,
};

/// The chance of a failure and of a bad score, for a side at the nth key.
type World = fn(Side, usize) -> (f64, f64);

fn start(stages: &str, min_samples: u64, metrics: &[&str], salt: u64) -> Rollout {
    let stages = stages
        .split(',')
        .map(|stage| stage.parse().unwrap())
        .collect();
    let terms = Terms {
        stages,
        min_samples,
        metrics: metrics.iter().map(ToString::to_string).collect(),
        auto_promote: true,
    };
    let start = Change {
        at: 0,
        by: "tester".into(),
        change: "started".into(),
        reason: String::new(),
    };
    Rollout::new(
        SkillId::plain("skill"),
        ["1.0.0", "1.0.1"].map(|it| it.parse().unwrap()),
        terms,
        salt,
        start,
    )
}

/// Costs and times have a long tail, and scores come 50 keys late.
fn send(rollout: &mut Rollout, keys: std::ops::Range<usize>, world: World, random: &mut Rng) {
    let mut scores = std::collections::VecDeque::new();
    for key in keys {
        let Some(stage) = rollout.stage else { return };
        let (side, share) = (
            if random.f64() < stage.share() {
                Side::Candidate
            } else {
                Side::Stable
            },
            stage.share(),
        );
        let who = if stage == Stage::Shadow {
            Observed::Paired {
                stable: (),
                candidate: (),
            }
        } else {
            Observed::Single {
                side,
                share,
                value: (),
            }
        };
        let measure = |side, ()| {
            let has_failed = random.f64() < world(side, key).0;
            Some(Measure {
                has_failed,
                is_outage: false,
                cost_usd: Some(-random.f64().ln()),
                seconds: -random.f64().ln(),
            })
        };
        rollout.observe(stage.phase(), who.try_map(measure).unwrap(), 0);
        scores.push_back((
            stage.phase(),
            who.try_map(|side, ()| Some(f64::from(random.f64() >= world(side, key).1)))
                .unwrap(),
        ));
        scores
            .drain(..scores.len().saturating_sub(50))
            .for_each(|(phase, score)| rollout.score(phase, "correct", score, 0));
    }
}

fn simulate(
    stages: &str,
    min_samples: u64,
    metrics: &[&str],
    keys: usize,
    world: World,
) -> Vec<Rollout> {
    let count = std::env::var("ROLLOUTS").map_or(40, |count| count.parse().unwrap());
    let one = |seed| {
        let mut rollout = start(stages, min_samples, metrics, seed);
        send(&mut rollout, 0..keys, world, &mut Rng::with_seed(seed));
        rollout
    };
    (0..count).map(one).collect()
}

fn part(what: &str, rollouts: &[Rollout], has_happened: impl Fn(&Rollout) -> bool) -> f64 {
    let count = rollouts
        .iter()
        .filter(|rollout| has_happened(rollout))
        .count();
    println!("{what}: {count} of {}", rollouts.len());
    count as f64 / rollouts.len() as f64
}

fn is_rolled_back(rollout: &Rollout) -> bool {
    rollout.state == State::RolledBack
}

fn was_promoted(rollout: &Rollout) -> bool {
    rollout
        .history
        .iter()
        .any(|change| change.change == "promoted")
}

/// The candidate's samples until it was stopped: the median, the 99th percentile and the most.
fn stopped_after(what: &str, world: World) -> [u64; 3] {
    let rollouts = simulate("10", u64::MAX, &["correct"], 20_000, world);
    assert!(rollouts.iter().all(is_rolled_back));
    let mut samples: Vec<_> = rollouts
        .iter()
        .map(|rollout| rollout.standing().samples.candidate)
        .collect();
    samples.sort_unstable();
    let figures = [
        samples.len() / 2,
        samples.len() * 99 / 100,
        samples.len() - 1,
    ]
    .map(|place| samples[place]);
    println!("{what}, samples until it is stopped (median, 99%, most): {figures:?}");
    figures
}

#[test]
fn an_equal_candidate_is_seldom_rolled_back_whatever_drifts() {
    let worlds: [(_, World); 3] = [
        ("steady at 5%", |_, _| (0.05, 0.2)),
        ("drifting from 2% to 30%", |_, key| {
            (
                0.02 + 0.28 * key as f64 / 6000.0,
                0.2 + 0.3 * key as f64 / 6000.0,
            )
        }),
        ("in bursts of 60%", |_, key| {
            if key / 150 % 5 == 4 {
                (0.6, 0.7)
            } else {
                (0.03, 0.1)
            }
        }),
    ];
    for (name, world) in worlds {
        let rollouts = simulate("shadow,5,25,50", 100, &["correct"], 6000, world);
        assert!(
            part(
                &format!("equal, {name}, rolled back"),
                &rollouts,
                is_rolled_back
            ) <= 0.01
        );
    }
}

#[test]
fn a_failing_candidate_is_stopped_soon() {
    let always = stopped_after("always failing against 5%", |side, _| {
        ([0.05, 1.0][side as usize], 0.2)
    });
    let [median, most_often, _] = stopped_after("failing 20% against 5%", |side, _| {
        ([0.05, 0.2][side as usize], 0.2)
    });
    assert!(always[2] <= 15 && median <= 80 && most_often <= 250);
}

#[test]
fn a_candidate_that_is_ten_points_worse_is_seldom_promoted_and_an_equal_one_is() {
    let worlds: [(_, World); 2] = [
        ("failing 15% against 5%", |side, _| {
            ([0.05, 0.15][side as usize], 0.2)
        }),
        ("scoring 50% against 60%", |side, _| {
            (0.0, [0.4, 0.5][side as usize])
        }),
    ];
    for (name, world) in worlds {
        assert!(
            part(
                &format!("{name}, promoted"),
                &simulate("50", 30, &["correct"], 20_000, world),
                was_promoted
            ) <= 0.01
        );
    }
    assert!(
        part(
            "equal at 5%, promoted within 5,000 keys",
            &simulate("50", 30, &[], 5000, |_, _| (0.05, 0.0)),
            was_promoted
        ) >= 0.95
    );
    assert!(
        part(
            "no failures, promoted within 800 keys",
            &simulate("50", 30, &[], 800, |_, _| (0.0, 0.0)),
            was_promoted
        ) >= 0.99
    );
}

#[test]
fn a_candidate_that_goes_bad_late_or_after_its_promotion_is_still_stopped() {
    let (broken, random): (World, _) = (
        |side, _| ([0.05, 1.0][side as usize], 0.0),
        &mut Rng::with_seed(7),
    );
    let mut long = start("10", u64::MAX, &[], 0);
    send(&mut long, 0..50_000, |_, _| (0.05, 0.0), random);
    let before = long.standing().samples.candidate;
    send(&mut long, 0..400, broken, random);
    assert!(is_rolled_back(&long) && long.standing().samples.candidate - before < 30);
    let mut promoted = start("50", 100, &[], 0);
    send(&mut promoted, 0..500, |_, _| (0.0, 0.0), random);
    assert_eq!(promoted.stage, Some(Stage::Holdback));
    send(&mut promoted, 0..1500, broken, random);
    assert!(is_rolled_back(&promoted));
}

#[test]
fn a_dearer_or_slower_candidate_is_stopped_and_an_unscored_metric_never_passes() {
    for (guard, cost_usd, seconds) in [("cost", Some(2.1), 1.0), ("latency", None, 2.1)] {
        let mut rollout = start("shadow", 100, &[], 0);
        let [stable, candidate] =
            [(Some(1.0), 1.0), (cost_usd, seconds)].map(|(cost_usd, seconds)| Measure {
                is_outage: false,
                has_failed: false,
                cost_usd,
                seconds,
            });
        (0..30).for_each(|_| {
            rollout.observe(Phase::Shadow, Observed::Paired { stable, candidate }, 0)
        });
        assert!(is_rolled_back(&rollout) && rollout.standing().reason.contains(guard));
    }
    let mut unscored = start("50", 10, &["helpful"], 0);
    send(
        &mut unscored,
        0..5000,
        |_, _| (0.0, 0.0),
        &mut Rng::with_seed(7),
    );
    assert!(
        unscored.state == State::Active
            && unscored.standing().missing[0].contains("`helpful` needs scores")
    );
}

#[test]
fn keys_stick_as_the_share_rises_and_each_rollout_picks_others() {
    let chosen = |rollout: &Rollout| -> Vec<u32> {
        (0..2000)
            .filter(|&key| rollout.assign(&Digest::of(&key.into())).side == Side::Candidate)
            .collect()
    };
    let [low, high, other] = [
        start("10", 1, &[], 1),
        start("50", 1, &[], 1),
        start("10", 1, &[], 2),
    ]
    .map(|it| chosen(&it));
    assert!(
        (160..240).contains(&low.len())
            && (920..1080).contains(&high.len())
            && low.iter().all(|key| high.contains(key))
    );
    assert!(other.iter().filter(|key| low.contains(key)).count() < 40);
    let mut paused = start("50", 1, &[], 1);
    paused.obey(RolloutCommand::Pause, "tester", "", 0).unwrap();
    assert!(chosen(&paused).is_empty());
}
