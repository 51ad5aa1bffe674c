//! The types of expressions. Whatever passes here without a word cannot meet a value of the wrong
//! type in `eval`.

mod access;
mod filters;
mod names;
mod narrow;
mod operators;
mod placeholders;
mod template;

use std::cell::Cell;
use std::ops::Range;

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Field, Keywords, List, Object, Type, Variant};
use stipule_contracts::{Code, Diagnostic, Excerpt, Report, Span, json};

pub(crate) use self::names::{Names, StepType};
use super::eval::Evaluator;
use super::tree::{ELEMENT, Expr, Kind};
use super::{Expression, Form, Formula, unknown_name};

/// A formula with the type of each of its parts.
pub(crate) struct Typed<'a> {
    pub formula: &'a Formula,
    pub of: Type,
    pub parts: Vec<Typed<'a>>,
    /// Whether a warning has said that too little is known about it.
    pub is_doubted: bool,
}

impl Formula {
    pub(crate) fn typed(&self, names: &Names<'_>, report: &Report) -> Typed<'_> {
        let parts: Vec<_> = match &self.form {
            Form::List(items) => items.iter().map(|item| item.typed(names, report)).collect(),
            Form::Map(map) => map
                .values()
                .map(|(_, value)| value.typed(names, report))
                .collect(),
            Form::Expression(_) | Form::Invalid => Vec::new(),
        };
        let (types, mut is_doubted) = (
            parts.iter().map(|part| part.of.clone()),
            parts.iter().any(|part| part.is_doubted),
        );
        let of = match &self.form {
            Form::List(_) => Type::list(List::exactly(types.collect())),
            Form::Map(map) => Type::record(map.keys().map(String::as_str).zip(types)),
            Form::Expression(expression) => {
                let expression = expression.for_checking();
                let typer = Typer::new(&expression.source, report);
                let of = typer.of(&expression.root, names);
                is_doubted = typer.has_doubted.get();
                of
            }
            Form::Invalid => Type::invalid(),
        };
        Typed {
            formula: self,
            of,
            parts,
            is_doubted,
        }
    }

    /// The list that this must be, as `for_each` takes it.
    pub(crate) fn as_list(&self, names: &Names<'_>, report: &Report) -> List {
        let of = match &self.form {
            Form::Expression(expression) => {
                let expression = expression.for_checking();
                Typer::new(&expression.source, report).expect(
                    &expression.root,
                    Kinds::LIST,
                    "`for_each`",
                    names,
                )
            }
            _ => self.typed(names, report).of,
        };
        filters::as_list(&of)
    }
}

impl Expression {
    pub(crate) fn type_of(&self, names: &Names<'_>, report: &Report) -> Type {
        let checked = self.for_checking();
        Typer::new(&checked.source, report).of(&checked.root, names)
    }

    /// Reports only names and properties that do not exist, for an expression whose failure is
    /// handled when it runs.
    pub(crate) fn check_names(&self, names: &Names<'_>, report: &Report) {
        let all = Report::default();
        self.type_of(names, &all);
        all.finish()
            .into_iter()
            .filter(|it| matches!(it.code, Code::UnknownName | Code::UnknownProperty))
            .for_each(|it| report.add(it));
    }

    /// The place of the expression itself, without its quotes and braces.
    pub(crate) fn place(&self) -> Span {
        if matches!(self.root.kind, Kind::Literal(_) | Kind::Text(_)) {
            self.span().clone()
        } else {
            self.source.locate(self.root.range.clone())
        }
    }

    /// How to keep it from being null.
    pub(crate) fn null_advice(&self, names: &Names<'_>) -> String {
        null_advice(&self.root, names)
    }
}

fn null_advice(expr: &Expr, names: &Names<'_>) -> String {
    match names.unfinished_step(expr) {
        Some(step) => format!(
            "`{step}` may be skipped or fail, and its output is then null; add `| default(…)`, or test `steps.{step}.status == 'succeeded'` first"
        ),
        None => {
            "whatever may be absent reads as null; add `| default(…)`, or test it first".to_owned()
        }
    }
}

struct Typer<'a> {
    source: &'a Excerpt,
    report: &'a Report,
    has_doubted: Cell<bool>,
    is_template: bool,
}

impl<'a> Typer<'a> {
    fn new(source: &'a Excerpt, report: &'a Report) -> Self {
        Self {
            source,
            report,
            has_doubted: Cell::new(false),
            is_template: false,
        }
    }

    fn diagnostic(&self, code: Code, message: String, range: &Range<usize>) -> Diagnostic {
        Diagnostic::error(code, message, &self.source.locate(range.clone()))
    }

    fn fail(&self, error: Diagnostic) -> Type {
        self.report.add(error);
        Type::invalid()
    }

