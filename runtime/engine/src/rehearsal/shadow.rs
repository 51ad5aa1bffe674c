//! Trying a candidate on what the stable version has just answered.

use std::sync::Arc;

use stipule_plan::Plan;
use stipule_rollout::Sample;

use super::Script;

/// A step that has ended, and that a rollout's candidate is to try with the same input.
#[derive(Debug)]
pub struct Shadow {
    /// A plan of that one step, with the candidate.
    pub(crate) plan: Arc<Plan>,
    /// The step's input, and the results of its calls.
    pub(crate) script: Script,
    /// The stable version's half of the pair.
    pub(crate) sample: Sample,
}
