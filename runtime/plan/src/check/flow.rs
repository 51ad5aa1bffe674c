//! The flow check. A model that reads both untrusted and private data can be talked into giving the
//! latter away, so what it says may go out only past a person who is asked after it has spoken.

use std::collections::BTreeSet;

use stipule_contracts::{Code, Diagnostic, Report, Span};

use crate::expression::Expression;
use crate::policy::{Grant, Label};
use crate::{Action, Plan, SkillCall, Step};

/// Reports each unsafe flow. Returns the capabilities that are safe only because every call needs
/// approval.
pub(super) fn check(plan: &Plan, report: &Report) -> Vec<String> {
    let mut flow = Flow {
        report,
        answers: Vec::new(),
        needing_approval: BTreeSet::new(),
    };
    if has_outbound_capability(plan) {
        let labels = plan.input_labels.as_deref().unwrap_or(&[Label::Untrusted]);
        flow.workflow(
            plan,
            &Taint::labelled(labels, Origin::Input),
            &Position::default(),
        );
    }
    flow.needing_approval
        .into_iter()
        .map(str::to_owned)
        .collect()
}

fn has_outbound_capability(plan: &Plan) -> bool {
    let plans = [plan]
        .into_iter()
        .chain(plan.uses.workflows.values().map(|child| &**child));
    let mut grants = plans
        .flat_map(|plan| plan.steps.values())
        .flat_map(|step| step.action.grants());
    grants.any(|grant| grant.contract.labels.contains(&Label::Outbound))
}

#[derive(Clone, Copy)]
enum Origin<'a> {
    Input,
    Capability(&'a str),
}

impl std::fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Input => f.write_str("the workflow's input"),
            Self::Capability(name) => write!(f, "`{name}`"),
        }
    }
}

/// The answer of a model that has read both untrusted and private data.
struct RiskyAnswer<'a> {
    step: &'a Span,
    untrusted: Origin<'a>,
    private: Origin<'a>,
}

