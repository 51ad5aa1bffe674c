//! Reads whether specialization is on, and how many tokens each tier may have.

use std::path::Path;

use stipule_source::yaml::{Fields, Node};
use stipule_source::{Code, Files, Report};

use super::role::Tier;
use crate::Result;

/// Another tool keeps the same settings in this file.
const FOREIGN_FILE: &str = "bazinga/skills_config.json";

/// The limits on the size of a block, in tokens.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// Trimming aims for this size.
    pub soft: usize,
    /// The block never exceeds this size.
    pub hard: usize,
}

/// The `specializations` settings of a project.
#[derive(Clone, Debug)]
pub struct SpecializationConfig {
    /// Whether blocks are composed at all.
    pub enabled: bool,
    /// The budget of each tier, in the order of [`Tier`]'s variants.
    pub budgets: [Budget; 3],
}

/// The file that the settings are in.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The file is `stipule.yaml`.
    Own,
    /// The file is another tool's, which may know tiers and keys that we do not.
    Foreign,
}

impl Default for SpecializationConfig {
    fn default() -> Self {
        let haiku = Budget {
            soft: 900,
            hard: 1350,
        };
        let sonnet = Budget {
            soft: 1800,
            hard: 2700,
        };
        let opus = Budget {
            soft: 2400,
            hard: 3600,
        };

        Self {
            enabled: true,
            budgets: [haiku, sonnet, opus],
        }
    }
}

impl SpecializationConfig {
    /// Reads the value of `specializations` in `stipule.yaml`.
    pub fn read(node: &Node, report: &Report) -> Option<Self> {
        Self::read_from(node, Origin::Own, report)
    }

    /// Reads the settings from the other tool's file, or returns the defaults if it has none. Keys
    /// that we do not know are ignored.
    pub(super) fn read_foreign_file(files: &Files) -> Result<Self> {
        let path = Path::new(FOREIGN_FILE);
        if !files.root().join(path).is_file() {
            return Ok(Self::default());
        }
        let document = files.document(path, None)?;
        let Some(node) = document.get("specializations") else {
            return Ok(Self::default());
        };

        let report = Report::default();
        let settings = Self::read_from(node, Origin::Foreign, &report);
        for diagnostic in report.finish() {
            if diagnostic.code != Code::UnknownKey {
                return Err(diagnostic.into());
            }
        }
        Ok(settings.unwrap_or_default())
    }

    /// Returns the budget of a tier.
    pub(super) fn budget(&self, tier: Tier) -> Budget {
        self.budgets[tier as usize]
    }

    fn read_from(node: &Node, origin: Origin, report: &Report) -> Option<Self> {
        Fields::read(node, "`specializations`", report, |fields| {
            let mut settings = Self::default();
            if let Some(enabled) = fields.optional("enabled", Node::boolean) {
                settings.enabled = enabled;
            }
            settings.read_budgets(fields, origin);
            Some(settings)
        })
    }

    fn read_budgets(&mut self, fields: &mut Fields<'_>, origin: Origin) {
        let report = fields.report();
        let key = if origin == Origin::Foreign && fields.node().get("budgets").is_none() {
            "token_budgets"
        } else {
            "budgets"
        };
        let Some(entries) = fields.optional(key, Node::map) else {
            return;
        };

        for (name, entry) in entries {
            let name = Node::from_json(&name.as_str().into(), &entry.key);
            match name.word("tier", Tier::NAMES) {
                Ok(tier) => self.budgets[tier as usize].update(&entry.value, report),
                Err(error) if origin == Origin::Own => report.add(error),
                Err(_) => {}
            }
        }
    }
}

impl Budget {
    /// Applies the limits that `node` gives. A limit that it leaves out is moved only as far as is
    /// needed to keep the soft one at or below the hard one.
    fn update(&mut self, node: &Node, report: &Report) {
        Fields::read(node, "a budget", report, |fields| {
            let soft = read_limit(fields, "soft");
            let hard = read_limit(fields, "hard");
            if let (Some(soft), Some(hard)) = (soft, hard)
                && soft > hard
            {
                report.add(node.invalid("the `soft` limit is above the `hard` limit"));
            }

            self.hard = hard.unwrap_or(self.hard.max(soft.unwrap_or(0)));
            self.soft = soft.unwrap_or(self.soft).min(self.hard);
            Some(())
        });
    }
}

fn read_limit(fields: &mut Fields<'_>, key: &'static str) -> Option<usize> {
    let limit = fields.optional(key, Node::positive)?;
    Some(limit as usize)
}
