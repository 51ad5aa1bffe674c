//! What is known at one point of an expression: the types of names, and which conditions hold.

use std::collections::HashMap;

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Type, Variant};

use super::{access, narrow, operators};
use crate::expression::Expression;
use crate::expression::tree::{Comparison, ELEMENT, Expr, Kind};

/// How many steps back a step's running is followed to the conditions that it implies.
const MOST_IMPLICATIONS: usize = 8;

/// How a step can end.
pub(crate) struct StepType<'a> {
    /// A union of `{status, output, error}`, tagged by `status`.
    pub endings: Type,
    pub when: Option<&'a Expression>,
    /// The approvals whose failure also skips it.
    pub gates: Vec<&'a str>,
}

#[derive(Clone, Default)]
pub(crate) struct Names<'a> {
    /// Later ones hide earlier ones.
    pub(super) values: Vec<(String, Type)>,
    steps: Option<&'a HashMap<&'a str, StepType<'a>>>,
    narrowed_steps: HashMap<String, Type>,
    /// Conditions, by their structure, with what they are known to be.
    conditions: HashMap<String, bool>,
    implications: usize,
}

type Keep<'k> = &'k dyn Fn(&Type) -> Type;

impl<'a> Names<'a> {
    pub(crate) fn of_steps(steps: &'a HashMap<&'a str, StepType<'a>>) -> Self {
        Self {
            steps: Some(steps),
            ..Self::default()
        }
    }

    pub(crate) fn with(&self, name: &str, of: Type) -> Self {
        let mut names = self.clone();
        // What was known of an earlier value of that name is not known of this one.
        names
            .conditions
            .retain(|structure, _| !structure.contains(&format!("{name}(")));
        names.values.push((name.to_owned(), of));
        names
    }

    /// What is known where `condition` holds.
    pub(crate) fn when(&self, condition: &Expression) -> Self {
        self.given(&condition.for_checking().root, true)
    }

    pub(super) fn get(&self, name: &str) -> Option<Type> {
        self.values
            .iter()
            .rfind(|(known, _)| known == name)
            .map(|(_, of)| of.clone())
    }

