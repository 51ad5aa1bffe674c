//! Guesses what a mistyped name was meant to be.

const MAX_LISTED: usize = 12;

/// Returns the first of the names that are nearest to `typed`, ignoring case. A name may differ by
/// one edit for every three bytes, and always by one.
pub fn closest<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = typed.to_lowercase();
    let tolerance = typed.len().max(3) / 3;

    let mut best = None;
    let mut best_distance = tolerance + 1;
    for name in names {
        if name.as_ref().len().abs_diff(typed.len()) > tolerance {
            continue;
        }
        let distance = strsim::osa_distance(&typed, &name.as_ref().to_lowercase());
        if distance < best_distance {
            best = Some(name);
            best_distance = distance;
        }
    }
    best
}

/// Returns advice for someone who typed an unknown name: the nearest name, or else a list of them.
pub fn advice<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> Option<String> {
    let names: Vec<S> = names.into_iter().collect();
    if let Some(name) = closest(typed, &names) {
        return Some(format!("did you mean `{}`?", name.as_ref()));
    }

    match names.len() {
        0 => None,
        1 => Some(format!("there is only {}", listed(names))),
        _ => Some(format!("there are {}", listed(names))),
    }
}

/// Returns whether a help text starts with a guess at what was meant, such as [`advice`] makes.
pub(crate) fn is_guess(help: &str) -> bool {
    help.starts_with("did you mean")
}

/// Joins names for a message, as in "`a`, `b` and `c`". A long list ends in "and 3 more".
pub fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let mut shown = Vec::new();
    for name in names.by_ref().take(MAX_LISTED) {
        shown.push(format!("`{}`", name.as_ref()));
    }

    let last = match names.count() {
        0 => shown.pop().unwrap_or_default(),
        more => format!("{more} more"),
    };
    if shown.is_empty() {
        last
    } else {
        format!("{} and {last}", shown.join(", "))
    }
}
