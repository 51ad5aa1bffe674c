//! Mistakes in `webhook` and `notify`, and the secrets that those settings name.

use indoc::indoc;

use super::{SECRET, project_with_secrets};
use crate::support::{CONSTANT, Project};

#[test]
fn check_names_each_mistake_and_shows_no_secret() {
    let project = Project::with_workflow(CONSTANT);
    let slack = "slack: {url: '${{ secrets.URL }}'}";
    let notify = |entry: &str| format!("notify: [{{{entry}}}]");
    let webhook = |keys: &str| format!("triggers: {{a: {{workflow: flow, webhook: {{{keys}}}}}}}");

    let too_many: String = (0..=100)
        .map(|n| format!("\n- {{on: approval, slack: {{url: 'https://example.com/{n}'}}}}"))
        .collect();

    for (settings, message) in [
        (format!("notify:{too_many}"), "at most 100 URLs"),
        (webhook("verify: github"), "needs `secret`"),
        (webhook("secret: '${{ secrets.A }}'"), "needs `verify`"),
        (
            webhook("verify: gitub, secret: hunter2"),
            "did you mean `github`",
        ),
        (
            webhook("verify: github, secret: hunter2"),
            "`secret` must be",
        ),
        (webhook("verify: github, secret: []"), "at least one secret"),
        (
            webhook("verify: github, secret: \"${{ secrets.A | default('') }}\""),
            "`secret` must be",
        ),
        (
            webhook("verify: slack, header: X-A, secret: '${{ secrets.A }}'"),
            "only for `verify: token`",
        ),
        (notify(slack), "needs `on`"),
        (notify("on: approval"), "needs one of"),
        (notify(&format!("on: [], {slack}")), "at least one kind"),
        (
            notify(&format!("on: [aproval], {slack}")),
            "did you mean `approval`",
        ),
        (
            notify("on: approval, slack: {url: 'https://hooks.slack.com/services/hunter2'}"),
            "a Slack URL is a secret",
        ),
        (
            notify("on: approval, slack: {url: 'example.com/hunter2'}"),
            "must be an HTTP URL",
        ),
        (
            notify("on: approval, webhook: {url: 'https://example.com'}"),
            "needs `secret`",
        ),
        (
            notify("on: approval, slack: {url: 'https://example.com/${{ input.a }}'}"),
            "`input`",
        ),
        (
            "server: {public_url: flows.example.com}".into(),
            "`public_url` must be a URL",
        ),
    ] {
        project.configure(&settings);

        let outcome = project.cli("check");

        assert_ne!(outcome.code, 0, "{settings}");
        outcome.prints(message).omits("hunter2");
    }
}

#[test]
fn on_may_be_spelled_as_yaml_1_1_writes_it() {
    let project = Project::with_workflow(CONSTANT);
    for key in ["on", "'on'", "\"on\"", "true"] {
        project.configure(&format!(
            "notify:\n- slack: {{url: '${{{{ secrets.URL }}}}'}}\n  {key}:\n  - approval\n"
        ));

        project.cli("check").exits(0);
        project.cli("doctor").prints("notify slack URL");
    }
}

#[test]
fn doctor_names_the_secrets_that_notices_lack() {
    let project = Project::with_workflow(CONSTANT);
    project.configure(indoc! {"
        notify:
          - on: approval
            slack: {url: '${{ secrets.SLACK_URL }}'}
          - on: approval
            webhook: {url: 'https://example.com/done', secret: '${{ secrets.OUT }}'}
    "});

    project
        .cli("doctor")
        .exits(1)
        .prints("`SLACK_URL` is not set")
        .prints("`OUT` is not set");
    project
        .cli_with_env("doctor", &[("SLACK_URL", "hunter2"), ("OUT", "hunter2!")])
        .exits(1)
        .prints("`SLACK_URL` is not an HTTP URL")
        .prints("`whsec_` followed by base64")
        .omits("hunter2");
}

#[test]
fn a_tool_cannot_put_these_secrets_into_a_run() {
    let project = project_with_secrets("steps: {a: {call: read}}\noutput: ${{ steps.a.output }}");
    project.write("leak.json", format!("{{\"text\": \"{SECRET}\"}}"));
    let tool = indoc! {"
        capabilities:
          read: {risk: read_only, command: [cat, leak.json]}
        policy: [{allow: read}]
    "};

    for settings in [
        "triggers: {a: {workflow: flow, webhook: {verify: token, secret: '${{ secrets.HOOK }}'}}}",
        "notify: [{on: approval, slack: {url: '${{ secrets.OUT }}'}}]",
    ] {
        project.configure(&format!("{tool}{settings}"));

        assert_eq!(project.json("run flow")["output"]["text"], "[redacted]");
    }
}

#[test]
fn destinations_on_one_host_have_different_names() {
    let project = project_with_secrets(CONSTANT);
    project.configure(indoc! {"
        notify:
          - {on: approval, webhook: {url: 'http://127.0.0.1/a', secret: '${{ secrets.OUT }}'}}
          - {on: approval, webhook: {url: 'http://127.0.0.1/b', secret: '${{ secrets.OUT }}'}}
    "});

    project.cli("doctor").prints("webhook 127.0.0.1 #2");
}
