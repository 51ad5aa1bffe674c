//! The results of a project's tests, and the steps that they cover.

use indexmap::IndexMap;
use serde::Serialize;
use stipule_engine::event::Fact;
use stipule_engine::simulation::SimulatedRun;
use stipule_evals::escape_xml;
use stipule_plan::{Action, Plan};
use stipule_source::Report;
use stipule_workspace::Workspace;

/// What `stipule test` has found.
#[derive(Debug, Serialize)]
pub struct TestReport {
    /// Whether every case has passed.
    pub passed: bool,
    /// The result of each case, in the order of the files.
    pub cases: Vec<TestResult>,
    /// The steps that no case has run. If the report is about several workflows, each is written
    /// as `WORKFLOW/STEP`.
    pub uncovered: Vec<String>,
    /// The same steps, by the names of their workflows.
    pub workflows: IndexMap<String, WorkflowCoverage>,
}

/// The result of one case.
#[derive(Debug, Serialize)]
pub struct TestResult {
    /// The name of the case.
    pub name: String,
    /// Whether it has passed.
    pub passed: bool,
    /// Each reason why it has failed, after its place as `FILE:LINE:COLUMN`.
    pub failures: Vec<String>,
    /// The workflow that it tests.
    pub workflow: String,
    /// The path of its file from the project's root.
    pub file: String,
    /// The line on which it starts.
    pub line: usize,
    /// How much real time it has taken.
    #[serde(skip)]
    pub seconds: f64,
}

/// How much of one workflow the cases have run.
#[derive(Debug, Serialize)]
pub struct WorkflowCoverage {
    /// How many steps it has.
    pub steps: usize,
    /// Those that no case has run.
    pub uncovered: Vec<String>,
}

/// The workflows that a report is about, with the steps that have yet to be run.
#[derive(Default)]
pub(super) struct Coverage(IndexMap<String, WorkflowCoverage>);

impl Coverage {
    /// Starts with every workflow of the project, so that one without any test shows too.
    pub(super) fn of_all(workspace: &Workspace) -> Self {
        let mut coverage = Self::default();
        let files = workspace.workflows();
        for path in files.paths() {
            if let Some(workflow) = files.read(path, &Report::default()) {
                let steps = workflow.source()["steps"].as_object().into_iter().flatten();
                coverage.add(&workflow.name, steps.map(|(name, _)| name.as_str()));
            }
        }
        coverage
    }

    pub(super) fn add_workflow(&mut self, plan: &Plan) {
        self.add(&plan.name, plan.steps.keys().map(String::as_str));
    }

    fn add<'a>(&mut self, workflow: &str, steps: impl Iterator<Item = &'a str>) {
        let uncovered: Vec<_> = steps.map(str::to_owned).collect();
        let coverage = WorkflowCoverage {
            steps: uncovered.len(),
            uncovered,
        };
        self.0.entry(workflow.to_owned()).or_insert(coverage);
    }

    /// Counts the steps that a run has begun. A step of a child workflow counts for that workflow.
    pub(super) fn add_run(&mut self, plan: &Plan, run: &SimulatedRun) {
        // A step that has only lacked its fixture has not been tested.
        if !run.problems.is_empty() {
            return;
        }

        for event in &run.events {
            if !matches!(
                event.fact,
                Fact::Started(_) | Fact::Succeeded(_) | Fact::Failed { .. }
            ) {
                continue;
            }
            let mut workflow = plan;
            for name in event.path.step_names() {
                if let Some(coverage) = self.0.get_mut(&workflow.name) {
                    coverage.uncovered.retain(|step| step != name);
                }
                match workflow.steps.get(name).map(|step| &step.action) {
                    Some(Action::Workflow(child)) => workflow = child,
                    _ => break,
                }
            }
        }
    }
}

impl TestReport {
    pub(super) fn new(cases: Vec<TestResult>, coverage: Coverage) -> Self {
        let Coverage(workflows) = coverage;
        let mut uncovered = Vec::new();
        for (workflow, coverage) in &workflows {
            for step in &coverage.uncovered {
                if workflows.len() > 1 {
                    uncovered.push(format!("{workflow}/{step}"));
                } else {
                    uncovered.push(step.clone());
                }
            }
        }

        Self {
            passed: cases.iter().all(|case| case.passed),
            cases,
            uncovered,
            workflows,
        }
    }

    /// Returns the results of each file's cases.
    pub fn by_file(&self) -> impl Iterator<Item = &[TestResult]> {
        self.cases.chunk_by(|left, right| left.file == right.file)
    }

    /// Returns the report as JUnit XML, with a suite for each file.
    pub fn junit(&self) -> String {
        let mut xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned();
        xml += &format!("<testsuites {}>\n", counts(&self.cases));
        for cases in self.by_file() {
            let file = escape_xml(&cases[0].file);
            xml += &format!("  <testsuite name=\"{file}\" {}>\n", counts(cases));
            for case in cases {
                xml += &format!("    {}\n", case.to_xml());
            }
            xml += "  </testsuite>\n";
        }
        xml + "</testsuites>\n"
    }
}

impl TestResult {
    fn to_xml(&self) -> String {
        let mut xml = format!(
            "<testcase classname=\"{}\" name=\"{}\" file=\"{}\" line=\"{}\" time=\"{:.3}\">",
            escape_xml(&self.workflow),
            escape_xml(&self.name),
            escape_xml(&self.file),
            self.line,
            self.seconds
        );
        let failures = escape_xml(&self.failures.join("\n"));
        if let Some(first_line) = failures.lines().next() {
            xml += &format!("<failure message=\"{first_line}\">{failures}</failure>");
        }
        xml + "</testcase>"
    }
}

fn counts(cases: &[TestResult]) -> String {
    let failures = cases.iter().filter(|case| !case.passed).count();
    format!("tests=\"{}\" failures=\"{failures}\"", cases.len())
}
