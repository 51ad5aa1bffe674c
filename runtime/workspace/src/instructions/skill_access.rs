//! Finding a skill while a run is in progress, in the version that the run is to get, and reading
//! that version's files.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexSet;
use stipule_contracts::skill::ContextSource;
use stipule_contracts::{Digest, Skill, SkillRef};
use stipule_engine::capability::Envelope;
use stipule_engine::guidance::SkillToolArgs;
use stipule_engine::record::{SkillUsed, UsedAs};
use stipule_engine::rollout::{Assignment, Phase, Side};
use stipule_engine::skill_context::{LoadedSkill, SkillContext, SkillUse};
use stipule_plan::built_in::PROMPT;
use stipule_plan::{Arm, FOLDER_PLACEHOLDERS, Prepared, Resolved};
use stipule_prompts::message::ADDRESS_PREFIX;
use stipule_source::{Files, Report, suggest};

use super::skill_search::{Found, SkillQuery};
use crate::error::{Error, Result};
use crate::skills::reference::exact_version;
use crate::skills::registry::RegistrySnapshot;
use crate::workspace::Workspace;

/// What a run reads of the store in order to load a skill.
#[async_trait]
pub trait PublishedSkills: Send + Sync {
    /// Returns the registry as it is now, with the definitions that `requested` admits.
    async fn registry(&self, requested: &[SkillRef]) -> Result<RegistrySnapshot>;

    /// Asks a rollout which version a key gets.
    async fn assign(&self, rollout: u32, key: &Digest) -> Result<Assignment>;

    /// Returns the bytes of a skill's file, if the store has them.
    async fn file(&self, digest: &Digest) -> Result<Option<Vec<u8>>>;
}

/// The skills of a project, on disk and in its store.
#[derive(Clone)]
pub(crate) struct SkillAccess {
    pub workspace: Workspace,
    pub published: Option<Arc<dyn PublishedSkills>>,
}

/// What a name stands for.
pub(super) enum Lookup {
    Skill(Box<OpenSkill>),
    /// It is the address of a collection, and this lists the skills in it.
    Menu(String),
}

/// One version of a skill that a step may read.
pub(super) struct OpenSkill {
    /// The name that the model knows it by.
    pub name: String,
    pub prepared: Arc<Prepared>,
    /// The commit that it was fetched at, if it is a remote @skill.
    pub commit: Option<String>,
    /// What the run is to record, unless the skill is the step's own or is named in its prompt.
    pub loaded: Option<LoadedSkill>,
}

impl OpenSkill {
    /// Returns the entry that records its instructions among the sources of a decision.
    pub(super) fn source(&self) -> ContextSource {
        let source = match self.skill_file() {
            Some(source) => source.clone(),
            None => ContextSource::of(&self.name, &self.folder(), &self.prepared.instructions()),
        };
        ContextSource {
            commit: self.commit.clone(),
            ..source
        }
    }

    /// Returns what its files are recorded under: its folder, or else its id and version.
    pub(super) fn folder(&self) -> String {
        match self
            .skill_file()
            .and_then(|file| file.source.rsplit_once('/'))
        {
            Some((folder, _)) => folder.to_owned(),
            None => self.prepared.skill.to_string(),
        }
    }

    /// Returns the SKILL.md of a skill that has no version.
    fn skill_file(&self) -> Option<&ContextSource> {
        if !self.prepared.skill.is_unversioned() {
            return None;
        }
        self.prepared.briefing.context.first()
    }

    fn has_file(&self, path: &str) -> bool {
        self.prepared.skill.definition.files.contains_key(path)
    }
}

impl SkillAccess {
    /// Returns every file of the skill that a script belongs to, with its path.
    ///
    /// That is the step's own skill, one that its prompt names, or one that the model has loaded.
    pub(crate) async fn script_folder(
        &self,
        skill: Option<&str>,
        script: &str,
        envelope: Envelope<'_>,
    ) -> Result<Vec<(String, Arc<[u8]>)>, String> {
        let read = async {
            let context = context_of(envelope)?;
            let path = path_in_skill(script);
            let skill = match SkillToolArgs::skill_name(skill) {
                Some(name) => self.find_in_use(name, context).await?,
                None => skill_with_file(self, &path, context).await?,
            };

            let version = &skill.prepared.skill;
            let mut files = Vec::new();
            for (path, file) in &version.definition.files {
                files.push((path.clone(), self.bytes(version, &file.digest).await?));
            }
            Ok::<_, Error>(files)
        };
        read.await.map_err(|error| error.to_string())
    }

