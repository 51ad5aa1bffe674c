//! Getting one turn answered: from the cache, from its model, or from one that stands in for it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stipule_contracts::Digest;

use super::model::Question;
use super::{Executor, Model};
use crate::gateway::{Finish, GatewayError, Outlook, Reply, Request, Role, Tokens};
use crate::machine::{Answered, Turn, answer};
use crate::{Driver, Failure, FailureKind, Progress, Timestamp};

impl Executor {
    pub(super) async fn turn(&self, turn: Turn, driver: &Driver) -> Result<Answered, Failure> {
        let Turn { models, mut request, tools, cache, deadline, .. } = turn;
        for (contract, pinned) in &tools {
            let unusable = |error| {
                Failure::new(
                    FailureKind::Capability,
                    format!("`{}` cannot be offered as a tool: {error}", contract.name),
                )
            };
            request.tools.push(self.tool(contract, pinned).await.map_err(unusable)?);
        }
        let mut failures = Vec::<GatewayError>::new();
        for (index, id) in models.iter().enumerate() {
            if let Some(failure) = failures.last() {
                (driver.observer)(Progress::FallingBack { model: &id.name, reason: &failure.message });
            }
            let question = Question {
                name: &id.name,
                request: &request,
                deadline,
                has_fallback: index + 1 < models.len(),
                observer: &driver.observer,
            };
            match self.ask(&question, cache, driver).await {
                Ok(answered) => {
                    return Ok(Answered { stand_in: (!failures.is_empty()).then(|| Arc::clone(id)), ..answered });
                }
                Err(error) => failures.push(error),
            }
            if failures[index].outlook == Outlook::Mistaken {
                break;
            }
        }
        let kind = failures.last().map_or(FailureKind::Provider, |last| last.kind);
        Err(Failure::new(kind, failures.iter().map(ToString::to_string).collect::<Vec<_>>().join("; and ")))
    }

    /// A cache that cannot be read or written is one that misses. The run's next commit will tell of the store.
    async fn ask(
        &self,
        question: &Question<'_>,
        cache: Option<Duration>,
        driver: &Driver,
    ) -> Result<Answered, GatewayError> {
        let Question { name, request, .. } = *question;
        let absent = || GatewayError::mistaken(format!("the model `{name}` has no gateway"));
        let model = self.models.get(name).ok_or_else(absent)?;
        let cache = cache.map(|lifetime| (key(model, request), lifetime));
        if let Some((key, lifetime)) = &cache
            && let Ok(Some(kept)) = driver.store.cached_answer(key, Timestamp::now().before(*lifetime)).await
            && let Ok(reply) = serde_json::from_str(&kept)
        {
            return Ok(Answered { reply, cost: Some(0.0), is_cached: true, stand_in: None });
        }
        let (reply, cost) = model.ask(question).await?;
        if let Some((key, lifetime)) = cache.filter(|_| is_valid_answer(&reply, request)) {
            let (kept, now) =
                (Reply { tokens: Some(Tokens::default()), native: None, ..reply.clone() }, Timestamp::now());
            _ = driver.store.cache_answer(key, json!(kept).to_string(), now, now.after(lifetime)).await;
        }
        Ok(Answered { reply, cost, is_cached: false, stand_in: None })
    }
}

fn is_valid_answer(reply: &Reply, request: &Request) -> bool {
    reply.finish == Finish::Complete
        && reply.tool_calls.is_empty()
        && answer::read(&reply.text, request.schema.as_ref()).is_ok()
}

/// Repairs are left out, so that a repaired answer is found by the request that first asked for it. So are the ids
/// and signatures that a provider makes up anew each time. It is hashed as text, since a model sees the order of keys.
fn key(model: &Model, Request { system, messages, schema, tools, prefix, .. }: &Request) -> Digest {
    let last_asked = messages.iter().rposition(|message| message.role == Role::Tool).unwrap_or(prefix.messages);
    let said = messages.iter().take(last_asked + 1).map(|message| {
        let calls: Vec<_> = message.tool_calls.iter().map(|call| (&call.name, &call.arguments)).collect();
        (message.role, &message.content, calls)
    });
    Digest::of(&json!([model.terms.identity, system, said.collect::<Vec<_>>(), schema, tools]).to_string().into())
}
