//! Traffic as a busy service has it: decisions overlap, and scores come late and out of order.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use stipule_rollout::{
    CountedScores, Measurement, Observed, Phase, Rollout, RolloutConfig, Scores, Side, StoredSample,
};

use crate::{World, draw_score, draw_sides, rollout_count, start};

/// A score arrives this many keys after its decision on average.
const MEAN_SCORE_DELAY: f64 = 200.0;

/// Keeps samples and their current scores, and calls the sampling rules as a store does.
#[derive(Default)]
pub(crate) struct Ledger {
    samples: HashMap<usize, StoredSample>,
    scores: ScoresByRun,
    /// The time, in milliseconds.
    pub now: u64,
}

#[derive(Default)]
struct ScoresByRun(HashMap<String, f64>);

impl Scores for ScoresByRun {
    fn score(&self, run: &str, _: &str, metric: &str) -> Option<f64> {
        if metric != "correct" {
            return None;
        }
        self.0.get(run).copied()
    }
}

impl Ledger {
    pub(crate) fn add_sample(
        &mut self,
        rollout: &mut Rollout,
        key: usize,
        phase: Phase,
        observed: Observed<Measurement>,
    ) {
        let mut sample = StoredSample {
            rollout: rollout.number,
            phase,
            run: key.to_string(),
            step: String::new(),
            shadow_run: (phase == Phase::Shadow).then(|| shadow_run(key)),
            observed,
            counted: CountedScores::default(),
        };
        rollout.add_sample(&mut sample, &self.scores, self.now);
        self.samples.insert(key, sample);
    }

    /// Keeps a sample and its score without telling the guards.
    pub(crate) fn restore(&mut self, key: usize, sample: StoredSample, score: f64) {
        self.scores.0.insert(sample.run.clone(), score);
        self.samples.insert(key, sample);
    }

    /// Gives one batch of scores for `correct`, each with its key.
    pub(crate) fn give(&mut self, rollout: &mut Rollout, batch: &[(usize, Observed<f64>)]) {
        let mut loaded = BTreeMap::new();
        for &(key, scores) in batch {
            match scores {
                Observed::Single { value, .. } => {
                    self.scores.0.insert(key.to_string(), value);
                }
                Observed::Paired { stable, candidate } => {
                    self.scores.0.insert(key.to_string(), stable);
                    self.scores.0.insert(shadow_run(key), candidate);
                }
            }
            if let Some(sample) = self.samples.get(&key) {
                loaded.insert(key as i64, sample.clone());
            }
        }
        if rollout.needs_recount() {
            for (&key, sample) in &self.samples {
                loaded.insert(key as i64, sample.clone());
            }
        }

        // Only what the rules say has changed is saved.
        for number in rollout.update_scores(&mut loaded, &self.scores, self.now) {
            let sample = loaded.remove(&number).unwrap();
            self.samples.insert(number as usize, sample);
        }
    }
}

fn shadow_run(key: usize) -> String {
    format!("shadow of {key}")
}

/// Who scores the decisions.
#[derive(Clone, Copy)]
pub(crate) enum Scoring {
    /// A person scores each decision once, and is quicker to report a bad one.
    Once,
    /// A third of the first scores are a coin's, and are corrected later.
    Corrected,
    /// Every decision is called good at first, and the bad ones are corrected later.
    PresumedGood,
    /// Each decision is scored afresh this many times, each time without regard to the last.
    Rescored(usize),
    /// A monitor scores this fraction of the decisions that have not failed.
    Monitor(f64),
}

/// How the candidate's model differs from the stable one.
#[derive(Clone, Copy)]
pub(crate) struct Model {
    /// Its price as a multiple of the stable one's, if it is known.
    pub price: Option<f64>,
    /// Its time as a multiple of the stable one's.
    pub time: f64,
    /// Says whether its provider is down at the nth key.
    pub is_down: fn(usize) -> bool,
}

pub(crate) const SAME_MODEL: Model = Model {
    price: Some(1.0),
    time: 1.0,
    is_down: |_| false,
};

/// All that a simulated rollout meets.
#[derive(Clone, Copy)]
pub(crate) struct Scenario {
    pub world: World,
    pub scoring: Scoring,
    pub model: Model,
    /// So many keys arrive in a second, which is the mean time of a decision of the stable side.
    pub concurrency: f64,
}

