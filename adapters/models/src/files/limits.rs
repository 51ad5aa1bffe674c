//! Refuses files that are over a provider's limits, before anything is sent.
//!
//! Where a provider's limit depends on the model, or its documents disagree, the higher one is used
//! here. The provider then has the last word, and nothing that it would take is refused.

use std::borrow::Cow;
use std::sync::Arc;

use stipule_contracts::file::{FileRef, PDF};
use stipule_documents::{ImageSize, image_size, page_count};
use stipule_engine::gateway::{GatewayError, Request, Role};

use super::body::base64_size;
use crate::settings::{Api, RemoteSettings};

const MIB: u64 = 1 << 20;
const UNLIMITED: u64 = u64::MAX;
/// The side of the squares in which OpenAI measures an image.
const PATCH_PIXELS: u64 = 32;
/// Anthropic takes only smaller images in a request that has more than this many.
const MANY_IMAGES: u64 = 20;

/// What a provider takes in one request.
#[derive(Clone, Copy)]
struct Limits {
    request_bytes: u64,
    images: u64,
    image_base64_bytes: u64,
    image_side: u64,
    side_of_many_images: u64,
    image_patches: u64,
    pdf_bytes: u64,
    total_pdf_bytes: u64,
    pdf_pages: u64,
    total_pdf_pages: u64,
}

impl Limits {
    const NONE: Self = Self {
        request_bytes: UNLIMITED,
        images: UNLIMITED,
        image_base64_bytes: UNLIMITED,
        image_side: UNLIMITED,
        side_of_many_images: UNLIMITED,
        image_patches: UNLIMITED,
        pdf_bytes: UNLIMITED,
        total_pdf_bytes: UNLIMITED,
        pdf_pages: UNLIMITED,
        total_pdf_pages: UNLIMITED,
    };

    fn of(settings: &RemoteSettings) -> Self {
        match settings.api {
            Api::Messages => {
                let is_on_cloud = settings.is_vertex() || settings.is_bedrock();
                Self {
                    request_bytes: 32 * MIB,
                    images: 600,
                    image_base64_bytes: if is_on_cloud { 5 * MIB } else { 10 * MIB },
                    image_side: 8000,
                    side_of_many_images: 2000,
                    pdf_pages: 600,
                    total_pdf_pages: 600,
                    ..Self::NONE
                }
            }
            Api::Gemini => Self {
                request_bytes: 100 * MIB,
                images: 3600,
                pdf_bytes: 50 * MIB,
                pdf_pages: if settings.is_vertex() { 3000 } else { 1000 },
                ..Self::NONE
            },
            _ if settings.is_openai() => Self {
                request_bytes: 512 * MIB,
                images: 1500,
                image_patches: 30_000,
                pdf_bytes: 50 * MIB,
                total_pdf_bytes: 50 * MIB,
                ..Self::NONE
            },
            _ => Self::NONE,
        }
    }
}

/// The files of a request that have been accepted so far.
struct Tally {
    limits: Limits,
    images: u64,
    longest_side: u64,
    pdf_bytes: u64,
    pdf_pages: u64,
}

impl Tally {
    /// Adds a file, or returns a clause that says why the provider would refuse it.
    async fn add(&mut self, file: &FileRef, bytes: &Arc<Vec<u8>>) -> Result<(), String> {
        // The request has more than its files, so its exact size is checked later.
        check_base64_size(file, self.limits.request_bytes, "a request")?;

        let bytes = Arc::clone(bytes);
        if file.media_type == PDF {
            self.check_pdf_size(file)?;
            let pages = blocking(move || page_count(&bytes)).await?;
            return self.add_pdf(file, pages);
        }

        check_base64_size(file, self.limits.image_base64_bytes, "an image")?;
        let media_type = file.media_type.clone();
        let size = blocking(move || image_size(&bytes, &media_type)).await?;
        self.add_image(size)
    }

    fn check_pdf_size(&self, file: &FileRef) -> Result<(), String> {
        let limits = &self.limits;
        if file.bytes > limits.pdf_bytes {
            return Err(format!(
                "it has {}, and the limit for a PDF is {} MiB",
                mebibytes(file.bytes),
                limits.pdf_bytes / MIB
            ));
        }
        if self.pdf_bytes + file.bytes > limits.total_pdf_bytes {
            return Err(format!(
                "the request's PDFs would have {}, and the limit is {} MiB",
                mebibytes(self.pdf_bytes + file.bytes),
                limits.total_pdf_bytes / MIB
            ));
        }
        Ok(())
    }

