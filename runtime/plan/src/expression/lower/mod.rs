//! From minijinja's syntax tree to ours.

mod calls;
mod methods;

use std::ops::Range;

use minijinja::machinery::ast::{self, BinOpKind, CompareOpKind, UnaryOpKind};
use minijinja::machinery::{Span, parse_expr};
use serde_json::Value;
use stipule_contracts::json::MAX_DEPTH;
use stipule_contracts::yaml::Read;
use stipule_contracts::{Code, Diagnostic, Excerpt};

use super::tree::{Comparison, Expr, Kind, Operator, StepPart};
use super::{limits, syntax};

/// Parses the expression at `range` of `source`, all of it.
pub(super) fn parse(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    limits::expression(source, range.clone())?;
    if let Err(error) = syntax::check_expression(&source.text[range.clone()]) {
        return Err(malformed(source, range, &error));
    }
    parse_checked(source, range)
}

/// Parses as much as minijinja does, which may end at a string. Nothing may be evaluated from the
/// result.
pub(super) fn parse_start(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    limits::expression(source, range.clone())?;
    parse_checked(source, range)
}

fn parse_checked(source: &Excerpt, range: Range<usize>) -> Read<Expr> {
    let text = &source.text[range.clone()];
    if text.trim().is_empty() {
        return Err(Diagnostic::error(
            Code::InvalidExpression,
            "the expression is empty",
            &source.span,
        ));
    }

    let parsed = parse_expr(text).map_err(|error| malformed(source, range.clone(), &error))?;
    Lowering {
        source,
        offset: range.start,
    }
    .expr(&parsed, 0)
}

fn malformed(source: &Excerpt, range: Range<usize>, error: &minijinja::Error) -> Diagnostic {
    let help = syntax::hint(&source.text[range.clone()]);
    Diagnostic {
        help,
        ..Lowering {
            source,
            offset: range.start,
        }
        .syntax_error(error, range)
    }
}

pub(super) struct Lowering<'a> {
    pub source: &'a Excerpt,
    /// Where in the source the text that minijinja saw begins.
    pub offset: usize,
}

