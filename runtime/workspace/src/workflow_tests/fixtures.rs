//! Reads the fixtures of a test, and checks each against the contract of what it stands in for.

use std::time::Duration;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_engine::event::{Answer, Edit};
use stipule_engine::simulation::{CallFixture, Fixture, Fixtures, Outcome, Response, check_answer};
use stipule_engine::{Failure, FailureKind};
use stipule_plan::policy::Contract;
use stipule_plan::{Action, Plan, Review, Route, SkillCall, Step, built_in};
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Span};

use super::case::{Reader, mismatch};
use super::target::{Repetition, Target};

impl Reader<'_> {
    /// Reads `steps`, `calls` and `capabilities`.
    pub(super) fn read_fixtures(&self, fields: &mut Fields<'_>) -> Fixtures {
        let mut fixtures = Fixtures::default();
        for (name, entry) in fields.optional("steps", Node::map).into_iter().flatten() {
            if let Some(target) = self.report.keep(Target::find(self.plan, name, &entry.key)) {
                self.read_step(&target, &entry.value, &mut fixtures);
            }
        }

        for node in fields.optional("calls", Node::list).unwrap_or_default() {
            let call = Fields::read(node, "a call", self.report, |fields| self.read_call(fields));
            fixtures.calls.extend(call);
        }

        let capabilities = fields.optional("capabilities", Node::map);
        for (name, entry) in capabilities.into_iter().flatten() {
            if let Some(contract) = self.report.keep(self.contract(name, &entry.key))
                && let Some(result) = self.report.keep(self.read_result(contract, &entry.value))
            {
                let mut fixture = empty_fixture(&entry.value);
                fixture.outcome = Some(Outcome::Output(result));
                fixtures.calls.push(CallFixture {
                    capability: name.clone(),
                    args: None,
                    fixture,
                });
            }
        }
        fixtures
    }

    /// Reads one fixture, or a list with one for each item, round or attempt.
    fn read_step(&self, target: &Target<'_>, node: &Node, fixtures: &mut Fixtures) {
        let address = &target.address;
        let attempts = match (node.list(), target.repetition()) {
            (Err(_), _) => std::slice::from_ref(node),
            (Ok(entries), Some(Repetition::Attempts)) => entries,
            (Ok(entries), Some(Repetition::Items(position))) => {
                for (index, entry) in entries.iter().enumerate() {
                    let mut item = target.clone();
                    item.address.segments[position].item = Some(index);
                    self.read_step(&item, entry, fixtures);
                }
                return;
            }
            (Ok(entries), Some(Repetition::Rounds(position))) => {
                for (index, entry) in entries.iter().enumerate() {
                    let mut round = target.clone();
                    round.address.segments[position].round = Some(index + 1);
                    self.read_step(&round, entry, fixtures);
                }
                return;
            }
            (Ok(_), None) => {
                let message = format!("`{address}` happens once, so it takes one fixture");
                let help = "a list is for a step with `for_each`, `repeat` or `retry`";
                self.report.add(node.invalid(message).help(help));
                return;
            }
        };

        let mut read = Vec::new();
        for attempt in attempts {
            read.extend(self.read_attempt(target, attempt));
        }
        if fixtures.steps.insert(address.clone(), read).is_some() {
            let message = format!("`{address}` has two fixtures");
            self.report
                .add(Diagnostic::error(Code::Duplicate, message, &node.span));
        }
    }

    fn read_attempt(&self, target: &Target<'_>, node: &Node) -> Option<Fixture> {
        let step = target.step;
        let what = match &step.action {
            Action::Skill(_) | Action::Route(_) => "the fixture of a model's step",
            Action::Call(grant) if !built_in::is_internal_call(&grant.contract.name) => {
                "the fixture of a `call` step"
            }
            Action::Approval(_) => "the fixture of an `approval` step",
            Action::Wait(_) => "the fixture of a `wait` step",
            Action::Workflow(_) => "the fixture of a `workflow` step",
            Action::Call(_) | Action::Value | Action::Assert(_) | Action::Sleep(_) => {
                let message = format!("`{}` runs for real, and takes no fixture", target.address);
                let help = "to check what it gives, name it under `expect.steps`";
                self.report.add(node.invalid(message).help(help));
                return None;
            }
        };

        Fields::read(node, what, self.report, |fields| {
            let mut fixture = empty_fixture(node);
            if !matches!(step.action, Action::Workflow(_)) {
                fixture.after = fields.optional("after", Node::duration).unwrap_or_default();
            }
            match &step.action {
                Action::Approval(review) => self.read_review(step, review, fields, &mut fixture),
                Action::Wait(_) => {
                    let (key, value) = fields.one_of(&["output", "timeout", "waiting"])?;
                    fixture.outcome = self.report.keep(self.read_outcome(step, key, value));
                }
                _ => self.read_work(step, fields, &mut fixture),
            }
            Some(fixture)
        })
    }

    /// Reads the fixture of a step that asks a model, makes a call or runs a child workflow.
    fn read_work(&self, step: &Step, fields: &mut Fields<'_>, fixture: &mut Fixture) {
        let mut outcomes = vec!["output", "error", "timeout"];
        if !matches!(step.action, Action::Workflow(_)) {
            fixture.response = read_response(fields);
            outcomes.push("waiting");
        }
        if !step.action.skills().is_empty() {
            for node in fields
                .optional("tool_calls", Node::list)
                .unwrap_or_default()
            {
                let read = |fields: &mut Fields<'_>| self.read_tool_call(step, fields);
                let call = Fields::read(node, "a tool call", self.report, read);
                fixture.tool_calls.extend(call);
            }
        }

        // The result of an approved call may come from `capabilities`.
        let mut has_outcome = false;
        for key in &outcomes {
            has_outcome |= fields.entry(key).is_some();
        }
        if (has_outcome || fixture.response.is_none())
            && let Some((key, value)) = fields.one_of(&outcomes)
        {
            fixture.outcome = self.report.keep(self.read_outcome(step, key, value));
        }

        if let Some(Outcome::Error(failure)) = &mut fixture.outcome
            && !matches!(step.action, Action::Call(_))
            && let Some(kind) = fields.optional("kind", read_failure_kind)
        {
            failure.kind = kind;
        }
    }

    fn read_outcome(&self, step: &Step, key: &str, node: &Node) -> Read<Outcome> {
        match key {
            "output" => self.read_output(step, node).map(Outcome::Output),
            "error" => {
                let kind = match step.action {
                    Action::Skill(_) | Action::Route(_) => FailureKind::Provider,
                    _ => FailureKind::Capability,
                };
                Ok(Outcome::Error(Failure::new(kind, node.text()?)))
            }
            "timeout" => require_true(key, node).map(|()| Outcome::Timeout),
            _ => require_true(key, node).map(|()| Outcome::Waiting),
        }
    }

    fn read_output(&self, step: &Step, node: &Node) -> Read<Value> {
        match &step.action {
            Action::Skill(skill) => self.read_answer(skill, node),
            Action::Route(route) => self.read_route_output(route, node),
            Action::Call(grant) => self.read_result(&grant.contract, node),
            Action::Workflow(child) => {
                let schema = child.output_schema.as_ref();
                let output = self.read_value(node, schema)?;
                admit(
                    output,
                    schema,
                    node,
                    &format!("the output of `{}`", child.name),
                )
            }
            // An event cannot give a run a file, so its data is taken as it is written.
            Action::Wait(wait) => {
                node.check_lossless()?;
                let contract = format!("the `schema` of the event `{}`", wait.event);
                admit(node.to_json(), wait.schema.as_ref(), node, &contract)
            }
            _ => Err(node.invalid("this step takes no `output`")),
        }
    }

    fn read_answer(&self, skill: &SkillCall, node: &Node) -> Read<Value> {
        let prepared = &skill.resolved.prepared;
        let schema = &prepared.skill.definition.output_schema;
        let mut contract = format!("the output of `{}`", prepared.skill.id());
        if prepared.skill.id().as_str() == built_in::PROMPT {
            contract = "the output of the prompt".to_owned();
        }

        let output = self.read_value(node, Some(schema))?;
        admit(output.clone(), Some(schema), node, &contract)?;

        let answer_schema = (!prepared.answers_in_text()).then_some(schema);
        check_answer(&output, answer_schema)
            .map_err(|violations| mismatch(node, &contract, &violations))?;
        Ok(output)
    }

    fn read_route_output(&self, route: &Route, node: &Node) -> Read<Value> {
        let wrong_keys = || node.invalid("the output of a route has the keys `skill` and `result`");
        let name = node.get("skill").ok_or_else(wrong_keys)?;
        let result = node.get("result").ok_or_else(wrong_keys)?;
        if node.map()?.len() > 2 {
            return Err(wrong_keys());
        }

        let id = name.text()?;
        let skills = route.candidates.iter();
        let Some(skill) = skills
            .clone()
            .find(|skill| skill.reference.id.as_str() == id)
        else {
            let message = format!("`{id}` is not among the skills of the route");
            let error = Diagnostic::error(Code::UnknownSkill, message, &name.span);
            return Err(error.suggest(id, skills.map(|skill| skill.reference.id.as_str())));
        };
        let result = self.read_answer(skill, result)?;
        Ok(serde_json::json!({"skill": id, "result": result}))
    }

    fn read_result(&self, contract: &Contract, node: &Node) -> Read<Value> {
        let schema = contract.output_schema.as_ref();
        let result = self.read_value(node, schema)?;
        admit(
            result,
            schema,
            node,
            &format!("the result of `{}`", contract.name),
        )
    }

    fn read_review(
        &self,
        step: &Step,
        review: &Review,
        fields: &mut Fields<'_>,
        fixture: &mut Fixture,
    ) {
        let by = fields.optional("by", Node::string);
        let note = fields.optional("note", Node::string);
        let correction = fields.entry("value").map(|entry| &entry.value);

        match fields.one_of(&["approve", "reject", "timeout", "waiting"]) {
            Some((key @ ("approve" | "reject"), node)) => {
                fixture.response = Some(Response {
                    answer: read_answer(key, node, fields),
                    by,
                    note,
                });
            }
            Some(("timeout", node)) if step.options.timeout.is_none() => {
                let message = "this approval has no `timeout`, so it cannot time out";
                let help = "give the step a `timeout`, or leave it open with `waiting: true`";
                self.report.add(node.invalid(message).help(help));
            }
            Some((key @ ("timeout" | "waiting"), node)) => {
                fixture.outcome = self.report.keep(self.read_outcome(step, key, node));
            }
            _ => {}
        }

        if let Some(node) = correction {
            match &mut fixture.response {
                Some(response) if response.answer == Answer::Approve => {
                    if let Some(value) = self.report.keep(self.read_correction(review, node)) {
                        response.answer = Answer::Correct(value);
                    }
                }
                _ => self
                    .report
                    .add(node.invalid("`value` needs `approve: true`")),
            }
        }

        if let Some(node) = fields.node().get("by")
            && let Ok(name) = node.text()
            && !review.approval.admits(name)
        {
            let error = node.invalid(format!("`{name}` is not among the step's `approvers`"));
            let approvers = review.approval.approvers.iter().flatten();
            self.report.add(error.suggest(name, approvers));
        }
    }

    fn read_correction(&self, review: &Review, node: &Node) -> Read<Value> {
        let Some(editable) = &review.edit else {
            return Err(node.invalid("this approval has no `edit`, so nothing can be corrected"));
        };
        let value = self.read_value(node, Some(&editable.schema))?;
        let contract = "the `schema` of the step's `edit`";
        admit(value.clone(), Some(&editable.schema), node, contract)?;

        let edit = Edit {
            value: Value::Null,
            schema: editable.schema.document().clone(),
        };
        edit.admit(value).map_err(|reason| {
            let message = format!("this correction would be refused: {reason}");
            Diagnostic::error(Code::Mismatch, message, &node.span)
        })
    }

    /// Reads a call that a model makes. Its arguments may be invalid, as a real model's may.
    fn read_tool_call(&self, step: &Step, fields: &mut Fields<'_>) -> Option<(String, Value)> {
        let args = fields.optional("args", |node| self.read_value(node, None));
        let tool = fields.required("capability", |node| {
            let name = node.text()?;
            let tools = || step.action.skills().iter().flat_map(SkillCall::tools);
            if let Some(grant) = tools().find(|grant| grant.contract.name == name) {
                return Ok(grant.contract.tool_name());
            }
            let message = format!("`{name}` is not a tool of this step");
            let error = Diagnostic::error(Code::UnknownCapability, message, &node.span);
            Err(error.suggest(name, tools().map(|grant| &grant.contract.name)))
        })?;
        Some((tool, args.unwrap_or_else(|| serde_json::json!({}))))
    }

    /// Reads an entry of `calls`.
    fn read_call(&self, fields: &mut Fields<'_>) -> Option<CallFixture> {
        let mut fixture = empty_fixture(fields.node());
        fixture.response = read_response(fields);
        fixture.after = fields.optional("after", Node::duration).unwrap_or_default();
        let args = fields.get("args");
        let outcome = fields.one_of(&["result", "error", "timeout", "reject", "waiting"]);
        let contract =
            fields.required("capability", |node| self.contract(node.text()?, &node.span))?;

        let outcome = match outcome? {
            ("result", node) => self
                .read_result(contract, node)
                .map(Outcome::Output)
                .map(Some),
            ("error", node) => node.text().map(|message| {
                let failure = Failure::new(FailureKind::Capability, message);
                Some(Outcome::Error(failure))
            }),
            ("timeout", node) => require_true("timeout", node).map(|()| Some(Outcome::Timeout)),
            ("waiting", node) => require_true("waiting", node).map(|()| Some(Outcome::Waiting)),
            _ => Ok(None),
        };
        fixture.outcome = self.report.keep(outcome)?;

        let args = match args {
            Some(node) => Some(self.report.keep(self.read_args(contract, node))?),
            None => None,
        };
        Some(CallFixture {
            capability: contract.name.clone(),
            args,
            fixture,
        })
    }

    /// Returns arguments as a call has them, with their defaults.
    fn read_args(&self, contract: &Contract, node: &Node) -> Read<Value> {
        let args = self.read_value(node, contract.input_schema.as_ref())?;
        let Some(schema) = &contract.input_schema else {
            return Ok(args);
        };
        schema.admit_input(args).map_err(|violations| {
            mismatch(
                node,
                &format!("the input of `{}`", contract.name),
                &violations,
            )
        })
    }

    /// Returns the contract of a capability that the workflow may call.
    fn contract(&self, name: &str, span: &Span) -> Read<&Contract> {
        let children = self.plan.uses.workflows.values().map(|child| &**child);
        let mut plans = std::iter::once(self.plan).chain(children);
        if !built_in::ALL.contains(&name)
            && let Some(contract) = plans.find_map(|plan| contract_in(plan, name))
        {
            return Ok(contract);
        }

        let message = format!("no step of `{}` can call `{name}`", self.plan.name);
        let used = self.plan.uses.capabilities.iter();
        let names = used.filter(|name| !built_in::ALL.contains(&name.as_str()));
        Err(Diagnostic::error(Code::UnknownCapability, message, span).suggest(name, names))
    }
}

