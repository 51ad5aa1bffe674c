//! Drives runs that take turns and wait for events, in random order, with real drivers that crash
//! after any commit.
#![cfg(test)]
#![expect(clippy::disallowed_methods, reason = "real drivers read the clock")]

mod support;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;
use stipule_engine::event::{ExternalEvent, Fact, Subject};
use stipule_engine::store::{self, InboxRequest, MemoryStore, Sending};
use stipule_engine::{
    ActiveRun, Driver, IfFailed, PolicySource, RunId, RunTemplate, Started, Status, Stop, Store,
    Takeover, Timestamp,
};
use stipule_plan::policy::{Policy, Principal};
use support::plans;

const SIMULATIONS: u64 = 60;
const ACTIONS: usize = 60;
const KEYS: [&str; 2] = ["a", "b"];

/// The run fails if its reply is negative, and then fails again whenever it is resumed.
const WORKFLOW: &str = "
input_schema: {type: object, required: [key], properties: {key: {type: string}}}
concurrency: {key: '${{ input.key }}'}
steps:
  first: {value: 1}
  reply:
    wait: {event: replied, key: '${{ input.key }}', schema: {type: integer}}
    timeout: 1d
    needs: [first]
  is_good: {assert: steps.reply.output >= 0}
";

struct UnchangedPolicy;

impl PolicySource for UnchangedPolicy {
    fn current(&self) -> Option<Arc<Policy>> {
        None
    }
}

struct Simulation {
    random: Rng,
    limit: usize,
    template: RunTemplate,
    store: Arc<dyn Store>,
    /// Every run with its key, in the order in which they joined their queues.
    runs: Vec<(RunId, &'static str)>,
    events_sent: i64,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let limit = random.usize(1..3);
        let mut workflow = plans::parse_yaml(WORKFLOW);
        workflow["concurrency"]["limit"] = json!(limit);
        let plan = plans::checked_plan(&workflow, &json!({}));

        Self {
            random,
            limit,
            template: RunTemplate::new(plan, Principal::default(), None),
            store: Arc::new(MemoryStore::new()),
            runs: Vec::new(),
            events_sent: 0,
        }
    }

    fn driver(&self) -> Driver {
        Driver {
            store: Arc::clone(&self.store),
            executor: Arc::default(),
            policy: Arc::new(UnchangedPolicy),
            observer: Arc::new(|_| {}),
            tracer: None,
            stop: Stop::default(),
            follow_ups: None,
        }
    }

    async fn act(&mut self) {
        let key = self.random.choice(KEYS).unwrap();
        let run = self.random.choice(&self.runs).map(|(run, _)| run.clone());

        match (self.random.u8(..10), run) {
            (0..=2, _) | (_, None) => self.start(key).await,
            (3..=4, _) => self.send(key).await,
            (5, Some(run)) => self.cancel(&run).await,
            (6..=7, Some(run)) => self.resume(&run).await,
            _ => self.drive_due_runs().await,
        }
    }

    async fn start(&mut self, key: &'static str) {
        let input = json!({"key": key});
        let pending = self.template.instantiate(input, None).unwrap();
        self.runs.push((pending.header.id.clone(), key));

        let driver = self.driver();
        if self.random.bool() {
            driver.enqueue(pending, Status::Interrupted).await.unwrap();
        } else if let Started::New(active) = driver.start(pending).await.unwrap() {
            self.finish_or_crash(active).await;
        }
    }

    /// Sends an event that may fail its run or break the schema, and then repeats it.
    async fn send(&mut self, key: &str) {
        self.events_sent += 1;
        let subject = Subject {
            name: "replied".to_owned(),
            key: key.to_owned(),
        };
        let data = match self.random.u8(..4) {
            0 => json!("unfit"),
            1 => json!(-self.events_sent),
            _ => json!(self.events_sent),
        };
        let event = ExternalEvent {
            id: store::event_id(&subject, Some(&self.events_sent.to_string())),
            subject,
            data,
            sender: "ann".to_owned(),
            senders_id: None,
            sent_at: Timestamp::now().0,
        };

        if let Sending::Stored { .. } = self.store.send_event(event.clone()).await.unwrap() {
            let again = self.store.send_event(event).await.unwrap();
            assert_eq!(again, Sending::Repeated);
        }
    }

