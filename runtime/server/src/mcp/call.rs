//! One call of a tool, from its request to its answer.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::Value;
use stipule_engine::record::Run;
use stipule_engine::trace::TraceParent;
use stipule_engine::{RunId, Status, Timestamp};
use stipule_service::{Memos, RunWaiter, ServedWorkflow, Services, first_deadline};
use stipule_workspace::Result;

use super::cancellations::ClientRequest;
use super::repeats::{self, CallChain, NextStep};
use super::session::Session;
use super::{results, tools};
use crate::error::ApiError;
use crate::tasks::RespondWhen;
use crate::upkeep::pick_up_and_drive;

/// This is well below the shortest timeouts that clients use, which are about five seconds.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How long an interrupted run is left to its new driver, before the call tries again to become
/// that.
const TAKEOVER_BACKOFF: Duration = Duration::from_secs(1);

/// One call of a tool by one client.
pub(super) struct ToolCall<'a> {
    pub session: &'a Session,
    pub services: &'a Services,
    pub memos: Memos,
    pub request: ClientRequest,
    context: RequestContext<RoleServer>,
    /// It is set once the call has started or joined a run.
    run: Arc<OnceLock<RunId>>,
}

impl<'a> ToolCall<'a> {
    pub(super) fn new(
        session: &'a Session,
        services: &'a Services,
        context: RequestContext<RoleServer>,
    ) -> Self {
        Self {
            session,
            services,
            memos: services.memos(),
            request: ClientRequest::received_now(session.request_name(&context.id)),
            context,
            run: Arc::default(),
        }
    }

    /// Starts or joins a run, and answers once that ends or waits. The run goes on if the call is
    /// cancelled.
    pub(super) async fn answer(
        &self,
        workflow: &ServedWorkflow,
        arguments: JsonObject,
    ) -> Result<CallToolResult, ApiError> {
        let input = tools::workflow_input(&workflow.plan, arguments)?;

        let run = tokio::select! {
            run = self.start_or_join(workflow, input) => run?,
            () = self.context.ct.cancelled() => {
                return Ok(results::error("the call was cancelled".to_owned()));
            }
            never = self.report_progress() => match never {},
        };

        if run.status.has_ended() {
            let record = repeats::record_answer(&self.memos, &run.id, &self.request);
            self.record_delivery(&run.id, record).await;
        }
        Ok(results::of_run(run, &self.session.identity))
    }

    /// Records with `record` that the result of a run goes to the client, unless the client is
    /// known not to listen.
    ///
    /// This comes before the answer, since the client may call again at once, and of another
    /// server.
    pub(super) async fn record_delivery(
        &self,
        run: &RunId,
        record: impl Future<Output = Result<()>>,
    ) {
        if self.is_abandoned() {
            return;
        }

        let mut recorded = record.await;
        if self.is_abandoned() {
            recorded = repeats::expect_answer(&self.memos, run, &self.request).await;
        }

        // The result is sent all the same. At worst, the next identical call gets it again.
        if let Err(error) = recorded {
            let warning =
                format!("cannot record that the result of run {run} was delivered: {error}");
            self.services.notifier().warn(&warning);
        }
    }

    fn is_abandoned(&self) -> bool {
        self.context.ct.is_cancelled() || self.session.closed.is_cancelled()
    }

    async fn start_or_join(
        &self,
        workflow: &ServedWorkflow,
        input: Value,
    ) -> Result<Run, ApiError> {
        self.session.state.cancellations.wait_until_stored().await;

        let chain = CallChain::new(
            self.services,
            self.session.identity.caller(),
            workflow,
            &input,
        );
        let run = match chain.next_step().await? {
            NextStep::Start { key } => self.start(workflow, input, key).await?,
            NextStep::Join(run) => self.join(run).await?,
        };
        self.bring_to_rest(run).await
    }

