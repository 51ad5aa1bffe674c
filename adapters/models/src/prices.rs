//! Looks up the list prices of well-known models, in the table of the `genai-prices` crate.
//!
//! Decoding that table takes tens of milliseconds, so nothing here touches it until a price is
//! asked for.

use std::time::SystemTime;

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};
use stipule_engine::gateway::Tokens;

use crate::settings::{Api, RemoteSettings};

/// Anybody can serve these, also through their maker's protocol, so the name alone does not say who
/// is paid.
const OPEN_WEIGHTS: &[&str] = &["gpt-oss", "gemma"];

/// The key to one model's prices in the table.
#[derive(Clone, Debug)]
pub struct ListPrice {
    /// The address by which the table may know the seller. It has no credentials.
    address: Option<String>,
    /// The seller to assume at any other address, such as that of a company's gateway.
    presumed_seller: Option<&'static str>,
    model: String,
    /// On Azure, `model` names a deployment, which may be called anything.
    is_deployment: bool,
    service_tier: Option<String>,
}

impl ListPrice {
    /// Returns the key for a model, or `None` if its server cannot be in the table.
    pub fn for_model(settings: &RemoteSettings) -> Option<Self> {
        let url = &settings.base_url;
        let address = if url.scheme() == "https" {
            Some(format!(
                "{}{}",
                url.origin().ascii_serialization(),
                url.path()
            ))
        } else {
            None
        };
        let presumed_seller = presumed_seller(settings);
        if address.is_none() && presumed_seller.is_none() {
            return None;
        }

        let service_tier = settings
            .extra_body
            .as_ref()
            .and_then(|extra| extra["service_tier"].as_str());
        Some(Self {
            address,
            presumed_seller,
            model: settings.model.trim_start_matches("models/").to_owned(),
            is_deployment: settings.is_azure(),
            service_tier: service_tier.map(str::to_owned),
        })
    }

    /// Returns whether the table has the model under the name that it is asked for.
    pub fn is_listed(&self) -> bool {
        self.cost(Tokens::default(), None, SystemTime::now())
            .is_some()
    }

    /// Returns the cost in US dollars of a request that was made at `time`, if the table has the
    /// model.
    ///
    /// `reported` is the model that the provider says has answered. It stands in for an alias that
    /// the table lacks.
    pub fn cost(&self, tokens: Tokens, reported: Option<&str>, time: SystemTime) -> Option<f64> {
        let table = Calculator::bundled();
        let known_seller = table.find_provider(None, self.address.as_deref()).ok()?;
        let seller = match known_seller {
            Some(seller) => seller.id(),
            None => self.presumed_seller?,
        };

        let mut names = vec![self.model.as_str()];
        if let Some(reported) = reported {
            names.push(reported);
        }
        if self.is_deployment {
            names.reverse();
        }

        let usage = usage(tokens);
        for name in names {
            if known_seller.is_none() && has_open_weights(name) {
                return None;
            }

            let mut request = PriceRequest::new(name, &usage)
                .with_provider_id(seller)
                .with_timestamp(time);
            if let Some(tier) = &self.service_tier {
                request = request.with_price_context("service_tier", tier);
            }
            if let Ok(price) = table.calculate(&request) {
                return Some(price.total_price);
            }
        }
        None
    }
}

fn has_open_weights(model: &str) -> bool {
    let model = model.to_lowercase();
    OPEN_WEIGHTS.iter().any(|family| model.contains(family))
}

/// Returns the seller to assume at an address that the table does not know.
///
/// A maker's own protocol leads to that maker. Chat Completions is what every local server speaks,
/// and says nothing.
fn presumed_seller(settings: &RemoteSettings) -> Option<&'static str> {
    let host = settings.base_url.host_str().unwrap_or_default();
    if host.starts_with("bedrock-") {
        return Some("aws");
    }
    if settings.is_vertex() {
        return Some("google");
    }

    match settings.api {
        // Only Bedrock writes a model's name in this way.
        Api::Messages if settings.model.contains("anthropic.claude-") => Some("aws"),
        Api::Messages => Some("anthropic"),
        Api::Gemini => Some("google"),
        Api::Responses | Api::ChatCompletions if settings.is_azure() => Some("azure"),
        Api::Responses => Some("openai"),
        Api::ChatCompletions => None,
    }
}

/// Converts token counts for the table. The table rejects a part that is larger than its whole, so
/// a provider's counts are made to agree.
fn usage(tokens: Tokens) -> Usage {
    let input = tokens
        .input
        .max(tokens.cache_read.saturating_add(tokens.cache_write));
    let counts = [
        (UsageKey::INPUT_TOKENS, input),
        (UsageKey::CACHE_READ_TOKENS, tokens.cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, tokens.cache_write),
        (
            UsageKey::CACHE_WRITE_1H_TOKENS,
            tokens.cache_write_hour.min(tokens.cache_write),
        ),
        (UsageKey::OUTPUT_TOKENS, tokens.output),
        (
            UsageKey::OUTPUT_REASONING_TOKENS,
            tokens.reasoning.min(tokens.output),
        ),
    ];
    counts
        .into_iter()
        .map(|(key, count)| (key, count as f64))
        .collect()
}

#[cfg(test)]
mod tests;
