//! The tables of all filters, methods and tests that are nodes of their own in the tree.

use serde_json::Value;
use stipule_contracts::schema::Kinds;

use self::FilterId::*;
use super::{
    Check, Filter, Implementation, Invocation, Parameter, conversions, csv, dates, maps, methods,
    numbers, regex,
};
use crate::expression::EvalError;

/// What a filter does. Two names for one thing share an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::expression) enum FilterId {
    Abs,
    B64Encode,
    Batch,
    Capitalize,
    Chain,
    CountBy,
    DateAdd,
    DateDiff,
    DateFormat,
    DictSort,
    Escape,
    First,
    Float,
    Format,
    FromCsv,
    FromJson,
    GroupBy,
    Indent,
    Int,
    Items,
    Join,
    Last,
    Length,
    Lines,
    List,
    Lower,
    Max,
    Merge,
    Min,
    RegexFindAll,
    RegexReplace,
    RegexSearch,
    Replace,
    Reverse,
    Round,
    Sha256,
    Slice,
    Sort,
    Split,
    Sum,
    Text,
    Title,
    ToCsv,
    ToJson,
    Trim,
    Truncate,
    Unique,
    Upper,
    UrlEncode,
    Zip,

    // These are methods.
    Count,
    Find,
    IsAlnum,
    IsAlpha,
    IsDigit,
    IsSpace,
    Keys,
    LStrip,
    RemovePrefix,
    RemoveSuffix,
    RStrip,
    Values,

    // These are tests.
    EndsWith,
    IsLower,
    IsUpper,
    StartsWith,

    // This is a function.
    Range,
}

const STRING: Kinds = Kinds::STRING;
const INTEGER: Kinds = Kinds::INTEGER;
const NUMBER: Kinds = Kinds::NUMBER;
const BOOLEAN: Kinds = Kinds::BOOLEAN;
const LIST: Kinds = Kinds::LIST;
const OBJECT: Kinds = Kinds::OBJECT;
const ANY: Kinds = Kinds::ANY;
const SEQUENCE: Kinds = LIST.or(STRING);
const SIZED: Kinds = SEQUENCE.or(OBJECT);
const SCALAR: Kinds = STRING.or(NUMBER).or(BOOLEAN);

const REVERSE: Parameter = named("reverse", BOOLEAN);
const CASE_SENSITIVE: Parameter = named("case_sensitive", BOOLEAN);
const ATTRIBUTE: Parameter = named("attribute", STRING);
const ZONE: Parameter = positional("zone", STRING).checked_by(dates::check_zone);
const COLUMNS: Parameter = positional("columns", LIST).checked_by(csv::check_columns);
const DELIMITER: Parameter = positional("delimiter", STRING).checked_by(csv::check_delimiter);
const PATTERN: Parameter = positional("pattern", STRING).checked_by(regex::check_pattern);
const IGNORECASE: Parameter = positional("ignorecase", BOOLEAN);
const MULTILINE: Parameter = positional("multiline", BOOLEAN);

