//! The router and the OpenAPI document, both made from the handlers' types, so that they cannot
//! disagree.

use std::sync::Arc;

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
use stipule_project::Right;
use stipule_project::contracts::suggest;
use stipule_project::engine::RUNTIME_VERSION;

use super::call::{Call, Nothing};
use crate::refusal::Refusal;
use crate::service::Service;

const PATH: &str = "/openapi.json";

pub(super) trait Input: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

/// What a handler gives when all is well.
pub(super) trait Reply: IntoResponse + 'static {
    /// Its responses, by status.
    fn describe(schemas: &mut SchemaGenerator) -> Value;
}

impl<T: Serialize + JsonSchema + 'static> Reply for Json<T> {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        json!({"200": response::<T>("Done.", schemas)})
    }
}

pub(super) fn response<T: JsonSchema>(description: &str, schemas: &mut SchemaGenerator) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schemas.subschema_for::<T>()}}})
}

pub(super) struct Api {
    router: Router<Arc<Service>>,
    paths: Value,
    /// The path and the method of the operation that was added last.
    latest: (&'static str, &'static str),
    schemas: SchemaGenerator,
}

impl Api {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            router: Router::new(),
            paths: json!({}),
            latest: ("", ""),
            schemas: settings.for_serialize().into_generator(),
        }
    }

    /// Any one of `rights` lets a caller in.
    pub(super) fn get<
        Q: Input,
        R: Reply,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    >(
        self,
        path: &'static str,
        rights: &'static [Right],
        summary: &str,
        handler: fn(Call<Q, Nothing>) -> F,
    ) -> Self {
        self.add((path, "get"), MethodFilter::GET, rights, summary, handler)
    }

    pub(super) fn post<
        Q: Input,
        B: Input,
        R: Reply,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    >(
        self,
        path: &'static str,
        rights: &'static [Right],
        summary: &str,
        handler: fn(Call<Q, B>) -> F,
    ) -> Self {
        let (mut api, schema) = (
            self.add((path, "post"), MethodFilter::POST, rights, summary, handler),
            inline::<B>(),
        );
        let is_required = schema.get("required").is_some();
        api.paths[path]["post"]["requestBody"] =
            json!({"required": is_required, "content": {"application/json": {"schema": schema}}});
        api
    }

    /// Of the operation before it.
    pub(super) fn header(mut self, name: &str, description: &str) -> Self {
        let parameter = json!({"name": name, "in": "header", "description": description, "schema": {"type": "string", "minLength": 1}});
        let parameters = self.paths[self.latest.0][self.latest.1]["parameters"].as_array_mut();
        parameters
            .into_iter()
            .for_each(|all| all.push(parameter.clone()));
        self
    }

    pub(super) fn into_router(mut self) -> Router<Arc<Service>> {
        let text = |description: &str| json!({"200": {"description": description}});
        self.paths[super::HEALTH]["get"] = json!({"operationId": "check_health", "summary": "Check health", "security": [], "responses": text("It is serving.")});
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
        let document = (
            [(header::CONTENT_TYPE, "application/json")],
            axum::body::Bytes::from(document.to_string()),
        );
        self.router.route(PATH, get(document))
    }

    fn add<
        Q: Input,
        B: Input,
        R: Reply,
        F: Future<Output = Result<R, Refusal>> + Send + 'static,
    >(
        mut self,
        (path, method): (&'static str, &'static str),
        filter: MethodFilter,
        rights: &'static [Right],
        summary: &str,
        handler: fn(Call<Q, B>) -> F,
    ) -> Self {
        let mut responses = R::describe(&mut self.schemas);
        responses["4XX"] = response::<Refusal>("Refused, with the reason.", &mut self.schemas);
        responses["503"] = response::<Refusal>(
            "The store cannot be used, or the server is shutting down.",
            &mut self.schemas,
        );
        let needed =
            suggest::listed(rights.iter().map(|right| right.name())).replace(" and ", " or ");
        self.paths[path][method] = json!({
            "operationId": summary.to_lowercase().replace("'s", "").replace(" a ", " ").replace(' ', "_"),
            "summary": summary,
            "description": if rights.is_empty() { "Any token will do.".to_owned() } else { format!("Needs the right {needed}.") },
            "parameters": parameters(path, &inline::<Q>()),
            "responses": responses,
        });
        let serve = move |State(service), request: Request| async move {
            handler(Call::read(service, rights, request).await?).await
        };
        Self {
            router: self.router.route(path, on(filter, serve)),
            latest: (path, method),
            ..self
        }
    }
}

/// The schema of what is read as `T`.
fn inline<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn parameters(path: &str, query: &Value) -> Vec<Value> {
    let what = if path.starts_with("/api/runs") {
        "A run's id."
    } else {
        "A skill's id, or `ID@VERSION`."
    };
    let id = json!({"name": "id", "in": "path", "required": true, "description": what, "schema": {"type": "string"}});
    let named = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let is_required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let mut schema = schema.clone();
        // A query has no way to say null.
        for keyword in ["type", "enum"] {
            let listed = schema.get_mut(keyword).and_then(Value::as_array_mut);
            listed.into_iter().for_each(|list| list.retain(|it| !it.is_null() && it != "null"));
        }
        let description = schema["description"].as_str().unwrap_or_default();
        json!({"name": name, "in": "query", "required": is_required, "description": description, "schema": schema})
    });
    path.contains("{id}")
        .then_some(id)
        .into_iter()
        .chain(named)
        .collect()
}
