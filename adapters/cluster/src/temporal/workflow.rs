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

/// It lasts while a run needs a driver or has a timer. One that waits without a `timeout` has no
/// workflow.
#[workflow]
#[derive(Default)]
pub struct Run {
    has_changed: bool,
}

#[workflow_methods]
impl Run {
    #[run(name = "stipule.run")]
    pub async fn run(ctx: &mut WorkflowContext<Self>, run: String) -> WorkflowResult<()> {
        loop {
            ctx.state_mut(|it| it.has_changed = false);
            let retries = RetryPolicy::builder()
                .initial_interval(RETRY_INTERVAL)
                .backoff_coefficient(1.0)
                .build();
            let options = ActivityOptions::with_start_to_close_timeout(A_YEAR)
                .heartbeat_timeout(HEARTBEAT_TIMEOUT);
            match ctx
                .execute_activity(
                    Drivers::drive,
                    run.clone(),
                    options.retry_policy(retries).build(),
                )
                .await?
            {
                _ if ctx.state(|it| it.has_changed) => {}
                None => return Ok(()),
                Some(millis) => temporalio_sdk::workflows::select! {
                    _ = ctx.timer(Duration::from_millis(millis).clamp(Duration::from_millis(1), A_YEAR)) => {}
                    woken = ctx.wait_condition(|it: &Self| it.has_changed) => { woken?; }
                },
            }
            if ctx.continue_as_new_suggested() {
                ctx.continue_as_new(run.clone(), ContinueAsNewOptions::default())?;
            }
        }
    }

    #[signal]
    pub fn wake(&mut self, _: &mut SyncWorkflowContext<Self>, _nothing: ()) {
        self.has_changed = true;
    }
}

pub struct Drivers(pub Arc<dyn RunWorker>);

#[activities]
impl Drivers {
    /// Gives the milliseconds until the run needs a driver again, if it will.
    #[activity(name = "stipule.drive")]
    pub async fn drive(
        self: Arc<Self>,
        ctx: ActivityContext,
        run: String,
    ) -> Result<Option<u64>, ActivityError> {
        let mut driven = self.0.drive(RunId(run));
        loop {
            match tokio::time::timeout(HEARTBEAT_INTERVAL / 2, &mut driven).await {
                Ok(again) => return Ok(again.map(|wait| wait.as_millis() as u64)),
                Err(_) => ctx.record_heartbeat(()).await?,
            }
        }
    }
}
