//! A run's spans, as a waterfall.

use std::time::Duration;

use stipule::RunTrace;
use stipule::engine::record::{Run, Span, Work};
use stipule::engine::{Status, Timestamp, WaitKind};

use super::{BOLD, CYAN, DIM, RED, YELLOW, brief_text, duration, mark, run, styled, table, tokens};

const BAR_WIDTH: u64 = 32;
/// Of a long loop, the first and the slowest items say enough.
const MOST_ITEMS: usize = 8;

pub(crate) fn waterfall(run: &Run, trace: &RunTrace, with_all: bool) -> String {
    let spans = &trace.spans;
    let mut children = vec![Vec::new(); spans.len()];
    spans.iter().for_each(|span| {
        span.parent
            .into_iter()
            .for_each(|parent| children[parent].push(span))
    });
    let last_heard = spans
        .iter()
        .map(|span| span.ended_at.unwrap_or(span.started_at))
        .max()
        .unwrap_or(run.started_at);
    let end = if run.status == Status::Running {
        Timestamp::now()
    } else {
        last_heard
    };
    let mut chart = Chart {
        children,
        start: run.started_at,
        end,
        with_all,
        rows: Vec::new(),
    };
    spans
        .iter()
        .filter(|span| span.parent.is_none())
        .for_each(|root| chart.draw(root, 0));
    format!(
        "{}\n\n{}\n\n{}",
        run::headline(run),
        table(&chart.rows),
        styled(DIM, format!("Its trace id is {}.", trace.trace_id))
    )
}

struct Chart<'a> {
    children: Vec<Vec<&'a Span>>,
    start: Timestamp,
    end: Timestamp,
    with_all: bool,
    rows: Vec<Vec<String>>,
}

impl Chart<'_> {
    fn draw(&mut self, span: &Span, depth: usize) {
        let took = span
            .ended_at
            .map(|_| duration(self.length(span)))
            .unwrap_or_default();
        let name = format!(
            "{}{} {}",
            "  ".repeat(depth),
            mark(span.status),
            label(span)
        );
        self.rows.push(vec![
            name,
            self.bar(span),
            format!("{took:>7}"),
            styled(DIM, brief_text(&detail(span))),
        ]);
        let mut shown = std::mem::take(&mut self.children[span.id]);
        let all = shown.len();
        if !self.with_all
            && all > MOST_ITEMS
            && shown
                .iter()
                .all(|child| child.step.as_str().ends_with(']') && child.step != span.step)
        {
            shown[1..]
                .sort_by_key(|item| (item.error.is_none(), std::cmp::Reverse(self.length(item))));
            shown.truncate(MOST_ITEMS);
            shown.sort_by_key(|item| item.id);
        }
        shown.iter().for_each(|child| self.draw(child, depth + 1));
        if shown.len() < all {
            self.rows.push(vec![styled(
                DIM,
                format!(
                    "{}and {} more (--all)",
                    "  ".repeat(depth + 2),
                    all - shown.len()
                ),
            )]);
        }
    }

    fn length(&self, span: &Span) -> Duration {
        span.ended_at.unwrap_or(self.end).since(span.started_at)
    }

    fn bar(&self, span: &Span) -> String {
        let whole = self.end.0.saturating_sub(self.start.0).max(1);
        let cell = |at: Timestamp| {
            (at.0.saturating_sub(self.start.0).min(whole) * BAR_WIDTH + whole / 2) / whole
        };
        let from = cell(span.started_at).min(BAR_WIDTH - 1);
        let to = cell(span.ended_at.unwrap_or(self.end)).max(from + 1);
        let (style, block) = match span.work {
            _ if span.error.is_some() => (RED, "█"),
            Work::Wait { .. } => (YELLOW, "░"),
            Work::Turn { .. } | Work::Call { .. } => (CYAN, "█"),
            Work::Workflow { .. } | Work::Step { .. } => (DIM, "━"),
        };
        let cells = |text: &str, count: u64| text.repeat(count as usize);
        format!(
            "{}{}{}",
            cells(" ", from),
            styled(style, cells(block, to - from)),
            cells(" ", BAR_WIDTH - to)
        )
    }
}

fn label(span: &Span) -> String {
    match &span.work {
        Work::Workflow { name } => styled(BOLD, brief_text(name)),
        Work::Step { .. } => styled(
            BOLD,
            span.step.as_str().rsplit('/').next().unwrap_or_default(),
        ),
        Work::Turn { model, .. } => brief_text(&format!("ask {}", model.name)),
        Work::Call { capability, .. } => brief_text(&format!("call {capability}")),
        Work::Wait {
            reason: WaitKind::Approval,
        } => "wait for approval".to_owned(),
        Work::Wait {
            reason: WaitKind::InDoubt,
        } => "in doubt".to_owned(),
    }
}

fn detail(span: &Span) -> String {
    let what = match &span.work {
        Work::Step { skill: Some(skill) } => Some(format!("{}@{}", skill.id, skill.version)),
        Work::Turn { cached: true, .. } => Some("from the cache".to_owned()),
        _ => (span.usage.input_tokens > 0).then(|| tokens(&span.usage)),
    };
    let is_odd = !matches!(span.status, Status::Succeeded | Status::Failed);
    let how = span
        .error
        .as_ref()
        .map(|error| error.kind.to_string())
        .or(is_odd.then(|| span.status.to_string()));
    what.into_iter().chain(how).collect::<Vec<_>>().join(", ")
}
