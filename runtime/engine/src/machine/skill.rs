//! A skill's work between the turns of its model: gathering its context, and making the calls that
//! the model wants.

use serde_json::{Value, json};
use stipule_contracts::{json, suggest};
use stipule_plan::SkillCall;
use stipule_plan::built_in::SKILL_TOOL;
use stipule_plan::expression::With;

use super::Machine;
use super::site::Site;
use crate::event::{Fact, Purpose};
use crate::gateway::ToolCall;
use crate::{Failure, FailureKind};

impl Machine {
    pub(super) fn converse(&mut self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        let (prepared, schema) = (
            &call.resolved.prepared,
            &call.resolved.prepared.skill.definition.input_schema,
        );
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
            let Some(activity) = self.state.activity(&site.path) else {
                break;
            };
            if activity.messages.is_empty() {
                schema.validate(&activity.start.input).map_err(invalid)?;
            }
            if let Some((name, entry)) = prepared
                .context_calls
                .iter()
                .find(|(name, _)| !activity.gathered.contains_key(*name))
            {
                let args = entry.with.evaluate(&With(
                    &Value::Null,
                    "input",
                    &schema
                        .admit(activity.start.input.clone())
                        .map_err(invalid)?,
                ))?;
                self.propose(
                    site,
                    &call.grants[&entry.capability],
                    args,
                    Purpose::Context(name.clone()),
                )?;
            } else if let Some(requested) = activity.requested.front().cloned() {
                self.propose_tool(site, call, requested)?;
            } else {
                if activity.prompt.is_none()
                    && let Some(prompt) =
                        prepared.render(&activity.start.input, &activity.gathered)?
                {
                    self.record(&site.path, Fact::Prompted(prompt));
                }
                return self.ask(site, call);
            }
        }
        Ok(())
    }

    /// Says whether no call is open any more. A tool's failure goes back to the model; any other
    /// fails the step.
    fn finish_call(&mut self, site: &Site, call: &SkillCall) -> Result<bool, Failure> {
        let Some(latest) = self
            .state
            .activity(&site.path)
            .and_then(|activity| activity.own_calls().last())
        else {
            return Ok(true);
        };
        let (is_tool, grant) = (latest.is_tool(), call.grants.get(&latest.capability));
        match self.advance_call(site, grant)? {
            // A person has failed a call in doubt, and the model is not to try it again.
            Some(Err(failure))
                if !is_tool || (failure.by_decision && failure.kind != FailureKind::Rejected) =>
            {
                Err(failure)
            }
            ended => Ok(ended.is_some()),
        }
    }

    fn propose_tool(
        &mut self,
        site: &Site,
        call: &SkillCall,
        ToolCall {
            id,
            name,
            arguments,
        }: ToolCall,
    ) -> Result<(), Failure> {
        let parsed = if arguments.trim().is_empty() {
            Ok(json!({}))
        } else {
            json::parse(&arguments)
        };
        let Some(grant) = self
            .offered_tools(call)
            .find(|grant| grant.contract.tool_name() == name)
        else {
            let known = suggest::advice(
                &name,
                self.offered_tools(call)
                    .map(|grant| grant.contract.tool_name()),
            )
            .unwrap_or_else(|| "there are none".to_owned());
            let failure = Failure::new(
                FailureKind::Denied,
                format!("this skill has no tool `{name}`; {known}"),
            );
            self.refuse(
                site,
                &name,
                parsed.unwrap_or(arguments.into()),
                Purpose::Tool(id),
                failure,
            );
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
            Ok(args @ Value::Object(_)) => {
                return self.propose(site, grant, args, Purpose::Tool(id));
            }
            Ok(other) => format!("they are {}", json::kind(&other)),
            Err(error) => error.to_string(),
        };
        let failure = Failure::new(
            FailureKind::InvalidInput,
            format!("the arguments are not a JSON object: {why}"),
        );
        self.refuse(
            site,
            &grant.contract.name,
            arguments.into(),
            Purpose::Tool(id),
            failure,
        );
        Ok(())
    }
}
