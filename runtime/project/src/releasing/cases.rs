//! A skill's file of cases.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use stipule_contracts::yaml::{self, Node};
use stipule_contracts::{Files, Report, SkillId, SkillRef, Source};
use stipule_engine::RunId;
use stipule_evals::{Suite, append, case_of};
use stipule_plan::Prepared;

use crate::skills::Catalog;
use crate::{Error, Project, Result};

#[derive(Debug, Serialize)]
pub struct AddedCase {
    pub skill: SkillId,
    pub path: String,
    pub case: Value,
}

struct CaseFile {
    path: PathBuf,
    /// Empty if there is no file.
    document: Node,
    skill: Arc<Prepared>,
}

impl CaseFile {
    fn suite(&self) -> Result<Suite> {
        let report = Report::default();
        Suite::read(&self.document, &self.skill, &report)
            .ok_or_else(|| Error::Files(report.finish()))
    }
}

impl Project {
    pub(super) fn suite(&self, reference: &SkillRef) -> Result<Suite> {
        let file = self.case_file(reference)?;
        let (id, path) = (&reference.id, Files::show(&file.path));
        let advice = format!(
            "write some in `{path}`, or make one of a decision with `stipule eval add RUN STEP`"
        );
        Some(file.suite()?)
            .filter(|it| !it.cases.is_empty())
            .ok_or(Error::Failed(format!("`{id}` has no cases; {advice}")))
    }

    /// Adds a step's latest decision to the cases of its skill.
    pub async fn add_case(&self, run: &RunId, step: &str, name: Option<&str>) -> Result<AddedCase> {
        let (_, decisions) = self.own_decisions(run).await?;
        let decision = crate::decisions::named(&decisions, run, step)?;
        let Some(skill) = decision
            .skill
            .as_ref()
            .filter(|_| decision.status.has_ended())
        else {
            return Err(Error::usage(format!(
                "`{step}` has no finished decision of a skill"
            )));
        };
        let case = case_of(
            &name.map_or_else(|| format!("{} in run {run}", decision.step), str::to_owned),
            decision,
        );
        // Two processes must not each add a case to the same old text.
        let _turn = std::fs::File::open(self.root()).and_then(|root| root.lock().map(|()| root));
        let file = self.case_file(&SkillRef {
            id: skill.id.clone(),
            range: None,
        })?;
        let path = Files::show(&file.path);
        if file
            .suite()?
            .cases
            .iter()
            .any(|known| case["name"] == known.name)
        {
            return Err(Error::usage(format!(
                "`{path}` has the case {} already",
                case["name"]
            )));
        }
        let text = append(&file.document, &case)?;
        let added = CaseFile {
            document: yaml::parse(&Source::new(&path, &text))?,
            ..file
        };
        added.suite()?;
        let written = replace(&self.root().join(&added.path), &text);
        written.map_err(|error| Error::Failed(format!("cannot write `{path}`: {error}")))?;
        Ok(AddedCase {
            skill: skill.id.clone(),
            path,
            case,
        })
    }

    /// That of the folder with this version or, if there is none, of the highest.
    fn case_file(&self, reference: &SkillRef) -> Result<CaseFile> {
        let (catalog, id) = (
            Catalog::scan(&self.files, &self.valid_config()?.skill_paths),
            &reference.id,
        );
        let folder = catalog.highest(reference).or_else(|| {
            catalog.highest(&SkillRef {
                id: id.clone(),
                range: None,
            })
        });
        let absent = || {
            Error::Failed(format!(
                "`{id}` has no cases, since no folder here has its `skill.yaml`"
            ))
        };
        let (folder, report) = (folder.ok_or_else(absent)?, Report::default());
        let (descriptor, skill) = (
            &folder.descriptor,
            catalog
                .load(folder, &report)
                .ok_or_else(|| Error::Files(report.finish()))?,
        );
        let named = descriptor
            .written()
            .get("evals")
            .and_then(|node| node.text().ok());
        let (files, usual) = (
            self.files.including(&descriptor.folder),
            descriptor.folder.join("evals"),
        );
        let path = match named {
            Some(path) => descriptor.folder.join(path.replace('\\', "/")),
            None => files
                .find(&usual, &["cases.yaml", "cases.yml", "cases.json"])
                .unwrap_or(usual.join("cases.yaml")),
        };
        let is_own = Files::show(&path).starts_with(&Files::show(&descriptor.folder));
        let document = match self.root().join(&path).symlink_metadata() {
            Err(_) if is_own => yaml::parse(&Source::new(Files::show(&path), ""))?,
            _ => files.document(&path, None)?,
        };
        Ok(CaseFile {
            path,
            document,
            skill,
        })
    }
}

/// Keeps the old file's line ends and permissions, and leaves it whole if anything fails.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let permissions = std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)?
        .metadata()?
        .permissions();
    let has_crlf = std::fs::read(path)?.contains(&b'\r');
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(
        text.replace('\n', if has_crlf { "\r\n" } else { "\n" })
            .as_bytes(),
    )?;
    draft
        .as_file()
        .set_permissions(permissions)
        .and_then(|()| draft.as_file().sync_all())?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}
