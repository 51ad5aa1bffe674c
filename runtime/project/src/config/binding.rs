//! Reading a capability: what it promises, and how it is reached.

mod auth;
mod code_words;
mod http;
mod not_applied;
mod placeholders;

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_capabilities::{
    CallOptions, FileAction, Files, HttpRequest, McpTransport, OutputFormat, Program,
    declaring_attachments,
};
use stipule_contracts::schema::Schemas;
use stipule_contracts::skill::dotted_name;
use stipule_contracts::yaml::{Entry, Fields, Node, Read};
use stipule_contracts::{Code, Diagnostic, Report, Schema};
use stipule_plan::expression::{Expression, Formula};
use stipule_plan::policy::Contract;

use super::variables::{Variables, expressions};

#[derive(Clone)]
pub(crate) struct CapabilityConfig {
    pub contract: Arc<Contract>,
    /// Absent if it could not be read.
    pub binding: Option<Binding>,
    pub options: CallOptions,
    pub written: Node,
}

#[derive(Clone)]
pub(crate) enum Binding {
    Http(Box<HttpRequest>),
    Command(Program),
    Files(Files),
    Mcp {
        server: String,
        tool: String,
    },
    /// To an adapter of the program that has opened the project.
    Registered,
}

#[derive(Clone)]
pub(crate) struct ServerConfig {
    pub transport: Option<McpTransport>,
    pub written: Node,
}

/// What a binding is read against.
pub(super) struct Bindings<'a> {
    pub schemas: Schemas<'a>,
    pub variables: &'a Variables,
    pub report: &'a Report,
}

