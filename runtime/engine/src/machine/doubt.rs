//! Hands a write to a person when the runtime cannot know whether it has been applied.

use stipule_plan::SkillCall;
use stipule_plan::policy::{Approval, Grant};
use stipule_source::json;

use super::cursor::StepCursor;
use super::wait::WaitStatus;
use super::{Machine, gates};
use crate::event::{Answer, HumanRequest, HumanResponse};
use crate::ledger::ListChange;
use crate::state::CallStage;
use crate::{CallOutcome, CallRecord, Failure, FailureKind, Path, SentWrite, WaitKind};

const MAX_QUOTED_CHARS: usize = 2000;

// Calls in doubt.
impl Machine {
    /// Asks a person what became of a write that has been sent.
    pub(super) fn put_in_doubt(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        reason: &str,
    ) {
        let message = format!(
            "`{}` was sent with {}, and may or may not have been applied: {reason}",
            call.capability,
            quote_args(call)
        );
        self.ask_about_write(cursor, grant, call, message);
    }

    /// Asks a person about a write instead of sending it, because an earlier one may have been
    /// applied.
    pub(super) fn hold_possible_duplicate(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        reason: &str,
    ) {
        let message = format!(
            "`{}` with {} was not sent, because it may already have been applied: {reason}",
            call.capability,
            quote_args(call)
        );
        self.ask_about_write(cursor, grant, call, message);
    }

    /// Returns why a write that is about to be sent may have been applied already, if it may.
    pub(super) fn reason_to_hold(
        &self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
    ) -> Option<String> {
        let was_just_resolved =
            call.resolved_by.is_some() && matches!(call.stage, CallStage::Answered(_));
        if !call.is_write() || was_just_resolved {
            return None;
        }
        self.describe_unproved_failure(cursor, grant, call)
            .or_else(|| self.describe_write_of_relative(cursor, call))
    }

    fn describe_unproved_failure(
        &self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
    ) -> Option<String> {
        let mut calls = self.state.all_calls(&cursor.path).iter();
        let last_sent =
            calls.rfind(|sent| sent.capability == call.capability && sent.send_count > 0)?;

        let is_safe_to_repeat =
            grant.contract.idempotent && last_sent.idempotency_key == call.idempotency_key;
        if !last_sent.is_failure_unproved || is_safe_to_repeat {
            return None;
        }
        let error = &last_sent.error.as_ref()?.message;
        Some(format!(
            "stipule 0.1.0 sent it, and recorded only that {error}"
        ))
    }

    fn describe_write_of_relative(&self, cursor: &StepCursor, call: &CallRecord) -> Option<String> {
        if self.state.header.repeats_writes {
            return None;
        }

        let finding = if let Some(sent) = self.find_similar_write(&cursor.path, call) {
            describe_write(sent)
        } else if let Some((step, sent)) = self.find_write_of_lost_item(&cursor.path) {
            format!(
                "the list of `{step}` has changed: it no longer has the item for which run {} \
                 called `{}` with {}",
                sent.run,
                sent.call.capability,
                quote_args(&sent.call)
            )
        } else {
            format!("run {} has been pruned", self.ledger.pruned.as_ref()?)
        };
        Some(format!(
            "a run and its forks share their writes, and {finding}"
        ))
    }

    /// Returns a relative's write that this one may repeat.
    fn find_similar_write(&self, path: &Path, call: &CallRecord) -> Option<&SentWrite> {
        // Most runs have no relatives, and are spared the digests.
        if self.ledger.writes.is_empty() {
            return None;
        }

        if !self.is_in_new_item(path)
            && let Some(sent) = self.ledger.find_at_path(path, call)
        {
            return Some(sent);
        }
        self.ledger
            .find_by_content(path, call)
            .or_else(|| self.ledger.find_moved(path, call, &self.state))
    }

    /// Returns whether some work is in an item that has only taken the position of another.
    fn is_in_new_item(&self, path: &Path) -> bool {
        for ancestor in path.ancestors() {
            if let Some((step, index)) = ancestor.as_item()
                && let Some(progress) = self.loops.get(&step)
                && let ListChange::Extended(new_items) = &progress.list_change
                && new_items.contains(&index)
            {
                return true;
            }
        }
        false
    }

