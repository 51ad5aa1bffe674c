//! Evaluates a binding's `command` to a command line.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use stipule_contracts::file::FileRef;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_plan::expression::{Expression, Formula, Piece};
use stipule_source::json;
use stipule_support::process::{CommandLine, CommandTemplate, RunError};

use crate::environment::{BindingEnvironment, to_pairs};
use crate::file_values::substitute::{self, FileText};

/// A `command` as the project writes it, with its expressions still to be evaluated.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program, and then its arguments. Each stays one word, unless it is a list of files.
    pub words: Vec<Expression>,
    /// The map of variables to give the program, beyond the few that it inherits.
    pub env: Option<Formula>,
    /// The working directory.
    pub folder: PathBuf,
}

impl Program {
    /// Pairs the command with the values that it may read, for a caller that has no arguments to
    /// give it, such as a model's gateway.
    pub fn bind(&self, environment: &Arc<BindingEnvironment>) -> impl CommandTemplate + use<> {
        BoundProgram {
            program: self.clone(),
            environment: Arc::clone(environment),
        }
    }

    pub(crate) fn render(
        &self,
        environment: &BindingEnvironment,
        args: &Value,
    ) -> Result<CommandLine, CallError> {
        self.render_with_files(environment, args, &no_path)
    }

    /// Evaluates the command with a path in the place of each file.
    pub(crate) fn render_with_files(
        &self,
        environment: &BindingEnvironment,
        args: &Value,
        path_of: FileText<'_>,
    ) -> Result<CommandLine, CallError> {
        let Some((first, rest)) = self.words.split_first() else {
            return Err(NotApplied("its `command` is empty".to_owned()));
        };

        let program = join_word(&environment.evaluate_pieces(first, args)?)?;
        let mut arguments = Vec::new();
        for word in rest {
            let mut pieces = environment.evaluate_pieces(word, args)?;
            if let Some(files) = as_list_of_files(&pieces) {
                for file in &files {
                    arguments.push(path_of(file).map_err(NotApplied)?);
                }
                continue;
            }

            substitute::in_pieces(&mut pieces, path_of)?;
            let argument = join_word(&pieces)?;
            substitute::check_none_left(&argument, args, "a word of `command`")?;
            arguments.push(argument);
        }

        let mut env = Value::Null;
        if let Some(formula) = &self.env {
            env = environment.evaluate(formula, args)?;
            substitute::in_templates(&mut env, formula, environment, args, path_of)?;
            substitute::in_value(&mut env, path_of)?;
        }

        Ok(CommandLine {
            program,
            arguments,
            folder: self.folder.clone(),
            env: to_pairs(&env, args)?,
        })
    }

    /// Evaluates only the name of the program, which needs no arguments.
    pub(crate) fn name(&self, environment: &BindingEnvironment) -> Result<String, CallError> {
        match self.words.first() {
            Some(word) => join_word(&environment.evaluate_pieces(word, &Value::Null)?),
            None => Ok(String::new()),
        }
    }
}

struct BoundProgram {
    program: Program,
    environment: Arc<BindingEnvironment>,
}

impl CommandTemplate for BoundProgram {
    fn render(&self) -> Result<CommandLine, String> {
        let command = self.program.render(&self.environment, &Value::Null);
        command.map_err(|error| error.to_string())
    }

    fn program(&self) -> Result<String, String> {
        let name = self.program.name(&self.environment);
        name.map_err(|error| error.to_string())
    }

    fn folder(&self) -> &Path {
        &self.program.folder
    }
}

/// Converts a program's failure. Only a program that never started has certainly had no effect.
pub(crate) fn to_call_error(error: RunError) -> CallError {
    match error {
        RunError::Spawn { .. } => NotApplied(error.to_string()),
        RunError::Lost(_) | RunError::OutputTooLarge => Unknown(error.to_string()),
    }
}

/// Stands for the paths of a call that has no files.
pub(crate) fn no_path(file: &FileRef) -> Result<String, String> {
    Err(format!("`{}` is not a file of this call", file.name))
}

/// Returns the files of a word that is nothing but a list of files.
fn as_list_of_files(pieces: &[Piece]) -> Option<Vec<FileRef>> {
    let [piece] = pieces else {
        return None;
    };
    match &piece.value {
        Value::Array(items) if !items.is_empty() => items.iter().map(FileRef::of).collect(),
        _ => None,
    }
}

fn join_word(pieces: &[Piece]) -> Result<String, CallError> {
    let mut text = String::new();
    for piece in pieces {
        let part = json::to_text(&piece.value);

        let looks_like_option = text.is_empty() && piece.value.is_string() && part.starts_with('-');
        if piece.has_args && (piece.value.is_null() || looks_like_option) {
            let message =
                "an argument that `command` needs is missing, or would be parsed as an option";
            return Err(NotApplied(message.to_owned()));
        }
        text += &part;
    }
    Ok(text)
}
