//! Works out who really serves a model. The `provider` of a project's model says only which wire
//! format is spoken.

use stipule_engine::trace::Endpoint;

/// The value of `provider` for Google's own protocol, as a run's events have it.
pub(crate) const GEMINI: &str = "gemini";
const OLLAMA_PORT: u16 = 11434;

/// Each domain, with its provider's name in OpenTelemetry's GenAI conventions, or else its own name
/// in lower case. The first that matches counts.
const DOMAINS: &[(&str, &str)] = &[
    ("openai.com", "openai"),
    ("anthropic.com", "anthropic"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("openai.azure.com", "azure.ai.openai"),
    ("openai.azure.us", "azure.ai.openai"),
    ("openai.azure.cn", "azure.ai.openai"),
    ("cognitiveservices.azure.com", "azure.ai.openai"),
    ("cognitive.microsoft.com", "azure.ai.openai"),
    ("ai.azure.com", "azure.ai.inference"),
    ("cerebras.ai", "cerebras"),
    ("cohere.ai", "cohere"),
    ("cohere.com", "cohere"),
    ("deepinfra.com", "deepinfra"),
    ("deepseek.com", "deepseek"),
    ("fireworks.ai", "fireworks"),
    ("groq.com", "groq"),
    ("huggingface.co", "huggingface"),
    ("mistral.ai", "mistral_ai"),
    ("moonshot.ai", "moonshot"),
    ("ollama.com", "ollama"),
    ("openrouter.ai", "openrouter"),
    ("perplexity.ai", "perplexity"),
    ("together.ai", "together"),
    ("together.xyz", "together"),
    ("x.ai", "x_ai"),
];

/// Returns the value of `gen_ai.provider.name`. At an unknown address, that is the provider which
/// the project names.
pub(crate) fn name<'a>(configured: &'a str, endpoint: Option<&Endpoint>) -> &'a str {
    match endpoint.and_then(recognize) {
        Some(name) => name,
        None if configured == GEMINI => "gcp.gemini",
        None => configured,
    }
}

/// Returns the value of OpenInference's `llm.provider`, which names some providers differently.
pub(crate) fn in_openinference(name: &str) -> &str {
    match name {
        "aws.bedrock" => "aws",
        "azure.ai.inference" | "azure.ai.openai" => "azure",
        "gcp.gemini" | "gcp.vertex_ai" => "google",
        "mistral_ai" => "mistralai",
        "x_ai" => "xai",
        same => same,
    }
}

fn recognize(endpoint: &Endpoint) -> Option<&'static str> {
    let host = endpoint.host.trim_end_matches('.');
    if let Some((_, name)) = DOMAINS.iter().find(|(domain, _)| is_within(host, domain)) {
        return Some(name);
    }

    // These two share their domains with other services, and put a region in the host's name.
    if is_within(host, "googleapis.com") && host.contains("aiplatform") {
        return Some("gcp.vertex_ai");
    }
    let is_aws = is_within(host, "amazonaws.com") || is_within(host, "api.aws");
    if is_aws && host.contains("bedrock") {
        return Some("aws.bedrock");
    }

    if endpoint.port == OLLAMA_PORT {
        return Some("ollama");
    }
    None
}

/// Returns whether a host is the domain itself, or one of its subdomains.
fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_names_the_provider() {
        for (configured, host, port, expected) in [
            ("openai_compatible", "openrouter.ai", 443, "openrouter"),
            ("openai_compatible", "api.groq.com", 443, "groq"),
            ("openai_compatible", "api.x.ai.", 443, "x_ai"),
            ("openai_compatible", "localhost", 11434, "ollama"),
            (
                "openai_compatible",
                "generativelanguage.googleapis.com",
                443,
                "gcp.gemini",
            ),
            (
                "openai_compatible",
                "bedrock-runtime.us-east-1.amazonaws.com",
                443,
                "aws.bedrock",
            ),
            (
                "anthropic",
                "bedrock-mantle.us-east-1.api.aws",
                443,
                "aws.bedrock",
            ),
            (
                "anthropic",
                "us-east5-aiplatform.googleapis.com",
                443,
                "gcp.vertex_ai",
            ),
            ("gemini", "aiplatform.googleapis.com", 443, "gcp.vertex_ai"),
            ("openai", "acme.openai.azure.com", 443, "azure.ai.openai"),
            (
                "anthropic",
                "acme.services.ai.azure.com",
                443,
                "azure.ai.inference",
            ),
            ("gemini", "gateway.example.com", 443, "gcp.gemini"),
            ("anthropic", "gateway.example.com", 443, "anthropic"),
            (
                "openai_compatible",
                "api.minimax.ai",
                443,
                "openai_compatible",
            ),
            (
                "openai_compatible",
                "groq.com.example.com",
                443,
                "openai_compatible",
            ),
            (
                "openai_compatible",
                "models.us-east-1.elb.amazonaws.com",
                443,
                "openai_compatible",
            ),
        ] {
            let endpoint = Endpoint {
                host: host.to_owned(),
                port,
            };
            assert_eq!(name(configured, Some(&endpoint)), expected, "{host}");
        }
    }
}
