//! Chooses the skill of a `route` step: by contracts and grants first, and only then by a model.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_plan::policy::Principal;
use stipule_plan::{Route, SkillCall};

use super::Machine;
use super::cursor::{Level, StepCursor};
use super::walk::WorkItem;
use crate::{Failure, FailureKind};

impl Machine {
    /// Begins the chosen skill. If several are eligible, this is reached three times: to enter the
    /// choice, at the choice to begin the chooser, and again once the choice has settled.
    pub(super) fn run_route(&mut self, cursor: &StepCursor, route: &Route) -> Result<(), Failure> {
        let input = self.evaluate_input(cursor)?;
        let eligible = eligible_skills(route, &input, &self.state.header.principal)?;

        if cursor.level() == Level::Choice
            && let Some(chooser) = &route.chooser
        {
            return self.begin_skill(cursor, chooser, chooser_input(&eligible, input));
        }
        if let [only] = eligible[..] {
            return self.begin_skill(cursor, only, input);
        }

        let choice = cursor.choice();
        let chosen_id = match self.state.task(&choice.path) {
            Some(task) if task.status.has_ended() => &task.output["skill"],
            _ => {
                self.queue.push_front(WorkItem::Enter(choice));
                return Ok(());
            }
        };

        let is_chosen = |skill: &&SkillCall| chosen_id == skill.reference.id.as_str();
        let Some(chosen) = eligible.into_iter().find(is_chosen) else {
            let message = "policy no longer allows the chosen skill to run";
            return Err(Failure::new(FailureKind::Denied, message));
        };
        self.begin_skill(cursor, chosen, input)
    }

    pub(super) fn on_choice_settled(&mut self, choice: &StepCursor) {
        let Some(route) = choice.parent() else {
            return;
        };
        match self.state.failure(&choice.path) {
            Some(failure) => self.fail(route, failure.clone()),
            None => self.enter_attempt(&route),
        }
    }

    /// Returns the chooser's schema, narrowed to the skills that this choice offers it.
    pub(super) fn choice_schema(&self, choice: &StepCursor, declared: &Schema) -> Option<Schema> {
        let input = &self.state.activity(&choice.path)?.start.input;
        let offered = input["skills"].as_array()?;
        let ids = offered.iter().map(|skill| skill["id"].clone()).collect();

        let mut document = declared.document().clone();
        document["properties"]["skill"]["enum"] = ids;
        Schema::new(document).ok()
    }
}

/// Returns the route's skills that take the input and that the principal may use. There is at least
/// one.
fn eligible_skills<'r>(
    route: &'r Route,
    input: &Value,
    principal: &Principal,
) -> Result<Vec<&'r SkillCall>, Failure> {
    let mut eligible: Vec<_> = route.candidates.iter().collect();

    eligible.retain(|skill| takes_input(skill, input));
    if eligible.is_empty() {
        let message = "none of the route's skills accepts this input";
        return Err(Failure::new(FailureKind::InvalidInput, message));
    }

    eligible.retain(|skill| is_open_to(skill, principal));
    if eligible.is_empty() {
        let name = principal.name();
        let message = format!("policy does not allow `{name}` to use any of the route's skills");
        return Err(Failure::new(FailureKind::Denied, message));
    }
    Ok(eligible)
}

/// Returns whether every version of the skill that the run may get takes the input.
fn takes_input(skill: &SkillCall, input: &Value) -> bool {
    skill.versions().all(|version| {
        let schema = &version.resolved.prepared.skill.definition.input_schema;
        schema.for_callers().validate(input).is_ok()
    })
}

fn is_open_to(skill: &SkillCall, principal: &Principal) -> bool {
    skill
        .versions()
        .flat_map(|version| version.grants.values())
        .all(|grant| grant.is_open_to(principal))
}

fn chooser_input(eligible: &[&SkillCall], input: Value) -> Value {
    let mut skills = Vec::new();
    for skill in eligible {
        let definition = &skill.resolved.prepared.skill.definition;
        skills.push(json!({
            "id": skill.reference.id,
            "description": definition.metadata.description,
        }));
    }
    json!({"skills": skills, "input": input})
}
