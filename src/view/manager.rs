//! The interactive tree of checkboxes over `.atskills/`.
//!
//! It keeps no selection of its own: each toggle edits `.autotrigger`, which is then read again.

use std::cell::RefCell;
use std::io::{self, IsTerminal};

use console::{Key, Term};
use stipule_prompts::Notice;
use stipule_prompts::atskills::{Address, AtSkills, Fetch, Triggers};
use stipule_prompts::skills::SkillFile;
use stipule_workspace::{Error, Instructions, Result};

use super::style::{BOLD, CYAN, DIM, GREEN, YELLOW, styled};
use super::text::{brief_text, escape_controls};
use super::triggers;

/// Switches to the terminal's alternate screen, and hides the cursor.
const ENTER_SCREEN: &str = "\x1b[?1049h\x1b[?25l";
/// Shows the cursor, and switches back to the main screen.
const LEAVE_SCREEN: &str = "\x1b[?25h\x1b[?1049l";
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The header and the footer take up this many lines.
const FRAME_LINES: usize = 6;

/// Runs `stipule atskills manage` until the user leaves it.
pub(crate) fn manage(instructions: &Instructions) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(
            Error::not_configured("this command needs an interactive terminal")
                .with_help("use `stipule atskills triggers`, `install` and `uninstall` instead"),
        );
    }
    instructions.with_atskills(manage_with)
}

fn manage_with(client: &AtSkills<'_>) -> Result<()> {
    // Printing a notice would tear the screen, so notices are collected for the footer.
    let notices = RefCell::new(Vec::new());
    let collect_notice = |notice| {
        let (Notice::Note(text) | Notice::Warning(text)) = notice;
        notices.borrow_mut().push(text);
    };
    let client = AtSkills {
        notify: &collect_notice,
        files: client.files,
        cache: client.cache.clone(),
    };

    let mut manager = Manager::new(client, &notices);
    if manager.rows.is_empty() {
        return Err(Error::not_configured("`.atskills/` has no skills")
            .with_help("add one with `stipule atskills save gh:Owner/Repo/path`"));
    }
    manager
        .run_full_screen(&Term::stderr())
        .map_err(|error| Error::not_configured(format!("cannot use the terminal: {error}")))
}

/// One line of the tree: a skill, a folder of skills, or an `@` line of `.autotrigger`.
struct Row {
    address: Address,
    depth: usize,
    label: String,
    description: String,
    /// The project's skills that the row stands for. An `@` line has none.
    skills: Vec<Address>,
}

/// How many of a row's skills are resident.
#[derive(Clone, Copy, PartialEq)]
enum Checkbox {
    Unchecked,
    Partial,
    Checked,
}

/// What the screen shows.
#[derive(Clone, Copy)]
enum Page {
    Tree,
    /// The block that goes into every prompt is shown from this line on.
    Block {
        first_line: usize,
    },
}

struct Manager<'a> {
    client: AtSkills<'a>,
    notices: &'a RefCell<Vec<String>>,
    rows: Vec<Row>,
    triggers: Triggers,
    /// The index of the selected row.
    cursor: usize,
    page: Page,
}

impl<'a> Manager<'a> {
    fn new(client: AtSkills<'a>, notices: &'a RefCell<Vec<String>>) -> Self {
        let triggers = client.load_triggers(Fetch::Remote);

        let mut rows = local_rows(&client);
        rows.extend(followed_rows(&triggers));

        Self {
            client,
            notices,
            rows,
            triggers,
            cursor: 0,
            page: Page::Tree,
        }
    }

    /// Runs on the alternate screen, and restores the main one even after an error.
    fn run_full_screen(&mut self, terminal: &Term) -> io::Result<()> {
        let result = terminal
            .write_str(ENTER_SCREEN)
            .and_then(|()| self.run(terminal));

        let total = triggers::total(&self.triggers);
        let restored = terminal.write_line(&format!("{LEAVE_SCREEN}{total}"));
        result.and(restored)
    }

