//! Compiling one workflow file to a plan, with the project's skills and child workflows.

use std::path::Path;
use std::sync::Arc;

use stipule_contracts::{SkillId, SkillRef};
use stipule_plan::{Library, Plan, Prepared, Prompt, Resolved, Workflow};
use stipule_prompts::message::ReferenceAccess;
use stipule_source::{Code, Diagnostic, Report, Span};

use crate::instructions::turn::{Turn, TurnComposer};
use crate::skills::registry::RegistrySnapshot;
use crate::skills::resolver::{SkillResolver, VersionChoice};
use crate::workspace::Workspace;

/// Gives the checker what a workflow refers to: skills, child workflows and composed prompts.
pub(crate) struct Compiler<'a> {
    workspace: &'a Workspace,
    pub resolver: SkillResolver<'a>,
    prompts: Prompts<'a>,
}

/// Where the turn of a `prompt` step comes from.
enum Prompts<'a> {
    /// The step is checked as if there were no instruction skills.
    Empty,
    /// The turn is composed from the step's text.
    Composed(Box<TurnComposer<'a>>),
    /// The turn is given, as in a chat.
    Given(&'a Turn),
}

impl<'a> Compiler<'a> {
    /// Makes a compiler that takes the usual versions, and composes no prompts.
    pub(crate) fn new(workspace: &'a Workspace, registry: &'a RegistrySnapshot) -> Self {
        Self {
            workspace,
            resolver: SkillResolver::new(workspace.catalog(), registry),
            prompts: Prompts::Empty,
        }
    }

    /// Makes a compiler for a workflow whose only step takes `turn`.
    pub(crate) fn for_chat(
        workspace: &'a Workspace,
        registry: &'a RegistrySnapshot,
        turn: &'a Turn,
    ) -> Self {
        Self {
            workspace,
            resolver: SkillResolver::new(workspace.catalog_with_home(), registry),
            prompts: Prompts::Given(turn),
        }
    }

    pub(crate) fn with_choice(mut self, choice: &VersionChoice) -> Self {
        self.resolver = self.resolver.with_choice(choice);
        self
    }

    /// Uses these skills in place of the usual ones, wherever a reference admits them.
    pub(crate) fn with_substitutes(mut self, substitutes: &'a [Arc<Prepared>]) -> Self {
        self.resolver = self.resolver.with_substitutes(substitutes);
        self
    }

    /// Composes the turns of `prompt` steps. `access` says whether that may use the network.
    pub(crate) fn with_prompts(mut self, access: ReferenceAccess) -> Self {
        let composer = TurnComposer::new(self.workspace, self.workspace.catalog(), access);
        self.prompts = Prompts::Composed(Box::new(composer));
        self
    }

    /// Reads and checks the workflow at `path`. Returns nothing if it has mistakes.
    pub(crate) fn compile(&self, path: &Path, report: &Report) -> Option<Arc<Plan>> {
        let read = || self.workspace.workflows().read(path, report);
        stipule_plan::check(read, self, self.workspace.settings(), report)
    }
}

impl Library for Compiler<'_> {
    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved> {
        self.resolver.resolve(reference, mention, report)
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        self.resolver.skill_ids()
    }

    fn prompt(&self, prompt: &Prompt<'_>, mention: &Span, report: &Report) -> Option<Resolved> {
        let turn = match &self.prompts {
            Prompts::Empty => Turn::default(),
            Prompts::Given(turn) => Turn::clone(turn),
            Prompts::Composed(composer) => match composer.compose(&prompt.pieces) {
                Ok(turn) => turn,
                Err(error) => {
                    report.add(Diagnostic::error(
                        Code::UnknownSkill,
                        error.to_string(),
                        mention,
                    ));
                    return None;
                }
            },
        };
        turn.into_skill(prompt, mention, report)
    }

    fn workflow(&self, name: &str, mention: &Span, report: &Report) -> Option<Workflow> {
        let workflows = self.workspace.workflows();
        match workflows.find(name) {
            Ok(path) => workflows.read(path, report),
            Err(error) => {
                report.add(error.to_diagnostic(Code::UnknownWorkflow, mention));
                None
            }
        }
    }
}
