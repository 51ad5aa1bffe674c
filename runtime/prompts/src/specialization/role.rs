//! Says who a block is for: the role, the model's tier, and how much testing there is.

use std::str::FromStr;

use stipule_source::suggest;

/// The part that a model plays in a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The model writes code.
    Developer,
    /// The model writes code, and gets the same guidance as a developer.
    SeniorSoftwareEngineer,
    /// The model tests code.
    QaExpert,
    /// The model reviews code.
    TechLead,
    /// The model researches and writes requirements.
    RequirementsEngineer,
    /// The model looks for the cause of a fault.
    Investigator,
}

impl Role {
    /// Lists every role with its name, in the order of the variants.
    pub const NAMES: &[(&str, Self)] = &[
        ("developer", Self::Developer),
        ("senior_software_engineer", Self::SeniorSoftwareEngineer),
        ("qa_expert", Self::QaExpert),
        ("tech_lead", Self::TechLead),
        ("requirements_engineer", Self::RequirementsEngineer),
        ("investigator", Self::Investigator),
    ];

    /// Returns the role's name in files and on the command line.
    pub fn name(self) -> &'static str {
        let (name, _) = Self::NAMES[self as usize];
        name
    }

    /// Returns whether the role gets the templates' code patterns.
    pub(super) fn writes_code(self) -> bool {
        matches!(self, Self::Developer | Self::SeniorSoftwareEngineer)
    }

    /// Returns the templates that the role gets without asking for them.
    pub(super) fn default_templates(
        self,
        testing_mode: TestingMode,
        test_frameworks: &[String],
    ) -> Vec<&'static str> {
        match self {
            Self::QaExpert if testing_mode == TestingMode::Full => qa_templates(test_frameworks),
            Self::TechLead => vec!["11-domains/code-review.md"],
            Self::RequirementsEngineer => vec!["11-domains/research-analysis.md"],
            _ => Vec::new(),
        }
    }
}

fn qa_templates(test_frameworks: &[String]) -> Vec<&'static str> {
    let uses = |tool: &str| {
        test_frameworks
            .iter()
            .any(|framework| framework.to_lowercase().contains(tool))
    };

    let mut templates = vec![
        "08-testing/qa-strategies.md",
        "08-testing/testing-patterns.md",
    ];
    if uses("playwright") || uses("cypress") {
        templates.push("08-testing/playwright-cypress.md");
    }
    if uses("selenium") {
        templates.push("08-testing/selenium.md");
    }
    templates
}

/// The size class of a model, which chooses the block's budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tier {
    /// The model is small.
    Haiku,
    /// The model is of medium size.
    #[default]
    Sonnet,
    /// The model is large.
    Opus,
}

impl Tier {
    /// Lists every tier with its name, in the order of the variants.
    pub const NAMES: &[(&str, Self)] = &[
        ("haiku", Self::Haiku),
        ("sonnet", Self::Sonnet),
        ("opus", Self::Opus),
    ];

    /// Returns the tier's name in files and on the command line.
    pub fn name(self) -> &'static str {
        let (name, _) = Self::NAMES[self as usize];
        name
    }
}

/// How much testing a project does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TestingMode {
    /// The project tests fully, so a QA expert gets the testing templates by default.
    #[default]
    Full,
    /// The project tests little.
    Minimal,
    /// The project does not test.
    Disabled,
}

impl TestingMode {
    /// Lists every mode with its name, in the order of the variants.
    pub const NAMES: &[(&str, Self)] = &[
        ("full", Self::Full),
        ("minimal", Self::Minimal),
        ("disabled", Self::Disabled),
    ];

    /// Returns the mode's name in files and on the command line.
    pub fn name(self) -> &'static str {
        let (name, _) = Self::NAMES[self as usize];
        name
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_name(text, Self::NAMES)
    }
}

impl FromStr for Tier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_name(text, Self::NAMES)
    }
}

impl FromStr for TestingMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_name(text, Self::NAMES)
    }
}

/// Parses a name in any letter case, and with `-` or a space for `_`. The error is advice on what
/// to type instead.
fn parse_name<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let normalized = text.trim().to_lowercase().replace(['-', ' '], "_");
    for (name, value) in choices {
        if *name == normalized {
            return Ok(*value);
        }
    }

    let names = choices.iter().map(|(name, _)| *name);
    Err(suggest::advice(&normalized, names).unwrap_or_default())
}
