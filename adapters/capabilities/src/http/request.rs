//! Fills in a binding with a call's arguments.

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Request, Url};
use serde_json::{Map, Value};
use stipule_contracts::file::FileRef;
use stipule_engine::capability::CallError::{self, NotApplied};
use stipule_engine::capability::Envelope;
use stipule_plan::expression::{Form, Formula, Piece};
use stipule_source::json;
use stipule_support::http;
use url::form_urlencoded;

use super::binding::{CursorPlace, HttpBinding};
use super::body::{BodyType, Format};
use super::{multipart, text_body};
use crate::environment::BindingEnvironment;
use crate::file_values::{GivenFiles, substitute};
use crate::text::{percent_encode, percent_encode_path};
use crate::transport::{ClientPool, header_map, parse_http_url};

const JSON: &str = "application/json";

/// A binding with the arguments of one call, from which that call's requests are made.
pub(super) struct RequestTemplate<'a> {
    pub binding: &'a HttpBinding,
    pub environment: &'a BindingEnvironment,
    pub clients: &'a ClientPool,
    pub args: &'a Value,
    pub files: &'a GivenFiles,
    pub envelope: Envelope<'a>,
}

/// The cursor with which a request asks for a later page.
pub(super) struct Cursor<'a> {
    pub name: &'a str,
    pub place: CursorPlace,
    pub value: Value,
}

impl RequestTemplate<'_> {
    /// Builds a request, but for the header that `auth` gives.
    pub(super) async fn render(&self, cursor: Option<&Cursor<'_>>) -> Result<Request, CallError> {
        let mut url = self.url()?;
        if let Some(cursor) = cursor
            && cursor.place == CursorPlace::Query
        {
            set_query_parameter(&mut url, cursor.name, &json::to_text(&cursor.value));
        }
        let mut headers = self.headers()?;
        let method = Method::from_bytes(self.binding.method.as_bytes())
            .map_err(|error| NotApplied(error.to_string()))?;

        let client = self.clients.get(&url).await?;
        let mut builder = client.request(method, url);

        if self.binding.has_body() {
            builder = builder.body(self.body(&mut headers, cursor)?);
        }
        builder
            .headers(headers)
            .build()
            .map_err(|error| NotApplied(http::describe_error(error)))
    }

    fn url(&self) -> Result<Url, CallError> {
        let mut text = String::new();
        for piece in self
            .environment
            .evaluate_pieces(&self.binding.url, self.args)?
        {
            substitute::check_none_left(&json::to_text(&piece.value), self.args, "`url`")?;
            push_url_piece(&mut text, &piece)?;
        }
        if has_dot_segment(&text) {
            let message = "a path segment of `url` would be `.` or `..`";
            return Err(NotApplied(message.to_owned()));
        }

        let mut url = parse_http_url("url", &text)?;
        let query = self.binding.query.as_ref();
        for (name, value) in self.environment.evaluate_pairs(query, self.args)? {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        Ok(url)
    }

    fn headers(&self) -> Result<HeaderMap, CallError> {
        let headers = self.binding.headers.as_ref();
        let mut pairs = self.environment.evaluate_pairs(headers, self.args)?;

        if let Some(key) = self.envelope.idempotency_key {
            pairs.push(("Idempotency-Key".to_owned(), escape_for_header(key)));
        }
        if let Some(parent) = self.envelope.traceparent {
            pairs.push(("traceparent".to_owned(), parent.to_owned()));
        }
        header_map(pairs)
    }

    /// Encodes the body, and sets its `Content-Type` in `headers` if that is missing or incomplete.
    fn body(
        &self,
        headers: &mut HeaderMap,
        cursor: Option<&Cursor<'_>>,
    ) -> Result<Vec<u8>, CallError> {
        let body_type = match headers.get(CONTENT_TYPE) {
            Some(header) => BodyType::parse(&String::from_utf8_lossy(header.as_bytes())),
            None => BodyType::parse(JSON),
        };
        let body_type = body_type.map_err(NotApplied)?;

        let mut value = match &self.binding.body {
            Some(body) => self.evaluate_body(body, &body_type)?,
            None => self.args.clone(),
        };
        substitute::check_value(&value, self.args, "the request body")?;

        if let Some(cursor) = cursor
            && cursor.place == CursorPlace::Body
        {
            insert_cursor(&mut value, cursor)?;
        }

        if body_type.format == Format::Multipart {
            let form = multipart::encode(&value, &body_type, self.files).map_err(NotApplied)?;
            headers.insert(CONTENT_TYPE, header_value(&form.content_type)?);
            return Ok(form.bytes);
        }
        if let Some(named) = FileRef::of(&value) {
            let open = self.files.get(&named).map_err(NotApplied)?;
            let media_type = header_value(&open.file.media_type)?;
            headers.entry(CONTENT_TYPE).or_insert(media_type);
            return Ok(open.bytes.to_vec());
        }

        let json = HeaderValue::from_static(JSON);
        headers.entry(CONTENT_TYPE).or_insert(json);
        substitute::in_value(&mut value, &|file| self.files.base64(file))?;
        body_type.encode(&value).map_err(NotApplied)
    }

    /// Evaluates the body. A file in the middle of a text becomes base64, and any other stays.
    fn evaluate_body(&self, body: &Formula, body_type: &BodyType) -> Result<Value, CallError> {
        let base64 = |file: &FileRef| self.files.base64(file);

        let mut value = self.environment.evaluate(body, self.args)?;
        let Form::Expression(template) = &body.form else {
            substitute::in_templates(&mut value, body, self.environment, self.args, &base64)?;
            return Ok(value);
        };

        // A `Content-Type` that is an expression is not known before now.
        text_body::check(template, body_type).map_err(NotApplied)?;
        if text_body::is_single_expression(template) {
            // A YAML block ends in a line break, which would turn a file into its JSON.
            if value.is_string() && !self.files.is_empty() {
                let pieces = self.environment.evaluate_pieces(template, self.args)?;
                let mut values = pieces.into_iter().map(|piece| piece.value);
                if let Some(file) = values.find(|value| FileRef::of(value).is_some()) {
                    return Ok(file);
                }
            }
            return Ok(value);
        }
        if !value.is_string() {
            return Ok(value);
        }

        let mut pieces = self.environment.evaluate_pieces(template, self.args)?;
        substitute::in_pieces(&mut pieces, &base64)?;
        let text = text_body::join(&pieces, body_type).map_err(NotApplied)?;
        Ok(text.into())
    }
}

