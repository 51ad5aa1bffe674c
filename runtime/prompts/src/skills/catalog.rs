//! The skills that a model is told of, by name.

use std::collections::BTreeMap;

use super::SkillFile;

#[derive(Debug, Default)]
pub struct Catalog(BTreeMap<String, SkillFile>);

/// The first of a name wins.
impl FromIterator<SkillFile> for Catalog {
    fn from_iter<I: IntoIterator<Item = SkillFile>>(skills: I) -> Self {
        let mut by_name = BTreeMap::new();
        skills
            .into_iter()
            .for_each(|skill| _ = by_name.entry(skill.name.clone()).or_insert(skill));
        Self(by_name)
    }
}

impl Catalog {
    pub fn skills(&self) -> impl Iterator<Item = &SkillFile> {
        self.0.values()
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn get(&self, name: &str) -> Option<&SkillFile> {
        self.0.get(&name.trim().to_lowercase())
    }

    /// A short name also finds a skill called `NAMESPACE:skill:NAME`.
    pub fn find(&self, name: &str) -> Option<&SkillFile> {
        let ending = format!(":skill:{}", name.trim().to_lowercase());
        self.get(name)
            .or_else(|| self.skills().find(|skill| skill.name.ends_with(&ending)))
    }

    /// `base`, and then each skill's name and description. No body is in it.
    pub fn advertised(&self, base: &str) -> String {
        if self.0.is_empty() {
            return base.to_owned();
        }
        let note = "A skill is a set of instructions for one kind of task. When a message names one as $name, its \
            instructions come with that message. If you have a `Skill` tool, use it to load any other that suits the task.";
        let lines: String = self
            .skills()
            .map(|skill| format!("\n- `${}`{}", skill.name, skill.described(" — ")))
            .collect();
        let gap = if base.trim_end().is_empty() {
            ""
        } else {
            "\n\n"
        };
        format!(
            "{}{gap}# Available skills\n\n{note}\n{lines}",
            base.trim_end()
        )
    }
}
