//! The stages of a rollout, which say how much of the traffic the candidate has.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The fraction of keys that stay on the old version during the holdback.
const HOLDBACK_SHARE: f64 = 0.05;

/// One step of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The stable version answers, and the candidate is tried on the same input without effect.
    Shadow,
    /// The candidate answers this percentage of keys.
    Canary(f64),
    /// The candidate has been promoted, and a few keys stay on the old version for comparison.
    Holdback,
}

/// The kind of a stage. Each phase has guards of its own, so all canary stages share theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "variant docs would turn OpenAPI's `enum` into `oneOf`"
)]
pub enum Phase {
    Shadow,
    Canary,
    Holdback,
}

impl Stage {
    /// Returns the phase that this stage belongs to.
    pub fn phase(self) -> Phase {
        match self {
            Self::Shadow => Phase::Shadow,
            Self::Canary(_) => Phase::Canary,
            Self::Holdback => Phase::Holdback,
        }
    }

    /// Returns the fraction of all keys that the candidate answers, from 0 to 1.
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
        let text = text.trim();
        if text.eq_ignore_ascii_case("shadow") {
            return Ok(Self::Shadow);
        }

        match text.trim_end_matches('%').parse() {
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
