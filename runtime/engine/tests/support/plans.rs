//! Checks workflows that are given as JSON, without any files.
//!
//! A *project* here is an object with `skills`, `workflows` and `capabilities`, each by name, and
//! the list `policy`. Any of them may be absent.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::SchemaLoader;
use stipule_contracts::{Digest, Skill, SkillId, SkillRef};
use stipule_plan::policy::{Contract, Rule};
use stipule_plan::{Arm, Library, Plan, Prepared, Resolved, Settings, Workflow};
use stipule_source::yaml::{self, Fields, Node};
use stipule_source::{Diagnostic, Files, Report, Source, Span};

pub(crate) fn parse_yaml(text: &str) -> Value {
    yaml::parse(&Source::new("test", text)).unwrap().to_json()
}

/// Returns the plan of a workflow that must pass the check.
pub(crate) fn checked_plan(workflow: &Value, project: &Value) -> Arc<Plan> {
    let (plan, diagnostics) = check(workflow, project);
    plan.unwrap_or_else(|| panic!("{diagnostics:?}"))
}

/// Checks a workflow, and returns its plan if it has no errors, with all that was found.
pub(crate) fn check(workflow: &Value, project: &Value) -> (Option<Arc<Plan>>, Vec<Diagnostic>) {
    let report = Report::default();
    let project = JsonProject {
        parts: project,
        files: Files::new(".".as_ref()).unwrap(),
    };
    let settings = project.settings(&report);

    let read = || Workflow::read(to_node(workflow), "flow", project.schemas(), &report);
    let plan = stipule_plan::check(read, &project, &settings, &report);
    (plan, report.finish())
}

struct JsonProject<'a> {
    parts: &'a Value,
    files: Files,
}

impl JsonProject<'_> {
    fn schemas(&self) -> SchemaLoader<'_> {
        SchemaLoader {
            files: &self.files,
            folder: "".as_ref(),
        }
    }

    fn settings(&self, report: &Report) -> Settings {
        let mut settings = Settings {
            models: [("default".to_owned(), Default::default())].into(),
            ..Settings::default()
        };

        if let Some(capabilities) = self.parts["capabilities"].as_object() {
            for (name, capability) in capabilities {
                let contract = self.contract(name, &to_node(capability), report);
                settings.capabilities.insert(name.clone(), contract);
            }
        }
        if let Some(rules) = self.parts["policy"].as_array() {
            let read = |rule| Rule::read(&to_node(rule), &settings.capabilities, report).unwrap();
            settings.policy = rules.iter().map(read).map(Arc::new).collect();
        }
        settings
    }

    fn contract(&self, name: &str, node: &Node, report: &Report) -> Arc<Contract> {
        let contract = Fields::read(node, "", report, |fields| {
            Some(Contract::read(name, &node.span, fields, self.schemas()))
        });
        Arc::new(contract.unwrap())
    }
}

impl Library for JsonProject<'_> {
    fn skill(&self, reference: &SkillRef, _: &Span, report: &Report) -> Option<Resolved> {
        let mut stored = self.parts["skills"][reference.id.as_str()].clone();
        stored["id"] = json!(reference.id);
        stored["instructions"] = json!(reference.id);

        let version = "1.0.0".parse().unwrap();
        let skill = Skill::restore(version, Digest::of(&stored), &stored).unwrap();
        let prepared = Prepared::new(skill, report)?;
        Some(Resolved::new(prepared, Arm::WorkingCopy))
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        let skills = self.parts["skills"].as_object().unwrap();
        skills.keys().map(|id| id.parse().unwrap()).collect()
    }

    fn workflow(&self, name: &str, _: &Span, report: &Report) -> Option<Workflow> {
        let node = to_node(&self.parts["workflows"][name]);
        Workflow::read(node, name, self.schemas(), report)
    }
}

fn to_node(value: &Value) -> Node {
    Node::from_json(value, &Source::new("test", "").whole())
}
