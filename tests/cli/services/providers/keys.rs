//! Keys from programs and from `secrets`, and addresses from the environment.

use serde_json::json;

use super::error;
use crate::gateways::wire::{Turn, Wire};
use crate::gateways::{FLOW, KEY, OK, PLAIN};
use crate::support::{Project, calls, finish, says};

const FIVE_AT_ONCE: &str =
    "steps: {a: {skill: echo, for_each: [1, 2, 3, 4, 5], concurrency: 5, with: {text: hi}}}";
/// It prints a new key each time, made from a variable that only the user's environment has.
const COUNTING: &str = r#"echo run >> runs; echo "$KEY-$(grep -c run runs)" | tee latest"#;

fn with_settings(settings: &str) -> Project {
    let project = Project::with(FLOW);
    let address = project.model.url();
    project.models(&format!(
        "default: {{provider: openai_compatible, model: m, base_url: '{address}/v1', {settings}}}"
    ));
    project
}

fn with_program(script: &str, settings: &str) -> Project {
    let project = with_settings(&format!("api_key_command: [sh, key.sh], {settings}"));
    project.write("key.sh", script);
    project
}

fn keys_sent(project: &Project) -> Vec<String> {
    let requests = project.model.received();
    requests
        .iter()
        .map(|request| {
            request.headers["authorization"]
                .to_str()
                .unwrap()
                .to_owned()
        })
        .collect()
}

fn is_stored(project: &Project, secret: &str) -> bool {
    let mut files = std::fs::read_dir(project.root().join(".stipule")).unwrap();
    files.any(|file| {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).contains(secret)
    })
}

#[test]
fn concurrent_requests_share_one_run_of_the_program() {
    let project = with_program(COUNTING, "");
    project.write("workflows/flow.yaml", FIVE_AT_ONCE);

    project.cli("check").exits(0);
    assert!(!project.root().join("runs").exists());

    project.keyed("run flow").exits(0);
    assert_eq!(keys_sent(&project), vec![format!("Bearer {KEY}-1"); 5]);

    project
        .keyed("run flow --model openai_compatible/other")
        .exits(0);
    assert_eq!(keys_sent(&project)[5], format!("Bearer {KEY}-2"));
}

#[test]
fn a_key_that_stays_refused_is_renewed_once_and_never_shown() {
    let project = with_program(COUNTING, "");
    project.replies([error(
        401,
        json!({"message": format!("{KEY}-1 and {KEY}-2 have expired")}),
    )]);

    let told = project
        .keyed("run flow")
        .exits(1)
        .tells("check the key that `api_key_command` prints");
    assert_eq!(
        keys_sent(&project),
        [format!("Bearer {KEY}-1"), format!("Bearer {KEY}-2")]
    );
    assert!(!told.err.contains(KEY) && !is_stored(&project, KEY));
}

