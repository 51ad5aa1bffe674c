//! The tables of all filters, methods and tests that are nodes of their own in the tree.

use serde_json::Value;
use stipule_contracts::schema::Kinds;

use self::FilterId::*;
use super::{Filter, Implementation, Parameter, methods};

/// What a filter does. Two names for one thing share an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::expression) enum FilterId {
    Abs,
    Batch,
    Capitalize,
    Chain,
    DictSort,
    Escape,
    First,
    Float,
    Format,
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
    Min,
    Replace,
    Reverse,
    Round,
    Slice,
    Sort,
    Split,
    Sum,
    Title,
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

pub(in crate::expression) static FILTERS: &[Filter] = &[
    filter(Abs, "abs", NUMBER),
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
    ordering(Min, "min", LIST).takes(&[CASE_SENSITIVE, ATTRIBUTE]),
    filter(Replace, "replace", STRING)
        .takes(&[
            positional("old", STRING),
            positional("new", STRING),
            positional("count", INTEGER),
        ])
        .requires(2),
    filter(Reverse, "reverse", SEQUENCE),
    filter(Round, "round", NUMBER).takes(&[named("precision", INTEGER), named("method", STRING)]),
    filter(Slice, "slice", LIST)
        .takes(&[positional("count", INTEGER), positional("fill_with", ANY)])
        .requires(1),
    ordering(Sort, "sort", LIST).takes(&[REVERSE, CASE_SENSITIVE, ATTRIBUTE]),
    filter(Split, "split", STRING)
        .takes(&[positional("sep", STRING), positional("maxsplit", INTEGER)]),
    filter(Sum, "sum", LIST),
    filter(Title, "title", STRING),
    own(ToJson, "tojson", ANY, methods::tojson).takes(&[positional("indent", INTEGER.or(BOOLEAN))]),
    filter(Trim, "trim", STRING).takes(&[positional("chars", STRING)]),
    filter(Truncate, "truncate", STRING)
        .takes(&[
            positional("length", INTEGER),
            positional("killwords", BOOLEAN),
            positional("end", STRING),
            positional("leeway", INTEGER),
        ])
        .run_by(Implementation::Truncate),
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

const fn positional(name: &'static str, kinds: Kinds) -> Parameter {
    Parameter {
        name,
        kinds,
        by_name: false,
    }
}

const fn named(name: &'static str, kinds: Kinds) -> Parameter {
    Parameter {
        name,
        kinds,
        by_name: true,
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
