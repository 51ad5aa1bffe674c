//! Finds the name of a response that is a file.

use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{CONTENT_DISPOSITION, HeaderMap};

use crate::text::Charset;

/// Returns the name in `Content-Disposition`, or else the last segment of the address.
pub(super) fn of_response(headers: &HeaderMap, url: &Url) -> String {
    if let Some(header) = headers.get(CONTENT_DISPOSITION)
        && let Some(name) = from_disposition(&decode(header.as_bytes()))
    {
        return name;
    }

    let mut segments = url.path().rsplit('/');
    match segments.find(|segment| !segment.is_empty()) {
        Some(segment) => decode(&percent_decode_str(segment).collect::<Vec<_>>()),
        None => "download".to_owned(),
    }
}

/// HTTP says that a header is in Latin-1, but most servers send UTF-8.
fn decode(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    }
}

/// Prefers `filename*`, since `filename` beside it is only a fallback in ASCII.
fn from_disposition(header: &str) -> Option<String> {
    let mut plain = None;
    for parameter in split_parameters(header) {
        let Some((key, value)) = parameter.split_once('=') else {
            continue;
        };
        let key = key.trim().to_ascii_lowercase();
        let value = value.trim();

        if key == "filename*"
            && let Some(name) = decode_extended(value)
            && !name.is_empty()
        {
            return Some(name);
        }
        if key == "filename" && !value.is_empty() {
            plain = Some(value.to_owned());
        }
    }
    plain
}

/// Splits a header at each `;` outside quotes, and removes the quotes.
fn split_parameters(header: &str) -> Vec<String> {
    let mut parameters = Vec::new();
    let mut current = String::new();
    let mut is_quoted = false;

    let mut characters = header.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            ';' if !is_quoted => parameters.push(std::mem::take(&mut current)),
            // Some servers send a Windows path, whose backslashes escape nothing.
            '\\' if is_quoted => {
                let escaped = characters.next_if(|next| matches!(next, '"' | '\\'));
                current.push(escaped.unwrap_or(character));
            }
            _ => current.push(character),
        }
    }
    parameters.push(current);
    parameters
}

/// Decodes a value such as `UTF-8''M%C3%A4rz.pdf`.
fn decode_extended(value: &str) -> Option<String> {
    let (charset, rest) = value.split_once('\'')?;
    let (_language, encoded) = rest.split_once('\'')?;
    Charset::named(charset)?.decode(percent_decode_str(encoded).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_as_servers_write_it() {
        for (header, name) in [
            ("attachment; filename=a.pdf", Some("a.pdf")),
            (r#"inline;FILENAME="a; \"b\".pdf""#, Some(r#"a; "b".pdf"#)),
            (r#"filename="C:\x\a.pdf""#, Some(r"C:\x\a.pdf")),
            ("a; filename*=UTF-8''M%C3%A4rz; filename=M", Some("März")),
            ("a; filename*=iso-8859-1'de'M%E4rz", Some("März")),
            ("a; filename=M; filename*=UTF-8''%FF", Some("M")),
            (r#"attachment; filename="""#, None),
            ("attachment", None),
        ] {
            assert_eq!(from_disposition(header).as_deref(), name, "{header}");
        }
    }
}
