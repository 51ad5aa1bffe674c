//! The skills that a message names: `$name`, `/name args` and `@skills:ADDRESS`.

use indexmap::IndexSet;
use stipule_contracts::skill::{ContextSource, Invocation, Opening};
use stipule_contracts::suggest;

use crate::atskills::{Address, AtSkills};
use crate::skills::Catalog;
use crate::{Error, Result};

const AT: &str = "@skills:";
const CLOSING_PUNCTUATION: &[char] = &[
    '.', ',', ';', ':', '!', '?', ')', ']', '}', '>', '"', '\'', '`', '*', '”', '’', '…',
];

/// How far `@skills:` references may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Remote ones are only read for their form.
    Check,
    Read,
    /// `:save` and `:install` act too.
    Act,
}

#[derive(Debug, Default)]
pub struct Expansion {
    pub opening: Opening,
    /// Each name or address, in order of first mention.
    pub applied: Vec<String>,
    pub sources: Vec<ContextSource>,
    pub addresses: Vec<Address>,
}

#[derive(PartialEq, Eq, Hash)]
enum Mention<'a> {
    Name(&'a str),
    Address(&'a str),
}

/// `pieces` are the author's own text. A value stands between each two, and is never looked into.
pub fn expand(
    pieces: &[&str],
    catalog: &Catalog,
    at: &AtSkills<'_>,
    reach: Reach,
) -> Result<Expansion> {
    let mut expansion = Expansion::default();
    if let Some(name) = invoked(pieces) {
        let unknown = || {
            let advice = suggest::advice(name, catalog.names())
                .map(|advice| format!("; {advice}"))
                .unwrap_or_default();
            Error::Refused(format!("there is no skill `{name}` for `/{name}`{advice}"))
        };
        let skill = catalog.find(name).ok_or_else(unknown)?;
        expansion.opening.invocation = Some(Invocation {
            name: skill.name.clone(),
            body: skill.body.clone(),
        });
        expansion.applied.push(skill.name.clone());
        expansion.sources.push(skill.record());
    }
    let unusual: Vec<_> = catalog
        .names()
        .filter(|name| !name.chars().all(is_in_name))
        .collect();
    let mut mentions = IndexSet::new();
    for (index, piece) in pieces.iter().enumerate() {
        mentions.extend(scan(piece, &unusual, index + 1 < pieces.len())?);
    }
    for mention in mentions {
        match mention {
            // In arguments, `$name` is more likely a variable of the user's shell.
            Mention::Name(_) if expansion.opening.invocation.is_some() => {}
            Mention::Name(name) => {
                if let Some(skill) = catalog
                    .get(name)
                    .filter(|skill| !expansion.applied.contains(&skill.name))
                {
                    expansion.add(&skill.name, &skill.body, skill.record());
                }
            }
            Mention::Address(typed) => expansion.refer(typed, at, reach)?,
        }
    }
    Ok(expansion)
}

impl Expansion {
    fn add(&mut self, name: &str, text: &str, source: ContextSource) {
        self.opening.preface += &format!("[skill: {name}]\n{}\n\n", text.trim_end());
        self.applied.push(name.to_owned());
        self.sources.push(source);
    }

    fn refer(&mut self, typed: &str, at: &AtSkills<'_>, reach: Reach) -> Result<()> {
        let (address, saves, installs) = Address::with_verbs(typed)?;
        if (saves || installs) && reach != Reach::Act {
            return Err(Error::Refused(format!(
                "a workflow changes no skills, so `{AT}{typed}` cannot have `:save` or `:install`"
            )));
        }
        saves
            .then(|| at.save(&address).map(|saved| at.note(saved.to_string())))
            .transpose()?;
        installs
            .then(|| {
                at.install(&address)
                    .map(|line| at.note(format!("`.atskills/.autotrigger` has `{line}`")))
            })
            .transpose()?;
        if !self.addresses.contains(&address) && (reach != Reach::Check || !address.is_fetched()) {
            let resolved = at.resolve(&address)?;
            self.add(&address.to_string(), &resolved.text(), resolved.record());
            self.addresses.push(address);
        }
        Ok(())
    }
}

/// A message that starts with a path, such as `/etc/hosts`, invokes nothing.
fn invoked<'a>(pieces: &[&'a str]) -> Option<&'a str> {
    let rest = pieces.first()?.trim_start().strip_prefix('/')?;
    let name = rest
        .split_once(char::is_whitespace)
        .map(|(name, _)| name)
        .or((pieces.len() == 1).then_some(rest))?;
    (name.starts_with(char::is_alphanumeric) && !name.contains('/')).then_some(name)
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// The name that `text` starts with. The catalog offers `$node.js` too, so such `unusual` ones are
/// looked for first.
fn name_at<'a>(text: &'a str, unusual: &[&String]) -> &'a str {
    let spelled = |name: &&String| {
        let (start, rest) = text.split_at_checked(name.len())?;
        (start.eq_ignore_ascii_case(name) && !rest.starts_with(is_in_name)).then_some(start)
    };
    let longest = unusual
        .iter()
        .filter_map(spelled)
        .max_by_key(|name| name.len());
    longest
        .or_else(|| text.split(|c| !is_in_name(c)).next())
        .unwrap_or(text)
}

fn scan<'a>(text: &'a str, unusual: &[&String], is_before_value: bool) -> Result<Vec<Mention<'a>>> {
    let (mut mentions, mut done) = (Vec::new(), 0);
    while let Some(at) = text[done..].find(['$', '@']).map(|found| done + found) {
        done = at + 1;
        if text[at..].starts_with('$') {
            mentions.push(Mention::Name(name_at(&text[done..], unusual)));
        } else if let Some(rest) = text[at..]
            .strip_prefix(AT)
            .filter(|_| !text[..at].ends_with(char::is_alphanumeric))
        {
            let word = rest.split(char::is_whitespace).next().unwrap_or(rest);
            if is_before_value && word.len() == rest.len() {
                return Err(Error::Refused(format!(
                    "a value cannot be a part of the address `{AT}{word}`; write all of it out"
                )));
            }
            done = at + AT.len() + word.len();
            mentions.extend(
                Some(word.trim_end_matches(CLOSING_PUNCTUATION))
                    .filter(|it| !it.is_empty())
                    .map(Mention::Address),
            );
        }
    }
    Ok(mentions)
}
