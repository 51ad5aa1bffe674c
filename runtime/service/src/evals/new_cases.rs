//! Making eval cases of real decisions, with what feedback says that they should have been.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::SkillId;
use stipule_contracts::file::FileRef;
use stipule_engine::record::Decision;
use stipule_engine::store::MONITOR_PREFIX;
use stipule_engine::{Path, RunId, Status};
use stipule_evals::capture_case;
use stipule_evals::correction::{Assessment, has_fields};
use stipule_workspace::{
    CaseWriter, Error, Result, SkillSteps, Workspace, any_version, case_folders,
};

use super::case_files::save_files_of_case;
use super::cases::Evals;
use crate::approvals::scoring::unapproved::{Unapproved, unapproved_decisions};
use crate::blocking::blocking;
use crate::history::decision_filter::DecisionFilter;

/// So many of a skill's latest decisions are searched for the answer of a single new case.
const MAX_COMPARED_DECISIONS: usize = 10_000;

const BAD_ELSEWHERE: &str = "the same answer to the same input has a bad score or was rejected";

/// A case that has been added to a skill's file.
#[derive(Debug, Serialize)]
pub struct AddedCase {
    /// The skill.
    pub skill: SkillId,
    /// The path of the file.
    pub path: String,
    /// The case as it was written.
    pub case: Value,
    /// What its `expect` rests on.
    pub basis: CaseBasis,
    /// The run of the decision.
    pub run: RunId,
    /// The step of the decision.
    pub step: Path,
    #[serde(skip)]
    files: Vec<FileRef>,
}

/// What the `expect` of a new case rests on, from the best evidence to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CaseBasis {
    /// The case expects the fields that somebody has corrected.
    Correction,
    /// The case expects the recorded output, which has good scores.
    GoodScore,
    /// The case expects the recorded output, which nobody has scored.
    Unscored,
    /// The decision has failed, so the case expects only a valid answer.
    Failure,
    /// The output has a bad score and no correction, so the case expects only a valid answer.
    BadScore,
    /// The same answer to the same input was found wrong in another decision, so the case expects
    /// only a valid answer.
    BadElsewhere,
    /// A reviewer has rejected the output, so the case expects only a valid answer.
    Rejected,
    /// The output still awaits its review, so the case expects only a valid answer.
    Unreviewed,
}

/// The outcome of adding the decisions that match a filter.
#[derive(Debug, Default, Serialize)]
pub struct AddedCases {
    /// Whether nothing was written, since it was only a preview.
    pub dry_run: bool,
    /// The new cases, oldest decision first.
    pub added: Vec<AddedCase>,
    /// The matching decisions that gave no case.
    pub left_out: Vec<LeftOutDecision>,
}

/// A decision that gave no case.
#[derive(Debug, Serialize)]
pub struct LeftOutDecision {
    /// The run of the decision.
    pub run: RunId,
    /// The step of the decision.
    pub step: Path,
    /// Why it gave no case.
    pub reason: String,
}

/// Whether new cases are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddMode {
    /// They are written.
    Write,
    /// They are only listed.
    DryRun,
}

/// A decision of a skill that may become a case.
struct Candidate {
    skill: SkillId,
    workflow: String,
    decision: Decision,
    basis: CaseBasis,
    expect: Option<Value>,
}

impl Evals {
    /// Adds a step's latest decision to the cases of its skill.
    pub async fn add_case(&self, run: &RunId, step: &str, name: Option<&str>) -> Result<AddedCase> {
        let decisions = self.decisions.of_run(run).await?;
        let decision = decisions.at_step(step)?;
        let mut candidate = match Candidate::new(decision, &decisions.run.workflow) {
            Some(candidate) if decision.status.has_ended() => candidate,
            _ => {
                return Err(Error::conflict(format!(
                    "`{step}` has no finished decision of a skill"
                )));
            }
        };
        self.apply_reviews(std::slice::from_mut(&mut candidate))
            .await?;
        if candidate.expects_output() && self.is_bad_elsewhere(&candidate).await? {
            candidate.distrust(CaseBasis::BadElsewhere);
        }
        let name = name.map_or_else(|| candidate.default_name(), str::to_owned);

        let workspace = self.skills.loader.load().await?;
        let mut added = {
            let workspace = workspace.clone();
            blocking(move || {
                let writer = CaseWriter::open(&workspace, &candidate.skill)?;
                let added = candidate.to_case(&name, &writer, &writer.steps());
                require_new_name(&added, &writer)?;
                Ok(added)
            })
            .await?
        };
        self.save_files(&workspace, &mut added).await?;

        blocking(move || {
            let writer = CaseWriter::open(&workspace, &added.skill)?;
            require_new_name(&added, &writer)?;
            writer.append(std::slice::from_ref(&added.case))?;
            Ok(added)
        })
        .await
    }

