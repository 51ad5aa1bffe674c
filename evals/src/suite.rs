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
    /// Reads a file of cases, and validates it against the skill. The file may be a bare list.
    /// `table` has the cases of a table, which come first. Returns `None` if there are errors.
    pub fn read(
        document: &Node,
        table: &[Node],
        skill: &Prepared,
        report: &Report,
    ) -> Option<Self> {
        report.if_clean(|| {
            if let Ok(listed) = document.list() {
                return Some(Self {
                    cases: read_cases(table, listed, skill, report),
                    thresholds: default_thresholds(),
                });
            }

            Fields::read(document, "a file of cases", report, |fields| {
                fields.format();
                // Monitors score live decisions, so they are read apart from the cases.
                fields.get("monitors");
                let listed = fields.optional("cases", Node::list).unwrap_or_default();
                Some(Self {
                    cases: read_cases(table, listed, skill, report),
                    thresholds: read_thresholds(fields),
                })
            })
        })
    }
}

fn read_cases(table: &[Node], listed: &[Node], skill: &Prepared, report: &Report) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut name_spans = HashMap::new();
    for (index, node) in table.iter().enumerate().chain(listed.iter().enumerate()) {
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

/// Unless the file says otherwise, every case must pass.
fn default_thresholds() -> IndexMap<Metric, f64> {
    IndexMap::from([(Metric::PassRate, 1.0)])
}

fn read_thresholds(fields: &mut Fields<'_>) -> IndexMap<Metric, f64> {
    let mut thresholds = default_thresholds();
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
