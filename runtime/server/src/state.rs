//! What all requests share, above all the last project that passed `check`.

use std::collections::HashSet;
use std::sync::Arc;

use stipule_service::{Fingerprint, ServedVersions, Services, Snapshot};
use stipule_workspace::Result;
use tokio::sync::watch;

use crate::access::Exposure;
use crate::access::tokens::{Tokens, generate_operator_token};
use crate::mcp::cancellations::Cancellations;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::tasks::RunTasks;

pub(crate) struct ServerState {
    /// These services read the files as they are now. Requests use those of the snapshot.
    pub live: Services,
    pub options: Options,
    pub exposure: Exposure,
    pub versions: ServedVersions,
    /// The operator's token, if it was made at the start and not taken from the environment.
    pub generated_token: Option<String>,
    pub metrics: Arc<Metrics>,
    pub tasks: RunTasks,
    pub cancellations: Cancellations,
    served: watch::Sender<Arc<Served>>,
}

/// The project that is being served, and who may use it.
pub(crate) struct Served {
    pub snapshot: Arc<Snapshot>,
    pub tokens: Tokens,
    /// The errors that keep the project's current files from being served.
    pub problem: Option<String>,
}

impl ServerState {
    /// Checks the project. The fingerprint says when it must be checked again.
    pub(crate) async fn open(
        services: Services,
        options: Options,
        exposure: Exposure,
    ) -> Result<(Arc<Self>, Fingerprint)> {
        let metrics = Arc::new(Metrics::new());
        let observed = Arc::clone(&metrics);
        let live = services.with_observer(Arc::new(move |progress| observed.observe(progress)));
        live.backend().check_reachable().await?;

        let versions = served_versions(&options, exposure);
        let loaded = Snapshot::load(&live, versions).await?;
        let snapshot = Arc::new(loaded.snapshot?);

        let generated_token = generate_operator_token(snapshot.tokens(), exposure)?;
        let (tokens, problems) =
            Tokens::read(snapshot.tokens(), generated_token.as_deref(), exposure);
        if let Some(problem) = problems.into_iter().next() {
            return Err(problem);
        }
        report_remarks(&snapshot);

        let served = Served {
            snapshot,
            tokens,
            problem: None,
        };
        let tasks = RunTasks::new(&live, &metrics, options.max_runs, exposure);
        let state = Self {
            cancellations: Cancellations::new(&live, &tasks),
            served: watch::Sender::new(Arc::new(served)),
            live,
            options,
            exposure,
            versions,
            generated_token,
            metrics,
            tasks,
        };
        Ok((Arc::new(state), loaded.fingerprint))
    }

    /// Returns what is being served now.
    pub(crate) fn served(&self) -> Arc<Served> {
        Arc::clone(&self.served.borrow())
    }

    /// Subscribes to what is being served.
    pub(crate) fn watch_served(&self) -> watch::Receiver<Arc<Served>> {
        self.served.subscribe()
    }

    /// Serves `snapshot` from now on. A token with a problem admits nobody, and keeps no other out.
    pub(crate) fn replace_snapshot(&self, snapshot: Arc<Snapshot>, problem: Option<String>) {
        report_remarks(&snapshot);

        let generated = self.generated_token.as_deref();
        let (tokens, token_problems) = Tokens::read(snapshot.tokens(), generated, self.exposure);
        for token_problem in token_problems {
            self.live.notifier().warn(token_problem.message());
        }
        self.served.send_replace(Arc::new(Served {
            snapshot,
            tokens,
            problem,
        }));
    }
}

fn served_versions(options: &Options, exposure: Exposure) -> ServedVersions {
    if options.working_copy {
        ServedVersions::WorkingCopy
    } else if exposure == Exposure::Network {
        ServedVersions::PublishedOnly
    } else {
        ServedVersions::Usual
    }
}

/// Reports a snapshot's warnings, its notes, and the workflows that cannot run.
fn report_remarks(snapshot: &Snapshot) {
    let notifier = snapshot.services.notifier();
    for warning in &snapshot.warnings {
        notifier.warn(&format!("{}: {}", warning.span, warning.summary()));
    }

    let mut reported_notes = HashSet::new();
    for workflow in &snapshot.workflows {
        match &workflow.runner {
            Ok(runner) => {
                for note in &runner.remarks().notes {
                    if reported_notes.insert(note) {
                        notifier.note(note);
                    }
                }
            }
            Err(error) => notifier.warn(&format!("`{}` cannot run: {error}", workflow.name)),
        }
    }
}