    fn run(&mut self, terminal: &Term) -> io::Result<()> {
        loop {
            let (height, width) = terminal.size();
            let screen = self.render(height.into(), width.into());
            terminal.write_str(&format!("{CLEAR_SCREEN}{screen}"))?;

            match (self.page, terminal.read_key_raw()?) {
                (_, Key::CtrlC) => return Ok(()),
                (Page::Tree, Key::Char('q') | Key::Escape | Key::Enter) => return Ok(()),
                (Page::Tree, key) => self.handle_tree_key(&key),
                (Page::Block { first_line }, key) => self.handle_block_key(&key, first_line),
            }
        }
    }

    fn handle_tree_key(&mut self, key: &Key) {
        match key {
            Key::ArrowUp | Key::Char('k') => self.cursor = self.cursor.saturating_sub(1),
            Key::ArrowDown | Key::Char('j') => {
                self.cursor = (self.cursor + 1).min(self.rows.len() - 1);
            }
            Key::Char('p') => self.page = Page::Block { first_line: 0 },
            Key::Char(' ') => self.toggle(),
            _ => {}
        }
    }

    fn handle_block_key(&mut self, key: &Key, first_line: usize) {
        self.page = match key {
            Key::ArrowUp | Key::Char('k') => Page::Block {
                first_line: first_line.saturating_sub(1),
            },
            Key::ArrowDown | Key::Char('j') => Page::Block {
                first_line: first_line + 1,
            },
            _ => Page::Tree,
        };
    }

    /// Installs the selected row if it is unchecked, and otherwise leaves all of it out.
    fn toggle(&mut self) {
        self.notices.borrow_mut().clear();

        let row = &self.rows[self.cursor];
        let result = if self.checkbox(row) == Checkbox::Unchecked {
            self.client.install(&row.address).map(drop)
        } else {
            self.leave_out(row)
        };
        if let Err(error) = result {
            self.notices.borrow_mut().push(error.to_string());
        }

        self.triggers = self.client.load_triggers(Fetch::Remote);
    }

    fn leave_out(&self, row: &Row) -> stipule_prompts::Result<()> {
        self.client.leave_out(&row.address)?;
        for skill in row.skills.iter().rev() {
            self.client.leave_out(skill)?;
        }
        Ok(())
    }

    fn checkbox(&self, row: &Row) -> Checkbox {
        if row.skills.is_empty() {
            return if self.is_followed(&row.address) {
                Checkbox::Checked
            } else {
                Checkbox::Unchecked
            };
        }

        let resident = row.skills.iter().filter(|skill| self.is_resident(skill));
        match resident.count() {
            0 => Checkbox::Unchecked,
            count if count == row.skills.len() => Checkbox::Checked,
            _ => Checkbox::Partial,
        }
    }

    fn is_followed(&self, address: &Address) -> bool {
        self.triggers
            .lines
            .iter()
            .any(|trigger| trigger.followed().as_ref() == Some(address))
    }

    fn is_resident(&self, skill: &Address) -> bool {
        self.triggers
            .residents
            .iter()
            .any(|resident| resident.address.disk_path() == skill.disk_path())
    }

    /// Returns the text of the whole screen.
    fn render(&mut self, height: usize, width: usize) -> String {
        let body_height = height.saturating_sub(FRAME_LINES).max(1);
        let (title, body, key_help) = match self.page {
            Page::Tree => (
                "Resident skills",
                self.tree_lines(body_height),
                "↑↓ move · space toggle · p show the block · q done",
            ),
            Page::Block { first_line } => (
                "The resident block",
                self.scroll_block(first_line, body_height, width),
                "↑↓ scroll · any other key goes back",
            ),
        };
        let notice = match self.notices.borrow().first() {
            Some(text) => styled(YELLOW, brief_text(text)),
            None => String::new(),
        };

        let mut lines = vec![styled(BOLD, title), String::new()];
        lines.extend(body);
        lines.push(String::new());
        lines.push(triggers::total(&self.triggers));
        lines.push(notice);
        lines.push(styled(DIM, key_help));

        let fitted: Vec<_> = lines.iter().map(|line| fit(line, width)).collect();
        fitted.join("\n")
    }

