//! Reads a map whose keys are fixed, and reports the keys that are unknown or missing.

use indexmap::IndexMap;

use super::{Entry, Node, Read};
use crate::{Code, Diagnostic, Report, suggest};

/// A reader of one map, which reports each bad value as it is read.
///
/// No list of allowed keys is declared. The keys that are asked for are the known ones.
pub struct Fields<'a> {
    node: &'a Node,
    /// What messages call the map, as in "a step".
    what: &'a str,
    report: &'a Report,
    known: Vec<&'static str>,
    missing: Vec<&'static str>,
    allows_unknown_keys: bool,
}

impl<'a> Fields<'a> {
    /// Reads `node` with `read`, and then reports the keys that are missing or were never asked
    /// for. `what` names the map in messages, as in "a step". Null is read as an empty map.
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
            allows_unknown_keys: false,
        };
        let value = read(&mut fields);

        fields.report_unknown_keys();
        fields.report_missing_keys();
        value
    }

    /// Returns the map that is being read.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// Returns the report that mistakes are added to.
    pub fn report(&self) -> &'a Report {
        self.report
    }

    /// Returns the entry under `key`, even if its value is null.
    pub fn entry(&mut self, key: &'static str) -> Option<&'a Entry> {
        self.known.push(key);
        self.node.entry(key)
    }

    /// Returns the value under `key`, unless it is absent or null.
    pub fn get(&mut self, key: &'static str) -> Option<&'a Node> {
        let value = &self.entry(key)?.value;
        if value.is_null() { None } else { Some(value) }
    }

    /// Reads the value under `key` with `read`, unless it is absent or null.
    pub fn optional<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&'a Node) -> Read<T>,
    ) -> Option<T> {
        let node = self.get(key)?;
        self.report.keep(read(node))
    }

    /// Returns the value under `key`. If the key is absent, it is reported as missing.
    pub fn require(&mut self, key: &'static str) -> Option<&'a Node> {
        let Some(entry) = self.entry(key) else {
            self.missing.push(key);
            return None;
        };
        Some(&entry.value)
    }

    /// Reads the value under `key` with `read`. If the key is absent, it is reported as missing.
    pub fn required<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&'a Node) -> Read<T>,
    ) -> Option<T> {
        let node = self.require(key)?;
        self.report.keep(read(node))
    }

    /// Reads a map under `key` whose names the user chose. An entry for which `read` returns `None`
    /// is left out.
    pub fn named<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&'a str, &'a Entry) -> Option<T>,
    ) -> IndexMap<String, T> {
        let mut values = IndexMap::new();
        let Some(entries) = self.optional(key, Node::map) else {
            return values;
        };

        for (name, entry) in entries {
            if let Some(value) = read(name, entry) {
                values.insert(name.clone(), value);
            }
        }
        values
    }

    /// Returns the one of `keys` that is present, with its value. Reports an error unless exactly
    /// one is.
    pub fn one_of(&mut self, keys: &[&'static str]) -> Option<(&'static str, &'a Node)> {
        let mut present = Vec::new();
        for &key in keys {
            if let Some(entry) = self.entry(key) {
                present.push((key, entry));
            }
        }

        let error = match present[..] {
            [(key, entry)] => return Some((key, &entry.value)),
            // The misspelled key will be reported, and that is the only mistake.
            [] if self.has_key_resembling(keys) => return None,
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

    /// Gives up on a map whose kind is not known, and so always returns `None`. An unknown key is
    /// then reported only if it resembles a known one.
    pub fn give_up<T>(&mut self) -> Option<T> {
        self.allows_unknown_keys = true;
        None
    }

    /// Checks the `format` key, with which every file may state the version of its format.
    pub fn format(&mut self) {
        self.optional("format", check_format);
    }

    fn has_key_resembling(&self, keys: &[&str]) -> bool {
        let Ok(entries) = self.node.map() else {
            return false;
        };
        entries
            .keys()
            .any(|typed| suggest::closest(typed, keys).is_some())
    }

    fn report_unknown_keys(&mut self) {
        let Ok(entries) = self.node.map() else {
            return;
        };

        for (typed, entry) in entries {
            if self.known.contains(&typed.as_str()) {
                continue;
            }
            match suggest::closest(typed, &self.known) {
                // A misspelled key is one mistake, not an unknown key and a missing one.
                Some(meant) => self.missing.retain(|key| key != meant),
                None if self.allows_unknown_keys => continue,
                None => {}
            }

            let message = format!("unknown key `{typed}` in {}", self.what);
            let error = Diagnostic::error(Code::UnknownKey, message, &entry.key);
            self.report.add(error.suggest(typed, &self.known));
        }
    }

    fn report_missing_keys(&self) {
        for key in &self.missing {
            let message = format!("{} needs `{key}`", self.what);
            let error = Diagnostic::error(Code::MissingKey, message, &self.node.span);
            self.report.add(error);
        }
    }
}

fn check_format(node: &Node) -> Read<()> {
    let format = node.text()?;
    if format == "1" {
        return Ok(());
    }
    let error = node.invalid(format!("unknown format `{format}`"));
    Err(error.help("this version of stipule reads format 1"))
}
