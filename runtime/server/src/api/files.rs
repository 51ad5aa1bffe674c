//! Uploading a file, and downloading one of a run.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::RunId;
use stipule_workspace::Right;

use super::inbox::may_answer;
use super::openapi::Reply;
use super::request::{ApiRequest, Nothing, RawBody};
use crate::error::ApiError;

/// The characters that are escaped in the name of a download.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UploadQuery {
    /// The file's name, such as `invoice.pdf`.
    name: Option<String>,
}

pub(super) async fn upload(
    request: ApiRequest<UploadQuery, RawBody>,
) -> Result<Json<FileRef>, ApiError> {
    // The form's own lines would be stored as a part of the file.
    let content_type = request.parts.headers.get(header::CONTENT_TYPE);
    if content_type.is_some_and(|name| name.as_bytes().starts_with(b"multipart/")) {
        let message = "the body must be the file itself, and not a multipart form";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
            .with_help("with curl, use `--data-binary @FILE` and the query `?name=NAME`"));
    }

    let files = request.services().files();
    let name = request.query.name.unwrap_or_default();
    let caller = request.identity.caller();
    Ok(Json(files.upload(&name, request.body.0, &caller).await?))
}

pub(super) async fn list(request: ApiRequest<Nothing>) -> Result<Json<Vec<FileRef>>, ApiError> {
    let id = request.run_id().await?;
    Ok(Json(request.services().files().of_run(&id).await?))
}

pub(super) async fn download(request: ApiRequest<Nothing>) -> Result<Download, ApiError> {
    let id = request.run_id().await?;
    if !request.identity.has(Right::Read) && !is_shown_to_caller(&request, &id).await? {
        request.identity.require_any(&[Right::Read])?;
    }

    let files = request.services().files();
    let (file, bytes) = files.read(&id, &request.digest).await?;
    Ok(Download { file, bytes })
}

/// Without the right `read`, a caller sees the output of its own run and the questions that it may
/// answer, and so gets the files in those.
async fn is_shown_to_caller(request: &ApiRequest, id: &RunId) -> Result<bool, ApiError> {
    let run = request.services().history().run(id).await?;
    let caller = &request.identity;

    let mut shown = Vec::new();
    if run.user == caller.principal {
        shown.push(&run.output);
    }
    for wait in &run.waiting {
        if may_answer(caller, wait) {
            shown.extend(&wait.show);
            shown.extend(wait.edit.as_ref().map(|edit| &edit.value));
            shown.extend(wait.call.as_ref().map(|call| &call.args));
        }
    }

    let mut files = shown.into_iter().flat_map(FileRef::all_in);
    Ok(files.any(|file| file.digest.as_str() == request.digest))
}

/// A file as a response. A browser saves it, and never runs it as a page of this server.
pub(super) struct Download {
    file: FileRef,
    bytes: Vec<u8>,
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let name = utf8_percent_encode(&self.file.name, ESCAPED);
        let disposition = format!("attachment; filename=\"{name}\"; filename*=UTF-8''{name}");
        let policy = "sandbox; default-src 'none'".to_owned();

        // The router adds `nosniff` to every response.
        let headers = [
            (header::CONTENT_TYPE, self.file.media_type),
            (header::CONTENT_DISPOSITION, disposition),
            (header::CONTENT_SECURITY_POLICY, policy),
        ];
        (headers, self.bytes).into_response()
    }
}

impl Reply for Download {
    fn describe(_schemas: &mut SchemaGenerator) -> Value {
        let description = "The file's bytes, as an attachment.";
        json!({"200": {"description": description, "content": {"*/*": {}}}})
    }
}
