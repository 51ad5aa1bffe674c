//! What people write because other tools take it.
