//! Guessing what a mistyped name was meant to be.

const MOST_LISTED: usize = 12;

pub fn closest<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = typed.to_lowercase();
    let tolerance = typed.len().max(3) / 3;
    let scored = names
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(typed.len()) <= tolerance)
        .map(|name| {
            let distance = strsim::osa_distance(&typed, &name.as_ref().to_lowercase());
            (distance, name)
        });
    scored
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// Advice for someone who typed an unknown name: the nearest one, or else what there is.
pub fn advice<S: AsRef<str>>(typed: &str, names: impl IntoIterator<Item = S>) -> Option<String> {
    let names: Vec<S> = names.into_iter().collect();
    match (closest(typed, &names), names.len()) {
        (Some(name), _) => Some(format!("did you mean `{}`?", name.as_ref())),
        (None, 0) => None,
        (None, 1) => Some(format!("there is only {}", listed(names))),
        (None, _) => Some(format!("there are {}", listed(names))),
    }
}

/// "`a`, `b` and `c`"
pub fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names
        .by_ref()
        .take(MOST_LISTED)
        .map(|name| format!("`{}`", name.as_ref()))
        .collect();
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