    /// Adds the decisions that `filter` admits to the cases of their skills. The filter's `limit`
    /// counts the cases that are added, from the newest decision back.
    pub async fn add_cases(&self, filter: &DecisionFilter, mode: AddMode) -> Result<AddedCases> {
        let workspace = self.skills.loader.load().await?;
        if let Some(skill) = filter.skill.clone() {
            // A mistyped id is an error, and not a skill without decisions.
            self.skills.show(&any_version(&skill.id)).await?;
        }

        let mut chosen = self.choose_cases(&workspace, filter).await?;
        chosen.added.reverse();
        if mode == AddMode::DryRun {
            chosen.dry_run = true;
            return Ok(chosen);
        }

        for added in &mut chosen.added {
            self.save_files(&workspace, added).await?;
        }
        blocking(move || write_cases(&workspace, chosen)).await
    }

    /// Reads only as many decisions as it takes to reach the limit.
    async fn choose_cases(
        &self,
        workspace: &Workspace,
        filter: &DecisionFilter,
    ) -> Result<AddedCases> {
        let limit = filter.limit.unwrap_or(usize::MAX);
        let mut window = limit.saturating_mul(2);
        loop {
            let candidates = self.candidates(filter, window).await?;
            let is_all = candidates.len() < window;

            let workspace = workspace.clone();
            let chosen = blocking(move || choose(&workspace, &candidates, limit)).await?;
            if is_all || chosen.added.len() >= limit {
                return Ok(chosen);
            }
            window = window.saturating_mul(4);
        }
    }

    /// Returns the latest `count` decisions of skills that `filter` admits, newest first.
    async fn candidates(&self, filter: &DecisionFilter, count: usize) -> Result<Vec<Candidate>> {
        let filter = DecisionFilter {
            only_skills: true,
            limit: Some(count),
            ..filter.clone()
        };
        let mut candidates = Vec::new();
        self.decisions
            .list(&filter, |listed| {
                candidates.extend(Candidate::new(listed.decision, ""));
                ControlFlow::Continue(())
            })
            .await?;

        for of_run in candidates.chunk_by_mut(|a, b| a.decision.run == b.decision.run) {
            let decision = &of_run[0].decision;
            let run = decision.shadow_of.as_ref().unwrap_or(&decision.run);
            let workflow = self.decisions.history.summary(run).await?.workflow;
            for candidate in of_run {
                candidate.workflow.clone_from(&workflow);
            }
        }
        self.apply_reviews(&mut candidates).await?;
        Ok(candidates)
    }

