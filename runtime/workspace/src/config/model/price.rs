//! Reads a model's `price`.

use stipule_engine::{Price, Rates};
use stipule_source::yaml::{Fields, Node};

/// Anthropic and OpenAI charge this multiple of the input price for writing to a prompt cache.
const CACHE_WRITE_MARKUP: f64 = 1.25;

/// Reads the `price` key of a model.
pub(super) fn read(model: &mut Fields<'_>) -> Option<Price> {
    let node = model.get("price")?;
    Fields::read(node, "a price", model.report(), read_price)
}

fn read_price(fields: &mut Fields<'_>) -> Option<Price> {
    let long_prompt = fields
        .get("long_prompt")
        .and_then(|node| Fields::read(node, "`long_prompt`", fields.report(), read_long_prompt));
    let standard = read_rates(fields)?;
    Some(Price {
        standard,
        long_prompt,
    })
}

/// Reads a prompt length in tokens, and the rates that apply above it.
fn read_long_prompt(fields: &mut Fields<'_>) -> Option<(u64, Rates)> {
    let threshold = fields.required("above", Node::positive);
    let rates = read_rates(fields);
    Some((u64::from(threshold?), rates?))
}

fn read_rates(fields: &mut Fields<'_>) -> Option<Rates> {
    let input = fields.required("input", Node::amount);
    let output = fields.required("output", Node::amount);
    let cache_read = fields.optional("cache_read", Node::amount);
    let cache_write = fields.optional("cache_write", Node::amount);

    let input = input?;
    Some(Rates {
        input,
        output: output?,
        cache_read: cache_read.unwrap_or(input),
        cache_write: cache_write.unwrap_or(input * CACHE_WRITE_MARKUP),
    })
}