impl Bindings<'_> {
    pub(super) fn capability(
        &self,
        name: &str,
        entry: &Entry,
        servers: &IndexMap<String, ServerConfig>,
    ) -> Option<CapabilityConfig> {
        self.report.keep(
            dotted_name(name).map_err(|why| Diagnostic::error(Code::InvalidValue, why, &entry.key)),
        );
        if stipule_plan::built_in::ALL.contains(&name) {
            self.report.add(Diagnostic::error(
                Code::Duplicate,
                format!("`{name}` is one of the runtime's own capabilities"),
                &entry.key,
            ));
        }
        Fields::read(&entry.value, "a capability", self.report, |fields| {
            let mut contract = Contract::read(name, &entry.key, fields, self.schemas);
            let timeout = fields.optional("timeout", |node| self.variables.fill(node)?.duration());
            let binding = self.binding(fields, &contract, servers);
            let harmless = fields
                .optional("not_applied", |node| self.variables.fill(node))
                .and_then(|node| not_applied::read(&node, binding.as_ref(), servers, self.report));

            let output = self.output_format(fields, binding.as_ref());

            if let Some(Binding::Files(Files { action, .. })) = &binding {
                let [input, output] = action.schemas().map(|schema| Schema::new(schema).ok());
                contract.input_schema = contract.input_schema.or(input);
                contract.output_schema = contract.output_schema.or(output);
                contract.resolves_arguments = true;
            }
            if let Some(Binding::Mcp { .. }) = &binding {
                let widened = contract
                    .output_schema
                    .as_ref()
                    .and_then(declaring_attachments);
                contract.output_schema = widened.or(contract.output_schema);
            }
            if let Some(Binding::Http(request)) = &binding {
                contract.used_arguments = request.used_arguments(contract.idempotency_key.as_ref());
                if let Some(schema) = entry.value.get("input_schema") {
                    contract.check_declared_arguments(schema, self.report);
                }
            }

            let bound = ["command", "env"]
                .iter()
                .filter_map(|key| entry.value.get(key));
            for expression in bound.flat_map(expressions) {
                contract.check_names(&expression, &["secrets", "vars"], self.report);
            }

            let contract = Arc::new(contract);
            let options = CallOptions {
                contract: Arc::clone(&contract),
                harmless: harmless.unwrap_or_default(),
                output,
                timeout,
            };
            Some(CapabilityConfig {
                contract,
                binding,
                options,
                written: entry.value.clone(),
            })
        })
    }

    fn output_format(
        &self,
        fields: &mut Fields<'_>,
        binding: Option<&Binding>,
    ) -> Option<OutputFormat> {
        let formats = [("json", OutputFormat::Json), ("text", OutputFormat::Text)];
        fields.optional("output", |node| {
            if matches!(binding, Some(Binding::Files(_) | Binding::Registered)) {
                return Err(
                    node.invalid("`output` applies only to `command`, `http` and `mcp` bindings")
                );
            }
            node.word("output format", &formats)
        })
    }

    pub(super) fn check_secret_names(&self, node: &Node) {
        let unknown = expressions(node)
            .into_iter()
            .flat_map(|it| it.unknown_names(&["secrets", "vars"]));
        unknown.for_each(|unknown| self.report.add(unknown));
    }

    pub(super) fn server(&self, node: &Node) -> ServerConfig {
        self.check_secret_names(node);
        let transport = Fields::read(node, "an MCP server", self.report, |fields| {
            let (key, value) = fields.one_of(&["command", "url"])?;
            if key == "command" {
                return self.program(value, fields).map(McpTransport::Stdio);
            }

            placeholders::check(value, self.report);
            placeholders::check_url(value, &[], self.report);
            Some(McpTransport::Http {
                url: Formula::read(value, self.report),
                headers: self.map(fields, "headers"),
                auth: auth::read(fields).map(Box::new),
            })
        });
        ServerConfig {
            transport,
            written: node.clone(),
        }
    }

    fn binding(
        &self,
        fields: &mut Fields<'_>,
        contract: &Contract,
        servers: &IndexMap<String, ServerConfig>,
    ) -> Option<Binding> {
        match fields.one_of(&["http", "command", "files", "mcp", "registered"])? {
            ("registered", node) => self.report.keep(match node.boolean() {
                Ok(true) => Ok(Binding::Registered),
                _ => Err(node.invalid("write `registered: true`, or another binding")),
            }),
            ("http", node) => {
                placeholders::check_request(node, contract.input_schema.as_ref(), self.report);
                Fields::read(node, "an `http` binding", self.report, |fields| {
                    self.http(fields, contract)
                })
            }
            ("files", node) => Fields::read(node, "a `files` binding", self.report, |fields| {
                let actions = [
                    ("read", FileAction::Read),
                    ("list", FileAction::List),
                    ("write", FileAction::Write),
                ];
                let action =
                    fields.required("action", |node| match node.word("action", &actions)? {
                        FileAction::Write if !contract.writes() => Err(node.invalid(
                            "a capability that writes files cannot have `risk: read_only`",
                        )),
                        action => Ok(action),
                    });
                let root = fields.required("root", |node| self.variables.fill(node)?.string())?;
                Some(Binding::Files(Files {
                    root: self.schemas.files.root().join(root),
                    action: action?,
                }))
            }),
            ("mcp", node) => Fields::read(node, "an `mcp` binding", self.report, |fields| {
                let known: Vec<_> = servers.keys().map(|name| (name.as_str(), name)).collect();
                let server = fields.required("server", |node| {
                    self.variables
                        .fill(node)?
                        .word("MCP server", &known)
                        .cloned()
                });
                Some(Binding::Mcp {
                    tool: fields.required("tool", |node| self.variables.fill(node)?.string())?,
                    server: server?,
                })
            }),
            (_, words) => self
                .program_with(contract.input_schema.as_ref(), words, fields)
                .map(Binding::Command),
        }
    }

    pub(super) fn program(&self, words: &Node, fields: &mut Fields<'_>) -> Option<Program> {
        self.program_with(None, words, fields)
    }

    pub(super) fn check_placeholders_in_command(&self, words: &Node) {
        placeholders::check_command(words, None, self.report);
    }

    fn program_with(
        &self,
        input: Option<&Schema>,
        words: &Node,
        fields: &mut Fields<'_>,
    ) -> Option<Program> {
        placeholders::check_command(words, input, self.report);

        let env = self.map(fields, "env");
        let read = |list: &[Node]| {
            list.iter()
                .map(|word| Expression::embedded(word.excerpt()?))
                .collect::<Read<Vec<_>>>()
        };
        let parsed = words
            .list()
            .map_err(|error| {
                error.help("no shell is used, so write each word: `[python3, tools/refund.py]`")
            })
            .and_then(read);
        let checked = parsed.and_then(|parsed| match parsed.first() {
            Some(program) if !program.mentions("args") => Ok(parsed),
            _ => {
                Err(words.invalid("a command starts with a program, which no argument may choose"))
            }
        });
        Some(Program {
            words: self.report.keep(checked)?,
            env,
            folder: self.schemas.files.root().to_owned(),
        })
    }

    /// Reads a map of names to texts, such as `headers`, or one expression that gives such a map.
    fn map(&self, fields: &mut Fields<'_>, key: &'static str) -> Option<Formula> {
        let node = fields.get(key)?;
        if !node.text().is_ok_and(|text| text.contains("${{")) {
            self.report.keep(node.map())?;
        }
        if key == "env" {
            placeholders::check_env(node, self.report);
        } else {
            placeholders::check(node, self.report);
        }
        Some(Formula::read(node, self.report))
    }
}
