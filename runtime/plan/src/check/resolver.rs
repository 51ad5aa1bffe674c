//! Where the checker gets the skills and child workflows that steps name.

use std::sync::Arc;

use stipule_contracts::{SkillId, SkillRef};
use stipule_source::{Code, Report, Span};

use crate::bindings::not_stored;
use crate::expression::Formula;
use crate::{Bindings, Graph, GuidanceSizes, Library, Prompt, Resolved, SkillCall, Workflow};

/// Resolves names. Its methods are those of [`Library`].
#[derive(Clone, Copy)]
pub(super) enum Resolver<'a> {
    /// The workflow is checked for the first time, and its graph is gathered on the way.
    Library(&'a dyn Library),
    /// The graph is known, and nothing is read.
    Bound(&'a Graph, &'a Bindings<'a>),
}

impl Resolver<'_> {
    pub(super) fn skill(
        self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        match self {
            Self::Library(library) => library.skill(reference, mention, report),
            Self::Bound(_, bindings) => bindings.skill(reference, mention, report),
        }
    }

    pub(super) fn skill_ids(self) -> Vec<SkillId> {
        match self {
            Self::Library(library) => library.skill_ids(),
            Self::Bound(_, bindings) => bindings.pinned.routable_ids(),
        }
    }

    pub(super) fn prompt(
        self,
        prompt: &Prompt<'_>,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        match self {
            Self::Library(library) => library.prompt(prompt, mention, report),
            Self::Bound(_, bindings) => bindings.pinned.require(&prompt.reference, mention, report),
        }
    }

    /// A stored run is not checked against the files, since they must not keep it from resuming.
    pub(super) fn check_language_skills(self, arguments: &Formula, report: &Report) {
        if let Self::Library(library) = self {
            library.check_language_skills(arguments, report);
        }
    }

    pub(super) fn measure_guidance(self, call: &SkillCall, report: &Report) -> GuidanceSizes {
        match self {
            Self::Library(library) => library.measure_guidance(call, report),
            Self::Bound(..) => GuidanceSizes::default(),
        }
    }

    pub(super) fn workflow(
        self,
        name: &str,
        mention: &Span,
        report: &Report,
    ) -> Option<Arc<Workflow>> {
        match self {
            Self::Library(library) => library.workflow(name, mention, report).map(Arc::new),
            Self::Bound(graph, _) => {
                let child = graph.children.get(name).cloned();
                report.keep(child.ok_or_else(|| not_stored(Code::UnknownWorkflow, name, mention)))
            }
        }
    }
}
