//! Who the block is for: the role, the model's tier, and how much testing there is.

use stipule_contracts::suggest;

/// An enum of words that people type, in any letter case and with `-` for `_`.
macro_rules! words {
    ($(#[$attribute:meta])* $name:ident { $($(#[$mark:meta])* $variant:ident = $word:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $(#[$attribute])*
        pub enum $name { $($(#[$mark])* $variant,)* }

        impl $name {
            pub const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant),)*];

            pub fn name(self) -> &'static str {
                Self::WORDS[self as usize].0
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(typed: &str) -> Result<Self, String> {
                let plain = typed.trim().to_lowercase().replace(['-', ' '], "_");
                let found = Self::WORDS.iter().find(|(word, _)| *word == plain).map(|&(_, meaning)| meaning);
                found.ok_or_else(|| suggest::advice(&plain, [$($word),*]).unwrap_or_default())
            }
        }
    };
}

words! { Role {
    Developer = "developer",
    SeniorSoftwareEngineer = "senior_software_engineer",
    QaExpert = "qa_expert",
    TechLead = "tech_lead",
    RequirementsEngineer = "requirements_engineer",
    Investigator = "investigator",
} }

words! { #[derive(Default)] Tier { Haiku = "haiku", #[default] Sonnet = "sonnet", Opus = "opus", } }

words! { #[derive(Default)] TestingMode { #[default] Full = "full", Minimal = "minimal", Disabled = "disabled", } }

impl Role {
    pub(super) fn writes_code(self) -> bool {
        matches!(self, Self::Developer | Self::SeniorSoftwareEngineer)
    }

    /// The templates that it gets unasked. `testing` are the project's test frameworks.
    pub(super) fn defaults(
        self,
        mode: TestingMode,
        testing: Option<&[String]>,
    ) -> Vec<&'static str> {
        let uses = |tools: &[&str]| {
            testing
                .into_iter()
                .flatten()
                .any(|used| tools.iter().any(|tool| used.to_lowercase().contains(tool)))
        };
        match self {
            Self::QaExpert if mode == TestingMode::Full => [
                ("08-testing/qa-strategies.md", true),
                ("08-testing/testing-patterns.md", true),
                (
                    "08-testing/playwright-cypress.md",
                    uses(&["playwright", "cypress"]),
                ),
                ("08-testing/selenium.md", uses(&["selenium"])),
            ]
            .into_iter()
            .filter_map(|(name, is_wanted)| is_wanted.then_some(name))
            .collect(),
            Self::TechLead => vec!["11-domains/code-review.md"],
            Self::RequirementsEngineer => vec!["11-domains/research-analysis.md"],
            _ => Vec::new(),
        }
    }
}
