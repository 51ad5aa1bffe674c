//! Compares the manual with the command line's own help.

use std::process::{Command, Output};
use std::{env, fs};

use pulldown_cmark::{CodeBlockKind, Event, Tag};

use crate::page::{Page, repository};

const REFERENCE: &str = "docs/reference/commands.md";
const INTRODUCTION: &str = "\
# Commands

This page is generated from `stipule --help`. [Command-line output](cli.md) describes exit statuses,
`--json` and logging. Every command accepts the options `-C DIR` and `--json`.
";

#[test]
fn the_command_reference_is_the_help() {
    let mut reference = INTRODUCTION.to_owned();
    add_command(&["stipule"], &mut reference);

    let path = repository().join(REFERENCE);
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &reference).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == reference,
        "{REFERENCE} is out of date. Run `UPDATE_DOCS=1 cargo test --test docs help::`."
    );
}

/// This covers the commands that need an outside service, which no test runs.
#[test]
fn every_command_in_the_manual_has_valid_options() {
    let mut invalid = Vec::new();
    let mut count = 0;

    for page in Page::all() {
        for line in shell_lines(&page) {
            let Some(arguments) = arguments_of_stipule(&line) else {
                continue;
            };
            count += 1;

            // The parser reports a bad argument before it reaches `--help`, and nothing runs.
            let output = help(&arguments);
            if !output.status.success() {
                let error = String::from_utf8_lossy(&output.stderr);
                invalid.push(format!("{}: {line}\n{error}", page.path));
            }
        }
    }

    assert!(count > 0);
    assert!(invalid.is_empty(), "\n{}", invalid.join("\n"));
}

fn help(arguments: &[impl AsRef<str>]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_stipule"))
        .args(arguments.iter().map(AsRef::as_ref))
        .arg("--help")
        .env("COLUMNS", "100")
        .env("NO_COLOR", "1")
        .output()
        .unwrap()
}

/// Appends a section for a command, and one for each of its subcommands.
fn add_command(words: &[&str], reference: &mut String) {
    let text = String::from_utf8(help(&words[1..]).stdout).unwrap();
    let paragraphs = without_global_options(&text);

    let level = if words.len() > 2 { "###" } else { "##" };
    *reference += &format!(
        "\n{level} `{}`\n\n```text\n{}\n```\n",
        words.join(" "),
        paragraphs.join("\n\n")
    );

    for paragraph in paragraphs {
        for name in listed_commands(paragraph) {
            add_command(&[words, &[name]].concat(), reference);
        }
    }
}

/// Splits the help into paragraphs, and leaves out the section that every command repeats.
fn without_global_options(help: &str) -> Vec<&str> {
    let mut paragraphs = Vec::new();
    let mut is_global = false;

    for paragraph in help.trim_end().split("\n\n") {
        let starts_a_section = !paragraph.starts_with(' ');
        if starts_a_section {
            is_global = paragraph.starts_with("Global options:");
        }
        if !is_global {
            paragraphs.push(paragraph);
        }
    }
    paragraphs
}

/// Returns the names in a paragraph of the help, if it is a list of commands.
fn listed_commands(paragraph: &str) -> Vec<&str> {
    let Some((heading, list)) = paragraph.split_once(":\n") else {
        return Vec::new();
    };
    let other_sections = [" ", "Arguments", "Options", "Examples"];
    if other_sections
        .iter()
        .any(|start| heading.starts_with(start))
    {
        return Vec::new();
    }

    let mut names = Vec::new();
    for line in list.lines() {
        let is_continuation = line.starts_with("   ");
        let name = line.split_whitespace().next().unwrap();
        if !is_continuation && name != "help" {
            names.push(name);
        }
    }
    names
}

/// Returns the lines of a page's `sh` blocks, and those of the help that it quotes.
fn shell_lines(page: &Page) -> Vec<String> {
    let mut text = String::new();
    let mut is_shell = false;

    for event in page.parser() {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                is_shell = &*info == "sh" || page.path == REFERENCE;
            }
            Event::Text(lines) if is_shell => text += &lines,
            _ => is_shell = false,
        }
    }
    text.replace("\\\n", " ")
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Returns the arguments that a line of a shell script gives to stipule, if it starts stipule.
fn arguments_of_stipule(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line)?;
    let start = words.iter().position(|word| word == "stipule")?;

    let starts_a_command = match words[..start].last() {
        Some(previous) => previous.contains('=') || previous == "|" || previous == "&&",
        None => true,
    };
    if !starts_a_command {
        return None;
    }

    let is_operator = |word: &str| word.starts_with(['|', '&', '>', '<']);
    let arguments = words[start + 1..]
        .iter()
        .take_while(|word| !is_operator(word));
    Some(arguments.cloned().collect())
}
