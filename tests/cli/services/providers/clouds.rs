//! The recipes in `docs/reference/clouds.md`, each run as written against a mock of its service.
//!
//! Only the scheme and host of a recipe's URL are replaced. Its key command finds a stand-in on the
//! `PATH`.
#![cfg(unix)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use indoc::indoc;
use serde_json::{Value, json};
use wiremock::{MockServer, Request, ResponseTemplate};

use super::{CLAUDE, GEMINI, OPENAI, bad_request, error, ok, streaming};
use crate::gateways::VALID_ANSWER;
use crate::gateways::wire::{SIGNATURE, Turn, Wire};
use crate::services::{block_on, header, start_mock};
use crate::support::{Outcome, Project, mentions, run_to_end};

const RECIPES: &str = include_str!("../../../../docs/reference/clouds.md");
const VERTEX_PREFIX: &str = "/v1/projects/my-project/locations/global/publishers";

const THREE_AT_ONCE: &str = indoc! {"
    steps:
      a:
        skill: echo
        for_each: [1, 2, 3]
        concurrency: 3
        with: {text: hi}
"};

const LOOKUP_SETTINGS: &str = indoc! {"
    capabilities:
      lookup:
        risk: read_only
        command: [cat]
    policy:
      - allow: lookup
"};

/// Prints a new token each time that it runs. The mocks treat the first one as expired.
const TOKEN_PROGRAM: &str = indoc! {"
    #!/bin/sh
    echo run >> runs
    echo access-token-$(grep -c run runs)
"};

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

    /// Returns the first block of YAML in the service's section of the manual.
    fn recipe(self) -> &'static str {
        let heading = match self {
            Self::VertexGemini => "## Gemini on Vertex AI",
            Self::VertexClaude => "## Claude on Vertex AI",
            Self::Bedrock => "## Claude on Amazon Bedrock",
            Self::Azure => "## Azure OpenAI",
        };
        let (_, section) = RECIPES.split_once(heading).unwrap();
        let (_, from_block) = section.split_once("```yaml\n").unwrap();
        let (block, _) = from_block.split_once("```").unwrap();
        block
    }

    /// Returns the scheme and host of the recipe's `base_url`.
    fn origin(self) -> String {
        let (_, from_host) = self.recipe().split_once("https://").unwrap();
        let (host, _) = from_host.split_once('/').unwrap();
        format!("https://{host}")
    }

    /// Responds to a request as the real service does.
    fn respond(self, request: &Request) -> ResponseTemplate {
        let token = header(request, "authorization");
        if !token.starts_with("Bearer access-token-") || token == "Bearer access-token-1" {
            return self.token_expired();
        }

        let path = request.url.path().trim_start_matches(VERTEX_PREFIX);
        let body: Value = request.body_json().unwrap_or_default();
        match self {
            Self::VertexGemini => vertex_gemini(path, &body),
            Self::VertexClaude => vertex_claude(path, &body),
            Self::Bedrock => bedrock(path, &body),
            Self::Azure => azure(path, &body),
        }
    }

    fn token_expired(self) -> ResponseTemplate {
        match self {
            Self::VertexGemini | Self::VertexClaude => {
                let error = json!({
                    "code": 401,
                    "status": "UNAUTHENTICATED",
                    "message": "Invalid authentication credentials.",
                });
                ResponseTemplate::new(401).set_body_json(json!([{"error": error}]))
            }
            Self::Bedrock => {
                let body = json!({"Message": "Bearer Token has expired"});
                ResponseTemplate::new(403).set_body_json(body)
            }
            Self::Azure => {
                let message = "Access token is missing, invalid or expired.";
                error(401, json!({"code": "401", "message": message}))
            }
        }
    }
}

fn vertex_gemini(path: &str, body: &Value) -> ResponseTemplate {
    match path.strip_prefix("/google/models/gemini-3.8-flash:") {
        Some("generateContent") => next_turn(GEMINI, body),
        Some("streamGenerateContent") => next_turn(streaming(GEMINI), body),
        Some("countTokens") => ok(json!({"totalTokens": 1})),
        _ => not_found(),
    }
}

fn vertex_claude(path: &str, body: &Value) -> ResponseTemplate {
    if !body["anthropic_version"].is_string() {
        return bad_request("anthropic_version: Field required");
    }
    if path == "/anthropic/models/count-tokens:rawPredict" {
        return ok(json!({"input_tokens": 8}));
    }
    if !body["model"].is_null() {
        return bad_request("model: Extra inputs are not permitted");
    }

    match path.strip_prefix("/anthropic/models/claude-sonnet-5-5:") {
        Some("rawPredict") => next_turn(CLAUDE, body),
        Some("streamRawPredict") => next_turn(streaming(CLAUDE), body),
        _ => not_found(),
    }
}

fn bedrock(path: &str, body: &Value) -> ResponseTemplate {
    let streams = body["stream"] == true;
    match path {
        "/anthropic/v1/messages" => next_turn(Wire { streams, ..CLAUDE }, body),
        "/anthropic/v1/messages/count_tokens" => ok(json!({"input_tokens": 8})),
        _ => not_found(),
    }
}

fn azure(path: &str, body: &Value) -> ResponseTemplate {
    let streams = body["stream"] == true;
    match path {
        "/openai/v1/responses" => next_turn(Wire { streams, ..OPENAI }, body),
        "/openai/v1/models" => ok(json!({
            "data": [{"id": "gpt-4o-2024-11-20", "lifecycle_status": "generally-available"}],
        })),
        _ => not_found(),
    }
}

/// Calls the tool first, and answers only once the model's own reasoning has come back.
fn next_turn(wire: Wire, request: &Value) -> ResponseTemplate {
    if mentions(request, SIGNATURE) {
        wire.reply(Turn::Says(VALID_ANSWER))
    } else {
        wire.reply(Turn::Calls(&[r#"{"id": "a"}"#]))
    }
}

fn not_found() -> ResponseTemplate {
    ResponseTemplate::new(404).set_body_string("<html><title>Error 404 (Not Found)</title></html>")
}

/// How a recipe asks for its replies.
#[derive(Clone, Copy, PartialEq)]
enum Replies {
    Whole,
    Streamed,
}

/// A project that follows a recipe, with the mock of its service.
struct Cloud {
    project: Project,
    server: MockServer,
}

impl Cloud {
    fn start(service: Service, replies: Replies) -> Self {
        let server = start_mock(move |request: &Request| service.respond(request));

        let mut settings = service.recipe().replace(&service.origin(), &server.uri());
        if replies == Replies::Streamed {
            settings += "    stream: true\n";
        }
        settings += LOOKUP_SETTINGS;

        let project = Project::with_workflow(THREE_AT_ONCE);
        project.write_skill("required_capabilities: [lookup]");
        project.write("stipule.yaml", settings);
        for program in ["bin/gcloud", "bin/az", "bin/python3"] {
            project.write(program, TOKEN_PROGRAM);
            let executable = Permissions::from_mode(0o755);
            fs::set_permissions(project.root().join(program), executable).unwrap();
        }
        Self { project, server }
    }

    /// Runs stipule with the stand-ins first on the `PATH`.
    fn cli(&self, arguments: &str) -> Outcome {
        let stand_ins = self.project.root().join("bin");
        let path = format!("{}:{}", stand_ins.display(), std::env::var("PATH").unwrap());
        self.project.cli_with_env(arguments, &[("PATH", &path)])
    }
}

#[test]
fn each_recipe_calls_tools_renews_its_token_once_and_has_a_price() {
    for service in Service::ALL {
        for replies in [Replies::Whole, Replies::Streamed] {
            let cloud = Cloud::start(service, replies);

            let run = cloud.cli("run flow --json").exits(0).json();

            assert_eq!(run["usage"]["model_calls"], 6, "{service:?}");
            assert!(run["usage"]["cost_usd"].as_f64().unwrap() > 0.0);
            assert_eq!(cloud.project.read("runs").lines().count(), 2);
        }
    }
}

#[test]
fn doctor_passes_each_recipe_and_finds_a_wrong_url() {
    for service in Service::ALL {
        let cloud = Cloud::start(service, Replies::Whole);
        let finding = match service {
            Service::Azure => "accepts the API key",
            _ => "is reachable, and has",
        };
        cloud.cli("doctor").exits(0).prints(finding);

        cloud.project.edit("stipule.yaml", "/v1", "/v9");
        cloud.cli("doctor").exits(1).prints("check `model`");
    }
}

/// Runs a recipe, and describes its last request as `sdk_requests.py` expects.
fn last_request(service: Service, replies: Replies) -> Value {
    let cloud = Cloud::start(service, replies);
    cloud.cli("run flow").exits(0);

    let requests = block_on(cloud.server.received_requests()).unwrap();
    let request = requests.last().unwrap();
    let mut headers = json!({});
    for (name, value) in &request.headers {
        headers[name.as_str()] = value.to_str().unwrap().into();
    }

    json!({
        "service": format!("{service:?}"),
        "streams": replies == Replies::Streamed,
        "url": service.origin() + request.url.path(),
        "query": request.url.query().unwrap_or_default(),
        "headers": headers,
        "body": request.body_json::<Value>().unwrap(),
    })
}

#[test]
#[ignore = "needs Python with the openai, anthropic and google-genai packages"]
fn each_recipe_sends_what_the_providers_own_sdk_sends() {
    let mut requests = String::new();
    for service in Service::ALL {
        for replies in [Replies::Whole, Replies::Streamed] {
            requests += &format!("{}\n", last_request(service, replies));
        }
    }

    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk_requests.py");
    let folder = Project::empty();
    let comparison = run_to_end(folder.program("python3").arg(script), &requests);

    comparison.exits(0).prints("8 requests agree");
}
