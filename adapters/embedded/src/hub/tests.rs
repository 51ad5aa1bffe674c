//! Tests downloads against a mock hub.

use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use wiremock::matchers::{header, path};
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::Hub;

const WEIGHTS: &str = "0123456789";
const WEIGHTS_PATH: &str = "/acme/tiny/resolve/c0ffee/model.safetensors";

struct Fixture {
    server: MockServer,
    hub: Hub,
    cache: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        Self::with_config(&llama_config()).await
    }

    /// Starts a hub that serves everything but the weights themselves, which it lists first.
    async fn with_config(config: &Value) -> Self {
        let server = MockServer::start().await;
        let cache = tempfile::tempdir().unwrap();
        let hub = Hub {
            endpoint: server.uri(),
            token: None,
            cache: cache.path().to_owned(),
            is_offline: false,
            shared_cache: Some(cache.path().join("shared")),
            retries: 0,
            observer: Arc::new(|_| {}),
        };
        let fixture = Self { server, hub, cache };

        let config = config.to_string();
        let blob_id = hex::encode(Sha1::digest(format!("blob {}\0{config}", config.len())));
        let weights_id = hex::encode(Sha256::digest(WEIGHTS));
        let tree = json!([
            {"path": "model.safetensors", "size": 10, "oid": "", "lfs": {"oid": weights_id}},
            {"path": "config.json", "size": config.len(), "oid": blob_id},
            {"path": "model/../../escape.safetensors", "size": 1, "oid": ""},
        ]);

        fixture
            .serve(
                "/api/models/acme/tiny/revision/main",
                r#"{"sha": "c0ffee"}"#,
            )
            .await;
        fixture
            .serve("/api/models/acme/tiny/tree/c0ffee", &tree.to_string())
            .await;
        fixture
            .serve("/acme/tiny/resolve/c0ffee/config.json", &config)
            .await;
        fixture
    }

    async fn serve(&self, url_path: &str, body: &str) {
        Mock::given(path(url_path))
            .respond_with(ok(body))
            .mount(&self.server)
            .await;
    }

    async fn serve_once(&self, url_path: &str, body: &str) {
        Mock::given(path(url_path))
            .respond_with(ok(body))
            .up_to_n_times(1)
            .mount(&self.server)
            .await;
    }

    /// Fetches the model, and returns the content of its weights.
    async fn fetch_weights(&self) -> Result<String, String> {
        let fetched = self.hub.fetch("acme/tiny").await;
        let model = fetched.map_err(|error| error.to_string())?;

        assert_eq!(model.name, "acme/tiny@c0ffee");
        Ok(fs::read_to_string(model.folder.join("model.safetensors")).unwrap())
    }

    async fn requested_paths(&self) -> Vec<String> {
        let requests = self.server.received_requests().await.unwrap();
        requests
            .iter()
            .map(|request| request.url.path().to_owned())
            .collect()
    }
}

fn ok(body: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_string(body)
}

fn llama_config() -> Value {
    json!({
        "model_type": "llama",
        "vocab_size": 8,
        "max_position_embeddings": 8,
        "hidden_size": 4,
        "intermediate_size": 4,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "rms_norm_eps": 0.1,
    })
}

#[tokio::test]
async fn an_interrupted_download_resumes_and_is_then_used_without_the_hub() {
    let fixture = Fixture::new().await;
    Mock::given(path(WEIGHTS_PATH))
        .and(header("range", "bytes=4-"))
        .respond_with(ResponseTemplate::new(206).set_body_string(&WEIGHTS[4..]))
        .mount(&fixture.server)
        .await;
    fixture.serve(WEIGHTS_PATH, &WEIGHTS[..4]).await;

    let error = fixture.fetch_weights().await.unwrap_err();
    assert!(error.contains("ended after 4 of 10 bytes"), "{error}");

    assert_eq!(fixture.fetch_weights().await.unwrap(), WEIGHTS);

    fixture.server.reset().await;
    assert_eq!(fixture.fetch_weights().await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn a_server_that_ignores_the_range_still_gives_a_whole_file() {
    let mut fixture = Fixture::new().await;
    fixture.hub.retries = 1;
    fixture.serve_once(WEIGHTS_PATH, &WEIGHTS[..4]).await;
    fixture.serve(WEIGHTS_PATH, WEIGHTS).await;

    assert_eq!(fixture.fetch_weights().await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn wrong_bytes_are_thrown_away() {
    let fixture = Fixture::new().await;
    fixture.serve_once(WEIGHTS_PATH, "0123456780").await;
    fixture.serve(WEIGHTS_PATH, WEIGHTS).await;

    let error = fixture.fetch_weights().await.unwrap_err();
    assert!(error.contains("checksum is wrong"), "{error}");

    assert_eq!(fixture.fetch_weights().await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn a_name_cannot_lead_out_of_the_cache() {
    let fixture = Fixture::new().await;

    assert!(fixture.hub.fetch("acme/tiny@../../x").await.is_err());
    assert!(fixture.hub.fetch("../tiny").await.is_err());

    assert!(fixture.requested_paths().await.is_empty());
}

#[tokio::test]
async fn a_model_that_cannot_run_here_is_rejected_before_its_weights_are_fetched() {
    for (key, value, expected) in [
        (
            "model_type",
            json!("qwen3"),
            "only the plain Llama architecture",
        ),
        ("rope_scaling", json!({"rope_type": "yarn"}), "`yarn`"),
    ] {
        let mut config = llama_config();
        config[key] = value;
        let fixture = Fixture::with_config(&config).await;

        let error = fixture.fetch_weights().await.unwrap_err();

        assert!(error.contains(expected), "{error}");
        let requested = fixture.requested_paths().await;
        assert!(requested.iter().all(|url_path| url_path != WEIGHTS_PATH));
    }
}

#[tokio::test]
async fn files_are_requested_and_kept_without_decoding() {
    let fixture = Fixture::new().await;
    let mislabelled = ok(WEIGHTS).insert_header("content-encoding", "gzip");
    Mock::given(path(WEIGHTS_PATH))
        .and(header("accept-encoding", "identity"))
        .respond_with(mislabelled)
        .mount(&fixture.server)
        .await;

    assert_eq!(fixture.fetch_weights().await.unwrap(), WEIGHTS);
}

#[tokio::test]
async fn offline_mode_sends_no_request_and_uses_the_cache_of_the_hubs_own_tools() {
    let mut fixture = Fixture::new().await;
    fixture.hub.is_offline = true;

    let error = fixture.fetch_weights().await.unwrap_err();
    assert!(error.contains("HF_HUB_OFFLINE"), "{error}");

    let repository = fixture.cache.path().join("shared/models--acme--tiny");
    for (name, content) in [
        ("refs/main", "c0ffee"),
        ("snapshots/c0ffee/config.json", "{}"),
        ("snapshots/c0ffee/model.safetensors", WEIGHTS),
    ] {
        let file = repository.join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    assert_eq!(fixture.fetch_weights().await.unwrap(), WEIGHTS);
    assert!(fixture.requested_paths().await.is_empty());
}
