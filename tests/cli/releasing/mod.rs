//! From an edited skill to production, and back.

mod evals;
mod rollouts;
mod shadows;

use serde_json::{Value, json};

use crate::support::{Project, completion, says};

const FLOW: &str = "rollout_key: ${{ input.text }}
steps:
  a: {skill: echo@^1, with: {text: '${{ input.text }}'}, repairs: 0, on_error: continue}";
const TOOLS: &str = r#"capabilities:
  look: {risk: read_only, command: [sh, -c, 'echo "look $(cat)" >> sent; echo "{\"seen\": 1}"']}
  pay: {risk: write, command: [sh, -c, 'echo "pay $(cat)" >> sent; echo "{\"paid\": 1}"']}
policy: [{allow: '*'}]"#;
const USES_TOOLS: &str = "risk: write\nrequired_capabilities: [look, pay]";

impl Project {
    /// Has 1.0.0 of `echo`, whose instructions are OLD, and 1.0.1, whose are NEW.
    fn with_two_versions(workflow: &str, skill: &str) -> Self {
        let project = Self::with(workflow);
        project.configure(TOOLS);
        project.write(
            "skills/echo/evals/cases.yaml",
            "cases: [{input: {text: hi}, expect: {text: hi}}]",
        );
        project.publish("1.0.0", "OLD", skill);
        project.publish("1.0.1", "NEW", skill);
        project
    }

    fn publish(&self, version: &str, instructions: &str, skill: &str) {
        self.skill(skill);
        self.write(
            "skills/echo/skill.yaml",
            self.read("skills/echo/skill.yaml")
                .replace("1.0.0", version),
        );
        self.write("skills/echo/instructions.md", instructions);
        self.cli("skills publish echo").exits(0);
    }

    fn traffic(&self, keys: std::ops::Range<u32>) -> Vec<Value> {
        self.pipe(&lines(keys), "run flow --batch -").lines()
    }

    fn decisions(&self, condition: &str) -> Vec<Value> {
        self.json(&format!("decisions --where {condition}"))
            .as_array()
            .unwrap()
            .clone()
    }

    fn status(&self) -> Value {
        self.json("rollout status echo")
    }

    fn sent(&self) -> String {
        std::fs::read_to_string(self.root().join("sent")).unwrap_or_default()
    }
}

fn lines(keys: std::ops::Range<u32>) -> String {
    keys.map(|key| format!("{}\n", json!({"text": format!("key {key}")})))
        .collect()
}

fn is_new(request: &Value) -> bool {
    request["messages"][0]["content"]
        .as_str()
        .unwrap()
        .contains("NEW")
}

/// Makes each call in turn, and then gives all that it was told as its text.
fn calling(request: &Value, calls: &[(&str, &str)]) -> wiremock::ResponseTemplate {
    let told = request["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["role"] == "tool");
    let told: Vec<_> = told.map(|it| it["content"].as_str().unwrap()).collect();
    let Some((name, arguments)) = calls.get(told.len()) else {
        return says(&json!({"text": told.join(" ")}).to_string());
    };
    let call =
        json!({"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}});
    completion(json!({"tool_calls": [call]}), "tool_calls")
}
