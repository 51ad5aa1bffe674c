//! Encoding a request's body as its `Content-Type` says.

use mime::Mime;
use serde_json::{Value, json};
use stipule_contracts::json;
use url::form_urlencoded;

use super::client::parse_media_type;
use crate::Charset;

pub(super) struct BodyType {
    media_type: Mime,
    pub format: Format,
    charset: Charset,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    JsonLines,
    Form,
    Xml,
    Html,
    Text,
}

/// Says why a body that is a map cannot be sent under this `Content-Type`, if it cannot.
pub fn check_map_body(content_type: &str) -> Result<(), String> {
    BodyType::of(content_type)?.encode(&json!({})).map(drop)
}

/// Recognizes `application/json`, `+json`, and the likes of `application/x-amz-json-1.1`.
pub(super) fn is_json(media_type: &Mime) -> bool {
    let subtype = media_type.subtype().as_str();
    matches!(subtype, "json" | "x-json" | "json-rpc")
        || subtype.starts_with("x-amz-json")
        || media_type.suffix() == Some(mime::JSON)
}

impl BodyType {
    pub(super) fn of(content_type: &str) -> Result<Self, String> {
        let Some(media_type) = parse_media_type(content_type) else {
            return Err(
                "its `Content-Type` is not a media type, such as `application/json`".to_owned(),
            );
        };
        if media_type.type_() == mime::MULTIPART {
            return Err(format!(
                "a body cannot be encoded as `{}`; many services also take `application/x-www-form-urlencoded`",
                media_type.essence_str()
            ));
        }

        let format = match media_type.subtype().as_str() {
            _ if is_json(&media_type) => Format::Json,
            "x-ndjson" | "ndjson" | "jsonl" | "jsonlines" | "x-jsonlines" => Format::JsonLines,
            "x-www-form-urlencoded" => Format::Form,
            "html" => Format::Html,
            "xml" => Format::Xml,
            _ if media_type.suffix() == Some(mime::XML) => Format::Xml,
            _ => Format::Text,
        };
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
            Format::Form => self.form_encoded(text),
            Format::Xml | Format::Html => {
                Ok(html_escape::encode_quoted_attribute(text).into_owned())
            }
            Format::Json | Format::JsonLines | Format::Text => Ok(text.to_owned()),
        }
    }

    pub(super) fn encode(&self, body: &Value) -> Result<Vec<u8>, String> {
        let text = match (self.format, body) {
            (Format::Json, _) => body.to_string(),
            (Format::JsonLines, Value::Array(items)) => {
                items.iter().map(|item| format!("{item}\n")).collect()
            }
            (Format::JsonLines, Value::Object(_)) => format!("{body}\n"),
            (Format::Form, Value::Object(_)) => self.form(body)?,
            (_, Value::String(text)) => text.clone(),
            (Format::Text, Value::Number(_) | Value::Bool(_)) => json::to_text(body).into_owned(),
            (format, _) => {
                let wanted = if format == Format::Form {
                    "a map of fields"
                } else {
                    "text"
                };
                return Err(format!(
                    "its body is {}, which cannot be encoded as `{}`; give it a `body` that is {wanted}",
                    json::kind(body),
                    self.media_type.essence_str()
                ));
            }
        };
        self.in_charset(&text)
    }

    fn form(&self, body: &Value) -> Result<String, String> {
        let mut fields = Vec::new();
        for (name, value) in body.as_object().into_iter().flatten() {
            match value {
                // HTML forms, and the servers made for them, repeat the name for a list of plain
                // values.
                Value::Array(items)
                    if !items.iter().any(|item| item.is_object() || item.is_array()) =>
                {
                    for item in items {
                        add_fields(name, item, &mut fields);
                    }
                }
                _ => add_fields(name, value, &mut fields),
            }
        }

        let mut pairs = Vec::new();
        for (name, value) in fields {
            pairs.push(format!(
                "{}={}",
                self.form_encoded(&name)?,
                self.form_encoded(&value)?
            ));
        }
        Ok(pairs.join("&"))
    }

    fn form_encoded(&self, text: &str) -> Result<String, String> {
        Ok(form_urlencoded::byte_serialize(&self.in_charset(text)?).collect())
    }

    fn in_charset(&self, text: &str) -> Result<Vec<u8>, String> {
        self.charset.encode(text).ok_or_else(|| {
            format!(
                "its body cannot be written in {}; name `charset=utf-8` in its `Content-Type`",
                self.charset.name()
            )
        })
    }
}

/// Names nested values with brackets, as Stripe, Rails and PHP read them: `items[0][price]`.
fn add_fields(name: &str, value: &Value, fields: &mut Vec<(String, String)>) {
    match value {
        Value::Null => {}
        Value::Object(map) => {
            for (key, item) in map {
                add_fields(&format!("{name}[{key}]"), item, fields);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                add_fields(&format!("{name}[{index}]"), item, fields);
            }
        }
        _ => fields.push((name.to_owned(), json::to_text(value).into_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_form() {
        let form = BodyType::of("application/x-www-form-urlencoded").unwrap();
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
