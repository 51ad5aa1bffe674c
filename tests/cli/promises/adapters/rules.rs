//! A rule or a setting that can never match keeps new runs from starting, and no others from going
//! on.

use crate::support::Project;

const REFUND: &str = "input_schema: {type: object, properties: {tenant: {type: string}}}
steps: {pay: {call: billing.refund, with: {amount: 5}}}";

fn with_refunds() -> Project {
    let project = Project::with(REFUND);
    project.write(
        "workflows/other.yaml",
        "id: nightly\nsteps: {ask: {approval: Go on}}",
    );
    project.write(
        "skills/plain/SKILL.md",
        "---\nname: plain\ndescription: Plain.\n---\nBody.",
    );
    project
}

fn configure(project: &Project, rule: &str, settings: &str) {
    let schema = "{type: object, properties: {amount: {type: number}}}";
    project.configure(&format!(
        "capabilities: {{billing.refund: {{risk: write, input_schema: {schema}, command: [cat]}}}}
policy: [{{allow: billing.refund}}, {rule}]
skills: {{{settings}}}"
    ));
}

#[test]
fn each_mistyped_name_is_an_error_with_a_suggestion() {
    let project = with_refunds();
    for (rule, settings, advice) in [
        (
            "{deny: billing.refnud}",
            "",
            "did you mean `billing.refund`?",
        ),
        ("{deny: biling.*}", "", "did you mean `billing.*`?"),
        ("{allow: '*.refnud'}", "", "did you mean `*.refund`?"),
        ("{deny: Skill}", "", "policy does not apply"),
        ("{deny: '*', workflows: [flwo]}", "", "did you mean `flow`?"),
        ("{deny: '*', workflows: [other]}", "", "as `nightly`"),
        ("{deny: '*', skills: [ehco]}", "", "did you mean `echo`?"),
        ("{deny: '*', skills: [echo@1]}", "", "write `echo`"),
        (
            "{deny: '*', skills: [stipule.prompt]}",
            "",
            "covers only `skill` steps",
        ),
        (
            "{deny: '*', when: args.amuont == 5}",
            "",
            "did you mean `amount`?",
        ),
        (
            "{deny: '*', when: \"'amuont' in args\"}",
            "",
            "did you mean `amount`?",
        ),
        (
            "{deny: '*', when: input.tennant == 'a'}",
            "",
            "did you mean `tenant`?",
        ),
        ("", "plian: {repairs: 1}", "did you mean `plain`?"),
        (
            "",
            "stipule.promt: {repairs: 1}",
            "did you mean `stipule.prompt`?",
        ),
    ] {
        configure(&project, rule, settings);
        for command in ["check", "plan flow", "run flow", "run other"] {
            project.cli(command).exits(2).tells(advice);
        }
    }
}

#[test]
fn names_that_can_match_pass() {
    let project = with_refunds();
    project.cli("skills publish echo").exits(0);
    std::fs::remove_dir_all(project.root().join("skills/echo")).unwrap();
    project.write(
        "workflows/parent.yaml",
        "input_schema: {type: object, properties: {region: {type: string}}}\nsteps: {child: {workflow: flow}}",
    );

    let rules = "{deny: billing.*, skills: [echo, plain]}, {deny: '*', workflows: [night*]}, {deny: '*', skills: []}, \
                 {deny: '*', workflows: [flow], when: input.region == 'x' or input.tenant == 'x'}";
    configure(
        &project,
        rules,
        "echo: {repairs: 1}, plain: {repairs: 1}, stipule.*: {repairs: 1}, '*': {repairs: 1}",
    );

    assert_eq!(project.json("check")["ok"], true);
    project.cli("run flow").exits(0);
}

#[test]
fn a_waiting_run_goes_on_in_spite_of_such_a_rule() {
    let project = with_refunds();
    configure(&project, "", "");
    project.cli("run other").exits(3);

    configure(
        &project,
        "{deny: biling.*}, {deny: '*', when: args.amuont == 5}",
        "ehco: {repairs: 1}",
    );
    project.cli("runs resume last").exits(3);
    project.cli("approve last").exits(0);
}