fn header_value(text: &str) -> Result<HeaderValue, CallError> {
    HeaderValue::from_str(text).map_err(|error| NotApplied(error.to_string()))
}

/// Appends a piece to a URL. An argument stays inside its path segment or query value, and never
/// chooses the host.
fn push_url_piece(url: &mut String, piece: &Piece) -> Result<(), CallError> {
    let text = json::to_text(&piece.value);
    let is_past_host = url
        .split_once("://")
        .is_some_and(|(_, rest)| rest.contains(['/', '?']));

    if piece.has_args {
        if !is_past_host {
            let message = "an argument cannot be used in the scheme, host or port of `url`";
            return Err(NotApplied(message.to_owned()));
        }
        let is_in_path = !url.contains('?');
        if piece.value.is_null() || (text.is_empty() && is_in_path) {
            let message = "an argument that its `url` needs is missing or empty";
            return Err(NotApplied(message.to_owned()));
        }
        url.push_str(&percent_encode(&text));
    } else if piece.has_secrets && is_past_host {
        // Left to the URL parser, a secret could be cut at `#`.
        url.push_str(&percent_encode_path(&text));
    } else {
        url.push_str(&text);
    }
    Ok(())
}

fn has_dot_segment(url: &str) -> bool {
    let before_query = url.split(['?', '#']).next().unwrap_or_default();
    before_query
        .split('/')
        .any(|segment| matches!(segment, "." | ".."))
}

/// Replaces a parameter, and leaves the others spelled as they are.
fn set_query_parameter(url: &mut Url, name: &str, value: &str) {
    let is_replaced =
        |pair: &str| form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == name);
    let pairs = url.query().unwrap_or_default().split('&');
    let others: Vec<_> = pairs.filter(|pair| !is_replaced(pair)).collect();

    let query = others.join("&");
    url.set_query(Some(&query));
    url.query_pairs_mut().append_pair(name, value);
}

/// Percent-encodes what a header cannot hold, and `%` itself.
fn escape_for_header(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_graphic() && character != '%' {
            escaped.push(character);
        } else {
            escaped += &percent_encode(&character.to_string());
        }
    }
    escaped
}

/// Puts the cursor into a body. A name with dots, such as GraphQL's `variables.after`, leads into
/// the body's maps.
fn insert_cursor(body: &mut Value, cursor: &Cursor<'_>) -> Result<(), CallError> {
    let mut target = body;
    for name in cursor.name.split('.') {
        if target.is_null() {
            *target = Value::Object(Map::new());
        }
        let Value::Object(fields) = target else {
            let message = format!(
                "the request body has no map in which to set the cursor `{}`",
                cursor.name
            );
            return Err(NotApplied(message));
        };
        target = fields.entry(name).or_insert(Value::Null);
    }
    *target = cursor.value.clone();
    Ok(())
}
