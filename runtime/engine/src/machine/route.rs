//! Choosing a skill: by contract and grants first, and only then by a model.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_plan::{Action, Route, SkillCall};

use super::site::{Level, Site};
use super::{Machine, WorkItem};
use crate::event::StepKind;
use crate::{Failure, FailureKind};

impl Machine {
    pub(super) fn route(&mut self, site: &Site, route: &Route) -> Result<(), Failure> {
        let input = self.input(site)?;
        let able = self.able(route, &input)?;
        let chosen = self
            .state
            .task(&site.choice().path)
            .map(|choice| &choice.output["skill"]);
        let (call, input) = match (
            &able[..],
            route
                .chooser
                .as_deref()
                .filter(|_| site.level() == Level::Choice),
        ) {
            (_, Some(chooser)) => {
                let described = |call: &&SkillCall| json!({"id": call.reference.id, "description": call.resolved.prepared.skill.definition.terms.description});
                (
                    chooser,
                    json!({"skills": able.iter().map(described).collect::<Value>(), "input": input}),
                )
            }
            ([only], None) => (*only, input),
            (_, None) if !self.has_ended(&site.choice().path) => {
                self.agenda.push_front(WorkItem::Enter(site.choice()));
                return Ok(());
            }
            (_, None) => {
                let call = able
                    .iter()
                    .find(|call| chosen.is_some_and(|id| id == call.reference.id.as_str()));
                (
                    *call.ok_or_else(|| {
                        Failure::new(
                            FailureKind::Denied,
                            "policy no longer lets the chosen skill run",
                        )
                    })?,
                    input,
                )
            }
        };
        self.begin_skill(site, call, input)
    }

    pub(super) fn choice_settled(&mut self, choice: &Site) {
        let Some(site) = choice.outer() else { return };
        match self
            .state
            .task(&choice.path)
            .and_then(|task| task.failure.clone())
        {
            Some(failure) => self.fail(site, failure),
            None => self.enter_attempt(&site),
        }
    }

    fn able<'r>(&self, route: &'r Route, input: &Value) -> Result<Vec<&'r SkillCall>, Failure> {
        let mut able: Vec<_> = route
            .candidates
            .iter()
            .filter(|call| {
                let mut schemas = call
                    .versions()
                    .map(|it| &it.resolved.prepared.skill.definition.input_schema);
                schemas.all(|schema| schema.for_callers().validate(input).is_ok())
            })
            .collect();
        if able.is_empty() {
            return Err(Failure::new(
                FailureKind::InvalidInput,
                "none of the skills to route among takes this input",
            ));
        }
        let principal = &self.state.admission.principal;
        able.retain(|call| {
            call.versions()
                .flat_map(|it| it.grants.values())
                .all(|grant| grant.is_open_to(principal))
        });
        if able.is_empty() {
            return Err(Failure::new(
                FailureKind::Denied,
                format!(
                    "policy lets `{}` use none of the skills to route among",
                    principal.name()
                ),
            ));
        }
        Ok(able)
    }

    /// The skill that the work at a site has started.
    pub(super) fn skill_at<'s>(&self, site: &'s Site) -> Option<&'s SkillCall> {
        match (
            &site.step().action,
            &self.state.activity(&site.path)?.start.doer,
        ) {
            (Action::Skill(call), _) if call.candidate.is_none() => Some(call),
            (Action::Route(route), _) if site.level() == Level::Choice => route.chooser.as_deref(),
            (action, StepKind::Skill(pin)) => action.versions().find(|call| call.pin() == *pin),
            _ => None,
        }
    }

    /// The schema of a site's answer, unless that is plain text. A choice is among the skills that
    /// were offered.
    pub(super) fn answer_schema(&self, site: &Site, call: &SkillCall) -> Option<Schema> {
        let prepared = &call.resolved.prepared;
        let declared =
            (!prepared.answers_in_text()).then_some(&prepared.skill.definition.output_schema)?;
        let offered = self
            .state
            .activity(&site.path)
            .filter(|_| site.level() == Level::Choice)
            .and_then(|it| it.start.input["skills"].as_array());
        let narrowed = offered.and_then(|skills| {
            let mut document = declared.document().clone();
            document["properties"]["skill"]["enum"] =
                skills.iter().map(|skill| skill["id"].clone()).collect();
            Schema::new(document).ok()
        });
        narrowed.or_else(|| Some(declared.clone()))
    }
}
