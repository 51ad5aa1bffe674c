//! Compiling one workflow file to a plan, with the project's skills and child workflows.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use stipule_contracts::{SkillId, SkillRef};
use stipule_plan::expression::Formula;
use stipule_plan::{
    GuidanceSizes, Library, Plan, Prepared, Prompt, Resolved, SkillCall, VersionChoice, Workflow,
};
use stipule_prompts::message::ReferenceAccess;
use stipule_source::{Code, Report, Span};

use crate::instructions::preview::GuidancePreview;
use crate::instructions::turn::{Turn, TurnComposer};
use crate::skills::registry::RegistrySnapshot;
use crate::skills::resolver::SkillResolver;
use crate::workspace::Workspace;

/// Gives the checker what a workflow refers to: skills, child workflows and composed prompts.
pub(crate) struct Compiler<'a> {
    workspace: &'a Workspace,
    pub resolver: SkillResolver<'a>,
    prompts: Prompts<'a>,
    guidance: GuidancePreview<'a>,
    /// The skills that the prompts so far have named by their addresses.
    addressed: RefCell<HashMap<SkillId, Resolved>>,
}

/// Where the turn of a `prompt` step comes from.
enum Prompts<'a> {
    /// The turn is composed from the step's text.
    Composed(Box<TurnComposer<'a>>),
    /// The turn is given, as in a chat.
    Given(&'a Turn),
}

impl<'a> Prompts<'a> {
    fn composed(workspace: &'a Workspace, access: ReferenceAccess) -> Self {
        Self::Composed(Box::new(TurnComposer::new(workspace, access)))
    }
}

impl<'a> Compiler<'a> {
    /// Makes a compiler that takes the usual versions, and uses no network.
    pub(crate) fn new(workspace: &'a Workspace, registry: &'a RegistrySnapshot) -> Self {
        Self {
            workspace,
            resolver: SkillResolver::new(workspace.catalog(), registry),
            prompts: Prompts::composed(workspace, ReferenceAccess::Check),
            guidance: GuidancePreview::new(workspace),
            addressed: RefCell::default(),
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
            guidance: GuidancePreview::new(workspace),
            addressed: RefCell::default(),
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

    /// Says whether composing the turns of `prompt` steps may use the network.
    pub(crate) fn with_prompts(mut self, access: ReferenceAccess) -> Self {
        self.prompts = Prompts::composed(self.workspace, access);
        self
    }

    /// Reads and checks the workflow at `path`. Returns nothing if it has mistakes.
    pub(crate) fn compile(&self, path: &Path, report: &Report) -> Option<Arc<Plan>> {
        let read = || self.workspace.workflows().read(path, report);
        stipule_plan::check(read, self, self.workspace.settings(), report)
    }

    fn compose(
        &self,
        composer: &TurnComposer<'_>,
        prompt: &Prompt<'_>,
        mention: &Span,
        report: &Report,
    ) -> Option<Turn> {
        let patterns = prompt
            .skills
            .map(|patterns| composer.check_patterns(&self.resolver, patterns, report));

        match composer.expand(&self.resolver, &prompt.pieces, mention) {
            Ok(mut turn) => {
                composer.add_catalog(&mut turn, &self.resolver, patterns);
                Some(turn)
            }
            Err(error) if error.diagnostics().is_empty() => {
                report.add(error.to_diagnostic(Code::UnknownSkill, mention));
                None
            }
            Err(error) => {
                for diagnostic in error.diagnostics() {
                    report.add(diagnostic.clone());
                }
                None
            }
        }
    }
}

impl Library for Compiler<'_> {
    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved> {
        if let Some(resolved) = self.addressed.borrow().get(&reference.id) {
            return Some(resolved.clone());
        }
        self.resolver.resolve(reference, mention, report)
    }

    fn skill_ids(&self) -> Vec<SkillId> {
        self.resolver.skill_ids()
    }

    fn prompt(&self, prompt: &Prompt<'_>, mention: &Span, report: &Report) -> Option<Resolved> {
        let turn = match &self.prompts {
            Prompts::Given(turn) => Turn::clone(turn),
            Prompts::Composed(composer) => self.compose(composer, prompt, mention, report)?,
        };
        self.addressed.borrow_mut().extend(turn.addressed.clone());
        turn.into_skill(prompt, mention, report)
    }

    fn check_language_skills(&self, arguments: &Formula, report: &Report) {
        self.guidance
            .check_language_skills(arguments, &self.resolver, report);
    }

    fn measure_guidance(&self, call: &SkillCall, report: &Report) -> GuidanceSizes {
        self.guidance.measure(call, &self.resolver, report)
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
