//! Keeping to budgets while turns run side by side.

use std::collections::HashMap;

use stipule_plan::Budget;

use super::site::Site;
use super::{Machine, WorkItem};
use crate::{Failure, FailureKind, Path, Usage};

/// A turn's tokens are known only afterwards, so each turn under way is counted as an average one.
#[derive(Default)]
pub(super) struct Reservations {
    /// For each path with a budget.
    under_way: HashMap<Path, u64>,
    /// Work that waits to hear what those turns cost.
    held: Vec<Site>,
}

/// What a turn may lose to unanswered requests before it stops trying.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub usd: f64,
    pub tokens: f64,
}

/// The budgets that a site's turns count against, each with the path whose spending it limits.
fn budgets(site: &Site) -> impl Iterator<Item = (Path, Budget)> {
    site.callers().flat_map(|site| {
        let of_step = site
            .step()
            .options
            .budget
            .map(|budget| (site.frame.step_path(site.index), budget));
        of_step.into_iter().chain(
            site.frame
                .plan
                .budget
                .map(|budget| (site.frame.path.clone(), budget)),
        )
    })
}

impl Machine {
    /// Says whether a turn may start now. If not, the work is taken up again when another turn has
    /// ended.
    pub(super) fn reserve_turn(&mut self, site: &Site) -> Result<bool, Failure> {
        let mut has_room = true;
        for (path, budget) in budgets(site) {
            has_room &= room(
                budget,
                self.state.usage(&path),
                self.reservations.under_way.get(&path).copied().unwrap_or(0),
            )?;
        }
        if has_room {
            budgets(site)
                .for_each(|(path, _)| *self.reservations.under_way.entry(path).or_default() += 1);
        } else {
            self.reservations.held.push(site.clone());
        }
        Ok(has_room)
    }

    /// Returns a reserved turn's share of what is left of its budgets.
    pub(super) fn allowance(&self, site: &Site) -> Allowance {
        let mut allowance = Allowance {
            usd: f64::INFINITY,
            tokens: f64::INFINITY,
        };
        for (path, budget) in budgets(site) {
            let spent = self.state.usage(&path);
            let turns = self.reservations.under_way.get(&path).copied().unwrap_or(1) as f64;
            if let (Some(most), Some(spent)) = (budget.usd, spent.budgeted_usd()) {
                allowance.usd = allowance.usd.min((most - spent) / turns);
            }
            if let Some(most) = budget.tokens {
                allowance.tokens = allowance
                    .tokens
                    .min((f64::from(most) - spent.budgeted_tokens() as f64) / turns);
            }
        }
        allowance
    }

    pub(super) fn release_turn(&mut self, site: &Site) {
        budgets(site).for_each(|(path, _)| {
            _ = self
                .reservations
                .under_way
                .entry(path)
                .and_modify(|turns| *turns -= 1)
        });
        self.agenda
            .extend(self.reservations.held.drain(..).map(WorkItem::Proceed));
    }
}

/// Says whether one more turn fits beside those under way. Fails if the budget is spent.
fn room(budget: Budget, spent: Usage, under_way: u64) -> Result<bool, Failure> {
    let used_up = |what: String| {
        let estimates = match spent.unanswered_requests {
            0 => "",
            _ => ", counting an estimate for each request that was never answered",
        };
        Failure::new(
            FailureKind::Budget,
            format!("the budget of {what} is spent{estimates}"),
        )
    };
    let unknown = || {
        Failure::new(
            FailureKind::Budget,
            "the budget cannot be kept, since a model did not say what it used",
        )
    };

    if let Some(most) = budget.model_calls
        && spent.model_calls >= u64::from(most)
    {
        return Err(used_up(format!("{most} model calls")));
    }

    let mut limits = Vec::new();
    if let Some(most) = budget.tokens {
        limits.push((
            spent.budgeted_tokens() as f64,
            f64::from(most),
            format!("{most} tokens"),
        ));
    }
    if let Some(most) = budget.usd {
        limits.push((
            spent.budgeted_usd().ok_or_else(unknown)?,
            most,
            format!("${most}"),
        ));
    }

    let ended = spent.answers + spent.unanswered_requests;
    let mut has_room = true;
    for (spent_so_far, most, what) in limits {
        if spent.has_uncounted {
            return Err(unknown());
        }
        if spent_so_far >= most {
            return Err(used_up(what));
        }
        // Until one turn has ended there is no average, and turns go one at a time.
        has_room &= under_way == 0
            || (ended > 0 && spent_so_far * (1.0 + under_way as f64 / ended as f64) < most);
    }
    Ok(has_room)
}
