//! The count of the calls that each rule of policy has allowed, for `max_calls`.

use std::collections::{HashMap, HashSet};

use stipule_plan::policy::{Grant, Rule};

use super::call::CallRecord;

/// The tickets of the allowed calls, by their rule and their capability.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallCounts(HashMap<CountKey, HashSet<String>>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CountKey {
    rule_key: String,
    capability: String,
}

impl CallCounts {
    pub(crate) fn add(&mut self, call: &CallRecord) {
        // A call that is allowed again, after an edit of its rule, still counts once.
        self.remove(call);

        if let Some(rule_key) = &call.rule_key {
            let key = CountKey {
                rule_key: rule_key.clone(),
                capability: call.capability.clone(),
            };
            self.0.entry(key).or_default().insert(call.ticket.clone());
        }
    }

    pub(crate) fn remove(&mut self, call: &CallRecord) {
        for tickets in self.0.values_mut() {
            tickets.remove(&call.ticket);
        }
    }

    /// Returns how many calls other than `call` count against a rule of `grant`.
    ///
    /// Editing a rule changes its key. So that this resets no count, the calls of a rule that is
    /// gone count against each rule that covers their capability.
    pub(crate) fn against(&self, rule: &Rule, grant: &Grant, call: &CallRecord) -> usize {
        let mut count = 0;
        for (key, tickets) in &self.0 {
            let applies = key.rule_key == rule.key
                || (rule.covers(&key.capability) && grant.is_rule_gone(&key.rule_key));
            if applies {
                count += tickets.len() - usize::from(tickets.contains(&call.ticket));
            }
        }
        count
    }
}
