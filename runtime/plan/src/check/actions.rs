//! Checking what each kind of step does.

use std::sync::Arc;

use stipule_contracts::Risk;
use stipule_contracts::types::Type;
use stipule_source::{Code, Diagnostic, Report, Span};

use super::checker::{Checker, with_previous};
use super::context::Mode;
use super::edge::{Reader, Supplied};
use crate::expression::{Formula, TypeEnv};
use crate::policy::{Contract, Grant};
use crate::workflow::{Task, WrittenStep, pinned_arguments};
use crate::{Action, Assertion, SkillCall};

impl Checker<'_> {
    /// Returns what a step does and the type of its result, unless a mistake leaves those unknown.
    pub(super) fn check_action(
        &mut self,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> Option<(Action, Type)> {
        let (action, result) = match step.task.as_ref()? {
            Task::Value => self.check_value(step, env),
            Task::Assert(assertion) => self.check_assertion(assertion, step, env),
            Task::Approval(review) => self.check_approval(review, step, env),
            Task::Wait(wait) => self.check_wait(wait, step, env),
            Task::Sleep(sleep) => self.check_sleep(*sleep, step, env),
            Task::Skill(reference, mention) => {
                let call = self.skill_call(reference, mention, step, self.report);
                self.check_skill(call, step, env)?
            }
            Task::Prompt(prompt) => {
                let call = self.prompt_call(prompt, step);
                self.check_skill(call, step, env)?
            }
            Task::LanguageSkills => self.check_language_skills(step, env),
            Task::Call(name, mention) => self.check_call(name, mention, step, env)?,
            Task::Workflow(name, mention) => self.check_child(name, mention, step, env)?,
            Task::Route { among, max_risk } => self.check_route(among, *max_risk, step, env)?,
        };

        let env = with_previous(step, env, &result);
        self.check_scope(step, &action, &env);
        self.check_specialization(step, &env);

        for call in action.skills() {
            self.use_skill(call, step);
        }
        for grant in action.grants() {
            self.uses.capabilities.insert(grant.contract.name.clone());
        }
        Some((action, result))
    }

    fn check_value(&self, step: &WrittenStep, env: &TypeEnv<'_>) -> (Action, Type) {
        let env = with_previous(step, env, &Type::unknown());
        (Action::Value, self.check_edge(&step.input, None, &env))
    }

    fn check_assertion(
        &self,
        assertion: &Assertion,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> (Action, Type) {
        let result = Type::constant(true);
        let env = with_previous(step, env, &result);

        assertion.condition.type_of(&env, self.report);
        if let Some(message) = &assertion.message {
            message.type_of(&env.unless(&assertion.condition), self.report);
        }
        (Action::Assert(Box::new(assertion.clone())), result)
    }

    /// Proves that the step's input fits every version of its skill.
    fn check_skill(
        &self,
        call: Option<SkillCall>,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> Option<(Action, Type)> {
        let Some(call) = call else {
            self.check_orphaned_input(step, env);
            return None;
        };

        let result = call.output();
        let env = with_previous(step, env, &result);
        for version in call.versions() {
            let skill = &version.resolved.prepared.skill;
            let name = match step.task {
                Some(Task::Prompt(_)) => "a `prompt`".to_owned(),
                _ => format!("the input of `{skill}`"),
            };
            let reader = Reader::of_input(&skill.definition.input_schema, name);
            self.check_edge(&step.input, Some(reader), &env);
        }
        Some((Action::Skill(call), result))
    }

    fn check_call(
        &self,
        name: &str,
        mention: &Span,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> Option<(Action, Type)> {
        let Some(contract) = self.find_contract(name, mention, "this step calls", self.report)
        else {
            self.check_orphaned_input(step, env);
            return None;
        };

        if contract.uses_skill_files {
            let message = format!("`{name}` runs a skill's own scripts, so a step cannot call it");
            let help = "offer it to a skill with `capabilities`, or use a `command` binding";
            let error = Diagnostic::error(Code::InvalidValue, message, mention);
            self.report.add(error.help(help));
        }

        let result = contract.output();
        let env = with_previous(step, env, &result);
        self.check_arguments(&step.input, &contract, step, &env);

        let grant = self.grant_to_step(&contract, mention);
        Some((Action::Call(grant), result))
    }

    /// Looks for mistakes in the input of a step whose skill, capability or workflow is missing.
    pub(super) fn check_orphaned_input(&self, step: &WrittenStep, env: &TypeEnv<'_>) {
        let env = with_previous(step, env, &Type::invalid());
        self.check_edge(&step.input, None, &env);
    }

    /// Returns what policy says of a capability that the step itself names, and reports it if no
    /// call could be allowed.
    pub(super) fn grant_to_step(&self, contract: &Arc<Contract>, mention: &Span) -> Grant {
        let grant = Grant::new(contract, None, &self.chain, &self.context.policy);
        if let Some(refusal) = grant.refusal("this step", mention) {
            self.report.add(refusal);
        }
        grant
    }

    /// Looks up a capability. `usage` opens the message if there is none, as in "this step calls".
    pub(super) fn find_contract(
        &self,
        name: &str,
        mention: &Span,
        usage: &str,
        report: &Report,
    ) -> Option<Arc<Contract>> {
        if let Some(contract) = self.settings.capabilities.get(name) {
            return Some(Arc::clone(contract));
        }

        let message =
            format!("{usage} the capability `{name}`, which is not defined in `stipule.yaml`");
        let error = Diagnostic::error(Code::UnknownCapability, message, mention);
        report.add(error.suggest(name, self.settings.capabilities.keys()));

        match self.context.mode {
            Mode::Prove => None,
            Mode::Resume => Some(Arc::new(Contract::read_only(name, mention))),
        }
    }

    /// Proves that a call's `with` fits its capability, apart from what the step's scope fills in.
    pub(super) fn check_arguments(
        &self,
        with: &Formula,
        contract: &Contract,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) {
        contract.check_given_arguments(with, env, self.report);

        let pinned = pinned_arguments(&step.scope, &contract.name);
        let reader = Reader::of_capability(contract, Supplied::Properties(pinned));
        self.check_edge(with, reader, env);
    }

    /// Checks that the step uses each capability in its `scope`, and that the pins fit it.
    fn check_scope(&self, step: &WrittenStep, action: &Action, env: &TypeEnv<'_>) {
        for (name, (mention, pins)) in &step.scope {
            let grant = action.grants().find(|grant| grant.contract.name == *name);
            let reader = match grant {
                Some(grant) => Reader::of_capability(&grant.contract, Supplied::Everything),
                None => {
                    let message = format!("this step does not use `{name}`");
                    let used = action.grants().map(|grant| &grant.contract.name);
                    let error = Diagnostic::error(Code::UnknownCapability, message, mention);
                    self.report.add(error.suggest(name, used));
                    None
                }
            };
            self.check_edge(pins, reader, env);
        }
    }

    /// Says whether a step may write, before it has been checked. It reports nothing, since the
    /// step's mistakes are reported when it is checked.
    pub(super) fn may_write(&self, step: &WrittenStep) -> bool {
        let Some(task) = &step.task else {
            return false;
        };
        if step
            .capabilities
            .iter()
            .any(|(name, _)| self.is_write(name))
        {
            return true;
        }

        match task {
            Task::Value
            | Task::Assert(_)
            | Task::Approval(_)
            | Task::Wait(_)
            | Task::Sleep(_)
            | Task::LanguageSkills
            | Task::Prompt(_) => false,
            Task::Call(name, _) => self.is_write(name),
            Task::Route { max_risk, .. } => *max_risk > Risk::ReadOnly,
            Task::Workflow(..) => true,
            Task::Skill(reference, mention) => {
                let ignored = Report::default();
                let resolver = self.context.resolver;
                let Some(resolved) = resolver.skill(reference, mention, &ignored) else {
                    return false;
                };
                resolved.versions().any(|version| {
                    let mut required = version.prepared.metadata().required_capabilities.iter();
                    required.any(|name| self.is_write(name))
                })
            }
        }
    }

    fn is_write(&self, capability: &str) -> bool {
        let contract = self.settings.capabilities.get(capability);
        contract.is_some_and(|contract| contract.writes())
    }
}
