//! The types of filters' results.

use serde_json::json;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Type, Variant};
use stipule_contracts::{Code, Diagnostic};

use super::access::{self, shapes};
use super::operators::{add_lengths, interval, is_whole, number, text_length};
use super::{Names, Typer, computed, narrow, vague};
use crate::expression::filters::{Filter, TESTS};
use crate::expression::methods::{TRUNCATE_LEEWAY, TRUNCATE_LENGTH};
use crate::expression::tree::{ELEMENT, Expr, Kind};

type Length = (usize, Option<usize>);

/// One list that stands for all those of a type.
pub(super) fn as_list(of: &Type) -> List {
    let each = shapes(of)
        .into_iter()
        .map(|variant| match (variant.as_list(), variant) {
            (Some(list), _) => list,
            (_, Variant::Invalid) => List::of(Type::invalid(), (0, None)),
            _ => List::of(Type::unknown(), (0, None)),
        });
    let merge = |a: List, b: List| {
        let ((a_least, a_most), (b_least, b_most)) = (a.length(), b.length());
        List::of(
            a.item().or(b.item()),
            (
                a_least.min(b_least),
                a_most.zip(b_most).map(|(a, b)| a.max(b)),
            ),
        )
    };
    each.reduce(merge)
        .unwrap_or_else(|| List::of(Type::never(), (0, None)))
}

pub(super) fn list_of(item: Type, length: Length) -> Type {
    if item.is_invalid() {
        item
    } else {
        Type::list(List::of(item, length))
    }
}

/// Some of a list's items, which stay distinct if they were.
pub(super) fn part_of(list: &List, item: Type, length: Length) -> Type {
    let mut part = List::of(item, length);
    part.keywords.0.extend(
        list.keywords
            .0
            .iter()
            .filter(|(keyword, _)| keyword == "uniqueItems")
            .cloned(),
    );
    if part.rest.is_invalid() {
        part.rest
    } else {
        Type::list(part)
    }
}

pub(super) fn chained(lists: &[Type]) -> Type {
    let lists: Vec<_> = lists.iter().map(as_list).collect();
    list_of(
        Type::union(lists.iter().map(List::item)),
        lists
            .iter()
            .map(List::length)
            .fold((0, Some(0)), add_lengths),
    )
}

/// The type of any of an object's values.
pub(super) fn values(of: &Type) -> Type {
    Type::union(shapes(of).into_iter().map(|variant| {
        match variant.as_object() {
            Some(object) => Type::union(
                object
                    .fields
                    .values()
                    .map(|field| field.of.clone())
                    .chain(access::undeclared(&object)),
            ),
            None if variant.kinds().overlaps(Kinds::OBJECT) => Type::unknown(),
            None => variant.into(),
        }
    }))
}

/// The type of any of an object's keys.
pub(super) fn keys(of: &Type) -> Type {
    Type::union(shapes(of).iter().map(|variant| {
        match variant.as_object().filter(|object| object.rest.is_none()) {
            Some(object) => object
                .fields
                .keys()
                .map(|name| Variant::Constant(name.as_str().into()))
                .collect(),
            None => vague(Type::scalar(Kinds::STRING)),
        }
    }))
}

fn length(of: &Type) -> Type {
    Type::union(shapes(of).into_iter().map(|variant| {
        let (shortest, longest) = match (variant.as_list(), variant.as_object(), variant.kinds()) {
            (Some(list), ..) => list.length(),
            (_, Some(object), _) => (
                object
                    .fields
                    .values()
                    .filter(|field| field.required)
                    .count(),
                object.rest.is_none().then(|| object.fields.len()),
            ),
            (.., Kinds::STRING) => text_length(&variant.into()),
            _ => (0, None),
        };
        number(
            true,
            (
                shortest as f64,
                longest.map_or(f64::INFINITY, |longest| longest as f64),
            ),
        )
    }))
}

/// Returns the most characters that `truncate` leaves, if its `length` and `leeway` are known.
fn truncated_length(arguments: &[(usize, Expr)], given: &[Type]) -> Option<usize> {
    let size =
        |parameter, default| match arguments.iter().position(|(index, _)| *index == parameter) {
            Some(at) => usize::try_from(access::only_integer(&given[at])?).ok(),
            None => Some(default),
        };
    size(0, TRUNCATE_LENGTH)?.checked_add(size(3, TRUNCATE_LEEWAY)?)
}