    fn quote(&self, expr: &Expr) -> String {
        let text = self.source.text.get(expr.range.clone()).unwrap_or_default();
        format!(
            "`{}`",
            json::shorten(&text.split_whitespace().collect::<Vec<_>>().join(" "), 80)
        )
    }

    /// Warns, once for each expression, that `expr` may not be of the kinds that are wanted.
    fn doubt(&self, expr: &Expr, wanted: Kinds) {
        if !self.has_doubted.replace(true) {
            let warning = self.diagnostic(
                Code::Unproved,
                format!("cannot prove that {} is {wanted}", self.quote(expr)),
                &expr.range,
            );
            self.report.add(
                warning.into_warning().help(
                    "give it a `type` in a schema; until then it is checked only when it runs",
                ),
            );
        }
    }

    fn expect(&self, expr: &Expr, wanted: Kinds, user: &str, names: &Names<'_>) -> Type {
        self.require(expr, self.of(expr, names), wanted, user, names)
    }

    /// Holds the type of `expr` to the kinds that `user` takes, and gives what is left of it.
    fn require(&self, expr: &Expr, of: Type, wanted: Kinds, user: &str, names: &Names<'_>) -> Type {
        if wanted.contains(of.kinds()) {
            return of;
        }
        let is_vague = |variant: &Variant| {
            matches!(variant, Variant::Unknown | Variant::Any(_))
                && variant.kinds().overlaps(wanted)
        };
        // A schema without a `type` describes some kinds and leaves the rest open.
        let is_leftover =
            |variant: &Variant| matches!(variant, Variant::Any(_)) && of.kinds().overlaps(wanted);
        let wrong: Type = of
            .variants()
            .iter()
            .filter(|it| !wanted.contains(it.kinds()) && !is_vague(it) && !is_leftover(it))
            .cloned()
            .collect();
        let example = wrong
            .examples()
            .into_iter()
            .find(|example| !wanted.admits(example));
        if example.is_none()
            && wrong
                .variants()
                .iter()
                .all(|variant| variant.kinds().overlaps(wanted))
        {
            self.doubt(expr, wanted);
            return narrow::of_kinds(&of, wanted);
        }
        let found = example.as_ref().map_or(wrong.kinds(), Kinds::of);
        let verb = if of.kinds().overlaps(wanted) {
            "may be"
        } else {
            "is"
        };
        let found_name = if found == Kinds::FRACTION && wanted.contains(Kinds::INTEGER) {
            "a fraction".to_owned()
        } else {
            found.to_string()
        };
        let error = self.diagnostic(
            Code::WrongOperand,
            format!(
                "{user} takes {wanted}, but {} {verb} {found_name}",
                self.quote(expr)
            ),
            &expr.range,
        );
        self.fail(
            Diagnostic {
                help: (found == Kinds::NULL).then(|| null_advice(expr, names)),
                ..error
            }
            .counterexample(example),
        )
    }

    fn of(&self, expr: &Expr, names: &Names<'_>) -> Type {
        match &expr.kind {
            Kind::Literal(value) => {
                self.check_plain_text(value, expr, names);
                Type::constant(value.clone())
            }
            Kind::Name(name) => names
                .get(name)
                .unwrap_or_else(|| self.unknown(name, expr, names)),
            Kind::Step(name, part) => match names.step(name) {
                Some(step) => access::field(&step, part.name()),
                None => self.unknown("steps", expr, names),
            },
            Kind::Malformed(_) => Type::unknown(),
            Kind::Index(subject, key) => self.index(subject, key, names),
            Kind::Slice(subject, bounds) => self.slice(subject, bounds, names),
            Kind::List(items) => Type::list(List::exactly(
                items.iter().map(|item| self.of(item, names)).collect(),
            )),
            Kind::Object(entries) => self.object(entries, names),
            Kind::Text(parts) => {
                operators::text(parts.iter().map(|part| self.written(part, names)).collect())
            }
            Kind::Not(operand) | Kind::Is(operand, _) => self.boolean(&self.of(operand, names)),
            Kind::And(operands) => self.either(operands, false, names),
            Kind::Or(operands) => self.either(operands, true, names),
            Kind::Arithmetic(first, rest) => self.arithmetic(first, rest, names),
            Kind::Compare(first, rest) => self.comparisons(first, rest, names),
            Kind::If {
                test,
                then,
                otherwise,
            } => {
                self.of(test, names);
                self.of(then, &names.given(test, true))
                    .or(self.of(otherwise, &names.given(test, false)))
            }
            Kind::Default(value, fallback) => {
                let of = self.of(value, names);
                let fallback = self.of(fallback, &names.given_null(value));
                if of.kinds().contains(Kinds::NULL) {
                    narrow::of_kinds(&of, Kinds::ANY.without(Kinds::NULL)).or(fallback)
                } else {
                    of
                }
            }
            Kind::Map { list, each } => {
                let list = filters::as_list(&self.expect(list, Kinds::LIST, "`map`", names));
                filters::list_of(
                    self.of(each, &names.with(ELEMENT, list.item())),
                    list.length(),
                )
            }
            Kind::Select { list, test } => {
                let list = filters::as_list(&self.expect(list, Kinds::LIST, "`select`", names));
                let inside = names.with(ELEMENT, list.item());
                self.of(test, &inside);
                filters::part_of(
                    &list,
                    inside
                        .given(test, true)
                        .get(ELEMENT)
                        .unwrap_or_else(Type::invalid),
                    (0, list.length().1),
                )
            }
            Kind::Filter(filter, subject, arguments) => {
                match (
                    self.filter(filter, subject, arguments, names),
                    names.truth(expr),
                ) {
                    (of, Some(holds)) => narrow::by_truth(&of, holds),
                    (of, None) => of,
                }
            }
        }
    }

