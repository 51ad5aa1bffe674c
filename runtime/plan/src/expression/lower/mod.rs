//! Lowering minijinja's syntax tree to ours.

mod call;
mod filters;
mod methods;
mod operators;
mod statements;
mod steps;

use std::ops::Range;

use minijinja::machinery::{Span, ast, parse_expr};
use serde_json::Value;
use stipule_source::json::MAX_DEPTH;
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Excerpt};

use super::filters::to_json;
use super::tree::{Expr, Kind, SliceBounds};
use super::{limits, syntax};

/// Parses the expression at `range` of `source`, all of it.
pub(super) fn parse(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    limits::check_expression(source, range.clone())?;
    if let Err(error) = syntax::check_expression(&source.text[range.clone()]) {
        return Err(malformed(source, range, &error));
    }
    parse_and_lower(source, range)
}

/// Parses as much as minijinja does, which may end at a string. Nothing may be evaluated from the
/// result.
pub(super) fn parse_start(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    limits::check_expression(source, range.clone())?;
    parse_and_lower(source, range)
}

fn parse_and_lower(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    let text = &source.text[range.clone()];
    if text.trim().is_empty() {
        let message = "the expression is empty";
        return Err(Diagnostic::error(
            Code::InvalidExpression,
            message,
            &source.span,
        ));
    }

    let parsed = parse_expr(text).map_err(|error| malformed(source, range.clone(), &error))?;
    Lowering::new(source, range.start).expr(&parsed)
}

fn malformed(source: &Excerpt, range: Range<usize>, error: &minijinja::Error) -> Diagnostic {
    Diagnostic {
        help: syntax::hint(&source.text[range.clone()]),
        ..Lowering::new(source, range.start).syntax_error(error, range)
    }
}

