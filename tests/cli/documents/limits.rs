//! Files that a model cannot take are refused before anything is sent.

use serde_json::json;

use super::samples::{pdf, png, png_of_size};
use super::{base64, data_url};
use crate::gateways::wire::{Turn, Wire};
use crate::gateways::{CHAT_COMPLETIONS, VALID_ANSWER};
use crate::support::{Project, TEXT_SCHEMA, assert_contains, assert_lacks};

const ANTHROPIC: Wire = Wire::whole("anthropic");

#[test]
fn a_file_over_a_providers_limit_is_refused_with_the_reason() {
    let gif = b"GIF89a\x01\0\x01\0\0\0\0;".to_vec();
    let cases = [
        (
            "anthropic",
            png(8001, 10),
            "8001x10 pixels, and the limit for a side is 8000",
        ),
        (
            "anthropic",
            png_of_size(8 << 20),
            "the limit for an image is 10 MiB",
        ),
        (
            "anthropic",
            pdf(&["a"; 601]),
            "601 pages, and the limit is 600",
        ),
        (
            "openai",
            png(6000, 6000),
            "the limit is about 30 megapixels",
        ),
        (
            "gemini",
            pdf(&["a"; 1001]),
            "1001 pages, and the limit is 1000",
        ),
        ("gemini", gif, "convert the image to PNG or JPEG"),
        (
            "openai",
            b"\x1F\x8B\x08\0".to_vec(),
            "whose type is application/gzip",
        ),
        (
            "openai_compatible",
            png(1, 1),
            "a model that has the feature `vision`",
        ),
        ("openai_compatible", pdf(&[""]), "it is a scan"),
    ];
    for (provider, bytes, reason) in cases {
        let project = Project::reading_files(Wire::whole(provider), "");

        let message = project.refusal_of(&[("mine", &bytes)]);

        assert_contains(&message, "`mine`");
        assert_contains(&message, reason);
        assert_lacks(&message, " times");
    }
}

#[test]
fn a_file_at_the_limit_is_sent() {
    let project = Project::reading_files(ANTHROPIC, "");

    project
        .run_on(&[("a.png", &png(8000, 8000)), ("b.pdf", &pdf(&["a"; 600]))])
        .exits(0);
}

#[test]
fn claude_takes_smaller_images_on_a_cloud() {
    let project = Project::reading_files(ANTHROPIC, "model: anthropic.claude-sonnet-5-5");

    let message = project.refusal_of(&[("a.png", &png_of_size(4 << 20))]);

    assert_contains(&message, "the limit for an image is 5 MiB");
}

#[test]
fn the_files_of_a_request_count_together() {
    let many_images: Vec<_> = (1..=21).map(|height| png(2001, height)).collect();
    let large_images: Vec<_> = (1..=4)
        .map(|extra| png_of_size((7 << 20) + extra * 999))
        .collect();
    let long_pdfs = vec![pdf(&["a"; 301]), pdf(&["b"; 300])];

    for (contents, reason) in [
        (many_images, "with more than 20 images"),
        (large_images, "and the limit is 32 MiB"),
        (long_pdfs, "would have 601 pages"),
    ] {
        let project = Project::reading_files(ANTHROPIC, "");
        let names: Vec<_> = (0..contents.len())
            .map(|index| format!("file{index}"))
            .collect();
        let mut files = Vec::new();
        for (name, bytes) in names.iter().zip(&contents) {
            files.push((name.as_str(), bytes.as_slice()));
        }

        assert_contains(&project.refusal_of(&files), reason);
    }
}

#[test]
fn the_model_is_told_of_a_tools_file_that_it_cannot_be_shown() {
    let project = Project::reading_files(ANTHROPIC, "");
    project.write_file_skill(TEXT_SCHEMA, "required_capabilities: [lookup]");
    let log = "line\n".repeat(20_000) + "the end";
    let result = json!([
        {"$file": data_url("image/png", &png(9000, 1)), "name": "wide.png"},
        {"$file": data_url("text/plain", log.as_bytes()), "name": "log.txt"},
    ]);
    project.write("result.json", result.to_string());
    project.edit("stipule.yaml", "[cat]", "[cat, result.json]");
    let turns = [Turn::Calls(&[r#"{"id": "a"}"#]), Turn::Says(VALID_ANSWER)];
    project.script_turns(ANTHROPIC, &turns);

    project.run_on(&[]).exits(0);

    let request = project.model.requests()[1].to_string();
    assert_contains(&request, "cannot be shown: it has 9000x1 pixels");
    assert_lacks(&request, &base64(&png(9000, 1)));
    assert_contains(&request, "the first 80000 of its text's 100007 bytes");
}

#[test]
fn a_scan_goes_to_a_fallback_that_can_read_it() {
    let project = Project::reading_files(ANTHROPIC, "");
    let plain = project.model_entry(CHAT_COMPLETIONS, "fallback: [spare]");
    let spare = project.model_entry(ANTHROPIC, "");
    project.configure_models(&format!("default: {plain}, spare: {spare}"));

    project.run_on(&[("scan.pdf", &pdf(&[""]))]).exits(0);

    assert_eq!(project.model.requests().len(), 1);
    assert_eq!(project.model.count(&base64(&pdf(&[""]))), 1);
}
