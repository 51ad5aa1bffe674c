//! The operations on a project, each offered once to the command line, the server and the library.
//!
//! [`Services`] hands out one small service for each job. A service works on a workspace, which is
//! the project's files, and on the store. It takes typed references and a [`Caller`], returns
//! errors with kinds, and prints nothing.
//!
//! | To | Use |
//! |---|---|
//! | Check or plan a workflow | [`Planner`] |
//! | Test a workflow | [`WorkflowTests`] |
//! | Start runs | [`Runner`], [`Batch`], [`Chat`] |
//! | Resume, cancel, fork or answer a run | [`Runs`], [`Forks`], [`Approvals`] |
//! | Store, launch or list the firings of triggers | [`Triggers`], [`Launcher`] |
//! | Send an event | [`Events`] |
//! | Look at runs and decisions | [`History`], [`Decisions`] |
//! | Sum up cost, speed and scores | [`Reports`] |
//! | Upload a file, or get those of a run | [`Files`] |
//! | Show, compare or publish a skill | [`Skills`], [`Publisher`] |
//! | Gather evidence on a version | [`Evals`], [`Replays`], [`Scores`] |
//! | Roll a version out | [`Rollouts`], [`RolloutReports`] |
//! | Keep a server or a worker going | [`Snapshot`], [`DueRuns`], [`run_worker`] |
//! | Send notices, or see those that are undelivered | [`Notices`], [`NoticeSender`] |
//! | Check keys, endpoints and the store | [`Doctor`] |
#![warn(missing_docs)]

mod approvals;
mod backend;
mod blocking;
mod caller;
mod changes;
mod chat;
mod doctor;
mod evals;
mod events;
mod feedback;
mod files;
mod history;
mod json_lines;
mod loader;
mod memos;
mod notices;
mod planner;
mod registry;
mod reports;
mod restore;
mod rollouts;
mod runs;
mod services;
mod skills;
mod snapshot;
mod triggers;
mod worker;
mod workflow_tests;

pub use self::approvals::{Approvals, Proposal, Verdict};
pub use self::backend::Backend;
pub use self::blocking::start_up;
pub use self::caller::{Caller, current_user};
pub use self::changes::Changes;
pub use self::chat::Chat;
pub use self::doctor::checks::Doctor;
pub use self::doctor::report::{Checkup, Finding};
pub use self::evals::cases::{EvalOptions, Evals};
pub use self::evals::new_cases::{AddMode, AddedCase, AddedCases, CaseBasis, LeftOutDecision};
pub use self::evals::replay::{ReplayReport, ReplayedDecision, Replays};
pub use self::events::expiry::expire_old_records;
pub use self::events::list::{EventFilter, ListedEvent};
pub use self::events::near_miss::NearMiss;
pub use self::events::{Events, NewEvent, SentEvent, WokenRun};
pub use self::feedback::{Score, Scores, SkillAnswer, StoredScores};
pub use self::files::fields::anchor_paths;
pub use self::files::intake::is_same_input;
pub use self::files::reading::list_media_types;
pub use self::files::service::Files;
pub use self::history::condition::Condition;
pub use self::history::decision_filter::{
    DecisionCursor, DecisionFilter, parse_arm, parse_score_range,
};
pub use self::history::decisions::{Decisions, ListedDecision, RunDecisions};
pub use self::history::export::RunExport;
pub use self::history::moment::Moment;
pub use self::history::runs::{History, RunFilter, RunTrace};
pub use self::history::selector::RunSelector;
pub use self::history::writes::Writes;
pub use self::json_lines::BadLines;
pub use self::memos::Memos;
pub use self::notices::{FailedDestination, NoticeSender, Notices, SentNotices, UndeliveredNotice};
pub use self::planner::{Planner, RunOptions};
pub use self::reports::{
    Cost, CostEstimate, FailedMonitor, GroupBy, Report, ReportQuery, ReportRow, Reports, ScoreDrop,
    SlotTotals, StepEstimate,
};
pub use self::rollouts::commands::{ChangeOptions, RolloutOutcome, Rollouts, StartOptions};
pub use self::rollouts::status::RolloutReports;
pub use self::runs::accepted::Accepted;
pub use self::runs::batch::{Batch, BatchEnd, BatchOptions, BatchRun, MAX_INPUT_BYTES};
pub use self::runs::control::Runs;
pub use self::runs::forks::{ForkOptions, ForkStart, Forks};
pub use self::runs::recovery::DueRuns;
pub use self::runs::runner::Runner;
pub use self::runs::waiter::{RunWaiter, Waited, first_deadline};
pub use self::services::Services;
pub use self::skills::lookup::{SkillDetails, SkillSource, Skills};
pub use self::skills::publish::{Publication, Publisher};
pub use self::snapshot::{Fingerprint, LoadedSnapshot, ServedVersions, ServedWorkflow, Snapshot};
pub use self::triggers::{
    Delivered, FiringView, FolderWatcher, Launch, Launched, Launcher, ManualFiring, Room,
    ScheduleClock, TriggerStatus, Triggers,
};
pub use self::worker::{WorkerOptions, run_worker};
pub use self::workflow_tests::{
    AddedTest, TestOptions, TestReport, TestResult, WorkflowCoverage, WorkflowTests,
};
