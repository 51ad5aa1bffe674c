//! What the other runs of a family have sent. A run and its forks share one record of writes, and
//! one count of calls.

use std::collections::HashMap;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_source::json;

use crate::event::Event;
use crate::files::HeldFiles;
use crate::record::Decision;
use crate::state::CallCounts;
use crate::{CallOutcome, CallRecord, Path, RunId, RunState};

/// The calls that a run's relatives have sent.
#[derive(Debug, Default)]
pub struct Ledger {
    /// The writes among them, in the order in which they were added.
    pub writes: Vec<SentWrite>,
    /// A relative that has been pruned, and whose writes are no longer known.
    pub pruned: Option<RunId>,
    /// The number of calls, for limits such as `max_calls`.
    pub(crate) sent: CallCounts,
    /// The files that the writes have returned.
    pub(crate) files: HeldFiles,
    /// Indexes into `writes`, by the path at which they were made.
    by_path: HashMap<Path, Vec<usize>>,
    /// Indexes into `writes`, by step and content, since a loop's items may come in another order
    /// in another run.
    by_content: HashMap<Digest, usize>,
}

/// A write that was applied, or may have been.
#[derive(Debug)]
pub struct SentWrite {
    /// The run that sent it.
    pub run: RunId,
    /// The step that sent it.
    pub step: Path,
    /// The call, with its outcome.
    pub call: CallRecord,
}

impl Ledger {
    /// Adds what one run has sent.
    pub fn add(&mut self, state: &RunState, events: &[Event]) {
        for decision in Decision::all(state, events, &HashMap::new(), state.status()) {
            for call in decision.calls {
                if call.send_count > 0 {
                    self.sent.add(&call);
                }
                if call.may_have_written() {
                    self.files.add(&state.files.within(&call.result));
                    self.add_write(SentWrite {
                        run: decision.run.clone(),
                        step: decision.step.clone(),
                        call,
                    });
                }
            }
        }
    }

    fn add_write(&mut self, write: SentWrite) {
        let index = self.writes.len();
        let at_path = self.by_path.entry(write.step.clone()).or_default();
        at_path.push(index);
        let content = content_digest(&write.step, &write.call);
        self.by_content.insert(content, index);
        self.writes.push(write);
    }

    /// Returns the result that a relative got for the same write at the same path.
    pub(crate) fn result_of(&self, path: &Path, call: &CallRecord) -> Option<&Value> {
        for &index in self.by_path.get(path)? {
            let sent = &self.writes[index].call;
            if sent.capability == call.capability
                && json::is_same(&sent.args, &call.args)
                && sent.outcome == CallOutcome::Succeeded
            {
                return Some(&sent.result);
            }
        }
        None
    }

    /// Returns a relative's write that this one may repeat: one to the same capability at the same
    /// path, or one with the same arguments in the same step.
    pub(crate) fn find_similar(&self, path: &Path, call: &CallRecord) -> Option<&SentWrite> {
        // Most runs have no relatives, and are spared the digest.
        if self.writes.is_empty() {
            return None;
        }

        if let Some(indexes) = self.by_path.get(path) {
            for &index in indexes {
                if self.writes[index].call.capability == call.capability {
                    return Some(&self.writes[index]);
                }
            }
        }
        let index = *self.by_content.get(&content_digest(path, call))?;
        Some(&self.writes[index])
    }
}

/// Returns a digest of a call and its step that leaves out the indexes of loop items.
fn content_digest(path: &Path, call: &CallRecord) -> Digest {
    let steps: Vec<_> = path.step_names().collect();
    Digest::of(&json!([steps, call.capability, call.args]))
}
