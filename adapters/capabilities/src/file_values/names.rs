//! Makes names for files: safe ones for the disk, and ones with an extension for a result.

use std::path::Path;

/// File systems allow 255 bytes, and programs often add an ending to a name.
const MAX_NAME_BYTES: usize = 200;

const EXTENSIONS: &[(&str, &str)] = &[
    ("image/png", "png"),
    ("image/jpeg", "jpg"),
    ("image/gif", "gif"),
    ("image/webp", "webp"),
    ("image/heic", "heic"),
    ("image/avif", "avif"),
    ("image/tiff", "tiff"),
    ("image/bmp", "bmp"),
    ("application/pdf", "pdf"),
    ("text/plain", "txt"),
    ("text/csv", "csv"),
    ("text/tab-separated-values", "tsv"),
    ("text/markdown", "md"),
    ("text/html", "html"),
    ("application/json", "json"),
    ("application/xml", "xml"),
    ("text/xml", "xml"),
    (
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        "xlsx",
    ),
    (
        "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
        "docx",
    ),
    (
        "application/vnd.openxmlformats-officedocument.presentationml.presentation",
        "pptx",
    ),
    ("application/zip", "zip"),
    ("application/gzip", "gz"),
    ("audio/mpeg", "mp3"),
    ("audio/wav", "wav"),
    ("audio/ogg", "ogg"),
    ("audio/mp4", "m4a"),
    ("video/mp4", "mp4"),
    ("video/webm", "webm"),
];

/// Returns what follows the last folder in a name or a path.
pub(crate) fn last_part(name: &str) -> &str {
    name.rsplit(['/', '\\']).next().unwrap_or(name)
}

/// Returns a name that means nothing to a shell, and is neither hidden nor like an option.
///
/// A name that is too long loses its start, since programs go by the extension.
pub(crate) fn safe_name(name: &str) -> String {
    let mut safe = String::new();
    for character in last_part(name).chars() {
        if character.is_alphanumeric() || matches!(character, '.' | '-' | '_') {
            safe.push(character);
        } else {
            safe.push('_');
        }
    }

    let start = safe.ceil_char_boundary(safe.len().saturating_sub(MAX_NAME_BYTES));
    match safe[start..].trim_start_matches(['.', '-']) {
        "" => "file".to_owned(),
        safe => safe.to_owned(),
    }
}

/// Adds the usual extension of a media type to a name that has none.
pub(crate) fn with_extension(name: &str, media_type: &str) -> String {
    if Path::new(name).extension().is_some() {
        return name.to_owned();
    }
    match EXTENSIONS.iter().find(|(known, _)| *known == media_type) {
        Some((_, extension)) => format!("{name}.{extension}"),
        None => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_one_plain_word() {
        let pieces = [
            "/",
            "\\",
            ".",
            "..",
            "-",
            " ",
            "\n",
            "\0",
            "$(",
            "'",
            "*",
            "a",
            "請求書",
            ".pdf",
        ];
        let mut random = fastrand::Rng::with_seed(20);
        for _ in 0..5000 {
            let count = random.usize(..12);
            let mut name: String = (0..count).filter_map(|_| random.choice(pieces)).collect();
            name += &"é".repeat(random.usize(..2) * 300);

            let safe = safe_name(&name);
            assert!((1..=MAX_NAME_BYTES).contains(&safe.len()), "{name:?}");
            assert!(!safe.starts_with(['.', '-']), "{name:?}");
            assert!(!safe.contains(['/', '\\', ' ', '\n', '\0', '$', '\'', '*']));
        }
        assert_eq!(safe_name("../März 2026.pdf"), "März_2026.pdf");
    }
}
