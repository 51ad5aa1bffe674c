//! Getting one turn answered: from the cache, from its model, or from one that stands in for it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_plan::policy::Contract;

use super::model::Question;
use super::{Executor, Meter, Model, Setting};
use crate::gateway::{ErrorClass, Finish, GatewayError, Reply, Request, Role, Tokens, Tool};
use crate::machine::{Answered, Turn};
use crate::{Failure, FailureKind, Progress, Store, Timestamp, answer};

impl Executor {
    pub(super) async fn turn(
        &self,
        turn: Turn,
        meter: &Meter,
        setting: Setting<'_>,
    ) -> Result<Answered, Failure> {
        let Turn {
            models,
            mut request,
            tools,
            earlier_tools,
            cache,
            deadline,
            interrupted,
            ..
        } = turn;
        request.tools = match earlier_tools {
            Some(tools) => tools,
            None => self.describe_tools(&tools).await?,
        };

        if let Some(model) = models.first().and_then(|id| self.models.get(&id.name)) {
            model.count_interrupted(interrupted, &request, meter);
        }

        let mut failures = Vec::<GatewayError>::new();
        for (index, id) in models.iter().enumerate() {
            if let Some(failure) = failures.last() {
                (setting.observer)(Progress::FallingBack {
                    model: &id.name,
                    reason: &failure.message,
                });
            }
            let question = Question {
                name: &id.name,
                request: &request,
                deadline,
                has_fallback: index + 1 < models.len(),
                observer: setting.observer,
                meter,
            };
            match self.ask(&question, cache.zip(setting.cache)).await {
                Ok(answered) => {
                    let stand_in = (!failures.is_empty()).then(|| Arc::clone(id));
                    return Ok(Answered {
                        stand_in,
                        tools: request.tools,
                        ..answered
                    });
                }
                Err(error) => failures.push(error),
            }
            if matches!(
                failures[index].outlook,
                ErrorClass::Mistaken | ErrorClass::Rejected
            ) {
                break;
            }
        }
        let kind = failures
            .last()
            .map_or(FailureKind::Provider, |last| last.kind);
        let is_outage = failures.last().is_some_and(|last| {
            last.outlook != ErrorClass::Rejected
                && matches!(kind, FailureKind::Provider | FailureKind::Timeout)
        });
        let message = failures
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join("; and ");
        Err(Failure {
            is_outage,
            ..Failure::new(kind, message)
        })
    }

    async fn describe_tools(
        &self,
        tools: &[(Arc<Contract>, Vec<String>)],
    ) -> Result<Vec<Tool>, Failure> {
        let mut described = Vec::new();
        for (contract, pinned) in tools {
            let unusable = |error| {
                let message = format!("`{}` cannot be offered as a tool: {error}", contract.name);
                Failure::new(FailureKind::Capability, message)
            };
            described.push(self.tool(contract, pinned).await.map_err(unusable)?);
        }
        Ok(described)
    }

    /// A cache that cannot be read or written is one that misses. The run's next commit will tell
    /// of the store.
    async fn ask(
        &self,
        question: &Question<'_>,
        cache: Option<(Duration, &dyn Store)>,
    ) -> Result<Answered, GatewayError> {
        let Question { name, request, .. } = *question;
        let absent = || GatewayError::mistaken(format!("the model `{name}` has no gateway"));
        let model = self.models.get(name).ok_or_else(absent)?;
        let cache = cache.map(|(lifetime, store)| (key(model, request), lifetime, store));
        if let Some((key, lifetime, store)) = &cache
            && let Ok(Some(kept)) = store
                .cached_answer(key, Timestamp::now().before(*lifetime))
                .await
            && let Ok(reply) = serde_json::from_str(&kept)
        {
            return Ok(Answered {
                reply,
                cost: Some(0.0),
                is_cached: true,
                ..Answered::default()
            });
        }
        let answered = model.ask(question).await?;
        if let Some((key, lifetime, store)) =
            cache.filter(|_| is_valid_answer(&answered.reply, request))
        {
            let (kept, now) = (
                Reply {
                    tokens: Some(Tokens::default()),
                    native: None,
                    ..answered.reply.clone()
                },
                Timestamp::now(),
            );
            _ = store
                .cache_answer(key, json!(kept).to_string(), now, now.after(lifetime))
                .await;
        }
        Ok(answered)
    }
}

fn is_valid_answer(reply: &Reply, request: &Request) -> bool {
    reply.finish == Finish::Complete
        && reply.tool_calls.is_empty()
        && answer::read(
            answer::split_thoughts(&reply.text).1,
            request.schema.as_ref(),
        )
        .is_ok()
}

/// Repairs are left out, so that a repaired answer is found by the request that first asked for it.
/// So are the ids and signatures that a provider makes up anew each time. It is hashed as text,
/// since a model sees the order of keys.
fn key(
    model: &Model,
    Request {
        system,
        messages,
        schema,
        tools,
        prefix,
        ..
    }: &Request,
) -> Digest {
    let last_asked = messages
        .iter()
        .rposition(|message| message.role == Role::Tool)
        .unwrap_or(prefix.messages);
    let said = messages.iter().take(last_asked + 1).map(|message| {
        let calls: Vec<_> = message
            .tool_calls
            .iter()
            .map(|call| (&call.name, &call.arguments))
            .collect();
        (message.role, &message.content, calls)
    });
    Digest::of(
        &json!([
            model.terms.identity,
            system,
            said.collect::<Vec<_>>(),
            schema,
            tools
        ])
        .to_string()
        .into(),
    )
}
