//! Many machines, against real servers.

mod commands;
mod connecting;
mod failover;
mod faults;
mod pooling;
mod promises;
mod proxies;
mod released;
mod servers;
mod store;

use std::process::Stdio;

use self::servers::{Postgres, Temporal};
use crate::support::{Project, Running};

const STORE: &str = "store: {postgres: {url_env: DATABASE_URL}}";

/// Moves a project's store to the PostgreSQL at `url`. Its processes drive their own runs.
fn stored_at(mut project: Project, url: &str) -> Project {
    project.environment.push(("DATABASE_URL", url.to_owned()));
    project.configure(STORE);
    project
}

/// Two machines: a client with the project's files, and the workers' with nothing but
/// `stipule.yaml`.
struct Cluster {
    client: Project,
    workers: Project,
    postgres: Postgres,
    temporal: Temporal,
}

impl Cluster {
    fn new(mut client: Project, more: &str) -> Self {
        let (postgres, temporal, mut workers) =
            (Postgres::start(), Temporal::start(), Project::empty());
        client.configure(&format!(
            "{STORE}\nengine: {{temporal: {{address: '{}'}}}}\n{more}",
            temporal.address()
        ));
        // Only the workers have the model's key.
        client.write(
            "stipule.yaml",
            client
                .read("stipule.yaml")
                .replace("retries: 0", "retries: 0, api_key_env: MODEL_KEY"),
        );
        workers.write("stipule.yaml", client.read("stipule.yaml"));
        client.environment.push(("DATABASE_URL", postgres.url()));
        workers.environment.extend([
            ("DATABASE_URL", postgres.url()),
            ("MODEL_KEY", "key".to_owned()),
        ]);
        Self {
            client,
            workers,
            postgres,
            temporal,
        }
    }

    fn worker(&self, options: &str) -> Running {
        Running(
            self.workers
                .command(&format!("worker {options}"))
                .stderr(Stdio::inherit())
                .spawn()
                .unwrap(),
        )
    }
}
