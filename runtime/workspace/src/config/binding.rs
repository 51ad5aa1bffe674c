//! Reads capabilities and MCP servers: what each promises, and how it is called.

mod auth;
mod code_words;
mod file_values;
mod headers;
mod http;
mod not_applied;
mod placeholders;

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_capabilities::{
    CallOptions, FileAction, FilesBinding, HttpBinding, McpTransport, OutputFormat, Program,
    ScriptsBinding, file_schema, is_file_schema, with_attachments_declared,
};
use stipule_contracts::Schema;
use stipule_contracts::schema::SchemaLoader;
use stipule_contracts::skill::dotted_name;
use stipule_plan::expression::{Expression, Formula};
use stipule_plan::policy::Contract;
use stipule_source::yaml::{Entry, Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report};

use super::variables::{Variables, expressions};

/// Every expression in a binding may read these names.
const CONFIG_ROOTS: &[&str] = &["secrets", "vars"];

const OUTPUT_FORMATS: &[(&str, OutputFormat)] = &[
    ("json", OutputFormat::Json),
    ("text", OutputFormat::Text),
    ("file", OutputFormat::File),
];

const FILE_ACTIONS: &[(&str, FileAction)] = &[
    ("read", FileAction::Read),
    ("read_file", FileAction::ReadFile),
    ("list", FileAction::List),
    ("write", FileAction::Write),
    ("write_file", FileAction::WriteFile),
    ("append", FileAction::Append),
    ("search", FileAction::Search),
    ("move", FileAction::Move),
];

/// One entry of `capabilities`.
#[derive(Clone)]
pub(crate) struct CapabilityConfig {
    /// What the capability takes, returns and risks.
    pub contract: Arc<Contract>,
    /// How the capability is called. It is `None` if it could not be read.
    pub binding: Option<Binding>,
    /// The options that apply to every kind of binding.
    pub options: CallOptions,
    /// The capability's entry in the file.
    pub entry: Node,
}

/// The way in which a capability is called.
#[derive(Clone)]
pub(crate) enum Binding {
    /// A call sends an HTTP request.
    Http(Box<HttpBinding>),
    /// A call runs a program.
    Command(Program),
    /// A call works on the files in one folder.
    Files(FilesBinding),
    /// A call runs a script of the calling skill.
    Scripts(ScriptsBinding),
    /// A call goes to a tool of an MCP server.
    Mcp {
        /// The server's name under `mcp_servers`.
        server: String,
        /// The tool's name on that server.
        tool: String,
    },
    /// The program that opened the project supplies the adapter.
    Registered,
}

/// One entry of `mcp_servers`.
#[derive(Clone)]
pub(crate) struct ServerConfig {
    /// How to connect to the server. It is `None` if it could not be read.
    pub transport: Option<McpTransport>,
    /// The server's entry in the file.
    pub entry: Node,
}

/// Reads the bindings of one `stipule.yaml`.
pub(super) struct BindingReader<'a> {
    /// Loads the schemas that capabilities refer to.
    pub schemas: SchemaLoader<'a>,
    /// The values of the file's `vars`.
    pub variables: &'a Variables,
    /// Collects the errors.
    pub report: &'a Report,
}

