//! Renders `stipule plan`, as text or as a Mermaid flowchart.

use stipule_plan::{
    GrantOutline, Outline, PartKind, PromptPart, SkillOutline, StepOutline, WhenBusy,
};
use stipule_service::CostEstimate;

use super::graph::{self, GraphRow};
use super::layout::{Row, table};
use super::style::{BOLD, DIM, styled};
use super::text::{brief_text, escape_controls};
use super::units::{counted, dollars};

/// Renders a workflow's steps beside their graph, the limit on its model calls, and its likely
/// cost.
pub(crate) fn text(outline: &Outline, estimate: Option<&CostEstimate>) -> String {
    let mut title = styled(BOLD, escape_controls(&outline.workflow));
    if let Some(description) = &outline.description {
        title += &format!(": {}", escape_controls(description));
    }

    let graph = graph::draw(&outline.steps);
    let mut rows = Vec::new();
    for (index, step) in outline.steps.iter().enumerate() {
        let graph_row = graph.as_ref().map(|graph| &graph[index]);
        rows.extend(step_rows(step, graph_row));
    }

    let mut paragraphs = vec![title, table(&rows)];
    paragraphs.extend(concurrency(outline));
    paragraphs.push(call_limit(outline));
    paragraphs.extend(estimate.and_then(likely_cost));
    paragraphs.join("\n\n")
}

/// Says what a run is likely to cost, unless all that is known is that some steps are free.
fn likely_cost(estimate: &CostEstimate) -> Option<String> {
    let mut known = 0.0;
    let mut parts = Vec::new();
    let mut unknown = Vec::new();
    for step in &estimate.steps {
        match step.cost_usd {
            Some(cost) => {
                known += cost;
                parts.push(format!("{} {}", step.step, dollars(cost)));
            }
            None => unknown.push(format!("`{}`", step.step)),
        }
    }
    if known == 0.0 {
        return None;
    }

    let basis = match estimate.priced_runs {
        0 => "past decisions of its skills".to_owned(),
        runs if runs < estimate.runs => format!("{runs} of its last {} runs", estimate.runs),
        1 => "its last run".to_owned(),
        runs => format!("its last {runs} runs"),
    };
    let mut text = format!("A run costs about {}, judging by {basis}", dollars(known));
    if !unknown.is_empty() {
        text += &format!(", plus the unknown cost of {}", unknown.join(", "));
    }
    text += ".";
    if parts.len() > 1 {
        text += &format!("\n{}", styled(DIM, brief_text(&parts.join(", "))));
    }
    Some(text)
}

/// Says which of the workflow's runs take turns, if any do.
fn concurrency(outline: &Outline) -> Option<String> {
    let concurrency = outline.concurrency.as_ref()?;

    let mut text = format!("At most {}", counted(concurrency.limit as usize, "run"));
    if let Some(key) = &concurrency.key {
        text += &format!(" for each {}", brief_text(key));
    }
    let others = match concurrency.when_busy {
        WhenBusy::Queue => "queued",
        WhenBusy::Reject => "refused",
    };
    Some(format!("{text} can be in progress. Others are {others}."))
}

/// Returns a row for a step, and one for each of its details. Without a graph, the first detail
/// names the steps that it needs.
fn step_rows(step: &StepOutline, graph_row: Option<&GraphRow>) -> Vec<Row> {
    let (node, below) = match graph_row {
        Some(row) => (row.node.as_str(), row.below.as_str()),
        None => ("●", " "),
    };

    let mut lines = Vec::new();
    if graph_row.is_none() && !step.needs.is_empty() {
        lines.push(format!("after {}", step.needs.join(", ")));
    }
    lines.extend(details(step));
    let mut lines: Vec<_> = lines.iter().map(|line| brief_text(line)).collect();
    lines.extend(permissions(step, ""));

    let mut rows = vec![vec![
        node.to_owned(),
        styled(BOLD, &step.name),
        action(step),
    ]];
    for line in lines {
        let detail = styled(DIM, line);
        rows.push(vec![below.to_owned(), String::new(), detail]);
    }
    rows
}

