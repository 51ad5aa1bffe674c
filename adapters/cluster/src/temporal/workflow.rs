//! The one workflow and the one activity. Histories are replayed against this code, so a change
//! needs `ctx.patched`.
#![expect(unreachable_pub, reason = "the SDK's macros make public items")]

use std::sync::Arc;
use std::time::Duration;

use stipule_engine::RunId;
use stipule_engine::dispatch::RunWorker;
use temporalio_common::RetryPolicy;
use temporalio_macros::{activities, workflow, workflow_methods};
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::{
    ActivityOptions, ContinueAsNewOptions, SyncWorkflowContext, WorkflowContext, WorkflowResult,
};

pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A timeout that is mistaken does no harm: the next activity finds that the run's driver lives,
/// and waits.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Temporal wants a limit, and a run has its own.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The workflow of one run. It lasts while the run needs a driver or has a timer. A run that waits
/// without a `timeout` has no workflow.
#[workflow]
#[derive(Default)]
pub struct Run {
    /// Whether the run has been signalled since its last activity began.
    has_changed: bool,
}

#[workflow_methods]
impl Run {
    /// Has the run driven, and again after each signal or timer.
    #[run(name = "stipule.run")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, run: String) -> WorkflowResult<()> {
        loop {
            ctx.state_mut(|state| state.has_changed = false);
            let wake_after = ctx
                .execute_activity(Drivers::drive, run.clone(), activity_options())
                .await?;

            if !ctx.state(|state| state.has_changed) {
                let Some(millis) = wake_after else {
                    return Ok(());
                };
                let delay = Duration::from_millis(millis).clamp(Duration::from_millis(1), A_YEAR);
                temporalio_sdk::workflows::select! {
                    _ = ctx.timer(delay) => {}
                    woken = ctx.wait_condition(|state: &Self| state.has_changed) => { woken?; }
                }
            }

            if ctx.continue_as_new_suggested() {
                ctx.continue_as_new(run.clone(), ContinueAsNewOptions::default())?;
            }
        }
    }

    /// Says that the run needs another look.
    #[signal]
    pub fn wake(&mut self, _: &mut SyncWorkflowContext<Self>, _nothing: ()) {
        self.has_changed = true;
    }
}

fn activity_options() -> ActivityOptions {
    let retries = RetryPolicy::builder()
        .initial_interval(RETRY_INTERVAL)
        .backoff_coefficient(1.0)
        .build();
    ActivityOptions::with_start_to_close_timeout(A_YEAR)
        .heartbeat_timeout(HEARTBEAT_TIMEOUT)
        .retry_policy(retries)
        .build()
}

/// The activities of one worker process.
pub struct Drivers(pub Arc<dyn RunWorker>);

#[activities]
impl Drivers {
    /// Drives a run, and returns the milliseconds until it needs a driver again, if it will.
    #[activity(name = "stipule.drive")]
    pub async fn drive(
        self: Arc<Self>,
        ctx: ActivityContext,
        run: String,
    ) -> Result<Option<u64>, ActivityError> {
        let mut driven = self.0.drive(RunId(run));
        loop {
            match tokio::time::timeout(HEARTBEAT_INTERVAL / 2, &mut driven).await {
                Ok(wake_after) => return Ok(wake_after.map(|delay| delay.as_millis() as u64)),
                Err(_) => ctx.record_heartbeat(()).await?,
            }
        }
    }
}
