//! The tree of checkboxes over `.atskills/`. It keeps no state: each key edits `.autotrigger`,
//! which is then read again.

use std::cell::RefCell;
use std::io::{self, IsTerminal};

use console::{Key, Term};
use stipule::prompts::Notice;
use stipule::prompts::atskills::{Address, AtSkills, Triggers};
use stipule::prompts::skills::SkillFile;
use stipule::{Error, Project, Result};

use super::{BOLD, CYAN, DIM, GREEN, YELLOW, brief_text, inert, styled, triggers};

const KEYS: &str = "↑↓ move · space toggle · p show the block · q done";

struct Row {
    address: Address,
    depth: usize,
    label: String,
    description: String,
    /// The project's skills that it stands for. A followed line has none.
    skills: Vec<Address>,
}

pub(crate) fn manage(project: &Project) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(Error::usage("this needs a terminal")
            .help("`stipule atskills triggers`, `install` and `uninstall` do the same"));
    }
    let notices = RefCell::new(Vec::new());
    let tell = |(Notice::Note(text) | Notice::Warning(text))| notices.borrow_mut().push(text);
    project.with_atskills(|at| {
        let at = AtSkills {
            tell: &tell,
            files: at.files,
            cache: at.cache.clone(),
        };
        let triggers = at.triggers(true);
        let mut tree = Tree {
            rows: rows(&at, &triggers),
            triggers,
            at,
            notices: &notices,
            cursor: 0,
            block_from: None,
        };
        if tree.rows.is_empty() {
            return Err(Error::usage("`.atskills/` has no skills")
                .help("add one with `stipule atskills save gh:Owner/Repo/path`"));
        }
        let terminal = Term::stderr();
        let shown = terminal
            .write_str("\x1b[?1049h\x1b[?25l")
            .and_then(|()| tree.run(&terminal));
        let left = terminal.write_line(&format!(
            "\x1b[?25h\x1b[?1049l{}",
            triggers::total(&tree.triggers)
        ));
        shown
            .and(left)
            .map_err(|error| Error::usage(format!("cannot use the terminal: {error}")))
    })
}

fn rows(at: &AtSkills<'_>, triggers: &Triggers) -> Vec<Row> {
    let mut rows = Vec::<Row>::new();
    for (address, file) in at.local_skills() {
        let description = SkillFile::read(at.files, &file).map_or_else(
            |mistake| mistake.message,
            |it| it.description.unwrap_or_default(),
        );
        for (depth, above) in address
            .lineage()
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .enumerate()
        {
            match rows.iter_mut().rfind(|row| row.address == above) {
                Some(folder) => folder.skills.push(address.clone()),
                None => {
                    let (name, is_skill) = (
                        above
                            .disk_path()
                            .rsplit('/')
                            .next()
                            .unwrap_or_default()
                            .to_owned(),
                        above == address,
                    );
                    let (label, description) = if is_skill {
                        (name, description.clone())
                    } else {
                        (name + "/", String::new())
                    };
                    rows.push(Row {
                        address: above,
                        depth,
                        label,
                        description,
                        skills: vec![address.clone()],
                    });
                }
            }
        }
    }
    let followed = triggers.lines.iter().filter_map(|trigger| {
        let address = trigger.followed()?;
        Some(Row {
            address,
            depth: 0,
            label: trigger.line.clone(),
            description: "followed".to_owned(),
            skills: Vec::new(),
        })
    });
    rows.into_iter().chain(followed).collect()
}

struct Tree<'a> {
    at: AtSkills<'a>,
    notices: &'a RefCell<Vec<String>>,
    rows: Vec<Row>,
    triggers: Triggers,
    cursor: usize,
    /// The first line on screen, while the block is shown in place of the tree.
    block_from: Option<usize>,
}

