//! The commands that examine a project without running it: `check`, `plan` and `schema`.

use indoc::indoc;
use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_source::{Source, yaml};

use crate::support::{ECHO_INPUT, Project};

const DIAMOND: &str = indoc! {r#"
    description: Fan out and join.
    input_schema:
      type: object
      required: [items]
      properties:
        items: {type: array, maxItems: 5, items: {type: string}}
    steps:
      end:
        value:
          - ${{ steps.each.output }}
          - ${{ steps.side.output }}
          - ${{ steps.first.output }}
      first:
        skill: echo
        with: {text: a}
      each:
        skill: echo
        needs: [first]
        for_each: ${{ input.items }}
        with:
          text: ${{ item }}
        repairs: 1
      side:
        skill: echo
        when: steps.first.output.text != "<b>"
        with: {text: b}
        max_turns: 1
"#};

#[test]
fn plan_draws_the_graph_as_text_and_as_mermaid() {
    let project = Project::with_workflow(DIAMOND);

    let text = project.cli("plan flow").exits(0).stdout;
    let mermaid = project.cli("plan flow --format mermaid").exits(0).stdout;

    insta::assert_snapshot!(text + &mermaid);
    assert!(project.model.requests().is_empty());
}

#[test]
fn plan_counts_the_maximum_number_of_model_calls() {
    let project = Project::with_workflow(DIAMOND);
    // `first` has two repairs by default, each of five items has one, and `side` has one turn.
    assert_eq!(project.json("plan flow")["max_model_calls"], 3 + 5 * 2 + 1);

    project.edit("workflows/flow.yaml", "maxItems: 5, ", "");
    assert_eq!(project.json("plan flow")["max_model_calls"], Value::Null);
    project
        .cli("plan flow")
        .prints("4 model calls, and 2 model calls for each item of `each`");

    assert!(project.model.requests().is_empty());
}

#[test]
fn what_cannot_be_proved_is_a_warning_and_is_validated_when_it_runs() {
    let project = Project::with_workflow(ECHO_INPUT);
    assert_eq!(project.json("check")["diagnostics"][0]["code"], "unproved");
    project.cli("check --deny-warnings").exits(2);

    let run = project
        .pipe(r#"{"text": 5}"#, "run flow --input - --json")
        .exits(1)
        .json();

    assert_eq!(run["error"]["kind"], "invalid_input");
    assert!(project.model.requests().is_empty());
}

#[test]
fn github_annotations_are_escaped_and_have_paths_from_the_repositorys_root() {
    let project = Project::empty();
    let workflow = indoc! {r#"
        steps:
          a: {value: 1, needs: ["5%\n::x"]}
    "#};
    project.write(".git/HEAD", "");
    project.write("a,b/stipule.yaml", "");
    project.write("a,b/workflows/flow.yaml", workflow);

    let outcome = project.cli_with_env("-C a,b check", &[("GITHUB_ACTIONS", "true")]);

    outcome.exits(2).prints(
        "::error file=a%2Cb/workflows/flow.yaml,line=2,col=25,title=unknown-step\
         ::there is no step `5%25%0A::x`",
    );
}

#[test]
fn schemas_are_compared_strictly_even_outside_a_project() {
    let project = Project::empty();
    let compare = |writer: &str, reader: &str| {
        project.write("writer.yaml", writer);
        project.write("reader.json", reader);
        project.cli("schema compare writer.yaml reader.json --json")
    };

    let format = compare("type: string", r#"{"format": "email"}"#);
    assert_eq!(format.exits(0).json(), json!({"verdict": "compatible"}));

    let nullable = compare("type: [string, 'null']", r#"{"type": "string"}"#);
    let expected = json!({"verdict": "incompatible", "counterexample": null});
    assert_eq!(nullable.exits(1).json(), expected);

    let too_long = compare(
        "{type: string, pattern: '^x[0-9]{3}$'}",
        r#"{"maxLength": 3}"#,
    );
    assert_eq!(too_long.exits(1).json()["counterexample"], "x000");

    let lookahead = compare(
        "{type: string, pattern: '^(?=a)a(?!b)'}",
        r#"{"pattern": "^(?!b)(?=a)"}"#,
    );
    assert_eq!(lookahead.exits(1).json()["verdict"], "unknown");

    let circular = compare("$ref: '#'", "{}");
    circular.exits(2).prints("refers back to itself");
}

/// Returns the keys under `properties`, at any depth.
fn property_names(schema: &Schema) -> Vec<String> {
    schema
        .root()
        .descendants()
        .iter()
        .flat_map(|subschema| subschema.named("properties"))
        .map(|(name, _)| name.to_owned())
        .collect()
}

/// Asserts that the editor schema of this kind accepts the file, has no key that the file lacks,
/// and refuses an unknown key.
#[track_caller]
fn assert_schema_matches_file(project: &Project, kind: &str, text: &str) {
    let schema = Schema::new(project.json(&format!("schema print {kind}"))).unwrap();
    let mut document = yaml::parse(&Source::new(kind, text)).unwrap().to_json();
    schema.validate(&document).unwrap();

    let unused: Vec<_> = property_names(&schema)
        .into_iter()
        .filter(|name| !text.contains(&format!("{name}:")))
        .collect();
    assert!(unused.is_empty(), "the {kind} does not use {unused:?}");

    document["mistyped"] = json!(true);
    assert!(schema.validate(&document).is_err());
}

#[test]
fn the_editor_schemas_and_the_loader_agree_on_a_project_that_uses_every_key() {
    let project = Project::empty();
    let files = project.unpack(include_str!("every-key.txt"));

    // This command reads the whole configuration without opening the store.
    project.cli("skills lint").exits(0);

    // `check` opens the store, so it gets the configuration without the cluster's servers.
    let local_settings: Vec<_> = files["stipule.yaml"]
        .lines()
        .filter(|line| !line.starts_with("store:") && !line.starts_with("engine:"))
        .collect();
    project.write("stipule.yaml", local_settings.join("\n"));
    assert_eq!(project.json("check")["diagnostics"], json!([]));

    assert_schema_matches_file(&project, "config", files["stipule.yaml"]);
    assert_schema_matches_file(&project, "skill", files["skills/a/skill.yaml"]);
    assert_schema_matches_file(&project, "workflow", files["workflows/flow.yaml"]);
}

#[track_caller]
fn assert_first_line_links_to_a_schema(project: &Project, path: &str) {
    let text = project.read(path);
    let first_line = text.lines().next().unwrap();
    let (_, link) = first_line.split_once("$schema=").unwrap();

    let schema = project.root().join(path).with_file_name(link);
    assert!(schema.is_file(), "{path} links to {link}");
}

#[test]
fn new_files_are_linked_to_their_schemas_and_pass_check() {
    let project = Project::empty();
    project.cli("init").exits(0);

    project.cli("skills new support.triage").exits(0);
    project.cli("skills new intake").exits(0);
    project.cli("skills new support.triage.more").exits(0);
    project
        .cli("skills new support.triage")
        .exits(2)
        .prints("already exists");
    project.cli("skills new ../escape").exits(2);

    assert_eq!(project.json("check")["diagnostics"], json!([]));
    assert_eq!(project.list("skills list").len(), 5);
    assert_first_line_links_to_a_schema(&project, "stipule.yaml");
    assert_first_line_links_to_a_schema(&project, "workflows/intake.yaml");
    assert_first_line_links_to_a_schema(&project, "skills/support/triage/skill.yaml");
}

#[test]
fn shell_completions_list_the_options() {
    let project = Project::empty();

    project
        .cli("completions bash")
        .exits(0)
        .prints("--working-copy");
}
