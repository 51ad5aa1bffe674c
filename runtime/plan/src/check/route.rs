//! Narrowing a `route` step to the skills that could serve it.

use indexmap::IndexMap;
use serde_json::json;
use stipule_contracts::types::Type;
use stipule_contracts::{Digest, Risk, Skill, SkillRef, Version};
use stipule_source::{Code, Diagnostic, Report};

use super::checker::{Checker, with_previous};
use super::context::Mode;
use super::edge::Reader;
use crate::expression::{TypeEnv, Typed};
use crate::policy::Pattern;
use crate::workflow::WrittenStep;
use crate::{Action, Arm, Prepared, Resolved, Route, SkillCall};

/// The id of the built-in skill that chooses among the candidates.
const CHOOSER: &str = "stipule.route";
const MAX_LISTED_REASONS: usize = 5;

/// Whether a skill can serve a step.
enum Fit {
    Always,
    /// Its contract takes some of the step's inputs. Which ones is found when the step runs.
    Sometimes,
    /// It cannot, for this reason.
    Never(String),
}

/// The skills that match a route's pattern, sorted by whether they can serve the step.
#[derive(Default)]
struct Shortlist {
    candidates: Vec<SkillCall>,
    /// Whether one of the candidates takes every input.
    is_certain: bool,
    /// Why each of the other skills was left out.
    reasons: Vec<String>,
}

impl Checker<'_> {
    pub(super) fn check_route(
        &mut self,
        among: &Pattern,
        max_risk: Risk,
        step: &WrittenStep,
        env: &TypeEnv<'_>,
    ) -> Option<(Action, Type)> {
        let env = with_previous(step, env, &Type::unknown());
        let input = step.input.typed(&env, self.report);
        let shortlist = self.shortlist(among, max_risk, step, &input, &env)?;

        if shortlist.candidates.is_empty() {
            self.report.add(no_candidates(among, shortlist.reasons));
            return None;
        }
        if !shortlist.is_certain && !input.is_unproved {
            let message = format!(
                "no skill among `{}` is proved to accept every input of this step",
                among.text
            );
            let warning = Diagnostic::error(Code::Unproved, message, &among.span).into_warning();
            self.report.add(warning);
        }

        let candidates = shortlist.candidates;
        let result = Type::union(candidates.iter().map(outcome_type));
        let mut route = Route {
            candidates,
            chooser: None,
        };
        if route.candidates.len() > 1
            && let Some(chooser) = self.chooser(step)
        {
            self.use_skill(&chooser, step);
            route.chooser = Some(Box::new(chooser));
        }
        Some((Action::Route(route), result))
    }

    fn shortlist(
        &self,
        among: &Pattern,
        max_risk: Risk,
        step: &WrittenStep,
        input: &Typed<'_>,
        env: &TypeEnv<'_>,
    ) -> Option<Shortlist> {
        let mut shortlist = Shortlist::default();
        for id in self.context.resolver.skill_ids() {
            if !among.matches(id.as_str()) || id.as_str() == CHOOSER {
                continue;
            }

            let reference = SkillRef { id, range: None };
            let refusals = Report::default();
            let call = self.skill_call(&reference, &among.span, step, &refusals)?;

            let risk = call.risk();
            let fit = if risk > max_risk {
                Fit::Never(format!("`{reference}` has the risk `{risk}`"))
            } else if let Some(refusal) = self.first_refusal(refusals) {
                Fit::Never(refusal.message)
            } else {
                worst_fit(&call, input, env)
            };

            match fit {
                Fit::Always => {
                    shortlist.is_certain = true;
                    shortlist.candidates.push(call);
                }
                Fit::Sometimes => shortlist.candidates.push(call),
                Fit::Never(reason) => shortlist.reasons.push(reason),
            }
        }
        Some(shortlist)
    }

    fn first_refusal(&self, refusals: Report) -> Option<Diagnostic> {
        let mut refusals = refusals.finish();
        // A stored run may have chosen a skill whose grant has been revoked since. The skill stays
        // in the plan, and its calls are denied.
        if self.context.mode == Mode::Resume {
            refusals.retain(|refusal| refusal.code != Code::NotGranted);
        }
        refusals.into_iter().next()
    }

    /// Returns the call that chooses among the candidates. It is a skill like any other, so that
    /// its choice is a decision with a version and a digest.
    fn chooser(&self, step: &WrittenStep) -> Option<SkillCall> {
        let instructions = "Choose, from `skills`, the one whose description best suits `input`, \
                            and answer with its id.";
        let definition = json!({
            "id": CHOOSER,
            "instructions": instructions,
            "input_schema": {"type": "object"},
            "output_schema": {
                "type": "object",
                "required": ["skill"],
                "properties": {"skill": {"type": "string"}},
            },
        });
        let digest = Digest::of(&definition);
        let skill = Skill::restore(Version::new(1, 0, 0), digest, &definition).ok()?;

        let reference = SkillRef {
            id: skill.id().clone(),
            range: None,
        };
        let resolved = Resolved::new(Prepared::new(skill, self.report)?, Arm::Stable);
        let models = self.bind_models(&reference, step);
        Some(models.into_call(&reference, resolved, IndexMap::new()))
    }
}

/// Returns the type of the step's output where the route chooses this skill.
fn outcome_type(call: &SkillCall) -> Type {
    Type::record([
        ("skill", Type::constant(call.reference.id.as_str())),
        ("result", call.output()),
    ])
}

fn no_candidates(among: &Pattern, mut reasons: Vec<String>) -> Diagnostic {
    let message = format!("no skill among `{}` can be used for this step", among.text);
    let error = Diagnostic::error(Code::UnknownSkill, message, &among.span);
    if reasons.is_empty() {
        return error;
    }

    reasons.truncate(MAX_LISTED_REASONS);
    error.help(reasons.join("\n"))
}

/// Returns the worse fit of a skill's version and its candidate.
fn worst_fit(call: &SkillCall, input: &Typed<'_>, env: &TypeEnv<'_>) -> Fit {
    let mut worst = Fit::Always;
    for version in call.versions() {
        match fit(&version.resolved.prepared.skill, input, env) {
            Fit::Always => {}
            Fit::Sometimes => worst = Fit::Sometimes,
            never @ Fit::Never(_) => return never,
        }
    }
    worst
}

fn fit(skill: &Skill, input: &Typed<'_>, env: &TypeEnv<'_>) -> Fit {
    let name = format!("the input of `{skill}`");
    let reader = Reader::of_input(&skill.definition.input_schema, name);
    let trial = Report::default();
    reader.check(input, env, &trial);

    let findings = trial.finish();
    if findings.is_empty() {
        return Fit::Always;
    }

    for finding in findings {
        let is_tolerable = !finding.is_error()
            || (finding.code == Code::Mismatch && reader.takes_some_of(&input.value_type));
        if !is_tolerable {
            return Fit::Never(finding.message);
        }
    }
    Fit::Sometimes
}
