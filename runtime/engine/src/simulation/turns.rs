//! Answers the turns of models in a simulation.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::Violations;
use stipule_plan::Action;

use super::fixtures::timed_out;
use super::{Fixture, Outcome, Scheduled, Simulator};
use crate::event::{Event, Fact};
use crate::gateway::{Reply, Tokens, ToolCall};
use crate::{Effect, Estimate, Failure, Path, Signal, Turn, TurnResult, answer};

/// Checks a fixture's output as the answer of a model is checked. Without a schema, the model
/// answers in plain text.
pub fn check_answer(output: &Value, schema: Option<&Schema>) -> Result<(), Violations> {
    answer::parse(&answer_text(output, schema), schema).map(drop)
}

/// Returns what a model says in order to give this output.
fn answer_text(output: &Value, schema: Option<&Schema>) -> String {
    match (schema, output["text"].as_str()) {
        (None, Some(text)) => text.to_owned(),
        _ => output.to_string(),
    }
}

impl<'a> Simulator<'a> {
    pub(super) async fn answer_turn(&mut self, mut turn: Box<Turn>) {
        let route = self.route_that_chooses_at(&turn.path);
        let fixture = match &route {
            Some(route) => self.choice_fixture(route),
            None => self.step_fixture(&turn.path),
        };

        if let Some(fixture) = fixture
            && let Some(outcome) = &fixture.outcome
        {
            if route.is_some() {
                self.choose_skill(&turn, fixture, outcome);
            } else {
                self.reply(&turn, fixture, outcome);
            }
        } else if self.simulation.asks_models {
            turn.deadline = self.on_real_clock(turn.deadline);
            self.perform(Effect::Turn(turn)).await;
        } else {
            let step = route.as_ref().unwrap_or(&turn.path);
            let message = format!(
                "`{step}` asks a model, and has no fixture; add `{step}: {{output: …}}` to \
                 `steps`, or use `--live`"
            );
            self.report(message, fixture);
        }
    }

    fn reply(&mut self, turn: &Turn, fixture: &'a Fixture, outcome: &Outcome) {
        let activity = self.machine.state().activity(&turn.path);
        let is_first_turn = activity.is_some_and(|activity| activity.attempt.turns == 0);
        if is_first_turn && !fixture.tool_calls.is_empty() {
            self.schedule(self.now, finished(turn, Ok(tool_reply(fixture))));
            return;
        }

        let at = self.now.after(fixture.after);
        let is_late = turn.deadline.is_some_and(|deadline| deadline <= at);
        match outcome {
            Outcome::Output(output) if !is_late => {
                let Some(output) = self.skill_output(&turn.path, fixture, output) else {
                    return;
                };
                let text = answer_text(output, turn.request.schema.as_ref());
                let scheduled = Scheduled {
                    signal: finished(turn, Ok(text_reply(text))),
                    answer_of: Some((turn.path.clone(), fixture)),
                };
                self.add_to_agenda(at, scheduled);
            }
            Outcome::Error(failure) if !is_late => {
                self.schedule(at, finished(turn, Err(failure.clone())));
            }
            Outcome::Waiting => self.report_no_wait(&turn.path, fixture),
            _ => {
                let at = turn.deadline.unwrap_or(at);
                self.schedule(at, finished(turn, Err(timed_out())));
            }
        }
    }

    /// Returns the part of a step's output that its skill gives. For a route, that is the `result`.
    fn skill_output<'v>(
        &mut self,
        path: &Path,
        fixture: &Fixture,
        output: &'v Value,
    ) -> Option<&'v Value> {
        if !self.is_route(path) {
            return Some(output);
        }

        let id = self.machine.state().skill_at(path)?.id.clone();
        if output["skill"] != id.as_str() {
            let wanted = &output["skill"];
            let message = format!("`{path}` runs `{id}` for this input, and cannot run {wanted}");
            self.report(message, Some(fixture));
            return None;
        }
        Some(&output["result"])
    }

    /// Answers the model that chooses a route's skill.
    fn choose_skill(&mut self, turn: &Turn, fixture: &'a Fixture, outcome: &Outcome) {
        let Outcome::Output(output) = outcome else {
            self.reply(turn, fixture, outcome);
            return;
        };

        let choice = json!({"skill": output["skill"]});
        if check_answer(&choice, turn.request.schema.as_ref()).is_err() {
            let message = format!("{} is not eligible for the route's input", choice["skill"]);
            self.report(message, Some(fixture));
            return;
        }
        self.schedule(self.now, finished(turn, Ok(text_reply(choice.to_string()))));
    }

    /// A route chooses once for all of its attempts, so the first fixture that names a skill counts.
    fn choice_fixture(&self, route: &Path) -> Option<&'a Fixture> {
        let fixtures = self.simulation.fixtures.of_attempts(route);
        let has_output = |fixture: &&Fixture| matches!(fixture.outcome, Some(Outcome::Output(_)));
        fixtures.iter().find(has_output).or(fixtures.first())
    }

    /// Returns the path of a route, if `path` is that of its choice.
    fn route_that_chooses_at(&self, path: &Path) -> Option<Path> {
        if !path.as_str().ends_with("/choice") {
            return None;
        }
        path.parent().filter(|parent| self.is_route(parent))
    }

    fn is_route(&self, path: &Path) -> bool {
        let mut plan = &self.simulation.plan;
        let mut names = path.step_names();
        while let Some(step) = names.next().and_then(|name| plan.steps.get(name)) {
            match &step.action {
                Action::Workflow(child) => plan = child,
                action => return matches!(action, Action::Route(_)),
            }
        }
        false
    }

    /// Reports an answer that has passed its schema and is still refused, as one is that names a
    /// file which its model was not shown. `events` are those that the answer has led to.
    pub(super) fn check_answer_was_taken(
        &mut self,
        path: &Path,
        fixture: &Fixture,
        events: &[Event],
    ) {
        for event in events.iter().filter(|event| event.path == *path) {
            let reason = match &event.fact {
                Fact::Succeeded(_) => return,
                Fact::RepairAsked(request) => request,
                Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
                    &failure.message
                }
                _ => continue,
            };
            let message = format!("`{path}` refuses the `output` of its fixture: {reason}");
            self.report(message, Some(fixture));
            return;
        }
    }
}

fn text_reply(text: String) -> Reply {
    Reply {
        text,
        ..Reply::default()
    }
}

fn tool_reply(fixture: &Fixture) -> Reply {
    let mut reply = Reply::default();
    for (index, (name, args)) in fixture.tool_calls.iter().enumerate() {
        reply.tool_calls.push(ToolCall {
            id: format!("call_{index}"),
            name: name.clone(),
            arguments: args.to_string(),
        });
    }
    reply
}

/// Returns the signal that ends a turn. A fixture uses no tokens, and costs nothing.
fn finished(turn: &Turn, reply: Result<Reply, Failure>) -> Signal {
    let result = reply.map(|mut reply| {
        reply.tokens = Some(Tokens::default());
        TurnResult {
            reply,
            cost: Some(0.0),
            ..TurnResult::default()
        }
    });
    Signal::TurnFinished {
        path: turn.path.clone(),
        result,
        lost: Estimate::default(),
    }
}
