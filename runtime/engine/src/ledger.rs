//! What the other runs of a family have sent. A run and its forks share one record of writes, and
//! one count of calls.

use std::collections::HashMap;

use serde_json::{Value, json};
use stipule_contracts::{Digest, json};

use crate::event::Event;
use crate::record::Decision;
use crate::state::CallCounts;
use crate::{Call, Outcome, Path, RunId, RunState};

#[derive(Debug, Default)]
pub struct Ledger {
    pub writes: Vec<SentWrite>,
    /// A relative that has been pruned, and whose writes are no longer known.
    pub pruned: Option<RunId>,
    /// Indexes into `writes`, by where they were made.
    by_path: HashMap<Path, Vec<usize>>,
    /// The same, by step and content, since a loop's items may come in another order in another
    /// run.
    by_content: HashMap<Digest, usize>,
    pub(crate) sent: CallCounts,
}

/// A write that was applied, or may have been.
#[derive(Debug)]
pub struct SentWrite {
    pub run: RunId,
    pub step: Path,
    pub call: Call,
}

impl Ledger {
    /// Adds what one run has sent.
    pub fn add(&mut self, state: &RunState, events: &[Event]) {
        for Decision {
            run, step, calls, ..
        } in Decision::all(state, events, &HashMap::new(), state.status())
        {
            for call in calls {
                if call.sendings > 0 {
                    self.sent.add(&call);
                }
                if call.may_have_written() {
                    self.by_path
                        .entry(step.clone())
                        .or_default()
                        .push(self.writes.len());
                    self.by_content
                        .insert(content(&step, &call), self.writes.len());
                    self.writes.push(SentWrite {
                        run: run.clone(),
                        step: step.clone(),
                        call,
                    });
                }
            }
        }
    }

    /// Returns the result that a relative got for this very write at this very place.
    pub(crate) fn result_of(&self, path: &Path, call: &Call) -> Option<&Value> {
        let mut same = self
            .made_at(path, call)
            .filter(|sent| json::is_same(&sent.call.args, &call.args));
        same.find(|sent| sent.call.outcome == Outcome::Succeeded)
            .map(|sent| &sent.call.result)
    }

    /// Returns a relative's write that this one may be a repeat of, perhaps in other words.
    pub(crate) fn resembling(&self, path: &Path, call: &Call) -> Option<&SentWrite> {
        if self.writes.is_empty() {
            return None;
        }
        self.made_at(path, call)
            .next()
            .or_else(|| Some(&self.writes[*self.by_content.get(&content(path, call))?]))
    }

    fn made_at(&self, path: &Path, call: &Call) -> impl Iterator<Item = &SentWrite> + use<'_> {
        let capability = call.capability.clone();
        let here = self
            .by_path
            .get(path)
            .into_iter()
            .flatten()
            .map(|&index| &self.writes[index]);
        here.filter(move |sent| sent.call.capability == capability)
    }
}

fn content(path: &Path, call: &Call) -> Digest {
    let steps: Vec<_> = path.step_names().collect();
    Digest::of(&json!([steps, call.capability, call.args]))
}
