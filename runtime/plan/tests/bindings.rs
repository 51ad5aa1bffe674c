//! Tests of binding a graph again: under new settings, with other versions, and from a store.
#![cfg(test)]

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stipule_contracts::schema::SchemaLoader;
use stipule_contracts::{Digest, Skill, SkillId, SkillRef};
use stipule_plan::policy::{Contract, Rule};
use stipule_plan::{
    Arm, Bindings, Graph, Library, ModelId, ModelProfile, Outline, PinnedSkills, Placement, Plan,
    Prepared, Prompt, Resolved, Settings, SkillCall, StoredSkill, StoredWorkflows, Workflow,
};
use stipule_source::yaml::Node;
use stipule_source::{Code, Diagnostic, Files, Report, Source, Span};

/// A library that has every skill, at one version, and the child workflow `inner`.
struct TestLibrary {
    version: &'static str,
    /// The type of the `label` that each skill gives.
    label_type: &'static str,
    candidate: Option<&'static str>,
}

const FIRST: TestLibrary = TestLibrary {
    version: "1.0.0",
    label_type: "string",
    candidate: None,
};

const SECOND: TestLibrary = TestLibrary {
    version: "2.0.0",
    ..FIRST
};

impl TestLibrary {
    fn prepare(&self, id: &SkillId, version: &str) -> Arc<Prepared> {
        let definition = json!({
            "id": id,
            "instructions": version,
            "input_schema": {"type": "object"},
            "output_schema": {
                "type": "object",
                "required": ["label"],
                "properties": {"label": {"type": self.label_type}},
            },
        });
        let digest = Digest::of(&definition);
        let skill = Skill::restore(version.parse().unwrap(), digest, &definition).unwrap();
        Prepared::new(skill, &Report::default()).unwrap()
    }
}

impl Library for TestLibrary {
    fn skill(&self, reference: &SkillRef, _: &Span, _: &Report) -> Option<Resolved> {
        let mut resolved = Resolved::new(self.prepare(&reference.id, self.version), Arm::Stable);
        if let Some(version) = self.candidate {
            resolved.rollout = Some(7);
            resolved.candidate = Some(self.prepare(&reference.id, version));
        }
        Some(resolved)
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        let newcomer = format!("desk.v{}", &self.version[..1]);
        vec![SkillId::plain("desk.general"), SkillId::plain(&newcomer)]
    }

    fn prompt(&self, prompt: &Prompt<'_>, _: &Span, _: &Report) -> Option<Resolved> {
        let prepared = self.prepare(&prompt.id, self.version);
        Some(Resolved::new(prepared, Arm::WorkingCopy))
    }

    fn workflow(&self, name: &str, _: &Span, report: &Report) -> Option<Workflow> {
        let step = json!({
            "skill": "summarize",
            "model": "default",
            "repairs": 0,
            "timeout": "3m",
            "budget": {"tokens": 500},
        });
        read(&json!({"steps": {"summary": step}}), name, report)
    }
}

fn files() -> Files {
    Files::new(".".as_ref()).unwrap()
}

fn span() -> Span {
    Source::new("test", "").whole()
}

fn read(document: &Value, name: &str, report: &Report) -> Option<Workflow> {
    let schemas = SchemaLoader {
        files: &files(),
        folder: "".as_ref(),
    };
    Workflow::read(Node::from_json(document, &span()), name, schemas, report)
}

fn model(name: &str, requested: &str) -> ModelProfile {
    let mut profile = ModelProfile::default();
    profile.id = Arc::new(ModelId {
        name: name.to_owned(),
        provider: "test".to_owned(),
        requested: requested.to_owned(),
    });
    profile
}

/// Returns settings with one model, and the capability `lookup`, which policy allows.
fn settings(requested_model: &str) -> Settings {
    let mut settings = Settings::default();
    let profile = model("default", requested_model);
    settings.models.insert("default".to_owned(), profile);

    let contract = Arc::new(Contract::read_only("lookup", &span()));
    settings.capabilities.insert("lookup".to_owned(), contract);

    let node = Node::from_json(&json!({"allow": "lookup"}), &span());
    let rule = Rule::read(&node, &settings.capabilities, &Report::default()).unwrap();
    settings.policy.push(Arc::new(rule));
    settings
}

