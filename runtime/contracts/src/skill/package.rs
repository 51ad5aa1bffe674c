//! Reads the rest of a skill's folder: schemas, instructions, prompt, examples, context, and the
//! other files that come with it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_source::frontmatter::Document;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_source::{
    Code, Diagnostic, Excerpt, Files, OpenedFiles, Report, Source, has_extension,
};

use super::descriptor::{Mode, SKILL_MD_FILE, read_required_capability};
use super::instructions::{unfilled_placeholders, without_frontmatter};
use super::{Bundle, BundleSource, Composed, Context, Definition, Descriptor, Example, Skill};
use crate::schema::SchemaLoader;
use crate::{Digest, Schema};

const INSTRUCTIONS_FILE: &str = "instructions.md";

impl Descriptor {
    /// Reads the skill's whole folder, and reports every mistake in it. Returns `None` if any of
    /// them is an error.
    pub fn load(&self, files: &Files, report: &Report) -> Option<Skill> {
        let opened = Arc::default();
        let package = Package {
            descriptor: self,
            files: &files.including(&self.folder).with_opened(&opened),
            opened: &opened,
            report,
        };
        report.if_clean(|| package.load())
    }
}

/// A reader of one skill's folder.
struct Package<'a> {
    descriptor: &'a Descriptor,
    files: &'a Files,
    /// The files that have been read into the definition.
    opened: &'a OpenedFiles,
    report: &'a Report,
}

