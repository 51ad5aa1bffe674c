//! The type of each filter's result.

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Type, Variant};

use self::ResultType::{Exactly, Within};
use super::bounds::{Interval, Length, number_kinds};
use super::computed::shapes;
use super::narrow;
use super::parts::{self, as_list, list_of, only_integer, tuple};
use crate::expression::filters::{Argument, Filter, FilterId, argument, truncation};

/// A filter with the types of its subject and its arguments, which are of the kinds that it takes.
pub(super) struct FilterCall {
    pub filter: &'static Filter,
    pub subject: Type,
    pub arguments: Vec<Argument<Type>>,
}

/// What is known of a filter's result.
pub(super) enum ResultType {
    /// Every value of this type can be the result.
    Exactly(Type),
    /// The result is of this type, but not all of its values need occur.
    Within(Type),
}

impl ResultType {
    /// Returns the result of `sum`, for items that are numbers.
    pub(super) fn of_sum(item: Type) -> Self {
        if item.is_invalid() {
            return Exactly(item);
        }
        let sums = Interval::of(&item).sign_only();
        Within(sums.of_kinds(number_kinds(&item)))
    }
}

impl FilterCall {
    /// Returns the types of the subject and then of the arguments.
    pub(super) fn operands(&self) -> Vec<Type> {
        let mut operands = vec![self.subject.clone()];
        operands.extend(self.arguments.iter().map(|given| given.value.clone()));
        operands
    }

    /// Returns the type of what is given for the parameter with this name.
    pub(super) fn given(&self, name: &str) -> Option<&Type> {
        self.filter.given(&self.arguments, name)
    }

    pub(super) fn result(&self) -> ResultType {
        use FilterId as Id;
        let subject = &self.subject;

        match self.filter.id {
            // These give a part of a list or of a string.
            Id::First => Exactly(parts::element(subject, Some(0))),
            Id::Last => Exactly(parts::element(subject, Some(-1))),
            Id::Min => self.extreme(f64::min),
            Id::Max => self.extreme(f64::max),

            // These give a list.
            Id::List if Kinds::LIST.contains(subject.kinds()) => Exactly(subject.clone()),
            Id::List => Within(self.converted_to_list()),
            Id::Reverse | Id::Sort => Within(self.reordered()),
            Id::Unique => Within(self.distinct()),
            Id::Chain => Within(parts::concatenation(&self.operands())),
            Id::Batch | Id::Slice => Within(self.chunks()),
            Id::Zip => Within(self.zipped()),
            Id::GroupBy => Within(self.groups()),
            Id::Items | Id::DictSort => {
                let entry = tuple(vec![parts::keys(subject), parts::values(subject)]);
                Within(list_of(entry, Length::ANY))
            }
            Id::Keys => Within(list_of(parts::keys(subject), Length::ANY)),
            Id::Values => Within(list_of(parts::values(subject), Length::ANY)),
            Id::Split | Id::Lines => Within(self.pieces()),
            Id::Range => Within(self.range()),

            Id::FromCsv => Within(self.csv_rows()),
            Id::RegexFindAll => Within(self.all_matches()),

            // These give an object.
            Id::CountBy => Within(self.counts()),
            Id::Merge => Within(self.merged()),

            // These give values of several kinds.
            Id::FromJson if subject.constants().is_some() => Within(Type::unknown()),
            Id::FromJson => Exactly(Type::unknown()),
            Id::RegexSearch => Exactly(self.first_match()),

            // These give a number.
            Id::DateDiff => Within(Type::scalar(Kinds::INTEGER)),
            Id::Length => self.length(),
            Id::Count => Within(Interval::NON_NEGATIVE.integers()),
            Id::Find => Within(Interval::at_least(-1.0).integers()),
            Id::Sum => ResultType::of_sum(as_list(subject).item()),
            Id::Abs => {
                let Interval { low, high } = self.interval();
                Within(Interval::new(0.0, high.max(-low)).of_kinds(number_kinds(subject)))
            }
            Id::Int if self.arguments.is_empty() => {
                let Interval { low, high } = self.interval();
                Within(Interval::new(low.trunc(), high.trunc()).integers())
            }
            Id::Int => Within(Type::scalar(Kinds::INTEGER)),
            Id::Float if self.arguments.is_empty() => Within(self.interval().numbers()),
            Id::Float => Within(Type::scalar(Kinds::NUMBER)),
            Id::Round => Within(self.rounded()),

            // These give a string.
            Id::Upper | Id::Lower | Id::Title | Id::Capitalize | Id::Escape | Id::ToJson => {
                let min = Length::in_text(subject).min.min(1);
                Within(Length::at_least(min).string())
            }
            Id::Trim | Id::LStrip | Id::RStrip | Id::RemovePrefix | Id::RemoveSuffix => {
                Within(Length::in_text(subject).or_shorter().string())
            }
            Id::Truncate => {
                let max = self.max_truncated_length();
                Within(Length { min: 0, max }.string())
            }
            Id::Join | Id::Replace | Id::Format | Id::Indent | Id::UrlEncode => Within(string()),
            Id::B64Encode | Id::DateFormat | Id::RegexReplace | Id::ToCsv => Within(string()),
            Id::DateAdd => Within(self.moved_date()),
            Id::Sha256 => Within(Length::exactly(64).string()),
            Id::Text => Exactly(string()),

            // These give a boolean.
            Id::IsAlnum | Id::IsAlpha | Id::IsDigit | Id::IsSpace => Exactly(Type::boolean()),
            Id::IsLower | Id::IsUpper | Id::StartsWith | Id::EndsWith => Exactly(Type::boolean()),
        }
    }

