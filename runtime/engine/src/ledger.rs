//! What the other runs of a family have sent. A run and its forks share one record of writes, and
//! one count of calls.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_source::json;

use crate::event::{Event, Fact};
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
    /// Indexes into `writes`, by step, capability and the values of the items around them.
    by_items: HashMap<Digest, Vec<usize>>,
    /// For each loop, the values of the items that have written, each with an index into `writes`.
    by_loop: HashMap<Path, HashMap<Digest, usize>>,
}

/// An item that some work is a part of, as the path of its loop and the digest of its value.
pub(crate) type LoopItem = (Path, Digest);

/// How a loop's list compares with the items for which related runs have written.
pub(crate) enum ListChange {
    /// No related run has written in the loop.
    Unwritten,
    /// The list has all of those items. Nothing has been written for the items at these indexes,
    /// whatever stood at their positions before.
    Extended(HashSet<usize>),
    /// The list lacks the item of the write with this index, or has it in other words.
    Lost(usize),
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
    /// The items that the step is a part of, from the inside out.
    pub(crate) items: Vec<LoopItem>,
}

impl Ledger {
    /// Adds what one run has sent.
    pub fn add(&mut self, state: &RunState, events: &[Event]) {
        let mut lists = HashMap::new();
        for event in events {
            if let Fact::LoopStarted { items } = &event.fact {
                lists.insert(&event.path, items.as_slice());
            }
        }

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
                        items: items_around(&decision.step, |path| lists.get(path).copied()),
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

        if !write.items.is_empty() {
            let key = items_digest(&write.step, &write.call, &write.items);
            self.by_items.entry(key).or_default().push(index);
        }
        for (path, value) in &write.items {
            let written = self.by_loop.entry(path.clone()).or_default();
            written.insert(value.clone(), index);
        }
        self.writes.push(write);
    }

    /// Compares the list of the loop at `path` with the items that have written there.
    pub(crate) fn compare_list(&self, path: &Path, list: &[Value]) -> ListChange {
        let Some(written) = self.by_loop.get(path) else {
            return ListChange::Unwritten;
        };

        let mut missing = written.clone();
        let mut new_items = HashSet::new();
        for (index, item) in list.iter().enumerate() {
            let value = Digest::of(item);
            missing.remove(&value);
            if !written.contains_key(&value) {
                new_items.insert(index);
            }
        }

        match missing.into_values().min() {
            Some(write) => ListChange::Lost(write),
            None => ListChange::Extended(new_items),
        }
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

    /// Returns a relative's write to the same capability at the same path.
    pub(crate) fn find_at_path(&self, path: &Path, call: &CallRecord) -> Option<&SentWrite> {
        let mut writes = self
            .by_path
            .get(path)?
            .iter()
            .map(|&index| &self.writes[index]);
        writes.find(|write| write.call.capability == call.capability)
    }

    /// Returns a relative's write with the same arguments in the same step.
    pub(crate) fn find_by_content(&self, path: &Path, call: &CallRecord) -> Option<&SentWrite> {
        let index = *self.by_content.get(&content_digest(path, call))?;
        Some(&self.writes[index])
    }

    /// Returns a relative's write for the same item in the same step, if that item has another
    /// position in the run with this `state`.
    pub(crate) fn find_moved(
        &self,
        path: &Path,
        call: &CallRecord,
        state: &RunState,
    ) -> Option<&SentWrite> {
        let items_now = |path| items_around(path, |step| state.items(step));
        let indexes = self
            .by_items
            .get(&items_digest(path, call, &items_now(path)))?;

        // An item that is still in its place is another one, which only has an equal value.
        let mut writes = indexes.iter().map(|&index| &self.writes[index]);
        writes.find(|write| items_now(&write.step) != write.items)
    }
}

/// Returns the items that the work at `path` is a part of, from the inside out.
fn items_around<'v>(path: &Path, list_of: impl Fn(&Path) -> Option<&'v [Value]>) -> Vec<LoopItem> {
    let mut items = Vec::new();
    for ancestor in path.ancestors() {
        if let Some((step, index)) = ancestor.as_item()
            && let Some(item) = list_of(&step).and_then(|list| list.get(index))
        {
            items.push((step, Digest::of(item)));
        }
    }
    items
}

/// Returns a digest of a call's step, capability and items that leaves out their indexes.
fn items_digest(path: &Path, call: &CallRecord, items: &[LoopItem]) -> Digest {
    let steps: Vec<_> = path.step_names().collect();
    let values: Vec<_> = items.iter().map(|(_, value)| value).collect();
    Digest::of(&json!([steps, call.capability, values]))
}

/// Returns a digest of a call and its step that leaves out the indexes of loop items.
fn content_digest(path: &Path, call: &CallRecord) -> Digest {
    let steps: Vec<_> = path.step_names().collect();
    Digest::of(&json!([steps, call.capability, call.args]))
}
