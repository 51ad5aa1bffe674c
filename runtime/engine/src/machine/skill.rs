//! Runs a skill: its guidance and context calls first, then turns of its model, with the tool calls
//! that the model makes between them.

use serde_json::{Map, Value, json};
use stipule_contracts::schema::Violations;
use stipule_plan::built_in::SKILL_TOOL;
use stipule_plan::expression::With;
use stipule_plan::{Action, ContextCall, SkillCall};
use stipule_source::{json, suggest};

use super::Machine;
use super::call::CallProgress;
use super::cursor::{Level, StepCursor};
use super::other_skills::recomposed_prompt;
use crate::event::{AttemptStart, CallPurpose, Fact, StepKind};
use crate::files::{HeldFiles, complete_files};
use crate::gateway::ToolCall;
use crate::state::Activity;
use crate::{Failure, FailureKind};

/// What a skill does next, once it has its guidance and no call is open.
enum NextAction {
    /// It calls a capability for one of its context entries.
    FetchContext {
        name: String,
        capability: String,
        args: Value,
    },
    /// It makes a call that the model has asked for.
    CallTool(ToolCall),
    /// It asks the model, with a first message that has just been rendered, if there is one.
    AskModel { new_prompt: Option<String> },
}

impl Machine {
    /// Starts an attempt with the version of the skill that this run gets.
    pub(super) fn begin_skill(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        input: Value,
    ) -> Result<(), Failure> {
        let Some(skill) = self.pick_version(cursor, skill) else {
            return Ok(());
        };
        self.check_not_rolled_back(cursor, &skill.resolved)?;
        let Some(mentioned) = self.pick_mentioned(cursor, skill)? else {
            return Ok(());
        };

        let schema = &skill.resolved.prepared.skill.definition.input_schema;
        let input = schema.with_defaults(input);

        let mut scope = Map::new();
        for capability in cursor.step().scope.keys() {
            // Pins that cannot be evaluated fail only a call that needs them.
            match self.pinned_args(cursor, capability) {
                Ok(Some(pinned)) => _ = scope.insert(capability.clone(), pinned),
                Err(failure) if failure.unread_file.is_some() => return Err(failure),
                Ok(None) | Err(_) => {}
            }
        }

        let mut assignment_key = None;
        if skill.exemption.is_none() {
            assignment_key = self.assignment_key(cursor, &skill.resolved);
        }
        let start = AttemptStart {
            scope,
            assignment_key,
            model_reason: skill.model_reason().map(Into::into),
            ..cursor.new_start(StepKind::Skill(skill.pin()), input)
        };
        self.record(&cursor.path, Fact::Started(Box::new(start)));
        for usage in mentioned {
            self.record(&cursor.path, Fact::SkillUsed(Box::new(usage)));
        }
        self.continue_skill(cursor, skill)
    }

