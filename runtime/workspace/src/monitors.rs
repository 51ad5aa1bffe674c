//! Finding the monitors of skills in their files of cases, and checking them.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::SkillId;
use stipule_engine::monitor::{Condition, Monitor, Rule};
use stipule_evals::{WrittenMonitor, WrittenRule, monitor_entries};
use stipule_plan::{Plan, Prepared};
use stipule_source::yaml::Node;
use stipule_source::{Code, Diagnostic, Report};

use crate::cases::cases_document_path;
use crate::skills::reference::any_version;
use crate::workspace::Workspace;

const KEY: &str = "monitors";

/// The monitors of one skill by their names. A monitor that is written wrongly has its mistake.
type SkillMonitors = IndexMap<String, Result<WrittenMonitor, String>>;

/// The monitors on disk of the skills that a plan's steps run.
#[derive(Debug, Default)]
pub struct PlanMonitors(IndexMap<SkillId, SkillMonitors>);

impl PlanMonitors {
    /// Reads the monitors for a plan. A mistake is only a warning, since it must not stop a run.
    pub fn load(workspace: &Workspace, plan: &Plan) -> Self {
        let report = Report::default();
        let mut skills = IndexMap::new();
        for id in skills_run_by(plan) {
            if !skills.contains_key(id) {
                skills.insert(id.clone(), read_skill(workspace, id, &report));
            }
        }
        skills.retain(|_, monitors| !monitors.is_empty());

        for mistake in report.finish().iter().filter(|found| found.is_error()) {
            let warning = format!("a monitor can give no scores: {}", describe(mistake));
            workspace.notifier().warn(&warning);
        }
        Self(skills)
    }

    /// Returns whether none of the skills has a monitor.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the monitors as a run of `plan` stores them, checked against each of its versions.
    pub fn bind(&self, plan: &Plan) -> Vec<Arc<Monitor>> {
        let mut bound = Vec::new();
        for (id, monitors) in &self.0 {
            let versions = versions_of(plan, id);
            for (name, written) in monitors {
                bound.push(Arc::new(bind_monitor(id, name, written, &versions)));
            }
        }
        bound
    }
}

impl Workspace {
    /// Returns the names of a skill's monitors on disk, including those that have mistakes.
    pub fn monitor_names(&self, id: &SkillId) -> Vec<String> {
        let monitors = read_skill(self, id, &Report::default());
        monitors.into_keys().collect()
    }
}

/// Checks the monitors of the skills that `plans` run or, without plans, of every skill.
pub(crate) fn check_monitors(workspace: &Workspace, plans: Option<&[Arc<Plan>]>, report: &Report) {
    let catalog = workspace.catalog();
    for id in catalog.ids() {
        let is_used = |plan: &Arc<Plan>| skills_run_by(plan).any(|used| used == id);
        if plans.is_some_and(|plans| !plans.iter().any(is_used)) {
            continue;
        }

        for written in read_skill(workspace, id, report).into_values().flatten() {
            // The skill's own mistakes are reported with the skill.
            if let WrittenRule::Assert(expression) = &written.rule
                && let Some(folder) = catalog.highest(&any_version(id))
                && let Some(skill) = catalog.load(folder, &Report::default())
            {
                skill.check_monitor_condition(expression, report);
            }
            if let WrittenRule::Judge(judge, span) = &written.rule
                && let Err(error) = workspace.clone().with_model(Some(&judge.model))
            {
                report.add(error.to_diagnostic(Code::UnknownModel, span));
            }
        }
    }
}

fn skills_run_by(plan: &Plan) -> impl Iterator<Item = &SkillId> {
    let references = plan.uses.skills.keys();
    references
        .filter(|reference| plan.uses.run_by_steps.contains(*reference))
        .map(|reference| &reference.id)
}

fn versions_of(plan: &Plan, id: &SkillId) -> Vec<Arc<Prepared>> {
    let mut versions = Vec::new();
    for (reference, resolved) in &plan.uses.skills {
        if reference.id == *id {
            for version in resolved.versions() {
                versions.push(Arc::clone(&version.prepared));
            }
        }
    }
    versions
}

/// Reads each monitor by itself, so that a mistake in one does not silence the others.
fn read_skill(workspace: &Workspace, id: &SkillId, report: &Report) -> SkillMonitors {
    let mut monitors = SkillMonitors::new();
    let Some(section) = read_monitors_section(workspace, id, report) else {
        return monitors;
    };

    for (name, entry) in monitor_entries(&section, report) {
        let own_report = Report::default();
        let written = WrittenMonitor::read(&entry.value, &own_report);
        let diagnostics = own_report.finish();

        let mistake = first_error(&diagnostics).unwrap_or_default();
        monitors.insert(name, written.ok_or(mistake));
        for diagnostic in diagnostics {
            report.add(diagnostic);
        }
    }
    monitors
}

/// Returns the value of `monitors` in the file of cases of a skill's highest version on disk.
fn read_monitors_section(workspace: &Workspace, id: &SkillId, report: &Report) -> Option<Node> {
    let descriptor = &workspace.catalog().highest(&any_version(id))?.descriptor;
    let files = workspace.dir().files().including(&descriptor.folder);
    let path = cases_document_path(descriptor, &files);

    // A file without monitors is not parsed, so neither its size nor its mistakes matter here.
    if !mentions_monitors(&files.read_lossy(&path).ok()?) {
        return None;
    }
    let document = report.keep(files.document(&path, None))?;

    for (key, entry) in document.map().ok()? {
        if key != KEY && key.to_lowercase().starts_with("monitor") {
            let message = format!("unknown key `{key}` in a file of cases");
            let error = Diagnostic::error(Code::UnknownKey, message, &entry.key);
            report.add(error.suggest(key, [KEY]));
        }
    }
    document.get(KEY).cloned()
}

/// Returns whether a text may have the key `monitors`, or a near miss of it.
fn mentions_monitors(text: &str) -> bool {
    text.match_indices("onitor").any(|(start, _)| {
        let rest = text[start..].trim_start_matches(char::is_alphabetic);
        rest.trim_start_matches(['"', '\'', ' ', '\t'])
            .starts_with(':')
    })
}

fn bind_monitor(
    id: &SkillId,
    name: &str,
    written: &Result<WrittenMonitor, String>,
    versions: &[Arc<Prepared>],
) -> Monitor {
    let mut misfits = Vec::new();
    let rule = match written.as_ref().map(|written| &written.rule) {
        Ok(WrittenRule::Assert(expression)) => {
            for version in versions {
                let report = Report::default();
                version.check_monitor_condition(expression, &report);
                if let Some(mistake) = first_error(&report.finish()) {
                    misfits.push((version.skill.version.clone(), mistake));
                }
            }
            Rule::Assert(Condition::new(expression.clone()))
        }
        Ok(WrittenRule::Judge(judge, _)) => Rule::Judge(judge.clone()),
        Err(mistake) => Rule::Broken(mistake.clone()),
    };

    Monitor {
        skill: id.clone(),
        name: name.to_owned(),
        sample: written.as_ref().map_or(1.0, |written| written.sample),
        rule,
        misfits,
    }
}

fn first_error(diagnostics: &[Diagnostic]) -> Option<String> {
    let error = diagnostics.iter().find(|found| found.is_error())?;
    Some(describe(error))
}

/// Returns a mistake with its place, in one line.
fn describe(mistake: &Diagnostic) -> String {
    let span = &mistake.span;
    let path = span.source().path();
    format!("{path}:{}: {}", span.line(), mistake.summary())
}
