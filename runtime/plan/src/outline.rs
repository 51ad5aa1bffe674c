//! A plan as `stipule plan` shows it.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::{Digest, Risk, SkillId, Version};

use crate::built_in::is_internal_call;
use crate::expression::{Form, Formula};
use crate::policy::Grant;
use crate::{
    Action, Arm, Budget, Concurrency, ModelId, OnError, Plan, PromptPart, Resolved, SkillCall,
    Sleep, Step, WhenBusy,
};

/// What a workflow would do, and at most how often it would ask a model.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Outline {
    /// The name of the workflow.
    pub workflow: String,
    /// What its author says that it does.
    pub description: Option<String>,
    /// The digest of its source.
    pub digest: Digest,
    /// What a run may spend on models.
    pub budget: Option<Budget>,
    /// Which of its runs must take turns.
    pub concurrency: Option<ConcurrencyOutline>,
    /// The steps, ordered by stage.
    pub steps: Vec<StepOutline>,
    /// The most model calls in a run, which is absent if a loop has no limit. Neither a provider's
    /// retries nor a resumed run's are counted.
    pub max_model_calls: Option<u64>,
}

/// Which runs of a workflow would take turns.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ConcurrencyOutline {
    /// The key that they share, as it is written. Without one, all runs take turns.
    pub key: Option<String>,
    /// How many of them may have their turn at once.
    pub limit: u32,
    /// What becomes of a run beyond that limit.
    pub when_busy: WhenBusy,
}

/// What one step would do.
#[derive(Debug, Serialize, JsonSchema)]
pub struct StepOutline {
    /// The name of the step.
    pub name: String,
    /// The key that says what it does, such as `skill` or `call`.
    pub kind: &'static str,
    /// Its stage, which is one more than the greatest among the steps that it needs.
    pub stage: usize,
    /// The steps that must end first.
    pub needs: Vec<String>,
    /// The skill that it runs, or those that it routes among.
    pub skills: Vec<SkillOutline>,
    /// The skills that its prompt names.
    pub mentions: Vec<SkillOutline>,
    /// The child workflow that it runs.
    pub workflow: Option<Outline>,
    /// The capabilities that it may call.
    pub grants: Vec<GrantOutline>,
    /// The role of its `specialization`, as it is written.
    pub role: Option<String>,
    /// Whether its system prompt gains the run's language skills.
    pub has_language_skills: bool,
    /// Why the flow check is waived.
    pub accept_flow: Option<String>,
    /// Who may answer it, if it is an approval that names anybody.
    pub approvers: Option<Vec<String>>,
    /// The labels of the values that its approval shows.
    pub shows: Vec<String>,
    /// The value that its approval lets a person correct, as it is written.
    pub edits: Option<String>,
    /// The name of the event that it waits for.
    pub event: Option<String>,
    /// The key of that event, as it is written.
    pub key: Option<String>,
    /// How long it sleeps, as in `2h` or `until input.due`.
    pub sleep: Option<String>,
    /// How long one attempt may take or wait, as in `3d`.
    pub timeout: Option<String>,
    /// The steps whose approval holds it back if that is not given.
    pub needs_approval_of: Vec<String>,
    /// The condition that it asserts, if it is an `assert` step.
    pub asserts: Option<String>,
    /// The condition under which it runs.
    pub when: Option<String>,
    /// The list that it loops over.
    pub for_each: Option<String>,
    /// How long that list can be, if there is a limit.
    pub max_items: Option<usize>,
    /// The condition that ends its rounds.
    pub until: Option<String>,
    /// How many rounds it can take.
    pub max_rounds: u32,
    /// How many attempts each round can take.
    pub max_attempts: u32,
    /// Whether the workflow goes on if it fails.
    pub continues_on_error: bool,
    /// The most model calls for one item, if it has a `for_each`.
    pub max_model_calls_each: Option<u64>,
    /// The most model calls in all, which is absent if a loop has no limit.
    pub max_model_calls: Option<u64>,
}

