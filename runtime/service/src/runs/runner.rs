//! Starting runs of one workflow.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::{Digest, Schema};
use stipule_engine::RunId;
use stipule_engine::record::Run;
use stipule_plan::{ModelProfile, Plan};
use stipule_workspace::{CheckedWorkflow, Error, Remarks, Remedy, Result, Workspace};

use super::accepted::Accepted;
use super::claim_backoff::ClaimBackoff;
use super::control::{Runs, stored_key};
use super::monitors::RunMonitors;
use super::refresh::PlanRefresher;
use super::scheduler::{BoundPlan, StartOutcome};
use super::waiter::RunWaiter;
use crate::caller::Caller;
use crate::files::CheckedInput;
use crate::files::fields::mentions_files;
use crate::files::intake::{Origin, is_same_input};
use crate::files::service::Sender;
use crate::loader::WorkspaceLoader;
use crate::planner::RunOptions;

/// All that a runner needs beside its workflow.
#[derive(Clone)]
pub(crate) struct RunnerFactory {
    pub runs: Runs,
    pub loader: WorkspaceLoader,
    pub options: RunOptions,
    /// The caller of each run that names no other.
    pub owner: Caller,
}

/// A checked workflow with its adapters. It can be run any number of times, from any number of
/// tasks.
pub struct Runner {
    runs: Runs,
    owner: Caller,
    forced_model: Option<String>,
    checked: CheckedWorkflow,
    refresher: PlanRefresher,
    monitors: RunMonitors,
    waiter: RunWaiter,
    /// The models that the plan uses.
    models: Vec<ModelProfile>,
    /// The input schema, if it has a file anywhere. No other need be searched.
    file_schema: Option<Schema>,
}

/// What a trigger adds to the start of a run.
#[derive(Clone, Copy, Default)]
pub(crate) struct TriggeredStart<'a> {
    /// A trigger's input is untrusted, so these further capabilities have passed the flow check
    /// only with an approval.
    pub flows_needing_approval: &'a [String],
    /// The number of the latest event when the firing was stored.
    pub events_after: Option<i64>,
}

impl RunnerFactory {
    /// Makes the runner of a checked workflow. It may block, since it makes the adapters.
    pub(crate) fn build(&self, workspace: &Workspace, checked: CheckedWorkflow) -> Result<Runner> {
        let adapters = self
            .runs
            .scheduler
            .adapters(workspace, &checked.plan, None)?;
        let refresher = PlanRefresher::new(
            self.runs.clone(),
            workspace,
            &checked,
            adapters,
            self.owner.principal(self.options.principal.clone()),
            self.options.clone(),
        );

        let mut models = Vec::new();
        for name in &checked.plan.uses.models {
            models.extend(workspace.settings().models.get(name).cloned());
        }

        Ok(Runner {
            runs: self.runs.clone(),
            owner: self.owner.clone(),
            forced_model: self.options.model.clone(),
            file_schema: checked.plan.input_schema.clone().filter(mentions_files),
            monitors: RunMonitors::load(workspace, &checked.plan),
            checked,
            refresher,
            waiter: self.runs.waiter(),
            models,
        })
    }
}

