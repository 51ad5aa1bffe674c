//! One turn of a model: asking for it, and judging the reply.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Violations;
use stipule_contracts::{Schema, json};
use stipule_plan::{Action, SkillCall};

use super::site::{Level, Site};
use super::{Answered, Effect, Machine, Turn, WorkItem};
use crate::event::Fact;
use crate::gateway::{Finish, Message, Prefix, Reply, Request, Role};
use crate::{Estimate, Failure, FailureKind, answer};

/// All the tool results of a conversation together may take this many times the limit for one.
const FULL_RESULTS_IN_A_CONVERSATION: usize = 4;
/// Once that is used up, the model still sees this much of each further result.
const SHORTEST_RESULT_BYTES: usize = 2000;

/// What a reply means for the attempt.
enum Outcome {
    Answer(Value),
    Invalid(Violations),
    /// The model calls tools, has more to say, or is to be asked the same again.
    Unfinished,
    Failed(Failure),
}

impl Machine {
    pub(super) fn ask(&mut self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        if !self.may_ask_again(site, call)? {
            return Ok(());
        }
        self.check_turns(site, call)?;
        self.check_time(site)?;
        if self.is_winding_down || !self.reserve_turn(site)? {
            return Ok(());
        }
        self.shorten_results(site, call.max_tool_result_bytes);

        let Some(activity) = self.state.activity(&site.path) else {
            return Ok(());
        };
        let briefing = &call.resolved.prepared.briefing;
        let schema = self.answer_schema(site, call);
        let request = Request {
            system: activity.system(briefing),
            messages: activity.conversation(briefing),
            is_repair: is_repair(&activity.messages, schema.as_ref()),
            schema,
            tools: Vec::new(),
            prefix: Prefix {
                messages: 2 * briefing.examples.len(),
                bytes: if activity.prompt.is_none() {
                    briefing.preface.len()
                } else {
                    0
                },
            },
        };

        let mut tools = Vec::new();
        for grant in self.offered_tools(call) {
            tools.push((
                Arc::clone(&grant.contract),
                self.pinned_names(site, &grant.contract.name),
            ));
        }
        let turn = Turn {
            path: site.path.clone(),
            models: Arc::clone(&call.models),
            request,
            tools,
            earlier_tools: activity.tools.clone(),
            cache: call.cache,
            deadline: site.deadline,
            allowance: self.allowance(site),
            interrupted: activity.attempt.unanswered_turns,
        };
        self.record(&site.path, Fact::TurnRequested(Arc::clone(call.model())));
        self.await_effect(site, Effect::Turn(Box::new(turn)));
        Ok(())
    }

    /// Keeps the newest tool results from overflowing the model's context. Those that it has read
    /// stay as they are.
    fn shorten_results(&mut self, site: &Site, limit: usize) {
        let Some(activity) = self.state.activity(&site.path) else {
            return;
        };
        let (earlier, unread) = activity.messages.split_at(activity.first_unread_result());
        let bytes = |messages: &[Message]| -> usize {
            messages
                .iter()
                .filter(|message| message.role == Role::Tool)
                .map(|message| message.content.len())
                .sum()
        };

        let room = limit
            .saturating_mul(FULL_RESULTS_IN_A_CONVERSATION)
            .saturating_sub(bytes(earlier));
        let mut most = limit;
        if !unread.is_empty() && bytes(unread) > room {
            most = limit.min((room / unread.len()).max(SHORTEST_RESULT_BYTES));
        }
        if unread.iter().any(|result| result.content.len() > most) {
            self.record(&site.path, Fact::ResultsShortened(most));
        }
    }

    fn pinned_names(&self, site: &Site, capability: &str) -> Vec<String> {
        match self
            .script
            .as_ref()
            .and_then(|script| script.scope.get(capability)?.as_object())
        {
            Some(pins) => pins.keys().cloned().collect(),
            None => site
                .step()
                .pinned(capability)
                .into_iter()
                .map(str::to_owned)
                .collect(),
        }
    }

    fn check_turns(&self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        if self
            .state
            .activity(&site.path)
            .is_some_and(|activity| activity.attempt.turns >= call.max_turns)
        {
            let message = format!(
                "there is no valid answer after {} turns (`max_turns`)",
                call.max_turns
            );
            return Err(Failure::new(FailureKind::Limit, message));
        }
        Ok(())
    }

    pub(super) fn hear_model(
        &mut self,
        site: Site,
        answer: Result<Answered, Failure>,
        lost: Estimate,
    ) {
        if lost.requests > 0 {
            self.record(&site.path, Fact::RequestsLost(lost));
        }
        self.release_turn(&site);

        let Some(call) = self.skill_at(&site) else {
            return;
        };
        if let Err(failure) = answer.and_then(|answered| self.take_reply(&site, call, answered)) {
            self.fail_attempt(site, failure);
        }
    }

