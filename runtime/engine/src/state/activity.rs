//! One step's own work, through all of its attempts: its conversation and its calls.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};
use stipule_plan::Briefing;
use stipule_rollout::Measure;

use super::{Call, Stage};
use crate::event::{Fact, Purpose, Response, Start};
use crate::gateway::{Finish, Message, Reply, Role, Tool, ToolCall};
use crate::{Failure, Timestamp};

#[derive(Clone, Debug)]
pub(crate) struct Activity {
    pub start: Start,
    pub attempt: Attempt,
    /// How many attempts have begun since the run was last started or resumed from failure.
    pub attempts: u32,
    /// Set between attempts.
    pub next_attempt_at: Option<Timestamp>,
    /// Those of every attempt.
    pub calls: Vec<Call>,
    /// How many of those had been made when the model last took its work for done, and answered.
    pub calls_before_answer: usize,
    /// The same, counting a reply that the provider withdrew as an answer too.
    pub calls_before_repair: usize,
    /// The results of the context calls.
    pub gathered: Map<String, Value>,
    /// `{system, specialization, sources}`. It is composed once, for all attempts.
    pub guidance: Option<Value>,
    pub prompt: Option<String>,
    /// What followed the first question.
    pub messages: Vec<Message>,
    /// The tools as the model first saw them, once it has called one. A provider may refuse a
    /// conversation in which they change.
    pub tools: Option<Vec<Tool>>,
    /// The model's calls that have no result yet.
    pub requested: VecDeque<ToolCall>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Attempt {
    /// The index of its first call.
    pub first_call: usize,
    pub turns: u32,
    pub repairs: u32,
    /// The turns that were asked for and of which nothing more was heard, as after a crash.
    pub unanswered_turns: u32,
    /// To an `approval` step, or about an agent that was interrupted.
    pub response: Option<Response>,
    cost: f64,
    is_unpriced: bool,
    model_millis: u64,
    has_cache_hit: bool,
}

impl Attempt {
    /// How it went, unless the cache has had a part in it.
    pub(crate) fn measure(&self, failure: Option<&Failure>) -> Option<Measure> {
        (!self.has_cache_hit).then(|| Measure {
            has_failed: failure.is_some(),
            is_outage: failure.is_some_and(|failure| failure.is_outage),
            cost_usd: (!self.is_unpriced).then_some(self.cost),
            seconds: self.model_millis as f64 / 1e3,
        })
    }
}

impl Activity {
    pub(crate) fn new(start: Start) -> Self {
        Self {
            start,
            attempt: Attempt::default(),
            attempts: 1,
            next_attempt_at: None,
            calls: Vec::new(),
            calls_before_answer: 0,
            calls_before_repair: 0,
            gathered: Map::new(),
            guidance: None,
            prompt: None,
            messages: Vec::new(),
            tools: None,
            requested: VecDeque::new(),
        }
    }

    /// Returns the index of the first of the tool results that end the conversation.
    pub(crate) fn first_unread_result(&self) -> usize {
        self.messages
            .iter()
            .rposition(|message| message.role != Role::Tool)
            .map_or(0, |at| at + 1)
    }

    pub(crate) fn own_calls(&self) -> &[Call] {
        &self.calls[self.attempt.first_call..]
    }

    pub(crate) fn open_call(&self) -> Option<&Call> {
        self.own_calls()
            .last()
            .filter(|call| call.stage != Stage::Ended)
    }

    pub(crate) fn system(&self, briefing: &Briefing) -> String {
        let added = self
            .guidance
            .as_ref()
            .and_then(|guidance| guidance["system"].as_str())
            .filter(|added| !added.is_empty());
        added.map_or_else(
            || briefing.system.clone(),
            |added| {
                format!("{}\n\n{added}", briefing.system)
                    .trim_start()
                    .to_owned()
            },
        )
    }

    /// The worked examples, the first question, and all that followed.
    pub(crate) fn conversation(&self, briefing: &Briefing) -> Vec<Message> {
        let examples = briefing.examples.iter().flat_map(|(question, answer)| {
            [Role::User.says(question), Role::Assistant.says(answer)]
        });
        let question = self
            .prompt
            .clone()
            .unwrap_or_else(|| briefing.question(&self.start.input, &self.gathered));
        examples
            .chain([Role::User.says(question)])
            .chain(self.messages.iter().cloned())
            .collect()
    }

    pub(super) fn reopen(&mut self) {
        (self.attempts, self.next_attempt_at) = (0, Some(Timestamp(0)));
    }

