//! Tests list prices against figures from the bundled table.

use std::time::{Duration, UNIX_EPOCH};

use super::*;

const ANTHROPIC: &str = "https://api.anthropic.com/v1";
const LOCAL: &str = "http://localhost:11434/v1";
/// 2026-12-01, at midnight UTC.
const MIDNIGHT: Duration = Duration::from_secs(1_796_083_200);
const UNCACHED: Tokens = Tokens {
    input: 1000,
    output: 100,
    cache_read: 0,
    cache_write: 0,
    cache_write_hour: 0,
    reasoning: 0,
};

fn list_price(api: Api, address: &str, model: &str) -> Option<ListPrice> {
    let settings = RemoteSettings::defaults(api, address.parse().unwrap(), model.to_owned(), None);
    ListPrice::for_model(&settings)
}

/// Returns the cost at an hour of the day, in millionths of a dollar.
fn cost_at(price: &ListPrice, tokens: Tokens, reported: Option<&str>, hour: u64) -> Option<u64> {
    let time = UNIX_EPOCH + MIDNIGHT + Duration::from_secs(hour * 3600);
    price
        .cost(tokens, reported, time)
        .map(|usd| (usd * 1e6).round() as u64)
}

/// Returns the cost at noon, in millionths of a dollar.
fn cost(api: Api, address: &str, model: &str, tokens: Tokens) -> Option<u64> {
    cost_at(&list_price(api, address, model)?, tokens, None, 12)
}

#[test]
fn the_seller_is_known_by_the_address_or_else_by_the_makers_protocol() {
    let bedrock = "https://bedrock-mantle.us-east-1.api.aws/anthropic/v1";
    let vertex = "https://aiplatform.googleapis.com/v1/projects/p/locations/global";
    for (api, address, model, expected) in [
        (Api::Messages, ANTHROPIC, "claude-sonnet-5-5", Some(3000)),
        (
            Api::Messages,
            "https://gateway.example.com/v1",
            "claude-sonnet-5-5",
            Some(3000),
        ),
        (Api::Messages, vertex, "claude-sonnet-5-5", Some(3000)),
        (
            Api::Messages,
            bedrock,
            "anthropic.claude-sonnet-5-5",
            Some(3300),
        ),
        (Api::Gemini, vertex, "models/gemini-2.5-pro", Some(2250)),
        (
            Api::ChatCompletions,
            "https://api.openai.com/v1",
            "gpt-4o",
            Some(3500),
        ),
        (
            Api::Responses,
            "https://ours.openai.azure.com/openai/v1",
            "gpt-4o",
            Some(3500),
        ),
        (Api::Messages, ANTHROPIC, "claude-unheard-of", None),
        (Api::Messages, ANTHROPIC, "claude-opus-5-9", None),
        (
            Api::Responses,
            "https://api.openai.com/v1",
            "gpt-6.9-sol",
            None,
        ),
        (Api::ChatCompletions, LOCAL, "gpt-4o", None),
        (
            Api::ChatCompletions,
            "https://vllm.example.com/v1",
            "deepseek-chat",
            None,
        ),
        (Api::Responses, LOCAL, "gpt-oss-20b", None),
    ] {
        assert_eq!(
            cost(api, address, model, UNCACHED),
            expected,
            "{model} at {address}"
        );
    }
}

#[test]
fn caches_and_long_prompts_have_their_own_rates() {
    let cached = Tokens {
        cache_read: 500,
        cache_write: 300,
        cache_write_hour: 100,
        reasoning: 50,
        ..UNCACHED
    };
    let expected = 200 * 2 + 500 / 10 + 200 * 5 / 2 + 100 * 4 + 100 * 10;
    assert_eq!(
        cost(Api::Messages, ANTHROPIC, "claude-sonnet-5-5", cached),
        Some(expected)
    );

    let cost_for_input = |input| {
        cost(
            Api::Messages,
            ANTHROPIC,
            "claude-haiku-5-5",
            Tokens { input, ..UNCACHED },
        )
    };
    assert_eq!(cost_for_input(100_000), Some(10_050));
    assert_eq!(cost_for_input(100_002), Some(50_251));
}

#[test]
fn the_price_can_depend_on_the_time_of_day() {
    let price = list_price(
        Api::ChatCompletions,
        "https://api.deepseek.com",
        "deepseek-flash",
    )
    .unwrap();
    assert_eq!(cost_at(&price, UNCACHED, None, 2), Some(420));
    assert_eq!(cost_at(&price, UNCACHED, None, 12), Some(210));
}

#[test]
fn a_deployment_is_priced_as_the_model_that_answers() {
    for deployment in ["production", "gpt-4o-mini"] {
        let price = list_price(
            Api::Responses,
            "https://ours.openai.azure.com/openai/v1",
            deployment,
        )
        .unwrap();
        assert_eq!(
            cost_at(&price, UNCACHED, Some("gpt-4o-2024-11-20"), 12),
            Some(3500)
        );
    }
}

#[test]
fn a_service_tier_changes_the_rate() {
    let mut settings = RemoteSettings::defaults(
        Api::Responses,
        "https://api.openai.com/v1".parse().unwrap(),
        "o3".into(),
        None,
    );
    let standard = cost_at(
        &ListPrice::for_model(&settings).unwrap(),
        UNCACHED,
        None,
        12,
    )
    .unwrap();

    settings.extra_body = Some(serde_json::json!({"service_tier": "flex"}));
    assert_eq!(
        cost_at(
            &ListPrice::for_model(&settings).unwrap(),
            UNCACHED,
            None,
            12
        ),
        Some(standard / 2)
    );
}
