//! Puts the files of a request into a form that one model can take.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;
use stipule_contracts::Schema;
use stipule_contracts::file::{FileRef, PDF, has_text, is_image, is_text};

use crate::files::FileService;
use crate::gateway::{Gateway, GatewayError, Message, Request, Role};

/// The model is shown this much of the text of a tool's file, so that one file cannot overflow its
/// context. That is about 25,000 tokens.
const MAX_TOOL_FILE_BYTES: usize = 80_000;
/// A text of this length does not occur in a prompt by chance.
const MIN_RECOGNIZED_BYTES: usize = 100;

/// Prepares requests for the model with this name.
pub(super) struct Attacher<'a> {
    pub model: &'a str,
    pub gateway: &'a dyn Gateway,
    pub files: Option<&'a dyn FileService>,
}

impl Attacher<'_> {
    /// Returns the request with the bytes of each file that the gateway can send, and with the text
    /// of each other file in its message. Returns `None` if neither the request nor its answer has
    /// files.
    pub(super) async fn prepare(&self, request: &Request) -> Result<Option<Request>, GatewayError> {
        let answers_with_files = request.schema.as_ref().is_some_and(Schema::has_files);
        if request.attachments().next().is_none() && !answers_with_files {
            return Ok(None);
        }
        let Some(files) = self.files else {
            return Err(GatewayError::mistaken("there is no store for files"));
        };

        let mut request = request.clone();
        if let Some(schema) = &mut request.schema {
            *schema = schema.for_model().clone();
        }

        let mut shown = HashSet::new();
        for message in &mut request.messages {
            for file in std::mem::take(&mut message.attachments) {
                // A tool may return a file that the model has seen, which is not paid for twice.
                if !shown.insert(file.digest.clone()) {
                    continue;
                }

                if !is_text(&file.media_type) && self.gateway.accepts(&file.media_type) {
                    let bytes = files.read(&file).await;
                    let bytes = bytes.map_err(GatewayError::unsuitable_input)?;
                    request.files.insert(file.digest.clone(), bytes);
                    message.attachments.push(file);
                    continue;
                }
                match self.text_of(&file, files).await {
                    Ok(text) => add_text(message, &file, &text),
                    // The model may only have to pass a tool's file on, so it is told and goes on.
                    Err(cause) if message.role == Role::Tool => {
                        message.note_missing_file(&file, &cause);
                    }
                    Err(cause) => return Err(GatewayError::unsuitable_input(cause)),
                }
            }
        }
        Ok(Some(request))
    }

    async fn text_of(&self, file: &FileRef, files: &dyn FileService) -> Result<Arc<str>, String> {
        let FileRef {
            name, media_type, ..
        } = file;
        let model = self.model;

        if !has_text(media_type) {
            let mut message =
                format!("the model `{model}` cannot take `{name}`, whose type is {media_type}");
            if is_image(media_type) && !self.gateway.accepts("image/png") {
                message += "; use a model that has the feature `vision`";
            } else if is_image(media_type) {
                message += "; convert the image to PNG or JPEG";
            }
            return Err(message);
        }

        match files.text(file).await {
            Err(cause) if media_type == PDF => Err(format!(
                "{cause}; the model `{model}` gets only the text of a PDF, so use a model that has \
                 the feature `pdf`"
            )),
            result => result,
        }
    }
}

fn add_text(message: &mut Message, file: &FileRef, text: &str) {
    // A prompt may have the text already, through the filter `text`. A short one may be there by
    // chance, and costs little to repeat.
    if text.len() >= MIN_RECOGNIZED_BYTES && message.content.contains(text) {
        return;
    }

    let mut shown = text;
    if message.role == Role::Tool {
        shown = &text[..text.floor_char_boundary(MAX_TOOL_FILE_BYTES)];
    }
    message.content += &format!("\n\n<file name={}>\n{shown}\n</file>", json!(file.name));
    if shown.len() < text.len() {
        message.content += &format!(
            "\nThose are the first {} of its text's {} bytes.",
            shown.len(),
            text.len()
        );
    }
}
