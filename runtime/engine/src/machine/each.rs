//! Running a step once for each item, a bounded number at a time.

use serde_json::Value;
use stipule_contracts::json;
use stipule_plan::{ForEach, OnError};

use super::site::Site;
use super::{Machine, WorkItem};
use crate::event::Fact;
use crate::{Failure, FailureKind};

const MOST_ITEMS: usize = 1_000_000;

pub(super) struct Loop {
    site: Site,
    /// The items that have yet to be entered.
    rest: std::ops::Range<usize>,
    concurrency: usize,
    running: usize,
    /// That of the earliest item that has failed.
    failure: Option<(usize, Failure)>,
    /// Whether an item has met the limit on the run's size, which `on_error: continue` cannot pass
    /// over.
    is_too_large: bool,
}

impl Loop {
    pub(super) fn fatal_failure(&self) -> Option<&Failure> {
        let (_, failure) = self.failure.as_ref()?;
        let is_fatal = self.is_too_large || self.site.step().options.on_error == OnError::Fail;
        is_fatal.then_some(failure)
    }
}

impl Machine {
    pub(super) fn enter_loop(&mut self, site: &Site, each: &ForEach) -> Result<(), Failure> {
        let (count, failure) = match self.state.items(&site.path) {
            Some(items) => {
                let failure_of = |item| {
                    Some((
                        item,
                        self.state.task(&site.path.item(item))?.failure.clone()?,
                    ))
                };
                (items.len(), (0..items.len()).find_map(failure_of))
            }
            None => match each.list.evaluate(&site.scope(&self.state))? {
                Value::Array(items) if items.len() > MOST_ITEMS => {
                    let message = format!(
                        "`for_each` takes at most {MOST_ITEMS} items, and this list has {}",
                        items.len()
                    );
                    return Err(Failure::new(FailureKind::Limit, message));
                }
                Value::Array(items) => {
                    let count = items.len();
                    self.record(&site.path, Fact::LoopStarted { items });
                    (count, None)
                }
                other => {
                    return Err(Failure::new(
                        FailureKind::Expression,
                        format!("`for_each` takes a list, not {}", json::brief(&other)),
                    ));
                }
            },
        };
        self.advance_loop(Loop {
            site: site.clone(),
            rest: 0..count,
            concurrency: each.concurrency,
            running: 0,
            failure,
            is_too_large: false,
        });
        Ok(())
    }

    pub(super) fn item_settled(&mut self, site: &Site, item: usize) {
        let Some(mut each) = self.loops.remove(&site.frame.step_path(site.index)) else {
            return;
        };
        each.running -= 1;
        if let Some(task) = self.state.task(&site.path)
            && let Some(failure) = &task.failure
            && !each.is_too_large
        {
            each.is_too_large = !task.tolerated && self.is_too_large();
            if each.is_too_large
                || each
                    .failure
                    .as_ref()
                    .is_none_or(|(earliest, _)| item < *earliest)
            {
                each.failure = Some((item, failure.clone()));
            }
        }
        self.advance_loop(each);
    }

    fn advance_loop(&mut self, mut each: Loop) {
        for item in each.rest.by_ref().take(each.concurrency - each.running) {
            each.running += 1;
            self.agenda
                .push_back(WorkItem::Enter(each.site.with_item(item)));
        }
        match (
            each.running,
            each.fatal_failure().is_some(),
            each.failure.clone(),
        ) {
            (1.., ..) => _ = self.loops.insert(each.site.path.clone(), each),
            (0, true, Some((_, failure))) => self.fail(each.site, failure),
            (0, _, failure) => self.settle(
                each.site,
                Fact::LoopEnded {
                    failure: failure.map(|(_, failure)| failure),
                },
            ),
        }
    }
}
