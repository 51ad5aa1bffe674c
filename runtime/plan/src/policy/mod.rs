//! Capabilities as contracts, and the rules that grant them.

mod contract;
mod grant;
mod rule;

use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::Span;
use stipule_contracts::yaml::{Node, Read};

pub use self::contract::{Contract, Label};
pub use self::grant::{Approval, Ask, Grant, Port, Principal, Ruling};
pub use self::rule::Rule;

/// The rules of `stipule.yaml` at one moment.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rules: Vec<Arc<Rule>>,
    /// `{"vars": …}`, as the rules' conditions see it.
    pub vars: Arc<Value>,
}

/// Whether `name` matches a pattern in which `*` stands for any run of characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = name.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = parts.next_back() else {
        return rest.is_empty();
    };
    parts.all(|part| {
        rest.split_once(part)
            .map(|(_, after)| rest = after)
            .is_some()
    }) && rest.ends_with(last)
}

/// A name in which `*` stands for any run of characters.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    pub span: Span,
}

impl Pattern {
    pub fn read(node: &Node) -> Read<Self> {
        Ok(Self {
            text: node.string()?,
            span: node.span.clone(),
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        matches(&self.text, name)
    }

    /// Of two patterns that match a name, the greater says more about it.
    pub fn precision(&self) -> (bool, usize) {
        (!self.text.contains('*'), self.text.len())
    }
}
