//! Lowering Python's methods and built-in functions to the filters and tests that mean the same.

use stipule_contracts::Diagnostic;
use stipule_contracts::yaml::Read;

use super::Lowering;
use super::calls::Call;
use crate::expression::filters::{self, Filter};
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
const LOWERED: &[&str] = &[
    "endswith",
    "get",
    "islower",
    "isupper",
    "join",
    "startswith",
];

/// Methods that there are not, and what to write for them.
const INSTEAD: &[(&str, &str)] = &[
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
pub(super) const FUNCTIONS: &[(&str, &str)] = &[
    ("float", "float"),
    ("int", "int"),
    ("len", "length"),
    ("str", "string"),
];

impl Lowering<'_> {
    pub(super) fn method(&self, subject: Expr, mut call: Call) -> Read<Kind> {
        let name = call.name.clone();
        if let Some((_, filter)) = AS_FILTERS.iter().find(|(method, _)| *method == name) {
            return self.filter(subject, call.delegate(filter));
        }

        let kind = match name.as_str() {
            "get" => {
                let value = Kind::Index(
                    Box::new(subject),
                    Box::new(self.argument(&mut call, "key")?),
                );
                match call.next("default") {
                    Some(fallback) => Kind::Default(Box::new(call.here(value)), Box::new(fallback)),
                    None => value,
                }
            }
            "join" => {
                let list = self.argument(&mut call, "iterable")?;
                self.filter(list, call.with_argument("join", subject))?
            }
            "islower" => self.test(subject, call.delegate("lower"))?,
            "isupper" => self.test(subject, call.delegate("upper"))?,
            "startswith" => self.affix(subject, &mut call, "startingwith")?,
            "endswith" => self.affix(subject, &mut call, "endingwith")?,
            _ => match Filter::among(filters::METHODS, &format!(".{name}()")) {
                Some(method) => self.bind(method, subject, &mut call)?,
                None => return Err(self.unknown_method(&call)),
            },
        };
        self.finish(&call, kind)
    }

    /// Lowers `startswith` or `endswith`, which take one text or a tuple of them.
    fn affix(&self, subject: Expr, call: &mut Call, test: &str) -> Read<Kind> {
        let affix = self.argument(call, "affix")?;
        if !matches!(affix.kind, Kind::List(_)) {
            return self.test(subject, call.with_argument(test, affix));
        }

        // The subject stands in the tree once. A copy for each text would double the tree at each
        // level of nesting.
        let matches = self.test(subject, call.with_argument(test, call.element()))?;
        let matching = call.here(Kind::Select {
            list: Box::new(affix),
            test: Box::new(call.here(matches)),
        });
        Ok(Kind::Not(Box::new(
            call.here(Kind::Not(Box::new(matching))),
        )))
    }

    fn unknown_method(&self, call: &Call) -> Diagnostic {
        let own = filters::METHODS
            .iter()
            .map(|method| method.name.trim_matches(['.', '(', ')']));
        let known = AS_FILTERS
            .iter()
            .map(|(method, _)| *method)
            .chain(LOWERED.iter().copied())
            .chain(own);
        let error = self.unknown("method", call, known);

        if let Some((_, instead)) = INSTEAD.iter().find(|(method, _)| *method == call.name) {
            return error.help(format!("write {instead}"));
        }
        if Filter::among(filters::FILTERS, &call.name).is_some() {
            return error.help(format!("it is a filter; write `| {}`", call.name));
        }
        error
    }
}