/// Says in a few words what a step does.
fn action(step: &StepOutline) -> String {
    if let Some(event) = &step.event {
        return format!("wait for {event}");
    }
    if let Some(sleep) = &step.sleep {
        return brief_text(&format!("sleep {sleep}"));
    }

    match (step.kind, step.skills.as_slice(), &step.workflow) {
        ("skill", [skill], _) => describe_skill(skill),
        ("prompt", [skill], _) => {
            let model = &skill.model;
            escape_controls(&format!("prompt on {} ({})", model.name, model.requested))
        }
        (_, _, Some(child)) => format!("workflow {}", escape_controls(&child.workflow)),
        ("call", _, _) => {
            let capability: String = step
                .grants
                .iter()
                .map(|grant| grant.capability.as_str())
                .collect();
            format!("call {capability}")
        }
        (kind, _, _) => kind.to_owned(),
    }
}

fn describe_skill(skill: &SkillOutline) -> String {
    let mut arm = skill.arm.to_string();
    if let Some(candidate) = &skill.candidate {
        arm += &format!(", rolling out {candidate}");
    }

    let mut model = skill.model.requested.clone();
    if skill.promoted_by.is_some() {
        model += ", promoted by a rollout";
    }
    if let Some(candidate) = &skill.candidate_model {
        model += &format!(", rolling out {}", candidate.name);
    }

    let mut text = format!(
        "{}@{} ({arm}) on {} ({model})",
        skill.id, skill.version, skill.model.name
    );
    for fallback in &skill.fallback {
        text += &format!(", else {fallback}");
    }
    escape_controls(&text)
}

/// Returns a line for each option that changes when or how often a step runs.
fn details(step: &StepOutline) -> Vec<String> {
    let mut lines = Vec::new();

    if let Some(condition) = &step.asserts {
        lines.push(format!("fails unless {condition}"));
    }
    for skill in &step.mentions {
        let mut text = format!("names {}@{} ({})", skill.id, skill.version, skill.arm);
        if let Some(candidate) = &skill.candidate {
            text += &format!(", while {candidate} is being rolled out");
        }
        lines.push(text);
    }
    if step.has_language_skills {
        lines.push("with the language skills".to_owned());
    }
    if let Some(role) = &step.role {
        lines.push(format!("specialized as {role}"));
    }
    if let (Some(key), Some(timeout)) = (&step.key, &step.timeout) {
        lines.push(format!("with the key {key}, for at most {timeout}"));
    }
    if !step.shows.is_empty() {
        lines.push(format!("shows {}", step.shows.join(", ")));
    }
    if let Some(value) = &step.edits {
        lines.push(format!("lets a person correct {value}"));
    }
    if let Some(approvers) = &step.approvers {
        lines.push(format!("only {} may answer", approvers.join(" or ")));
    }
    if !step.needs_approval_of.is_empty() {
        let steps = step.needs_approval_of.join(" or ");
        lines.push(format!("skipped if an approval in {steps} is not given"));
    }
    if let Some(condition) = &step.when {
        lines.push(format!("when {condition}"));
    }
    if let Some(list) = &step.for_each {
        match step.max_items {
            Some(max_items) => lines.push(format!("for each of {list}, at most {max_items}")),
            None => lines.push(format!("for each of {list}")),
        }
    }
    if let Some(condition) = &step.until {
        let rounds = counted(step.max_rounds as usize, "round");
        lines.push(format!("until {condition}, at most {rounds}"));
    }
    if step.max_attempts > 1 {
        lines.push(format!("up to {} attempts", step.max_attempts));
    }
    if step.continues_on_error {
        lines.push("the run continues if this step fails".to_owned());
    }
    lines
}

/// Returns lines for what a step sends, and may run and call, with the rules that allow it. In a
/// child workflow, `prefix` names the steps that lead to this one.
fn permissions(step: &StepOutline, prefix: &str) -> Vec<String> {
    let mut lines = Vec::new();

    for skill in &step.skills {
        let mut indent = prefix;
        if step.kind == "route" {
            lines.push(brief_text(&format!(
                "{prefix}may run {}",
                describe_skill(skill)
            )));
            indent = "  ";
        }
        if !skill.prompt.is_empty() {
            let parts: Vec<_> = skill.prompt.iter().map(describe_part).collect();
            // This line is never shortened, since any part may be the large one.
            let line = format!("{indent}prompt tokens: {}", parts.join(", "));
            lines.push(escape_controls(&line).replace('\n', "\\n"));
        }
    }
    for grant in &step.grants {
        lines.push(brief_text(&format!(
            "{prefix}may call {}",
            describe_grant(grant)
        )));
        for rule in &grant.rules {
            lines.push(brief_text(&format!("  {rule}")));
        }
    }
    if let Some(reason) = &step.accept_flow {
        lines.push(brief_text(&format!(
            "{prefix}waives the flow check: {reason}"
        )));
    }
    if let Some(child) = &step.workflow {
        for inner in &child.steps {
            lines.extend(permissions(inner, &format!("{prefix}{} ", inner.name)));
        }
    }
    lines
}

