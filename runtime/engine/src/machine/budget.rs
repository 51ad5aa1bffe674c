//! Keeping to budgets while turns run side by side.

use std::collections::HashMap;

use stipule_plan::Budget;

use super::site::Site;
use super::{Agendum, Machine};
use crate::{Failure, FailureKind, Path, Usage};

/// A turn's tokens are known only afterwards, so each turn under way is counted as an average one.
#[derive(Default)]
pub(super) struct Reservations {
    /// For each path with a budget.
    under_way: HashMap<Path, u64>,
    /// Work that waits to hear what those turns cost.
    held: Vec<Site>,
}

/// The budgets that a site's turns count against, each with the path whose spending it limits.
fn budgets(site: &Site) -> impl Iterator<Item = (Path, Budget)> {
    site.callers().flat_map(|site| {
        let of_step = site.step().options.budget.map(|budget| (site.frame.step_path(site.index), budget));
        of_step.into_iter().chain(site.frame.plan.budget.map(|budget| (site.frame.path.clone(), budget)))
    })
}

impl Machine {
    /// Says whether a turn may start now. If not, the work is taken up again when another turn has ended.
    pub(super) fn reserve_turn(&mut self, site: &Site) -> Result<bool, Failure> {
        let mut has_room = true;
        for (path, budget) in budgets(site) {
            has_room &=
                room(budget, self.state.usage(&path), self.reservations.under_way.get(&path).copied().unwrap_or(0))?;
        }
        if has_room {
            budgets(site).for_each(|(path, _)| *self.reservations.under_way.entry(path).or_default() += 1);
        } else {
            self.reservations.held.push(site.clone());
        }
        Ok(has_room)
    }

    pub(super) fn release_turn(&mut self, site: &Site) {
        budgets(site).for_each(|(path, _)| _ = self.reservations.under_way.entry(path).and_modify(|turns| *turns -= 1));
        self.agenda.extend(self.reservations.held.drain(..).map(Agendum::Proceed));
    }
}

fn room(budget: Budget, spent: Usage, under_way: u64) -> Result<bool, Failure> {
    let used_up = |what: String| Err(Failure::new(FailureKind::Budget, format!("the budget of {what} is spent")));
    if let Some(most) = budget.model_calls.filter(|&most| spent.model_calls >= u64::from(most)) {
        return used_up(format!("{most} model calls"));
    }
    let unknown =
        || Failure::new(FailureKind::Budget, "the budget cannot be kept, since a model did not say what it used");
    let tokens = budget.tokens.map(|most| {
        (spent.input_tokens.saturating_add(spent.output_tokens) as f64, f64::from(most), format!("{most} tokens"))
    });
    let dollars = budget
        .usd
        .map(|most| spent.cost_usd.map(|cost| (cost, most, format!("${most}"))).ok_or_else(unknown))
        .transpose()?;
    let mut has_room = true;
    for (spent_so_far, most, what) in tokens.into_iter().chain(dollars) {
        if spent.has_uncounted {
            return Err(unknown());
        } else if spent_so_far >= most {
            return used_up(what);
        }
        // Until one turn has ended there is no average, and turns go one at a time.
        has_room &= under_way == 0
            || (spent.answers > 0 && spent_so_far * (1.0 + under_way as f64 / spent.answers as f64) < most);
    }
    Ok(has_room)
}
