//! The types of `a.b`, `a[b]` and `a[b:c]`.

use serde_json::Value;
use stipule_contracts::Code;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Object, Type, Variant};

use super::{Names, Typer, computed, filters, narrow, operators};
use crate::expression::arithmetic::integer;
use crate::expression::tree::{ELEMENT, Expr, Kind};

/// The variants of a type, with each computed one standing for its bound.
pub(super) fn shapes(of: &Type) -> Vec<Variant> {
    let flatten = |variant: &Variant| match variant {
        Variant::Computed(computed) => shapes(&computed.bound),
        other => vec![other.clone()],
    };
    of.variants().iter().flat_map(flatten).collect()
}

/// The type of a property that an open object does not declare.
pub(super) fn undeclared(object: &Object) -> Option<Type> {
    object.rest.clone().map(|rest| {
        if matches!(rest.variants(), [Variant::Any(Kinds::ANY)]) {
            Type::unknown()
        } else {
            rest
        }
    })
}

/// The type of a property, of something that is an object or null.
pub(super) fn field(of: &Type, name: &str) -> Type {
    Type::union(
        shapes(of)
            .iter()
            .map(|variant| match (variant, variant.as_object()) {
                (_, Some(object)) => match object.fields.get(name) {
                    Some(field) if field.required => field.of.clone(),
                    Some(field) => field.of.clone().or(Type::null()),
                    None => undeclared(&object).map_or_else(Type::null, |of| {
                        if matches!(of.variants(), [Variant::Unknown]) {
                            of
                        } else {
                            of.or(Type::null())
                        }
                    }),
                },
                (Variant::Constant(_), _) => Type::null(),
                (Variant::Invalid, _) => Type::invalid(),
                _ => Type::unknown(),
            }),
    )
}

/// The type of an item, counted from the end if `at` is negative.
pub(super) fn item(list: &List, at: Option<i128>) -> Type {
    let (shortest, longest) = list.length();
    let from_start = at.and_then(|at| {
        usize::try_from(if at < 0 && longest == Some(shortest) {
            at + shortest as i128
        } else {
            at
        })
        .ok()
    });
    let of = from_start.map_or_else(
        || list.item(),
        |at| list.first.get(at).unwrap_or(&list.rest).clone(),
    );
    if at.is_some_and(|at| (-(shortest as i128)..shortest as i128).contains(&at)) {
        of
    } else {
        of.or(Type::null())
    }
}

pub(super) fn only_integer(of: &Type) -> Option<i128> {
    match of.constants()?[..] {
        [only] => integer(only),
        _ => None,
    }
}

