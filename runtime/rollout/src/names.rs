//! How messages name one side of a rollout: by what sets it apart from the other side.

use stipule_contracts::{SkillId, Version};

use crate::ModelRef;

/// The version and the model of one side.
pub(crate) struct Names<'a> {
    pub version: &'a Version,
    /// The side's model, if a model is rolled out.
    pub model: Option<&'a ModelRef>,
    /// Whether the other side has another version.
    pub changes_version: bool,
}

impl Names<'_> {
    /// Names the side in a sentence that has named the skill already.
    pub(crate) fn label(&self) -> String {
        let version = self.version;
        match self.model {
            None => version.to_string(),
            Some(model) if self.changes_version => {
                format!("{version} on the model `{}`", model.name)
            }
            Some(model) => format!("the model `{}`", model.name),
        }
    }

    /// Names the side in as few words as possible.
    pub(crate) fn heading(&self) -> String {
        let version = self.version;
        match self.model {
            None => version.to_string(),
            Some(model) if self.changes_version => format!("{version} on {}", model.name),
            Some(model) => model.name.clone(),
        }
    }

    /// Names the side together with its skill.
    pub(crate) fn title(&self, skill: &SkillId) -> String {
        if self.model.is_some() && !self.changes_version {
            format!("{skill} on {}", self.heading())
        } else {
            format!("{skill}@{}", self.heading())
        }
    }
}
