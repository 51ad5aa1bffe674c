//! Narrowing the types in an environment, once a condition is known to be true or false.

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;

use super::bounds::{Interval, Length};
use super::env::{MAX_IMPLICATIONS, StepStatus, TypeEnv, statuses, steps_read_by};
use super::narrow::{self, Narrowing};
use super::parts;
use crate::expression::Expression;
use crate::expression::filters::FilterId;
use crate::expression::tree::{Comparison, Expr, Kind, StepPart};

impl TypeEnv<'_> {
    /// Returns what is known where a step's `when` holds.
    pub(crate) fn when(&self, condition: &Expression) -> Self {
        self.if_true(&condition.for_checking().root)
    }

    /// Learns that a step has not failed.
    pub(crate) fn assume_not_failed(&mut self, step: &str) {
        let narrowing = |all: &Type| StepStatus::Failed.exclude(all);
        self.narrow_step(step, StepPart::Status, &narrowing);
    }

    pub(super) fn if_true(&self, condition: &Expr) -> Self {
        self.assuming(condition, true)
    }

    pub(super) fn if_false(&self, condition: &Expr) -> Self {
        self.assuming(condition, false)
    }

    pub(super) fn if_null(&self, expr: &Expr) -> Self {
        let mut env = self.clone();
        env.narrow(expr, &|all| narrow::by_kinds(all, Kinds::NULL));
        env
    }

    /// Returns what is known if every step that a node reads has succeeded.
    pub(super) fn if_steps_succeed(&self, expr: &Expr) -> Self {
        let mut env = self.clone();
        let narrowing = |all: &Type| StepStatus::Succeeded.only(all);
        for name in steps_read_by(expr) {
            env.narrow_step(name, StepPart::Status, &narrowing);
        }
        env
    }

    fn assuming(&self, condition: &Expr, holds: bool) -> Self {
        let mut env = self.clone();
        env.learn(condition, holds);
        env
    }

    /// Learns that a condition is true if `holds`, and else that it is false.
    pub(super) fn learn(&mut self, condition: &Expr, holds: bool) {
        self.conditions.insert(condition, holds);

        match &condition.kind {
            Kind::Not(inner) => self.learn(inner, !holds),
            Kind::And(operands) if holds => self.learn_of_all(operands, holds),
            Kind::Or(operands) if !holds => self.learn_of_all(operands, holds),
            Kind::And(operands) | Kind::Or(operands) => self.learn_of_any(operands, holds),
            Kind::Is(subject, tested) => {
                let kinds = if holds {
                    *tested
                } else {
                    Kinds::ANY.without(*tested)
                };
                self.narrow(subject, &|all| narrow::by_kinds(all, kinds));
            }
            // If a longer chain is false, it is not known which of its comparisons is.
            Kind::Compare(first, rest) if holds || rest.len() == 1 => {
                let mut left = &**first;
                for (written, right) in rest {
                    let comparison = if holds { *written } else { written.opposite() };
                    self.learn_comparison(left, comparison, right);
                    left = right;
                }
            }
            _ => self.narrow(condition, &|all| narrow::by_truth(all, holds)),
        }
    }

    fn learn_of_all(&mut self, conditions: &[Expr], holds: bool) {
        for condition in conditions {
            self.learn(condition, holds);
        }
    }

    /// Learns what follows whichever of these conditions is the one that is `holds`.
    fn learn_of_any(&mut self, conditions: &[Expr], holds: bool) {
        let cases: Vec<Self> = conditions
            .iter()
            .map(|condition| self.assuming(condition, holds))
            .collect();

        for (index, (_, value_type)) in self.variables.iter_mut().enumerate() {
            let in_each_case = cases.iter().map(|case| {
                let (_, narrowed) = &case.variables[index];
                narrowed.clone()
            });
            *value_type = Type::union(in_each_case);
        }

        // A step stays as it was unless every case narrows it.
        let Some(first_case) = cases.first() else {
            return;
        };
        for name in first_case.narrowed_steps.keys() {
            let in_each_case: Option<Vec<Type>> = cases
                .iter()
                .map(|case| case.narrowed_steps.get(name).cloned())
                .collect();
            if let Some(endings) = in_each_case {
                self.narrowed_steps
                    .insert(name.clone(), Type::union(endings));
            }
        }
    }

    /// Learns that a comparison holds. That says something only if just one side is a constant.
    fn learn_comparison(&mut self, left: &Expr, comparison: Comparison, right: &Expr) {
        match (left.to_constant(), right.to_constant()) {
            (None, Some(value)) => {
                self.narrow(left, &|all| narrow::by_comparison(all, comparison, &value));
            }
            (Some(value), None) => {
                if let Some(flipped) = comparison.flipped() {
                    self.narrow(right, &|all| narrow::by_comparison(all, flipped, &value));
                } else if let (Comparison::In, Value::String(key)) = (comparison, &value) {
                    self.narrow(right, &|all| narrow::by_key(all, key));
                }
            }
            _ => {}
        }
    }

    /// Narrows the name or the step that a node reads from, so that the node has only the values
    /// that `narrowing` leaves.
    fn narrow(&mut self, expr: &Expr, narrowing: Narrowing<'_>) {
        match &expr.kind {
            Kind::Name(name) => {
                let variable = self.variables.iter_mut().rfind(|(known, _)| known == name);
                if let Some((_, value_type)) = variable {
                    *value_type = narrowing(value_type);
                }
            }
            Kind::Step(name, part) => self.narrow_step(name, *part, narrowing),
            Kind::Index(subject, key) => match &key.kind {
                Kind::Literal(Value::String(name)) => {
                    self.narrow(subject, &|all| narrow::by_field(all, name, narrowing));
                }
                // An item that is not null shows that its list is not empty.
                Kind::Literal(Value::Number(_)) if rules_out(narrowing, Value::Null) => {
                    self.narrow(subject, &narrow::to_true);
                }
                _ => {}
            },
            Kind::Default(value, fallback) => {
                if let Some(fallback) = fallback.to_constant()
                    && rules_out(narrowing, fallback)
                {
                    self.narrow(value, &|all| narrowing(&narrow::without_null(all)));
                }
            }
            Kind::Filter(filter, subject, _) if filter.id == FilterId::Length => {
                let length = lengths_left_by(narrowing);
                self.narrow(subject, &|all| narrow::by_length(all, length));
            }
            _ => {}
        }
    }

    fn narrow_step(&mut self, name: &str, part: StepPart, narrowing: Narrowing<'_>) {
        let Some(endings) = self.step(name) else {
            return;
        };
        let endings = narrow::by_field(&endings, part.name(), narrowing);
        let statuses = statuses(&endings);
        self.narrowed_steps.insert(name.to_owned(), endings);

        if let Some(status) = parts::only_constant(&statuses)
            && status != StepStatus::Failed.name()
        {
            let has_run = status == StepStatus::Succeeded.name();
            self.learn_from_run(name, has_run);
        }
    }

    /// That a step ran, or did not, also tells whether its `when` held.
    fn learn_from_run(&mut self, name: &str, has_run: bool) {
        let Some(step) = self.steps.and_then(|steps| steps.get(name)) else {
            return;
        };
        let Some(when) = step.condition() else {
            return;
        };

        let may_have_been_held_back = !has_run && !self.are_open(&step.gates);
        let is_too_deep = self.implications >= MAX_IMPLICATIONS;
        if may_have_been_held_back || is_too_deep || self.truth_of(when).is_some() {
            return;
        }

        self.implications += 1;
        self.learn(when, has_run);
        self.implications -= 1;
    }
}

fn rules_out(narrowing: Narrowing<'_>, value: Value) -> bool {
    narrowing(&Type::constant(value)).is_never()
}

/// Returns the lengths that are still possible, where `narrowing` applies to a length.
fn lengths_left_by(narrowing: Narrowing<'_>) -> Length {
    let all_lengths = Interval::NON_NEGATIVE.integers();
    let Interval { low, high } = Interval::of(&narrowing(&all_lengths));
    let is_possible = |length: usize| !rules_out(narrowing, length.into());

    // An interval does not say whether its ends are included, so each end is tried.
    let lowest = low as usize;
    let mut ends = [lowest, lowest.saturating_add(1)].into_iter();
    let mut length = Length::at_least(ends.find(|&end| is_possible(end)).unwrap_or(0));

    if high.is_finite() {
        let highest = high as usize;
        let is_excluded = highest > 0 && !is_possible(highest);
        length.max = Some(if is_excluded { highest - 1 } else { highest });
    }
    length
}
