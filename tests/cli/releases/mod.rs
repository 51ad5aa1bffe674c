//! How an edited skill gets to production and back: evals, shadows, replays and rollouts.

mod evals;
mod feedback;
mod guards;
mod rollouts;
mod shadows;

use std::ops::Range;

use indoc::indoc;
use serde_json::Value;
use wiremock::ResponseTemplate;

use crate::support::{
    Project, array, batch_input, calls, echo, outputs_text, string, system_prompt,
};

/// A workflow that is keyed by its text, and succeeds even if the skill fails.
const FLOW: &str = indoc! {"
    rollout_key: ${{ input.text }}
    steps:
      a:
        skill: echo@^1
        with:
          text: ${{ input.text }}
        repairs: 0
        on_error: continue
"};

/// The settings of a read and a write, which both append their arguments to the file `sent`.
const TOOLS: &str = indoc! {r#"
    capabilities:
      look:
        risk: read_only
        command: [sh, -c, 'echo "look $(cat)" >> sent; echo "{\"seen\": 1}"']
      pay:
        risk: write
        command: [sh, -c, 'echo "pay $(cat)" >> sent; echo "{\"paid\": 1}"']
    policy:
      - allow: '*'
"#};

/// The keys that give the skill `echo` both [`TOOLS`].
const USES_TOOLS: &str = indoc! {"
    risk: write
    required_capabilities: [look, pay]
"};

/// The path of the eval cases of `echo`.
const CASES_PATH: &str = "skills/echo/evals/cases.yaml";

impl Project {
    /// Creates a project with two published versions of `echo`, which have these additional keys.
    ///
    /// The instructions of the stable 1.0.0 are "OLD", and those of 1.0.1 are "NEW".
    fn with_two_versions(workflow: &str, skill_keys: &str) -> Self {
        let project = Self::with_workflow(workflow);
        let cases = indoc! {"
            cases:
              - input: {text: hi}
                expect: {text: hi}
        "};
        project.configure(TOOLS);
        project.write(CASES_PATH, cases);
        project.publish("1.0.0", "OLD", skill_keys);
        project.publish("1.0.1", "NEW", skill_keys);
        project
    }

    /// Creates a project with [`FLOW`], and starts a rollout of 1.0.1 with these options.
    fn with_rollout(options: &str) -> Self {
        let project = Self::with_two_versions(FLOW, "");
        project
            .cli(&format!("rollout start echo@1.0.1 {options}"))
            .exits(0);
        project
    }

    fn publish(&self, version: &str, instructions: &str, skill_keys: &str) {
        self.write_skill(skill_keys);
        self.edit("skills/echo/skill.yaml", "1.0.0", version);
        self.write("skills/echo/instructions.md", instructions);
        self.cli("skills publish echo").exits(0);
    }

    /// Runs the workflow once for each of these keys, and returns the runs.
    fn send_traffic(&self, keys: Range<u32>) -> Vec<Value> {
        self.pipe(&inputs_for(keys), "run flow --batch -")
            .json_lines()
    }

    /// Returns the decisions of all runs that meet a condition, newest first.
    fn decisions_where(&self, condition: &str) -> Vec<Value> {
        self.list(&format!("decisions --where {condition}"))
    }

    fn all_decisions(&self) -> Vec<Value> {
        self.decisions_where("true")
    }

    fn rollout_status(&self) -> Value {
        self.json("rollout status echo")
    }

    /// Returns a line for each call that has reached one of the [`TOOLS`].
    fn tool_log(&self) -> String {
        self.read_or_empty("sent")
    }
}

/// Returns the input of a batch that has one line for each of these keys.
fn inputs_for(keys: Range<u32>) -> String {
    batch_input(keys.map(|key| format!("key {key}")))
}

/// Returns whether a request comes from version 1.0.1.
fn is_from_candidate(request: &Value) -> bool {
    system_prompt(request).contains("NEW")
}

/// Returns a script that echoes for the stable version, and gives the candidate this reply.
fn candidate_gets(reply: ResponseTemplate) -> impl Fn(&Value) -> ResponseTemplate {
    move |request| {
        if is_from_candidate(request) {
            reply.clone()
        } else {
            echo(request)
        }
    }
}

/// Makes the next of these calls, each a tool's name and its arguments. After the last call, the
/// model outputs all the results as its text.
fn next_tool_call(request: &Value, tool_calls: &[(&str, &str)]) -> ResponseTemplate {
    let results: Vec<_> = array(&request["messages"])
        .iter()
        .filter(|message| message["role"] == "tool")
        .map(|message| string(&message["content"]))
        .collect();

    match tool_calls.get(results.len()) {
        Some((name, arguments)) => calls(name, arguments),
        None => outputs_text(&results.join(" ")),
    }
}
