//! Filling a binding in with a call's arguments.

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Method, Request, Url};
use serde_json::{Map, Value};
use stipule_contracts::json;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_engine::capability::Envelope;
use stipule_models::root_cause;
use stipule_plan::expression::{Form, Formula};

use super::body::BodyType;
use super::paging::{Cursor, CursorPlace};
use super::{Http, header_map, text_body, web_address};
use crate::environment::{percent_encoded, percent_encoded_path};

impl Http {
    /// Builds the request, but for the header that `auth` gives.
    pub(super) fn build_request(
        &self,
        args: &Value,
        envelope: Envelope<'_>,
        cursor: Option<&Cursor<'_>>,
    ) -> Result<Request, CallError> {
        let mut url = self.url(args)?;
        if let Some(cursor) = cursor
            && cursor.place == CursorPlace::Query
        {
            set_query_parameter(&mut url, cursor.name, &json::to_text(&cursor.value));
        }

        let mut pairs = self
            .environment
            .pairs(self.request.headers.as_ref(), args)?;
        if let Some(key) = envelope.idempotency_key {
            pairs.push((
                "Idempotency-Key".to_owned(),
                key.chars().map(header_safe).collect(),
            ));
        }
        if let Some(parent) = envelope.traceparent {
            pairs.push(("traceparent".to_owned(), parent.to_owned()));
        }
        let mut headers = header_map(pairs)?;

        let method = Method::from_bytes(self.request.method.as_bytes())
            .map_err(|error| NotApplied(error.to_string()))?;
        let mut builder = self.clients.for_url(&url)?.request(method, url);
        if self.request.body.is_some() || self.request.sends_arguments_as_body() {
            let content_type = headers
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
            let body_type = BodyType::of(&String::from_utf8_lossy(content_type.as_bytes()))
                .map_err(NotApplied)?;
            builder = builder.body(self.body(&body_type, args, cursor)?);
        }
        builder
            .headers(headers)
            .build()
            .map_err(|error| NotApplied(root_cause(&error.without_url())))
    }

    /// An argument stays inside its path segment or query value, and never chooses the host.
    fn url(&self, args: &Value) -> Result<Url, CallError> {
        let mut text = String::new();
        for piece in self.environment.pieces(&self.request.url, args)? {
            let part = json::to_text(&piece.value);
            let is_past_host = text
                .split_once("://")
                .is_some_and(|(_, rest)| rest.contains(['/', '?']));

            if piece.has_args {
                if !is_past_host {
                    return Err(NotApplied(
                        "an argument cannot stand before the path of its `url`".to_owned(),
                    ));
                }
                if piece.value.is_null() || (part.is_empty() && !text.contains('?')) {
                    return Err(NotApplied(
                        "an argument that its `url` needs is missing or empty".to_owned(),
                    ));
                }
                text += &percent_encoded(&part);
            } else if piece.has_secrets && is_past_host {
                // Left to the URL parser, a secret could be cut at `#`.
                text += &percent_encoded_path(&part);
            } else {
                text += &part;
            }
        }

        let before_query = text.split(['?', '#']).next().unwrap_or_default();
        if before_query
            .split('/')
            .any(|segment| matches!(segment, "." | ".."))
        {
            return Err(NotApplied(
                "a part of its `url` would be `.` or `..`".to_owned(),
            ));
        }

        let mut url = web_address("url", &text)?;
        for (name, value) in self.environment.pairs(self.request.query.as_ref(), args)? {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        Ok(url)
    }

    fn body(
        &self,
        body_type: &BodyType,
        args: &Value,
        cursor: Option<&Cursor<'_>>,
    ) -> Result<Vec<u8>, CallError> {
        let mut value = match &self.request.body {
            Some(body) => self.evaluate_body(body, body_type, args)?,
            None => args.clone(),
        };

        if let Some(cursor) = cursor
            && cursor.place == CursorPlace::Body
        {
            put_cursor(&mut value, cursor)?;
        }
        body_type.encode(&value).map_err(NotApplied)
    }

    fn evaluate_body(
        &self,
        body: &Formula,
        body_type: &BodyType,
        args: &Value,
    ) -> Result<Value, CallError> {
        let value = self.environment.evaluate(body, args)?;
        let Form::Expression(template) = &body.form else {
            return Ok(value);
        };

        // A `Content-Type` that is an expression is not known before now.
        text_body::check(template, body_type).map_err(NotApplied)?;
        if text_body::is_alone(template) || !value.is_string() {
            return Ok(value);
        }

        let pieces = self.environment.pieces(template, args)?;
        text_body::join(&pieces, body_type)
            .map(Value::from)
            .map_err(NotApplied)
    }
}

/// Replaces a parameter, and leaves the others spelled as they are.
fn set_query_parameter(url: &mut Url, name: &str, value: &str) {
    let is_replaced =
        |pair: &str| url::form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == name);
    let others: Vec<_> = url
        .query()
        .unwrap_or_default()
        .split('&')
        .filter(|pair| !is_replaced(pair))
        .collect();

    let query = others.join("&");
    url.set_query(Some(&query));
    url.query_pairs_mut().append_pair(name, value);
}

fn header_safe(character: char) -> String {
    if character.is_ascii_graphic() && character != '%' {
        character.to_string()
    } else {
        percent_encoded(&character.to_string())
    }
}

/// A name with dots, such as GraphQL's `variables.after`, leads into the body's maps.
fn put_cursor(body: &mut Value, cursor: &Cursor<'_>) -> Result<(), CallError> {
    let mut place = body;
    for name in cursor.name.split('.') {
        if place.is_null() {
            *place = Value::Object(Map::new());
        }
        let Value::Object(fields) = place else {
            return Err(NotApplied(format!(
                "its body has no map to hold the cursor `{}`",
                cursor.name
            )));
        };
        place = fields.entry(name).or_insert(Value::Null);
    }
    *place = cursor.value.clone();
    Ok(())
}
