//! Starting runs.

mod memos;
mod traces;

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use stipule_contracts::{Digest, Schema};
use stipule_engine::dispatch::{Dispatcher, Reason};
use stipule_engine::record::Run;
use stipule_engine::store::{Admitted, Lease, Query};
use stipule_engine::trace::TraceParent;
use stipule_engine::{Driver, Executor, PendingRun, Progress, RunId, RunTemplate, Started, Status};
use stipule_plan::Plan;
use stipule_plan::policy::Principal;
use stipule_prompts::message::Reach;
use tokio::sync::Mutex;

use crate::accepted::Pace;
use crate::config::Config;
use crate::following::{Current, relevant};
use crate::{Accepted, Error, Project, Remarks, Result, VersionChoice};

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// A model that answers in place of every other: its name in the project, or `PROVIDER/MODEL`.
    pub model: Option<String>,
    pub versions: VersionChoice,
    /// Whom the user claims to act as.
    pub principal: Option<String>,
}

/// A checked workflow with its adapters, ready to be run any number of times, from any number of
/// tasks.
pub struct Runner {
    pub(crate) project: Project,
    plan: Arc<Plan>,
    pub(crate) current: Mutex<Current>,
    pub(crate) options: RunOptions,
    pub remarks: Remarks,
    /// The models that it uses. Only a budget in dollars asks whether they have a price, since that
    /// may be slow.
    pub(crate) models: Vec<stipule_plan::ModelProfile>,
}

/// Who asks for a run, where that is not this process's own user.
struct Asker<'a> {
    user: &'a str,
    span: Option<TraceParent>,
}

impl Project {
    pub async fn runner(&self, workflow: &str, options: RunOptions) -> Result<Runner> {
        let (plan, config, remarks) = self.plan(workflow, &options, Reach::Read).await?;
        self.runner_of(plan, &config, options, remarks)
    }

    pub(crate) fn runner_of(
        &self,
        plan: Arc<Plan>,
        config: &Config,
        options: RunOptions,
        remarks: Remarks,
    ) -> Result<Runner> {
        let executor = Arc::new(self.driving_executor(config, &plan)?);
        let models = plan
            .uses
            .models
            .iter()
            .filter_map(|name| config.settings.models.get(name))
            .cloned()
            .collect();
        let principal = self.principal(options.principal.clone());
        let launch = RunTemplate::new(Arc::clone(&plan), principal, options.model.clone()).into();
        let courses = relevant(remarks.courses.clone(), &plan).into();
        let current = Mutex::new(Current {
            launch,
            executor,
            courses,
            looked_at: Instant::now(),
        });

        let project = self.traced_with_models_of(config);
        Ok(Runner {
            models,
            project,
            plan,
            current,
            options,
            remarks,
        })
    }

    /// The run that `user` has started under an idempotency key, if there is one.
    pub async fn run_with_key(&self, key: &str, user: &str) -> Result<Option<Accepted>> {
        let found = self
            .store()?
            .runs(Query {
                key: Some(self.key(key, user)),
                limit: 1,
                ..Query::default()
            })
            .await?;
        Ok(found.first().map(|run| Accepted::elsewhere(self, &run.id)))
    }

    /// A caller must not come by another's run by guessing its key.
    fn key(&self, key: &str, user: &str) -> Digest {
        Digest::of(&if user == self.user {
            json!(["run", key])
        } else {
            json!(["run", key, user])
        })
    }

    /// Stores a run, or names the one that has its key.
    pub(crate) async fn admit(
        &self,
        mut opening: PendingRun,
        executor: Arc<Executor>,
    ) -> Result<Result<Accepted, RunId>> {
        if opening.admission.traceparent.is_none() {
            opening.admission.traceparent = self.traceparent();
        }

        let driver = self.driver(executor)?;
        if let Some(dispatcher) = self.dispatcher()? {
            return Box::pin(self.enqueue(opening, &driver, &**dispatcher)).await;
        }
        Ok(match driver.start(opening).await? {
            Started::New(driving) => Ok(Accepted::here(driving)),
            Started::Known(run) => Err(run),
        })
    }

    async fn enqueue(
        &self,
        opening: PendingRun,
        driver: &Driver,
        dispatcher: &dyn Dispatcher,
    ) -> Result<Result<Accepted, RunId>> {
        // With a wrong address, the run would be stored and never start.
        dispatcher.reach().await?;
        Ok(match driver.enqueue(opening, Status::Pending).await? {
            Admitted::New(Lease { run, .. }) => {
                self.hand_over(dispatcher, &run, Reason::New).await;
                Ok(Accepted::elsewhere(self, &run))
            }
            Admitted::Known(run) => Err(run),
        })
    }

    pub(crate) fn principal(&self, claim: Option<String>) -> Principal {
        Principal {
            user: self.user.clone(),
            claim,
        }
    }
}

