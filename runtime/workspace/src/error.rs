//! The error of every operation on a project.

use std::fmt;
use std::sync::Arc;

use stipule_contracts::SkillId;
use stipule_engine::dispatch::DispatchError;
use stipule_engine::store::StoreError;
use stipule_engine::{Interruption, RunId};
use stipule_source::{Code, Diagnostic, Report, Span, suggest};

/// The result of an operation on a project.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation did not happen.
///
/// It has a [kind](Self::kind) for programs to match, and a message for people. A run that fails is
/// not an error: it is a run whose status is `failed`.
// The details are boxed, since every future of a batch has room for several of these.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
    remedy: Option<Remedy>,
    diagnostics: Vec<Diagnostic>,
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The kinds of [`Error`]. The kind alone decides the exit status and the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is malformed, or does not fit a schema.
    InvalidInput,
    /// The request names a project, workflow, skill, run or step that does not exist.
    NotFound,
    /// The request does not apply to the present state, such as resuming a run that is running.
    Conflict,
    /// The caller may not do this.
    Forbidden,
    /// The project's files have mistakes, which [`Error::diagnostics`] lists.
    InvalidProject,
    /// The environment lacks something that the project needs, such as an API key.
    NotConfigured,
    /// The operation was tried, and did not succeed.
    Failed,
    /// The store or Temporal cannot be reached. Trying again later may work.
    Unavailable,
    /// The store is damaged, or has a newer format.
    Storage,
    /// A commit failed. Earlier commits stand, and the run can be resumed.
    Interrupted,
}

/// What a caller can change to get past an error.
///
/// The command line words it with its flags, and the HTTP API with its fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    /// Give the required input with this name.
    GiveInput(String),
    /// Allow a fork to repeat writes.
    RepeatWrites,
    /// Choose another version of this skill.
    ChooseVersion(SkillId),
    /// Choose another model.
    ChooseModel,
    /// Force traffic to a version that has been rolled back.
    Force,
    /// Leave the shadow stage out of a rollout.
    SkipShadowStage,
    /// Answer as one of the approvers.
    ActAsApprover,
    /// Serve the skills on disk, or publish this one.
    PublishOrServeWorkingCopy(SkillId),
    /// Resume this run once the store works again.
    Resume(RunId),
}

impl ErrorKind {
    /// Returns the kind's stable name, such as `not_found`.
    pub fn code(self) -> &'static str {
        match self {
            Self::InvalidInput => "invalid_input",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::Forbidden => "forbidden",
            Self::InvalidProject => "invalid_project",
            Self::NotConfigured => "not_configured",
            Self::Failed => "failed",
            Self::Unavailable => "unavailable",
            Self::Storage => "storage",
            Self::Interrupted => "interrupted",
        }
    }

    /// Returns the exit status of a command that ends with an error of this kind.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Failed | Self::Interrupted => 1,
            Self::InvalidInput
            | Self::NotFound
            | Self::Conflict
            | Self::Forbidden
            | Self::InvalidProject
            | Self::NotConfigured
            | Self::Unavailable
            | Self::Storage => 2,
        }
    }

    /// Returns the HTTP status of a request that ends with an error of this kind.
    pub fn http_status(self) -> u16 {
        match self {
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict | Self::InvalidProject | Self::NotConfigured | Self::Failed => 409,
            Self::InvalidInput => 422,
            Self::Unavailable | Self::Storage | Self::Interrupted => 503,
        }
    }
}

impl Error {
    /// Makes an error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            help: None,
            remedy: None,
            diagnostics: Vec::new(),
            cause: None,
        }))
    }

    /// Returns the kind of error, for a program to match.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns what happened, in words.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Returns advice on what to do next, if there is any.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    /// Returns the mistakes that were found in files or in an expression, each with its place.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0.diagnostics
    }
}

