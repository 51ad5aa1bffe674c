//! Reads `triggers`, which says what starts runs and sends events without being asked.

mod folder;
mod globs;
mod schedule;

use std::sync::Arc;

use stipule_plan::expression::Expression;
use stipule_plan::{TriggerMapping, validate_event_name};
use stipule_source::yaml::{Entry, Fields, Read};
use stipule_source::{Code, Diagnostic, Span};
use stipule_triggers::Schedule;
use stipule_webhooks::may_hold_credential;

pub use self::folder::FolderConfig;
use super::variables::Variables;
use super::webhook::{self, WebhookConfig};

const MAX_NAME_BYTES: usize = 64;

/// One entry of `triggers`.
#[derive(Clone, Debug)]
pub struct TriggerConfig {
    /// Its key under `triggers`.
    pub name: String,
    /// What makes it fire.
    pub source: TriggerSource,
    /// What a firing does.
    pub target: TriggerTarget,
    /// Its `when`, `with` and `key`.
    pub mapping: TriggerMapping,
    /// Where its name is written.
    pub span: Span,
}

/// What makes a trigger fire.
#[derive(Clone, Debug)]
pub enum TriggerSource {
    /// A time has come.
    Schedule(Schedule),
    /// A request has been delivered.
    Webhook(WebhookConfig),
    /// A file has appeared.
    Folder(FolderConfig),
}

/// What a trigger does when it fires.
#[derive(Clone, Debug)]
pub enum TriggerTarget {
    /// It starts a run.
    Workflow {
        /// The workflow, as `stipule run` takes it.
        name: String,
        /// Where that name is written.
        span: Span,
    },
    /// It sends an event.
    Event {
        /// The event's name.
        name: String,
    },
}

impl TriggerConfig {
    /// Returns the name that its runs and events are recorded under, and that policy sees.
    pub fn principal(&self) -> String {
        format!("trigger:{}", self.name)
    }

    /// Returns its cron line and zone, its URL's path, or its folder and pattern.
    pub fn describe_source(&self) -> String {
        match &self.source {
            TriggerSource::Schedule(Schedule { line, zone }) => {
                format!("{} ({})", line.text(), zone.name())
            }
            TriggerSource::Webhook(_) => format!("POST /hooks/{}", self.name),
            TriggerSource::Folder(folder) => {
                format!("{}/{}", folder.path.trim_end_matches('/'), folder.glob())
            }
        }
    }

    /// Returns how its requests are verified, if it is a webhook.
    pub fn webhook(&self) -> Option<&WebhookConfig> {
        match &self.source {
            TriggerSource::Webhook(webhook) => Some(webhook),
            TriggerSource::Schedule(_) | TriggerSource::Folder(_) => None,
        }
    }
}

impl TriggerSource {
    /// Returns the key that it is written under.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Schedule(_) => "schedule",
            Self::Webhook(_) => "webhook",
            Self::Folder(_) => "folder",
        }
    }
}

/// Reads the triggers among the file's top-level `fields`. A trigger with errors is left out.
pub(super) fn read(fields: &mut Fields<'_>, variables: &Variables) -> Vec<TriggerConfig> {
    let report = fields.report();
    let triggers = fields.named("triggers", |name, entry| {
        report.if_clean(|| {
            report.keep(check_name(name, &entry.key));
            Fields::read(&entry.value, "a trigger", report, |fields| {
                read_trigger(name, entry, fields, variables)
            })
        })
    });
    triggers.into_values().collect()
}

/// A name is a part of a URL, of a principal and of a command line.
fn check_name(name: &str, span: &Span) -> Read<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_BYTES && name.bytes().all(is_allowed) {
        return Ok(());
    }

    let error = Diagnostic::error(Code::InvalidValue, "this is not a trigger's name", span);
    Err(error.help(format!(
        "use at most {MAX_NAME_BYTES} ASCII letters, digits, `-`, `_` and `.`, and start with a \
         letter or a digit"
    )))
}

fn read_trigger(
    name: &str,
    entry: &Entry,
    fields: &mut Fields<'_>,
    variables: &Variables,
) -> Option<TriggerConfig> {
    let report = fields.report();
    let source = read_source(fields, variables);
    let target = read_target(fields, variables);
    let mapping = TriggerMapping::read(fields, Arc::new(variables.0.clone()));

    let mut expressions: Vec<&Expression> = mapping.when.iter().collect();
    for formula in mapping.with.iter().chain(&mapping.key) {
        expressions.extend(formula.expressions());
    }
    for expression in expressions {
        report.keep(variables.require(expression));
        if let Some(TriggerSource::Webhook(_)) = &source {
            for (header, span) in expression.keys_read("trigger", "headers") {
                report.keep(check_header(&header, &span));
            }
        }
    }

    Some(TriggerConfig {
        name: name.to_owned(),
        source: source?,
        target: target?,
        mapping,
        span: entry.key.clone(),
    })
}

/// Refuses a header that no delivery has, since a `when` that reads it would filter them all.
fn check_header(name: &str, span: &Span) -> Read<()> {
    let lower_case = name.to_ascii_lowercase();
    if may_hold_credential(&lower_case) {
        let message = format!("the header `{name}` may hold a credential, so no trigger sees it");
        let help = "to admit only senders that have a key, use `verify: token` with `header`";
        return Err(Diagnostic::error(Code::InvalidValue, message, span).help(help));
    }
    if name != lower_case {
        let message = "the names in `trigger.headers` are in lower case";
        let help = format!("write `trigger.headers['{lower_case}']`");
        return Err(Diagnostic::error(Code::InvalidValue, message, span).help(help));
    }
    Ok(())
}

fn read_source(fields: &mut Fields<'_>, variables: &Variables) -> Option<TriggerSource> {
    let report = fields.report();
    let (kind, node) = fields.one_of(&["schedule", "webhook", "folder"])?;
    if kind == "webhook" {
        return webhook::read(node, report).map(TriggerSource::Webhook);
    }

    let node = report.keep(variables.fill(node))?;
    if kind == "schedule" {
        schedule::read(&node, report).map(TriggerSource::Schedule)
    } else {
        folder::read(&node, report).map(TriggerSource::Folder)
    }
}

fn read_target(fields: &mut Fields<'_>, variables: &Variables) -> Option<TriggerTarget> {
    let report = fields.report();
    let (kind, node) = fields.one_of(&["workflow", "event"])?;
    let node = report.keep(variables.fill(node))?;
    let name = report.keep(node.string())?;

    if kind == "event" {
        report.keep(validate_event_name(&name).map_err(|cause| node.invalid(cause)));
        let key = fields.require("key")?;
        if key.is_null() {
            report.add(key.expected("the key of the event"));
        }
        return Some(TriggerTarget::Event { name });
    }

    if name.trim().is_empty() {
        report.add(node.invalid("the name of the workflow is empty"));
    }
    if let Some(key) = fields.node().entry("key") {
        let message = "`key` is only for a trigger that sends an `event`";
        let help = "to run one at a time for each key, give the workflow `concurrency`";
        report.add(Diagnostic::error(Code::InvalidValue, message, &key.key).help(help));
    }
    let span = node.span;
    Some(TriggerTarget::Workflow { name, span })
}