/// A skill as a step would run it.
#[derive(Debug, Serialize, JsonSchema)]
pub struct SkillOutline {
    /// The id of the skill.
    pub id: SkillId,
    /// The version that the step gets.
    pub version: Version,
    /// The digest of that version.
    pub digest: Digest,
    /// Why the step gets that version.
    pub arm: Arm,
    /// The version that a rollout may give a run instead.
    pub candidate: Option<Version>,
    /// The model that is asked first.
    pub model: ModelId,
    /// The number of the rollout that has promoted that model, if one has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted_by: Option<u32>,
    /// The model that a rollout may give a run instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate_model: Option<ModelId>,
    /// The names of the models that may stand in for it.
    pub fallback: Vec<String>,
    /// The parts of the prompt that the model is sent. A skill that is only named has none.
    pub prompt: Vec<PromptPart>,
}

/// What policy says of one capability in one step.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct GrantOutline {
    /// The name of the capability.
    pub capability: String,
    /// The risk of calling it.
    pub risk: Risk,
    /// The arguments that `scope` pins.
    pub pinned: Vec<String>,
    /// Whether a person must approve every call.
    pub always_needs_approval: bool,
    /// The rules that can apply, in order.
    pub rules: Vec<String>,
}

impl Outline {
    /// Returns the outline of a plan.
    pub fn of(plan: &Plan) -> Self {
        let mut steps = Vec::new();
        for ((name, step), stage) in plan.steps.iter().zip(stages(plan)) {
            steps.push(StepOutline::of(name, step, stage, plan));
        }
        steps.sort_by_key(|step| step.stage);

        Self {
            workflow: plan.name.clone(),
            description: plan.description.clone(),
            digest: plan.digest.clone(),
            budget: plan.budget,
            concurrency: plan.concurrency.as_ref().map(ConcurrencyOutline::of),
            max_model_calls: capped(total_model_calls(&steps), plan.budget),
            steps,
        }
    }
}

impl ConcurrencyOutline {
    fn of(concurrency: &Concurrency) -> Self {
        Self {
            key: concurrency.key.as_ref().map(as_written),
            limit: concurrency.limit,
            when_busy: concurrency.when_busy,
        }
    }
}

impl StepOutline {
    fn of(name: &str, step: &Step, stage: usize, plan: &Plan) -> Self {
        let options = &step.options;
        let workflow = match &step.action {
            Action::Workflow(child) => Some(Outline::of(child)),
            _ => None,
        };

        let max_rounds = match &options.repeat {
            Some(repeat) => repeat.max,
            None => 1,
        };
        let max_attempts = match options.retry {
            Some(retry) => retry.attempts,
            None => 1,
        };
        let attempts_per_item = u64::from(max_rounds) * u64::from(max_attempts);
        let calls_per_item = calls_per_attempt(&step.action, workflow.as_ref())
            .and_then(|calls| calls.checked_mul(attempts_per_item));
        let calls = calls_per_item.and_then(|calls| for_all_items(calls, step));

        let skills = step.action.skills();
        let guidance = skills.first().and_then(|call| call.guidance.as_ref());
        let specialization = skills.first().and_then(SkillCall::specialization);
        let gate_steps: BTreeSet<usize> = step.gates.iter().map(|gate| gate.step()).collect();
        let for_each = options.for_each.as_ref();
        let until = options.repeat.as_ref().map(|repeat| &repeat.until);
        let review = match &step.action {
            Action::Approval(review) => Some(review),
            _ => None,
        };
        let show = review.and_then(|review| review.show.as_ref());
        let edit = review.and_then(|review| review.edit.as_ref());
        let wait = match &step.action {
            Action::Wait(wait) => Some(wait),
            _ => None,
        };

        Self {
            name: name.to_owned(),
            kind: step.kind.key(),
            stage,
            needs: step_names(&step.needs, plan),
            skills: skills.iter().map(SkillOutline::of).collect(),
            workflow,
            grants: GrantOutline::all_of(step),
            role: specialization.and_then(role),
            has_language_skills: guidance.is_some_and(|guidance| guidance.follows_language),
            accept_flow: options.accept_flow.clone(),
            mentions: SkillOutline::mentioned_in(step),
            approvers: review.and_then(|review| review.approval.approvers.clone()),
            shows: show.map(labels).unwrap_or_default(),
            edits: edit.map(|edit| as_written(&edit.value)),
            event: wait.map(|wait| wait.event.clone()),
            key: wait.map(|_| as_written(&step.input)),
            sleep: match step.action {
                Action::Sleep(Sleep::For) => Some(as_written(&step.input)),
                Action::Sleep(Sleep::Until) => Some(format!("until {}", as_written(&step.input))),
                _ => None,
            },
            timeout: options.timeout.map(duration_text),
            needs_approval_of: step_names(&gate_steps, plan),
            asserts: match &step.action {
                Action::Assert(assertion) => Some(assertion.quoted()),
                _ => None,
            },
            when: options.when.as_ref().map(|when| one_line(when.text())),
            for_each: for_each.map(|for_each| as_written(&for_each.list)),
            max_items: if for_each.is_some() {
                step.max_items
            } else {
                None
            },
            until: until.map(|until| one_line(until.text())),
            max_rounds,
            max_attempts,
            continues_on_error: options.on_error == OnError::Continue,
            max_model_calls_each: calls_per_item,
            max_model_calls: capped(calls, options.budget),
        }
    }
}

