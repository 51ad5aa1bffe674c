//! A skill's conversation with a model: gather its context, ask, make the calls that it wants, and judge its answer.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::{json, suggest};
use stipule_plan::built_in::SKILL_TOOL;
use stipule_plan::expression::With;
use stipule_plan::{Action, SkillCall};

use super::site::{Level, Site};
use super::{Agendum, Answered, Effect, Machine, Turn, answer};
use crate::event::{Fact, Purpose};
use crate::gateway::{Finish, Prefix, Request, Role, ToolCall};
use crate::{Estimate, Failure, FailureKind};

impl Machine {
    pub(super) fn converse(&mut self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        let (prepared, schema) = (&call.resolved.prepared, &call.resolved.prepared.skill.definition.input_schema);
        let invalid = |violations| {
            Failure::new(
                FailureKind::InvalidInput,
                format!("the input does not fit `{}`: {violations}", prepared.skill),
            )
        };
        while !self.is_awaited(site) && self.finish_call(site, call)? {
            if self.seek_guidance(site, call)? {
                continue;
            }
            let Some(activity) = self.state.activity(&site.path) else { break };
            if activity.messages.is_empty() {
                schema.validate(&activity.start.input).map_err(invalid)?;
            }
            if let Some((name, entry)) =
                prepared.context_calls.iter().find(|(name, _)| !activity.gathered.contains_key(*name))
            {
                let args = entry.with.evaluate(&With(
                    &Value::Null,
                    "input",
                    &schema.admit(activity.start.input.clone()).map_err(invalid)?,
                ))?;
                self.propose(site, &call.grants[&entry.capability], args, Purpose::Context(name.clone()))?;
            } else if let Some(requested) = activity.requested.front().cloned() {
                self.propose_tool(site, call, requested)?;
            } else {
                if activity.prompt.is_none()
                    && let Some(prompt) = prepared.render(&activity.start.input, &activity.gathered)?
                {
                    self.record(&site.path, Fact::Prompted(prompt));
                }
                return self.ask(site, call);
            }
        }
        Ok(())
    }

    /// Says whether no call is open any more. A tool's failure goes back to the model; any other fails the step.
    fn finish_call(&mut self, site: &Site, call: &SkillCall) -> Result<bool, Failure> {
        let Some(latest) = self.state.activity(&site.path).and_then(|activity| activity.own_calls().last()) else {
            return Ok(true);
        };
        let (is_tool, grant) = (latest.is_tool(), call.grants.get(&latest.capability));
        match self.advance_call(site, grant)? {
            // A person has failed a call in doubt, and the model is not to try it again.
            Some(Err(failure)) if !is_tool || (failure.by_decision && failure.kind != FailureKind::Rejected) => {
                Err(failure)
            }
            ended => Ok(ended.is_some()),
        }
    }

    fn propose_tool(
        &mut self,
        site: &Site,
        call: &SkillCall,
        ToolCall { id, name, arguments }: ToolCall,
    ) -> Result<(), Failure> {
        let parsed = if arguments.trim().is_empty() { Ok(json!({})) } else { json::parse(&arguments) };
        let Some(grant) = self.offered_tools(call).find(|grant| grant.contract.tool_name() == name) else {
            let known = suggest::advice(&name, self.offered_tools(call).map(|grant| grant.contract.tool_name()))
                .unwrap_or_else(|| "there are none".to_owned());
            let failure = Failure::new(FailureKind::Denied, format!("this skill has no tool `{name}`; {known}"));
            self.refuse(site, &name, parsed.unwrap_or(arguments.into()), Purpose::Tool(id), failure);
            return Ok(());
        };
        let why = match parsed {
            Ok(args) if name == SKILL_TOOL && !self.may_load(call, &args["skill"]) => {
                let failure = Failure::new(
                    FailureKind::Denied,
                    "this step may load only the language skills that it was told of",
                );
                self.refuse(site, &name, args, Purpose::Tool(id), failure);
                return Ok(());
            }
            Ok(args @ Value::Object(_)) => return self.propose(site, grant, args, Purpose::Tool(id)),
            Ok(other) => format!("they are {}", json::kind(&other)),
            Err(error) => error.to_string(),
        };
        let failure = Failure::new(FailureKind::InvalidInput, format!("the arguments are not a JSON object: {why}"));
        self.refuse(site, &grant.contract.name, arguments.into(), Purpose::Tool(id), failure);
        Ok(())
    }