enum Event {
    Sample(Phase, Observed<Measurement>),
    Score(Observed<f64>),
}

/// The events to come, by the key at whose arrival they happen.
type Agenda = BTreeMap<usize, Vec<(usize, Event)>>;

impl Scenario {
    /// Runs many rollouts, each with its own seed, for `keys` keys or until it ends.
    pub(crate) fn simulate(self, config: &RolloutConfig, keys: usize) -> Vec<Rollout> {
        let mut rollouts = Vec::new();
        for seed in 0..rollout_count() {
            let mut rollout = start(config.clone(), seed);
            self.send(&mut rollout, keys, &mut Rng::with_seed(seed));
            rollouts.push(rollout);
        }
        rollouts
    }

    pub(crate) fn send(self, rollout: &mut Rollout, keys: usize, random: &mut Rng) {
        let mut ledger = Ledger::default();
        let mut agenda = Agenda::new();

        for now in 0..keys {
            let Some(stage) = rollout.stage else {
                return;
            };
            ledger.now = (now as f64 / self.concurrency * 1e3) as u64;
            let sides = draw_sides(stage, random);
            self.decide(now, stage.phase(), sides, &mut agenda, random);

            for (key, event) in agenda.remove(&now).unwrap_or_default() {
                match event {
                    Event::Sample(phase, observed) => {
                        ledger.add_sample(rollout, key, phase, observed);
                    }
                    Event::Score(scores) => ledger.give(rollout, &[(key, scores)]),
                }
            }
        }
    }

    /// Makes one key's decision, and schedules its sample and its scores.
    fn decide(
        self,
        key: usize,
        phase: Phase,
        sides: Observed<()>,
        agenda: &mut Agenda,
        random: &mut Rng,
    ) {
        let mut seconds = 0.0;
        let mut has_failed = false;
        let measures = sides.try_map(|side, ()| {
            let measure = self.draw_measure(side, key, random)?;
            seconds += measure.seconds;
            has_failed |= measure.has_failed;
            Some(measure)
        });
        let Some(measures) = measures else {
            return;
        };

        // A faster model's samples overtake those of the slower one.
        let mut at = key + (seconds * self.concurrency) as usize;
        let sample = Event::Sample(phase, measures);
        agenda.entry(at).or_default().push((key, sample));

        for scores in self.draw_scores(key, sides, has_failed, random) {
            let is_bad = scores
                .try_map(|_, score| (score == 1.0).then_some(()))
                .is_none();
            let haste = if is_bad { 0.25 } else { 1.0 };
            at += (exponential(random) * MEAN_SCORE_DELAY * haste) as usize;
            let score = Event::Score(scores);
            agenda.entry(at).or_default().push((key, score));
        }
    }

    /// Returns `None` in an outage, which is no sample.
    fn draw_measure(self, side: Side, key: usize, random: &mut Rng) -> Option<Measurement> {
        let model = match side {
            Side::Stable => SAME_MODEL,
            Side::Candidate => self.model,
        };
        if (model.is_down)(key) {
            return None;
        }
        Some(Measurement {
            has_failed: random.f64() < (self.world)(side, key).failure,
            is_outage: false,
            cost_usd: model.price.map(|price| price * exponential(random)),
            seconds: model.time * exponential(random),
        })
    }

    /// Returns the scores that a decision gets, each of which replaces the one before.
    fn draw_scores(
        self,
        key: usize,
        sides: Observed<()>,
        has_failed: bool,
        random: &mut Rng,
    ) -> Vec<Observed<f64>> {
        let judge = |random: &mut Rng| {
            let score = |side, ()| Some(draw_score((self.world)(side, key), random));
            sides.try_map(score).unwrap()
        };

        match self.scoring {
            Scoring::Once => vec![judge(random)],
            Scoring::Corrected if random.f64() < 1.0 / 3.0 => {
                let guess = sides.try_map(|_, ()| Some(f64::from(random.bool())));
                vec![guess.unwrap(), judge(random)]
            }
            Scoring::Corrected => vec![judge(random)],
            Scoring::PresumedGood => vec![sides.try_map(|_, ()| Some(1.0)).unwrap(), judge(random)],
            Scoring::Rescored(times) => (0..times).map(|_| judge(random)).collect(),
            Scoring::Monitor(rate) if random.f64() < rate && !has_failed => vec![judge(random)],
            Scoring::Monitor(_) => Vec::new(),
        }
    }
}

fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}
