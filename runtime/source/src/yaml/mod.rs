//! YAML and JSON documents, as trees in which every value has a span.

mod fields;
mod lossless;
mod node;
mod parse;
mod spaces;
mod syntax_error;

pub use self::fields::Fields;
pub use self::node::{Entry, Kind, Node, Read};
pub use self::parse::parse;
