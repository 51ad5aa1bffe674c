//! Starting a rollout, and steering it by hand.

use std::slice;

use stipule_contracts::SkillRef;
use stipule_engine::rollout::{
    Conditions, RolloutCommand, RolloutConfig, RolloutRouting, RolloutState, RolloutStatus, Stage,
};
use stipule_evals::EvalReport;
use stipule_plan::{Arm, Resolved, SkillCall};
use stipule_source::Diagnostic;
use stipule_workspace::{
    Error, ErrorKind, RegistrySnapshot, Remedy, Result, WorkflowImpact, exact_version,
    impact_of_registry, spell_reference,
};

use super::preconditions::{Preconditions, UNSTORED, is_new};
use super::status::{RolloutReports, latest_routing, no_rollout};
use super::update::{Proposal, RolloutWriter};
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
            "nothing was changed, because this version {cause}"
        )))
    }
}

impl Rollouts {
    /// Starts giving traffic to a published version, if it breaks no workflow and passes its eval.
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
        let routing = new_routing(candidate, &registry)?;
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
            let report = self.evals.run(&exact, &EvalOptions::default()).await?;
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
    /// With a version, `reference` must name that rollout's candidate. Only a promotion may name
    /// any other published version.
    pub async fn apply(
        &self,
        reference: &SkillRef,
        command: RolloutCommand,
        options: ChangeOptions,
        caller: &Caller,
    ) -> Result<RolloutOutcome> {
        let id = &reference.id;
        let conditions = options.conditions;
        let reason = options.reason.unwrap_or_else(|| DEFAULT_REASON.to_owned());
        let registry = load_registry(&self.backend, &[]).await?;
        conditions
            .check_state(id, registry.latest_routing(id))
            .map_err(Error::failed)?;

        if command == RolloutCommand::Promote {
            return self
                .promote(reference, &registry, conditions, reason, caller)
                .await;
        }

        let number = match latest_routing(reference, &registry) {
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
        reference: &SkillRef,
        registry: &RegistrySnapshot,
        conditions: Conditions,
        reason: String,
        caller: &Caller,
    ) -> Result<RolloutOutcome> {
        let mut routing = routing_to_promote(reference, registry)?;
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
        let candidate = exact_version(&routing.skill, routing.candidate());
        let before = registry.clone();
        let after = load_registry(&self.backend, &[candidate])
            .await?
            .with_routing(routing.clone());
        let compare = move |workspace| Ok(impact_of_registry(&workspace, &before, &after));
        let impacts = self.loader.run(compare).await?;

        let usage = CandidateUsage::of(routing, &impacts);
        if usage.has_unconfined_model && stages.contains(&Stage::Shadow) {
            let message =
                "a `command` model has tools of its own, so a shadow cannot prevent its writes";
            return Err(Error::failed(message).with_remedy(Remedy::SkipShadowStage));
        }

        let mut errors = Vec::new();
        for impact in impacts {
            errors.extend(impact.new_errors);
        }
        if errors.is_empty()
            && !usage.gets_traffic
            && let Some(reference) = usage.first_reference
        {
            let stable = routing.stable();
            let candidate = routing.candidate();
            return Err(Error::failed(format!(
                "no workflow would use {candidate}, because the workflows ask for `{reference}`; \
                 change that to a range that includes both the candidate and {stable}"
            )));
        }
        Ok(errors)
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

/// How the workflows would use a rollout's candidate.
#[derive(Default)]
struct CandidateUsage {
    /// The first reference to the skill, if any workflow has one.
    first_reference: Option<SkillRef>,
    gets_traffic: bool,
    /// Whether any step would run it on a model that has tools of its own.
    has_unconfined_model: bool,
}

impl CandidateUsage {
    fn of(routing: &RolloutRouting, impacts: &[WorkflowImpact]) -> Self {
        let mut usage = Self::default();
        for plan in impacts.iter().filter_map(|impact| impact.plan.as_ref()) {
            for call in plan.steps.values().flat_map(|step| step.action.versions()) {
                usage.count(routing, &call.reference, &call.resolved, call);
                for mentioned in &call.mentioned {
                    for version in mentioned.resolved.versions() {
                        usage.count(routing, &mentioned.reference, &version, call);
                    }
                }
            }
        }
        usage
    }

    /// Counts one version of a skill that `call` runs, or that its prompt names.
    fn count(
        &mut self,
        routing: &RolloutRouting,
        reference: &SkillRef,
        version: &Resolved,
        call: &SkillCall,
    ) {
        if reference.id != routing.skill {
            return;
        }
        self.first_reference
            .get_or_insert_with(|| reference.clone());

        if version.prepared.skill.version == *routing.candidate() && version.arm != Arm::WorkingCopy
        {
            self.gets_traffic = true;
            self.has_unconfined_model |= !call.is_confined();
        }
    }
}

/// Returns the routing that a new rollout of `candidate` would have.
fn new_routing(candidate: &SkillRef, registry: &RegistrySnapshot) -> Result<RolloutRouting> {
    let id = &candidate.id;
    if candidate.range.is_none() {
        return Err(
            Error::invalid_input(format!("`{id}` has no version number"))
                .with_help(format!("write `{id}@VERSION`")),
        );
    }
    let Some(published) = registry.highest(candidate) else {
        return Err(Error::failed(format!(
            "`{}` is not published; publish it with `stipule skills publish {id}`",
            spell_reference(candidate)
        )));
    };

    let is_open = |routing: &&RolloutRouting| {
        matches!(routing.state, RolloutState::Active | RolloutState::Paused)
    };
    if let Some(open) = registry.routings_of(id).find(is_open) {
        return Err(Error::failed(format!(
            "`{id}` already has a rollout of {}; end it first, with `stipule rollout promote \
             {id}` or `stipule rollout rollback {id}`",
            open.candidate()
        )));
    }

    let version = published.release.version.clone();
    Ok(RolloutRouting {
        number: UNSTORED,
        skill: id.clone(),
        versions: [registry.displaced_by(id, &version)?, version],
        state: RolloutState::Active,
        is_live: true,
    })
}

/// Returns the rollout that a promotion of `reference` applies to, which may be a new one.
fn routing_to_promote(reference: &SkillRef, registry: &RegistrySnapshot) -> Result<RolloutRouting> {
    let id = &reference.id;
    match registry.latest_routing(id) {
        Some(latest) if reference.admits(latest.candidate()) => {
            if latest.state == RolloutState::RolledBack {
                // That rollout stays as it is, with its evidence, and a new one takes its place.
                return new_routing(&exact_version(id, latest.candidate()), registry);
            }
            Ok(latest.clone())
        }
        _ if reference.range.is_some() => new_routing(reference, registry),
        _ => Err(no_rollout(id, registry)),
    }
}
