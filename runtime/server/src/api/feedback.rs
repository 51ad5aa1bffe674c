//! Taking scores and corrections for decisions.

use std::slice;

use axum::Json;
use stipule_service::{RunSelector, Score, StoredScores};

use super::request::{ApiRequest, Nothing};
use crate::error::ApiError;

pub(super) async fn add(
    request: ApiRequest<Nothing, Score>,
) -> Result<Json<StoredScores>, ApiError> {
    // The service would also take `last` or the start of an id, which could be anybody's run.
    let services = request.services();
    let run = RunSelector::Exact(request.body.run.clone());
    services.history().find(&run).await?;

    let scores = slice::from_ref(&request.body);
    let caller = request.identity.caller();
    Ok(Json(services.scores().add(scores, &caller).await?))
}
