//! Finding out whether a server takes the key and has the model, without spending a token.

use serde_json::{Value, json};
use stipule_contracts::suggest;
use stipule_engine::gateway::GatewayError;

use crate::Api;
use crate::endpoint::Endpoint;
use crate::protocol::{anthropic_version, items, text};
use crate::refusal::{Cause, Failure};

/// Returns what it has found, in words that follow the server's address.
pub(crate) async fn examine(endpoint: &Endpoint) -> Result<String, Failure> {
    let settings = &endpoint.settings;
    let model = settings.model.trim_start_matches("models/");

    // Vertex AI and Bedrock list no models at these addresses, but they count tokens for nothing.
    if settings.is_vertex() {
        return count_tokens(endpoint, model).await;
    }
    match endpoint.get(&["models"]).await {
        Ok(listed) => look_up(endpoint, model, &listed).await,
        Err(Failure {
            cause: Cause::NotFound,
            ..
        }) if settings.api == Api::Messages => count_tokens(endpoint, model).await,
        Err(failure) => Err(failure),
    }
}

async fn count_tokens(endpoint: &Endpoint, model: &str) -> Result<String, Failure> {
    let settings = &endpoint.settings;
    let mut question = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});

    let counted = if settings.api == Api::Gemini {
        let question = json!({"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]});
        endpoint
            .post(&["models", &format!("{model}:countTokens")], &question)
            .await?
    } else if settings.is_vertex() {
        question["anthropic_version"] = anthropic_version(settings).into();
        endpoint
            .post(&["models", "count-tokens:rawPredict"], &question)
            .await?
    } else {
        endpoint
            .post(&["messages", "count_tokens"], &question)
            .await?
    };

    if !counted["input_tokens"].is_number() && !counted["totalTokens"].is_number() {
        return Err(GatewayError::mistaken(
            "does not count tokens as its provider does; check `base_url`",
        )
        .into());
    }
    Ok(found(model))
}

/// A list may come in pages and leave aliases out, so a model that is not on it is also asked for
/// by name.
async fn look_up(endpoint: &Endpoint, model: &str, listed: &Value) -> Result<String, Failure> {
    // Azure lists the models that could be deployed, each with its lifecycle, and not the
    // deployments.
    if endpoint.settings.is_azure() || listed["data"][0]["lifecycle_status"].is_string() {
        return Ok(
            "takes the key; only a request can show that the deployment is there".to_owned(),
        );
    }
    if let [only] = items(&listed["data"])
        && only["owned_by"] == "llamacpp"
    {
        return Ok(format!(
            "answers, with `{}` whatever the name",
            text(&only["id"])
        ));
    }

    let mut names = Vec::new();
    for entry in items(&listed["data"])
        .iter()
        .chain(items(&listed["models"]))
    {
        for name in [text(&entry["id"]), text(&entry["name"])] {
            if !name.is_empty() {
                names.push(name.trim_start_matches("models/"));
            }
        }
    }
    names.dedup();
    if names
        .iter()
        .any(|name| *name == model || name.trim_end_matches(":latest") == model)
    {
        return Ok(found(model));
    }

    if let Ok(entry) = endpoint.get(&["models", model]).await
        && (entry["id"].is_string() || entry["name"].is_string())
    {
        return Ok(found(model));
    }

    let advice = suggest::advice(model, names).unwrap_or_else(|| "it lists none".to_owned());
    Err(GatewayError::mistaken(format!("does not list `{model}`; check `model`: {advice}")).into())
}

fn found(model: &str) -> String {
    format!("answers, and has `{model}`")
}
