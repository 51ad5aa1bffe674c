//! Finds the skills that a message names: `$name`, `/name args` and `@skills:ADDRESS`.

use std::collections::HashSet;

use indexmap::IndexSet;
use stipule_contracts::SkillId;
use stipule_source::suggest;

use crate::atskills::{Address, AtSkills, Reference, Resolved};
use crate::skills::SkillNames;
use crate::{Error, Result};

/// An address in a message starts with this.
pub const ADDRESS_PREFIX: &str = "@skills:";
/// These characters after an address belong to the sentence around it.
const CLOSING_PUNCTUATION: &[char] = &[
    '.', ',', ';', ':', '!', '?', ')', ']', '}', '>', '"', '\'', '`', '*', '”', '’', '…',
];

/// What the `@skills:` references in a message may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferenceAccess {
    /// Local skills are read. Remote addresses are only parsed.
    Check,
    /// Remote skills are fetched too.
    Read,
    /// `:save` and `:install` may also change the project.
    Act,
}

/// A skill that a message names.
#[derive(Debug)]
pub enum Mentioned {
    /// The message starts with `/name`.
    Invoked(String, SkillId),
    /// The message has `$name`.
    Named(String, SkillId),
    /// The message has `@skills:ADDRESS`, and this is what is there.
    Address(Resolved),
}

#[derive(PartialEq, Eq, Hash)]
enum Mention<'a> {
    /// The text after a `$`.
    Name(&'a str),
    /// The text after `@skills:`.
    Address(&'a str),
}

/// Returns each skill that a message names, once, in order of first mention.
///
/// `pieces` are the author's own text. A value stands between each two, and is never searched.
pub fn mentioned_skills(
    pieces: &[&str],
    names: &SkillNames,
    client: &AtSkills<'_>,
    access: ReferenceAccess,
) -> Result<Vec<Mentioned>> {
    let mut mentioned = Vec::new();
    let invoked = invoked_name(pieces);
    if let Some(name) = invoked {
        mentioned.push(invoke(name, names)?);
    }

    let mut ids = HashSet::new();
    let mut addresses = Vec::new();
    for mention in find_mentions(pieces, names)? {
        match mention {
            // In arguments, `$name` is more likely a variable of the user's shell.
            Mention::Name(_) if invoked.is_some() => {}
            Mention::Name(name) => {
                // An unknown name is ordinary text.
                if let Some((name, id)) = names.get(name)
                    && ids.insert(id)
                {
                    mentioned.push(Mentioned::Named(name.clone(), id.clone()));
                }
            }
            Mention::Address(text) => {
                let address = follow_reference(text, client, access)?;
                let is_only_checked = access == ReferenceAccess::Check && address.is_on_github();
                if !is_only_checked && !addresses.contains(&address) {
                    mentioned.push(Mentioned::Address(client.resolve(&address)?));
                    addresses.push(address);
                }
            }
        }
    }
    Ok(mentioned)
}

fn invoke(name: &str, names: &SkillNames) -> Result<Mentioned> {
    if let Some((name, id)) = names.find(name) {
        return Ok(Mentioned::Invoked(name.clone(), id.clone()));
    }

    let mut message = format!("there is no skill `{name}` for `/{name}`");
    if let Some(advice) = suggest::advice(name, names.names()) {
        message += &format!("; {advice}");
    }
    Err(Error::Refused(message))
}

/// Saves or installs a referenced skill if the reference asks for that, and returns its address.
fn follow_reference(text: &str, client: &AtSkills<'_>, access: ReferenceAccess) -> Result<Address> {
    let Reference {
        address,
        saves,
        installs,
    } = text.parse()?;

    if (saves || installs) && access != ReferenceAccess::Act {
        return Err(Error::Refused(format!(
            "a workflow cannot save or install skills, so `{ADDRESS_PREFIX}{text}` cannot have \
             `:save` or `:install`"
        )));
    }
    if saves {
        let saved = client.save(&address)?;
        client.note(saved.to_string());
    }
    if installs {
        let line = client.install(&address)?;
        client.note(format!("`.atskills/.autotrigger` now contains `{line}`"));
    }
    Ok(address)
}

/// Returns the name in a message that starts with `/name`. A message that starts with a path, such
/// as `/etc/hosts`, invokes nothing.
fn invoked_name<'a>(pieces: &[&'a str]) -> Option<&'a str> {
    let rest = pieces.first()?.trim_start().strip_prefix('/')?;
    let name = match rest.split_once(char::is_whitespace) {
        Some((name, _)) => name,
        None if pieces.len() == 1 => rest,
        // A value follows, and would be part of the name.
        None => return None,
    };

    let is_name = name.starts_with(char::is_alphanumeric) && !name.contains('/');
    is_name.then_some(name)
}

/// Returns each mention once, in order.
fn find_mentions<'a>(pieces: &[&'a str], names: &SkillNames) -> Result<IndexSet<Mention<'a>>> {
    let punctuated_names: Vec<_> = names
        .names()
        .filter(|name| !name.chars().all(is_name_char))
        .collect();

    let mut mentions = IndexSet::new();
    for (index, piece) in pieces.iter().enumerate() {
        let is_before_value = index + 1 < pieces.len();
        mentions.extend(scan(piece, &punctuated_names, is_before_value)?);
    }
    Ok(mentions)
}

/// Returns the mentions in one piece of a message.
fn scan<'a>(
    text: &'a str,
    punctuated_names: &[&String],
    is_before_value: bool,
) -> Result<Vec<Mention<'a>>> {
    let mut mentions = Vec::new();
    let mut position = 0;

    while let Some(distance) = text[position..].find(['$', '@']) {
        let (before, rest) = text.split_at(position + distance);
        position = before.len() + 1;

        if let Some(after_dollar) = rest.strip_prefix('$') {
            mentions.push(Mention::Name(leading_name(after_dollar, punctuated_names)));
        } else if let Some(after_prefix) = rest.strip_prefix(ADDRESS_PREFIX)
            && !before.ends_with(char::is_alphanumeric)
        {
            let word = leading_address(after_prefix, is_before_value)?;
            position = before.len() + ADDRESS_PREFIX.len() + word.len();

            let address = word.trim_end_matches(CLOSING_PUNCTUATION);
            if !address.is_empty() {
                mentions.push(Mention::Address(address));
            }
        }
    }
    Ok(mentions)
}

/// Returns the word that `text` starts with. It is an error if the word runs into a value.
fn leading_address(text: &str, is_before_value: bool) -> Result<&str> {
    match text.split_once(char::is_whitespace) {
        Some((word, _)) => Ok(word),
        None if is_before_value => Err(Error::Refused(format!(
            "an expression cannot be part of the address `{ADDRESS_PREFIX}{text}`; write the whole \
             address as literal text"
        ))),
        None => Ok(text),
    }
}

/// Returns the name that `text` starts with. The catalog also offers names such as `$node.js`, so
/// the longest of those that matches is preferred.
fn leading_name<'a>(text: &'a str, punctuated_names: &[&String]) -> &'a str {
    let longest = punctuated_names
        .iter()
        .filter(|name| starts_with_name(text, name))
        .map(|name| name.len())
        .max();

    let end = longest
        .or_else(|| text.find(|character| !is_name_char(character)))
        .unwrap_or(text.len());
    &text[..end]
}

fn starts_with_name(text: &str, name: &str) -> bool {
    let Some((start, rest)) = text.split_at_checked(name.len()) else {
        return false;
    };
    start.eq_ignore_ascii_case(name) && !rest.starts_with(is_name_char)
}

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '-'
}
