//! Images and PDFs on their way to a model.

mod answers;
mod features;
mod limits;
mod pdfs;
mod requests;
pub(crate) mod samples;
mod vision;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indoc::formatdoc;
use serde_json::{Value, json};

use crate::gateways::VALID_ANSWER;
use crate::gateways::wire::{Turn, Wire};
use crate::support::{Outcome, Project, TEXT_SCHEMA, string};

const ALL_FEATURES: &str = "features: [structured_output, tools, vision, pdf]";
const FILES_SCHEMA: &str =
    "{type: object, required: [files], properties: {files: {type: array, items: {type: file}}}}";

impl Project {
    /// Creates a project whose skill `echo` is given the `files` of the input. Its model has this
    /// wire format and these keys, and gives a valid answer.
    fn reading_files(wire: Wire, model_keys: &str) -> Self {
        let project = Self::with_model(wire, model_keys);
        project.write_file_skill(TEXT_SCHEMA, "");
        let workflow = formatdoc! {"
            input_schema: {FILES_SCHEMA}
            steps:
              a:
                skill: echo
                with: ${{{{ input }}}}
            output: ${{{{ steps.a.output }}}}"};
        project.write_workflow("flow", &workflow);
        project.script_turns(wire, &[Turn::Says(VALID_ANSWER)]);
        project
    }

    fn write_file_skill(&self, output_schema: &str, extra_keys: &str) {
        let descriptor = formatdoc! {"
            id: echo
            version: 1.0.0
            input_schema: {FILES_SCHEMA}
            output_schema: {output_schema}
            {extra_keys}"};
        self.write("skills/echo/skill.yaml", descriptor);
    }

    /// Runs the workflow on files with these names and contents.
    fn run_on(&self, files: &[(&str, &[u8])]) -> Outcome {
        let mut paths = Vec::new();
        for (name, bytes) in files {
            self.write(name, bytes);
            paths.push(json!({"$file": name}));
        }
        self.write("input.json", json!({"files": paths}).to_string());
        self.cli_with_key("run flow --input input.json --json")
    }

    /// Asserts that a run on these files fails as `invalid_input`, and that its model is sent
    /// nothing. Returns the message.
    #[track_caller]
    fn refusal_of(&self, files: &[(&str, &[u8])]) -> String {
        let run = self.run_on(files).exits(1).json();
        assert_eq!(run["error"]["kind"], "invalid_input", "{run}");
        assert_eq!(self.model.requests(), Vec::<Value>::new());
        string(&run["error"]["message"]).to_owned()
    }
}

fn base64(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

fn data_url(media_type: &str, bytes: &[u8]) -> String {
    format!("data:{media_type};base64,{}", base64(bytes))
}
