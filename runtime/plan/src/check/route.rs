//! Narrowing a `route` step to the skills that could serve it.

use serde_json::json;
use stipule_contracts::types::Type;
use stipule_contracts::{Code, Diagnostic, Digest, Report, Risk, Skill, SkillRef, Version};

use super::edge::Reader;
use super::{Checker, Mode};
use crate::expression::{Names, Typed};
use crate::policy::Pattern;
use crate::workflow::WrittenStep;
use crate::{Arm, Prepared, Resolved, Route, SkillCall};

const CHOOSER: &str = "stipule.route";

/// How a skill's contract takes a step's input.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Always,
    /// Which of them it is, is found when the step runs.
    Sometimes,
}

impl Checker<'_> {
    pub(super) fn route(
        &mut self,
        among: &Pattern,
        max_risk: Risk,
        step: &WrittenStep,
        names: &Names<'_>,
    ) -> Option<(Route, Type)> {
        let typed = step.input.typed(names, self.report);
        let (mut candidates, mut is_certain, mut reasons) = (Vec::new(), false, Vec::new());
        for id in self
            .around
            .library
            .skill_ids()
            .into_iter()
            .filter(|id| among.matches(id.as_str()) && id.as_str() != CHOOSER)
        {
            let (reference, refusals) = (SkillRef { id, range: None }, Report::default());
            let call = self.skill_call(&reference, &among.span, step, &refusals)?;
            let risk = call
                .versions()
                .map(|it| it.resolved.prepared.skill.definition.terms.risk)
                .max()?;
            let fits = || {
                call.versions().try_fold(Fit::Always, |worst, it| {
                    Ok(worst.max(fit(&typed, it, names)?))
                })
            };
            let mut refusals = refusals.finish();
            // A stored run may have chosen a skill whose grant has been revoked since. Its calls
            // are denied.
            if self.around.mode == Mode::Resume {
                refusals.retain(|refusal| refusal.code != Code::NotGranted);
            }
            match refusals
                .into_iter()
                .next()
                .map_or_else(fits, |refusal| Err(refusal.message))
            {
                _ if risk > max_risk => {
                    reasons.push(format!("`{reference}` has the risk `{risk}`"))
                }
                Err(reason) => reasons.push(reason),
                Ok(fit) => {
                    is_certain |= matches!(fit, Fit::Always);
                    candidates.push(call);
                }
            }
        }
        let found = |code, message: &str| {
            Diagnostic::error(
                code,
                format!("no skill among `{}` {message}", among.text),
                &among.span,
            )
        };
        if candidates.is_empty() {
            let help = (!reasons.is_empty())
                .then(|| reasons.into_iter().take(5).collect::<Vec<_>>().join("\n"));
            self.report.add(Diagnostic {
                help,
                ..found(Code::UnknownSkill, "can serve this step")
            });
            return None;
        }
        if !is_certain && !typed.is_doubted {
            self.report.add(
                found(Code::Unproved, "is proved to take every input of this step").into_warning(),
            );
        }
        let outcome = |call: &SkillCall| {
            Type::record([
                ("skill", Type::constant(call.reference.id.as_str())),
                ("result", call.output()),
            ])
        };
        let result = Type::union(candidates.iter().map(outcome));
        let chooser = (candidates.len() > 1).then(|| self.chooser(step)).flatten();
        chooser.iter().for_each(|call| self.adopt(call, step));
        Some((
            Route {
                candidates,
                chooser: chooser.map(Box::new),
            },
            result,
        ))
    }

    /// A skill like any other, so that its choice is a decision with a version and a digest.
    fn chooser(&self, step: &WrittenStep) -> Option<SkillCall> {
        let definition = json!({
            "id": CHOOSER,
            "instructions": "Choose, from `skills`, the one whose description best suits `input`, and answer with its id.",
            "input_schema": {"type": "object"},
            "output_schema": {"type": "object", "required": ["skill"], "properties": {"skill": {"type": "string"}}},
        });
        let skill =
            Skill::restore(Version::new(1, 0, 0), Digest::of(&definition), &definition).ok()?;
        let reference = SkillRef {
            id: skill.id().clone(),
            range: None,
        };
        self.call_of(
            &reference,
            Some((
                Resolved::new(Prepared::new(skill, self.report)?, Arm::Stable),
                [].into(),
            )),
            step,
        )
    }
}

fn fit(typed: &Typed<'_>, call: &SkillCall, names: &Names<'_>) -> Result<Fit, String> {
    let (skill, trial) = (&call.resolved.prepared.skill, Report::default());
    let schema = &skill.definition.input_schema.for_callers();
    Reader {
        schema,
        name: format!("the input of `{skill}`"),
        supplied: &[],
        names,
        report: &trial,
    }
    .check(typed);
    let findings = trial.finish();
    let sometimes_fits = || {
        typed
            .of
            .examples()
            .iter()
            .any(|example| schema.validate(example).is_ok())
    };
    match findings
        .iter()
        .find(|found| found.is_error() && (found.code != Code::Mismatch || !sometimes_fits()))
    {
        Some(error) => Err(error.message.clone()),
        None if findings.is_empty() => Ok(Fit::Always),
        None => Ok(Fit::Sometimes),
    }
}
