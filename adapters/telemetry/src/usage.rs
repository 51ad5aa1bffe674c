//! Records the tokens and the cost of a turn, under the names that each viewer reads.
//!
//! Only turns have these attributes, since viewers add them up over a trace. What is not known is
//! left out.

use opentelemetry::KeyValue;
use serde_json::json;
use stipule_engine::Usage;

pub(crate) fn turn_attributes(usage: &Usage) -> Vec<KeyValue> {
    if usage.input_tokens == 0 && usage.output_tokens == 0 {
        return Vec::new();
    }

    let counts = [
        ("gen_ai.usage.input_tokens", usage.input_tokens),
        ("gen_ai.usage.output_tokens", usage.output_tokens),
        (
            "gen_ai.usage.cache_read.input_tokens",
            usage.cache_read_tokens,
        ),
        (
            "gen_ai.usage.cache_write.input_tokens",
            usage.cache_write_tokens,
        ),
        (
            "gen_ai.usage.reasoning.output_tokens",
            usage.reasoning_tokens,
        ),
        // Phoenix reads cache writes under the conventions' earlier name, and reasoning only under
        // OpenInference's.
        (
            "gen_ai.usage.cache_creation.input_tokens",
            usage.cache_write_tokens,
        ),
        (
            "llm.token_count.completion_details.reasoning",
            usage.reasoning_tokens,
        ),
    ];
    let mut attributes = Vec::new();
    for (key, count) in counts {
        if count > 0 {
            attributes.push(KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX)));
        }
    }
    attributes.push(KeyValue::new(
        "langfuse.observation.usage_details",
        disjoint_counts(usage),
    ));

    if let Some(cost) = usage.cost_usd {
        attributes.push(KeyValue::new("gen_ai.usage.cost", cost));
        attributes.push(KeyValue::new("llm.cost.total", cost));
        // Langfuse takes a `gen_ai.usage.cost` of zero for none, and would then price a free model
        // itself.
        attributes.push(KeyValue::new(
            "langfuse.observation.cost_details",
            json!({"total": cost}).to_string(),
        ));
    }
    attributes
}

/// Langfuse adds up every count that it is given, so no token may be in two of them.
fn disjoint_counts(usage: &Usage) -> String {
    let cached = usage
        .cache_read_tokens
        .saturating_add(usage.cache_write_tokens);
    let mut counts = json!({
        "input": usage.input_tokens.saturating_sub(cached),
        "output": usage.output_tokens.saturating_sub(usage.reasoning_tokens),
    });

    for (key, count) in [
        ("input_cache_read", usage.cache_read_tokens),
        ("input_cache_creation", usage.cache_write_tokens),
        ("output_reasoning_tokens", usage.reasoning_tokens),
    ] {
        if count > 0 {
            counts[key] = count.into();
        }
    }
    counts.to_string()
}