impl Runner {
    /// Returns the plan as it was checked. A rollout may give later runs other versions.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.checked.plan
    }

    /// Returns the checker's warnings and notes.
    pub fn remarks(&self) -> &Remarks {
        &self.checked.remarks
    }

    /// Runs the workflow until it ends, waits or is stopped.
    ///
    /// An idempotency key that was used before returns that run, which is resumed if need be.
    /// A file in the input is a data URL or an upload. No path is read.
    pub async fn run(&self, input: Value, idempotency_key: Option<&str>) -> Result<Run> {
        self.run_from(Sender::Remote(&self.owner), input, idempotency_key)
            .await
    }

    /// Does the same as [`run`](Self::run) for input that this process's user has written. Its
    /// files can be paths, which start from `folder`.
    pub async fn run_with_paths(
        &self,
        input: Value,
        folder: &Path,
        idempotency_key: Option<&str>,
    ) -> Result<Run> {
        self.run_from(Sender::Local(folder), input, idempotency_key)
            .await
    }

    /// Stores a run for `caller`, and returns at once.
    ///
    /// An idempotency key that the same caller has used before returns that run, as it is.
    pub async fn start(
        &self,
        input: Value,
        idempotency_key: Option<&str>,
        caller: &Caller,
    ) -> Result<Accepted> {
        self.accept(input, idempotency_key, caller, TriggeredStart::default())
            .await
    }

    /// Does the same as [`start`](Self::start) for a trigger.
    pub(crate) async fn start_triggered(
        &self,
        input: Value,
        key: &str,
        caller: &Caller,
        triggered: TriggeredStart<'_>,
    ) -> Result<Accepted> {
        self.accept(input, Some(key), caller, triggered).await
    }

    async fn accept(
        &self,
        input: Value,
        idempotency_key: Option<&str>,
        caller: &Caller,
        triggered: TriggeredStart<'_>,
    ) -> Result<Accepted> {
        let input = self.take_in(input, Sender::Remote(caller)).await?;
        let key = idempotency_key.map(|key| stored_key(key, &caller.user));
        let outcome = self.store_run(input, key, caller, triggered);
        match outcome.await? {
            StartOutcome::Started(accepted) => Ok(accepted),
            StartOutcome::KeyTaken(run) => Ok(self.runs.follow(&run)),
        }
    }

    /// Waits for the shadows and judges of its runs, and reports each rollout that they have ended.
    pub async fn finish(&self) -> Result<()> {
        self.runs.drivers.wait_for_follow_ups().await;
        self.refresher.announce_ended_rollouts().await
    }

    /// Checks an input and its files, whose paths start from `folder`. It stores nothing, and
    /// blocks while it reads.
    pub(crate) fn check_input(&self, input: Value, folder: &Path) -> Result<CheckedInput> {
        let origin = Origin::Folder(folder.to_owned());
        let input = CheckedInput::check(input, self.file_schema.as_ref(), &origin)?;
        self.validate(input.value())?;
        Ok(input)
    }

    async fn run_from(&self, sender: Sender<'_>, input: Value, key: Option<&str>) -> Result<Run> {
        let input = self.take_in(input, sender).await?;
        let key = key.map(|key| stored_key(key, &self.owner.user));
        self.run_checked(input, key).await
    }

    async fn take_in(&self, input: Value, sender: Sender<'_>) -> Result<CheckedInput> {
        let schema = self.file_schema.as_ref();
        let input = self.runs.files().check(input, schema, sender).await?;
        self.validate(input.value())?;
        Ok(input)
    }

    /// Fails unless `input` fits the workflow's `input_schema`, and gives a `concurrency` key.
    fn validate(&self, input: &Value) -> Result<()> {
        self.validate_schema(input)?;
        let group = self.plan().concurrency_group(input);
        group.map(drop).map_err(Error::invalid_input)
    }

    fn validate_schema(&self, input: &Value) -> Result<()> {
        let plan = self.plan();
        let Some(schema) = &plan.input_schema else {
            return Ok(());
        };
        let schema = schema.for_callers();
        let Err(mistakes) = schema.validate(input) else {
            return Ok(());
        };

        let message = format!(
            "the input does not match the workflow `{}`: {mistakes}",
            plan.name
        );
        let mut error = Error::invalid_input(message);
        if let Some(name) = first_missing_property(&schema, input) {
            error = error.with_remedy(Remedy::GiveInput(name));
        }
        Err(error)
    }

    /// Runs the workflow on input that has been checked.
    ///
    /// A batch holds a thousand of these futures, so all but the driver's are boxed.
    pub(crate) async fn run_checked(
        &self,
        input: CheckedInput,
        key: Option<Digest>,
    ) -> Result<Run> {
        let triggered = TriggeredStart::default();
        let outcome = Box::pin(self.store_run(input, key, &self.owner, triggered)).await?;
        match outcome {
            StartOutcome::Started(accepted) => accepted.finish().await,
            StartOutcome::KeyTaken(run) => Box::pin(self.join(&run)).await,
        }
    }

    /// Looks at the rollouts now. The error's kind is `Failed` if the workflow needs a version that
    /// has been rolled back.
    pub(crate) async fn refresh(&mut self) -> Result<()> {
        self.refresher.invalidate();
        self.refresher.current().await?;
        Ok(())
    }

    /// Returns a model of the plan that has no price, if there is one. Finding out may be slow.
    pub(crate) fn unpriced_model(&self) -> Option<&ModelProfile> {
        self.models.iter().find(|model| !model.is_priced())
    }

    pub(crate) fn warn(&self, warning: &str) {
        self.runs.drivers.notifier.warn(warning);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.runs.drivers.stop.is_requested()
    }

    async fn store_run(
        &self,
        input: CheckedInput,
        key: Option<Digest>,
        caller: &Caller,
        triggered: TriggeredStart<'_>,
    ) -> Result<StartOutcome> {
        // A repeated request must store no file, since no new run would hold it.
        if input.has_files()
            && let Some(key) = &key
            && let Some(earlier) = self.runs.holder_of_key(key.clone()).await?
        {
            Box::pin(self.require_same_request(&earlier, input.value())).await?;
            return Ok(StartOutcome::KeyTaken(earlier));
        }

        // The input is needed again only if its key turns out to be taken.
        let input_for_key = key.is_some().then(|| input.value().clone());

        let current = self.refresher.current().await?;
        let (input, files) = self.runs.files().store(input).await?;
        let run = current.template.instantiate(input, key);
        let mut run = run.map_err(Error::invalid_input)?;
        run.header.files = files;
        run.header.monitors = self.monitors.for_run(&current.template.plan);
        run.header.principal.user.clone_from(&caller.user);
        run.header.traceparent = caller.traceparent();
        for capability in triggered.flows_needing_approval {
            if !run.header.flows_needing_approval.contains(capability) {
                run.header.flows_needing_approval.push(capability.clone());
            }
        }

        tracing::debug!(run = %run.header.id, workflow = self.plan().name, "starting a run");
        let scheduler = &self.runs.scheduler;
        match scheduler
            .start(run, triggered.events_after, &current.adapters)
            .await?
        {
            StartOutcome::Started(accepted) => {
                let waiter = self.waiter.with_plan(BoundPlan {
                    plan: Arc::clone(&current.template.plan),
                    adapters: current.adapters,
                    forced_model: self.forced_model.clone(),
                });
                Ok(StartOutcome::Started(accepted.with_waiter(waiter)))
            }
            StartOutcome::KeyTaken(earlier) => {
                if let Some(input) = &input_for_key {
                    Box::pin(self.require_same_request(&earlier, input)).await?;
                }
                Ok(StartOutcome::KeyTaken(earlier))
            }
        }
    }

    /// Fails unless the run that holds an idempotency key is of this workflow and this input.
    async fn require_same_request(&self, earlier: &RunId, input: &Value) -> Result<()> {
        let run = self.runs.history().run(earlier).await?;
        let difference = if run.workflow != self.plan().name {
            format!("the workflow `{}`", run.workflow)
        } else if !is_same_input(&run.input, input) {
            "different input".to_owned()
        } else {
            return Ok(());
        };

        let message =
            format!("this idempotency key belongs to run {earlier}, which has {difference}");
        Err(Error::invalid_input(message)
            .with_help("use a new idempotency key to start a different run"))
    }

    /// Brings the run that holds an idempotency key to rest, whichever process drives it.
    async fn join(&self, id: &RunId) -> Result<Run> {
        let adapters = self.refresher.adapters().await;
        let model = self.forced_model.as_deref();
        let mut backoff = ClaimBackoff::default();
        loop {
            if let Some(accepted) = self.runs.try_resume(id, model, Some(&adapters)).await? {
                return accepted.finish().await;
            }

            let what = "another process, which is running this run or a fork of it";
            self.runs.drivers.notifier.waiting_for(what);
            backoff.pause().await;
            self.runs.wait_while_running(id).await?;

            let run = self.runs.history().run(id).await?;
            if run.status.has_ended() || self.is_stopped() {
                return Ok(run);
            }
        }
    }
}

fn first_missing_property(schema: &Schema, input: &Value) -> Option<String> {
    let given = input.as_object()?;
    let mut required = schema.root().required();
    let missing = required.find(|name| !given.contains_key(*name))?;
    Some(missing.to_owned())
}