impl Lowering<'_> {
    pub(super) fn range(&self, span: Span) -> Range<usize> {
        self.offset + span.start_offset as usize..self.offset + span.end_offset as usize
    }

    pub(super) fn error(&self, message: impl Into<String>, range: &Range<usize>) -> Diagnostic {
        Diagnostic::error(
            Code::InvalidExpression,
            message,
            &self.source.locate(range.clone()),
        )
    }

    pub(super) fn syntax_error(&self, error: &minijinja::Error, whole: Range<usize>) -> Diagnostic {
        let range = error.range().map_or(whole, |range| {
            self.offset + range.start..self.offset + range.end
        });
        match error.detail().unwrap_or("cannot parse it") {
            detail if detail.contains("recursion limit") => {
                self.error("its brackets are nested too deeply".to_owned(), &range)
            }
            detail => self.error(format!("malformed expression: {detail}"), &range),
        }
    }

    pub(super) fn expr(&self, parsed: &ast::Expr<'_>, depth: usize) -> Read<Expr> {
        let range = self.range(parsed.span());
        if depth > MAX_DEPTH {
            return Err(limits::too_deep(self.source, range.start));
        }
        let mut expr = Expr {
            kind: self.kind(parsed, &range, depth + 1)?,
            range,
        };
        // minijinja starts the span of `a.b` or `a | f` at the operator.
        expr.range.start = expr
            .children()
            .iter()
            .map(|child| child.range.start)
            .fold(expr.range.start, usize::min);
        if let Kind::If { then, .. } = &expr.kind {
            expr.range.start = then.range.start;
        }
        if let Some((_, start)) = self
            .step_name(parsed)
            .or_else(|| self.step_name(subject(parsed)?))
        {
            expr.range.start = start;
        }
        Ok(expr)
    }

    fn kind(&self, parsed: &ast::Expr<'_>, range: &Range<usize>, depth: usize) -> Read<Kind> {
        let lower = |parsed| self.expr(parsed, depth);
        let boxed = |parsed| lower(parsed).map(Box::new);
        let here = |kind| Expr {
            kind,
            range: range.clone(),
        };
        let or_null = |parsed: Option<_>| {
            parsed.map_or_else(
                || {
                    Ok(Expr {
                        kind: Kind::Literal(Value::Null),
                        range: range.end..range.end,
                    })
                },
                lower,
            )
        };
        if let Some(step) = self.step(parsed, range)? {
            return Ok(step);
        }
        Ok(match parsed {
            ast::Expr::Var(var) if var.id == "null" => Kind::Literal(Value::Null),
            ast::Expr::Var(var) if var.id == "steps" => {
                return Err(self
                    .error("`steps` must be followed by a step's name", range)
                    .help("write `steps.NAME.output`"));
            }
            ast::Expr::Var(var) => Kind::Name(var.id.to_owned()),
            ast::Expr::Const(constant) => Kind::Literal(
                super::filters::to_json(&constant.value).map_err(|why| self.error(why, range))?,
            ),
            ast::Expr::GetAttr(get) => {
                let name = Expr {
                    kind: Kind::Literal(get.name.into()),
                    range: range.end - get.name.len()..range.end,
                };
                Kind::Index(boxed(&get.expr)?, Box::new(name))
            }
            ast::Expr::GetItem(get) => Kind::Index(boxed(&get.expr)?, boxed(&get.subscript_expr)?),
            ast::Expr::Slice(slice) => {
                let bounds = [
                    or_null(slice.start.as_ref())?,
                    or_null(slice.stop.as_ref())?,
                    or_null(slice.step.as_ref())?,
                ];
                Kind::Slice(boxed(&slice.expr)?, Box::new(bounds))
            }
            ast::Expr::List(list) => Kind::List(list.items.iter().map(lower).collect::<Read<_>>()?),
            ast::Expr::Tuple(tuple) => {
                Kind::List(tuple.items.iter().map(lower).collect::<Read<_>>()?)
            }
            ast::Expr::Map(map) => Kind::Object(
                map.keys
                    .iter()
                    .zip(&map.values)
                    .map(|(key, value)| Ok((lower(key)?, lower(value)?)))
                    .collect::<Read<_>>()?,
            ),
            ast::Expr::UnaryOp(unary) => {
                match (
                    &unary.op,
                    parsed
                        .as_const()
                        .and_then(|value| super::filters::to_json(&value).ok()),
                ) {
                    (UnaryOpKind::Not, _) => Kind::Not(boxed(&unary.expr)?),
                    (UnaryOpKind::Neg, Some(number)) => Kind::Literal(number),
                    (UnaryOpKind::Neg, None) => Kind::Arithmetic(
                        Box::new(here(Kind::Literal(0.into()))),
                        vec![(Operator::Subtract, lower(&unary.expr)?)],
                    ),
                }
            }
            ast::Expr::BinOp(binary) => self.binary(binary, depth)?,
            ast::Expr::Compare(chain) => {
                let rest = chain
                    .ops
                    .iter()
                    .map(|link| Ok((comparison(link.op), lower(&link.expr)?)));
                Kind::Compare(boxed(&chain.expr)?, rest.collect::<Read<_>>()?)
            }
            ast::Expr::IfExpr(choice) => Kind::If {
                test: boxed(&choice.test_expr)?,
                then: boxed(&choice.true_expr)?,
                otherwise: Box::new(or_null(choice.false_expr.as_ref())?),
            },
            ast::Expr::Filter(filter) => self.filter(
                or_null(filter.expr.as_ref())?,
                self.call(filter.name, &filter.args, range, depth)?,
            )?,
            ast::Expr::Test(test) => self.test(
                lower(&test.expr)?,
                self.call(test.name, &test.args, range, depth)?,
            )?,
            ast::Expr::Call(call) => match &call.expr {
                ast::Expr::Var(function) => {
                    self.function(self.call(function.id, &call.args, range, depth)?)?
                }
                ast::Expr::GetAttr(method) => self.method(
                    lower(&method.expr)?,
                    self.call(method.name, &call.args, range, depth)?,
                )?,
                _ => return Err(self.error("only a function or a method can be called", range)),
            },
        })
    }

    /// The name in `steps.NAME`, and where `steps` begins.
    fn step_name<'e>(&self, parsed: &'e ast::Expr<'_>) -> Option<(&'e str, usize)> {
        match subject(parsed)? {
            ast::Expr::Var(var) if var.id == "steps" => {
                Some((property(parsed)?, self.range(var.span()).start))
            }
            _ => None,
        }
    }

    /// Lowers `steps.NAME` and `steps.NAME.PART`.
    fn step(&self, parsed: &ast::Expr<'_>, range: &Range<usize>) -> Read<Option<Kind>> {
        if let Some((name, start)) = self.step_name(parsed) {
            let here = |kind| Expr {
                kind,
                range: start..range.end,
            };
            let entry = |part: StepPart| {
                (
                    here(Kind::Literal(part.name().into())),
                    here(Kind::Step(name.to_owned(), part)),
                )
            };
            return Ok(Some(Kind::Object(StepPart::ALL.map(entry).into())));
        }
        let (Some((name, _)), Some(typed)) = (
            subject(parsed).and_then(|step| self.step_name(step)),
            property(parsed),
        ) else {
            return Ok(None);
        };
        if let Some(part) = StepPart::ALL.into_iter().find(|part| part.name() == typed) {
            return Ok(Some(Kind::Step(name.to_owned(), part)));
        }
        let meant = stipule_contracts::suggest::closest(typed, StepPart::ALL.map(StepPart::name));
        let meant = meant.map_or_else(|| format!("output.{typed}"), str::to_owned);
        let error = self.error(
            format!("a step has `output`, `status` and `error`, but no `{typed}`"),
            range,
        );
        Err(Diagnostic {
            code: Code::UnknownName,
            ..error
        }
        .help(format!("did you mean `steps.{name}.{meant}`?")))
    }

    /// Gathers a run of operators of one family without recursing into it.
    fn binary(&self, last: &ast::BinOp<'_>, depth: usize) -> Read<Kind> {
        let family = Binary::of(last.op);
        let (mut first, mut links) = (&last.left, vec![last]);
        while let ast::Expr::BinOp(inner) = first
            && Binary::of(inner.op).chains_with(family)
        {
            first = &inner.left;
            links.push(inner);
        }
        let mut operands = vec![self.expr(first, depth)?];
        for link in links.iter().rev() {
            operands.push(self.expr(&link.right, depth)?);
        }
        Ok(match family {
            Binary::And => Kind::And(operands),
            Binary::Or => Kind::Or(operands),
            Binary::Concat => Kind::Text(operands.into_iter().map(Expr::in_text).collect()),
            Binary::Compare(how) => Kind::Compare(
                Box::new(operands.remove(0)),
                operands.into_iter().map(|right| (how, right)).collect(),
            ),
            Binary::Arithmetic(_) => {
                let operators = links
                    .iter()
                    .rev()
                    .filter_map(|link| match Binary::of(link.op) {
                        Binary::Arithmetic(operator) => Some(operator),
                        _ => None,
                    });
                Kind::Arithmetic(
                    Box::new(operands.remove(0)),
                    operators.zip(operands).collect(),
                )
            }
        })
    }
}

