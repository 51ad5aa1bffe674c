//! The catalog of skills that a model is offered.

use std::collections::BTreeMap;

use super::SkillFile;

const INTRODUCTION: &str = "A skill is a set of instructions for one kind of task. When a message \
    names one as $name, its instructions come with that message. If you have a `Skill` tool, use \
    it to load any other that suits the task.";

/// A set of skills, by name. Of several skills with one name, the first one collected is kept.
#[derive(Debug, Default)]
pub struct Catalog {
    by_name: BTreeMap<String, SkillFile>,
}

impl FromIterator<SkillFile> for Catalog {
    fn from_iter<I: IntoIterator<Item = SkillFile>>(skills: I) -> Self {
        let mut by_name = BTreeMap::new();
        for skill in skills {
            by_name.entry(skill.name.clone()).or_insert(skill);
        }
        Self { by_name }
    }
}

impl Catalog {
    /// Returns the skills in name order.
    pub fn skills(&self) -> impl Iterator<Item = &SkillFile> {
        self.by_name.values()
    }

    /// Returns the names in order.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.by_name.keys()
    }

    /// Returns the skill with this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<&SkillFile> {
        self.by_name.get(&name.trim().to_lowercase())
    }

    /// Returns the skill with this name, or else the first one called `NAMESPACE:skill:NAME`.
    pub fn find(&self, name: &str) -> Option<&SkillFile> {
        if let Some(skill) = self.get(name) {
            return Some(skill);
        }
        let suffix = format!(":skill:{}", name.trim().to_lowercase());
        self.skills().find(|skill| skill.name.ends_with(&suffix))
    }

    /// Returns the prompt `base`, followed by each skill's name and description. No skill's body
    /// is included.
    pub fn append_to_prompt(&self, base: &str) -> String {
        if self.by_name.is_empty() {
            return base.to_owned();
        }

        let mut prompt = base.trim_end().to_owned();
        if !prompt.is_empty() {
            prompt += "\n\n";
        }
        prompt += &format!("# Available skills\n\n{INTRODUCTION}\n");
        for skill in self.skills() {
            prompt += &format!("\n- `${}`{}", skill.name, skill.description_after(" — "));
        }
        prompt
    }
}
