//! Carrying stored runs on.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::dispatch::Reason;
use stipule_engine::event::RunHeader;
use stipule_engine::record::{Run, SkillUsed};
use stipule_engine::store::Request;
use stipule_engine::{Executor, IfFailed, RunId, Status, Takeover};
use stipule_plan::{Arm, Plan, Restored};

use crate::{Accepted, Error, Project, Result, RunOptions};

/// What it takes to drive a stored run on.
#[derive(Clone)]
pub(crate) struct Reopened {
    pub executor: Arc<Executor>,
    pub plan: Arc<Plan>,
    pub forced_model: Option<String>,
}

impl Project {
    /// Carries on an interrupted run, or tries a failed one's failed steps again. Any other is
    /// given as it is.
    pub async fn resume(&self, run: &RunId, options: &RunOptions) -> Result<Run> {
        self.begin_resuming(run, options).await?.finish().await
    }

    /// The same, but it returns as soon as the resumption is durable.
    pub async fn begin_resuming(&self, run: &RunId, options: &RunOptions) -> Result<Accepted> {
        if let Some(accepted) = self.try_resume(run, options, None).await? {
            return Ok(accepted);
        }

        let (state, _) = self.store()?.history(run).await?;
        let (running, relation) = match self
            .driver(Arc::default())?
            .relatives(&state)
            .await?
            .running
        {
            Some(relative) => (relative, format!(", and shares its writes with run {run}")),
            None => (run.clone(), String::new()),
        };
        Err(Error::usage(format!(
            "run {running} is still running in another process{relation}"
        ))
        .help(format!(
            "see how far it is with `stipule runs show {running}`"
        )))
    }

    /// Ends a run for good, whoever drives it. One that has already ended is given as it is.
    pub async fn cancel(&self, run: &RunId) -> Result<Run> {
        let request = Request::Cancel {
            by: self.user.clone(),
        };
        self.driver(Arc::default())?
            .tell(run, &request, Status::Interrupted)
            .await?;
        if let Some(dispatcher) = self.dispatcher()? {
            // Only so that its timer, if it has one, is not kept.
            _ = tokio::time::timeout(
                Duration::from_secs(1),
                dispatcher.dispatch(run, Reason::Changed),
            )
            .await;
        }
        self.run(run).await
    }

    /// Takes on a run that is [due](crate::Reminders). Gives nothing if somebody else has been
    /// quicker, or if it is handed to a worker.
    pub async fn pick_up(&self, run: &RunId) -> Result<Option<Accepted>> {
        if let Some(dispatcher) = self.dispatcher()? {
            let reason = if self.store()?.entries(run, 1).await?.is_empty() {
                Reason::New
            } else {
                Reason::Changed
            };
            return Ok(dispatcher.dispatch(run, reason).await.map(|()| None)?);
        }
        let (state, _) = self.store()?.history(run).await?;
        match self.reopen(&state.admission, None, None).await {
            Ok(reopened) => self.take_over(run, reopened, IfFailed::Leave).await,
            Err(_) if self.settle(&state.admission).await? => {
                Ok(Some(Accepted::elsewhere(self, run)))
            }
            Err(error) => Err(error),
        }
    }

    /// Takes a run to its end or its next wait, if that needs no model and no capability. Says
    /// whether it has.
    pub(crate) async fn settle(&self, admission: &RunHeader) -> Result<bool> {
        let Ok(restored) = self.restore_loosely(admission).await else {
            return Ok(false);
        };
        Ok(self
            .driver(Arc::default())?
            .settle(&admission.id, restored.plan)
            .await?)
    }

    /// Gives nothing if the run has a driver. `lender` lends its adapters, so that a batch starts
    /// each MCP server once.
    pub(crate) async fn try_resume(
        &self,
        run: &RunId,
        options: &RunOptions,
        lender: Option<&Executor>,
    ) -> Result<Option<Accepted>> {
        let (state, _) = self.store()?.history(run).await?;
        if !state.can_go_on() {
            return Ok(Some(Accepted::elsewhere(self, run)));
        } else if self.standing(run).await? == Status::Running {
            return Ok(None);
        }
        let Some(dispatcher) = self.dispatcher()? else {
            let reopened = self
                .reopen(&state.admission, options.model.as_deref(), lender)
                .await?;
            return self.take_over(run, reopened, IfFailed::TryAgain).await;
        };
        // A model that is unknown here would be so to the workers.
        options
            .model
            .as_deref()
            .map(|model| self.config_with(Some(model)))
            .transpose()?;
        if !self
            .driver(Arc::default())?
            .requeue(run, options.model.clone().or(state.admission.forced_model))
            .await?
        {
            return Ok(None);
        }
        self.hand_over(&**dispatcher, run, Reason::Changed).await;
        Ok(Some(Accepted::elsewhere(self, run)))
    }

    pub(crate) async fn take_over(
        &self,
        run: &RunId,
        with: Reopened,
        if_failed: IfFailed,
    ) -> Result<Option<Accepted>> {
        let takeover = Takeover {
            rolled_back: self.rolled_back_in(&with.plan).await?,
            plan: with.plan,
            forced_model: with.forced_model,
            if_failed,
        };
        let driving = self.driver(with.executor)?.take_over(run, takeover).await?;
        Ok(driving.map(Accepted::here))
    }

    pub(crate) async fn reopen(
        &self,
        admission: &RunHeader,
        model: Option<&str>,
        lender: Option<&Executor>,
    ) -> Result<Reopened> {
        self.link_forks(admission).await?;

        let forced_model = model
            .map(str::to_owned)
            .or_else(|| admission.forced_model.clone());
        let reopen = async || {
            let config = self.config_with(forced_model.as_deref())?;
            let Restored { plan, unbound } = self.restore(admission, &config.settings).await?;
            if !unbound.is_empty() {
                return Err(Error::Files(unbound));
            }
            self.warn_of_idle_denials(&config.settings);
            let mut executor = self.driving_executor(&config, &plan)?;
            let lent = lender.iter().flat_map(|lender| lender.capabilities.clone());
            executor
                .capabilities
                .extend(lent.filter(|(name, _)| config.capabilities.contains_key(name)));
            Ok(Reopened {
                executor: Arc::new(executor),
                plan,
                forced_model: forced_model.clone(),
            })
        };
        let Some(settled) = &self.settled else {
            return reopen().await;
        };
        let RunHeader {
            workflow,
            workflow_digest,
            workflows,
            skills,
            ..
        } = admission;
        let sources = Digest::of(&json!([
            workflow,
            workflow_digest,
            workflows,
            skills,
            forced_model
        ]));
        settled
            .reopened(sources)
            .get_or_try_init(reopen)
            .await
            .cloned()
    }

    /// Returns the versions in a stored run's plan that have been rolled back since it started.
    pub(crate) async fn rolled_back_in(&self, plan: &Plan) -> Result<Vec<SkillUsed>> {
        let unforced = plan
            .uses
            .skills
            .values()
            .filter(|resolved| resolved.arm != Arm::Forced);
        let mut versions: Vec<_> = unforced
            .map(|resolved| SkillUsed::from(&resolved.prepared.skill))
            .collect();
        if !versions.is_empty() {
            let registry = self.registry(&[]).await?;
            versions.retain(|skill| registry.is_rolled_back(&skill.id, &skill.version));
        }
        Ok(versions)
    }
}
