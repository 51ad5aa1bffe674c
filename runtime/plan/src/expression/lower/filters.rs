//! Lowering filters and tests.
//!
//! Those that take another filter or test by name, or that must treat null our way, become plain
//! nodes of the tree. The evaluator and the checker then need no case of their own for them.

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_source::yaml::Read;

use super::Lowering;
use super::call::Call;
use crate::expression::filters::{FILTERS, Filter, FilterId, TESTS};
use crate::expression::tree::{Comparison, Expr, Kind, Operator};

/// How many keys of a dotted attribute are followed, each of which adds a level to the tree.
const MAX_ATTRIBUTE_KEYS: usize = 16;

/// The filters that are in no table, for suggestions.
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

/// The tests that are in no table, for suggestions.
const LOWERED_TESTS: &[&str] = &["defined", "odd", "even", "divisibleby", "equalto"];

/// The tests that ask of what kind a value is.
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

impl Lowering<'_> {
    pub(super) fn filter(&self, subject: Expr, mut call: Call<'_>) -> Read<Kind> {
        let kind = match call.name {
            "attr" => Kind::index(subject, self.require(&mut call, "name")?),
            "bool" => call.to_boolean(subject),
            "string" => Kind::Text(vec![subject]),
            "default" | "d" => self.default_filter(subject, &mut call)?,
            "map" => map(subject, self.mapping(&mut call)?),
            "select" => select(subject, self.item_test(&mut call)?),
            "selectattr" => select(subject, self.attribute_test(&mut call)?),
            "reject" => {
                let test = self.item_test(&mut call)?;
                select(subject, call.node(Kind::negation(test)))
            }
            "rejectattr" => {
                let test = self.attribute_test(&mut call)?;
                select(subject, call.node(Kind::negation(test)))
            }
            _ => self.table_filter(subject, &mut call)?,
        };
        self.refuse_leftovers(&call)?;
        Ok(kind)
    }

    pub(super) fn test(&self, subject: Expr, mut call: Call<'_>) -> Read<Kind> {
        let kind = match call.name {
            "defined" => Kind::comparison(subject, Comparison::NotEqual, call.literal(Value::Null)),
            "true" => Kind::comparison(subject, Comparison::Equal, call.literal(true)),
            "false" => Kind::comparison(subject, Comparison::Equal, call.literal(false)),
            "even" => remainder_is(0, subject, call.literal(2), &call),
            "odd" => remainder_is(1, subject, call.literal(2), &call),
            "divisibleby" => {
                let divisor = self.require(&mut call, "num")?;
                remainder_is(0, subject, divisor, &call)
            }
            _ => self.table_test(subject, &mut call)?,
        };
        self.refuse_leftovers(&call)?;
        Ok(kind)
    }

    fn table_filter(&self, mut subject: Expr, call: &mut Call<'_>) -> Read<Kind> {
        let Some(filter) = Filter::find(FILTERS, call.name) else {
            let mut known: Vec<_> = FILTERS.iter().map(|filter| filter.name).collect();
            known.extend(LOWERED_FILTERS);
            return Err(self.unknown_callee("filter", call, &known));
        };

        // `list | sum(attribute='a')` is `list | map(attribute='a') | sum`.
        if matches!(filter.id, FilterId::Join | FilterId::Sum)
            && let Some(path) = call.take_named("attribute")
        {
            subject = call.node(map(subject, self.attribute(call, &path)?));
        }
        // `list | count_by('a')` is `list | map(attribute='a') | count_by`.
        if filter.id == FilterId::CountBy
            && let Some(path) = call.take("attribute")
        {
            subject = call.node(map(subject, self.attribute(call, &path)?));
        }
        if matches!(
            filter.id,
            FilterId::RegexFindAll | FilterId::RegexReplace | FilterId::RegexSearch
        ) {
            restore_backslashes(call);
        }
        self.apply(filter, subject, call)
    }

    fn table_test(&self, subject: Expr, call: &mut Call<'_>) -> Read<Kind> {
        if let Some(comparison) = comparing_test(call.name) {
            let other = self.require(call, "other")?;
            return Ok(Kind::comparison(subject, comparison, other));
        }
        if let Some((_, kinds)) = KIND_TESTS.iter().find(|(name, _)| *name == call.name) {
            return Ok(Kind::Is(Box::new(subject), *kinds));
        }
        if let Some(test) = Filter::find(TESTS, call.name) {
            return self.apply(test, subject, call);
        }

        let mut known: Vec<_> = KIND_TESTS.iter().map(|(name, _)| *name).collect();
        known.extend(TESTS.iter().map(|test| test.name));
        known.extend(LOWERED_TESTS);
        Err(self.unknown_callee("test", call, &known))
    }

    /// Lowers `default`. With `true` as its second argument, it replaces whatever counts as false.
    fn default_filter(&self, subject: Expr, call: &mut Call<'_>) -> Read<Kind> {
        let fallback = call.take("default_value");
        let fallback = fallback.unwrap_or_else(|| call.literal(""));

        match call.take("boolean").map(|flag| flag.kind) {
            None | Some(Kind::Literal(Value::Bool(false))) => {
                Ok(Kind::or_default(subject, fallback))
            }
            Some(Kind::Literal(Value::Bool(true))) => Ok(Kind::Or(vec![subject, fallback])),
            Some(_) => {
                let message = "the second argument of `default` must be `true` or `false`";
                Err(self.error(message, &call.range))
            }
        }
    }

    /// Returns what `map` computes from each item.
    fn mapping(&self, call: &mut Call<'_>) -> Read<Expr> {
        if call.positional.is_empty()
            && let Some(path) = call.take_named("attribute")
        {
            let value = self.attribute(call, &path)?;
            return Ok(match call.take_named("default") {
                Some(fallback) => call.node(Kind::or_default(value, fallback)),
                None => value,
            });
        }

        let name = self.require(call, "attribute")?;
        let name = self.quoted_name(&name)?;
        // Each `map` would add a level to the tree that the limit on nesting does not see.
        if name == "map" && call.positional.front().and_then(Expr::as_str) == Some("map") {
            return Err(self.error("`map` can be nested at most twice", &call.range));
        }
        let kind = self.filter(call.element(), call.delegate(name))?;
        Ok(call.node(kind))
    }

    /// Returns what `select` and `reject` ask of each item.
    fn item_test(&self, call: &mut Call<'_>) -> Read<Expr> {
        self.named_test(call.element(), call)
    }

    /// Returns what `selectattr` and `rejectattr` ask of each item.
    fn attribute_test(&self, call: &mut Call<'_>) -> Read<Expr> {
        let path = self.require(call, "attribute")?;
        self.named_test(self.attribute(call, &path)?, call)
    }

    /// Applies the test that the next argument names. Without one, the subject is the condition.
    fn named_test(&self, subject: Expr, call: &mut Call<'_>) -> Read<Expr> {
        let Some(name) = call.positional.pop_front() else {
            return Ok(subject);
        };
        let kind = self.test(subject, call.delegate(self.quoted_name(&name)?))?;
        Ok(call.node(kind))
    }

    /// Returns the current item's property at a dotted path.
    fn attribute(&self, call: &Call<'_>, path: &Expr) -> Read<Expr> {
        let keys: Vec<Value> = match &path.kind {
            Kind::Literal(index @ Value::Number(_)) => vec![index.clone()],
            _ => {
                let keys = self.quoted_name(path)?.splitn(MAX_ATTRIBUTE_KEYS, '.');
                keys.map(attribute_key).collect()
            }
        };

        let mut value = call.element();
        for key in keys {
            let key = Expr::literal(key, path.range.clone());
            value = Expr::new(Kind::index(value, key), path.range.clone());
        }
        Ok(value)
    }

    fn quoted_name<'e>(&self, name: &'e Expr) -> Read<&'e str> {
        name.as_str()
            .ok_or_else(|| self.error("expected a name in quotes", &name.range))
    }
}

