//! Reading a map whose keys are fixed, and refusing the others.

use indexmap::IndexMap;

use super::{Entry, Node, Read};
use crate::{Code, Diagnostic, Report, suggest};

/// Reports each bad value as it is read. The keys asked for are the keys that are known.
pub struct Fields<'a> {
    node: &'a Node,
    what: &'a str,
    report: &'a Report,
    known: Vec<&'static str>,
    missing: Vec<&'static str>,
    is_open: bool,
}

impl<'a> Fields<'a> {
    /// Reads `node` with `read`, then reports keys that are missing or were never asked for.
    /// `what` names the map in messages: "a step".
    pub fn read<T>(
        node: &'a Node,
        what: &'a str,
        report: &'a Report,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if node.map().is_err() && !node.is_null() {
            report.add(node.expected(&format!("{what}, written as a map")));
            return None;
        }
        let mut fields = Self {
            node,
            what,
            report,
            known: Vec::new(),
            missing: Vec::new(),
            is_open: false,
        };
        let value = read(&mut fields);
        fields.finish();
        value
    }

    pub fn node(&self) -> &'a Node {
        self.node
    }

    pub fn report(&self) -> &'a Report {
        self.report
    }

    /// The entry as written, null or not.
    pub fn entry(&mut self, key: &'static str) -> Option<&'a Entry> {
        self.known.push(key);
        self.node.entry(key)
    }

    /// The value, unless it is absent or left empty.
    pub fn get(&mut self, key: &'static str) -> Option<&'a Node> {
        self.entry(key)
            .map(|entry| &entry.value)
            .filter(|value| !value.is_null())
    }

    pub fn optional<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&'a Node) -> Read<T>,
    ) -> Option<T> {
        self.get(key).and_then(|node| self.report.keep(read(node)))
    }

    pub fn require(&mut self, key: &'static str) -> Option<&'a Node> {
        let entry = self.entry(key);
        if entry.is_none() {
            self.missing.push(key);
        }
        entry.map(|entry| &entry.value)
    }

    pub fn required<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&'a Node) -> Read<T>,
    ) -> Option<T> {
        self.require(key)
            .and_then(|node| self.report.keep(read(node)))
    }

    /// A map from names that the user chose. Entries that cannot be read are left out.
    pub fn named<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&'a str, &'a Entry) -> Option<T>,
    ) -> IndexMap<String, T> {
        let entries = self.optional(key, Node::map).into_iter().flatten();
        entries
            .filter_map(|(name, entry)| Some((name.clone(), read(name, entry)?)))
            .collect()
    }

    /// The one of `keys` that is present, where exactly one must be.
    pub fn one_of(&mut self, keys: &[&'static str]) -> Option<(&'static str, &'a Node)> {
        let present: Vec<_> = keys
            .iter()
            .filter_map(|&key| Some((key, self.entry(key)?)))
            .collect();
        let error = match present[..] {
            [(key, entry)] => return Some((key, &entry.value)),
            [] if self
                .keys()
                .any(|(typed, _)| suggest::closest(typed, keys).is_some()) =>
            {
                return None;
            }
            [] => {
                let message = format!("{} needs one of {}", self.what, suggest::listed(keys));
                Diagnostic::error(Code::MissingKey, message, &self.node.span)
            }
            [(first, _), (second, entry), ..] => {
                let message = format!("{} cannot have both `{first}` and `{second}`", self.what);
                Diagnostic::error(Code::InvalidValue, message, &entry.key)
            }
        };
        self.report.add(error);
        None
    }

    /// Calls no key unknown, when it is not known what kind of map this is.
    pub fn allow_all<T>(&mut self) -> Option<T> {
        self.is_open = true;
        None
    }

    /// Every file may state the version of its format.
    pub fn format(&mut self) {
        self.optional("format", |node| match node.text()? {
            "1" => Ok(()),
            other => Err(node
                .invalid(format!("unknown format `{other}`"))
                .help("this version of stipule reads format 1")),
        });
    }

    fn keys(&self) -> impl Iterator<Item = (&'a String, &'a Entry)> + use<'a> {
        self.node.map().into_iter().flatten()
    }

    fn finish(mut self) {
        for (typed, entry) in self.keys().filter(|(typed, _)| {
            !self.known.contains(&typed.as_str())
                && (!self.is_open || suggest::closest(typed, &self.known).is_some())
        }) {
            // A misspelled key is one mistake, not an unknown key and a missing one.
            let meant = suggest::closest(typed, &self.known);
            self.missing.retain(|key| Some(key) != meant);
            let message = format!("unknown key `{typed}` in {}", self.what);
            self.report.add(
                Diagnostic::error(Code::UnknownKey, message, &entry.key)
                    .suggest(typed, &self.known),
            );
        }
        for key in self.missing {
            self.report.add(Diagnostic::error(
                Code::MissingKey,
                format!("{} needs `{key}`", self.what),
                &self.node.span,
            ));
        }
    }
}
