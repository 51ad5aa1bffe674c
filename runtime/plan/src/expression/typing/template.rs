//! Checking a prompt template.

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_source::{Code, Report};

use super::bounds::{Interval, Length};
use super::condition::membership;
use super::typer::Typer;
use super::{TypeEnv, narrow, parts};
use crate::expression::Template;
use crate::expression::placeholders::Dialect;
use crate::expression::tree::{Expr, Kind, Loop, Statement};

impl Template {
    /// Reports the mistakes in its expressions.
    pub(crate) fn check(&self, env: &TypeEnv<'_>, report: &Report) {
        let mut typer = Typer::new(&self.source, report);
        typer.dialect = Dialect::Template;
        typer.check_block(&self.body, env.clone());
    }
}

impl Typer<'_> {
    /// Returns the environment as it is after the statements.
    fn check_block<'e>(&self, body: &[Statement], mut env: TypeEnv<'e>) -> TypeEnv<'e> {
        for statement in body {
            match statement {
                Statement::Write(expr) => {
                    self.infer_written(expr, &env);
                }
                Statement::Set(name, expr) => env = env.with(name, self.infer(expr, &env)),
                Statement::If {
                    test,
                    then,
                    otherwise,
                } => env = self.check_if(test, then, otherwise, env),
                Statement::For(for_loop) => self.check_loop(for_loop, &env),
                Statement::Block(body) => {
                    self.check_block(body, env.clone());
                }
            }
        }
        env
    }

    /// A name that is set in a branch stays set after it. It is null where the other branch has no
    /// such name.
    fn check_if<'e>(
        &self,
        test: &Expr,
        then: &[Statement],
        otherwise: &[Statement],
        mut env: TypeEnv<'e>,
    ) -> TypeEnv<'e> {
        self.infer(test, &env);
        let after_then = self.check_block(then, env.if_true(test));
        let after_otherwise = self.check_block(otherwise, env.if_false(test));

        let outer_count = env.variables.len();
        for branch in [&after_then, &after_otherwise] {
            for (name, _) in &branch.variables[outer_count..] {
                let if_true = after_then.get(name).unwrap_or_else(Type::null);
                let if_false = after_otherwise.get(name).unwrap_or_else(Type::null);
                env = env.with(name, if_true.or(if_false));
            }
        }
        env
    }

    fn check_loop(&self, for_loop: &Loop, env: &TypeEnv<'_>) {
        let iterable = self.expect(&for_loop.list, Loop::ITERABLE, "`for`", env);
        let keys = parts::keys(&narrow::by_kinds(&iterable, Kinds::OBJECT));
        let items = parts::as_list(&narrow::by_kinds(&iterable, Kinds::LIST)).item();
        let item = items.or(keys);

        // The body runs only if there is something to go through.
        let mut inside = env.if_true(&for_loop.list);
        if let [name] = for_loop.names.as_slice() {
            let variable = Expr::detached(Kind::Name(name.clone()));
            let is_in_list = membership(&variable, &for_loop.list);
            inside = inside.with(name, item).if_true(&is_in_list);
        } else {
            self.check_unpacking(&item, for_loop);
            for (position, name) in for_loop.names.iter().enumerate() {
                inside = inside.with(name, unpacked(&item, position));
            }
        }

        if let Some(filter) = &for_loop.filter {
            self.infer(filter, &inside);
            inside = inside.if_true(filter);
        }
        self.check_block(&for_loop.body, inside.with("loop", loop_variable_type()));
        self.check_block(&for_loop.otherwise, env.clone());
    }

    /// Checks that each item is a list with one part for each of the loop's names.
    fn check_unpacking(&self, item: &Type, for_loop: &Loop) {
        let list = &for_loop.list;
        if item.kinds() == Kinds::ANY {
            self.warn_unproved(list, Kinds::LIST);
            return;
        }

        let count = for_loop.names.len();
        let length = Length::of_list(&parts::as_list(item));
        let fits = item.kinds() == Kinds::LIST && length == Length::exactly(count);
        if fits || item.is_invalid() || item.is_never() {
            return;
        }

        let message = format!(
            "the items of {} are not lists of {count} values",
            self.quote(list)
        );
        let error = self.error(Code::WrongOperand, message, &list.range);
        self.fail(error.help("to loop over an object, add `| items`"));
    }
}

/// Returns the type of one part of an item that is taken apart.
fn unpacked(item: &Type, position: usize) -> Type {
    if item.kinds() == Kinds::LIST {
        parts::element(item, Some(position as i128))
    } else {
        Type::invalid()
    }
}

fn loop_variable_type() -> Type {
    let count = || Interval::NON_NEGATIVE.integers();
    Type::record([
        ("index", count()),
        ("index0", count()),
        ("revindex", count()),
        ("revindex0", count()),
        ("length", count()),
        ("first", Type::boolean()),
        ("last", Type::boolean()),
    ])
}
