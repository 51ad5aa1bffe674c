//! The features of a model that decide which files it is sent.

/// The feature of a model that reads images.
pub const VISION_FEATURE: &str = "vision";
/// The feature of a model that reads a PDF as it is. Any other model is sent the PDF's text.
pub const PDF_FEATURE: &str = "pdf";
