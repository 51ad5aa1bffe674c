//! The flow check, which follows labels from their sources to the capabilities that send data out.
//!
//! A model that reads both untrusted and private data can be talked into giving the private data
//! away. So its answer may go out only past a person who is asked after the model has answered.

use std::collections::BTreeSet;
use std::fmt;

use stipule_source::{Code, Diagnostic, Report, Span};

use crate::expression::Expression;
use crate::policy::{Grant, Label};
use crate::{Action, Plan, SkillCall, Step};

/// Reports each unsafe flow. Returns the capabilities that are safe only because every call needs
/// approval.
pub(super) fn check(plan: &Plan, report: &Report) -> Vec<String> {
    check_from(plan, &Taint::of_input(plan), report)
}

/// Does the same for the runs that a trigger starts. Their input is untrusted, whatever the
/// workflow's `input_labels` say.
pub(super) fn check_triggered(plan: &Plan, trigger: &str, report: &Report) -> Vec<String> {
    let mut input = Taint::of_input(plan);
    input.untrusted = Some(Origin::Trigger(trigger));
    check_from(plan, &input, report)
}

fn check_from<'a>(plan: &'a Plan, input: &Taint<'a>, report: &Report) -> Vec<String> {
    let mut flow = Flow {
        report,
        answers: Vec::new(),
        needing_approval: BTreeSet::new(),
    };
    if has_outbound_capability(plan) {
        flow.follow_workflow(plan, input, &Position::default());
    }

    let capabilities = flow.needing_approval.into_iter();
    capabilities.map(str::to_owned).collect()
}

fn has_outbound_capability(plan: &Plan) -> bool {
    let sends_out = |plan: &Plan| {
        let mut grants = plan.steps.values().flat_map(|step| step.action.grants());
        grants.any(|grant| grant.contract.is_outbound())
    };
    sends_out(plan) || plan.uses.workflows.values().any(|child| sends_out(child))
}

/// Where labelled data enters a run.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Input,
    Capability(&'a str),
    Event(&'a str),
    Trigger(&'a str),
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("the workflow's input"),
            Self::Capability(name) => write!(f, "`{name}`"),
            Self::Event(name) => write!(f, "the event `{name}`"),
            Self::Trigger(name) => write!(f, "the trigger `{name}`"),
        }
    }
}

/// The answer of a model that has read both untrusted and private data.
struct RiskyAnswer<'a> {
    step: &'a Span,
    untrusted: Origin<'a>,
    private: Origin<'a>,
}

/// A set of indexes into [`Flow::answers`].
type Answers = BTreeSet<usize>;

/// What a value may have come from.
#[derive(Clone, Default)]
struct Taint<'a> {
    untrusted: Option<Origin<'a>>,
    private: Option<Origin<'a>>,
    answers: Answers,
}

impl<'a> Taint<'a> {
    fn labelled(labels: &[Label], origin: Origin<'a>) -> Self {
        Self {
            untrusted: labels.contains(&Label::Untrusted).then_some(origin),
            private: labels.contains(&Label::Private).then_some(origin),
            answers: Answers::new(),
        }
    }

    fn of_input(plan: &Plan) -> Self {
        let labels = plan.input_labels.as_deref().unwrap_or(&[Label::Untrusted]);
        Self::labelled(labels, Origin::Input)
    }

    /// Returns the taint of what a capability gives.
    fn of(grant: &'a Grant) -> Self {
        let contract = &grant.contract;
        Self::labelled(&contract.labels, Origin::Capability(&contract.name))
    }

    fn add(&mut self, other: &Self) {
        self.untrusted = self.untrusted.or(other.untrusted);
        self.private = self.private.or(other.private);
        self.answers.extend(&other.answers);
    }
}

/// What is certain when a step starts.
#[derive(Clone, Default)]
struct Position {
    /// The answers that have been given by then.
    earlier: Answers,
    /// Those of them after which a person has approved.
    approved: Answers,
    /// Whether the step, or one that runs its workflow, has `accept_flow`.
    is_waived: bool,
}

