//! Setting a project up: `init --provider`, `.env` and `doctor --live`.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, calls, finish, says};

#[test]
fn init_writes_a_model_for_each_provider_and_names_its_key() {
    for (provider, needs) in [
        ("openai", "OPENAI_API_KEY"),
        ("Anthropic", "ANTHROPIC_API_KEY"),
        ("gemini", "GEMINI_API_KEY"),
        ("ollama", "ollama pull"),
        ("openrouter", "OPENROUTER_API_KEY"),
    ] {
        let project = Project::empty();
        project
            .cli(&format!("init --provider {provider}"))
            .exits(0)
            .tells(needs);
        assert_eq!(
            project.json("check")["diagnostics"],
            json!([]),
            "{provider}"
        );
        assert_eq!(project.read(".gitignore"), ".env\n");
    }
}

#[test]
fn init_keeps_what_git_ignores_already() {
    for (before, after) in [("dist", "dist\n.env\n"), ("/.env\r\n", "/.env\r\n")] {
        let project = Project::empty();
        project.write(".gitignore", before);
        project.cli("init").exits(0);
        assert_eq!(project.read(".gitignore"), after);
    }
}

#[test]
fn the_env_file_of_the_project_is_read_and_the_real_environment_wins() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: hi}}}");
    project.write(
        "stipule.yaml",
        project
            .read("stipule.yaml")
            .replace("retries: 0", "api_key_env: MODEL_KEY"),
    );
    project.write(".env", "\u{feff}MODEL_KEY=from-the-$file\r\n");

    project.cli("-C workflows run flow").exits(0);
    finish(
        project
            .command("run flow")
            .env("MODEL_KEY", "from-the-shell"),
        "",
    )
    .exits(0);
    let keys = Vec::from_iter(
        project
            .model
            .received()
            .into_iter()
            .map(|request| request.headers["authorization"].clone()),
    );
    assert_eq!(keys, ["Bearer from-the-$file", "Bearer from-the-shell"]);

    project.write(".env", "A=1\nsk-made-up");
    assert!(
        !project
            .cli("run flow")
            .exits(2)
            .tells("`.env`, line 2")
            .err
            .contains("sk-made-up")
    );
}

/// A model that lists itself, and otherwise answers as `with_tools` says if it is offered any.
fn examined_model(with_tools: fn(Option<&str>) -> ResponseTemplate) -> Project {
    let project = Project::with("steps: {a: {value: 1}}");
    let price = "price: {input: 10, output: 100}";
    project.write(
        "stipule.yaml",
        project.read("stipule.yaml").replace("retries: 0", price),
    );
    project.model.answer(move |request| {
        match request["messages"].as_array().and_then(|all| all.last()) {
            None => ResponseTemplate::new(200).set_body_json(json!({"data": [{"id": "stub"}]})),
            Some(_) if request["tools"].is_null() => {
                says(r#"{"count": 3, "colour": "green", "things": ["lamps"]}"#)
            }
            Some(last) if last["role"] == "tool" => with_tools(last["content"].as_str()),
            Some(_) => with_tools(None),
        }
    });
    project
}

fn verdicts(checkup: &Value) -> Vec<(&str, bool)> {
    let checks = checkup["checks"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|check| check["name"] == "default");
    checks
        .map(|check| (check["kind"].as_str().unwrap(), check["ok"] == true))
        .collect()
}

#[test]
fn a_live_checkup_proves_structured_output_and_tools_and_says_what_it_cost() {
    let project = examined_model(|result| {
        result.map_or(calls("parcel_lookup", r#"{"parcel": "P-7"}"#), says)
    });
    assert_eq!(verdicts(&project.json("doctor")), [("model", true)]);
    assert_eq!(project.model.count("messages"), 0);

    let checkup = project.json("doctor --live");
    assert_eq!(
        verdicts(&checkup),
        [
            ("model", true),
            ("structured_output", true),
            ("tools", true)
        ]
    );
    assert_eq!(checkup["usage"]["model_calls"], 3);
    project.cli("doctor --live").exits(0).tells("$0.0060");
}

#[test]
fn a_live_checkup_catches_a_model_that_only_pretends() {
    let ignores_the_tool = examined_model(|_| says(r#"{"shelf": 1}"#));
    ignores_the_tool
        .cli("doctor --live")
        .exits(1)
        .tells("without calling the tool");

    let ignores_the_result = examined_model(|result| {
        result.map_or(calls("parcel_lookup", r#"{"parcel": "P-7"}"#), |_| {
            says(r#"{"shelf": 1}"#)
        })
    });
    ignores_the_result
        .cli("doctor --live")
        .exits(1)
        .tells("not with its result");

    ignores_the_tool
        .model
        .answer(|_| says("Three green lamps."));
    assert!(
        verdicts(&ignores_the_tool.cli("doctor --live --json").exits(1).json())
            .contains(&("structured_output", false))
    );
}