impl Runner {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Runs the workflow until it ends or is stopped. A key that was used before gives that run,
    /// carried on if need be.
    pub async fn run(&self, input: Value, idempotency_key: Option<&str>) -> Result<Run> {
        self.validate(&input).map_err(|error| {
            let schema = self.plan.input_schema.as_ref().map(Schema::for_callers);
            let mut required = schema.iter().flat_map(|schema| schema.root().required());
            match required.find(|name| input.is_object() && input.get(name).is_none()) {
                Some(name) => error.help(format!(
                    "give it with `--set {name}=VALUE`, or in the file of `--input`"
                )),
                None => error,
            }
        })?;
        self.run_valid(
            input,
            idempotency_key.map(|key| self.project.key(key, &self.project.user)),
        )
        .await
    }

    /// Stores a run that `user` has asked for, and returns at once. A key that the same user has
    /// used before gives that run, as it is.
    pub async fn start(
        &self,
        input: Value,
        idempotency_key: Option<&str>,
        user: &str,
    ) -> Result<Accepted> {
        self.start_under(None, input, idempotency_key, user).await
    }

    /// The same as [`start`](Self::start), but the spans of a new run go into the trace of `span`,
    /// beneath it.
    pub async fn start_under(
        &self,
        span: Option<TraceParent>,
        input: Value,
        idempotency_key: Option<&str>,
        user: &str,
    ) -> Result<Accepted> {
        self.validate(&input)?;

        let key = idempotency_key.map(|key| self.project.key(key, user));
        let admitted = self.admit(input, key, Some(Asker { user, span })).await?;
        Ok(admitted.unwrap_or_else(|known| Accepted::elsewhere(&self.project, &known)))
    }

    pub(crate) fn validate(&self, input: &Value) -> Result<()> {
        let checked = self
            .plan
            .input_schema
            .iter()
            .try_for_each(|schema| schema.for_callers().validate(input));
        checked.map_err(|faults| {
            Error::usage(format!(
                "the input does not fit the workflow `{}`: {faults}",
                self.plan.name
            ))
        })
    }

    /// The futures of rare paths are boxed, since a batch holds a thousand of these.
    pub(crate) async fn run_valid(&self, input: Value, key: Option<Digest>) -> Result<Run> {
        let admitted = Box::pin(self.admit(input, key, None)).await?;
        match admitted {
            Ok(accepted) => accepted.finish().await,
            Err(known) => Box::pin(self.rejoin(&known)).await,
        }
    }

    async fn admit(
        &self,
        input: Value,
        key: Option<Digest>,
        asker: Option<Asker<'_>>,
    ) -> Result<Result<Accepted, RunId>> {
        let asked = key.is_some().then(|| input.clone());
        let Current {
            launch, executor, ..
        } = self.current().await?;
        let mut opening = launch.open(input, key);
        if let Some(asker) = asker {
            opening.admission.principal.user = asker.user.to_owned();
            opening.admission.traceparent = asker.span.map(|span| span.to_string());
        }

        let known = match self.project.admit(opening, executor).await? {
            Err(known) => Box::pin(self.project.run(&known)).await?,
            new => return Ok(new),
        };

        let other = if known.workflow != self.plan.name {
            format!("the workflow `{}`", known.workflow)
        } else if Some(&known.input) != asked.as_ref() {
            "other input".to_owned()
        } else {
            return Ok(Err(known.id));
        };
        Err(Error::usage(format!(
            "this idempotency key belongs to run {}, which has {other}",
            known.id
        ))
        .help("use a new key for new work"))
    }

    async fn rejoin(&self, id: &RunId) -> Result<Run> {
        let (project, mut pace) = (&self.project, Pace::default());
        let lender = Arc::clone(&self.current.lock().await.executor);
        loop {
            if let Some(accepted) = project.try_resume(id, &self.options, Some(&lender)).await? {
                return accepted.finish().await;
            }
            (project.observer)(Progress::WaitingFor(
                "another process, which is running this run or a fork of it",
            ));
            pace.pause().await;
            while !project.stop.is_requested() && project.standing(id).await? == Status::Running {
                pace.pause().await;
            }
            let run = project.run(id).await?;
            if run.status.has_ended() || project.stop.is_requested() {
                return Ok(run);
            }
        }
    }
}

/// Returns the user that the operating system runs this process as. The environment has no say in
/// it.
pub fn current_user() -> String {
    whoami::username().unwrap_or_else(|_| nameless_user())
}

/// Containers often run under a user id that has no name.
#[cfg(unix)]
fn nameless_user() -> String {
    rustix::process::geteuid().as_raw().to_string()
}

#[cfg(not(unix))]
fn nameless_user() -> String {
    "unknown".to_owned()
}
