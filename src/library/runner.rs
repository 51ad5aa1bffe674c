//! Running one workflow, with JSON or with a program's own types.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stipule_engine::Status;
use stipule_engine::record::Run;
use stipule_service::{Accepted, Caller};
use stipule_workspace::{Error, Result};

/// A checked workflow with its adapters. It can be run any number of times, from any number of
/// tasks.
pub struct Runner(stipule_service::Runner);

/// A run with its output read as an `O`.
#[derive(Debug)]
#[non_exhaustive]
pub struct TypedRun<O> {
    /// The run, whatever has become of it.
    pub run: Run,
    /// The output, if the run has succeeded. Otherwise `run` says why it failed or what it waits
    /// for.
    pub output: Option<O>,
}

impl Runner {
    pub(super) fn new(runner: stipule_service::Runner) -> Self {
        Self(runner)
    }

    /// Runs the workflow until it ends or waits. Dropping the future leaves the run interrupted.
    ///
    /// It sits out each sleep of up to a minute. It also waits for the run's turn, for as long as
    /// the runs ahead of it are being driven.
    ///
    /// An idempotency key that was used before returns that run, which is resumed if need be. A run
    /// that fails is not an error: its status says so.
    ///
    /// A file in the input is a data URL, or the value that
    /// [`Project::upload`](crate::Project::upload) has returned. A path is never read.
    pub async fn run(&self, input: Value, idempotency_key: Option<&str>) -> Result<Run> {
        self.0.run(input, idempotency_key).await
    }

    /// Does the same as [`run`](Self::run), and converts the input and the output with serde.
    ///
    /// ```no_run
    /// #[derive(serde::Serialize)]
    /// struct Ticket {
    ///     id: String,
    /// }
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Triage {
    ///     urgent: bool,
    /// }
    ///
    /// async fn is_urgent(triage: &stipule::Runner, ticket: &Ticket) -> stipule::Result<bool> {
    ///     let result = triage.run_typed::<Triage>(ticket, None).await?;
    ///     Ok(result.output.is_some_and(|output| output.urgent))
    /// }
    /// ```
    pub async fn run_typed<O: DeserializeOwned>(
        &self,
        input: &impl Serialize,
        idempotency_key: Option<&str>,
    ) -> Result<TypedRun<O>> {
        let input = serde_json::to_value(input).map_err(|error| {
            Error::invalid_input(format!("the input cannot be written as JSON: {error}"))
        })?;
        TypedRun::try_from(self.run(input, idempotency_key).await?)
    }

    /// Stores a run that `user` has asked for, and returns at once. [`Accepted::finish`] drives it.
    ///
    /// An idempotency key that the same user has used before returns that run, as it is.
    pub async fn start(
        &self,
        input: Value,
        idempotency_key: Option<&str>,
        user: &str,
    ) -> Result<Accepted> {
        self.0
            .start(input, idempotency_key, &Caller::named(user))
            .await
    }
}

/// Reads the output of any run, such as one that [`Project::answer`](crate::Project::answer)
/// returns.
///
/// If the output does not match `O`, the error names the run and the field. The run stays stored.
impl<O: DeserializeOwned> TryFrom<Run> for TypedRun<O> {
    type Error = Error;

    fn try_from(run: Run) -> Result<Self> {
        if run.status != Status::Succeeded {
            return Ok(Self { run, output: None });
        }

        match serde_path_to_error::deserialize(&run.output) {
            Ok(output) => Ok(Self {
                run,
                output: Some(output),
            }),
            Err(error) => Err(Error::failed(format!(
                "run {} has succeeded, but its output does not match the type `{}`: {error}",
                run.id,
                std::any::type_name::<O>()
            ))),
        }
    }
}
