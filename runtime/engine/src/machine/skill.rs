//! A skill's conversation with a model: ask, judge the answer, and ask again if it can be repaired.

use std::sync::Arc;

use stipule_contracts::json;
use stipule_plan::{Action, SkillCall};

use super::site::Site;
use super::{Effect, Machine, answer};
use crate::event::{Fact, SkillStart};
use crate::gateway::{Finish, GatewayError, Reply, Request};
use crate::record::opening;
use crate::{Failure, FailureKind};

impl Machine {
    pub(super) fn enter_skill(&mut self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        if self.state.conversation(&site.path).is_none() {
            let prepared = &call.resolved.prepared;
            let input = call.with.evaluate(&site.scope(&self.state))?;
            let rendered = prepared.skill.definition.input_schema.validate(&input).map_err(|violations| {
                Failure::new(
                    FailureKind::InvalidInput,
                    format!("the input does not fit `{}`: {violations}", prepared.skill),
                )
            });
            let rendered = rendered.and_then(|()| Ok(prepared.render(&input)?));
            let upstream = site.step().upstream.iter().map(|&step| site.frame.step_path(step)).collect();
            let start = SkillStart {
                skill: call.reference.to_string(),
                input,
                rendered: rendered.clone().ok().flatten(),
                upstream,
            };
            self.record(&site.path, Fact::SkillStarted(Box::new(start)));
            rendered?;
        }
        self.ask(site, call)
    }

    fn ask(&mut self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        let (prepared, Some(conversation)) = (&call.resolved.prepared, self.state.conversation(&site.path)) else {
            return Ok(());
        };
        if conversation.turns >= call.max_turns {
            return Err(Failure::new(
                FailureKind::Limit,
                format!("there is no valid answer after {} turns (`max_turns`)", call.max_turns),
            ));
        }
        let request = Request {
            system: prepared.briefing.system.clone(),
            messages: [opening(&prepared.briefing, &conversation.start), conversation.messages.clone()].concat(),
            schema: prepared.skill.definition.output_schema.clone(),
        };
        self.record(&site.path, Fact::TurnRequested(Arc::clone(&call.model)));
        self.decided.effects.push(Effect::Turn { path: site.path.clone(), model: Arc::clone(&call.model), request });
        self.awaited.insert(site.path.clone(), site.clone());
        Ok(())
    }

    pub(super) fn hear_answer(&mut self, site: Site, reply: Result<Reply, GatewayError>, cost: Option<f64>) {
        let Action::Skill(call) = &site.step().action else { return };
        if let Err(failure) = reply.map_err(Failure::from).and_then(|reply| self.judge(&site, call, reply, cost)) {
            self.fail(site, failure);
        }
    }

    fn judge(&mut self, site: &Site, call: &SkillCall, reply: Reply, cost: Option<f64>) -> Result<(), Failure> {
        let verdict = match reply.finish {
            Finish::Complete => Ok(answer::read(&reply.text, &call.resolved.prepared.skill.definition.output_schema)),
            Finish::CutOff => Err(Failure::new(
                FailureKind::Truncated,
                "the answer was cut off at the token limit; raise the model's `max_tokens`, or ask for less",
            )),
            Finish::Refused => Err(Failure::new(
                FailureKind::Refused,
                format!("the model refused to answer: {}", json::brief(&reply.text.as_str().into())),
            )),
        };
        self.record(&site.path, Fact::TurnAnswered { reply, cost });
        let repairs = self.state.conversation(&site.path).map_or(0, |conversation| conversation.repairs);
        match verdict? {
            Ok(output) => self.succeed(site.clone(), output),
            Err(faults) if repairs < call.repairs => {
                self.record(&site.path, Fact::RepairAsked(answer::repair_request(&faults)));
                self.ask(site, call)?;
            }
            Err(faults) => {
                let after = match repairs {
                    0 => String::new(),
                    1 => " after 1 repair".to_owned(),
                    more => format!(" after {more} repairs"),
                };
                return Err(Failure::new(
                    FailureKind::InvalidOutput,
                    format!("the answer is invalid{after}: {faults}"),
                ));
            }
        }
        Ok(())
    }
}

impl From<GatewayError> for Failure {
    fn from(error: GatewayError) -> Self {
        match error {
            GatewayError::Provider(message) => Self::new(FailureKind::Provider, message),
            GatewayError::Timeout(message) => Self::new(FailureKind::Timeout, message),
            GatewayError::Limit(message) => Self::new(FailureKind::Limit, message),
        }
    }
}
