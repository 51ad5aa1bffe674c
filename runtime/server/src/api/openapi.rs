//! Building the router and the OpenAPI document together from the handlers' types, so that they
//! cannot disagree.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stipule_engine::RUNTIME_VERSION;
use stipule_workspace::Right;

use super::HEALTH_PATH;
use super::request::{ApiRequest, FromBody, Nothing, RawBody};
use crate::access::tokens::list_alternatives;
use crate::error::ApiError;
use crate::state::ServerState;

const DOCUMENT_PATH: &str = "/openapi.json";

/// A type that a query or a body is read as.
pub(super) trait Input: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

/// A type that a handler returns when all is well.
pub(super) trait Reply: IntoResponse + 'static {
    /// Returns the OpenAPI description of its responses, by status.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

impl<T: Serialize + JsonSchema + 'static> Reply for Json<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({"200": describe_response::<T>("Success.", schemas)})
    }
}

/// Returns the OpenAPI description of a response whose body is a `T` as JSON.
pub(super) fn describe_response<T: JsonSchema>(
    description: &str,
    schemas: &mut SchemaGenerator,
) -> Value {
    json!({
        "description": description,
        "content": {"application/json": {"schema": schemas.subschema_for::<T>()}},
    })
}

/// Collects operations.
pub(super) struct Api {
    router: Router<Arc<ServerState>>,
    paths: Value,
    schemas: SchemaGenerator,
    /// The operation that was added last.
    last: Option<Operation>,
}

#[derive(Clone, Copy)]
struct Operation {
    path: &'static str,
    /// The method as OpenAPI spells it.
    method: &'static str,
    method_filter: MethodFilter,
    /// Any one of these admits a caller.
    rights: &'static [Right],
    summary: &'static str,
}

impl Api {
    pub(super) fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12().for_serialize();
        settings.definitions_path = "/components/schemas".into();
        Self {
            router: Router::new(),
            paths: json!({}),
            schemas: settings.into_generator(),
            last: None,
        }
    }

    /// Adds a `GET` operation. Any one of `rights` admits a caller.
    pub(super) fn get<Q, R, F>(
        self,
        path: &'static str,
        rights: &'static [Right],
        summary: &'static str,
        handler: fn(ApiRequest<Q, Nothing>) -> F,
    ) -> Self
    where
        Q: Input,
        R: Reply,
        F: Future<Output = Result<R, ApiError>> + Send + 'static,
    {
        let operation = Operation {
            path,
            method: "get",
            method_filter: MethodFilter::GET,
            rights,
            summary,
        };
        self.add(operation, handler)
    }

    /// Adds a `POST` operation. Any one of `rights` admits a caller.
    pub(super) fn post<Q, B, R, F>(
        self,
        path: &'static str,
        rights: &'static [Right],
        summary: &'static str,
        handler: fn(ApiRequest<Q, B>) -> F,
    ) -> Self
    where
        Q: Input,
        B: Input,
        R: Reply,
        F: Future<Output = Result<R, ApiError>> + Send + 'static,
    {
        let operation = Operation {
            path,
            method: "post",
            method_filter: MethodFilter::POST,
            rights,
            summary,
        };
        let mut api = self.add(operation, handler);

        let schema = inline_schema::<B>();
        api.paths[path]["post"]["requestBody"] = json!({
            "required": schema.get("required").is_some(),
            "content": {"application/json": {"schema": schema}},
        });
        api
    }

    /// Adds a `POST` operation whose body is a file. Any one of `rights` admits a caller.
    pub(super) fn upload<Q, R, F>(
        self,
        path: &'static str,
        rights: &'static [Right],
        summary: &'static str,
        handler: fn(ApiRequest<Q, RawBody>) -> F,
    ) -> Self
    where
        Q: Input,
        R: Reply,
        F: Future<Output = Result<R, ApiError>> + Send + 'static,
    {
        let operation = Operation {
            path,
            method: "post",
            method_filter: MethodFilter::POST,
            rights,
            summary,
        };
        let mut api = self.add(operation, handler);

        let schema = json!({"type": "string", "format": "binary"});
        api.paths[path]["post"]["requestBody"] = json!({
            "required": true,
            "content": {"application/octet-stream": {"schema": schema}},
        });
        api
    }

    /// Documents a header of the operation that was added last.
    pub(super) fn header(mut self, name: &str, description: &str) -> Self {
        if let Some(last) = self.last
            && let Some(parameters) =
                self.paths[last.path][last.method]["parameters"].as_array_mut()
        {
            parameters.push(json!({
                "name": name,
                "in": "header",
                "description": description,
                "schema": {"type": "string", "minLength": 1},
            }));
        }
        self
    }

    /// Returns the router, which also serves the OpenAPI document.
    pub(super) fn into_router(mut self) -> Router<Arc<ServerState>> {
        self.paths[HEALTH_PATH]["get"] = json!({
            "operationId": "check_health",
            "summary": "Check health",
            "security": [],
            "responses": {"200": {"description": "The server is healthy."}},
        });
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "stipule", "version": RUNTIME_VERSION},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "schemas": self.schemas.take_definitions(true),
            },
        });

        let headers = [(header::CONTENT_TYPE, "application/json")];
        let response = (headers, Bytes::from(document.to_string()));
        self.router.route(DOCUMENT_PATH, get(response))
    }

    fn add<Q, B, R, F>(mut self, operation: Operation, handler: fn(ApiRequest<Q, B>) -> F) -> Self
    where
        Q: Input,
        B: FromBody + Send + 'static,
        R: Reply,
        F: Future<Output = Result<R, ApiError>> + Send + 'static,
    {
        let schemas = &mut self.schemas;
        let mut responses = R::describe(schemas);
        responses["4XX"] = describe_response::<ApiError>(
            "The request was refused. The body has the reason.",
            schemas,
        );
        responses["503"] = describe_response::<ApiError>(
            "The store cannot be used, or the server is shutting down.",
            schemas,
        );
        self.paths[operation.path][operation.method] = json!({
            "operationId": operation.id(),
            "summary": operation.summary,
            "description": operation.describe_rights(),
            "parameters": parameters(operation.path, &inline_schema::<Q>()),
            "responses": responses,
        });

        let serve = move |State(state), request: Request| async move {
            handler(ApiRequest::read(state, operation.path, operation.rights, request).await?).await
        };
        self.router = self
            .router
            .route(operation.path, on(operation.method_filter, serve));
        self.last = Some(operation);
        self
    }
}

