use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use wiremock::matchers::{header, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::*;

const WEIGHTS: &str = "0123456789";
const WEIGHTS_PATH: &str = "/acme/tiny/resolve/c0ffee/model.safetensors";

async fn serve(server: &MockServer, at: &str, reply: ResponseTemplate) {
    Mock::given(path(at))
        .respond_with(reply)
        .mount(server)
        .await;
}

fn body(text: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_string(text)
}

fn llama() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 8, "max_position_embeddings": 8, "hidden_size": 4, "intermediate_size": 4,
        "num_hidden_layers": 1, "num_attention_heads": 2, "rms_norm_eps": 0.1,
    })
}

async fn hub() -> (MockServer, Hub, TempDir) {
    hub_with(&llama()).await
}

/// A hub that has everything but the weights themselves, which it lists first.
async fn hub_with(config: &Value) -> (MockServer, Hub, TempDir) {
    let config = config.to_string();
    let blob = hex::encode(sha1::Sha1::digest(format!(
        "blob {}\0{config}",
        config.len()
    )));
    let (server, cache) = (MockServer::start().await, tempfile::tempdir().unwrap());
    let tree = json!([
        {"path": "model.safetensors", "size": 10, "oid": "", "lfs": {"oid": hex::encode(Sha256::digest(WEIGHTS))}},
        {"path": "config.json", "size": config.len(), "oid": blob},
        {"path": "model/../../escape.safetensors", "size": 1, "oid": ""},
    ]);
    serve(
        &server,
        "/api/models/acme/tiny/revision/main",
        body(r#"{"sha": "c0ffee"}"#),
    )
    .await;
    serve(
        &server,
        "/api/models/acme/tiny/tree/c0ffee",
        body(&tree.to_string()),
    )
    .await;
    serve(
        &server,
        "/acme/tiny/resolve/c0ffee/config.json",
        body(&config),
    )
    .await;
    let hub = Hub {
        endpoint: server.uri(),
        token: None,
        cache: cache.path().to_owned(),
        is_offline: false,
        shared_cache: Some(cache.path().join("shared")),
        retries: 0,
        observer: Arc::new(|_| {}),
    };
    (server, hub, cache)
}

async fn weights(hub: &Hub) -> Result<String, String> {
    let (name, folder) = hub
        .fetch("acme/tiny")
        .await
        .map_err(|error| error.to_string())?;
    assert_eq!(name, "acme/tiny@c0ffee");
    Ok(fs::read_to_string(folder.join("model.safetensors")).unwrap())
}

#[tokio::test]
async fn a_broken_off_download_goes_on_where_it_stopped_and_is_then_used_offline() {
    let (server, hub, _cache) = hub().await;
    let rest = ResponseTemplate::new(206).set_body_string(&WEIGHTS[4..]);
    Mock::given(path(WEIGHTS_PATH))
        .and(header("range", "bytes=4-"))
        .respond_with(rest)
        .mount(&server)
        .await;
    serve(&server, WEIGHTS_PATH, body(&WEIGHTS[..4])).await;
    assert!(
        weights(&hub)
            .await
            .unwrap_err()
            .contains("ended after 4 of 10 bytes")
    );
    assert_eq!(weights(&hub).await.unwrap(), WEIGHTS);
    server.reset().await;
    assert_eq!(weights(&hub).await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn a_server_that_ignores_the_range_still_gives_a_whole_file() {
    let (server, hub, _cache) = hub().await;
    Mock::given(path(WEIGHTS_PATH))
        .respond_with(body(&WEIGHTS[..4]))
        .up_to_n_times(1)
        .mount(&server)
        .await;
    serve(&server, WEIGHTS_PATH, body(WEIGHTS)).await;
    assert_eq!(weights(&Hub { retries: 1, ..hub }).await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn wrong_bytes_are_thrown_away() {
    let (server, hub, _cache) = hub().await;
    Mock::given(path(WEIGHTS_PATH))
        .respond_with(body("0123456780"))
        .up_to_n_times(1)
        .mount(&server)
        .await;
    serve(&server, WEIGHTS_PATH, body(WEIGHTS)).await;
    assert!(
        weights(&hub)
            .await
            .unwrap_err()
            .contains("checksum is wrong")
    );
    assert_eq!(weights(&hub).await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn a_name_cannot_lead_out_of_the_cache() {
    let (server, hub, _cache) = hub().await;
    assert!(hub.fetch("acme/tiny@../../x").await.is_err() && hub.fetch("../tiny").await.is_err());
    assert!(server.received_requests().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_model_that_cannot_run_here_is_refused_before_its_weights_are_fetched() {
    for (key, value, words) in [
        (
            "model_type",
            json!("qwen3"),
            "only the plain Llama architecture",
        ),
        ("rope_scaling", json!({"rope_type": "yarn"}), "`yarn`"),
    ] {
        let mut config = llama();
        config[key] = value;
        let (server, hub, _cache) = hub_with(&config).await;

        assert!(weights(&hub).await.unwrap_err().contains(words));
        let requests = server.received_requests().await.unwrap();
        assert!(
            requests
                .iter()
                .all(|request| request.url.path() != WEIGHTS_PATH)
        );
    }
}

#[tokio::test]
async fn files_are_asked_for_and_kept_as_their_own_bytes() {
    let (server, hub, _cache) = hub().await;
    let mislabelled = body(WEIGHTS).insert_header("content-encoding", "gzip");
    Mock::given(path(WEIGHTS_PATH))
        .and(header("accept-encoding", "identity"))
        .respond_with(mislabelled)
        .mount(&server)
        .await;

    assert_eq!(weights(&hub).await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn offline_it_asks_nobody_and_finds_what_the_hubs_own_tools_have_downloaded() {
    let (server, hub, cache) = hub().await;
    let hub = Hub {
        is_offline: true,
        ..hub
    };
    assert!(weights(&hub).await.unwrap_err().contains("HF_HUB_OFFLINE"));

    let kept = cache.path().join("shared/models--acme--tiny");
    for (name, content) in [
        ("refs/main", "c0ffee"),
        ("snapshots/c0ffee/config.json", "{}"),
        ("snapshots/c0ffee/model.safetensors", WEIGHTS),
    ] {
        fs::create_dir_all(kept.join(name).parent().unwrap()).unwrap();
        fs::write(kept.join(name), content).unwrap();
    }
    assert_eq!(weights(&hub).await.unwrap(), WEIGHTS);
    assert!(server.received_requests().await.unwrap().is_empty());
}
