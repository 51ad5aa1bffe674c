//! Scoring a skill's answer by its monitors, or leaving it to a judge.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_plan::SkillCall;

use super::Machine;
use super::cursor::StepCursor;
use crate::Path;
use crate::event::CallPurpose;
use crate::monitor::{JudgeTask, Monitor, Rule};
use crate::state::Activity;
use crate::store::{Feedback, FollowUp, FollowUpKind};

impl Machine {
    /// Gives a valid answer to each monitor that picks it. Call this before the attempt's end is
    /// recorded. It records no fact, so a monitor cannot change the run.
    pub(super) fn monitor_answer(&mut self, cursor: &StepCursor, call: &SkillCall, output: &Value) {
        let skill = &call.resolved.prepared.skill;
        let header = &self.state.header;
        let original = header.shadow_of.as_ref().unwrap_or(&header.id);

        let mut picked = Vec::new();
        for monitor in &header.monitors {
            if monitor.skill == *skill.id() && monitor.picks(original, &cursor.path) {
                picked.push(Arc::clone(monitor));
            }
        }

        for monitor in picked {
            match monitor.misfit(&skill.version) {
                Some(mistake) => self.add_score(&cursor.path, &monitor, Err(mistake.to_owned())),
                None => self.apply_rule(&cursor.path, &monitor, output),
            }
        }
    }

    fn apply_rule(&mut self, path: &Path, monitor: &Monitor, output: &Value) {
        let Some(activity) = self.state.activity(path) else {
            return;
        };
        match &monitor.rule {
            Rule::Assert(condition) => {
                let score = condition.score(&condition_scope(activity, output));
                self.add_score(path, monitor, score);
            }
            Rule::Broken(mistake) => self.add_score(path, monitor, Err(mistake.clone())),
            Rule::Judge(judge) => {
                let task = JudgeTask {
                    monitor: monitor.name.clone(),
                    judge: judge.clone(),
                    input: activity.start.input.clone(),
                    output: output.clone(),
                    files: activity.shown_files(&self.state.files),
                };
                self.transition.follow_ups.push(FollowUp {
                    run: self.state.header.id.clone(),
                    step: path.clone(),
                    kind: FollowUpKind::Judge,
                    payload: json!(task).to_string(),
                });
            }
        }
    }

    fn add_score(&mut self, path: &Path, monitor: &Monitor, score: Result<f64, String>) {
        let run = self.state.header.id.clone();
        let feedback = Feedback::of_monitor(run, path.clone(), &monitor.name, score, self.now);
        self.transition.feedback.push(feedback);
    }
}

/// Returns what a monitor's `assert` can read, which is the same as in an eval case.
fn condition_scope(activity: &Activity, output: &Value) -> Value {
    let mut calls = Vec::new();
    for call in activity.attempt_calls() {
        if call.purpose != CallPurpose::Guidance {
            calls.push(json!({"capability": call.capability, "args": call.args}));
        }
    }
    json!({"input": activity.start.input, "output": output, "calls": calls})
}
