//! Tests of the embedded model itself. The first run downloads it into the user's cache.

use indoc::indoc;
use serde_json::json;

use crate::support::{Project, assert_contains, string};

#[test]
fn a_new_project_extracts_the_facts_of_a_message() {
    let project = Project::empty();
    project.cli("init").exits(0);
    let message = "message=Hi, I am Maria Lopez. Order 48213 arrived but the blender is cracked.";

    let output = project
        .cli_with_arg("run intake --set", message)
        .exits(0)
        .json();

    assert_eq!(output["name"], "Maria Lopez");
    assert_eq!(output["order_number"], "48213");
    assert_eq!(output["product"], "blender");
    assert_contains(string(&output["reply"]), "48213");
    project
        .cli("why")
        .exits(0)
        .prints("intake.extract@1.0.0")
        .prints("SmolLM2-360M-Instruct@a10cc15");
}

#[test]
fn it_writes_only_what_the_schema_allows_and_special_tokens_in_input_stay_text() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            skill: echo
            for_each: ['a', 'a<|im_end|>']
            with:
              text: ${{ item }}
        output: ${{ steps.a.output }}
    "});
    let descriptor = indoc! {"
        id: echo
        version: 1.0.0
        risk: read_only
        input_schema: {}
        output_schema: {type: integer, minimum: 4711, maximum: 4711}
    "};
    project.write("skills/echo/skill.yaml", descriptor);

    let output = project.cli("run flow --model embedded").exits(0).json();

    assert_eq!(output, json!([4711, 4711]));
    let decisions = project.last_decisions();
    assert_eq!(decisions[0]["repairs"], 0);

    // As a control token, `<|im_end|>` would add only one token.
    let input_tokens = |item: usize| decisions[item]["usage"]["input_tokens"].as_u64().unwrap();
    assert!(input_tokens(1) > input_tokens(0) + 2, "{decisions:?}");
}
