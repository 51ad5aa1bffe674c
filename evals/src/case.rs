//! Reads one eval case.

use std::cell::RefCell;

use serde_json::{Map, Value};
use stipule_engine::rehearsal::{Fixture, Script};
use stipule_engine::{Failure, FailureKind};
use stipule_plan::Prepared;
use stipule_plan::expression::Expression;
use stipule_source::yaml::{Entry, Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report, Span};

/// The values of these keys become JSON, so they must keep their meaning in JSON.
const DATA_KEYS: [&str; 7] = [
    "specialization",
    "input",
    "expect",
    "scope",
    "capabilities",
    "calls",
    "findings",
];

const SPECIALIZATION_KEYS: [&str; 5] = ["role", "templates", "stack", "path", "testing_mode"];

/// One input to a skill, and what its decision must satisfy.
#[derive(Clone, Debug)]
pub struct Case {
    /// The case's `name`, or else `case N`.
    pub name: String,
    /// The input, and the answers to the skill's calls.
    pub script: Script,
    /// The step that the case stands in for, and what that step computes in a run.
    pub step: StepValues,
    /// The capabilities that it names, and that only a step can give to the skill.
    pub step_capabilities: Vec<String>,
    /// The rubric that a judging model applies to the output.
    pub judge: Option<String>,
    /// The fields that the output must have, with their values.
    pub(crate) expect: Option<Value>,
    /// The conditions that must hold.
    pub(crate) asserts: Vec<Expression>,
    /// The labels that precision and recall are measured against.
    pub(crate) findings: Option<Findings>,
}

/// What a case says about the workflow step that it stands in for.
#[derive(Clone, Debug, Default)]
pub struct StepValues {
    /// The step, as `WORKFLOW/STEP`.
    pub name: Option<String>,
    /// The values of those fields of its `specialization` that are expressions.
    pub specialization: Map<String, Value>,
    /// The run's stack, for a step that follows a `language_skills` step.
    pub stack: Option<Vec<String>>,
}

/// The items that a decision should and should not report.
#[derive(Clone, Debug)]
pub(crate) struct Findings {
    /// The expression that takes the reported items from a decision.
    pub found: Expression,
    /// The items that should be reported.
    pub expected: Vec<Value>,
    /// The items that should not be reported.
    pub absent: Vec<Value>,
}

impl Case {
    /// Reads a case. `number` is its place in the file, from 1.
    pub(crate) fn read(
        node: &Node,
        number: usize,
        skill: &Prepared,
        report: &Report,
    ) -> Option<Self> {
        let reader = CaseReader {
            skill,
            report,
            step_capabilities: RefCell::default(),
        };
        Fields::read(node, "a case", report, |fields| {
            reader.read_case(fields, number)
        })
    }
}

/// Reads the parts of a case, and validates them against the skill.
struct CaseReader<'a> {
    skill: &'a Prepared,
    report: &'a Report,
    step_capabilities: RefCell<Vec<String>>,
}

