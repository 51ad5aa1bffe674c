//! The response cache, which answers a request that a model has already answered validly.
//!
//! A cache that cannot be read or written only misses. If the store is down, the run's next commit
//! reports that.

use std::time::Duration;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use tracing::warn;

use crate::gateway::{Message, Reply, Request, Role, Tokens};
use crate::store::{AnswerCache, NewAnswer};
use crate::{Timestamp, answer};

/// The response cache, as one step may use it.
#[derive(Clone, Copy)]
pub(super) struct ResponseCache<'a> {
    pub store: &'a dyn AnswerCache,
    /// How old an answer may be, and so how long a new one is kept.
    pub max_age: Duration,
    /// The rollout whose candidate model is asked.
    pub candidate_of: Option<u32>,
}

impl ResponseCache<'_> {
    /// Returns the key of a request. The arms of a rollout share none, even where both would ask
    /// the same model, as when one is the other's fallback.
    pub(super) fn key(&self, model_identity: &Digest, request: &Request) -> Digest {
        let key = cache_key(model_identity, request);
        match self.candidate_of {
            Some(rollout) => Digest::of(&json!([key, rollout])),
            None => key,
        }
    }

    pub(super) async fn get(&self, key: &Digest) -> Option<Reply> {
        let oldest = Timestamp::now().before(self.max_age);
        match self.store.cached_answer(key, oldest).await {
            Ok(stored) => serde_json::from_str(&stored?).ok(),
            Err(_) => {
                warn!(%key, "the response cache cannot be read");
                None
            }
        }
    }

    /// Stores a reply, if it is a valid answer to the request.
    pub(super) async fn put(&self, key: &Digest, request: &Request, reply: &Reply) {
        if !is_valid_answer(request, reply) {
            return;
        }

        // A cache hit uses no tokens, and is not a turn that any provider could read again.
        let answer = json!(Reply {
            tokens: Some(Tokens::default()),
            native: None,
            ..reply.clone()
        })
        .to_string();

        let now = Timestamp::now();
        let new_answer = NewAnswer {
            key: key.clone(),
            answer,
            stored_at: now,
            expires_at: now.after(self.max_age),
        };
        if self.store.put_answer(new_answer).await.is_err() {
            warn!(%key, "the response cache cannot be written");
        }
    }
}

fn is_valid_answer(request: &Request, reply: &Reply) -> bool {
    if !reply.is_final() {
        return false;
    }
    let (_, text) = answer::split_reasoning(&reply.text);
    let Ok(mut output) = answer::parse(text, request.schema.as_ref()) else {
        return false;
    };

    let shown: Vec<_> = request.attachments().cloned().collect();
    match &request.schema {
        Some(schema) if schema.has_files() || !shown.is_empty() => {
            answer::fill_in_files(&mut output, schema, &shown).is_ok()
        }
        _ => true,
    }
}

/// Returns the key under which a model's answer to a request is cached.
pub(super) fn cache_key(model_identity: &Digest, request: &Request) -> Digest {
    // Repairs are left out, so that a repaired answer is found by the request that first asked for
    // it. They follow the last tool result, or else the first message after the examples.
    let is_tool_result = |message: &Message| message.role == Role::Tool;
    let last_tool_result = request.messages.iter().rposition(is_tool_result);
    let last_question = last_tool_result.unwrap_or(request.prefix.messages);

    let messages = request.messages.iter().take(last_question + 1);
    let messages: Vec<_> = messages.map(message_key).collect();
    let parts = json!([
        model_identity,
        request.system,
        messages,
        request.schema,
        request.tools
    ]);

    // It is hashed as text, since a model sees the order of keys.
    Digest::of(&parts.to_string().into())
}

/// Returns a message without the ids and signatures that a provider makes up anew each time.
fn message_key(message: &Message) -> Value {
    let tool_calls: Vec<_> = message
        .tool_calls
        .iter()
        .map(|call| (&call.name, &call.arguments))
        .collect();

    // Stores hold answers under the keys of messages that have only the first three parts.
    if message.attachments.is_empty() {
        json!([message.role, message.content, tool_calls])
    } else {
        json!([
            message.role,
            message.content,
            tool_calls,
            message.attachments
        ])
    }
}
