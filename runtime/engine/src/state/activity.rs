//! One step's own work through all of its attempts: its conversation with a model, and its calls.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};
use stipule_contracts::file::FileRef;
use stipule_plan::Briefing;
use stipule_plan::built_in::SKILL_TOOL;
use stipule_rollout::Measurement;

use super::call::{CallRecord, CallStage};
use crate::event::{AttemptStart, CallProposal, CallPurpose, Fact, HumanResponse};
use crate::files::HeldFiles;
use crate::gateway::{Finish, Message, Reply, Role, Tool, ToolCall};
use crate::guidance::GuidanceResult;
use crate::record::UsedAs;
use crate::skill_context::SkillUse;
use crate::{Failure, Timestamp};

/// The state of the attempts at one path.
#[derive(Clone, Debug)]
pub(crate) struct Activity {
    /// What the latest attempt started with.
    pub start: AttemptStart,
    /// The latest attempt.
    pub attempt: Attempt,
    /// How many attempts have begun since the run was last started or resumed from failure.
    pub attempt_count: u32,
    /// When the next attempt begins. It is set only between attempts.
    pub next_attempt_at: Option<Timestamp>,
    /// How many turns have been requested, in all attempts.
    pub requested_turns: u32,
    /// The calls of all attempts.
    pub calls: Vec<CallRecord>,
    /// How many of the calls had been made when the model last gave a final answer.
    pub calls_before_answer: usize,
    /// How many of the calls had been made when the model last gave a final answer, or a reply
    /// that the provider withdrew.
    pub calls_before_repair: usize,
    /// The results of the skill's context calls, by the names of its context entries.
    pub context: Map<String, Value>,
    /// What is added to the system prompt. It is composed once, for all attempts.
    pub guidance: Option<GuidanceResult>,
    /// The skills that the conversation has used beside the step's own, oldest first.
    pub skill_uses: Vec<SkillUse>,
    /// The first user message, if the skill's `prompt` template has made it.
    pub prompt: Option<String>,
    /// The messages after the first user message.
    pub messages: Vec<Message>,
    /// The tools as the model first saw them, once it has called one. A provider may refuse a
    /// conversation in which they change.
    pub tools: Option<Vec<Tool>>,
    /// The model's tool calls that have no result yet.
    pub pending_tool_calls: VecDeque<ToolCall>,
}

/// The state that starts afresh with each attempt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attempt {
    /// The index of the attempt's first call in the activity's calls.
    first_call: usize,
    /// How many turns the model has answered.
    pub turns: u32,
    /// How many times the model has been asked to answer again.
    pub repairs: u32,
    /// How many turns were requested and have no recorded outcome, as after a crash.
    pub unanswered_turns: u32,
    /// A person's answer to a wait that was not about a call.
    pub response: Option<HumanResponse>,
    /// The value that the attempt has asked a person to approve or correct.
    pub proposed: Option<Value>,
    /// The data of the external event that ended the attempt's wait.
    pub event_data: Option<Value>,
    /// Whether a fallback has answered any turn.
    pub has_fallen_back: bool,
    cost_usd: f64,
    is_unpriced: bool,
    model_millis: u64,
    has_cache_hit: bool,
}

impl Attempt {
    /// Returns how the attempt went, for a rollout's guards. An attempt that used the response
    /// cache says nothing about its skill, and has no measure.
    pub(crate) fn measure(&self, failure: Option<&Failure>) -> Option<Measurement> {
        if self.has_cache_hit {
            return None;
        }
        Some(Measurement {
            has_failed: failure.is_some(),
            is_outage: failure.is_some_and(|failure| failure.is_outage),
            cost_usd: (!self.is_unpriced).then_some(self.cost_usd),
            seconds: self.model_millis as f64 / 1e3,
        })
    }

    /// Forgets how an earlier wait ended.
    fn clear_wait_result(&mut self) {
        self.response = None;
        self.event_data = None;
    }
}

// Reading the state.
impl Activity {
    /// Returns whether an attempt is in progress, as opposed to scheduled.
    pub(crate) fn is_in_attempt(&self) -> bool {
        self.next_attempt_at.is_none()
    }

    /// Returns the calls of the latest attempt.
    pub(crate) fn attempt_calls(&self) -> &[CallRecord] {
        &self.calls[self.attempt.first_call..]
    }

    /// Returns the attempt's latest call, unless it has ended.
    pub(crate) fn open_call(&self) -> Option<&CallRecord> {
        let latest = self.attempt_calls().last();
        latest.filter(|call| call.stage != CallStage::Ended)
    }

    /// Returns the index of the first of the tool results that end the conversation.
    pub(crate) fn first_unread_result(&self) -> usize {
        let is_not_result = |message: &Message| message.role != Role::Tool;
        match self.messages.iter().rposition(is_not_result) {
            Some(index) => index + 1,
            None => 0,
        }
    }

