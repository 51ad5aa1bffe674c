//! Expressions and schemas mean what they say.
