//! A project's files: its settings, skills and workflows, and the plans that they compile to.
//!
//! Everything here is synchronous, opens no store and prints nothing. What the store knows about
//! published skills comes in as a [`RegistrySnapshot`]. The usual path is:
//!
//! 1. [`ProjectDir::find`] locates the project.
//! 2. [`Workspace::load`] reads its settings.
//! 3. [`ProjectChecker::plan`] compiles a workflow to a plan.
//! 4. [`Adapters::executor`] makes the gateways and capability adapters that the plan needs.
#![warn(missing_docs)]

mod adapters;
mod adopt;
mod case_table;
mod cases;
mod check;
mod compiler;
mod config;
mod conversation;
mod diff;
mod env_file;
mod error;
mod instructions;
mod live_policy;
mod monitors;
mod new_cases;
mod notifier;
mod project_dir;
mod rebind;
mod scaffold;
mod schemas;
mod skills;
mod stand_in;
mod workflow_tests;
mod workflows;
mod workspace;

pub use stipule_plan::VersionChoice;

pub use self::adapters::{AdapterInventory, Adapters};
pub use self::adopt::{AdoptedSkill, SkillToAdopt, adopt_skill};
pub use self::cases::{CaseFolders, case_folders, load_cases};
pub use self::check::checker::{
    CheckReport, CheckedWorkflow, ProjectChecker, Remarks, check_project,
};
pub use self::check::impact::{WorkflowImpact, impact_of_registry};
pub use self::check::rollbacks::{RollbackCheck, StrandedWorkflow};
pub use self::config::{
    BackendConfig, DestinationConfig, FolderConfig, NotifyConfig, Right, TemporalConfig, TlsConfig,
    TokenConfig, TriggerConfig, TriggerSource, TriggerTarget, WebhookConfig,
};
pub use self::conversation::{Conversation, PlannedTurn};
pub use self::diff::{ComparedSkill, Diff, SkillChange, load_skill_at_commit, load_skill_at_path};
pub use self::env_file::read_env_file;
pub use self::error::{Error, ErrorKind, Remedy, Result, with_report};
pub use self::instructions::Adviser;
pub use self::instructions::compose::{ExpandedMessage, Instructions, LintReport};
pub use self::instructions::skill_access::PublishedSkills;
pub use self::live_policy::{LivePolicy, warn_of_unmatched_denials};
pub use self::monitors::PlanMonitors;
pub use self::new_cases::{CaseWriter, KnownCase};
pub use self::notifier::Notifier;
pub use self::project_dir::{CONFIG_FILE, ProjectDir, STATE_FOLDER};
pub use self::rebind::PinnedGraph;
pub use self::scaffold::{
    NewFile, NewWorkflow, create_atskills, create_project, create_skill, create_workflow,
};
pub use self::schemas::{FileKind, load_schema};
pub use self::skills::listing::{
    FoundSkill, ListedSkill, SkillFilter, SkillList, SkillScope, SkillsOnDisk,
};
pub use self::skills::reference::{any_version, exact_version, parse_reference, spell_reference};
pub use self::skills::registry::{EditedCopies, PublishedSkill, RegistrySnapshot};
pub use self::stand_in::{PlacedCase, SkillSteps};
pub use self::workflow_tests::{FileIntake, RecordedRun, TestCase, TestFile, Timing};
pub use self::workflows::{ListedWorkflow, WorkflowFiles};
pub use self::workspace::Workspace;
