//! Specialization, from the command line and in workflows.

use serde_json::{Value, json};

use crate::support::Project;

const PYTHON: &str = "--template 01-languages/python.md";

fn specialize(project: &Project, arguments: &str) -> Value {
    project.json(&format!("compose specialization {arguments}"))
}

#[test]
fn each_role_has_its_identity_and_its_own_templates() {
    let project = Project::empty();
    let web = json!({"path": "apps/web/", "type": "frontend", "language": "ts", "language_version": "5.x", "framework": "react", "testing": ["Playwright"]});
    let api = json!({"path": "./", "language": "python", "framework": "fastapi", "framework_version": "0.115", "postgres_version": 16});
    project.write(
        "project_context.json",
        json!({"primary_language": "python", "primary_language_version": "3.12", "components": [web, api]}).to_string(),
    );
    for (arguments, identity, added) in [
        (
            "developer --template 11-domains/backend-api.md",
            "a Python 3.12 Backend API Developer specialized in FastAPI 0.115",
            0,
        ),
        (
            "QA-Expert",
            "a Python QA Specialist with expertise in FastAPI testing patterns",
            2,
        ),
        (
            "qa_expert --testing-mode minimal",
            "a Python QA Specialist with expertise in FastAPI testing patterns",
            0,
        ),
        (
            "tech_lead",
            "a Python FastAPI Tech Lead focused on code quality and security",
            1,
        ),
        (
            "requirements_engineer",
            "a Requirements Engineer with Python/FastAPI technical expertise",
            1,
        ),
        (
            "investigator",
            "a Python FastAPI Investigator specializing in debugging and root cause analysis",
            0,
        ),
    ] {
        let made = specialize(&project, &format!("{PYTHON} --role {arguments}"));
        assert_eq!(
            (
                &made["composed_identity"],
                made["augmented_templates"].as_array().unwrap().len()
            ),
            (&json!(format!("You are {identity}.")), added)
        );
        assert_eq!(
            made["block"].as_str().unwrap().contains("Code Patterns"),
            arguments.starts_with("developer")
        );
        assert_eq!(made["versions_detected"]["postgres"], "16");
    }
    assert_eq!(
        specialize(&project, "--role developer --path apps/web/src")["composed_identity"],
        "You are a TypeScript 5 Frontend Developer specialized in React."
    );
    assert_eq!(
        specialize(&project, "--role qa_expert --path apps/web")["augmented_templates"][2],
        "08-testing/playwright-cypress.md"
    );
    assert_eq!(
        specialize(&project, "--role qa_expert --path apps/website")["templates_after"],
        2
    );
    project
        .cli("compose specialization --role wizard")
        .exits(2)
        .tells("tech_lead");
}

#[test]
fn versions_are_read_from_manifests() {
    let parent = "<parent><artifactId>spring-boot-starter-parent</artifactId><version>2.7.18</version></parent>";
    for (file, text, versions) in [
        (
            "package.json",
            r#"{"engines": {"node": ">=20 <23"}, "devDependencies": {"typescript": "^5.3.1", "next": "~14.1"}}"#,
            json!({"node": "20", "nextjs": "14.1", "typescript": "5.3.1"}),
        ),
        (
            "pyproject.toml",
            "[project]\nrequires-python = '<4,>=3.10'\ndependencies = ['Django[argon2]>=4.2']",
            json!({"python": "3.10", "django": "4.2"}),
        ),
        (
            ".python-version",
            "# ours\r\n3.9.18\r\n",
            json!({"python": "3.9.18"}),
        ),
        (
            "go.mod",
            "module golang.example/x2\n\ngo 1.21\n",
            json!({"go": "1.21"}),
        ),
        (
            "build.gradle",
            "// sourceCompatibility = 7\nsourceCompatibility = JavaVersion.VERSION_1_8",
            json!({"java": "8"}),
        ),
        (
            "pom.xml",
            &format!(
                "<project>{parent}<properties><java.version>17</java.version></properties></project>"
            ),
            json!({"java": "17", "spring-boot": "2.7.18"}),
        ),
        (
            "Cargo.toml",
            "[package]\nrust-version = '1.70'",
            json!({"rust": "1.70"}),
        ),
        ("Cargo.toml", "[broken", json!({})),
    ] {
        let project = Project::empty();
        project.write(&format!("part/{file}"), text);
        assert_eq!(
            specialize(&project, "--role developer --path part/src")["versions_detected"],
            versions,
            "{file}"
        );
    }
}

