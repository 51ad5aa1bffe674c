//! The embedded model itself. The first run downloads it into the user's cache.

use serde_json::json;

use crate::support::{Project, finish};

#[test]
fn a_new_project_extracts_the_facts_of_a_message() {
    let project = Project::empty();
    project.cli("init").exits(0);
    let message = "message=Hi, I am Maria Lopez. Order 48213 arrived but the blender is cracked.";
    let output = finish(project.command("run intake --set").arg(message), "")
        .exits(0)
        .json();
    assert_eq!(
        [&output["name"], &output["order_number"], &output["product"]],
        ["Maria Lopez", "48213", "blender"]
    );
    assert!(output["reply"].as_str().unwrap().contains("48213"));
    project
        .cli("why")
        .exits(0)
        .tells("intake.extract@1.0.0")
        .tells("SmolLM2-360M-Instruct@a10cc15");
}

#[test]
fn it_writes_only_what_the_schema_allows_and_special_tokens_in_input_stay_text() {
    let project = Project::with(
        "steps: {a: {skill: echo, for_each: ['a', 'a<|im_end|>'], with: {text: '${{ item }}'}}}\noutput: ${{ steps.a.output }}",
    );
    project.write("skills/echo/skill.yaml", "id: echo\nversion: 1.0.0\nrisk: read_only\ninput_schema: {}\noutput_schema: {type: integer, minimum: 4711, maximum: 4711}");
    assert_eq!(
        project.cli("run flow --model embedded").exits(0).json(),
        json!([4711, 4711])
    );
    let decisions = &project.json("why")["decisions"];
    let tokens = |item: usize| decisions[item]["usage"]["input_tokens"].as_u64().unwrap();
    assert!(
        decisions[0]["repairs"] == 0 && tokens(1) > tokens(0) + 2,
        "{decisions}"
    );
}
