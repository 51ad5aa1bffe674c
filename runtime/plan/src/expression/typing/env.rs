//! What is known at one point of an expression: the types of names and steps, and which conditions
//! hold. `learn` adds to that knowledge.

use std::collections::HashMap;

use stipule_contracts::types::Type;

use super::condition::{KnownConditions, membership};
use super::{narrow, parts};
use crate::expression::Expression;
use crate::expression::tree::{Comparison, ELEMENT, Expr, Kind, StepPart};

/// How many steps back the fact that a step ran is followed to the conditions that it implies.
pub(super) const MAX_IMPLICATIONS: usize = 8;

/// How each step that has been checked can end, by its name.
pub(crate) type StepTypes<'a> = HashMap<String, StepType<'a>>;

/// How a step can end.
pub(crate) struct StepType<'a> {
    /// A union of `{status, output, error, errors}`, tagged by `status`.
    pub endings: Type,
    pub when: Option<&'a Expression>,
    /// The names of the approvals whose failure also skips it.
    pub gates: Vec<String>,
}

/// A value of `steps.NAME.status`.
#[derive(Clone, Copy)]
pub(crate) enum StepStatus {
    Succeeded,
    Failed,
    Skipped,
}

/// The environment in which an expression is typed.
#[derive(Clone, Default)]
pub(crate) struct TypeEnv<'a> {
    /// The names and their types. Later ones hide earlier ones.
    pub(super) variables: Vec<(String, Type)>,
    /// This is `None` outside a workflow.
    pub(super) steps: Option<&'a StepTypes<'a>>,
    /// The endings that are left of the steps about which something has been learned.
    pub(super) narrowed_steps: HashMap<String, Type>,
    pub(super) conditions: KnownConditions,
    /// How many steps back the fact that is being learned has been followed.
    pub(super) implications: usize,
}

impl StepStatus {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }

    /// Narrows the type of a status to this one.
    pub(super) fn only(self, statuses: &Type) -> Type {
        narrow::by_comparison(statuses, Comparison::Equal, &self.name().into())
    }

    /// Narrows the type of a status to the others.
    pub(super) fn exclude(self, statuses: &Type) -> Type {
        narrow::by_comparison(statuses, Comparison::NotEqual, &self.name().into())
    }

    fn endings_with(self, endings: &Type) -> Type {
        narrow::by_field(endings, StepPart::Status.name(), &|all| self.only(all))
    }

    fn endings_without(self, endings: &Type) -> Type {
        narrow::by_field(endings, StepPart::Status.name(), &|all| self.exclude(all))
    }
}

impl StepType<'_> {
    /// Returns its `when`, as the checker sees it.
    pub(super) fn condition(&self) -> Option<&Expr> {
        self.when.map(|when| &when.for_checking().root)
    }
}

impl<'a> TypeEnv<'a> {
    /// Returns the environment of a workflow in which these steps can be read.
    pub(crate) fn of_steps(steps: &'a StepTypes<'a>) -> Self {
        Self {
            steps: Some(steps),
            ..Self::default()
        }
    }

    /// Returns it with one more name.
    pub(crate) fn with(&self, name: &str, value_type: Type) -> Self {
        let mut env = self.clone();
        // What was known of an earlier value of that name is not known of this one.
        env.conditions.forget(name);
        env.variables.push((name.to_owned(), value_type));
        env
    }

    /// Learns that a condition holds.
    pub(crate) fn assume(&mut self, condition: &Expression) {
        self.learn(&condition.for_checking().root, true);
    }

    /// Returns what is known where a condition does not hold.
    pub(crate) fn unless(&self, condition: &Expression) -> Self {
        self.if_false(&condition.for_checking().root)
    }

    /// Says whether a step is known to have succeeded.
    pub(crate) fn has_succeeded(&self, step: &str) -> bool {
        self.step(step)
            .is_some_and(|endings| StepStatus::Succeeded.endings_without(&endings).is_never())
    }

    /// Says whether a step may have succeeded.
    pub(crate) fn may_have_succeeded(&self, step: &str) -> bool {
        self.step(step)
            .is_some_and(|endings| !StepStatus::Succeeded.endings_with(&endings).is_never())
    }

    pub(super) fn get(&self, name: &str) -> Option<Type> {
        let (_, value_type) = self.variables.iter().rfind(|(known, _)| known == name)?;
        Some(value_type.clone())
    }

