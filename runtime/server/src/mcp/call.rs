//! One call of a tool, from its request to its answer.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::Value;
use stipule_project::engine::record::Run;
use stipule_project::engine::trace::TraceParent;
use stipule_project::engine::{RunId, Status, Timestamp};
use stipule_project::{Offered, Project};

use super::cancellations::Request;
use super::repeats::{self, Chain, Next};
use super::{Session, results, tools};
use crate::refusal::Refusal;
use crate::service::Until;

/// It is well below the shortest timeouts that clients use, which are about five seconds.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// How often a call looks at a run that another process drives.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long an interrupted run is left to its new driver, before the call tries again to become
/// that.
const TAKEOVER_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Call<'a> {
    pub session: &'a Session,
    pub project: &'a Project,
    pub request: Request,
    context: RequestContext<RoleServer>,
    /// It is set once the call has started or joined a run.
    run: Arc<OnceLock<RunId>>,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        session: &'a Session,
        project: &'a Project,
        context: RequestContext<RoleServer>,
    ) -> Self {
        let request = Request::received(session, &context.id);
        Self {
            session,
            project,
            request,
            context,
            run: Arc::default(),
        }
    }

    /// Starts or joins a run, and answers once that ends or waits. The run goes on if the call is
    /// cancelled.
    pub(super) async fn answer(
        &self,
        workflow: &Offered,
        arguments: JsonObject,
    ) -> Result<CallToolResult, Refusal> {
        let input = tools::input(&workflow.plan, arguments).map_err(Refusal::unfit)?;

        let run = tokio::select! {
            run = self.start_or_join(workflow, input) => run?,
            () = self.context.ct.cancelled() => return Ok(results::error("the call was cancelled".to_owned())),
            never = self.report_progress() => match never {},
        };

        if run.status.has_ended() {
            self.deliver(
                &run.id,
                repeats::record_answer(self.project, &run.id, &self.request),
            )
            .await;
        }
        Ok(results::of_run(run, &self.session.caller))
    }

    /// Records that the result of a run goes to the client, unless the client is known not to
    /// listen.
    ///
    /// This comes before the answer, since the client may call again at once, and of another
    /// server.
    pub(super) async fn deliver(
        &self,
        run: &RunId,
        record: impl Future<Output = stipule_project::Result<()>>,
    ) {
        if self.is_abandoned() {
            return;
        }

        let mut recorded = record.await;
        if self.is_abandoned() {
            recorded = repeats::expect_answer(self.project, run, &self.request).await;
        }

        // The result is sent all the same. At worst, the next identical call gets it again.
        if let Err(error) = recorded {
            self.project.warn(&format!(
                "it could not be stored that run {run} was answered: {error}"
            ));
        }
    }

    fn is_abandoned(&self) -> bool {
        self.context.ct.is_cancelled() || self.session.closed.is_cancelled()
    }

    async fn start_or_join(&self, workflow: &Offered, input: Value) -> Result<Run, Refusal> {
        self.session.service.cancellations.stored().await;

        let chain = Chain::of(
            self.project,
            &self.session.caller.principal,
            workflow,
            &input,
        );
        let run = match chain.next().await.map_err(Refusal::unfit)? {
            Next::Start(key) => self.start(workflow, input, key).await?,
            Next::Join(run) => self.join(run).await?,
        };
        self.bring_to_rest(run).await
    }

    async fn start(&self, workflow: &Offered, input: Value, key: String) -> Result<Run, Refusal> {
        let runner = workflow.runner.clone().map_err(Refusal::conflict)?;
        let principal = self.session.caller.principal.clone();
        let span = self
            .context
            .meta
            .get_traceparent()
            .and_then(TraceParent::parse)
            .or(self.session.span);
        let started = Arc::clone(&self.run);
        let accept = async move {
            let accepted = runner
                .start_under(span, input, Some(&key), &principal)
                .await?;
            _ = started.set(accepted.id().clone());
            Ok(accepted)
        };

        let service = &self.session.service;
        service
            .carry(service.slot_for_new_run()?, accept, Until::AtRest)
            .await?
            .map_err(Refusal::unfit)
    }

    async fn join(&self, run: RunId) -> Result<Run, Refusal> {
        _ = self.run.set(run.clone());
        repeats::expect_answer(self.project, &run, &self.request)
            .await
            .map_err(Refusal::unfit)?;
        self.project.run(&run).await.map_err(Refusal::unfit)
    }

    /// Returns the run once it ends or waits, or as it stands when this process shuts down.
    ///
    /// `stipule mcp` resumes no run unasked, so the call itself takes over a run whose driver has
    /// gone.
    async fn bring_to_rest(&self, mut run: Run) -> Result<Run, Refusal> {
        let closing = &self.session.service.closing;
        let mut has_tried_takeover = false;

        while !is_at_rest(&run) && !closing.is_cancelled() {
            if run.status == Status::Running {
                self.watch(&run.id).await?;
            } else {
                if has_tried_takeover {
                    tokio::time::sleep(TAKEOVER_INTERVAL).await;
                }
                has_tried_takeover = true;
                self.take_over(&run.id).await?;
            }
            run = self.project.run(&run.id).await.map_err(Refusal::unfit)?;
        }

        // A shutdown gives a run that is under way some time to end.
        if run.status == Status::Running {
            self.watch(&run.id).await?;
            run = self.project.run(&run.id).await.map_err(Refusal::unfit)?;
        }
        Ok(run)
    }

    /// Returns once the run has no driver, or this process has stopped its own.
    async fn watch(&self, run: &RunId) -> Result<(), Refusal> {
        let stop = self.project.stopper();
        while !stop.is_requested()
            && self.project.standing(run).await.map_err(Refusal::unfit)? == Status::Running
        {
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
        Ok(())
    }

    async fn take_over(&self, run: &RunId) -> Result<(), Refusal> {
        let service = Arc::clone(&self.session.service);
        let slot = service.slot()?;
        let project = self.project.clone();
        let id = run.clone();

        let driven = self.session.service.detach(async move {
            if let Some(accepted) = project.pick_up(&id).await? {
                service.see_through(accepted).await;
            }
            drop(slot);
            Ok(())
        });
        driven.await?.map_err(|error| {
            Refusal::conflict(error).help(&format!(
                "this call belongs to run {run}, which cannot go on until that is fixed"
            ))
        })
    }

    /// Keeps a client that resets its timeout on progress waiting. Progress may be sent only if it
    /// was asked for.
    async fn report_progress(&self) -> Infallible {
        let Some(token) = self.context.meta.get_progress_token() else {
            return std::future::pending().await;
        };

        let mut reports = 0.0;
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;

            // A cancellation over HTTP leaves the connection open, and a client takes further
            // progress for a mistake.
            if self
                .request
                .is_cancelled(self.project)
                .await
                .unwrap_or(false)
            {
                return std::future::pending().await;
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

/// A run that has waited past a `timeout` needs a driver, which fails that wait.
fn is_at_rest(run: &Run) -> bool {
    let now = Timestamp::now();
    let is_overdue = run
        .waiting
        .iter()
        .any(|wait| wait.expires_at.is_some_and(|expiry| expiry <= now));
    run.status.has_ended() || (run.status == Status::Waiting && !is_overdue)
}
