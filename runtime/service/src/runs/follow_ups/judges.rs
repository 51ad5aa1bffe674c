//! Asking a monitor's judge about a decision.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stipule_engine::monitor::{Judge, JudgeTask};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::Script;
use stipule_engine::store::{Feedback, FollowUp, JudgeCost, StoreError};
use stipule_engine::{Progress, Timestamp};
use stipule_evals::judge;
use stipule_plan::{Placement, Prepared};
use stipule_source::json;
use stipule_workspace::{Notifier, Result, with_report};
use tokio::sync::Mutex;

use crate::evals::harness::{EvalHarness, HarnessFactory};
use crate::runs::scheduler::local::LocalScheduler;

/// How soon a judge that is busy all the time follows an edit to its model's settings.
const MAX_AGE: Duration = Duration::from_secs(5);

/// The judges that have been set up lately.
#[derive(Default)]
pub(super) struct Judges(Mutex<HashMap<Judge, CachedJudge>>);

struct CachedJudge {
    made_at: Instant,
    /// The judge, or why there can be none, such as a key that is not set.
    harness: Result<Arc<EvalHarness>, String>,
}

impl Judges {
    /// Returns the judge's score, or the record of why there is none.
    pub(super) async fn score(
        &self,
        scheduler: &LocalScheduler,
        work: &FollowUp,
    ) -> Option<Feedback> {
        let task = read_task(work)?;
        let question = Script {
            input: judge::question(task.input, task.output),
            files: task.files,
            ..Script::default()
        };

        let verdict = match self.harness(scheduler, &task.judge).await {
            Ok(harness) => harness
                .decide(question)
                .await
                .map_err(|error| error.to_string()),
            Err(obstacle) => Err(obstacle),
        };
        Some(match verdict {
            Ok(verdict) => record_verdict(work, &task.monitor, &verdict),
            Err(error) => {
                let error = format!("the judge cannot be asked: {error}");
                record(work, &task.monitor, Err(error))
            }
        })
    }

    async fn harness(
        &self,
        scheduler: &LocalScheduler,
        judge: &Judge,
    ) -> Result<Arc<EvalHarness>, String> {
        let mut judges = self.0.lock().await;
        judges.retain(|_, cached| cached.made_at.elapsed() < MAX_AGE);
        if let Some(cached) = judges.get(judge) {
            return cached.harness.clone();
        }

        let made = make_harness(scheduler, judge.clone()).await;
        let harness = made.map(Arc::new).map_err(|error| error.to_string());
        let cached = CachedJudge {
            made_at: Instant::now(),
            harness: harness.clone(),
        };
        judges.insert(judge.clone(), cached);
        harness
    }
}

/// Sets a judge up as an eval does. No rollout and no `--model` reaches it.
async fn make_harness(scheduler: &LocalScheduler, judge: Judge) -> Result<EvalHarness> {
    let factory = HarnessFactory {
        adapters: scheduler.adapters.clone(),
        notifier: only_downloads(&scheduler.drivers.notifier),
    };
    let make = scheduler.restorer.loader.run(move |workspace| {
        let workspace = workspace.with_model(Some(&judge.model))?;
        let skill = judge::skill(&judge.rubric).map_err(StoreError::from)?;
        let skill = with_report(|report| Prepared::new(skill, report))?;

        let settings = workspace.settings();
        let mut harness = factory.build(&workspace, settings, &skill, &Placement::default())?;
        for model in harness.executor.models.values_mut() {
            *model = Arc::new(model.for_judges());
        }
        Ok(harness)
    });
    make.await
}

/// A judge's retries and streamed text would look like those of a run.
fn only_downloads(notifier: &Notifier) -> Notifier {
    let notifier = notifier.clone();
    Notifier::default().with_observer(Arc::new(move |progress: Progress<'_>| {
        if let Progress::Downloading { .. } = progress {
            notifier.progress(progress);
        }
    }))
}

/// Returns the error for a judge that is given up on.
pub(super) fn record_lost_judge(work: &FollowUp) -> Option<Feedback> {
    let error = "every process that asked the judge stopped before it had answered".to_owned();
    Some(record(work, &read_task(work)?.monitor, Err(error)))
}

fn read_task(work: &FollowUp) -> Option<JudgeTask> {
    let task = json::parse_trusted(&work.payload).ok();
    if task.is_none() {
        tracing::warn!(run = %work.run, step = %work.step, "dropping a judge that is unreadable");
    }
    task
}

fn record_verdict(work: &FollowUp, monitor: &str, verdict: &Decision) -> Feedback {
    Feedback {
        note: verdict.output["reason"].as_str().map(str::to_owned),
        cost: JudgeCost::of(verdict.usage.cost_usd),
        ..record(work, monitor, judge::score(verdict))
    }
}

fn record(work: &FollowUp, monitor: &str, score: Result<f64, String>) -> Feedback {
    let run = work.run.clone();
    Feedback::of_monitor(run, work.step.clone(), monitor, score, Timestamp::now())
}
