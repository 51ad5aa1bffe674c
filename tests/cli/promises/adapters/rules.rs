//! A rule or a setting that can never match keeps new runs from starting, but stops no waiting run.

use indoc::{formatdoc, indoc};

use crate::support::Project;

/// Creates a project with the workflows `flow` and `nightly`, and the skills `echo` and `plain`.
///
/// The file of `nightly` is `other.yaml`.
fn project_with_refunds() -> Project {
    let project = Project::with_workflow(indoc! {"
        input_schema:
          type: object
          properties:
            tenant: {type: string}
        steps:
          pay:
            call: billing.refund
            with: {amount: 5}
    "});
    let nightly = indoc! {"
        id: nightly
        steps:
          ask: {approval: Go on}
    "};
    let plain_skill = indoc! {"
        ---
        name: plain
        description: Plain.
        ---
        Body.
    "};
    project.write_workflow("other", nightly);
    project.write("skills/plain/SKILL.md", plain_skill);
    project
}

/// Allows refunds, and adds these policy rules and these entries of `skills`.
fn configure(project: &Project, rules: &[&str], skill_settings: &[&str]) {
    let rules = rules.join(", ");
    let skill_settings = skill_settings.join(", ");
    project.configure(&formatdoc! {"
        capabilities:
          billing.refund:
            risk: write
            input_schema:
              type: object
              properties:
                amount: {{type: number}}
            command: [cat]
        policy: [{{allow: billing.refund}}, {rules}]
        skills: {{{skill_settings}}}
    "});
}

#[track_caller]
fn assert_every_command_is_refused(project: &Project, advice: &str) {
    for command in ["check", "plan flow", "run flow", "run other"] {
        project.cli(command).exits(2).prints(advice);
    }
}

#[test]
fn each_mistyped_name_in_a_rule_is_an_error_with_a_suggestion() {
    let project = project_with_refunds();
    let refuse = |rule: &str, advice: &str| {
        configure(&project, &[rule], &[]);
        assert_every_command_is_refused(&project, advice);
    };

    refuse("{deny: billing.refnud}", "did you mean `billing.refund`?");
    refuse("{deny: biling.*}", "did you mean `billing.*`?");
    refuse("{allow: '*.refnud'}", "did you mean `*.refund`?");
    refuse("{deny: Skill}", "policy does not apply");

    refuse("{deny: '*', workflows: [flwo]}", "did you mean `flow`?");
    refuse("{deny: '*', workflows: [other]}", "as `nightly`");

    refuse("{deny: '*', skills: [ehco]}", "did you mean `echo`?");
    refuse("{deny: '*', skills: [echo@1]}", "write `echo`");
    refuse(
        "{deny: '*', skills: [stipule.prompt]}",
        "applies only to `skill` steps",
    );

    refuse(
        "{deny: '*', when: args.amuont == 5}",
        "did you mean `amount`?",
    );
    refuse(
        r#"{deny: '*', when: "'amuont' in args"}"#,
        "did you mean `amount`?",
    );
    refuse(
        "{deny: '*', when: input.tennant == 'a'}",
        "did you mean `tenant`?",
    );
}

#[test]
fn each_mistyped_name_in_the_settings_of_skills_is_an_error_with_a_suggestion() {
    let project = project_with_refunds();

    configure(&project, &[], &["plian: {repairs: 1}"]);
    assert_every_command_is_refused(&project, "did you mean `plain`?");

    configure(&project, &[], &["stipule.promt: {repairs: 1}"]);
    assert_every_command_is_refused(&project, "did you mean `stipule.prompt`?");
}

#[test]
fn names_that_can_match_pass() {
    let project = project_with_refunds();
    // `echo` exists only as a published version, and `region` only in the input of a parent.
    let parent = indoc! {"
        input_schema:
          type: object
          properties:
            region: {type: string}
        steps:
          child: {workflow: flow}
    "};
    project.cli("skills publish echo").exits(0);
    project.remove("skills/echo");
    project.write_workflow("parent", parent);

    let rules = [
        "{deny: billing.*, skills: [echo, plain]}",
        "{deny: '*', workflows: [night*]}",
        "{deny: '*', skills: []}",
        "{deny: '*', workflows: [flow], when: input.region == 'x' or input.tenant == 'x'}",
    ];
    let skill_settings = [
        "echo: {repairs: 1}",
        "plain: {repairs: 1}",
        "stipule.*: {repairs: 1}",
        "'*': {repairs: 1}",
    ];
    configure(&project, &rules, &skill_settings);

    assert_eq!(project.json("check")["ok"], true);
    project.cli("run flow").exits(0);
}

#[test]
fn a_waiting_run_continues_in_spite_of_names_that_cannot_match() {
    let project = project_with_refunds();
    configure(&project, &[], &[]);
    project.cli("run other").exits(3);

    let mistyped_rules = ["{deny: biling.*}", "{deny: '*', when: args.amuont == 5}"];
    configure(&project, &mistyped_rules, &["ehco: {repairs: 1}"]);

    project.cli("runs resume last").exits(3);
    project.cli("approve last").exits(0);
}
