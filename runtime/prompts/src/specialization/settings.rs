//! Whether specialization is on, and how many tokens each tier may have.

use std::path::Path;

use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Files, Report};

use super::Tier;
use crate::Result;

const OTHER_TOOLS_FILE: &str = "bazinga/skills_config.json";

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// What trimming aims for.
    pub soft: usize,
    pub hard: usize,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub enabled: bool,
    /// By tier.
    pub budgets: [Budget; 3],
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            budgets: [(900, 1350), (1800, 2700), (2400, 3600)]
                .map(|(soft, hard)| Budget { soft, hard }),
        }
    }
}

impl Settings {
    pub fn read(node: &Node, report: &Report) -> Option<Self> {
        Fields::read(node, "`specializations`", report, |fields| {
            Some(Self::of(fields, "budgets", false))
        })
    }

    /// That file is not ours, so keys that we do not know are passed over.
    pub(super) fn of_other_tools(files: &Files) -> Result<Self> {
        let (path, report) = (Path::new(OTHER_TOOLS_FILE), Report::default());
        let document = files
            .root()
            .join(path)
            .is_file()
            .then(|| files.document(path, None))
            .transpose()?;
        let Some(node) = document
            .as_ref()
            .and_then(|document| document.get("specializations"))
        else {
            return Ok(Self::default());
        };
        let key = if node.get("budgets").is_some() {
            "budgets"
        } else {
            "token_budgets"
        };
        let read = Fields::read(node, "`specializations`", &report, |fields| {
            Some(Self::of(fields, key, true))
        });
        let mistake = report
            .finish()
            .into_iter()
            .find(|found| found.code != stipule_contracts::Code::UnknownKey);
        mistake.map_or(Ok(read.unwrap_or_default()), |mistake| Err(mistake.into()))
    }

    fn of(fields: &mut Fields<'_>, budgets: &'static str, is_lenient: bool) -> Self {
        let mut settings = Self {
            enabled: fields.optional("enabled", Node::boolean).unwrap_or(true),
            ..Self::default()
        };
        let report = fields.report();
        fields.named(budgets, |name, entry| {
            let tier = Node::from_json(&name.into(), &entry.key).word("tier", Tier::WORDS);
            let usual = &mut settings.budgets[if is_lenient {
                tier.ok()
            } else {
                report.keep(tier)
            }? as usize];
            Fields::read(&entry.value, "a budget", report, |fields| {
                let [soft, hard] = ["soft", "hard"].map(|key| {
                    fields
                        .optional(key, Node::positive)
                        .map(|most| most as usize)
                });
                if soft.zip(hard).is_some_and(|(soft, hard)| soft > hard) {
                    report.add(
                        entry
                            .value
                            .invalid("the `soft` limit is above the `hard` one"),
                    );
                }
                let hard = hard.unwrap_or(usual.hard.max(soft.unwrap_or(0)));
                *usual = Budget {
                    soft: soft.unwrap_or(usual.soft).min(hard),
                    hard,
                };
                Some(())
            })
        });
        settings
    }

    pub(super) fn budget(&self, tier: Tier) -> Budget {
        self.budgets[tier as usize]
    }
}
