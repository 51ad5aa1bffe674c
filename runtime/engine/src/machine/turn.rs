//! Builds the request for one turn of a model.

use std::sync::Arc;

use stipule_contracts::Schema;
use stipule_plan::{Arm, SkillCall};

use super::cursor::{Level, StepCursor};
use super::{Effect, Machine, ToolOffer, Turn};
use crate::event::Fact;
use crate::gateway::{DeltaSink, Message, Prefix, Request, Role, TurnContext};
use crate::state::Activity;
use crate::{Failure, FailureKind, answer};

/// All the tool results of a conversation together may take this many times the limit for one.
const FULL_RESULTS_PER_CONVERSATION: usize = 4;
/// Once that is used up, the model is still shown this much of each further result.
const MIN_RESULT_BYTES: usize = 2000;

impl Machine {
    /// Requests the model's next turn, unless a person, a budget or a shutdown holds it back.
    pub(super) fn request_turn(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<(), Failure> {
        if !self.may_ask_after_interruption(cursor, skill)? {
            return Ok(());
        }
        self.check_turn_limit(cursor, skill)?;
        self.check_deadline(cursor)?;
        if self.is_winding_down || !self.reserve_turn(cursor)? {
            return Ok(());
        }
        self.shorten_tool_results(cursor, skill.max_tool_result_bytes);

        let Some(activity) = self.state.activity(&cursor.path) else {
            return Ok(());
        };
        let mut candidate_of = None;
        if skill.is_in_model_trial() && skill.resolved.arm == Arm::Canary {
            candidate_of = skill.resolved.rollout;
        }
        let turn = Turn {
            path: cursor.path.clone(),
            models: Arc::clone(&skill.models),
            request: self.build_request(cursor, skill, activity),
            tools: self.tool_offers(cursor, skill),
            earlier_tools: activity.tools.clone(),
            max_cache_age: skill.cache,
            candidate_of,
            deadline: cursor.deadline,
            allowance: self.allowance(cursor),
            interrupted_requests: activity.attempt.unanswered_turns,
        };
        self.record(&cursor.path, Fact::TurnRequested(Arc::clone(skill.model())));
        self.request_effect(cursor, Effect::Turn(Box::new(turn)));
        Ok(())
    }

    fn build_request(
        &self,
        cursor: &StepCursor,
        skill: &SkillCall,
        activity: &Activity,
    ) -> Request {
        let briefing = &skill.resolved.prepared.briefing;
        let schema = self.answer_schema(cursor, skill);

        // Each example is two messages. A first message from a template has no fixed start.
        let prefix = Prefix {
            messages: 2 * briefing.examples.len(),
            bytes: match activity.prompt {
                Some(_) => 0,
                None => briefing.preface.len(),
            },
        };
        let context = TurnContext {
            run: self.state.header.id.clone(),
            step: cursor.path.clone(),
            turn: activity.requested_turns + 1,
            deltas: DeltaSink::default(),
        };

        Request {
            system: activity.system_prompt(briefing),
            messages: activity.conversation(briefing, &self.state.files),
            files: Default::default(),
            is_repair: is_repair(&activity.messages, schema.as_ref()),
            schema,
            tools: Vec::new(),
            prefix,
            context,
        }
    }

    /// Returns the schema that the model's answer must fit, unless the answer is plain text.
    pub(super) fn answer_schema(&self, cursor: &StepCursor, skill: &SkillCall) -> Option<Schema> {
        let prepared = &skill.resolved.prepared;
        if prepared.answers_in_text() {
            return None;
        }

        let declared = &prepared.skill.definition.output_schema;
        if cursor.level() == Level::Choice
            && let Some(narrowed) = self.choice_schema(cursor, declared)
        {
            return Some(narrowed);
        }
        Some(declared.clone())
    }

    fn tool_offers(&self, cursor: &StepCursor, skill: &SkillCall) -> Vec<ToolOffer> {
        self.offered_tools(skill)
            .map(|grant| ToolOffer {
                contract: Arc::clone(&grant.contract),
                pinned_args: self.pinned_arg_names(cursor, &grant.contract.name),
            })
            .collect()
    }

    pub(super) fn check_turn_limit(
        &self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<(), Failure> {
        let max_turns = skill.max_turns;
        if let Some(activity) = self.state.activity(&cursor.path)
            && activity.attempt.turns >= max_turns
        {
            let message = format!("there is no valid answer after {max_turns} turns (`max_turns`)");
            return Err(Failure::new(FailureKind::Limit, message));
        }
        Ok(())
    }

    /// Keeps the newest tool results from overflowing the model's context. Those that it has read
    /// stay as they are.
    fn shorten_tool_results(&mut self, cursor: &StepCursor, max_result_bytes: usize) {
        let Some(activity) = self.state.activity(&cursor.path) else {
            return;
        };
        let (read, unread) = activity.messages.split_at(activity.first_unread_result());

        let room = max_result_bytes
            .saturating_mul(FULL_RESULTS_PER_CONVERSATION)
            .saturating_sub(result_bytes(read));
        let mut max_bytes = max_result_bytes;
        if result_bytes(unread) > room {
            let share = (room / unread.len()).max(MIN_RESULT_BYTES);
            max_bytes = max_bytes.min(share);
        }

        if unread.iter().any(|result| result.content.len() > max_bytes) {
            self.record(&cursor.path, Fact::ResultsShortened(max_bytes));
        }
    }
}

/// Returns the total size of the tool results among some messages.
fn result_bytes(messages: &[Message]) -> usize {
    messages
        .iter()
        .filter(|message| message.role == Role::Tool)
        .map(|message| message.content.len())
        .sum()
}

/// Returns whether the model is only to answer again. One that wrote a tool call as text may still
/// make the call properly.
fn is_repair(messages: &[Message], schema: Option<&Schema>) -> bool {
    let is_to_model = |message: &Message| message.role != Role::Assistant;
    let Some(last_to_model) = messages.iter().rposition(is_to_model) else {
        return false;
    };
    if messages[last_to_model].role != Role::User {
        return false;
    }

    match messages[..last_to_model].last() {
        Some(invalid_answer) => !answer::is_tool_call(&invalid_answer.content, schema),
        None => true,
    }
}
