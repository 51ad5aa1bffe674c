//! Finds out whether a server takes the key and has the model, without spending a token.

use serde_json::{Value, json};
use stipule_engine::gateway::GatewayError;
use stipule_source::suggest;

use crate::endpoint::Endpoint;
use crate::failure::{Cause, RequestFailure};
use crate::protocol::anthropic_version;
use crate::protocol::fields::{items, text};
use crate::settings::Api;

/// Returns the finding, in words that follow the server's address.
pub(crate) async fn probe(endpoint: &Endpoint) -> Result<String, RequestFailure> {
    let settings = &endpoint.settings;
    let model = settings.model.trim_start_matches("models/");

    // Vertex AI and Bedrock list no models at these addresses, but they count tokens for free.
    if settings.is_vertex() {
        return count_tokens(endpoint, model).await;
    }
    match endpoint.get(&["models"]).await {
        Ok(listing) => find_model(endpoint, model, &listing).await,
        Err(failure)
            if matches!(failure.cause, Cause::NotFound) && settings.api == Api::Messages =>
        {
            count_tokens(endpoint, model).await
        }
        Err(failure) => Err(failure),
    }
}

async fn count_tokens(endpoint: &Endpoint, model: &str) -> Result<String, RequestFailure> {
    let settings = &endpoint.settings;

    let response = if settings.api == Api::Gemini {
        let body = json!({"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]});
        let operation = format!("{model}:countTokens");
        endpoint.post(&["models", &operation], &body).await?
    } else {
        let mut body = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});
        let mut path = ["messages", "count_tokens"];
        if settings.is_vertex() {
            body["anthropic_version"] = anthropic_version(settings).into();
            path = ["models", "count-tokens:rawPredict"];
        }
        endpoint.post(&path, &body).await?
    };

    if !response["input_tokens"].is_number() && !response["totalTokens"].is_number() {
        let error = GatewayError::mistaken("returned no token count");
        return Err(error.with_advice("check `base_url`").into());
    }
    Ok(has_model(model))
}

/// Looks for the model in the server's listing. A listing may come in pages and leave aliases out,
/// so a model that is not in it is also asked for by name.
async fn find_model(
    endpoint: &Endpoint,
    model: &str,
    listing: &Value,
) -> Result<String, RequestFailure> {
    // Azure lists the models that could be deployed, each with its lifecycle, and not the
    // deployments.
    if endpoint.settings.is_azure() || listing["data"][0]["lifecycle_status"].is_string() {
        let finding =
            "accepts the API key; run `stipule doctor --live` to check that the deployment exists";
        return Ok(finding.to_owned());
    }
    if let [only] = items(&listing["data"])
        && only["owned_by"] == "llamacpp"
    {
        let loaded = text(&only["id"]);
        return Ok(format!(
            "is reachable, and serves `{loaded}` for any model name"
        ));
    }

    let names = listed_names(listing);
    if names
        .iter()
        .any(|name| *name == model || name.trim_end_matches(":latest") == model)
    {
        return Ok(has_model(model));
    }
    if let Ok(entry) = endpoint.get(&["models", model]).await
        && (entry["id"].is_string() || entry["name"].is_string())
    {
        return Ok(has_model(model));
    }

    let advice = suggest::advice(model, names).unwrap_or_else(|| "it lists no models".to_owned());
    let error = GatewayError::mistaken(format!("does not list `{model}`"));
    Err(error.with_advice(format!("check `model`: {advice}")).into())
}

fn listed_names(listing: &Value) -> Vec<&str> {
    let entries = items(&listing["data"])
        .iter()
        .chain(items(&listing["models"]));

    let mut names = Vec::new();
    for entry in entries {
        for name in [text(&entry["id"]), text(&entry["name"])] {
            if !name.is_empty() {
                names.push(name.trim_start_matches("models/"));
            }
        }
    }
    names.dedup();
    names
}

fn has_model(model: &str) -> String {
    format!("is reachable, and has `{model}`")
}
