//! The result types of the filters for dates, regular expressions, tables and counts.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Field, Keywords, Object, Type, Variant};
use stipule_source::json;

use super::bounds::{Interval, Length};
use super::computed::{shapes, vague};
use super::filters::{FilterCall, string};
use super::parts::{as_list, list_of, only_constant, tuple};
use super::typer::object_type;
use crate::expression::filters::{Groups, format_of_date};
use crate::expression::value::items_of;

const DATE_FORMATS: [&str; 2] = ["date", "date-time"];

impl FilterCall {
    /// `date_add` keeps the format of its subject.
    pub(super) fn moved_date(&self) -> Type {
        let mut formats = IndexSet::new();
        for format in date_formats(&self.subject) {
            match format {
                Some(format) => _ = formats.insert(format),
                None => formats.extend(DATE_FORMATS),
            }
        }

        let with_format = |format| Keywords::default().with("format", format);
        let keywords = formats.into_iter().map(with_format);
        keywords
            .map(|keywords| Variant::Scalar(Kinds::STRING, keywords))
            .collect()
    }

    /// Returns the result of `regex_search`, which is null without a match.
    pub(super) fn first_match(&self) -> Type {
        let after_pattern = self.arguments.iter().skip(1);
        let group_count = after_pattern
            .filter(|given| self.filter.parameters[given.parameter].kinds == Kinds::STRING)
            .count();

        let mut part = vague(string());
        if group_count == 0 {
            return part.or(Type::null());
        }
        if !self
            .groups_of_pattern()
            .is_some_and(|groups| groups.always_match)
        {
            part = part.or(Type::null());
        }
        tuple(vec![part; group_count]).or(Type::null())
    }

    /// Returns the result of `regex_findall`, whose items depend on the groups of its pattern.
    pub(super) fn all_matches(&self) -> Type {
        let item = match self.groups_of_pattern() {
            Some(groups) if groups.count <= 1 => vague(string()),
            Some(groups) => tuple(vec![vague(string()); groups.count]),
            None => Type::unknown(),
        };
        list_of(item, Length::ANY)
    }

    fn groups_of_pattern(&self) -> Option<Groups> {
        Groups::of(only_constant(self.given("pattern")?)?.as_str()?)
    }

    /// Returns the result of `from_csv`. Without `columns`, only the data says what a row has.
    pub(super) fn csv_rows(&self) -> Type {
        let row = match self.column_names() {
            Some(names) => {
                let cells = names.into_iter().map(|name| (name, string()));
                Variant::Object(Object::exactly(cells)).into()
            }
            None => object_type(IndexMap::new(), Some(Type::unknown())),
        };
        list_of(row, Length::ANY)
    }

    /// Returns the `columns` of `from_csv` or `to_csv`, if they are given and known.
    pub(super) fn column_names(&self) -> Option<Vec<String>> {
        let columns = only_value(self.given("columns")?)?;
        let names = items_of(&columns).iter();
        names.map(|name| name.as_str().map(str::to_owned)).collect()
    }

    /// Returns the result of `count_by`, which has no property for a value that does not occur.
    pub(super) fn counts(&self) -> Type {
        let list = as_list(&self.subject);
        let most = Length::of_list(&list).to_interval().high;
        let count = vague(Interval::new(1.0, most.max(1.0)).integers());

        let item = list.item();
        let Some(values) = item.constants() else {
            return object_type(IndexMap::new(), Some(count));
        };
        let mut fields = IndexMap::new();
        for value in values {
            let field = Field {
                value_type: count.clone(),
                required: false,
            };
            fields.insert(json::to_text(value).into_owned(), field);
        }
        object_type(fields, None)
    }
}

/// Returns for each shape of a text whether it is a `date` or a `date-time`, if that is known.
pub(super) fn date_formats(text: &Type) -> Vec<Option<&'static str>> {
    let format_of = |shape| match shape {
        Variant::Constant(Value::String(text)) => format_of_date(&text),
        Variant::Scalar(_, Keywords(keywords)) => {
            let (_, format) = keywords.iter().find(|(keyword, _)| keyword == "format")?;
            DATE_FORMATS.into_iter().find(|known| format == known)
        }
        _ => None,
    };
    shapes(text).into_iter().map(format_of).collect()
}

/// Returns the values that a type names: its constants, and its lists of constants.
pub(super) fn known_values(value_type: &Type) -> Vec<Value> {
    value_type.variants().iter().filter_map(value_of).collect()
}

fn only_value(value_type: &Type) -> Option<Value> {
    match value_type.variants() {
        [only] => value_of(only),
        _ => None,
    }
}

fn value_of(variant: &Variant) -> Option<Value> {
    match variant {
        Variant::Constant(value) => Some(value.clone()),
        Variant::List(list) if Length::of_list(list) == Length::exactly(list.prefix.len()) => {
            let items = list.prefix.iter();
            items.map(|item| only_constant(item).cloned()).collect()
        }
        _ => None,
    }
}
