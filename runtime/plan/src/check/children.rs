//! Checking a step that runs a child workflow.

use std::sync::Arc;

use stipule_contracts::types::Type;
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Span};

use super::checker::{Checker, with_previous};
use super::context::ChildKey;
use super::edge::Reader;
use crate::expression::TypeEnv;
use crate::workflow::WrittenStep;
use crate::{Action, Plan, Workflow};

const MAX_NESTED_WORKFLOWS: usize = 32;
const MAX_STEPS: usize = 1_000_000;

impl Checker<'_> {
    pub(super) fn check_child(
        &mut self,
        name: &str,
        mention: &Span,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> Option<(Action, Type)> {
        let Some(child) = self.use_child(name, mention) else {
            self.check_orphaned_input(step, env);
            return None;
        };

        if let Some(concurrency) = &child.concurrency {
            let message = format!(
                "`{name}` has a `concurrency`, which cannot hold for a child workflow, since that \
                 is a part of its caller's run"
            );
            let help = "move `concurrency` to the workflow that is started as a run";
            let error = Diagnostic::error(Code::InvalidValue, message, mention);
            let error = error.related(&concurrency.span, "it is declared here");
            self.report.add(error.help(help));
        }

        let result = child.result.clone();
        let reader = child
            .input_schema
            .as_ref()
            .map(|schema| Reader::of_input(schema, format!("the input of the workflow `{name}`")));
        self.check_edge(&step.input, reader, &with_previous(step, env, &result));
        Some((Action::Workflow(child), result))
    }

    /// Returns the plan of a child workflow, and counts what it uses as used by this one.
    fn use_child(&mut self, name: &str, mention: &Span) -> Option<Arc<Plan>> {
        let child = self.cached_child(name, mention)?;

        self.uses.include(&child.uses);
        let workflows = &mut self.uses.workflows;
        workflows.insert(name.to_owned(), Arc::clone(&child));
        self.step_models.extend(child.uses.models.iter().cloned());

        if self.uses.steps > MAX_STEPS {
            let message =
                format!("this workflow and its child workflows have more than {MAX_STEPS} steps");
            let error = Diagnostic::error(Code::Limit, message, mention);
            self.report.add(error);
            return None;
        }
        Some(child)
    }

    fn cached_child(&self, name: &str, mention: &Span) -> Option<Arc<Plan>> {
        let rules = self.settings.policy.iter();
        let key = ChildKey {
            name: name.to_owned(),
            rules_matching_callers: rules.map(|rule| rule.names_any_of(&self.chain)).collect(),
            follows_language: self.follows_language,
        };

        let cache = &self.context.children;
        if let Some(cached) = cache.borrow().get(&key) {
            return cached.clone();
        }

        let child = self.plan_child(name, mention);
        cache.borrow_mut().insert(key, child.clone());
        child
    }

    fn plan_child(&self, name: &str, mention: &Span) -> Option<Arc<Plan>> {
        let child = self.context.resolver.workflow(name, mention, self.report)?;
        let nesting = self.validate_nesting(&child, name, mention);
        self.report.keep(nesting)?;

        let mut chain = self.chain.clone();
        chain.push(child.name.clone());
        let checker = Checker::new(self.context, &child, chain, self.follows_language);
        checker.plan().map(Arc::new)
    }

    /// Refuses a child that is one of its own callers, or that is nested too deeply.
    fn validate_nesting(&self, child: &Workflow, name: &str, mention: &Span) -> Read<()> {
        if let Some(first) = self.chain.iter().position(|caller| *caller == child.name) {
            let callers = self.chain[first..].join(" → ");
            let message = format!("a workflow cannot run itself: {callers} → {name}");
            return Err(Diagnostic::error(Code::Cycle, message, mention));
        }
        if self.chain.len() >= MAX_NESTED_WORKFLOWS {
            let message = format!("workflows are nested deeper than {MAX_NESTED_WORKFLOWS} levels");
            return Err(Diagnostic::error(Code::Limit, message, mention));
        }
        Ok(())
    }
}
