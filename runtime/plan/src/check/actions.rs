//! Checking what each kind of step does.

use std::sync::Arc;

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Report, Risk, Span};

use super::{Checker, Mode};
use crate::expression::{Formula, Names};
use crate::policy::{Contract, Grant};
use crate::workflow::{Task, WrittenStep, pinned_arguments};
use crate::{Action, Plan, Resolved, SkillCall};

const MOST_NESTED_WORKFLOWS: usize = 32;
const MOST_STEPS: usize = 1_000_000;

/// Under `repeat`, a step sees its own last result.
pub(super) fn with_previous<'n>(step: &WrittenStep, names: &Names<'n>, result: &Type) -> Names<'n> {
    if step.options.repeat.is_some() {
        names.with("previous", result.clone().or(Type::null()))
    } else {
        names.clone()
    }
}

impl Checker<'_> {
    /// What a step does, and the type of its result.
    pub(super) fn action(
        &mut self,
        step: &WrittenStep,
        names: &Names<'_>,
    ) -> Option<(Action, Type)> {
        let names_given =
            |result: Option<&Type>| with_previous(step, names, result.unwrap_or(&Type::invalid()));
        let (action, result) = match step.task.as_ref()? {
            Task::Value => (
                Some(Action::Value),
                Some(self.edge(&step.input, None, &[], &names_given(Some(&Type::unknown())))),
            ),
            Task::Approval(approval) => {
                let text = Type::scalar(Kinds::STRING);
                let result = Type::record([("by", text.clone()), ("note", text.or(Type::null()))]);
                self.edge(&step.input, None, &[], &names_given(Some(&result)));
                (Some(Action::Approval(approval.clone())), Some(result))
            }
            Task::Skill(reference, mention) => self.skill(
                self.skill_call(reference, mention, step, self.report),
                step,
                names,
            ),
            Task::Prompt(prompt) => self.skill(self.prompt(prompt, step), step, names),
            Task::LanguageSkills => Some(self.language_skills(step, names)).unzip(),
            Task::Call(name, mention) => {
                let contract = self.contract(name, mention, "this step calls", self.report);
                let result = contract.as_ref().map(|contract| contract.output());
                self.arguments(
                    &step.input,
                    contract.as_deref(),
                    step,
                    &names_given(result.as_ref()),
                );
                let grant = contract
                    .map(|contract| Grant::new(&contract, None, &self.chain, &self.around.policy));
                grant
                    .iter()
                    .filter_map(|grant| grant.refusal("this step", mention))
                    .for_each(|refusal| self.report.add(refusal));
                (grant.map(Action::Call), result)
            }
            Task::Workflow(name, mention) => {
                let child = self.child(name, mention);
                let reader = child.as_ref().and_then(|child| {
                    Some((
                        child.input_schema.as_ref()?,
                        format!("the input of the workflow `{name}`"),
                    ))
                });
                let result = child.as_ref().map(|child| child.result.clone());
                self.input_edge(&step.input, reader, &[], &names_given(result.as_ref()));
                (child.map(Action::Workflow), result)
            }
            Task::Route { among, max_risk } => {
                let (route, result) = self
                    .route(among, *max_risk, step, &names_given(Some(&Type::unknown())))
                    .unzip();
                (route.map(Action::Route), result)
            }
        };
        let (action, result) = action.zip(result)?;
        self.scope(step, &action, &names_given(Some(&result)));
        self.check_specialization(step, &names_given(Some(&result)));
        action
            .skills()
            .iter()
            .for_each(|call| self.adopt(call, step));
        self.uses
            .capabilities
            .extend(action.grants().map(|grant| grant.contract.name.clone()));
        Some((action, result))
    }

    /// Says whether a step may write, before it has been checked. Its mistakes are reported when it
    /// is.
    pub(super) fn may_write(&self, step: &WrittenStep) -> bool {
        let writes = |name: &String| {
            self.settings
                .capabilities
                .get(name)
                .is_some_and(|contract| contract.writes())
        };
        match &step.task {
            None | Some(Task::Value | Task::Approval(_) | Task::LanguageSkills) => false,
            Some(Task::Call(name, _)) => writes(name),
            Some(Task::Prompt(prompt)) => prompt.capabilities.iter().any(|(name, _)| writes(name)),
            Some(Task::Route { max_risk, .. }) => *max_risk > Risk::ReadOnly,
            Some(Task::Workflow(..)) => true,
            Some(Task::Skill(reference, mention)) => {
                let resolved = self
                    .around
                    .library
                    .skill(reference, mention, &Report::default());
                let mut versions = resolved.iter().flat_map(Resolved::versions);
                versions.any(|version| {
                    version
                        .prepared
                        .skill
                        .definition
                        .terms
                        .required_capabilities
                        .iter()
                        .any(writes)
                })
            }
        }
    }

    fn skill(
        &self,
        call: Option<SkillCall>,
        step: &WrittenStep,
        names: &Names<'_>,
    ) -> (Option<Action>, Option<Type>) {
        let is_prompt = matches!(step.task, Some(Task::Prompt(_)));
        let name = |skill| {
            if is_prompt {
                "a `prompt`".to_owned()
            } else {
                format!("the input of `{skill}`")
            }
        };
        let result = call.as_ref().map(SkillCall::output);
        let names = with_previous(step, names, result.as_ref().unwrap_or(&Type::invalid()));
        let skills = call
            .iter()
            .flat_map(SkillCall::versions)
            .map(|call| &call.resolved.prepared.skill);
        let mut readers = skills.map(|skill| (&skill.definition.input_schema, name(skill)));
        self.input_edge(&step.input, readers.next(), &[], &names);
        for reader in readers {
            self.input_edge(&step.input, Some(reader), &[], &names);
        }
        (call.map(Action::Skill), result)
    }

    pub(super) fn contract(
        &self,
        name: &str,
        mention: &Span,
        user: &str,
        report: &Report,
    ) -> Option<Arc<Contract>> {
        let unknown = || {
            let message =
                format!("{user} the capability `{name}`, which `stipule.yaml` does not bind");
            Diagnostic::error(Code::UnknownCapability, message, mention)
                .suggest(name, self.settings.capabilities.keys())
        };
        let contract = report.keep(
            self.settings
                .capabilities
                .get(name)
                .cloned()
                .ok_or_else(unknown),
        );
        if contract.is_none() && self.around.mode == Mode::Resume {
            return Some(Arc::new(Contract::bare(name, mention)));
        }
        contract
    }

    /// Holds a call's `with` to its capability's input, less what the step's scope fills in.
    pub(super) fn arguments(
        &self,
        with: &Formula,
        contract: Option<&Contract>,
        step: &WrittenStep,
        names: &Names<'_>,
    ) {
        if let Some(contract) = contract {
            contract.check_given_arguments(with, names, self.report);
        }

        let reader = contract.and_then(|it| {
            Some((
                it.input_schema.as_ref()?,
                format!("the input of `{}`", it.name),
            ))
        });
        self.input_edge(
            with,
            reader,
            &contract
                .map(|it| pinned_arguments(&step.scope, &it.name))
                .unwrap_or_default(),
            names,
        );
    }

    fn scope(&self, step: &WrittenStep, action: &Action, names: &Names<'_>) {
        for (name, (mention, pins)) in &step.scope {
            let contract = action
                .grants()
                .map(|grant| &grant.contract)
                .find(|contract| contract.name == *name);
            if contract.is_none() {
                let unused = Diagnostic::error(
                    Code::UnknownCapability,
                    format!("this step does not use `{name}`"),
                    mention,
                );
                self.report
                    .add(unused.suggest(name, action.grants().map(|grant| &grant.contract.name)));
            }
            let reader = contract
                .and_then(|it| Some((it.input_schema.as_ref()?, format!("the input of `{name}`"))));
            self.input_edge(pins, reader, &[super::edge::EVERYTHING], names);
        }
    }

    fn child(&mut self, name: &str, mention: &Span) -> Option<Arc<Plan>> {
        let in_play = |rule: &Arc<crate::policy::Rule>| {
            rule.workflows
                .iter()
                .flatten()
                .any(|pattern| self.chain.iter().any(|caller| pattern.matches(caller)))
        };
        let key = (
            name.to_owned(),
            self.settings.policy.iter().map(in_play).collect(),
            self.follows_language,
        );
        let known = self.around.children.borrow().get(&key).cloned();
        let child = known.unwrap_or_else(|| {
            let child = self.plan_child(name, mention);
            self.around.children.borrow_mut().insert(key, child.clone());
            child
        })?;
        self.uses.include(&child.uses);
        self.uses
            .workflows
            .insert(name.to_owned(), Arc::clone(&child));
        self.models.extend(child.uses.models.iter().cloned());
        if self.uses.steps > MOST_STEPS {
            self.report.add(Diagnostic::error(
                Code::Limit,
                format!("with its child workflows, this has more than {MOST_STEPS} steps"),
                mention,
            ));
            return None;
        }
        Some(child)
    }

    fn plan_child(&self, name: &str, mention: &Span) -> Option<Arc<Plan>> {
        let workflow = self.around.library.workflow(name, mention, self.report)?;
        let refusal = match self
            .chain
            .iter()
            .position(|caller| *caller == workflow.name)
        {
            Some(first) => Diagnostic::error(
                Code::Cycle,
                format!(
                    "a workflow cannot run itself: {} → {name}",
                    self.chain[first..].join(" → ")
                ),
                mention,
            ),
            None if self.chain.len() >= MOST_NESTED_WORKFLOWS => Diagnostic::error(
                Code::Limit,
                format!("workflows are nested deeper than {MOST_NESTED_WORKFLOWS} levels"),
                mention,
            ),
            None => {
                return self
                    .around
                    .plan(&workflow, &self.chain, self.follows_language)
                    .map(Arc::new);
            }
        };
        self.report.add(refusal);
        None
    }
}
