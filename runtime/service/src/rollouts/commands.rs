//! Starting a rollout, and steering it by hand.

use std::slice;

use stipule_contracts::SkillRef;
use stipule_engine::rollout::{
    Conditions, RolloutCommand, RolloutConfig, RolloutRouting, RolloutState, RolloutStatus, Stage,
};
use stipule_evals::EvalReport;
use stipule_source::{Diagnostic, suggest};
use stipule_workspace::{
    Error, ErrorKind, RegistrySnapshot, Remedy, Result, WorkflowImpact, exact_version,
    impact_of_registry,
};

use super::candidate::{Candidates, candidate_model};
use super::preconditions::{Preconditions, is_new};
use super::status::{RolloutReports, latest_routing};
use super::update::{Proposal, RolloutWriter};
use super::usage::CandidateUsage;
use crate::backend::Backend;
use crate::caller::Caller;
use crate::evals::cases::{EvalOptions, Evals};
use crate::loader::WorkspaceLoader;
use crate::registry::load_registry;

const DEFAULT_REASON: &str = "requested manually";

/// The operations of `stipule rollout` that change a rollout.
pub struct Rollouts {
    pub(crate) backend: Backend,
    pub(crate) loader: WorkspaceLoader,
    pub(crate) evals: Evals,
    pub(crate) reports: RolloutReports,
}

/// How a rollout is started.
#[derive(Clone, Debug, Default)]
pub struct StartOptions {
    /// Its stages and its guards.
    pub config: RolloutConfig,
    /// Starts it without running the candidate's cases.
    pub skip_eval: bool,
    /// The reason for it, and what must be true first.
    pub change: ChangeOptions,
}

/// What goes with any change to a rollout.
#[derive(Clone, Debug, Default)]
pub struct ChangeOptions {
    /// The name of the candidate's model in the project, if a model is rolled out.
    pub model: Option<String>,
    /// Why the change is made, for the history.
    pub reason: Option<String>,
    /// What must be true of the skill's rollouts.
    pub conditions: Conditions,
}

/// What has come of a change to a rollout.
#[derive(Debug)]
pub enum RolloutOutcome {
    /// The change was made, and the rollout now stands like this.
    Applied(Box<RolloutStatus>),
    /// Nothing was changed, because the candidate fails its cases.
    FailsEval(Box<EvalReport>),
    /// Nothing was changed, because the candidate would bring these mistakes into workflows.
    BreaksWorkflows(Vec<Diagnostic>),
}

impl RolloutOutcome {
    /// Returns how the rollout stands, or an error that says in a sentence why nothing changed.
    pub fn into_status(self) -> Result<RolloutStatus> {
        let cause = match self {
            Self::Applied(status) => return Ok(*status),
            Self::FailsEval(report) => {
                let shortfalls: Vec<_> = report.shortfalls().collect();
                format!("fails its eval: {}", shortfalls.join("; "))
            }
            Self::BreaksWorkflows(errors) => {
                let first = errors.first().map(|error| error.message.as_str());
                format!("would break a workflow: {}", first.unwrap_or_default())
            }
        };
        Err(Error::failed(format!(
            "nothing was changed, because the candidate {cause}"
        )))
    }
}

/// Refuses a metric that is a near miss of a monitor's name, since it would never get a score. Any
/// other name may get its scores from feedback.
fn check_metrics(metrics: &[String], monitors: &[String]) -> Result<()> {
    for metric in metrics {
        if let Some(monitor) = suggest::closest(metric, monitors)
            && !monitor.eq_ignore_ascii_case(metric)
        {
            let message = format!("the metric `{metric}` is nearly the name of a monitor");
            let help = format!("did you mean `{monitor}`?");
            return Err(Error::invalid_input(message).with_help(help));
        }
    }
    Ok(())
}