    fn take_reply(
        &mut self,
        site: &Site,
        call: &SkillCall,
        answered: Answered,
    ) -> Result<(), Failure> {
        let Answered {
            mut reply,
            cost,
            stand_in,
            is_cached,
            took,
            tools,
        } = answered;
        let Some(activity) = self.state.activity(&site.path) else {
            return Ok(());
        };
        let repairs = activity.attempt.repairs;
        let is_first_tool_call = activity.tools.is_none() && !reply.tool_calls.is_empty();

        let (reasoning, text) = answer::split_thoughts(&reply.text);
        if text.len() < reply.text.len() {
            reply.text = text.to_owned();
        }
        let schema = self.answer_schema(site, call);
        let outcome = judge(&reply, schema.as_ref(), repairs < call.repairs);
        let meant_to_call_tool = matches!(outcome, Outcome::Invalid(_))
            && !tools.is_empty()
            && answer::is_tool_call(&reply.text, schema.as_ref());

        if is_first_tool_call {
            self.record(&site.path, Fact::ToolsOffered(tools));
        }
        let is_measured = self.script.is_some() || call.resolved.rollout.is_some();
        let millis = if is_measured {
            took.as_millis() as u64
        } else {
            0
        };
        self.record(
            &site.path,
            Fact::TurnAnswered {
                reply,
                reasoning,
                cost,
                stand_in,
                is_cached,
                millis,
            },
        );

        match outcome {
            Outcome::Answer(output) => {
                self.learn(site, None);
                self.succeed_with_skill(site, call, output);
                return Ok(());
            }
            Outcome::Failed(failure) => return Err(failure),
            // No call is made whose result the model would have no turn to read.
            Outcome::Unfinished => self.check_turns(site, call)?,
            Outcome::Invalid(faults) if repairs < call.repairs => {
                let request = answer::repair_request(&faults, schema.is_none(), meant_to_call_tool);
                self.record(&site.path, Fact::RepairAsked(request));
            }
            Outcome::Invalid(faults) => return Err(still_invalid(&faults, repairs)),
        }
        self.agenda.push_back(WorkItem::Proceed(site.clone()));
        Ok(())
    }

    pub(super) fn succeed_with_skill(&mut self, site: &Site, call: &SkillCall, output: Value) {
        let is_routed =
            matches!(site.step().action, Action::Route(_)) && site.level() != Level::Choice;
        let output = if is_routed {
            json!({"skill": call.reference.id, "result": output})
        } else {
            output
        };
        self.succeed(site.clone(), output);
    }
}

/// Says whether the model is only to answer again. One that wrote a tool call as text may still
/// make it properly.
fn is_repair(messages: &[Message], schema: Option<&Schema>) -> bool {
    let Some(last_asked) = messages
        .iter()
        .rposition(|message| message.role != Role::Assistant)
    else {
        return false;
    };
    let invalid_answer = messages[..last_asked].last();
    messages[last_asked].role == Role::User
        && !invalid_answer.is_some_and(|answer| answer::is_tool_call(&answer.content, schema))
}

fn judge(reply: &Reply, schema: Option<&Schema>, may_repair: bool) -> Outcome {
    let failed = |kind, message: String| Outcome::Failed(Failure::new(kind, message));
    match &reply.finish {
        Finish::Complete if reply.tool_calls.is_empty() => match answer::read(&reply.text, schema) {
            Ok(output) => Outcome::Answer(output),
            Err(faults) => Outcome::Invalid(faults),
        },
        Finish::Complete | Finish::Paused => Outcome::Unfinished,
        // The same question is asked again, at the price of a repair.
        Finish::Spoiled(_) if may_repair => Outcome::Unfinished,
        Finish::Spoiled(word) => {
            failed(FailureKind::InvalidOutput, format!("the provider has withdrawn the model's reply, with `{word}`"))
        }
        Finish::CutOff => failed(
            FailureKind::Truncated,
            "the answer was cut off at the token limit; raise the model's `max_tokens`, or ask for less".to_owned(),
        ),
        Finish::Refused => {
            let said = json::brief(&reply.text.as_str().into());
            failed(FailureKind::Refused, format!("the model refused to answer: {said}"))
        }
    }
}

fn still_invalid(faults: &Violations, repairs: u32) -> Failure {
    let after = match repairs {
        0 => String::new(),
        1 => " after 1 repair".to_owned(),
        more => format!(" after {more} repairs"),
    };
    Failure::new(
        FailureKind::InvalidOutput,
        format!("the answer is invalid{after}: {faults}"),
    )
}