fn first_plan(library: &TestLibrary) -> Arc<Plan> {
    let document = json!({
        "steps": {
            "classify": {"skill": "classify"},
            "find": {"call": "lookup"},
            "nested": {"workflow": "inner"},
            "pick": {"route": {"among": "desk.*"}},
            "ask": {"prompt": "Say hello."},
        },
        "output_schema": {"type": "string"},
        "output": "${{ steps.classify.output.label }}",
    });
    let report = Report::default();
    let read_root = || read(&document, "outer", &report);
    stipule_plan::check(read_root, library, &settings("small"), &report).unwrap()
}

/// Returns what a store would give back for a run of the plan.
fn store_and_load(plan: &Plan) -> (Arc<Graph>, PinnedSkills) {
    let mut workflows = StoredWorkflows {
        name: plan.name.clone(),
        source: plan.graph.root().source().clone(),
        children: Vec::new(),
    };
    for (name, child) in plan.graph.children() {
        let source = child.source().clone();
        workflows.children.push((name.to_owned(), source));
    }

    let mut skills = Vec::new();
    for (reference, resolved) in &plan.uses.skills {
        for version in resolved.versions() {
            skills.push(StoredSkill {
                reference: version.arm.pin(reference),
                skill: version.prepared.skill.clone(),
                arm: version.arm,
                rollout: version.rollout,
                models: version.models.clone(),
            });
        }
    }

    let graph = Graph::from_stored(&workflows, &files()).unwrap();
    (graph, PinnedSkills::from_stored(skills))
}

fn call<'p>(plan: &'p Plan, step: &str) -> &'p SkillCall {
    &plan.steps[step].action.skills()[0]
}

fn version(plan: &Plan, step: &str) -> String {
    call(plan, step).resolved.prepared.skill.version.to_string()
}

fn codes(diagnostics: &[Diagnostic]) -> Vec<Code> {
    diagnostics.iter().map(|found| found.code).collect()
}

#[test]
fn binding_again_keeps_the_graph_and_the_skills_and_takes_the_new_model() {
    let old = first_plan(&FIRST);
    let pinned = PinnedSkills::of(&old);
    let settings = settings("large");

    let new = old.graph.bind(&Bindings::new(&settings, &pinned)).unwrap();

    assert!(Arc::ptr_eq(&old.graph, &new.graph));
    assert!(Arc::ptr_eq(
        &call(&old, "classify").resolved.prepared,
        &call(&new, "classify").resolved.prepared,
    ));
    assert_eq!(call(&new, "classify").model().requested, "large");
    let inner = &new.uses.workflows["inner"];
    assert_eq!(call(inner, "summary").model().requested, "large");
    assert!(Arc::ptr_eq(
        &inner.source,
        &old.uses.workflows["inner"].source
    ));
}

#[test]
fn only_the_selected_references_are_resolved_again() {
    let old = first_plan(&FIRST);
    let pinned = PinnedSkills::of(&old);
    let settings = settings("small");
    let seen = RefCell::new(Vec::new());
    let bindings = Bindings::new(&settings, &pinned).resolve_again(&SECOND, |reference, bound| {
        let skill = &bound.unwrap().prepared.skill;
        seen.borrow_mut().push(skill.to_string());
        reference.id.as_str() == "summarize"
    });

    let new = old.graph.bind(&bindings).unwrap();

    assert_eq!(version(&new, "classify"), "1.0.0");
    assert_eq!(version(&new.uses.workflows["inner"], "summary"), "2.0.0");
    assert!(seen.borrow().contains(&"summarize@1.0.0".to_owned()));
}

#[test]
fn a_prompt_keeps_its_pin_and_a_route_gains_no_skills() {
    let old = first_plan(&FIRST);
    let pinned = PinnedSkills::of(&old);
    let settings = settings("small");
    let bindings = Bindings::new(&settings, &pinned).resolve_again(&SECOND, |_, _| true);

    let new = old.graph.bind(&bindings).unwrap();

    assert_eq!(version(&new, "ask"), "1.0.0");
    let routed = new.steps["pick"].action.skills().iter();
    let routed: Vec<_> = routed
        .map(|call| call.resolved.prepared.skill.to_string())
        .collect();
    assert_eq!(routed, ["desk.general@2.0.0", "desk.v1@2.0.0"]);
}

