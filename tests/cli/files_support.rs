//! What the tests of files share: sample files, and a project that reads one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indoc::formatdoc;
use serde_json::{Value, json};
use stipule_contracts::Digest;

use crate::support::{Project, TEXT_SCHEMA, outputs_text};

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4//8/AAX+Av4N70a4\
                     AAAAAElFTkSuQmCC";

/// The schema of an input with one file, `document`, which is an image or plain text.
pub(crate) const DOCUMENT_SCHEMA: &str = "{type: object, required: [document], \
    properties: {document: {type: file, accept: ['image/*', text/plain]}}}";

/// Returns a PNG of one pixel. The mark comes after its end, and tells it from others.
pub(crate) fn png(mark: &str) -> Vec<u8> {
    let mut bytes = STANDARD.decode(PIXEL).unwrap();
    bytes.extend(mark.as_bytes());
    bytes
}

/// Returns a file as a caller gives it inline.
pub(crate) fn inline(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    let data = STANDARD.encode(bytes);
    json!({"$file": format!("data:application/octet-stream;base64,{data}"), "name": name})
}

/// Returns a file as a run has it.
pub(crate) fn file_value(name: &str, media_type: &str, bytes: impl AsRef<[u8]>) -> Value {
    let bytes = bytes.as_ref();
    json!({
        "$file": Digest::of_bytes(bytes),
        "name": name,
        "media_type": media_type,
        "bytes": bytes.len(),
    })
}

/// Creates a project with the file `note.txt`, which says "total 41", and three workflows.
///
/// - `flow` gives its `document` to the skill `echo`, and returns that file.
/// - `gated` does the same after an approval.
/// - `loose` has no schema, and returns its input.
pub(crate) fn project() -> Project {
    let flow = formatdoc! {"
        input_schema: {DOCUMENT_SCHEMA}
        output: ${{{{ input.document }}}}
        steps:
          read:
            skill: echo
            with: ${{{{ input }}}}
    "};
    let gated = format!("{flow}    needs: [ok]\n  ok: {{approval: Go on}}\n");
    let loose = "{steps: {a: {value: 1}}, output: '${{ input }}'}";
    let skill = formatdoc! {"
        id: echo
        version: 1.0.0
        input_schema: {DOCUMENT_SCHEMA}
        output_schema: {TEXT_SCHEMA}
    "};

    let project = Project::with_workflow(&flow);
    project.write_workflow("gated", &gated);
    project.write_workflow("loose", loose);
    project.write("skills/echo/skill.yaml", skill);
    project.write("note.txt", "total 41");
    project.model.answer(|_| outputs_text("read"));
    project
}

/// Returns the value of the project's `note.txt`.
pub(crate) fn note() -> Value {
    file_value("note.txt", "text/plain", "total 41")
}

/// Returns the size of the project's store, with its journal.
pub(crate) fn stored_bytes(project: &Project) -> u64 {
    let mut bytes = 0;
    for name in [".stipule/store.db", ".stipule/store.db-wal"] {
        if let Ok(metadata) = project.root().join(name).metadata() {
            bytes += metadata.len();
        }
    }
    bytes
}
