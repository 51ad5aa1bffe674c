//! A skill's `prompt`: a Jinja template whose expressions are ours.

use std::borrow::Cow;

use minijinja::machinery::{self, Token, ast};
use minijinja::syntax::SyntaxConfig;
use serde_json::{Value, json};
use stipule_contracts::yaml::Read;
use stipule_contracts::{Code, Diagnostic, Excerpt};

use super::eval::Evaluator;
use super::lower::Lowering;
use super::tree::{Expr, Kind};
use super::{EvalError, Scope, is_true, limits, syntax};
use stipule_contracts::schema::Kinds;

/// What `for` can go through. Null is taken as empty.
pub(crate) const ITERABLE: Kinds = Kinds::LIST.or(Kinds::OBJECT).or(Kinds::NULL);

#[derive(Clone, Debug)]
pub struct Template {
    pub(super) source: Excerpt,
    pub(super) body: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub(crate) enum Statement {
    Write(Expr),
    Set(String, Expr),
    If {
        test: Expr,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    For(Box<Loop>),
    /// What it sets ends with it.
    Block(Vec<Statement>),
}

#[derive(Clone, Debug)]
pub(crate) struct Loop {
    /// With several names, each item is a list that is taken apart.
    pub names: Vec<String>,
    pub list: Expr,
    pub filter: Option<Expr>,
    pub body: Vec<Statement>,
    pub otherwise: Vec<Statement>,
}

impl Template {
    pub fn parse(source: Excerpt) -> Read<Self> {
        let lowering = Lowering {
            source: &source,
            offset: 0,
        };
        limits::template(&source)?;

        let parsed = syntax::check_template(&source.text)
            .and_then(|()| machinery::parse(&source.text, "prompt", SyntaxConfig::default()))
            .map_err(|error| Diagnostic {
                help: hint(&source.text, &error),
                ..lowering.syntax_error(&error, 0..0)
            })?;
        if !source.span.source().is_stored() {
            refuse_dollar(&source)?;
        }

        let body = lowering.statements(&[parsed])?;
        Ok(Self { source, body })
    }

    pub fn render(&self, scope: &dyn Scope) -> Result<String, EvalError> {
        let (evaluator, locals) = (
            Evaluator::new(&self.source.text),
            Locals {
                outer: scope,
                values: Vec::new(),
            },
        );
        let mut rendering = Rendering {
            evaluator,
            locals,
            text: String::new(),
        };
        rendering.run(&self.body)?;
        Ok(rendering.text.trim().to_owned())
    }
}

/// Refuses a workflow's `${{ … }}`, which here would write a dollar sign before the value.
fn refuse_dollar(source: &Excerpt) -> Read<()> {
    let mut tokens =
        machinery::tokenize(&source.text, false, SyntaxConfig::default()).map_while(Result::ok);

    while let Some((token, span)) = tokens.next() {
        let start = span.start_offset as usize;
        if !matches!(token, Token::VariableStart) || !source.text[..start].ends_with('$') {
            continue;
        }

        let end = tokens
            .find(|(token, _)| matches!(token, Token::VariableEnd))
            .map_or(span, |(_, end)| end)
            .end_offset as usize;
        let tag = &source.text[start..end];
        let message = format!("in a template, `${tag}` writes a dollar sign before the value");
        let help = format!(
            "for the value alone, write `{tag}`; for an amount in dollars, write `{{{{ '$' }}}}{tag}`"
        );
        return Err(Diagnostic::error(
            Code::InvalidExpression,
            message,
            &source.locate(start - 1..end),
        )
        .help(help));
    }
    Ok(())
}

/// Returns advice on the tag in which a template is malformed. The prose around it says nothing of
/// habits.
fn hint(text: &str, error: &minijinja::Error) -> Option<String> {
    let (before, after) = text.split_at_checked(error.range()?.start)?;
    let start = before.rfind("{{").max(before.rfind("{%"))?;
    let length = [after.find("}}"), after.find("%}")]
        .into_iter()
        .flatten()
        .min()?;
    syntax::hint(text.get(start + "{{".len()..before.len() + length)?)
}

impl Lowering<'_> {
    fn statements(&self, parsed: &[ast::Stmt<'_>]) -> Read<Vec<Statement>> {
        parsed
            .iter()
            .map(|statement| self.statement(statement))
            .collect()
    }

    fn statement(&self, parsed: &ast::Stmt<'_>) -> Read<Statement> {
        let lower = |parsed| self.expr(parsed, 0);
        let set = |target, value| Ok(Statement::Set(self.name(target)?, lower(value)?));
        let unsupported = match parsed {
            ast::Stmt::Template(template) => {
                return self.statements(&template.children).map(Statement::Block);
            }
            ast::Stmt::EmitRaw(raw) => {
                return Ok(Statement::Write(Expr {
                    kind: Kind::Literal(raw.raw.into()),
                    range: self.range(raw.span()),
                }));
            }
            ast::Stmt::EmitExpr(emit) => {
                return lower(&emit.expr).map(|expr| Statement::Write(expr.in_text()));
            }
            ast::Stmt::Set(assignment) => return set(&assignment.target, &assignment.expr),
            ast::Stmt::WithBlock(block) => {
                let assignments: Vec<_> = block
                    .assignments
                    .iter()
                    .map(|(target, value)| set(target, value))
                    .collect::<Read<_>>()?;
                return Ok(Statement::Block(
                    [assignments, self.statements(&block.body)?].concat(),
                ));
            }
            ast::Stmt::IfCond(choice) => {
                let (then, otherwise) = (
                    self.statements(&choice.true_body)?,
                    self.statements(&choice.false_body)?,
                );
                return Ok(Statement::If {
                    test: lower(&choice.expr)?,
                    then,
                    otherwise,
                });
            }
            ast::Stmt::ForLoop(each) if !each.recursive => {
                return self
                    .for_loop(each)
                    .map(|each| Statement::For(Box::new(each)));
            }
            ast::Stmt::ForLoop(it) => it.span(),
            ast::Stmt::SetBlock(it) => it.span(),
            ast::Stmt::AutoEscape(it) => it.span(),
            ast::Stmt::FilterBlock(it) => it.span(),
            ast::Stmt::Do(it) => it.span(),
            ast::Stmt::Block(it) => it.span(),
            ast::Stmt::Import(it) => it.span(),
            ast::Stmt::FromImport(it) => it.span(),
            ast::Stmt::Extends(it) => it.span(),
            ast::Stmt::Include(it) => it.span(),
            ast::Stmt::Macro(it) => it.span(),
            ast::Stmt::CallBlock(it) => it.span(),
        };
        Err(self.error(
            "a prompt has only `if`, `for`, `set NAME = …`, `with` and `raw`",
            &self.range(unsupported),
        ))
    }

    fn for_loop(&self, each: &ast::ForLoop<'_>) -> Read<Loop> {
        let targets = match &each.target {
            ast::Expr::List(list) => &list.items,
            ast::Expr::Tuple(tuple) => &tuple.items,
            single => std::slice::from_ref(single),
        };
        Ok(Loop {
            names: targets
                .iter()
                .map(|target| self.name(target))
                .collect::<Read<_>>()?,
            list: self.expr(&each.iter, 0)?,
            filter: each
                .filter_expr
                .as_ref()
                .map(|filter| self.expr(filter, 0))
                .transpose()?,
            body: self.statements(&each.body)?,
            otherwise: self.statements(&each.else_body)?,
        })
    }

    fn name(&self, target: &ast::Expr<'_>) -> Read<String> {
        match target {
            ast::Expr::Var(var) => Ok(var.id.to_owned()),
            other => Err(self.error("expected one name", &self.range(other.span()))),
        }
    }
}

struct Locals<'a> {
    outer: &'a dyn Scope,
    values: Vec<(&'a str, Value)>,
}

impl Scope for Locals<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        self.values
            .iter()
            .rev()
            .find(|(local, _)| *local == name)
            .map(|(_, value)| value)
            .or_else(|| self.outer.get(name))
    }
}

