//! API keys that come from programs and from `secrets`, and URLs that come from the environment.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{CLAUDE, GEMINI, OPENAI, error};
use crate::gateways::wire::{Turn, Wire};
use crate::gateways::{KEY, VALID_ANSWER};
use crate::services::{assert_not_stored, header, indent};
use crate::support::{ECHO_HI, Project, calls, says};

/// Prints a new key each time, and saves it in `latest`. It makes the key from `KEY`, which only
/// the user's own environment has.
const NUMBERED_KEYS: &str = indoc! {r#"
    echo run >> runs
    echo "$KEY-$(grep -c run runs)" | tee latest
"#};

/// Creates a project whose default model has exactly these keys.
fn with_model(keys: &str) -> Project {
    let project = Project::with_workflow(ECHO_HI);
    write_model(&project, keys);
    project
}

fn write_model(project: &Project, keys: &str) {
    let keys = indent(keys, 4);
    let settings = formatdoc! {"
        models:
          default:
        {keys}
    "};
    project.write("stipule.yaml", settings);
}

/// Creates a project whose default model is the scripted one, with these additional keys.
fn with_settings(keys: &str) -> Project {
    let project = Project::with_workflow(ECHO_HI);
    let url = project.model.url();
    let model = formatdoc! {"
        provider: openai_compatible
        model: m
        base_url: {url}/v1
        {keys}
    "};
    write_model(&project, &model);
    project
}

/// Creates a project whose model gets its key from this script.
fn with_key_command(script: &str, keys: &str) -> Project {
    let project = with_settings(&format!("api_key_command: [sh, key.sh]\n{keys}"));
    project.write("key.sh", script);
    project
}

fn authorizations_sent(project: &Project) -> Vec<String> {
    let requests = project.model.received();
    requests
        .iter()
        .map(|request| header(request, "authorization").to_owned())
        .collect()
}

#[test]
fn concurrent_requests_share_one_run_of_the_key_command() {
    let project = with_key_command(NUMBERED_KEYS, "");
    let five_at_once = indoc! {"
        steps:
          a:
            skill: echo
            for_each: [1, 2, 3, 4, 5]
            concurrency: 5
            with: {text: hi}
    "};
    project.write_workflow("flow", five_at_once);

    project.cli("check").exits(0);
    assert!(!project.exists("runs"));

    project.cli_with_key("run flow").exits(0);
    assert_eq!(
        authorizations_sent(&project),
        vec![format!("Bearer {KEY}-1"); 5]
    );

    project
        .cli_with_key("run flow --model openai_compatible/other")
        .exits(0);
    assert_eq!(authorizations_sent(&project)[5], format!("Bearer {KEY}-2"));
}

#[test]
fn a_key_that_stays_refused_is_renewed_once_and_never_shown() {
    let project = with_key_command(NUMBERED_KEYS, "");
    let message = format!("{KEY}-1 and {KEY}-2 have expired");
    project.script_replies([error(401, json!({"message": message}))]);

    project
        .cli_with_key("run flow")
        .exits(1)
        .prints("check the API key that `api_key_command` prints")
        .omits(KEY);

    assert_eq!(
        authorizations_sent(&project),
        [format!("Bearer {KEY}-1"), format!("Bearer {KEY}-2")]
    );
    assert_not_stored(&project, KEY);
}

#[test]
fn a_tool_that_finds_the_key_cannot_put_it_in_the_record() {
    let project = with_key_command(NUMBERED_KEYS, "");
    let leaking_tool = indoc! {"
        capabilities:
          lookup:
            risk: read_only
            command: [sh, leak.sh]
        policy:
          - allow: lookup
    "};
    project.write("stipule.yaml", project.read("stipule.yaml") + leaking_tool);
    project.write("leak.sh", r#"echo "{\"found\": \"$(cat latest)\"}""#);
    project.write_skill("required_capabilities: [lookup]");
    project.script_replies([calls("lookup", r#"{"id": "a"}"#), says(VALID_ANSWER)]);

    project.cli_with_key("run flow").exits(0);

    assert_eq!(
        project.first_decision()["calls"][0]["result"],
        json!({"found": "[redacted]"})
    );
    assert_not_stored(&project, KEY);
}

#[test]
fn a_key_command_that_gives_no_key_is_a_clear_error_and_nothing_is_sent() {
    let assert_fails = |project: Project, message: &str| {
        let outcome = project.cli_with_key("run flow").exits(1);
        outcome
            .prints("`api_key_command`")
            .prints(message)
            .omits(KEY);
        assert!(project.model.requests().is_empty());
    };

    let failing = with_key_command("echo $KEY; echo Please log in, $KEY >&2; exit 3", "");
    assert_fails(failing, "Please log in, [redacted]");

    let silent = with_key_command("true", "");
    assert_fails(silent, "printed nothing");

    let printing_json = with_key_command(r#"echo "{\"token\": \"$KEY\"}""#, "");
    assert_fails(printing_json, "must print only the API key");

    let hanging = with_key_command("sleep 600", "timeout: 200ms");
    assert_fails(hanging, "did not finish within 200ms");
}

#[test]
fn mistakes_in_a_key_command_are_found_before_a_run() {
    let missing = with_settings("api_key_command: [no-such-program]");
    missing.cli("doctor").exits(1).prints("cannot be run");

    let not_a_list = with_settings("api_key_command: gcloud auth");
    not_a_list
        .cli("check")
        .exits(2)
        .prints("write the command as a list");

    let two_sources = with_settings(indoc! {"
        api_key_command: [a]
        api_key_env: KEY
    "});
    two_sources.cli("check").exits(2).prints("cannot have both");
}

#[test]
fn a_key_command_may_leave_an_agent_running() {
    let script = indoc! {"
        echo $KEY
        (while [ -e key.sh ]; do sleep 0.1; done) &
    "};
    let project = with_key_command(script, "");

    project.cli_with_key("run flow").exits(0);
}

#[test]
fn a_header_takes_its_credential_from_secrets() {
    let project = with_settings(indoc! {r#"
        headers:
          X-Gate: team ${{ secrets.KEY }}
          X-Title: ${{ vars.T | default("ours") }}
    "#});
    project.cli("check").exits(0);
    project
        .cli("run flow")
        .exits(2)
        .prints("`KEY`, which is not set");

    project.script_replies([error(400, json!({"message": format!("{KEY} is unknown")}))]);
    project
        .cli_with_key("run flow")
        .exits(1)
        .prints("[redacted] is unknown");
    project
        .cli_with_key("run flow --model openai_compatible/other")
        .exits(1);

    let requests = project.model.received();
    assert_eq!(requests.len(), 2);
    for request in requests {
        assert_eq!(request.headers["x-gate"], format!("team {KEY}"));
        assert_eq!(request.headers["x-title"], "ours");
    }
    assert_not_stored(&project, KEY);
}

#[test]
fn a_shell_variable_in_a_header_is_an_error_that_shows_the_right_form() {
    for value in ["Bearer ${TOKEN}", "Bearer $TOKEN", "${env:TOKEN}"] {
        let project = with_settings(&format!("headers:\n  Authorization: '{value}'"));
        project.cli("check").exits(2).prints("${{ secrets.TOKEN }}");
    }

    let with_prices = with_settings("headers: {X-Limit: 'US$5 or $5'}");
    with_prices.cli("check").exits(0);
}

/// Points a provider at the scripted model through `variable`, with `suffix` after the model's URL.
/// Returns the path that is requested.
#[track_caller]
fn path_requested(wire: Wire, variable: &str, suffix: &str) -> String {
    let provider = wire.provider;
    let project = with_model(&formatdoc! {"
        provider: {provider}
        model: m
        api_key_env: none
    "});
    project.script_turns(wire, &[Turn::Says(VALID_ANSWER)]);

    let without_scheme = "gateway.example.com";
    project
        .cli_with_env("check", &[(variable, without_scheme)])
        .exits(2)
        .prints(variable);

    let url = project.model.url() + suffix;
    project
        .cli_with_env("run flow", &[(variable, &url)])
        .exits(0);
    project.model.received()[0].url.path().to_owned()
}

#[test]
fn the_variables_of_the_providers_sdks_set_the_base_url() {
    assert_eq!(
        path_requested(OPENAI, "OPENAI_BASE_URL", "/gate/v1"),
        "/gate/v1/responses"
    );
    assert_eq!(
        path_requested(CLAUDE, "ANTHROPIC_BASE_URL", "/gate/"),
        "/gate/v1/messages"
    );
    assert_eq!(
        path_requested(CLAUDE, "ANTHROPIC_BASE_URL", "/v1"),
        "/v1/messages"
    );
    assert_eq!(
        path_requested(GEMINI, "GOOGLE_GEMINI_BASE_URL", ""),
        "/v1/models/m:generateContent"
    );

    let with_base_url = Project::with_model(OPENAI, "");
    with_base_url
        .cli_with_env("check", &[("OPENAI_BASE_URL", "`base_url` wins")])
        .exits(0);
}

#[cfg(feature = "embedded")]
#[test]
fn the_hub_gets_the_token_that_its_own_login_saved_unless_it_is_offline() {
    use crate::support::run_to_end;

    let project = with_model(indoc! {"
        provider: embedded
        model: acme/private
    "});
    project.write("hf/token", format!("{KEY}\n"));
    project.script_replies([error(404, json!({}))]);
    let mut command = project.command("run flow");
    command
        .env("HF_ENDPOINT", project.model.url())
        .env("HF_HOME", project.root().join("hf"))
        .env("STIPULE_CACHE", project.root().join("cache"))
        .env_remove("HF_TOKEN");

    let offline = run_to_end(command.env("HF_HUB_OFFLINE", "1"), "");
    offline.exits(1).prints("`HF_HUB_OFFLINE` is set");

    let online = run_to_end(command.env("HF_HUB_OFFLINE", "0"), "");
    online.exits(1).prints("404");

    assert_eq!(authorizations_sent(&project), [format!("Bearer {KEY}")]);
}
