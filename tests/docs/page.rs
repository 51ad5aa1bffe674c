//! Reads a Markdown page into the files that it has the reader write, and the commands to run.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};
use walkdir::WalkDir;

pub(crate) struct Page {
    /// The path from the repository's root.
    pub path: String,
    pub text: String,
    pub actions: Vec<Action>,
}

pub(crate) enum Action {
    Write(File),
    Run(Transcript),
}

/// A block that is marked `file=PATH` or `append=PATH`.
pub(crate) struct File {
    pub line: usize,
    pub path: String,
    pub is_appended: bool,
    pub content: String,
    /// The paragraph before the block.
    pub introduction: String,
}

/// A `console` block.
pub(crate) struct Transcript {
    pub line: usize,
    /// One of the commands exits with this status, and the others with 0.
    pub exit_status: i32,
    pub commands: Vec<ShownCommand>,
}

pub(crate) struct ShownCommand {
    pub line: usize,
    pub text: String,
    pub output: String,
    /// Where the output is in the page, as line indexes from 0.
    pub output_lines: Range<usize>,
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

impl Page {
    pub(crate) fn read(path: &str) -> Self {
        let text = fs::read_to_string(repository().join(path)).unwrap();
        let mut page = Self {
            path: path.to_owned(),
            text,
            actions: Vec::new(),
        };
        page.actions = page.find_actions();
        page
    }

    /// Returns the manual, and the pages in the repository's root.
    pub(crate) fn all() -> Vec<Self> {
        let in_root = WalkDir::new(repository()).max_depth(1);
        let in_manual = WalkDir::new(repository().join("docs"));

        let mut pages = Vec::new();
        for entry in in_root.into_iter().chain(in_manual) {
            let path = entry.unwrap().into_path();
            if path.extension().is_some_and(|extension| extension == "md") {
                let relative = path.strip_prefix(repository()).unwrap();
                pages.push(Self::read(relative.to_str().unwrap()));
            }
        }
        pages
    }

    pub(crate) fn file(&self) -> PathBuf {
        repository().join(&self.path)
    }

    pub(crate) fn parser(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// Returns the number of the line that holds a byte of the text.
    pub(crate) fn line_at(&self, offset: usize) -> usize {
        self.text[..offset].matches('\n').count() + 1
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = &ShownCommand> {
        self.actions.iter().flat_map(|action| match action {
            Action::Run(transcript) => transcript.commands.as_slice(),
            Action::Write(_) => &[],
        })
    }

    fn find_actions(&self) -> Vec<Action> {
        let mut actions = Vec::new();
        let mut paragraph = "";
        let mut events = self.parser().into_offset_iter();

        while let Some((event, range)) = events.next() {
            match event {
                Event::Start(Tag::Paragraph) => paragraph = &self.text[range],
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    let mut content = String::new();
                    while let Some((Event::Text(text), _)) = events.next() {
                        content += &text;
                    }
                    let line = self.line_at(range.start);
                    actions.extend(read_block(&info, content, line, paragraph));
                }
                _ => {}
            }
        }
        actions
    }
}

fn read_block(info: &str, content: String, line: usize, paragraph: &str) -> Option<Action> {
    let attribute = |name: &str| {
        info.split_whitespace()
            .find_map(|word| word.strip_prefix(name))
    };

    if info.starts_with("console") {
        return Some(Action::Run(Transcript {
            line,
            exit_status: attribute("exit=").unwrap_or("0").parse().unwrap(),
            commands: read_commands(&content, line),
        }));
    }

    let appended = attribute("append=");
    let path = appended.or(attribute("file="))?;
    Some(Action::Write(File {
        line,
        path: path.to_owned(),
        is_appended: appended.is_some(),
        content,
        introduction: paragraph.to_owned(),
    }))
}

fn read_commands(block: &str, fence_line: usize) -> Vec<ShownCommand> {
    let mut commands: Vec<ShownCommand> = Vec::new();

    for (line, text) in (fence_line + 1..).zip(block.lines()) {
        if let Some(command) = text.strip_prefix("$ ") {
            commands.push(ShownCommand {
                line,
                text: command.to_owned(),
                output: String::new(),
                output_lines: line..line,
            });
            continue;
        }

        let Some(command) = commands.last_mut() else {
            panic!("line {line}: a `console` block starts with a command after `$ `");
        };
        if command.text.ends_with(['\\', '|']) {
            command.text += &format!("\n{text}");
            command.output_lines = line..line;
        } else {
            command.output += &format!("{text}\n");
            command.output_lines.end = line;
        }
    }
    commands
}
