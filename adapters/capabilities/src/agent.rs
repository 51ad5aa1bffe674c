//! Forwards to the `command` gateway.

// REMOVE: use stipule_models::CommandGateway::new(program.bind(&environment), redactor, timeout)

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stipule_engine::Gateway;
use stipule_engine::gateway::{GatewayError, Reply, Request};
use stipule_models::CommandGateway;

use crate::{Environment, Program};

#[doc(hidden)]
pub struct Agent {
    pub program: Program,
    pub environment: Arc<Environment>,
    pub timeout: Duration,
}

impl Agent {
    fn gateway(&self) -> CommandGateway {
        let redactor = self.environment.redactor().clone();
        CommandGateway::new(self.program.bind(&self.environment), redactor, self.timeout)
    }
}

#[async_trait]
impl Gateway for Agent {
    async fn complete(&self, request: &Request) -> Result<Reply, GatewayError> {
        self.gateway().complete(request).await
    }

    async fn probe(&self) -> Result<String, GatewayError> {
        self.gateway().probe().await
    }
}
