//! A capability behind an HTTP request.

mod answer;
mod body;
mod challenge;
mod client;
mod compression;
mod exchange;
mod link;
mod misspelling;
mod paging;
mod redirect;
mod request;
mod text_body;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value, json};
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, Unknown};
use stipule_engine::capability::{Description, Envelope};
use stipule_plan::expression::{Expression, Form, Formula, With};

use self::answer::Answer;
use self::body::BodyType;
pub use self::body::check_map_body;
pub(crate) use self::client::{
    Clients, client_builder, error_text, header_map, media_type, read_body, web_address,
};
pub use self::paging::{CursorPlace, Paging};
use crate::patience::Patience;
use crate::{Auth, CallOptions, Charset, Environment};

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: &'static str,
    pub url: Expression,
    pub query: Option<Formula>,
    pub headers: Option<Formula>,
    pub body: Option<Formula>,
    pub auth: Option<Auth>,
    pub paging: Option<Paging>,
    pub result: Option<Formula>,
    /// The charset of an answer that names none.
    pub charset: Option<Charset>,
}

pub struct Http {
    request: HttpRequest,
    options: CallOptions,
    environment: Arc<Environment>,
    clients: Clients,
}

impl HttpRequest {
    /// Says why a body that is written as text would not arrive as it is meant under this
    /// `Content-Type`, if it would not.
    pub fn check_text_body(&self, content_type: &str) -> Result<(), String> {
        match self.body.as_ref().map(|body| &body.form) {
            Some(Form::Expression(template)) => {
                text_body::check(template, &BodyType::of(content_type)?)
            }
            _ => Ok(()),
        }
    }

    /// Says whether the body is the call's arguments.
    pub fn sends_arguments_as_body(&self) -> bool {
        self.body.is_none() && matches!(self.method, "POST" | "PUT" | "PATCH")
    }

    /// Returns the expressions that make up the request.
    pub fn request_expressions(&self) -> Vec<&Expression> {
        let mut expressions = vec![&self.url];
        for formula in [&self.query, &self.headers, &self.body]
            .into_iter()
            .flatten()
        {
            expressions.extend(formula.expressions());
        }
        expressions
    }

    /// Returns the expressions that read the response.
    pub fn response_expressions(&self) -> Vec<&Expression> {
        let mut expressions = self
            .result
            .as_ref()
            .map(Formula::expressions)
            .unwrap_or_default();
        if let Some(paging) = &self.paging {
            expressions.extend(&paging.items);
            expressions.extend(&paging.next);
        }
        expressions
    }

    /// Returns the names of the arguments that it uses, or nothing if it uses them as a whole.
    pub fn used_arguments(&self, idempotency_key: Option<&Expression>) -> Option<BTreeSet<String>> {
        if self.sends_arguments_as_body() {
            return None;
        }

        let mut expressions = self.request_expressions();
        expressions.extend(self.response_expressions());
        expressions.extend(idempotency_key);

        let mut names = BTreeSet::new();
        for expression in expressions {
            names.extend(
                expression
                    .members("args")
                    .ok()?
                    .into_iter()
                    .map(|(name, _)| name),
            );
        }
        Some(names)
    }
}

impl Http {
    pub fn new(request: HttpRequest, options: CallOptions, environment: &Arc<Environment>) -> Self {
        Self {
            request,
            options,
            environment: Arc::clone(environment),
            clients: Clients::default(),
        }
    }

    async fn call_once(
        &self,
        args: &Value,
        envelope: Envelope<'_>,
        patience: &mut Patience,
    ) -> Result<Value, CallError> {
        let request = self.build_request(args, envelope, None)?;
        let answer = self.exchange(request, patience).await?;

        let Some(result) = &self.request.result else {
            return self.plain_result(answer).await;
        };
        let head = answer.head();
        let body = if reads_body(result) {
            self.body_value(answer).await?
        } else {
            Value::Null
        };
        self.shape(result, head, body, args)
    }

    async fn plain_result(&self, answer: Answer) -> Result<Value, CallError> {
        let body = self.read_answer(answer).await?;
        Ok(self
            .options
            .choose_reading(body.value, || body.other_readings))
    }

    async fn body_value(&self, answer: Answer) -> Result<Value, CallError> {
        Ok(self.read_answer(answer).await?.value)
    }

    /// Evaluates `result`. `response` has the status and the headers.
    fn shape(
        &self,
        result: &Formula,
        mut response: Value,
        body: Value,
        args: &Value,
    ) -> Result<Value, CallError> {
        let status = response["status"].clone();
        response["body"] = body;

        // An expression could change an echoed secret so that the redactor no longer knows it.
        let mut names = json!({});
        names["response"] = self.environment.redactor().redact_value(response);
        result
            .evaluate(&With(&names, "args", args))
            .map_err(|error| {
                Unknown(format!(
                    "the server answered {status}, but its `result` fails: {error}"
                ))
            })
    }
}

/// An answer whose body is not wanted may be binary, or of any size.
fn reads_body(result: &Formula) -> bool {
    result
        .expressions()
        .iter()
        .any(|expression| match expression.members("response") {
            Ok(members) => members.iter().any(|(name, _)| name == "body"),
            Err(_) => true,
        })
}

#[async_trait]
impl Capability for Http {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let mut patience = self.options.patience(envelope);
        match &self.request.paging {
            Some(paging) => self.call_pages(paging, args, envelope, &mut patience).await,
            None => self.call_once(args, envelope, &mut patience).await,
        }
    }

    /// A model that is shown no parameters makes some up, and those would be dropped.
    async fn describe(&self) -> Result<Description, CallError> {
        let Some(known) = &self.options.contract.used_arguments else {
            return Ok(Description::default());
        };

        let properties: Map<_, _> = known.iter().map(|name| (name.clone(), json!({}))).collect();
        let schema =
            json!({"type": "object", "properties": properties, "additionalProperties": false});
        Ok(Description {
            text: None,
            input_schema: Some(schema),
        })
    }

    async fn probe(&self) -> Result<String, CallError> {
        let Some(auth @ Auth::OAuth(_)) = &self.request.auth else {
            return Ok("its settings are complete, and it was not called".to_owned());
        };
        auth.header(&self.environment, &mut Patience::new(self.options.timeout))
            .await?;
        Ok("it got an OAuth token, and it was not called".to_owned())
    }
}
