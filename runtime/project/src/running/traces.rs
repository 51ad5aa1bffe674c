//! Telling a tracer what no run's log holds: who has started this process, and where the models
//! are.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use stipule_engine::event::Event;
use stipule_engine::gateway::Request;
use stipule_engine::trace::{Endpoint, Locator, Trace, TraceParent, Tracer};
use stipule_engine::{Path, RunId};

use crate::Project;
use crate::config::{Config, ModelConfig, Reach};

impl Project {
    /// Puts the runs that this project starts into the trace of `caller`, and gives the addresses
    /// of models also to the runs that it resumes. Call it after [`traced_by`](Self::traced_by).
    ///
    /// A run remembers its caller even if this process sends no spans, since a worker may.
    pub fn traced_under(self, caller: Option<TraceParent>) -> Self {
        if self.tracer.is_none() && caller.is_none() {
            return self;
        }

        let models = Models::InFiles(Box::new(self.clone()));
        let tracer = Informed {
            inner: self.tracer.clone(),
            caller,
            models,
        };
        self.traced_by(Some(Arc::new(tracer)))
    }

    /// Returns this project with a tracer that locates models as `config` does, whatever the files
    /// say later.
    pub(super) fn traced_with_models_of(&self, config: &Config) -> Self {
        let Some(inner) = &self.tracer else {
            return self.clone();
        };

        let mut endpoints = HashMap::new();
        for (name, model) in &config.models {
            if let Some(endpoint) = endpoint_of(model) {
                endpoints.insert(name.clone(), endpoint);
            }
        }

        let locator: Locator = Arc::new(move |model| endpoints.get(&model.name).cloned());
        let tracer = Informed {
            inner: Some(Arc::clone(inner)),
            caller: inner.caller(),
            models: Models::Known(locator),
        };
        self.clone().traced_by(Some(Arc::new(tracer)))
    }

    /// Returns the `traceparent` that a new run remembers, unless its own request has one.
    pub(crate) fn traceparent(&self) -> Option<String> {
        Some(self.tracer.as_ref()?.caller()?.to_string())
    }
}

struct Informed {
    inner: Option<Arc<dyn Tracer>>,
    caller: Option<TraceParent>,
    models: Models,
}

enum Models {
    Known(Locator),
    /// Endpoints are read again for each driver, as they are for the driver's own requests.
    InFiles(Box<Project>),
}

impl Tracer for Informed {
    fn follow(&self, run: &RunId, past: &[Event]) -> Box<dyn Trace> {
        let Some(inner) = &self.inner else {
            return Box::new(Untraced);
        };

        let locator = match &self.models {
            Models::Known(locator) => Arc::clone(locator),
            Models::InFiles(project) => reading_locator(Project::clone(project)),
        };
        let mut trace = inner.follow(run, past);
        trace.locate_models_with(locator);
        trace
    }

    fn caller(&self) -> Option<TraceParent> {
        self.caller
    }
}

/// Returns a locator that reads the configuration once for each model that it is asked about.
fn reading_locator(project: Project) -> Locator {
    let known = Mutex::new(HashMap::new());
    Arc::new(move |model| {
        let read = || {
            // A model that `--model PROVIDER/MODEL` has named is in the configuration only once it
            // is forced.
            let config = project.config_with(Some(&model.name)).ok()?;
            endpoint_of(config.models.get(&model.name)?)
        };
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(model.name.clone()).or_insert_with(read).clone()
    })
}

fn endpoint_of(model: &ModelConfig) -> Option<Endpoint> {
    let Reach::Remote(settings) = &model.reach else {
        return None;
    };
    let host = settings.base_url.host_str()?.trim_matches(['[', ']']);
    Some(Endpoint {
        host: host.to_owned(),
        port: settings.base_url.port_or_known_default()?,
    })
}

/// The trace of a process that sends no spans.
struct Untraced;

impl Trace for Untraced {
    fn committed(&mut self, _: &[Event]) {}

    fn asking(&mut self, _: &Path, _: &Request) {}

    fn traceparent(&self, _: &Path) -> Option<String> {
        None
    }
}
