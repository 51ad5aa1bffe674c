//! Answering a run that waits for a person: approving, correcting, rejecting, and resolving a
//! write in doubt.

mod corrections;
pub(crate) mod scoring;
mod waits;

use std::path::PathBuf;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_engine::event::{Answer, Event, Fact, HumanResponse};
use stipule_engine::record::Run;
use stipule_engine::store::{InboxRequest, StoreError};
use stipule_engine::{RunId, RunState, Timestamp, Wait};
use stipule_plan::policy::Principal;
use stipule_source::suggest;
use stipule_workspace::{Error, ErrorKind, Remedy, Result};

pub use self::corrections::Proposal;
use self::scoring::Review;
pub use self::waits::Verdict;
use self::waits::{find_wait, no_such_wait, too_late};
use crate::caller::Caller;
use crate::files::service::Sender;
use crate::loader::WorkspaceLoader;
use crate::runs::accepted::Accepted;
use crate::runs::control::Runs;
use crate::runs::scheduler::Delivery;

/// Takes people's answers to the waits of runs.
#[derive(Clone)]
pub struct Approvals {
    pub(crate) runs: Runs,
    pub(crate) loader: WorkspaceLoader,
    /// The folder that the paths in an answer start from. Without one, no path is read.
    pub(crate) folder: Option<PathBuf>,
}

impl Approvals {
    /// Lets an answer give files as paths from `folder`. It is for this process's own user.
    pub fn with_paths_from(mut self, folder: PathBuf) -> Self {
        self.folder = Some(folder);
        self
    }

    /// Answers a wait, and carries the run on if nobody drives it. If another process does, this
    /// returns once that has read the answer. It fails if the answer did not count.
    pub async fn answer(&self, run: &RunId, verdict: Verdict, caller: &Caller) -> Result<Run> {
        let Delivery {
            mut accepted,
            obstacle,
        } = self.deliver(run, verdict, caller).await?;
        if let Some(obstacle) = obstacle {
            return Err(Error::failed(describe_obstacle(run, &obstacle)));
        }

        if accepted.should_await_finish() {
            accepted.finish().await
        } else {
            accepted.run().await
        }
    }

    /// Answers a wait, and returns as soon as the run has read the answer.
    ///
    /// A run may have to be driven even if the answer did not count, so it is the methods of
    /// [`Accepted`] that fail then.
    pub async fn submit(&self, run: &RunId, verdict: Verdict, caller: &Caller) -> Result<Accepted> {
        let Delivery { accepted, obstacle } = self.deliver(run, verdict, caller).await?;
        if let Some(obstacle) = obstacle {
            self.runs
                .drivers
                .notifier
                .warn(&describe_obstacle(run, &obstacle));
        }
        Ok(accepted)
    }

    /// Returns the value that `verdict` would approve. It fails if that wait takes no correction.
    pub async fn proposal(&self, run: &RunId, verdict: &Verdict) -> Result<Proposal> {
        let (state, log) = self.read_run(run).await?;
        Proposal::of(self.require_wait(&state, &log, verdict).await?)
    }

    async fn deliver(&self, run: &RunId, verdict: Verdict, caller: &Caller) -> Result<Delivery> {
        let (state, mut log) = self.read_run(run).await?;
        let wait = self.require_wait(&state, &log, &verdict).await?;
        let by = caller.principal(verdict.principal);
        self.require_approver(&state, wait, &by).await?;
        tracing::info!(%run, step = %wait.step, by = by.name(), "answering a wait");

        let answer = match verdict.answer {
            Answer::Output(result) => {
                Answer::Output(self.check_result(result, wait, caller).await?)
            }
            Answer::Correct(value) => corrections::check(value, wait, &state.files)?,
            other => other,
        };

        // The receipt tells this answer from an equal one that somebody gives at the same time.
        let mut response = HumanResponse {
            by,
            answer,
            note: verdict.note,
            receipt: Some(fastrand::u32(..)),
            scores: Vec::new(),
        };
        let history = self.runs.history();
        let review = Review::of(&response, wait, &state.header, &log.events, history).await?;
        response.scores = review.scores(&response, &log.events);

        let request = InboxRequest::Answer {
            path: wait.step.clone(),
            wait: wait.number,
            response: response.clone(),
        };
        let mut delivery = self.runs.deliver(&state.header, &request).await?;

        // After Ctrl-C, the answer may still be in the inbox, where the run's next driver finds it.
        self.read_new_commits(run, &mut log).await?;
        if log.has_answer(&response) {
            self.reconcile_scores(run, &review, response, log).await?;
        } else if !self.runs.drivers.stop.is_requested() {
            delivery
                .accepted
                .set_refusal(too_late(run, &log.events, wait.number));
            delivery.obstacle = None;
        }
        Ok(delivery)
    }