// The other crates of the runtime make errors with these. They are no part of the library's API.
#[doc(hidden)]
impl Error {
    /// Makes an error of the kind [`ErrorKind::InvalidInput`].
    pub fn invalid_input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Makes an error of the kind [`ErrorKind::NotFound`].
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    /// Makes an error of the kind [`ErrorKind::Conflict`].
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Makes an error of the kind [`ErrorKind::NotConfigured`].
    pub fn not_configured(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotConfigured, message)
    }

    /// Makes an error of the kind [`ErrorKind::Failed`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Makes an error of the kind [`ErrorKind::InvalidProject`].
    pub fn invalid_project(diagnostics: Vec<Diagnostic>) -> Self {
        let rendered: Vec<_> = diagnostics.iter().map(ToString::to_string).collect();
        let mut error = Self::new(ErrorKind::InvalidProject, rendered.join("\n\n"));
        error.0.diagnostics = diagnostics;
        error
    }

    /// Says that there is no `what` with this name, and suggests one of the `known` names.
    pub fn unknown_name<S: AsRef<str>>(
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        Self::not_found(format!("there is no {what} `{name}`"))
            .with_optional_help(suggest::advice(name, known))
    }

    /// Returns what the caller can change, if that depends on how the caller reaches the runtime.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.0.remedy.as_ref()
    }

    /// Changes the kind, for a caller that knows more about the cause.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Adds advice that holds however the caller reaches the runtime.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        self.with_optional_help(Some(help.into()))
    }

    /// Adds advice, if there is any.
    pub fn with_optional_help(mut self, help: Option<String>) -> Self {
        self.0.help = help;
        self
    }

    /// Adds a remedy.
    pub fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.0.remedy = Some(remedy);
        self
    }

    /// Adds a clause to the message, after a semicolon.
    pub fn with_clause(mut self, clause: &str) -> Self {
        self.0.message = format!("{}; {clause}", self.0.message);
        self
    }

    /// Returns the error as a mistake at a place in a file.
    pub(crate) fn to_diagnostic(&self, code: Code, span: &Span) -> Diagnostic {
        let mut diagnostic = Diagnostic::error(code, self.message(), span);
        diagnostic.help = self.0.help.clone();
        diagnostic
    }

    fn caused_by(mut self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.cause = Some(Arc::new(cause));
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.cause.as_deref()?)
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::invalid_project(vec![diagnostic])
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        let kind = match cause {
            StoreError::Unavailable(_) => ErrorKind::Unavailable,
            StoreError::Pruned(_) | StoreError::MissingBlob(_) => ErrorKind::NotFound,
            StoreError::QueueBusy { .. } => ErrorKind::Conflict,
            StoreError::Fenced | StoreError::Damaged(_) | StoreError::TooNew { .. } => {
                ErrorKind::Storage
            }
        };
        Self::new(kind, cause.to_string()).caused_by(cause)
    }
}

impl From<DispatchError> for Error {
    fn from(cause: DispatchError) -> Self {
        Self::new(ErrorKind::Unavailable, cause.to_string()).caused_by(cause)
    }
}

impl From<Interruption> for Error {
    fn from(interruption: Interruption) -> Self {
        Self::new(ErrorKind::Interrupted, interruption.to_string())
            .with_remedy(Remedy::Resume(interruption.run))
            .caused_by(interruption.cause)
    }
}

impl From<stipule_prompts::Error> for Error {
    fn from(error: stipule_prompts::Error) -> Self {
        match error {
            stipule_prompts::Error::Refused(message) => Self::invalid_input(message),
            stipule_prompts::Error::Failed(message) => Self::failed(message),
        }
    }
}

/// Runs `work` with a report of its own. Fails with what it has reported, if it returns nothing.
pub fn with_report<T>(work: impl FnOnce(&Report) -> Option<T>) -> Result<T> {
    let report = Report::default();
    match work(&report) {
        Some(value) => Ok(value),
        None => Err(Error::invalid_project(report.finish())),
    }
}
