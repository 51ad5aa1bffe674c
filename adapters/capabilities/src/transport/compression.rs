//! Undoes a response's `Content-Encoding`.
//!
//! The HTTP client could do it, but it drops all members of a gzip stream after the first, without
//! an error.

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder};
use reqwest::header::{CONTENT_ENCODING, HeaderMap};
use stipule_engine::capability::CallError::{self, Unknown};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::outcome::SizeLimit;

/// The value of `Accept-Encoding`.
pub(super) const ACCEPTED: &str = "gzip, deflate, br";
/// Each layer may grow to the size limit, so their number bounds the work.
const MAX_CODINGS: usize = 5;

type Decoder<'a> = Box<dyn AsyncRead + Send + Unpin + 'a>;

/// Returns the names of the codings in lower case, in the order in which the server applied them.
pub(crate) fn codings(headers: &HeaderMap) -> Vec<String> {
    let mut names = Vec::new();
    for header in headers.get_all(CONTENT_ENCODING) {
        for name in String::from_utf8_lossy(header.as_bytes()).split(',') {
            let name = name.trim().to_ascii_lowercase();
            if !name.is_empty() && name != "identity" {
                names.push(name);
            }
        }
    }
    names
}

pub(crate) fn is_supported(coding: &str) -> bool {
    decoder(coding, &[]).is_some()
}

pub(super) async fn decompress(
    mut body: Vec<u8>,
    codings: &[String],
    limit: SizeLimit,
) -> Result<Vec<u8>, CallError> {
    if codings.len() > MAX_CODINGS {
        return Err(Unknown(format!(
            "the response is compressed more than {MAX_CODINGS} times"
        )));
    }

    for coding in codings.iter().rev() {
        if body.is_empty() {
            break;
        }
        // Servers also write `utf-8`, `none` and `aws-chunked` in this header, for bytes that are
        // not compressed.
        let Some(decoder) = decoder(coding, &body) else {
            continue;
        };

        body = read_limited(decoder, coding, limit).await?;
    }
    Ok(body)
}

async fn read_limited(
    decoder: Decoder<'_>,
    coding: &str,
    limit: SizeLimit,
) -> Result<Vec<u8>, CallError> {
    let mut decompressed = Vec::new();
    let mut limited = decoder.take(limit.bytes() as u64 + 1);
    if let Err(error) = limited.read_to_end(&mut decompressed).await {
        let message = format!("the response was cut off, or is not valid `{coding}`: {error}");
        return Err(Unknown(message));
    }

    if decompressed.len() > limit.bytes() {
        return Err(limit.exceeded());
    }
    Ok(decompressed)
}

/// Returns the decoder for a coding that is supported. With `multiple_members`, whatever follows
/// the end of a stream is decompressed too, or is an error.
fn decoder<'a>(coding: &str, bytes: &'a [u8]) -> Option<Decoder<'a>> {
    match coding {
        "gzip" | "x-gzip" => {
            let mut decoder = GzipDecoder::new(bytes);
            decoder.multiple_members(true);
            Some(Box::new(decoder))
        }
        "deflate" => {
            let mut decoder = ZlibDecoder::new(bytes);
            decoder.multiple_members(true);
            Some(Box::new(decoder))
        }
        "br" => {
            let mut decoder = BrotliDecoder::new(bytes);
            decoder.multiple_members(true);
            Some(Box::new(decoder))
        }
        _ => None,
    }
}