    /// Scores a decision again if other parts of it were corrected while this answer was on its
    /// way, since this answer's score has then replaced theirs.
    async fn reconcile_scores(
        &self,
        run: &RunId,
        review: &Review,
        mut response: HumanResponse,
        mut log: RunLog,
    ) -> Result<()> {
        loop {
            let scores = review.scores(&response, &log.events);
            let mut feedback = Vec::new();
            for score in &scores {
                if !response.scores.contains(score) {
                    feedback.push(score.to_feedback(&response, Timestamp::now()));
                }
            }
            if feedback.is_empty() {
                return Ok(());
            }

            let store = self.runs.drivers.backend.store().await?;
            store.give_feedback(feedback).await?;
            response.scores = scores;
            self.read_new_commits(run, &mut log).await?;
        }
    }

    /// Returns the open wait that `verdict` is meant for, or says what the run does instead.
    async fn require_wait<'s>(
        &self,
        state: &'s RunState,
        log: &RunLog,
        verdict: &Verdict,
    ) -> Result<&'s Wait> {
        if let Some(wait) = find_wait(state, verdict)? {
            return Ok(wait);
        }
        let run = self.runs.history().run(&state.header.id).await?;
        Err(no_such_wait(&run, &log.events, verdict))
    }

    async fn read_run(&self, run: &RunId) -> Result<(RunState, RunLog)> {
        let mut log = RunLog::default();
        self.read_new_commits(run, &mut log).await?;
        let Some(state) = RunState::replay(&log.events) else {
            let message =
                format!("the log of run {run} cannot be read: its first event is missing");
            return Err(StoreError::Damaged(message).into());
        };
        Ok((state, log))
    }

    async fn read_new_commits(&self, run: &RunId, log: &mut RunLog) -> Result<()> {
        for events in self.runs.history().commits(run, log.commits).await? {
            log.events.extend(events);
            log.commits += 1;
        }
        Ok(())
    }

    async fn require_approver(&self, state: &RunState, wait: &Wait, by: &Principal) -> Result<()> {
        let approval = self.runs.history().approvers().of_wait(state, wait).await?;
        if approval.admits(by.name()) {
            return Ok(());
        }

        let approvers = suggest::listed(approval.approvers.unwrap_or_default());
        let message = format!(
            "`{}` may not answer this approval; only {approvers} may",
            by.name()
        );
        Err(Error::new(ErrorKind::Forbidden, message).with_remedy(Remedy::ActAsApprover))
    }

    /// Takes in the files of the result that a person gives for a write, and validates that result
    /// if its capability still has a schema. The run will hold every file in it.
    async fn check_result(&self, result: Value, wait: &Wait, caller: &Caller) -> Result<Value> {
        let schema = self.output_schema(wait).await;
        let sender = match &self.folder {
            Some(folder) => Sender::Local(folder),
            None => Sender::Remote(caller),
        };

        let files = self.runs.files();
        let checked = files.check(result, schema.as_ref(), sender).await?;
        let result = admit_result(checked.value().clone(), schema.as_ref())?;
        files.store(checked).await?;
        Ok(result)
    }

    async fn output_schema(&self, wait: &Wait) -> Option<Schema> {
        let call = wait.call.as_ref()?;
        let workspace = self.loader.load_partly().await?;
        let contract = workspace.settings().capabilities.get(&call.capability)?;
        contract.output_schema.clone()
    }
}

fn admit_result(result: Value, schema: Option<&Schema>) -> Result<Value> {
    let Some(schema) = schema else {
        return Ok(result);
    };
    schema.admit(result).map_err(|mistakes| {
        Error::invalid_input(format!(
            "the output does not match the capability's `output_schema`: {mistakes}"
        ))
    })
}

/// As much of a run's log as has been read.
#[derive(Default)]
struct RunLog {
    events: Vec<Event>,
    commits: u32,
}

impl RunLog {
    fn has_answer(&self, response: &HumanResponse) -> bool {
        self.events
            .iter()
            .any(|event| matches!(&event.fact, Fact::WaitAnswered(given) if **given == *response))
    }
}

fn describe_obstacle(run: &RunId, obstacle: &Error) -> String {
    format!(
        "the answer is recorded, but run {run} cannot continue until you fix this error and resume \
         it: {obstacle}"
    )
}
