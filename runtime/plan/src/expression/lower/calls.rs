//! Lowering filters, tests and functions.
//!
//! Those that take another filter or test by name, or that must treat null our way, become plain
//! nodes of the tree. The evaluator and the checker then need no case of their own for them.

use std::ops::Range;

use minijinja::machinery::ast::CallArg;
use serde_json::Value;
use stipule_contracts::yaml::Read;
use stipule_contracts::{Code, Diagnostic};

use super::Lowering;
use super::methods::FUNCTIONS;
use crate::expression::filters::{self, Filter};
use crate::expression::tree::{Comparison, ELEMENT, Expr, Kind, Operator};
use stipule_contracts::schema::Kinds;

const LOWERED_FILTERS: &[&str] = &[
    "attr",
    "bool",
    "default",
    "map",
    "reject",
    "rejectattr",
    "select",
    "selectattr",
    "string",
];
const COMPARING_TESTS: &[(&[&str], Comparison)] = &[
    (&["eq", "equalto", "==", "sameas"], Comparison::Equal),
    (&["ne", "!="], Comparison::NotEqual),
    (&["lt", "lessthan", "<"], Comparison::Less),
    (&["le", "<="], Comparison::LessOrEqual),
    (&["gt", "greaterthan", ">"], Comparison::Greater),
    (&["ge", ">="], Comparison::GreaterOrEqual),
    (&["in"], Comparison::In),
];
const KIND_TESTS: &[(&str, Kinds)] = &[
    ("none", Kinds::NULL),
    ("null", Kinds::NULL),
    ("undefined", Kinds::NULL),
    ("boolean", Kinds::BOOLEAN),
    ("integer", Kinds::INTEGER),
    ("int", Kinds::INTEGER),
    ("float", Kinds::FRACTION),
    ("number", Kinds::NUMBER),
    ("string", Kinds::STRING),
    ("sequence", Kinds::LIST),
    ("mapping", Kinds::OBJECT),
    ("iterable", Kinds::STRING.or(Kinds::LIST).or(Kinds::OBJECT)),
];

/// A name with its arguments, which are taken out as they are understood.
pub(super) struct Call {
    pub name: String,
    positional: std::collections::VecDeque<Expr>,
    named: Vec<(String, Expr)>,
    pub range: Range<usize>,
}

impl Call {
    fn named(&mut self, name: &str) -> Option<Expr> {
        self.named
            .iter()
            .position(|(given, _)| given == name)
            .map(|index| self.named.remove(index).1)
    }

    pub(super) fn next(&mut self, name: &str) -> Option<Expr> {
        self.positional.pop_front().or_else(|| self.named(name))
    }

    pub(super) fn here(&self, kind: Kind) -> Expr {
        Expr {
            kind,
            range: self.range.clone(),
        }
    }

    fn literal(&self, value: impl Into<Value>) -> Expr {
        self.here(Kind::Literal(value.into()))
    }

    pub(super) fn element(&self) -> Expr {
        self.here(Kind::Name(ELEMENT.to_owned()))
    }

    fn without_arguments(&self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            positional: [].into(),
            named: Vec::new(),
            range: self.range.clone(),
        }
    }

    /// Returns another call at this one's place, with one argument.
    pub(super) fn with_argument(&self, name: &str, argument: Expr) -> Self {
        Self {
            positional: [argument].into(),
            ..self.without_arguments(name)
        }
    }

    /// The call named by this one's next argument, with the remaining arguments as its own.
    pub(super) fn delegate(&mut self, name: &str) -> Self {
        let (positional, named) = (
            std::mem::take(&mut self.positional),
            std::mem::take(&mut self.named),
        );
        Self {
            name: name.to_owned(),
            positional,
            named,
            range: self.range.clone(),
        }
    }
}