pub(in crate::expression) static FILTERS: &[Filter] = &[
    filter(Abs, "abs", NUMBER),
    fallible(B64Encode, "b64encode", STRING, conversions::b64encode),
    filter(Batch, "batch", LIST)
        .takes(&[positional("count", INTEGER), positional("fill_with", ANY)])
        .requires(1),
    filter(Capitalize, "capitalize", STRING),
    filter(Chain, "chain", LIST)
        .takes(&[
            positional("other", LIST),
            positional("third", LIST),
            positional("fourth", LIST),
        ])
        .requires(1),
    own(Length, "count", SIZED, methods::length),
    fallible(CountBy, "count_by", LIST, maps::count_by),
    fallible(DateAdd, "date_add", STRING, dates::add)
        .takes(&[
            positional("duration", STRING).checked_by(dates::check_duration),
            ZONE,
        ])
        .requires(1),
    fallible(DateDiff, "date_diff", STRING, dates::difference)
        .takes(&[
            positional("other", STRING).checked_by(dates::check_date),
            positional("unit", STRING).checked_by(dates::check_unit),
            ZONE,
        ])
        .requires(1),
    fallible(DateFormat, "date_format", STRING, dates::format)
        .takes(&[
            positional("pattern", STRING).checked_by(dates::check_pattern),
            ZONE,
        ])
        .requires(1),
    ordering(DictSort, "dictsort", OBJECT).takes(&[CASE_SENSITIVE, named("by", STRING), REVERSE]),
    filter(Escape, "escape", STRING),
    own(First, "first", SEQUENCE, methods::first),
    filter(Float, "float", SCALAR).takes(&[positional("default", NUMBER)]),
    filter(Format, "format", STRING).takes(&[
        positional("first", SCALAR),
        positional("second", SCALAR),
        positional("third", SCALAR),
        positional("fourth", SCALAR),
    ]),
    fallible(FromCsv, "from_csv", STRING, csv::read).takes(&[COLUMNS, DELIMITER]),
    fallible(FromJson, "from_json", STRING, conversions::from_json),
    ordering(GroupBy, "groupby", LIST)
        .takes(&[
            positional("attribute", STRING),
            named("default", ANY),
            CASE_SENSITIVE,
        ])
        .requires(1),
    filter(Indent, "indent", STRING).takes(&[
        named("width", INTEGER),
        named("first", BOOLEAN),
        named("blank", BOOLEAN),
    ]),
    filter(Int, "int", SCALAR).takes(&[positional("default", INTEGER)]),
    filter(Items, "items", OBJECT),
    own(Join, "join", LIST, methods::join).takes(&[positional("d", STRING)]),
    own(Last, "last", SEQUENCE, methods::last),
    own(Length, "length", SIZED, methods::length),
    filter(Lines, "lines", STRING),
    filter(List, "list", SIZED),
    filter(Lower, "lower", STRING),
    ordering(Max, "max", LIST).takes(&[CASE_SENSITIVE, ATTRIBUTE]),
    fallible(Merge, "merge", OBJECT, maps::merge)
        .takes(&[
            positional("other", OBJECT),
            positional("third", OBJECT),
            positional("fourth", OBJECT),
            positional("recursive", BOOLEAN),
        ])
        .requires(1),
    ordering(Min, "min", LIST).takes(&[CASE_SENSITIVE, ATTRIBUTE]),
    fallible(RegexFindAll, "regex_findall", STRING, regex::find_all)
        .takes(&[PATTERN, MULTILINE, IGNORECASE])
        .requires(1),
    fallible(RegexReplace, "regex_replace", STRING, regex::replace)
        .takes(&[
            PATTERN,
            positional("replacement", STRING),
            IGNORECASE,
            MULTILINE,
            positional("count", INTEGER),
        ])
        .requires(1),
    fallible(RegexSearch, "regex_search", STRING, regex::search)
        .takes(&[
            PATTERN,
            positional("group", STRING),
            positional("second", STRING),
            positional("third", STRING),
            positional("fourth", STRING),
            positional("fifth", STRING),
            positional("sixth", STRING),
            IGNORECASE,
            MULTILINE,
        ])
        .requires(1),
    filter(Replace, "replace", STRING)
        .takes(&[
            positional("old", STRING),
            positional("new", STRING),
            positional("count", INTEGER),
        ])
        .requires(2),
    filter(Reverse, "reverse", SEQUENCE),
    fallible(Round, "round", NUMBER, numbers::round).takes(&[
        positional("precision", INTEGER),
        positional("method", STRING),
    ]),
    fallible(Sha256, "sha256", STRING.or(OBJECT), conversions::sha256),
    filter(Slice, "slice", LIST)
        .takes(&[positional("count", INTEGER), positional("fill_with", ANY)])
        .requires(1),
    ordering(Sort, "sort", LIST).takes(&[REVERSE, CASE_SENSITIVE, ATTRIBUTE]),
    filter(Split, "split", STRING)
        .takes(&[positional("sep", STRING), positional("maxsplit", INTEGER)]),
    fallible(Sum, "sum", LIST, numbers::sum),
    fallible(Text, "text", OBJECT, conversions::text),
    filter(Title, "title", STRING),
    fallible(ToCsv, "to_csv", LIST, csv::write).takes(&[
        COLUMNS,
        DELIMITER,
        positional("header", BOOLEAN),
    ]),
    own(ToJson, "tojson", ANY, methods::tojson).takes(&[positional("indent", INTEGER.or(BOOLEAN))]),
    filter(Trim, "trim", STRING).takes(&[positional("chars", STRING)]),
    fallible(Truncate, "truncate", STRING, methods::truncate).takes(&[
        positional("length", INTEGER),
        positional("killwords", BOOLEAN),
        positional("end", STRING),
        positional("leeway", INTEGER),
    ]),
    ordering(Unique, "unique", LIST).takes(&[CASE_SENSITIVE, ATTRIBUTE]),
    filter(Upper, "upper", STRING),
    filter(UrlEncode, "urlencode", SCALAR.or(OBJECT)),
    filter(Zip, "zip", LIST)
        .takes(&[positional("other", LIST), positional("third", LIST)])
        .requires(1),
];

