//! Declarative, typed and durable workflows of LLM skills.
//!
//! A program starts from [`Project`]. It checks a workflow once with [`Project::runner`], and then
//! runs it with [`Runner::run`], or with [`Runner::run_typed`] for its own input and output types.
//! It can also bring its own [`Gateway`] to a model, and its own [`Capability`]:
//!
//! ```no_run
#![doc = include_str!("../examples/library/main.rs")]
//! ```
//!
//! This page lists all that the library exports. The `stipule-*` crates behind it are internal, and
//! change without notice. A few fields have types of those crates: you can read such a field, but
//! should not name its type.
#![warn(missing_docs)]

mod library;

pub use async_trait::async_trait;
pub use stipule_contracts::SkillRef;
pub use stipule_contracts::file::FileRef;
pub use stipule_documents::isolate_pdf_parsing;
pub use stipule_engine::{Capability, Gateway};
pub use stipule_service::{
    Accepted, FailedDestination, NewEvent, RunOptions, Score, SentEvent, SentNotices, StoredScores,
    Verdict, WokenRun, WorkerOptions,
};
pub use stipule_source::{Diagnostic, Severity};
pub use stipule_workspace::{CheckReport, Error, ErrorKind, Result, VersionChoice};

pub use self::library::project::Project;
pub use self::library::runner::{Runner, TypedRun};

/// The types that describe runs, and those that a program's own adapters take and return.
pub mod engine {
    pub use stipule_engine::{
        Failure, FailureKind, HeldCall, Path, RunId, Status, Timestamp, Usage, Wait, WaitKind,
    };

    /// What a [`Capability`](crate::Capability) takes and returns.
    pub mod capability {
        pub use stipule_engine::capability::{CallError, Capability, Description, Envelope};
    }

    /// What a [`Gateway`](crate::Gateway) takes and returns.
    pub mod gateway {
        pub use stipule_contracts::Schema;
        pub use stipule_contracts::file::FileRef;
        pub use stipule_engine::gateway::{
            DeltaSink, ErrorClass, Finish, Gateway, GatewayError, Message, NativeTurn, Reply,
            Request, Role, Tokens, Tool, ToolCall, TurnContext,
        };
    }

    /// What a person can say to a run.
    pub mod event {
        pub use stipule_engine::event::{Answer, Edit};
    }

    /// What is recorded of a run.
    pub mod record {
        pub use stipule_engine::record::{
            Decision, ModelUsed, Run, SkillUsed, StepResult, TurnTaken,
        };
        pub use stipule_engine::{CallOutcome, CallRecord};
        pub use stipule_plan::Arm;
    }
}

/// The HTTP API, the web UI and MCP, for a program that serves them with its own adapters.
pub mod server {
    pub use stipule_server::{Options, Server, serve_mcp};
}
