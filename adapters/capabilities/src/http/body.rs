//! Encodes a request's body as its `Content-Type` says.

use mime::Mime;
use serde_json::{Map, Value, json};
use stipule_contracts::file::FileRef;
use stipule_source::json;
use url::form_urlencoded;

use crate::text::Charset;
use crate::transport::parse_media_type;

/// A request's `Content-Type`, parsed.
pub(super) struct BodyType {
    media_type: Mime,
    pub format: Format,
    charset: Charset,
}

/// The syntax of a body, which decides how values are written into it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    JsonLines,
    Form,
    Multipart,
    Xml,
    Html,
    Text,
}

/// Checks that a body which is a map can be sent under this `Content-Type`. The error says why it
/// cannot.
pub fn check_map_body(content_type: &str) -> Result<(), String> {
    let body_type = BodyType::parse(content_type)?;
    if body_type.format != Format::Multipart {
        body_type.encode(&json!({}))?;
    }
    Ok(())
}

/// Recognizes `application/json`, `+json`, and the likes of `application/x-amz-json-1.1`.
pub(super) fn is_json(media_type: &Mime) -> bool {
    let subtype = media_type.subtype().as_str();
    matches!(subtype, "json" | "x-json" | "json-rpc")
        || subtype.starts_with("x-amz-json")
        || media_type.suffix() == Some(mime::JSON)
}

pub(super) fn is_json_lines(media_type: &Mime) -> bool {
    matches!(
        media_type.subtype().as_str(),
        "x-ndjson" | "ndjson" | "jsonl" | "jsonlines" | "x-jsonlines"
    )
}

impl Format {
    fn of(media_type: &Mime) -> Self {
        if is_json(media_type) {
            return Self::Json;
        }
        if is_json_lines(media_type) {
            return Self::JsonLines;
        }
        match media_type.subtype().as_str() {
            "x-www-form-urlencoded" => Self::Form,
            "form-data" if media_type.type_() == mime::MULTIPART => Self::Multipart,
            "html" => Self::Html,
            "xml" => Self::Xml,
            _ if media_type.suffix() == Some(mime::XML) => Self::Xml,
            _ => Self::Text,
        }
    }
}

impl BodyType {
    pub(super) fn parse(content_type: &str) -> Result<Self, String> {
        let Some(media_type) = parse_media_type(content_type) else {
            return Err(
                "its `Content-Type` is not a media type, such as `application/json`".to_owned(),
            );
        };
        let format = Format::of(&media_type);
        if media_type.type_() == mime::MULTIPART && format != Format::Multipart {
            return Err(format!(
                "a body cannot be encoded as `{}`; the only multipart type that is supported is \
                 `multipart/form-data`",
                media_type.essence_str()
            ));
        }

        let charset = match media_type.get_param(mime::CHARSET) {
            Some(name) => Charset::named(name.as_str())
                .ok_or_else(|| format!("its `Content-Type` names the unknown charset `{name}`"))?,
            None => Charset::utf8(),
        };
        Ok(Self {
            media_type,
            format,
            charset,
        })
    }

    /// Escapes a value that is written into the middle of a body.
    pub(super) fn escape(&self, text: &str) -> Result<String, String> {
        match self.format {
            Format::Form => self.form_encode(text),
            Format::Xml | Format::Html => {
                Ok(html_escape::encode_quoted_attribute(text).into_owned())
            }
            Format::Json | Format::JsonLines | Format::Multipart | Format::Text => {
                Ok(text.to_owned())
            }
        }
    }

    pub(super) fn encode(&self, body: &Value) -> Result<Vec<u8>, String> {
        let text = match (self.format, body) {
            (Format::Json, _) => body.to_string(),
            (Format::JsonLines, Value::Array(items)) => {
                items.iter().map(|item| format!("{item}\n")).collect()
            }
            (Format::JsonLines, Value::Object(_)) => format!("{body}\n"),
            (Format::Form, Value::Object(map)) => self.encode_form(map)?,
            (_, Value::String(text)) => text.clone(),
            (Format::Text, Value::Number(_) | Value::Bool(_)) => json::to_text(body).into_owned(),
            (format, _) => {
                let wanted = if format == Format::Form {
                    "a map of fields"
                } else {
                    "text"
                };
                return Err(format!(
                    "the request body is {}, which cannot be encoded as `{}`; set `body` to \
                     {wanted}",
                    json::kind(body),
                    self.media_type.essence_str()
                ));
            }
        };
        self.to_bytes(&text)
    }

    fn encode_form(&self, map: &Map<String, Value>) -> Result<String, String> {
        let mut pairs = Vec::new();
        for (name, value) in form_fields(map) {
            let name = self.form_encode(&name)?;
            let value = self.form_encode(&json::to_text(value))?;
            pairs.push(format!("{name}={value}"));
        }
        Ok(pairs.join("&"))
    }

    fn form_encode(&self, text: &str) -> Result<String, String> {
        Ok(form_urlencoded::byte_serialize(&self.to_bytes(text)?).collect())
    }

    pub(super) fn to_bytes(&self, text: &str) -> Result<Vec<u8>, String> {
        self.charset.encode(text).ok_or_else(|| {
            format!(
                "the request body cannot be encoded in {}; set `charset=utf-8` in `Content-Type`",
                self.charset.name()
            )
        })
    }
}

/// Flattens a map to the fields of a form. Each value is a scalar or a file.
pub(super) fn form_fields(map: &Map<String, Value>) -> Vec<(String, &Value)> {
    let mut fields = Vec::new();
    for (name, value) in map {
        // HTML forms, and the servers made for them, repeat the name for a list of plain values.
        if let Value::Array(items) = value
            && items.iter().all(is_one_field)
        {
            for item in items {
                add_fields(name, item, &mut fields);
            }
        } else {
            add_fields(name, value, &mut fields);
        }
    }
    fields
}

fn is_one_field(value: &Value) -> bool {
    let is_scalar = !value.is_object() && !value.is_array();
    is_scalar || FileRef::of(value).is_some()
}

/// Names nested values with brackets, as Stripe, Rails and PHP read them: `items[0][price]`.
fn add_fields<'v>(name: &str, value: &'v Value, fields: &mut Vec<(String, &'v Value)>) {
    match value {
        Value::Null => {}
        Value::Object(map) if FileRef::of(value).is_none() => {
            for (key, item) in map {
                add_fields(&format!("{name}[{key}]"), item, fields);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add_fields(&format!("{name}[{index}]"), item, fields);
            }
        }
        _ => fields.push((name.to_owned(), value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_form() {
        let form = BodyType::parse("application/x-www-form-urlencoded").unwrap();
        let alphabet: Vec<char> = "a &=+%#;\n\"ü😀".chars().collect();
        let mut random = fastrand::Rng::with_seed(3);

        for _ in 0..500 {
            let text: String = (0..random.usize(0..12))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            let from_map = form.encode(&json!({"a": text})).unwrap();
            let from_template = format!("a={}", form.escape(&text).unwrap()).into_bytes();

            for body in [from_map, from_template] {
                let fields: Vec<_> = form_urlencoded::parse(&body).into_owned().collect();
                assert_eq!(fields, [("a".to_owned(), text.clone())]);
            }
        }
    }
}
