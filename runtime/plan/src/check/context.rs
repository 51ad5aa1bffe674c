//! What the checks of a workflow and of its child workflows have in common.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use stipule_source::Report;

use super::resolver::Resolver;
use crate::policy::Policy;
use crate::{Plan, Settings};

/// What the plan is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// New runs will start from it, so everything is proved.
    Prove,
    /// A stored run resumes with it, so there is a plan even if the settings no longer fit.
    Resume,
}

/// What a workflow and its children are checked against.
pub(super) struct Context<'a> {
    pub resolver: Resolver<'a>,
    pub settings: &'a Settings,
    pub policy: Policy,
    pub report: &'a Report,
    pub mode: Mode,
    /// The child workflows that have been checked. One that failed has no plan.
    pub children: RefCell<HashMap<ChildKey, Option<Arc<Plan>>>>,
}

/// All that the plan of a child workflow depends on. Calls with the same key share one plan.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ChildKey {
    pub name: String,
    /// For each rule of the policy, whether its `workflows` match one of the child's callers.
    pub rules_matching_callers: Vec<bool>,
    pub follows_language: bool,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        resolver: Resolver<'a>,
        settings: &'a Settings,
        report: &'a Report,
        mode: Mode,
    ) -> Self {
        Self {
            resolver,
            settings,
            policy: settings.policy(),
            report,
            mode,
            children: RefCell::default(),
        }
    }
}
