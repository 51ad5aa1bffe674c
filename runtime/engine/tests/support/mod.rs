//! Plans from JSON, without files.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::Node;
use stipule_contracts::{Diagnostic, Digest, Files, Report, Skill, SkillRef, Source, Span};
use stipule_plan::{Arm, Library, Plan, Prepared, Resolved, Settings, Workflow};

/// Each skill's definition, by id.
struct Skills<'a>(&'a Value);

impl Library for Skills<'_> {
    fn skill(&self, reference: &SkillRef, _: &Span, report: &Report) -> Option<Resolved> {
        let mut stored = self.0[reference.id.as_str()].clone();
        (stored["id"], stored["instructions"]) = (json!(reference.id), json!(reference.id));
        let skill = Skill::restore("1.0.0".parse().unwrap(), Digest::of(&stored), &stored).unwrap();
        Some(Resolved { prepared: Prepared::new(skill, report)?, arm: Arm::WorkingCopy })
    }
}

pub(crate) fn check(workflow: &Value, skills: &Value) -> (Option<Arc<Plan>>, Vec<Diagnostic>) {
    let (report, files) = (Report::default(), Files::new(".".as_ref()).unwrap());
    let settings = Settings { forced_model: Some(Arc::default()), ..Settings::default() };
    let node = Node::from_json(workflow, &Source::new("flow", "").whole());
    let read = || Workflow::read(node, "flow", Schemas { files: &files, folder: "".as_ref() }, &report);
    (stipule_plan::check(read, &Skills(skills), &settings, &report), report.finish())
}
