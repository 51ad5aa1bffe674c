//! Reading the rest of a skill's folder: schemas, instructions, prompt, examples and context.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;

use super::descriptor::required_capability;
use super::instructions::unfilled_placeholders;
use super::{Context, Definition, Descriptor, Example, Skill};
use crate::schema::Schemas;
use crate::yaml::{Fields, Node, Read};
use crate::{Code, Diagnostic, Excerpt, Files, Report, Schema, Source, has_extension};

impl Descriptor {
    /// Reads the whole package, and reports every mistake in it.
    pub fn load(&self, files: &Files, report: &Report) -> Option<Skill> {
        let package = Package {
            descriptor: self,
            files: &files.including(&self.folder),
            report,
        };
        report.if_clean(|| {
            self.problems
                .iter()
                .cloned()
                .for_each(|problem| report.add(problem));
            package.skill()
        })
    }
}

struct Package<'a> {
    descriptor: &'a Descriptor,
    files: &'a Files,
    report: &'a Report,
}

impl Package<'_> {
    fn skill(&self) -> Option<Skill> {
        let Descriptor {
            id,
            version,
            folder,
            terms,
            written,
            ..
        } = self.descriptor;
        let schemas = Schemas {
            files: self.files,
            folder,
        };
        let [input, output] = ["input_schema", "output_schema"]
            .map(|key| self.report.keep(schemas.read(written.get(key)?)));
        input
            .iter()
            .chain(&output)
            .flat_map(Schema::lint)
            .for_each(|found| self.report.add(found));
        let instructions = self.report.keep(self.instructions(input.as_ref()));
        let prompt = self
            .given("prompt")
            .and_then(|node| self.report.keep(self.file(node)));
        let context = self.context();
        let examples = self.examples(input.as_ref(), output.as_ref());
        let definition = Definition {
            id: id.clone(),
            terms: terms.clone(),
            input_schema: input?,
            output_schema: output?,
            instructions: instructions?,
            prompt: prompt
                .as_ref()
                .map(|source| source.text().trim_end().to_owned()),
            examples,
            context,
            composed: None,
        };
        let prompt = prompt.as_ref().map(Excerpt::of);
        Some(Skill {
            version: version.clone(),
            digest: definition.digest(),
            definition,
            written: written.clone(),
            prompt,
        })
    }

    fn given(&self, key: &str) -> Option<&Node> {
        self.descriptor
            .written
            .get(key)
            .filter(|node| !node.is_null())
    }

    fn file(&self, mention: &Node) -> Read<Arc<Source>> {
        let path = mention.text()?;
        let source = self.files.open(
            &self.descriptor.folder.join(path.replace('\\', "/")),
            Some(&mention.span),
        );
        source.map_err(|error| match path.contains(char::is_whitespace) {
            true => mention
                .expected("a file's path")
                .help("put the text in a file in the skill's folder, and name it here"),
            false => error,
        })
    }

    fn instructions(&self, input: Option<&Schema>) -> Read<String> {
        let folder = &self.descriptor.folder;
        let source = match (
            self.given("instructions"),
            self.files.find(folder, &["instructions.md", "SKILL.md"]),
        ) {
            (Some(mention), _) => self.file(mention)?,
            (None, Some(path)) => self.files.open(&path, None)?,
            (None, None) => {
                let message = format!("the skill `{}` has no instructions", self.descriptor.id);
                return Err(Diagnostic::error(
                    Code::UnreadableFile,
                    message,
                    &self.descriptor.written.span,
                )
                .help(format!(
                    "write them in `{}`",
                    Files::show(&folder.join("instructions.md"))
                )));
            }
        };
        for placeholder in unfilled_placeholders(&source, input) {
            self.report.add(placeholder);
        }

        let is_skill_md = Path::new(source.path())
            .file_name()
            .is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"));
        let mut parts = vec![
            if is_skill_md {
                without_frontmatter(source.text())
            } else {
                source.text()
            }
            .trim()
            .to_owned(),
        ];
        for path in self
            .files
            .list(&folder.join("examples"))
            .iter()
            .filter(|path| has_extension(path, &["md"]))
        {
            parts.push(self.files.open(path, None)?.text().trim().to_owned());
        }
        Ok(parts.join("\n\n"))
    }

    fn context(&self) -> IndexMap<String, Context> {
        let entries = self
            .given("context")
            .and_then(|node| self.report.keep(node.map()))
            .into_iter()
            .flatten();
        let read = |fields: &mut Fields<'_>| {
            let (kind, with) = (fields.one_of(&["file", "call"]), fields.get("with"));
            self.report.keep(match (kind?, with) {
                (("file", _), Some(with)) => Err(with.invalid("only a `call` takes `with`")),
                (("file", node), None) => self.file(node).and_then(|it| {
                    Ok(Context::File {
                        file: node.string()?,
                        text: it.text().trim().into(),
                    })
                }),
                ((_, node), with) => {
                    required_capability(node, &self.descriptor.terms.required_capabilities).map(
                        |call| Context::Call {
                            call,
                            with: with.map(Node::to_json).unwrap_or_default(),
                        },
                    )
                }
            })
        };
        entries
            .filter_map(|(name, entry)| {
                Some((
                    name.clone(),
                    Fields::read(&entry.value, "a context entry", self.report, read)?,
                ))
            })
            .collect()
    }

    fn examples(&self, input: Option<&Schema>, output: Option<&Schema>) -> Vec<Example> {
        let listed = self
            .given("examples")
            .and_then(|node| self.report.keep(node.list()))
            .unwrap_or_default();
        let read = |fields: &mut Fields<'_>| {
            let [input, output] = [("input", input), ("output", output)].map(|(side, schema)| {
                let node = fields.require(side)?;
                let value = self.report.keep(node.to_faithful_json())?;
                // A skill gets its input with the defaults filled in, and an example is sent in the
                // same way.
                let sent = if side == "input" {
                    schema?.with_defaults(value.clone())
                } else {
                    value.clone()
                };
                for violation in schema?
                    .validate(&sent)
                    .err()
                    .into_iter()
                    .flat_map(|violations| violations.0)
                {
                    let message = format!("this example does not fit `{side}_schema`: {violation}");
                    self.report.add(Diagnostic::error(
                        Code::InvalidExample,
                        message,
                        &node.nearest(&violation.pointer).span,
                    ));
                }
                Some(value)
            });
            Some(Example {
                input: input?,
                output: output?,
            })
        };
        listed
            .iter()
            .filter_map(|node| Fields::read(node, "an example", self.report, read))
            .collect()
    }
}

fn without_frontmatter(text: &str) -> &str {
    let mut rest = text.trim_start();
    for (index, line) in text.trim_start().split_inclusive('\n').enumerate() {
        rest = &rest[line.len()..];
        match (index, line.trim_end() == "---") {
            (0, false) => break,
            (1.., true) => return rest,
            _ => {}
        }
    }
    text
}