    /// Returns the skill's system prompt, followed by the step's guidance.
    pub(crate) fn system_prompt(&self, briefing: &Briefing) -> String {
        match &self.guidance {
            Some(guidance) if !guidance.system.is_empty() => {
                let joined = format!("{}\n\n{}", briefing.system, guidance.system);
                joined.trim_start().to_owned()
            }
            _ => briefing.system.clone(),
        }
    }

    /// Returns the skill's worked examples, the first user message, and all that followed it.
    pub(crate) fn conversation(&self, briefing: &Briefing, files: &HeldFiles) -> Vec<Message> {
        let length = 2 * briefing.examples.len() + 1 + self.messages.len();
        let mut conversation = Vec::with_capacity(length);

        for (question, answer) in &briefing.examples {
            conversation.push(Role::User.message(question));
            conversation.push(Role::Assistant.message(answer));
        }
        let question = match &self.prompt {
            Some(prompt) => prompt.clone(),
            None => briefing.question(&self.start.input, &self.context),
        };
        conversation.push(Message {
            attachments: self.input_files(files),
            ..Role::User.message(question)
        });

        for message in &self.messages {
            let mut message = message.clone();
            if message.role == Role::Tool {
                message.attachments = files.written_in(&message.content);
            }
            conversation.push(message);
        }
        conversation
    }

    /// Returns every file that the model has been shown.
    pub(crate) fn shown_files(&self, files: &HeldFiles) -> Vec<FileRef> {
        let mut shown = self.input_files(files);
        for message in &self.messages {
            if message.role == Role::Tool {
                shown.extend(files.written_in(&message.content));
            }
        }
        shown
    }

    /// Returns the files in the skill's input and context.
    fn input_files(&self, files: &HeldFiles) -> Vec<FileRef> {
        if files.is_empty() {
            return Vec::new();
        }
        files.written_in(&json!([self.start.input, self.context]).to_string())
    }
}

// Folding events into the state.
impl Activity {
    pub(crate) fn new(start: AttemptStart) -> Self {
        Self {
            start,
            attempt: Attempt::default(),
            attempt_count: 1,
            next_attempt_at: None,
            requested_turns: 0,
            calls: Vec::new(),
            calls_before_answer: 0,
            calls_before_repair: 0,
            context: Map::new(),
            guidance: None,
            skill_uses: Vec::new(),
            prompt: None,
            messages: Vec::new(),
            tools: None,
            pending_tool_calls: VecDeque::new(),
        }
    }

    /// Makes the next attempt due at once, and gives the step all of its retries again.
    pub(super) fn reopen(&mut self) {
        self.attempt_count = 0;
        self.next_attempt_at = Some(Timestamp(0));
    }

    pub(crate) fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::Started(start) => self.begin_next_attempt(start),
            Fact::RetryScheduled { at, .. } => self.next_attempt_at = Some(Timestamp(*at)),

            Fact::Prompted(prompt) => self.prompt = Some(prompt.clone()),
            Fact::SkillUsed(usage) => self.skill_uses.push((**usage).clone()),
            Fact::ToolsOffered(tools) => self.tools = Some(tools.clone()),
            Fact::ResultsShortened(max_bytes) => self.shorten_unread_results(*max_bytes),
            Fact::TurnRequested(_) => {
                self.requested_turns += 1;
                self.attempt.unanswered_turns += 1;
                self.attempt.clear_wait_result();
            }
            Fact::TurnAnswered {
                reply,
                cost,
                fallback,
                is_cached,
                millis,
                ..
            } => {
                self.attempt.turns += 1;
                self.attempt.unanswered_turns = 0;
                self.attempt.cost_usd += cost.unwrap_or(0.0);
                self.attempt.is_unpriced |= cost.is_none();
                self.attempt.model_millis += millis;
                self.attempt.has_cache_hit |= is_cached;
                self.attempt.has_fallen_back |= fallback.is_some();
                self.add_reply(reply);
            }
            Fact::RequestsLost(estimate) => {
                self.attempt.unanswered_turns = 0;
                self.attempt.is_unpriced |= !estimate.is_free();
            }
            Fact::RepairAsked(request) => {
                self.attempt.repairs += 1;
                self.messages.push(Role::User.message(request));
            }

            Fact::CallProposed(proposal) => self.add_call(proposal),
            Fact::CallAllowed { .. } | Fact::CallSent | Fact::CallEnded(_) => {
                self.apply_to_open_call(fact);
            }