impl Rollouts {
    /// Starts giving traffic to a published version, a model or both, if that breaks no workflow
    /// and passes its eval.
    pub async fn start(
        &self,
        candidate: &SkillRef,
        options: StartOptions,
        caller: &Caller,
    ) -> Result<RolloutOutcome> {
        let mut config = options.config;
        for metric in &mut config.metrics {
            metric.make_ascii_lowercase();
        }
        config.validate().map_err(Error::invalid_input)?;

        let registry = load_registry(&self.backend, slice::from_ref(candidate)).await?;
        let workspace = self.loader.load().await?;
        let candidates = Candidates {
            registry: &registry,
            settings: workspace.settings(),
        };
        let routing = candidates.new_routing(candidate, options.change.model.as_deref())?;
        check_metrics(&config.metrics, &workspace.monitor_names(&routing.skill))?;
        let preconditions =
            Preconditions::for_traffic(&routing, options.change.conditions, &registry);
        self.writer(caller).check_early(&preconditions).await?;

        let errors = self
            .errors_in_workflows(&routing, &registry, &config.stages)
            .await?;
        if !errors.is_empty() {
            return Ok(RolloutOutcome::BreaksWorkflows(errors));
        }

        let mut reason = "its eval was skipped".to_owned();
        if !options.skip_eval {
            let exact = exact_version(&routing.skill, routing.candidate());
            let eval = EvalOptions {
                model: candidate_model(&routing).map(str::to_owned),
                ..EvalOptions::default()
            };
            let report = self.evals.run(&exact, &eval).await?;
            if !report.passed {
                return Ok(RolloutOutcome::FailsEval(Box::new(report)));
            }
            let passed = report.cases.iter().filter(|case| case.passed).count();
            reason = format!(
                "it passed its eval, with {passed} of {} cases",
                report.cases.len()
            );
        }
        if let Some(given) = options.change.reason {
            reason = format!("{given}; {reason}");
        }

        let proposal = Proposal {
            seen: registry.routings_of(&routing.skill).cloned().collect(),
            routing,
            preconditions,
            config,
            reason,
            promotion_reason: None,
        };
        self.applied(self.writer(caller).create(proposal).await?)
            .await
    }

    /// Promotes, pauses, resumes or rolls back a skill's latest rollout.
    ///
    /// A version in `reference`, or a model in `options`, must be that of the rollout's candidate.
    /// Only a promotion may name any other published version, or any other model.
    pub async fn apply(
        &self,
        reference: &SkillRef,
        command: RolloutCommand,
        options: ChangeOptions,
        caller: &Caller,
    ) -> Result<RolloutOutcome> {
        let id = &reference.id;
        let conditions = options.conditions;
        let model = options.model.as_deref();
        let reason = options.reason.unwrap_or_else(|| DEFAULT_REASON.to_owned());
        let registry = load_registry(&self.backend, &[]).await?;
        conditions
            .check_state(id, registry.latest_routing(id))
            .map_err(Error::failed)?;

        if command == RolloutCommand::Promote {
            let workspace = self.loader.load().await?;
            let candidates = Candidates {
                registry: &registry,
                settings: workspace.settings(),
            };
            let routing = candidates.routing_to_promote(reference, model)?;
            return self
                .promote(routing, &registry, conditions, reason, caller)
                .await;
        }

        let number = match latest_routing(reference, model, &registry) {
            Ok(routing) => routing.number,
            // The caller has looked at a rollout, and another has taken its place since.
            Err(error) if conditions.expect.is_some() => {
                return Err(error.with_kind(ErrorKind::Failed));
            }
            Err(error) => return Err(error),
        };
        let preconditions = Preconditions::for_command(id, conditions);
        self.writer(caller)
            .apply(number, command, reason, preconditions)
            .await?;
        self.applied(number).await
    }

