//! Performs the effects that the machine requests, and turns their results into signals.
//!
//! The executor logs diagnostics through `tracing`. They hold ids, names, counts and kinds of
//! error, but never a prompt, an input, a result or an error's message, which may quote any of
//! those.

mod assignment;
mod attachments;
mod cache;
mod call;
mod guard;
mod meter;
mod model;
mod price;
#[cfg(test)]
mod tests;
mod tools;
mod turn;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use self::meter::Meter;
pub use self::model::{Model, ModelParams};
pub use self::price::{Price, Rates};
use crate::capability::{CallError, Envelope};
use crate::files::{CallFiles, FileService};
use crate::store::AnswerCache;
use crate::{Capability, Effect, Observer, Signal, Timestamp};

/// How long an adapter may take if neither its binding nor the step sets a limit.
const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The adapters through which a plan's effects are performed.
#[derive(Default)]
pub struct Executor {
    /// The models, by their names in the project.
    pub models: HashMap<String, Arc<Model>>,
    /// Why each model that only a rollout's candidate needs cannot be used in this process.
    pub unavailable_models: HashMap<String, String>,
    /// The capabilities, by their names in the project.
    pub capabilities: HashMap<String, Binding>,
    /// Where the bytes of files are kept.
    pub files: Option<Arc<dyn FileService>>,
}

/// The adapter that a capability is bound to.
#[derive(Clone)]
pub struct Binding {
    /// The adapter that makes the calls.
    pub adapter: Arc<dyn Capability>,
    /// How long one call may take.
    pub timeout: Option<Duration>,
}

/// What the executor borrows from its caller for one effect.
#[derive(Clone, Copy)]
pub(crate) struct EffectContext<'a> {
    pub observer: &'a Observer,
    /// The response cache. A rehearsal has none, so that it always asks the model.
    pub cache: Option<&'a dyn AnswerCache>,
}

impl Executor {
    /// Performs one effect. Every failure, including an adapter's panic, is a part of the signal.
    pub(crate) async fn perform(
        &self,
        effect: Effect,
        traceparent: Option<String>,
        context: EffectContext<'_>,
    ) -> Signal {
        match effect {
            Effect::Turn(turn) => {
                let path = turn.path.clone();
                let meter = Meter::new(turn.allowance);
                let result = self.take_turn(turn, &meter, context).await;
                let lost = meter.lost();
                Signal::TurnFinished { path, result, lost }
            }
            Effect::Call {
                path,
                port,
                idempotency_key,
                deadline,
                skills,
                files,
            } => {
                let files = CallFiles::new(self.files.clone(), files);
                let envelope = Envelope {
                    idempotency_key: idempotency_key.as_deref(),
                    traceparent: traceparent.as_deref(),
                    time_limit: deadline.map(time_until),
                    files: Some(&files),
                    skills: skills.as_deref(),
                    path_policy: Some(port.path_policy()),
                };
                let mut result = self.call(&path, &port, envelope).await;

                // The call has been made, so a file that cannot be stored leaves a write in doubt.
                if let Ok(value) = &mut result
                    && let Err(cause) = Box::pin(files.add_inline(value)).await
                {
                    result = Err(CallError::Unknown(cause));
                }
                let files = files.into_added();
                Signal::CallFinished {
                    path,
                    result,
                    files,
                }
            }
            Effect::ReadText(file) => {
                let text = match &self.files {
                    Some(files) => files.text(&file).await,
                    None => Err("there is no store for files".to_owned()),
                };
                let digest = file.digest;
                Signal::TextRead { digest, text }
            }
            Effect::Resolve {
                path,
                contract,
                args,
            } => {
                let args = self.resolve_args(&contract, args).await;
                Signal::ArgsResolved { path, args }
            }
            Effect::Wake { path, at } => {
                tokio::time::sleep(time_until(at)).await;
                Signal::TimerFired { path, at }
            }
        }
    }
}

fn time_until(deadline: Timestamp) -> Duration {
    deadline.since(Timestamp::now())
}
