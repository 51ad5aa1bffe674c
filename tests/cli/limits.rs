//! Whatever is past a limit is refused, within 4 GiB of memory and a minute of CPU.

use crate::support::{Outcome, Project, finish, says};

fn capped(project: &Project, arguments: &str) -> Outcome {
    let script = format!("ulimit -d 4194304 && ulimit -t 60 && exec $0 {arguments}");
    finish(
        project
            .program("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_stipule")]),
        "",
    )
}

#[test]
fn files_and_expressions() {
    let aliases: String = (1..30)
        .map(|level| format!("\n    l{level}: &l{level} [*l{0}, *l{0}]", level - 1))
        .collect();
    let doubled = |step| {
        format!(
            "\n s{step}: {{value: '${{{{ steps.s{0}.output ~ steps.s{0}.output }}}}'}}",
            step - 1
        )
    };
    for (workflow, code, words) in [
        (
            format!("# {}", "x".repeat(17 << 20)),
            2,
            "larger than 16 MiB",
        ),
        (
            format!("steps: {}", "[".repeat(1 << 20)),
            2,
            "deeper than 128",
        ),
        (
            format!("steps:\n a:\n  value:\n    l0: &l0 [x]{aliases}"),
            2,
            "aliases",
        ),
        (
            format!(
                "steps: {{a: {{value: '${{{{ {}1 }}}}'}}}}",
                "1+".repeat(1 << 20)
            ),
            2,
            "4096",
        ),
        (
            format!(
                "steps: {{a: {{value: '${{{{ {}1 }}}}'}}}}",
                "(".repeat(2000)
            ),
            2,
            "nested too deeply",
        ),
        (
            format!(
                "steps:\n s0: {{value: x}}{}",
                (1..64).map(doubled).collect::<String>()
            ),
            1,
            "error[limit]",
        ),
    ] {
        capped(&Project::with(&workflow), "run flow")
            .exits(code)
            .tells(words);
    }
}

#[test]
fn input_and_items() {
    let project = Project::with("steps: {a: {for_each: '${{ input.items }}', value: 1}}");
    capped(&project, "run flow --input /dev/zero")
        .exits(2)
        .tells("64 MiB");
    capped(&project, "run flow --batch /dev/zero")
        .exits(2)
        .tells("64 MiB");
    project.write("deep.json", "[".repeat(10 << 20));
    capped(&project, "run flow --input deep.json")
        .exits(2)
        .tells("deeper than 128");
    project.write(
        "many.json",
        format!("{{\"items\": [{}0]}}", "0,".repeat(1_000_000)),
    );
    capped(&project, "run flow --input many.json")
        .exits(1)
        .tells("at most 1000000 items");
}

#[test]
fn replies_and_results() {
    let project = Project::with("steps: {a: {skill: echo, with: {text: hi}, repairs: 0}}");
    project.model.answer(|_| says(&"x".repeat(33 << 20)));
    capped(&project, "run flow").exits(1).tells("32 MiB");
    project.model.answer(|_| says(&"[".repeat(1 << 20)));
    capped(&project, "run flow")
        .exits(1)
        .tells("deeper than 128");
    project.configure(
        "capabilities: {flood: {risk: read_only, command: [yes]}}\npolicy: [{allow: flood}]",
    );
    project.write("workflows/flow.yaml", "steps: {a: {call: flood}}");
    capped(&project, "run flow").exits(1).tells("16 MiB");
}
