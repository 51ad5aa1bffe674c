//! Reads the cases of a test file.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::file::FileRef;
use stipule_contracts::schema::Violations;
use stipule_engine::event::RunHeader;
use stipule_engine::simulation::{Fixtures, SimulatedRun, Simulation};
use stipule_engine::{RunId, RunTemplate, Status, Timestamp};
use stipule_plan::policy::Principal;
use stipule_plan::{Plan, Sleep};
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report, Span};

use super::expectation::Expectation;
use crate::error::Result;

/// Every case starts at 2026-01-01T00:00:00Z, so that it has the same result on any day.
const DEFAULT_START: Timestamp = Timestamp(1_767_225_600_000);
const DEFAULT_RUN_ID: &str = "test";
const DEFAULT_PRINCIPAL: &str = "tester";

/// Reads the files that a value names, puts their values in their places, and returns them. With a
/// schema, plain text names a file too wherever the schema wants one.
pub type FileIntake<'a> = &'a dyn Fn(&mut Value, Option<&Schema>) -> Result<Vec<FileRef>>;

/// One run of a workflow with fixtures, and what it must come to.
pub struct TestCase {
    /// The case's `name`, or else `case N`.
    pub name: String,
    /// Where the case is written.
    pub span: Span,
    input: Value,
    /// The files that the case names anywhere.
    files: Vec<FileRef>,
    run_id: String,
    started_at: Timestamp,
    principal: String,
    fixtures: Arc<Fixtures>,
    expectation: Expectation,
}

impl TestCase {
    /// Returns the run that the case describes. With `asks_models`, a step without a fixture asks
    /// its real model.
    pub fn simulation(&self, template: &RunTemplate, asks_models: bool) -> Simulation {
        let id = RunId(self.run_id.clone());
        let header = RunHeader {
            files: self.files.clone(),
            principal: Principal {
                user: self.principal.clone(),
                claim: None,
            },
            ..template.header_for(id, self.input.clone())
        };
        Simulation {
            plan: Arc::clone(&template.plan),
            header,
            started_at: self.started_at,
            fixtures: Arc::clone(&self.fixtures),
            asks_models,
            may_end_waiting: self.expectation.status() == Status::Waiting,
        }
    }

    /// Returns each reason why the case fails, after its place in the file.
    pub fn grade(&self, run: &SimulatedRun) -> Vec<String> {
        let mut failures = Vec::new();
        for problem in &run.problems {
            let span = problem.span.as_ref().unwrap_or(&self.span);
            failures.push(format!("{span}: {}", problem.message));
        }

        // The run has been cut short, so whatever else differs is only a consequence.
        if failures.is_empty() {
            failures = self.expectation.check(run);
        }
        failures
    }
}

/// Reads the parts of a test file, and validates them against a plan.
pub(super) struct Reader<'a> {
    pub plan: &'a Plan,
    pub report: &'a Report,
    intake: FileIntake<'a>,
    /// The files that have been named since this was last emptied.
    files: RefCell<Vec<FileRef>>,
}

/// What all cases of a file start from.
struct Shared {
    fixtures: Fixtures,
    files: Vec<FileRef>,
}

/// Reads every case of a file, and reports its mistakes.
pub(super) fn read_file(
    document: &Node,
    plan: &Plan,
    intake: FileIntake<'_>,
    report: &Report,
) -> Vec<TestCase> {
    let reader = Reader {
        plan,
        report,
        intake,
        files: RefCell::default(),
    };
    let read = |fields: &mut Fields<'_>| reader.read_cases(fields);
    Fields::read(document, "a test file", report, read).unwrap_or_default()
}

