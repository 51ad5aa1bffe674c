//! Putting the services of one project together.

use std::sync::Arc;

use stipule_engine::trace::Tracer;
use stipule_engine::{Capability, Gateway, Observer, Stop};
use stipule_prompts::message::ReferenceAccess;
use stipule_workspace::{Adapters, Adviser, LivePolicy, Notifier, ProjectDir, Result, Workspace};

use crate::approvals::Approvals;
use crate::backend::Backend;
use crate::caller::Caller;
use crate::chat::Chat;
use crate::doctor::checks::Doctor;
use crate::evals::cases::Evals;
use crate::evals::harness::HarnessFactory;
use crate::evals::replay::Replays;
use crate::events::Events;
use crate::feedback::Scores;
use crate::files::service::Files;
use crate::files::stored::StoredFiles;
use crate::history::approvers::ApproverSources;
use crate::history::decisions::Decisions;
use crate::history::runs::History;
use crate::loader::WorkspaceLoader;
use crate::memos::Memos;
use crate::notices::Notices;
use crate::planner::{Planner, RunOptions};
use crate::reports::Reports;
use crate::restore::Restorer;
use crate::rollouts::commands::Rollouts;
use crate::rollouts::status::RolloutReports;
use crate::runs::control::Runs;
use crate::runs::drivers::Drivers;
use crate::runs::follow_ups::FollowUpState;
use crate::runs::follower::RunFollower;
use crate::runs::forks::Forks;
use crate::runs::recovery::DueRuns;
use crate::runs::runner::{Runner, RunnerFactory};
use crate::runs::scheduler::local::{LocalScheduler, PlanCache};
use crate::runs::scheduler::temporal::TemporalScheduler;
use crate::skills::lookup::Skills;
use crate::skills::publish::Publisher;
use crate::triggers::Triggers;

/// Hands out the services of one project, each with the parts that it needs. It has no logic of
/// its own.
///
/// Making one reads nothing. Clones share the store, the limits of the models and the stop signal.
#[derive(Clone)]
pub struct Services {
    loader: WorkspaceLoader,
    adapters: Adapters,
    drivers: Drivers,
    plan_cache: Option<Arc<PlanCache>>,
}

/// Setting up.
impl Services {
    /// Makes the services of the project in `dir`. Each operation reads the files as they are then.
    pub fn new(dir: ProjectDir) -> Self {
        let notifier = Notifier::default();
        let drivers = Drivers {
            backend: Backend::new(&dir),
            policy: Arc::new(LivePolicy::new(&dir, &notifier)),
            notifier: notifier.clone(),
            tracer: None,
            stop: Stop::default(),
            follow_ups: FollowUpState::default(),
        };
        let mut adapters = Adapters::default();
        adapters.set_published_skills(Arc::new(drivers.backend.clone()));
        adapters.set_files(Arc::new(StoredFiles::new(drivers.backend.clone())));

        Self {
            loader: WorkspaceLoader::Live { dir, notifier },
            adapters,
            drivers,
            plan_cache: None,
        }
    }

    /// Reports progress to `observer`, after any earlier observer.
    pub fn with_observer(mut self, observer: Observer) -> Self {
        let all_observers = self.drivers.notifier.with_observer(observer);
        if let WorkspaceLoader::Live { notifier, .. } = &mut self.loader {
            *notifier = all_observers.clone();
        }
        self.drivers.policy = Arc::new(self.drivers.policy.with_notifier(&all_observers));
        self.drivers.notifier = all_observers;
        self
    }

    /// Sends the spans of runs to `tracer`.
    pub fn with_tracer(mut self, tracer: Arc<dyn Tracer>) -> Self {
        self.drivers.tracer = Some(tracer);
        self
    }

    /// Lets a `language_skills` step ask a person about an entry that no profile detects.
    pub fn with_adviser(mut self, adviser: Adviser) -> Self {
        self.adapters.set_adviser(adviser);
        self
    }

    /// Lets `gateway` answer for the model with this name.
    pub fn with_gateway(mut self, model: &str, gateway: Arc<dyn Gateway>) -> Self {
        self.adapters.register_gateway(model, gateway);
        self
    }