    /// Returns the names that a user is likely to mean here.
    pub(super) fn visible_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.variables.iter().map(|(name, _)| &**name).collect();
        names.retain(|name| *name != ELEMENT);
        if self.steps.is_some() {
            // These names also reveal a placeholder, and `{run}` is ordinary text in a workflow.
            names.retain(|name| *name != "run");
            names.push("steps");
        }
        names
    }

    /// Returns how a step can have ended, or `None` outside a workflow.
    pub(super) fn step(&self, name: &str) -> Option<Type> {
        let Some(step) = self.steps?.get(name) else {
            // An unknown step, or one in a cycle, has been reported already.
            return Some(Type::invalid());
        };
        let endings = self.narrowed_steps.get(name).unwrap_or(&step.endings);

        let when_holds = match step.condition() {
            Some(when) => self.truth_of(when).or_else(|| self.deduce(when)),
            None if step.gates.is_empty() => return Some(endings.clone()),
            None => Some(true),
        };
        if when_holds == Some(false) {
            return Some(StepStatus::Skipped.endings_with(endings));
        }
        if when_holds == Some(true) && self.are_open(&step.gates) {
            return Some(StepStatus::Skipped.endings_without(endings));
        }
        Some(endings.clone())
    }

    /// Says whether none of these approvals can have failed.
    pub(super) fn are_open(&self, gates: &[String]) -> bool {
        gates
            .iter()
            .filter_map(|gate| self.known_endings(gate))
            .all(|endings| StepStatus::Failed.endings_with(endings).is_never())
    }

    /// Returns a step's endings as they have been narrowed, without looking at its `when`.
    fn known_endings(&self, name: &str) -> Option<&Type> {
        if let Some(narrowed) = self.narrowed_steps.get(name) {
            return Some(narrowed);
        }
        Some(&self.steps?.get(name)?.endings)
    }

    /// Returns the statuses that a step can have, whatever has been learned.
    pub(super) fn all_statuses(&self, name: &str) -> Option<Type> {
        Some(statuses(&self.steps?.get(name)?.endings))
    }

    /// Returns the first step that a node reads although it may not have succeeded.
    pub(super) fn step_that_may_not_succeed<'e>(&self, expr: &'e Expr) -> Option<&'e str> {
        let succeeded = StepStatus::Succeeded.name();
        for name in steps_read_by(expr) {
            if let Some(endings) = self.step(name)
                && let Some(possible) = statuses(&endings).constants()
                && possible.iter().any(|status| *status != succeeded)
            {
                return Some(name);
            }
        }
        None
    }

    /// Says whether `key in container` is known to hold.
    pub(super) fn has_key(&self, container: &Expr, key: &Expr) -> bool {
        !self.conditions.is_empty() && self.truth_of(&membership(key, container)) == Some(true)
    }

    /// Returns what a condition must be, going by those that are known.
    pub(super) fn truth_of(&self, condition: &Expr) -> Option<bool> {
        self.conditions.truth_of(condition)
    }

    /// Returns what a condition must be because the opposite would leave some name without a value.
    fn deduce(&self, condition: &Expr) -> Option<bool> {
        let knows_nothing = self.conditions.is_empty() && self.narrowed_steps.is_empty();
        if knows_nothing || self.implications >= MAX_IMPLICATIONS {
            return None;
        }

        for holds in [true, false] {
            let mut opposite = self.clone();
            // The trial must not start deductions of its own.
            opposite.implications = MAX_IMPLICATIONS;
            opposite.learn(condition, !holds);
            if opposite.is_impossible() {
                return Some(holds);
            }
        }
        None
    }

    fn is_impossible(&self) -> bool {
        let variables = self.variables.iter().map(|(_, value_type)| value_type);
        let steps = self.narrowed_steps.values();
        variables.chain(steps).any(Type::is_never)
    }
}

/// Returns the type of the `status` of these endings.
pub(super) fn statuses(endings: &Type) -> Type {
    parts::field(endings, StepPart::Status.name())
}

pub(super) fn steps_read_by(expr: &Expr) -> Vec<&str> {
    let mut names = Vec::new();
    expr.visit(&mut |node| {
        if let Kind::Step(name, _) = &node.kind {
            names.push(name.as_str());
        }
    });
    names
}
