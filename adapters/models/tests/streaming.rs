//! Tests that a streamed answer reaches the turn's sink, without the key.

#![cfg(test)]

use serde_json::json;
use stipule_engine::Gateway;
use stipule_engine::gateway::{DeltaSource, Request, Role};
use stipule_models::{Api, KeySource, RemoteGateway, RemoteSettings};
use stipule_support::Redactor;
use wiremock::matchers::path;
use wiremock::{Mock, MockServer, ResponseTemplate};

const KEY: &str = "made-up-key-123";

/// Starts a server that streams these pieces of text in Chat Completions.
async fn server_streaming(pieces: &[&str]) -> MockServer {
    let mut body = String::new();
    for piece in pieces {
        let event = json!({"choices": [{"delta": {"content": piece}}]});
        body += &format!("data: {event}\n\n");
    }
    body += "data: [DONE]\n\n";

    let server = MockServer::start().await;
    Mock::given(path("/chat/completions"))
        .respond_with(ResponseTemplate::new(200).set_body_raw(body, "text/event-stream"))
        .mount(&server)
        .await;
    server
}

fn gateway_to(server: &MockServer) -> RemoteGateway {
    let url = server.uri().parse().unwrap();
    let mut settings = RemoteSettings::defaults(Api::ChatCompletions, url, "mock".to_owned(), None);
    settings.stream = true;

    let key = KeySource::Variable {
        name: "KEY".to_owned(),
        value: KEY.into(),
    };
    RemoteGateway::new(settings, Some(key), Redactor::default())
}

#[tokio::test]
async fn deltas_reach_the_sink_with_a_key_redacted_even_if_it_is_split() {
    let (key_start, key_end) = KEY.split_at(6);
    let server = server_streaming(&["Your key is ", key_start, key_end, " indeed"]).await;
    let deltas = DeltaSource::default();
    let mut request = Request::default();
    request.messages.push(Role::User.message("What is my key?"));
    request.context.deltas = deltas.sink();

    let reply = gateway_to(&server).complete(&request).await.unwrap();

    assert_eq!(deltas.take(), "Your key is [redacted] indeed");
    assert_eq!(reply.text, "Your key is [redacted] indeed");
}