    /// Scrolls the block to `first_line`, but not past its end, and returns the visible lines.
    fn scroll_block(&mut self, first_line: usize, height: usize, width: usize) -> Vec<String> {
        let lines = wrap(&escape_controls(&self.triggers.block()), width);

        let first_line = first_line.min(lines.len().saturating_sub(height));
        self.page = Page::Block { first_line };
        lines.into_iter().skip(first_line).take(height).collect()
    }

    /// Returns the visible lines of the tree, scrolled so that the cursor is among them.
    fn tree_lines(&self, height: usize) -> Vec<String> {
        let first = self.cursor.saturating_sub(height - 1);
        (first..self.rows.len())
            .take(height)
            .map(|index| self.tree_line(index))
            .collect()
    }

    fn tree_line(&self, index: usize) -> String {
        let row = &self.rows[index];

        let pointer = if index == self.cursor {
            styled(CYAN, ">")
        } else {
            " ".to_owned()
        };
        let indent = "  ".repeat(row.depth);
        let checkbox = match self.checkbox(row) {
            Checkbox::Unchecked => "[ ]".to_owned(),
            Checkbox::Partial => styled(GREEN, "[-]"),
            Checkbox::Checked => styled(GREEN, "[x]"),
        };
        let label = brief_text(&row.label);
        let description = styled(DIM, brief_text(&row.description));

        format!("{pointer} {indent}{checkbox} {label}  {description}")
    }
}

/// Returns a row for each of the project's skills, below a row for each folder above it.
fn local_rows(client: &AtSkills<'_>) -> Vec<Row> {
    let mut rows = Vec::new();
    for (address, file) in client.local_skills() {
        let description = match SkillFile::read(client.files, &file) {
            Ok(skill) => skill.description.unwrap_or_default(),
            Err(error) => error.message,
        };
        add_skill(&mut rows, &address, &description);
    }
    rows
}

/// Adds a skill to the rows of its folders, and adds the rows that are missing.
fn add_skill(rows: &mut Vec<Row>, skill: &Address, description: &str) {
    let mut outermost_first: Vec<_> = skill.ancestors().collect();
    outermost_first.reverse();

    for (depth, address) in outermost_first.into_iter().enumerate() {
        if let Some(folder) = rows.iter_mut().rfind(|row| row.address == address) {
            folder.skills.push(skill.clone());
            continue;
        }

        let path = address.disk_path();
        let name = path.rsplit('/').next().unwrap_or_default();
        let (label, description) = if address == *skill {
            (name.to_owned(), description.to_owned())
        } else {
            (format!("{name}/"), String::new())
        };
        rows.push(Row {
            address,
            depth,
            label,
            description,
            skills: vec![skill.clone()],
        });
    }
}

/// Returns a row for each `@` line of `.autotrigger`.
fn followed_rows(triggers: &Triggers) -> Vec<Row> {
    let mut rows = Vec::new();
    for trigger in &triggers.lines {
        if let Some(address) = trigger.followed() {
            rows.push(Row {
                address,
                depth: 0,
                label: trigger.line.clone(),
                description: "followed".to_owned(),
                skills: Vec::new(),
            });
        }
    }
    rows
}

/// Cuts a line to the screen's width, and strips its styles if colours are off.
fn fit(line: &str, width: usize) -> String {
    let line = console::truncate_str(line, width, "…");
    if console::colors_enabled_stderr() {
        line.into_owned()
    } else {
        console::strip_ansi_codes(&line).into_owned()
    }
}

/// Breaks long lines. The block is shown exactly, so nothing may be cut from it.
fn wrap(text: &str, width: usize) -> Vec<String> {
    // A character takes up at most this many columns.
    const MAX_CHARACTER_WIDTH: usize = 2;

    let mut lines = Vec::new();
    for line in text.lines() {
        let mut current = String::new();
        for character in line.chars() {
            if console::measure_text_width(&current) + MAX_CHARACTER_WIDTH > width {
                lines.push(std::mem::take(&mut current));
            }
            current.push(character);
        }
        lines.push(current);
    }
    lines
}