    /// Lets `adapter` make the calls of the capability with this name.
    pub fn with_capability(mut self, name: &str, adapter: Arc<dyn Capability>) -> Self {
        self.adapters.register_capability(name, adapter);
        self
    }

    /// Returns services that keep the settings of `workspace`, whatever becomes of `stipule.yaml`.
    /// Edits to `policy` still take effect.
    pub(crate) fn frozen_on(&self, workspace: &Workspace) -> Self {
        Self {
            loader: WorkspaceLoader::Frozen(workspace.rescan()),
            adapters: self.adapters.clone(),
            drivers: self.drivers.clone(),
            plan_cache: Some(Arc::default()),
        }
    }
}

/// What the services share.
impl Services {
    /// Returns the project's folder.
    pub fn dir(&self) -> &ProjectDir {
        self.loader.dir()
    }

    /// Returns the way to report notes and warnings to the observers.
    pub fn notifier(&self) -> &Notifier {
        &self.drivers.notifier
    }

    /// Returns the store and Temporal.
    pub fn backend(&self) -> &Backend {
        &self.drivers.backend
    }

    /// Returns the signal that interrupts every run that this process drives.
    pub fn stop(&self) -> &Stop {
        &self.drivers.stop
    }

    /// Loads the workspace. Fails if `stipule.yaml` has mistakes.
    pub async fn workspace(&self) -> Result<Workspace> {
        self.loader.load().await
    }

    pub(crate) fn adapters(&self) -> &Adapters {
        &self.adapters
    }
}

/// The services.
impl Services {
    /// Returns the service that checks and plans workflows.
    pub fn planner(&self) -> Planner {
        Planner {
            backend: self.backend().clone(),
            loader: self.loader.clone(),
            notifier: self.notifier().clone(),
        }
    }

    /// Checks a workflow, and returns the service that starts its runs for `caller`.
    pub async fn runner(
        &self,
        workflow: &str,
        options: RunOptions,
        caller: Caller,
    ) -> Result<Runner> {
        let factory = self.runner_factory(self.runs().await?, options.clone(), caller);
        let build = move |workspace: &Workspace, checked| factory.build(workspace, checked);
        self.planner()
            .plan(workflow, &options, ReferenceAccess::Read, build)
            .await
    }

    /// Returns the service that resumes and cancels runs.
    pub async fn runs(&self) -> Result<Runs> {
        let Some(dispatcher) = self.backend().dispatcher().await? else {
            return Ok(self.local_runs());
        };
        let scheduler = TemporalScheduler {
            dispatcher: Arc::clone(dispatcher),
            drivers: self.drivers.clone(),
            loader: self.loader.clone(),
            follower: Arc::new(RunFollower {
                expects_workers: true,
                ..self.follower()
            }),
        };
        Ok(Runs {
            drivers: self.drivers.clone(),
            scheduler: Arc::new(scheduler),
        })
    }

    /// Returns the service that answers waits.
    pub async fn approvals(&self) -> Result<Approvals> {
        Ok(Approvals {
            runs: self.runs().await?,
            loader: self.loader.clone(),
            folder: None,
        })
    }

    /// Returns the service that sends events.
    pub async fn events(&self) -> Result<Events> {
        Ok(Events {
            services: self.clone(),
            runs: self.runs().await?,
        })
    }

    /// Returns the service that forks runs.
    pub async fn forks(&self) -> Result<Forks> {
        Ok(Forks {
            runs: self.runs().await?,
            restorer: self.restorer(),
        })
    }

    /// Returns the service that finds the runs which need a driver.
    pub async fn due_runs(&self) -> DueRuns {
        DueRuns::new(self.backend(), self.notifier()).await
    }

    /// Starts a chat. Its runs are driven here even on a cluster, since their answers are streamed
    /// to this terminal and their skills may be in this user's home folder.
    pub async fn chat(&self, options: RunOptions, caller: Caller) -> Result<Chat> {
        Chat::start(self.runner_factory(self.local_runs(), options, caller)).await
    }

    /// Returns the service that reads stored runs.
    pub fn history(&self) -> History {
        History {
            backend: self.backend().clone(),
            restorer: self.restorer(),
            approver_sources: ApproverSources {
                loader: self.loader.clone(),
                policy: Arc::clone(&self.drivers.policy),
            },
        }
    }

