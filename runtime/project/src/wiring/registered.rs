//! The adapters that a program brings itself.

use std::collections::HashMap;
use std::sync::Arc;

use stipule_engine::{Capability, Gateway};

use crate::{Error, Project};

#[derive(Clone, Default)]
pub(crate) struct Registered {
    pub gateways: HashMap<String, Arc<dyn Gateway>>,
    pub capabilities: HashMap<String, Arc<dyn Capability>>,
}

impl Project {
    /// Lets `gateway` answer for the model that has this name in `stipule.yaml`, whatever its
    /// `provider`. The retries, limits and price that are written there still hold, and every
    /// answer is validated.
    pub fn with_gateway(mut self, model: &str, gateway: impl Gateway + 'static) -> Self {
        Arc::make_mut(&mut self.registered)
            .gateways
            .insert(model.to_owned(), Arc::new(gateway));
        Self {
            models: Arc::default(),
            ..self
        }
    }

    /// Lets `adapter` make the calls of the capability that has this name in `stipule.yaml`,
    /// whatever its binding. It gets only the calls that policy allows, and the project's secrets
    /// are redacted from what it gives back.
    pub fn with_capability(mut self, name: &str, adapter: impl Capability + 'static) -> Self {
        Arc::make_mut(&mut self.registered)
            .capabilities
            .insert(name.to_owned(), Arc::new(adapter));
        self
    }
}

pub(super) fn absent(name: &str, method: &str) -> Error {
    Error::usage(format!(
        "`{name}` is `registered` in `stipule.yaml`, and this program has not registered it"
    ))
    .help(format!(
        "run the workflow from the program that calls `Project::{method}`"
    ))
}