pub(super) fn select(list: Expr, test: Expr) -> Kind {
    Kind::Select {
        list: Box::new(list),
        test: Box::new(test),
    }
}

fn map(list: Expr, each: Expr) -> Kind {
    Kind::Map {
        list: Box::new(list),
        each: Box::new(each),
    }
}

/// Jinja reads `'\b'` and `'\1'` as control characters. In the arguments of a regular expression's
/// filter they mean a word boundary and a group, so this writes them back.
fn restore_backslashes(call: &mut Call<'_>) {
    for argument in &mut call.positional {
        restore_backslashes_in(argument);
    }
    for (_, argument) in &mut call.named {
        restore_backslashes_in(argument);
    }
}

fn restore_backslashes_in(expr: &mut Expr) {
    match &mut expr.kind {
        Kind::Literal(Value::String(text)) => {
            *text = text.replace('\u{8}', r"\b");
            for group in 1..=7 {
                *text = text.replace(char::from(group), &format!(r"\{group}"));
            }
        }
        Kind::Text(parts) => {
            for part in parts {
                restore_backslashes_in(part);
            }
        }
        Kind::Arithmetic(first, rest) => {
            restore_backslashes_in(first);
            for (_, operand) in rest {
                restore_backslashes_in(operand);
            }
        }
        Kind::If {
            then, otherwise, ..
        } => {
            restore_backslashes_in(then);
            restore_backslashes_in(otherwise);
        }
        _ => {}
    }
}

/// Returns `subject % divisor == remainder`.
fn remainder_is(remainder: u8, subject: Expr, divisor: Expr, call: &Call<'_>) -> Kind {
    let actual = call.node(Kind::arithmetic(subject, Operator::Remainder, divisor));
    Kind::comparison(actual, Comparison::Equal, call.literal(remainder))
}

fn comparing_test(name: &str) -> Option<Comparison> {
    match name {
        "eq" | "equalto" | "==" | "sameas" => Some(Comparison::Equal),
        "ne" | "!=" => Some(Comparison::NotEqual),
        "lt" | "lessthan" | "<" => Some(Comparison::Less),
        "le" | "<=" => Some(Comparison::LessOrEqual),
        "gt" | "greaterthan" | ">" => Some(Comparison::Greater),
        "ge" | ">=" => Some(Comparison::GreaterOrEqual),
        "in" => Some(Comparison::In),
        _ => None,
    }
}

/// In a dotted path, digits are an index and anything else is a property.
fn attribute_key(key: &str) -> Value {
    match key.parse::<u32>() {
        Ok(index) => index.into(),
        Err(_) => key.into(),
    }
}
