//! What a condition looks for, so that `check` can say when it is never to be found.

use super::Expression;
use super::tree::{Comparison, Expr, Kind};

/// A text that a condition expects a value to be, or to start with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextTest<'a> {
    pub text: &'a str,
    pub is_prefix: bool,
}

impl Expression {
    /// Returns the texts that `OBJECT.PROPERTY` is compared with.
    pub fn text_tests(&self, object: &str, property: &str) -> Vec<TextTest<'_>> {
        let is_subject = |expr: &Expr| match &expr.kind {
            Kind::Index(owner, key) => is_name(owner, object) && key.as_str() == Some(property),
            _ => false,
        };

        let mut tests = Vec::new();
        self.root.visit(&mut |expr| {
            let (other, is_prefix) = match &expr.kind {
                Kind::Compare(left, rest) => match rest.as_slice() {
                    [(Comparison::Equal | Comparison::NotEqual, right)] if is_subject(left) => {
                        (right, false)
                    }
                    [(Comparison::Equal | Comparison::NotEqual, right)] if is_subject(right) => {
                        (&**left, false)
                    }
                    [(Comparison::In | Comparison::NotIn, right)] if is_subject(left) => {
                        (right, false)
                    }
                    _ => return,
                },
                Kind::Filter(filter, subject, arguments)
                    if filter.name == "startingwith" && is_subject(subject) =>
                {
                    let Some((_, prefix)) = arguments.first() else {
                        return;
                    };
                    (prefix, true)
                }
                // This is what `.startswith()` with several texts becomes.
                Kind::Select { list, test } => match &test.kind {
                    Kind::Filter(filter, subject, _)
                        if filter.name == "startingwith" && is_subject(subject) =>
                    {
                        (&**list, true)
                    }
                    _ => return,
                },
                _ => return,
            };

            for text in texts_in(other) {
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
                && is_name(owner, object)
            {
                let root = Expr {
                    kind: Kind::Index(Box::new(owner.clone()), key.clone()),
                    range: expr.range.clone(),
                };
                properties.push(Self {
                    source: self.source.clone(),
                    root,
                    as_checked: None,
                });
            }
        });
        properties
    }
}

fn is_name(expr: &Expr, wanted: &str) -> bool {
    matches!(&expr.kind, Kind::Name(name) if name == wanted)
}

fn texts_in(expr: &Expr) -> Vec<&str> {
    match &expr.kind {
        Kind::List(items) => items.iter().filter_map(Expr::as_str).collect(),
        _ => expr.as_str().into_iter().collect(),
    }
}
