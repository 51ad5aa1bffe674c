//! The ways to give a run its input.

use indoc::indoc;
use serde_json::json;

use crate::support::{Project, assert_contains, pluck, string};

/// Returns its input, as the steps see it.
const MIRROR: &str = indoc! {"
    input_schema:
      type: object
      properties:
        zip: {type: string}
        count:
          anyOf: [{type: integer}, {type: 'null'}]
        urgent: {type: boolean}
        tags: {type: array}
        customer: {$ref: '#/$defs/Customer'}
      $defs:
        Customer:
          type: object
          properties:
            age: {type: number}
    steps:
      a:
        value: ${{ input }}
    output: ${{ steps.a.output }}
"};

#[test]
fn set_follows_the_schema_and_overrides_the_file() {
    let project = Project::with_workflow(MIRROR);
    let command = "run flow --input - --set zip=0=7 --set count=7 --set urgent=True \
                   --set tags=[1] --set customer.age=1.5";

    let output = project.pipe(r#"{"zip": "1"}"#, command).exits(0).json();

    let expected = json!({
        "zip": "0=7",
        "count": 7,
        "urgent": true,
        "tags": [1],
        "customer": {"age": 1.5},
    });
    assert_eq!(output, expected);
}

#[test]
fn steps_see_only_declared_input_and_the_record_keeps_all() {
    let project = Project::with_workflow(MIRROR);
    let input = r#"{"zip": "1", "extra": 2}"#;

    let run = project
        .pipe(input, "run flow --input - --json")
        .exits(0)
        .json();

    assert_eq!(run["output"], json!({"zip": "1"}));
    assert_eq!(run["input"]["extra"], 2);
}

#[test]
fn bad_input_is_named_and_nothing_runs() {
    let project = Project::with_workflow(MIRROR);
    let refuse = |options: &str| project.cli(&format!("run flow {options}")).exits(2);
    let refuse_input = |input: &str| project.pipe(input, "run flow --input -").exits(2);
    let refuse_batch = |lines: &str| project.pipe(lines, "run flow --batch -").exits(2);

    refuse("--set cuont=1").prints("did you mean `count`?");
    refuse("--set count=many").prints("/count");
    refuse("--set count").prints("KEY=VALUE");
    refuse("--input absent.json").prints("absent.json");
    refuse_input("{\n\"zip\": }").prints("line 2");
    refuse_input(&"[".repeat(100_000)).prints("deeper than 128");
    refuse_batch("{}\n\n{\"zip\": 5}\nnonsense\n")
        .prints("line 3: ")
        .prints("line 4: ");

    assert!(!project.exists(".stipule"));
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn input_files_are_read_as_people_save_them() {
    let project = Project::with_workflow(MIRROR);
    project.write("in.json", utf16("\u{feff}{\"zip\": \"é\"}\r\n"));
    project.write("IN.YML", "\u{feff}zip: é\r\n");
    project.write(
        "in.jsonl",
        "\u{feff}{\"zip\": \"é\"}\r\n \r\n\u{feff}{\"zip\": \"é\"}",
    );

    let from_json = project.cli("run flow --input in.json").exits(0).json();
    let from_yaml = project.cli("run flow --input IN.YML").exits(0).json();
    let batch = project
        .cli("run flow --batch in.jsonl")
        .exits(0)
        .json_lines();

    assert_eq!(from_json, json!({"zip": "é"}));
    assert_eq!(from_yaml, json!({"zip": "é"}));
    assert_eq!(pluck(&batch, "/output/zip"), ["é", "é"]);
}

#[test]
fn input_of_the_greatest_depth_can_be_read_back() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            value: ${{ input }}
    "});
    let input = "[".repeat(128) + &"]".repeat(128);

    project.pipe(&input, "run flow --input -").exits(0);

    project.cli("runs show").exits(0).prints("succeeded");
}

#[test]
fn a_usage_error_is_printed_as_json_too() {
    let project = Project::empty();

    let document = project.cli("run flow --bogus --json").exits(2).json();

    assert_contains(string(&document["error"]["message"]), "--bogus");
}
