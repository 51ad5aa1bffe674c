//! What `check` says about the files that a skill takes, given its model's features.

use indoc::formatdoc;

use super::samples::pdf;
use crate::gateways::CHAT_COMPLETIONS;
use crate::gateways::wire::Wire;
use crate::support::{Project, TEXT_SCHEMA};

const IMAGE: &str = "{type: file, accept: [image/*]}";

/// Returns a project whose step passes on its whole input, in which `scan` has this schema.
fn taking(provider: &'static str, model_keys: &str, schema: &str) -> Project {
    let project = Project::with_model(Wire::whole(provider), model_keys);
    let input_schema = format!("{{type: object, properties: {{scan: {schema}}}}}");
    let descriptor = formatdoc! {"
        id: echo
        version: 1.0.0
        input_schema: {input_schema}
        output_schema: {TEXT_SCHEMA}"};
    project.write("skills/echo/skill.yaml", descriptor);
    let workflow = formatdoc! {"
        input_schema: {input_schema}
        steps:
          a:
            skill: echo
            with: ${{{{ input }}}}"};
    project.write_workflow("flow", &workflow);
    project
}

#[test]
fn an_input_that_can_only_be_an_image_needs_vision() {
    let list = format!("{{type: array, items: {IMAGE}}}");
    let nullable = format!("{{anyOf: [{IMAGE}, {{type: 'null'}}]}}");

    for (schema, path) in [
        (IMAGE, "input.scan"),
        (&list, "input.scan[]"),
        (&nullable, "input.scan"),
    ] {
        taking("openai_compatible", "", schema)
            .cli("check")
            .exits(2)
            .prints("missing-feature")
            .prints(&format!("takes an image as `{path}`"));
        taking("openai_compatible", "features: [vision]", schema)
            .cli("check")
            .exits(0);
    }
}

#[test]
fn the_makers_models_have_vision_unless_they_list_their_features() {
    for provider in ["openai", "anthropic", "gemini"] {
        taking(provider, "", IMAGE).cli("check").exits(0);
        taking(provider, "features: [tools]", IMAGE)
            .cli("check")
            .exits(2);
    }
}

#[test]
fn an_input_that_may_be_text_needs_no_feature() {
    let text_or_image = format!("{{anyOf: [{IMAGE}, {{type: string}}]}}");
    let pdf_or_image = "{type: file, accept: [application/pdf, image/*]}";

    for schema in ["{type: file}", pdf_or_image, &text_or_image] {
        taking("openai_compatible", "", schema)
            .cli("check")
            .exits(0);
    }
}

#[test]
fn an_optional_image_that_the_step_leaves_out_needs_no_feature() {
    let project = taking("openai_compatible", "", IMAGE);
    project.edit("workflows/flow.yaml", "${{ input }}", "{}");

    project.cli("check").exits(0);
}

#[test]
fn a_type_that_no_model_reads_is_refused() {
    taking(
        "openai",
        "",
        "{type: file, accept: [application/zip, image/tiff]}",
    )
    .cli("check")
    .exits(2)
    .prints("cannot read: image/tiff, application/zip");
}

#[test]
fn a_fallback_needs_vision_too() {
    let project = taking("openai", "", IMAGE);
    let first = project.model_entry(Wire::whole("openai"), "fallback: [spare]");
    let spare = project.model_entry(CHAT_COMPLETIONS, "");
    project.configure_models(&format!("default: {first}, spare: {spare}"));

    project
        .cli("check")
        .exits(2)
        .prints("the fallback `spare` lacks it");
}

#[test]
fn the_embedded_model_cannot_be_given_vision() {
    let project = taking("openai", "", IMAGE);
    project.configure_models("default: {provider: embedded, features: [vision]}");

    project
        .cli("check")
        .exits(2)
        .prints("the embedded model cannot read images");
}

#[test]
fn an_answer_to_the_text_of_a_pdf_is_not_reused_for_the_pdf_itself() {
    let project = Project::reading_files(CHAT_COMPLETIONS, "features: [structured_output]");
    project.edit(
        "workflows/flow.yaml",
        "skill: echo",
        "skill: echo\n    cache: 1h",
    );
    let invoice = pdf(&["Invoice"]);
    project.run_on(&[("a.pdf", &invoice)]).exits(0);
    project.run_on(&[("a.pdf", &invoice)]).exits(0);
    assert_eq!(project.model.requests().len(), 1);

    project.edit(
        "stipule.yaml",
        "[structured_output]",
        "[structured_output, pdf]",
    );
    project.run_on(&[("a.pdf", &invoice)]).exits(0);

    assert_eq!(project.model.requests().len(), 2);
}
