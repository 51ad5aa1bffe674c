//! Setting a project up: `init --provider`, `.env` and `doctor --live`.

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::header;
use crate::support::{
    CONSTANT, ECHO_HI, Project, array, assert_contains, calls, last_message, pluck, says, string,
};

#[test]
fn init_writes_a_model_for_each_provider_and_names_its_key() {
    let assert_init = |provider: &str, next_step: &str| {
        let project = Project::empty();

        project
            .cli(&format!("init --provider {provider}"))
            .exits(0)
            .prints(next_step);

        assert_eq!(
            project.json("check")["diagnostics"],
            json!([]),
            "{provider}"
        );
        assert_eq!(project.read(".gitignore"), ".env\n");
    };

    assert_init("openai", "OPENAI_API_KEY");
    assert_init("Anthropic", "ANTHROPIC_API_KEY");
    assert_init("gemini", "GEMINI_API_KEY");
    assert_init("ollama", "ollama pull");
    assert_init("openrouter", "OPENROUTER_API_KEY");
}

#[test]
fn init_keeps_what_git_ignores_already() {
    let gitignore_after_init = |before: &str| {
        let project = Project::empty();
        project.write(".gitignore", before);
        project.cli("init").exits(0);
        project.read(".gitignore")
    };

    assert_eq!(gitignore_after_init("dist"), "dist\n.env\n");
    assert_eq!(gitignore_after_init("/.env\r\n"), "/.env\r\n");
}

#[test]
fn the_env_file_of_the_project_is_read_and_the_real_environment_wins() {
    let project = Project::with_workflow(ECHO_HI);
    project.edit("stipule.yaml", "retries: 0", "api_key_env: MODEL_KEY");
    project.write(".env", "\u{feff}MODEL_KEY=from-the-$file\r\n");

    project.cli("-C workflows run flow").exits(0);
    project
        .cli_with_env("run flow", &[("MODEL_KEY", "from-the-shell")])
        .exits(0);

    let requests = project.model.received();
    let keys: Vec<_> = requests
        .iter()
        .map(|request| header(request, "authorization"))
        .collect();
    assert_eq!(keys, ["Bearer from-the-$file", "Bearer from-the-shell"]);

    // A malformed line may be a key, so it is not shown.
    project.write(".env", "A=1\nsk-made-up");
    project
        .cli("run flow")
        .exits(2)
        .prints("`.env`, line 2")
        .omits("sk-made-up");
}

/// Creates a project for `doctor`, whose model lists itself and gives valid structured output.
///
/// If the model is offered tools, it replies as `with_tools` says. That gets the result of the
/// tool, once there is one.
fn project_for_doctor(with_tools: fn(Option<&str>) -> ResponseTemplate) -> Project {
    let project = Project::with_workflow(CONSTANT);
    project.edit(
        "stipule.yaml",
        "retries: 0",
        "price: {input: 10, output: 100}",
    );
    project.model.answer(move |request| {
        if request["messages"].is_null() {
            return ResponseTemplate::new(200).set_body_json(json!({"data": [{"id": "stub"}]}));
        }
        if request["tools"].is_null() {
            return says(r#"{"count": 3, "colour": "green", "things": ["lamps"]}"#);
        }

        let message = last_message(request);
        if message["role"] == "tool" {
            with_tools(Some(string(&message["content"])))
        } else {
            with_tools(None)
        }
    });
    project
}

fn look_up_parcel() -> ResponseTemplate {
    calls("parcel_lookup", r#"{"parcel": "P-7"}"#)
}

/// Returns the checks of the default model in a report of `doctor`.
fn model_checks(report: &Value) -> Vec<Value> {
    let mut checks = array(&report["checks"]).to_vec();
    checks.retain(|check| check["name"] == "default");
    checks
}

#[test]
fn doctor_live_tests_structured_output_and_tools_and_says_what_it_cost() {
    let project = project_for_doctor(|tool_result| match tool_result {
        None => look_up_parcel(),
        Some(result) => says(result),
    });

    let checks = model_checks(&project.json("doctor"));
    assert_eq!(pluck(&checks, "/kind"), ["model"]);
    assert_eq!(checks[0]["ok"], true);
    assert_eq!(project.model.count("messages"), 0);

    let report = project.json("doctor --live");
    let checks = model_checks(&report);
    assert_eq!(
        pluck(&checks, "/kind"),
        ["model", "structured_output", "tools"]
    );
    assert_eq!(pluck(&checks, "/ok"), [true; 3]);
    assert_eq!(report["usage"]["model_calls"], 3);

    project.cli("doctor --live").exits(0).prints("$0.0060");
}

#[test]
fn doctor_live_catches_a_model_that_only_pretends() {
    let ignores_the_tool = project_for_doctor(|_| says(r#"{"shelf": 1}"#));
    ignores_the_tool
        .cli("doctor --live")
        .exits(1)
        .prints("without calling the tool");

    let ignores_the_result = project_for_doctor(|tool_result| match tool_result {
        None => look_up_parcel(),
        Some(_) => says(r#"{"shelf": 1}"#),
    });
    ignores_the_result
        .cli("doctor --live")
        .exits(1)
        .prints("instead of the tool's result");

    let ignores_the_schema = ignores_the_tool;
    ignores_the_schema
        .model
        .answer(|_| says("Three green lamps."));
    let report = ignores_the_schema
        .cli("doctor --live --json")
        .exits(1)
        .json();
    let checks = model_checks(&report);
    let check = checks
        .iter()
        .find(|check| check["kind"] == "structured_output");
    assert_eq!(check.unwrap()["ok"], false);
}

#[test]
fn doctor_does_not_mistake_text_after_a_semicolon_for_the_fix() {
    let project = Project::with_workflow(CONSTANT);
    project.model.answer(|_| {
        let body = json!({"error": {"message": "Key revoked; ask your admin"}});
        ResponseTemplate::new(401).set_body_json(body)
    });

    project.configure(indoc! {"
        capabilities:
          notes: {risk: read_only, files: {root: 'absent; gone', action: read}}
    "});

    let report = project.cli("doctor --json").exits(1).json();

    let model = &model_checks(&report)[0];
    assert_contains(string(&model["message"]), "Key revoked; ask your admin");
    assert!(string(&model["fix"]).starts_with("no API key was sent"));

    let checks = array(&report["checks"]);
    let notes = checks
        .iter()
        .find(|check| check["name"] == "notes")
        .unwrap();
    assert_contains(string(&notes["message"]), "gone`; create it");
    assert_eq!(
        notes["fix"],
        "check `notes` under `capabilities` in `stipule.yaml`"
    );
}

#[test]
fn doctor_blames_a_yaml_error_on_the_file_and_not_on_the_store() {
    let project = Project::with_workflow(CONSTANT);
    project.write("stipule.yaml", "store: {postgres: [\n");

    let report = project.cli("doctor --json").exits(1).json();

    let files = &report["checks"][0];
    assert!(
        string(&files["message"]).starts_with("stipule.yaml:"),
        "{files}"
    );
    assert_eq!(files["fix"], "run `stipule check` to see every error");
    assert_eq!(report["checks"][1]["fix"], "fix `stipule.yaml` first");
}
