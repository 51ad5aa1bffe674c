//! Puts the files of a request into a form that one model can take.

use stipule_contracts::file::{FileRef, PDF, has_text, is_image, is_text};

use crate::FailureKind;
use crate::files::FileService;
use crate::gateway::{ErrorClass, Gateway, GatewayError, Message, Request, Role};

/// Prepares requests for the model with this name.
pub(super) struct Attacher<'a> {
    pub model: &'a str,
    pub gateway: &'a dyn Gateway,
    pub files: Option<&'a dyn FileService>,
}

impl Attacher<'_> {
    /// Returns the request with the bytes of each file that the gateway can send, and with the text
    /// of each other file in its message. Returns `None` if the request has no files.
    pub(super) async fn prepare(&self, request: &Request) -> Result<Option<Request>, GatewayError> {
        if request
            .messages
            .iter()
            .all(|message| message.attachments.is_empty())
        {
            return Ok(None);
        }
        let Some(files) = self.files else {
            return Err(refusal("there is no store for files".to_owned()));
        };

        let mut request = request.clone();
        for message in &mut request.messages {
            for file in std::mem::take(&mut message.attachments) {
                if !is_text(&file.media_type) && self.gateway.accepts(&file.media_type) {
                    let bytes = files.read(&file).await.map_err(refusal)?;
                    request.files.insert(file.digest.clone(), bytes);
                    message.attachments.push(file);
                } else {
                    self.add_as_text(message, &file, files).await?;
                }
            }
        }
        Ok(Some(request))
    }

    async fn add_as_text(
        &self,
        message: &mut Message,
        file: &FileRef,
        files: &dyn FileService,
    ) -> Result<(), GatewayError> {
        let name = serde_json::json!(file.name);
        match self.text_of(file, files).await {
            Ok(text) => message.content += &format!("\n\n<file name={name}>\n{text}\n</file>"),
            // The model may only have to pass a tool's file on, so it is told and goes on.
            Err(cause) if message.role == Role::Tool => {
                message.content += &format!("\n\nThe file {name} cannot be shown: {cause}");
            }
            Err(cause) => return Err(refusal(cause)),
        }
        Ok(())
    }

    async fn text_of(&self, file: &FileRef, files: &dyn FileService) -> Result<String, String> {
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
            Ok(text) => Ok(text.to_string()),
            Err(cause) if media_type == PDF => Err(format!(
                "{cause}; the model `{model}` gets only the text of a PDF, so use a model that has \
                 the feature `pdf`"
            )),
            Err(cause) => Err(cause),
        }
    }
}

fn refusal(message: String) -> GatewayError {
    GatewayError {
        kind: FailureKind::InvalidInput,
        message,
        advice: None,
        class: ErrorClass::Rejected,
        is_unanswered: false,
    }
}
