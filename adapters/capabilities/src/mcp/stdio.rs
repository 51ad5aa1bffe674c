//! Passing a server's standard output on to the MCP library, in a form that the library can read.
//!
//! The library skips a line that its parser refuses, and the call that waits for that line then
//! hangs.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::message::{repaired, unreadable_answer};
use crate::MAX_RESULT_BYTES;

const PIPE_BYTES: usize = 64 << 10;

/// Returns the output with each line repaired. At an answer that is beyond repair, it calls
/// `give_up` and ends.
pub(super) fn repairing(
    output: impl AsyncRead + Unpin + Send + 'static,
    give_up: impl FnOnce(String) + Send + 'static,
) -> DuplexStream {
    let (reader, mut writer) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        if let Ok(Some(cause)) = copy_lines(output, &mut writer).await {
            give_up(cause);
        }
    });
    reader
}

/// Copies until the output ends, or until an answer cannot be read, and then returns why.
async fn copy_lines(
    output: impl AsyncRead + Unpin,
    writer: &mut DuplexStream,
) -> std::io::Result<Option<String>> {
    let mut output = BufReader::new(output);
    let mut is_inside_long_line = false;

    loop {
        let mut line = Vec::new();
        if (&mut output)
            .take(MAX_RESULT_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .await?
            == 0
        {
            return Ok(None);
        }

        // The library discards a line that is too long, and fails the one call that it answers.
        let is_whole = line.ends_with(b"\n");
        if is_inside_long_line || !is_whole {
            is_inside_long_line = !is_whole;
            writer.write_all(&line).await?;
            continue;
        }

        let line = repaired(line);
        if let Some(cause) = unreadable_answer(&line) {
            return Ok(Some(cause));
        }
        writer.write_all(line.as_bytes()).await?;
    }
}
