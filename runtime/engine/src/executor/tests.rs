//! Tests of what the executor does around a gateway: attachments, deltas and cache keys.

use std::sync::Mutex;

use async_trait::async_trait;
use serde_json::json;
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_plan::ModelId;
use tokio::sync::Notify;

use super::cache::cache_key;
use super::*;
use crate::files::FileService;
use crate::gateway::{GatewayError, Message, Reply, Request, Role, ToolCall};
use crate::{Allowance, Failure, FailureKind, Gateway, Path, Progress, Turn, TurnResult};

/// A gateway that takes PNG images, and streams its answer in two pieces.
#[derive(Default)]
struct StreamingGateway {
    requests: Mutex<Vec<Request>>,
    /// The gateway sends its second piece only after this has been notified.
    first_piece_seen: Notify,
}

#[async_trait]
impl Gateway for StreamingGateway {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        self.requests.lock().unwrap().push(request.clone());
        request.context.deltas.send("Hel");
        self.first_piece_seen.notified().await;
        request.context.deltas.send("lo");

        Ok(Reply {
            text: "Hello".to_owned(),
            ..Reply::default()
        })
    }

    fn accepts(&self, media_type: &str) -> bool {
        media_type == "image/png"
    }
}

/// A store in which every file holds its own name.
struct NamedFiles;

#[async_trait]
impl FileService for NamedFiles {
    async fn add(&self, _: &str, _: Vec<u8>) -> Result<FileRef, String> {
        Err("a turn adds no file".to_owned())
    }

    async fn read(&self, file: &FileRef) -> Result<Arc<Vec<u8>>, String> {
        Ok(Arc::new(file.name.clone().into_bytes()))
    }

    async fn text(&self, file: &FileRef) -> Result<Arc<str>, String> {
        Ok(file.name.as_str().into())
    }
}

/// One model behind an executor, with the deltas that an observer has received from it.
#[derive(Clone, Default)]
struct Harness {
    gateway: Arc<StreamingGateway>,
    deltas: Arc<Mutex<Vec<String>>>,
}

impl Harness {
    async fn ask(&self, message: Message) -> Result<TurnResult, Failure> {
        let config = ModelParams {
            price: None,
            retries: 0,
            concurrency: 1,
            requests_per_minute: None,
            identity: model_identity(),
        };
        let model = Model::new(self.gateway.clone(), config);
        let mut executor = Executor {
            files: Some(Arc::new(NamedFiles)),
            ..Executor::default()
        };
        executor.models.insert("m".to_owned(), Arc::new(model));

        let harness = self.clone();
        let observer: Observer = Arc::new(move |progress| {
            if let Progress::TextDelta(text) = progress {
                harness.deltas.lock().unwrap().push(text.to_owned());
                harness.gateway.first_piece_seen.notify_one();
            }
        });
        let context = EffectContext {
            observer: &observer,
            cache: None,
        };

        let effect = Effect::Turn(Box::new(turn(message)));
        match executor.perform(effect, None, context).await {
            Signal::TurnFinished { result, .. } => result,
            other => panic!("{other:?} is not the end of a turn"),
        }
    }
}

fn turn(message: Message) -> Turn {
    let model = ModelId {
        name: "m".to_owned(),
        ..ModelId::default()
    };
    Turn {
        path: Path::root().step("a"),
        models: Arc::new([Arc::new(model)]),
        request: request(vec![message]),
        tools: Vec::new(),
        earlier_tools: None,
        max_cache_age: None,
        candidate_of: None,
        deadline: Some(Timestamp::now().after(Duration::from_secs(30))),
        allowance: Allowance {
            usd: f64::INFINITY,
            tokens: f64::INFINITY,
        },
        interrupted_requests: 0,
    }
}

fn request(messages: Vec<Message>) -> Request {
    Request {
        system: "Be brief.".to_owned(),
        messages,
        ..Request::default()
    }
}

fn model_identity() -> Digest {
    Digest::of(&json!("model"))
}

fn message_with_file(media_type: &str, content: &str) -> Message {
    let attachment = FileRef {
        digest: Digest::of(&json!(content)),
        name: "scan".to_owned(),
        media_type: media_type.to_owned(),
        bytes: content.len() as u64,
    };
    Message {
        attachments: vec![attachment],
        ..Role::User.message("Read this.")
    }
}

#[tokio::test]
async fn deltas_reach_the_observer_during_the_turn_and_not_after_it() {
    let harness = Harness::default();

    harness.ask(Role::User.message("Hi")).await.unwrap();
    let requests = harness.gateway.requests.lock().unwrap();
    requests[0].context.deltas.send("too late");

    assert_eq!(*harness.deltas.lock().unwrap(), ["Hel", "lo"]);
}

#[tokio::test]
async fn an_attachment_that_the_gateway_accepts_reaches_it() {
    let harness = Harness::default();
    let message = message_with_file("image/png", "pixels");

    harness.ask(message.clone()).await.unwrap();

    let requests = harness.gateway.requests.lock().unwrap();
    assert_eq!(*requests[0].files[&message.attachments[0].digest], b"scan");
    assert_eq!(requests[0].messages, [message]);
}

#[tokio::test]
async fn a_pdf_that_the_gateway_does_not_accept_goes_as_its_text() {
    let harness = Harness::default();

    harness
        .ask(message_with_file("application/pdf", "pages"))
        .await
        .unwrap();

    let requests = harness.gateway.requests.lock().unwrap();
    let expected = Role::User.message("Read this.\n\n<file name=\"scan\">\nscan\n</file>");
    assert_eq!(requests[0].messages, [expected]);
}

#[tokio::test]
async fn any_other_attachment_fails_the_turn_before_a_request_is_sent() {
    let harness = Harness::default();
    let message = message_with_file("application/zip", "pages");

    let failure = harness.ask(message).await.unwrap_err();

    assert_eq!(failure.kind, FailureKind::InvalidInput);
    assert_eq!(
        failure.message,
        "the model `m` cannot take `scan`, whose type is application/zip"
    );
    assert!(!failure.is_outage);
    assert!(harness.gateway.requests.lock().unwrap().is_empty());
}

#[test]
fn a_cache_key_is_the_digest_of_the_text_that_stores_already_use() {
    let tool_call = ToolCall {
        id: "call_1".to_owned(),
        name: "look".to_owned(),
        arguments: "{}".to_owned(),
    };
    let mut request = request(vec![
        Role::User.message("Hi"),
        Message {
            tool_calls: vec![tool_call],
            ..Role::Assistant.message("")
        },
        Role::Tool.message("7"),
        Role::Assistant.message("an invalid answer"),
        Role::User.message("a request for a repair"),
    ]);
    request.context.turn = 3;

    let key = cache_key(&model_identity(), &request);

    let messages = json!([
        ["user", "Hi", []],
        ["assistant", "", [["look", "{}"]]],
        ["tool", "7", []],
    ]);
    let text = json!([model_identity(), "Be brief.", messages, null, []]).to_string();
    assert_eq!(key, Digest::of(&text.into()));
}

#[test]
fn a_cache_key_depends_on_the_content_of_attachments() {
    let first = request(vec![message_with_file("image/png", "a cat")]);
    let second = request(vec![message_with_file("image/png", "a dog")]);

    assert_ne!(
        cache_key(&model_identity(), &first),
        cache_key(&model_identity(), &second)
    );
}
