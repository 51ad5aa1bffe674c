//! Reads a skill's file of cases.

use std::collections::HashMap;

use indexmap::IndexMap;
use stipule_plan::Prepared;
use stipule_source::yaml::{Fields, Node};
use stipule_source::{Code, Diagnostic, Report};

use crate::case::Case;
use crate::metrics::Metric;

/// The cases of one skill, and the thresholds that its metrics must meet.
#[derive(Debug)]
pub struct Suite {
    /// The cases, in the order of the file.
    pub cases: Vec<Case>,
    /// The limit on each metric that has one. The pass rate always has one.
    pub(crate) thresholds: IndexMap<Metric, f64>,
}

impl Suite {
    /// Reads a file of cases, and validates it against the skill. Returns `None` if it has errors.
    pub fn read(document: &Node, skill: &Prepared, report: &Report) -> Option<Self> {
        report.if_clean(|| {
            Fields::read(document, "a file of cases", report, |fields| {
                fields.format();
                Some(Self {
                    cases: read_cases(fields, skill),
                    thresholds: read_thresholds(fields),
                })
            })
        })
    }
}

fn read_cases(fields: &mut Fields<'_>, skill: &Prepared) -> Vec<Case> {
    let report = fields.report();
    let nodes = fields.optional("cases", Node::list).unwrap_or_default();

    let mut cases = Vec::new();
    let mut name_spans = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        let Some(case) = Case::read(node, index + 1, skill, report) else {
            continue;
        };

        let span = &node.nearest("/name").span;
        if let Some(other_span) = name_spans.insert(case.name.clone(), span) {
            let message = format!("two cases are named `{}`", case.name);
            let error = Diagnostic::error(Code::Duplicate, message, span);
            report.add(error.related(other_span, "the other case"));
        }
        cases.push(case);
    }
    cases
}

/// Reads the `thresholds`. Unless they say otherwise, every case must pass.
fn read_thresholds(fields: &mut Fields<'_>) -> IndexMap<Metric, f64> {
    let mut thresholds = IndexMap::from([(Metric::PassRate, 1.0)]);
    let Some(node) = fields.get("thresholds") else {
        return thresholds;
    };

    Fields::read(node, "`thresholds`", fields.report(), |fields| {
        for metric in Metric::ALL {
            if let Some(limit) = fields.optional(metric.name(), |node| metric.read_limit(node)) {
                thresholds.insert(metric, limit);
            }
        }
        Some(())
    });
    thresholds
}