    pub(super) fn visible(&self) -> Vec<&str> {
        self.values
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| *name != ELEMENT)
            .chain(self.steps.map(|_| "steps"))
            .collect()
    }

    /// How a step can have ended. Gives nothing where there are no steps.
    pub(super) fn step(&self, name: &str) -> Option<Type> {
        // An unknown step, or one in a cycle, has been reported already.
        let Some(step) = self.steps?.get(name) else {
            return Some(Type::invalid());
        };
        let endings = self.narrowed_steps.get(name).unwrap_or(&step.endings);
        Some(
            match (
                step.when.map_or(Some(true), |when| {
                    self.truth(&when.for_checking().root)
                        .or_else(|| self.deduce(&when.for_checking().root))
                }),
                self.are_open(&step.gates),
            ) {
                _ if step.when.is_none() && step.gates.is_empty() => endings.clone(),
                (Some(ran @ false), _) | (Some(ran @ true), true) => {
                    narrow::field(endings, "status", &status_is("skipped", !ran))
                }
                _ => endings.clone(),
            },
        )
    }

    /// Whether none of these approvals can have failed.
    fn are_open(&self, gates: &[&str]) -> bool {
        let endings = |gate: &str| {
            self.narrowed_steps
                .get(gate)
                .or_else(|| Some(&self.steps?.get(gate)?.endings))
        };
        gates
            .iter()
            .filter_map(|gate| endings(gate))
            .all(|it| narrow::field(it, "status", &status_is("failed", true)).is_never())
    }

    pub(crate) fn not_failed(mut self, step: &str) -> Self {
        self.refine_step(step, "status", &status_is("failed", false));
        self
    }

    pub(crate) fn has_succeeded(&self, step: &str) -> bool {
        self.step(step).is_some_and(|endings| {
            narrow::field(&endings, "status", &status_is("succeeded", false)).is_never()
        })
    }

    /// The statuses that a step can have whatever is known.
    pub(super) fn statuses(&self, name: &str) -> Option<Type> {
        Some(access::field(&self.steps?.get(name)?.endings, "status"))
    }

    /// A step that `expr` reads although it may not have succeeded.
    pub(super) fn unfinished_step<'e>(&self, expr: &'e Expr) -> Option<&'e str> {
        let may_not_succeed = |step: Type| {
            access::field(&step, "status")
                .constants()
                .is_some_and(|all| all.iter().any(|status| *status != "succeeded"))
        };
        steps_in(expr)
            .into_iter()
            .find(|name| self.step(name).is_some_and(may_not_succeed))
    }

    pub(super) fn if_all_succeed(&self, expr: &Expr) -> Self {
        let mut names = self.clone();
        for name in steps_in(expr) {
            names.refine_step(name, "status", &status_is("succeeded", true));
        }
        names
    }

    pub(super) fn given(&self, condition: &Expr, holds: bool) -> Self {
        let mut names = self.clone();
        names.learn(condition, holds);
        names
    }

    pub(super) fn given_null(&self, expr: &Expr) -> Self {
        let mut names = self.clone();
        names.refine(expr, &|of| narrow::of_kinds(of, Kinds::NULL));
        names
    }

    fn learn(&mut self, condition: &Expr, holds: bool) {
        let (structure, is_positive) = structure(condition);
        self.conditions.insert(structure, holds == is_positive);
        match (&condition.kind, holds) {
            (Kind::Not(inner), _) => self.learn(inner, !holds),
            (Kind::And(all), true) | (Kind::Or(all), false) => {
                all.iter().for_each(|each| self.learn(each, holds))
            }
            (Kind::And(any) | Kind::Or(any), _) => self.join(
                &any.iter()
                    .map(|one| self.given(one, holds))
                    .collect::<Vec<_>>(),
            ),
            (Kind::Is(subject, kinds), _) => self.refine(subject, &|of| {
                narrow::of_kinds(
                    of,
                    if holds {
                        *kinds
                    } else {
                        Kinds::ANY.without(*kinds)
                    },
                )
            }),
            (Kind::Compare(first, rest), _) if holds || rest.len() == 1 => {
                let lefts = [&**first]
                    .into_iter()
                    .chain(rest.iter().map(|(_, right)| right));
                lefts.zip(rest).for_each(|(left, (how, right))| {
                    self.learn_comparison(left, *how, right, holds)
                });
            }
            _ => self.refine(condition, &|of| narrow::by_truth(of, holds)),
        }
    }

    fn learn_comparison(&mut self, left: &Expr, how: Comparison, right: &Expr, holds: bool) {
        match (constant(left), constant(right), how.flipped()) {
            (None, Some(value), _) => {
                self.refine(left, &|of| narrow::by_comparison(of, how, &value, holds))
            }
            (Some(value), None, Some(flipped)) => self.refine(right, &|of| {
                narrow::by_comparison(of, flipped, &value, holds)
            }),
            (Some(Value::String(key)), None, None) if holds == (how == Comparison::In) => {
                self.refine(right, &|of| narrow::having(of, &key))
            }
            _ => {}
        }
    }

    /// Keeps what is known whichever of `cases` is so.
    fn join(&mut self, cases: &[Self]) {
        for (index, (_, of)) in self.values.iter_mut().enumerate() {
            *of = Type::union(cases.iter().map(|case| case.values[index].1.clone()));
        }
        for name in cases
            .first()
            .into_iter()
            .flat_map(|case| case.narrowed_steps.keys())
        {
            let in_each = cases
                .iter()
                .map(|case| case.narrowed_steps.get(name).cloned())
                .collect::<Option<Vec<_>>>();
            self.narrowed_steps
                .extend(in_each.map(|types| (name.clone(), Type::union(types))));
        }
    }

    /// Narrows the name that `expr` reads from, so that `expr` has only the values that `keep`
    /// leaves.
    fn refine(&mut self, expr: &Expr, keep: Keep<'_>) {
        let rules_out = |value: &Value| keep(&Type::constant(value.clone())).is_never();
        match &expr.kind {
            Kind::Name(name) => self
                .values
                .iter_mut()
                .rfind(|(known, _)| known == name)
                .into_iter()
                .for_each(|(_, of)| *of = keep(of)),
            Kind::Step(name, part) => self.refine_step(name, part.name(), keep),
            Kind::Index(subject, key) => match &key.kind {
                Kind::Literal(Value::String(key)) => {
                    self.refine(subject, &|of| narrow::field(of, key, keep))
                }
                Kind::Literal(Value::Number(_)) if rules_out(&Value::Null) => {
                    self.refine(subject, &|of| narrow::by_truth(of, true))
                }
                _ => {}
            },
            Kind::Default(value, fallback)
                if constant(fallback).is_some_and(|fallback| rules_out(&fallback)) =>
            {
                self.refine(value, &|of| {
                    keep(&narrow::of_kinds(of, Kinds::ANY.without(Kinds::NULL)))
                });
            }
            Kind::Filter(filter, subject, _) if matches!(filter.name, "length" | "count") => {
                let (shortest, longest) =
                    operators::interval(&keep(&operators::number(true, (0.0, f64::INFINITY))));
                let admitted = |length: &usize| !rules_out(&(*length).into());
                let shortest = (shortest as usize..).take(2).find(admitted).unwrap_or(0);
                let longest = longest.is_finite().then(|| {
                    longest as usize - usize::from(longest >= 1.0 && !admitted(&(longest as usize)))
                });
                self.refine(subject, &|of| narrow::by_length(of, (shortest, longest)));
            }
            _ => {}
        }
    }

    /// That a step ran, or did not, also tells whether its `when` held.
    fn refine_step(&mut self, name: &str, part: &str, keep: Keep<'_>) {
        let Some(endings) = self
            .step(name)
            .map(|endings| narrow::field(&endings, part, keep))
        else {
            return;
        };
        let statuses = access::field(&endings, "status");
        self.narrowed_steps.insert(name.to_owned(), endings);
        let held = match statuses.variants() {
            [Variant::Constant(status)] if status != "failed" => status == "succeeded",
            _ => return,
        };
        let Some(step) = self.steps.and_then(|steps| steps.get(name)) else {
            return;
        };
        if let Some(when) = step.when
            && (held || self.are_open(&step.gates))
            && self.implications < MOST_IMPLICATIONS
            && self.truth(&when.for_checking().root).is_none()
        {
            self.implications += 1;
            self.learn(&when.for_checking().root, held);
            self.implications -= 1;
        }
    }

    /// What a condition must be because the other way would leave some name without a value.
    fn deduce(&self, condition: &Expr) -> Option<bool> {
        if self.implications >= MOST_IMPLICATIONS
            || (self.conditions.is_empty() && self.narrowed_steps.is_empty())
        {
            return None;
        }
        [true, false].into_iter().find(|holds| {
            let otherwise = Self {
                implications: MOST_IMPLICATIONS,
                ..self.clone()
            }
            .given(condition, !holds);
            otherwise
                .values
                .iter()
                .map(|(_, of)| of)
                .chain(otherwise.narrowed_steps.values())
                .any(Type::is_never)
        })
    }

    /// Whether `key in container` has been tested.
    pub(super) fn has_key(&self, container: &Expr, key: &Expr) -> bool {
        !self.conditions.is_empty() && self.truth(&membership(container, key)) == Some(true)
    }

    /// What a condition must be, going by those that are known.
    pub(super) fn truth(&self, condition: &Expr) -> Option<bool> {
        if self.conditions.is_empty() {
            return None;
        }
        let (structure, is_positive) = structure(condition);
        self.conditions
            .get(&structure)
            .map(|holds| *holds == is_positive)
            .or_else(|| match &condition.kind {
                Kind::Not(inner) => self.truth(inner).map(|holds| !holds),
                Kind::And(operands) | Kind::Or(operands) => {
                    let (decisive, known): (_, Vec<_>) = (
                        matches!(condition.kind, Kind::Or(_)),
                        operands.iter().map(|it| self.truth(it)).collect(),
                    );
                    if known.contains(&Some(decisive)) {
                        Some(decisive)
                    } else {
                        (!known.contains(&None)).then_some(!decisive)
                    }
                }
                _ => None,
            })
    }
}