impl Operation {
    /// Makes an id such as `get_run_decisions` of a summary such as "Get a run's decisions".
    fn id(self) -> String {
        let words = self
            .summary
            .to_lowercase()
            .replace("'s", "")
            .replace(" a ", " ");
        words.replace(' ', "_")
    }

    fn describe_rights(self) -> String {
        if self.rights.is_empty() {
            return "Accepts any valid token.".to_owned();
        }
        format!("Needs the right {}.", list_alternatives(self.rights))
    }
}

/// Returns the schema of what is read as `T`, without references.
fn inline_schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

/// Describes the `{id}` and the `{digest}` in a path, and each property of the query's schema.
fn parameters(path: &str, query: &Value) -> Vec<Value> {
    let mut parameters = Vec::new();
    if path.contains("{id}") {
        let description = if path.starts_with("/api/runs") {
            "A run's id."
        } else {
            "A skill's id, or `ID@VERSION`."
        };
        parameters.push(json!({
            "name": "id",
            "in": "path",
            "required": true,
            "description": description,
            "schema": {"type": "string"},
        }));
    }
    if path.contains("{digest}") {
        parameters.push(json!({
            "name": "digest",
            "in": "path",
            "required": true,
            "description": "The `$file` of a file that the run holds.",
            "schema": {"type": "string"},
        }));
    }

    let Some(properties) = query["properties"].as_object() else {
        return parameters;
    };
    for (name, schema) in properties {
        let required = query["required"].as_array();
        parameters.push(json!({
            "name": name,
            "in": "query",
            "required": required.is_some_and(|names| names.contains(&json!(name))),
            "description": schema["description"].as_str().unwrap_or_default(),
            "schema": without_null(schema),
        }));
    }
    parameters
}

/// A query has no way to say null.
fn without_null(schema: &Value) -> Value {
    let mut schema = schema.clone();
    for keyword in ["type", "enum"] {
        if let Some(Value::Array(options)) = schema.get_mut(keyword) {
            options.retain(|option| !option.is_null() && option != "null");
        }
    }
    schema
}