impl Tree<'_> {
    fn run(&mut self, terminal: &Term) -> io::Result<()> {
        loop {
            let (height, width) = terminal.size();
            terminal.write_str(&format!(
                "\x1b[H\x1b[2J{}",
                self.screen(height.into(), width.into()).join("\n")
            ))?;
            match (terminal.read_key_raw()?, &mut self.block_from) {
                (Key::CtrlC, _) | (Key::Char('q') | Key::Escape | Key::Enter, None) => {
                    return Ok(());
                }
                (Key::ArrowUp | Key::Char('k'), from) => {
                    *from.as_mut().unwrap_or(&mut self.cursor) =
                        from.unwrap_or(self.cursor).saturating_sub(1)
                }
                (Key::ArrowDown | Key::Char('j'), Some(from)) => *from += 1,
                (Key::ArrowDown | Key::Char('j'), None) => {
                    self.cursor = (self.cursor + 1).min(self.rows.len() - 1)
                }
                (_, Some(_)) => self.block_from = None,
                (Key::Char('p'), None) => self.block_from = Some(0),
                (Key::Char(' '), None) => self.toggle(),
                _ => {}
            }
        }
    }

    /// How many of a row's skills are resident, and how many it has.
    fn standing(&self, row: &Row) -> (usize, usize) {
        if row.skills.is_empty() {
            return (
                usize::from(
                    self.triggers
                        .lines
                        .iter()
                        .any(|line| line.followed().as_ref() == Some(&row.address)),
                ),
                1,
            );
        }
        let is_resident = |skill: &&Address| {
            self.triggers
                .residents
                .iter()
                .any(|it| it.address.disk_path() == skill.disk_path())
        };
        (
            row.skills.iter().filter(is_resident).count(),
            row.skills.len(),
        )
    }

    fn toggle(&mut self) {
        let (row, at) = (&self.rows[self.cursor], &self.at);
        self.notices.borrow_mut().clear();
        let changed = match self.standing(row) {
            (0, _) => at.install(&row.address).map(drop),
            _ => row
                .skills
                .iter()
                .chain([&row.address])
                .rev()
                .try_for_each(|address| at.leave_out(address)),
        };
        self.notices
            .borrow_mut()
            .extend(changed.err().map(|error| error.to_string()));
        self.triggers = at.triggers(true);
    }

    fn screen(&mut self, height: usize, width: usize) -> Vec<String> {
        let room = height.saturating_sub(6).max(1);
        let (title, keys, body): (_, _, Vec<_>) = match &mut self.block_from {
            Some(from) => {
                let lines = wrapped(&inert(&self.triggers.block()), width);
                *from = (*from).min(lines.len().saturating_sub(room));
                (
                    "The resident block",
                    "↑↓ scroll · any other key goes back",
                    lines.into_iter().skip(*from).take(room).collect(),
                )
            }
            None => (
                "Resident skills",
                KEYS,
                (self.cursor.saturating_sub(room - 1)..self.rows.len())
                    .take(room)
                    .map(|index| self.line(index))
                    .collect(),
            ),
        };
        let notice = self
            .notices
            .borrow()
            .first()
            .map(|text| styled(YELLOW, brief_text(text)))
            .unwrap_or_default();
        let lines = [styled(BOLD, title), String::new()]
            .into_iter()
            .chain(body)
            .chain([
                String::new(),
                triggers::total(&self.triggers),
                notice,
                styled(DIM, keys),
            ]);
        let fitted = lines.map(|line| console::truncate_str(&line, width, "…").into_owned());
        fitted
            .map(|line| {
                if console::colors_enabled_stderr() {
                    line
                } else {
                    console::strip_ansi_codes(&line).into_owned()
                }
            })
            .collect()
    }

    fn line(&self, index: usize) -> String {
        let row = &self.rows[index];
        let mark = match self.standing(row) {
            (0, _) => "[ ]".to_owned(),
            (some, all) => styled(GREEN, if some == all { "[x]" } else { "[-]" }),
        };
        let pointer = if index == self.cursor {
            styled(CYAN, ">")
        } else {
            " ".to_owned()
        };
        format!(
            "{pointer} {}{mark} {}  {}",
            "  ".repeat(row.depth),
            brief_text(&row.label),
            styled(DIM, brief_text(&row.description))
        )
    }
}

/// The block is shown exactly, so its long lines are broken and not cut.
fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for line in text.lines() {
        lines.push(String::new());
        for c in line.chars() {
            match lines
                .last_mut()
                .filter(|last| console::measure_text_width(last) + 2 <= width)
            {
                Some(last) => last.push(c),
                None => lines.push(c.into()),
            }
        }
    }
    lines
}