/// What a step or a workflow leaves behind when it succeeds.
#[derive(Clone, Default)]
struct Outcome<'a> {
    output: Taint<'a>,
    /// The answers that have been given by its end.
    earlier: Answers,
    /// The answers after which a person has approved within it.
    approved: Answers,
}

/// The walk over a plan and its child workflows.
struct Flow<'a, 'r> {
    report: &'r Report,
    answers: Vec<RiskyAnswer<'a>>,
    needing_approval: BTreeSet<&'a str>,
}

impl<'a> Flow<'a, '_> {
    fn follow_workflow(
        &mut self,
        plan: &'a Plan,
        input: &Taint<'a>,
        start: &Position,
    ) -> Outcome<'a> {
        let mut outcomes = vec![Outcome::default(); plan.steps.len()];
        let mut whole = Outcome::default();

        for &index in &plan.order {
            let step = &plan.steps[index];
            let position = position_of(step, start, &outcomes);
            let given = taint_of(&data_expressions(step), plan, input, &outcomes);
            let outcome = self.follow_step(step, given, position);

            whole.earlier.extend(&outcome.earlier);
            // A loop over nothing asks nobody.
            if step.must_succeed() && step.options.for_each.is_none() {
                whole.approved.extend(&outcome.approved);
            }
            outcomes[index] = outcome;
        }

        if let Some(output) = &plan.output {
            whole.output = taint_of(&output.expressions(), plan, input, &outcomes);
        }
        whole
    }

    fn follow_step(
        &mut self,
        step: &'a Step,
        mut given: Taint<'a>,
        mut position: Position,
    ) -> Outcome<'a> {
        let mut outcome = self.follow_round(step, &given, &position);

        // Each round reads the one before.
        if step.options.repeat.is_some() {
            given.add(&outcome.output);
            position.earlier.extend(&outcome.earlier);
            position.approved.extend(&outcome.approved);
            outcome = self.follow_round(step, &given, &position);
        }

        // A waiver on the model's own step vouches for its answer.
        if step.options.accept_flow.is_some() {
            outcome.output.answers.clear();
        }
        outcome
    }

    fn follow_round(
        &mut self,
        step: &'a Step,
        given: &Taint<'a>,
        position: &Position,
    ) -> Outcome<'a> {
        let mut outcome = Outcome {
            output: given.clone(),
            earlier: position.earlier.clone(),
            ..Outcome::default()
        };
        match &step.action {
            Action::Value | Action::Assert(_) | Action::Sleep(_) => {}
            Action::Approval(_) => {
                // The edited value keeps its labels, but exists only if a person has approved it.
                outcome.output.answers.clear();
                outcome.approved = position.earlier.clone();
            }
            // The key only picks the event, and no error quotes it.
            Action::Wait(wait) => {
                outcome.output = Taint::labelled(&[Label::Untrusted], Origin::Event(&wait.event));
            }
            Action::Workflow(child) => {
                // A child may add labels to what it is given, but cannot take any away.
                let labels = child.input_labels.as_deref().unwrap_or_default();
                let mut input = given.clone();
                input.add(&Taint::labelled(labels, Origin::Input));
                outcome = self.follow_workflow(child, &input, position);
            }
            Action::Call(grant) => {
                self.check_send(grant, given, step, position);
                outcome.output.add(&Taint::of(grant));
            }
            Action::Skill(_) | Action::Route(_) => {
                for call in step.action.versions() {
                    let answer = self.follow_skill(step, call, given, position);
                    outcome.output.add(&answer);
                }
                outcome.earlier.extend(&outcome.output.answers);
            }
        }
        outcome
    }

    /// Checks the calls that a skill makes, and returns the taint of its answer.
    fn follow_skill(
        &mut self,
        step: &'a Step,
        call: &'a SkillCall,
        given: &Taint<'a>,
        position: &Position,
    ) -> Taint<'a> {
        let mut answer = given.clone();
        for entry in call.resolved.prepared.context_calls.values() {
            if let Some(grant) = call.grants.get(&entry.capability) {
                self.check_send(grant, given, step, position);
                answer.add(&Taint::of(grant));
            }
        }
        for grant in call.tools() {
            answer.add(&Taint::of(grant));
        }

        // An approval of what this model has read says nothing of what it makes of that.
        if let (Some(untrusted), Some(private)) = (answer.untrusted, answer.private) {
            answer.answers.insert(self.answers.len());
            self.answers.push(RiskyAnswer {
                step: &step.span,
                untrusted,
                private,
            });
        }

        for grant in call.tools() {
            self.check_send(grant, &answer, step, position);
        }
        answer
    }

    /// Checks one call, which may carry `data` out.
    fn check_send(&mut self, grant: &'a Grant, data: &Taint<'_>, step: &Step, position: &Position) {
        let name = &grant.contract.name;
        if position.is_waived || !grant.contract.is_outbound() {
            return;
        }
        let Some(&unapproved) = data.answers.difference(&position.approved).next() else {
            return;
        };

        if grant.always_needs_approval() {
            // The skill's own demand for approval is pinned, but policy's can be withdrawn.
            if !grant.needs_approval {
                self.needing_approval.insert(name);
            }
            return;
        }

        let error = unsafe_flow(&self.answers[unapproved], name, step);
        self.report.add(error);
    }
}

