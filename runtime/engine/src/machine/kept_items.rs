//! Finds the items of a loop whose results a fork takes over from its parent.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use stipule_contracts::Digest;
use stipule_plan::expression::{EvalError, With};

use super::Machine;
use super::cursor::StepCursor;
use crate::event::{CarriedItem, Fact, KeptDetails};
use crate::{Failure, Path, Status};

/// The carried items that have not been matched yet, by their values and then by their inputs.
type Unmatched<'a> = HashMap<&'a Digest, HashMap<Option<Digest>, VecDeque<&'a CarriedItem>>>;

impl Machine {
    /// Returns a fact for each item of a loop's list that need not run.
    pub(super) fn kept_items(
        &self,
        cursor: &StepCursor,
        list: &[Value],
    ) -> Result<Vec<(Path, Fact)>, Failure> {
        let Some(carried) = self.state.carried_loops.get(&cursor.path) else {
            return Ok(Vec::new());
        };
        if carried.list.is_some() {
            let keep = |item: &CarriedItem| kept(cursor.path.item(item.index), item);
            return Ok(carried.items.iter().map(keep).collect());
        }

        let mut unmatched = Unmatched::new();
        for item in &carried.items {
            let by_input = unmatched.entry(&item.value).or_default();
            by_input
                .entry(item.input.clone())
                .or_default()
                .push_back(item);
        }

        let mut facts = Vec::new();
        for (index, value) in list.iter().enumerate() {
            let Some(by_input) = unmatched.get_mut(&Digest::of(value)) else {
                continue;
            };
            for input in self.input_digests(cursor, index, value)? {
                if let Some(item) = by_input.get_mut(&input).and_then(VecDeque::pop_front) {
                    facts.push(kept(cursor.path.item(index), item));
                    break;
                }
            }
        }
        Ok(facts)
    }

    /// Returns each [`CarriedItem::input`] that an item would match.
    fn input_digests(
        &self,
        cursor: &StepCursor,
        index: usize,
        item: &Value,
    ) -> Result<Vec<Option<Digest>>, Failure> {
        let scope = cursor.scope(&self.state);
        let index = Value::from(index);
        let with_item = With(&scope, "item", item);
        let input = match cursor
            .step()
            .input
            .evaluate(&With(&with_item, "index", &index))
        {
            Ok(input) => input,
            Err(unread @ EvalError::FileNotRead(_)) => return Err(unread.into()),
            // The item meets this error again when it runs, and fails with it.
            Err(_) => return Ok(vec![None]),
        };

        // The log has a skill's input with the defaults of its schema.
        let mut digests = vec![None, Some(Digest::of(&input))];
        for call in cursor.step().action.versions() {
            let schema = &call.resolved.prepared.skill.definition.input_schema;
            digests.push(Some(Digest::of(&schema.with_defaults(input.clone()))));
        }
        Ok(digests)
    }
}

fn kept(path: Path, item: &CarriedItem) -> (Path, Fact) {
    let details = item.input.clone().map(|input| KeptDetails {
        inputs: vec![(path.clone(), input)],
        ..KeptDetails::default()
    });
    let fact = Fact::Kept {
        status: Status::Succeeded,
        output: item.output.clone(),
        failure: None,
        held_back_by: None,
        refused_inside: item.refused_inside.clone(),
        details: details.map(Box::new),
    };
    (path, fact)
}