    fn unknown(&self, name: &str, expr: &Expr, names: &Names<'_>) -> Type {
        self.fail(unknown_name(
            name,
            &self.source.locate(expr.range.clone()),
            &names.visible(),
        ))
    }

    fn boolean(&self, operand: &Type) -> Type {
        if operand.is_invalid() {
            Type::invalid()
        } else {
            Type::boolean()
        }
    }

    /// `or` gives the first operand that is true, and `and` the first that is not; or else the
    /// last.
    fn either(&self, operands: &[Expr], decisive: bool, names: &Names<'_>) -> Type {
        let (mut names, mut results, mut is_reached) = (names.clone(), Vec::new(), true);
        for (index, operand) in operands.iter().enumerate() {
            let of = self.of(operand, &names);
            results.extend(is_reached.then(|| {
                if index + 1 < operands.len() {
                    narrow::by_truth(&of, decisive)
                } else {
                    of.clone()
                }
            }));
            is_reached &= !narrow::by_truth(&of, !decisive).is_never();
            names = names.given(operand, !decisive);
        }
        Type::union(results)
    }

    fn object(&self, entries: &[(Expr, Expr)], names: &Names<'_>) -> Type {
        let types: Vec<_> = entries
            .iter()
            .map(|(key, value)| (self.of(key, names), self.of(value, names)))
            .collect();
        let named = types.iter().map(|(key, of)| match key.constants()?[..] {
            [key] => Some((
                json::to_text(key).into_owned(),
                Field {
                    of: of.clone(),
                    required: true,
                },
            )),
            _ => None,
        });
        match named.collect::<Option<indexmap::IndexMap<_, _>>>() {
            Some(fields) => Variant::Object(Object {
                fields: fields.into(),
                rest: None,
                keywords: Keywords::default(),
            })
            .into(),
            None => {
                let rest = Some(Type::union(types.into_iter().map(|(_, of)| of)));
                vague(
                    Variant::Object(Object {
                        fields: Default::default(),
                        rest,
                        keywords: Keywords::default(),
                    })
                    .into(),
                )
            }
        }
    }

    /// The type of something that is written into text, where null would read as the word.
    fn written(&self, expr: &Expr, names: &Names<'_>) -> Type {
        let of = self.of(expr, names);
        let may_be_null = |of: &Type| {
            of.variants()
                .iter()
                .any(|variant| variant.kinds() == Kinds::NULL)
        };
        if !may_be_null(&of) || matches!(expr.kind, Kind::Literal(_)) {
            return of;
        }
        let message = format!(
            "{} may be null, which would be written as \"null\"",
            self.quote(expr)
        );
        let found = self
            .diagnostic(Code::NullInText, message, &expr.range)
            .help(null_advice(expr, names))
            .counterexample(Some(Value::Null));
        if may_be_null(
            &Typer::new(self.source, &Report::default()).of(expr, &names.if_all_succeed(expr)),
        ) {
            self.report.add(found.into_warning());
            return of;
        }
        self.fail(found)
    }
}

/// Some values of `bound`, with no way to tell which.
fn vague(bound: Type) -> Type {
    Type::computed(vec![Type::unknown()], bound, |_| None)
}

/// The type of a node whose operands have these types. Its examples come from evaluating it.
fn computed(
    operands: Vec<Type>,
    bound: Type,
    node: impl Fn(Box<Expr>, Vec<Expr>) -> Kind + Send + Sync + 'static,
) -> Type {
    Type::computed(operands, bound, move |values| {
        let mut literals = values.iter().map(|&value| Expr {
            kind: Kind::Literal(value.clone()),
            range: 0..0,
        });
        let expr = Expr {
            kind: node(Box::new(literals.next()?), literals.collect()),
            range: 0..0,
        };
        Evaluator::new("")
            .eval(&expr, &Value::Null)
            .ok()
            .map(std::borrow::Cow::into_owned)
    })
}
