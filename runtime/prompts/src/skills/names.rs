//! The names by which messages and models call skills.

use std::collections::BTreeMap;

use stipule_contracts::SkillId;

/// The id that each name stands for. Names are in lower case.
#[derive(Debug, Default)]
pub struct SkillNames {
    ids: BTreeMap<String, SkillId>,
}

impl SkillNames {
    /// Adds a name, unless it is taken.
    pub fn add(&mut self, name: &str, id: &SkillId) {
        self.ids
            .entry(name.to_lowercase())
            .or_insert_with(|| id.clone());
    }

    /// Returns the names in order.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.ids.keys()
    }

    /// Returns this name as it is spelled here, with its id. Letter case does not matter.
    pub fn get(&self, name: &str) -> Option<(&String, &SkillId)> {
        self.ids.get_key_value(&name.trim().to_lowercase())
    }

    /// Returns this name, or else the first one of the form `NAMESPACE:skill:NAME`.
    pub fn find(&self, name: &str) -> Option<(&String, &SkillId)> {
        if let Some(found) = self.get(name) {
            return Some(found);
        }
        let suffix = format!(":skill:{}", name.trim().to_lowercase());
        self.ids.iter().find(|(name, _)| name.ends_with(&suffix))
    }
}
