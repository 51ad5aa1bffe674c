//! Lowering the statements of a template.

use minijinja::machinery::Span;
use minijinja::machinery::ast::{self, Stmt};
use stipule_source::yaml::Read;

use super::Lowering;
use crate::expression::tree::{Expr, Loop, Statement};

impl Lowering<'_> {
    pub(in crate::expression) fn statements(&self, parsed: &[Stmt<'_>]) -> Read<Vec<Statement>> {
        parsed
            .iter()
            .map(|statement| self.statement(statement))
            .collect()
    }

    fn statement(&self, parsed: &Stmt<'_>) -> Read<Statement> {
        match parsed {
            Stmt::Template(template) => self.statements(&template.children).map(Statement::Block),
            Stmt::EmitRaw(raw) => {
                let text = Expr::literal(raw.raw, self.range(raw.span()));
                Ok(Statement::Write(text))
            }
            Stmt::EmitExpr(emit) => Ok(Statement::Write(self.expr(&emit.expr)?.into_text_part())),
            Stmt::Set(set) => self.assignment(&set.target, &set.expr),
            Stmt::WithBlock(block) => self.with_block(block),
            Stmt::IfCond(branches) => self.if_statement(branches),
            Stmt::ForLoop(for_loop) if !for_loop.recursive => self.for_loop(for_loop),

            Stmt::ForLoop(recursive) => self.unsupported(recursive.span()),
            Stmt::SetBlock(statement) => self.unsupported(statement.span()),
            Stmt::AutoEscape(statement) => self.unsupported(statement.span()),
            Stmt::FilterBlock(statement) => self.unsupported(statement.span()),
            Stmt::Do(statement) => self.unsupported(statement.span()),
            Stmt::Block(statement) => self.unsupported(statement.span()),
            Stmt::Import(statement) => self.unsupported(statement.span()),
            Stmt::FromImport(statement) => self.unsupported(statement.span()),
            Stmt::Extends(statement) => self.unsupported(statement.span()),
            Stmt::Include(statement) => self.unsupported(statement.span()),
            Stmt::Macro(statement) => self.unsupported(statement.span()),
            Stmt::CallBlock(statement) => self.unsupported(statement.span()),
        }
    }

    fn assignment(&self, target: &ast::Expr<'_>, value: &ast::Expr<'_>) -> Read<Statement> {
        Ok(Statement::Set(self.variable(target)?, self.expr(value)?))
    }

    fn with_block(&self, block: &ast::WithBlock<'_>) -> Read<Statement> {
        let mut body = Vec::new();
        for (target, value) in &block.assignments {
            body.push(self.assignment(target, value)?);
        }
        body.extend(self.statements(&block.body)?);
        Ok(Statement::Block(body))
    }

    fn if_statement(&self, parsed: &ast::IfCond<'_>) -> Read<Statement> {
        let then = self.statements(&parsed.true_body)?;
        let otherwise = self.statements(&parsed.false_body)?;
        let test = self.expr(&parsed.expr)?;
        Ok(Statement::If {
            test,
            then,
            otherwise,
        })
    }

    fn for_loop(&self, parsed: &ast::ForLoop<'_>) -> Read<Statement> {
        let targets = match &parsed.target {
            ast::Expr::List(list) => &list.items,
            ast::Expr::Tuple(tuple) => &tuple.items,
            single => std::slice::from_ref(single),
        };
        let mut names = Vec::new();
        for target in targets {
            names.push(self.variable(target)?);
        }

        let list = self.expr(&parsed.iter)?;
        let filter = match &parsed.filter_expr {
            Some(filter) => Some(self.expr(filter)?),
            None => None,
        };
        Ok(Statement::For(Box::new(Loop {
            names,
            list,
            filter,
            body: self.statements(&parsed.body)?,
            otherwise: self.statements(&parsed.else_body)?,
        })))
    }

    /// Returns the name that is assigned to.
    fn variable(&self, target: &ast::Expr<'_>) -> Read<String> {
        match target {
            ast::Expr::Var(var) => Ok(var.id.to_owned()),
            other => Err(self.error("expected one name", &self.range(other.span()))),
        }
    }

    fn unsupported(&self, span: Span) -> Read<Statement> {
        let message =
            "a prompt template supports only `if`, `for`, `set NAME = …`, `with` and `raw`";
        Err(self.error(message, &self.range(span)))
    }
}
