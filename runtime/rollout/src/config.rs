//! The settings that a rollout is started with.

use serde::{Deserialize, Serialize};
use stipule_contracts::skill::dotted_name;

use crate::Stage;
use crate::guard::GuardKind;

/// The settings of one rollout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RolloutConfig {
    /// The stages before the promotion, in order.
    pub stages: Vec<Stage>,
    /// How many samples each stage needs before the rollout may leave it.
    pub min_samples: u64,
    /// The names of the feedback scores that get a guard.
    pub metrics: Vec<String>,
    /// Whether the rollout may advance by itself even though it has no metric.
    pub auto_promote: bool,
}

impl Default for RolloutConfig {
    fn default() -> Self {
        Self {
            stages: vec![
                Stage::Shadow,
                Stage::Canary(5.0),
                Stage::Canary(25.0),
                Stage::Canary(50.0),
            ],
            min_samples: 100,
            metrics: Vec::new(),
            auto_promote: false,
        }
    }
}

impl RolloutConfig {
    /// Validates the settings. The error is a message for the person who chose them.
    pub fn validate(&self) -> Result<(), String> {
        let is_rising = self
            .stages
            .is_sorted_by(|earlier, later| earlier.share() < later.share());
        if self.stages.is_empty() || self.stages.contains(&Stage::Holdback) || !is_rising {
            let message = "stages must be an optional `shadow` followed by increasing \
                           percentages, as in `shadow,5,25,50`";
            return Err(message.to_owned());
        }

        if self.min_samples == 0 {
            return Err("a stage needs at least 1 sample".to_owned());
        }

        for (index, metric) in self.metrics.iter().enumerate() {
            dotted_name(metric)?;
            let is_built_in = GuardKind::from_name(metric) != GuardKind::Metric;
            let is_repeated = self.metrics[..index].contains(metric);
            if is_built_in || is_repeated {
                return Err(format!("`{metric}` already has a guard"));
            }
        }
        Ok(())
    }
}