impl BindingReader<'_> {
    /// Reads one entry of `capabilities`.
    pub(super) fn read_capability_entry(
        &self,
        name: &str,
        entry: &Entry,
        servers: &IndexMap<String, ServerConfig>,
    ) -> Option<CapabilityConfig> {
        self.check_capability_name(name, entry);

        Fields::read(&entry.value, "a capability", self.report, |fields| {
            let contract = Contract::read(name, &entry.key, fields, self.schemas);
            Some(self.read_capability(fields, contract, servers))
        })
    }

    fn check_capability_name(&self, name: &str, entry: &Entry) {
        if let Err(message) = dotted_name(name) {
            let error = Diagnostic::error(Code::InvalidValue, message, &entry.key);
            self.report.add(error);
        }
        if stipule_plan::built_in::ALL.contains(&name) {
            let message = format!("`{name}` is the name of a built-in capability");
            let error = Diagnostic::error(Code::Duplicate, message, &entry.key);
            self.report.add(error);
        }
    }

    /// Reads the keys of a capability that are not part of its contract.
    fn read_capability(
        &self,
        fields: &mut Fields<'_>,
        mut contract: Contract,
        servers: &IndexMap<String, ServerConfig>,
    ) -> CapabilityConfig {
        let node = fields.node();

        let timeout = fields.optional("timeout", |node| self.variables.fill(node)?.duration());
        let binding = self.read_binding(fields, &contract, servers);
        let harmless = fields
            .optional("not_applied", |node| self.variables.fill(node))
            .and_then(|node| not_applied::read(&node, binding.as_ref(), servers, self.report));
        let output = fields.optional("output", |node| read_output_format(node, binding.as_ref()));

        if let Some(binding) = &binding {
            self.report
                .keep(file_values::check_arguments(binding, &contract, node));
            self.report
                .keep(file_values::check_result(binding, &contract, output, node));
            self.complete_contract(&mut contract, binding, node);

            let is_reshaped = matches!(binding, Binding::Http(request) if request.result.is_some());
            if output == Some(OutputFormat::File)
                && !is_reshaped
                && contract.output_schema.is_none()
            {
                contract.output_schema = Schema::new(file_schema()).ok();
            }
        }
        self.check_names_under(node, &["command", "env"], &contract);

        let contract = Arc::new(contract);
        let options = CallOptions {
            contract: Arc::clone(&contract),
            harmless: harmless.unwrap_or_default(),
            output,
            timeout,
        };
        CapabilityConfig {
            contract,
            binding,
            options,
            entry: node.clone(),
        }
    }

    /// Adds to a contract what follows from the capability's binding.
    fn complete_contract(&self, contract: &mut Contract, binding: &Binding, capability: &Node) {
        match binding {
            Binding::Files(files) => {
                let input_schema = files.action.input_schema();
                let output_schema = files.action.output_schema();
                if contract.input_schema.is_none() {
                    contract.input_schema = Schema::new(input_schema).ok();
                }
                if contract.output_schema.is_none() {
                    contract.output_schema = Schema::new(output_schema).ok();
                }
                contract.resolves_arguments = true;
            }
            Binding::Scripts(scripts) => {
                if contract.description.is_none() {
                    contract.description = Some(scripts.description());
                }
                if contract.input_schema.is_none() {
                    contract.input_schema = Schema::new(ScriptsBinding::input_schema()).ok();
                }
                contract.resolves_arguments = true;
                contract.uses_skill_files = true;
                contract.is_sandboxed = scripts.is_confined;
            }
            Binding::Mcp { .. } => {
                if let Some(schema) = &contract.output_schema
                    && !is_file_schema(schema)
                    && let Some(widened) = with_attachments_declared(schema)
                {
                    contract.output_schema = Some(widened);
                }
            }
            Binding::Http(request) => {
                contract.used_arguments = request.used_arguments(contract.idempotency_key.as_ref());
                if let Some(schema) = capability.get("input_schema") {
                    contract.check_declared_arguments(schema, self.report);
                }
            }
            Binding::Command(_) | Binding::Registered => {}
        }
    }

    /// Reports the unknown names and arguments that the values of `keys` read.
    fn check_names_under(&self, node: &Node, keys: &[&str], contract: &Contract) {
        for key in keys {
            let Some(value) = node.get(key) else { continue };
            for expression in expressions(value) {
                contract.check_names(&expression, CONFIG_ROOTS, self.report);
            }
        }
    }

    /// Reports every name that a node reads, other than `secrets` and `vars`.
    pub(super) fn check_secret_names(&self, node: &Node) {
        for expression in expressions(node) {
            for error in expression.unknown_names(CONFIG_ROOTS) {
                self.report.add(error);
            }
        }
    }

    /// Reads one entry of `mcp_servers`.
    pub(super) fn read_server(&self, node: &Node) -> ServerConfig {
        self.check_secret_names(node);

        let transport = Fields::read(node, "an MCP server", self.report, |fields| {
            self.read_transport(fields)
        });
        ServerConfig {
            transport,
            entry: node.clone(),
        }
    }

    fn read_transport(&self, fields: &mut Fields<'_>) -> Option<McpTransport> {
        let (key, value) = fields.one_of(&["command", "url"])?;
        if key == "command" {
            let program = self.read_program(value, None, fields)?;
            return Some(McpTransport::Stdio(program));
        }

        placeholders::check_field(value, self.report);
        placeholders::check_url(value, &[], self.report);
        Some(McpTransport::Http {
            url: Formula::read(value, self.report),
            headers: self.read_text_map(fields, "headers", placeholders::check_field),
            auth: auth::read(fields).map(Box::new),
        })
    }

    fn read_binding(
        &self,
        fields: &mut Fields<'_>,
        contract: &Contract,
        servers: &IndexMap<String, ServerConfig>,
    ) -> Option<Binding> {
        let input_schema = contract.input_schema.as_ref();

        let kinds = &["http", "command", "files", "scripts", "mcp", "registered"];
        let (key, node) = fields.one_of(kinds)?;
        match key {
            "http" => {
                placeholders::check_request(node, input_schema, self.report);
                Fields::read(node, "an `http` binding", self.report, |fields| {
                    self.read_http(fields, contract)
                })
            }
            "files" => Fields::read(node, "a `files` binding", self.report, |fields| {
                self.read_files(fields, contract)
            }),
            "scripts" => Fields::read(node, "a `scripts` binding", self.report, |fields| {
                Some(self.read_scripts(fields))
            }),
            "mcp" => Fields::read(node, "an `mcp` binding", self.report, |fields| {
                self.read_mcp(fields, servers)
            }),
            "registered" => self.report.keep(read_registered(node)),
            _ => {
                let program = self.read_program(node, input_schema, fields)?;
                Some(Binding::Command(program))
            }
        }
    }

    fn read_files(&self, fields: &mut Fields<'_>, contract: &Contract) -> Option<Binding> {
        let action = fields.required("action", |node| read_file_action(node, contract));
        let root = fields.required("root", |node| self.variables.fill(node)?.string());

        Some(Binding::Files(FilesBinding {
            root: self.project_root().join(root?),
            action: action?,
        }))
    }

    fn read_scripts(&self, fields: &mut Fields<'_>) -> Binding {
        let is_unconfined = fields.optional("unconfined", Node::boolean);

        Binding::Scripts(ScriptsBinding {
            is_confined: is_unconfined != Some(true),
            project: self.project_root().to_owned(),
        })
    }

    fn read_mcp(
        &self,
        fields: &mut Fields<'_>,
        servers: &IndexMap<String, ServerConfig>,
    ) -> Option<Binding> {
        let names: Vec<_> = servers.keys().map(|name| (name.as_str(), name)).collect();
        let server = fields.required("server", |node| {
            self.variables.fill(node)?.word("MCP server", &names)
        });
        let tool = fields.required("tool", |node| self.variables.fill(node)?.string());

        Some(Binding::Mcp {
            server: server?.clone(),
            tool: tool?,
        })
    }

    /// Reads a `command`, and the `env` beside it in `fields`. `input_schema` declares the
    /// arguments that the command may use.
    pub(super) fn read_program(
        &self,
        command: &Node,
        input_schema: Option<&Schema>,
        fields: &mut Fields<'_>,
    ) -> Option<Program> {
        placeholders::check_command(command, input_schema, self.report);

        let env = self.read_text_map(fields, "env", placeholders::check_env);
        let words = self.report.keep(read_command_words(command))?;
        Some(Program {
            words,
            env,
            folder: self.project_root().to_owned(),
        })
    }

    /// Reports the placeholders of other tools in a command that takes no arguments.
    pub(super) fn check_placeholders_in_command(&self, command: &Node) {
        placeholders::check_command(command, None, self.report);
    }

    /// Returns the folder that programs run in, and that relative paths start from.
    pub(super) fn project_root(&self) -> &Path {
        self.schemas.files.root()
    }

    /// Reads a map of names to texts, such as `headers`, or one expression that gives such a map.
    fn read_text_map(
        &self,
        fields: &mut Fields<'_>,
        key: &'static str,
        check_placeholders: fn(&Node, &Report),
    ) -> Option<Formula> {
        let node = fields.get(key)?;

        let is_expression = node.text().is_ok_and(|text| text.contains("${{"));
        if !is_expression {
            self.report.keep(node.map())?;
        }
        check_placeholders(node, self.report);
        Some(Formula::read(node, self.report))
    }
}

