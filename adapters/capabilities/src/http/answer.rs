//! Reading a successful answer as a value.

use mime::Mime;
use reqwest::header::HeaderMap;
use reqwest::{Response, StatusCode, Url};
use serde_json::{Map, Value, json};
use stipule_contracts::json;
use stipule_engine::capability::CallError::{self, Unknown};

use super::body::is_json;
use super::{Http, compression, media_type, read_body};
use crate::text::json_document;
use crate::{Charset, OutputFormat};

/// A response with a 2xx status, whose body has not been read.
pub(super) struct Answer(pub Response);

pub(super) struct Body {
    pub value: Value,
    /// What the body could also mean, if the `output_schema` refuses `value`.
    pub other_readings: Vec<Value>,
    /// This tells an answer without a body from the JSON `null`.
    pub is_empty: bool,
}

impl Answer {
    pub(super) fn url(&self) -> &Url {
        self.0.url()
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        self.0.headers()
    }

    /// Returns `response` as expressions see it, but for its body.
    pub(super) fn head(&self) -> Value {
        let mut headers = Map::new();
        for name in self.headers().keys() {
            let values = self
                .headers()
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()));
            headers.insert(
                name.as_str().to_owned(),
                values.collect::<Vec<_>>().join(", ").into(),
            );
        }
        json!({"status": self.0.status().as_u16(), "headers": headers})
    }
}

impl Http {
    pub(super) async fn read_answer(&self, Answer(response): Answer) -> Result<Body, CallError> {
        let status = response.status();
        let headers = response.headers().clone();

        // These have no body, even if their headers say that it is compressed.
        let has_body = self.request.method != "HEAD" && status != StatusCode::NO_CONTENT;
        let bytes = if has_body {
            read_body(response).await?
        } else {
            Vec::new()
        };

        let media_type = media_type(&headers);
        self.decode(bytes, media_type.as_ref(), &headers)
            .and_then(|text| self.interpret(text, media_type.as_ref()))
            .map_err(|cause| Unknown(format!("the server answered {status}, but {cause}")))
    }

    fn decode(
        &self,
        bytes: Vec<u8>,
        media_type: Option<&Mime>,
        headers: &HeaderMap,
    ) -> Result<String, String> {
        if bytes.is_empty() {
            return Ok(String::new());
        }

        let named = media_type.and_then(|kind| kind.get_param(mime::CHARSET));
        let charset = match named {
            Some(name) => Charset::named(name.as_str())
                .ok_or_else(|| format!("its answer is in the unknown charset `{name}`"))?,
            None => self.request.charset.unwrap_or_else(Charset::utf8),
        };

        let size = bytes.len();
        let is_textual = media_type.is_some_and(is_textual);
        let decoded = charset.decode(bytes);
        let has_nuls = match &decoded {
            Some(text) if is_textual => is_full_of_nuls(text),
            Some(text) => text.contains('\0'),
            None => false,
        };
        if let Some(text) = decoded
            && !has_nuls
        {
            return Ok(text);
        }

        if let Some(coding) = compression::codings(headers)
            .iter()
            .find(|coding| !compression::is_supported(coding))
        {
            return Err(format!(
                "its answer is compressed as `{coding}`, and only gzip, deflate and br can be read"
            ));
        }
        if !is_textual {
            return Err(format!(
                "its answer is binary ({}, {size} bytes), and a result is JSON or text; \
                 a `result` that reads only `response.status` or `response.headers` leaves the body aside",
                media_type.map_or("no `Content-Type`", Mime::essence_str)
            ));
        }
        if has_nuls {
            return Err("its answer is full of NUL characters, so it is probably UTF-32, which cannot be read, \
                        or UTF-16, which needs a `charset` of `utf-16le` or `utf-16be`"
                .to_owned());
        }
        let advice = if named.is_some() {
            "which it claims to be"
        } else {
            "so name its `charset` in the binding"
        };
        Err(format!(
            "its answer is not valid {}, {advice}",
            charset.name()
        ))
    }

    fn interpret(&self, text: String, media_type: Option<&Mime>) -> Result<Body, String> {
        let is_empty = text.trim().is_empty();
        if self.options.output == Some(OutputFormat::Text) {
            return Ok(Body {
                value: text.into(),
                other_readings: Vec::new(),
                is_empty,
            });
        }
        if is_empty {
            return Ok(Body {
                value: Value::Null,
                other_readings: vec![text.into()],
                is_empty,
            });
        }

        if self.options.output == Some(OutputFormat::Json) || media_type.is_some_and(is_json) {
            return match json::parse(&text) {
                Ok(value) => Ok(Body {
                    value,
                    other_readings: Vec::new(),
                    is_empty,
                }),
                Err(error) => Err(format!(
                    "its answer is not JSON ({error}): {}",
                    self.environment.quote(text.as_bytes())
                )),
            };
        }

        let hidden_json = match media_type {
            None => json::parse(&text).ok(),
            Some(media_type) if may_hide_json(media_type) => json_document(&text),
            Some(_) => None,
        };
        if let Some(value) = hidden_json {
            return Ok(Body {
                value,
                other_readings: vec![text.into()],
                is_empty,
            });
        }
        let other_readings = Vec::from_iter(json::parse(&text).ok());
        Ok(Body {
            value: text.into(),
            other_readings,
            is_empty,
        })
    }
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

/// Go, PHP and object stores give JSON a generic type unless they are told better. Nobody calls it
/// CSV or Markdown.
fn may_hide_json(media_type: &Mime) -> bool {
    if media_type.type_() == mime::TEXT {
        return matches!(
            media_type.subtype().as_str(),
            "plain" | "html" | "javascript"
        );
    }
    // One line of these would be an object, while two would be text.
    !matches!(
        media_type.subtype().as_str(),
        "x-ndjson" | "ndjson" | "jsonl" | "jsonlines" | "x-jsonlines"
    )
}
