//! How much of the traffic a candidate has.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Phase;

const HOLDBACK_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Shadow,
    /// In percent.
    Canary(f64),
    Holdback,
}

impl Stage {
    pub fn phase(self) -> Phase {
        match self {
            Self::Shadow => Phase::Shadow,
            Self::Canary(_) => Phase::Canary,
            Self::Holdback => Phase::Holdback,
        }
    }

    /// The part of all keys that the candidate answers.
    pub fn share(self) -> f64 {
        match self {
            Self::Shadow => 0.0,
            Self::Canary(percent) => percent / 100.0,
            Self::Holdback => 1.0 - HOLDBACK_SHARE,
        }
    }
}

impl FromStr for Stage {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().trim_end_matches('%').parse() {
            _ if text.trim().eq_ignore_ascii_case("shadow") => Ok(Self::Shadow),
            Ok(percent) if (0.01..=100.0).contains(&percent) => Ok(Self::Canary(percent)),
            _ => Err("a stage is `shadow`, or a percentage from 0.01 to 100".to_owned()),
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shadow => f.write_str("shadow"),
            Self::Canary(percent) => write!(f, "{percent}%"),
            Self::Holdback => f.write_str("holdback"),
        }
    }
}
