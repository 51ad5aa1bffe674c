//! Listing, showing, comparing and publishing skills.

pub(crate) mod lookup;
pub(crate) mod publish;
