//! `stipule serve` and `stipule mcp`

use std::time::Duration;

use serde_json::json;
use stipule::Result;
use stipule::server::{self, Options, Server};

use super::Context;
use super::context::shutdown_signal;
use crate::exit::Exit;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to listen on. Off loopback, only published skills are served
    #[arg(long, default_value_t = Options::default().host)]
    host: String,
    /// 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = Options::default().port)]
    port: u16,
    /// Also answer under this name, such as that of a proxy in front
    #[arg(long = "allow-host", value_name = "NAME")]
    allowed_hosts: Vec<String>,
    /// How many runs may be under way; more are refused
    #[arg(long, value_name = "N", default_value_t = Options::default().max_runs as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_runs: u32,
    /// The largest request
    #[arg(long, value_name = "BYTES", default_value_t = Options::default().max_body_bytes)]
    max_body: usize,
    /// How long runs may go on after Ctrl-C or SIGTERM, before they are left interrupted
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = super::duration)]
    drain: Duration,
    #[command(flatten)]
    skills: McpArgs,
}

#[derive(clap::Args)]
pub(crate) struct McpArgs {
    /// Take the skills on disk, even where a version is published
    #[arg(long)]
    working_copy: bool,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let Args {
        host,
        port,
        allowed_hosts,
        max_runs,
        max_body,
        drain,
        skills: McpArgs { working_copy },
    } = args;
    let options = Options {
        host,
        port,
        allowed_hosts,
        working_copy,
        max_runs: max_runs as usize,
        max_body_bytes: max_body,
        drain,
    };
    let shutdown = shutdown_signal();
    let project = context.logged_project()?;
    let server = Server::bind(project, options).await?;
    let (url, link) = (server.url(), server.sign_in_link());
    match (context.out.is_json(), link) {
        (true, link) => context
            .out
            .json_lines(&[json!({"url": url, "sign_in": link})]),
        (false, Some(link)) => context.out.text(&format!("{url}\nSign in at {link}")),
        (false, None) => context.out.text(&url),
    }
    server.serve(shutdown).await;
    Ok(Exit::Done)
}

pub(super) async fn mcp(args: McpArgs, context: &Context) -> Result<Exit> {
    context.out.print_only_lines();
    let project = context.logged_project()?;
    server::serve_mcp(project, args.working_copy, shutdown_signal())
        .await
        .map(|()| Exit::Done)
}
