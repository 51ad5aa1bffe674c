//! Runs one of a skill's own scripts, on a copy of the skill's files.

mod arguments;
mod failure;
mod interpreter;
mod scratch;
mod toolchain;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use stipule_engine::Capability;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_engine::capability::Envelope;
use stipule_source::json;
use stipule_support::process::{CommandLine, MAX_OUTPUT_BYTES, Output, RunError, Sandbox};
use tokio::sync::OnceCell;

use self::arguments::{ScriptCall, replace_placeholders};
use self::scratch::Scratch;
use self::toolchain::Toolchain;
use crate::environment::BindingEnvironment;
use crate::file_values::{FileStore, GivenFiles, file_schema};
use crate::files::ReadOnlyPaths;
use crate::options::{CallOptions, OutputFormat};
use crate::quote::quote;
use crate::text::Charset;

/// The files of a skill, each with its path from the skill's folder.
type SkillFiles = Vec<(String, Arc<[u8]>)>;

/// Supplies the files of the skill that makes a call.
#[async_trait]
pub trait ScriptFolders: Send + Sync {
    /// Returns every file of the version that runs, each with its path from the skill's folder.
    ///
    /// `skill` chooses among several skills of one step. An error is a message for the caller.
    async fn files(
        &self,
        skill: Option<&str>,
        script: &str,
        envelope: Envelope<'_>,
    ) -> Result<Vec<(String, Arc<[u8]>)>, String>;
}

/// The settings of a `scripts` binding.
#[derive(Clone, Debug)]
pub struct ScriptsBinding {
    /// Whether the operating system confines the scripts.
    pub is_confined: bool,
    /// The project's folder, which a confined script cannot read.
    pub project: PathBuf,
}

impl ScriptsBinding {
    /// Returns what a model is told about the capability, unless the project describes it.
    pub fn description(&self) -> String {
        let mut text = "Runs one of the skill's own scripts and returns what it prints. Where the \
                        skill says to run `python scripts/x.py a b`, pass `script`: \
                        \"scripts/x.py\" and `args`: [\"a\", \"b\"]. The script starts in a fresh \
                        copy of the skill's folder, which is deleted after each call."
            .to_owned();
        if self.is_confined {
            text += " It has no network and cannot reach other files, so pass data in `args` or \
                     `stdin`. A script that wants a file can read `stdin` as /dev/stdin.";
        }
        text
    }

    /// Returns the schema of a call's arguments.
    pub fn input_schema() -> Value {
        json!({
            "type": "object",
            "required": ["script"],
            "properties": {
                "script": {
                    "type": "string",
                    "description": "The script's path in the skill's folder, with no interpreter.",
                },
                "args": {
                    "type": "array",
                    "items": {"type": "string"},
                    "description": "The command-line arguments. No shell reads them.",
                },
                "stdin": {"type": "string", "description": "The text for its standard input."},
                "files": {
                    "type": "array",
                    "items": file_schema(),
                    "description": "Files that you were given, for the script to read. A file's \
                                    name in `args` becomes its path.",
                },
                "skill": {
                    "type": "string",
                    "description": "The skill that has the script, if several are in use.",
                },
            },
        })
    }

    /// Protects the interpreters that scripts are run with, so that no run can replace them.
    pub fn protect(&self, read_only: &mut ReadOnlyPaths) {
        toolchain::protect(read_only);
    }
}

/// A capability that runs the scripts of the skill that calls it.
pub struct ScriptsCapability {
    binding: ScriptsBinding,
    options: CallOptions,
    environment: Arc<BindingEnvironment>,
    folders: Arc<dyn ScriptFolders>,
    /// Finding the interpreters starts programs, so it waits for the first call.
    toolchain: OnceCell<Arc<Toolchain>>,
}

/// A script that is ready to start.
struct Launch {
    command: CommandLine,
    sandbox: Option<Sandbox>,
    scratch: Scratch,
}

#[async_trait]
impl Capability for ScriptsCapability {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let mut call = ScriptCall::read(args).map_err(NotApplied)?;
        call.files = GivenFiles::open(&args["files"], envelope).await?;
        let files = self
            .folders
            .files(call.skill.as_deref(), &call.script, envelope)
            .await
            .map_err(NotApplied)?;

        let output = self.run(call, files).await?;
        if self.options.returns_file() {
            let store = FileStore::new(envelope, self.environment.redactor());
            let stored = self.options.store_printed(output.stdout, store).await;
            return stored.map_err(|cause| self.failed(cause));
        }
        self.parse_result(output.stdout)
    }

    async fn resolve(&self, args: &Value) -> Result<Value, CallError> {
        let call = ScriptCall::read(args).map_err(NotApplied)?;

        let mut args = args.as_object().cloned().unwrap_or_default();
        args.insert("script".to_owned(), call.script.into());
        args.insert("args".to_owned(), call.arguments.into());
        Ok(args.into())
    }

    async fn probe(&self) -> Result<String, CallError> {
        if !self.binding.is_confined {
            return Ok("scripts run unconfined, with the network and all of your files".to_owned());
        }

        // Only a real start shows that nothing, such as a container's own filter, is in the way.
        let call = ScriptCall::read(&json!({"script": "probe.sh"})).map_err(NotApplied)?;
        let files = vec![(call.script.clone(), Arc::from(&b"#!/bin/sh\n"[..]))];
        self.run(call, files).await?;
        Ok("the operating system confines its scripts".to_owned())
    }
}