    async fn cancel(&self, run: &RunId) {
        let by = "ann".to_owned();
        let request = InboxRequest::Cancel { by };
        let driver = self.driver();
        let delivery = driver.deliver(run, &request, Status::Interrupted);
        delivery.await.unwrap();
    }

    /// Resumes a run as a person would, whether or not it has its turn.
    async fn resume(&mut self, run: &RunId) {
        if self.status(run).await == Status::Failed {
            let index = self.runs.iter().position(|(id, _)| id == run).unwrap();
            let rejoining = self.runs.remove(index);
            self.runs.push(rejoining);
        }
        self.take_over(run, IfFailed::TryAgain).await;
    }

    async fn drive_due_runs(&mut self) {
        let mut due = self.store.due(Timestamp::now()).await.unwrap();
        self.random.shuffle(&mut due);
        for run in due {
            self.take_over(&run, IfFailed::Leave).await;
            self.check_turns().await;
        }
    }

    async fn take_over(&mut self, run: &RunId, if_failed: IfFailed) {
        let takeover = Takeover {
            plan: Arc::clone(&self.template.plan),
            forced_model: None,
            if_failed,
            rolled_back: Vec::new(),
        };
        let active = self.driver().take_over(run, takeover).await.unwrap();
        self.finish_or_crash(active.expect("the run has no driver"))
            .await;
    }

    async fn finish_or_crash(&mut self, active: Box<ActiveRun>) {
        if self.random.bool() {
            active.finish().await.unwrap();
            return;
        }

        // A dropped driver releases its run from a task of its own.
        let run = active.id().clone();
        drop(active);
        while self.status(&run).await == Status::Running {
            tokio::task::yield_now().await;
        }
    }

    async fn status(&self, run: &RunId) -> Status {
        self.store.summary(run).await.unwrap().unwrap().status
    }

    /// Checks that only the oldest unfinished runs of each key have run a step.
    async fn check_turns(&self) {
        let mut unfinished: HashMap<&str, usize> = HashMap::new();
        for (run, key) in &self.runs {
            let (state, log) = self.store.history(run).await.unwrap();
            if state.status().has_ended() {
                continue;
            }
            let ahead = unfinished.entry(key).or_default();

            if *ahead >= self.limit {
                assert_eq!(self.status(run).await, Status::Queued);
                // What a run did before it failed, it did in an earlier turn.
                for event in log.iter().rev() {
                    if event.path.is_root() && matches!(event.fact, Fact::Failed { .. }) {
                        break;
                    }
                    assert!(event.path.is_root(), "{run} ran a step out of turn");
                }
            }
            *ahead += 1;
        }
    }

    /// Sends events until every run has ended, which none would if it had lost its turn.
    async fn drain(&mut self) {
        for _ in 0..20 * ACTIONS {
            let mut unfinished_keys = Vec::new();
            for (run, key) in &self.runs {
                if !self.status(run).await.has_ended() {
                    unfinished_keys.push(*key);
                }
            }
            let Some(key) = self.random.choice(unfinished_keys) else {
                return;
            };
            self.send(key).await;
            self.drive_due_runs().await;
        }
        panic!("a run never got its turn or its event");
    }

    /// Checks that no run took an event twice, and that one reply ended one run where runs go
    /// strictly one after another.
    async fn check_events(&self) {
        let mut taken = HashSet::new();
        for (run, _) in &self.runs {
            let (_, log) = self.store.history(run).await.unwrap();
            if self.limit > 1 {
                taken.clear();
            }
            for event in log {
                if let Fact::EventTaken { id } = event.fact {
                    assert!(taken.insert(id), "{run} took a spent event");
                }
            }
        }
    }
}

#[tokio::test]
async fn turns_go_in_order_and_never_over_the_limit() {
    for seed in 0..SIMULATIONS {
        println!("seed: {seed}");
        let mut simulation = Simulation::new(seed);
        for _ in 0..ACTIONS {
            simulation.act().await;
            simulation.check_turns().await;
        }
        simulation.drain().await;
        simulation.check_events().await;
    }
}
