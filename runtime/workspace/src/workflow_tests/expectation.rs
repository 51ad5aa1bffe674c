//! Reads a case's `expect` and `assert`, and compares a simulated run with them.

use serde_json::{Value, json};
use stipule_engine::record::Run;
use stipule_engine::simulation::{SimulatedRun, WorkResult};
use stipule_engine::{Failure, Path, Status};
use stipule_evals::differences;
use stipule_plan::expression::Expression;
use stipule_source::yaml::{Entry, Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Span, json};

use super::case::Reader;
use super::target::Target;

const RUN_STATUSES: [Status; 3] = [Status::Succeeded, Status::Failed, Status::Waiting];
const STEP_STATUSES: [Status; 5] = [
    Status::Succeeded,
    Status::Failed,
    Status::Skipped,
    Status::Waiting,
    Status::Pending,
];

/// All that a run must satisfy.
pub(super) struct Expectation {
    run: ExpectedWork,
    steps: Vec<ExpectedWork>,
    asserts: Vec<Expression>,
}

/// What is expected of the run, or of one of its steps.
struct ExpectedWork {
    path: Path,
    status: Status,
    /// Where the status is written or, if it is only implied, where the work is named.
    status_span: Span,
    input: Option<ExpectedValue>,
    output: Option<ExpectedValue>,
    error: Option<ExpectedValue>,
}

/// The fields that a value must have. The node gives each its place in the file.
struct ExpectedValue {
    value: Value,
    node: Node,
}

impl Reader<'_> {
    pub(super) fn read_expectation(&self, fields: &mut Fields<'_>) -> Expectation {
        let case_span = fields.node().span.first_line();
        let mut expectation = Expectation {
            run: ExpectedWork::with_status(Path::root(), Status::Succeeded, &case_span),
            steps: Vec::new(),
            asserts: Vec::new(),
        };

        if let Some(node) = fields.get("expect") {
            Fields::read(node, "`expect`", self.report, |fields| {
                self.read_result_fields(fields, &mut expectation.run);
                let steps =
                    fields.named("steps", |name, entry| self.read_expected_step(name, entry));
                expectation.steps = steps.into_values().collect();
                Some(())
            });
        }

        let read_assertion = |node: &Node| {
            let assertion = Expression::bare(node.excerpt()?)?;
            for step in assertion.steps_read() {
                Target::find(self.plan, step, &node.span)?;
            }
            self.plan.check_test_assertion(&assertion, self.report);
            Ok(assertion)
        };
        let asserts = fields.optional("assert", |list| list.each(read_assertion));
        expectation.asserts = asserts.unwrap_or_default();
        expectation
    }

    fn read_expected_step(&self, name: &str, entry: &Entry) -> Option<ExpectedWork> {
        let target = self
            .report
            .keep(Target::find(self.plan, name, &entry.key))?;
        if !target.is_single() {
            let message = format!("`{name}` is inside a loop, so it can happen more than once");
            let help = "name one item or round, as in `each[0]/draft` or `again#1/draft`";
            let error = Diagnostic::error(Code::InvalidValue, message, &entry.key);
            self.report.add(error.help(help));
            return None;
        }

        let path = target.address.to_path();
        let node = &entry.value;
        if node.map().is_err() {
            let status = self.report.keep(read_status(node, &STEP_STATUSES))?;
            return Some(ExpectedWork::with_status(path, status, &node.span));
        }

        let mut work = ExpectedWork::with_status(path, Status::Succeeded, &entry.key);
        Fields::read(node, "what is expected of a step", self.report, |fields| {
            self.read_result_fields(fields, &mut work);
            work.input = self.read_expected_value(fields, "input");
            Some(work)
        })
    }

    /// Reads `status`, `output` and `error`. Work must succeed, unless one of them says otherwise.
    fn read_result_fields(&self, fields: &mut Fields<'_>, work: &mut ExpectedWork) {
        work.output = self.read_expected_value(fields, "output");
        work.error = self.read_expected_value(fields, "error");
        if work
            .error
            .as_ref()
            .is_some_and(|error| !error.value.is_null())
        {
            work.status = Status::Failed;
        }

        let statuses: &[Status] = if work.path.is_root() {
            &RUN_STATUSES
        } else {
            &STEP_STATUSES
        };
        if let Some(node) = fields.get("status")
            && let Some(status) = self.report.keep(read_status(node, statuses))
        {
            work.status = status;
            work.status_span = node.span.clone();
        }
    }

    fn read_expected_value(
        &self,
        fields: &mut Fields<'_>,
        key: &'static str,
    ) -> Option<ExpectedValue> {
        let node = &fields.entry(key)?.value;
        Some(ExpectedValue {
            value: self.report.keep(self.read_value(node, None))?,
            node: node.clone(),
        })
    }
}

