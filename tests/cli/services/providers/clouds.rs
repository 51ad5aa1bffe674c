//! The recipes in `docs/clouds.md`, each run as written against a mock of its service.
//!
//! Only the scheme and host of a recipe's address are replaced. Its key command finds a stand-in on
//! the `PATH`.
#![cfg(unix)]

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use wiremock::{Mock, MockServer, Request, ResponseTemplate, matchers};

use super::{bad_request, error};
use crate::gateways::OK;
use crate::gateways::wire::{SIGNATURE, Turn, Wire};
use crate::support::{Outcome, Project, finish};

const RECIPES: &str = include_str!("../../../../docs/clouds.md");
const VERTEX: &str = "/v1/projects/my-project/locations/global/publishers";
const THREE_AT_ONCE: &str =
    "steps: {a: {skill: echo, for_each: [1, 2, 3], concurrency: 3, with: {text: hi}}}";
/// The first token that it prints has expired.
const TOKEN_PROGRAM: &str = "#!/bin/sh\necho run >> runs\necho access-token-$(grep -c run runs)\n";

#[derive(Clone, Copy, Debug)]
enum Service {
    VertexGemini,
    VertexClaude,
    Bedrock,
    Azure,
}

impl Service {
    const ALL: [Self; 4] = [
        Self::VertexGemini,
        Self::VertexClaude,
        Self::Bedrock,
        Self::Azure,
    ];

