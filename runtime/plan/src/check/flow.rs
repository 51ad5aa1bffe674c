//! The flow check. A model that reads both untrusted and private data can be talked into giving the latter away,
//! so what it says may go out only past a person.

use stipule_contracts::{Code, Diagnostic, Report, Span};

use crate::expression::Expression;
use crate::policy::{Grant, Label};
use crate::{Action, Plan, SkillCall, Step};

/// What a value may have come from.
#[derive(Clone, Copy, Default)]
struct Taint<'a> {
    /// A capability with that label.
    untrusted: Option<&'a str>,
    private: Option<&'a str>,
    /// A step whose model read both, with those two capabilities.
    mixed: Option<(&'a Span, &'a str, &'a str)>,
}

impl<'a> Taint<'a> {
    fn and(self, other: Self) -> Self {
        Self {
            untrusted: self.untrusted.or(other.untrusted),
            private: self.private.or(other.private),
            mixed: self.mixed.or(other.mixed),
        }
    }

    fn of(grant: &'a Grant) -> Self {
        let labelled = |label| grant.contract.labels.contains(&label).then_some(grant.contract.name.as_str());
        Self { untrusted: labelled(Label::Untrusted), private: labelled(Label::Private), mixed: None }
    }

    fn through_model(self, step: &'a Step) -> Self {
        let here = self.untrusted.zip(self.private).map(|(untrusted, private)| (&step.span, untrusted, private));
        Self { mixed: self.mixed.or(here), ..self }
    }
}

pub(super) fn check(plan: &Plan, report: &Report) {
    Flow { report, is_excused: false }.workflow(plan, Taint::default());
}

#[derive(Clone, Copy)]
struct Flow<'r> {
    report: &'r Report,
    /// By an approval or a waiver.
    is_excused: bool,
}

impl Flow<'_> {
    fn workflow<'a>(self, plan: &'a Plan, input: Taint<'a>) -> Taint<'a> {
        let mut outputs = vec![Taint::default(); plan.steps.len()];
        let read = |expressions: Vec<&Expression>, outputs: &[Taint<'a>]| {
            let steps = expressions
                .iter()
                .flat_map(|it| it.step_reads())
                .filter_map(|(name, ..)| plan.steps.get_index_of(name));
            steps
                .map(|step| outputs[step])
                .chain(expressions.iter().any(|it| it.mentions("input")).then_some(input))
                .fold(Taint::default(), Taint::and)
        };
        for &index in &plan.order {
            let step = &plan.steps[index];
            let formulas = step
                .options
                .for_each
                .iter()
                .map(|each| &each.list)
                .chain([&step.input])
                .chain(step.action.skills().iter().filter_map(|call| call.guidance.as_ref()?.specialization.as_deref()))
                .chain(step.scope.values().map(|(_, pins)| pins));
            let given = read(formulas.flat_map(|formula| formula.expressions()).collect(), &outputs);
            let flow = Self {
                is_excused: self.is_excused || step.follows_approval || step.options.accept_flow.is_some(),
                ..self
            };
            let mut output = flow.step(step, given);
            // Each round reads the one before.
            if step.options.repeat.is_some() {
                output = flow.step(step, given.and(output));
            }
            // A waiver on the model's own step vouches for what it says.
            output.mixed = output.mixed.filter(|_| step.options.accept_flow.is_none());
            outputs[index] = output;
        }
        read(plan.output.iter().flat_map(|output| output.expressions()).collect(), &outputs)
    }

    fn step<'a>(self, step: &'a Step, given: Taint<'a>) -> Taint<'a> {
        match &step.action {
            Action::Value => given,
            Action::Approval(_) => Taint::default(),
            Action::Workflow(child) => self.workflow(child, given),
            Action::Call(grant) => {
                self.send(grant, given, step);
                given.and(Taint::of(grant))
            }
            Action::Skill(_) | Action::Route(_) => {
                step.action.versions().map(|call| self.skill(step, call, given)).fold(given, Taint::and)
            }
        }
    }

    fn skill<'a>(self, step: &'a Step, call: &'a SkillCall, given: Taint<'a>) -> Taint<'a> {
        let context =
            call.resolved.prepared.context_calls.values().filter_map(|entry| call.grants.get(&entry.capability));
        let said = context.clone().chain(call.tools()).map(Taint::of).fold(given, Taint::and).through_model(step);
        context.for_each(|grant| self.send(grant, given, step));
        call.tools().for_each(|grant| self.send(grant, said, step));
        said
    }

    fn send(self, grant: &Grant, data: Taint<'_>, step: &Step) {
        let is_open =
            grant.contract.labels.contains(&Label::Outbound) && !self.is_excused && !grant.always_needs_approval();
        let Some((model, untrusted, private)) = data.mixed.filter(|_| is_open) else { return };
        let name = &grant.contract.name;
        let message = format!(
            "a model that reads untrusted data (`{untrusted}`) and private data (`{private}`) can send to `{name}`"
        );
        let mut error = Diagnostic::error(Code::UnsafeFlow, message, &step.span)
            .help(format!("put an `approval` step before this one, allow `{name}` only with `approval: true`, or say why it is safe in `accept_flow`"));
        if !std::ptr::eq(model, &step.span) {
            error = error.related(model, "the model that reads both");
        }
        self.report.add(error);
    }
}