fn read_status(node: &Node, statuses: &[Status]) -> Read<Status> {
    let words: Vec<_> = statuses
        .iter()
        .map(|status| (status.name(), *status))
        .collect();
    node.word("status", &words)
}

impl Expectation {
    /// Returns the status that the run must end with.
    pub(super) fn status(&self) -> Status {
        self.run.status
    }

    /// Returns each way in which a run falls short, after its place in the file.
    pub(super) fn check(&self, run: &SimulatedRun) -> Vec<String> {
        let mut failures = Vec::new();
        for work in std::iter::once(&self.run).chain(&self.steps) {
            work.check(run, &mut failures);
        }
        if self.asserts.is_empty() {
            return failures;
        }

        let scope = assertion_scope(run);
        for assertion in &self.asserts {
            let span = assertion.span();
            let text = assertion.text().trim();
            match assertion.holds(&scope) {
                Ok(true) => {}
                Ok(false) => {
                    let values = describe_names(text, &scope);
                    failures.push(format!("{span}: `{text}` is false{values}"));
                }
                Err(error) => {
                    failures.push(format!("{span}: `{text}` cannot be evaluated: {error}"));
                }
            }
        }
        failures
    }
}

impl ExpectedWork {
    fn with_status(path: Path, status: Status, span: &Span) -> Self {
        Self {
            path,
            status,
            status_span: span.clone(),
            input: None,
            output: None,
            error: None,
        }
    }

    fn check(&self, run: &SimulatedRun, failures: &mut Vec<String>) {
        let actual = run.result_at(&self.path);
        let mut subject = "the run".to_owned();
        let mut prefix = String::new();
        if !self.path.is_root() {
            subject = format!("`{}`", self.path);
            prefix = format!("steps.{}.", self.path);
        }

        // The values of work that has ended in another way would only repeat the news.
        if actual.status != self.status {
            failures.push(format!(
                "{}: expected {subject} to {}, but it {}",
                self.status_span,
                describe_wanted(self.status),
                describe_actual(&self.path, &actual, run)
            ));
            return;
        }

        if let Some(input) = &self.input {
            let actual = actual.input.unwrap_or(&Value::Null);
            input.check(&format!("{prefix}input"), actual, failures);
        }
        if let Some(output) = &self.output {
            output.check(&format!("{prefix}output"), &actual.output, failures);
        }
        if let Some(error) = &self.error {
            error.check_error(&format!("{prefix}error"), actual.error, failures);
        }
    }
}

impl ExpectedValue {
    fn check(&self, field: &str, actual: &Value, failures: &mut Vec<String>) {
        compare(field, &self.value, &self.node, Some(actual), failures);
    }

    /// Text is a part of the error's message. A map has any of its `kind`, `message` and `step`.
    fn check_error(&self, field: &str, actual: Option<&Failure>, failures: &mut Vec<String>) {
        match (self.value.as_str(), actual) {
            (Some(part), Some(failure)) if failure.message.contains(part) => {}
            (Some(_), Some(failure)) => failures.push(format!(
                "{}: expected `{field}` to contain {}, but it is {}",
                self.node.span,
                self.value,
                json!(failure.message)
            )),
            _ => self.check(field, &json!(actual), failures),
        }
    }
}

