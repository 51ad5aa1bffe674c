//! What a fork's log holds of the loops of its parent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::Digest;

use crate::serialization::is_default;
use crate::{FailureKind, Path};

/// How many items a loop has, and which of them have failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoopSummary {
    /// The length of the loop's list.
    pub total: usize,
    /// The failed items, in order.
    pub errors: Vec<ItemError>,
}

/// Why one item of a loop failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ItemError {
    /// The position of the item in the loop's list, from 0.
    pub index: usize,
    /// The kind of failure, for programs to match on.
    pub kind: FailureKind,
    /// What went wrong, for people to read.
    pub message: String,
}

/// What a fork knows of a kept loop or item, beside its result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptDetails {
    /// The loop's failed items.
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: Option<LoopSummary>,
    /// The loop's list, if a repair of the fork may need it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<Vec<Value>>,
    /// The digest of the input of each item, if a repair of the fork may need it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Vec<(Path, Digest)>,
}

/// The items that succeeded in a loop which a fork runs again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CarriedLoop {
    /// The loop's list, if nothing before the loop runs again. Items then keep their positions.
    /// Otherwise the list is evaluated again, and items are recognized by their values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: Option<Vec<Value>>,
    /// The items that need not run again.
    pub items: Vec<CarriedItem>,
}

/// An item that succeeded in the parent of a fork.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CarriedItem {
    /// The item's position in the parent's list.
    pub index: usize,
    /// The digest of the item's value.
    pub value: Digest,
    /// The digest of the item's input, if its result stands only while that is the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: Option<Digest>,
    /// The item's output.
    pub output: Value,
    /// An approval inside the item's child workflow that was not given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused_inside: Option<Path>,
}
