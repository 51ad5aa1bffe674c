//! A secret that is echoed in part or in another encoding is neither shown nor stored.

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{Outcome, Project, Server, says};

const TOKEN: &str = "madeUpToken0123456";

#[track_caller]
fn assert_hidden(project: &Project, outcome: Outcome, echo: &str) {
    let outcome = outcome.tells("[redacted]");
    assert!(
        !outcome.out.contains(echo) && !outcome.err.contains(echo),
        "{}{}",
        outcome.out,
        outcome.err
    );

    for entry in project.root().join(".stipule").read_dir().unwrap() {
        let stored = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains(echo));
    }
}

#[test]
fn a_capability_gives_back_no_part_of_a_secret() {
    let service = Server::start(|_| ResponseTemplate::new(404));
    let hook = format!("{}/services/T0/{TOKEN}", service.url());

    for (secret, echo) in [
        (hook.as_str(), TOKEN),
        ("Bearer madeUpToken0123456", TOKEN),
        ("postgres://ann:sword%2Ffish@db/shop", "sword\\/fish"),
        ("sword<fish>", "sword&lt;fish&gt;"),
        ("swordfish", "YW5uOnN3b3JkZmlzaA"),
    ] {
        let mut project = Project::with("steps: {a: {call: hook}}");
        let headers = "{X-Secret: '${{ secrets.SECRET }}'}";
        project.configure(&format!(
            "policy: [{{allow: hook}}]\ncapabilities: {{hook: {{risk: read_only, http: {{url: '{}', headers: {headers}}}}}}}",
            service.url()
        ));
        project.environment.push(("SECRET", secret.to_owned()));
        service.answer(move |_| {
            ResponseTemplate::new(404).set_body_string(format!("No services for {echo}"))
        });

        assert_hidden(
            &project,
            project.cli("run flow").exits(1).tells("No services for"),
            echo,
        );
    }
}

#[test]
fn a_model_gives_back_neither_its_own_credentials_nor_a_capabilitys() {
    for (login, headers, echo) in [
        (
            "",
            "{Authorization: 'Bearer ${{ vars.GATEWAY }}'}",
            "madeUpGatewayKey",
        ),
        ("ann:swordfish@", "{}", "YW5uOnN3b3JkZmlzaA"),
        ("", "{}", TOKEN),
    ] {
        let mut project = Project::with(
            "steps: {a: {skill: echo, with: {text: hi}}}\noutput: ${{ steps.a.output }}",
        );
        let url = project.model.url().replace("://", &format!("://{login}"));
        let config = format!(
            "models: {{default: {{provider: openai_compatible, model: m, base_url: '{url}', headers: {headers}}}}}
capabilities: {{tool: {{risk: read_only, command: [tool], env: {{A: '${{{{ secrets.TOKEN }}}}'}}}}}}"
        );
        project.write("stipule.yaml", config);
        project
            .environment
            .push(("GATEWAY", "madeUpGatewayKey".to_owned()));
        project.environment.push(("TOKEN", TOKEN.to_owned()));

        project
            .model
            .answer(move |_| says(&json!({"text": echo}).to_string()));
        assert_hidden(&project, project.cli("run flow").exits(0), echo);

        project.model.answer(move |_| {
            ResponseTemplate::new(401).set_body_json(json!({"error": {"message": echo}}))
        });
        assert_hidden(&project, project.cli("run flow").exits(1), echo);
    }
}

#[test]
fn a_model_may_use_a_word_that_is_also_a_secret_which_it_never_saw() {
    let mut project = Project::with(
        "steps: {a: {skill: echo, with: {text: admin}}}\noutput: ${{ steps.a.output }}",
    );
    project.configure("capabilities: {tool: {risk: read_only, command: [tool], env: {A: '${{ secrets.LOGIN }}'}}}");
    project.environment.push(("LOGIN", "admin".to_owned()));

    assert_eq!(
        project.cli("run flow").exits(0).json(),
        json!({"text": "admin"})
    );
}
