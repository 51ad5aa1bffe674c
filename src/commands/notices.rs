//! `stipule notices`, which shows and sends the notices that have not been delivered.

use stipule_workspace::Result;

use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the notices that have not been delivered, and why
    List {
        /// The maximum number of notices to list, newest first
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Try to deliver every undelivered notice now
    Send {
        /// Try only the notices that are new or due for a retry, as a server does
        #[arg(long)]
        due: bool,
    },
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let notices = context.project()?.notices();
    match command {
        Command::List { limit } => {
            let list = notices.undelivered(limit).await?;
            context.out.result(&list, || view::notices::list(&list));
            Ok(Exit::Done)
        }
        Command::Send { due } => {
            let sent = if due {
                notices.send_due().await?
            } else {
                notices.send_all().await?
            };
            context.out.result(&sent, || view::notices::sent(&sent));
            Ok(Exit::of_check(sent.failures.is_empty()))
        }
    }
}
