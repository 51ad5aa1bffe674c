//! Trying a candidate on what the stable version has answered.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Script;
use crate::RunId;
use crate::monitor::Monitor;

/// A step that has ended, and that a rollout's candidate is to try with the same input. It is
/// stored as the payload of a follow-up.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ShadowTask {
    /// The name under which the run keeps the version that the step has run.
    pub pin: String,
    /// The step's input, and the results of its calls.
    pub script: Script,
    /// The run's monitors, which score the candidate too.
    pub monitors: Vec<Arc<Monitor>>,
}

/// What makes a rehearsal a shadow.
pub(crate) struct ShadowOf {
    /// The run on whose step the candidate is tried.
    pub run: RunId,
    /// The name of that run's workflow, under which reports count the shadow.
    pub workflow: String,
    /// That run's monitors.
    pub monitors: Vec<Arc<Monitor>>,
}
