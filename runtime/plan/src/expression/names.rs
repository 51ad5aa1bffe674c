//! Finding the names and the steps that an expression reads.

use std::ops::Range;

use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic, Span};

use super::Expression;
use super::tree::{ELEMENT, Expr, Kind, StepPart};

/// One mention of `steps.NAME.PART`.
pub(crate) struct StepRead<'a> {
    pub step: &'a str,
    pub part: StepPart,
    pub span: Span,
}

impl Expression {
    /// Says whether it reads a name.
    pub fn mentions(&self, name: &str) -> bool {
        self.root.mentions(name)
    }

    /// Returns the name of each step that it reads.
    pub fn steps_read(&self) -> impl Iterator<Item = &str> {
        self.step_reads().into_iter().map(|read| read.step)
    }

    /// Returns the `NAME` of each `ROOT.NAME`, and whether it is required because it has no
    /// `default`. It is an error to use `root` in any other way.
    pub fn members(&self, root: &str) -> Read<Vec<(String, bool)>> {
        let mut search = MemberSearch {
            root,
            found: Vec::new(),
        };
        if let Err(range) = search.visit(&self.root, Presence::Required) {
            let message = format!("`{root}` must be followed by a name");
            let span = self.source.locate(range);
            return Err(Diagnostic::error(Code::InvalidExpression, message, &span));
        }
        Ok(search.found)
    }

    /// Returns each fixed key that is looked up in the object `ROOT.MEMBER`, with its place.
    pub fn keys_read(&self, root: &str, member: &str) -> Vec<(String, Span)> {
        let is_object = |expr: &Expr| {
            let Kind::Index(base, key) = &expr.kind else {
                return false;
            };
            matches!(&base.kind, Kind::Name(name) if name == root)
                && matches!(&key.kind, Kind::Literal(name) if name == member)
        };

        let mut keys = Vec::new();
        self.root.visit(&mut |expr| {
            let key = match &expr.kind {
                Kind::Index(object, key) if is_object(object) => key,
                // This is `KEY in OBJECT`.
                Kind::Compare(key, rest) if rest.iter().any(|(_, right)| is_object(right)) => key,
                _ => return,
            };
            if let Kind::Literal(value) = &key.kind
                && let Some(text) = value.as_str()
            {
                keys.push((text.to_owned(), self.source.locate(expr.range.clone())));
            }
        });
        keys
    }

    /// Returns an error for each name that is not among `known`.
    pub fn unknown_names(&self, known: &[&str]) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        self.root.visit(&mut |expr| {
            let name = match &expr.kind {
                Kind::Name(name) if name != ELEMENT => name,
                Kind::Step(..) => "steps",
                _ => return,
            };
            if !known.contains(&name) {
                let span = self.source.locate(expr.range.clone());
                errors.push(unknown_name(name, &span, known));
            }
        });
        errors
    }

    pub(crate) fn step_reads(&self) -> Vec<StepRead<'_>> {
        let mut reads = Vec::new();
        self.root.visit(&mut |expr| {
            if let Kind::Step(step, part) = &expr.kind {
                reads.push(StepRead {
                    step,
                    part: *part,
                    span: self.source.locate(expr.range.clone()),
                });
            }
        });
        reads
    }
}

/// Gathers the members of one name that an expression reads.
struct MemberSearch<'a> {
    root: &'a str,
    found: Vec<(String, bool)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Required,
    /// A `default` stands in for the value if it is absent.
    Optional,
}

impl MemberSearch<'_> {
    /// Fails with the range of the first use of the root that names no member.
    fn visit(&mut self, expr: &Expr, presence: Presence) -> Result<(), Range<usize>> {
        if expr.is_name(self.root) {
            return Err(expr.range.clone());
        }

        match &expr.kind {
            Kind::Index(subject, key) if subject.is_name(self.root) => {
                let name = key.as_str().ok_or(expr.range.clone())?;
                let is_required = presence == Presence::Required;
                self.found.push((name.to_owned(), is_required));
            }
            Kind::Default(value, fallback) => {
                self.visit(value, Presence::Optional)?;
                self.visit(fallback, presence)?;
            }
            _ => {
                for child in expr.children() {
                    self.visit(child, Presence::Required)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the error for a name that is not among `known`.
pub(super) fn unknown_name(name: &str, span: &Span, known: &[&str]) -> Diagnostic {
    let message = format!("`{name}` is not defined here");
    let error = Diagnostic::error(Code::UnknownName, message, span);
    let is_in_workflow = known.contains(&"steps");

    let help = match name {
        "secrets" => "secrets can be read only in a capability's binding, in `stipule.yaml`",
        "item" | "index" if is_in_workflow => {
            "`item` and `index` are available only in the `with` or `value` of a step with \
             `for_each`; to skip items, filter the list with `selectattr`"
        }
        "run" => {
            "`run` is available only in a workflow's steps and its `output`; pass it on in `with`"
        }
        "previous" | "output" if is_in_workflow => {
            "`previous` is available only in a step with `repeat`, and `output` only in that \
             step's `until`"
        }
        _ => return error.suggest(name, known),
    };
    error.help(help)
}
