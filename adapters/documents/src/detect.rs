//! Finds a file's media type from its content.

use std::path::Path;

use stipule_contracts::file::{MEDIA_TYPES, PDF, UNKNOWN_TYPE, is_text};

use crate::find_last;

/// This much of a file's start decides whether it is text.
const SAMPLE_BYTES: usize = 8 << 10;
/// Viewers look this far for the first and the last line of a PDF.
const PDF_MARGIN_BYTES: usize = 1024;
const UTF_8_MARK: &[u8] = b"\xEF\xBB\xBF";
const UTF_16_MARKS: [&[u8]; 2] = [b"\xFF\xFE", b"\xFE\xFF"];
/// Tab, line feed, vertical tab, form feed, carriage return, the end of a DOS file, and escape.
const CONTROLS_IN_TEXT: &[u8] = b"\t\n\x0B\x0C\r\x1A\x1B";

const ZIP: &str = "application/zip";
/// An Office document is a zip archive that has a folder for its kind.
const OFFICE_FOLDERS: [(&str, &str); 3] = [
    (
        "xl/",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ),
    (
        "word/",
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ),
    (
        "ppt/",
        "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ),
];

/// Returns the type of a file's content, which is one of
/// [`MEDIA_TYPES`](stipule_contracts::file::MEDIA_TYPES). The name only tells kinds of text apart.
pub fn media_type(bytes: &[u8], name: &str) -> &'static str {
    if bytes.starts_with(b"PK\x03\x04") {
        return archive_type(bytes);
    }
    if is_pdf(bytes) {
        return PDF;
    }

    let sample = &bytes[..bytes.len().min(SAMPLE_BYTES)];
    let by_signature = signature_type(sample);
    // Some signatures are a few letters, and a table that starts with "BMW" is no bitmap.
    let starts_with_letters = sample.first().is_some_and(u8::is_ascii);
    if looks_like_text(sample) && (by_signature.is_none() || starts_with_letters) {
        return text_type(sample, name);
    }
    by_signature.unwrap_or(UNKNOWN_TYPE)
}

/// A web server may have put something before a PDF, and a text may only mention the signature.
fn is_pdf(bytes: &[u8]) -> bool {
    let head = &bytes[..bytes.len().min(PDF_MARGIN_BYTES)];
    let tail = &bytes[bytes.len().saturating_sub(PDF_MARGIN_BYTES)..];

    let start = head.strip_prefix(UTF_8_MARK).unwrap_or(head);
    if start.trim_ascii_start().starts_with(b"%PDF-") {
        return true;
    }
    find_last(head, b"%PDF-").is_some() && tail.trim_ascii_end().ends_with(b"%%EOF")
}

/// Returns the type of a binary format that is in the list of media types.
fn signature_type(sample: &[u8]) -> Option<&'static str> {
    let name = match infer::get(sample)?.mime_type() {
        "image/heif" => "image/heic",
        "audio/x-wav" => "audio/wav",
        "audio/m4a" => "audio/mp4",
        "audio/opus" => "audio/ogg",
        "video/x-m4v" => "video/mp4",
        name => name,
    };
    if name == PDF || is_text(name) {
        return None;
    }
    MEDIA_TYPES.iter().copied().find(|known| *known == name)
}

/// Text in an older encoding counts too, so that reading it says what is wrong with it.
fn looks_like_text(sample: &[u8]) -> bool {
    if UTF_16_MARKS.iter().any(|mark| sample.starts_with(mark)) {
        return true;
    }
    sample
        .iter()
        .all(|byte| *byte >= b' ' || CONTROLS_IN_TEXT.contains(byte))
}

fn text_type(sample: &[u8], name: &str) -> &'static str {
    let extension = Path::new(name).extension().unwrap_or_default();
    match extension.to_string_lossy().to_lowercase().as_str() {
        "csv" => "text/csv",
        "tsv" | "tab" => "text/tab-separated-values",
        "md" | "markdown" => "text/markdown",
        "html" | "htm" => "text/html",
        "json" => "application/json",
        "xml" => "application/xml",
        "txt" => "text/plain",
        _ if infer::text::is_xml(sample) => "application/xml",
        _ if infer::text::is_html(sample) => "text/html",
        _ => "text/plain",
    }
}