/// Indexes into [`Flow::answers`].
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

    fn of(grant: &'a Grant) -> Self {
        Self::labelled(
            &grant.contract.labels,
            Origin::Capability(&grant.contract.name),
        )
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

struct Flow<'a, 'r> {
    report: &'r Report,
    answers: Vec<RiskyAnswer<'a>>,
    needing_approval: BTreeSet<&'a str>,
}

impl<'a> Flow<'a, '_> {
    fn workflow(&mut self, plan: &'a Plan, input: &Taint<'a>, start: &Position) -> Outcome<'a> {
        let mut outcomes = vec![Outcome::default(); plan.steps.len()];
        let mut whole = Outcome::default();

        for &index in &plan.order {
            let step = &plan.steps[index];
            let mut position = start.clone();
            position.is_waived |= step.options.accept_flow.is_some();
            for &need in &step.needs {
                position.earlier.extend(&outcomes[need].earlier);
            }
            for &approval in &step.approvals_given {
                position.approved.extend(&outcomes[approval].approved);
            }

            let mut given = read(&data_expressions(step), plan, input, &outcomes);
            let mut outcome = self.step(step, &given, &position);
            // Each round reads the one before.
            if step.options.repeat.is_some() {
                given.add(&outcome.output);
                position.earlier.extend(&outcome.earlier);
                position.approved.extend(&outcome.approved);
                outcome = self.step(step, &given, &position);
            }
            // A waiver on the model's own step vouches for what it says.
            if step.options.accept_flow.is_some() {
                outcome.output.answers.clear();
            }

            whole.earlier.extend(&outcome.earlier);
            // A loop over nothing asks nobody.
            if step.must_succeed() && step.options.for_each.is_none() {
                whole.approved.extend(&outcome.approved);
            }
            outcomes[index] = outcome;
        }

        if let Some(output) = &plan.output {
            whole.output = read(&output.expressions(), plan, input, &outcomes);
        }
        whole
    }

    fn step(&mut self, step: &'a Step, given: &Taint<'a>, position: &Position) -> Outcome<'a> {
        let mut outcome = Outcome {
            output: given.clone(),
            earlier: position.earlier.clone(),
            ..Outcome::default()
        };
        match &step.action {
            Action::Value => {}
            Action::Approval(_) => {
                outcome.output = Taint::default();
                outcome.approved = position.earlier.clone();
            }
            Action::Workflow(child) => {
                // A child may add labels to what it is given, but cannot take any away.
                let mut input = given.clone();
                input.add(&Taint::labelled(
                    child.input_labels.as_deref().unwrap_or_default(),
                    Origin::Input,
                ));
                outcome = self.workflow(child, &input, position);
            }
            Action::Call(grant) => {
                self.send(grant, given, step, position);
                outcome.output.add(&Taint::of(grant));
            }
            Action::Skill(_) | Action::Route(_) => {
                for call in step.action.versions() {
                    outcome.output.add(&self.skill(step, call, given, position));
                }
                outcome.earlier.extend(&outcome.output.answers);
            }
        }
        outcome
    }

    fn skill(
        &mut self,
        step: &'a Step,
        call: &'a SkillCall,
        given: &Taint<'a>,
        position: &Position,
    ) -> Taint<'a> {
        let mut said = given.clone();
        for entry in call.resolved.prepared.context_calls.values() {
            if let Some(grant) = call.grants.get(&entry.capability) {
                self.send(grant, given, step, position);
                said.add(&Taint::of(grant));
            }
        }
        for grant in call.tools() {
            said.add(&Taint::of(grant));
        }

        // An approval of what this model has read says nothing of what it makes of that.
        if let (Some(untrusted), Some(private)) = (said.untrusted, said.private) {
            said.answers.insert(self.answers.len());
            self.answers.push(RiskyAnswer {
                step: &step.span,
                untrusted,
                private,
            });
        }

        for grant in call.tools() {
            self.send(grant, &said, step, position);
        }
        said
    }

    fn send(&mut self, grant: &'a Grant, data: &Taint<'_>, step: &Step, position: &Position) {
        let name = &grant.contract.name;
        if position.is_waived || !grant.contract.labels.contains(&Label::Outbound) {
            return;
        }
        let Some(&unapproved) = data.answers.difference(&position.approved).next() else {
            return;
        };
        if grant.always_needs_approval() {
            if !grant.needs_approval {
                self.needing_approval.insert(name);
            }
            return;
        }

        let RiskyAnswer {
            step: model,
            untrusted,
            private,
        } = self.answers[unapproved];
        let message = format!(
            "a model that reads untrusted data ({untrusted}) and private data ({private}) can send to `{name}`"
        );
        let mut error = Diagnostic::error(Code::UnsafeFlow, message, &step.span);
        let mut remedies = vec![format!("allow `{name}` only with `approval: true`")];
        if !std::ptr::eq(model, &step.span) {
            error = error.related(model, "the model that reads both");
            remedies.push("put an `approval` step between the model and this step".to_owned());
        }
        if let Origin::Input = untrusted {
            remedies.push("write `input_labels: []` if you trust the input".to_owned());
        }
        self.report.add(error.help(format!(
            "{}, or say why it is safe in `accept_flow`",
            remedies.join(", ")
        )));
    }
}

/// Returns the expressions whose values a step passes on. Those of `when` and `until` only steer
/// it.
fn data_expressions(step: &Step) -> Vec<&Expression> {
    let mut formulas = vec![&step.input];
    formulas.extend(step.options.for_each.as_ref().map(|each| &each.list));
    formulas.extend(step.scope.values().map(|(_, pins)| pins));
    for call in step.action.skills() {
        formulas.extend(
            call.guidance
                .as_ref()
                .and_then(|guidance| guidance.specialization.as_deref()),
        );
    }
    formulas
        .into_iter()
        .flat_map(|formula| formula.expressions())
        .collect()
}

fn read<'a>(
    expressions: &[&Expression],
    plan: &Plan,
    input: &Taint<'a>,
    outcomes: &[Outcome<'a>],
) -> Taint<'a> {
    let mut taint = Taint::default();
    for (name, ..) in expressions
        .iter()
        .flat_map(|expression| expression.step_reads())
    {
        if let Some(step) = plan.steps.get_index_of(name) {
            taint.add(&outcomes[step].output);
        }
    }
    if expressions
        .iter()
        .any(|expression| expression.mentions("input"))
    {
        taint.add(input);
    }
    taint
}
