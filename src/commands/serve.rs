//! `stipule serve` and `stipule mcp`, which offer the project to other programs.

use std::time::Duration;

use serde_json::json;
use stipule_server::{Options, Server, serve_mcp};
use stipule_workspace::Result;

use super::arguments::{parse_duration, run_count};
use super::context::Context;
use crate::exit::Exit;
use crate::signals::shutdown_signal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to listen on. On a non-loopback address, only published skills are served
    #[arg(long, default_value_t = Options::default().host)]
    host: String,
    /// The port to listen on. 0 picks a free port
    #[arg(long, value_name = "N", default_value_t = Options::default().port)]
    port: u16,
    /// Also accept requests for this host name, such as that of a reverse proxy
    #[arg(long = "allow-host", value_name = "NAME")]
    allowed_hosts: Vec<String>,
    /// The maximum number of runs in progress. Further requests get status 429
    #[arg(long, value_name = "N", default_value_t = Options::default().max_runs)]
    #[arg(value_parser = run_count())]
    max_runs: usize,
    /// The maximum size of a request body, without its files
    #[arg(long, value_name = "BYTES", default_value_t = Options::default().max_body_bytes)]
    max_body: usize,
    /// The maximum size of the files in one request, as an upload or as data URLs
    #[arg(long, value_name = "BYTES", default_value_t = Options::default().max_upload_bytes)]
    max_upload: usize,
    /// How long runs may continue after Ctrl-C or SIGTERM before they are interrupted
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    drain: Duration,
    #[command(flatten)]
    skills: McpArgs,
}

#[derive(clap::Args)]
pub(crate) struct McpArgs {
    /// Use the skills on disk instead of their published versions
    #[arg(long)]
    working_copy: bool,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let options = Options {
        host: args.host,
        port: args.port,
        allowed_hosts: args.allowed_hosts,
        working_copy: args.skills.working_copy,
        max_runs: args.max_runs,
        max_body_bytes: args.max_body,
        max_upload_bytes: args.max_upload,
        drain: args.drain,
    };
    let shutdown = shutdown_signal();
    let server = Server::bind(context.project_for_server()?, options).await?;

    let url = server.url();
    let link = server.sign_in_link();
    if context.out.is_json() {
        context
            .out
            .json_lines(&[json!({"url": url, "sign_in": link})]);
    } else if let Some(link) = link {
        context.out.text(&format!("{url}\nSign in at {link}"));
    } else {
        context.out.text(&url);
    }

    server.serve(shutdown).await;
    Ok(Exit::Done)
}

pub(super) async fn mcp(args: McpArgs, context: &Context) -> Result<Exit> {
    context.out.print_only_lines();
    serve_mcp(
        context.project_for_server()?,
        args.working_copy,
        shutdown_signal(),
    )
    .await?;
    Ok(Exit::Done)
}
