//! The layout of `--help`, which lists the commands in groups.

use clap::Command;
use clap::builder::{StyledStr, Styles};

/// The heading and the commands of each group, with the everyday ones first.
const GROUPS: &[(&str, &[&str])] = &[
    (
        "Everyday commands",
        &["init", "check", "run", "approve", "reject", "why", "runs"],
    ),
    (
        "Build a project",
        &["workflows", "skills", "plan", "doctor", "chat"],
    ),
    (
        "Test and release a skill",
        &[
            "test",
            "eval",
            "replay",
            "rollout",
            "feedback",
            "decisions",
            "report",
        ],
    ),
    (
        "Connect to other systems",
        &["events", "triggers", "notices"],
    ),
    ("Deploy", &["serve", "mcp", "worker", "store"]),
    (
        "Other commands",
        &["compose", "atskills", "schema", "completions"],
    ),
];

/// Replaces the list of commands, which clap can show only under one heading.
pub(super) fn with_grouped_help(root: Command) -> Command {
    let styles = Styles::default();
    let header = styles.get_header();
    let literal = styles.get_literal();

    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (heading, names) in GROUPS {
        template += &format!("\n{header}{heading}:{header:#}\n");
        for command in names.iter().filter_map(|name| root.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            template += &format!("  {literal}{name:11}{literal:#}  {about}\n");
        }
    }

    template += &format!(
        "\n{header}Options:{header:#}\n{{options}}\n\n\
         To get started, run `stipule init demo`. For a command's options, run \
         `stipule help COMMAND`."
    );
    root.help_template(template)
}

/// Returns a section of examples for the end of a command's help.
pub(super) fn examples(lines: &[&str]) -> StyledStr {
    let styles = Styles::default();
    let header = styles.get_header();
    format!("{header}Examples:{header:#}\n  {}", lines.join("\n  ")).into()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::Cli;

    #[test]
    fn every_command_is_in_one_group() {
        let root = Cli::command();
        let commands: Vec<_> = root.get_subcommands().map(Command::get_name).collect();
        let grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| *names).collect();

        assert_eq!(grouped, commands.iter().collect::<Vec<_>>());
    }

    #[test]
    fn every_command_and_argument_has_help() {
        let mut pending = vec![Cli::command()];
        while let Some(command) = pending.pop() {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments() {
                assert!(
                    argument.get_help().is_some(),
                    "{command} {}",
                    argument.get_id()
                );
            }
            pending.extend(command.get_subcommands().cloned());
        }
    }
}
