//! The files of runs: taking them in, and keeping them.

pub(crate) mod stored;