/// The methods that are no filter under another name.
pub(in crate::expression) static METHODS: &[Filter] = &[
    own(Count, ".count()", SEQUENCE, methods::count)
        .takes(&[positional("value", ANY)])
        .requires(1),
    own(Find, ".find()", STRING, methods::find)
        .takes(&[positional("sub", STRING)])
        .requires(1),
    own(IsAlnum, ".isalnum()", STRING, methods::isalnum),
    own(IsAlpha, ".isalpha()", STRING, methods::isalpha),
    own(IsDigit, ".isdigit()", STRING, methods::isdigit),
    own(IsSpace, ".isspace()", STRING, methods::isspace),
    own(Keys, ".keys()", OBJECT, methods::keys),
    own(LStrip, ".lstrip()", STRING, methods::lstrip).takes(&[positional("chars", STRING)]),
    own(
        RemovePrefix,
        ".removeprefix()",
        STRING,
        methods::removeprefix,
    )
    .takes(&[positional("prefix", STRING)])
    .requires(1),
    own(
        RemoveSuffix,
        ".removesuffix()",
        STRING,
        methods::removesuffix,
    )
    .takes(&[positional("suffix", STRING)])
    .requires(1),
    own(RStrip, ".rstrip()", STRING, methods::rstrip).takes(&[positional("chars", STRING)]),
    own(Values, ".values()", OBJECT, methods::values),
];

pub(in crate::expression) static TESTS: &[Filter] = &[
    text_test(EndsWith, "endingwith")
        .takes(&[positional("suffix", STRING)])
        .requires(1),
    text_test(IsLower, "lower"),
    text_test(StartsWith, "startingwith")
        .takes(&[positional("prefix", STRING)])
        .requires(1),
    text_test(IsUpper, "upper"),
];

pub(in crate::expression) static RANGE: Filter = filter(Range, "range", INTEGER)
    .takes(&[positional("stop", INTEGER), positional("step", INTEGER)])
    .run_by(Implementation::Function);

const fn filter(id: FilterId, name: &'static str, subject: Kinds) -> Filter {
    Filter {
        id,
        name,
        subject,
        parameters: &[],
        required: 0,
        implementation: Implementation::Filter,
    }
}

const fn ordering(id: FilterId, name: &'static str, subject: Kinds) -> Filter {
    filter(id, name, subject).run_by(Implementation::OrderingFilter)
}

const fn text_test(id: FilterId, name: &'static str) -> Filter {
    filter(id, name, STRING).run_by(Implementation::Test)
}

const fn own(
    id: FilterId,
    name: &'static str,
    subject: Kinds,
    run: fn(&Value, Option<&Value>) -> Value,
) -> Filter {
    filter(id, name, subject).run_by(Implementation::Own(run))
}

const fn fallible(
    id: FilterId,
    name: &'static str,
    subject: Kinds,
    run: fn(&Invocation<'_>) -> Result<Value, EvalError>,
) -> Filter {
    filter(id, name, subject).run_by(Implementation::Fallible(run))
}

const fn positional(name: &'static str, kinds: Kinds) -> Parameter {
    Parameter {
        name,
        kinds,
        by_name: false,
        check: None,
    }
}

const fn named(name: &'static str, kinds: Kinds) -> Parameter {
    Parameter {
        name,
        kinds,
        by_name: true,
        check: None,
    }
}

impl Parameter {
    const fn checked_by(self, check: Check) -> Self {
        Self {
            check: Some(check),
            ..self
        }
    }
}

impl Filter {
    const fn takes(self, parameters: &'static [Parameter]) -> Self {
        Self { parameters, ..self }
    }

    const fn requires(self, required: usize) -> Self {
        Self { required, ..self }
    }

    const fn run_by(self, implementation: Implementation) -> Self {
        Self {
            implementation,
            ..self
        }
    }
}
