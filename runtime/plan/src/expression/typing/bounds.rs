//! Bounds on lengths and on numbers.

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Keywords, List, Type, Variant};
use stipule_source::json;

use super::computed::shapes;

/// A little below 2^53, past which a float is no longer an exact bound for an integer.
pub(super) const MAX_EXACT_BOUND: f64 = 9e15;

/// How long a text or a list can be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Length {
    pub min: usize,
    /// This is `None` if there is no limit.
    pub max: Option<usize>,
}

/// How small and how large a number can be. Either end may be infinite.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Length {
    pub(super) const ANY: Self = Self::at_least(0);

    pub(super) const fn at_least(min: usize) -> Self {
        Self { min, max: None }
    }

    pub(super) fn exactly(length: usize) -> Self {
        Self {
            min: length,
            max: Some(length),
        }
    }

    pub(super) fn of_list(list: &List) -> Self {
        let (min, max) = list.length();
        Self { min, max }
    }

    /// Returns the length that a string's keywords allow.
    pub(super) fn of_string(keywords: &Keywords) -> Self {
        let (min, max) = keywords.size("minLength", "maxLength");
        Self { min, max }
    }

    /// Returns how many characters a value of this type takes when it is written into text.
    pub(super) fn in_text(value_type: &Type) -> Self {
        let lengths = shapes(value_type).into_iter().map(|shape| match shape {
            Variant::Constant(value) => Self::exactly(json::to_text(&value).chars().count()),
            Variant::Scalar(Kinds::STRING, keywords) => Self::of_string(&keywords),
            other if other.kinds().overlaps(Kinds::STRING) => Self::ANY,
            _ => Self::at_least(1),
        });
        lengths.reduce(Self::or).unwrap_or(Self::ANY)
    }

    /// Returns the length of these parts when they are joined.
    pub(super) fn total(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut total = Self::exactly(0);
        for part in parts {
            total.min = total.min.saturating_add(part.min);
            total.max = match (total.max, part.max) {
                (Some(so_far), Some(more)) => so_far.checked_add(more),
                _ => None,
            };
        }
        total
    }

    /// Returns bounds that hold for both.
    pub(super) fn or(self, other: Self) -> Self {
        let max = match (self.max, other.max) {
            (Some(own), Some(other)) => Some(own.max(other)),
            _ => None,
        };
        Self {
            min: self.min.min(other.min),
            max,
        }
    }

    /// Returns the length of what is left if any part may be dropped.
    pub(super) fn or_shorter(self) -> Self {
        Self { min: 0, ..self }
    }

    pub(super) fn contains(self, length: usize) -> bool {
        length >= self.min && self.max.is_none_or(|max| length <= max)
    }

    /// Returns the lists of this length.
    pub(super) fn list_of(self, item: Type) -> List {
        List::of(item, (self.min, self.max))
    }

    /// Returns the type of the strings of this length.
    pub(super) fn string(self) -> Type {
        self.limit_string(Keywords::default())
    }

    /// Returns the type of the strings that have this length, and that these keywords allow.
    pub(super) fn limit_string(self, keywords: Keywords) -> Type {
        let keywords = self.add_to(keywords, "minLength", "maxLength");
        Variant::Scalar(Kinds::STRING, keywords).into()
    }

    /// Returns the type of those of these lists that have this length.
    pub(super) fn limit_list(self, mut list: List) -> Type {
        list.keywords = self.add_to(list.keywords, "minItems", "maxItems");
        Type::list(list)
    }

    fn add_to(self, keywords: Keywords, min_keyword: &str, max_keyword: &str) -> Keywords {
        let keywords = keywords.with(min_keyword, self.min);
        match self.max {
            Some(max) => keywords.with(max_keyword, max),
            None => keywords,
        }
    }

    pub(super) fn to_interval(self) -> Interval {
        match self.max {
            Some(max) => Interval::new(self.min as f64, max as f64),
            None => Interval::at_least(self.min as f64),
        }
    }
}

impl Interval {
    pub(super) const ALL: Self = Self::at_least(f64::NEG_INFINITY);
    pub(super) const NON_NEGATIVE: Self = Self::at_least(0.0);

    pub(super) const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    pub(super) const fn at_least(low: f64) -> Self {
        Self::new(low, f64::INFINITY)
    }

    /// Returns the interval that a number's keywords allow.
    pub(super) fn of_keywords(keywords: &Keywords) -> Self {
        let (low, high) = keywords.interval();
        Self { low, high }
    }

    /// Returns an interval that holds all numbers of a type.
    pub(super) fn of(value_type: &Type) -> Self {
        let intervals = shapes(value_type).into_iter().map(|shape| match shape {
            Variant::Constant(value) => match value.as_f64() {
                Some(number) => Self::new(number, number),
                None => Self::ALL,
            },
            Variant::Scalar(_, keywords) => Self::of_keywords(&keywords),
            _ => Self::ALL,
        });
        intervals.reduce(Self::or).unwrap_or(Self::ALL)
    }

    /// Returns the smallest interval that holds both.
    pub(super) fn or(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// Widens each end that is so large that it may be an integer which a float has rounded.
    pub(super) fn with_exact_ends(mut self) -> Self {
        if self.low.abs() >= MAX_EXACT_BOUND {
            self.low = self.low.next_down();
        }
        if self.high.abs() >= MAX_EXACT_BOUND {
            self.high = self.high.next_up();
        }
        self
    }

    /// Forgets all of it but whether its numbers can be negative.
    pub(super) fn sign_only(self) -> Self {
        if self.low >= 0.0 {
            Self::NON_NEGATIVE
        } else {
            Self::ALL
        }
    }

    /// Returns the type of the integers within it.
    pub(super) fn integers(self) -> Type {
        self.of_kinds(Kinds::INTEGER)
    }

    /// Returns the type of all numbers within it.
    pub(super) fn numbers(self) -> Type {
        self.of_kinds(Kinds::NUMBER)
    }

    /// Returns the type of the values within it. `kinds` are the integers or all numbers.
    pub(super) fn of_kinds(self, kinds: Kinds) -> Type {
        let mut keywords = Keywords::default();
        if self.low.abs() < MAX_EXACT_BOUND {
            keywords = keywords.with("minimum", self.low);
        }
        if self.high.abs() < MAX_EXACT_BOUND {
            keywords = keywords.with("maximum", self.high);
        }
        Variant::Scalar(kinds, keywords).into()
    }
}

/// Returns the integers if a type has no other values, and else all numbers.
pub(super) fn number_kinds(value_type: &Type) -> Kinds {
    if Kinds::INTEGER.contains(value_type.kinds()) {
        Kinds::INTEGER
    } else {
        Kinds::NUMBER
    }
}