    /// Returns the service that takes uploads, and gives out the files of runs.
    pub fn files(&self) -> Files {
        Files {
            backend: self.backend().clone(),
        }
    }

    /// Returns the service that reads stored decisions.
    pub fn decisions(&self) -> Decisions {
        Decisions {
            history: self.history(),
        }
    }

    /// Returns the service that sums up stored decisions.
    pub fn reports(&self) -> Reports {
        Reports {
            backend: self.backend().clone(),
        }
    }

    /// Returns the service that stores feedback on decisions.
    pub fn scores(&self) -> Scores {
        Scores {
            decisions: self.decisions(),
        }
    }

    /// Returns the service that lists, shows and compares skills.
    pub fn skills(&self) -> Skills {
        Skills {
            backend: self.backend().clone(),
            loader: self.loader.clone(),
        }
    }

    /// Returns the service that publishes skills.
    pub fn publisher(&self) -> Publisher {
        Publisher {
            skills: self.skills(),
        }
    }

    /// Returns the service that runs eval cases.
    pub fn evals(&self) -> Evals {
        Evals {
            skills: self.skills(),
            decisions: self.decisions(),
            files: self.files(),
            harnesses: self.harness_factory(),
        }
    }

    /// Returns the service that replays past decisions.
    pub fn replays(&self) -> Replays {
        Replays {
            skills: self.skills(),
            decisions: self.decisions(),
            restorer: self.restorer(),
            harnesses: self.harness_factory(),
        }
    }

    /// Returns the service that starts and steers rollouts.
    pub fn rollouts(&self) -> Rollouts {
        Rollouts {
            backend: self.backend().clone(),
            loader: self.loader.clone(),
            evals: self.evals(),
            reports: self.rollout_reports(),
        }
    }

    /// Returns the service that shows how rollouts stand.
    pub fn rollout_reports(&self) -> RolloutReports {
        RolloutReports {
            skills: self.skills(),
            notifier: self.notifier().clone(),
        }
    }

    /// Returns the service that checks what the project depends on.
    pub fn doctor(&self) -> Doctor {
        Doctor {
            planner: self.planner(),
            harnesses: self.harness_factory(),
        }
    }

    /// Returns the service that stores and lists the firings of triggers.
    pub fn triggers(&self) -> Triggers {
        Triggers {
            backend: self.backend().clone(),
            loader: self.loader.clone(),
            notifier: self.notifier().clone(),
        }
    }

    /// Returns the service that sends notices.
    pub fn notices(&self) -> Notices {
        Notices {
            backend: self.backend().clone(),
            dir: self.dir().clone(),
            notifier: self.notifier().clone(),
        }
    }

    /// Returns the service that keeps small facts for all processes of the project.
    pub fn memos(&self) -> Memos {
        Memos {
            backend: self.backend().clone(),
        }
    }

    /// Returns runs that this process drives, even if `stipule.yaml` names an engine.
    pub(crate) fn local_runs(&self) -> Runs {
        Runs {
            drivers: self.drivers.clone(),
            scheduler: Arc::new(self.local_scheduler()),
        }
    }

    pub(crate) fn local_scheduler(&self) -> LocalScheduler {
        LocalScheduler {
            adapters: self.adapters.clone(),
            drivers: self.drivers.clone(),
            restorer: self.restorer(),
            follower: Arc::new(self.follower()),
            plan_cache: self.plan_cache.clone(),
        }
    }

    pub(crate) fn runner_factory(
        &self,
        runs: Runs,
        options: RunOptions,
        owner: Caller,
    ) -> RunnerFactory {
        RunnerFactory {
            runs,
            loader: self.loader.clone(),
            options,
            owner,
        }
    }

    fn follower(&self) -> RunFollower {
        RunFollower {
            history: self.history(),
            notifier: self.notifier().clone(),
            stop: self.stop().clone(),
            expects_workers: false,
        }
    }

    fn restorer(&self) -> Restorer {
        Restorer {
            backend: self.backend().clone(),
            loader: self.loader.clone(),
        }
    }

    fn harness_factory(&self) -> HarnessFactory {
        HarnessFactory {
            adapters: self.adapters.clone(),
            notifier: self.notifier().clone(),
        }
    }
}
