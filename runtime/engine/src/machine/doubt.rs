//! Handing a write to a person, when the runtime cannot tell whether it has been applied.

use stipule_contracts::json;
use stipule_plan::SkillCall;
use stipule_plan::policy::{Approval, Grant};

use super::site::Site;
use super::{Machine, gates};
use crate::event::{Answer, Question};
use crate::state::Stage;
use crate::{Call, Failure, FailureKind, Outcome, WaitKind};

const MOST_QUOTED_CHARS: usize = 2000;

impl Machine {
    /// Puts a write that has been sent in doubt.
    pub(super) fn doubt(&mut self, site: &Site, grant: &Grant, call: &Call, why: &str) {
        let message = format!(
            "`{}` was sent with {}, and may or may not have been applied: {why}",
            call.capability,
            quoted(call)
        );
        self.ask_about_write(site, grant, call, message);
    }

    /// Puts a write in doubt, instead of sending it, if an earlier sending may have been applied.
    /// Says whether it has.
    pub(super) fn doubt_if_perhaps_applied(
        &mut self,
        site: &Site,
        grant: &Grant,
        call: &Call,
    ) -> bool {
        let has_just_been_cleared =
            call.resolved_by.is_some() && matches!(call.stage, Stage::Answered(_));
        if call.idempotency_key.is_none() || has_just_been_cleared {
            return false;
        }

        let Some(why) = self
            .unproved_failure(site, grant, call)
            .or_else(|| self.write_of_relative(site, call))
        else {
            return false;
        };
        let message = format!(
            "`{}` with {} is held, and may have been applied already: {why}",
            call.capability,
            quoted(call)
        );
        self.ask_about_write(site, grant, call, message);
        true
    }

    fn unproved_failure(&self, site: &Site, grant: &Grant, call: &Call) -> Option<String> {
        let calls = &self.state.activity(&site.path)?.calls;
        let last_sent = calls
            .iter()
            .rfind(|sent| sent.capability == call.capability && sent.sendings > 0)?;
        let is_safe_to_repeat =
            grant.contract.idempotent && last_sent.idempotency_key == call.idempotency_key;
        if !last_sent.is_failure_unproved || is_safe_to_repeat {
            return None;
        }
        Some(format!(
            "stipule 0.1.0 sent it, and recorded only that {}",
            last_sent.error.as_ref()?.message
        ))
    }

    fn write_of_relative(&self, site: &Site, call: &Call) -> Option<String> {
        if self.state.admission.repeats_writes {
            return None;
        }
        let what = match self.ledger.resembling(&site.path, call) {
            Some(sent) => {
                let outcome = if sent.call.outcome == Outcome::Succeeded {
                    "succeeded"
                } else {
                    "is in doubt"
                };
                format!(
                    "run {} sent it with {} at `{}`, which {outcome}",
                    sent.run,
                    quoted(&sent.call),
                    sent.step
                )
            }
            None => format!("run {} has been pruned", self.ledger.pruned.as_ref()?),
        };
        Some(format!(
            "a run and its forks share their writes, and {what}"
        ))
    }

    /// An agent's command has tools of its own, so a turn that a crash cut short is like a write in
    /// doubt. Says whether the model may be asked now.
    pub(super) fn may_ask_again(&mut self, site: &Site, call: &SkillCall) -> Result<bool, Failure> {
        let Some(attempt) = self
            .state
            .activity(&site.path)
            .map(|activity| &activity.attempt)
        else {
            return Ok(true);
        };
        if attempt.unanswered_turns == 0 || call.is_confined() {
            return Ok(true);
        }

        let Some(response) = attempt.response.clone() else {
            if self.state.wait(&site.path).is_some() {
                self.wait(site);
            } else {
                let message = format!(
                    "the agent of `{}` was interrupted, and may or may not have acted",
                    call.model().name
                );
                self.ask_to_resolve(site, None, message);
            }
            return Ok(false);
        };
        match response.answer {
            Answer::Retry => Ok(true),
            Answer::Output(output) => {
                let schema = &call.resolved.prepared.skill.definition.output_schema;
                match schema.admit(output) {
                    Ok(output) => self.succeed_with_skill(site, call, output),
                    Err(faults) => self.ask_to_resolve(
                        site,
                        None,
                        format!("that output does not fit the skill: {faults}"),
                    ),
                }
                Ok(false)
            }
            _ => {
                let message = format!(
                    "the agent was in doubt, and {} declared it failed",
                    response.by.name()
                );
                Err(Failure {
                    by_decision: true,
                    ..Failure::new(FailureKind::Provider, message)
                })
            }
        }
    }

    /// Whoever may approve a write may say what became of it: the approvers of its rule, or else
    /// those of the `approval` steps before it.
    fn ask_about_write(&mut self, site: &Site, planned: &Grant, call: &Call, message: String) {
        let current = self.current_grant(site, planned);
        let of_rule = self.with_ask(site, &current, call, |ask| {
            current.approvers(ask).or_else(|| planned.approvers(ask))
        });
        self.ask_to_resolve(site, of_rule, message);
    }

    fn ask_to_resolve(&mut self, site: &Site, of_rule: Option<Approval>, message: String) {
        let (approval_steps, of_steps): (Vec<_>, Vec<_>) =
            gates::approvals_before(&self.state, site)
                .into_iter()
                .unzip();

        let approval = match of_rule {
            Some(approval) if approval.approvers.is_some() => approval,
            _ => Approval::any_named_in(of_steps),
        };
        let question = Question {
            kind: WaitKind::InDoubt,
            message,
            approval,
            expires_at: None,
            approval_steps,
        };
        self.ask_person(site, question);
    }
}

fn quoted(call: &Call) -> String {
    json::shorten(&call.args.to_string(), MOST_QUOTED_CHARS)
}