    /// Goes on with the attempt until it needs an effect or a person.
    pub(super) fn continue_skill(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<(), Failure> {
        // A call that is denied or scripted ends at once, so one signal can lead to several calls.
        while !self.in_flight.contains_key(&cursor.path)
            && self.finish_latest_call(cursor, skill)?
        {
            if self.request_guidance(cursor, skill)? {
                continue;
            }
            let Some(activity) = self.state.activity(&cursor.path) else {
                break;
            };

            match next_action(skill, activity, &self.state.files)? {
                NextAction::FetchContext {
                    name,
                    capability,
                    args,
                } => {
                    let grant = &skill.grants[&capability];
                    self.propose_call(cursor, grant, args, CallPurpose::Context(name))?;
                }
                NextAction::CallTool(tool_call) => self.propose_tool(cursor, skill, tool_call)?,
                NextAction::AskModel { new_prompt } => {
                    if let Some(prompt) = new_prompt {
                        self.record(&cursor.path, Fact::Prompted(prompt));
                    }
                    return self.request_turn(cursor, skill);
                }
            }
        }
        Ok(())
    }

    pub(super) fn succeed_with_skill(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        mut output: Value,
    ) {
        let is_route = matches!(cursor.step().action, Action::Route(_));
        if is_route && cursor.level() != Level::Choice {
            output = json!({"skill": skill.reference.id, "result": output});
        }
        self.succeed(cursor.clone(), output);
    }

    /// Returns the version of the skill that the latest attempt here has started.
    pub(super) fn started_skill<'c>(&self, cursor: &'c StepCursor) -> Option<&'c SkillCall> {
        let start = &self.state.activity(&cursor.path)?.start;
        match (&cursor.step().action, &start.kind) {
            (Action::Skill(skill), _) if skill.candidate.is_none() => Some(skill),
            (Action::Route(route), _) if cursor.level() == Level::Choice => {
                route.chooser.as_deref()
            }
            (action, StepKind::Skill(pin)) => action.versions().find(|skill| skill.pin() == *pin),
            _ => None,
        }
    }

    /// Returns the [started skill](Self::started_skill), if its attempt is still in progress.
    pub(super) fn running_skill<'c>(&self, cursor: &'c StepCursor) -> Option<&'c SkillCall> {
        if !self.is_in_attempt(cursor) {
            return None;
        }
        self.started_skill(cursor)
    }

    /// Takes the attempt's latest call as far as it can go, and returns whether no call is open.
    ///
    /// A tool's failure goes back to the model. The failure of any other call fails the attempt.
    fn finish_latest_call(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
    ) -> Result<bool, Failure> {
        let Some(latest) = self.state.attempt_calls(&cursor.path).last() else {
            return Ok(true);
        };
        let is_tool = latest.is_tool();
        let grant = skill.grants.get(&latest.capability);

        match self.advance_call(cursor, grant)? {
            CallProgress::Pending => Ok(false),
            CallProgress::Succeeded(_) => Ok(true),
            CallProgress::Failed(failure) => {
                // When a person has failed a call in doubt, the model must not try it again.
                let is_declared_failed =
                    failure.by_decision && failure.kind != FailureKind::Rejected;
                if !is_tool || is_declared_failed {
                    return Err(failure);
                }
                Ok(true)
            }
        }
    }

    /// Opens the call that a model has asked for, or records why it is refused.
    fn propose_tool(
        &mut self,
        cursor: &StepCursor,
        skill: &SkillCall,
        tool_call: ToolCall,
    ) -> Result<(), Failure> {
        let name = tool_call.name;
        let raw_args = tool_call.arguments;
        let purpose = CallPurpose::Tool(tool_call.id);
        let parsed_args = parse_arguments(&raw_args);

        let mut tools = self.offered_tools(skill);
        let Some(grant) = tools.find(|grant| grant.contract.tool_name() == name) else {
            let args = parsed_args.unwrap_or(raw_args.into());
            let failure = self.unknown_tool(skill, &name);
            self.refuse_call(cursor, &name, args, purpose, failure);
            return Ok(());
        };

        let problem = match parsed_args {
            Ok(args) if name == SKILL_TOOL && !self.may_load_skill(skill, &args) => {
                let message = "this step may load only the skills that it was told of";
                let failure = Failure::new(FailureKind::Denied, message);
                self.refuse_call(cursor, &name, args, purpose, failure);
                return Ok(());
            }
            Ok(mut args) if args.is_object() => {
                if let Err(message) = self.complete_files(cursor, &mut args) {
                    let failure = Failure::new(FailureKind::Denied, message);
                    self.refuse_call(cursor, &grant.contract.name, args, purpose, failure);
                    return Ok(());
                }
                return self.propose_call(cursor, grant, args, purpose);
            }
            Ok(args) => format!("they are {}", json::kind(&args)),
            Err(error) => error,
        };

        let message = format!("the arguments are not a JSON object: {problem}");
        let failure = Failure::new(FailureKind::InvalidInput, message);
        let capability = &grant.contract.name;
        self.refuse_call(cursor, capability, raw_args.into(), purpose, failure);
        Ok(())
    }

    /// Makes each file that a model has written one of those that it has been shown, or fails.
    ///
    /// In a run without files nothing can be opened, so `$file` is then a key like any other.
    pub(super) fn complete_files(
        &self,
        cursor: &StepCursor,
        value: &mut Value,
    ) -> Result<(), String> {
        let files = &self.state.files;
        match self.state.activity(&cursor.path) {
            Some(activity) if !files.is_empty() => {
                complete_files(value, &activity.shown_files(files))
            }
            _ => Ok(()),
        }
    }

    fn unknown_tool(&self, skill: &SkillCall, name: &str) -> Failure {
        let tools = self.offered_tools(skill);
        let advice = suggest::advice(name, tools.map(|grant| grant.contract.tool_name()));
        let advice = advice.as_deref().unwrap_or("there are none");

        let message = format!("this skill has no tool `{name}`; {advice}");
        Failure::new(FailureKind::Denied, message)
    }
}

fn next_action(
    skill: &SkillCall,
    activity: &Activity,
    files: &HeldFiles,
) -> Result<NextAction, Failure> {
    let prepared = &skill.resolved.prepared;
    let input = &activity.start.input;

    if activity.messages.is_empty() {
        let schema = &prepared.skill.definition.input_schema;
        if let Err(violations) = schema.validate(input) {
            return Err(invalid_input(skill, &violations));
        }
    }

    for (name, entry) in &prepared.context_calls {
        if !activity.context.contains_key(name) {
            return Ok(NextAction::FetchContext {
                name: name.clone(),
                capability: entry.capability.clone(),
                args: context_args(skill, entry, input, files)?,
            });
        }
    }

    if let Some(tool_call) = activity.pending_tool_calls.front() {
        return Ok(NextAction::CallTool(tool_call.clone()));
    }

    let new_prompt = match activity.prompt {
        Some(_) => None,
        None => match recomposed_prompt(skill, activity) {
            Some(prompt) => Some(prompt),
            None => prepared.render(files, input, &activity.context)?,
        },
    };
    Ok(NextAction::AskModel { new_prompt })
}

/// Evaluates the arguments of a context call, which can read only the skill's declared input.
fn context_args(
    skill: &SkillCall,
    entry: &ContextCall,
    input: &Value,
    files: &HeldFiles,
) -> Result<Value, Failure> {
    let schema = &skill.resolved.prepared.skill.definition.input_schema;
    let input = schema
        .admit(input.clone())
        .map_err(|violations| invalid_input(skill, &violations))?;
    Ok(entry.with.evaluate(&With(files, "input", &input))?)
}

fn invalid_input(skill: &SkillCall, violations: &Violations) -> Failure {
    let name = &skill.resolved.prepared.skill;
    let message = format!("the input does not match `{name}`: {violations}");
    Failure::new(FailureKind::InvalidInput, message)
}

/// Parses the arguments of a tool call. Some models write nothing for a tool that takes none.
fn parse_arguments(text: &str) -> Result<Value, String> {
    if text.trim().is_empty() {
        return Ok(json!({}));
    }
    json::parse(text).map_err(|error| error.to_string())
}