impl Lowering<'_> {
    pub(super) fn call(
        &self,
        name: &str,
        arguments: &[CallArg<'_>],
        range: &Range<usize>,
        depth: usize,
    ) -> Read<Call> {
        let mut call = Call {
            name: name.to_owned(),
            positional: [].into(),
            named: Vec::new(),
            range: range.clone(),
        };
        for argument in arguments {
            match argument {
                CallArg::Pos(value) => call.positional.push_back(self.expr(value, depth)?),
                CallArg::Kwarg(name, value) => call
                    .named
                    .push(((*name).to_owned(), self.expr(value, depth)?)),
                CallArg::PosSplat(_) | CallArg::KwargSplat(_) => {
                    return Err(self.error("arguments cannot be spread with `*`", range));
                }
            }
        }
        Ok(call)
    }

    pub(super) fn filter(&self, subject: Expr, mut call: Call) -> Read<Kind> {
        let kind = match call.name.clone().as_str() {
            "attr" => Kind::Index(
                Box::new(subject),
                Box::new(self.argument(&mut call, "name")?),
            ),
            "bool" => Kind::Not(Box::new(call.here(Kind::Not(Box::new(subject))))),
            "string" => Kind::Text(vec![subject]),
            "default" | "d" => {
                let fallback = call
                    .next("default_value")
                    .unwrap_or_else(|| call.literal(""));
                match call.next("boolean").map(|flag| flag.kind) {
                    None | Some(Kind::Literal(Value::Bool(false))) => {
                        Kind::Default(Box::new(subject), Box::new(fallback))
                    }
                    Some(Kind::Literal(Value::Bool(true))) => Kind::Or(vec![subject, fallback]),
                    Some(_) => {
                        return Err(self.error(
                            "the second argument of `default` is `true` or `false`",
                            &call.range,
                        ));
                    }
                }
            }
            "map" => Kind::Map {
                list: Box::new(subject),
                each: Box::new(self.mapping(&mut call)?),
            },
            name @ ("select" | "reject" | "selectattr" | "rejectattr") => {
                let test = self.selection(&mut call, name.ends_with("attr"))?;
                let test = if name.starts_with("reject") {
                    call.here(Kind::Not(Box::new(test)))
                } else {
                    test
                };
                Kind::Select {
                    list: Box::new(subject),
                    test: Box::new(test),
                }
            }
            name => {
                let known = filters::FILTERS
                    .iter()
                    .map(|filter| filter.name)
                    .chain(LOWERED_FILTERS.iter().copied());
                let filter = Filter::among(filters::FILTERS, name)
                    .ok_or_else(|| self.unknown("filter", &call, known))?;
                let subject = match matches!(name, "join" | "sum")
                    .then(|| call.named("attribute"))
                    .flatten()
                {
                    Some(path) => call.here(Kind::Map {
                        list: Box::new(subject),
                        each: Box::new(self.attribute(&call, &path)?),
                    }),
                    None => subject,
                };
                self.bind(filter, subject, &mut call)?
            }
        };
        self.finish(&call, kind)
    }

    pub(super) fn test(&self, subject: Expr, mut call: Call) -> Read<Kind> {
        let compare = |subject, how, other| Kind::Compare(Box::new(subject), vec![(how, other)]);
        let remainder_is = |call: &Call, subject, divisor, remainder: u8| {
            let actual = call.here(Kind::Arithmetic(
                Box::new(subject),
                vec![(Operator::Remainder, divisor)],
            ));
            compare(actual, Comparison::Equal, call.literal(remainder))
        };
        let name = call.name.clone();
        let kind = if let Some((_, how)) = COMPARING_TESTS
            .iter()
            .find(|(names, _)| names.contains(&name.as_str()))
        {
            compare(subject, *how, self.argument(&mut call, "other")?)
        } else if let Some((_, kinds)) = KIND_TESTS.iter().find(|(known, _)| *known == name) {
            Kind::Is(Box::new(subject), *kinds)
        } else if let Some(test) = Filter::among(filters::TESTS, &name) {
            self.bind(test, subject, &mut call)?
        } else {
            match name.as_str() {
                "defined" => compare(subject, Comparison::NotEqual, call.literal(Value::Null)),
                "true" | "false" => {
                    compare(subject, Comparison::Equal, call.literal(name == "true"))
                }
                "odd" | "even" => {
                    remainder_is(&call, subject, call.literal(2), u8::from(name == "odd"))
                }
                "divisibleby" => {
                    let divisor = self.argument(&mut call, "num")?;
                    remainder_is(&call, subject, divisor, 0)
                }
                _ => {
                    let known = KIND_TESTS
                        .iter()
                        .map(|(name, _)| *name)
                        .chain(filters::TESTS.iter().map(|test| test.name));
                    return Err(self.unknown(
                        "test",
                        &call,
                        known.chain(["defined", "odd", "even", "divisibleby", "equalto"]),
                    ));
                }
            }
        };
        self.finish(&call, kind)
    }

    pub(super) fn function(&self, mut call: Call) -> Read<Kind> {
        if let Some((_, filter)) = FUNCTIONS
            .iter()
            .find(|(function, _)| *function == call.name)
        {
            let subject = self.argument(&mut call, "value")?;
            // The second argument of Python's `int` is a base, and that of the filter is a default.
            let kind = self.filter(subject, call.without_arguments(filter))?;
            return self.finish(&call, kind);
        }

        let kind = match call.name.as_str() {
            "dict" => Kind::Object(
                std::mem::take(&mut call.named)
                    .into_iter()
                    .map(|(key, value)| (call.literal(key), value))
                    .collect(),
            ),
            "range" => self.bind(
                &filters::RANGE,
                self.argument(&mut call, "stop")?,
                &mut call,
            )?,
            name => {
                let known = ["dict", "range"]
                    .into_iter()
                    .chain(FUNCTIONS.iter().map(|(function, _)| *function));
                let error = self.unknown("function", &call, known);
                if Filter::among(filters::FILTERS, name).is_some() {
                    return Err(error.help(format!("it is a filter; write `value | {name}`")));
                }
                return Err(error);
            }
        };
        self.finish(&call, kind)
    }

    /// What `map` computes from each item.
    fn mapping(&self, call: &mut Call) -> Read<Expr> {
        if call.positional.is_empty()
            && let Some(path) = call.named("attribute")
        {
            let value = self.attribute(call, &path)?;
            return Ok(match call.named("default") {
                Some(fallback) => call.here(Kind::Default(Box::new(value), Box::new(fallback))),
                None => value,
            });
        }
        let name = self.argument(call, "attribute")?;
        // Each would add a level to the tree that the limit on nesting does not see.
        if name.as_str() == Some("map")
            && call.positional.front().and_then(Expr::as_str) == Some("map")
        {
            return Err(self.error("`map` nests at most twice", &call.range));
        }
        let kind = self.filter(call.element(), call.delegate(self.quoted(&name)?))?;
        Ok(call.here(kind))
    }

    /// What `select` and its kin ask of each item.
    fn selection(&self, call: &mut Call, of_attribute: bool) -> Read<Expr> {
        let subject = if of_attribute {
            self.argument(call, "attribute")
                .and_then(|path| self.attribute(call, &path))?
        } else {
            call.element()
        };
        let Some(name) = call.positional.pop_front() else {
            return Ok(subject);
        };
        let kind = self.test(subject, call.delegate(self.quoted(&name)?))?;
        Ok(call.here(kind))
    }

    /// The current item's property at a dotted path.
    fn attribute(&self, call: &Call, path: &Expr) -> Read<Expr> {
        let keys: Vec<Value> = match &path.kind {
            Kind::Literal(index @ Value::Number(_)) => vec![index.clone()],
            _ => self
                .quoted(path)?
                .splitn(16, '.')
                .map(|key| key.parse::<u32>().map_or_else(|_| key.into(), Value::from))
                .collect(),
        };
        let key_at = |key| {
            Box::new(Expr {
                kind: Kind::Literal(key),
                range: path.range.clone(),
            })
        };
        Ok(keys.into_iter().fold(call.element(), |subject, key| Expr {
            kind: Kind::Index(Box::new(subject), key_at(key)),
            range: path.range.clone(),
        }))
    }

    pub(super) fn bind(
        &self,
        filter: &'static Filter,
        subject: Expr,
        call: &mut Call,
    ) -> Read<Kind> {
        let mut arguments = Vec::new();
        for (index, parameter) in filter.parameters.iter().enumerate() {
            let given = if index < filter.required {
                Some(self.argument(call, parameter.name)?)
            } else {
                call.next(parameter.name)
            };
            arguments.extend(given.map(|argument| (index, argument)));
        }
        Ok(Kind::Filter(filter, Box::new(subject), arguments))
    }

    pub(super) fn argument(&self, call: &mut Call, name: &str) -> Read<Expr> {
        call.next(name).ok_or_else(|| {
            self.error(
                format!("`{}` needs the argument `{name}`", call.name),
                &call.range,
            )
        })
    }

    fn quoted<'e>(&self, name: &'e Expr) -> Read<&'e str> {
        name.as_str()
            .ok_or_else(|| self.error("expected a name in quotes", &name.range))
    }

    pub(super) fn finish(&self, call: &Call, kind: Kind) -> Read<Kind> {
        match (call.positional.front(), call.named.first()) {
            (Some(extra), _) => Err(self.error(
                format!("`{}` takes fewer arguments", call.name),
                &extra.range,
            )),
            (_, Some((name, value))) => Err(self.error(
                format!("`{}` has no argument `{name}`", call.name),
                &value.range,
            )),
            (None, None) => Ok(kind),
        }
    }

    pub(super) fn unknown(
        &self,
        what: &str,
        call: &Call,
        known: impl Iterator<Item = &'static str>,
    ) -> Diagnostic {
        let error = self.error(format!("there is no {what} `{}`", call.name), &call.range);
        Diagnostic {
            code: Code::UnknownName,
            ..error
        }
        .suggest(&call.name, known)
    }
}