impl SkillOutline {
    fn of(call: &SkillCall) -> Self {
        let mut outline = Self::of_version(&call.resolved, call);
        outline.prompt = PromptPart::all_of(call);
        outline.promoted_by = call.promoted_by;

        if call.is_in_model_trial()
            && let Some(candidate) = &call.candidate
        {
            outline.candidate_model = Some(ModelId::clone(candidate.model()));
            let version = &candidate.resolved.prepared.skill.version;
            if *version != outline.version {
                outline.candidate = Some(version.clone());
            }
        }
        outline
    }

    fn mentioned_in(step: &Step) -> Vec<Self> {
        let mut outlines = Vec::new();
        for call in step.action.skills() {
            for mentioned in &call.mentioned {
                outlines.push(Self::of_version(&mentioned.resolved, call));
            }
        }
        outlines
    }

    fn of_version(resolved: &Resolved, call: &SkillCall) -> Self {
        let skill = &resolved.prepared.skill;
        let mut candidate = resolved.candidate.as_ref();
        if resolved.has_model_trial() {
            candidate = None;
        }
        let fallbacks = call.models.iter().skip(1);

        Self {
            id: skill.id().clone(),
            version: skill.version.clone(),
            digest: skill.digest.clone(),
            arm: resolved.arm,
            candidate: candidate.map(|candidate| candidate.skill.version.clone()),
            model: ModelId::clone(call.model()),
            promoted_by: None,
            candidate_model: None,
            fallback: fallbacks.map(|model| model.name.clone()).collect(),
            prompt: Vec::new(),
        }
    }
}

impl GrantOutline {
    /// Returns a step's grants, without those of the calls that the runtime makes for itself.
    fn all_of(step: &Step) -> Vec<Self> {
        step.action
            .grants()
            .filter(|grant| !is_internal_call(&grant.contract.name))
            .map(|grant| Self::of(grant, step))
            .collect()
    }

    fn of(grant: &Grant, step: &Step) -> Self {
        let pinned = step.pinned_arguments(&grant.contract.name);
        let written_rules = grant.rules.iter().filter(|rule| !rule.is_built_in());

        Self {
            capability: grant.contract.name.clone(),
            risk: grant.contract.risk,
            pinned: pinned.into_iter().map(str::to_owned).collect(),
            always_needs_approval: grant.always_needs_approval(),
            rules: written_rules.map(ToString::to_string).collect(),
        }
    }
}