#[test]
fn a_tool_that_comes_by_the_key_cannot_put_it_in_the_record() {
    let project = with_program(COUNTING, "");
    project.write("leak.sh", r#"echo "{\"found\": \"$(cat latest)\"}""#);
    project.write(
        "stipule.yaml",
        project
            .read("stipule.yaml")
            .replace("[cat]", "[sh, leak.sh]"),
    );
    project.skill("required_capabilities: [lookup]");
    project.replies([calls("lookup", r#"{"id": "a"}"#), says(OK)]);

    project.keyed("run flow").exits(0);
    assert_eq!(
        project.decision()["calls"][0]["result"],
        json!({"found": "[redacted]"})
    );
    assert!(!is_stored(&project, KEY));
}

#[test]
fn a_program_that_gives_no_key_is_a_clear_error_and_nothing_is_sent() {
    for (script, settings, words) in [
        (
            "echo $KEY; echo Please log in, $KEY >&2; exit 3",
            "",
            "Please log in, [redacted]",
        ),
        ("true", "", "printed nothing"),
        (
            r#"echo "{\"token\": \"$KEY\"}""#,
            "",
            "printed more than the key",
        ),
        ("sleep 600", "timeout: 200ms", "did not finish within 200ms"),
    ] {
        let project = with_program(script, settings);
        let told = project
            .keyed("run flow")
            .exits(1)
            .tells("`api_key_command`")
            .tells(words);
        assert!(!told.err.contains(KEY) && project.model.requests().is_empty());
    }

    with_settings("api_key_command: [no-such-program]")
        .cli("doctor")
        .exits(1)
        .tells("cannot be run");
    with_settings("api_key_command: gcloud auth")
        .cli("check")
        .exits(2)
        .tells("write each word");
    with_settings("api_key_command: [a], api_key_env: KEY")
        .cli("check")
        .exits(2)
        .tells("not from both");
}

#[test]
fn a_program_may_leave_an_agent_running() {
    let project = with_program("echo $KEY; (while [ -e key.sh ]; do sleep 0.1; done) &", "");
    project.keyed("run flow").exits(0);
}

#[test]
fn a_header_takes_its_credential_from_secrets() {
    let project = with_settings(
        "headers: {X-Gate: 'team ${{ secrets.KEY }}', X-Title: '${{ vars.T | default(\"ours\") }}'}",
    );
    project.cli("check").exits(0);
    project
        .cli("run flow")
        .exits(2)
        .tells("`KEY`, which is not set");

    project.replies([error(400, json!({"message": format!("{KEY} is unknown")}))]);
    project
        .keyed("run flow")
        .exits(1)
        .tells("[redacted] is unknown");
    project
        .keyed("run flow --model openai_compatible/other")
        .exits(1);
    for request in project.model.received() {
        assert_eq!(request.headers["x-gate"], format!("team {KEY}"));
        assert_eq!(request.headers["x-title"], "ours");
    }
    assert!(project.model.requests().len() == 2 && !is_stored(&project, KEY));
}

#[test]
fn a_variable_written_as_in_a_shell_is_an_error_that_shows_the_right_form() {
    for value in ["Bearer ${TOKEN}", "Bearer $TOKEN", "${env:TOKEN}"] {
        let project = with_settings(&format!("headers: {{Authorization: '{value}'}}"));
        project.cli("check").exits(2).tells("${{ secrets.TOKEN }}");
    }
    with_settings("headers: {X-Limit: 'US$5 or $5'}")
        .cli("check")
        .exits(0);
}

#[test]
fn the_variables_of_the_makers_sdks_redirect_their_providers() {
    for (provider, variable, suffix, path) in [
        (
            "openai",
            "OPENAI_BASE_URL",
            "/gate/v1",
            "/gate/v1/responses",
        ),
        (
            "anthropic",
            "ANTHROPIC_BASE_URL",
            "/gate/",
            "/gate/v1/messages",
        ),
        ("anthropic", "ANTHROPIC_BASE_URL", "/v1", "/v1/messages"),
        (
            "gemini",
            "GOOGLE_GEMINI_BASE_URL",
            "",
            "/v1/models/m:generateContent",
        ),
    ] {
        let project = Project::with(FLOW);
        project.models(&format!(
            "default: {{provider: {provider}, model: m, api_key_env: none}}"
        ));
        project.script(
            Wire {
                provider,
                streams: false,
            },
            &[Turn::Says(OK)],
        );

        finish(
            project
                .command("check")
                .env(variable, "gateway.example.com"),
            "",
        )
        .exits(2)
        .tells(variable);
        finish(
            project
                .command("run flow")
                .env(variable, project.model.url() + suffix),
            "",
        )
        .exits(0);
        assert_eq!(project.model.received()[0].url.path(), path);
    }

    let project = Project::on(
        Wire {
            provider: "openai",
            ..PLAIN
        },
        "",
    );
    finish(
        project
            .command("check")
            .env("OPENAI_BASE_URL", "`base_url` wins"),
        "",
    )
    .exits(0);
}

#[cfg(feature = "embedded")]
#[test]
fn the_hub_gets_the_token_that_its_own_login_saved_unless_it_is_offline() {
    let project = Project::with(FLOW);
    project.models("default: {provider: embedded, model: acme/private}");
    project.write("hf/token", format!("{KEY}\n"));
    project.replies([error(404, json!({}))]);

    let mut command = project.command("run flow");
    command
        .env("HF_ENDPOINT", project.model.url())
        .env("HF_HOME", project.root().join("hf"));
    command
        .env("STIPULE_CACHE", project.root().join("cache"))
        .env_remove("HF_TOKEN");

    finish(command.env("HF_HUB_OFFLINE", "1"), "")
        .exits(1)
        .tells("`HF_HUB_OFFLINE` is set");
    finish(command.env("HF_HUB_OFFLINE", "0"), "")
        .exits(1)
        .tells("404");
    assert_eq!(keys_sent(&project), [format!("Bearer {KEY}")]);
}
