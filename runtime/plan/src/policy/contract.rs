//! What a capability promises, apart from how it is reached.

use std::collections::BTreeSet;

use stipule_contracts::schema::{Place, SchemaLoader};
use stipule_contracts::types::{Type, Variant};
use stipule_contracts::{Risk, Schema};
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report, Span};

use crate::expression::{Expression, Form, Formula, TypeEnv};

/// What a capability takes, gives and does.
#[derive(Debug)]
pub struct Contract {
    /// The name of the capability.
    pub name: String,
    /// Where it is declared.
    pub span: Span,
    /// What a model is told that it does.
    pub description: Option<String>,
    /// What a call can do to the world.
    pub risk: Risk,
    /// The schema of its arguments.
    pub input_schema: Option<Schema>,
    /// The schema of its result.
    pub output_schema: Option<Schema>,
    /// What the flow check knows of it.
    pub labels: Vec<Label>,
    /// Whether it is safe to send a call again with the same key.
    pub idempotent: bool,
    /// The expression that makes that key from the arguments, if it has its own.
    pub idempotency_key: Option<Expression>,
    /// Whether the adapter must say what the arguments really name before policy is asked about
    /// them.
    pub resolves_arguments: bool,
    /// The only arguments that its binding reads, if it does not pass them all on.
    pub used_arguments: Option<BTreeSet<String>>,
    /// Whether a call works on the files of the skill that makes it.
    pub uses_skill_files: bool,
    /// Whether a call can reach nothing but those files. A rehearsal then makes it for real, since
    /// a recorded result would be that of another version.
    pub is_sandboxed: bool,
}

/// What the flow check knows of a capability or of a workflow's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// An attacker may have written what it gives.
    Untrusted,
    /// What it gives must not leak.
    Private,
    /// It can send its arguments to outsiders.
    Outbound,
}

