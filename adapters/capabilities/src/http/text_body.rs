//! Fills in a body that is written as text, so that an argument or a secret stays text, and adds no
//! markup or field.

use stipule_plan::expression::{Expression, Piece};
use stipule_source::json;

use super::body::{BodyType, Format};
use super::multipart::NEEDS_FIELDS;
use crate::text::parse_json_document;

const CDATA_START: &str = "<![CDATA[";
const CDATA_END: &str = "]]>";

/// Returns whether the template is one expression, which is then the whole document.
pub(super) fn is_single_expression(template: &Expression) -> bool {
    match template.literal_parts()[..] {
        [before, after] => before.trim().is_empty() && after.trim().is_empty(),
        _ => false,
    }
}

/// Rejects a template that would be encoded twice, or in which an argument could not be kept as
/// text.
pub(super) fn check(template: &Expression, body_type: &BodyType) -> Result<(), String> {
    let is_single = is_single_expression(template);

    let mistake = match body_type.format {
        Format::Json if is_single && ends_in_tojson(template) => {
            "`body` is already encoded as JSON, so `tojson` would turn it into one JSON string; \
             remove the filter, as in `body: ${{ args }}`"
        }
        Format::Json if looks_like_json(template) => {
            "its `body` is text, which would be sent as one JSON string; \
             write it as a map or list, as in `body: {text: \"${{ args.text }}\"}`"
        }
        _ if is_single => return Ok(()),
        Format::Multipart => NEEDS_FIELDS,
        Format::JsonLines if template.mentions("args") || template.mentions("secrets") => {
            "`body` is text, so a value could inject fields or lines into it; write it as a list \
             with one item for each line, as in `body: [{text: \"${{ args.text }}\"}]`"
        }
        Format::Form if filters_escaped_value(template, "urlencode") => {
            "values in `body` are already encoded, so `urlencode` would encode them twice; remove \
             the filter, as in `body: {text: \"${{ args.text }}\"}`"
        }
        Format::Xml | Format::Html if filters_escaped_value(template, "escape") => {
            "values in `body` are already escaped, so `escape` would escape them twice; remove the \
             filter, as in `<text>${{ args.text }}</text>`"
        }
        _ => return Ok(()),
    };
    Err(mistake.to_owned())
}

/// Tells a JSON document from words such as `[urgent] …`, which are rightly sent as a JSON string.
fn looks_like_json(template: &Expression) -> bool {
    // A digit is valid JSON both inside a string and in the place of a value.
    let sample = template.literal_parts().join("1");
    let opening: String = sample
        .chars()
        .filter(|character| !character.is_whitespace())
        .take(2)
        .collect();
    matches!(opening.as_str(), "{\"" | "{'" | "[{") || parse_json_document(&sample).is_some()
}

fn ends_in_tojson(template: &Expression) -> bool {
    let Some((_, last)) = template.text().rsplit_once('|') else {
        return false;
    };
    let call = last.trim().strip_suffix("}}").unwrap_or_default().trim();

    // In `{'a': args.a | tojson}`, the filter makes only a part of the body.
    let Some(arguments) = call.strip_prefix("tojson") else {
        return false;
    };
    arguments.is_empty()
        || (arguments.starts_with('(') && arguments.find(')') == Some(arguments.len() - 1))
}

/// Returns whether an expression that reads an argument or a secret uses this filter.
fn filters_escaped_value(template: &Expression, filter: &str) -> bool {
    for rest in template.text().split("${{").skip(1) {
        let (source, _) = rest.split_once("}}").unwrap_or((rest, ""));
        let is_escaped = source.contains("args") || source.contains("secrets");

        let mut filters = source.split('|').skip(1).map(filter_name);
        if is_escaped && filters.any(|name| name == filter) {
            return true;
        }
    }
    false
}

fn filter_name(call: &str) -> &str {
    call.trim_start()
        .split(|character: char| !character.is_alphanumeric())
        .next()
        .unwrap_or_default()
}

/// Joins a template's pieces, and escapes those that came from an argument or a secret.
pub(super) fn join(pieces: &[Piece], body_type: &BodyType) -> Result<String, String> {
    let mut text = String::new();
    let mut section = Section::Markup;

    for piece in pieces {
        let part = json::to_text(&piece.value);
        if !piece.has_args && !piece.has_secrets {
            section = section.after(&part);
            text += &part;
        } else if body_type.format == Format::Xml && section == Section::Cdata {
            push_in_cdata(&mut text, &part);
        } else {
            text += &body_type.escape(&part)?;
        }
    }
    Ok(text)
}

/// Where an XML document has got to. Comments are followed because `<![CDATA[` means nothing in
/// them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Markup,
    Comment,
    Cdata,
}

impl Section {
    /// Returns the section in which the document is after `text`.
    fn after(mut self, text: &str) -> Self {
        for (at, _) in text.char_indices() {
            let rest = &text[at..];
            self = match self {
                Self::Markup if rest.starts_with(CDATA_START) => Self::Cdata,
                Self::Markup if rest.starts_with("<!--") => Self::Comment,
                Self::Cdata if rest.starts_with(CDATA_END) => Self::Markup,
                Self::Comment if rest.starts_with("-->") => Self::Markup,
                unchanged => unchanged,
            };
        }
        self
    }
}

/// Appends a value inside a CDATA section. CDATA has no escapes, so a `]]>` is split over two
/// sections.
fn push_in_cdata(text: &mut String, value: &str) {
    for character in value.chars() {
        if character == '>' && text.ends_with("]]") {
            start_new_cdata(text);
        }
        text.push(character);
    }

    // The text that follows could complete a `]]>`.
    if text.ends_with(']') {
        start_new_cdata(text);
    }
}

fn start_new_cdata(text: &mut String) {
    text.push_str(CDATA_END);
    text.push_str(CDATA_START);
}
