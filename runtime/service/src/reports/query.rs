//! What a report is asked for: a period, and the keys to group by.

use std::str::FromStr;
use std::time::Duration;

use stipule_engine::Timestamp;
use stipule_engine::store::decisions::Period;
use stipule_source::suggest;
use stipule_workspace::{Error, Result};

use crate::history::moment::Moment;

const DEFAULT_LENGTH: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const DEFAULT_KEYS: [GroupBy; 3] = [GroupBy::Skill, GroupBy::Version, GroupBy::Model];

const MINUTE_MILLIS: u32 = 60_000;
pub(super) const DAY_MILLIS: u32 = 24 * 60 * MINUTE_MILLIS;

/// The lengths of slots that are shorter than a day. Each divides a day, so no slot is in two days.
const SLOT_MINUTES: [u32; 6] = [1, 5, 15, 60, 180, 720];
const MAX_SLOTS: u64 = 16;

/// Which decisions to report on, and how to group them.
#[derive(Clone, Debug, Default)]
pub struct ReportQuery {
    /// The start of the period. The default is a week before its end.
    pub since: Option<Moment>,
    /// The end of the period. The default is now.
    pub until: Option<Moment>,
    /// The keys of the rows. The default is the skill, the version and the model.
    pub by: Vec<GroupBy>,
}

impl ReportQuery {
    pub(super) fn period(&self, now: Timestamp) -> Result<Period> {
        let until = match self.until {
            Some(until) => until.as_end(now),
            None => now.after(Duration::from_millis(1)),
        };
        let since = match self.since {
            Some(since) => since.as_start(now),
            None => until.before(DEFAULT_LENGTH),
        };
        if since >= until {
            return Err(Error::invalid_input(format!(
                "the period is empty, because it starts at {since} and ends at {until}"
            )));
        }

        Ok(Period {
            since,
            until,
            slot_millis: slot_millis(until.0 - since.0),
        })
    }

    /// Returns the keys, each once.
    pub(super) fn keys(&self) -> Vec<GroupBy> {
        let mut keys = Vec::new();
        for key in &self.by {
            if !keys.contains(key) {
                keys.push(*key);
            }
        }
        if keys.is_empty() {
            keys.extend(DEFAULT_KEYS);
        }
        keys
    }
}

/// Returns the shortest slot of which a period has few enough for a small chart, or else a day.
fn slot_millis(period_millis: u64) -> u32 {
    for minutes in SLOT_MINUTES {
        let millis = minutes * MINUTE_MILLIS;
        if period_millis / u64::from(millis) < MAX_SLOTS {
            return millis;
        }
    }
    DAY_MILLIS
}

/// Something that the rows of a report are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    /// The skill that the step ran.
    Skill,
    /// The version of that skill.
    Version,
    /// The name in the project of the model that answered.
    Model,
    /// The workflow of the run.
    Workflow,
    /// How the version and the model were chosen.
    Arm,
    /// The day in UTC on which the decision ended.
    Day,
}

impl GroupBy {
    const ALL: [Self; 6] = [
        Self::Skill,
        Self::Version,
        Self::Model,
        Self::Workflow,
        Self::Arm,
        Self::Day,
    ];

    /// Returns the name of the key, as it is typed and as rows have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skill => "skill",
            Self::Version => "version",
            Self::Model => "model",
            Self::Workflow => "workflow",
            Self::Arm => "arm",
            Self::Day => "day",
        }
    }
}

impl FromStr for GroupBy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        for key in Self::ALL {
            if key.name().eq_ignore_ascii_case(text) {
                return Ok(key);
            }
        }
        Err(suggest::advice(text, Self::ALL.map(Self::name)).unwrap_or_default())
    }
}
