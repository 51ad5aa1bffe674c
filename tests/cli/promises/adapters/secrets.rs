//! A secret that is echoed in part or in another encoding is neither shown nor stored.

use indoc::{formatdoc, indoc};
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{Outcome, Project, RETURN_HI, ScriptedServer, outputs_text};

const TOKEN: &str = "madeUpToken0123456";
/// `ann:swordfish` in base 64, as basic authentication sends it.
const ENCODED_LOGIN: &str = "YW5uOnN3b3JkZmlzaA";

/// The settings of a capability that is never called, and has the secret `TOKEN`.
const CAPABILITY_WITH_TOKEN: &str = indoc! {"
    capabilities:
      tool:
        risk: read_only
        command: [tool]
        env:
          A: ${{ secrets.TOKEN }}
"};

/// Asserts that `leaked` is redacted in the output of a command, and is in no file of the store.
#[track_caller]
fn assert_redacted(project: &Project, outcome: Outcome, leaked: &str) {
    outcome.prints("[redacted]").omits(leaked);

    for entry in project.root().join(".stipule").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let bytes = std::fs::read(&path).unwrap_or_default();
        assert!(
            !String::from_utf8_lossy(&bytes).contains(leaked),
            "{path:?}"
        );
    }
}

/// Calls a service with `secret` in a header. The service quotes `leaked` in its error.
#[track_caller]
fn assert_service_cannot_leak(service: &ScriptedServer, secret: &str, leaked: &'static str) {
    let project = Project::with_workflow(indoc! {"
        steps:
          a: {call: hook}
    "});
    let url = service.url();
    let reference = "${{ secrets.SECRET }}";
    project.configure(&formatdoc! {"
        policy:
          - allow: hook
        capabilities:
          hook:
            risk: read_only
            http:
              url: {url}
              headers:
                X-Secret: {reference}
    "});
    let message = format!("No services for {leaked}");
    service.answer(move |_| ResponseTemplate::new(404).set_body_string(&message));

    let outcome = project.cli_with_env("run flow", &[("SECRET", secret)]);

    assert_redacted(&project, outcome.exits(1).prints("No services for"), leaked);
}

#[test]
fn a_capability_gives_back_no_part_of_a_secret() {
    let service = ScriptedServer::start(|_| ResponseTemplate::new(404));
    let webhook = format!("{}/services/T0/{TOKEN}", service.url());
    let database = "postgres://ann:sword%2Ffish@db/shop";

    assert_service_cannot_leak(&service, &webhook, TOKEN);
    assert_service_cannot_leak(&service, &format!("Bearer {TOKEN}"), TOKEN);
    assert_service_cannot_leak(&service, database, r"sword\/fish");
    assert_service_cannot_leak(&service, "sword<fish>", "sword&lt;fish&gt;");
    assert_service_cannot_leak(&service, "swordfish", ENCODED_LOGIN);
}

/// A credential that a model gives back.
struct ModelLeak {
    /// What comes before the host in the model's URL.
    login: &'static str,
    /// The model's `headers`.
    headers: &'static str,
    /// What the model gives back.
    leaked: &'static str,
}

/// Asserts that a model can leak the credential neither in its output nor in an error.
#[track_caller]
fn assert_model_cannot_leak(
    ModelLeak {
        login,
        headers,
        leaked,
    }: ModelLeak,
) {
    let project = Project::with_workflow(RETURN_HI);
    let url = project.model.url().replace("://", &format!("://{login}"));
    let settings = formatdoc! {"
        models:
          default:
            provider: openai_compatible
            model: m
            base_url: {url}
            headers: {headers}
        {CAPABILITY_WITH_TOKEN}
    "};
    project.write("stipule.yaml", settings);
    let variables = [("GATEWAY", "madeUpGatewayKey"), ("TOKEN", TOKEN)];
    let run = || project.cli_with_env("run flow", &variables);

    project.model.answer(move |_| outputs_text(leaked));
    assert_redacted(&project, run().exits(0), leaked);

    let error = json!({"error": {"message": leaked}});
    project
        .model
        .answer(move |_| ResponseTemplate::new(401).set_body_json(&error));
    assert_redacted(&project, run().exits(1), leaked);
}

#[test]
fn a_model_gives_back_neither_its_own_credentials_nor_those_of_a_capability() {
    assert_model_cannot_leak(ModelLeak {
        login: "",
        headers: "{Authorization: 'Bearer ${{ vars.GATEWAY }}'}",
        leaked: "madeUpGatewayKey",
    });
    assert_model_cannot_leak(ModelLeak {
        login: "ann:swordfish@",
        headers: "{}",
        leaked: ENCODED_LOGIN,
    });
    assert_model_cannot_leak(ModelLeak {
        login: "",
        headers: "{}",
        leaked: TOKEN,
    });
}

#[test]
fn a_model_may_use_a_word_that_is_also_a_secret_which_it_never_saw() {
    let project = Project::with_workflow(&RETURN_HI.replace("text: hi", "text: admin"));
    project.configure(&CAPABILITY_WITH_TOKEN.replace("TOKEN", "LOGIN"));

    let output = project
        .cli_with_env("run flow", &[("LOGIN", "admin")])
        .exits(0)
        .json();

    assert_eq!(output, json!({"text": "admin"}));
}
