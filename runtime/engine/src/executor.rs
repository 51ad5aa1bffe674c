//! Performing one effect.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::gateway::{GatewayError, Tokens};
use crate::{Effect, Gateway, Signal};

/// The adapters that a plan's effects go through.
#[derive(Default)]
pub struct Executor {
    /// By their names in the project.
    pub models: HashMap<String, Arc<Model>>,
}

pub struct Model {
    gateway: Box<dyn Gateway>,
    price: Option<Price>,
    /// Shared by every run that uses this model.
    slots: Semaphore,
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
}

impl Price {
    fn of(self, tokens: Tokens) -> f64 {
        let fresh = tokens.input.saturating_sub(tokens.cache_read);
        (fresh as f64 * self.input + tokens.cache_read as f64 * self.cache_read + tokens.output as f64 * self.output)
            / 1e6
    }
}

impl Model {
    pub fn new(gateway: Box<dyn Gateway>, price: Option<Price>, concurrency: usize) -> Self {
        Self { gateway, price, slots: Semaphore::new(concurrency) }
    }
}

impl Executor {
    pub(crate) async fn perform(self: Arc<Self>, effect: Effect) -> Signal {
        match effect {
            Effect::Turn { path, model, request } => {
                let Some(model) = self.models.get(&model.name) else {
                    let reply = Err(GatewayError::Provider(format!("the model `{}` has no gateway", model.name)));
                    return Signal::Answered { path, reply, cost: None };
                };
                let _slot = model.slots.acquire().await;
                let reply = model.gateway.complete(&request).await;
                let cost = reply.as_ref().ok().and_then(|reply| Some(model.price?.of(reply.tokens?)));
                Signal::Answered { path, reply, cost }
            }
        }
    }
}