/// Returns the stage of each step.
fn stages(plan: &Plan) -> Vec<usize> {
    let mut stages = vec![0; plan.steps.len()];
    for &index in &plan.order {
        let needs = &plan.steps[index].needs;
        let latest_need = needs.iter().map(|&need| stages[need]).max();
        stages[index] = latest_need.unwrap_or(0) + 1;
    }
    stages
}

fn step_names<'i>(indexes: impl IntoIterator<Item = &'i usize>, plan: &Plan) -> Vec<String> {
    let workflow = plan.graph.root();
    indexes
        .into_iter()
        .map(|&index| workflow.step_name(index).to_owned())
        .collect()
}

fn total_model_calls(steps: &[StepOutline]) -> Option<u64> {
    let mut total: u64 = 0;
    for step in steps {
        total = total.checked_add(step.max_model_calls?)?;
    }
    Some(total)
}

/// Returns the most model calls in one attempt, if there is a limit. `child` is the outline of the
/// workflow that the action runs.
fn calls_per_attempt(action: &Action, child: Option<&Outline>) -> Option<u64> {
    match action {
        Action::Skill(call) => Some(max_turns(call)),
        Action::Route(route) => {
            let mut calls = route.candidates.iter().map(max_turns).max()?;
            if let Some(chooser) = &route.chooser {
                calls += max_turns(chooser);
            }
            Some(calls)
        }
        Action::Workflow(_) => child?.max_model_calls,
        Action::Call(_)
        | Action::Approval(_)
        | Action::Wait(_)
        | Action::Sleep(_)
        | Action::Value
        | Action::Assert(_) => Some(0),
    }
}

fn for_all_items(calls_per_item: u64, step: &Step) -> Option<u64> {
    if calls_per_item == 0 {
        return Some(0);
    }
    calls_per_item.checked_mul(step.max_items? as u64)
}

/// Without tools, a model takes another turn only to repair its answer.
fn max_turns(call: &SkillCall) -> u64 {
    if call.has_tools() {
        return call.max_turns.into();
    }
    call.max_turns.min(call.repairs.saturating_add(1)).into()
}

/// Lowers a number of model calls to what a budget allows. `None` is no limit.
fn capped(calls: Option<u64>, budget: Option<Budget>) -> Option<u64> {
    let Some(limit) = budget.and_then(|budget| budget.model_calls) else {
        return calls;
    };
    Some(calls.unwrap_or(u64::MAX).min(limit.into()))
}

fn role(specialization: &Formula) -> Option<String> {
    let Form::Map(entries) = &specialization.form else {
        return Some(as_written(specialization));
    };
    let (_, role) = entries.get("role")?;
    Some(as_written(role))
}

fn labels(show: &Formula) -> Vec<String> {
    match &show.form {
        Form::Map(entries) => entries.keys().cloned().collect(),
        _ => Vec::new(),
    }
}

/// Writes a duration in the largest unit that divides it.
fn duration_text(duration: Duration) -> String {
    let millis = duration.as_millis();
    for (unit, size) in [
        ("d", 86_400_000),
        ("h", 3_600_000),
        ("m", 60_000),
        ("s", 1000),
    ] {
        if millis >= size && millis.is_multiple_of(size) {
            return format!("{}{unit}", millis / size);
        }
    }
    format!("{millis}ms")
}

/// Returns a formula's text in its file, without quotes.
fn as_written(formula: &Formula) -> String {
    one_line(formula.span.text().trim_matches(['"', '\'']))
}

/// Returns an expression on one line, and without its braces.
pub(crate) fn one_line(text: &str) -> String {
    let inner = text
        .trim()
        .strip_prefix("${{")
        .and_then(|rest| rest.strip_suffix("}}"))
        .unwrap_or(text);
    inner.split_whitespace().collect::<Vec<_>>().join(" ")
}
