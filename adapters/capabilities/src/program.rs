//! Evaluates a binding's `command` to a command line.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use stipule_engine::capability::CallError::{self, NotApplied, Unknown};
use stipule_plan::expression::{Expression, Formula};
use stipule_source::json;
use stipule_support::process::{CommandLine, CommandTemplate, RunError};

use crate::environment::BindingEnvironment;

/// A `command` as the project writes it, with its expressions still to be evaluated.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program, and then its arguments. Each stays one word, whatever it evaluates to.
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
        let Some((first, rest)) = self.words.split_first() else {
            return Err(NotApplied("its `command` is empty".to_owned()));
        };

        let program = render_word(first, environment, args)?;
        let mut arguments = Vec::new();
        for word in rest {
            arguments.push(render_word(word, environment, args)?);
        }

        Ok(CommandLine {
            program,
            arguments,
            folder: self.folder.clone(),
            env: environment.evaluate_pairs(self.env.as_ref(), args)?,
        })
    }

    /// Evaluates only the name of the program, which needs no arguments.
    pub(crate) fn name(&self, environment: &BindingEnvironment) -> Result<String, CallError> {
        match self.words.first() {
            Some(word) => render_word(word, environment, &Value::Null),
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

fn render_word(
    word: &Expression,
    environment: &BindingEnvironment,
    args: &Value,
) -> Result<String, CallError> {
    let mut text = String::new();
    for piece in environment.evaluate_pieces(word, args)? {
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
