//! Making the engine's driver for a run.

use std::collections::HashMap;
use std::sync::Arc;

use stipule_engine::event::Event;
use stipule_engine::trace::{Endpoint, Trace, Tracer};
use stipule_engine::{Driver, Executor, RunId, Stop};
use stipule_plan::Plan;
use stipule_workspace::{Adapters, LivePolicy, Notifier, Result, Workspace};

use super::follow_ups::FollowUpState;
use crate::backend::Backend;

/// What all drivers of a process share.
#[derive(Clone)]
pub(crate) struct Drivers {
    pub backend: Backend,
    pub policy: Arc<LivePolicy>,
    pub notifier: Notifier,
    pub tracer: Option<Arc<dyn Tracer>>,
    pub stop: Stop,
    pub follow_ups: FollowUpState,
}

/// The models and capabilities of one plan. The default has none.
#[derive(Clone, Default)]
pub(crate) struct RunAdapters {
    executor: Arc<Executor>,
    /// The address of each model, for the run's spans.
    endpoints: Arc<HashMap<String, Endpoint>>,
}

impl Drivers {
    /// Makes a driver that asks models and makes calls with `adapters`.
    pub(crate) async fn driver(&self, adapters: &RunAdapters) -> Result<Driver> {
        let mut tracer: Option<Arc<dyn Tracer>> = None;
        if let Some(inner) = &self.tracer {
            tracer = Some(Arc::new(TracerWithEndpoints {
                inner: Arc::clone(inner),
                endpoints: Arc::clone(&adapters.endpoints),
            }));
        }

        Ok(Driver {
            store: Arc::clone(self.backend.store().await?),
            executor: Arc::clone(&adapters.executor),
            policy: self.policy.clone(),
            observer: self.notifier.observer(),
            tracer,
            stop: self.stop.clone(),
            follow_ups: None,
        })
    }

    /// Makes a driver that can only write to a run's log. It needs no key and no adapter.
    pub(crate) async fn without_adapters(&self) -> Result<Driver> {
        self.driver(&RunAdapters::default()).await
    }

    /// Waits for the shadows and judges that this process has stored.
    pub(crate) async fn wait_for_follow_ups(&self) {
        if self.follow_ups.is_working() {
            self.notifier.waiting_for("shadows and monitors");
            self.follow_ups.wait().await;
        }
    }
}

impl RunAdapters {
    /// Makes the adapters that `plan` uses.
    ///
    /// They take over the capabilities of `shared`, so that a batch starts each MCP server once.
    pub(crate) fn new(
        factory: &Adapters,
        workspace: &Workspace,
        plan: &Plan,
        shared: Option<&Self>,
    ) -> Result<Self> {
        let mut executor = factory.executor(workspace, plan)?;
        if let Some(shared) = shared {
            for (name, binding) in &shared.executor.capabilities {
                if workspace.settings().capabilities.contains_key(name) {
                    executor.capabilities.insert(name.clone(), binding.clone());
                }
            }
        }

        Ok(Self {
            executor: Arc::new(executor),
            endpoints: Arc::new(workspace.model_endpoints()),
        })
    }

    pub(crate) fn executor(&self) -> &Arc<Executor> {
        &self.executor
    }
}

/// Tells each trace where the models are, which no run's log holds.
struct TracerWithEndpoints {
    inner: Arc<dyn Tracer>,
    endpoints: Arc<HashMap<String, Endpoint>>,
}

impl Tracer for TracerWithEndpoints {
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace> {
        let endpoints = Arc::clone(&self.endpoints);
        let mut trace = self.inner.follow(run, past);
        trace.locate_models_with(Arc::new(move |model| endpoints.get(&model.name).cloned()));
        trace
    }
}