impl Package<'_> {
    fn load(&self) -> Option<Skill> {
        let descriptor = self.descriptor;
        for problem in descriptor.problems() {
            self.report.add(problem.clone());
        }

        let mut prompt = None;
        let mut definition = match descriptor.mode {
            Mode::Text => self.text_definition()?,
            Mode::Json => {
                prompt = self.prompt();
                self.json_definition(prompt.as_deref())?
            }
        };

        let bundle = self.report.keep(self.bundle())?;
        definition.files = bundle.files;
        Some(Skill {
            version: descriptor.version.clone(),
            digest: self.digest(&definition),
            definition,
            descriptor: descriptor.node().clone(),
            prompt: prompt.as_ref().map(Excerpt::of),
            contents: Arc::new(bundle.contents),
        })
    }

    fn text_definition(&self) -> Option<Definition> {
        let instructions = self.report.keep(self.instructions(None))?;
        let composed = Composed {
            frontmatter: self.report.keep(self.frontmatter())?,
            ..Composed::default()
        };
        Definition::composed(
            self.descriptor.id.clone(),
            self.descriptor.metadata.clone(),
            instructions,
            None,
            composed,
        )
    }

    /// Returns all that is above the body, if the instructions are in a SKILL.md.
    fn frontmatter(&self) -> Read<String> {
        let source = self.instructions_file()?;
        if !is_skill_md(&source) {
            return Ok(String::new());
        }

        let body = Document::parse(&source).body;
        let above_body = source.text().trim_end().strip_suffix(body);
        Ok(above_body.unwrap_or_default().to_owned())
    }

    /// Reads every part before it gives up on any, so that all mistakes are reported.
    fn json_definition(&self, prompt: Option<&Source>) -> Option<Definition> {
        let descriptor = self.descriptor;
        let input_schema = self.schema("input_schema");
        let output_schema = self.schema("output_schema");
        self.lint(input_schema.as_ref());
        self.lint(output_schema.as_ref());

        let instructions = self.report.keep(self.instructions(input_schema.as_ref()));
        let context = self.context();
        let examples = self.examples(input_schema.as_ref(), output_schema.as_ref());

        Some(Definition {
            id: descriptor.id.clone(),
            metadata: descriptor.metadata.clone(),
            input_schema: input_schema?,
            output_schema: output_schema?,
            instructions: instructions?,
            prompt: prompt.map(|source| source.text().trim_end().to_owned()),
            examples,
            context,
            files: BTreeMap::new(),
            composed: None,
        })
    }

    /// Reads the files that the definition does not hold. Call it after all others have been read.
    fn bundle(&self) -> Read<Bundle> {
        let descriptor = self.descriptor;
        self.opened.insert(&descriptor.path);
        if let Some(Ok(cases)) = self.get("evals").map(Node::text) {
            self.opened.insert(&descriptor.folder.join(cases));
        }

        let source = BundleSource {
            files: self.files,
            folder: &descriptor.folder,
            excluded: self.opened,
            linked_folder: None,
            span: &descriptor.node().nearest("/id").span,
        };
        source.read()
    }

    /// Stores hold published skills whose digests leave out the description in their SKILL.md. A
    /// skill with no other files must keep such a digest.
    fn digest(&self, definition: &Definition) -> Digest {
        let is_left_out = self.descriptor.inherits_description && definition.files.is_empty();
        if !is_left_out || definition.metadata.description.is_none() {
            return definition.digest();
        }

        let mut undescribed = definition.clone();
        undescribed.metadata.description = None;
        undescribed.digest()
    }

    /// Returns the descriptor's value under `key`, unless it is absent or null.
    fn get(&self, key: &str) -> Option<&Node> {
        let node = self.descriptor.node().get(key)?;
        if node.is_null() { None } else { Some(node) }
    }

    /// Reads the file whose path, from the skill's folder, is the text of `mention`.
    fn read_file(&self, mention: &Node) -> Read<Arc<Source>> {
        let text = mention.text()?;
        let path = self.descriptor.folder.join(text.replace('\\', "/"));
        let source = self.files.open(&path, Some(&mention.span));

        let looks_like_prose = text.contains(char::is_whitespace);
        if source.is_err() && looks_like_prose {
            let help =
                "put the text in a file in the skill's folder, and write the file's path here";
            return Err(mention.expected("a file path").help(help));
        }
        source
    }

    fn schema(&self, key: &str) -> Option<Schema> {
        let node = self.descriptor.node().get(key)?;
        let loader = SchemaLoader {
            files: self.files,
            folder: &self.descriptor.folder,
        };
        self.report.keep(loader.read(node))
    }

    fn lint(&self, schema: Option<&Schema>) {
        let Some(schema) = schema else {
            return;
        };
        for diagnostic in schema.lint() {
            self.report.add(diagnostic);
        }
    }

    fn prompt(&self) -> Option<Arc<Source>> {
        let mention = self.get("prompt")?;
        self.report.keep(self.read_file(mention))
    }

    /// Returns the body of a SKILL.md. Any other instructions are followed by each Markdown file in
    /// the `examples` folder.
    fn instructions(&self, input_schema: Option<&Schema>) -> Read<String> {
        let source = self.instructions_file()?;

        // A skill in text mode is written for other agents too, whose placeholders it may show.
        if self.descriptor.mode == Mode::Json {
            for diagnostic in unfilled_placeholders(&source, input_schema) {
                self.report.add(diagnostic);
            }
        }

        // A SKILL.md says itself which of its files the model is to read.
        if is_skill_md(&source) {
            let body = match self.descriptor.mode {
                Mode::Json => without_frontmatter(source.text()).trim(),
                Mode::Text => Document::parse(&source).body,
            };
            return Ok(body.to_owned());
        }

        let mut instructions = source.text().trim().to_owned();
        for path in self.files.list(&self.descriptor.folder.join("examples")) {
            if has_extension(&path, &["md"]) {
                let example = self.files.open(&path, None)?;
                instructions.push_str("\n\n");
                instructions.push_str(example.text().trim());
            }
        }
        Ok(instructions)
    }

    /// Reads the file that the descriptor names, or else one with a usual name.
    fn instructions_file(&self) -> Read<Arc<Source>> {
        let descriptor = self.descriptor;
        let usual_names = [INSTRUCTIONS_FILE, SKILL_MD_FILE];
        let usual_path = self.files.find(&descriptor.folder, &usual_names);

        if let Some(mention) = self.get("instructions") {
            return self.read_file(mention);
        }
        if let Some(path) = usual_path {
            return self.files.open(&path, None);
        }

        let message = format!("the skill `{}` has no instructions", descriptor.id);
        let path = Files::show(&descriptor.folder.join(INSTRUCTIONS_FILE));
        let error = Diagnostic::error(Code::UnreadableFile, message, &descriptor.node().span);
        Err(error.help(format!("write them in `{path}`")))
    }

    fn context(&self) -> IndexMap<String, Context> {
        let mut context = IndexMap::new();
        let Some(node) = self.get("context") else {
            return context;
        };
        let Some(entries) = self.report.keep(node.map()) else {
            return context;
        };

        for (name, entry) in entries {
            let read = |fields: &mut Fields<'_>| self.context_entry(fields);
            if let Some(value) = Fields::read(&entry.value, "a context entry", self.report, read) {
                context.insert(name.clone(), value);
            }
        }
        context
    }

    fn context_entry(&self, fields: &mut Fields<'_>) -> Option<Context> {
        let kind = fields.one_of(&["file", "call"]);
        let with = fields.get("with");

        let context = match kind? {
            ("file", path) => self.file_context(path, with),
            (_, capability) => self.call_context(capability, with),
        };
        self.report.keep(context)
    }

    fn file_context(&self, path: &Node, with: Option<&Node>) -> Read<Context> {
        if let Some(with) = with {
            return Err(with.invalid("`with` can be used only with `call`"));
        }

        let source = self.read_file(path)?;
        Ok(Context::File {
            file: path.string()?,
            text: source.text().trim().to_owned(),
        })
    }

    fn call_context(&self, capability: &Node, with: Option<&Node>) -> Read<Context> {
        let required = &self.descriptor.metadata.required_capabilities;
        Ok(Context::Call {
            call: read_required_capability(capability, required)?,
            with: with.map(Node::to_json).unwrap_or_default(),
        })
    }

    fn examples(
        &self,
        input_schema: Option<&Schema>,
        output_schema: Option<&Schema>,
    ) -> Vec<Example> {
        let Some(node) = self.get("examples") else {
            return Vec::new();
        };
        let items = self.report.keep(node.list()).unwrap_or_default();

        let read = |fields: &mut Fields<'_>| {
            let input = self.example_input(fields, input_schema);
            let output = self.example_output(fields, output_schema);
            Some(Example {
                input: input?,
                output: output?,
            })
        };
        items
            .iter()
            .filter_map(|item| Fields::read(item, "an example", self.report, read))
            .collect()
    }

    fn example_input(&self, fields: &mut Fields<'_>, schema: Option<&Schema>) -> Option<Value> {
        let node = fields.require("input")?;
        let value = self.report.keep(node.to_lossless_json())?;
        let schema = schema?;

        // A skill gets its input with the defaults filled in, and an example is sent in the same
        // way.
        let sent = schema.with_defaults(value.clone());
        self.validate_example(node, &sent, schema, "input_schema");
        Some(value)
    }

    fn example_output(&self, fields: &mut Fields<'_>, schema: Option<&Schema>) -> Option<Value> {
        let node = fields.require("output")?;
        let value = self.report.keep(node.to_lossless_json())?;

        self.validate_example(node, &value, schema?, "output_schema");
        Some(value)
    }

    /// Reports each way in which `value`, which was read from `node`, breaks a schema.
    fn validate_example(&self, node: &Node, value: &Value, schema: &Schema, schema_key: &str) {
        let Err(violations) = schema.validate(value) else {
            return;
        };
        for violation in violations.0 {
            let message = format!("this example does not match `{schema_key}`: {violation}");
            let span = &node.nearest(&violation.pointer).span;
            let error = Diagnostic::error(Code::InvalidExample, message, span);
            self.report.add(error);
        }
    }
}

fn is_skill_md(source: &Source) -> bool {
    let file_name = Path::new(source.path()).file_name().unwrap_or_default();
    file_name.eq_ignore_ascii_case(SKILL_MD_FILE)
}