/// Compares the fields that are expected, and ignores any others. A list must have its length.
fn compare(
    field: &str,
    expected: &Value,
    node: &Node,
    actual: Option<&Value>,
    failures: &mut Vec<String>,
) {
    let found = match (expected, actual) {
        (Value::Object(properties), Some(Value::Object(actual))) => {
            for (name, value) in properties {
                let node = node.get(name).unwrap_or(node);
                let field = format!("{field}.{name}");
                compare(&field, value, node, actual.get(name), failures);
            }
            return;
        }
        (Value::Array(items), Some(Value::Array(actual))) if items.len() == actual.len() => {
            for (index, (item, actual)) in items.iter().zip(actual).enumerate() {
                let node = node.nearest(&format!("/{index}"));
                let field = format!("{field}[{index}]");
                compare(&field, item, node, Some(actual), failures);
            }
            return;
        }
        (_, Some(actual)) if differences(field, expected, actual).is_empty() => return,
        (_, Some(actual)) => quote(actual),
        // An expected null must be present too, or a misspelled field would satisfy it.
        (_, None) => "absent".to_owned(),
    };
    let span = &node.span;
    let expected = quote(expected);
    failures.push(format!(
        "{span}: expected `{field}` to be {expected}, but it is {found}"
    ));
}

/// Quotes enough of a value that two texts which differ late can still be told apart.
fn quote(value: &Value) -> String {
    const MAX_CHARS: usize = 600;
    json::shorten(&value.to_string(), MAX_CHARS)
}

fn describe_wanted(status: Status) -> &'static str {
    match status {
        Status::Succeeded => "succeed",
        Status::Failed => "fail",
        Status::Skipped => "be skipped",
        Status::Waiting => "be waiting",
        _ => "be never reached",
    }
}

fn describe_actual(path: &Path, actual: &WorkResult<'_>, run: &SimulatedRun) -> String {
    match (actual.status, actual.error) {
        (Status::Failed, Some(failure)) => {
            let mut text = "failed".to_owned();
            if let Some(step) = &failure.step
                && step != path
            {
                text += &format!(" at `{step}`");
            }
            format!("{text} ({}): {}", failure.kind, failure.message)
        }
        (Status::Skipped, _) => "was skipped".to_owned(),
        (Status::Pending, _) => "was never reached".to_owned(),
        (Status::Waiting, _) => {
            let document = Run::from_state(&run.state, Status::Waiting);
            let mut waits = document.waiting.iter();
            match waits.find(|wait| path.is_root() || wait.step.is_within(path.as_str())) {
                Some(wait) => format!("is waiting at `{}`: {}", wait.step, wait.message),
                None => "is waiting".to_owned(),
            }
        }
        (status, _) => status.to_string(),
    }
}

/// Returns the values that an assertion can read.
fn assertion_scope(run: &SimulatedRun) -> Value {
    let document = Run::from_state(&run.state, run.state.status());
    let mut steps = json!(document.steps);
    for (name, step) in &document.steps {
        steps[name]["errors"] = json!(step.errors.as_deref().unwrap_or_default());
    }

    let ended_at = run.events.last().map(|event| event.at);
    let elapsed = ended_at.unwrap_or_default().since(document.started_at);
    json!({
        "input": document.input,
        "output": document.output,
        "status": document.status,
        "error": document.error,
        "steps": steps,
        "calls": run.calls,
        "run": {
            "id": document.id,
            "started_at": document.started_at,
            "ended_at": document.ended_at,
            "seconds": elapsed.as_secs_f64(),
        },
    })
}

/// Says what the names in a false assertion stand for, as in `, where output.total is 4`.
fn describe_names(text: &str, scope: &Value) -> String {
    let is_separator = |letter: char| !letter.is_alphanumeric() && !matches!(letter, '_' | '.');

    let mut described = Vec::new();
    for word in text.split(is_separator) {
        let pointer = format!("/{}", word.replace('.', "/"));
        if let Some(value) = scope.pointer(&pointer) {
            let description = format!("`{word}` is {}", quote(value));
            if !described.contains(&description) {
                described.push(description);
            }
        }
    }

    if described.is_empty() {
        return String::new();
    }
    format!(", where {}", described.join(" and "))
}