fn contract_in<'p>(plan: &'p Plan, name: &str) -> Option<&'p Contract> {
    let mut grants = plan.steps.values().flat_map(|step| step.action.grants());
    let grant = grants.find(|grant| grant.contract.name == name)?;
    Some(&grant.contract)
}

fn empty_fixture(node: &Node) -> Fixture {
    Fixture {
        span: node.span.clone(),
        outcome: None,
        response: None,
        tool_calls: Vec::new(),
        after: Duration::ZERO,
    }
}

/// Reads `approve` or `reject`, if there is one, with `by` and `note`.
fn read_response(fields: &mut Fields<'_>) -> Option<Response> {
    let by = fields.optional("by", Node::string);
    let note = fields.optional("note", Node::string);
    let approval = fields.entry("approve");
    let rejection = fields.entry("reject");
    if approval.is_none() && rejection.is_none() {
        return None;
    }

    let (key, node) = fields.one_of(&["approve", "reject"])?;
    let answer = read_answer(key, node, fields);
    Some(Response { answer, by, note })
}

/// Reads the entry `approve` or `reject`.
fn read_answer(key: &str, node: &Node, fields: &Fields<'_>) -> Answer {
    fields.report().keep(require_true(key, node));
    match key {
        "approve" => Answer::Approve,
        _ => Answer::Reject,
    }
}

/// `approve: false` could mean a rejection or no answer, so only `true` is taken.
fn require_true(key: &str, node: &Node) -> Read<()> {
    if node.boolean()? {
        return Ok(());
    }
    let error = node.invalid(format!("`{key}` can only be `true`"));
    Err(error.help("say what does happen, as in `reject: true` or `output: …`"))
}

fn read_failure_kind(node: &Node) -> Read<FailureKind> {
    serde_json::from_value(node.to_json()).map_err(|error| node.invalid(error.to_string()))
}

/// Returns a value as a run would see it, without its undeclared properties.
fn admit(value: Value, schema: Option<&Schema>, node: &Node, contract: &str) -> Read<Value> {
    match schema {
        Some(schema) => schema
            .admit(value)
            .map_err(|violations| mismatch(node, contract, &violations)),
        None => Ok(value),
    }
}
