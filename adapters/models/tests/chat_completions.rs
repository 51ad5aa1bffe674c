//! The Chat Completions gateway against scripted replies.
#![cfg(test)]

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_engine::gateway::{Finish, GatewayError, Reply, Request, Role, Tokens};
use stipule_engine::{Gateway, Progress};
use stipule_models::{ChatCompletions, Connection};
use wiremock::matchers::path;
use wiremock::{Mock, MockServer, ResponseTemplate};

const KEY: &str = "made-up-key-0123";

struct Exchange {
    result: Result<Reply, GatewayError>,
    requests: Vec<wiremock::Request>,
    waits: Vec<Duration>,
}

async fn exchange(replies: Vec<ResponseTemplate>, retries: u32, timeout: Duration) -> Exchange {
    let server = MockServer::start().await;
    for reply in replies {
        Mock::given(path("/v1/chat/completions")).respond_with(reply).up_to_n_times(1).mount(&server).await;
    }
    let waits = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&waits);
    let observer = Arc::new(move |progress: Progress<'_>| {
        if let Progress::Retrying { wait, .. } = progress {
            seen.lock().unwrap().push(wait);
        }
    });
    let base_url = format!("{}/v1/", server.uri()).parse().unwrap();
    let connection = Connection { name: "default".into(), base_url, key: Some(KEY.into()), timeout, retries, observer };
    let request = Request {
        tools: Vec::new(),
        is_repair: false,
        system: "Be brief.".into(),
        messages: vec![Role::User.says("Hi")],
        schema: Schema::new(json!({"type": "object"})).unwrap(),
    };
    let result = ChatCompletions::new(connection, "small".into(), Some(50), None).complete(&request).await;
    let requests = server.received_requests().await.unwrap();
    Exchange { result, requests, waits: waits.lock().unwrap().clone() }
}

async fn ask(replies: Vec<ResponseTemplate>) -> Exchange {
    exchange(replies, 2, Duration::from_secs(60)).await
}

fn answer(message: Value, finish: &str) -> ResponseTemplate {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}});
    ResponseTemplate::new(200).set_body_json(
        json!({"model": "small-1", "choices": [{"message": message, "finish_reason": finish}], "usage": usage}),
    )
}

fn error(status: u16, error: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}

#[tokio::test]
async fn a_request_holds_only_what_is_configured() {
    let Exchange { result, requests, .. } = ask(vec![answer(json!({"content": "{}"}), "stop")]).await;
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]);
    let format = json!({"type": "json_schema", "json_schema": {"name": "output", "schema": {"type": "object"}}});
    assert_eq!(
        requests[0].body_json::<Value>().unwrap(),
        json!({"model": "small", "messages": messages, "response_format": format, "max_tokens": 50})
    );
    assert_eq!(requests[0].headers["authorization"], format!("Bearer {KEY}"));
    let reply = result.unwrap();
    assert_eq!(
        (reply.model.as_deref(), reply.tokens),
        (Some("small-1"), Some(Tokens { input: 9, output: 2, cache_read: 4 }))
    );
}

#[tokio::test]
async fn every_way_of_ending_is_told_apart() {
    for (message, reason, finish) in [
        (json!({"content": "{}"}), "length", Finish::CutOff),
        (json!({"content": "{}"}), "content_filter", Finish::Refused),
        (json!({"content": null, "refusal": "No."}), "stop", Finish::Refused),
        (json!({"content": "{}", "refusal": null}), "eos", Finish::Complete),
    ] {
        assert_eq!(ask(vec![answer(message, reason)]).await.result.unwrap().finish, finish, "{reason}");
    }
}

#[tokio::test]
async fn passing_failures_are_retried_after_the_wait_that_was_asked_for() {
    let throttled = error(429, json!({"message": "slow down"})).insert_header("retry-after-ms", "20");
    let upstream = error(200, json!({"code": 502, "message": "upstream gone"})).insert_header("retry-after", "0");
    let Exchange { result, waits, .. } = ask(vec![throttled, upstream, answer(json!({"content": "{}"}), "stop")]).await;
    assert_eq!((result.unwrap().text.as_str(), waits), ("{}", vec![Duration::from_millis(20), Duration::ZERO]));
}

#[tokio::test]
async fn lasting_failures_are_not_retried_and_keep_the_providers_words() {
    for (reply, words) in [
        (
            error(429, json!({"message": "no credit", "code": "insufficient_quota"})),
            "no credit; the account is out of funds",
        ),
        (error(429, json!({"message": "later"})).insert_header("retry-after", "3600"), "asks to wait 3600 s"),
        (error(404, json!("model not found")), "model not found; check `model`"),
        (ResponseTemplate::new(200).set_body_string("<html>Sign in</html>"), "Sign in</html>; that is not JSON"),
        (ResponseTemplate::new(307).insert_header("location", "/elsewhere"), "redirects are not followed"),
    ] {
        let Exchange { result, requests, .. } = ask(vec![reply]).await;
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words) && requests.len() == 1, "{message}");
    }
}

#[tokio::test]
async fn an_echoed_key_is_never_shown() {
    let refused = ask(vec![error(401, json!({"message": format!("bad key {KEY}")}))]).await;
    assert!(refused.result.unwrap_err().to_string().contains("bad key [redacted]"));
    assert_eq!(ask(vec![answer(json!({"content": KEY}), "stop")]).await.result.unwrap().text, "[redacted]");
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let silent = ResponseTemplate::new(200).set_delay(Duration::from_secs(60));
    assert!(matches!(exchange(vec![silent], 0, Duration::from_millis(50)).await.result, Err(GatewayError::Timeout(_))));
}
