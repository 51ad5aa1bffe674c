//! Reads a successful response as a call's result.

use mime::Mime;
use reqwest::header::HeaderMap;
use reqwest::{Response, StatusCode};
use serde_json::{Map, Value, json};
use stipule_engine::capability::CallError::{self, Unknown};
use stipule_plan::expression::{Expression, Form, Formula, With};
use stipule_source::json;
use stipule_support::Redactor;

use super::binding::HttpBinding;
use super::body::{is_json, is_json_lines};
use super::file_name;
use crate::file_values::FileStore;
use crate::options::{CallOptions, OutputFormat};
use crate::outcome::SizeLimit;
use crate::quote::quote;
use crate::text::{Charset, parse_json_document};
use crate::transport::{compression, describe_media_type, media_type, read_body, read_body_within};

/// Reads the responses of one call.
pub(super) struct ResponseReader<'a> {
    pub binding: &'a HttpBinding,
    pub options: &'a CallOptions,
    pub redactor: &'a Redactor,
    pub store: FileStore<'a>,
    pub args: &'a Value,
}

/// A response's body as a value.
pub(super) struct Body {
    pub value: Value,
    /// What the body could also mean, if the `output_schema` rejects `value`.
    alternatives: Vec<Value>,
    /// This tells a response without a body from the JSON `null`.
    pub is_empty: bool,
}

/// Why a body is not text.
#[derive(PartialEq, Eq)]
enum NotText {
    Malformed,
    HasNuls,
}

impl ResponseReader<'_> {
    /// Returns the result of a call that has only this response.
    pub(super) async fn read_result(&self, response: Response) -> Result<Value, CallError> {
        let Some(result) = &self.binding.result else {
            if self.options.returns_file() {
                return self.read_file(response).await;
            }
            let body = self.read_body(response).await?;
            return Ok(self
                .options
                .choose_interpretation(body.value, || body.alternatives));
        };

        let head = head_of(&response);
        // A body that is not wanted may be binary, or of any size.
        let body = if !result.expressions().into_iter().any(may_read_body) {
            Value::Null
        } else if self.is_body_a_file(result) {
            self.read_file(response).await?
        } else {
            self.read_body(response).await?.value
        };
        self.evaluate_result(result, head, body)
    }

    /// An `output_schema` describes what `result` makes, which may be a file out of a JSON body.
    fn is_body_a_file(&self, result: &Formula) -> bool {
        let is_whole_body = match &result.form {
            Form::Expression(expression) => {
                expression.text().trim_matches(['$', '{', '}', ' ']) == "response.body"
            }
            _ => false,
        };
        self.options.output == Some(OutputFormat::File)
            || (is_whole_body && self.options.returns_file())
    }

    /// Stores the body as a file. A response that says that it has no content gives null.
    async fn read_file(&self, response: Response) -> Result<Value, CallError> {
        let status = response.status();
        if status == StatusCode::NO_CONTENT {
            return Ok(Value::Null);
        }
        let unreadable = |cause| Unknown(format!("the server answered {status}, but {cause}"));

        // Any other unknown coding is a label on bytes that are not compressed.
        let headers = response.headers();
        let codings = compression::codings(headers);
        if codings
            .iter()
            .any(|coding| coding == "zstd" || coding == "compress")
        {
            check_compression(headers).map_err(unreadable)?;
        }

        let name = file_name::of_response(headers, response.url());
        let media_type = media_type(headers);
        let declared_type = media_type.as_ref().map(Mime::essence_str);

        let bytes = read_body_within(response, SizeLimit::File).await?;
        let added = self.store.add_with_extension(&name, declared_type, bytes);
        Ok(added.await.map_err(unreadable)?.to_json())
    }

    /// Evaluates the binding's `result`. `head` has the status and the headers.
    pub(super) fn evaluate_result(
        &self,
        result: &Formula,
        head: Value,
        body: Value,
    ) -> Result<Value, CallError> {
        let status = head["status"].clone();
        let mut response = head;
        response["body"] = body;

        // An expression could change an echoed secret so that the redactor no longer knows it.
        let mut scope = json!({});
        scope["response"] = self.redactor.redact_value(response);

        result
            .evaluate(&With(&scope, "args", self.args))
            .map_err(|error| {
                let message = format!(
                    "the server answered {status}, but the `result` expression failed: {error}"
                );
                Unknown(message)
            })
    }

    pub(super) async fn read_body(&self, response: Response) -> Result<Body, CallError> {
        let status = response.status();
        let headers = response.headers().clone();

        // These have no body, even if their headers say that it is compressed.
        let has_body = self.binding.method != "HEAD" && status != StatusCode::NO_CONTENT;
        let bytes = if has_body {
            read_body(response).await?
        } else {
            Vec::new()
        };

        let unreadable = |cause| Unknown(format!("the server answered {status}, but {cause}"));
        let media_type = media_type(&headers);
        let text = self
            .decode(bytes, media_type.as_ref(), &headers)
            .map_err(unreadable)?;
        self.parse(text, media_type.as_ref()).map_err(unreadable)
    }

    /// Decodes a body to text, or says what the user can do about one that is not text.
    fn decode(
        &self,
        bytes: Vec<u8>,
        media_type: Option<&Mime>,
        headers: &HeaderMap,
    ) -> Result<String, String> {
        if bytes.is_empty() {
            return Ok(String::new());
        }

        let declared = media_type.and_then(|media_type| media_type.get_param(mime::CHARSET));
        let charset = match declared {
            Some(name) => Charset::named(name.as_str())
                .ok_or_else(|| format!("the response has the unknown charset `{name}`"))?,
            None => self.binding.charset.unwrap_or_else(Charset::utf8),
        };

        let size = bytes.len();
        let is_textual = media_type.is_some_and(is_textual);
        let problem = match charset.decode(bytes) {
            Some(text) if is_textual && is_full_of_nuls(&text) => NotText::HasNuls,
            Some(text) if !is_textual && text.contains('\0') => NotText::HasNuls,
            Some(text) => return Ok(text),
            None => NotText::Malformed,
        };

        check_compression(headers)?;
        if !is_textual {
            return Err(format!(
                "the response is binary ({}, {size} bytes), but a result must be JSON or text; to \
                 get it as a file, set `output: file` on the capability; to ignore the body, use a \
                 `result` that reads only `response.status` or `response.headers`",
                describe_media_type(media_type)
            ));
        }
        if problem == NotText::HasNuls {
            let message = "the response is full of NUL characters, so it is probably UTF-32 or \
                           UTF-16; UTF-32 is not supported, and UTF-16 needs a `charset` of \
                           `utf-16le` or `utf-16be`";
            return Err(message.to_owned());
        }

        let advice = match declared {
            Some(_) => "although that is its declared charset",
            None => "so set its `charset` in the binding",
        };
        let name = charset.name();
        Err(format!("the response is not valid {name}, {advice}"))
    }

    /// Decides whether a text is JSON, by the binding's `output` or else by its media type.
    fn parse(&self, text: String, media_type: Option<&Mime>) -> Result<Body, String> {
        let output = self.options.output;
        let mut body = Body {
            value: Value::Null,
            alternatives: Vec::new(),
            is_empty: text.trim().is_empty(),
        };

        if output == Some(OutputFormat::Text) {
            body.value = text.into();
        } else if body.is_empty {
            body.alternatives.push(text.into());
        } else if output == Some(OutputFormat::Json) || media_type.is_some_and(is_json) {
            body.value = json::parse(&text).map_err(|error| {
                let excerpt = quote(&text, self.redactor);
                format!("the response is not JSON ({error}): {excerpt}")
            })?;
        } else if let Some(value) = parse_unlabelled_json(&text, media_type) {
            body.value = value;
            body.alternatives.push(text.into());
        } else {
            if let Ok(value) = json::parse(&text) {
                body.alternatives.push(value);
            }
            body.value = text.into();
        }
        Ok(body)
    }
}