fn describe_part(part: &PromptPart) -> String {
    let name = part.name.as_deref().unwrap_or_default();
    let label = match part.kind {
        PartKind::Instructions => "instructions",
        PartKind::OutputSchema => "output schema",
        PartKind::Examples => "examples",
        PartKind::Context => &format!("context {name}"),
        PartKind::Catalog => "catalog",
        PartKind::ResidentSkills => "resident skills",
        PartKind::Mention => &format!("skill {name}"),
        PartKind::Specialization => "specialization",
        PartKind::LanguageSkills => "language skills",
    };

    match (part.tokens, part.budget) {
        (Some(tokens), _) => format!("{label} {tokens}"),
        (None, Some(budget)) => format!("{label} at run time (at most {budget})"),
        (None, None) => format!("{label} at run time"),
    }
}

fn describe_grant(grant: &GrantOutline) -> String {
    let mut text = format!("{} ({})", grant.capability, grant.risk);
    if !grant.pinned.is_empty() {
        text += &format!(", with {} pinned", grant.pinned.join(" and "));
    }
    if grant.always_needs_approval {
        text += ", only with approval";
    }
    text
}

/// Says how many model calls a run can make.
fn call_limit(outline: &Outline) -> String {
    let budget = budget_sentences(outline);

    if let Some(max_calls) = outline.max_model_calls {
        return format!("A run makes at most {}.{budget}", model_calls(max_calls));
    }

    let calls = unbounded_calls(&outline.steps);
    let hint = "To limit that, add `maxItems` to the list's schema.";
    format!(
        "A run makes at most {calls}.{budget}\n{}",
        styled(DIM, hint)
    )
}

fn budget_sentences(outline: &Outline) -> String {
    let Some(budget) = &outline.budget else {
        return String::new();
    };

    let mut text = String::new();
    if let Some(usd) = budget.usd {
        text += &format!(" It starts no model call after spending ${usd}.");
    }
    if let Some(tokens) = budget.tokens {
        text += &format!(" It starts no model call after spending {tokens} tokens.");
    }
    text
}

/// Describes the model calls of steps among which some loop has no limit.
fn unbounded_calls(steps: &[StepOutline]) -> String {
    let mut bounded_calls: u64 = 0;
    let mut parts = Vec::new();

    for step in steps {
        let name = &step.name;
        if let Some(calls) = step.max_model_calls {
            bounded_calls = bounded_calls.saturating_add(calls);
        } else if let Some(calls) = step.max_model_calls_each {
            parts.push(format!("{} for each item of `{name}`", model_calls(calls)));
        } else {
            parts.push(format!("as many as the loops inside `{name}` need"));
        }
    }

    if bounded_calls > 0 {
        parts.insert(0, model_calls(bounded_calls));
    }
    parts.join(", and ")
}

fn model_calls(count: u64) -> String {
    counted(count as usize, "model call")
}

/// Renders a workflow as a Mermaid flowchart.
pub(crate) fn mermaid(outline: &Outline) -> String {
    let mut lines = vec!["flowchart TD".to_owned()];

    // The prefix keeps a step called `end` from being a keyword.
    for step in &outline.steps {
        lines.push(format!("  step_{}[\"{}\"]", step.name, mermaid_label(step)));
    }
    for step in &outline.steps {
        for need in &step.needs {
            lines.push(format!("  step_{need} --> step_{}", step.name));
        }
    }
    lines.join("\n")
}

fn mermaid_label(step: &StepOutline) -> String {
    let action = match step.skills.as_slice() {
        [skill] if step.kind == "skill" => format!("{}@{}", skill.id, skill.version),
        _ => action(step),
    };

    let mut lines = vec![step.name.clone(), action];
    lines.extend(details(step));

    let escaped: Vec<_> = lines.iter().map(|line| escape_mermaid(line)).collect();
    escaped.join("<br>")
}

/// Writes each character that Mermaid might interpret as an entity code.
fn escape_mermaid(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_alphanumeric() || " ._@(),-".contains(character) {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    escaped
}
