//! `run --output`, and the last line of a batch.

use indoc::indoc;
use serde_json::json;
use stipule_source::csv;

use crate::support::{
    BINARY, ECHO_INPUT, Project, RETURN_HI, assert_contains, echo, eventually, mentions, no_reply,
    pluck,
};
use crate::tables::returning_input;

/// Returns the rows of a file without the column of run ids, each with `|` between its cells.
fn rows(project: &Project, path: &str) -> Vec<String> {
    let mut rows = Vec::new();
    for mut row in csv::parse(&project.read_or_empty(path), None).unwrap() {
        row.cells.remove(1);
        rows.push(row.cells.join("|"));
    }
    rows
}

#[test]
fn each_run_is_a_row_in_which_no_cell_is_a_formula() {
    let project = returning_input("{note: {type: string}, total: {type: number}}");
    project.write("in.csv", "note,total\n=1+1,-2.5\n\n\"a, \"\"b\"\"\nc\",\n");

    for name in ["out.csv", "results/out.tsv"] {
        let outcome = project.cli(&format!("run flow --batch in.csv --output {name}"));

        assert_eq!(outcome.exits(0).stdout, "");
        assert!(project.read(name).starts_with("\u{feff}row"));
        let expected = [
            "row|status|error|input.note|input.total|output.note|output.total",
            "2|succeeded||'=1+1|-2.5|'=1+1|-2.5",
            "4|succeeded||a, \"b\"\nc||a, \"b\"\nc|",
        ];
        assert_eq!(rows(&project, name), expected);
    }

    let again = project
        .cli("run flow --batch out.csv")
        .exits(0)
        .json_lines();
    assert_eq!(again[0]["input"], json!({"note": "=1+1", "total": -2.5}));
}

#[test]
fn a_field_that_only_a_later_run_has_gets_a_column() {
    let project = Project::with_workflow(indoc! {"
        steps:
          a:
            value: {share: {percent: '${{ 100 // input.parts }}'}}
        output: ${{ steps.a.output }}
    "});
    let batch = "{\"parts\": 0}\n{\"parts\": 4}\n";

    project
        .pipe(batch, "run flow --batch - --concurrency 1 --output out.csv")
        .exits(1);
    project
        .pipe(batch, "run flow --batch - --output out.jsonl")
        .exits(1);

    let table = rows(&project, "out.csv");
    assert_eq!(
        table[0],
        "row|status|error|input.parts|output.share.percent"
    );
    assert!(table[1].starts_with("1|failed|a: ") && table[1].ends_with("|0|"));
    assert_eq!(table[2], "2|succeeded||4|25");
    let lines = project.shell("cat out.jsonl").json_lines();
    assert_eq!(pluck(&lines, "/status"), ["failed", "succeeded"]);
    assert_eq!(lines[1]["output"], json!({"share": {"percent": 25}}));
}

#[test]
fn one_run_is_one_row() {
    let project = Project::with_workflow(RETURN_HI);

    project
        .cli("run flow --output out.csv")
        .exits(0)
        .prints("hi");

    assert_eq!(
        rows(&project, "out.csv"),
        ["row|status|error|output.text", "1|succeeded||hi"]
    );
    let run = project.json("runs show last");
    assert_contains(&project.read("out.csv"), run["id"].as_str().unwrap());
}

#[cfg(unix)]
#[test]
fn neither_the_batch_nor_an_old_result_is_lost_to_a_mistake() {
    let project = returning_input("{total: {type: number}}");
    project.write("in.csv", "total\nmuch\n");
    project.write("old.csv", "kept");
    project.link("link.csv", project.root().join("in.csv"));

    for arguments in [
        "in.csv --output ./in.csv",
        "in.csv --output link.csv",
        "- --output in.csv",
    ] {
        project
            .shell(&format!("{BINARY} run flow --batch {arguments} < in.csv"))
            .exits(2)
            .prints("would overwrite the input");
    }
    project
        .cli("run flow --batch in.csv --output old.csv")
        .exits(2);
    project
        .cli("run flow --batch in.csv --output out.xlsx")
        .exits(2)
        .prints(".csv, .tsv");

    assert_eq!(project.read("in.csv"), "total\nmuch\n");
    assert_eq!(project.read("old.csv"), "kept");
}

#[cfg(unix)]
#[test]
fn an_interrupted_batch_keeps_its_rows_and_a_repeat_completes_them() {
    let project = Project::with_workflow(ECHO_INPUT);
    project.write("in.csv", "text\nfirst\nslow\nthird\n");
    project.model.answer(|request| {
        if mentions(request, "slow") {
            no_reply()
        } else {
            echo(request)
        }
    });
    let command = "run flow --batch in.csv --output out.csv --concurrency 1 --idempotency-key k";

    let mut batch = project.start_until(command, "slow");
    eventually(|| rows(&project, "out.csv").len() == 2);
    batch.signal("INT");
    assert_eq!(batch.exit_code(), 130);
    assert_eq!(
        rows(&project, "out.csv")[1..],
        ["2|succeeded||first", "3|interrupted||slow"]
    );

    project.model.answer(echo);
    project.cli(command).exits(0);

    let expected = [
        "2|succeeded||first",
        "3|succeeded||slow",
        "4|succeeded||third",
    ];
    assert_eq!(rows(&project, "out.csv")[1..], expected);
}

#[test]
fn the_last_line_of_a_batch_gives_its_tokens_and_its_cost() {
    let project = Project::with_workflow(ECHO_INPUT);
    let run_batch = || project.pipe("text\na\nb\n", "run flow --batch -").exits(0);
    run_batch().prints("cost unknown).");
    project.edit(
        "stipule.yaml",
        "retries: 0",
        "price: {input: 1000, output: 2000}",
    );

    let outcome = run_batch();

    let usage = &outcome.json_lines()[0]["usage"];
    let expected = format!(
        "0 failed (2 model calls, {} tokens in, {} out, ${:.4}).",
        2 * usage["input_tokens"].as_u64().unwrap(),
        2 * usage["output_tokens"].as_u64().unwrap(),
        2.0 * usage["cost_usd"].as_f64().unwrap()
    );
    assert_contains(outcome.stderr.lines().last().unwrap(), &expected);
}