    /// Marks the candidates whose answers a reviewer has rejected, or has yet to approve.
    async fn apply_reviews(&self, candidates: &mut [Candidate]) -> Result<()> {
        for of_run in candidates.chunk_by_mut(|a, b| a.decision.run == b.decision.run) {
            if !of_run.iter().any(Candidate::expects_output) {
                continue;
            }
            let run = &of_run[0].decision.run;
            let unapproved = unapproved_decisions(run, &self.decisions.history).await?;
            for (step, review) in unapproved {
                for candidate in of_run.iter_mut() {
                    if candidate.decision.step == step {
                        candidate.apply_review(review);
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns whether a decision with the same input and the same answer was found wrong.
    async fn is_bad_elsewhere(&self, candidate: &Candidate) -> Result<bool> {
        let filter = DecisionFilter {
            skill: Some(any_version(&candidate.skill)),
            only_skills: true,
            limit: Some(MAX_COMPARED_DECISIONS),
            ..DecisionFilter::default()
        };
        let own = &candidate.decision;
        let mut twins = Vec::new();
        self.decisions
            .list(&filter, |listed| {
                let other = listed.decision;
                if other.input == own.input && other.output == own.output {
                    twins.extend(Candidate::new(other, ""));
                }
                ControlFlow::Continue(())
            })
            .await?;

        self.apply_reviews(&mut twins).await?;
        Ok(twins.iter().any(Candidate::is_wrong))
    }

    /// Writes a case's files into its skill's folder, and makes the case name them by their paths.
    async fn save_files(&self, workspace: &Workspace, added: &mut AddedCase) -> Result<()> {
        if added.files.is_empty() {
            return Ok(());
        }
        let mut files = Vec::new();
        for file in &added.files {
            files.push(self.files.read(&added.run, file.digest.as_str()).await?);
        }

        let workspace = workspace.clone();
        let skill = any_version(&added.skill);
        let mut case = added.case.take();
        added.case = blocking(move || {
            save_files_of_case(&mut case, &files, &case_folders(&workspace, &skill)?)?;
            Ok(case)
        })
        .await?;
        Ok(())
    }
}

impl Candidate {
    /// Returns `None` for a call or an approval.
    fn new(decision: &Decision, workflow: &str) -> Option<Self> {
        let output = decision.output.clone();
        let (basis, expect) = match Assessment::of(decision) {
            Assessment::Corrected(fields) => (CaseBasis::Correction, Some(fields)),
            _ if decision.status != Status::Succeeded => (CaseBasis::Failure, None),
            Assessment::Good => (CaseBasis::GoodScore, Some(output)),
            Assessment::Unscored => (CaseBasis::Unscored, Some(output)),
            Assessment::Bad => (CaseBasis::BadScore, None),
        };

        // Thousands of these may be held at once, and a case needs nothing of the conversation.
        let mut decision = decision.clone();
        decision.messages = Vec::new();
        decision.turns = Vec::new();
        Some(Self {
            skill: decision.skill.as_ref()?.id.clone(),
            workflow: workflow.to_owned(),
            decision,
            basis,
            expect,
        })
    }

    fn expects_output(&self) -> bool {
        matches!(self.basis, CaseBasis::GoodScore | CaseBasis::Unscored)
    }

    /// Returns whether the answer has a bad score, was rejected, or was corrected to another.
    fn is_wrong(&self) -> bool {
        match &self.expect {
            Some(expect) => !has_fields(&self.decision.output, expect),
            None => matches!(self.basis, CaseBasis::BadScore | CaseBasis::Rejected),
        }
    }

    /// Makes the case expect only a valid answer.
    fn distrust(&mut self, basis: CaseBasis) {
        self.basis = basis;
        self.expect = None;
    }

    /// A person's good score outweighs the review only if it came later.
    fn apply_review(&mut self, review: Unapproved) {
        let mut feedback = self.decision.feedback.iter();
        let is_scored_since =
            feedback.any(|given| given.at > review.since && !given.by.starts_with(MONITOR_PREFIX));
        let is_open = self.expects_output() || self.basis == CaseBasis::Unreviewed;
        if is_scored_since || !is_open {
            return;
        }

        if review.is_rejected {
            self.distrust(CaseBasis::Rejected);
        } else {
            self.distrust(CaseBasis::Unreviewed);
        }
    }

    fn default_name(&self) -> String {
        format!("{} in run {}", self.decision.step, self.decision.run)
    }

    fn to_case(&self, name: &str, writer: &CaseWriter<'_>, steps: &SkillSteps<'_>) -> AddedCase {
        let step = steps.values_of(&self.workflow, &self.decision);
        let mut case = capture_case(name, &self.decision, &step);
        if let Some(expect) = &self.expect {
            case["expect"] = expect.clone();
        }
        AddedCase {
            skill: self.skill.clone(),
            path: writer.path(),
            case,
            basis: self.basis,
            run: self.decision.run.clone(),
            step: self.decision.step.clone(),
            files: self.decision.script.files.clone(),
        }
    }

    /// Returns why the decision gives no case, whatever the other decisions are.
    fn unfitness(&self) -> Option<&'static str> {
        let decision = &self.decision;
        let is_outage = decision.error.as_ref().is_some_and(|error| error.is_outage);
        match self.basis {
            _ if !matches!(decision.status, Status::Succeeded | Status::Failed) => {
                Some("it has not finished")
            }
            CaseBasis::Correction | CaseBasis::GoodScore => None,
            CaseBasis::BadScore => Some("it has a bad score and no correction"),
            CaseBasis::BadElsewhere => Some(BAD_ELSEWHERE),
            CaseBasis::Rejected => Some("a reviewer has rejected its answer"),
            CaseBasis::Unreviewed => Some("no reviewer has approved its answer yet"),
            _ if decision.shadow_of.is_some() => Some("it is a shadow that nobody has scored"),
            _ if is_outage => Some("the provider was unavailable"),
            CaseBasis::Unscored | CaseBasis::Failure => None,
        }
    }
}

fn require_new_name(added: &AddedCase, writer: &CaseWriter<'_>) -> Result<()> {
    let name = &added.case["name"];
    if writer.has_name(name.as_str().unwrap_or_default()) {
        let path = &added.path;
        return Err(Error::conflict(format!(
            "`{path}` already has the case {name}"
        )));
    }
    Ok(())
}

/// The case that a decision gives, or the reason why it gives none.
type Choice = std::result::Result<AddedCase, String>;

/// Decides what becomes of each candidate, until `limit` cases are chosen. It writes nothing.
fn choose(workspace: &Workspace, candidates: &[Candidate], limit: usize) -> Result<AddedCases> {
    let mut by_skill: IndexMap<&SkillId, Vec<usize>> = IndexMap::new();
    for (index, candidate) in candidates.iter().enumerate() {
        by_skill.entry(&candidate.skill).or_default().push(index);
    }

    let mut choices = Vec::new();
    for (skill, indexes) in by_skill {
        match CaseWriter::open(workspace, skill) {
            Ok(writer) => choices.extend(choose_for_skill(&writer, candidates, indexes)),
            // Mistakes in a file are for the user to fix, while a skill may just have no folder.
            Err(error) if !error.diagnostics().is_empty() => return Err(error),
            Err(error) => {
                for index in indexes {
                    choices.push((index, Err(error.message().to_owned())));
                }
            }
        }
    }
    choices.sort_by_key(|(index, _)| *index);

    let mut chosen = AddedCases::default();
    for (index, choice) in choices {
        if chosen.added.len() == limit {
            break;
        }
        let decision = &candidates[index].decision;
        match choice {
            Ok(added) => chosen.added.push(added),
            Err(reason) => chosen.left_out.push(LeftOutDecision {
                run: decision.run.clone(),
                step: decision.step.clone(),
                reason,
            }),
        }
    }
    Ok(chosen)
}

/// Decides what becomes of the candidates at `indexes`, which are those of one skill.
fn choose_for_skill(
    writer: &CaseWriter<'_>,
    candidates: &[Candidate],
    indexes: Vec<usize>,
) -> Vec<(usize, Choice)> {
    let steps = writer.steps();
    let mut cases = Vec::new();
    let mut bad_answers = HashSet::new();
    for index in indexes {
        let candidate = &candidates[index];
        let added = candidate.to_case(&candidate.default_name(), writer, &steps);
        let question = Arc::new(writer.question(&added.case));
        if matches!(candidate.basis, CaseBasis::BadScore | CaseBasis::Rejected) {
            bad_answers.insert((Arc::clone(&question), &candidate.decision.output));
        }
        cases.push((index, added, question));
    }

    // Of the decisions on one input, the best evidence gives the case, and then the newest.
    cases.sort_by_key(|(index, added, _)| (added.basis, *index));

    let mut questions = HashSet::new();
    let mut names = HashSet::new();
    let mut choices = Vec::new();
    for (index, added, question) in cases {
        let candidate = &candidates[index];
        let answer = (Arc::clone(&question), &candidate.decision.output);

        let choice = if let Some(reason) = candidate.unfitness() {
            Err(reason.to_owned())
        } else if let Some(reason) = repetition(&added, &question, writer) {
            Err(reason)
        } else if questions.contains(&question) || names.contains(&added.case["name"]) {
            Err("another decision gives the case for the same input".to_owned())
        } else if candidate.expects_output() && bad_answers.contains(&answer) {
            Err(BAD_ELSEWHERE.to_owned())
        } else if let Some(misfit) = writer.misfit(&added.case) {
            Err(format!("it does not fit the skill on disk: {misfit}"))
        } else {
            questions.insert(question);
            names.insert(added.case["name"].clone());
            Ok(added)
        };
        choices.push((index, choice));
    }
    choices
}

/// Says how a new case repeats one of the file, if it does.
fn repetition(added: &AddedCase, question: &Value, writer: &CaseWriter<'_>) -> Option<String> {
    const REPEATED: &str = "the skill already has a case for it";

    let Some(known) = writer.case_asking(question) else {
        let name = added.case["name"].as_str().unwrap_or_default();
        return writer.has_name(name).then(|| REPEATED.to_owned());
    };
    if added.basis == CaseBasis::Correction && !has_fields(&known.expect, &added.case["expect"]) {
        return Some(format!(
            "the case `{}` has the same input, but does not expect the correction; edit or \
             delete that case",
            known.name
        ));
    }
    Some(REPEATED.to_owned())
}

/// Writes the chosen cases, but for those that another process has added meanwhile.
fn write_cases(workspace: &Workspace, mut chosen: AddedCases) -> Result<AddedCases> {
    let mut by_skill: IndexMap<SkillId, Vec<AddedCase>> = IndexMap::new();
    for added in std::mem::take(&mut chosen.added) {
        by_skill.entry(added.skill.clone()).or_default().push(added);
    }

    for (skill, cases) in by_skill {
        let writer = CaseWriter::open(workspace, &skill)?;
        let mut new_cases = Vec::new();
        for added in cases {
            match repetition(&added, &writer.question(&added.case), &writer) {
                Some(reason) => chosen.left_out.push(LeftOutDecision {
                    run: added.run,
                    step: added.step,
                    reason,
                }),
                None => {
                    new_cases.push(added.case.clone());
                    chosen.added.push(added);
                }
            }
        }
        writer.append(&new_cases)?;
    }
    Ok(chosen)
}
