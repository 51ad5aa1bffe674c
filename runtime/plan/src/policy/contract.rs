//! What a capability promises, apart from how it is reached.

use std::collections::BTreeSet;

use stipule_contracts::schema::{Place, Schemas};
use stipule_contracts::types::{Type, Variant};
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report, Risk, Schema, Span};

use crate::expression::{Expression, Form, Formula, Names};

#[derive(Debug)]
pub struct Contract {
    pub name: String,
    pub span: Span,
    pub description: Option<String>,
    pub risk: Risk,
    pub input_schema: Option<Schema>,
    pub output_schema: Option<Schema>,
    pub labels: Vec<Label>,
    /// Whether it is safe to send again with the same key.
    pub idempotent: bool,
    pub idempotency_key: Option<Expression>,
    /// Whether the adapter must say what the arguments really name before policy is asked about
    /// them.
    pub resolves_arguments: bool,
    /// The only arguments that its binding reads, if it does not pass them all on.
    pub used_arguments: Option<BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Untrusted,
    Private,
    Outbound,
}

impl Contract {
    /// One that only reads, and of which nothing more is known.
    pub fn bare(name: &str, span: &Span) -> Self {
        Self {
            name: name.to_owned(),
            span: span.clone(),
            description: None,
            risk: Risk::default(),
            input_schema: None,
            output_schema: None,
            labels: Vec::new(),
            idempotent: false,
            idempotency_key: None,
            resolves_arguments: false,
            used_arguments: None,
        }
    }

    pub fn read(name: &str, span: &Span, fields: &mut Fields<'_>, schemas: Schemas<'_>) -> Self {
        let labels = [
            ("untrusted", Label::Untrusted),
            ("private", Label::Private),
            ("outbound", Label::Outbound),
        ];
        let contract = Self {
            name: name.to_owned(),
            span: span.clone(),
            description: fields.optional("description", Node::string),
            risk: fields.required("risk", Risk::read).unwrap_or_default(),
            input_schema: fields.optional("input_schema", |node| schemas.read(node)),
            output_schema: fields.optional("output_schema", |node| schemas.read(node)),
            labels: fields
                .optional("labels", |list| {
                    list.each(|node| node.word("label", &labels))
                })
                .unwrap_or_default(),
            idempotent: fields
                .optional("idempotent", Node::boolean)
                .unwrap_or(false),
            idempotency_key: fields.optional("idempotency_key", |node| {
                Expression::embedded(node.excerpt()?)
            }),
            resolves_arguments: false,
            used_arguments: None,
        };
        contract
            .input_schema
            .iter()
            .chain(&contract.output_schema)
            .flat_map(Schema::lint)
            .for_each(|it| fields.report().add(it));
        contract
            .idempotency_key
            .iter()
            .for_each(|key| contract.check_names(key, &["vars"], fields.report()));
        contract
    }

    /// Checks an expression over this capability's `args`, and over `others` of which nothing is
    /// known.
    pub fn check_names(&self, expression: &Expression, others: &[&str], report: &Report) {
        let names = others.iter().fold(Names::default(), |names, name| {
            names.with(name, Type::unknown())
        });
        expression.check_names(&names.with("args", self.input()), report);
    }

    /// Checks an expression over this capability's `args` and an HTTP `response`.
    pub fn check_response_names(&self, expression: &Expression, report: &Report) {
        let response =
            Type::record(["status", "headers", "body"].map(|part| (part, Type::unknown())));
        expression.check_names(
            &Names::default()
                .with("response", response)
                .with("args", self.input()),
            report,
        );
    }

    /// Warns of each argument in the `input_schema` that the binding never reads. `written` is that
    /// schema.
    pub fn check_declared_arguments(&self, written: &Node, report: &Report) {
        for name in field_names(&self.input()) {
            let entry = written
                .get("properties")
                .and_then(|properties| properties.entry(&name));
            self.warn_if_unused(
                &name,
                entry.map_or(&written.span, |entry| &entry.key),
                report,
            );
        }
    }

    /// Warns of each argument in a call's `with` that the binding never reads, and that no schema
    /// speaks of.
    pub(crate) fn check_given_arguments(&self, with: &Formula, names: &Names<'_>, report: &Report) {
        let is_closed = self
            .input_schema
            .as_ref()
            .is_some_and(|schema| Place::closes(&[schema.root()]));
        if self.used_arguments.is_none() || is_closed {
            return;
        }

        let mut given = Vec::new();
        match &with.form {
            Form::Map(map) => given.extend(map.iter().map(|(name, (key, _))| (name.clone(), key))),
            Form::Expression(expression) => {
                let of = expression.type_of(names, &Report::default());
                if self.input_schema.is_none()
                    && of
                        .variants()
                        .iter()
                        .any(|it| matches!(it, Variant::Unknown))
                {
                    let message = format!(
                        "`{}` drops any of these arguments that its binding does not name",
                        self.name
                    );
                    let warning =
                        Diagnostic::error(Code::Unproved, message, &with.span).into_warning();
                    report.add(
                        warning.help(
                            "give the capability an `input_schema`, or list the arguments here",
                        ),
                    );
                }
                given.extend(field_names(&of).into_iter().map(|name| (name, &with.span)));
            }
            Form::List(_) | Form::Invalid => {}
        }

        let declared = field_names(&self.input());
        for (name, span) in given {
            if !declared.contains(&name) {
                self.warn_if_unused(&name, span, report);
            }
        }
    }

    fn warn_if_unused(&self, name: &str, span: &Span, report: &Report) {
        if self
            .used_arguments
            .as_ref()
            .is_none_or(|used| used.contains(name))
        {
            return;
        }
        let message = format!(
            "the binding of `{}` never uses the argument `{name}`, so it is not sent",
            self.name
        );
        let help = format!(
            "use `${{{{ args.{name} }}}}` in its `url`, `query`, `headers` or `body`, or send them all with `query: ${{{{ args }}}}`"
        );
        report.add(
            Diagnostic::error(Code::UnknownProperty, message, span)
                .into_warning()
                .help(help),
        );
    }

    pub fn writes(&self) -> bool {
        self.risk > Risk::ReadOnly
    }

    /// The name that a model calls it by. Providers allow no dots.
    pub fn tool_name(&self) -> String {
        self.name.replace('.', "_")
    }

    pub(crate) fn input(&self) -> Type {
        self.input_schema
            .as_ref()
            .map_or_else(Type::unknown, Type::input_of)
    }

    pub(crate) fn output(&self) -> Type {
        self.output_schema
            .as_ref()
            .map_or_else(Type::unknown, Type::written_by)
    }
}

fn field_names(of: &Type) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for object in of.variants().iter().filter_map(Variant::as_object) {
        names.extend(object.fields.keys().cloned());
    }
    names
}
