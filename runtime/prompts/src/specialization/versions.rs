//! Records the versions in a tech stack, and evaluates the guards that ask about them.

use std::cmp::Ordering;

use indexmap::IndexMap;

const OPERATOR_CHARS: [char; 4] = ['<', '>', '=', '!'];

/// Each canonical name is listed with the other names of the same thing.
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

/// Returns one spelling for all the names of a technology, so that `Spring Boot`, `spring_boot` and
/// `springboot` are the same.
pub(super) fn canonical_name(name: &str) -> String {
    let normalized = name.to_lowercase().replace(['-', '_', '.', ' '], "");
    for (canonical, aliases) in ALIASES {
        if aliases.contains(&normalized.as_str()) {
            return (*canonical).to_owned();
        }
    }
    normalized
}

/// What a guard says about a stack. Of several conditions, the last of these variants decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// The guard is known to hold.
    Holds,
    /// A version is not known, or the guard is malformed.
    Unknown,
    /// The guard is for earlier versions.
    TooNew,
    /// The guard is for later versions.
    TooOld,
}

/// The known versions of a stack's languages, frameworks and tools.
#[derive(Clone, Debug, Default)]
pub(super) struct StackVersions {
    by_canonical_name: IndexMap<String, KnownVersion>,
}

#[derive(Clone, Debug)]
struct KnownVersion {
    /// The name that the project gives the technology.
    name: String,
    numbers: Vec<u32>,
}

impl KnownVersion {
    fn dotted(&self) -> String {
        let numbers: Vec<_> = self.numbers.iter().map(u32::to_string).collect();
        numbers.join(".")
    }

    /// Compares only as many numbers as `bound` has, so that 3.10.4 equals 3.10.
    fn compare_to(&self, bound: &[u32]) -> Ordering {
        let mut numbers = self.numbers.clone();
        numbers.resize(bound.len(), 0);
        numbers.as_slice().cmp(bound)
    }
}

impl StackVersions {
    /// Records a version. A range counts as its lower bound, and text without a number is ignored.
    pub(super) fn set(&mut self, name: &str, range: &str) {
        let technology = canonical_name(name);
        let lowest = range
            .split("||")
            .filter_map(|alternative| lower_bound(alternative, &technology))
            .min();

        if let Some(numbers) = lowest {
            let name = name.to_lowercase().replace('_', "-");
            let version = KnownVersion { name, numbers };
            self.by_canonical_name.insert(technology, version);
        }
    }

    /// Returns the version of a technology, under any of its names.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        let version = self.by_canonical_name.get(&canonical_name(name))?;
        Some(version.dotted())
    }

    /// Returns every version, under the name that the project gives its technology.
    pub(super) fn by_name(&self) -> IndexMap<String, String> {
        self.by_canonical_name
            .values()
            .map(|version| (version.name.clone(), version.dotted()))
            .collect()
    }

    /// Records a version over any that is known, unless the known one only says more: `3` does not
    /// replace 3.12.
    pub(super) fn override_with(&mut self, name: &str, range: &str) {
        let mut stated = Self::default();
        stated.set(name, range);

        for (technology, version) in stated.by_canonical_name {
            let known = self.by_canonical_name.get(&technology);
            let is_refined = known.is_some_and(|known| known.numbers.starts_with(&version.numbers));
            if !is_refined {
                self.by_canonical_name.insert(technology, version);
            }
        }
    }

    /// Evaluates a guard such as `python >= 3.7, python < 3.10`. A condition without a name is
    /// about the same technology as the one before it.
    pub(super) fn judge(&self, guard: &str) -> Verdict {
        let mut technology = String::new();
        let mut verdict = Verdict::Holds;

        for condition in guard.split(',') {
            let Some(operator_start) = condition.find(OPERATOR_CHARS) else {
                return Verdict::Unknown;
            };
            let (name, comparison) = condition.split_at(operator_start);
            if !name.trim().is_empty() {
                technology = canonical_name(name.trim());
            }
            let part = self.judge_comparison(&technology, comparison);
            verdict = verdict.max(part.unwrap_or(Verdict::Unknown));
        }
        verdict
    }

    /// Evaluates a comparison such as `>= 3.7`, if it is well formed and the version is known.
    fn judge_comparison(&self, technology: &str, comparison: &str) -> Option<Verdict> {
        let bound = comparison.trim_start_matches(OPERATOR_CHARS);
        let operator = &comparison[..comparison.len() - bound.len()];
        if !is_version_pattern(bound) {
            return None;
        }
        let bound = parse_numbers(bound, technology)?;
        let version = self.by_canonical_name.get(technology)?;

        let mut order = version.compare_to(&bound);
        // C++98 came before the standards with lower numbers.
        if technology == "cpp" && (version.numbers == [98] || bound == [98]) {
            order = order.reverse();
        }

        let holds = match operator {
            ">=" => order.is_ge(),
            ">" => order.is_gt(),
            "<=" => order.is_le(),
            "<" => order.is_lt(),
            "==" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            _ => return None,
        };
        if holds {
            Some(Verdict::Holds)
        } else if order.is_lt() || operator == ">" {
            Some(Verdict::TooOld)
        } else {
            Some(Verdict::TooNew)
        }
    }
}