    /// Finds a skill that the step has already. A script may use no other, since the use of a skill
    /// is recorded when it is loaded.
    async fn find_in_use(&self, name: &str, context: &SkillContext) -> Result<OpenSkill> {
        if let Some(skill) = pinned_skill(name, context) {
            return Ok(skill);
        }
        if earlier_use(name, context).is_some()
            && let Lookup::Skill(skill) = self.find(name, context, UsedAs::Tool).await?
        {
            return Ok(*skill);
        }
        Err(Error::not_found(format!(
            "this step has not loaded the skill `{name}`; load it with the `Skill` tool first"
        )))
    }

    /// Finds what a step's model means by a name or an address.
    pub(super) async fn find(
        &self,
        name: &str,
        context: &SkillContext,
        used_as: UsedAs,
    ) -> Result<Lookup> {
        if let Some(skill) = pinned_skill(name, context) {
            return Ok(Lookup::Skill(Box::new(skill)));
        }

        // A published version that the attempt has loaded is kept, whatever its rollout does.
        let earlier = earlier_use(name, context);
        let mut choice = context.choice.clone();
        if let Some(SkillUse { skill, arm, .. }) = earlier
            && !matches!(arm, Arm::WorkingCopy | Arm::Forced)
        {
            choice.working_copy = false;
            choice.forced.push(exact_version(&skill.id, &skill.version));
        }

        let query = SkillQuery {
            name: name.to_owned(),
            registry: self.registry(&choice.forced).await?,
            choice,
            loadable: context.own.loadable_skills().cloned(),
            language_skills: context.language_skills.clone(),
        };
        let (name, resolved, commit) =
            match self.read_files(|workspace| query.run(&workspace)).await? {
                Found::Skill {
                    name,
                    resolved,
                    commit,
                } => (name, resolved, commit),
                Found::Menu(menu) => return Ok(Lookup::Menu(menu)),
            };

        let assignment = self.assignment(&resolved, context).await?;
        let mut version = resolved.clone();
        if let Some(candidate) = resolved.candidate_version()
            && assignment
                .as_ref()
                .is_some_and(|assignment| assignment.side == Side::Candidate)
        {
            version = candidate;
        }

        let mut usage = SkillUse {
            name: name.clone(),
            skill: SkillUsed::from(&version.prepared.skill),
            arm: earlier.map_or(version.arm, |earlier| earlier.arm),
            used_as,
            assignment_key: None,
            candidate: None,
        };
        if let Some(assignment) = &assignment {
            usage.assignment_key = Some((assignment.rollout, assignment.key.clone()));
            if assignment.phase == Some(Phase::Shadow)
                && let Some(candidate) = &resolved.candidate
            {
                usage.candidate = Some(SkillUsed::from(&candidate.skill));
            }
        }

        Ok(Lookup::Skill(Box::new(OpenSkill {
            name,
            prepared: version.prepared,
            commit,
            loaded: Some(LoadedSkill { usage, assignment }),
        })))
    }

    /// Returns the run's place in a skill's live rollout, if it has one.
    async fn assignment(
        &self,
        skill: &Resolved,
        context: &SkillContext,
    ) -> Result<Option<Assignment>> {
        let Some(rollout) = skill.rollout else {
            return Ok(None);
        };
        if skill.has_model_trial() {
            return Ok(None);
        }
        let Some(key) = &context.rollout_key else {
            return Ok(None);
        };
        let Some(published) = &self.published else {
            return Ok(None);
        };

        let now = published.assign(rollout, key).await?;
        let mut assignments = context.assignments.iter();
        match assignments.find(|earlier| earlier.rollout == rollout && earlier.key == *key) {
            Some(earlier) if !now.has_stopped() => Ok(Some(earlier.clone())),
            _ => Ok(Some(now)),
        }
    }

    /// Returns the bytes of one of a version's files.
    pub(super) async fn bytes(&self, skill: &Skill, digest: &Digest) -> Result<Arc<[u8]>> {
        if let Some(bytes) = skill.contents.get(digest) {
            return Ok(Arc::clone(bytes));
        }
        if let Some(published) = &self.published
            && let Some(bytes) = published.file(digest).await?
        {
            return Ok(bytes.into());
        }
        Err(Error::failed(format!(
            "a file of `{skill}` is missing from the store"
        )))
    }