    async fn promote(
        &self,
        mut routing: RolloutRouting,
        registry: &RegistrySnapshot,
        conditions: Conditions,
        reason: String,
        caller: &Caller,
    ) -> Result<RolloutOutcome> {
        let preconditions = Preconditions::for_traffic(&routing, conditions, registry);
        let writer = self.writer(caller);
        writer.check_early(&preconditions).await?;

        routing.state = RolloutState::Promoted;
        routing.is_live = false;
        let errors = self.errors_in_workflows(&routing, registry, &[]).await?;
        if !errors.is_empty() {
            return Ok(RolloutOutcome::BreaksWorkflows(errors));
        }

        if !is_new(&routing) {
            writer
                .apply(
                    routing.number,
                    RolloutCommand::Promote,
                    reason,
                    preconditions,
                )
                .await?;
            return self.applied(routing.number).await;
        }
        let proposal = Proposal {
            seen: registry.routings_of(&routing.skill).cloned().collect(),
            routing,
            preconditions,
            config: RolloutConfig {
                stages: Vec::new(),
                ..RolloutConfig::default()
            },
            reason: "without any stage".to_owned(),
            promotion_reason: Some(reason),
        };
        self.applied(writer.create(proposal).await?).await
    }

    /// Returns the errors that `routing` would bring into the workflows. Fails if the candidate
    /// would get no traffic from them, or could not go through `stages` safely.
    async fn errors_in_workflows(
        &self,
        routing: &RolloutRouting,
        registry: &RegistrySnapshot,
        stages: &[Stage],
    ) -> Result<Vec<Diagnostic>> {
        let impacts = self.impacts(routing, registry).await?;
        let usage = CandidateUsage::of(routing, &impacts);
        if usage.has_unconfined_model && stages.contains(&Stage::Shadow) {
            let message =
                "a `command` model has tools of its own, so a shadow cannot prevent its writes";
            return Err(Error::failed(message).with_remedy(Remedy::SkipShadowStage));
        }

        let mut errors = new_errors(impacts);
        if errors.is_empty() && routing.models.is_some() && routing.is_live {
            // A promoted model also answers for the skill's other versions, and a rollout can
            // promote by itself.
            let promoted = RolloutRouting {
                state: RolloutState::Promoted,
                is_live: false,
                ..routing.clone()
            };
            errors = new_errors(self.impacts(&promoted, registry).await?);
        }
        if !errors.is_empty() {
            return Ok(errors);
        }

        // Ending the holdback of a model must work even if `stipule.yaml` has overruled it.
        let is_promoted_already = registry.routings().iter().any(|stored| {
            stored.number == routing.number && stored.state == RolloutState::Promoted
        });
        if routing.models.is_none() || !is_promoted_already {
            usage.require_traffic()?;
        }
        if let Some(note) = usage.describe_steps_left_out() {
            self.reports.notifier.note(&note);
        }
        Ok(Vec::new())
    }

    /// Returns what would become of each workflow if `routing` were the skill's latest rollout.
    async fn impacts(
        &self,
        routing: &RolloutRouting,
        registry: &RegistrySnapshot,
    ) -> Result<Vec<WorkflowImpact>> {
        let candidate = exact_version(&routing.skill, routing.candidate());
        let before = registry.clone();
        let after = load_registry(&self.backend, &[candidate])
            .await?
            .with_routing(routing.clone());
        let compare = move |workspace| Ok(impact_of_registry(&workspace, &before, &after));
        self.loader.run(compare).await
    }

    async fn applied(&self, number: u32) -> Result<RolloutOutcome> {
        let status = self.reports.with_affected_workflows(number).await?;
        Ok(RolloutOutcome::Applied(Box::new(status)))
    }

    fn writer<'a>(&'a self, caller: &'a Caller) -> RolloutWriter<'a> {
        RolloutWriter {
            backend: &self.backend,
            caller,
        }
    }
}

fn new_errors(impacts: Vec<WorkflowImpact>) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for impact in impacts {
        errors.extend(impact.new_errors);
    }
    errors
}
