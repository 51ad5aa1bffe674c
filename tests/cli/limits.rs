//! Whatever is past a limit is refused, within 4 GiB of memory and a minute of CPU.

use indoc::indoc;

use crate::support::{BINARY, Outcome, Project, run_to_end, says};

/// Runs stipule with its memory and its CPU time capped.
fn capped_cli(project: &Project, arguments: &str) -> Outcome {
    let script = format!("ulimit -d 4194304 && ulimit -t 60 && exec $0 {arguments}");
    run_to_end(project.program("sh").args(["-c", &script, BINARY]), "")
}

fn run_capped(workflow: &str) -> Outcome {
    capped_cli(&Project::with_workflow(workflow), "run flow")
}

/// Returns the line of a workflow that defines a step with the value of an expression.
fn value_step(id: &str, expression: &str) -> String {
    let value = "${{ EXPRESSION }}".replace("EXPRESSION", expression);
    format!("  {id}: {{value: '{value}'}}\n")
}

#[test]
fn a_file_that_is_too_large_or_too_deep_is_refused() {
    let large = format!("# {}", "x".repeat(17 << 20));
    let deep = format!("steps: {}", "[".repeat(1 << 20));

    run_capped(&large).exits(2).prints("larger than 16 MiB");
    run_capped(&deep).exits(2).prints("deeper than 128");
}

#[test]
fn aliases_that_double_at_each_level_are_refused() {
    let mut workflow = String::from(indoc! {"
        steps:
          a:
            value:
              l0: &l0 [x]
    "});
    for level in 1..30 {
        let previous = level - 1;
        workflow += &format!("      l{level}: &l{level} [*l{previous}, *l{previous}]\n");
    }

    run_capped(&workflow).exits(2).prints("aliases");
}

#[test]
fn an_expression_that_is_too_long_or_too_deep_is_refused() {
    let evaluate =
        |expression: &str| run_capped(&format!("steps:\n{}", value_step("a", expression)));
    let long = "1+".repeat(1 << 20) + "1";
    let deep = "(".repeat(2000) + "1";

    evaluate(&long).exits(2).prints("4096");
    evaluate(&deep).exits(2).prints("nested too deeply");
}

#[test]
fn a_value_that_doubles_at_each_step_fails_the_run() {
    let mut workflow = String::from(indoc! {"
        steps:
          s0: {value: x}
    "});
    for step in 1..64 {
        let previous = format!("steps.s{}.output", step - 1);
        workflow += &value_step(&format!("s{step}"), &format!("{previous} ~ {previous}"));
    }

    run_capped(&workflow).exits(1).prints("error[limit]");
}

#[test]
fn input_that_is_too_large_too_deep_or_has_too_many_items_is_refused() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            for_each: ${{ input.items }}
            value: 1
    "});
    project.write("deep.json", "[".repeat(10 << 20));
    project.write(
        "many.json",
        format!(r#"{{"items": [{}0]}}"#, "0,".repeat(1_000_000)),
    );
    let run = |options: &str| capped_cli(&project, &format!("run flow {options}"));

    run("--input /dev/zero").exits(2).prints("64 MiB");
    run("--batch /dev/zero").exits(2).prints("64 MiB");
    run("--input deep.json").exits(2).prints("deeper than 128");
    run("--input many.json")
        .exits(1)
        .prints("at most 1000000 items");
}

#[test]
fn a_reply_that_is_too_large_or_too_deep_fails_the_run() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            skill: echo
            with: {text: hi}
            repairs: 0
    "});

    project.model.answer(|_| says(&"x".repeat(33 << 20)));
    capped_cli(&project, "run flow").exits(1).prints("32 MiB");

    project.model.answer(|_| says(&"[".repeat(1 << 20)));
    capped_cli(&project, "run flow")
        .exits(1)
        .prints("deeper than 128");
}

#[test]
fn a_command_with_endless_output_fails_the_run() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a: {call: flood}
    "});
    project.configure(indoc! {"
        capabilities:
          flood: {risk: read_only, command: [yes]}
        policy:
          - allow: flood
    "});

    capped_cli(&project, "run flow").exits(1).prints("16 MiB");
}