fn unsafe_flow(answer: &RiskyAnswer<'_>, capability: &str, step: &Step) -> Diagnostic {
    let message = format!(
        "a model that reads untrusted data ({}) and private data ({}) can send data to \
         `{capability}`",
        answer.untrusted, answer.private
    );
    let mut error = Diagnostic::error(Code::UnsafeFlow, message, &step.span);

    let mut remedies = vec![format!("allow `{capability}` only with `approval: true`")];
    let is_same_step = std::ptr::eq(answer.step, &step.span);
    if !is_same_step {
        error = error.related(answer.step, "this model reads both kinds of data");
        remedies.push("put an `approval` step between the model and this step".to_owned());
    }
    if let Origin::Input = answer.untrusted {
        remedies.push("write `input_labels: []` if you trust the input".to_owned());
    }

    let remedies = remedies.join(", ");
    error.help(format!(
        "{remedies}, or explain why the flow is safe in `accept_flow`"
    ))
}

/// Returns what is certain when a step starts, given what was certain when its workflow started.
fn position_of(step: &Step, start: &Position, outcomes: &[Outcome<'_>]) -> Position {
    let mut position = start.clone();
    position.is_waived |= step.options.accept_flow.is_some();
    for &need in &step.needs {
        position.earlier.extend(&outcomes[need].earlier);
    }
    for &approval in &step.approvals_given {
        position.approved.extend(&outcomes[approval].approved);
    }
    position
}

/// Returns the expressions whose values a step passes on. Those of `when` and `until` only steer
/// it.
fn data_expressions(step: &Step) -> Vec<&Expression> {
    let mut expressions = match &step.action {
        // An approval passes on only the value that the person may correct.
        Action::Approval(review) => match &review.edit {
            Some(edit) => edit.value.expressions(),
            None => return Vec::new(),
        },
        _ => step.input.expressions(),
    };
    // Later steps can read the error of an assertion, which may quote any of its values.
    if let Action::Assert(assertion) = &step.action {
        expressions.extend(assertion.expressions());
    }
    if let Some(for_each) = &step.options.for_each {
        expressions.extend(for_each.list.expressions());
    }
    for (_, pins) in step.scope.values() {
        expressions.extend(pins.expressions());
    }
    for call in step.action.skills() {
        if let Some(specialization) = call.specialization() {
            expressions.extend(specialization.expressions());
        }
    }
    expressions
}

/// Returns the taint of all that these expressions read.
fn taint_of<'a>(
    expressions: &[&Expression],
    plan: &Plan,
    input: &Taint<'a>,
    outcomes: &[Outcome<'a>],
) -> Taint<'a> {
    let mut taint = Taint::default();
    for read in expressions.iter().flat_map(|part| part.step_reads()) {
        if let Some(step) = plan.steps.get_index_of(read.step) {
            taint.add(&outcomes[step].output);
        }
    }
    if expressions.iter().any(|part| part.mentions("input")) {
        taint.add(input);
    }
    taint
}