    fn ask(&mut self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        if !self.may_ask_again(site, call)? {
            return Ok(());
        }
        self.check_turns(site, call)?;
        self.check_time(site)?;
        if self.is_winding_down || !self.reserve_turn(site)? {
            return Ok(());
        }
        let (briefing, Some(activity)) = (&call.resolved.prepared.briefing, self.state.activity(&site.path)) else {
            return Ok(());
        };
        let has_preface = activity.prompt.is_none();
        let request = Request {
            system: activity.system(briefing),
            messages: activity.conversation(briefing),
            schema: self.answer_schema(site, call),
            tools: Vec::new(),
            is_repair: activity
                .messages
                .iter()
                .rfind(|it| it.role != Role::Assistant)
                .is_some_and(|it| it.role == Role::User),
            prefix: Prefix {
                messages: 2 * briefing.examples.len(),
                bytes: if has_preface { briefing.preface.len() } else { 0 },
            },
        };
        let pinned = |name: &str| match self.script.as_ref().and_then(|script| script.scope.get(name)?.as_object()) {
            Some(pins) => pins.keys().cloned().collect(),
            None => site.step().pinned(name).into_iter().map(str::to_owned).collect(),
        };
        let tools =
            self.offered_tools(call).map(|grant| (Arc::clone(&grant.contract), pinned(&grant.contract.name))).collect();
        let turn = Turn {
            path: site.path.clone(),
            models: Arc::clone(&call.models),
            request,
            tools,
            cache: call.cache,
            deadline: site.deadline,
            allowance: self.allowance(site),
            interrupted: activity.attempt.unanswered_turns,
        };
        self.record(&site.path, Fact::TurnRequested(Arc::clone(call.model())));
        self.await_effect(site, Effect::Turn(Box::new(turn)));
        Ok(())
    }

    pub(super) fn succeed_with_skill(&mut self, site: &Site, call: &SkillCall, output: Value) {
        let is_routed = matches!(site.step().action, Action::Route(_)) && site.level() != Level::Choice;
        let output = if is_routed { json!({"skill": call.reference.id, "result": output}) } else { output };
        self.succeed(site.clone(), output);
    }

    fn check_turns(&self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        if self.state.activity(&site.path).is_some_and(|activity| activity.attempt.turns >= call.max_turns) {
            return Err(Failure::new(
                FailureKind::Limit,
                format!("there is no valid answer after {} turns (`max_turns`)", call.max_turns),
            ));
        }
        Ok(())
    }

    pub(super) fn hear_model(&mut self, site: Site, answer: Result<Answered, Failure>, lost: Estimate) {
        if lost.requests > 0 {
            self.record(&site.path, Fact::RequestsLost(lost));
        }
        self.release_turn(&site);
        let Some(call) = self.skill_at(&site) else { return };
        if let Err(failure) = answer.and_then(|answered| self.judge(&site, call, answered)) {
            self.fail_attempt(site, failure);
        }
    }

    fn judge(&mut self, site: &Site, call: &SkillCall, answered: Answered) -> Result<(), Failure> {
        let Answered { reply, cost, stand_in, is_cached, took } = answered;
        let repairs = self.state.activity(&site.path).map_or(0, |activity| activity.attempt.repairs);
        let verdict = match &reply.finish {
            Finish::Complete => Ok(reply
                .tool_calls
                .is_empty()
                .then(|| answer::read(&reply.text, self.answer_schema(site, call).as_ref()))),
            Finish::Paused => Ok(None),
            // The same question is asked again, at the price of a repair.
            Finish::Spoiled(_) if repairs < call.repairs => Ok(None),
            Finish::Spoiled(word) => Err(Failure::new(
                FailureKind::InvalidOutput,
                format!("the provider has withdrawn the model's reply, with `{word}`"),
            )),
            Finish::CutOff => Err(Failure::new(
                FailureKind::Truncated,
                "the answer was cut off at the token limit; raise the model's `max_tokens`, or ask for less",
            )),
            Finish::Refused => Err(Failure::new(
                FailureKind::Refused,
                format!("the model refused to answer: {}", json::brief(&reply.text.as_str().into())),
            )),
        };
        let is_measured = self.script.is_some() || call.resolved.rollout.is_some();
        let millis = if is_measured { took.as_millis() as u64 } else { 0 };
        self.record(&site.path, Fact::TurnAnswered { reply, cost, stand_in, is_cached, millis });
        match verdict? {
            Some(Ok(output)) => {
                self.learn(site, None);
                self.succeed_with_skill(site, call, output);
                return Ok(());
            }
            // No call is made whose result the model would have no turn to read.
            None => self.check_turns(site, call)?,
            Some(Err(faults)) if repairs < call.repairs => self.record(
                &site.path,
                Fact::RepairAsked(answer::repair_request(&faults, call.resolved.prepared.answers_in_text())),
            ),
            Some(Err(faults)) => {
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
        self.agenda.push_back(Agendum::Proceed(site.clone()));
        Ok(())
    }
}