    async fn start(
        &self,
        workflow: &ServedWorkflow,
        input: Value,
        key: String,
    ) -> Result<Run, ApiError> {
        let runner = workflow.runner.clone()?;
        let span = self
            .context
            .meta
            .get_traceparent()
            .and_then(TraceParent::parse);
        let caller = self
            .session
            .identity
            .caller()
            .in_span(span.or(self.session.span));
        let started = Arc::clone(&self.run);
        let accept = async move {
            let accepted = runner.start(input, Some(&key), &caller).await?;
            started.get_or_init(|| accepted.id().clone());
            Ok(accepted)
        };

        let tasks = &self.session.state.tasks;
        tasks
            .start(tasks.slot_for_new_run()?, accept, RespondWhen::AtRest)
            .await
    }

    async fn join(&self, run: RunId) -> Result<Run, ApiError> {
        self.run.get_or_init(|| run.clone());
        repeats::expect_answer(&self.memos, &run, &self.request).await?;

        // With no server, nobody else has taken a run that an event has woken.
        if self.services.history().has_messages(&run).await? {
            self.take_over(&run).await?;
        }
        let run = self.services.history().run(&run).await?;
        let run = self.bring_to_rest(run).await?;
        if !RunWaiter::may_go_on_soon(&run) {
            return Ok(run);
        }

        let tasks = &self.session.state.tasks;
        let accepted = self.services.runs().await?.follow(&run.id);
        let slot = tasks.slot_for_stored_run()?;
        tasks
            .start(slot, async { Ok(accepted) }, RespondWhen::AtRest)
            .await
    }

    /// Returns the run once it ends or waits, or as it stands when this process shuts down.
    ///
    /// `stipule mcp` resumes no run unasked, so the call itself takes over a run whose driver has
    /// gone.
    async fn bring_to_rest(&self, mut run: Run) -> Result<Run, ApiError> {
        let closing = self.session.state.tasks.closing();
        let runs = self.services.runs().await?;
        let history = self.services.history();
        let mut has_tried_takeover = false;

        while !is_at_rest(&run) && !closing.is_cancelled() {
            if run.status == Status::Running {
                runs.wait_while_running(&run.id).await?;
            } else {
                if has_tried_takeover {
                    tokio::time::sleep(TAKEOVER_BACKOFF).await;
                }
                has_tried_takeover = true;
                self.take_over(&run.id).await?;
            }
            run = history.run(&run.id).await?;
        }

        // A shutdown gives a run that is under way some time to end.
        if run.status == Status::Running {
            runs.wait_while_running(&run.id).await?;
            run = history.run(&run.id).await?;
        }
        Ok(run)
    }

    async fn take_over(&self, run: &RunId) -> Result<(), ApiError> {
        let tasks = &self.session.state.tasks;
        let slot = tasks.slot_for_stored_run()?;
        let state = Arc::clone(&self.session.state);
        let id = run.clone();
        let drive = async move {
            let _slot = slot;
            pick_up_and_drive(&state, &id).await?;
            Ok(())
        };

        tasks.run_detached(drive).await.map_err(|error| {
            error.with_help(format!(
                "this call belongs to run {run}, which cannot continue until the error is fixed"
            ))
        })
    }

    /// Sends progress if it was asked for, which keeps a client waiting that resets its timeout
    /// then.
    async fn report_progress(&self) -> Infallible {
        let Some(token) = self.context.meta.get_progress_token() else {
            return pending().await;
        };

        let mut reports = 0.0;
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;

            // A cancellation over HTTP leaves the connection open, and a client takes further
            // progress for a mistake.
            if self
                .request
                .is_cancelled(&self.memos)
                .await
                .unwrap_or(false)
            {
                return pending().await;
            }

            reports += 1.0;
            let mut progress = ProgressNotificationParam::new(token.clone(), reports);
            if let Some(run) = self.run.get() {
                progress = progress.with_message(format!("Run {run} is running."));
            }
            _ = self.context.peer.notify_progress(progress).await;
        }
    }
}

/// A run that has waited past a deadline is not at rest: it needs a driver, which ends that wait.
fn is_at_rest(run: &Run) -> bool {
    match run.status {
        Status::Waiting => first_deadline(run).is_none_or(|deadline| deadline > Timestamp::now()),
        Status::Queued => true,
        status => status.has_ended(),
    }
}