#[test]
fn a_stored_graph_gives_the_same_plan_with_its_candidates() {
    let old = first_plan(&TestLibrary {
        candidate: Some("1.1.0"),
        ..FIRST
    });
    let (graph, pinned) = store_and_load(&old);
    let settings = settings("small");

    let restored = graph.bind_for_resume(&Bindings::new(&settings, &pinned));

    let restored = restored.unwrap();
    assert!(restored.unbound.is_empty());
    assert_eq!(json!(Outline::of(&restored.plan)), json!(Outline::of(&old)));
    let classify = call(&restored.plan, "classify");
    assert_eq!(classify.resolved.rollout, Some(7));
    assert_eq!(
        classify.candidate.as_ref().unwrap().resolved.arm,
        Arm::Canary
    );
}

#[test]
fn a_revoked_grant_refuses_a_fork_and_lets_a_run_resume() {
    let (graph, pinned) = store_and_load(&first_plan(&FIRST));
    let mut settings = settings("small");
    settings.policy.clear();
    let bindings = Bindings::new(&settings, &pinned);

    let forked = graph.bind(&bindings);
    let resumed = graph.bind_for_resume(&bindings);

    assert_eq!(codes(&forked.unwrap_err()), [Code::NotGranted]);
    assert!(resumed.unwrap().unbound.is_empty());
}

#[test]
fn a_version_that_does_not_fit_refuses_a_fork_and_lets_a_run_resume() {
    let (graph, pinned) = store_and_load(&first_plan(&FIRST));
    let settings = settings("small");
    let library = TestLibrary {
        label_type: "integer",
        ..SECOND
    };
    let bindings = Bindings::new(&settings, &pinned).resolve_again(&library, |_, _| true);

    let forked = graph.bind(&bindings);
    let resumed = graph.bind_for_resume(&bindings);

    assert_eq!(codes(&forked.unwrap_err()), [Code::Mismatch]);
    assert!(resumed.is_ok());
}

#[test]
fn a_run_resumes_with_a_prompt_that_the_checker_would_now_refuse() {
    let definition = json!({
        "id": "summarize",
        "instructions": "Summarize.",
        "prompt": "{{ input.text + 1 }}",
        "input_schema": {"type": "object", "properties": {"text": {"type": "string"}}},
        "output_schema": {"type": "object"},
    });
    let digest = Digest::of(&definition);
    let skill = Skill::restore("1.0.0".parse().unwrap(), digest, &definition).unwrap();
    assert!(Prepared::new(skill.clone(), &Report::default()).is_none());

    let workflows = StoredWorkflows {
        name: "flow".to_owned(),
        source: json!({"steps": {"summary": {"skill": "summarize", "with": {}}}}),
        children: Vec::new(),
    };
    let graph = Graph::from_stored(&workflows, &files()).unwrap();
    let pinned = PinnedSkills::from_stored([StoredSkill {
        reference: "summarize".to_owned(),
        skill,
        arm: Arm::Stable,
        rollout: None,
        models: Default::default(),
    }]);

    let resumed = graph.bind_for_resume(&Bindings::new(&settings("small"), &pinned));

    assert!(resumed.unwrap().unbound.is_empty());
}

#[test]
fn a_run_resumes_without_its_model_and_capability_and_says_what_is_unbound() {
    let (graph, pinned) = store_and_load(&first_plan(&FIRST));
    let settings = Settings::default();

    let restored = graph.bind_for_resume(&Bindings::new(&settings, &pinned));

    let unbound = codes(&restored.unwrap().unbound);
    assert!(unbound.contains(&Code::UnknownModel));
    assert!(unbound.contains(&Code::UnknownCapability));
}