pub(super) fn membership(container: &Expr, key: &Expr) -> Expr {
    Expr {
        kind: Kind::Compare(
            Box::new(key.clone()),
            vec![(Comparison::In, container.clone())],
        ),
        range: key.range.clone(),
    }
}

fn status_is(status: &'static str, holds: bool) -> impl Fn(&Type) -> Type {
    move |of| narrow::by_comparison(of, Comparison::Equal, &status.into(), holds)
}

fn steps_in(expr: &Expr) -> Vec<&str> {
    let mut names = Vec::new();
    expr.visit(&mut |part| {
        if let Kind::Step(name, _) = &part.kind {
            names.push(name.as_str());
        }
    });
    names
}

pub(super) fn constant(expr: &Expr) -> Option<Value> {
    match &expr.kind {
        Kind::Literal(value) => Some(value.clone()),
        Kind::List(items) => items.iter().map(constant).collect(),
        _ => None,
    }
}

/// A text that is the same however a condition is spaced or quoted, and whether the condition is
/// that or its opposite.
fn structure(condition: &Expr) -> (String, bool) {
    fn spell(expr: &Expr, text: &mut String) {
        *text += &match &expr.kind {
            Kind::Literal(value) => value.to_string(),
            Kind::Name(name) => name.clone(),
            Kind::Step(name, part) => format!("steps.{name}.{}", part.name()),
            Kind::Is(_, kinds) => format!("is {kinds:?}"),
            Kind::Arithmetic(_, rest) => rest
                .iter()
                .map(|(operator, _)| operator.symbol())
                .collect::<Vec<_>>()
                .join(" "),
            Kind::Compare(_, rest) => rest
                .iter()
                .map(|(how, _)| how.symbol())
                .collect::<Vec<_>>()
                .join(" "),
            Kind::Filter(filter, _, arguments) => {
                format!(
                    "{:p}{:?}",
                    *filter,
                    arguments.iter().map(|(index, _)| index).collect::<Vec<_>>()
                )
            }
            other => format!("{:?}", std::mem::discriminant(other)),
        };
        spell_children(expr, text);
    }
    fn spell_children(expr: &Expr, text: &mut String) {
        text.push('(');
        expr.children()
            .into_iter()
            .for_each(|child| spell(child, text));
        text.push(')');
    }
    let mut text = String::new();
    if let Kind::Compare(_, rest) = &condition.kind
        && let [(how, _)] = rest[..]
    {
        let positive = how.min(how.opposite());
        text += positive.symbol();
        spell_children(condition, &mut text);
        return (text, how == positive);
    }
    spell(condition, &mut text);
    (text, true)
}
