//! Recognizing a condition that has been tested before, however it is spaced or quoted.

use std::collections::HashMap;

use crate::expression::tree::{Comparison, Expr, Kind};

/// The conditions that are known to be true or false at one point.
#[derive(Clone, Default)]
pub(super) struct KnownConditions {
    /// The truth of each condition, by its [`Key::text`].
    truths: HashMap<String, bool>,
}

/// What identifies a condition. `a == b` and `a != b` have the same text.
struct Key {
    /// Each node is spelled as a label, followed by its children in parentheses.
    text: String,
    /// Whether the condition is the opposite of what the text says.
    is_negated: bool,
}

impl KnownConditions {
    pub(super) fn is_empty(&self) -> bool {
        self.truths.is_empty()
    }

    pub(super) fn insert(&mut self, condition: &Expr, holds: bool) {
        let key = Key::of(condition);
        self.truths.insert(key.text, holds != key.is_negated);
    }

    /// Forgets every condition that may read a name.
    pub(super) fn forget(&mut self, name: &str) {
        if !self.is_empty() {
            let mention = format!("{name}(");
            self.truths.retain(|text, _| !text.contains(&mention));
        }
    }

    /// Returns what a condition must be, going by those that are known.
    pub(super) fn truth_of(&self, condition: &Expr) -> Option<bool> {
        if self.is_empty() {
            return None;
        }

        let key = Key::of(condition);
        if let Some(&holds) = self.truths.get(&key.text) {
            return Some(holds != key.is_negated);
        }
        match &condition.kind {
            Kind::Not(inner) => self.truth_of(inner).map(|holds| !holds),
            Kind::And(operands) | Kind::Or(operands) => {
                let decisive = matches!(condition.kind, Kind::Or(_));
                self.truth_of_chain(operands, decisive)
            }
            _ => None,
        }
    }

    /// Returns the truth of an `and` or an `or`, which one operand that is `decisive` settles.
    fn truth_of_chain(&self, operands: &[Expr], decisive: bool) -> Option<bool> {
        let mut are_all_known = true;
        for operand in operands {
            match self.truth_of(operand) {
                Some(holds) if holds == decisive => return Some(decisive),
                Some(_) => {}
                None => are_all_known = false,
            }
        }
        are_all_known.then_some(!decisive)
    }
}

impl Key {
    fn of(condition: &Expr) -> Self {
        let mut text = String::new();
        let mut is_negated = false;

        if let Kind::Compare(_, rest) = &condition.kind
            && let [(comparison, _)] = rest[..]
        {
            let canonical = comparison.min(comparison.opposite());
            is_negated = comparison != canonical;
            text.push_str(canonical.symbol());
            spell_children(condition, &mut text);
        } else {
            spell(condition, &mut text);
        }
        Self { text, is_negated }
    }
}

/// Returns the condition `key in container`.
pub(super) fn membership(key: &Expr, container: &Expr) -> Expr {
    let kind = Kind::comparison(key.clone(), Comparison::In, container.clone());
    Expr::new(kind, key.range.clone())
}

fn spell(expr: &Expr, text: &mut String) {
    text.push_str(&label(&expr.kind));
    spell_children(expr, text);
}

fn spell_children(expr: &Expr, text: &mut String) {
    text.push('(');
    for child in expr.children() {
        spell(child, text);
    }
    text.push(')');
}

/// Returns all that tells a node from others, apart from its children.
fn label(kind: &Kind) -> String {
    match kind {
        Kind::Literal(value) => value.to_string(),
        Kind::Name(name) => name.clone(),
        Kind::Step(name, part) => format!("steps.{name}.{}", part.name()),
        Kind::Is(_, kinds) => format!("is {kinds:?}"),
        Kind::Arithmetic(_, rest) => {
            let symbols: Vec<_> = rest.iter().map(|(operator, _)| operator.symbol()).collect();
            symbols.join(" ")
        }
        Kind::Compare(_, rest) => {
            let symbols: Vec<_> = rest.iter().map(|(operator, _)| operator.symbol()).collect();
            symbols.join(" ")
        }
        Kind::Filter(filter, _, arguments) => {
            // A filter and a test can have the same name, but not the same address.
            let parameters: Vec<_> = arguments.iter().map(|given| given.parameter).collect();
            format!("{:p}{parameters:?}", *filter)
        }
        other => format!("{:?}", std::mem::discriminant(other)),
    }
}