            // While a call is open, a wait is about that call. Otherwise it is about the attempt.
            Fact::WaitOpened(_) | Fact::WaitAnswered(_) if self.open_call().is_some() => {
                self.apply_to_open_call(fact);
            }
            Fact::WaitOpened(request) => {
                self.attempt.clear_wait_result();
                self.attempt.proposed = request.edit.as_ref().map(|edit| edit.value.clone());
            }
            Fact::EventAwaited { .. } | Fact::TimerSet { .. } => self.attempt.clear_wait_result(),
            Fact::WaitAnswered(response) => self.attempt.response = Some((**response).clone()),
            _ => {}
        }
    }

    fn begin_next_attempt(&mut self, start: &AttemptStart) {
        // A model that started afresh would make its writes again, perhaps in other words. So once
        // it has written, a new attempt goes on from the last result of a tool.
        let is_model_write = |call: &CallRecord| call.may_have_written() && call.is_tool();
        if self.calls.iter().any(is_model_write) {
            self.rewind_to_last_tool_result();
        } else {
            // The guidance is kept for all attempts, and so are the skills that it holds.
            self.skill_uses
                .retain(|usage| usage.used_as == UsedAs::LanguageSkill);
            self.context.clear();
            self.prompt = None;
            self.messages.clear();
            self.tools = None;
            self.pending_tool_calls.clear();
        }

        self.attempt = Attempt {
            first_call: self.calls.len(),
            ..Attempt::default()
        };
        self.start = start.clone();
        self.attempt_count += 1;
        self.next_attempt_at = None;
    }

    fn rewind_to_last_tool_result(&mut self) {
        // The pending calls need the message in which the model made them.
        if !self.pending_tool_calls.is_empty() {
            return;
        }
        while let Some(last) = self.messages.last()
            && last.role != Role::Tool
        {
            self.messages.pop();
        }
    }

    fn shorten_unread_results(&mut self, max_bytes: usize) {
        let first = self.first_unread_result();
        for message in &mut self.messages[first..] {
            shorten(&mut message.content, max_bytes);
        }
    }

    fn add_reply(&mut self, reply: &Reply) {
        // A withdrawn reply stays out of the conversation, and costs a repair.
        if matches!(reply.finish, Finish::Withdrawn(_)) {
            self.attempt.repairs += 1;
            self.calls_before_repair = self.calls.len();
            return;
        }

        if reply.is_final() {
            self.calls_before_answer = self.calls.len();
            self.calls_before_repair = self.calls.len();
        }

        // The reply that follows a paused turn contains that turn, and replaces it.
        self.messages.pop_if(|last| last.role == Role::Assistant);
        self.messages.push(reply.message());

        self.pending_tool_calls.clear();
        if reply.finish == Finish::Complete {
            let calls = reply.tool_calls.iter().cloned();
            self.pending_tool_calls.extend(calls);
        }
    }

    fn add_call(&mut self, proposal: &CallProposal) {
        let repeats = self
            .attempt_calls()
            .iter()
            .filter(|call| call.identity == proposal.identity)
            .count();
        self.calls.push(CallRecord::new(proposal, repeats));
    }

    fn apply_to_open_call(&mut self, fact: &Fact) {
        let Some(call) = self.calls[self.attempt.first_call..].last_mut() else {
            return;
        };
        if call.stage == CallStage::Ended {
            return;
        }

        call.apply(fact);
        if call.stage != CallStage::Ended {
            return;
        }

        // The call has just ended, so its result goes where it was meant to.
        match &call.purpose {
            CallPurpose::Tool(id) => {
                self.messages.push(tool_result(id, call));
                self.pending_tool_calls.pop_front();
            }
            CallPurpose::Context(name) if call.error.is_none() => {
                self.context.insert(name.clone(), call.result.clone());
            }
            CallPurpose::Guidance if call.error.is_none() => {
                self.guidance = Some(GuidanceResult::read(&call.result));
            }
            CallPurpose::Context(_) | CallPurpose::Guidance | CallPurpose::Step => {}
        }
    }
}

/// Returns the message that tells a model how its tool call ended.
fn tool_result(tool_call_id: &str, call: &CallRecord) -> Message {
    let content = match &call.error {
        Some(error) => json!({"error": error.message}).to_string(),
        None if call.capability == SKILL_TOOL => without_source(&call.result).to_string(),
        None => call.result.to_string(),
    };
    Message {
        tool_call_id: Some(tool_call_id.to_owned()),
        is_error: call.error.is_some(),
        ..Role::Tool.message(content)
    }
}

/// A skill's path and digest are for the record. They differ between machines and versions, and so
/// would change what a model is sent where the skill's text is the same.
fn without_source(result: &Value) -> Value {
    let mut result = result.clone();
    if let Some(fields) = result.as_object_mut() {
        fields.shift_remove("source");
    }
    result
}

/// Cuts the middle out of a tool result, and says so in its place. The end is kept as well as the
/// start, since a log has its error at the end.
fn shorten(result: &mut String, max_bytes: usize) {
    if result.len() <= max_bytes {
        return;
    }
    let notice = format!(
        "\n[Truncated: this result has {} bytes, and you are shown only its start and its end. \
         The call was made in full. To see more, ask for less, if the tool allows that.]\n",
        result.len()
    );

    let kept_bytes = max_bytes.saturating_sub(notice.len());
    let tail_bytes = kept_bytes / 5;
    let head_end = result.floor_char_boundary(kept_bytes - tail_bytes);
    let tail_start = result.ceil_char_boundary(result.len() - tail_bytes);
    *result = format!("{}{notice}{}", &result[..head_end], &result[tail_start..]);
}
