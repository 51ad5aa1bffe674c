//! Comparing, publishing and choosing versions.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Project, TEXT_SCHEMA, echo, never};

const USES_TEXT: &str =
    "steps: {a: {skill: echo, with: {text: hi}}}\noutput: ${{ steps.a.output.text }}";

fn write(
    project: &Project,
    folder: &str,
    version: &str,
    wording: &str,
    [input, output]: [&str; 2],
) {
    project.write(
        &format!("{folder}/skill.yaml"),
        format!("id: echo\nversion: {version}\ninput_schema: {input}\noutput_schema: {output}"),
    );
    project.write(&format!("{folder}/instructions.md"), wording);
}

fn reword(project: &Project, version: &str, wording: &str) {
    write(project, "skills/echo", version, wording, [TEXT_SCHEMA; 2]);
}

/// The version and the arm that a run takes.
fn taken(project: &Project, options: &str) -> String {
    project.cli(&format!("run flow {options}")).exits(0);
    let decision = &project.json("why")["decisions"][0];
    format!(
        "{} {}",
        decision["skill"]["version"].as_str().unwrap(),
        decision["arm"].as_str().unwrap()
    )
}

#[test]
fn a_schemas_change_decides_the_bump() {
    let project = Project::empty();
    let object = |properties: &str| format!("{{type: object, properties: {{{properties}}}}}");
    let branch = |tag: &str, more: &str| {
        format!("{{type: object, required: [k], properties: {{k: {{const: {tag}}}, {more}}}}}")
    };
    let tagged = |more: &str| {
        format!(
            "{{anyOf: [{}, {}]}}",
            branch("a", "n: {}"),
            branch("b", more)
        )
    };
    let tree = |more: &str| {
        object(&format!(
            "children: {{type: array, items: {{$ref: '#'}}}}, {more}"
        ))
    };
    for (old, new, as_input, as_output) in [
        (
            object("a: {type: string}"),
            object("a: {type: string, description: More.}"),
            "patch",
            "patch",
        ),
        (
            object("a: {type: integer}"),
            object("a: {type: number}"),
            "minor",
            "major",
        ),
        (
            object("a: {enum: [x, y]}"),
            object("a: {enum: [x]}"),
            "major",
            "minor",
        ),
        (
            object("a: {}"),
            object("a: {}, b: {type: string}"),
            "minor",
            "minor",
        ),
        (object("a: {}, b: {}"), object("a: {}"), "major", "major"),
        (
            tree("a: {type: array, items: {properties: {b: {}, c: {}}}}"),
            tree("a: {type: array, items: {properties: {b: {}}}}"),
            "major",
            "major",
        ),
        (
            object("a: {}"),
            "{type: object, properties: {a: {}}, additionalProperties: true}".to_owned(),
            "minor",
            "major",
        ),
        (tagged("n: {}"), tagged(""), "major", "major"),
        (tree(""), tree("size: {type: integer}"), "minor", "minor"),
    ] {
        for (side, bump) in [as_input, as_output].into_iter().enumerate() {
            for (folder, version, schema) in [("old", "1.0.0", &old), ("new", "1.1.0", &new)] {
                let mut schemas = [TEXT_SCHEMA; 2];
                schemas[side] = schema;
                write(&project, folder, version, "Same.", schemas);
            }
            let diff = project.cli("skills diff old new --json");
            assert_eq!(
                (diff.json()["required_bump"].as_str().unwrap(), diff.code),
                (bump, i32::from(bump == "major")),
                "{new}: {}",
                diff.out
            );
        }
    }
}

#[test]
fn a_number_must_keep_its_promise_to_both_of_its_neighbours() {
    let project = Project::with(USES_TEXT);
    let wider = "{type: object, properties: {text: {type: string}}}";
    let publish = |version, wording, input| {
        write(
            &project,
            "skills/echo",
            version,
            wording,
            [input, TEXT_SCHEMA],
        );
        project.cli("skills publish echo")
    };
    publish("1.0.0", "A", TEXT_SCHEMA).exits(0).tells("stable");
    publish("1.0.0", "A", TEXT_SCHEMA)
        .exits(0)
        .tells("already published");
    publish("1.0.0", "B", TEXT_SCHEMA)
        .exits(1)
        .tells("needs 1.0.1");
    publish("1.0.1", "A", wider).exits(1).tells("needs 1.1.0");
    publish("1.2.0", "B", TEXT_SCHEMA).exits(0);
    publish("1.1.0", "A", wider)
        .exits(1)
        .tells("`echo@1.2.0` is published, and would be a major change");
    publish("0.1.0", "A", TEXT_SCHEMA).exits(0);
    publish("0.1.1", "A", wider).exits(0);
    publish("0.1.2", "A", TEXT_SCHEMA)
        .exits(1)
        .tells("needs 0.2.0")
        .tells("such as {}");
    assert_eq!(
        project.json("skills diff echo@1.0.0 echo@1.2.0")["required_bump"],
        "patch"
    );
}