struct Rendering<'a> {
    evaluator: Evaluator<'a>,
    locals: Locals<'a>,
    text: String,
}

impl<'a> Rendering<'a> {
    fn run(&mut self, body: &'a [Statement]) -> Result<(), EvalError> {
        for statement in body {
            match statement {
                Statement::Write(expr) => {
                    self.evaluator.write(expr, &self.locals, &mut self.text)?
                }
                Statement::Set(name, expr) => {
                    let value = self
                        .evaluator
                        .own(self.evaluator.eval(expr, &self.locals)?)?;
                    self.locals.values.push((name, value));
                }
                Statement::If {
                    test,
                    then,
                    otherwise,
                } => self.run(if self.holds(test)? { then } else { otherwise })?,
                Statement::For(each) => self.repeat(each)?,
                Statement::Block(body) => self.scoped(Vec::new(), |inner| inner.run(body))?,
            }
        }
        Ok(())
    }

    fn holds(&self, test: &Expr) -> Result<bool, EvalError> {
        Ok(is_true(&*self.evaluator.eval(test, &self.locals)?))
    }

    fn scoped<T>(&mut self, values: Vec<(&'a str, Value)>, work: impl FnOnce(&mut Self) -> T) -> T {
        let outside = self.locals.values.len();
        self.locals.values.extend(values);
        let result = work(self);
        self.locals.values.truncate(outside);
        result
    }

    fn repeat(&mut self, each: &'a Loop) -> Result<(), EvalError> {
        const WORK_PER_ROUND: usize = 256;
        let list: Cow<'_, Value> = self.evaluator.typed(&each.list, ITERABLE, &self.locals)?;
        let items = match self.evaluator.own(list)? {
            Value::Array(items) => items,
            Value::Object(map) => map.into_iter().map(|(key, _)| key.into()).collect(),
            _ => Vec::new(),
        };
        let mut rounds = Vec::new();
        for item in items {
            self.evaluator.charge(WORK_PER_ROUND)?;
            let bound = unpack(&each.names, item)?;
            if each.filter.as_ref().map_or(Ok(true), |filter| {
                self.scoped(bound.clone(), |inner| inner.holds(filter))
            })? {
                rounds.push(bound);
            }
        }
        let length = rounds.len();
        for (index, mut bound) in rounds.into_iter().enumerate() {
            let position = json!({
                "index": index + 1, "index0": index, "revindex": length - index, "revindex0": length - index - 1,
                "first": index == 0, "last": index + 1 == length, "length": length,
            });
            bound.push(("loop", position));
            self.scoped(bound, |inner| inner.run(&each.body))?;
        }
        if length == 0 {
            self.scoped(Vec::new(), |inner| inner.run(&each.otherwise))
        } else {
            Ok(())
        }
    }
}

fn unpack(names: &[String], item: Value) -> Result<Vec<(&str, Value)>, EvalError> {
    match (names, item) {
        ([name], item) => Ok(vec![(name, item)]),
        (_, Value::Array(parts)) if parts.len() == names.len() => {
            Ok(names.iter().map(String::as_str).zip(parts).collect())
        }
        (_, other) => Err(EvalError::Type(format!(
            "`for` expected a list of {}, found {}",
            names.len(),
            stipule_contracts::json::brief(&other)
        ))),
    }
}
