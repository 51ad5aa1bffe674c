//! Leaves the notices that a command has stored to another process, so that the command never
//! waits for a receiver.

use std::io;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use stipule_service::Services;

use crate::commands::context::Context;

/// How often a command that is still running looks for notices to hand over.
const INTERVAL: Duration = Duration::from_secs(1);

/// Runs a command, and hands its notices over while it runs and when it ends.
pub(crate) async fn sending_notices_of<T>(
    command: impl Future<Output = T>,
    context: &Context,
) -> T {
    let meanwhile = async {
        hand_over_periodically(context).await;
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        result = command => result,
        result = meanwhile => result,
    };

    if let Some(project) = context.project_with_notices()
        && let Err(error) = start_sender(&project)
    {
        context.out.warning(&format!(
            "notices are stored, but cannot be sent: {error}; run `stipule notices send`"
        ));
    }
    result
}

/// A batch may go on for hours after one of its runs has begun to wait for a person.
async fn hand_over_periodically(context: &Context) {
    let mut sender: Option<Child> = None;
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Some(child) = &mut sender
            && matches!(child.try_wait(), Ok(None))
        {
            continue;
        }

        if let Some(project) = context.project_with_notices()
            && project.notices().has_due().await.unwrap_or(false)
        {
            match start_sender(&project) {
                Ok(child) => sender = Some(child),
                Err(_) => return,
            }
        }
    }
}

/// Starts `stipule notices send --due`. It holds none of the command's streams open, so a caller
/// that reads those to their end does not wait for it.
fn start_sender(project: &Services) -> io::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("-C")
        .arg(project.dir().root())
        .args(["notices", "send", "--due"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());

    // Ctrl-C reaches a whole process group, and is meant only for the command.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command.spawn()
}
