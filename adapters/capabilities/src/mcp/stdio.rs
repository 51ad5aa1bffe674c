//! Passes a server's standard output on to the MCP library, in a form that the library can read.
//!
//! The library skips a line that its parser rejects, and the call that waits for that line then
//! hangs.

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::message::{describe_unreadable, repair};
use crate::outcome::MAX_RESULT_BYTES;

const PIPE_BYTES: usize = 64 << 10;

/// Returns the output with each line repaired. At a response that is beyond repair, it calls
/// `on_unreadable` with the reason, and ends.
pub(super) fn repair_lines(
    output: impl AsyncRead + Unpin + Send + 'static,
    on_unreadable: impl FnOnce(String) + Send + 'static,
) -> DuplexStream {
    let (reader, mut writer) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        if let Ok(Some(cause)) = copy_lines(output, &mut writer).await {
            on_unreadable(cause);
        }
    });
    reader
}

/// Copies lines until the output ends, or until a response cannot be read. In that case it returns
/// the reason.
async fn copy_lines(
    output: impl AsyncRead + Unpin,
    writer: &mut DuplexStream,
) -> std::io::Result<Option<String>> {
    let mut output = BufReader::new(output);
    let mut is_inside_long_line = false;

    loop {
        let mut line = Vec::new();
        let mut limited = (&mut output).take(MAX_RESULT_BYTES as u64 + 1);
        let length = limited.read_until(b'\n', &mut line).await?;
        if length == 0 {
            return Ok(None);
        }

        // The library discards a line that is too long, and fails the one call that it answers.
        let is_whole = line.ends_with(b"\n");
        if is_inside_long_line || !is_whole {
            is_inside_long_line = !is_whole;
            writer.write_all(&line).await?;
            continue;
        }

        let line = repair(line);
        if let Some(cause) = describe_unreadable(&line) {
            return Ok(Some(cause));
        }
        writer.write_all(line.as_bytes()).await?;
    }
}
