//! What a condition looks for, so that `check` can say when it is never to be found.

use super::Expression;
use super::filters::FilterId;
use super::tree::{Comparison, Expr, Kind};

/// A text that a condition expects a value to be, or to start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextTest<'a> {
    /// The expected text.
    pub text: &'a str,
    /// Whether the value need only start with it.
    pub is_prefix: bool,
}

impl Expression {
    /// Returns the texts that `OBJECT.PROPERTY` is compared with.
    pub fn text_tests(&self, object: &str, property: &str) -> Vec<TextTest<'_>> {
        let subject = Subject { object, property };
        let mut tests = Vec::new();

        self.root.visit(&mut |expr| {
            let (expected, is_prefix) = if let Some(whole) = subject.compared_with(expr) {
                (whole, false)
            } else if let Some(prefix) = subject.prefix_in(expr) {
                (prefix, true)
            } else {
                return;
            };
            for text in texts_in(expected) {
                tests.push(TextTest { text, is_prefix });
            }
        });
        tests
    }

    /// Returns `OBJECT.KEY` for each `'KEY' in OBJECT`, so that the key can be checked as a
    /// property is.
    pub(crate) fn tested_properties(&self, object: &str) -> Vec<Self> {
        let mut properties = Vec::new();
        self.root.visit(&mut |expr| {
            if let Kind::Compare(key, rest) = &expr.kind
                && let [(Comparison::In | Comparison::NotIn, owner)] = rest.as_slice()
                && key.as_str().is_some()
                && owner.is_name(object)
            {
                let property = Kind::Index(Box::new(owner.clone()), key.clone());
                let root = Expr::new(property, expr.range.clone());
                properties.push(Self::new(self.source.clone(), root));
            }
        });
        properties
    }
}

/// The `OBJECT.PROPERTY` whose tests are looked for.
struct Subject<'a> {
    object: &'a str,
    property: &'a str,
}

impl Subject<'_> {
    fn is(&self, expr: &Expr) -> bool {
        let Kind::Index(owner, key) = &expr.kind else {
            return false;
        };
        owner.is_name(self.object) && key.as_str() == Some(self.property)
    }

    /// Returns the other operand, if `expr` tests the subject with `==`, `!=`, `in` or `not in`.
    fn compared_with<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        let Kind::Compare(left, rest) = &expr.kind else {
            return None;
        };
        let [(comparison, right)] = rest.as_slice() else {
            return None;
        };

        match comparison {
            Comparison::Equal | Comparison::NotEqual if self.is(left) => Some(right),
            Comparison::Equal | Comparison::NotEqual if self.is(right) => Some(left),
            Comparison::In | Comparison::NotIn if self.is(left) => Some(right),
            _ => None,
        }
    }

    /// Returns the prefix or the list of prefixes, if `expr` tests how the subject starts.
    fn prefix_in<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        match &expr.kind {
            // This is what `.startswith()` with several texts becomes.
            Kind::Select { list, test } if self.single_prefix_in(test).is_some() => Some(list),
            _ => self.single_prefix_in(expr),
        }
    }

    fn single_prefix_in<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        if let Kind::Filter(filter, subject, arguments) = &expr.kind
            && filter.id == FilterId::StartsWith
            && self.is(subject)
        {
            return arguments.first().map(|prefix| &prefix.value);
        }
        None
    }
}

fn texts_in(expr: &Expr) -> Vec<&str> {
    let candidates = match &expr.kind {
        Kind::List(items) => items,
        _ => std::slice::from_ref(expr),
    };
    candidates.iter().filter_map(Expr::as_str).collect()
}