    /// Returns the working copy that has the files of a version which was published without them.
    ///
    /// Release 0.1.0 stored no files with a version, and a model read those beside the SKILL.md from
    /// disk. Such a version keeps that behaviour while the working copy has its number.
    pub(super) async fn copy_with_files(&self, skill: &Skill) -> Result<Option<Arc<Prepared>>> {
        let definition = &skill.definition;
        if !definition.files.is_empty() || definition.composed.is_some() {
            return Ok(None);
        }

        let reference = exact_version(skill.id(), &skill.version);
        self.read_files(move |workspace| {
            let catalog = workspace.catalog();
            let has_skill_md = catalog
                .named_skills()
                .any(|named| named.id() == reference.id);
            match catalog.highest(&reference) {
                Some(folder) if has_skill_md => Ok(catalog.load(folder, &Report::default())),
                _ => Ok(None),
            }
        })
        .await
    }

    pub(super) async fn registry(&self, requested: &[SkillRef]) -> Result<RegistrySnapshot> {
        match &self.published {
            Some(published) => published.registry(requested).await,
            None => Ok(RegistrySnapshot::default()),
        }
    }

    /// Calls `work` on a blocking thread, with the project's files as they are now.
    pub(super) async fn read_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(Workspace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let workspace = self.workspace.rescan();
        match tokio::task::spawn_blocking(move || work(workspace)).await {
            Ok(result) => result,
            Err(panic) => Err(Error::failed(panic.to_string())),
        }
    }
}

/// Returns the skills of the step that makes a call.
pub(super) fn context_of(envelope: Envelope<'_>) -> Result<&SkillContext> {
    let skills = envelope.skills;
    skills.ok_or_else(|| Error::failed("only a step that runs a skill or a prompt can call it"))
}

/// Returns the skill that a call means if it names none: the step's own, or else the only one in
/// use that has the file at `path`.
pub(super) async fn skill_with_file(
    skills: &SkillAccess,
    path: &str,
    context: &SkillContext,
) -> Result<OpenSkill> {
    let own = own_skill(context);
    let mut names: IndexSet<_> = context.mentioned.iter().map(|skill| &skill.name).collect();
    names.extend(context.loaded.iter().map(|usage| &usage.name));

    let is_prompt = own.name == PROMPT;
    if !is_prompt && (path.is_empty() || own.has_file(path) || names.is_empty()) {
        return Ok(own);
    }

    let mut candidates = Vec::new();
    for name in &names {
        let skill = skills.find_in_use(name, context).await?;
        if skill.has_file(path) || (is_prompt && names.len() == 1) {
            candidates.push(skill);
        }
    }
    if candidates.len() == 1 {
        return Ok(candidates.remove(0));
    }
    if candidates.is_empty() && !is_prompt {
        return Ok(own);
    }

    let mut message = "say which skill you mean in `skill`".to_owned();
    if !names.is_empty() {
        message += &format!("; the skills in use are {}", suggest::listed(names));
    }
    Err(Error::invalid_input(message))
}

/// Returns a path as a definition lists it, however a model has written it.
pub(super) fn path_in_skill(written: &str) -> String {
    let mut path = written.trim().replace('\\', "/");
    for placeholder in FOLDER_PLACEHOLDERS {
        path = path.replace(placeholder, ".");
    }
    Files::show(path.as_ref())
}

fn own_skill(context: &SkillContext) -> OpenSkill {
    OpenSkill {
        name: context.own.skill.id().to_string(),
        prepared: Arc::clone(&context.own),
        commit: None,
        loaded: None,
    }
}

/// Returns the step's own skill, or one that its prompt names. The run is pinned to those.
fn pinned_skill(name: &str, context: &SkillContext) -> Option<OpenSkill> {
    if context.own.skill.id().as_str().eq_ignore_ascii_case(name) {
        return Some(own_skill(context));
    }

    let name = name.trim_start_matches(ADDRESS_PREFIX);
    let mentioned = context.mentioned.iter().find(|mentioned| {
        let id = mentioned.resolved.prepared.skill.id().as_str();
        mentioned.name.eq_ignore_ascii_case(name) || id.eq_ignore_ascii_case(name)
    })?;

    let mut sources = context.own.briefing.context.iter();
    let source = sources.find(|source| source.name == mentioned.name);
    Some(OpenSkill {
        name: mentioned.name.clone(),
        prepared: Arc::clone(&mentioned.resolved.prepared),
        commit: source.and_then(|source| source.commit.clone()),
        loaded: None,
    })
}

fn earlier_use<'c>(name: &str, context: &'c SkillContext) -> Option<&'c SkillUse> {
    // A language skill may be asked for without its namespace.
    let namespaced = format!(":skill:{}", name.to_lowercase());
    context.loaded.iter().find(|usage| {
        usage.name.eq_ignore_ascii_case(name)
            || usage.skill.id.as_str().eq_ignore_ascii_case(name)
            || usage.name.ends_with(&namespaced)
    })
}
