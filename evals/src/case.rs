//! Reading a skill's cases.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report, Span};
use stipule_engine::rehearsal::{Fixture, Script};
use stipule_engine::{Failure, FailureKind};
use stipule_plan::Prepared;
use stipule_plan::expression::Expression;

use crate::Metric;

#[derive(Debug)]
pub struct Suite {
    pub cases: Vec<Case>,
    pub(crate) thresholds: IndexMap<Metric, f64>,
}

#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub script: Script,
    /// A rubric.
    pub judge: Option<String>,
    pub(crate) expect: Option<Value>,
    pub(crate) asserts: Vec<Expression>,
    pub(crate) findings: Option<Findings>,
}

#[derive(Debug)]
pub(crate) struct Findings {
    pub found: Expression,
    pub expected: Vec<Value>,
    pub absent: Vec<Value>,
}

impl Suite {
    pub fn read(document: &Node, skill: &Prepared, report: &Report) -> Option<Self> {
        let read = |fields: &mut Fields<'_>| {
            fields.format();
            let (listed, mut names) = (
                fields.optional("cases", Node::list).unwrap_or_default(),
                HashMap::new(),
            );
            let case = |(node, number): (&Node, usize)| {
                let case = Fields::read(node, "a case", report, |fields| {
                    Case::read(fields, number, skill)
                })?;
                let place = &node.nearest("/name").span;
                if let Some(first) = names.insert(case.name.clone(), place.clone()) {
                    let message = format!("two cases are named `{}`", case.name);
                    report.add(
                        Diagnostic::error(Code::Duplicate, message, place)
                            .related(&first, "the other one"),
                    );
                }
                Some(case)
            };
            let cases = listed.iter().zip(1..).filter_map(case).collect();
            let mut thresholds = IndexMap::from([(Metric::PassRate, 1.0)]);
            if let Some(written) = fields.get("thresholds") {
                Fields::read(written, "`thresholds`", report, |fields| {
                    let limit = |metric: Metric| {
                        Some((
                            metric,
                            fields.optional(metric.name(), |it| metric.read(it))?,
                        ))
                    };
                    thresholds.extend(Metric::ALL.into_iter().filter_map(limit));
                    Some(())
                });
            }
            Some(Self { cases, thresholds })
        };
        report.if_clean(|| Fields::read(document, "a file of cases", report, read))
    }
}

impl Case {
    fn read(fields: &mut Fields<'_>, number: usize, skill: &Prepared) -> Option<Self> {
        let (report, capabilities) = (
            fields.report(),
            &skill.skill.definition.terms.required_capabilities,
        );
        for key in [
            "input",
            "expect",
            "scope",
            "capabilities",
            "calls",
            "findings",
        ] {
            if let Some(data) = fields.node().get(key) {
                report.keep(data.check_faithful());
            }
        }

        let expression = |node: &Node| {
            Expression::bare(node.excerpt()?).inspect(|it| skill.check_reading(it, report))
        };
        let known = |name: &str, place: &Span| {
            let unknown = || {
                let message = format!("`{name}` is not among the skill's `required_capabilities`");
                Diagnostic::error(Code::UnknownCapability, message, place)
                    .suggest(name, capabilities)
            };
            report.keep(
                capabilities
                    .iter()
                    .find(|known| *known == name)
                    .cloned()
                    .ok_or_else(unknown),
            )
        };
        let exact = |fields: &mut Fields<'_>| {
            let (name, args, result) = (
                fields.require("capability"),
                fields.require("args"),
                fields.one_of(&["result", "error"]),
            );
            let result = match result? {
                ("result", node) => Ok(node.to_json()),
                (_, node) => Err(Failure::new(
                    FailureKind::Capability,
                    report.keep(node.text())?,
                )),
            };
            let capability = known(report.keep(name?.text())?, &name?.span)?;
            Some(Fixture {
                capability,
                args: Some(args?.to_json()),
                result,
            })
        };
        let calls = fields
            .optional("calls", Node::list)
            .unwrap_or_default()
            .iter();
        let mut fixtures: Vec<_> = calls
            .filter_map(|node| Fields::read(node, "a call", report, exact))
            .collect();
        let general = fields.named("capabilities", |name, entry| {
            Some(Fixture {
                capability: known(name, &entry.key)?,
                args: None,
                result: Ok(entry.value.to_json()),
            })
        });
        fixtures.extend(general.into_values());
        let scope = fields.named("scope", |name, entry| {
            known(name, &entry.key)
                .and(report.keep(entry.value.map()))
                .map(|_| entry.value.to_json())
        });
        let findings = |fields: &mut Fields<'_>| {
            let [expected, absent] = ["expected", "absent"].map(|key| {
                fields
                    .optional(key, |list| list.each(|it| Ok(it.to_json())))
                    .unwrap_or_default()
            });
            Some(Findings {
                found: fields.required("found", expression)?,
                expected,
                absent,
            })
        };
        Some(Self {
            name: fields
                .optional("name", Node::string)
                .unwrap_or_else(|| format!("case {number}")),
            judge: fields.optional("judge", Node::string),
            expect: fields.get("expect").map(Node::to_json),
            asserts: fields
                .optional("assert", |list| list.each(expression))
                .unwrap_or_default(),
            findings: fields
                .get("findings")
                .and_then(|node| Fields::read(node, "`findings`", report, findings)),
            script: Script {
                input: skill
                    .skill
                    .definition
                    .input_schema
                    .with_defaults(fields.require("input")?.to_json()),
                scope: scope.into_iter().collect(),
                fixtures,
                ..Script::default()
            },
        })
    }
}