impl Reader<'_> {
    fn read_cases(&self, fields: &mut Fields<'_>) -> Option<Vec<TestCase>> {
        fields.format();
        fields.require("workflow");
        let shared = Shared {
            fixtures: self.read_fixtures(fields),
            files: self.files.take(),
        };

        let nodes = fields.required("cases", |node| match node.list()? {
            [] => Err(node.invalid("`cases` is empty, so this file tests nothing")),
            nodes => Ok(nodes),
        })?;

        let mut cases = Vec::new();
        let mut names = HashSet::new();
        for (index, node) in nodes.iter().enumerate() {
            let read = |fields: &mut Fields<'_>| self.read_case(fields, index + 1, &shared);
            let Some(case) = Fields::read(node, "a case", self.report, read) else {
                continue;
            };
            if !names.insert(case.name.clone()) {
                let message = format!("this file already has a case `{}`", case.name);
                self.report
                    .add(Diagnostic::error(Code::Duplicate, message, &case.span));
            }
            cases.push(case);
        }
        Some(cases)
    }

    fn read_case(
        &self,
        fields: &mut Fields<'_>,
        number: usize,
        shared: &Shared,
    ) -> Option<TestCase> {
        let name = fields.optional("name", Node::string);
        let principal = fields.optional("principal", Node::string);
        let input = self.report.keep(self.read_input(fields));
        let fixtures = with_shared(self.read_fixtures(fields), &shared.fixtures);
        let expectation = self.read_expectation(fields);

        let mut run_id = None;
        let mut started_at = None;
        if let Some(run) = fields.get("run") {
            Fields::read(run, "`run`", self.report, |fields| {
                run_id = fields.optional("id", Node::string);
                started_at = fields.optional("started_at", read_time);
                Some(())
            });
        }

        let mut files = self.files.take();
        files.extend_from_slice(&shared.files);
        Some(TestCase {
            name: name.unwrap_or_else(|| format!("case {number}")),
            span: fields.node().span.first_line(),
            input: input?,
            files,
            run_id: run_id.unwrap_or_else(|| DEFAULT_RUN_ID.to_owned()),
            started_at: started_at.unwrap_or(DEFAULT_START),
            principal: principal.unwrap_or_else(|| DEFAULT_PRINCIPAL.to_owned()),
            fixtures: Arc::new(fixtures),
            expectation,
        })
    }

    /// Invalid input starts no run, so it is a mistake in the case and not a failure to expect.
    fn read_input(&self, fields: &mut Fields<'_>) -> Read<Value> {
        let no_input = Node::from_json(&serde_json::json!({}), &fields.node().span.first_line());
        let node = fields
            .entry("input")
            .map_or(&no_input, |entry| &entry.value);

        let schema = self.plan.input_schema.as_ref();
        let mut input = self.read_value(node, schema)?;
        if let Some(schema) = schema {
            let contract = format!("the input of `{}`", self.plan.name);
            input = schema
                .admit_input(input)
                .map_err(|violations| mismatch(node, &contract, &violations))?;
        }
        self.plan
            .concurrency_group(&input)
            .map_err(|reason| node.invalid(reason))?;
        Ok(input)
    }

    /// Reads a value as JSON, with the value of each file that it names in that name's place.
    pub(super) fn read_value(&self, node: &Node, schema: Option<&Schema>) -> Read<Value> {
        node.check_lossless()?;
        let mut value = node.to_json();

        let schema = schema.filter(|schema| schema.has_files());
        let files = (self.intake)(&mut value, schema).map_err(|error| {
            let mut unusable = Diagnostic::error(Code::UnreadableFile, error.message(), &node.span);
            unusable.help = error.help().map(str::to_owned);
            unusable
        })?;
        self.files.borrow_mut().extend(files);
        Ok(value)
    }
}

/// Adds the file's fixtures for the steps and the capabilities of which a case has none.
fn with_shared(own: Fixtures, shared: &Fixtures) -> Fixtures {
    let mut inherited = shared.clone();
    // A fixture for one item leaves the file's fixture to the other items.
    inherited.steps.retain(|address, _| {
        let mut own_addresses = own.steps.keys();
        !own_addresses.any(|own| own.includes(address))
    });
    inherited.calls.retain(|call| {
        let mut own_calls = own.calls.iter();
        !own_calls.any(|own| {
            own.capability == call.capability && (own.args.is_none() || own.args == call.args)
        })
    });

    inherited.steps.extend(own.steps);
    inherited.calls.extend(own.calls);
    inherited
}

fn read_time(node: &Node) -> Read<Timestamp> {
    let time = Sleep::Until.end(&node.text()?.into(), DEFAULT_START.0);
    let wanted = "a time such as `2027-03-01T09:00:00Z`, or a date";
    time.map(Timestamp).map_err(|_| node.expected(wanted))
}

/// Returns the error for a value that breaks a contract, at the first part of it that is wrong.
pub(super) fn mismatch(node: &Node, contract: &str, violations: &Violations) -> Diagnostic {
    let place = match violations.0.first() {
        Some(violation) => node.nearest(&violation.pointer),
        None => node,
    };
    let message = format!("this value does not match {contract}: {violations}");
    Diagnostic::error(Code::Mismatch, message, &place.span)
}