fn read_output_format(node: &Node, binding: Option<&Binding>) -> Read<OutputFormat> {
    if matches!(binding, Some(Binding::Files(_))) && node.text().is_ok_and(|text| text == "file") {
        let error = node.invalid("a `files` binding has no `output`");
        return Err(error.help("to read a file as a file, use `action: read_file`"));
    }
    if matches!(binding, Some(Binding::Files(_) | Binding::Registered)) {
        return Err(node
            .invalid("`output` applies only to `command`, `http`, `mcp` and `scripts` bindings"));
    }
    node.word("output format", OUTPUT_FORMATS)
}

fn read_registered(node: &Node) -> Read<Binding> {
    match node.boolean() {
        Ok(true) => Ok(Binding::Registered),
        _ => Err(node.invalid("write `registered: true`, or another binding")),
    }
}

fn read_file_action(node: &Node, contract: &Contract) -> Read<FileAction> {
    let action = node.word("action", FILE_ACTIONS)?;
    if action.writes() && !contract.writes() {
        return Err(node.invalid("a capability that writes files cannot have `risk: read_only`"));
    }
    if action == FileAction::Append && contract.idempotent {
        let message = "`append` cannot be `idempotent`, since a second call adds the text again";
        return Err(node.invalid(message));
    }
    Ok(action)
}

fn read_command_words(command: &Node) -> Read<Vec<Expression>> {
    let help = "no shell is used, so write the command as a list: `[python3, tools/refund.py]`";

    let mut words = Vec::new();
    for word in command.list().map_err(|error| error.help(help))? {
        words.push(Expression::embedded(word.excerpt()?)?);
    }

    match words.first() {
        Some(program) if !program.mentions("args") => Ok(words),
        _ => Err(command.invalid(
            "a command must start with a program, and the program cannot depend on `args`",
        )),
    }
}