impl ScriptsCapability {
    /// Makes the adapter. It gets each skill's files from `folders`.
    pub fn new(
        binding: ScriptsBinding,
        options: CallOptions,
        environment: Arc<BindingEnvironment>,
        folders: Arc<dyn ScriptFolders>,
    ) -> Self {
        Self {
            binding,
            options,
            environment,
            folders,
            toolchain: OnceCell::new(),
        }
    }

    /// Runs a script, and returns its output if it has succeeded.
    async fn run(&self, call: ScriptCall, files: SkillFiles) -> Result<Output, CallError> {
        let find = async || Arc::new(Toolchain::find(&self.binding.project).await);
        let toolchain = Arc::clone(self.toolchain.get_or_init(find).await);

        let script = call.script.clone();
        let stdin = call.stdin.clone();
        let binding = self.binding.clone();
        let task = tokio::task::spawn_blocking(move || prepare(&binding, &toolchain, call, &files));
        let launch = task.await.map_err(|error| NotApplied(error.to_string()))?;
        let launch = launch.map_err(NotApplied)?;

        let result = launch.command.run_contained(&stdin, launch.sandbox).await;
        let scratch = launch.scratch;
        _ = tokio::task::spawn_blocking(move || drop(scratch)).await;

        match result {
            Ok(output) if output.status.success() => Ok(output),
            Ok(output) => Err(self.explain_exit(&script, &output, &launch.command.folder)),
            Err(error @ RunError::Spawn { .. }) => Err(NotApplied(error.to_string())),
            Err(RunError::OutputTooLarge) => Err(self.failed(format!(
                "`{script}` was stopped, because it printed more than {} MiB",
                MAX_OUTPUT_BYTES >> 20
            ))),
            Err(error) => Err(self.failed(error.to_string())),
        }
    }

    fn explain_exit(&self, script: &str, output: &Output, folder: &Path) -> CallError {
        let mut message = failure::describe(script, output, folder, self.environment.redactor());
        if self.binding.is_confined && failure::points_to_confinement(output) {
            message += failure::CONFINEMENT_NOTE;
        }

        let harmless_codes = &self.options.harmless.exit_codes;
        match output.status.code() {
            Some(code) if harmless_codes.contains(&code) => NotApplied(message),
            _ => self.failed(message),
        }
    }

    /// Returns the error of a script that has started. A confined one cannot have had an effect.
    fn failed(&self, message: String) -> CallError {
        if self.binding.is_confined {
            NotApplied(message)
        } else {
            Unknown(message)
        }
    }

    fn parse_result(&self, stdout: Vec<u8>) -> Result<Value, CallError> {
        let Some(text) = Charset::utf8().decode(stdout) else {
            let message = "the script exited with status 0, but what it printed is not UTF-8 text";
            return Err(self.failed(message.to_owned()));
        };
        if self.options.output != Some(OutputFormat::Json) {
            return Ok(text.into());
        }

        json::parse(&text).map_err(|error| {
            let quoted = quote(&text, self.environment.redactor());
            self.failed(format!("the script printed no JSON ({error}): {quoted}"))
        })
    }
}

/// Copies the skill's files, and works out how to start the script. It blocks.
fn prepare(
    binding: &ScriptsBinding,
    toolchain: &Toolchain,
    call: ScriptCall,
    files: &SkillFiles,
) -> Result<Launch, String> {
    let Some((_, source)) = files.iter().find(|(path, _)| *path == call.script) else {
        return Err(failure::describe_missing(&call.script, files));
    };
    let search_path = toolchain.search_path(binding.is_confined);
    let interpreter = interpreter::choose(&call.script, source, &search_path)?;

    let scratch = Scratch::with_files(files)
        .map_err(|error| format!("cannot copy the skill's files to a scratch folder: {error}"))?;
    let folder = scratch.skill_folder();
    let folder_text = folder.to_string_lossy().into_owned();

    // The copies lie outside the skill's folder, where one could take the place of a module.
    let paths = call
        .files
        .copy_into(scratch.path())
        .map_err(|error| format!("cannot copy the call's files to a scratch folder: {error}"))?;

    // With `./` in front, no script's name can be taken for an option.
    let mut arguments = interpreter.options;
    arguments.push(format!("./{}", call.script));
    for argument in &call.arguments_with_paths(&paths) {
        arguments.push(replace_placeholders(argument, &folder_text));
    }

    let temporary = scratch.temporary_folder().to_string_lossy().into_owned();
    let mut env = vec![
        ("PATH".to_owned(), search_path),
        ("TMPDIR".to_owned(), temporary.clone()),
        // Many skills import their own modules as `scripts.name`.
        ("PYTHONPATH".to_owned(), folder_text),
        ("PYTHONUTF8".to_owned(), "1".to_owned()),
    ];

    let mut sandbox = None;
    if binding.is_confined {
        env.push(("HOME".to_owned(), temporary));
        env.extend(toolchain.confined_variables());
        sandbox = Some(confine(&scratch, toolchain)?);
    }

    let command = CommandLine {
        program: interpreter.program,
        arguments,
        folder,
        env,
    };
    Ok(Launch {
        command,
        sandbox,
        scratch,
    })
}

fn confine(scratch: &Scratch, toolchain: &Toolchain) -> Result<Sandbox, String> {
    Sandbox::new(scratch.path(), &toolchain.readable, &toolchain.private).map_err(|reason| {
        format!(
            "scripts cannot be confined on this system, so none is run: {reason}; if you trust the \
             skills, write `scripts: {{unconfined: true}}`"
        )
    })
}