/// Returns `response` as expressions see it, but for its body.
pub(super) fn head_of(response: &Response) -> Value {
    let mut headers = Map::new();
    for name in response.headers().keys() {
        let values: Vec<_> = response
            .headers()
            .get_all(name)
            .iter()
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        headers.insert(name.as_str().to_owned(), values.join(", ").into());
    }
    json!({"status": response.status().as_u16(), "headers": headers})
}

fn may_read_body(expression: &Expression) -> bool {
    match expression.members("response") {
        Ok(members) => members.iter().any(|(name, _)| name == "body"),
        // It uses the response as a whole.
        Err(_) => true,
    }
}

fn check_compression(headers: &HeaderMap) -> Result<(), String> {
    for coding in compression::codings(headers) {
        if !compression::is_supported(&coding) {
            return Err(format!(
                "the response is compressed as `{coding}`, but only gzip, deflate and br are \
                 supported"
            ));
        }
    }
    Ok(())
}

/// A log may hold a stray NUL, but UTF-16 and UTF-32 that are read in another charset have one at
/// every second place.
fn is_full_of_nuls(text: &str) -> bool {
    text.matches('\0').count() * 3 > text.chars().count()
}

fn is_textual(media_type: &Mime) -> bool {
    media_type.type_() == mime::TEXT
        || media_type.subtype() == mime::XML
        || media_type.suffix() == Some(mime::XML)
        || is_json(media_type)
}

/// Parses JSON that has no media type, or a generic one.
fn parse_unlabelled_json(text: &str, media_type: Option<&Mime>) -> Option<Value> {
    match media_type {
        None => json::parse(text).ok(),
        Some(media_type) if may_hide_json(media_type) => parse_json_document(text),
        Some(_) => None,
    }
}

/// Go, PHP and object stores give JSON a generic type unless they are told better. Nobody calls it
/// CSV or Markdown.
fn may_hide_json(media_type: &Mime) -> bool {
    if media_type.type_() == mime::TEXT {
        return matches!(
            media_type.subtype().as_str(),
            "plain" | "html" | "javascript"
        );
    }
    // One line of this would be an object, while two would be text.
    !is_json_lines(media_type)
}
