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

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Outcome, Project, ScriptedServer, string};

/// The policy rule that allows every payment.
const ALLOW_PAY: &str = "{allow: pay}";

/// A workflow that makes one payment.
const PAY: &str = indoc! {"
    steps:
      pay: {call: pay}
"};

/// A workflow that makes one payment after an approval.
const APPROVE_THEN_PAY: &str = indoc! {"
    steps:
      ok:
        approval: Pay?
      pay:
        call: pay
        needs: [ok]
"};

/// A workflow that leaves the payments to the model. It needs [`PAYING_SKILL`].
const AGENT: &str = indoc! {"
    steps:
      agent:
        skill: echo
        with: {text: go}
"};

/// The keys that give the skill `echo` the tool `pay`.
const PAYING_SKILL: &str = indoc! {"
    risk: write
    required_capabilities: [pay]
"};

/// A project whose capability `pay` posts its arguments to a scripted bank.
struct Shop {
    project: Project,
    bank: ScriptedServer,
    /// An additional key of the capability, such as `idempotent: true`.
    pay_option: &'static str,
    /// The rules of the policy, each in flow style.
    rules: Vec<String>,
    /// The entries of `server.tokens`, each in flow style.
    tokens: Vec<String>,
}

impl Shop {
    /// Creates a shop with this workflow as `flow`, and these policy rules.
    fn new(workflow: &str, rules: &[&str]) -> Self {
        let mut shop = Self {
            project: Project::with_workflow(workflow),
            bank: ScriptedServer::start(|_| paid()),
            pay_option: "",
            rules: Vec::new(),
            tokens: Vec::new(),
        };
        shop.set_policy(rules);
        shop
    }

    /// Adds a key to the capability `pay`.
    fn with_pay_option(mut self, option: &'static str) -> Self {
        self.pay_option = option;
        self.write_settings();
        self
    }

    /// Gives a principal a token with this permission. The token is the principal's name.
    fn with_token(mut self, principal: &'static str, permission: &str) -> Self {
        self.project
            .environment
            .push((principal, principal.to_owned()));
        self.tokens.push(format!(
            "{{principal: {principal}, token_env: {principal}, may: [{permission}]}}"
        ));
        self.write_settings();
        self
    }

    /// Replaces the rules of the policy.
    fn set_policy(&mut self, rules: &[&str]) {
        self.rules = rules.iter().map(|&rule| rule.to_owned()).collect();
        self.write_settings();
    }

    fn write_settings(&self) {
        let url = self.bank.url();
        let option = self.pay_option;
        let rules = self.rules.join(", ");
        let mut settings = formatdoc! {"
            capabilities:
              pay:
                risk: write
                http:
                  url: {url}/pay
                {option}
            policy: [{rules}]
        "};
        if !self.tokens.is_empty() {
            settings += &format!("server:\n  tokens: [{}]\n", self.tokens.join(", "));
        }
        self.project.configure(&settings);
    }

    /// Replaces `old` with `new` in the settings when a payment arrives, and then gives `reply`.
    fn edit_settings_on_payment(&self, old: &str, new: &str, reply: ResponseTemplate) {
        let path = self.project.root().join("stipule.yaml");
        let edited = self.project.read("stipule.yaml").replace(old, new);
        self.bank.answer(move |_| {
            std::fs::write(&path, &edited).unwrap();
            reply.clone()
        });
    }

    /// Returns the number of requests that have reached the bank.
    fn payments(&self) -> usize {
        self.bank.requests().len()
    }

    fn cli(&self, arguments: &str) -> Outcome {
        self.project.cli(arguments)
    }

    /// Runs a command that drives a run, asserts that the run succeeds, and returns the run.
    #[track_caller]
    fn succeeds(&self, arguments: &str) -> Value {
        self.project.json(arguments)
    }

    /// Like [`Self::succeeds`], for a run that fails.
    #[track_caller]
    fn fails(&self, arguments: &str) -> Value {
        self.cli(&format!("{arguments} --json")).exits(1).json()
    }

    /// Like [`Self::succeeds`], for a run that waits for a person.
    #[track_caller]
    fn waits(&self, arguments: &str) -> Value {
        self.cli(&format!("{arguments} --json")).exits(3).json()
    }
}

/// Returns the bank's reply to a payment that went through.
fn paid() -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({"paid": true}))
}

/// Returns the id of a run.
fn run_id(run: &Value) -> &str {
    string(&run["id"])
}
