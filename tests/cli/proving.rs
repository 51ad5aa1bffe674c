//! `check`, `plan` and `schema`.

use serde_json::{Value, json};
use stipule::contracts::{Schema, Source, yaml};

use crate::support::{Project, finish};

const DIAMOND: &str = "description: Fan out and join.
input_schema: {type: object, required: [items], properties: {items: {type: array, maxItems: 5, items: {type: string}}}}
steps:
  end: {value: ['${{ steps.each.output }}', '${{ steps.side.output }}', '${{ steps.first.output }}']}
  first: {skill: echo, with: {text: a}}
  each: {skill: echo, needs: [first], for_each: '${{ input.items }}', with: {text: '${{ item }}'}, repairs: 1}
  side: {skill: echo, when: 'steps.first.output.text != \"<b>\"', with: {text: b}, max_turns: 1}";

#[test]
fn plan_draws_the_graph_and_counts_the_most_calls() {
    let project = Project::with(DIAMOND);
    insta::assert_snapshot!(
        project.cli("plan flow").exits(0).out
            + &project.cli("plan flow --format mermaid").exits(0).out
    );
    assert_eq!(project.json("plan flow")["max_model_calls"], 3 + 5 * 2 + 1);
    project.write("workflows/flow.yaml", DIAMOND.replace("maxItems: 5, ", ""));
    assert_eq!(project.json("plan flow")["max_model_calls"], Value::Null);
    project
        .cli("plan flow")
        .tells("4 model calls, and 2 model calls for each item of `each`");
    assert!(project.model.requests().is_empty());
}

#[test]
fn what_cannot_be_proved_warns_and_is_validated_when_it_runs() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: '${{ input.text }}'}}}");
    assert_eq!(project.json("check")["diagnostics"][0]["code"], "unproved");
    project.cli("check --deny-warnings").exits(2);
    assert_eq!(
        project
            .pipe(r#"{"text": 5}"#, "run flow --input - --json")
            .exits(1)
            .json()["error"]["kind"],
        "invalid_input"
    );
    assert!(project.model.requests().is_empty());
}

#[test]
fn annotations_have_paths_from_the_repositorys_root() {
    let project = Project::empty();
    project.write(".git/HEAD", "");
    project.write("a,b/stipule.yaml", "");
    project.write(
        "a,b/workflows/flow.yaml",
        "steps:\n  a: {value: 1, needs: [\"5%\\n::x\"]}",
    );
    let shown = finish(
        project
            .command("-C a,b check")
            .env("GITHUB_ACTIONS", "true"),
        "",
    )
    .exits(2);
    shown.tells(
        "::error file=a%2Cb/workflows/flow.yaml,line=2,col=25,title=unknown-step::there is no step `5%25%0A::x`",
    );
}

#[test]
fn schemas_are_compared_by_the_letter_even_outside_a_project() {
    let project = Project::empty();
    let compare = |writer: &str, reader: &str| {
        project.write("w.yaml", writer);
        project.write("r.json", reader);
        project.cli("schema compare w.yaml r.json --json")
    };
    assert_eq!(
        compare("type: string", r#"{"format": "email"}"#)
            .exits(0)
            .json(),
        json!({"verdict": "compatible"})
    );
    assert_eq!(
        compare("type: [string, 'null']", r#"{"type": "string"}"#)
            .exits(1)
            .json(),
        json!({"verdict": "incompatible", "counterexample": null})
    );
    assert_eq!(
        compare(
            "{type: string, pattern: '^x[0-9]{3}$'}",
            r#"{"maxLength": 3}"#
        )
        .exits(1)
        .json()["counterexample"],
        "x000"
    );
    assert_eq!(
        compare(
            "{type: string, pattern: '^(?=a)a(?!b)'}",
            r#"{"pattern": "^(?!b)(?=a)"}"#
        )
        .exits(1)
        .json()["verdict"],
        "unknown"
    );
    compare("$ref: '#'", "{}")
        .exits(2)
        .tells("leads back to itself");
}

/// The keys under `properties`, at any depth.
fn keys(schema: &Schema) -> Vec<String> {
    schema
        .root()
        .descendants()
        .iter()
        .flat_map(|place| place.named("properties"))
        .map(|(key, _)| key.to_owned())
        .collect()
}

#[test]
fn the_editors_schemas_and_the_loader_agree_on_a_project_that_uses_every_key() {
    let project = Project::empty();
    let files = project.unpack(include_str!("every-key.txt"));
    // This reads the whole configuration and no store, which `check` does.
    project.cli("compose catalog").exits(0);
    let is_local = |line: &&str| !line.starts_with("store:") && !line.starts_with("engine:");
    project.write(
        "stipule.yaml",
        files["stipule.yaml"]
            .lines()
            .filter(is_local)
            .collect::<Vec<_>>()
            .join("\n"),
    );
    assert_eq!(project.json("check")["diagnostics"], json!([]));
    for (kind, path) in [
        ("config", "stipule.yaml"),
        ("skill", "skills/a/skill.yaml"),
        ("workflow", "workflows/flow.yaml"),
    ] {
        let (schema, text) = (
            Schema::new(project.json(&format!("schema print {kind}"))).unwrap(),
            files[path],
        );
        let mut document = yaml::parse(&Source::new(path, text)).unwrap().to_json();
        schema.validate(&document).unwrap();
        assert_eq!(
            keys(&schema)
                .into_iter()
                .filter(|key| !text.contains(&format!("{key}:")))
                .collect::<Vec<_>>(),
            [""; 0],
            "{kind}"
        );
        document["mistyped"] = true.into();
        assert!(schema.validate(&document).is_err());
    }
}

#[test]
fn new_files_are_linked_to_their_schemas_and_pass_check() {
    let project = Project::empty();
    project.cli("init").exits(0);
    ["support.triage", "intake", "support.triage.more"]
        .iter()
        .for_each(|id| _ = project.cli(&format!("skills new {id}")).exits(0));
    project
        .cli("skills new support.triage")
        .exits(2)
        .tells("already exists");
    project.cli("skills new ../escape").exits(2);
    assert_eq!(
        (
            project.json("check")["diagnostics"].clone(),
            project.json("skills list").as_array().unwrap().len()
        ),
        (json!([]), 5)
    );
    for file in [
        "stipule.yaml",
        "workflows/intake.yaml",
        "skills/support/triage/skill.yaml",
    ]
    .map(|file| project.root().join(file))
    {
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(
            file.with_file_name(
                text.lines()
                    .next()
                    .unwrap()
                    .split_once("$schema=")
                    .unwrap()
                    .1
            )
            .is_file()
        );
    }
    project
        .cli("completions bash")
        .exits(0)
        .tells("--working-copy");
}
