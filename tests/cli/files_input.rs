//! Giving files to a run on the command line.

use std::fs::File;

use indoc::indoc;
use serde_json::{Value, json};

use crate::files_support::{file_value, inline, note, png, project, stored_bytes};
use crate::support::{Project, array, pluck, string};

const NESTED: &str = indoc! {"
    input_schema:
      type: object
      properties:
        pages: {type: array, items: {$ref: '#/$defs/page'}}
        order:
          type: object
          properties:
            scan: {type: [file, 'null']}
            label: {type: string}
      $defs:
        page: {type: file, accept: [image/png]}
    steps:
      a: {value: 1}
    output: ${{ input }}
"};

fn project_with_pages() -> Project {
    let project = project();
    project.write_workflow("nested", NESTED);
    for name in ["a.png", "b.png", "c,d.png"] {
        project.write(name, png(name));
    }
    project
}

fn page(name: &str) -> Value {
    file_value(name, "image/png", png(name))
}

#[test]
fn a_path_becomes_a_file_whose_bytes_are_not_in_the_record() {
    let project = project();

    let run = project.json("run flow --set document=note.txt");

    assert_eq!(run["input"]["document"], note());
    assert_eq!(run["output"], note());
    assert_eq!(project.model.count("total 41"), 1);
    project.cli("runs show --json").exits(0).omits("total 41");
    for command in ["runs show", "why"] {
        let outcome = project.cli(command).exits(0);
        outcome
            .prints("document: note.txt (text/plain, 8 B)")
            .omits("$file");
    }
}

#[test]
fn a_list_of_files_is_set_by_repeating_by_commas_or_as_json() {
    let project = project_with_pages();

    for assignments in [
        "--set pages=a.png --set pages=b.png",
        "--set pages=a.png,b.png",
        r#"--set pages=["a.png",{"$file":"b.png"}]"#,
    ] {
        let run = project.json(&format!("run nested {assignments}"));
        assert_eq!(
            run["output"]["pages"],
            json!([page("a.png"), page("b.png")])
        );
    }
    let run = project.json("run nested --set pages=c,d.png");
    assert_eq!(run["output"]["pages"], json!([page("c,d.png")]));
}

#[test]
fn a_nested_file_may_be_at_home_look_like_a_number_or_be_null() {
    let project = project_with_pages();
    project.write("home/note.txt", "total 41");
    project.write("2026", "total 41");
    let scan = |path: &str| {
        let run = project.json(&format!(
            "run nested --set order.scan={path} --set order.label=a.png"
        ));
        assert_eq!(run["output"]["order"]["label"], "a.png");
        run["output"]["order"]["scan"].clone()
    };

    assert_eq!(scan("~/note.txt"), note());
    assert_eq!(scan("2026")["name"], "2026");
    assert_eq!(scan("null"), Value::Null);
}

#[test]
fn a_path_starts_from_the_file_that_has_it_and_an_assignment_from_here() {
    let project = project_with_pages();
    project.write("data/a.png", png("other"));
    let input = json!({"pages": ["a.png", {"$file": "../b.png"}, inline("c.png", png("c.png"))]});
    project.write("data/in.json", input.to_string());
    let pages = json!([
        file_value("a.png", "image/png", png("other")),
        page("b.png"),
        page("c.png"),
    ]);
    let expected = json!({"pages": pages, "order": {"scan": page("a.png")}});

    let run = project.json("run nested --input data/in.json --set order.scan=a.png");
    assert_eq!(run["output"], expected);

    let batch = project.cli("run nested --batch data/in.json --set order.scan=a.png");
    assert_eq!(batch.exits(0).json()["output"], expected);

    let run = project.json("-C data run nested --set pages=a.png");
    assert_eq!(run["output"]["pages"][0], pages[0]);
}

#[cfg(unix)]
#[test]
fn a_file_can_come_through_a_pipe() {
    let project = project();

    let outcome = project.pipe("total 41", "run flow --set document=/dev/stdin");

    assert_eq!(outcome.exits(0).json()["$file"], note()["$file"]);
    assert_eq!(project.model.count("total 41"), 1);
}

#[test]
fn a_bad_file_is_refused_before_a_run_starts() {
    let project = project_with_pages();
    project.write("fake.png", "only text");
    project.write("empty.png", "");
    let huge = File::create(project.root().join("huge.png")).unwrap();
    huge.set_len(1 << 40).unwrap();

    for (path, cause) in [
        (
            "fake.png",
            "its content is text/plain, and the schema accepts only image/png",
        ),
        ("missing.png", "there is no such file"),
        ("empty.png", "it is empty"),
        ("huge.png", "it is larger than 100 MiB"),
        ("skills", "it is a folder"),
        ("https://example.com/a.png", "it is a URL"),
    ] {
        project
            .cli(&format!("run nested --set pages=a.png --set pages={path}"))
            .exits(2)
            .prints(&format!("cannot use `{path}` for `pages[1]`: {cause}"));
    }
    project
        .cli("run nested --set pages=data:image/png;base64,@@")
        .exits(2)
        .prints("not valid base64");
    assert_eq!(project.list("runs list").len(), 0);
}

#[test]
fn a_broken_pdf_is_refused() {
    let project = project_with_pages();
    project.write("cut.pdf", "%PDF-1.7\n1 0 obj\n<< /Type /Cat");

    project
        .cli("run nested --set order.scan=cut.pdf")
        .exits(2)
        .prints("cannot use `cut.pdf` for `order.scan`");
}

#[test]
fn nothing_is_stored_for_a_refused_input() {
    let project = project_with_pages();
    project.write("big.png", png(&"x".repeat(2_000_000)));
    project.write(
        "in.jsonl",
        "{\"pages\": [\"big.png\"]}\n{\"pages\": [\"no.png\"]}\n",
    );
    project.json("run nested --set pages=a.png --idempotency-key k");

    for arguments in [
        "--set pages=big.png,missing.png",
        "--set pages=big.png --set order=5",
        "--set pages=big.png --idempotency-key k",
        "--batch in.jsonl",
    ] {
        project.cli(&format!("run nested {arguments}")).exits(2);
    }

    assert!(stored_bytes(&project) < 1_000_000);
}

#[test]
fn a_digest_gives_no_file_even_without_a_schema() {
    let project = project();
    project.json("run flow --set document=note.txt");
    let input = json!({"document": note()}).to_string();

    for workflow in ["flow", "loose"] {
        project
            .pipe(&input, &format!("run {workflow} --input -"))
            .exits(2)
            .prints("a file cannot be named by its digest");
    }
    assert_eq!(project.list("runs list").len(), 1);
}

#[test]
fn an_idempotency_key_compares_files_by_their_bytes() {
    let project = project();
    project.write("copy.txt", "total 41");
    let run =
        |path: &str| project.cli(&format!("run flow --idempotency-key k --json --set {path}"));
    let first = run("document=note.txt").exits(0).json();

    assert_eq!(run("document=copy.txt").exits(0).json()["id"], first["id"]);
    project.write("note.txt", "total 42");
    run("document=note.txt").exits(2).prints("different input");
}

#[test]
fn a_repeated_batch_runs_only_the_rows_whose_files_have_changed() {
    let project = project();
    project.write("other.txt", "total 7");
    let rows = "{\"document\": \"note.txt\"}\n{\"document\": \"other.txt\"}\n";
    project.write("in.jsonl", rows);
    let ids = || {
        let outcome = project.cli("run flow --batch in.jsonl --idempotency-key k");
        pluck(&outcome.exits(0).json_lines(), "/id")
    };
    let before = ids();

    project.write("other.txt", "total 8");
    let after = ids();

    assert_eq!(before[0], after[0]);
    assert_ne!(before[1], after[1]);
}

#[test]
fn a_person_resolves_a_write_with_a_file_but_not_with_a_digest() {
    let project = project();
    project.configure(indoc! {"
        capabilities:
          print:
            risk: write
            command: [sh, -c, 'kill -9 $$']
            output_schema: {type: object, required: [document], properties: {document: {type: file}}}
        policy:
          - allow: print
    "});
    project.write_workflow("doubt", "steps: {a: {call: print}}");
    project.json("run flow --set document=note.txt");
    project.cli("run doubt").exits(3);
    let resolve = |document: Value| {
        let output = json!({"document": document}).to_string();
        project.cli_with_arg("runs resolve last --output", &output)
    };

    resolve(note()).exits(2).prints("by its digest");
    resolve("note.txt".into()).exits(0);

    assert_eq!(project.list("runs files"), [note()]);
}

#[test]
fn saved_files_stay_in_their_folder_and_replace_nothing() {
    let project = project();
    let input = json!([
        inline("../../note.txt", "one"),
        inline("note.txt", "two"),
        inline(".env", "three"),
    ]);
    project
        .pipe(&input.to_string(), "run loose --input -")
        .exits(0);
    project.write("out/note.txt", "mine");

    let saved = project.json("runs files last --save out");

    let read = |file: &Value| project.read(string(&file["path"]));
    let contents: Vec<_> = array(&saved).iter().map(read).collect();
    assert_eq!(contents, ["one", "two", "three"]);
    assert_eq!(project.read("out/note.txt"), "mine");
    assert_eq!(saved[2]["path"], "out/_.env");
    assert_eq!(project.json("runs files last --save out"), saved);
    project.cli("runs files").exits(0).prints("text/plain");
}