#[test]
fn a_skill_or_a_child_that_was_not_stored_is_named() {
    let stored = StoredWorkflows {
        name: "outer".to_owned(),
        source: json!({"steps": {"a": {"skill": "classify"}, "b": {"workflow": "inner"}}}),
        children: Vec::new(),
    };
    let graph = Graph::from_stored(&stored, &files()).unwrap();
    let settings = settings("small");

    let resumed = graph.bind_for_resume(&Bindings::new(&settings, &PinnedSkills::default()));

    let errors = resumed.err().unwrap();
    let mut messages: Vec<_> = errors.iter().map(|error| &error.message).collect();
    messages.sort();
    let expected = [
        "the run has not stored `classify`",
        "the run has not stored `inner`",
    ];
    assert_eq!(messages, expected);
}

#[test]
fn a_stored_source_that_is_no_workflow_is_refused() {
    let stored = StoredWorkflows {
        name: "outer".to_owned(),
        source: json!([]),
        children: Vec::new(),
    };

    let graph = Graph::from_stored(&stored, &files());

    assert_eq!(codes(&graph.unwrap_err()), [Code::InvalidValue]);
}

#[test]
fn the_chat_workflow_is_stored_as_its_document_would_be() {
    let document = json!({
        "input_schema": {
            "type": "object",
            "required": ["message", "conversation"],
            "properties": {"message": {"type": "string"}, "conversation": {"type": "string"}},
        },
        "rollout_key": "${{ input.conversation }}",
        "steps": {"reply": {"prompt": "${{ input.message }}"}},
        "output": "${{ steps.reply.output }}",
    });
    let report = Report::default();
    let settings = settings("small");
    let read_chat = || read(&document, "chat", &report);
    let expected = stipule_plan::check(read_chat, &FIRST, &settings, &report).unwrap();

    let chat = stipule_plan::check(|| Workflow::chat(None), &FIRST, &settings, &report).unwrap();

    assert_eq!(chat.source.to_string(), expected.source.to_string());
    assert_eq!(json!(Outline::of(&chat)), json!(Outline::of(&expected)));
    assert!(chat.uses.skills.keys().eq(expected.uses.skills.keys()));
}

#[test]
fn a_single_skill_runs_with_the_options_of_a_nested_step() {
    let graph = Arc::clone(&first_plan(&FIRST).graph);
    let skill = FIRST.prepare(&SkillId::plain("summarize"), "3.0.0");

    let placement = graph.placement(["nested", "summary"]);
    let plan = Plan::single_skill(&skill, &placement, &settings("small")).unwrap();

    assert_eq!(placement.workflows, ["outer", "inner"]);
    assert_eq!(version(&plan, "skill"), "3.0.0");
    assert_eq!(call(&plan, "skill").repairs, 0);
    let options = &plan.steps["skill"].options;
    assert_eq!(options.timeout, Some(Duration::from_secs(180)));
    assert_eq!(options.budget.unwrap().tokens, Some(500));
    assert_eq!(
        *plan.source,
        json!({"id": "skill", "rehearses": "summarize"})
    );
}

#[test]
fn a_single_skill_needs_the_model_of_its_placement() {
    let skill = FIRST.prepare(&SkillId::plain("summarize"), "1.0.0");
    let placement = Placement {
        model: Some("absent".to_owned()),
        ..Placement::default()
    };

    let plan = Plan::single_skill(&skill, &placement, &settings("small"));

    assert_eq!(codes(&plan.unwrap_err()), [Code::UnknownModel]);
}

#[test]
fn a_call_is_not_confined_if_a_fallback_has_tools_of_its_own() {
    let skill = FIRST.prepare(&SkillId::plain("summarize"), "1.0.0");
    let mut agent = model("agent", "agent");
    agent.has_own_tools = true;
    let mut settings = settings("small");
    settings.models.insert("agent".to_owned(), agent);

    let alone = Plan::single_skill(&skill, &Placement::default(), &settings).unwrap();
    settings.models["default"].fallback = vec!["agent".to_owned()];
    let with_fallback = Plan::single_skill(&skill, &Placement::default(), &settings).unwrap();

    assert!(call(&alone, "skill").is_confined());
    assert!(!call(&with_fallback, "skill").is_confined());
}
