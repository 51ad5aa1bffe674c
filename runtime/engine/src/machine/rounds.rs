//! Running a step again until a condition holds of its output.

use stipule_plan::expression::With;

use super::site::Site;
use super::{Machine, WorkItem};
use crate::{Failure, FailureKind};

impl Machine {
    pub(super) fn round_settled(&mut self, site: &Site, round: u32) {
        let (Some(whole), Some(repeat), Some(task)) = (
            site.outer(),
            &site.step().options.repeat,
            self.state.task(&site.path),
        ) else {
            return;
        };
        let holds = || {
            Ok(repeat
                .until
                .holds(&With(&site.scope(&self.state), "output", &task.output))?)
        };
        match task.failure.clone().map_or_else(holds, Err) {
            Ok(false) if round < repeat.max => self
                .agenda
                .push_back(WorkItem::Enter(whole.with_round(round + 1))),
            Ok(false) if !repeat.keeps_last => {
                self.fail(
                    whole,
                    Failure::new(
                        FailureKind::Limit,
                        format!(
                            "`{}` has not held in {round} rounds",
                            repeat.until.text().trim()
                        ),
                    ),
                );
            }
            Ok(_) => self.succeed(whole, task.output.clone()),
            Err(failure) => self.fail(whole, failure),
        }
    }
}
