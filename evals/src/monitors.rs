//! Reads the `monitors` of a skill's file of cases.

use indexmap::IndexMap;
use stipule_contracts::skill::dotted_name;
use stipule_engine::monitor::Judge;
use stipule_engine::rollout::RolloutConfig;
use stipule_plan::expression::Expression;
use stipule_source::yaml::{Entry, Fields, Node, Read};
use stipule_source::{Code, Diagnostic, Report, Span};

/// Every run stores its monitors, so each is kept small.
const MAX_RULE_BYTES: usize = 16 << 10;
const MAX_MONITORS: usize = 32;

/// A monitor as it is written, before it is checked against a version of its skill.
#[derive(Debug)]
pub struct WrittenMonitor {
    /// The share of the decisions that it scores.
    pub sample: f64,
    /// How it scores a decision.
    pub rule: WrittenRule,
}

/// How a monitor scores a decision.
#[derive(Debug)]
pub enum WrittenRule {
    /// By a condition.
    Assert(Expression),
    /// By a judge. The span is where its model is named, or else its rubric.
    Judge(Judge, Span),
}

/// Returns the entries of `monitors` by their names in lower case, which metrics have. An entry
/// whose name cannot be a metric is reported and left out.
pub fn monitor_entries<'a>(node: &'a Node, report: &Report) -> IndexMap<String, &'a Entry> {
    let mut entries = IndexMap::new();
    if node.is_null() {
        return entries;
    }
    let Ok(written) = node.map() else {
        report.add(node.expected("monitors by their names, as in `right: {assert: EXPR}`"));
        return entries;
    };

    for (name, entry) in written {
        let Some(metric) = report.keep(metric_name(name, &entry.key)) else {
            continue;
        };
        if entries.len() == MAX_MONITORS {
            let message = format!("a skill can have at most {MAX_MONITORS} monitors");
            report.add(Diagnostic::error(Code::Limit, message, &entry.key));
            break;
        }
        if let Some(other) = entries.insert(metric, entry) {
            let message = format!("two monitors are named `{name}`, since case is ignored");
            let error = Diagnostic::error(Code::Duplicate, message, &entry.key);
            report.add(error.related(&other.key, "the other monitor"));
        }
    }
    entries
}

fn metric_name(name: &str, span: &Span) -> Read<String> {
    let invalid = |message| Diagnostic::error(Code::InvalidValue, message, span);
    let metric = dotted_name(name).map_err(invalid)?.to_ascii_lowercase();

    // Any monitor can be a rollout's metric.
    let config = RolloutConfig {
        metrics: vec![metric.clone()],
        ..RolloutConfig::default()
    };
    if config.validate().is_err() {
        let message = format!("`{name}` is the name of a built-in guard of rollouts");
        return Err(invalid(message).help("give the monitor another name"));
    }
    Ok(metric)
}

impl WrittenMonitor {
    /// Reads one entry of `monitors`. Returns `None` if there are errors.
    pub fn read(node: &Node, report: &Report) -> Option<Self> {
        report.if_clean(|| Fields::read(node, "a monitor", report, read_fields))
    }
}

fn read_fields(fields: &mut Fields<'_>) -> Option<WrittenMonitor> {
    let report = fields.report();
    let sample = fields.optional("sample", read_sample).unwrap_or(1.0);
    let model = fields.entry("model");

    let (key, node) = fields.one_of(&["assert", "judge"])?;
    let text = report.keep(read_rule_text(node))?;

    let rule = if key == "judge" {
        let mut judge = Judge {
            rubric: text.to_owned(),
            model: "default".to_owned(),
        };
        let mut span = &node.span;
        if let Some(model) = model {
            judge.model = report.keep(model.value.string())?;
            span = &model.value.span;
        }
        WrittenRule::Judge(judge, span.clone())
    } else {
        if let Some(model) = model {
            let message = "only a monitor with `judge` has a `model`";
            report.add(Diagnostic::error(Code::InvalidValue, message, &model.key));
        }
        WrittenRule::Assert(report.keep(node.excerpt().and_then(Expression::bare))?)
    };
    Some(WrittenMonitor { sample, rule })
}

fn read_rule_text(node: &Node) -> Read<&str> {
    if node.list().is_ok() {
        let help = "join conditions with `and`, or write a monitor for each";
        return Err(node.expected("one rule").help(help));
    }
    let text = node.text()?;
    if text.trim().is_empty() {
        return Err(node.invalid("a monitor's rule cannot be empty"));
    }
    if text.len() > MAX_RULE_BYTES {
        let message = format!("a monitor's rule can have at most {MAX_RULE_BYTES} bytes");
        return Err(Diagnostic::error(Code::Limit, message, &node.span));
    }
    Ok(text)
}

fn read_sample(node: &Node) -> Read<f64> {
    match node.amount() {
        Ok(share) if share > 0.0 && share <= 1.0 => Ok(share),
        _ => Err(node
            .expected("a share above 0 and at most 1")
            .help("write `sample: 0.1` to score one decision in ten")),
    }
}
