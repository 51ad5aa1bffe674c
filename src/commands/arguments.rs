//! The arguments that several commands take.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use stipule_service::Condition;
use stipule_workspace::{Error, Result, VersionChoice, parse_reference};

#[derive(Clone, clap::Args)]
pub(crate) struct VersionArgs {
    /// Use this version of a skill in every step that runs it
    #[arg(long = "use", value_name = "ID@VERSION")]
    forced: Vec<String>,
    /// Use the skills on disk instead of their published versions
    #[arg(long)]
    working_copy: bool,
}

impl VersionArgs {
    pub(super) fn parse(&self) -> Result<VersionChoice> {
        let mut forced = Vec::new();
        for text in &self.forced {
            let reference = parse_reference(text)?;
            if reference.range.is_none() {
                return Err(Error::invalid_input(format!(
                    "`--use {text}` does not name a version"
                ))
                .with_help("write `--use ID@VERSION`"));
            }
            forced.push(reference);
        }
        Ok(VersionChoice {
            forced,
            working_copy: self.working_copy,
        })
    }
}

/// Returns the condition that `--where` has given.
pub(super) fn where_condition(text: String) -> Condition {
    Condition {
        origin: "--where",
        text,
    }
}

pub(super) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(&text.to_lowercase())
        .map_err(|_| "expected a duration such as `90m` or `7d`")
}

/// Returns the parser of `--max-runs`.
pub(super) fn run_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u64::from(u32::MAX))
}
