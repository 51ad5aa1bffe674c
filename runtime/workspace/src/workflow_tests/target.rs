//! Finds the step of a plan that a test names.

use stipule_engine::simulation::Address;
use stipule_plan::{Action, Plan, Step};
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Span};

/// An address, with the step that each of its segments names.
#[derive(Clone)]
pub(super) struct Target<'p> {
    pub address: Address,
    /// The steps that run the child workflows around the step, from the outermost.
    callers: Vec<&'p Step>,
    pub step: &'p Step,
}

/// What the entries of a list of fixtures are for.
pub(super) enum Repetition {
    /// They are for the items of the segment at this position.
    Items(usize),
    /// They are for the rounds of the segment at this position.
    Rounds(usize),
    /// They are for the attempts at the step.
    Attempts,
}

impl<'p> Target<'p> {
    /// Finds the work that `text` names, which is written at `span`.
    pub(super) fn find(plan: &'p Plan, text: &str, span: &Span) -> Read<Self> {
        let unknown = |message: String| Diagnostic::error(Code::UnknownStep, message, span);
        let Some(address) = Address::parse(text) else {
            let help = "write `draft`, an item as `draft[0]`, a round as `draft#1`, or a step of \
                        a child workflow as `child/draft`";
            return Err(unknown(format!("`{text}` is not the name of a step")).help(help));
        };

        let mut steps: Vec<&Step> = Vec::new();
        for segment in &address.segments {
            let name = &segment.name;
            let workflow = match steps.last().map(|caller| &caller.action) {
                None => plan,
                Some(Action::Workflow(child)) => child,
                Some(_) => {
                    let message = format!("the step before `/{name}` runs no child workflow");
                    return Err(unknown(message));
                }
            };

            let Some(step) = workflow.steps.get(name) else {
                let message = format!("the workflow `{}` has no step `{name}`", workflow.name);
                return Err(unknown(message).suggest(name, workflow.steps.keys()));
            };
            if segment.item.is_some() && step.options.for_each.is_none() {
                return Err(unknown(format!(
                    "`{name}` has no `for_each`, and so no items"
                )));
            }
            if segment.round.is_some() && step.options.repeat.is_none() {
                return Err(unknown(format!(
                    "`{name}` has no `repeat`, and so no rounds"
                )));
            }
            steps.push(step);
        }

        let step = steps
            .pop()
            .ok_or_else(|| unknown("no step is named".to_owned()))?;
        Ok(Self {
            address,
            callers: steps,
            step,
        })
    }

    /// Returns the first way in which the work still happens more than once: by the step's own
    /// items, rounds or attempts, or else by those of the nearest step around it.
    pub(super) fn repetition(&self) -> Option<Repetition> {
        for (position, segment) in self.address.segments.iter().enumerate().rev() {
            let options = &self.callers.get(position).unwrap_or(&self.step).options;
            if options.for_each.is_some() && segment.item.is_none() {
                return Some(Repetition::Items(position));
            }
            if options.repeat.is_some() && segment.round.is_none() {
                return Some(Repetition::Rounds(position));
            }
            if options.retry.is_some() {
                return Some(Repetition::Attempts);
            }
        }
        None
    }

    /// Returns whether the address names one piece of work. A whole loop is one.
    pub(super) fn is_single(&self) -> bool {
        for (position, segment) in self.address.segments.iter().enumerate() {
            let is_caller = position < self.callers.len();
            let options = &self.callers.get(position).unwrap_or(&self.step).options;
            let lacks_item = options.for_each.is_some() && segment.item.is_none();
            let lacks_round = options.repeat.is_some() && segment.round.is_none();
            if lacks_item && (is_caller || segment.round.is_some()) || lacks_round && is_caller {
                return false;
            }
        }
        true
    }
}