/// `infer` goes by the order of an archive's first entries, which differs from writer to writer.
fn archive_type(bytes: &[u8]) -> &'static str {
    let names = entry_names(bytes).unwrap_or_default();
    if !names.contains(&b"[Content_Types].xml".as_slice()) {
        return ZIP;
    }

    for (folder, media_type) in OFFICE_FOLDERS {
        if names.iter().any(|name| name.starts_with(folder.as_bytes())) {
            return media_type;
        }
    }
    ZIP
}

/// Returns the names in a zip archive's central directory.
fn entry_names(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    const ENTRY_HEADER_BYTES: usize = 46;
    let length_at = |record: &[u8], offset: usize| {
        let field = record.get(offset..)?.first_chunk()?;
        Some(usize::from(u16::from_le_bytes(*field)))
    };

    let end_record = &bytes[find_last(bytes, b"PK\x05\x06")?..];
    let start = u32::from_le_bytes(*end_record.get(16..)?.first_chunk()?);
    let mut entry = bytes.get(start as usize..)?;

    let mut names = Vec::new();
    while entry.starts_with(b"PK\x01\x02") {
        let name_end = ENTRY_HEADER_BYTES + length_at(entry, 28)?;
        names.push(entry.get(ENTRY_HEADER_BYTES..name_end)?);

        let extra_and_comment = length_at(entry, 30)? + length_at(entry, 32)?;
        entry = entry.get(name_end + extra_and_comment..)?;
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a zip archive that has only a central directory.
    fn archive(names: &[&str]) -> Vec<u8> {
        let mut bytes = b"PK\x03\x04".to_vec();
        for name in names {
            let mut header = [0; 46];
            header[..4].copy_from_slice(b"PK\x01\x02");
            header[28] = name.len() as u8;
            bytes.extend(header);
            bytes.extend(name.bytes());
        }
        bytes.extend(b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\x04\0\0\0\0\0");
        bytes
    }

    #[test]
    fn the_content_decides_and_the_name_only_tells_texts_apart() {
        let cases: [(&[u8], &str, &str); 16] = [
            (b"\x89PNG\r\n\x1A\n\0\0", "notes.txt", "image/png"),
            (b"\xFF\xD8\xFF\xE0", "a.png", "image/jpeg"),
            (b"RIFF\x10\0\0\0WEBPVP8 ", "a", "image/webp"),
            (b"RIFF\x10\0\0\0WAVEfmt ", "a", "audio/wav"),
            (b"only text", "a.png", "text/plain"),
            (b"", "a.pdf", "text/plain"),
            (b"BMW,3\nAudi,4\n", "CARS.CSV", "text/csv"),
            (b"ID3;name\n1;M\xFCller\n", "a.csv", "text/csv"),
            (b"\xFF\xFEa\0\t\0b\0", "a.tsv", "text/tab-separated-values"),
            (b"A PDF starts with %PDF-1.7.", "a.md", "text/markdown"),
            (b"\r\n%PDF-1.4\n", "a", PDF),
            (b"Warning: x\n%PDF-1.4\n%%EOF\n", "a", PDF),
            (b"<!DOCTYPE html><p>Not found", "a.pdf", "text/html"),
            (b"<?xml version='1.0'?><a/>", "a", "application/xml"),
            (b"\x7FELF\x02\x01\x01\0", "a.txt", UNKNOWN_TYPE),
            (b"PK\x03\x04", "a.xlsx", ZIP),
        ];
        for (bytes, name, expected) in cases {
            assert_eq!(media_type(bytes, name), expected, "{bytes:?}");
        }
    }

    #[test]
    fn an_office_document_is_known_whatever_the_order_of_its_entries() {
        let workbook = archive(&["docProps/app.xml", "xl/workbook.xml", "[Content_Types].xml"]);
        let letters = archive(&["word/list.txt"]);

        assert!(media_type(&workbook, "a.zip").ends_with(".sheet"));
        assert_eq!(media_type(&letters, "a.docx"), ZIP);
        for length in 4..workbook.len() - 2 {
            assert_eq!(media_type(&workbook[..length], "a"), ZIP);
        }
    }
}
