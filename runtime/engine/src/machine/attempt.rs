//! One attempt at a step's action, and the next if it fails.

use std::sync::Arc;

use serde_json::Value;
use stipule_plan::{Action, SkillCall};

use super::site::Site;
use super::{Effect, Machine, WorkItem};
use crate::event::{Fact, Purpose, Start, StepKind};
use crate::{Failure, FailureKind, Path, Timestamp};

impl Machine {
    /// Time that passed while nobody drove the run, or while it waited for a person, is not held
    /// against a step.
    pub(super) fn enter_attempt(&mut self, site: &Site) {
        match self
            .state
            .activity(&site.path)
            .and_then(|activity| activity.next_attempt_at)
        {
            Some(at) if at > self.now => self.await_effect(
                site,
                Effect::Wake {
                    path: site.path.clone(),
                    at,
                },
            ),
            _ => {
                let own = site
                    .step()
                    .options
                    .timeout
                    .map(|timeout| self.now.after(timeout));
                let mut site = site.clone();
                site.deadline = own
                    .into_iter()
                    .chain(
                        site.frame
                            .caller
                            .as_ref()
                            .and_then(|caller| caller.deadline),
                    )
                    .min();
                self.agenda.push_front(WorkItem::Proceed(site));
            }
        }
    }

    pub(super) fn wake(&mut self, path: &Path, at: Timestamp) {
        // The timer says that this time has come, whatever the clock has done meanwhile.
        self.now = self.now.max(at);
        let is_for_retry = self
            .state
            .activity(path)
            .is_some_and(|activity| activity.next_attempt_at == Some(at));
        let is_for_resending = self.state.open_call(path).is_some();
        let woken = if is_for_retry || is_for_resending {
            self.awaited.remove(path)
        } else {
            self.waiting.remove(path)
        };
        self.agenda.extend(woken.map(WorkItem::Enter));
    }

    /// Does whatever the state says comes next, so it can be called at any point of an attempt.
    pub(super) fn proceed(&mut self, site: &Site) -> Result<(), Failure> {
        match &site.step().action {
            Action::Value => self.succeed(site.clone(), self.input(site)?),
            Action::Skill(_) | Action::Route(_)
                if let Some(call) = self.skill_at(site).filter(|_| self.is_under_way(site)) =>
            {
                self.converse(site, call)?
            }
            Action::Skill(call) => self.begin_skill(site, call, self.input(site)?)?,
            Action::Route(route) => self.route(site, route)?,
            Action::Approval(approval) => self.seek_approval(site, approval)?,
            Action::Workflow(child) => {
                let input = self.begin(site, StepKind::Workflow)?.clone();
                self.enter_workflow(Arc::clone(child), Some(site.clone()), input);
            }
            Action::Call(grant) => {
                let args = self.begin(site, StepKind::Call)?.clone();
                if self
                    .state
                    .activity(&site.path)
                    .is_some_and(|activity| activity.own_calls().is_empty())
                {
                    self.propose(site, grant, args, Purpose::Step)?;
                }
                if let Some(result) = self.advance_call(site, Some(grant))? {
                    self.succeed(site.clone(), super::guidance::step_output(grant, result?));
                }
            }
        }
        Ok(())
    }

    pub(super) fn input(&self, site: &Site) -> Result<Value, Failure> {
        match &self.script {
            Some(script) => Ok(script.input.clone()),
            None => Ok(site.step().input.evaluate(&site.scope(&self.state))?),
        }
    }

    pub(super) fn begin_skill(
        &mut self,
        site: &Site,
        call: &SkillCall,
        input: Value,
    ) -> Result<(), Failure> {
        let Some(call) = self.version(site, call) else {
            return Ok(());
        };
        self.refuse_rolled_back(site, call)?;

        let input = call
            .resolved
            .prepared
            .skill
            .definition
            .input_schema
            .with_defaults(input);
        // A pin that cannot be evaluated fails the call that needs it.
        let pins = site
            .step()
            .scope
            .keys()
            .filter_map(|name| Some((name.clone(), self.pins(site, name).ok()??)));
        let start = Start {
            scope: pins.collect(),
            lot: self.lot(site, call),
            ..site.start(StepKind::Skill(call.pin()), input)
        };
        self.record(&site.path, Fact::Started(Box::new(start)));
        self.converse(site, call)
    }

    pub(super) fn is_under_way(&self, site: &Site) -> bool {
        self.state
            .activity(&site.path)
            .is_some_and(|activity| activity.next_attempt_at.is_none())
    }

    /// Starts an attempt unless one is under way, and gives its input.
    pub(super) fn begin(&mut self, site: &Site, doer: StepKind) -> Result<&Value, Failure> {
        if !self.is_under_way(site) {
            self.record(
                &site.path,
                Fact::Started(Box::new(site.start(doer, self.input(site)?))),
            );
        }
        Ok(self
            .state
            .activity(&site.path)
            .map_or(&Value::Null, |activity| &activity.start.input))
    }

    pub(super) fn check_time(&self, site: &Site) -> Result<(), Failure> {
        match site.deadline {
            Some(deadline) if deadline <= self.now => Err(Failure::new(
                FailureKind::Timeout,
                "the step's `timeout` has passed",
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn fail_attempt(&mut self, site: Site, failure: Failure) {
        self.learn(&site, Some(&failure));
        let attempts = self
            .state
            .activity(&site.path)
            .map_or(u32::MAX, |activity| activity.attempts);
        let next = site
            .step()
            .options
            .retry
            .filter(|retry| attempts < retry.attempts && failure.is_passing())
            .map(|retry| self.now.after(retry.delay));
        let outer_deadline = site
            .frame
            .caller
            .as_ref()
            .and_then(|caller| caller.deadline);
        match next.filter(|&at| outer_deadline.is_none_or(|deadline| at < deadline)) {
            Some(at) => {
                self.record(
                    &site.path,
                    Fact::RetryScheduled {
                        failure: failure.at(&site.path),
                        at: at.0,
                    },
                );
                self.enter_attempt(&site);
            }
            None => self.fail(site, failure),
        }
    }
}
