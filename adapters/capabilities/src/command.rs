//! Calls a program, with the arguments as JSON on standard input, and JSON, text or a file on
//! standard output.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use stipule_contracts::file::{FILE_KEY, FileRef, decode_data_url, file_objects_mut, is_data_url};
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_source::json;
use stipule_support::process::{self, CommandLine, Output};

use crate::environment::BindingEnvironment;
use crate::file_values::names::last_part;
use crate::file_values::{CallFolder, FileStore, GivenFiles, has_file, substitute};
use crate::options::{CallOptions, OutputFormat};
use crate::program::{Program, to_call_error};
use crate::quote::{after_colon, quote};
use crate::text::{Charset, parse_json_document};

/// The variable that names the folder for the files that a program returns.
const OUTPUT_VARIABLE: &str = "STIPULE_OUTPUT_DIR";

/// A capability that runs a program for each call.
pub struct CommandCapability {
    /// The command to run.
    pub program: Program,
    /// How to read the program's output and its exit status.
    pub options: CallOptions,
    /// The values that the command may read.
    pub environment: Arc<BindingEnvironment>,
}

#[async_trait]
impl Capability for CommandCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let folder = self.prepare_folder(args, envelope).await?;
        let (mut command, input) = self.render(args, folder.as_ref())?;
        add_envelope(&mut command, envelope);

        let output = command.run(&input).await.map_err(to_call_error)?;

        if !output.status.success() {
            return Err(self.explain_failure(&output));
        }

        let store = FileStore::new(envelope, self.environment.redactor());
        if self.is_printed_file(&output.stdout) {
            let stored = self.options.store_printed(output.stdout, store).await;
            return stored.map_err(Unknown);
        }

        let mut result = self.parse_result(output.stdout)?;
        let stored = self.store_files(&mut result, folder.as_ref(), store).await;
        stored.map_err(Unknown)?;
        Ok(result)
    }

    async fn probe(&self) -> Result<String, CallError> {
        let name = self.program.name(&self.environment)?;
        process::probe(name, &self.program.folder)
            .await
            .map_err(NotApplied)
    }

    fn probe_advice(&self) -> Option<&'static str> {
        Some(process::INSTALL_ADVICE)
    }
}

impl CommandCapability {
    /// Returns whether the program may name files that it has written. In any other result,
    /// `$file` may be a key of somebody's data.
    fn may_name_files(&self) -> bool {
        self.options.output_schema().is_some_and(has_file)
    }

    /// Makes a folder only for a call that takes or returns files.
    async fn prepare_folder(
        &self,
        args: &Value,
        envelope: Envelope<'_>,
    ) -> Result<Option<CallFolder>, CallError> {
        let given = GivenFiles::open(args, envelope).await?;
        if given.is_empty() && !self.may_name_files() {
            return Ok(None);
        }
        Ok(Some(CallFolder::with_copies(given).await?))
    }

    /// Returns the command line and the standard input, with a path in the place of each file.
    fn render(
        &self,
        args: &Value,
        folder: Option<&CallFolder>,
    ) -> Result<(CommandLine, String), CallError> {
        let Some(folder) = folder else {
            let command = self.program.render(&self.environment, args)?;
            return Ok((command, format!("{args}\n")));
        };

        let path_of = |file: &FileRef| folder.path_of(file);
        let mut command = self
            .program
            .render_with_files(&self.environment, args, &path_of)?;
        let output_folder = folder.output_folder().to_string_lossy().into_owned();
        command
            .env
            .push((OUTPUT_VARIABLE.to_owned(), output_folder));

        let mut input = args.clone();
        substitute::in_value(&mut input, &path_of)?;
        Ok((command, format!("{input}\n")))
    }

    /// Returns whether the standard output is itself the file that the call returns.
    fn is_printed_file(&self, stdout: &[u8]) -> bool {
        if !self.options.returns_file() {
            return false;
        }
        if self.options.output == Some(OutputFormat::File) {
            return true;
        }

        // With only a schema to go by, the program may also have named its file, or have none.
        let Ok(text) = str::from_utf8(stdout) else {
            return true;
        };
        if matches!(text.trim(), "" | "null") {
            return false;
        }
        !parse_json_document(text).is_some_and(|printed| printed[FILE_KEY].is_string())
    }

    /// Stores each file that a result has as a data URL or names by its path.
    async fn store_files(
        &self,
        result: &mut Value,
        folder: Option<&CallFolder>,
        store: FileStore<'_>,
    ) -> Result<(), String> {
        for object in file_objects_mut(result) {
            let source = object[FILE_KEY].as_str().unwrap_or_default();
            let name = object["name"].as_str();

            let file = if is_data_url(source) {
                let name = name.unwrap_or("file");
                let bytes = decode_data_url(source)
                    .map_err(|cause| format!("it returned the file `{name}`, but {cause}"))?;
                store.add_with_extension(name, None, bytes).await?
            } else if let Some(folder) = folder
                && self.may_name_files()
            {
                let bytes = folder.read(source).await.map_err(|cause| {
                    format!(
                        "it returned the file `{}`, which cannot be read: {cause}; write the file \
                         into the folder that `{OUTPUT_VARIABLE}` names",
                        quote(source, self.environment.redactor())
                    )
                })?;
                store.add(name.unwrap_or(last_part(source)), bytes).await?
            } else {
                continue;
            };
            *object = file.to_json();
        }
        Ok(())
    }

    fn explain_failure(&self, output: &Output) -> CallError {
        let excerpt = after_colon(&output.error_excerpt(self.environment.redactor()));
        let Some(code) = output.status.code() else {
            return Unknown(format!("it was killed ({}){excerpt}", output.status));
        };

        // A program can fail after it has done its work, as any uncaught exception shows.
        let message = format!("it exited with status {code}{excerpt}");
        if self.options.harmless.exit_codes.contains(&code) {
            NotApplied(message)
        } else {
            Unknown(message)
        }
    }

    fn parse_result(&self, stdout: Vec<u8>) -> Result<Value, CallError> {
        let Some(text) = Charset::utf8().decode(stdout) else {
            let message = "it exited with status 0, but what it printed is not UTF-8 text; if it \
                           prints a file, set `output: file` on the capability";
            return Err(Unknown(message.to_owned()));
        };
        if self.options.output == Some(OutputFormat::Text) {
            return Ok(text.into());
        }
        if text.trim().is_empty() {
            return Ok(Value::Null);
        }

        match json::parse(&text) {
            // The version `1.10` is a JSON number too. Only the schema can say that it is meant as
            // text.
            Ok(number @ Value::Number(_)) => {
                let as_text = || vec![text.trim().into()];
                Ok(self.options.choose_interpretation(number, as_text))
            }
            Ok(result) => Ok(result),
            // A write that exits with 0 is done, and most programs say so in words.
            Err(_) if self.options.output.is_none() && self.options.contract.writes() => {
                Ok(text.into())
            }
            Err(error) => Err(Unknown(format!(
                "it printed no JSON ({error}): {}; print log messages to standard error, or set \
                 `output: text` on the capability if the result is text",
                quote(&text, self.environment.redactor())
            ))),
        }
    }
}

fn add_envelope(command: &mut CommandLine, envelope: Envelope<'_>) {
    if let Some(key) = envelope.idempotency_key {
        command
            .env
            .push(("STIPULE_IDEMPOTENCY_KEY".to_owned(), key.to_owned()));
    }
    if let Some(parent) = envelope.traceparent {
        command
            .env
            .push(("TRACEPARENT".to_owned(), parent.to_owned()));
    }
}