#[test]
fn guards_end_where_they_should_and_a_broken_template_stops_nothing() {
    let project = Project::empty();
    let guarded = "<!-- version: py >= 3.10 -->\n- NEW\n```\n# no heading\n<!-- version: py < 3 -->\n---\n```\n- NEWER\n### More\n- ALWAYS";
    project.write(
        "skills/specializations/a.md",
        format!(
            "# A\n## Patterns to Follow\n{guarded}\n<!-- version: py < 3.10 -->\n- OLD\n---\n- LAST"
        ),
    );
    project.write(
        "skills/specializations/broken.md",
        "---\nname: never closed",
    );
    let present = || {
        let outcome = project
            .cli("compose specialization --role tech_lead --template broken.md --template a.md")
            .exits(0);
        let block = outcome
            .tells("`broken.md` is left out")
            .tells("`11-domains/code-review.md` is left out")
            .out;
        ["NEW", "NEWER", "ALWAYS", "OLD", "LAST"]
            .into_iter()
            .filter(|word| block.contains(word))
            .collect::<Vec<_>>()
    };
    assert_eq!(present(), ["ALWAYS", "LAST"]);
    project.write(".python-version", "3.12");
    assert_eq!(present(), ["NEW", "NEWER", "ALWAYS", "LAST"]);
    project.link("../../.python-version", "skills/specializations/link.md");
    for outside in ["../../.python-version", "/etc/passwd", "link.md"] {
        project
            .cli(&format!(
                "compose specialization --role developer --template {outside}"
            ))
            .exits(2)
            .tells("outside the folder");
    }
}

#[test]
fn a_project_can_change_the_limits_or_turn_it_off() {
    let project = Project::empty();
    project.write(
        "bazinga/skills_config.json",
        r#"{"specializations": {"enabled": false, "theirs": 1}}"#,
    );
    assert_eq!(
        project
            .cli("compose specialization --role developer")
            .exits(0)
            .out,
        ""
    );
    project.write(
        "stipule.yaml",
        "specializations: {budgets: {sonnet: {soft: 200}}}",
    );
    let made = specialize(&project, &format!("--role developer {PYTHON}"));
    assert!(
        made["token_count"].as_u64().unwrap() <= 200
            && made["trimmed_sections"][0] == "code_patterns"
    );
}

#[test]
fn a_step_gets_the_block_for_its_models_tier_and_records_the_audit() {
    let project = Project::with(
        "steps: {a: {skill: echo, with: {text: a}, specialization: {role: Developer, templates: ['01-languages/${{ input.language }}.md']}}}",
    );
    project.write(
        "stipule.yaml",
        project
            .read("stipule.yaml")
            .replace("retries: 0", "tier: opus"),
    );
    let run = project.json("run flow --set language=rust");
    assert!(
        project.system(0).starts_with("Echo the text.")
            && project.system(0).contains("**You are a Rust Developer.**")
    );
    let decision = project.json("why")["decisions"][0].take();
    let audit = &decision["specialization"];
    assert_eq!(
        [
            &audit["session_id"],
            &audit["group_id"],
            &audit["token_budget"],
            &decision["calls"]
        ],
        [&run["id"], &json!("a"), &json!(2400), &json!([])]
    );
    project
        .cli("why")
        .tells("template from built in: 01-languages/rust.md")
        .tells("You are a Rust Developer.");
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {prompt: Go., specialization: {role: develper}}}",
    );
    project
        .cli("check")
        .exits(2)
        .tells("did you mean `developer`");
}
