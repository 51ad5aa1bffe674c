//! Giving a run its input.

use serde_json::json;

use crate::support::Project;

const MIRROR: &str = "input_schema:
  type: object
  properties:
    zip: {type: string}
    count: {anyOf: [{type: integer}, {type: 'null'}]}
    urgent: {type: boolean}
    tags: {type: array}
    customer: {$ref: '#/$defs/Customer'}
  $defs: {Customer: {type: object, properties: {age: {type: number}}}}
steps: {a: {value: '${{ input }}'}}
output: ${{ steps.a.output }}";

#[test]
fn set_follows_the_schema_and_overrides_the_file() {
    let project = Project::with(MIRROR);
    let run = project.pipe(
        r#"{"zip": "1"}"#,
        "run flow --input - --set zip=0=7 --set count=7 --set urgent=True --set tags=[1] --set customer.age=1.5",
    );
    assert_eq!(
        run.exits(0).json(),
        json!({"zip": "0=7", "count": 7, "urgent": true, "tags": [1], "customer": {"age": 1.5}})
    );
}

#[test]
fn steps_see_only_declared_input_and_the_record_keeps_all() {
    let run = Project::with(MIRROR)
        .pipe(r#"{"zip": "1", "extra": 2}"#, "run flow --input - --json")
        .exits(0)
        .json();
    assert_eq!(
        (&run["output"], &run["input"]["extra"]),
        (&json!({"zip": "1"}), &json!(2))
    );
}

#[test]
fn bad_input_is_named_and_nothing_runs() {
    let project = Project::with(MIRROR);
    project
        .cli("run flow --set cuont=1")
        .exits(2)
        .tells("did you mean `count`?");
    project
        .cli("run flow --set count=many")
        .exits(2)
        .tells("/count");
    project
        .cli("run flow --set count")
        .exits(2)
        .tells("KEY=VALUE");
    project
        .cli("run flow --input absent.json")
        .exits(2)
        .tells("absent.json");
    project
        .pipe("{\n\"zip\": }", "run flow --input -")
        .exits(2)
        .tells("line 2");
    project
        .pipe(&"[".repeat(100_000), "run flow --input -")
        .exits(2)
        .tells("deeper than 128");
    project
        .pipe("{}\n\n{\"zip\": 5}\nnonsense\n", "run flow --batch -")
        .exits(2)
        .tells("line 3: ")
        .tells("line 4: ");
    assert!(!project.root().join(".stipule").exists());
}

#[test]
fn input_files_are_read_as_people_save_them() {
    let project = Project::with(MIRROR);
    let utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    project.write("in.json", utf16("\u{feff}{\"zip\": \"é\"}\r\n"));
    project.write("IN.YML", "\u{feff}zip: é\r\n");
    project.write(
        "in.jsonl",
        "\u{feff}{\"zip\": \"é\"}\r\n \r\n\u{feff}{\"zip\": \"é\"}",
    );
    for file in ["in.json", "IN.YML"] {
        assert_eq!(
            project
                .cli(&format!("run flow --input {file}"))
                .exits(0)
                .json(),
            json!({"zip": "é"})
        );
    }
    assert_eq!(
        project
            .cli("run flow --batch in.jsonl")
            .exits(0)
            .lines()
            .iter()
            .map(|run| &run["output"]["zip"])
            .collect::<Vec<_>>(),
        ["é", "é"]
    );
}

#[test]
fn input_of_the_greatest_depth_can_be_read_back() {
    let project = Project::with("steps: {a: {value: '${{ input }}'}}");
    project
        .pipe(&("[".repeat(128) + &"]".repeat(128)), "run flow --input -")
        .exits(0);
    project.cli("runs show").exits(0).tells("succeeded");
}

#[test]
fn bad_usage_is_a_document_too() {
    let refusal = Project::empty()
        .cli("run flow --bogus --json")
        .exits(2)
        .json();
    assert!(
        refusal["error"]["message"]
            .as_str()
            .unwrap()
            .contains("--bogus")
    );
}
