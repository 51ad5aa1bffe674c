//! Adding cases that are made of real decisions to a skill's file of eval cases.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::SkillId;
use stipule_contracts::file::{FILE_KEY, file_objects_mut};
use stipule_evals::append_cases;
use stipule_source::yaml::{self, Node};
use stipule_source::{Files, Source};
use tempfile::NamedTempFile;

use crate::cases::CaseFile;
use crate::error::{Error, Result};
use crate::skills::reference::any_version;
use crate::stand_in::SkillSteps;
use crate::workspace::Workspace;

/// The keys of a case that say what the skill is asked, as opposed to what it must answer.
const QUESTION_KEYS: [&str; 7] = [
    "input",
    "step",
    "specialization",
    "stack",
    "scope",
    "capabilities",
    "calls",
];

/// The name of a captured file starts with this many digits of its digest.
const SHORT_DIGEST_LENGTH: usize = 12;

/// The file of cases of a skill's highest version, opened to add cases to it.
pub struct CaseWriter<'w> {
    workspace: &'w Workspace,
    file: CaseFile,
    names: HashSet<String>,
    /// The cases of the file and of its table, by their questions.
    known: HashMap<Value, KnownCase>,
    _lock: Option<File>,
}

/// A case that a skill already has.
pub struct KnownCase {
    /// The name of the case.
    pub name: String,
    /// Its `expect`, or null.
    pub expect: Value,
}

impl<'w> CaseWriter<'w> {
    /// Opens the file, and keeps other writers waiting. It fails if the file has mistakes.
    pub fn open(workspace: &'w Workspace, id: &SkillId) -> Result<Self> {
        // Two processes must not each add cases to the same old text. Where a folder cannot be
        // locked, the cases are added all the same.
        let lock = lock_folder(workspace.dir().root()).ok();

        let file = CaseFile::open(workspace, &any_version(id))?;
        let suite = file.parse()?;
        let list = file.document.get("cases").unwrap_or(&file.document);
        let nodes = file.table.iter().chain(list.list().unwrap_or_default());
        let written: Vec<_> = nodes.map(Node::to_json).collect();

        let mut writer = Self {
            workspace,
            file,
            names: HashSet::new(),
            known: HashMap::new(),
            _lock: lock,
        };
        for (case, written) in suite.cases.iter().zip(written) {
            let known = KnownCase {
                name: case.name.clone(),
                expect: written["expect"].clone(),
            };
            writer.known.insert(writer.question(&written), known);
            writer.names.insert(case.name.clone());
        }
        Ok(writer)
    }

    /// Returns the path of the file.
    pub fn path(&self) -> String {
        Files::show(&self.file.path)
    }

    /// Finds the workflow steps that run the skill.
    pub fn steps(&self) -> SkillSteps<'_> {
        SkillSteps::find(self.workspace, &self.file.skill.skill)
    }

    /// Returns whether a case has this name.
    pub fn has_name(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Returns the case that asks this [`question`](Self::question), if there is one.
    pub fn case_asking(&self, question: &Value) -> Option<&KnownCase> {
        self.known.get(question)
    }

    /// Returns what a case asks of the skill. It is equal for two cases that repeat each other.
    pub fn question(&self, case: &Value) -> Value {
        let mut question = json!({});
        for key in QUESTION_KEYS {
            question[key] = case[key].clone();
        }
        let input_schema = &self.file.skill.skill.definition.input_schema;
        question["input"] = input_schema.with_defaults(question["input"].take());

        // A decision names a file by its digest, and a saved case by a path with the digest in it.
        for file in file_objects_mut(&mut question) {
            let source = file[FILE_KEY].as_str().unwrap_or_default();
            let name = source.rsplit('/').next().unwrap_or_default();
            if let Some(digest) = name.get(..SHORT_DIGEST_LENGTH)
                && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
            {
                *file = json!({FILE_KEY: digest});
            }
        }
        question
    }

    /// Returns why the skill on disk cannot take a captured case, as when its contract has changed
    /// since the decision.
    pub fn misfit(&self, case: &Value) -> Option<String> {
        let input_schema = &self.file.skill.skill.definition.input_schema;
        let input = input_schema.with_defaults(case["input"].clone());
        if let Err(violations) = input_schema.validate(&input) {
            return Some(violations.to_string());
        }

        let alone = CaseFile {
            skill_folder: self.file.skill_folder.clone(),
            path: self.file.path.clone(),
            document: Node::from_json(&json!([case]), &self.file.document.span),
            table: Vec::new(),
            skill: self.file.skill.clone(),
        };
        let error = alone.parse().err()?;
        match error.diagnostics().first() {
            Some(diagnostic) => Some(diagnostic.message.clone()),
            None => Some(error.to_string()),
        }
    }

    /// Appends the cases, all or none, and leaves the rest of the file as it is.
    pub fn append(mut self, cases: &[Value]) -> Result<()> {
        if cases.is_empty() {
            return Ok(());
        }
        let path = self.path();

        // The new text is parsed before it is written, so that a bad case cannot break the file.
        let text = append_cases(&self.file.document, cases)?;
        self.file.document = yaml::parse(&Source::new(&path, &text))?;
        self.file.parse()?;

        let full_path = self.workspace.dir().root().join(&self.file.path);
        replace_file(&full_path, &text)
            .map_err(|error| Error::failed(format!("cannot write `{path}`: {error}")))
    }
}

/// Keeps other writers of a project's files waiting, until the result is dropped.
pub(crate) fn lock_folder(path: &Path) -> io::Result<File> {
    let folder = File::open(path)?;
    folder.lock()?;
    Ok(folder)
}

/// Replaces a file in one step. It keeps the old file's permissions, and the way it is encoded.
pub(crate) fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    // A link stays a link, and its target is replaced.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;

    let old_file = File::options().create(true).append(true).open(&path)?;
    let permissions = old_file.metadata()?.permissions();
    drop(old_file);
    let old_text = String::from_utf8_lossy(&fs::read(&path)?).into_owned();

    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(encode_like(&old_text, text).as_bytes())?;
    draft.as_file().set_permissions(permissions)?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}

/// Gives a text the byte order mark and the line ends of the text that it has been made from by
/// inserting something.
fn encode_like(old: &str, new: &str) -> String {
    const BYTE_ORDER_MARK: char = '\u{feff}';

    let mut encoded = String::new();
    if old.starts_with(BYTE_ORDER_MARK) {
        encoded.push(BYTE_ORDER_MARK);
    }
    let old = old.trim_start_matches(BYTE_ORDER_MARK);
    let new = new.trim_start_matches(BYTE_ORDER_MARK);

    // A file may mix both kinds of line end, so each old line keeps its own.
    let old_lines: Vec<_> = old.split_inclusive('\n').collect();
    let new_lines: Vec<_> = new.split_inclusive('\n').collect();
    let is_same = |(old, new): &(&&str, &&str)| old.replace("\r\n", "\n") == **new;
    let pairs = old_lines.iter().zip(&new_lines);
    let before = pairs.take_while(is_same).count();
    let pairs = old_lines[before..].iter().rev();
    let pairs = pairs.zip(new_lines[before..].iter().rev());
    let after = pairs.take_while(is_same).count();

    let line_end = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let inserted = new_lines[before..new_lines.len() - after].concat();
    encoded += &old_lines[..before].concat();
    encoded += &inserted.replace('\n', line_end);
    encoded += &old_lines[old_lines.len() - after..].concat();
    encoded
}
