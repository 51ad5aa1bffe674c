//! The catalog of skills that a model is offered.

use stipule_source::one_line;

use crate::text::CHARS_PER_TOKEN;

const HEADING: &str = "# Available skills";
const INTRODUCTION: &str = "A skill is a set of instructions for one kind of task. When a message \
    names one as $name, its instructions come with that message. If you have a `Skill` tool, use \
    it to load any other that suits the task.";

/// Descriptions are cut to each of these lengths in turn, until the catalog fits its budget.
const DESCRIPTION_LENGTHS: [usize; 6] = [usize::MAX, 400, 250, 150, 80, 0];
/// This many characters are kept free for the line that says how many skills are left out.
const LAST_LINE_LENGTH: usize = 120;

/// One skill in the catalog.
#[derive(Clone, Debug)]
pub struct CatalogEntry {
    /// The name that loads it.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
}

/// A catalog as a model reads it.
#[derive(Clone, Debug, Default)]
pub struct CatalogText {
    /// The text, which is empty if there are no skills.
    pub text: String,
    /// Whether descriptions were shortened, or skills left out, to fit the budget.
    pub is_shortened: bool,
}

/// Lists each skill's name and description, in at most about `max_tokens`.
pub fn render_catalog(entries: &[CatalogEntry], max_tokens: usize) -> CatalogText {
    if entries.is_empty() {
        return CatalogText::default();
    }
    let max_chars = max_tokens.saturating_mul(CHARS_PER_TOKEN);

    for length in DESCRIPTION_LENGTHS {
        let (text, listed) = list(entries, length, max_chars);
        if listed == entries.len() {
            return CatalogText {
                text,
                is_shortened: length != usize::MAX,
            };
        }
    }

    let (mut text, listed) = list(entries, 0, max_chars.saturating_sub(LAST_LINE_LENGTH));
    text += &format!(
        "\n\n{} more are not listed. To search them, call `Skill` with a keyword as `skill`.",
        entries.len() - listed
    );
    CatalogText {
        text,
        is_shortened: true,
    }
}

/// Lists entries until the next would pass `max_chars`. Returns the text and how many it lists.
fn list(entries: &[CatalogEntry], description_length: usize, max_chars: usize) -> (String, usize) {
    let mut text = format!("{HEADING}\n\n{INTRODUCTION}\n");
    let mut chars = text.chars().count();

    for (index, entry) in entries.iter().enumerate() {
        let line = entry.line(description_length);
        chars += line.chars().count();
        if chars > max_chars {
            return (text, index);
        }
        text += &line;
    }
    (text, entries.len())
}

impl CatalogEntry {
    fn line(&self, description_length: usize) -> String {
        let mut line = format!("\n- `${}`", self.name);
        if let Some(description) = &self.description
            && description_length > 0
        {
            line += " — ";
            line += &shorten(&one_line(description), description_length);
        }
        line
    }
}

/// Cuts a text at the last space within `max_chars`, or at `max_chars` if it has none.
fn shorten(text: &str, max_chars: usize) -> String {
    let Some((end, _)) = text.char_indices().nth(max_chars) else {
        return text.to_owned();
    };
    let end = text[..end].rfind(' ').unwrap_or(end);
    format!("{}…", &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::estimate_tokens;

    fn entries(count: usize) -> Vec<CatalogEntry> {
        let entry = |index| CatalogEntry {
            name: format!("skill-{index}"),
            description: Some("größere Wörter ".repeat(index % 40)),
        };
        (0..count).map(entry).collect()
    }

    #[test]
    fn a_catalog_of_any_size_fits_its_budget_and_accounts_for_every_skill() {
        for count in [1, 10, 40, 100, 300, 900, 3000] {
            let catalog = render_catalog(&entries(count), 1000);

            assert!(estimate_tokens(&catalog.text) <= 1000, "{count}");
            let listed = catalog.text.matches("\n- `$").count();
            let left_out = format!("{} more are not listed", count - listed);
            assert!(listed == count || catalog.text.contains(&left_out));
            assert_eq!(catalog.is_shortened, count > 10);
        }
    }
}
