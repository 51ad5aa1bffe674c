//! Which bindings do the work of the tools that other agents have, such as `Read` and `Bash`.

use stipule_capabilities::{FileAction, Program};
use stipule_prompts::skills::AllowedTool;

use crate::config::Binding;

/// A skill that names one of these programs runs its own scripts with it.
const INTERPRETERS: [&str; 8] = ["bash", "node", "perl", "python", "ruby", "sh", "uv", "zsh"];
const SCRIPT_EXTENSIONS: [&str; 6] = [".js", ".mjs", ".pl", ".py", ".rb", ".sh"];
const DOWNLOADERS: [&str; 2] = ["curl", "wget"];

/// What an entry of `allowed-tools` asks for.
pub(super) enum Need {
    /// It reads files. `has_own` says whether the skill has files of its own to read.
    Read {
        has_own: bool,
    },
    List,
    Search,
    Write,
    /// It runs any program.
    Shell,
    /// It runs one program.
    Command(Command),
    Web,
    /// It loads other skills.
    Skills,
    /// It calls a tool of an MCP server, or any of that server's tools.
    Mcp {
        server: String,
        tool: Option<String>,
    },
    /// It is a tool that only its name tells anything about.
    Named(String),
}

/// The start of a command line, such as `git diff`.
pub(super) struct Command {
    program: String,
    subcommands: Vec<String>,
    /// Whether the command runs a script in the skill's folder.
    is_own_script: bool,
}

impl Need {
    /// Interprets an entry. `has_files` says whether its skill has files beside the SKILL.md.
    pub(super) fn of(tool: &AllowedTool, has_files: bool) -> Self {
        match tool.name.to_lowercase().as_str() {
            "read" | "notebookread" => Self::Read { has_own: has_files },
            "glob" | "ls" => Self::List,
            "grep" => Self::Search,
            "write" | "edit" | "multiedit" | "notebookedit" => Self::Write,
            "webfetch" | "websearch" => Self::Web,
            "skill" => Self::Skills,
            "bash" | "shell" => {
                let pattern = tool.pattern.as_deref().unwrap_or_default();
                Command::parse(pattern, has_files).map_or(Self::Shell, Self::Command)
            }
            _ => Self::of_other_name(&tool.name),
        }
    }

    /// An MCP tool is written as `mcp__server__tool` or as `server/tool`.
    fn of_other_name(name: &str) -> Self {
        let (server, tool) = if let Some(rest) = name.strip_prefix("mcp__") {
            rest.split_once("__").unwrap_or((rest, "*"))
        } else if let Some(parts) = name.rsplit_once('/') {
            parts
        } else {
            return Self::Named(name.to_owned());
        };

        Self::Mcp {
            server: server.to_owned(),
            tool: (tool != "*").then(|| tool.to_owned()),
        }
    }

    /// Returns whether the built-in `Skill` tool does this work.
    pub(super) fn is_met_by_skill_tool(&self) -> bool {
        matches!(self, Self::Read { has_own: true } | Self::Skills)
    }

    /// Returns whether a capability with this binding does this work.
    pub(super) fn is_met_by(&self, binding: &Binding) -> bool {
        match binding {
            Binding::Files(files) => self.is_met_by_action(files.action),
            Binding::Command(program) => self.is_met_by_program(program),
            Binding::Scripts(_) => match self {
                Self::Command(command) => command.is_own_script,
                other => matches!(other, Self::Shell),
            },
            Binding::Http(_) => match self {
                Self::Command(command) => DOWNLOADERS.contains(&command.program.as_str()),
                other => matches!(other, Self::Web),
            },
            Binding::Mcp { server, tool } => self.is_met_by_mcp_tool(server, tool),
            Binding::Registered => false,
        }
    }

    fn is_met_by_action(&self, action: FileAction) -> bool {
        matches!(
            (self, action),
            (Self::Read { .. }, FileAction::Read)
                | (Self::List, FileAction::List | FileAction::Search)
                | (Self::Search, FileAction::Search)
                | (Self::Write, FileAction::Write)
        )
    }

