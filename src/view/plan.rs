//! A plan, drawn.

use stipule::plan::{GrantOutline, Outline, SkillOutline, StepOutline};

use super::{BOLD, DIM, brief_text, counted, inert, styled, table};

/// A graph wider than this is easier to read from each step's list of needs.
const MOST_LANES: usize = 12;

pub(crate) fn text(outline: &Outline) -> String {
    let lanes = lanes(&outline.steps);
    let mut rows = Vec::new();
    for (index, step) in outline.steps.iter().enumerate() {
        let (node, below) = lanes
            .as_ref()
            .map_or(("●", " "), |lanes| (&lanes[index].0, &lanes[index].1));
        rows.push(vec![
            node.to_owned(),
            styled(BOLD, &step.name),
            action(step),
        ]);
        let needs = (lanes.is_none() && !step.needs.is_empty())
            .then(|| format!("after {}", step.needs.join(", ")));
        rows.extend(
            needs
                .into_iter()
                .chain(details(step))
                .chain(authority(step, ""))
                .map(|detail| {
                    vec![
                        below.to_owned(),
                        String::new(),
                        styled(DIM, brief_text(&detail)),
                    ]
                }),
        );
    }
    let description = outline
        .description
        .as_ref()
        .map(|text| format!(": {}", inert(text)))
        .unwrap_or_default();
    format!(
        "{}{description}\n\n{}\n\n{}",
        styled(BOLD, inert(&outline.workflow)),
        table(&rows),
        limit(outline)
    )
}

fn action(step: &StepOutline) -> String {
    match (&step.skills[..], &step.workflow, step.kind) {
        ([only], _, "skill") => skill(only),
        ([only], _, "prompt") => inert(&format!(
            "prompt on {} ({})",
            only.model.name, only.model.requested
        )),
        (_, Some(child), _) => format!("workflow {}", inert(&child.workflow)),
        (.., "call") => {
            format!(
                "call {}",
                step.grants
                    .iter()
                    .map(|grant| grant.capability.as_str())
                    .collect::<String>()
            )
        }
        (.., kind) => kind.to_owned(),
    }
}

fn skill(skill: &SkillOutline) -> String {
    let fallback: String = skill
        .fallback
        .iter()
        .map(|name| format!(", else {name}"))
        .collect();
    let candidate = skill
        .candidate
        .as_ref()
        .map(|it| format!(", rolling out {it}"))
        .unwrap_or_default();
    inert(&format!(
        "{}@{} ({}{candidate}) on {} ({}){fallback}",
        skill.id, skill.version, skill.arm, skill.model.name, skill.model.requested
    ))
}

/// What a step may touch, and the rules that say so. A child workflow's are named by their steps.
fn authority(step: &StepOutline, prefix: &str) -> Vec<String> {
    let grant = |grant: &GrantOutline| {
        let pinned = if grant.pinned.is_empty() {
            String::new()
        } else {
            format!(", with {} pinned", grant.pinned.join(" and "))
        };
        let approval = if grant.always_needs_approval {
            ", only with approval"
        } else {
            ""
        };
        let head = format!(
            "{prefix}may call {} ({}){pinned}{approval}",
            grant.capability, grant.risk
        );
        [head]
            .into_iter()
            .chain(grant.rules.iter().map(|rule| format!("  {rule}")))
            .collect::<Vec<_>>()
    };
    let routes = step
        .skills
        .iter()
        .filter(|_| step.kind == "route")
        .map(|it| format!("{prefix}may run {}", skill(it)));
    let waiver = step
        .accept_flow
        .iter()
        .map(|reason| format!("{prefix}waives the flow check: {reason}"));
    let inner = step
        .workflow
        .iter()
        .flat_map(|child| &child.steps)
        .flat_map(|inner| authority(inner, &format!("{prefix}{} ", inner.name)));
    routes
        .chain(step.grants.iter().flat_map(grant))
        .chain(waiver)
        .chain(inner)
        .collect()
}

fn details(step: &StepOutline) -> Vec<String> {
    let most = step
        .max_items
        .map(|most| format!(", at most {most}"))
        .unwrap_or_default();
    let details = [
        step.has_language_skills
            .then(|| "with the language skills".to_owned()),
        step.role
            .as_ref()
            .map(|role| format!("specialized as {role}")),
        (!step.needs_approval_of.is_empty()).then(|| {
            format!(
                "held back if an approval in {} is not given",
                step.needs_approval_of.join(" or ")
            )
        }),
        step.when.as_ref().map(|when| format!("when {when}")),
        step.for_each
            .as_ref()
            .map(|list| format!("for each of {list}{most}")),
        step.until.as_ref().map(|until| {
            format!(
                "until {until}, at most {}",
                counted(step.max_rounds as usize, "round")
            )
        }),
        (step.max_attempts > 1).then(|| format!("up to {} attempts", step.max_attempts)),
        step.continues_on_error
            .then(|| "the run goes on if it fails".to_owned()),
    ];
    details.into_iter().flatten().collect()
}