    /// Returns a repaired loop around some work, with a write for an item that its list has lost.
    ///
    /// The repair was let through because such items would be kept. Any item that runs now may be
    /// the lost one in other words.
    fn find_write_of_lost_item(&self, path: &Path) -> Option<(Path, &SentWrite)> {
        if self.state.carried_loops.is_empty() {
            return None;
        }

        for step in path.ancestors() {
            if self.state.carried_loops.contains_key(&step)
                && let Some(progress) = self.loops.get(&step)
                && let ListChange::Lost(write) = progress.list_change
            {
                return Some((step, self.ledger.writes.get(write)?));
            }
        }
        None
    }

    fn ask_about_write(
        &mut self,
        cursor: &StepCursor,
        planned: &Grant,
        call: &CallRecord,
        message: String,
    ) {
        let rule_approval = self.approvers_of_call(cursor, planned, call);
        self.ask_to_resolve(cursor, rule_approval, message);
    }

    /// Opens a wait about a doubt. Whoever may approve a write may say what became of it: the
    /// approvers of its rule, or else those of the `approval` steps before it.
    fn ask_to_resolve(
        &mut self,
        cursor: &StepCursor,
        rule_approval: Option<Approval>,
        message: String,
    ) {
        let mut approval_steps = Vec::new();
        let mut step_approvals = Vec::new();
        for earlier in gates::approvals_before(&self.state, cursor) {
            approval_steps.push(earlier.path);
            step_approvals.push(earlier.approval);
        }

        let approval = match rule_approval {
            Some(approval) if approval.approvers.is_some() => approval,
            _ => Approval::union(step_approvals),
        };
        let request = HumanRequest {
            kind: WaitKind::InDoubt,
            message,
            approval,
            expires_at: None,
            approval_steps,
            show: None,
            edit: None,
        };
        self.ask_person(cursor, request);
    }
}

// Agents in doubt.
impl Machine {
    /// Returns whether the model may be asked now, and asks a person first if it has to.
    ///
    /// An agent's command has tools of its own, so a turn that a crash has cut short is like a
    /// write in doubt.
    pub(super) fn may_ask_after_interruption(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<bool, Failure> {
        let activity = self.state.activity(&cursor.path);
        let was_interrupted =
            activity.is_some_and(|activity| activity.attempt.unanswered_turns > 0);
        if !was_interrupted || skill.is_confined() {
            return Ok(true);
        }

        match self.poll_wait(cursor) {
            WaitStatus::NotOpened => {
                let message = format!(
                    "the agent of `{}` was interrupted, and may or may not have acted",
                    skill.model().name
                );
                self.ask_to_resolve(cursor, None, message);
            }
            WaitStatus::Answered(response) if response.answer == Answer::Retry => return Ok(true),
            WaitStatus::Answered(response) => self.end_agent(cursor, skill, response)?,
            // A doubt has no deadline, and no event can end it.
            WaitStatus::Pending | WaitStatus::Received(_) | WaitStatus::Expired => {}
        }
        Ok(false)
    }

    /// Ends an interrupted agent's attempt as a person has decided.
    fn end_agent(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        response: HumanResponse,
    ) -> Result<(), Failure> {
        let Answer::Output(output) = response.answer else {
            let person = response.by.name();
            let message = format!("the agent was in doubt, and {person} marked it as failed");
            return Err(Failure::decided(FailureKind::Provider, message));
        };

        let schema = &skill.resolved.prepared.skill.definition.output_schema;
        match schema.admit(output) {
            Ok(output) => self.succeed_with_skill(cursor, skill, output),
            Err(violations) => {
                let message = format!("that output does not match the skill: {violations}");
                self.ask_to_resolve(cursor, None, message);
            }
        }
        Ok(())
    }
}

fn describe_write(sent: &SentWrite) -> String {
    let outcome = match sent.call.outcome {
        CallOutcome::Succeeded => "succeeded",
        _ => "is in doubt",
    };
    format!(
        "run {} sent it with {} at `{}`, which {outcome}",
        sent.run,
        quote_args(&sent.call),
        sent.step
    )
}

fn quote_args(call: &CallRecord) -> String {
    json::shorten(&call.args.to_string(), MAX_QUOTED_CHARS)
}