impl Typer<'_> {
    pub(super) fn filter(
        &self,
        filter: &'static Filter,
        subject: &Expr,
        arguments: &[(usize, Expr)],
        names: &Names<'_>,
    ) -> Type {
        let user = format!("`{}`", filter.name);
        let of = self.expect(subject, filter.subject, &user, names);
        let mut operands = vec![of.clone()];
        for (index, argument) in arguments {
            let parameter = &filter.parameters[*index];
            operands.push(self.expect(
                argument,
                parameter.kinds,
                &format!("the `{}` of {user}", parameter.name),
                names,
            ));
            if let ("attribute", Some(paths)) = (parameter.name, argument.as_str()) {
                self.attributes(&as_list(&of).item(), paths, argument, names);
            }
        }
        if operands.iter().any(Type::is_invalid) {
            return Type::invalid();
        }
        if let Some(error) = self.try_out(filter, &operands, subject, arguments) {
            return self.fail(error);
        }
        if Filter::among(TESTS, filter.name).is_some_and(|test| std::ptr::eq(test, filter)) {
            return Type::boolean();
        }
        let (list, given, string) = (as_list(&of), &operands[1..], || Type::scalar(Kinds::STRING));
        let (low, high) = if Kinds::NUMBER.contains(of.kinds()) {
            interval(&of)
        } else {
            (f64::NEG_INFINITY, f64::INFINITY)
        };
        let per_kind = |of_text: Type, of_list: Type, of_object: Type| {
            let all = [
                (Kinds::STRING, of_text),
                (Kinds::LIST, of_list),
                (Kinds::OBJECT, of_object),
            ];
            Type::union(
                all.into_iter()
                    .filter(|(kind, _)| of.kinds().overlaps(*kind))
                    .map(|(_, result)| result),
            )
        };
        let only = |kinds| narrow::of_kinds(&of, kinds);
        let bound = match filter.name {
            "length" | "count"
                if matches!(of.variants(), [Variant::List(_) | Variant::Scalar(..)]) =>
            {
                return length(&of);
            }
            "first" => return access::position(&of, Some(0)),
            "last" => return access::position(&of, Some(-1)),
            "min" | "max"
                if given.is_empty()
                    && list.rest.is_never()
                    && list.length().0 > 1
                    && list.length().0 == list.first.len()
                    && Kinds::NUMBER.contains(list.item().kinds()) =>
            {
                let pick = if filter.name == "min" {
                    f64::min
                } else {
                    f64::max
                };
                let extremes = list
                    .first
                    .iter()
                    .map(interval)
                    .reduce(|(a, b), (c, d)| (pick(a, c), pick(b, d)));
                number(is_whole(&list.item()), extremes.unwrap_or((low, high)))
            }
            "join"
                if list
                    .item()
                    .variants()
                    .iter()
                    .any(|item| item.kinds() == Kinds::NULL) =>
            {
                let message = format!(
                    "an item of {} may be null, which would be written as \"null\"",
                    self.quote(subject)
                );
                self.report.add(
                    self.diagnostic(Code::NullInText, message, &subject.range)
                        .into_warning()
                        .help("leave those out with `| select`"),
                );
                string()
            }
            "min" | "max" => return access::item(&List::of(list.item(), list.length()), Some(0)),
            "list" if Kinds::LIST.contains(of.kinds()) => return of,
            "length" | "count" => length(&of),
            "list" => per_kind(
                list_of(string(), (0, None)),
                only(Kinds::LIST),
                list_of(keys(&only(Kinds::OBJECT)), (0, None)),
            ),
            "reverse" | "sort" => {
                let list = as_list(&only(Kinds::LIST));
                per_kind(
                    narrow::sized_string(text_length(&of)),
                    part_of(&list, list.item(), list.length()),
                    Type::never(),
                )
            }
            "unique" => {
                let distinct = List::of(list.item(), (list.length().0.min(1), list.length().1));
                Type::list(List {
                    keywords: distinct.keywords.with("uniqueItems", true),
                    ..distinct
                })
            }
            "chain" => chained(&operands),
            "batch" | "slice" => list_of(
                list_of(
                    Type::union([list.item()].into_iter().chain(given.get(1).cloned())),
                    (0, None),
                ),
                (0, None),
            ),
            "zip" => list_of(
                Type::list(List::exactly(
                    operands.iter().map(|each| as_list(each).item()).collect(),
                )),
                (0, list.length().1),
            ),
            "groupby" => list_of(
                Type::list(List::exactly(vec![
                    Type::unknown(),
                    list_of(list.item(), (1, None)),
                ])),
                (0, list.length().1),
            ),
            "items" | "dictsort" => list_of(
                Type::list(List::exactly(vec![keys(&of), values(&of)])),
                (0, None),
            ),
            "split" | "lines" => list_of(
                string(),
                (
                    usize::from(arguments.first().is_some_and(|(index, _)| *index == 0)),
                    None,
                ),
            ),
            "range" => list_of(
                number(
                    true,
                    (
                        if given.is_empty() {
                            0.0
                        } else {
                            f64::NEG_INFINITY
                        },
                        f64::INFINITY,
                    ),
                ),
                (0, None),
            ),
            "sum" => {
                let items = Expr {
                    kind: Kind::List(Vec::new()),
                    range: subject.range.clone(),
                };
                let item = self.require(
                    &items,
                    list.item(),
                    Kinds::NUMBER,
                    "`sum`, for each item,",
                    names,
                );
                if item.is_invalid() {
                    return item;
                }
                number(
                    is_whole(&item),
                    (
                        if interval(&item).0 >= 0.0 {
                            0.0
                        } else {
                            f64::NEG_INFINITY
                        },
                        f64::INFINITY,
                    ),
                )
            }
            "abs" => number(is_whole(&of), (0.0, high.max(-low))),
            "int" if given.is_empty() => number(true, (low.trunc(), high.trunc())),
            "round"
                if given.is_empty()
                    || access::only_integer(&given[0]).is_some_and(|digits| digits >= 0) =>
            {
                number(
                    given.is_empty() || access::only_integer(&given[0]) == Some(0),
                    (low.floor(), high.ceil()),
                )
            }
            "float" if given.is_empty() => number(false, (low, high)),
            "int" => Type::scalar(Kinds::INTEGER),
            "float" | "round" => Type::scalar(Kinds::NUMBER),
            "upper" | "lower" | "title" | "capitalize" | "escape" | "tojson" => {
                narrow::sized_string((text_length(&of).0.min(1), None))
            }
            ".keys()" => list_of(keys(&of), (0, None)),
            ".values()" => list_of(values(&of), (0, None)),
            ".count()" => number(true, (0.0, f64::INFINITY)),
            ".find()" => number(true, (-1.0, f64::INFINITY)),
            ".isalnum()" | ".isalpha()" | ".isdigit()" | ".isspace()" => return Type::boolean(),
            "truncate" => narrow::sized_string((0, truncated_length(arguments, given))),
            "trim" | ".lstrip()" | ".rstrip()" | ".removeprefix()" | ".removesuffix()" => {
                narrow::sized_string((0, text_length(&of).1))
            }
            "join" | "replace" | "format" | "indent" | "urlencode" => string(),
            _ => Type::unknown(),
        };
        let parameters: Vec<_> = arguments.iter().map(|(index, _)| *index).collect();
        computed(operands, bound, move |subject, given| {
            Kind::Filter(
                filter,
                subject,
                parameters.iter().copied().zip(given).collect(),
            )
        })
    }

    /// Some filters refuse values of the right kinds, such as `%d` a fraction. They are run on one
    /// value of each kind.
    fn try_out(
        &self,
        filter: &Filter,
        operands: &[Type],
        subject: &Expr,
        arguments: &[(usize, Expr)],
    ) -> Option<Diagnostic> {
        if !matches!(
            filter.name,
            "format" | "round" | "indent" | "slice" | "batch" | "dictsort" | "truncate"
        ) {
            return None;
        }
        if filter.name == "format" && operands[0].constants().is_none() {
            self.doubt(subject, Kinds::STRING);
            return None;
        }
        let typical = [
            json!("a"),
            json!(1),
            json!(0.5),
            json!(true),
            json!([1]),
            json!({"a": 1}),
        ];
        let is_free = |index: usize| index == 0 || filter.name == "format";
        let samples = operands.iter().enumerate().map(|(index, of)| {
            let of_its_kinds = || {
                is_free(index).then(|| {
                    typical
                        .iter()
                        .filter(|value| of.kinds().admits(value))
                        .collect()
                })
            };
            of.constants()
                .or_else(of_its_kinds)
                .filter(|samples: &Vec<_>| !samples.is_empty())
        });
        let samples: Vec<_> = samples.collect::<Option<_>>()?;
        let error = (0..typical.len()).find_map(|round| {
            let given: Vec<_> = arguments
                .iter()
                .zip(&samples[1..])
                .map(|((index, _), all)| (*index, all[round % all.len()]))
                .collect();
            filter
                .run(samples[0][round % samples[0].len()], &given)
                .err()
        })?;
        Some(self.diagnostic(
            Code::WrongOperand,
            error.to_string(),
            &arguments.last().map_or(subject, |(_, last)| last).range,
        ))
    }

    /// Checks that each item has the properties that `sort` and its kin are to look at.
    fn attributes(&self, item: &Type, paths: &str, mention: &Expr, names: &Names<'_>) {
        let element = Expr {
            kind: Kind::Name(ELEMENT.to_owned()),
            range: mention.range.clone(),
        };
        for path in paths.split(',') {
            let keys = path
                .trim()
                .split('.')
                .take_while(|key| key.parse::<usize>().is_err());
            keys.fold(item.clone(), |of, key| {
                self.property(&element, of, key, mention, names)
            });
        }
    }
}
