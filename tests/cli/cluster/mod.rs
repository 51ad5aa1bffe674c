//! Tests of a cluster, against real PostgreSQL, PgBouncer and Temporal servers.

mod commands;
mod connections;
mod corrections;
mod failover;
mod faults;
mod files;
mod follow_ups;
mod mishaps;
mod model_rollouts;
mod monitors;
mod pgbouncer;
mod promises;
mod proxies;
mod released;
mod reports;
mod reviews;
mod servers;
mod store;
mod triggers;
mod waking;
mod webhooks;

use std::process::Stdio;

use indoc::formatdoc;

use self::servers::{Postgres, Temporal};
use crate::support::{Project, Running, ScriptedServer};

/// The setting that keeps the store in the PostgreSQL that `DATABASE_URL` names.
const STORE: &str = "store: {postgres: {url_env: DATABASE_URL}}";

/// Moves a project's store to the PostgreSQL at `url`. Its processes drive their own runs.
fn stored_at(mut project: Project, url: &str) -> Project {
    project.environment.push(("DATABASE_URL", url.to_owned()));
    project.configure(STORE);
    project
}

/// Returns the settings of an allowed write, `pay`, which posts to this server.
fn payment_settings(bank: &ScriptedServer) -> String {
    let url = bank.url();
    formatdoc! {"
        capabilities:
          pay:
            risk: write
            http:
              url: {url}
        policy:
          - allow: pay
    "}
}

/// Two machines that share a PostgreSQL and a Temporal.
struct Cluster {
    /// The machine that has the project's files, but not the model's key.
    client: Project,
    /// The machine of the workers, which has the model's key and no file but `stipule.yaml`.
    workers: Project,
    postgres: Postgres,
    temporal: Temporal,
}

impl Cluster {
    /// Starts the servers, and sets both machines up with these additional settings.
    fn new(mut client: Project, settings: &str) -> Self {
        let postgres = Postgres::start();
        let temporal = Temporal::start();

        let address = temporal.address();
        client.configure(&formatdoc! {"
            {STORE}
            engine:
              temporal:
                address: '{address}'
            {settings}
        "});
        client.edit(
            "stipule.yaml",
            "retries: 0",
            "retries: 0, api_key_env: MODEL_KEY",
        );
        client.environment.push(("DATABASE_URL", postgres.url()));

        let mut workers = Project::empty();
        workers.write("stipule.yaml", client.read("stipule.yaml"));
        workers.environment.push(("DATABASE_URL", postgres.url()));
        workers.environment.push(("MODEL_KEY", "key".to_owned()));

        Self {
            client,
            workers,
            postgres,
            temporal,
        }
    }

    /// Starts a worker with these options. Dropping it kills it.
    fn start_worker(&self, options: &str) -> Running {
        let mut command = self.workers.command(&format!("worker {options}"));
        Running(command.stderr(Stdio::inherit()).spawn().unwrap())
    }
}
