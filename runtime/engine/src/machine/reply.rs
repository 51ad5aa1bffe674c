//! Records a model's reply, and decides whether it is the answer, needs a repair, or leads on.

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::schema::Violations;
use stipule_plan::SkillCall;
use stipule_source::json;

use super::cursor::StepCursor;
use super::walk::WorkItem;
use super::{Machine, TurnResult};
use crate::event::Fact;
use crate::gateway::{Finish, Reply};
use crate::{Estimate, Failure, FailureKind, answer};

/// What a reply means for the attempt.
enum ReplyVerdict {
    /// The reply is a valid answer, with this output.
    Valid(Value),
    /// The reply is an invalid answer, and the model is sent this request to repair it.
    Repair(String),
    /// The model calls tools, has more to say, or is to be asked the same again.
    Unfinished,
    /// The attempt fails.
    Failed(Failure),
}

impl Machine {
    pub(super) fn on_turn_finished(
        &mut self,
        cursor: StepCursor,
        result: Result<TurnResult, Failure>,
        lost: Estimate,
    ) {
        if lost.requests > 0 {
            self.record(&cursor.path, Fact::RequestsLost(lost));
        }
        self.release_turn(&cursor);

        let Some(skill) = self.started_skill(&cursor) else {
            return;
        };
        let handled = result.and_then(|result| self.handle_reply(&cursor, skill, result));
        if let Err(failure) = handled {
            self.fail_attempt(cursor, failure);
        }
    }

    fn handle_reply(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        mut result: TurnResult,
    ) -> Result<(), Failure> {
        let Some(activity) = self.state.activity(&cursor.path) else {
            return Ok(());
        };

        let reasoning = take_reasoning(&mut result.reply);
        let validator = ReplyValidator {
            schema: self.answer_schema(cursor, skill),
            has_tools: !result.tools.is_empty(),
            repairs: activity.attempt.repairs,
            max_repairs: skill.repairs,
        };
        let mut verdict = validator.judge(&result.reply);
        if let ReplyVerdict::Valid(output) = &mut verdict {
            let completed = match &validator.schema {
                Some(schema) if schema.has_files() => {
                    answer::fill_in_files(output, schema, &activity.shown_files(&self.state.files))
                }
                _ => self.complete_files(cursor, output),
            };
            if let Err(problem) = completed {
                verdict = validator.reject(&problem);
            }
        }
        self.record_reply(cursor, skill, result, reasoning);

        match verdict {
            ReplyVerdict::Valid(output) => {
                self.sample_attempt(cursor, None);
                self.monitor_answer(cursor, skill, &output);
                self.succeed_with_skill(cursor, skill, output);
                return Ok(());
            }
            ReplyVerdict::Failed(failure) => return Err(failure),
            // No call is made whose result the model would have no turn to read.
            ReplyVerdict::Unfinished => self.check_turn_limit(cursor, skill)?,
            ReplyVerdict::Repair(request) => self.record(&cursor.path, Fact::RepairAsked(request)),
        }
        self.queue.push_back(WorkItem::Proceed(cursor.clone()));
        Ok(())
    }

    fn record_reply(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        result: TurnResult,
        reasoning: Option<String>,
    ) {
        if !result.reply.tool_calls.is_empty()
            && let Some(activity) = self.state.activity(&cursor.path)
            && activity.tools.is_none()
        {
            self.record(&cursor.path, Fact::ToolsOffered(result.tools));
        }

        let is_measured = self.script.is_some() || skill.resolved.rollout.is_some();
        let millis = if is_measured {
            result.latency.as_millis() as u64
        } else {
            0
        };
        let answered = Fact::TurnAnswered {
            reply: result.reply,
            reasoning,
            cost: result.cost,
            fallback: result.fallback,
            is_cached: result.is_cached,
            millis,
        };
        self.record(&cursor.path, answered);
    }
}

/// Removes the reasoning from the start of a reply's text, and returns it.
fn take_reasoning(reply: &mut Reply) -> Option<String> {
    let (reasoning, rest) = answer::split_reasoning(&reply.text);
    if rest.len() < reply.text.len() {
        reply.text = rest.to_owned();
    }
    reasoning
}

/// Everything that the verdict on a reply depends on.
struct ReplyValidator {
    schema: Option<Schema>,
    has_tools: bool,
    /// How many repairs the attempt has used.
    repairs: u32,
    max_repairs: u32,
}

impl ReplyValidator {
    fn judge(&self, reply: &Reply) -> ReplyVerdict {
        let failure = match &reply.finish {
            Finish::Complete if reply.tool_calls.is_empty() => {
                return self.judge_answer(&reply.text);
            }
            Finish::Complete | Finish::Paused => return ReplyVerdict::Unfinished,
            // The same request is sent again, at the price of a repair.
            Finish::Withdrawn(_) if self.may_repair() => return ReplyVerdict::Unfinished,
            Finish::Withdrawn(code) => {
                let message =
                    format!("the provider withdrew the model's reply, with the reason `{code}`");
                Failure::new(FailureKind::InvalidOutput, message)
            }
            Finish::CutOff => {
                let message = "the answer was cut off at the token limit; raise the model's \
                               `max_tokens`, or ask for a shorter answer";
                Failure::new(FailureKind::Truncated, message)
            }
            Finish::Refused => {
                let reason = json::brief(&reply.text.as_str().into());
                let message = format!("the model refused to answer: {reason}");
                Failure::new(FailureKind::Refused, message)
            }
        };
        ReplyVerdict::Failed(failure)
    }

    fn judge_answer(&self, text: &str) -> ReplyVerdict {
        let schema = self.schema.as_ref();
        let violations = match answer::parse(text, schema) {
            Ok(output) => return ReplyVerdict::Valid(output),
            Err(violations) => violations,
        };
        if !self.may_repair() {
            return ReplyVerdict::Failed(self.invalid_answer(&violations));
        }

        let meant_to_call_tool = self.has_tools && answer::is_tool_call(text, schema);
        let request = answer::repair_request(&violations, schema, meant_to_call_tool);
        ReplyVerdict::Repair(request)
    }

    /// Judges an answer that fits its schema, and has another problem.
    fn reject(&self, problem: &str) -> ReplyVerdict {
        if self.may_repair() {
            return ReplyVerdict::Repair(format!(
                "Your answer is invalid: {problem}. Answer again."
            ));
        }
        let message = format!("the answer is invalid: {problem}");
        ReplyVerdict::Failed(Failure::new(FailureKind::InvalidOutput, message))
    }

    fn may_repair(&self) -> bool {
        self.repairs < self.max_repairs
    }

    fn invalid_answer(&self, violations: &Violations) -> Failure {
        let message = match self.repairs {
            0 => format!("the answer is invalid: {violations}"),
            1 => format!("the answer is invalid after 1 repair: {violations}"),
            repairs => format!("the answer is invalid after {repairs} repairs: {violations}"),
        };
        Failure::new(FailureKind::InvalidOutput, message)
    }
}
