//! Plans from JSON, without files.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{
    Diagnostic, Digest, Files, Report, Skill, SkillId, SkillRef, Source, Span,
};
use stipule_plan::policy::{Contract, Rule};
use stipule_plan::{Arm, Library, Plan, Prepared, Resolved, Settings, Workflow};

/// `{skills, workflows, capabilities, policy}`, each by name but the last.
struct Project<'a> {
    parts: &'a Value,
    files: Files,
}

fn node(value: &Value) -> Node {
    Node::from_json(value, &Source::new("test", "").whole())
}

impl Project<'_> {
    fn schemas(&self) -> Schemas<'_> {
        Schemas {
            files: &self.files,
            folder: "".as_ref(),
        }
    }
}

impl Library for Project<'_> {
    fn skill(&self, reference: &SkillRef, _: &Span, report: &Report) -> Option<Resolved> {
        let mut stored = self.parts["skills"][reference.id.as_str()].clone();
        (stored["id"], stored["instructions"]) = (json!(reference.id), json!(reference.id));
        let skill = Skill::restore("1.0.0".parse().unwrap(), Digest::of(&stored), &stored).unwrap();
        Some(Resolved::new(
            Prepared::new(skill, report)?,
            Arm::WorkingCopy,
        ))
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        self.parts["skills"]
            .as_object()
            .unwrap()
            .keys()
            .map(|id| id.parse().unwrap())
            .collect()
    }

    fn workflow(&self, name: &str, _: &Span, report: &Report) -> Option<Workflow> {
        Workflow::read(
            node(&self.parts["workflows"][name]),
            name,
            self.schemas(),
            report,
        )
    }
}

pub(crate) fn check(workflow: &Value, parts: &Value) -> (Option<Arc<Plan>>, Vec<Diagnostic>) {
    let (report, project) = (
        Report::default(),
        Project {
            parts,
            files: Files::new(".".as_ref()).unwrap(),
        },
    );
    let mut settings = Settings {
        models: [("default".to_owned(), Default::default())].into(),
        ..Settings::default()
    };
    for (name, written) in parts["capabilities"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, it)| (name, node(it)))
    {
        let contract = Fields::read(&written, "", &report, |fields| {
            Some(Contract::read(
                name,
                &written.span,
                fields,
                project.schemas(),
            ))
        });
        settings
            .capabilities
            .insert(name.clone(), Arc::new(contract.unwrap()));
    }
    let rules = parts["policy"].as_array().into_iter().flatten();
    settings.policy = rules
        .map(|rule| Arc::new(Rule::read(&node(rule), &settings.capabilities, &report).unwrap()))
        .collect();
    let read = || Workflow::read(node(workflow), "flow", project.schemas(), &report);
    (
        stipule_plan::check(read, &project, &settings, &report),
        report.finish(),
    )
}
