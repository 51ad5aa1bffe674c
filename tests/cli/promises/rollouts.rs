//! A version that has been rolled back stays rolled back.
