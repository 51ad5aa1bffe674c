//! Eval cases in a table or a JSON list.

use serde_json::Value;

use crate::support::{Project, RETURN_HI, array, assert_contains, pluck};

const TABLE: &str = "skills/echo/evals/cases.csv";

#[track_caller]
fn case_names(project: &Project) -> Vec<Value> {
    pluck(array(&project.json("eval echo")["cases"]), "/name")
}

#[test]
fn each_row_is_a_case() {
    let project = Project::with_workflow(RETURN_HI);
    project.write(
        TABLE,
        "Cases;;;;\nName;Text;Expected text;assert;Owner\n\
         zeros;007;007;;Ann\n;a;b;;\n;c;;output.text == 'd';\n",
    );

    let report = project.cli("eval echo --json").exits(1).json();

    let cases = array(&report["cases"]);
    assert_eq!(pluck(cases, "/name"), ["zeros", "row 4", "row 5"]);
    assert_eq!(pluck(cases, "/passed"), [true, false, false]);

    project.write(
        "skills/echo/evals/cases.yaml",
        "thresholds: {pass_rate: 0.3}",
    );
    project.cli("eval echo").exits(0);
}

#[test]
fn a_mistake_in_a_table_of_cases_is_refused_at_its_row() {
    let project = Project::with_workflow(RETURN_HI);
    let tables = [
        ("text,expect.txet\na,a\n", "did you mean `expect.text`?"),
        ("text,expct.text\na,a\n", "did you mean `expect.text`?"),
        ("text,assert\na,\nb,output.nothing\n", "cases.csv:3"),
        (
            "text,input.text\na,b\n",
            "give different values for `input.text`",
        ),
    ];

    for (table, message) in tables {
        project.write(TABLE, table);
        project.cli("eval echo").exits(2).prints(message);
    }
    assert!(project.model.requests().is_empty());
}

#[test]
fn a_case_is_added_beside_a_table_and_leaves_it_as_it_is() {
    let project = Project::with_workflow(RETURN_HI);
    let table = "input.text\texpect.text\r\na\ta\r\n";
    project.write_skill("evals: golden.tsv");
    project.write("skills/echo/golden.tsv", table);
    project.cli("skills publish echo").exits(0);
    project.cli("run flow").exits(0);

    project
        .cli("eval add last a --name added")
        .exits(0)
        .prints("golden.yaml");

    assert_eq!(project.read("skills/echo/golden.tsv"), table);
    assert_eq!(case_names(&project), ["row 2", "added"]);
    assert_eq!(project.json("skills publish echo")["outcome"], "unchanged");
}

#[test]
fn a_json_list_is_a_file_of_cases_and_stays_json() {
    let project = Project::with_workflow(RETURN_HI);
    let path = "skills/echo/evals/cases.json";
    project.write(
        path,
        r#"[{"input": {"text": "a"}, "expect": {"text": "a"}}]"#,
    );
    project.write(
        "skills/echo/evals/cases.jsonl",
        r#"{"input": {"text": "b"}}"#,
    );
    project.cli("run flow").exits(0);

    project.cli("eval add last a --name added").exits(0);

    assert_eq!(case_names(&project), ["line 1", "case 1", "added"]);
    let list: Value = serde_json::from_str(&project.read(path)).unwrap();
    assert_contains(&list[1].to_string(), "added");
}
