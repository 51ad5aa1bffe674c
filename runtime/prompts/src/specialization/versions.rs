//! The versions of a stack's parts, and the guards that ask about them.

use std::cmp::Ordering;

use indexmap::IndexMap;

const ALIASES: &[(&str, &[&str])] = &[
    ("python", &["py", "python3"]),
    ("typescript", &["ts"]),
    ("javascript", &["js"]),
    ("go", &["golang"]),
    ("java", &["jdk", "openjdk"]),
    ("node", &["nodejs"]),
    ("postgresql", &["postgres", "pg"]),
    ("nextjs", &["next"]),
    ("react", &["reactjs"]),
    ("vue", &["vuejs"]),
    ("express", &["expressjs"]),
    ("rails", &["rubyonrails"]),
    ("csharp", &["c#"]),
    ("cpp", &["c++"]),
    ("dotnet", &["net"]),
    ("kubernetes", &["k8s"]),
    ("mongodb", &["mongo"]),
    ("tailwind", &["tailwindcss"]),
    ("sklearn", &["scikitlearn"]),
];

/// One spelling for all the names of a thing: `Spring Boot`, `spring_boot` and `springboot` are the
/// same.
pub(super) fn subject(name: &str) -> String {
    let plain = name.to_lowercase().replace(['-', '_', '.', ' '], "");
    ALIASES
        .iter()
        .find(|(_, others)| others.contains(&plain.as_str()))
        .map_or(plain, |(usual, _)| (*usual).to_owned())
}

/// By subject, each with the name that the project gives it.
#[derive(Clone, Debug, Default)]
pub(super) struct Versions(IndexMap<String, (String, Vec<u32>)>);

impl Versions {
    /// A range counts as its lower bound. What has no number in it is not known.
    pub(super) fn set(&mut self, name: &str, range: &str) {
        let subject = subject(name);
        let lowest = range
            .split("||")
            .filter_map(|alternative| lower_bound(alternative, &subject))
            .min();
        self.0
            .extend(lowest.map(|parts| (subject, (name.to_lowercase().replace('_', "-"), parts))));
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.0.get(&subject(name)).map(|(_, parts)| dotted(parts))
    }

    pub(super) fn by_name(&self) -> IndexMap<String, String> {
        self.0
            .values()
            .map(|(name, parts)| (name.clone(), dotted(parts)))
            .collect()
    }

    /// Whether a guard such as `python >= 3.7, python < 3.10` is known to hold.
    pub(super) fn satisfy(&self, guard: &str) -> bool {
        let mut named = String::new();
        guard
            .split(',')
            .all(|condition| self.holds(condition, &mut named).unwrap_or(false))
    }

    /// A condition without a subject is about the one before it. Only the parts that it states are
    /// compared.
    fn holds(&self, condition: &str, named: &mut String) -> Option<bool> {
        let (name, rest) = condition.split_at(condition.find(['<', '>', '=', '!'])?);
        let bound = rest.trim_start_matches(['<', '>', '=', '!']);
        if !name.trim().is_empty() {
            *named = subject(name.trim());
        }
        let is_numeric = bound
            .trim()
            .trim_start_matches('v')
            .split('.')
            .all(|part| matches!(part, "x" | "*") || part.parse::<u32>().is_ok());
        let (stated, (_, known)) = (
            numbers(bound, named).filter(|_| is_numeric)?,
            self.0.get(named)?,
        );
        let order = known
            .iter()
            .chain(std::iter::repeat(&0))
            .take(stated.len())
            .cmp(&stated);
        match &rest[..rest.len() - bound.len()] {
            ">=" => Some(order.is_ge()),
            ">" => Some(order.is_gt()),
            "<=" => Some(order.is_le()),
            "<" => Some(order.is_lt()),
            "==" | "=" => Some(order == Ordering::Equal),
            "!=" => Some(order.is_ne()),
            _ => None,
        }
    }
}

fn dotted(parts: &[u32]) -> String {
    parts
        .iter()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(".")
}

/// The first number in a range that is not an upper bound or an exception.
fn lower_bound(range: &str, subject: &str) -> Option<Vec<u32>> {
    let spaced = range.replace(',', " ");
    let mut is_excluded = false;
    spaced.split_whitespace().find_map(|word| {
        is_excluded |= word.starts_with(['<', '!']);
        let number = word.find(|c: char| c.is_ascii_digit())?;
        (!std::mem::take(&mut is_excluded) && !word.contains('/'))
            .then(|| numbers(&word[number..], subject))
            .flatten()
    })
}

/// `5.x` is 5, and `3.13rc1` is 3.13. Java's `1.8` is 8.
fn numbers(text: &str, subject: &str) -> Option<Vec<u32>> {
    let numeric = text
        .trim()
        .trim_start_matches('v')
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .next()?;
    let parts: Vec<u32> = numeric
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    match parts[..] {
        [] => None,
        [1, major, ..] if subject == "java" => Some(vec![major]),
        _ => Some(parts),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_compares_every_part_that_it_states() {
        let mut versions = Versions::default();
        let known = [
            ("py", "<4, >= 3.10.4"),
            ("java", "1.8.0_292"),
            ("golang", "go1.21"),
            ("spring_boot", "2.7"),
            ("ts", "^5.x || ^4.9"),
        ];
        known
            .into_iter()
            .for_each(|(name, range)| versions.set(name, range));
        let holding = [
            "python >= 3.10",
            "python == 3.10",
            "python>=3.7, <3.11",
            "java == 8",
            "java <= 1.8",
            "go >= 1.8",
            "springboot < 3",
            "typescript < 5.x",
        ];
        let failing = [
            "python > 3.10",
            "python >= 3.7, python < 3.10",
            "java >= 11",
            "go >= 21",
            "rust < 9",
            "python >= level2",
            "python",
            "python >= 3abc",
        ];
        assert_eq!(
            holding.into_iter().find(|guard| !versions.satisfy(guard)),
            None
        );
        assert_eq!(
            failing.into_iter().find(|guard| versions.satisfy(guard)),
            None
        );
    }
}
