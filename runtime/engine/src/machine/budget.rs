//! Keeps a run within its budgets while turns run side by side.
//!
//! What a turn uses is known only afterwards, so each turn in flight is counted as an average one.

use std::collections::HashMap;

use stipule_plan::Budget;

use super::cursor::StepCursor;
use super::walk::WorkItem;
use super::{Allowance, Machine};
use crate::{Failure, FailureKind, Path, Usage};

/// The room in budgets that is set aside for the turns in flight.
#[derive(Default)]
pub(super) struct Reservations {
    /// The number of turns in flight, for each path that has a budget.
    turns: HashMap<Path, u64>,
    /// The work that cannot take a turn until it is known what those turns cost.
    blocked: Vec<StepCursor>,
}

impl Machine {
    /// Reserves room for a turn in every budget that it counts against, and returns whether there
    /// was room. If there was not, the work proceeds again when another turn has ended.
    pub(super) fn reserve_turn(&mut self, cursor: &StepCursor) -> Result<bool, Failure> {
        let budgets = budgets(cursor);

        // Every budget is checked, since one that is spent fails the turn.
        let mut fits = true;
        for (path, budget) in &budgets {
            let in_flight = self.reservations.turns.get(path).copied().unwrap_or(0);
            fits &= has_room(budget, &self.state.usage(path), in_flight)?;
        }
        if !fits {
            self.reservations.blocked.push(cursor.clone());
            return Ok(false);
        }

        for (path, _) in budgets {
            *self.reservations.turns.entry(path).or_default() += 1;
        }
        Ok(true)
    }

    /// Returns a reserved turn's share of what is left of its budgets.
    pub(super) fn allowance(&self, cursor: &StepCursor) -> Allowance {
        let mut usd = f64::INFINITY;
        let mut tokens = f64::INFINITY;

        for (path, budget) in budgets(cursor) {
            let spent = self.state.usage(&path);
            let in_flight = self.reservations.turns.get(&path).copied().unwrap_or(1) as f64;

            if let Some(max_usd) = budget.usd
                && let Some(spent_usd) = spent.budgeted_usd()
            {
                usd = usd.min((max_usd - spent_usd) / in_flight);
            }
            if let Some(max_tokens) = budget.tokens {
                let tokens_left = f64::from(max_tokens) - spent.budgeted_tokens() as f64;
                tokens = tokens.min(tokens_left / in_flight);
            }
        }
        Allowance { usd, tokens }
    }

    /// Gives back the room of a turn that has ended, and lets the blocked work try again.
    pub(super) fn release_turn(&mut self, cursor: &StepCursor) {
        for (path, _) in budgets(cursor) {
            if let Some(turns) = self.reservations.turns.get_mut(&path) {
                *turns -= 1;
            }
        }
        let unblocked = self.reservations.blocked.drain(..);
        self.queue.extend(unblocked.map(WorkItem::Proceed));
    }
}

/// Returns the budgets that a turn here counts against, each with the path whose spending it
/// limits.
fn budgets(cursor: &StepCursor) -> Vec<(Path, Budget)> {
    let mut budgets = Vec::new();
    for caller in cursor.call_stack() {
        if let Some(budget) = caller.step().options.budget {
            budgets.push((caller.step_path(), budget));
        }
        if let Some(budget) = caller.frame.plan.budget {
            budgets.push((caller.frame.path.clone(), budget));
        }
    }
    budgets
}

/// Returns whether one more turn fits beside those in flight. Fails if the budget is spent, or if
/// the spending is unknown.
fn has_room(budget: &Budget, spent: &Usage, in_flight: u64) -> Result<bool, Failure> {
    if let Some(max_calls) = budget.model_calls
        && spent.model_calls >= u64::from(max_calls)
    {
        return Err(budget_spent(&format!("{max_calls} model calls"), spent));
    }

    let limits_usage = budget.tokens.is_some() || budget.usd.is_some();
    let lacks_cost = budget.usd.is_some() && spent.budgeted_usd().is_none();
    if lacks_cost || (limits_usage && spent.has_uncounted) {
        let message = "the budget cannot be enforced, because a model did not report its usage";
        return Err(Failure::new(FailureKind::Budget, message));
    }

    let ended = spent.answered_requests + spent.unanswered_requests;
    let mut fits = true;

    if let Some(max_tokens) = budget.tokens {
        let spent_tokens = spent.budgeted_tokens() as f64;
        if spent_tokens >= f64::from(max_tokens) {
            return Err(budget_spent(&format!("{max_tokens} tokens"), spent));
        }
        fits &= stays_below(f64::from(max_tokens), spent_tokens, ended, in_flight);
    }

    if let Some(max_usd) = budget.usd
        && let Some(spent_usd) = spent.budgeted_usd()
    {
        if spent_usd >= max_usd {
            return Err(budget_spent(&format!("${max_usd}"), spent));
        }
        fits &= stays_below(max_usd, spent_usd, ended, in_flight);
    }
    Ok(fits)
}

/// Returns whether spending stays below a limit if each turn in flight uses the average of the
/// requests that have ended.
fn stays_below(limit: f64, spent: f64, ended: u64, in_flight: u64) -> bool {
    if in_flight == 0 {
        return true;
    }
    // Until one turn has ended there is no average, so turns go one at a time.
    ended > 0 && spent * (1.0 + in_flight as f64 / ended as f64) < limit
}

fn budget_spent(limit: &str, spent: &Usage) -> Failure {
    let mut message = format!("the budget of {limit} is spent");
    if spent.unanswered_requests > 0 {
        message.push_str(", including an estimate for each request that was never answered");
    }
    Failure::new(FailureKind::Budget, message)
}
