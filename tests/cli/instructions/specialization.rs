//! Specialization, from the command line and in workflows.

use indoc::indoc;
use serde_json::{Value, json};

use crate::support::{Project, array, assert_contains, assert_lacks, string};

const PYTHON_TEMPLATE: &str = "--template 01-languages/python.md";

fn specialize(project: &Project, options: &str) -> Value {
    project.json(&format!("compose specialization {options}"))
}

/// Creates a project with a Python API at its root, and a TypeScript frontend in `apps/web`.
fn project_with_two_components() -> Project {
    let project = Project::empty();
    let context = json!({
        "primary_language": "python",
        "primary_language_version": "3.12",
        "components": [
            {
                "path": "apps/web/",
                "type": "frontend",
                "language": "ts",
                "language_version": "5.x",
                "framework": "react",
                "testing": ["Playwright"],
            },
            {
                "path": "./",
                "language": "python",
                "framework": "fastapi",
                "framework_version": "0.115",
                "postgres_version": 16,
            },
        ],
    });
    project.write("project_context.json", context.to_string());
    project
}

/// What a role gets in the Python component.
struct RoleCase {
    options: &'static str,
    identity: &'static str,
    added_templates: usize,
    has_code_patterns: bool,
}

const ROLE_CASES: [RoleCase; 6] = [
    RoleCase {
        options: "--role developer --template 11-domains/backend-api.md",
        identity: "a Python 3.12 Backend API Developer specialized in FastAPI 0.115",
        added_templates: 0,
        has_code_patterns: true,
    },
    RoleCase {
        options: "--role QA-Expert",
        identity: "a Python QA Specialist with expertise in FastAPI testing patterns",
        added_templates: 2,
        has_code_patterns: false,
    },
    RoleCase {
        options: "--role qa_expert --testing-mode minimal",
        identity: "a Python QA Specialist with expertise in FastAPI testing patterns",
        added_templates: 0,
        has_code_patterns: false,
    },
    RoleCase {
        options: "--role tech_lead",
        identity: "a Python FastAPI Tech Lead focused on code quality and security",
        added_templates: 1,
        has_code_patterns: false,
    },
    RoleCase {
        options: "--role requirements_engineer",
        identity: "a Requirements Engineer with Python/FastAPI technical expertise",
        added_templates: 1,
        has_code_patterns: false,
    },
    RoleCase {
        options: "--role investigator",
        identity: "a Python FastAPI Investigator specializing in debugging and root cause analysis",
        added_templates: 0,
        has_code_patterns: false,
    },
];

#[test]
fn each_role_has_its_identity_and_its_own_templates() {
    let project = project_with_two_components();

    for case in ROLE_CASES {
        let options = case.options;
        let result = specialize(&project, &format!("{PYTHON_TEMPLATE} {options}"));

        let added_templates = array(&result["augmented_templates"]).len();
        let has_code_patterns = string(&result["block"]).contains("Code Patterns");
        assert_eq!(
            result["composed_identity"],
            format!("You are {}.", case.identity)
        );
        assert_eq!(added_templates, case.added_templates, "{options}");
        assert_eq!(has_code_patterns, case.has_code_patterns, "{options}");
        assert_eq!(result["versions_detected"]["postgres"], "16");
    }

    project
        .cli("compose specialization --role wizard")
        .exits(2)
        .prints("tech_lead");
}

#[test]
fn a_path_chooses_the_component_that_contains_it() {
    let project = project_with_two_components();

    let developer = specialize(&project, "--role developer --path apps/web/src");
    let identity = "You are a TypeScript 5 Frontend Developer specialized in React.";
    assert_eq!(developer["composed_identity"], identity);

    let tester = specialize(&project, "--role qa_expert --path apps/web");
    assert_eq!(
        tester["augmented_templates"][2],
        "08-testing/playwright-cypress.md"
    );

    let similar_path = specialize(&project, "--role qa_expert --path apps/website");
    assert_eq!(similar_path["templates_after"], 2);
}

/// Returns the versions that are detected in a folder below this manifest.
fn versions_in(manifest: &str, content: &str) -> Value {
    let project = Project::empty();
    project.write(&format!("part/{manifest}"), content);
    specialize(&project, "--role developer --path part/src")["versions_detected"].clone()
}

