//! Parses the `usage` object, as OpenAI's two protocols and their imitators write it.

use serde_json::Value;
use stipule_engine::gateway::Tokens;

use super::fields::count;

/// Returns the token counts. `input_name` and `output_name` are the protocol's field names, such as
/// `prompt_tokens` and `completion_tokens`.
pub(super) fn tokens(usage: &Value, input_name: &str, output_name: &str) -> Option<Tokens> {
    let input = usage[input_name].as_u64()?;
    let input_details = &usage[format!("{input_name}_details")];
    let output_details = &usage[format!("{output_name}_details")];

    // xAI and Gemini leave reasoning out of the output's count, but charge for it, and have it in
    // the total.
    let stated = usage[output_name].as_u64();
    let implied = usage["total_tokens"]
        .as_u64()
        .map(|total| total.saturating_sub(input));
    let output = stated.max(implied)?;
    let counted_apart = output - stated.unwrap_or(output);

    Some(Tokens {
        input,
        output,
        // The second name is DeepSeek's.
        cache_read: count(&input_details["cached_tokens"])
            .max(count(&usage["prompt_cache_hit_tokens"])),
        cache_write: count(&input_details["cache_write_tokens"]),
        cache_write_hour: 0,
        reasoning: count(&output_details["reasoning_tokens"]).max(counted_apart),
    })
}

/// Returns what OpenRouter says that it has charged, in US dollars.
pub(super) fn charge(usage: &Value) -> Option<f64> {
    // With a key of the user's own, that is only its fee.
    if usage["is_byok"] == true {
        return None;
    }
    usage["cost"].as_f64().filter(|&cost| cost >= 0.0)
}
