//! The providers that differ, their prices and their keys.