    fn add_pdf(&mut self, file: &FileRef, pages: u64) -> Result<(), String> {
        let limits = &self.limits;
        if pages > limits.pdf_pages {
            let limit = limits.pdf_pages;
            return Err(format!("it has {pages} pages, and the limit is {limit}"));
        }
        let total = self.pdf_pages + pages;
        if total > limits.total_pdf_pages {
            return Err(format!(
                "the request's PDFs would have {total} pages, and the limit is {}",
                limits.total_pdf_pages
            ));
        }

        self.pdf_pages = total;
        self.pdf_bytes += file.bytes;
        Ok(())
    }

    fn add_image(&mut self, size: Option<ImageSize>) -> Result<(), String> {
        let limits = &self.limits;
        if self.images == limits.images {
            return Err(format!(
                "the limit is {} images in a request",
                limits.images
            ));
        }

        let mut longest_side = self.longest_side;
        if let Some(ImageSize { width, height }) = size {
            if width.max(height) > limits.image_side {
                return Err(format!(
                    "it has {width}x{height} pixels, and the limit for a side is {}",
                    limits.image_side
                ));
            }
            if width.div_ceil(PATCH_PIXELS) * height.div_ceil(PATCH_PIXELS) > limits.image_patches {
                return Err(format!(
                    "it has {width}x{height} pixels, and the limit is about {} megapixels",
                    limits.image_patches * PATCH_PIXELS * PATCH_PIXELS / 1_000_000
                ));
            }
            longest_side = longest_side.max(width).max(height);
        }
        if self.images >= MANY_IMAGES && longest_side > limits.side_of_many_images {
            return Err(format!(
                "with more than {MANY_IMAGES} images in a request, the limit for a side is {} \
                 pixels, and one image has {longest_side}",
                limits.side_of_many_images
            ));
        }

        self.images += 1;
        self.longest_side = longest_side;
        Ok(())
    }
}

/// Returns the request if the provider takes its files. The error is the rest of a sentence that
/// starts with the server's address.
///
/// A tool's file that the provider would refuse is left out, and the model is told why. It may only
/// have to pass that file on.
pub(crate) async fn within_limits<'r>(
    request: &'r Request,
    settings: &RemoteSettings,
) -> Result<Cow<'r, Request>, GatewayError> {
    let mut accepted = Cow::Borrowed(request);
    let mut tally = Tally {
        limits: Limits::of(settings),
        images: 0,
        longest_side: 0,
        pdf_bytes: 0,
        pdf_pages: 0,
    };

    for (index, message) in request.messages.iter().enumerate() {
        for file in &message.attachments {
            let added = match request.files.get(&file.digest) {
                Some(bytes) => tally.add(file, bytes).await,
                None => Err("the request lacks its bytes".to_owned()),
            };
            let Err(cause) = added else {
                continue;
            };

            if message.role != Role::Tool {
                let message = format!("cannot be sent `{}`: {cause}", file.name);
                return Err(GatewayError::unsuitable_input(message));
            }
            let message = &mut accepted.to_mut().messages[index];
            message.attachments.retain(|other| other != file);
            message.note_missing_file(file, &cause);
        }
    }
    Ok(accepted)
}

/// Fails if a request with files has more bytes than the provider takes.
pub(crate) fn check_request_size(
    bytes: u64,
    settings: &RemoteSettings,
) -> Result<(), GatewayError> {
    let limit = Limits::of(settings).request_bytes;
    if bytes <= limit {
        return Ok(());
    }
    Err(GatewayError::unsuitable_input(format!(
        "cannot be sent these files: as base64 they make a request of {}, and the limit is {} MiB",
        mebibytes(bytes),
        limit / MIB
    )))
}

fn check_base64_size(file: &FileRef, limit: u64, subject: &str) -> Result<(), String> {
    let size = base64_size(file.bytes);
    if size <= limit {
        return Ok(());
    }
    Err(format!(
        "it has {} as base64, and the limit for {subject} is {} MiB",
        mebibytes(size),
        limit / MIB
    ))
}

/// It rounds up, so that a size over a limit never reads as that limit.
fn mebibytes(bytes: u64) -> String {
    let tenths = (bytes * 10).div_ceil(MIB);
    format!("{}.{} MiB", tenths / 10, tenths % 10)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    let finished = tokio::task::spawn_blocking(work).await;
    finished.map_err(|error| error.to_string())?
}
