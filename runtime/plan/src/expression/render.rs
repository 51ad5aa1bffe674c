//! Running the statements of a template.

use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_source::json;

use super::eval::Evaluator;
use super::tree::{Expr, Loop, Statement};
use super::{EvalError, Scope};

/// The work that each item of a loop counts as, so that nested loops with empty bodies end too.
const WORK_PER_ITEM: usize = 256;

/// Names that a template has set, each with its value.
type Variables<'a> = Vec<(&'a str, Value)>;

/// Returns the text that the statements write. `source` is the text that they were parsed from.
pub(super) fn render(
    body: &[Statement],
    source: &str,
    scope: &dyn Scope,
) -> Result<String, EvalError> {
    let mut renderer = Renderer {
        evaluator: Evaluator::new(source),
        locals: Locals {
            outer: scope,
            variables: Vec::new(),
        },
        text: String::new(),
    };
    renderer.run(body)?;
    Ok(renderer.text)
}

/// A scope in which later variables hide earlier ones, and all hide the outer scope.
struct Locals<'a> {
    outer: &'a dyn Scope,
    variables: Variables<'a>,
}

impl Scope for Locals<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        match self.variables.iter().rfind(|(local, _)| *local == name) {
            Some((_, value)) => Some(value),
            None => self.outer.get(name),
        }
    }

    fn file_text(&self, file: &FileRef) -> Result<&str, EvalError> {
        self.outer.file_text(file)
    }
}

struct Renderer<'a> {
    evaluator: Evaluator<'a>,
    locals: Locals<'a>,
    text: String,
}

impl<'a> Renderer<'a> {
    fn run(&mut self, body: &'a [Statement]) -> Result<(), EvalError> {
        for statement in body {
            match statement {
                Statement::Write(expr) => {
                    self.evaluator.write(expr, &self.locals, &mut self.text)?;
                }
                Statement::Set(name, expr) => {
                    let value = self.evaluator.eval_owned(expr, &self.locals)?;
                    self.locals.variables.push((name, value));
                }
                Statement::If {
                    test,
                    then,
                    otherwise,
                } => {
                    let branch = if self.holds(test)? { then } else { otherwise };
                    self.run(branch)?;
                }
                Statement::For(for_loop) => self.run_loop(for_loop)?,
                Statement::Block(body) => self.scoped(Vec::new(), |inner| inner.run(body))?,
            }
        }
        Ok(())
    }

    fn holds(&self, test: &Expr) -> Result<bool, EvalError> {
        self.evaluator.holds(test, &self.locals)
    }

    /// Does some work with more variables, and then forgets them and any that it has set.
    fn scoped<T>(&mut self, variables: Variables<'a>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer_count = self.locals.variables.len();
        self.locals.variables.extend(variables);
        let result = work(self);
        self.locals.variables.truncate(outer_count);
        result
    }

    fn run_loop(&mut self, for_loop: &'a Loop) -> Result<(), EvalError> {
        let iterations = self.iterations(for_loop)?;
        if iterations.is_empty() {
            return self.scoped(Vec::new(), |inner| inner.run(&for_loop.otherwise));
        }

        let length = iterations.len();
        for (index, mut variables) in iterations.into_iter().enumerate() {
            variables.push(("loop", loop_variable(index, length)));
            self.scoped(variables, |inner| inner.run(&for_loop.body))?;
        }
        Ok(())
    }

    /// Returns the variables for each item that passes the loop's filter.
    fn iterations(&mut self, for_loop: &'a Loop) -> Result<Vec<Variables<'a>>, EvalError> {
        let evaluator = &self.evaluator;
        let list = evaluator.eval_as(&for_loop.list, Loop::ITERABLE, &self.locals)?;
        let items = match evaluator.own(list)? {
            Value::Array(items) => items,
            Value::Object(map) => map.into_iter().map(|(key, _)| key.into()).collect(),
            _ => Vec::new(),
        };

        let mut iterations = Vec::new();
        for item in items {
            self.evaluator.charge(WORK_PER_ITEM)?;
            let variables = unpack(&for_loop.names, item)?;
            if let Some(filter) = &for_loop.filter
                && !self.scoped(variables.clone(), |inner| inner.holds(filter))?
            {
                continue;
            }
            iterations.push(variables);
        }
        Ok(iterations)
    }
}

/// Returns the value of `loop` in one iteration.
fn loop_variable(index: usize, length: usize) -> Value {
    json!({
        "index": index + 1,
        "index0": index,
        "revindex": length - index,
        "revindex0": length - index - 1,
        "first": index == 0,
        "last": index + 1 == length,
        "length": length,
    })
}

/// Gives an item to a loop's one name, or its parts to several names.
fn unpack(names: &[String], item: Value) -> Result<Variables<'_>, EvalError> {
    if let [name] = names {
        return Ok(vec![(name, item)]);
    }

    match item {
        Value::Array(parts) if parts.len() == names.len() => {
            Ok(names.iter().map(String::as_str).zip(parts).collect())
        }
        other => Err(EvalError::Type(format!(
            "`for` expected a list of {}, found {}",
            names.len(),
            json::brief(&other)
        ))),
    }
}
