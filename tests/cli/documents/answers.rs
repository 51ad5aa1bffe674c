//! A model names a file in its answer or in a call, and stipule fills in the rest.

use serde_json::{Value, json};

use super::ALL_FEATURES;
use super::samples::{pdf, png};
use crate::gateways::wire::{Turn, Wire};
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{Project, TEXT_SCHEMA, assert_contains, assert_lacks, system_prompt};

const BEST_IMAGE: &str =
    "{type: object, required: [best], properties: {best: {type: file, accept: [image/*]}}}";
const NAMES_THE_IMAGE: Turn = Turn::Says(r#"{"best": {"$file": "a.png"}}"#);

fn run(project: &Project) -> Value {
    let files: [(&str, &[u8]); 2] = [("a.png", &png(2, 2)), ("b.pdf", &pdf(&["Invoice"]))];
    project.run_on(&files).exits(0).json()
}

#[test]
fn a_model_answers_with_the_name_of_a_file_in_every_dialect() {
    let substitute = Turn::Says(r#"{"best": {"_file": "a.png"}}"#);
    for (provider, pointer, key, turn) in [
        ("openai", "/text/format/schema", "$file", NAMES_THE_IMAGE),
        (
            "openai_compatible",
            "/response_format/json_schema/schema",
            "$file",
            NAMES_THE_IMAGE,
        ),
        (
            "anthropic",
            "/output_config/format/schema",
            "_file",
            substitute,
        ),
        (
            "gemini",
            "/generationConfig/responseJsonSchema",
            "_file",
            substitute,
        ),
    ] {
        let wire = Wire::whole(provider);
        let project = Project::reading_files(wire, ALL_FEATURES);
        project.write_file_skill(BEST_IMAGE, "");
        project.script_turns(wire, &[turn]);

        let run = run(&project);

        assert_eq!(
            run["output"]["best"], run["input"]["files"][0],
            "{provider}"
        );
        let request = &project.model.requests()[0];
        let schema = request.pointer(pointer).unwrap();
        assert_eq!(schema["properties"]["best"]["required"], json!([key]));
        assert_lacks(&schema.to_string(), "media_type");
    }
}

#[test]
fn an_unknown_file_or_one_of_the_wrong_type_is_repaired_and_not_cached() {
    let unknown = Turn::Says(r#"{"best": {"$file": "c.png"}}"#);
    let disguised = Turn::Says(
        r#"{"best": {"$file": "b.pdf", "name": "b", "media_type": "image/png", "bytes": 1}}"#,
    );
    let project = Project::reading_files(CHAT_COMPLETIONS, ALL_FEATURES);
    project.write_file_skill(BEST_IMAGE, "");
    project.edit(
        "workflows/flow.yaml",
        "skill: echo",
        "skill: echo\n    cache: 1h",
    );
    project.script_turns(CHAT_COMPLETIONS, &[unknown, disguised, NAMES_THE_IMAGE]);

    let run = run(&project);

    assert_eq!(run["output"]["best"]["name"], "a.png");
    let requests = project.model.requests();
    assert_lacks(system_prompt(&requests[0]), "media_type");
    assert_contains(
        &requests[1].to_string(),
        "is not a file that you were given",
    );
    assert_eq!(requests.len(), 3);
}

#[test]
fn a_model_passes_a_file_to_a_tool_by_its_name() {
    let with_key = Turn::Calls(&[r#"{"id": {"$file": "b.pdf"}}"#]);
    let with_substitute = Turn::Calls(&[r#"{"id": {"_file": "b.pdf"}}"#]);
    for (provider, pointer, key, call) in [
        ("openai", "/tools/0/parameters", "$file", with_key),
        (
            "anthropic",
            "/tools/0/input_schema",
            "_file",
            with_substitute,
        ),
        (
            "gemini",
            "/tools/0/functionDeclarations/0/parametersJsonSchema",
            "_file",
            with_substitute,
        ),
    ] {
        let wire = Wire::whole(provider);
        let project = Project::reading_files(wire, "");
        project.write_file_skill(TEXT_SCHEMA, "required_capabilities: [lookup]");
        project.edit("stipule.yaml", "id: {type: string}", "id: {type: file}");
        project.edit("stipule.yaml", "[cat]", "[tee, arguments.json]");
        project.script_turns(wire, &[call, Turn::Says(VALID_ANSWER)]);

        run(&project);

        let request = &project.model.requests()[0];
        let parameters = request.pointer(pointer).unwrap();
        assert_eq!(parameters["properties"]["id"]["required"], json!([key]));
        assert_contains(&project.read("arguments.json"), "b.pdf");
    }
}

#[test]
fn an_outage_stays_one_when_the_fallback_cannot_take_the_file() {
    let project = Project::reading_files(CHAT_COMPLETIONS, "");
    let first = project.model_entry(Wire::whole("openai"), "retries: 0, fallback: [spare]");
    let spare = project.model_entry(CHAT_COMPLETIONS, "");
    project.configure_models(&format!("default: {first}, spare: {spare}"));
    project.script_replies([wiremock::ResponseTemplate::new(503)]);

    let outcome = project.run_on(&[("scan.pdf", &pdf(&[""]))]);

    let run = outcome.exits(1).prints("it is a scan").json();
    assert_eq!(run["error"]["kind"], "provider");
}
