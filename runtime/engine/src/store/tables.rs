//! The tables that both SQL stores have, so that one store can be copied into the other.

/// The tables whose rows `stipule store copy` counts for the user.
pub const MAIN_TABLES: [&str; 9] = [
    "runs", "entries", "inbox", "contents", "releases", "rollouts", "samples", "feedback",
    "answers",
];

/// The other tables that a copy carries.
const OTHER_TABLES: &[&str] = &[
    "pin_sets",
    "pins",
    "blobs",
    "blob_holds",
    "run_blobs",
    "events",
    "listeners",
    "taken_events",
    "turns",
    "firings",
    "firing_blobs",
    "schedules",
    "notices",
    "follow_ups",
    "decision_series",
    "decisions",
];

/// Returns the name of every table that both stores have, with the same columns.
pub fn all_tables() -> impl Iterator<Item = &'static str> {
    MAIN_TABLES.into_iter().chain(OTHER_TABLES.iter().copied())
}

/// Some rows of a table, on their way from one store to another.
pub struct Rows {
    /// The table's name.
    pub table: &'static str,
    /// A list of objects whose keys are the columns' names. Bytes are written as `\x` followed by
    /// hexadecimal digits.
    pub json: String,
}
