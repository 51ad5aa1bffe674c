//! One context for runs, evals, replays and shadows, and what `check` and `plan` say of it.

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::{Project, array, assert_contains, assert_lacks, pluck, says, system_prompt};

const PROFILES: &str = r#"{"profiles": [
  {"name": "go", "detect": ["go"], "skills": ["go-engineer"]},
  {"name": "rust", "detect": ["rust"], "skills": ["rust-engineer"]}
]}"#;
const CASES: &str = "skills/echo/evals/cases.yaml";
const ONE_CASE: &str = "cases: [{name: one, input: {text: a}}]";

const LITERAL: &str = indoc! {"
    steps:
      languages: {language_skills: {stack: [Go 1.23]}}
      code:
        skill: echo
        with: {text: a}
        needs: languages
        model: large
        specialization: {role: developer}
"};

const COMPUTED: &str = indoc! {"
    steps:
      languages: {language_skills: {stack: '${{ input.stack }}'}}
      code:
        skill: echo
        with: {text: a}
        needs: languages
        specialization: {role: '${{ input.role }}'}
"};

/// Returns a project with language profiles, their skills, one eval case and a second model.
fn project_with(workflow: &str) -> Project {
    let project = Project::with_workflow(workflow);
    let url = project.model.url();
    let large = format!(
        "models:\n  large: {{provider: openai_compatible, base_url: '{url}/v1', model: large, \
         tier: opus}}"
    );
    project.edit("stipule.yaml", "models:", &large);
    project.write(".agentic.json", PROFILES);
    project.write_skill_file("skills/go-engineer", "GO BODY");
    project.write_skill_file("skills/rust-engineer", "RUST BODY");
    project.write(CASES, ONE_CASE);
    project
}

/// Asserts that the model has had `count` requests, and that they were all the same.
#[track_caller]
fn assert_same_requests(project: &Project, count: usize) {
    let requests = project.model.requests();
    assert_eq!(requests.len(), count);
    for request in &requests {
        assert_eq!(request.to_string(), requests[0].to_string());
    }
}

fn prompt_parts(project: &Project, step: usize) -> Vec<Value> {
    let plan = project.json("plan flow");
    array(&plan["steps"][step]["skills"][0]["prompt"]).to_vec()
}

#[test]
fn evals_replays_and_shadows_send_what_a_run_sends() {
    let project = project_with(LITERAL);
    project.cli("skills publish echo").exits(0);
    project.cli("run flow").exits(0);
    assert_contains(&project.system_prompt(0), "You are a Go 1.23");
    assert_contains(&project.system_prompt(0), "go-engineer");
    assert_eq!(project.model.requests()[0]["model"], "large");

    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project
        .cli("eval echo --against 1.0.0")
        .exits(0)
        .prints("The cases ran as `flow/code`.");
    project.cli("replay echo").exits(0);
    assert_same_requests(&project, 4);

    // The rollout runs the eval, and then the next run has a shadow.
    project.cli("skills publish echo").exits(0);
    project.cli("rollout start echo@1.0.1").exits(0);
    project.cli("run flow").exits(0);
    assert_same_requests(&project, 7);
}

#[test]
fn an_eval_on_a_model_without_tools_gets_the_bodies_as_a_run_does() {
    let project = project_with(LITERAL);
    project.edit(
        "stipule.yaml",
        "tier: opus",
        "features: [structured_output]",
    );

    project.cli("run flow").exits(0);
    project.cli("eval echo").exits(0);
    project.cli("replay echo").exits(0);

    assert_contains(&project.system_prompt(0), "GO BODY");
    assert_same_requests(&project, 3);
}

#[test]
fn a_replay_offers_the_same_tools_when_the_stack_has_no_skills() {
    let project = project_with(&LITERAL.replace("Go 1.23", "cobol"));
    project.edit(
        "workflows/flow.yaml",
        "specialization: {role: developer}",
        "",
    );
    project.write("skills/echo/references/notes.md", "Notes");

    project.cli("run flow").exits(0);
    project.cli("eval echo").exits(0);
    project.cli("replay echo").exits(0);

    assert_same_requests(&project, 3);
}

#[test]
fn an_eval_follows_language_skills_through_child_workflows() {
    let project = project_with(indoc! {"
        steps:
          setup: {workflow: setup}
          work: {workflow: work, needs: setup}
    "});
    project.write_workflow(
        "setup",
        "steps: {a: {language_skills: {context: stack.md}}}",
    );
    project.write_workflow("work", "steps: {code: {skill: echo, with: {text: a}}}");
    project.write("stack.md", "---\ntech_stack: [rust]\n---\n");

    project.cli("run flow").exits(0);
    let report = project.json("eval echo");

    assert_eq!(report["steps"], json!(["flow/work/code"]));
    assert_contains(&project.system_prompt(0), "rust-engineer");
    assert_same_requests(&project, 2);
}

#[test]
fn a_case_runs_once_for_each_different_step_unless_one_is_named() {
    let project = project_with(indoc! {"
        steps:
          a: {skill: echo, with: {text: a}, specialization: {role: developer}}
          b: {skill: echo, with: {text: b}, specialization: {role: developer}}
          c: {skill: echo, with: {text: c}, specialization: {role: tech_lead}}
    "});

    let report = project.json("eval echo");
    assert_eq!(report["steps"], json!(["flow/a", "flow/b", "flow/c"]));
    let names = pluck(array(&report["cases"]), "/name");
    assert_eq!(names, ["one [flow/a]", "one [flow/c]"]);

    assert_eq!(
        project.json("eval echo --step flow/c")["steps"],
        json!(["flow/c"])
    );
    assert_contains(&project.system_prompt(2), "Tech Lead");
    project
        .cli("eval echo --step flow/d")
        .exits(2)
        .prints("`flow/");

    project.edit(CASES, "name: one", "name: one, step: flow/b");
    assert_eq!(project.json("eval echo")["steps"], json!(["flow/b"]));
    project
        .cli("eval echo --step flow/c")
        .exits(1)
        .prints("every case names another step");
}

#[test]
fn eval_add_captures_what_the_step_has_computed() {
    let project = project_with(COMPUTED);
    project.remove(CASES);
    project
        .cli("run flow --set stack=go,rust --set role=tech_lead")
        .exits(0);

    let added = project.json("eval add last code");
    let report = project.json("eval echo");

    assert_eq!(
        added["case"]["specialization"],
        json!({"role": "tech_lead"})
    );
    assert_eq!(added["case"]["stack"], json!(["go", "rust"]));
    assert_eq!(report["missing"], json!([]));
    assert_same_requests(&project, 2);
}

#[test]
fn an_eval_says_which_computed_values_a_case_lacks() {
    let project = project_with(COMPUTED);

    project
        .cli("eval echo")
        .exits(0)
        .prints("only a run computes `specialization.role`");

    project.cli("skills publish echo").exits(0);
    project.edit("skills/echo/skill.yaml", "1.0.0", "1.0.1");
    project.cli("skills publish echo").exits(0);
    project
        .cli("rollout start echo@1.0.1")
        .exits(0)
        .prints("only a run computes");

    let missing = &project.json("eval echo")["missing"];
    assert_eq!(*missing, json!(["specialization.role", "stack"]));
}

#[test]
fn an_eval_takes_a_computed_value_from_the_input_that_has_it() {
    let project = project_with(indoc! {"
        steps:
          code:
            skill: echo
            with: {text: '${{ input.language }}'}
            specialization: {role: developer, templates: ['01-languages/${{ input.language }}.md']}
    "});
    project.edit(CASES, "text: a", "text: rust");

    project.cli("run flow --set language=rust").exits(0);
    project.cli("eval echo").exits(0);

    assert_contains(&project.system_prompt(0), "Rust Developer");
    assert_same_requests(&project, 2);
}

#[test]
fn an_eval_hides_the_arguments_that_the_step_pins() {
    let project = project_with(indoc! {"
        steps:
          code:
            skill: echo
            with: {text: a}
            scope: {notes.read: {path: a.md}}
    "});
    project.configure(indoc! {"
        capabilities:
          notes.read: {risk: read_only, files: {root: ., action: read}}
        policy: [{allow: notes.read}]
    "});
    project.write_skill("required_capabilities: [notes.read]");

    project.cli("run flow").exits(0);
    project.cli("eval echo").exits(0);

    assert_same_requests(&project, 2);
}

#[test]
fn an_eval_offers_the_capabilities_that_the_step_offers() {
    let project = project_with(indoc! {"
        steps:
          a: {skill: guide, with: {task: a}, capabilities: [notes.read]}
    "});
    project.configure(indoc! {"
        capabilities:
          notes.read: {risk: read_only, files: {root: ., action: read}}
        policy: [{allow: notes.read}]
    "});
    project.write_skill_file("skills/guide", "Read the notes.");
    project.write(
        "skills/guide/skill.yaml",
        "{id: guide, version: 1.0.0, mode: text}",
    );
    let cases = "skills/guide/evals/cases.yaml";
    project.write(
        cases,
        "cases: [{input: {task: a}, capabilities: {notes.read: {text: b}}}]",
    );
    project.model.answer(|_| says("Done."));

    project.cli("run flow").exits(0);
    project.cli("eval guide").exits(0);

    assert_eq!(project.model.count("notes_read"), 2);
    assert_same_requests(&project, 2);
    project.edit(cases, "notes.read", "notes.raed");
    project
        .cli("eval guide")
        .exits(2)
        .prints("did you mean `notes.read`");
}

#[test]
fn only_a_step_that_answers_in_text_is_asked_to_confirm_its_language_skills() {
    let project = project_with(indoc! {"
        steps:
          languages: {language_skills: {stack: go}}
          typed: {skill: echo, with: {text: a}, needs: languages}
          text: {prompt: Hello, skills: [], needs: typed}
    "});
    project.model.answer(|_| says(r#"{"text": "a"}"#));

    project.cli("run flow").exits(0);

    assert!(
        project
            .system_prompt(0)
            .ends_with("leave the confirmation out.")
    );
    assert!(
        project
            .system_prompt(1)
            .ends_with("loaded: go-engineer\"\n\n---")
    );
}

#[test]
fn the_stack_feeds_specialization_without_profiles_and_a_step_can_state_its_own() {
    let project = project_with(indoc! {"
        steps:
          languages: {language_skills: {stack: [java 8]}}
          a: {skill: echo, with: {text: a}, needs: languages, specialization: {role: developer}}
          b: {skill: echo, with: {text: b}, needs: a, specialization: {role: developer, stack: go}}
    "});
    project.remove(".agentic.json");

    project
        .cli("run flow")
        .exits(0)
        .prints("there is no `.agentic.json`");

    assert_contains(&project.system_prompt(0), "You are a Java 8");
    assert_contains(&project.system_prompt(1), "You are a Go");
    assert_lacks(&project.system_prompt(1), "Java");
}

#[test]
fn check_finds_the_mistakes_in_a_context() {
    let mistakes = [
        ("{stack: go, context: a.md}", 2, "but not both"),
        ("{settings: .agentic.json}", 2, "needs `stack` or `context`"),
        ("{stack: 7}", 2, "mismatch"),
        ("{stack: go, settings: broken.json}", 2, "broken.json:1:15"),
        (
            "{stack: go, settings: absent.json}",
            0,
            "there is no `absent.json`",
        ),
        ("{stack: rust}", 0, "`rust-engineer` is not installed"),
    ];
    let project = project_with(LITERAL);
    project.write("broken.json", r#"{"profiles": [1]}"#);
    project.remove("skills/rust-engineer/SKILL.md");

    for (arguments, code, message) in mistakes {
        project.write_workflow("flow", &LITERAL.replace("{stack: [Go 1.23]}", arguments));
        project.cli("check").exits(code).prints(message);
    }

    let misspelt = "developer, templates: ['${{ input.a }}', 01-languages/pyton.md]";
    project.write_workflow("flow", &LITERAL.replace("developer", misspelt));
    project
        .cli("check")
        .exits(2)
        .prints("did you mean `01-languages/python.md`");
}

#[test]
fn a_run_resumes_although_its_context_no_longer_passes_the_check() {
    let project = project_with(indoc! {"
        steps:
          languages: {language_skills: {stack: go}}
          gate: {approval: Go?, needs: languages}
          code: {skill: echo, with: {text: a}, needs: gate}
    "});
    project.cli("run flow").exits(3);

    project.write(".agentic.json", r#"{"profiles": [1]}"#);

    project.cli("check").exits(2);
    project.cli("approve last").exits(0);
    assert_contains(&project.system_prompt(0), "go-engineer");
}

#[test]
fn the_sizes_in_a_plan_add_up_to_the_prompt_that_is_sent() {
    let project = project_with(LITERAL);
    project.edit(
        "stipule.yaml",
        "tier: opus",
        "features: [structured_output]",
    );

    let parts = prompt_parts(&project, 1);
    project.cli("run flow").exits(0);

    let kinds = [
        "instructions",
        "output_schema",
        "specialization",
        "language_skills",
    ];
    assert_eq!(pluck(&parts, "/kind"), kinds);
    let audit = &project.last_decisions()[1]["specialization"];
    assert_eq!(parts[2]["tokens"], audit["token_count"]);

    // Each part is rounded up, and the blank lines between them are not counted.
    let planned: u64 = parts
        .iter()
        .map(|part| part["tokens"].as_u64().unwrap())
        .sum();
    let sent = system_prompt(&project.model.requests()[0]).chars().count() as u64 / 4;
    assert!(planned.abs_diff(sent) <= 4, "{planned} and {sent}");
}

#[test]
fn a_plan_shows_the_budget_of_what_only_a_run_knows() {
    let project = project_with(COMPUTED);

    project
        .cli("plan flow")
        .exits(0)
        .prints("specialization at run time (at most ")
        .prints("language skills at run time");
}

#[test]
fn a_plan_shows_the_catalog_the_resident_skills_and_each_mention() {
    let project = project_with("steps: {a: {prompt: Use $go-engineer}}");
    project.write_skill_file(".atskills/team/review", "Review");
    project.write(".atskills/.autotrigger", "team/review\n");

    let parts = prompt_parts(&project, 0);

    assert_eq!(
        pluck(&parts, "/kind"),
        ["catalog", "resident_skills", "mention"]
    );
    project.cli("plan flow").prints("skill go-engineer 2");
}