impl Typer<'_> {
    pub(super) fn index(&self, subject: &Expr, key: &Expr, names: &Names<'_>) -> Type {
        let (of, keys) = (self.of(subject, names), self.of(key, names));
        let is_position = Kinds::NUMBER.contains(keys.kinds())
            || (keys.kinds().overlaps(Kinds::NUMBER) && !of.kinds().overlaps(Kinds::OBJECT));
        let keys = self.require(
            key,
            keys,
            if is_position {
                Kinds::INTEGER
            } else {
                Kinds::STRING
            },
            "`[…]`",
            names,
        );
        match key.as_str() {
            _ if keys.is_invalid() => keys,
            Some(name) => self.property(subject, of, name, key, names),
            None if is_position => {
                let item = position(
                    &self.require(
                        subject,
                        of,
                        Kinds::LIST.or(Kinds::STRING).or(Kinds::NULL),
                        "`[…]`",
                        names,
                    ),
                    only_integer(&keys),
                );
                // A loop's own index is most likely within the list, which cannot be shown either
                // way.
                if matches!(&key.kind, Kind::Name(name) if name == "index") {
                    return narrow::of_kinds(&item, Kinds::ANY.without(Kinds::NULL))
                        .or(super::vague(Type::null()));
                }
                item
            }
            None => {
                let of = self.require(subject, of, Kinds::OBJECT.or(Kinds::NULL), "`[…]`", names);
                match keys.constants() {
                    _ if names.has_key(subject, key) => filters::values(&of),
                    Some(keys) => Type::union(
                        keys.iter()
                            .filter_map(|key| key.as_str())
                            .map(|name| field(&of, name)),
                    ),
                    None => filters::values(&of).or(Type::null()),
                }
            }
        }
    }

    pub(super) fn property(
        &self,
        subject: &Expr,
        of: Type,
        name: &str,
        key: &Expr,
        names: &Names<'_>,
    ) -> Type {
        let owner = if matches!(&subject.kind, Kind::Name(name) if name == ELEMENT) {
            "an item of this list".to_owned()
        } else {
            self.quote(subject)
        };
        let unknown = || {
            self.diagnostic(
                Code::UnknownProperty,
                format!("{owner} has no property `{name}`"),
                &key.range,
            )
        };
        if !of.kinds().overlaps(Kinds::OBJECT) && of.kinds().without(Kinds::NULL) != Kinds::NONE {
            return self.fail(match (name, of.kinds().without(Kinds::NULL)) {
                ("length" | "size" | "count", _) => unknown().help("write `| length`"),
                (_, Kinds::LIST) => unknown().help(format!(
                    "it is a list; take an item with `[0]`, or all with `| map(attribute='{name}')`"
                )),
                (_, kinds) => unknown().help(format!("it is {kinds}")),
            });
        }
        let of = self.require(
            subject,
            of,
            Kinds::OBJECT.or(Kinds::NULL),
            &format!("`.{name}`"),
            names,
        );
        let shapes = shapes(&of);
        let objects: Vec<_> = shapes.iter().filter_map(Variant::as_object).collect();
        let is_open = shapes.iter().any(|variant| {
            matches!(variant, Variant::Unknown | Variant::Any(_))
                && variant.kinds().overlaps(Kinds::OBJECT)
        });
        if !is_open
            && !objects.is_empty()
            && !objects
                .iter()
                .any(|object| object.fields.contains_key(name) || object.rest.is_some())
        {
            let declared: indexmap::IndexSet<_> = objects
                .iter()
                .flat_map(|object| object.fields.keys())
                .collect();
            return self.fail(unknown().suggest(name, declared));
        }
        field(&of, name)
    }

    pub(super) fn slice(&self, subject: &Expr, bounds: &[Expr; 3], names: &Names<'_>) -> Type {
        let of = self.expect(subject, Kinds::LIST.or(Kinds::STRING), "a slice", names);
        let bounds = bounds
            .each_ref()
            .map(|bound| self.expect(bound, Kinds::INTEGER.or(Kinds::NULL), "a slice", names));
        let is_plain = |bound: &Type| bound.constants().is_some_and(|all| all == [&Value::Null]);
        // Only `[:n]` is followed exactly; any other slice is merely no longer than its subject.
        let first = only_integer(&bounds[1])
            .and_then(|stop| usize::try_from(stop).ok())
            .filter(|_| is_plain(&bounds[2]));
        let from_start = is_plain(&bounds[0]) || only_integer(&bounds[0]) == Some(0);
        let cut = |(shortest, longest): (usize, Option<usize>)| {
            (
                first.filter(|_| from_start).map_or(0, |n| n.min(shortest)),
                longest.into_iter().chain(first).min(),
            )
        };
        let bound = Type::union(shapes(&of).into_iter().map(|variant| {
            match (variant.as_list(), variant.kinds()) {
                (Some(list), _) => filters::part_of(&list, list.item(), cut(list.length())),
                (_, Kinds::STRING) => {
                    narrow::sized_string(cut(operators::text_length(&variant.into())))
                }
                _ => Type::unknown(),
            }
        }));
        computed(
            [of].into_iter().chain(bounds).collect(),
            bound,
            |subject, bounds| match <[Expr; 3]>::try_from(bounds) {
                Ok(bounds) => Kind::Slice(subject, Box::new(bounds)),
                Err(_) => subject.kind,
            },
        )
    }
}

/// The type of an item of a list, or of a character of a string.
pub(super) fn position(of: &Type, at: Option<i128>) -> Type {
    Type::union(
        shapes(of)
            .into_iter()
            .map(|variant| match (variant.as_list(), variant.kinds()) {
                (Some(list), _) => item(&list, at),
                (_, Kinds::STRING) => item(
                    &List::of(
                        super::vague(narrow::sized_string((1, Some(1)))),
                        operators::text_length(&variant.into()),
                    ),
                    at,
                ),
                (_, Kinds::NULL | Kinds::NONE) => variant.into(),
                _ => Type::unknown(),
            }),
    )
}
