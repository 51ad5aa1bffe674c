//! The results of several models on the same work.

use indexmap::IndexMap;
use serde::Serialize;

use crate::report::EvalReport;

/// One report for each model.
#[derive(Debug, Serialize)]
pub struct ByModel<R> {
    /// The reports by the names of their models, in the order in which those were asked for.
    pub models: IndexMap<String, R>,
}

impl ByModel<EvalReport> {
    /// Returns whether every model meets every threshold.
    pub fn have_all_passed(&self) -> bool {
        self.models.values().all(|report| report.passed)
    }
}
