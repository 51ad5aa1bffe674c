//! Calls a capability by an HTTP request.
//!
//! `request` fills in the binding with a call's arguments, `sender` gets a successful response to
//! it, and `response` reads that as a result. `pagination` repeats the three for each page.

mod binding;
mod body;
mod challenge;
mod file_name;
mod link;
mod multipart;
mod pagination;
mod redirect;
mod request;
mod response;
mod sender;
mod text_body;
mod typos;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use stipule_engine::Capability;
use stipule_engine::capability::{CallError, Description, Envelope};

pub use self::binding::{CursorPlace, HttpBinding, Pagination};
pub use self::body::check_map_body;
use self::pagination::Paginator;
use self::request::RequestTemplate;
use self::response::ResponseReader;
use self::sender::Sender;
use crate::auth::Auth;
use crate::environment::BindingEnvironment;
use crate::file_values::{FileStore, GivenFiles};
use crate::options::CallOptions;
use crate::transport::ClientPool;
use crate::wait_budget::WaitBudget;

/// A capability that makes an HTTP request for each call, or one for each page of a list.
pub struct HttpCapability {
    binding: HttpBinding,
    options: CallOptions,
    environment: Arc<BindingEnvironment>,
    clients: ClientPool,
}

impl HttpCapability {
    /// Makes a capability. Its HTTP clients are built on first use.
    pub fn new(
        binding: HttpBinding,
        options: CallOptions,
        environment: &Arc<BindingEnvironment>,
    ) -> Self {
        Self {
            binding,
            options,
            environment: Arc::clone(environment),
            clients: ClientPool::default(),
        }
    }
}

#[async_trait]
impl Capability for HttpCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        // Without a body, a request can use only the names and sizes of files.
        let mut files = GivenFiles::default();
        if self.binding.has_body() {
            files = GivenFiles::open(args, envelope).await?;
        }

        let template = RequestTemplate {
            files: &files,
            binding: &self.binding,
            environment: &self.environment,
            clients: &self.clients,
            args,
            envelope,
        };
        let mut sender = Sender {
            auth: self.binding.auth.as_ref(),
            options: &self.options,
            environment: &self.environment,
            clients: &self.clients,
            budget: self.options.wait_budget(envelope),
        };
        let reader = ResponseReader {
            binding: &self.binding,
            options: &self.options,
            redactor: self.environment.redactor(),
            store: FileStore::new(envelope, self.environment.redactor()),
            args,
        };

        if let Some(pagination) = &self.binding.pagination {
            let paginator = Paginator {
                pagination,
                template,
                sender,
                reader,
            };
            return paginator.fetch_all().await;
        }

        let request = template.render(None).await?;
        let response = sender.send(request).await?;
        reader.read_result(response).await
    }

    /// Lists the arguments that the binding uses. A model that is shown no parameters makes some
    /// up, and those would be dropped.
    async fn describe(&self) -> Result<Description, CallError> {
        let Some(names) = &self.options.contract.used_arguments else {
            return Ok(Description::default());
        };

        let properties: Map<_, _> = names.iter().map(|name| (name.clone(), json!({}))).collect();
        let schema = json!({
            "type": "object",
            "properties": properties,
            "additionalProperties": false,
        });
        Ok(Description {
            text: None,
            input_schema: Some(schema),
        })
    }

    async fn probe(&self) -> Result<String, CallError> {
        let Some(auth @ Auth::OAuth(_)) = &self.binding.auth else {
            return Ok("its settings are complete (no call was made)".to_owned());
        };

        let mut budget = WaitBudget::new(self.options.timeout);
        auth.header(&self.environment, &mut budget).await?;
        Ok("it got an OAuth token (no call was made)".to_owned())
    }
}
