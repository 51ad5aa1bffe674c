//! The part of a plan that can change: the settings, and the version of each skill.

use std::collections::HashMap;

use stipule_contracts::{Skill, SkillId, SkillRef};
use stipule_source::{Code, Diagnostic, Report, Span};

use crate::{Arm, Library, ModelRouting, Plan, Prepared, PromotedModel, Resolved, Settings};

/// What a [`Graph`](crate::Graph) is bound to.
///
/// Each reference keeps the version that it is pinned to, unless
/// [`resolve_again`](Self::resolve_again) selects it.
pub struct Bindings<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) pinned: &'a PinnedSkills,
    overrides: Option<Overrides<'a>>,
}

/// Says which references give up their pins, and where they find their new versions.
struct Overrides<'a> {
    library: &'a dyn Library,
    selects: Box<Selector<'a>>,
}

type Selector<'a> = dyn Fn(&SkillRef, Option<&Resolved>) -> bool + 'a;

/// The version of a skill that each of a graph's references stands for.
#[derive(Clone, Debug, Default)]
pub struct PinnedSkills {
    /// The key is the reference as text, since that is how a store keeps it.
    by_reference: HashMap<String, PinnedSkill>,
    /// What was found wrong with stored skills while they were prepared.
    pub(crate) diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
struct PinnedSkill {
    id: SkillId,
    /// This is `None` for a stored skill that can no longer be prepared.
    resolved: Option<Resolved>,
}

/// One version of a skill, as a store keeps it for a run.
#[derive(Clone, Debug)]
pub struct StoredSkill {
    /// The name under which it was pinned, which [`Arm::pin`] gives.
    pub reference: String,
    /// The skill itself.
    pub skill: Skill,
    /// Why the reference stood for this version.
    pub arm: Arm,
    /// The number of the rollout that was live for it, if one was.
    pub rollout: Option<u32>,
    /// What rollouts said of its model.
    pub models: ModelRouting,
}

impl<'a> Bindings<'a> {
    /// Binds the models, capabilities and policy to `settings`, and each skill to its pin.
    pub fn new(settings: &'a Settings, pinned: &'a PinnedSkills) -> Self {
        Self {
            settings,
            pinned,
            overrides: None,
        }
    }

    /// Takes the version from `library` for each reference that `selects` accepts.
    ///
    /// `selects` sees the reference and what it is bound to now, which is `None` if its stored
    /// skill can no longer be prepared. The skill of a `prompt` step is a part of its workflow, and
    /// always keeps its pin. A `route` step gains no new skills to choose from.
    pub fn resolve_again(
        mut self,
        library: &'a dyn Library,
        selects: impl Fn(&SkillRef, Option<&Resolved>) -> bool + 'a,
    ) -> Self {
        self.overrides = Some(Overrides {
            library,
            selects: Box::new(selects),
        });
        self
    }

    /// Returns the version that a reference stands for under these bindings.
    pub(crate) fn skill(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        if let Some(overrides) = &self.overrides
            && (overrides.selects)(reference, self.pinned.get(reference))
        {
            return overrides.library.skill(reference, mention, report);
        }
        self.pinned.require(reference, mention, report)
    }
}

impl PinnedSkills {
    /// Returns the versions that a plan and its child workflows are bound to.
    pub fn of(plan: &Plan) -> Self {
        let mut pinned = Self::default();
        for (reference, resolved) in &plan.uses.skills {
            pinned.insert(reference, resolved.clone());
        }
        pinned
    }

    /// Prepares the skills that were stored for a run, and pairs each with its rollout's candidate.
    pub fn from_stored(skills: impl IntoIterator<Item = StoredSkill>) -> Self {
        let report = Report::default();
        let mut by_reference = HashMap::new();
        let mut candidates = HashMap::new();

        for stored in skills {
            let id = stored.skill.id().clone();
            let prepared = Prepared::from_stored(stored.skill, &report);
            if stored.arm == Arm::Canary {
                candidates.insert(stored.reference, prepared);
                continue;
            }

            let resolved = prepared.map(|prepared| Resolved {
                rollout: stored.rollout,
                models: stored.models,
                ..Resolved::new(prepared, stored.arm)
            });
            by_reference.insert(stored.reference, PinnedSkill { id, resolved });
        }

        for (reference, pinned) in &mut by_reference {
            if let Some(resolved) = &mut pinned.resolved {
                resolved.candidate = candidates.remove(&Arm::Canary.pin(reference)).flatten();
            }
        }

        Self {
            by_reference,
            diagnostics: report.finish(),
        }
    }

    /// Returns the version that a reference is pinned to.
    pub fn get(&self, reference: &SkillRef) -> Option<&Resolved> {
        let pinned = self.by_reference.get(&reference.to_string())?;
        pinned.resolved.as_ref()
    }

    /// Gives each skill the promoted model that `promoted` returns for it, in place of its own.
    pub fn set_promoted_models(&mut self, promoted: impl Fn(&SkillId) -> Option<PromotedModel>) {
        for pinned in self.by_reference.values_mut() {
            if let Some(resolved) = &mut pinned.resolved {
                resolved.models.promoted = promoted(&pinned.id).map(Box::new);
            }
        }
    }

    pub(crate) fn insert(&mut self, reference: &SkillRef, resolved: Resolved) {
        let pinned = PinnedSkill {
            id: resolved.prepared.skill.id().clone(),
            resolved: Some(resolved),
        };
        self.by_reference.insert(reference.to_string(), pinned);
    }

    /// Returns the version that a reference is pinned to, and reports a reference without a pin.
    pub(crate) fn require(
        &self,
        reference: &SkillRef,
        mention: &Span,
        report: &Report,
    ) -> Option<Resolved> {
        let name = reference.to_string();
        let Some(pinned) = self.by_reference.get(&name) else {
            report.add(not_stored(Code::UnknownSkill, &name, mention));
            return None;
        };
        pinned.resolved.clone()
    }

    /// Returns the skills that are pinned under their bare ids, as those of a `route` step are.
    pub(crate) fn routable_ids(&self) -> Vec<SkillId> {
        let mut ids = Vec::new();
        for (reference, pinned) in &self.by_reference {
            if reference == pinned.id.as_str() {
                ids.push(pinned.id.clone());
            }
        }
        ids.sort();
        ids
    }
}

/// Returns the error for a skill or a child workflow that a stored graph names and lacks.
pub(crate) fn not_stored(code: Code, name: &str, mention: &Span) -> Diagnostic {
    Diagnostic::error(code, format!("the run has not stored `{name}`"), mention)
}
