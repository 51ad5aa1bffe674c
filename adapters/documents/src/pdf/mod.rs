//! Counts the pages of a PDF, and reads its text.

mod isolation;
mod layout;
mod page;

use hayro_interpret::InterpreterCache;
use hayro_interpret::hayro_syntax::{DecryptionError, LoadPdfError, Pdf};
use serde::{Deserialize, Serialize};

pub use self::isolation::isolate_pdf_parsing;
use self::page::PageText;
use crate::{MAX_TEXT_BYTES, find_last};

/// What is wanted of a PDF.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    CountPages,
    ReadText,
}

/// What has been read from a PDF.
#[derive(Serialize, Deserialize)]
struct Contents {
    pages: u64,
    /// It is empty unless the task is to read it.
    text: String,
}

/// Returns the number of a PDF's pages, and fails if it is broken or needs a password.
///
/// A PDF whose password only restricts printing or editing opens here, as it does in any viewer.
pub fn page_count(bytes: &[u8]) -> Result<u64, String> {
    Ok(isolation::run(Task::CountPages, bytes)?.pages)
}

/// Returns the text of a PDF, with an empty line between its pages.
pub(crate) fn text(bytes: &[u8]) -> Result<String, String> {
    Ok(isolation::run(Task::ReadText, bytes)?.text)
}

/// Parses a PDF. An odd file may make this panic, loop or exhaust memory, so it is called only
/// through [`isolation`].
fn parse(task: Task, bytes: Vec<u8>) -> Result<Contents, String> {
    let pdf = open(bytes)?;
    let text = match task {
        Task::CountPages => String::new(),
        Task::ReadText => read_text(&pdf)?,
    };
    Ok(Contents {
        pages: pdf.pages().len() as u64,
        text,
    })
}

fn open(bytes: Vec<u8>) -> Result<Pdf, String> {
    if is_cut_off(&bytes) {
        return Err(broken("the file is cut off"));
    }

    let pdf = Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => {
            "it is encrypted, and needs a password; save a copy without the password".to_owned()
        }
        LoadPdfError::Decryption(_) => {
            "it is encrypted in a way that cannot be read; save a copy without encryption"
                .to_owned()
        }
        LoadPdfError::Invalid => broken("its pages cannot be found"),
    })?;
    if pdf.pages().is_empty() {
        return Err(broken("it has no pages"));
    }
    Ok(pdf)
}

/// The parser would salvage the pages of half a download, and nobody would miss the others.
fn is_cut_off(bytes: &[u8]) -> bool {
    let tail = &bytes[find_last(bytes, b"endobj").unwrap_or(0)..];
    find_last(tail, b"%%EOF").is_none() && find_last(tail, b"startxref").is_none()
}

fn read_text(pdf: &Pdf) -> Result<String, String> {
    let cache = InterpreterCache::new();
    let mut text = String::new();
    let mut has_text_page = false;
    let mut has_scanned_page = false;
    let mut has_garbled_page = false;

    for (index, page) in pdf.pages().iter().enumerate() {
        let number = index + 1;
        // A note stands in for a page that is left out, so that a reader knows of the gap.
        let page_text = match page::read(page, &cache) {
            PageText::Blank => continue,
            PageText::Damaged => return Err(broken(&format!("page {number} cannot be decoded"))),
            PageText::Text(page_text) => {
                has_text_page = true;
                page_text
            }
            PageText::Scanned { caption } => {
                has_scanned_page = true;
                format!("[Page {number} is an image, whose text cannot be read.]\n{caption}")
            }
            PageText::Garbled => {
                has_garbled_page = true;
                format!("[Page {number} has a font whose text cannot be read.]")
            }
        };

        if !text.is_empty() {
            text += "\n\n";
        }
        text += page_text.trim_end();
        if text.len() > MAX_TEXT_BYTES {
            return Err(format!(
                "it has more than {} MiB of text",
                MAX_TEXT_BYTES >> 20
            ));
        }
    }

    if has_text_page {
        Ok(text)
    } else if has_garbled_page {
        Err("its fonts do not say which letters they draw".to_owned())
    } else if has_scanned_page {
        Err("it is a scan: its pages are images, with no text".to_owned())
    } else {
        Err("it has no text: its pages are blank, or a scan or a drawing".to_owned())
    }
}

fn broken(cause: &str) -> String {
    format!("it is a broken PDF: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_cannot_be_a_child_parses_on_a_thread() {
        let blank = b"%PDF-1.4
            1 0 obj << /Type /Catalog /Pages 2 0 R >> endobj
            2 0 obj << /Type /Pages /Kids [3 0 R] /Count 1 >> endobj
            3 0 obj << /Type /Page /Parent 2 0 R /MediaBox [0 0 9 9] >> endobj
            trailer << /Root 1 0 R >>
            %%EOF";

        assert_eq!(page_count(blank), Ok(1));
        assert!(text(blank).unwrap_err().starts_with("it has no text"));
    }
}