    /// Returns the interval of a subject that is a number. A text can be converted to any number.
    fn interval(&self) -> Interval {
        if Kinds::NUMBER.contains(self.subject.kinds()) {
            Interval::of(&self.subject)
        } else {
            Interval::ALL
        }
    }

    /// Returns the result of `min` or `max`, where `pick` does the same for two numbers.
    fn extreme(&self, pick: fn(f64, f64) -> f64) -> ResultType {
        let list = as_list(&self.subject);
        let item = list.item();
        let length = Length::of_list(&list);

        // For a written list such as `[a, 10] | min`, the bounds of the items give the result's.
        let is_written_out = list.rest.is_never() && length.min == list.prefix.len();
        let has_only_numbers = Kinds::NUMBER.contains(item.kinds());
        if self.arguments.is_empty() && is_written_out && length.min > 1 && has_only_numbers {
            let intervals = list.prefix.iter().map(Interval::of);
            let picked =
                intervals.reduce(|a, b| Interval::new(pick(a.low, b.low), pick(a.high, b.high)));
            return Within(
                picked
                    .unwrap_or(Interval::ALL)
                    .of_kinds(number_kinds(&item)),
            );
        }

        // It can be any item, and is null for an empty list.
        Exactly(parts::item(&length.list_of(item), Some(0)))
    }

    fn length(&self) -> ResultType {
        let lengths = shapes(&self.subject).into_iter().map(length_of_shape);
        let result = Type::union(lengths.map(|length| length.to_interval().integers()));

        match self.subject.variants() {
            [Variant::List(_) | Variant::Scalar(..)] => Exactly(result),
            _ => Within(result),
        }
    }

    fn converted_to_list(&self) -> Type {
        let kinds = self.subject.kinds();
        let mut results = Vec::new();
        if kinds.overlaps(Kinds::STRING) {
            results.push(list_of(string(), Length::ANY));
        }
        if kinds.overlaps(Kinds::LIST) {
            results.push(narrow::by_kinds(&self.subject, Kinds::LIST));
        }
        if kinds.overlaps(Kinds::OBJECT) {
            let objects = narrow::by_kinds(&self.subject, Kinds::OBJECT);
            results.push(list_of(parts::keys(&objects), Length::ANY));
        }
        Type::union(results)
    }