/// Returns whether a text has only numbers and wildcards between its dots, as in `v5.x`.
fn is_version_pattern(text: &str) -> bool {
    let mut parts = text.trim().trim_start_matches('v').split('.');
    parts.all(|part| matches!(part, "x" | "*") || part.parse::<u32>().is_ok())
}

/// Returns the first version in a range that is not an upper bound, an exception or part of a path.
fn lower_bound(range: &str, technology: &str) -> Option<Vec<u32>> {
    // The operator may be a word of its own, as in `< 4`, so it is remembered until its number.
    let mut is_excluded = false;

    for word in range.replace(',', " ").split_whitespace() {
        if word.starts_with(['<', '!']) {
            is_excluded = true;
        }
        let Some(start) = word.find(|character: char| character.is_ascii_digit()) else {
            continue;
        };

        if !is_excluded
            && !word.contains('/')
            && let Some(numbers) = parse_numbers(&word[start..], technology)
        {
            return Some(numbers);
        }
        is_excluded = false;
    }
    None
}

/// Parses the numbers that a version starts with: `5.x` is 5, and `3.13rc1` is 3.13. Java's `1.8`
/// is 8.
fn parse_numbers(text: &str, technology: &str) -> Option<Vec<u32>> {
    let text = text.trim().trim_start_matches('v');
    let end = text
        .find(|character: char| !character.is_ascii_digit() && character != '.')
        .unwrap_or(text.len());
    let numbers: Vec<u32> = text[..end]
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();

    match numbers[..] {
        [] => None,
        [1, major, ..] if technology == "java" => Some(vec![major]),
        _ => Some(numbers),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guard_compares_every_part_that_it_states() {
        let mut versions = StackVersions::default();
        versions.set("py", "<4, >= 3.10.4");
        versions.set("java", "1.8.0_292");
        versions.set("golang", "go1.21");
        versions.set("spring_boot", "2.7");
        versions.set("c++", "98");
        versions.set("ts", "^5.x || ^4.9");

        for guard in [
            "python >= 3.10",
            "python == 3.10",
            "python>=3.7, <3.11",
            "java == 8",
            "java <= 1.8",
            "go >= 1.8",
            "springboot < 3",
            "typescript < 5.x",
        ] {
            assert_eq!(versions.judge(guard), Verdict::Holds, "{guard}");
        }

        for guard in [
            "python > 3.10",
            "python >= 3.7, python < 3.10",
            "java >= 11",
            "go >= 21",
            "cpp >= 17",
            "rust < 9",
            "python >= level2",
            "python",
            "python >= 3abc",
        ] {
            assert_ne!(versions.judge(guard), Verdict::Holds, "{guard}");
        }
    }
}
