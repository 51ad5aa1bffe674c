//! Reading a skill's file of eval cases.

use std::path::PathBuf;
use std::sync::Arc;

use stipule_contracts::SkillRef;
use stipule_contracts::skill::Descriptor;
use stipule_evals::Suite;
use stipule_plan::Prepared;
use stipule_source::yaml::{self, Node};
use stipule_source::{Files, Source, has_extension, suggest};

use crate::case_table::{TABLE_EXTENSIONS, read_case_table};
use crate::error::{Error, Result, with_report};
use crate::skills::reference::any_version;
use crate::workspace::Workspace;

/// Reads the eval cases of a skill from disk. Fails if there are none.
pub fn load_cases(workspace: &Workspace, reference: &SkillRef) -> Result<Suite> {
    let file = CaseFile::open(workspace, reference)?;
    let suite = file.parse()?;
    if suite.cases.is_empty() {
        return Err(Error::failed(format!(
            "`{}` has no eval cases; write some in `{}`, or create one from a recorded decision \
             with `stipule eval add RUN STEP`",
            reference.id,
            Files::show(&file.path)
        )));
    }
    Ok(suite)
}

/// The folders in which a skill's eval cases find their files.
#[derive(Clone, Debug)]
pub struct CaseFolders {
    /// The skill's folder.
    pub skill: PathBuf,
    /// The folder of the file of cases, from which the paths in it start.
    pub cases: PathBuf,
    /// The folder [`FILES`](Self::FILES), as a path from `cases`.
    pub files_from_cases: String,
}

impl CaseFolders {
    /// Where a skill keeps the files of captured cases. There, they are no part of its version.
    pub const FILES: &str = "evals/files";
}

/// Returns the folders of the cases that [`load_cases`] reads.
pub fn case_folders(workspace: &Workspace, reference: &SkillRef) -> Result<CaseFolders> {
    let file = CaseFile::open(workspace, reference)?;
    let root = workspace.dir().root();
    let real_path = |path: PathBuf| path.canonicalize().unwrap_or(path);
    let skill = real_path(root.join(&file.skill_folder));
    let cases = match file.path.parent() {
        Some(folder) => real_path(root.join(folder)),
        None => root.to_owned(),
    };

    let files = skill.join(CaseFolders::FILES);
    let mut steps = Vec::new();
    for ancestor in cases.ancestors() {
        if let Ok(rest) = files.strip_prefix(ancestor) {
            steps.push(rest.to_string_lossy().replace('\\', "/"));
            break;
        }
        steps.push("..".to_owned());
    }
    Ok(CaseFolders {
        files_from_cases: steps.join("/"),
        skill,
        cases,
    })
}

/// A skill's file of cases, with its table.
pub(crate) struct CaseFile {
    pub skill_folder: PathBuf,
    pub path: PathBuf,
    /// It is empty if there is no file yet.
    pub document: Node,
    /// The cases of the table that has the same name. They come first.
    pub table: Vec<Node>,
    pub skill: Arc<Prepared>,
}

impl CaseFile {
    /// Opens the file in the folder with this version or, if there is none, with the highest.
    pub(crate) fn open(workspace: &Workspace, reference: &SkillRef) -> Result<Self> {
        let id = &reference.id;
        let catalog = workspace.catalog();
        let folder = catalog
            .highest(reference)
            .or_else(|| catalog.highest(&any_version(id)));
        let Some(folder) = folder else {
            if catalog.plain_skill(&any_version(id)).is_some() {
                let message = format!("`{id}` is a plain skill, which has no eval cases");
                let help = format!("give it a first case with `stipule skills adopt {id}`");
                return Err(Error::failed(message).with_help(help));
            }
            return Err(Error::failed(format!(
                "`{id}` has no eval cases, because its `skill.yaml` is not in this project"
            )));
        };
        let skill = with_report(|report| catalog.load(folder, report))?;

        let descriptor = &folder.descriptor;
        let files = workspace.dir().files().including(&descriptor.folder);
        let paths = CasePaths::find(descriptor, &files)?;
        let path = paths.document;

        let mut table = Vec::new();
        if let Some(table_path) = &paths.table {
            table = read_case_table(&files, table_path, &skill.skill.definition)?;
        }

        // A file that is missing from the skill's own folder, or beside a table, counts as empty.
        let is_missing = files.root().join(&path).symlink_metadata().is_err();
        let is_in_folder = Files::show(&path).starts_with(&Files::show(&descriptor.folder));
        let document = if is_missing && (is_in_folder || paths.table.is_some()) {
            yaml::parse(&Source::new(Files::show(&path), ""))?
        } else {
            files.document(&path, None)?
        };
        Ok(Self {
            skill_folder: descriptor.folder.clone(),
            path,
            document,
            table,
            skill,
        })
    }

    pub(crate) fn parse(&self) -> Result<Suite> {
        with_report(|report| Suite::read(&self.document, &self.table, &self.skill, report))
    }
}

/// Returns the path of a skill's file of YAML or JSON cases, which may not exist.
pub(crate) fn cases_document_path(descriptor: &Descriptor, files: &Files) -> PathBuf {
    let Some(path) = named_path(descriptor) else {
        let folder = descriptor.folder.join("evals");
        let found = files.find(&folder, &["cases.yaml", "cases.yml", "cases.json"]);
        return found.unwrap_or_else(|| folder.join("cases.yaml"));
    };
    if has_extension(&path, &TABLE_EXTENSIONS) {
        return path.with_extension("yaml");
    }
    path
}

/// Returns the path that the skill's `evals` key names, if it has one.
fn named_path(descriptor: &Descriptor) -> Option<PathBuf> {
    let path = descriptor.node().get("evals")?.text().ok()?;
    Some(descriptor.folder.join(path.replace('\\', "/")))
}

/// Where the cases of a skill are.
struct CasePaths {
    /// The file of YAML or JSON, which has the thresholds and takes new cases. It may not exist.
    document: PathBuf,
    /// A table in the same folder. It is never written, since a spreadsheet program owns it.
    table: Option<PathBuf>,
}

impl CasePaths {
    fn find(descriptor: &Descriptor, files: &Files) -> Result<Self> {
        let document = cases_document_path(descriptor, files);
        if let Some(path) = named_path(descriptor) {
            let table = has_extension(&path, &TABLE_EXTENSIONS).then_some(path);
            return Ok(Self { document, table });
        }

        let folder = descriptor.folder.join("evals");
        let mut tables = Vec::new();
        for extension in TABLE_EXTENSIONS {
            tables.extend(files.find(&folder, &[format!("cases.{extension}")]));
        }
        if tables.len() > 1 {
            let names = suggest::listed(tables.iter().map(|path| Files::show(path)));
            let error = Error::invalid_input(format!("{names} are each a table of cases"));
            return Err(error.with_help("keep one, or name it with the skill's `evals` key"));
        }

        Ok(Self {
            document,
            table: tables.pop(),
        })
    }
}
