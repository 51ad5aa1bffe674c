//! Files that commands and scripts are given, and files that they return.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{
    CALL_API, PNG, PNG_BASE64, SEND_SCAN, assert_no_copies_left, output, png, project_with, run,
};
use crate::support::{Project, assert_contains, string};

const RETURNS_CHART: &str = "output_schema: {type: object, properties: {chart: {type: file}}}";

/// Creates a project whose capability runs this shell script.
fn running(workflow: &str, script: &str, keys: &str) -> Project {
    let keys = format!("risk: read_only\ncommand: [sh, tool.sh]\n{keys}");
    let project = project_with(workflow, &keys);
    project.write("tool.sh", script);
    project
}

#[test]
fn a_file_becomes_the_path_of_a_private_copy_with_a_safe_name() {
    let keys = indoc! {"
        risk: read_only
        command: [sh, tool.sh, '${{ args.scan }}', '--in=${{ args.scan }}', 'n=${{ args.scan.name }}']
        env: {SCAN: '@${{ args.scan }}'}
        output: text
    "};
    let project = project_with(&SEND_SCAN.replace("scan.png", "'-a $(b); c'"), keys);
    project.write("in/-a $(b); c", PNG);
    let script = indoc! {r#"
        cmp "$1" in/scan.png || exit 1
        printf '%s\n' "$@" "$SCAN"
        cat
        ls -ld "$(dirname "$1")/.."
    "#};
    project.write("tool.sh", script);

    let printed = output(&project);
    let lines: Vec<_> = string(&printed).lines().collect();
    let path = lines[0];
    assert!(path.ends_with("/a___b___c.png"), "{path}");
    assert_eq!(lines[1], format!("--in={path}"));
    assert_eq!(lines[2], "n=-a $(b); c");
    assert_eq!(lines[3], format!("@{path}"));
    assert_eq!(lines[4], json!({"scan": path}).to_string());
    assert_contains(lines[5], "drwx------");
    assert_no_copies_left(&project);
}

#[test]
fn a_list_of_files_is_one_word_for_each_even_if_their_names_are_equal() {
    let workflow = indoc! {"
        steps:
          parts:
            call: load
            for_each: [a/part.txt, b/part.txt]
            with: {path: '${{ item }}'}
          a: {call: api, with: {parts: '${{ steps.parts.output }}'}}
        output: ${{ steps.a.output }}
    "};
    let keys = "risk: read_only\ncommand: [cat, '${{ args.parts }}']\noutput: text";
    let project = project_with(workflow, keys);
    project.write("in/a/part.txt", "one ");
    project.write("in/b/part.txt", "two");

    assert_eq!(output(&project), "one two");
}

#[test]
fn the_copies_are_removed_after_a_failure_and_after_a_timeout() {
    for (script, keys, message) in [
        ("exit 7", "", "status 7"),
        ("sleep 600", "timeout: 200ms", "did not finish"),
    ] {
        let project = running(SEND_SCAN, script, keys);
        run(&project).exits(1).prints(message);
        assert_no_copies_left(&project);
    }
}

#[test]
fn a_command_prints_a_file_or_names_one_or_gives_a_data_url() {
    let schema = "output_schema: {type: file}";
    let printing = "cat in/scan.png";
    assert_eq!(
        output(&running(CALL_API, printing, "output: file")),
        png("output.png")
    );
    assert_eq!(
        output(&running(CALL_API, printing, schema)),
        png("output.png")
    );
    run(&running(CALL_API, printing, ""))
        .exits(1)
        .prints("set `output: file`");

    let optional = "output_schema: {type: [file, 'null']}";
    assert_eq!(output(&running(CALL_API, "true", optional)), json!(null));

    let relative = indoc! {r#"
        cp in/scan.png "$STIPULE_OUTPUT_DIR/c.png"
        echo '{"$file": "c.png"}'
    "#};
    assert_eq!(output(&running(CALL_API, relative, schema)), png("c.png"));

    let absolute = indoc! {r#"
        cp in/scan.png "$STIPULE_OUTPUT_DIR/c.png"
        printf '{"chart": {"$file": "%s/c.png", "name": "d.png"}}' "$STIPULE_OUTPUT_DIR"
    "#};
    let project = running(CALL_API, absolute, RETURNS_CHART);
    assert_eq!(output(&project), json!({"chart": png("d.png")}));
    assert_no_copies_left(&project);

    let inline = format!(r#"echo '[{{"$file": "data:image/png;base64,{PNG_BASE64}"}}]'"#);
    assert_eq!(
        output(&running(CALL_API, &inline, "")),
        json!([png("file.png")])
    );
}

#[test]
fn a_command_can_name_only_a_plain_file_in_its_own_folder() {
    for (setup, path) in [
        ("", "$PWD/in/scan.png"),
        ("", "../../../in/scan.png"),
        ("", "in/scan.png"),
        (r#"ln -s "$PWD/in/scan.png" "$out/a""#, "a"),
        (r#"rmdir "$out"; ln -s "$PWD/in" "$out""#, "scan.png"),
        (r#"mkfifo "$out/a""#, "a"),
    ] {
        let script = formatdoc! {r#"
            out=$STIPULE_OUTPUT_DIR
            {setup}
            printf '{{"chart": {{"$file": "%s"}}}}' "{path}"
        "#};
        let project = running(CALL_API, &script, RETURNS_CHART);
        run(&project).exits(1).prints("which cannot be read");
        assert_no_copies_left(&project);
        assert!(project.exists("in/scan.png"));
    }

    let undeclared = running(CALL_API, r#"echo '{"$file": "in/scan.png"}'"#, "");
    assert_eq!(output(&undeclared), json!({"$file": "in/scan.png"}));
}

#[cfg(target_os = "linux")]
#[test]
fn a_confined_script_reads_a_file_that_the_model_passes_to_it() {
    use super::runs::{shows_scan, tool_results};
    use crate::support::{calls, in_sequence, outputs_text};

    let project = shows_scan("risk: read_only\nscripts: {}");
    project.write("skills/echo/size.sh", r#"wc -c < "${1#--in=}""#);

    let files = [png("scan.png")];
    let named = json!({"script": "size.sh", "args": ["--in=scan.png"], "files": files});
    let unnamed = json!({"script": "size.sh", "files": files});
    project.model.answer(in_sequence(vec![
        calls("api", &named.to_string()),
        calls("api", &unnamed.to_string()),
        outputs_text("done"),
    ]));
    run(&project).exits(0);

    let results = tool_results(&project);
    assert_eq!(results.len(), 2);
    for result in results {
        assert_eq!(result, json!(format!("{}\n", PNG.len())).to_string());
    }
    assert_no_copies_left(&project);
}
