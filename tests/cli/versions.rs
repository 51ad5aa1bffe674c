//! Comparing, publishing and choosing the versions of a skill.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::{ECHO_HI, Outcome, Project, TEXT_SCHEMA, echo, no_reply, pluck, race, string};

/// A workflow that depends on the property `text` of the skill's output.
const USES_TEXT: &str = indoc! {"
    steps:
      a:
        skill: echo
        with: {text: hi}
    output: ${{ steps.a.output.text }}
"};

/// One version of the skill `echo`.
#[derive(Clone, Copy)]
struct Version<'a> {
    number: &'a str,
    instructions: &'a str,
    input_schema: &'a str,
    output_schema: &'a str,
}

impl<'a> Version<'a> {
    fn new(number: &'a str, instructions: &'a str) -> Self {
        Self {
            number,
            instructions,
            input_schema: TEXT_SCHEMA,
            output_schema: TEXT_SCHEMA,
        }
    }

    fn with_input(self, input_schema: &'a str) -> Self {
        Self {
            input_schema,
            ..self
        }
    }

    fn with_output(self, output_schema: &'a str) -> Self {
        Self {
            output_schema,
            ..self
        }
    }

    fn write(self, project: &Project, folder: &str) {
        let Self {
            number,
            instructions,
            input_schema,
            output_schema,
        } = self;
        let descriptor = formatdoc! {"
            id: echo
            version: {number}
            input_schema: {input_schema}
            output_schema: {output_schema}
        "};
        project.write(&format!("{folder}/skill.yaml"), descriptor);
        project.write(&format!("{folder}/instructions.md"), instructions);
    }

    fn publish(self, project: &Project) -> Outcome {
        self.write(project, "skills/echo");
        project.cli("skills publish echo")
    }
}

/// Runs the workflow, and returns the version and the arm that it used, as in "1.0.0 stable".
fn version_and_arm(project: &Project, options: &str) -> String {
    project.cli(&format!("run flow {options}")).exits(0);

    let decision = &project.last_decisions()[0];
    let version = string(&decision["skill"]["version"]);
    let arm = string(&decision["arm"]);
    format!("{version} {arm}")
}

/// A change to a schema, and the bump that it requires on each side of a skill.
struct SchemaChange {
    old: String,
    new: String,
    as_input: &'static str,
    as_output: &'static str,
}

fn object(properties: &str) -> String {
    format!("{{type: object, properties: {{{properties}}}}}")
}

/// Returns a recursive schema with these additional properties.
fn tree(properties: &str) -> String {
    let children = "children: {type: array, items: {$ref: '#'}}";
    object(&format!("{children}, {properties}"))
}

/// Returns a tagged union of two objects, of which the second has these properties.
fn tagged_union(properties: &str) -> String {
    let variant = |tag: &str, properties: &str| {
        format!(
            "{{type: object, required: [k], properties: {{k: {{const: {tag}}}, {properties}}}}}"
        )
    };
    let first = variant("a", "n: {}");
    let second = variant("b", properties);
    format!("{{anyOf: [{first}, {second}]}}")
}

/// Asserts that `skills diff` requires this bump, and fails if it is more than the minor one made.
#[track_caller]
fn assert_required_bump(project: &Project, old: Version, new: Version, bump: &str) {
    old.write(project, "old");
    new.write(project, "new");

    let diff = project.cli("skills diff old new --json");

    let context = format!(
        "{} -> {}: {}",
        new.input_schema, new.output_schema, diff.stdout
    );
    assert_eq!(diff.json()["required_bump"], bump, "{context}");
    diff.exits(if bump == "major" { 1 } else { 0 });
}

#[test]
fn the_change_to_a_schema_decides_the_required_bump() {
    let changes = [
        SchemaChange {
            old: object("a: {type: string}"),
            new: object("a: {type: string, description: More.}"),
            as_input: "patch",
            as_output: "patch",
        },
        SchemaChange {
            old: object("a: {type: integer}"),
            new: object("a: {type: number}"),
            as_input: "minor",
            as_output: "major",
        },
        SchemaChange {
            old: object("a: {enum: [x, y]}"),
            new: object("a: {enum: [x]}"),
            as_input: "major",
            as_output: "minor",
        },
        SchemaChange {
            old: object("a: {}"),
            new: object("a: {}, b: {type: string}"),
            as_input: "minor",
            as_output: "minor",
        },
        SchemaChange {
            old: object("a: {}, b: {}"),
            new: object("a: {}"),
            as_input: "major",
            as_output: "major",
        },
        SchemaChange {
            old: tree("a: {type: array, items: {properties: {b: {}, c: {}}}}"),
            new: tree("a: {type: array, items: {properties: {b: {}}}}"),
            as_input: "major",
            as_output: "major",
        },
        SchemaChange {
            old: object("a: {}"),
            new: "{type: object, properties: {a: {}}, additionalProperties: true}".to_owned(),
            as_input: "minor",
            as_output: "major",
        },
        SchemaChange {
            old: tagged_union("n: {}"),
            new: tagged_union(""),
            as_input: "major",
            as_output: "major",
        },
        SchemaChange {
            old: tree(""),
            new: tree("size: {type: integer}"),
            as_input: "minor",
            as_output: "minor",
        },
    ];
    let project = Project::empty();
    let before = Version::new("1.0.0", "Same.");
    let after = Version::new("1.1.0", "Same.");

    for SchemaChange {
        old,
        new,
        as_input,
        as_output,
    } in &changes
    {
        assert_required_bump(
            &project,
            before.with_input(old),
            after.with_input(new),
            as_input,
        );
        assert_required_bump(
            &project,
            before.with_output(old),
            after.with_output(new),
            as_output,
        );
    }
}

#[test]
fn a_version_number_must_fit_the_changes_from_the_versions_below_and_above_it() {
    let project = Project::with_workflow(USES_TEXT);
    let publish = |number, instructions| Version::new(number, instructions).publish(&project);
    let publish_with_wider_input = |number| {
        let optional_text = "{type: object, properties: {text: {type: string}}}";
        Version::new(number, "A")
            .with_input(optional_text)
            .publish(&project)
    };

    publish("1.0.0", "A").exits(0).prints("stable");
    publish("1.0.0", "A").exits(0).prints("already published");
    publish("1.0.0", "B").exits(1).prints("needs 1.0.1");
    publish_with_wider_input("1.0.1")
        .exits(1)
        .prints("needs 1.1.0");

    publish("1.2.0", "B").exits(0);
    publish_with_wider_input("1.1.0")
        .exits(1)
        .prints("`echo@1.2.0` is published, and would be a major change");

    // Before 1.0.0, a breaking change raises the minor number.
    publish("0.1.0", "A").exits(0);
    publish_with_wider_input("0.1.1").exits(0);
    publish("0.1.2", "A")
        .exits(1)
        .prints("needs 0.2.0")
        .prints("such as {}");

    let diff = project.json("skills diff echo@1.0.0 echo@1.2.0");
    assert_eq!(diff["required_bump"], "patch");
}

#[test]
fn publishing_never_moves_traffic() {
    let project = Project::with_workflow(USES_TEXT);
    assert_eq!(version_and_arm(&project, ""), "1.0.0 working_copy");

    for version in [
        Version::new("1.0.0", "First."),
        Version::new("1.0.1", "Second."),
        Version::new("2.0.0", "Third."),
    ] {
        version.publish(&project).exits(0);
        assert_eq!(version_and_arm(&project, ""), "1.0.0 stable");
    }
    project
        .cli("run flow")
        .prints("its working copy is newer (2.0.0)");

    // The other versions run only when they are asked for.
    assert_eq!(
        version_and_arm(&project, "--working-copy"),
        "2.0.0 working_copy"
    );
    assert_eq!(
        version_and_arm(&project, "--use echo@1.0.1"),
        "1.0.1 forced"
    );
    assert_eq!(project.model.count("First."), 4);
    assert_eq!(project.model.count("Second."), 1);
    assert_eq!(project.model.count("Third."), 1);
    project
        .cli("run flow --use echo@1.0.2")
        .exits(2)
        .prints("published: `1.0.0`, `1.0.1` and `2.0.0`");
    project
        .cli("run flow --use ecko@1.0.0")
        .exits(2)
        .prints("did you mean `echo`?");

    // A published version does not need its files.
    project.remove("skills");
    project.edit("workflows/flow.yaml", "echo", "echo@^2");
    assert_eq!(version_and_arm(&project, ""), "2.0.0 stable");
    let skill = project.json("skills show echo@1.0.1");
    assert_eq!(skill["instructions"], "Second.");
}

#[test]
fn check_proves_the_version_that_would_run_and_a_resumed_run_keeps_its_own() {
    let project = Project::with_workflow(USES_TEXT);
    project.model.answer(|_| no_reply());
    drop(project.start_until("run flow", "hi"));
    Version::new("1.0.0", "Published.")
        .publish(&project)
        .exits(0);
    let edited = Version::new("1.0.0", "Edited.").with_output("{type: integer}");
    edited.write(&project, "skills/echo");

    project.cli("check").exits(0).prints("has been edited");
    project
        .cli("check --working-copy")
        .exits(2)
        .prints("has no property `text`");

    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(project.model.count("Echo the text."), 2);
}

#[test]
fn of_several_processes_that_publish_one_version_one_wins() {
    let project = Project::with_workflow(USES_TEXT);
    project.cli("run flow").exits(0);

    let results = race(4, || project.json("skills publish echo"));

    let winners = results
        .iter()
        .filter(|result| result["outcome"] == "published");
    assert_eq!(winners.count(), 1);
}

#[test]
fn a_diff_against_git_names_the_workflows_that_would_break() {
    let project = Project::empty();
    project.write(
        "app/stipule.yaml",
        "models: {default: {provider: embedded}}",
    );
    project.write("app/workflows/reads.yaml", USES_TEXT);
    project.write("app/workflows/ignores.yaml", ECHO_HI);
    Version::new("1.0.0", "A").write(&project, "app/skills/echo");
    project.commit_all();
    let unchanged = project.json("-C app skills diff --against HEAD");
    assert_eq!(unchanged["required_bump"], "none");

    let without_text = "{type: object, properties: {body: {type: string}}}";
    let breaking = Version::new("1.1.0", "A").with_output(without_text);
    breaking.write(&project, "app/skills/echo");
    let diff = project
        .cli("-C app skills diff --against HEAD --json")
        .exits(1)
        .json();

    assert_eq!(diff["required_bump"], "major");
    assert_eq!(diff["broken_workflows"], json!(["reads"]));
    assert_eq!(diff["changes"][0]["counterexample"], json!({}));
    project
        .cli("-C app skills diff --against nowhere")
        .exits(2)
        .prints("cannot find the commit");

    // The comparisons have staged nothing.
    project.shell("git diff --cached --quiet").exits(0);
}

#[test]
fn skills_are_listed_by_risk_capability_and_owner() {
    let project = Project::with_workflow(USES_TEXT);
    let descriptor = indoc! {"
        id: pay
        version: 1
        input_schema: {}
        output_schema: {}
        risk: write
        owner: Billing
        required_capabilities: [billing.refund]
    "};
    project.write("skills/pay/skill.yaml", descriptor);
    let listed = |filter: &str| pluck(&project.list(&format!("skills list {filter}")), "/id");

    assert_eq!(listed("--risk READ_ONLY"), ["echo"]);
    assert_eq!(listed("--capability billing.*"), ["pay"]);
    assert!(listed("--owner billing --risk destructive").is_empty());
}
