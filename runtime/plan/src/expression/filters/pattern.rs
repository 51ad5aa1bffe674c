//! Compiling a regular expression, and finding its matches within the limit on work.
//!
//! One search takes linear time, but its factor grows with the pattern, and a search for all
//! matches may read the rest of the text again for each. So a long text is first walked with an
//! automaton that counts what the search will read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::meta::{BuildError, Regex};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Input, PatternID};
use stipule_source::json;

use crate::expression::EvalError;
use crate::expression::eval::{Evaluator, WORK_PER_NODE};

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// No pattern takes long on a text of this size.
const SHORT_TEXT_BYTES: usize = 1024;
/// The work that it counts as when the automaton has filled its memory with states.
const WORK_PER_REFILL: usize = 16 << 20;
const MAX_QUOTED_CHARS: usize = 60;

/// The options that change what a pattern matches.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Flags {
    pub ignores_case: bool,
    pub is_multiline: bool,
}

/// The patterns that one evaluation has compiled.
#[derive(Default)]
pub(in crate::expression) struct Patterns(RefCell<HashMap<(String, Flags), Rc<Pattern>>>);

/// A compiled regular expression.
pub(super) struct Pattern {
    text: String,
    flags: Flags,
    regex: Regex,
    /// It is made for the first long text.
    meter: RefCell<Option<Meter>>,
}

/// What the checker needs to know of a pattern's groups.
pub(in crate::expression) struct Groups {
    pub count: usize,
    /// Whether every group is a part of every match.
    pub always_match: bool,
}

/// Counts the bytes that a search reads.
struct Meter {
    automaton: DFA,
    states: Cache,
}

impl Groups {
    /// Returns the groups of a pattern, if it is valid.
    pub(in crate::expression) fn of(pattern: &str) -> Option<Self> {
        let parsed = regex_syntax::parse(pattern).ok()?;
        let count = parsed.properties().explicit_captures_len();
        Some(Self {
            count,
            always_match: parsed.properties().static_explicit_captures_len() == Some(count),
        })
    }
}

impl Flags {
    fn syntax(self) -> syntax::Config {
        // A line of a file may end in CRLF, and `$` is to match before that too.
        syntax::Config::new()
            .case_insensitive(self.ignores_case)
            .multi_line(self.is_multiline)
            .crlf(true)
    }
}

impl Pattern {
    /// Returns a compiled pattern. Compiling it counts as work once in each evaluation.
    pub(super) fn get(
        text: &str,
        flags: Flags,
        evaluator: &Evaluator<'_>,
    ) -> Result<Rc<Self>, EvalError> {
        evaluator.charge(text.len())?;
        let key = (text.to_owned(), flags);
        let mut compiled = evaluator.patterns.0.borrow_mut();
        if let Some(pattern) = compiled.get(&key) {
            return Ok(Rc::clone(pattern));
        }

        let pattern = Rc::new(Self::compile(text, flags)?);
        evaluator.charge(pattern.regex.memory_usage())?;
        compiled.insert(key, Rc::clone(&pattern));
        Ok(pattern)
    }

