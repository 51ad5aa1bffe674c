//! Starting runs, and carrying stored ones on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::record::Run;
use stipule_engine::{Driver, Launch, Progress, RunId, RunState, Started, Status};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;
use stipule_prompts::message::Reach;
use tokio::sync::Mutex;

use crate::config::Config;
use crate::following::{Current, relevant};
use crate::pinned::Repinning;

use crate::{Error, Project, Remarks, Result, VersionChoice};

pub(crate) const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// A model that answers in place of every other: its name in the project, or `PROVIDER/MODEL`.
    pub model: Option<String>,
    pub versions: VersionChoice,
    /// Whom the user claims to act as.
    pub principal: Option<String>,
}

/// A checked workflow with its adapters, ready to be run any number of times.
pub struct Runner<'a> {
    pub(crate) project: &'a Project,
    plan: Arc<Plan>,
    pub(crate) current: Mutex<Current>,
    options: RunOptions,
    pub remarks: Remarks,
    /// The models that it uses and that have no price.
    pub(crate) unpriced: Vec<String>,
}

/// What it takes to drive a stored run on.
pub(crate) struct Reopened {
    pub driver: Driver,
    pub plan: Arc<Plan>,
    pub forced_model: Option<String>,
    pub config: Config,
}

impl Project {
    pub async fn runner(&self, workflow: &str, options: RunOptions) -> Result<Runner<'_>> {
        let (plan, config, remarks) = self.plan(workflow, &options, Reach::Read).await?;
        self.runner_of(plan, &config, options, remarks)
    }

    pub(crate) fn runner_of(
        &self,
        plan: Arc<Plan>,
        config: &Config,
        options: RunOptions,
        remarks: Remarks,
    ) -> Result<Runner<'_>> {
        let executor = Arc::new(self.executor(config, &plan)?);
        let unpriced = plan.uses.models.iter().filter(|name| config.settings.is_unpriced(name)).cloned().collect();
        let launch = Launch::new(Arc::clone(&plan), principal(options.principal.clone()), options.model.clone()).into();
        let courses = relevant(remarks.courses.clone(), &plan).into();
        let current = Mutex::new(Current { launch, executor, courses, looked_at: None });
        Ok(Runner { unpriced, project: self, plan, current, options, remarks })
    }

    /// Carries on an interrupted run, or tries a failed one's failed steps again. Any other is given as it is.
    pub async fn resume(&self, run: &RunId, options: &RunOptions) -> Result<Run> {
        self.try_resume(run, options, None).await?.ok_or_else(|| {
            Error::usage(format!("run {run} is still running in another process"))
                .help(format!("see how far it is with `stipule runs show {run}`"))
        })
    }

    /// Ends a run for good, whoever drives it. One that has already ended is given as it is.
    pub async fn cancel(&self, run: &RunId) -> Result<Run> {
        self.driver(Arc::default())?.cancel(run, principal(None).name()).await?;
        self.run(run).await
    }

    /// Gives nothing if the run has a driver. `shared` lends its adapters, so that a batch starts each MCP server once.
    async fn try_resume(&self, run: &RunId, options: &RunOptions, shared: Option<&Runner<'_>>) -> Result<Option<Run>> {
        let (state, _) = self.store()?.history(run).await?;
        if !state.can_go_on() {
            return Ok(Some(Run::of(&state, state.status())));
        }
        let Reopened { driver, plan, forced_model, .. } = self.reopen(&state, options, shared).await?;
        Ok(driver.resume(run, plan, forced_model).await?)
    }

    pub(crate) async fn reopen(
        &self,
        state: &RunState,
        options: &RunOptions,
        shared: Option<&Runner<'_>>,
    ) -> Result<Reopened> {
        let forced_model = options.model.clone().or_else(|| state.admission.forced_model.clone());
        let config = self.config_with(forced_model.as_deref())?;
        let plan = self.pinned_plan(&state.admission, &config, Repinning::Nothing).await?;
        let mut executor = self.executor(&config, &plan)?;

        if let Some(runner) = shared {
            let lent = runner.current.lock().await.executor.capabilities.clone();
            executor.capabilities.extend(lent.into_iter().filter(|(name, _)| config.capabilities.contains_key(name)));
        }
        Ok(Reopened { driver: self.driver(Arc::new(executor))?, plan, forced_model, config })
    }
}

impl Runner<'_> {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Runs the workflow until it ends or is stopped. A key that was used before gives that run, carried on if need be.
    pub async fn run(&self, input: Value, idempotency_key: Option<&str>) -> Result<Run> {
        self.validate(&input)?;
        self.run_valid(input, idempotency_key.map(|key| Digest::of(&json!(["run", key])))).await
    }

    pub(crate) fn validate(&self, input: &Value) -> Result<()> {
        let Some(schema) = &self.plan().input_schema else { return Ok(()) };
        schema.validate(input).map_err(|violations| {
            let error =
                Error::usage(format!("the input does not fit the workflow `{}`: {violations}", self.plan().name));
            match schema.root().required().find(|name| input.is_object() && input.get(name).is_none()) {
                Some(name) => error.help(format!("give it with `--set {name}=VALUE`, or in the file of `--input`")),
                None => error,
            }
        })
    }

    pub(crate) async fn run_valid(&self, input: Value, key: Option<Digest>) -> Result<Run> {
        let asked = key.is_some().then(|| input.clone());
        let Current { launch, executor, looked_at, .. } = self.current().await?;
        match self.project.driver(executor)?.start(&launch, input, key).await? {
            Started::Ran(run) => {
                if looked_at.is_none() {
                    self.current.lock().await.looked_at.get_or_insert_with(Instant::now);
                }
                Ok(*run)
            }
            Started::Known(run) => self.rejoin(&run, asked).await,
        }
    }

    async fn rejoin(&self, id: &RunId, asked: Option<Value>) -> Result<Run> {
        let mut run = self.project.run(id).await?;
        if run.workflow != self.plan().name || Some(&run.input) != asked.as_ref() {
            let other = if run.workflow == self.plan().name {
                "other input".to_owned()
            } else {
                format!("the workflow `{}`", run.workflow)
            };
            return Err(Error::usage(format!("this idempotency key belongs to run {id}, which has {other}"))
                .help("use a new key for new work"));
        }
        loop {
            if run.status != Status::Running
                && let Some(run) = self.project.try_resume(id, &self.options, Some(self)).await?
            {
                return Ok(run);
            }
            (self.project.observer)(Progress::WaitingFor("another process, which is running this very run"));
            tokio::time::sleep(WATCH_INTERVAL).await;
            run = self.project.run(id).await?;
            if run.status.has_ended() || self.project.stop.is_requested() {
                return Ok(run);
            }
        }
    }
}

/// Containers and cron jobs often have no `USER`.
pub fn current_user() -> String {
    std::env::var("USER").or_else(|_| whoami::username()).unwrap_or_else(|_| "unknown".to_owned())
}

pub(crate) fn principal(claim: Option<String>) -> Principal {
    Principal { user: current_user(), claim }
}
