//! The form in which each provider is sent a file.

use serde_json::{Value, json};

use super::samples::{pdf, png, png_of_size};
use super::{ALL_FEATURES, base64, data_url};
use crate::gateways::wire::{Turn, Wire};
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{
    Project, TEXT_SCHEMA, array, assert_contains, assert_lacks, last_message, pluck, run_to_end,
    string,
};

/// The file that the tool `lookup` returns.
fn chart() -> Vec<u8> {
    png(3, 3)
}

/// Returns the second request of a conversation whose input has an image and a PDF, and in which
/// two calls return the same image and another PDF.
fn conversation(wire: Wire, model: &str) -> Value {
    let project = Project::reading_files(wire, &format!("model: {model}, {ALL_FEATURES}"));
    let keys = "required_capabilities: [lookup]\ncontext: {rules: {file: rules.md}}";
    project.write_file_skill(TEXT_SCHEMA, keys);
    project.write("skills/echo/rules.md", "Be brief.");
    let result = json!([
        {"$file": data_url("image/png", &chart()), "name": "chart.png"},
        {"$file": data_url("application/pdf", &pdf(&["Terms"])), "name": "terms"},
    ]);
    project.write("result.json", result.to_string());
    project.edit("stipule.yaml", "[cat]", "[cat, result.json]");
    let calls = Turn::Calls(&[r#"{"id": "a"}"#, r#"{"id": "b"}"#]);
    project.script_turns(wire, &[calls, Turn::Says(VALID_ANSWER)]);

    project
        .run_on(&[("a.png", &png(2, 2)), ("b.pdf", &pdf(&["Invoice"]))])
        .exits(0);

    let request = project.model.requests().remove(1);
    assert_eq!(request.to_string().matches(&base64(&chart())).count(), 1);
    request
}

#[test]
fn chat_completions_has_the_files_of_results_after_the_last_result() {
    let request = conversation(CHAT_COMPLETIONS, "stub");

    let messages = array(&request["messages"]);
    let roles = ["system", "user", "assistant", "tool", "tool", "user"];
    assert_eq!(pluck(messages, "/role"), roles);

    let question = &messages[1]["content"];
    assert_eq!(question[0]["text"], "The file \"a.png\":");
    assert_eq!(
        question[1]["image_url"]["url"],
        data_url("image/png", &png(2, 2))
    );
    let file_data = data_url("application/pdf", &pdf(&["Invoice"]));
    assert_eq!(
        question[3]["file"],
        json!({"filename": "b.pdf", "file_data": file_data})
    );

    assert!(messages[3]["content"].is_string());
    let results = &messages[5]["content"];
    assert_eq!(
        results[1]["image_url"]["url"],
        data_url("image/png", &chart())
    );
    assert_eq!(results[3]["file"]["filename"], "terms.pdf");
}

#[test]
fn responses_has_files_after_the_cached_prefix_and_in_the_output_of_a_call() {
    let request = conversation(Wire::whole("openai"), "gpt-6-luna");

    let items = array(&request["input"]);
    let question = &items[1]["content"];
    assert!(question[0]["prompt_cache_breakpoint"].is_object());
    assert_eq!(question[2]["image_url"], data_url("image/png", &png(2, 2)));
    assert_eq!(
        question[4]["file_data"],
        data_url("application/pdf", &pdf(&["Invoice"]))
    );

    let result = &items[items.len() - 2];
    assert_eq!(result["type"], "function_call_output");
    assert_eq!(
        result["output"][2]["image_url"],
        data_url("image/png", &chart())
    );
}

#[test]
fn anthropic_has_files_after_the_cached_prefix_and_in_a_tool_result() {
    let request = conversation(Wire::whole("anthropic"), "stub");

    let question = array(&request["messages"][0]["content"]);
    let kinds = ["text", "text", "image", "text", "document", "text"];
    assert_eq!(pluck(question, "/type"), kinds);
    assert!(question[0]["cache_control"].is_object());
    assert_eq!(question[4]["source"]["data"], base64(&pdf(&["Invoice"])));

    let result = &request["messages"][2]["content"][0];
    let source = json!({"type": "base64", "media_type": "image/png", "data": base64(&chart())});
    assert_eq!(result["content"][2]["source"], source);
}

#[test]
fn gemini_has_files_in_a_function_response_only_from_version_3() {
    let image = json!({"mimeType": "image/png", "data": base64(&chart())});

    let newer = conversation(Wire::whole("gemini"), "gemini-3.8-flash");
    let older = conversation(Wire::whole("gemini"), "gemini-2.5-flash");

    let question = &newer["contents"][0]["parts"];
    assert_eq!(question[1]["inlineData"]["data"], base64(&png(2, 2)));
    assert_eq!(question[3]["inlineData"]["mimeType"], "application/pdf");
    let response = &newer["contents"][2]["parts"][0]["functionResponse"];
    assert_eq!(response["parts"][0]["inlineData"], image);
    assert_eq!(array(&older["contents"][2]["parts"]).len(), 2);
    assert_eq!(older["contents"][3]["parts"][1]["inlineData"], image);
}

#[test]
#[ignore = "needs Python with the openai, anthropic and google-genai packages"]
fn bodies_with_files_fit_the_types_of_the_official_sdks() {
    let mut lines = String::new();
    for wire in Wire::all() {
        let models = match wire.provider {
            "gemini" => ["gemini-2.5-flash", "gemini-3.8-flash"],
            _ => ["gpt-5.5", "gpt-6-luna"],
        };
        for model in models {
            let body = conversation(wire, model);
            lines += &format!("{}\n", json!({"provider": wire.provider, "body": body}));
        }
    }
    let project = Project::empty();
    let validator = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk_types.py");

    let outcome = run_to_end(project.program("python3").arg(validator), &lines);

    outcome.exits(0).prints("16 bodies fit");
}

#[test]
fn a_large_file_arrives_whole_and_with_its_length() {
    let project = Project::reading_files(CHAT_COMPLETIONS, ALL_FEATURES);
    let image = png_of_size(300_001);

    project.run_on(&[("a.png", &image)]).exits(0);

    let received = &project.model.received()[0];
    assert_eq!(
        received.headers["content-length"],
        received.body.len().to_string()
    );
    let request = &project.model.requests()[0];
    let url = &last_message(request)["content"][1]["image_url"]["url"];
    assert_eq!(*url, data_url("image/png", &image));
}

#[test]
fn a_text_file_and_a_pdf_go_as_text_to_a_model_without_the_feature_pdf() {
    let project = Project::reading_files(CHAT_COMPLETIONS, "");

    project
        .run_on(&[
            ("a.csv", b"\xEF\xBB\xBFid,sum"),
            ("b.pdf", &pdf(&["One", "Two"])),
        ])
        .exits(0);

    let request = &project.model.requests()[0];
    let question = string(&last_message(request)["content"]);
    assert_contains(question, "<file name=\"a.csv\">\nid,sum\n</file>");
    assert_contains(question, "<file name=\"b.pdf\">\nOne\n\nTwo\n</file>");
}

#[test]
#[cfg(unix)]
fn a_command_is_given_the_path_of_a_copy_that_is_then_deleted() {
    let project = Project::reading_files(CHAT_COMPLETIONS, "");
    project.configure_models(
        "default: {provider: command, unconfined: true, command: [sh, agent.sh], \
         features: [vision]}",
    );
    let script = r#"
        cat > prompt.txt
        sed -n 's/.*"path":"\(.*\)"}/\1/p' prompt.txt > path.txt
        cp "$(cat path.txt)" seen.png
        echo '{"text": "ok"}'"#;
    project.write("agent.sh", script);

    project
        .run_on(&[("photo", &png(2, 2)), ("b.pdf", &pdf(&["Invoice 7"]))])
        .exits(0);

    assert_eq!(
        std::fs::read(project.root().join("seen.png")).unwrap(),
        png(2, 2)
    );
    let path = project.read("path.txt");
    assert!(
        path.trim().ends_with(".png") && !project.exists(path.trim()),
        "{path}"
    );
    let prompt = project.read("prompt.txt");
    assert_contains(&prompt, "Invoice 7");
    assert_lacks(&prompt, &base64(&png(2, 2)));
}
