//! Renders a run's spans as a waterfall chart.

use std::cmp::Reverse;
use std::time::Duration;

use stipule_engine::record::{Run, Span, SpanWork};
use stipule_engine::{Status, Timestamp, WaitKind};
use stipule_service::RunTrace;

use super::layout::{Row, table};
use super::run;
use super::style::{BOLD, CYAN, DIM, RED, YELLOW, status_mark, styled};
use super::text::brief_text;
use super::units::{duration, tokens};

const BAR_WIDTH: u64 = 32;
/// A loop with more items than this shows only the first, the failed and the slowest.
const MAX_ITEMS: usize = 8;

/// Renders `stipule runs trace`. With `shows_all_items`, long loops are not abridged.
pub(crate) fn waterfall(run: &Run, trace: &RunTrace, shows_all_items: bool) -> String {
    let spans = &trace.spans;

    let mut roots = Vec::new();
    let mut children = vec![Vec::new(); spans.len()];
    for span in spans {
        match span.parent {
            Some(parent) => children[parent].push(span),
            None => roots.push(span),
        }
    }

    let mut chart = Chart {
        children,
        start: run.started_at,
        end: end_of_chart(run, spans),
        shows_all_items,
        rows: Vec::new(),
    };
    for root in roots {
        chart.draw(root, 0);
    }

    let footer = styled(DIM, format!("Its trace id is {}.", trace.trace_id));
    [run::headline(run), table(&chart.rows), footer].join("\n\n")
}

/// Returns the time at the chart's right edge.
fn end_of_chart(run: &Run, spans: &[Span]) -> Timestamp {
    if run.status == Status::Running {
        return Timestamp::now();
    }
    spans
        .iter()
        .map(|span| span.ended_at.unwrap_or(span.started_at))
        .max()
        .unwrap_or(run.started_at)
}

struct Chart<'a> {
    /// The children of each span, by the span's id.
    children: Vec<Vec<&'a Span>>,
    start: Timestamp,
    end: Timestamp,
    shows_all_items: bool,
    rows: Vec<Row>,
}

impl Chart<'_> {
    /// Adds the rows of a span and its descendants.
    fn draw(&mut self, span: &Span, depth: usize) {
        self.rows.push(self.row(span, depth));

        let mut children = std::mem::take(&mut self.children[span.id]);
        let child_count = children.len();
        if !self.shows_all_items
            && child_count > MAX_ITEMS
            && children.iter().all(|child| is_loop_item(child, span))
        {
            self.abridge(&mut children);
        }

        for child in &children {
            self.draw(child, depth + 1);
        }

        let hidden_count = child_count - children.len();
        if hidden_count > 0 {
            let indent = "  ".repeat(depth + 2);
            let text = format!("{indent}and {hidden_count} more (--all)");
            self.rows.push(vec![styled(DIM, text)]);
        }
    }

    /// Keeps the first item, then those that failed, and then the slowest, in their own order.
    fn abridge(&self, items: &mut Vec<&Span>) {
        items[1..].sort_by_key(|item| (item.error.is_none(), Reverse(self.elapsed(item))));
        items.truncate(MAX_ITEMS);
        items.sort_by_key(|item| item.id);
    }

    fn row(&self, span: &Span, depth: usize) -> Row {
        let indent = "  ".repeat(depth);
        let elapsed = match span.ended_at {
            Some(_) => duration(self.elapsed(span)),
            None => String::new(),
        };

        vec![
            format!("{indent}{} {}", status_mark(span.status), label(span)),
            self.bar(span),
            format!("{elapsed:>7}"),
            styled(DIM, brief_text(&detail(span))),
        ]
    }

    fn elapsed(&self, span: &Span) -> Duration {
        span.ended_at.unwrap_or(self.end).since(span.started_at)
    }

    /// Draws a span's bar, which is at least one cell long, padded to the chart's width.
    fn bar(&self, span: &Span) -> String {
        let from = self.cell_at(span.started_at).min(BAR_WIDTH - 1);
        let to = self
            .cell_at(span.ended_at.unwrap_or(self.end))
            .max(from + 1);

        let (style, block) = match span.work {
            _ if span.error.is_some() => (RED, "█"),
            SpanWork::Wait { .. } => (YELLOW, "░"),
            SpanWork::Turn { .. } | SpanWork::Call { .. } => (CYAN, "█"),
            SpanWork::Workflow { .. } | SpanWork::Step { .. } => (DIM, "━"),
        };

        let before = " ".repeat(from as usize);
        let bar = styled(style, block.repeat((to - from) as usize));
        let after = " ".repeat((BAR_WIDTH - to) as usize);
        format!("{before}{bar}{after}")
    }

    /// Returns the boundary between cells that is nearest to a time.
    fn cell_at(&self, at: Timestamp) -> u64 {
        let total = self.end.0.saturating_sub(self.start.0).max(1);
        let offset = at.0.saturating_sub(self.start.0).min(total);
        (offset * BAR_WIDTH + total / 2) / total
    }
}

fn is_loop_item(child: &Span, parent: &Span) -> bool {
    child.step.as_str().ends_with(']') && child.step != parent.step
}

fn label(span: &Span) -> String {
    match &span.work {
        SpanWork::Workflow { name } => styled(BOLD, brief_text(name)),
        SpanWork::Step { .. } => {
            let name = span.step.as_str().rsplit('/').next().unwrap_or_default();
            styled(BOLD, name)
        }
        SpanWork::Turn { model, .. } => brief_text(&format!("ask {}", model.name)),
        SpanWork::Call { capability, .. } => brief_text(&format!("call {capability}")),
        SpanWork::Wait { reason } => match reason {
            WaitKind::Approval => "wait for approval".to_owned(),
            WaitKind::InDoubt => "in doubt".to_owned(),
            WaitKind::Event => "wait for an event".to_owned(),
            WaitKind::Timer => "sleep".to_owned(),
        },
    }
}

/// Says what a span used, and how it ended if its mark does not show that.
fn detail(span: &Span) -> String {
    let mut parts = Vec::new();

    match &span.work {
        SpanWork::Step { skill: Some(skill) } => {
            parts.push(format!("{}@{}", skill.id, skill.version))
        }
        SpanWork::Turn { cached: true, .. } => parts.push("from the cache".to_owned()),
        _ if span.usage.input_tokens > 0 => parts.push(tokens(&span.usage)),
        _ => {}
    }

    if let Some(error) = &span.error {
        parts.push(error.kind.to_string());
    } else if !matches!(span.status, Status::Succeeded | Status::Failed) {
        parts.push(span.status.to_string());
    }
    parts.join(", ")
}