#[test]
fn publishing_never_moves_traffic() {
    let project = Project::with(USES_TEXT);
    assert_eq!(taken(&project, ""), "1.0.0 working_copy");
    for (version, wording) in [
        ("1.0.0", "First."),
        ("1.0.1", "Second."),
        ("2.0.0", "Third."),
    ] {
        reword(&project, version, wording);
        project.cli("skills publish echo").exits(0);
        assert_eq!(taken(&project, ""), "1.0.0 stable");
    }
    project
        .cli("run flow")
        .tells("its working copy is newer (2.0.0)");
    assert_eq!(
        [
            taken(&project, "--working-copy"),
            taken(&project, "--use echo@1.0.1")
        ],
        ["2.0.0 working_copy", "1.0.1 forced"]
    );
    assert_eq!(
        ["First.", "Second.", "Third."].map(|wording| project.model.count(wording)),
        [4, 1, 1]
    );
    project
        .cli("run flow --use echo@1.0.2")
        .exits(2)
        .tells("published: `1.0.0`, `1.0.1` and `2.0.0`");
    project
        .cli("run flow --use ecko@1.0.0")
        .exits(2)
        .tells("did you mean `echo`?");
    std::fs::remove_dir_all(project.root().join("skills")).unwrap();
    project.write("workflows/flow.yaml", USES_TEXT.replace("echo", "echo@^2"));
    assert_eq!(taken(&project, ""), "2.0.0 stable");
    assert_eq!(
        project.json("skills show echo@1.0.1")["instructions"],
        "Second."
    );
}

#[test]
fn check_proves_the_version_that_would_run_and_a_resumed_run_keeps_its_own() {
    let project = Project::with(USES_TEXT);
    project.model.answer(|_| never());
    drop(project.start_until("run flow", "hi"));
    reword(&project, "1.0.0", "Published.");
    project.cli("skills publish echo").exits(0);
    write(
        &project,
        "skills/echo",
        "1.0.0",
        "Edited.",
        [TEXT_SCHEMA, "{type: integer}"],
    );
    project.cli("check").exits(0).tells("has been edited");
    project
        .cli("check --working-copy")
        .exits(2)
        .tells("has no property `text`");
    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    assert_eq!(project.model.count("Echo the text."), 2);
}

#[test]
fn of_two_processes_that_publish_one_number_one_wins() {
    let project = Project::with(USES_TEXT);
    project.cli("run flow").exits(0);
    let codes: Vec<_> = std::thread::scope(|scope| {
        let racers = [(); 4]
            .map(|()| scope.spawn(|| project.json("skills publish echo")["outcome"].clone()));
        racers.map(|racer| racer.join().unwrap()).into()
    });
    assert_eq!(
        codes
            .iter()
            .filter(|outcome| **outcome == "published")
            .count(),
        1
    );
}

#[test]
fn a_diff_against_git_names_the_workflows_that_would_break() {
    let project = Project::empty();
    project.write(
        "app/stipule.yaml",
        "models: {default: {provider: embedded}}",
    );
    project.write("app/workflows/reads.yaml", USES_TEXT);
    project.write(
        "app/workflows/ignores.yaml",
        "steps: {a: {skill: echo, with: {text: hi}}}",
    );
    write(&project, "app/skills/echo", "1.0.0", "A", [TEXT_SCHEMA; 2]);
    let git = |arguments: &str| {
        Command::new("git")
            .args(arguments.split(' '))
            .current_dir(project.root())
            .output()
            .unwrap()
    };
    for arguments in [
        "init",
        "add .",
        "-c user.name=t -c user.email=t@example.com -c commit.gpgsign=false commit -m first",
    ] {
        assert!(git(arguments).status.success());
    }
    assert_eq!(
        project.json("-C app skills diff --against HEAD")["required_bump"],
        "none"
    );
    write(
        &project,
        "app/skills/echo",
        "1.1.0",
        "A",
        [
            TEXT_SCHEMA,
            "{type: object, properties: {body: {type: string}}}",
        ],
    );
    let diff = project
        .cli("-C app skills diff --against HEAD --json")
        .exits(1)
        .json();
    assert_eq!(
        [
            &diff["required_bump"],
            &diff["broken_workflows"],
            &diff["changes"][0]["counterexample"]
        ],
        [&json!("major"), &json!(["reads"]), &json!({})]
    );
    project
        .cli("-C app skills diff --against nowhere")
        .exits(2)
        .tells("knows no commit");
    assert!(git("diff --cached --quiet").status.success());
}

#[test]
fn skills_are_listed_by_risk_capability_and_owner() {
    let project = Project::with(USES_TEXT);
    project.write("skills/pay/skill.yaml", "{id: pay, version: 1, input_schema: {}, output_schema: {}, risk: write, owner: Billing, required_capabilities: [billing.refund]}");
    let ids = |filter: &str| {
        project
            .json(&format!("skills list {filter}"))
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["id"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        [
            ids("--risk READ_ONLY"),
            ids("--capability billing.*"),
            ids("--owner billing --risk destructive")
        ],
        [json!(["echo"]), json!(["pay"]), json!([])]
    );
}
