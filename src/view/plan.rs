//! A plan, drawn.

use stipule::plan::{Outline, StepOutline};

use super::{BOLD, DIM, brief_text, counted, inert, styled, table};

/// A graph wider than this is easier to read from each step's list of needs.
const MOST_LANES: usize = 12;

pub(crate) fn text(outline: &Outline) -> String {
    let lanes = lanes(&outline.steps);
    let mut rows = Vec::new();
    for (index, step) in outline.steps.iter().enumerate() {
        let (node, below) = lanes.as_ref().map_or(("●", " "), |lanes| (&lanes[index].0, &lanes[index].1));
        rows.push(vec![node.to_owned(), styled(BOLD, &step.name), action(step)]);
        let needs = (lanes.is_none() && !step.needs.is_empty()).then(|| format!("after {}", step.needs.join(", ")));
        rows.extend(
            needs
                .into_iter()
                .chain(details(step))
                .map(|detail| vec![below.to_owned(), String::new(), styled(DIM, brief_text(&detail))]),
        );
    }
    let description = outline.description.as_ref().map(|text| format!(": {}", inert(text))).unwrap_or_default();
    format!("{}{description}\n\n{}\n\n{}", styled(BOLD, inert(&outline.workflow)), table(&rows), limit(outline))
}

fn action(step: &StepOutline) -> String {
    let model = step
        .model
        .as_ref()
        .map(|model| format!(" on {} ({})", inert(&model.name), inert(&model.requested)))
        .unwrap_or_default();
    step.skill
        .as_ref()
        .map_or_else(|| step.kind.to_owned(), |skill| format!("{}@{} ({}){model}", skill.id, skill.version, skill.arm))
}

fn details(step: &StepOutline) -> Vec<String> {
    let most = step.max_items.map(|most| format!(", at most {most}")).unwrap_or_default();
    let details = [
        step.when.as_ref().map(|when| format!("when {when}")),
        step.for_each.as_ref().map(|list| format!("for each of {list}{most}")),
        step.continues_on_error.then(|| "the run goes on if it fails".to_owned()),
    ];
    details.into_iter().flatten().collect()
}

fn limit(outline: &Outline) -> String {
    if let Some(most) = outline.max_model_calls {
        return format!("A run makes at most {}.", counted(most as usize, "model call"));
    }
    let fixed = outline.steps.iter().filter_map(|step| step.max_model_calls).fold(0, u64::saturating_add);
    let open = outline.steps.iter().filter(|step| step.max_model_calls.is_none());
    let each = open.map(|step| {
        format!("{} for each item of `{}`", counted(step.max_model_calls_each as usize, "model call"), step.name)
    });
    let parts: Vec<_> = (fixed > 0).then(|| counted(fixed as usize, "model call")).into_iter().chain(each).collect();
    format!(
        "A run makes at most {}.\n{}",
        parts.join(", and "),
        styled(DIM, "A `maxItems` in a list's schema would put a limit on that.")
    )
}

/// Draws the graph as `git log --graph` does: each step's result runs down a lane until its last reader.
/// Gives each step's own row, and the row that continues below it.
fn lanes(steps: &[StepOutline]) -> Option<Vec<(String, String)>> {
    let last_readers: std::collections::HashMap<_, _> = steps
        .iter()
        .enumerate()
        .flat_map(|(index, step)| step.needs.iter().map(move |need| (need.as_str(), index)))
        .collect();
    let (mut lanes, mut rows) = (Vec::<Option<&str>>::new(), Vec::new());
    for (index, step) in steps.iter().enumerate() {
        let is_read = |lane: &Option<&str>| lane.is_some_and(|name| step.needs.iter().any(|need| need == name));
        let ends = |lane: &Option<&str>| lane.is_some_and(|name| last_readers[name] == index);
        let own = lanes.iter().position(ends).or_else(|| lanes.iter().position(Option::is_none)).unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(own + 1), None);
        let joined: Vec<_> = (0..lanes.len()).filter(|&at| at == own || is_read(&lanes[at])).collect();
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
            row.push(if (left..right).contains(&at) { '─' } else { ' ' });
        }
        lanes.iter_mut().filter(|lane| ends(lane)).for_each(|lane| *lane = None);
        lanes[own] = last_readers.contains_key(step.name.as_str()).then_some(&step.name);
        let below: String = lanes.iter().map(|lane| if lane.is_some() { "│ " } else { "  " }).collect();
        rows.push((row.trim_end().to_owned(), below.trim_end().to_owned()));
        if lanes.len() > MOST_LANES {
            return None;
        }
    }
    Some(rows)
}

pub(crate) fn mermaid(outline: &Outline) -> String {
    let plain = |c: char| {
        if c.is_alphanumeric() || " ._@(),-".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
    };
    let mut lines = vec!["flowchart TD".to_owned()];
    // The prefix keeps a step called `end` from being a keyword.
    for step in &outline.steps {
        let what =
            step.skill.as_ref().map_or_else(|| step.kind.to_owned(), |skill| format!("{}@{}", skill.id, skill.version));
        let label = [step.name.clone(), what]
            .into_iter()
            .chain(details(step))
            .map(|line| line.chars().map(plain).collect::<String>());
        lines.push(format!("  step_{}[\"{}\"]", step.name, label.collect::<Vec<_>>().join("<br>")));
    }
    lines.extend(
        outline
            .steps
            .iter()
            .flat_map(|step| step.needs.iter().map(|need| format!("  step_{need} --> step_{}", step.name))),
    );
    lines.join("\n")
}