#[derive(Clone, Copy)]
enum Binary {
    And,
    Or,
    Concat,
    Compare(Comparison),
    Arithmetic(Operator),
}

impl Binary {
    fn of(operator: BinOpKind) -> Self {
        match operator {
            BinOpKind::ScAnd => Self::And,
            BinOpKind::ScOr => Self::Or,
            BinOpKind::Concat => Self::Concat,
            BinOpKind::Eq => Self::Compare(Comparison::Equal),
            BinOpKind::Ne => Self::Compare(Comparison::NotEqual),
            BinOpKind::Lt => Self::Compare(Comparison::Less),
            BinOpKind::Lte => Self::Compare(Comparison::LessOrEqual),
            BinOpKind::Gt => Self::Compare(Comparison::Greater),
            BinOpKind::Gte => Self::Compare(Comparison::GreaterOrEqual),
            BinOpKind::In => Self::Compare(Comparison::In),
            BinOpKind::Add => Self::Arithmetic(Operator::Add),
            BinOpKind::Sub => Self::Arithmetic(Operator::Subtract),
            BinOpKind::Mul => Self::Arithmetic(Operator::Multiply),
            BinOpKind::Div => Self::Arithmetic(Operator::Divide),
            BinOpKind::FloorDiv => Self::Arithmetic(Operator::FloorDivide),
            BinOpKind::Rem => Self::Arithmetic(Operator::Remainder),
            BinOpKind::Pow => Self::Arithmetic(Operator::Power),
        }
    }

    fn chains_with(self, other: Self) -> bool {
        !matches!(self, Self::Compare(_))
            && std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}

fn comparison(operator: CompareOpKind) -> Comparison {
    match operator {
        CompareOpKind::Eq => Comparison::Equal,
        CompareOpKind::Ne => Comparison::NotEqual,
        CompareOpKind::Lt => Comparison::Less,
        CompareOpKind::Lte => Comparison::LessOrEqual,
        CompareOpKind::Gt => Comparison::Greater,
        CompareOpKind::Gte => Comparison::GreaterOrEqual,
        CompareOpKind::In => Comparison::In,
        CompareOpKind::NotIn => Comparison::NotIn,
    }
}

/// The `a` of `a.b` or `a[b]`.
fn subject<'e, 's>(parsed: &'e ast::Expr<'s>) -> Option<&'e ast::Expr<'s>> {
    match parsed {
        ast::Expr::GetAttr(get) => Some(&get.expr),
        ast::Expr::GetItem(get) => Some(&get.expr),
        _ => None,
    }
}

/// The `b` of `a.b` or `a['b']`.
fn property<'e>(parsed: &'e ast::Expr<'_>) -> Option<&'e str> {
    match parsed {
        ast::Expr::GetAttr(get) => Some(get.name),
        ast::Expr::GetItem(get) => match &get.subscript_expr {
            ast::Expr::Const(constant) => constant.value.as_str(),
            _ => None,
        },
        _ => None,
    }
}