#[test]
fn versions_are_read_from_manifests() {
    let package = r#"{
        "engines": {"node": ">=20 <23"},
        "devDependencies": {"typescript": "^5.3.1", "next": "~14.1"}
    }"#;
    let expected = json!({"node": "20", "nextjs": "14.1", "typescript": "5.3.1"});
    assert_eq!(versions_in("package.json", package), expected);

    let pyproject = indoc! {"
        [project]
        requires-python = '<4,>=3.10'
        dependencies = ['Django[argon2]>=4.2']
    "};
    let expected = json!({"python": "3.10", "django": "4.2"});
    assert_eq!(versions_in("pyproject.toml", pyproject), expected);

    let python_version = "# ours\r\n3.9.18\r\n";
    let expected = json!({"python": "3.9.18"});
    assert_eq!(versions_in(".python-version", python_version), expected);

    let go_module = "module golang.example/x2\n\ngo 1.21\n";
    assert_eq!(versions_in("go.mod", go_module), json!({"go": "1.21"}));

    let gradle = indoc! {"
        // sourceCompatibility = 7
        sourceCompatibility = JavaVersion.VERSION_1_8
    "};
    assert_eq!(versions_in("build.gradle", gradle), json!({"java": "8"}));

    let pom = "<project>\
               <parent>\
               <artifactId>spring-boot-starter-parent</artifactId><version>2.7.18</version>\
               </parent>\
               <properties><java.version>17</java.version></properties>\
               </project>";
    let expected = json!({"java": "17", "spring-boot": "2.7.18"});
    assert_eq!(versions_in("pom.xml", pom), expected);

    let cargo = "[package]\nrust-version = '1.70'";
    assert_eq!(versions_in("Cargo.toml", cargo), json!({"rust": "1.70"}));
    assert_eq!(versions_in("Cargo.toml", "[broken"), json!({}));
}

#[test]
fn a_version_guard_ends_at_a_heading_or_a_rule_and_a_broken_template_stops_nothing() {
    let project = Project::empty();
    let template = indoc! {"
        # A
        ## Patterns to Follow
        <!-- version: py >= 3.10 -->
        - NEW
        ```
        # no heading
        <!-- version: py < 3 -->
        ---
        ```
        - NEWER
        ### More
        - ALWAYS
        <!-- version: py < 3.10 -->
        - OLD
        ---
        - LAST"};
    project.write("skills/specializations/a.md", template);
    project.write(
        "skills/specializations/broken.md",
        "---\nname: never closed",
    );
    let included_items = || {
        let outcome = project
            .cli("compose specialization --role tech_lead --template broken.md --template a.md")
            .exits(0)
            .prints("`broken.md` is skipped")
            .prints("`11-domains/code-review.md` is skipped");
        let mut items = vec!["NEW", "NEWER", "ALWAYS", "OLD", "LAST"];
        items.retain(|item| outcome.stdout.contains(item));
        items
    };

    assert_eq!(included_items(), ["ALWAYS", "LAST"]);

    project.write(".python-version", "3.12");
    assert_eq!(included_items(), ["NEW", "NEWER", "ALWAYS", "LAST"]);
}

#[test]
fn a_template_outside_the_folder_of_templates_is_refused() {
    let project = Project::empty();
    project.write(".python-version", "3.12");
    project.link("skills/specializations/link.md", "../../.python-version");

    for template in ["../../.python-version", "/etc/passwd", "link.md"] {
        let command = format!("compose specialization --role developer --template {template}");

        project
            .cli(&command)
            .exits(2)
            .prints("outside the template folder");
    }
}

#[test]
fn a_project_can_turn_specialization_off_or_change_its_limits() {
    let project = Project::empty();

    let disabled = r#"{"specializations": {"enabled": false, "theirs": 1}}"#;
    project.write("bazinga/skills_config.json", disabled);
    let outcome = project.cli("compose specialization --role developer");
    assert_eq!(outcome.exits(0).stdout, "");

    let small_budget = indoc! {"
        specializations:
          budgets:
            sonnet: {soft: 200}
    "};
    project.write("stipule.yaml", small_budget);
    let result = specialize(&project, &format!("--role developer {PYTHON_TEMPLATE}"));
    assert!(result["token_count"].as_u64().unwrap() <= 200);
    assert_eq!(result["trimmed_sections"][0], "code_patterns");
}

#[test]
fn a_step_gets_the_block_for_its_models_tier_and_records_the_audit() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            skill: echo
            with: {text: a}
            specialization:
              role: Developer
              templates:
                - 01-languages/${{ input.language }}.md
    "});
    project.edit("stipule.yaml", "retries: 0", "tier: opus");

    let run = project.json("run flow --set language=rust");

    let system_prompt = project.system_prompt(0);
    assert!(system_prompt.starts_with("Echo the text."));
    assert_contains(&system_prompt, "**You are a Rust Developer.**");

    let decision = &project.last_decisions()[0];
    let audit = &decision["specialization"];
    assert_eq!(audit["session_id"], run["id"]);
    assert_eq!(audit["group_id"], "a");
    assert_eq!(audit["token_budget"], 2400);
    assert_eq!(decision["calls"], json!([]));
    project
        .cli("why")
        .prints("template from built in: 01-languages/rust.md")
        .prints("You are a Rust Developer.");
}

#[test]
fn check_refuses_a_mistyped_role() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            prompt: Go.
            specialization: {role: develper}
    "});

    project
        .cli("check")
        .exits(2)
        .prints("did you mean `developer`");
}

/// A template that guards each new feature once, and then names it again without a guard.
const GUARDED_TEMPLATE: &str = indoc! {"
    ---
    type: language
    ---
    # Java
    ## Specialist Profile
    Writes small services. Fond of records.
    ## Patterns to Follow
    ### Values
    - **Unnamed variables** (22+): write `_` for what is not read
    <!-- version: java >= 16 -->
    - **Records**: one line for each value
    - **Error handling**: validate in the compact constructor
    <!-- version: java >= 9 -->
    - **Fixed lists**: build them with `List.of()`
    <!-- version: java < 9 -->
    - **Fixed lists**: wrap a copy
    ### Virtual Threads (Java 21+)
    - **One for each task**: never pool them
    ## Patterns to Avoid
    - **Setters on a value**: make it a record
    - **Recording secrets**: logs are widely read
    ## Verification Checklist
    - [ ] Locals use var
    - [ ] Variables have clear names
    - [ ] Constants come from `List.of(a, b)`
    - [ ] Fixed lists are never copied twice
    - [ ] Error handling is tested
    - [ ] Blocking calls run on virtual threads
    ## Code Patterns
    - **Point**: `record Point(int x) {}`
    <!-- version: java >= 10 -->
    - **var keyword**: `var total = 0;`
"};

#[test]
fn advice_that_names_a_feature_of_a_later_version_is_left_out() {
    let project = Project::empty();
    project.write("skills/specializations/java.md", GUARDED_TEMPLATE);
    let block_for = |stack: &str| {
        let result = specialize(&project, &format!("--role developer --stack {stack}"));
        string(&result["block"]).to_owned()
    };

    let old = block_for("java@8");
    let new = block_for("java@22");
    let unknown = block_for("java");

    for needs_later_version in [
        "Fond of records",
        "Unnamed variables",
        "never pool them",
        "make it a record",
        "Locals use var",
        "Constants come from",
        "Blocking calls",
        "record Point",
    ] {
        assert_lacks(&old, needs_later_version);
        assert_contains(&new, needs_later_version);
        assert_contains(&unknown, needs_later_version);
    }
    for suits_any_version in [
        "Writes small services.",
        "Recording secrets",
        "Variables have clear names",
        "never copied twice",
        "Error handling is tested",
    ] {
        assert_contains(&old, suits_any_version);
    }
}

/// Returns a template with three topics of twenty bullets in each list of patterns.
fn long_template(checklist_items: usize) -> String {
    let mut text = "# Long\n## Code Patterns\n- **Example**: `run()`\n".to_owned();
    for section in ["Follow", "Avoid"] {
        text += &format!("## Patterns to {section}\n");
        for topic in ["a", "b", "c"] {
            text += &format!("### Topic {topic}\n");
            for number in 0..20 {
                text += &format!("- **{section} {topic}{number}**: and this is the reason\n");
            }
        }
    }

    text += "## Verification Checklist\n";
    for number in 0..checklist_items {
        text += &format!("- [ ] Thing {number} has been verified\n");
    }
    text
}

#[test]
fn a_small_budget_keeps_fewer_whole_bullets_and_trims_the_checklist_last() {
    let project = Project::empty();
    let options = "--role developer --tier haiku --template long.md";

    project.write("skills/specializations/long.md", long_template(60));
    let result = specialize(&project, options);
    let block = string(&result["block"]);
    assert_eq!(
        result["trimmed_sections"],
        json!(["code_patterns", "patterns_to_avoid", "patterns_to_apply"])
    );
    assert_eq!(block.matches("- [ ]").count(), 60);
    assert_eq!(
        block.matches("- **").count(),
        block.matches("the reason").count()
    );
    assert_contains(block, "Follow c0");
    assert_lacks(block, "Follow a19");

    project.write("skills/specializations/long.md", long_template(200));
    let result = specialize(&project, options);
    assert_eq!(result["trimmed_sections"][3], "checklist");
    assert_eq!(string(&result["block"]).matches("the reason").count(), 6);
    assert!(result["token_count"].as_u64().unwrap() <= 900);
}

#[test]
fn a_stated_stack_overrides_what_is_detected_and_chooses_templates() {
    let project = project_with_two_components();
    let developer = |options: &str| specialize(&project, &format!("--role developer {options}"));

    let older = developer("--stack Python3.9,fastapi --stack postgres@14");
    assert_eq!(
        older["composed_identity"],
        "You are a Python 3.9 Developer specialized in FastAPI 0.115."
    );
    assert_eq!(
        older["templates_used"],
        json!(["01-languages/python.md", "02-frameworks/fastapi.md"])
    );
    assert_eq!(older["versions_detected"]["postgres"], "14");
    assert_contains(string(&older["block"]), "typing.Union");

    let vaguer = developer("--stack python3");
    assert_eq!(vaguer["versions_detected"]["python"], "3.12");

    let other = developer("--stack Java8,s3 --path api");
    assert_eq!(other["composed_identity"], "You are a Java 8 Developer.");
    assert_eq!(other["templates_used"], json!([]));

    let named = developer(&format!("--stack react {PYTHON_TEMPLATE}"));
    assert_eq!(named["templates_used"], json!(["01-languages/python.md"]));

    let with_domain = developer("--stack golang --template 11-domains/backend-api.md");
    assert_eq!(
        with_domain["templates_used"],
        json!(["01-languages/go.md", "11-domains/backend-api.md"])
    );
}