    fn recipe(self) -> &'static str {
        let heading = match self {
            Self::VertexGemini => "## Gemini on Vertex AI",
            Self::VertexClaude => "## Claude on Vertex AI",
            Self::Bedrock => "## Claude on Amazon Bedrock",
            Self::Azure => "## Azure OpenAI",
        };
        let section = RECIPES.split_once(heading).unwrap().1;
        section
            .split_once("```yaml\n")
            .unwrap()
            .1
            .split_once("```")
            .unwrap()
            .0
    }

    /// Returns the scheme and host of the recipe's `base_url`.
    fn origin(self) -> &'static str {
        let address = &self.recipe()[self.recipe().find("https://").unwrap()..];
        &address[..address.match_indices('/').nth(2).unwrap().0]
    }

    fn respond(self, request: &Request) -> ResponseTemplate {
        let token = request
            .headers
            .get("authorization")
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        if !token.starts_with("Bearer access-token-") || token == "Bearer access-token-1" {
            return self.expired();
        }

        let body: Value = request.body_json().unwrap_or_default();
        let streams = body["stream"] == true;
        let turn = |provider, streams| {
            // A model calls its tool first, and answers only once its own reasoning has come back.
            let turn = if body.to_string().contains(SIGNATURE) {
                Turn::Says(OK)
            } else {
                Turn::Calls(&[r#"{"id": "a"}"#])
            };
            Wire { provider, streams }.reply(turn)
        };
        let ok = |body| ResponseTemplate::new(200).set_body_json(body);

        match (self, request.url.path().trim_start_matches(VERTEX)) {
            (Self::VertexGemini, "/google/models/gemini-3.8-flash:generateContent") => {
                turn("gemini", false)
            }
            (Self::VertexGemini, "/google/models/gemini-3.8-flash:streamGenerateContent") => {
                turn("gemini", true)
            }
            (Self::VertexGemini, "/google/models/gemini-3.8-flash:countTokens") => {
                ok(json!({"totalTokens": 1}))
            }

            (Self::VertexClaude, _) if !body["anthropic_version"].is_string() => {
                bad_request("anthropic_version: Field required")
            }
            (Self::VertexClaude, "/anthropic/models/count-tokens:rawPredict") => {
                ok(json!({"input_tokens": 8}))
            }
            (Self::VertexClaude, _) if !body["model"].is_null() => {
                bad_request("model: Extra inputs are not permitted")
            }
            (Self::VertexClaude, "/anthropic/models/claude-sonnet-5-5:rawPredict") => {
                turn("anthropic", false)
            }
            (Self::VertexClaude, "/anthropic/models/claude-sonnet-5-5:streamRawPredict") => {
                turn("anthropic", true)
            }

            (Self::Bedrock, "/anthropic/v1/messages") => turn("anthropic", streams),
            (Self::Bedrock, "/anthropic/v1/messages/count_tokens") => {
                ok(json!({"input_tokens": 8}))
            }

            (Self::Azure, "/openai/v1/responses") => turn("openai", streams),
            (Self::Azure, "/openai/v1/models") => ok(
                json!({"data": [{"id": "gpt-4o-2024-11-20", "lifecycle_status": "generally-available"}]}),
            ),
            _ => ResponseTemplate::new(404)
                .set_body_string("<html><title>Error 404 (Not Found)</title></html>"),
        }
    }

    fn expired(self) -> ResponseTemplate {
        match self {
            Self::VertexGemini | Self::VertexClaude => {
                let error = json!({"code": 401, "status": "UNAUTHENTICATED", "message": "Invalid authentication credentials."});
                ResponseTemplate::new(401).set_body_json(json!([{"error": error}]))
            }
            Self::Bedrock => ResponseTemplate::new(403)
                .set_body_json(json!({"Message": "Bearer Token has expired"})),
            Self::Azure => error(
                401,
                json!({"code": "401", "message": "Access token is missing, invalid or expired."}),
            ),
        }
    }
}

struct Cloud {
    project: Project,
    server: MockServer,
}

impl Cloud {
    fn start(service: Service, streams: bool) -> Self {
        let server = block_on(async {
            let server = MockServer::start().await;
            let respond = move |request: &Request| service.respond(request);
            Mock::given(matchers::any())
                .respond_with(respond)
                .mount(&server)
                .await;
            server
        });

        let project = Project::with(THREE_AT_ONCE);
        project.skill("required_capabilities: [lookup]");
        let mut config = service.recipe().replace(service.origin(), &server.uri());
        if streams {
            config += "    stream: true\n";
        }
        config +=
            "capabilities: {lookup: {risk: read_only, command: [cat]}}\npolicy: [{allow: lookup}]";
        project.write("stipule.yaml", config);

        for program in ["bin/gcloud", "bin/az", "bin/python3"] {
            project.write(program, TOKEN_PROGRAM);
            std::fs::set_permissions(
                project.root().join(program),
                PermissionsExt::from_mode(0o755),
            )
            .unwrap();
        }
        Self { project, server }
    }

    fn cli(&self, arguments: &str) -> Outcome {
        let path = format!(
            "{}:{}",
            self.project.root().join("bin").display(),
            std::env::var("PATH").unwrap()
        );
        finish(self.project.command(arguments).env("PATH", path), "")
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

#[test]
fn each_recipe_calls_tools_renews_its_token_once_and_has_a_price() {
    for service in Service::ALL {
        for streams in [false, true] {
            let cloud = Cloud::start(service, streams);

            let run = cloud.cli("run flow --json").exits(0).json();
            assert_eq!(run["usage"]["model_calls"], 6, "{service:?}");
            assert!(run["usage"]["cost_usd"].as_f64().unwrap() > 0.0);
            assert_eq!(cloud.project.read("runs").lines().count(), 2);
        }
    }
}

#[test]
fn doctor_proves_each_recipe_and_finds_a_wrong_address() {
    for service in Service::ALL {
        let cloud = Cloud::start(service, false);
        let finding = if matches!(service, Service::Azure) {
            "takes the key"
        } else {
            "answers, and has"
        };
        cloud.cli("doctor").exits(0).tells(finding);

        cloud.project.write(
            "stipule.yaml",
            cloud.project.read("stipule.yaml").replace("/v1", "/v9"),
        );
        cloud.cli("doctor").exits(1).tells("check `model`");
    }
}

#[test]
#[ignore = "needs Python with the openai, anthropic and google-genai packages"]
fn each_recipe_sends_what_the_makers_own_sdk_sends() {
    let mut lines = String::new();
    for service in Service::ALL {
        for streams in [false, true] {
            let cloud = Cloud::start(service, streams);
            cloud.cli("run flow").exits(0);

            let request = block_on(cloud.server.received_requests())
                .unwrap()
                .pop()
                .unwrap();
            let mut headers = json!({});
            for (name, value) in &request.headers {
                headers[name.as_str()] = value.to_str().unwrap().into();
            }
            let line = json!({
                "service": format!("{service:?}"),
                "streams": streams,
                "url": format!("{}{}", service.origin(), request.url.path()),
                "query": request.url.query().unwrap_or_default(),
                "headers": headers,
                "body": request.body_json::<Value>().unwrap(),
            });
            lines += &format!("{line}\n");
        }
    }

    let project = Project::empty();
    let mut python = project.program("python3");
    python.arg(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/sdk_requests.py"
    ));
    finish(&mut python, &lines)
        .exits(0)
        .tells("8 requests agree");
}