    fn is_met_by_program(&self, program: &Program) -> bool {
        let words = words_of(program);
        let runs_any = |names: &[&str]| {
            let mut literals = words.iter().flatten();
            literals.any(|word| names.contains(&program_name(word)))
        };

        match self {
            Self::Shell => true,
            Self::Command(command) => command.is_run_by(&words),
            Self::Read { .. } => runs_any(&["cat"]),
            Self::List => runs_any(&["fd", "find", "ls"]),
            Self::Search => runs_any(&["grep", "rg"]),
            Self::Web => runs_any(&DOWNLOADERS),
            Self::Write | Self::Skills | Self::Mcp { .. } | Self::Named(_) => false,
        }
    }

    /// Each project names its servers itself, so a tool is known by its own name alone.
    fn is_met_by_mcp_tool(&self, bound_server: &str, bound_tool: &str) -> bool {
        match self {
            Self::Mcp {
                tool: Some(name), ..
            }
            | Self::Named(name) => stipule_plan::policy::matches(name, bound_tool),
            Self::Mcp { server, tool: None } => server.eq_ignore_ascii_case(bound_server),
            Self::Web => bound_tool.contains("fetch") || bound_tool.contains("web"),
            _ => false,
        }
    }

    /// Returns the words that follow "define a capability".
    pub(super) fn describe(&self) -> String {
        let files = |action: &str| format!("with `files: {{action: {action}, root: FOLDER}}`");
        match self {
            Self::Read { .. } => files("read"),
            Self::List => files("list"),
            Self::Search => files("search"),
            Self::Write => files("write"),
            Self::Shell => "with a `command` for each program, or `scripts: {}`,".to_owned(),
            Self::Command(command) if command.is_own_script => "with `scripts: {}`".to_owned(),
            Self::Command(command) => {
                let mut words = vec![command.program.clone()];
                words.extend_from_slice(&command.subcommands);
                format!("with `command: [{}, …]`", words.join(", "))
            }
            Self::Web => "with `http`".to_owned(),
            Self::Skills => "that does the work of the other skills".to_owned(),
            Self::Mcp { server, tool } => {
                let tool = tool.as_deref().unwrap_or("TOOL");
                format!("with `mcp: {{server: {server}, tool: {tool}}}`")
            }
            Self::Named(name) => format!("named `{name}`"),
        }
    }
}

impl Command {
    /// Reads a pattern such as `git diff:*` or `python3 *`. Returns nothing if any program fits it.
    fn parse(pattern: &str, has_files: bool) -> Option<Self> {
        let mut words = pattern.trim_end_matches([':', '*']).split_whitespace();
        let path = words.next()?;

        let is_subcommand = |word: &&str| {
            word.starts_with(char::is_alphabetic) && !word.contains(['*', '/', '.', ':'])
        };
        let is_script = INTERPRETERS.contains(&program_name(path))
            || SCRIPT_EXTENSIONS.iter().any(|end| path.ends_with(end))
            || (path.contains('/') && !path.starts_with('/'));

        Some(Self {
            program: path.rsplit('/').next().unwrap_or(path).to_owned(),
            subcommands: words.take_while(is_subcommand).map(str::to_owned).collect(),
            is_own_script: has_files && is_script,
        })
    }

    /// The program may follow a wrapper such as `env`, and an argument may be the subcommand.
    fn is_run_by(&self, words: &[Option<&str>]) -> bool {
        let is_program = |word: &str| program_name(word) == program_name(&self.program);
        let Some(start) = words.iter().position(|word| word.is_some_and(is_program)) else {
            return false;
        };

        let mut rest = &words[start + 1..];
        for subcommand in &self.subcommands {
            match rest
                .iter()
                .position(|word| *word == Some(subcommand.as_str()))
            {
                Some(index) => rest = &rest[index + 1..],
                None => return rest.first() == Some(&None),
            }
        }
        true
    }
}

/// Returns the words of a command line, with `None` for each that a call's arguments fill in.
fn words_of(program: &Program) -> Vec<Option<&str>> {
    let mut words = Vec::new();
    for word in &program.words {
        if word.mentions("args") {
            words.push(None);
        } else {
            // One word may be a whole script for `sh -c`.
            words.extend(word.text().split_whitespace().map(Some));
        }
    }
    words
}

/// Returns a program's name without its folder, and the same name for every version of Python.
fn program_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    if name.starts_with("python") {
        return "python";
    }
    name
}