    pub(crate) fn apply(&mut self, fact: &Fact) {
        if let Fact::TurnAnswered {
            cost,
            is_cached,
            millis,
            ..
        } = fact
        {
            self.attempt.turns += 1;
            self.attempt.unanswered_turns = 0;
            self.attempt.cost += cost.unwrap_or(0.0);
            self.attempt.is_unpriced |= cost.is_none();
            self.attempt.model_millis += millis;
            self.attempt.has_cache_hit |= is_cached;
        }
        match fact {
            Fact::Started(start) => self.restart(start),
            Fact::RetryScheduled { at, .. } => self.next_attempt_at = Some(Timestamp(*at)),
            Fact::TurnRequested(_) => {
                self.attempt.unanswered_turns += 1;
                self.attempt.response = None;
            }
            Fact::WaitOpened(_) if self.open_call().is_none() => self.attempt.response = None,
            Fact::RequestsLost(estimate) => {
                self.attempt.unanswered_turns = 0;
                self.attempt.is_unpriced |= estimate.usd != Some(0.0);
            }
            Fact::ToolsOffered(tools) => self.tools = Some(tools.clone()),
            Fact::ResultsShortened(most_bytes) => {
                let first = self.first_unread_result();
                for message in &mut self.messages[first..] {
                    shorten(&mut message.content, *most_bytes);
                }
            }
            Fact::Prompted(prompt) => self.prompt = Some(prompt.clone()),
            Fact::TurnAnswered {
                reply:
                    Reply {
                        finish: Finish::Spoiled(_),
                        ..
                    },
                ..
            } => {
                self.attempt.repairs += 1;
                self.calls_before_repair = self.calls.len();
            }
            Fact::TurnAnswered { reply, .. } => {
                if reply.finish == Finish::Complete && reply.tool_calls.is_empty() {
                    self.calls_before_answer = self.calls.len();
                    self.calls_before_repair = self.calls.len();
                }
                self.messages
                    .pop_if(|paused| paused.role == Role::Assistant);
                self.messages.push(reply.message());
                self.requested = reply
                    .tool_calls
                    .iter()
                    .filter(|_| reply.finish == Finish::Complete)
                    .cloned()
                    .collect();
            }
            Fact::RepairAsked(request) => {
                self.attempt.repairs += 1;
                self.messages.push(Role::User.says(request));
            }
            Fact::CallProposed(proposal) => {
                let repeats = self
                    .own_calls()
                    .iter()
                    .filter(|call| call.identity == proposal.identity)
                    .count();
                self.calls.push(Call::new(proposal, repeats));
            }
            Fact::WaitAnswered(response) if self.open_call().is_none() => {
                self.attempt.response = Some((**response).clone())
            }
            Fact::CallAllowed { .. }
            | Fact::CallSent
            | Fact::WaitOpened(_)
            | Fact::WaitAnswered(_)
            | Fact::CallEnded(_) => self.apply_to_call(fact),
            _ => {}
        }
    }

    fn apply_to_call(&mut self, fact: &Fact) {
        let Some(call) = self.calls[self.attempt.first_call..]
            .last_mut()
            .filter(|call| call.stage != Stage::Ended)
        else {
            return;
        };
        call.apply(fact);
        match (&call.purpose, &call.error) {
            _ if call.stage != Stage::Ended => {}
            (Purpose::Context(name), None) => {
                _ = self.gathered.insert(name.clone(), call.result.clone())
            }
            (Purpose::Guidance, None) => self.guidance = Some(call.result.clone()),
            (Purpose::Tool(id), error) => {
                let result = error.as_ref().map_or_else(
                    || call.result.to_string(),
                    |error| json!({"error": error.message}).to_string(),
                );
                self.messages.push(Message {
                    tool_call_id: Some(id.clone()),
                    is_error: error.is_some(),
                    ..Role::Tool.says(result)
                });
                self.requested.pop_front();
            }
            _ => {}
        }
    }

    /// A model that started afresh would make its writes again, perhaps in other words.
    /// So once it has written, a new attempt goes on from the last result of a tool.
    fn restart(&mut self, start: &Start) {
        if self
            .calls
            .iter()
            .any(|call| call.may_have_written() && call.is_tool())
        {
            let last_result = self
                .messages
                .iter()
                .rposition(|message| message.role == Role::Tool);
            self.messages.truncate(if self.requested.is_empty() {
                last_result.map_or(0, |at| at + 1)
            } else {
                usize::MAX
            });
        } else {
            self.gathered.clear();
            self.prompt = None;
            self.messages.clear();
            self.tools = None;
            self.requested.clear();
        }
        self.attempt = Attempt {
            first_call: self.calls.len(),
            ..Attempt::default()
        };
        (self.start, self.attempts, self.next_attempt_at) =
            (start.clone(), self.attempts + 1, None);
    }
}

/// Keeps the start and the end of a tool result, since a log has its error at the end, and says
/// what is left out.
fn shorten(result: &mut String, most_bytes: usize) {
    if result.len() <= most_bytes {
        return;
    }
    let notice = format!(
        "\n[Truncated: this result has {} bytes, and you are shown only its start and its end. \
         The call was made in full. To see more, ask for less, if the tool allows that.]\n",
        result.len()
    );
    let room = most_bytes.saturating_sub(notice.len());
    let start = result.floor_char_boundary(room - room / 5);
    let end = result.ceil_char_boundary(result.len() - room / 5);
    *result = format!("{}{notice}{}", &result[..start], &result[end..]);
}
