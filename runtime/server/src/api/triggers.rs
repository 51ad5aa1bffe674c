//! Listing the triggers.

use axum::Json;
use schemars::JsonSchema;
use serde::Deserialize;
use stipule_service::TriggerStatus;

use super::request::ApiRequest;
use crate::error::ApiError;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    /// List the times that follow this one, such as `2027-10-29T12:00:00Z`. The default is now.
    from: Option<String>,
}

pub(super) async fn list(
    request: ApiRequest<ListQuery>,
) -> Result<Json<Vec<TriggerStatus>>, ApiError> {
    let triggers = request.services().triggers();
    Ok(Json(triggers.list(request.query.from.as_deref()).await?))
}
