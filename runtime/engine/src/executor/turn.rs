//! Gets one turn answered: from the cache, from its model, or from one of the model's fallbacks.

use std::sync::Arc;
use std::time::Duration;

use tracing::{Instrument, debug, debug_span, warn};

use super::attachments::Attacher;
use super::cache::ResponseCache;
use super::guard::{Guarded, PANIC_HINT, guard};
use super::meter::Meter;
use super::model::{Model, ModelCall};
use super::{EffectContext, Executor, time_until};
use crate::gateway::{DeltaSource, ErrorClass, GatewayError};
use crate::machine::{Turn, TurnResult};
use crate::{Failure, FailureKind, Progress};

impl Executor {
    /// Gets a turn answered before its deadline.
    pub(super) async fn take_turn(
        &self,
        mut turn: Box<Turn>,
        meter: &Meter,
        context: EffectContext<'_>,
    ) -> Result<TurnResult, Failure> {
        let place = &turn.request.context;
        let span = debug_span!("turn", run = %place.run, step = %place.step, number = place.turn);
        let limit = match turn.deadline {
            Some(deadline) => time_until(deadline),
            None => Duration::MAX,
        };

        let work = self.ask_models(&mut turn, meter, context).instrument(span);
        let failure = match guard(limit, work).await {
            Guarded::Finished(Ok(result)) => return Ok(result),
            Guarded::Finished(Err(failure)) => failure,
            Guarded::Panicked => {
                let message = format!("the model's gateway panicked: {PANIC_HINT}");
                Failure::new(FailureKind::Provider, message)
            }
            Guarded::TimedOut => self.turn_timeout(&turn),
        };

        let place = &turn.request.context;
        warn!(run = %place.run, step = %place.step, kind = %failure.kind, "the turn failed");
        Err(failure)
    }

    fn turn_timeout(&self, turn: &Turn) -> Failure {
        let is_paced = turn
            .models
            .iter()
            .filter_map(|id| self.models.get(&id.name))
            .any(|model| model.params.requests_per_minute.is_some());

        let mut message = "the model did not answer within the step's `timeout`".to_owned();
        if is_paced {
            message.push_str(
                ", which includes time spent waiting for the `requests_per_minute` rate limit",
            );
        }
        Failure::new(FailureKind::Timeout, message)
    }

    /// Asks the turn's models in order, until one answers.
    async fn ask_models(
        &self,
        turn: &mut Turn,
        meter: &Meter,
        context: EffectContext<'_>,
    ) -> Result<TurnResult, Failure> {
        turn.request.tools = match turn.earlier_tools.take() {
            Some(tools) => tools,
            None => self.describe_tools(&turn.tools).await?,
        };
        let deltas = DeltaSource::default();
        turn.request.context.deltas = deltas.sink();

        if let Some(first) = turn.models.first()
            && let Some(model) = self.models.get(&first.name)
        {
            model.count_interrupted(turn.interrupted_requests, &turn.request, meter);
        }
        let cache = match (context.cache, turn.max_cache_age) {
            (Some(store), Some(max_age)) => Some(ResponseCache {
                store,
                max_age,
                candidate_of: turn.candidate_of,
            }),
            _ => None,
        };

        let mut errors: Vec<GatewayError> = Vec::new();
        for (index, id) in turn.models.iter().enumerate() {
            let call = ModelCall {
                name: &id.name,
                request: &turn.request,
                deadline: turn.deadline,
                has_fallback: index + 1 < turn.models.len(),
                observer: context.observer,
                deltas: &deltas,
                meter,
            };
            if let Some(error) = errors.last() {
                report_fallback(&call, error);
            }

            let error = match self.ask_model(&call, cache).await {
                Ok(result) => {
                    return Ok(TurnResult {
                        fallback: (index > 0).then(|| Arc::clone(id)),
                        tools: std::mem::take(&mut turn.request.tools),
                        ..result
                    });
                }
                Err(error) => error,
            };
            let rules_out_fallback = matches!(
                error.class,
                ErrorClass::Misconfigured | ErrorClass::Rejected
            );
            errors.push(error);
            if rules_out_fallback {
                break;
            }
        }
        Err(combine_errors(&errors))
    }

    /// Asks one model, unless the cache has its answer.
    async fn ask_model(
        &self,
        call: &ModelCall<'_>,
        cache: Option<ResponseCache<'_>>,
    ) -> Result<TurnResult, GatewayError> {
        let Some(model) = self.models.get(call.name) else {
            let message = match self.unavailable_models.get(call.name) {
                Some(reason) => reason.clone(),
                None => format!("the model `{}` has no gateway", call.name),
            };
            return Err(GatewayError::mistaken(message));
        };

        let Some(cache) = cache else {
            return self.send_with_files(model, call).await;
        };
        let key = cache.key(&model.params.identity, call.request);
        if let Some(reply) = cache.get(&key).await {
            debug!(model = call.name, %key, "the response cache has the answer");
            return Ok(TurnResult {
                reply,
                cost: Some(0.0),
                is_cached: true,
                ..TurnResult::default()
            });
        }

        debug!(model = call.name, %key, "the response cache has no answer");
        let result = self.send_with_files(model, call).await?;
        cache.put(&key, call.request, &result.reply).await;
        Ok(result)
    }

    /// The cache knows a file by its digest, so its bytes are read only here.
    async fn send_with_files(
        &self,
        model: &Model,
        call: &ModelCall<'_>,
    ) -> Result<TurnResult, GatewayError> {
        let attacher = Attacher {
            model: call.name,
            gateway: &*model.gateway,
            files: self.files.as_deref(),
        };
        let with_files = Box::pin(attacher.prepare(call.request)).await?;
        let request = with_files.as_ref().unwrap_or(call.request);
        model.ask(&ModelCall { request, ..*call }).await
    }
}

fn report_fallback(call: &ModelCall<'_>, error: &GatewayError) {
    let place = &call.request.context;
    warn!(
        run = %place.run,
        step = %place.step,
        model = call.name,
        after = ?error.class,
        "falling back to another model"
    );
    (call.observer)(Progress::FallingBack {
        model: call.name,
        reason: &error.message,
    });
}

/// Returns the failure of a turn that no model has answered. The last error decides its kind.
fn combine_errors(errors: &[GatewayError]) -> Failure {
    let messages: Vec<_> = errors.iter().map(|error| error.message.as_str()).collect();
    let mut failure = Failure::new(FailureKind::Provider, messages.join("; and "));

    // An outage stays one if a fallback merely cannot take the input, since a retry may succeed.
    let is_from_provider = |error: &&GatewayError| error.kind != FailureKind::InvalidInput;
    if let Some(last) = errors.iter().rfind(is_from_provider).or(errors.last()) {
        failure.kind = last.kind;
        failure.is_outage = last.class != ErrorClass::Rejected
            && matches!(last.kind, FailureKind::Provider | FailureKind::Timeout);
    }
    failure
}
