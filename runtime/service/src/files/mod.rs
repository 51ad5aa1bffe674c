//! The files of runs: taking them in, keeping them, and giving them out.
//!
//! A run can open each file that it holds, so only a [`CheckedInput`] gives it any. There, every
//! `$file` has been replaced with a file whose bytes the caller has supplied.

pub(crate) mod fields;
pub(crate) mod intake;
pub(crate) mod reading;
pub(crate) mod saving;
pub(crate) mod service;
pub(crate) mod stored;

pub(crate) use self::intake::CheckedInput;
