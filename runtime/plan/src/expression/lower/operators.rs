//! Lowering unary and binary operators.

use std::ops::Range;

use minijinja::machinery::ast::{self, BinOpKind, CompareOpKind, UnaryOpKind};
use stipule_source::yaml::Read;

use super::Lowering;
use crate::expression::filters::to_json;
use crate::expression::tree::{Comparison, Expr, Kind, Operator};

/// What a binary operator becomes in our tree.
#[derive(Clone, Copy)]
enum Binary {
    And,
    Or,
    Concat,
    Compare(Comparison),
    Arithmetic(Operator),
}

impl Lowering<'_> {
    /// Lowers `not a` or `-a`. `whole` is the node that holds `unary`.
    pub(super) fn unary(
        &self,
        unary: &ast::UnaryOp<'_>,
        whole: &ast::Expr<'_>,
        range: &Range<usize>,
    ) -> Read<Kind> {
        if matches!(unary.op, UnaryOpKind::Not) {
            return Ok(Kind::negation(self.expr(&unary.expr)?));
        }
        if let Some(constant) = whole.as_const()
            && let Ok(number) = to_json(&constant)
        {
            return Ok(Kind::Literal(number));
        }

        let zero = Expr::literal(0, range.clone());
        let operand = self.expr(&unary.expr)?;
        Ok(Kind::arithmetic(zero, Operator::Subtract, operand))
    }

    /// Lowers a run of operators of one family to one flat node, without recursing into the run.
    pub(super) fn binary(&self, last: &ast::BinOp<'_>) -> Read<Kind> {
        let family = Binary::of(last.op);
        let mut leftmost = &last.left;
        let mut links = vec![last];
        while let ast::Expr::BinOp(inner) = leftmost
            && Binary::of(inner.op).chains_with(family)
        {
            leftmost = &inner.left;
            links.push(inner);
        }
        links.reverse();

        let first = self.expr(leftmost)?;
        match family {
            Binary::And => self.operands(first, &links).map(Kind::And),
            Binary::Or => self.operands(first, &links).map(Kind::Or),
            Binary::Concat => {
                let parts = self.operands(first, &links)?.into_iter();
                Ok(Kind::Text(parts.map(Expr::into_text_part).collect()))
            }
            Binary::Compare(comparison) => {
                Ok(Kind::comparison(first, comparison, self.expr(&last.right)?))
            }
            Binary::Arithmetic(_) => {
                let mut rest = Vec::new();
                for link in links {
                    if let Binary::Arithmetic(operator) = Binary::of(link.op) {
                        rest.push((operator, self.expr(&link.right)?));
                    }
                }
                Ok(Kind::Arithmetic(Box::new(first), rest))
            }
        }
    }

    /// Lowers a chain such as `a < b <= c`.
    pub(super) fn comparisons(&self, chain: &ast::Compare<'_>) -> Read<Kind> {
        let first = self.expr(&chain.expr)?;
        let mut rest = Vec::new();
        for link in &chain.ops {
            rest.push((comparison(link.op), self.expr(&link.expr)?));
        }
        Ok(Kind::Compare(Box::new(first), rest))
    }

    fn operands(&self, first: Expr, links: &[&ast::BinOp<'_>]) -> Read<Vec<Expr>> {
        let mut operands = vec![first];
        for link in links {
            operands.push(self.expr(&link.right)?);
        }
        Ok(operands)
    }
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

    /// Says whether two operators can share a node. Comparisons cannot, since `(a < b) < c` is not
    /// `a < b < c`.
    fn chains_with(self, other: Self) -> bool {
        matches!(
            (self, other),
            (Self::And, Self::And)
                | (Self::Or, Self::Or)
                | (Self::Concat, Self::Concat)
                | (Self::Arithmetic(_), Self::Arithmetic(_))
        )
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
