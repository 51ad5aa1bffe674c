//! Checking a prompt template.

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::Type;
use stipule_contracts::{Code, Report};

use super::names::membership;
use super::operators::number;
use super::{Names, Typer, access, filters, narrow};
use crate::expression::Template;
use crate::expression::template::{ITERABLE, Loop, Statement};
use crate::expression::tree::{Expr, Kind};

impl Template {
    pub(crate) fn check(&self, names: &Names<'_>, report: &Report) {
        Typer {
            is_template: true,
            ..Typer::new(&self.source, report)
        }
        .block(&self.body, names.clone());
    }
}

impl Typer<'_> {
    /// Gives the names as they are after the block.
    fn block<'n>(&self, body: &[Statement], mut names: Names<'n>) -> Names<'n> {
        for statement in body {
            match statement {
                Statement::Write(expr) => _ = self.written(expr, &names),
                Statement::Set(name, expr) => names = names.with(name, self.of(expr, &names)),
                Statement::If {
                    test,
                    then,
                    otherwise,
                } => {
                    self.of(test, &names);
                    let ends = [
                        self.block(then, names.given(test, true)),
                        self.block(otherwise, names.given(test, false)),
                    ];
                    let before = names.values.len();
                    for (name, _) in ends.iter().flat_map(|end| &end.values[before..]) {
                        names = names.with(
                            name,
                            Type::union(
                                ends.iter()
                                    .map(|end| end.get(name).unwrap_or_else(Type::null)),
                            ),
                        );
                    }
                }
                Statement::For(each) => self.repeat(each, &names),
                Statement::Block(body) => _ = self.block(body, names.clone()),
            }
        }
        names
    }

    fn repeat(&self, each: &Loop, names: &Names<'_>) {
        let of = self.expect(&each.list, ITERABLE, "`for`", names);
        let keys = filters::keys(&narrow::of_kinds(&of, Kinds::OBJECT));
        let item = filters::as_list(&narrow::of_kinds(&of, Kinds::LIST))
            .item()
            .or(keys);
        let mut inside = names.given(&each.list, true);
        match (&each.names[..], filters::as_list(&item)) {
            ([name], _) => {
                let key = Expr {
                    kind: Kind::Name(name.clone()),
                    range: 0..0,
                };
                inside = inside
                    .with(name, item)
                    .given(&membership(&each.list, &key), true);
            }
            (several, parts) => {
                let length = several.len();
                if matches!(item.kinds(), Kinds::ANY) {
                    self.doubt(&each.list, Kinds::LIST);
                } else if !item.is_invalid()
                    && !item.is_never()
                    && (item.kinds() != Kinds::LIST || parts.length() != (length, Some(length)))
                {
                    let message = format!(
                        "the items of {} are not lists of {length}",
                        self.quote(&each.list)
                    );
                    self.fail(
                        self.diagnostic(Code::WrongOperand, message, &each.list.range)
                            .help("to go through an object, add `| items`"),
                    );
                }
                let part = |at| {
                    if item.kinds() == Kinds::LIST {
                        access::position(&item, Some(at))
                    } else {
                        Type::invalid()
                    }
                };
                inside = several
                    .iter()
                    .zip(0..)
                    .fold(inside, |inside, (name, at)| inside.with(name, part(at)));
            }
        }
        if let Some(filter) = &each.filter {
            self.of(filter, &inside);
            inside = inside.given(filter, true);
        }
        let counts = ["index", "index0", "revindex", "revindex0", "length"]
            .map(|name| (name, number(true, (0.0, f64::INFINITY))));
        let position = Type::record(
            counts
                .into_iter()
                .chain(["first", "last"].map(|name| (name, Type::boolean()))),
        );
        self.block(&each.body, inside.with("loop", position));
        self.block(&each.otherwise, names.clone());
    }
}
