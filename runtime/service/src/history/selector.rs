//! Naming a run as a person would.

/// Names one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunSelector {
    /// The newest run that is not a shadow.
    Last,
    /// The only run whose id starts with this text, in any letter case.
    Prefix(String),
    /// The run with this whole id, in any letter case. A server takes only this form, since `last`
    /// or the start of an id could be the run of any of its callers.
    Exact(String),
}

impl From<&str> for RunSelector {
    /// Reads `last`, or else takes the text as the start of an id.
    fn from(text: &str) -> Self {
        if text.trim().eq_ignore_ascii_case("last") {
            Self::Last
        } else {
            Self::Prefix(text.to_owned())
        }
    }
}