    fn reordered(&self) -> Type {
        let kinds = self.subject.kinds();
        let mut results = Vec::new();
        if kinds.overlaps(Kinds::STRING) {
            results.push(Length::in_text(&self.subject).string());
        }
        if kinds.overlaps(Kinds::LIST) {
            let list = as_list(&narrow::by_kinds(&self.subject, Kinds::LIST));
            results.push(parts::sublist(&list, list.item(), Length::of_list(&list)));
        }
        Type::union(results)
    }

    fn distinct(&self) -> Type {
        let list = as_list(&self.subject);
        let mut length = Length::of_list(&list);
        length.min = length.min.min(1);

        let distinct = length.list_of(list.item());
        Type::list(List {
            keywords: distinct.keywords.with("uniqueItems", true),
            ..distinct
        })
    }

    /// Returns the result of `batch` or `slice`, whose last list may be filled up.
    fn chunks(&self) -> Type {
        const FILL_WITH: usize = 1;

        let mut item = as_list(&self.subject).item();
        if let Some(filler) = argument(&self.arguments, FILL_WITH) {
            item = item.or(filler.clone());
        }
        list_of(list_of(item, Length::ANY), Length::ANY)
    }

    fn zipped(&self) -> Type {
        let lists = self.operands();
        let row = tuple(lists.iter().map(|list| as_list(list).item()).collect());
        list_of(row, Length::of_list(&as_list(&self.subject)).or_shorter())
    }

    fn groups(&self) -> Type {
        let list = as_list(&self.subject);
        let members = list_of(list.item(), Length::at_least(1));
        let group = tuple(vec![Type::unknown(), members]);
        list_of(group, Length::of_list(&list).or_shorter())
    }

    /// With a separator, even an empty text has one piece.
    fn pieces(&self) -> Type {
        const SEPARATOR: usize = 0;

        let length = match argument(&self.arguments, SEPARATOR) {
            Some(_) => Length::at_least(1),
            None => Length::ANY,
        };
        list_of(string(), length)
    }

    /// With nothing but its end, a range counts up from zero.
    fn range(&self) -> Type {
        let numbers = if self.arguments.is_empty() {
            Interval::NON_NEGATIVE
        } else {
            Interval::ALL
        };
        list_of(numbers.integers(), Length::ANY)
    }

    fn rounded(&self) -> Type {
        let decimal_places = match self.given("precision") {
            Some(precision) => only_integer(precision),
            None => Some(0),
        };

        let Interval { low, high } = self.interval();
        let widened = Interval::new(low.floor(), high.ceil());
        match decimal_places {
            Some(0) => widened.integers(),
            Some(1..) => widened.numbers(),
            _ => Type::scalar(Kinds::NUMBER),
        }
    }

    /// Returns the most characters that `truncate` leaves, if its `length` and `leeway` are known.
    fn max_truncated_length(&self) -> Option<usize> {
        let size = |parameter, default| match argument(&self.arguments, parameter) {
            Some(given) => usize::try_from(only_integer(given)?).ok(),
            None => Some(default),
        };
        let length = size(truncation::LENGTH, truncation::DEFAULT_LENGTH)?;
        let leeway = size(truncation::LEEWAY, truncation::DEFAULT_LEEWAY)?;
        length.checked_add(leeway)
    }
}

pub(super) fn string() -> Type {
    Type::scalar(Kinds::STRING)
}

/// Returns how many items, properties or characters a value has.
fn length_of_shape(shape: Variant) -> Length {
    if let Some(list) = shape.as_list() {
        return Length::of_list(&list);
    }
    if let Some(object) = shape.as_object() {
        let required = object.fields.values().filter(|field| field.required);
        let mut length = Length::at_least(required.count());
        if object.rest.is_none() {
            length.max = Some(object.fields.len());
        }
        return length;
    }
    if shape.kinds() == Kinds::STRING {
        return Length::in_text(&shape.into());
    }
    Length::ANY
}
