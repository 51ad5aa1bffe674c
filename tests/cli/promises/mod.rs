//! The promises of the README hold under default settings.

mod adapters;
mod answers;
mod approvals;
mod flows;
mod forks;
mod limits;
mod policy;
mod rollouts;
mod upgrade;
mod values;
mod writes;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Project, Server, in_turn};

/// A project whose capability `pay` posts its arguments to a server of its own.
struct Shop {
    project: Project,
    bank: Server,
}

impl Shop {
    /// `options` are further keys of the capability.
    fn new(workflow: &str, options: &str, policy: &str) -> Self {
        let shop = Self {
            project: Project::with(workflow),
            bank: Server::start(|_| paid()),
        };
        shop.configure(options, policy, "");
        shop
    }

    fn configure(&self, options: &str, policy: &str, more: &str) {
        let pay = format!(
            "{{risk: write, http: {{url: '{}/pay'}}, {options}}}",
            self.bank.url()
        );
        self.project.configure(&format!(
            "capabilities:\n  pay: {pay}\npolicy: [{policy}]\n{more}"
        ));
    }

    fn payments(&self) -> usize {
        self.bank.requests().len()
    }

    /// Runs a command that carries a run on, and returns the run.
    #[track_caller]
    fn run(&self, arguments: &str, code: i32) -> Value {
        self.project
            .cli(&format!("{arguments} --json"))
            .exits(code)
            .json()
    }

    /// Gives each principal a token with those rights. A token is its principal's name.
    fn tokens(&mut self, all: &[(&'static str, &str)]) -> String {
        let mut lines = Vec::new();
        for (name, may) in all {
            self.project.environment.push((name, (*name).to_owned()));
            lines.push(format!(
                "{{principal: {name}, token_env: {name}, may: [{may}]}}"
            ));
        }
        format!("server: {{tokens: [{}]}}", lines.join(", "))
    }
}

fn paid() -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({"paid": true}))
}

fn id(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}
