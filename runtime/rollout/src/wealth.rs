//! The wealth of a test by betting, which is the evidence that the candidate is worse.
//!
//! The wealth starts at 1. Most of it is staked on the first sample, split evenly among several bet
//! fractions. The rest is a reserve that is staked bit by bit, so that a candidate which goes bad
//! late is not shielded by all the bets that were lost while it was good.

use serde::{Deserialize, Serialize};

/// The fractions `λ` of a wealth that are bet on each sample. Large ones find large effects soon,
/// and small ones find small effects.
pub(crate) const BET_FRACTIONS: [f64; 6] = [0.9, 0.5, 0.25, 0.12, 0.05, 0.015];
/// The number `K` of bets, among which each stake is split evenly.
pub(crate) const BET_COUNT: f64 = BET_FRACTIONS.len() as f64;
/// A wealth is capped so that it stays finite, which JSON requires.
const MAX_WEALTH: f64 = 1e100;

/// The part of the initial wealth that is held back.
const RESERVE: f64 = 0.25;
/// Half of the reserve has been staked after this many samples of the candidate.
const RESERVE_HALF_LIFE: f64 = 200.0;

/// An account is opened after every so many samples of the candidate.
const PERIOD_LENGTH: u64 = 8;
/// An account whose period is an odd multiple of `2^k` stays open for `2^k` times this many periods.
const ACCOUNT_LIFE: u64 = 4;

/// A number for each bet fraction.
type PerBet = [f64; BET_FRACTIONS.len()];

/// What the bets of one guard are worth.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Wealth {
    /// All stakes are in one pot for each bet fraction. That is small, but a bet cannot be taken
    /// back, since the pot does not say which stakes were in it at the time.
    Pooled(PerBet),
    /// Each stake has an account of its own, so a bet can be taken back exactly.
    Accounts(Vec<Account>),
}

/// One stake, and the bets that have been made with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Account {
    /// The period from whose start the stake has been bet.
    period: u64,
    /// The logarithm of the factor by which the stake has grown. A long run of lost bets would
    /// round the factor itself to zero, and no correction could then bring it back.
    log_growth: PerBet,
}

impl Wealth {
    /// Returns the wealth of a guard whose samples never change.
    pub(crate) fn pooled() -> Self {
        Self::Pooled([(1.0 - RESERVE) / BET_COUNT; BET_FRACTIONS.len()])
    }

    /// Returns the wealth of a guard whose samples can be corrected.
    pub(crate) fn in_accounts() -> Self {
        Self::Accounts(vec![Account::open(0)])
    }

    /// Returns whether a bet can be taken back.
    pub(crate) fn is_correctable(&self) -> bool {
        matches!(self, Self::Accounts(_))
    }

    /// Settles a new bet. `payoff` is what it has won for each unit at risk, and is at least -1.
    pub(crate) fn bet(&mut self, payoff: f64) {
        match self {
            Self::Pooled(pots) => {
                for (pot, fraction) in pots.iter_mut().zip(BET_FRACTIONS) {
                    *pot = (*pot * (1.0 + fraction * payoff)).min(MAX_WEALTH);
                }
            }
            Self::Accounts(accounts) => {
                let growth = log_growth(payoff);
                for account in accounts {
                    account.grow(growth);
                }
            }
        }
    }

    /// Settles a bet again, which was made in `period`, as if its payoff had always been `new`.
    pub(crate) fn correct(&mut self, period: u64, old: f64, new: f64) {
        let Self::Accounts(accounts) = self else {
            return;
        };

        let mut change = log_growth(new);
        for (change, old) in change.iter_mut().zip(log_growth(old)) {
            *change -= old;
        }
        for account in accounts {
            if account.period <= period {
                account.grow(change);
            }
        }
    }

    /// Stakes the part of the reserve that the candidate's `count`th sample releases.
    pub(crate) fn stake_reserve(&mut self, count: u64) {
        match self {
            Self::Pooled(pots) => {
                let released = reserve_after(count - 1) - reserve_after(count);
                for pot in pots {
                    *pot += released / BET_COUNT;
                }
            }
            Self::Accounts(accounts) => {
                if count.is_multiple_of(PERIOD_LENGTH) {
                    // Closing an account gives up its wealth, so it cannot cause a false alarm.
                    let period = period_after(count);
                    accounts.retain(|account| account.is_open_in(period));
                    accounts.push(Account::open(period));
                }
            }
        }
    }

    /// Returns the total wealth that would be left if so many more bets were lost outright.
    pub(crate) fn total_after_losing(&self, bets: f64) -> f64 {
        let per_bet = match self {
            Self::Pooled(pots) => *pots,
            Self::Accounts(accounts) => {
                let mut sums = PerBet::default();
                for account in accounts {
                    for (sum, wealth) in sums.iter_mut().zip(account.wealth()) {
                        *sum += wealth;
                    }
                }
                sums
            }
        };

        let mut total = 0.0;
        for (wealth, fraction) in per_bet.into_iter().zip(BET_FRACTIONS) {
            total += wealth * (1.0 - fraction).powf(bets);
        }
        total
    }
}

impl Account {
    fn open(period: u64) -> Self {
        Self {
            period,
            log_growth: PerBet::default(),
        }
    }

    /// Returns whether the account is still kept. The lifetimes leave many young accounts and few
    /// old ones, so their number grows only with the logarithm of the number of samples.
    fn is_open_in(&self, period: u64) -> bool {
        self.period == 0 || period - self.period < ACCOUNT_LIFE << self.period.trailing_zeros()
    }

    fn grow(&mut self, log_growth: PerBet) {
        for (total, step) in self.log_growth.iter_mut().zip(log_growth) {
            *total += step;
        }
    }

    fn wealth(&self) -> PerBet {
        let stake = if self.period == 0 {
            1.0 - RESERVE
        } else {
            let count = self.period * PERIOD_LENGTH;
            reserve_after(count - PERIOD_LENGTH) - reserve_after(count)
        };

        self.log_growth
            .map(|log_growth| (stake / BET_COUNT * log_growth.exp()).min(MAX_WEALTH))
    }
}

/// Returns the period of a bet that is made after some samples of the candidate.
pub(crate) fn period_after(samples: u64) -> u64 {
    samples / PERIOD_LENGTH
}

fn log_growth(payoff: f64) -> PerBet {
    BET_FRACTIONS.map(|fraction| (fraction * payoff).ln_1p())
}

/// Returns what is left of the reserve after some samples of the candidate.
fn reserve_after(samples: u64) -> f64 {
    RESERVE / (1.0 + samples as f64 / RESERVE_HALF_LIFE)
}