/// Lowers the tree of one text.
#[derive(Clone, Copy)]
pub(super) struct Lowering<'a> {
    source: &'a Excerpt,
    /// Where in the source the text that minijinja saw begins.
    offset: usize,
    /// How many nodes stand above the one that is lowered next.
    depth: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn new(source: &'a Excerpt, offset: usize) -> Self {
        Self {
            source,
            offset,
            depth: 0,
        }
    }

    /// Describes an error of minijinja's parser. It points at `whole` if it has no place itself.
    pub(super) fn syntax_error(&self, error: &minijinja::Error, whole: Range<usize>) -> Diagnostic {
        let range = match error.range() {
            Some(range) => self.offset + range.start..self.offset + range.end,
            None => whole,
        };

        // minijinja gives this error no kind of its own.
        let detail = error.detail().unwrap_or("cannot parse it");
        if detail.contains("recursion limit") {
            return self.error("its brackets are nested too deeply", &range);
        }
        self.error(format!("malformed expression: {detail}"), &range)
    }

    fn range(&self, span: Span) -> Range<usize> {
        self.offset + span.start_offset as usize..self.offset + span.end_offset as usize
    }

    fn error(&self, message: impl Into<String>, range: &Range<usize>) -> Diagnostic {
        let span = self.source.locate(range.clone());
        Diagnostic::error(Code::InvalidExpression, message, &span)
    }

    fn unknown_name(&self, message: String, range: &Range<usize>) -> Diagnostic {
        let span = self.source.locate(range.clone());
        Diagnostic::error(Code::UnknownName, message, &span)
    }

    fn expr(&self, parsed: &ast::Expr<'_>) -> Read<Expr> {
        let range = self.range(parsed.span());
        if self.depth > MAX_DEPTH {
            return Err(limits::too_deep(self.source, range.start));
        }

        let inner = Self {
            depth: self.depth + 1,
            ..*self
        };
        let mut expr = Expr::new(inner.kind(parsed, &range)?, range);
        expr.range.start = self.start_of(&expr, parsed);
        Ok(expr)
    }

    /// Returns where a node really starts. minijinja starts the span of `a.b` or `a | f` at the
    /// operator.
    fn start_of(&self, expr: &Expr, parsed: &ast::Expr<'_>) -> usize {
        if let Some(start) = self.start_of_step(parsed) {
            return start;
        }
        if let Kind::If { then, .. } = &expr.kind {
            return then.range.start;
        }

        let mut start = expr.range.start;
        for child in expr.children() {
            start = start.min(child.range.start);
        }
        start
    }

    fn kind(&self, parsed: &ast::Expr<'_>, range: &Range<usize>) -> Read<Kind> {
        if let Some(step) = self.step(parsed, range)? {
            return Ok(step);
        }

        match parsed {
            ast::Expr::Var(var) => self.name(var.id, range),
            ast::Expr::Const(constant) => match to_json(&constant.value) {
                Ok(value) => Ok(Kind::Literal(value)),
                Err(reason) => Err(self.error(reason, range)),
            },
            ast::Expr::GetAttr(get) => {
                let name = Expr::literal(get.name, range.end - get.name.len()..range.end);
                Ok(Kind::index(self.expr(&get.expr)?, name))
            }
            ast::Expr::GetItem(get) => {
                let subject = self.expr(&get.expr)?;
                Ok(Kind::index(subject, self.expr(&get.subscript_expr)?))
            }
            ast::Expr::Slice(slice) => self.slice(slice, range),
            ast::Expr::List(list) => self.list(&list.items),
            ast::Expr::Tuple(tuple) => self.list(&tuple.items),
            ast::Expr::Map(map) => self.object(map),
            ast::Expr::UnaryOp(unary) => self.unary(unary, parsed, range),
            ast::Expr::BinOp(binary) => self.binary(binary),
            ast::Expr::Compare(chain) => self.comparisons(chain),
            ast::Expr::IfExpr(conditional) => self.conditional(conditional, range),
            ast::Expr::Filter(filter) => {
                let subject = self.expr_or_null(filter.expr.as_ref(), range)?;
                self.filter(subject, self.call(filter.name, &filter.args, range)?)
            }
            ast::Expr::Test(test) => {
                let subject = self.expr(&test.expr)?;
                self.test(subject, self.call(test.name, &test.args, range)?)
            }
            ast::Expr::Call(call) => self.function_or_method(call, range),
        }
    }

    /// Lowers a part that may be left out. Its place is then empty, at the end of its parent.
    fn expr_or_null(&self, parsed: Option<&ast::Expr<'_>>, parent: &Range<usize>) -> Read<Expr> {
        match parsed {
            Some(parsed) => self.expr(parsed),
            None => Ok(Expr::literal(Value::Null, parent.end..parent.end)),
        }
    }

    fn name(&self, name: &str, range: &Range<usize>) -> Read<Kind> {
        match name {
            "null" => Ok(Kind::Literal(Value::Null)),
            "steps" => {
                let error = self.error("`steps` must be followed by a step's name", range);
                Err(error.help("write `steps.NAME.output`"))
            }
            _ => Ok(Kind::Name(name.to_owned())),
        }
    }

    fn slice(&self, slice: &ast::Slice<'_>, range: &Range<usize>) -> Read<Kind> {
        let bounds = SliceBounds {
            start: self.expr_or_null(slice.start.as_ref(), range)?,
            stop: self.expr_or_null(slice.stop.as_ref(), range)?,
            stride: self.expr_or_null(slice.step.as_ref(), range)?,
        };
        let subject = self.expr(&slice.expr)?;
        Ok(Kind::Slice(Box::new(subject), Box::new(bounds)))
    }

    fn list(&self, parsed: &[ast::Expr<'_>]) -> Read<Kind> {
        let mut items = Vec::new();
        for item in parsed {
            items.push(self.expr(item)?);
        }
        Ok(Kind::List(items))
    }

    fn object(&self, map: &ast::Map<'_>) -> Read<Kind> {
        let mut entries = Vec::new();
        for (key, value) in map.keys.iter().zip(&map.values) {
            entries.push((self.expr(key)?, self.expr(value)?));
        }
        Ok(Kind::Object(entries))
    }

    fn conditional(&self, parsed: &ast::IfExpr<'_>, range: &Range<usize>) -> Read<Kind> {
        Ok(Kind::If {
            test: Box::new(self.expr(&parsed.test_expr)?),
            then: Box::new(self.expr(&parsed.true_expr)?),
            otherwise: Box::new(self.expr_or_null(parsed.false_expr.as_ref(), range)?),
        })
    }

    fn function_or_method(&self, call: &ast::Call<'_>, range: &Range<usize>) -> Read<Kind> {
        match &call.expr {
            ast::Expr::Var(function) => self.function(self.call(function.id, &call.args, range)?),
            ast::Expr::GetAttr(method) => {
                let subject = self.expr(&method.expr)?;
                self.method(subject, self.call(method.name, &call.args, range)?)
            }
            _ => Err(self.error("only a function or a method can be called", range)),
        }
    }
}
