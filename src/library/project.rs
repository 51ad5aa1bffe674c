//! A project, as a program sees it.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::file::FileRef;
use stipule_engine::record::{Decision, Run};
use stipule_engine::{Capability, Gateway, RunId};
use stipule_service::{
    Caller, NewEvent, RunOptions, Score, SentEvent, SentNotices, Services, StoredScores, Verdict,
    WokenRun, WorkerOptions, run_worker,
};
use stipule_workspace::{CheckReport, ProjectDir, Result, VersionChoice, read_env_file};

use super::runner::Runner;

/// A folder with a `stipule.yaml`, and its store.
///
/// Opening one reads nothing, and each operation reads the files as they are then. Clones share the
/// store and the limits of the models.
#[derive(Clone)]
pub struct Project {
    services: Services,
    caller: Caller,
}

impl Project {
    /// Opens the nearest project at or above `start`.
    pub fn find(start: &Path) -> Result<Self> {
        Ok(Self {
            services: Services::new(ProjectDir::find(start)?),
            caller: Caller::process_user(),
        })
    }

    /// Lets `gateway` answer for the model with this name in `stipule.yaml`, whatever its
    /// `provider`.
    ///
    /// The retries, limits and price that are written there still hold, and every answer is
    /// validated.
    pub fn with_gateway(mut self, model: &str, gateway: impl Gateway + 'static) -> Self {
        self.services = self.services.with_gateway(model, Arc::new(gateway));
        self
    }

    /// Lets `adapter` make the calls of the capability with this name in `stipule.yaml`, whatever
    /// its binding.
    ///
    /// It gets only the calls that policy allows, and the project's secrets are redacted from what
    /// it returns.
    pub fn with_capability(mut self, name: &str, adapter: impl Capability + 'static) -> Self {
        self.services = self.services.with_capability(name, Arc::new(adapter));
        self
    }

    /// Acts for a user that the program has identified. Policy, `approvers` and the records see
    /// this name in place of the operating system's user, and each user has their own idempotency
    /// keys. A server identifies its callers by their tokens instead.
    pub fn acting_for(mut self, user: impl Into<String>) -> Self {
        self.caller = Caller::named(user);
        self
    }

    /// Returns the variables of `.env` that the process's environment does not have already.
    pub fn env_file(&self) -> Result<IndexMap<String, String>> {
        read_env_file(self.services.dir())
    }

    /// Checks the named workflows and what they use. If none is named, it checks everything.
    pub async fn check(
        &self,
        workflows: &[String],
        versions: &VersionChoice,
    ) -> Result<CheckReport> {
        self.services.planner().check(workflows, versions).await
    }

    /// Checks a workflow, and makes the adapters that it needs.
    pub async fn runner(&self, workflow: &str, options: RunOptions) -> Result<Runner> {
        let runner = self
            .services
            .runner(workflow, options, self.caller.clone())
            .await?;
        Ok(Runner::new(runner))
    }

    /// Stores a file, and returns the value that stands for it in an input. Only runs that are
    /// started for the same user can be given that value, and only for 24 hours.
    ///
    /// ```no_run
    /// async fn read(project: &stipule::Project, scan: Vec<u8>) -> stipule::Result<()> {
    ///     let document = project.upload("scan.pdf", scan).await?;
    ///     let invoices = project.runner("invoice", Default::default()).await?;
    ///     invoices.run(serde_json::json!({"document": document}), None).await?;
    ///     Ok(())
    /// }
    /// ```
    pub async fn upload(&self, name: &str, bytes: Vec<u8>) -> Result<FileRef> {
        let files = self.services.files();
        files.upload(name, bytes, &self.caller).await
    }

    /// Returns the files that a run holds: those of its input, and those that its calls returned.
    pub async fn files(&self, id: &RunId) -> Result<Vec<FileRef>> {
        self.services.files().of_run(id).await
    }

    /// Returns the bytes of a file. It fails unless this run holds the file.
    pub async fn read_file(&self, id: &RunId, file: &FileRef) -> Result<Vec<u8>> {
        let (_, bytes) = self.services.files().read(id, file.digest.as_str()).await?;
        Ok(bytes)
    }

    /// Returns a stored run as it stands.
    pub async fn run(&self, id: &RunId) -> Result<Run> {
        self.services.history().run(id).await
    }

    /// Returns a run with its decisions, each of which names its skill version and its model. With
    /// `step`, it returns only the decisions of that step or item.
    pub async fn why(&self, id: &RunId, step: Option<&str>) -> Result<(Run, Vec<Decision>)> {
        let explained = self.services.decisions().explain(id, step).await?;
        Ok((explained.run, explained.decisions))
    }

    /// Answers a wait, and carries the run on if nobody drives it. It fails if the answer came too
    /// late to count.
    pub async fn answer(&self, id: &RunId, verdict: Verdict) -> Result<Run> {
        self.services
            .approvals()
            .await?
            .answer(id, verdict, &self.caller)
            .await
    }

    /// Stores an event, and carries on the runs that wait for it until they end or wait again.
    ///
    /// An error means that the event was not stored, as when runs wait for it and none accepts its
    /// data.
    pub async fn send_event(&self, event: NewEvent) -> Result<(SentEvent, Vec<WokenRun>)> {
        let events = self.services.events().await?;
        let sent = events.send(event, &self.caller).await?;
        let woken = events.wake(&sent.woken).await;
        Ok((sent, woken))
    }

    /// Carries on a run that is interrupted or due, or retries the failed steps of a failed one. Of
    /// the options, only the model applies, since a run keeps its versions and its principal.
    pub async fn resume(&self, id: &RunId, options: &RunOptions) -> Result<Run> {
        let runs = self.services.runs().await?;
        runs.resume(id, options.model.as_deref())
            .await?
            .finish()
            .await
    }

    /// Ends a run for good, whichever process drives it.
    pub async fn cancel(&self, id: &RunId) -> Result<Run> {
        self.services.runs().await?.cancel(id, &self.caller).await
    }

    /// Stores scores and corrections for decisions, all or none. Each replaces the same user's
    /// earlier score for its metric, and the guards of live rollouts take it.
    pub async fn give_feedback(&self, scores: &[Score]) -> Result<StoredScores> {
        self.services.scores().add(scores, &self.caller).await
    }

    /// Tries once to deliver each notice that is due. A server or a worker does that unasked.
    pub async fn send_notices(&self) -> Result<SentNotices> {
        self.services.notices().send_due().await
    }

    /// Waits for shadows and for the judges of monitors, which go on after a run has returned. It
    /// also does those that a process has left by exiting first.
    pub async fn finish_follow_ups(&self) {
        self.services.finish_follow_ups().await;
    }

    /// Drives the runs that Temporal places on this process, until `shutdown`.
    pub async fn work(
        &self,
        options: WorkerOptions,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        run_worker(&self.services, options, shutdown).await
    }
}

#[doc(hidden)]
impl From<Project> for Services {
    fn from(project: Project) -> Self {
        project.services
    }
}