    pub(super) fn compile(text: &str, flags: Flags) -> Result<Self, EvalError> {
        if text.len() > MAX_PATTERN_BYTES {
            let kibibytes = MAX_PATTERN_BYTES >> 10;
            return Err(invalid(text, &format!("it is longer than {kibibytes} KiB")));
        }
        let regex = Regex::builder()
            .syntax(flags.syntax())
            .configure(Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES)))
            .build(text)
            .map_err(|error| invalid(text, &describe(&error)))?;

        Ok(Self {
            text: text.to_owned(),
            flags,
            regex,
            meter: RefCell::default(),
        })
    }

    /// Returns how many groups it has, besides the whole match.
    pub(super) fn group_count(&self) -> usize {
        self.regex.captures_len() - 1
    }

    /// Returns the number of the group that has this name or number.
    pub(super) fn group(&self, name: &str) -> Option<usize> {
        match name.parse() {
            Ok(number) => (number <= self.group_count()).then_some(number),
            Err(_) => self.regex.group_info().to_index(PatternID::ZERO, name),
        }
    }

    /// Visits the first `limit` matches that do not overlap. As in Python, an empty match may
    /// follow another match directly.
    pub(super) fn visit_matches(
        &self,
        text: &str,
        limit: usize,
        evaluator: &Evaluator<'_>,
        mut visit: impl FnMut(&Captures) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        let mut captures = self.regex.create_captures();
        let mut start = 0;

        for _ in 0..limit {
            let input = Input::new(text).range(start..);
            self.charge_search(&input, evaluator)?;
            self.regex.search_captures(&input, &mut captures);
            let Some(found) = captures.get_match() else {
                break;
            };
            evaluator.charge(WORK_PER_NODE * self.regex.captures_len())?;
            visit(&captures)?;

            start = found.end();
            if found.is_empty() {
                let Some(next) = text[start..].chars().next() else {
                    break;
                };
                start += next.len_utf8();
            }
        }
        Ok(())
    }

    fn charge_search(&self, input: &Input<'_>, evaluator: &Evaluator<'_>) -> Result<(), EvalError> {
        let remaining = input.get_span().len();
        if remaining <= SHORT_TEXT_BYTES {
            return evaluator.charge(remaining);
        }

        let mut meter = self.meter.borrow_mut();
        if meter.is_none() {
            *meter = Meter::new(&self.text, self.flags);
        }
        match meter.as_mut() {
            Some(meter) => meter.charge(input, evaluator),
            None => evaluator.charge(remaining),
        }
    }
}

impl Meter {
    fn new(pattern: &str, flags: Flags) -> Option<Self> {
        let automaton = DFA::builder()
            .syntax(flags.syntax().utf8(false))
            .thompson(thompson::Config::new().which_captures(WhichCaptures::None))
            .configure(DFA::config().skip_cache_capacity_check(true))
            .build(&with_ascii_boundaries(pattern))
            .ok()?;
        Some(Self {
            states: automaton.create_cache(),
            automaton,
        })
    }

    /// Walks the text until no longer match is possible, and counts that as work.
    fn charge(&mut self, input: &Input<'_>, evaluator: &Evaluator<'_>) -> Result<(), EvalError> {
        let rest = &input.haystack()[input.start()..];
        let Ok(mut state) = self.automaton.start_state_forward(&mut self.states, input) else {
            return evaluator.charge(rest.len());
        };

        let mut refills = self.states.clear_count();
        for (read, &byte) in rest.iter().enumerate() {
            match self.automaton.next_state(&mut self.states, state, byte) {
                Ok(next) if next.is_dead() => return evaluator.charge(read),
                Ok(next) => state = next,
                Err(_) => break,
            }
            if self.states.clear_count() > refills {
                refills = self.states.clear_count();
                evaluator.charge(WORK_PER_REFILL)?;
            }
        }
        evaluator.charge(rest.len())
    }
}

/// The automaton knows only the word boundaries of ASCII, which are near enough for counting.
fn with_ascii_boundaries(pattern: &str) -> String {
    let mut rewritten = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            rewritten.push(character);
            continue;
        }
        match characters.next() {
            Some(boundary @ ('b' | 'B' | '<' | '>')) => rewritten += &format!(r"(?-u:\{boundary})"),
            Some(escaped) => rewritten.extend(['\\', escaped]),
            None => {}
        }
    }
    rewritten
}

/// Says on one line what is wrong with a pattern.
fn describe(error: &BuildError) -> String {
    match error.syntax_error() {
        Some(regex_syntax::Error::Parse(error)) => error.kind().to_string(),
        Some(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
        _ if error.size_limit().is_some() => {
            let mebibytes = MAX_COMPILED_BYTES >> 20;
            format!("it needs more than {mebibytes} MiB; use smaller counts in its `{{…}}`")
        }
        _ => error.to_string(),
    }
}

fn invalid(pattern: &str, reason: &str) -> EvalError {
    let quoted = json::shorten(pattern, MAX_QUOTED_CHARS);
    EvalError::Value(format!("the pattern `{quoted}` is invalid: {reason}"))
}