impl Contract {
    /// Returns the contract of a capability that only reads, and of which nothing more is known.
    pub fn read_only(name: &str, span: &Span) -> Self {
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
            uses_skill_files: false,
            is_sandboxed: false,
        }
    }

    /// Reads the keys of a capability's entry that make up its contract.
    pub fn read(
        name: &str,
        span: &Span,
        fields: &mut Fields<'_>,
        schemas: SchemaLoader<'_>,
    ) -> Self {
        let report = fields.report();
        let read_key = |node: &Node| Expression::embedded(node.excerpt()?);
        let contract = Self {
            description: fields.optional("description", Node::string),
            risk: fields.required("risk", Risk::read).unwrap_or_default(),
            input_schema: fields.optional("input_schema", |node| schemas.read(node)),
            output_schema: fields.optional("output_schema", |node| schemas.read(node)),
            labels: fields.optional("labels", read_labels).unwrap_or_default(),
            idempotent: fields
                .optional("idempotent", Node::boolean)
                .unwrap_or(false),
            idempotency_key: fields.optional("idempotency_key", read_key),
            ..Self::read_only(name, span)
        };

        lint_schema(contract.input_schema.as_ref(), report);
        lint_schema(contract.output_schema.as_ref(), report);
        if let Some(key) = &contract.idempotency_key {
            contract.check_names(key, &["vars"], report);
        }
        contract
    }

    /// Says whether a call can change anything.
    pub fn writes(&self) -> bool {
        self.risk > Risk::ReadOnly
    }

    /// Returns the name that a model calls it by. Providers allow no dots.
    pub fn tool_name(&self) -> String {
        self.name.replace('.', "_")
    }

    /// Checks an expression over this capability's `args`, and over `others` of which nothing is
    /// known.
    pub fn check_names(&self, expression: &Expression, others: &[&str], report: &Report) {
        let mut env = TypeEnv::default();
        for name in others {
            env = env.with(name, Type::unknown());
        }
        expression.check_names(&env.with("args", self.input()), report);
    }

    /// Checks an expression over this capability's `args` and an HTTP `response`.
    pub fn check_response_names(&self, expression: &Expression, report: &Report) {
        let response = Type::record([
            ("status", Type::unknown()),
            ("headers", Type::unknown()),
            ("body", Type::unknown()),
        ]);
        let env = TypeEnv::default()
            .with("response", response)
            .with("args", self.input());
        expression.check_names(&env, report);
    }

    /// Warns of each argument in the `input_schema` that the binding never reads. `written` is that
    /// schema.
    pub fn check_declared_arguments(&self, written: &Node, report: &Report) {
        let properties = written.get("properties");
        for name in field_names(&self.input()) {
            let span = match properties.and_then(|properties| properties.entry(&name)) {
                Some(entry) => &entry.key,
                None => &written.span,
            };
            self.warn_if_unused(&name, span, report);
        }
    }

    /// Warns of each argument in a call's `with` that the binding never reads, and that no schema
    /// speaks of.
    pub(crate) fn check_given_arguments(&self, with: &Formula, env: &TypeEnv<'_>, report: &Report) {
        let is_closed = self
            .input_schema
            .as_ref()
            .is_some_and(|schema| Place::is_closed(&[schema.root()]));
        if self.used_arguments.is_none() || is_closed {
            return;
        }

        let declared = field_names(&self.input());
        let check_argument = |name: &str, span: &Span| {
            if !declared.contains(name) {
                self.warn_if_unused(name, span, report);
            }
        };

        match &with.form {
            Form::Map(entries) => {
                for (name, (key_span, _)) in entries {
                    check_argument(name, key_span);
                }
            }
            Form::Expression(expression) => {
                let given = expression.type_of(env, &Report::default());
                self.warn_if_unknown(&given, &with.span, report);
                for name in field_names(&given) {
                    check_argument(&name, &with.span);
                }
            }
            Form::List(_) | Form::Invalid => {}
        }
    }

    pub(crate) fn is_outbound(&self) -> bool {
        self.labels.contains(&Label::Outbound)
    }

    /// Returns the type of its arguments.
    pub(crate) fn input(&self) -> Type {
        match &self.input_schema {
            Some(schema) => Type::input_of(schema),
            None => Type::unknown(),
        }
    }

    /// Returns the type of its result.
    pub(crate) fn output(&self) -> Type {
        match &self.output_schema {
            Some(schema) => Type::of_schema(schema),
            None => Type::unknown(),
        }
    }

    /// Warns if neither the call nor a schema says which arguments there are.
    fn warn_if_unknown(&self, given: &Type, span: &Span, report: &Report) {
        let is_unknown = |variant: &Variant| matches!(variant, Variant::Unknown);
        if self.input_schema.is_some() || !given.variants().iter().any(is_unknown) {
            return;
        }

        let message = format!(
            "`{}` does not send arguments that its binding does not use",
            self.name
        );
        let help = "give the capability an `input_schema`, or list the arguments here";
        let warning = Diagnostic::error(Code::Unproved, message, span).into_warning();
        report.add(warning.help(help));
    }

    fn warn_if_unused(&self, argument: &str, span: &Span, report: &Report) {
        let used = self.used_arguments.as_ref();
        if used.is_none_or(|used| used.contains(argument)) {
            return;
        }

        let message = format!(
            "the binding of `{}` never uses the argument `{argument}`, so it is not sent",
            self.name
        );
        let help = format!(
            "use `${{{{ args.{argument} }}}}` in its `url`, `query`, `headers` or `body`, or send \
             them all with `query: ${{{{ args }}}}`"
        );
        let warning = Diagnostic::error(Code::UnknownProperty, message, span).into_warning();
        report.add(warning.help(help));
    }
}

/// Reports the likely mistakes in a schema, if there is a schema.
pub(crate) fn lint_schema(schema: Option<&Schema>, report: &Report) {
    let Some(schema) = schema else {
        return;
    };
    for diagnostic in schema.lint() {
        report.add(diagnostic);
    }
}

fn read_labels(list: &Node) -> Read<Vec<Label>> {
    let labels = [
        ("untrusted", Label::Untrusted),
        ("private", Label::Private),
        ("outbound", Label::Outbound),
    ];
    list.each(|node| node.word("label", &labels))
}

/// Returns the properties that any of a type's objects declares.
fn field_names(value_type: &Type) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for object in value_type.variants().iter().filter_map(Variant::as_object) {
        names.extend(object.fields.keys().cloned());
    }
    names
}