impl CaseReader<'_> {
    fn read_case(&self, fields: &mut Fields<'_>, number: usize) -> Option<Case> {
        for key in DATA_KEYS {
            if let Some(data) = fields.node().get(key) {
                self.report.keep(data.check_lossless());
            }
        }

        let fixtures = self.read_fixtures(fields);
        let scope = fields.named("scope", |name, entry| self.read_scope(name, entry));
        let name = fields.optional("name", Node::string);
        let step = self.read_step_values(fields);
        let judge = fields.optional("judge", Node::string);
        let expect = fields.get("expect").map(Node::to_json);
        let asserts = fields.optional("assert", |list| {
            list.each(|node| self.read_expression(node))
        });
        let findings = fields
            .get("findings")
            .and_then(|node| self.read_findings(node));
        let input = fields.require("input")?.to_json();

        let input_schema = &self.skill.skill.definition.input_schema;
        let script = Script {
            input: input_schema.with_defaults(input),
            scope: scope.into_iter().collect(),
            fixtures,
            ..Script::default()
        };
        Some(Case {
            name: name.unwrap_or_else(|| format!("case {number}")),
            script,
            step,
            step_capabilities: self.step_capabilities.take(),
            judge,
            expect,
            asserts: asserts.unwrap_or_default(),
            findings,
        })
    }

    fn read_step_values(&self, fields: &mut Fields<'_>) -> StepValues {
        let specialization = fields
            .get("specialization")
            .and_then(|node| self.read_specialization(node));

        StepValues {
            name: fields.optional("step", Node::string),
            specialization: specialization.unwrap_or_default(),
            stack: fields.optional("stack", read_stack),
        }
    }

    fn read_specialization(&self, node: &Node) -> Option<Map<String, Value>> {
        Fields::read(node, "`specialization`", self.report, |fields| {
            let mut values = Map::new();
            for key in SPECIALIZATION_KEYS {
                if let Some(entry) = fields.entry(key) {
                    values.insert(key.to_owned(), entry.value.to_json());
                }
            }
            Some(values)
        })
    }

    /// Reads the answers to calls: first `calls`, which match exact arguments, and then
    /// `capabilities`, which match any.
    fn read_fixtures(&self, fields: &mut Fields<'_>) -> Vec<Fixture> {
        let mut fixtures = Vec::new();
        for node in fields.optional("calls", Node::list).unwrap_or_default() {
            let call = Fields::read(node, "a call", self.report, |fields| self.read_call(fields));
            if let Some(fixture) = call {
                fixtures.push(fixture);
            }
        }

        let for_any_arguments = fields.named("capabilities", |name, entry| {
            Some(Fixture {
                capability: self.report.keep(self.capability(name, &entry.key))?,
                args: None,
                result: Ok(entry.value.to_json()),
            })
        });
        fixtures.extend(for_any_arguments.into_values());
        fixtures
    }

    fn read_call(&self, fields: &mut Fields<'_>) -> Option<Fixture> {
        let capability = fields.require("capability");
        let args = fields.require("args");
        let result = match fields.one_of(&["result", "error"])? {
            ("result", node) => Ok(node.to_json()),
            (_, node) => {
                let message = self.report.keep(node.text())?;
                Err(Failure::new(FailureKind::Capability, message))
            }
        };

        let capability = capability?;
        let name = self.report.keep(capability.text())?;
        Some(Fixture {
            capability: self.report.keep(self.capability(name, &capability.span))?,
            args: Some(args?.to_json()),
            result,
        })
    }

    /// Reads the arguments that are pinned for one capability.
    fn read_scope(&self, name: &str, entry: &Entry) -> Option<Value> {
        let capability = self.report.keep(self.capability(name, &entry.key));
        let arguments = self.report.keep(entry.value.map());

        if capability.is_none() || arguments.is_none() {
            return None;
        }
        Some(entry.value.to_json())
    }

    fn read_findings(&self, node: &Node) -> Option<Findings> {
        Fields::read(node, "`findings`", self.report, |fields| {
            let expected = fields.optional("expected", read_values);
            let absent = fields.optional("absent", read_values);
            let found = fields.required("found", |node| self.read_expression(node))?;

            Some(Findings {
                found,
                expected: expected.unwrap_or_default(),
                absent: absent.unwrap_or_default(),
            })
        })
    }

    /// Reads an expression over a decision, and checks it against the skill's schemas.
    fn read_expression(&self, node: &Node) -> Read<Expression> {
        let expression = Expression::bare(node.excerpt()?)?;
        self.skill
            .check_decision_expression(&expression, self.report);
        Ok(expression)
    }

    /// Returns the name of a capability, if the skill requires it or a step can offer it.
    fn capability(&self, name: &str, span: &Span) -> Read<String> {
        let required = &self.skill.skill.definition.metadata.required_capabilities;
        if required.iter().any(|capability| capability == name) {
            return Ok(name.to_owned());
        }

        if self.skill.answers_in_text() {
            self.step_capabilities.borrow_mut().push(name.to_owned());
            return Ok(name.to_owned());
        }

        let message = format!("`{name}` is not listed in the skill's `required_capabilities`");
        let error = Diagnostic::error(Code::UnknownCapability, message, span);
        Err(error.suggest(name, required))
    }
}

/// Reads a list, or a text with commas.
fn read_stack(node: &Node) -> Read<Vec<String>> {
    match node.text() {
        Ok(text) => Ok(text.split(',').map(str::to_owned).collect()),
        Err(_) => node.each(Node::string),
    }
}

fn read_values(list: &Node) -> Read<Vec<Value>> {
    list.each(|node| Ok(node.to_json()))
}
