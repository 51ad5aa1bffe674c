//! Lowering Python's methods and built-in functions to the filters and tests that mean the same.

use stipule_source::Diagnostic;
use stipule_source::yaml::Read;

use super::Lowering;
use super::call::Call;
use super::filters::select;
use crate::expression::filters::{FILTERS, Filter, METHODS, RANGE};
use crate::expression::tree::{Expr, Kind};

/// Each method that is a filter under another name, or under the same one.
const AS_FILTERS: &[(&str, &str)] = &[
    ("capitalize", "capitalize"),
    ("items", "items"),
    ("lower", "lower"),
    ("replace", "replace"),
    ("split", "split"),
    ("splitlines", "lines"),
    ("strip", "trim"),
    ("title", "title"),
    ("upper", "upper"),
];

/// The methods that are in no table, for suggestions.
const LOWERED_METHODS: &[&str] = &[
    "endswith",
    "get",
    "islower",
    "isupper",
    "join",
    "startswith",
];

/// Methods that people expect and that do not exist, each with what to write instead.
const MISSING_METHODS: &[(&str, &str)] = &[
    ("append", "`list + [item]`"),
    ("contains", "`part in whole`"),
    (
        "format",
        "`'%s: %.2f' | format(a, b)`, or join the parts with `~`",
    ),
    ("includes", "`part in whole`"),
    ("length", "`| length`"),
    ("size", "`| length`"),
    ("toLowerCase", "`.lower()`"),
    ("toString", "`| string`"),
    ("toUpperCase", "`.upper()`"),
];

/// Each function of Python's that is a filter of its first argument.
const FUNCTIONS: &[(&str, &str)] = &[
    ("float", "float"),
    ("int", "int"),
    ("len", "length"),
    ("str", "string"),
];

impl Lowering<'_> {
    pub(super) fn method(&self, subject: Expr, mut call: Call<'_>) -> Read<Kind> {
        if let Some(filter) = look_up(AS_FILTERS, call.name) {
            return self.filter(subject, call.delegate(filter));
        }

        let kind = match call.name {
            "get" => self.get_method(subject, &mut call)?,
            "join" => {
                let list = self.require(&mut call, "iterable")?;
                self.filter(list, call.other("join", vec![subject]))?
            }
            "islower" => self.test(subject, call.delegate("lower"))?,
            "isupper" => self.test(subject, call.delegate("upper"))?,
            "startswith" => self.affix_method(subject, &mut call, "startingwith")?,
            "endswith" => self.affix_method(subject, &mut call, "endingwith")?,
            name => match Filter::find(METHODS, &format!(".{name}()")) {
                Some(method) => self.apply(method, subject, &mut call)?,
                None => return Err(self.unknown_method(&call)),
            },
        };
        self.refuse_leftovers(&call)?;
        Ok(kind)
    }

    pub(super) fn function(&self, mut call: Call<'_>) -> Read<Kind> {
        let kind = match call.name {
            "dict" => {
                let named = std::mem::take(&mut call.named).into_iter();
                let entries = named.map(|(key, value)| (call.literal(key), value));
                Kind::Object(entries.collect())
            }
            "range" => {
                let first = self.require(&mut call, "stop")?;
                self.apply(&RANGE, first, &mut call)?
            }
            name => {
                let Some(filter) = look_up(FUNCTIONS, name) else {
                    return Err(self.unknown_function(&call));
                };
                // No other argument is passed on. The second of Python's `int` is a base, and that
                // of the filter is a default.
                let subject = self.require(&mut call, "value")?;
                self.filter(subject, call.other(filter, Vec::new()))?
            }
        };
        self.refuse_leftovers(&call)?;
        Ok(kind)
    }

    fn get_method(&self, subject: Expr, call: &mut Call<'_>) -> Read<Kind> {
        let value = Kind::index(subject, self.require(call, "key")?);
        Ok(match call.take("default") {
            Some(fallback) => Kind::or_default(call.node(value), fallback),
            None => value,
        })
    }

    /// Lowers `startswith` or `endswith`, which take one text or a tuple of them.
    fn affix_method(&self, subject: Expr, call: &mut Call<'_>, test: &str) -> Read<Kind> {
        let affix = self.require(call, "affix")?;
        if !matches!(affix.kind, Kind::List(_)) {
            return self.test(subject, call.other(test, vec![affix]));
        }

        // The subject stands in the tree once. A copy for each text would double the tree at each
        // level of nesting.
        let has_affix = self.test(subject, call.other(test, vec![call.element()]))?;
        let matching = select(affix, call.node(has_affix));
        Ok(call.to_boolean(call.node(matching)))
    }

    fn unknown_method(&self, call: &Call<'_>) -> Diagnostic {
        let mut known: Vec<_> = AS_FILTERS.iter().map(|(method, _)| *method).collect();
        known.extend(LOWERED_METHODS);
        for method in METHODS {
            known.push(method.name.trim_matches(['.', '(', ')']));
        }
        let error = self.unknown_callee("method", call, &known);

        if let Some(instead) = look_up(MISSING_METHODS, call.name) {
            return error.help(format!("write {instead}"));
        }
        if Filter::find(FILTERS, call.name).is_some() {
            return error.help(format!("it is a filter; write `| {}`", call.name));
        }
        error
    }

    fn unknown_function(&self, call: &Call<'_>) -> Diagnostic {
        let mut known = vec!["dict", "range"];
        known.extend(FUNCTIONS.iter().map(|(function, _)| *function));
        let error = self.unknown_callee("function", call, &known);

        if Filter::find(FILTERS, call.name).is_some() {
            return error.help(format!("it is a filter; write `value | {}`", call.name));
        }
        error
    }
}

fn look_up(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    let (_, value) = table.iter().find(|(key, _)| *key == name)?;
    Some(value)
}
