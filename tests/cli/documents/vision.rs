//! A real vision model reads a number from an image.
//!
//! The model is too heavy for CI, so this test is compiled only with the feature `vision-test`.
//! Start a server that speaks Chat Completions, and then run:
//!
//! ```sh
//! VISION_URL=http://127.0.0.1:8080/v1 VISION_MODEL=NAME \
//!     cargo test --features vision-test --test cli -- --ignored vision::
//! ```
#![cfg(feature = "vision-test")]

use std::env;

use crate::gateways::CHAT_COMPLETIONS;
use crate::support::{Project, run_to_end};

const DRAW: &str = "
from PIL import Image, ImageDraw, ImageFont
image = Image.new('RGB', (512, 300), 'white')
ImageDraw.Draw(image).text((40, 110), 'Invoice 58213', 'black', ImageFont.load_default(60))
image.save('drawn.png')
";

#[test]
#[ignore = "needs a vision model at VISION_URL, and Python with the pillow package"]
fn a_real_model_reads_a_number_from_an_image() {
    let url = env::var("VISION_URL").unwrap();
    let model = env::var("VISION_MODEL").unwrap();
    let project = Project::reading_files(CHAT_COMPLETIONS, "");
    project.configure_models(&format!(
        "default: {{provider: openai_compatible, base_url: '{url}', model: '{model}', \
         temperature: 0, max_tokens: 40, features: [structured_output, vision]}}"
    ));
    let schema = "{type: object, required: [invoice_number], \
                  properties: {invoice_number: {type: integer}}}";
    project.write_file_skill(schema, "prompt: prompt.md");
    project.write("skills/echo/prompt.md", "What is the invoice number?");
    project.write("skills/echo/instructions.md", "Read the image.");
    run_to_end(project.program("python3").args(["-c", DRAW]), "").exits(0);
    let image = std::fs::read(project.root().join("drawn.png")).unwrap();

    let run = project.run_on(&[("invoice.png", &image)]).exits(0).json();

    assert_eq!(run["output"]["invoice_number"], 58213);
}
