//! Counting the calls that each rule of policy has let through, for `max_calls`.

use std::collections::{HashMap, HashSet};

use stipule_plan::policy::{Grant, Rule};

use crate::Call;

/// The calls' tickets, by their rule's key and their capability.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallCounts(HashMap<(String, String), HashSet<String>>);

impl CallCounts {
    pub(crate) fn add(&mut self, call: &Call) {
        // A call that is allowed again, after an edit of its rule, still counts once.
        self.remove(call);
        if let Some(rule) = &call.rule_key {
            self.0
                .entry((rule.clone(), call.capability.clone()))
                .or_default()
                .insert(call.ticket.clone());
        }
    }

    pub(crate) fn remove(&mut self, call: &Call) {
        for tickets in self.0.values_mut() {
            tickets.remove(&call.ticket);
        }
    }

    /// Returns how many calls other than `call` count against a rule of `grant`.
    ///
    /// Editing a rule changes its key. So that this resets no count, the calls of a rule that is
    /// gone count against each rule that covers their capability.
    pub(crate) fn against(&self, rule: &Rule, grant: &Grant, call: &Call) -> usize {
        let mut count = 0;
        for ((key, capability), tickets) in &self.0 {
            if *key == rule.key || (rule.covers(capability) && grant.is_rule_gone(key)) {
                count += tickets.len() - usize::from(tickets.contains(&call.ticket));
            }
        }
        count
    }
}