fn limit(outline: &Outline) -> String {
    let limits = outline.budget.iter().flat_map(|it| {
        [
            it.usd.map(|usd| format!("${usd}")),
            it.tokens.map(|tokens| format!("{tokens} tokens")),
        ]
    });
    let budget: String = limits
        .flatten()
        .map(|limit| format!(" It starts none after spending {limit}."))
        .collect();
    if let Some(most) = outline.max_model_calls {
        return format!(
            "A run makes at most {}.{budget}",
            counted(most as usize, "model call")
        );
    }
    let fixed = outline
        .steps
        .iter()
        .filter_map(|step| step.max_model_calls)
        .fold(0, u64::saturating_add);
    let open = outline
        .steps
        .iter()
        .filter(|step| step.max_model_calls.is_none());
    let each = open.map(|step| match step.max_model_calls_each {
        Some(each) => format!(
            "{} for each item of `{}`",
            counted(each as usize, "model call"),
            step.name
        ),
        None => format!("as many as the loops inside `{}` need", step.name),
    });
    let parts: Vec<_> = (fixed > 0)
        .then(|| counted(fixed as usize, "model call"))
        .into_iter()
        .chain(each)
        .collect();
    format!(
        "A run makes at most {}.{budget}\n{}",
        parts.join(", and "),
        styled(
            DIM,
            "A `maxItems` in a list's schema would put a limit on that."
        )
    )
}

/// Draws the graph as `git log --graph` does: each step's result runs down a lane until its last
/// reader. Gives each step's own row, and the row that continues below it.
fn lanes(steps: &[StepOutline]) -> Option<Vec<(String, String)>> {
    let last_readers: std::collections::HashMap<_, _> = steps
        .iter()
        .enumerate()
        .flat_map(|(index, step)| step.needs.iter().map(move |need| (need.as_str(), index)))
        .collect();
    let (mut lanes, mut rows) = (Vec::<Option<&str>>::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let is_read = |lane: &Option<&str>| {
            lane.is_some_and(|name| step.needs.iter().any(|need| need == name))
        };
        let ends = |lane: &Option<&str>| lane.is_some_and(|name| last_readers[name] == index);
        let own = lanes
            .iter()
            .position(ends)
            .or_else(|| lanes.iter().position(Option::is_none))
            .unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(own + 1), None);
        let joined: Vec<_> = (0..lanes.len())
            .filter(|&at| at == own || is_read(&lanes[at]))
            .collect();
        let (left, right) = (*joined.first()?, *joined.last()?);
        let mut row = String::new();
        for (at, lane) in lanes.iter().enumerate() {
            let side = usize::from(at > left) + usize::from(at >= right);
            row.push(match (is_read(lane), lane) {
                _ if at == own => '●',
                (true, _) if ends(lane) => ['╰', '┴', '╯'][side],
                (true, _) => ['├', '┼', '┤'][side],
                (false, Some(_)) => '│',
                (false, None) if (left..right).contains(&at) => '─',
                (false, None) => ' ',
            });
            row.push(if (left..right).contains(&at) {
                '─'
            } else {
                ' '
            });
        }
        lanes
            .iter_mut()
            .filter(|lane| ends(lane))
            .for_each(|lane| *lane = None);
        lanes[own] = last_readers
            .contains_key(step.name.as_str())
            .then_some(&step.name);
        let below: String = lanes
            .iter()
            .map(|lane| if lane.is_some() { "│ " } else { "  " })
            .collect();
        rows.push((row.trim_end().to_owned(), below.trim_end().to_owned()));
        if lanes.len() > MOST_LANES {
            return None;
        }
    }
    Some(rows)
}

pub(crate) fn mermaid(outline: &Outline) -> String {
    let plain = |c: char| {
        if c.is_alphanumeric() || " ._@(),-".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    let mut lines = vec!["flowchart TD".to_owned()];
    // The prefix keeps a step called `end` from being a keyword.
    for step in &outline.steps {
        let what = match &step.skills[..] {
            [only] if step.kind == "skill" => format!("{}@{}", only.id, only.version),
            _ => action(step),
        };
        let label = [step.name.clone(), what]
            .into_iter()
            .chain(details(step))
            .map(|line| line.chars().map(plain).collect::<String>());
        lines.push(format!(
            "  step_{}[\"{}\"]",
            step.name,
            label.collect::<Vec<_>>().join("<br>")
        ));
    }
    lines.extend(outline.steps.iter().flat_map(|step| {
        step.needs
            .iter()
            .map(|need| format!("  step_{need} --> step_{}", step.name))
    }));
    lines.join("\n")
}
